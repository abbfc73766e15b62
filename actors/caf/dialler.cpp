#include "actors/caf/dialler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <optional>
#include <random>
#include <utility>

#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

/// Lets the dialling thread wait for the reason why an attempt failed, or why its link ended.
class AttemptOutcome {
 public:
  std::atomic<bool> linked = false;

  void set(std::string reason) {
    const std::lock_guard lock(mutex_);
    reason_ = std::move(reason);
    changed_.notify_all();
  }

  /// Waits for the reason. Returns nothing if a stop is requested.
  std::optional<std::string> await(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [&] { return reason_.has_value(); });
    return stop.stop_requested() ? std::nullopt : reason_;
  }

  void pause(Duration time, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, time, [] { return false; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<std::string> reason_;
};

}  // namespace

void Dialler::once(LinkRequest call) {
  start(true, [this, call = std::move(call)](const std::stop_token& stop) { attempt(call, stop); });
}

void Dialler::keep(LinkRequest call, std::function<bool()> is_linked) {
  start(false, [this, call = std::move(call),
                is_linked = std::move(is_linked)](const std::stop_token& stop) {
    while (is_linked && is_linked() && !stop.stop_requested())
      AttemptOutcome().pause(first_pause, stop);
    persist(call, stop);
  });
}

void Dialler::start(bool single, std::function<void(const std::stop_token&)> work) {
  const std::lock_guard lock(mutex_);
  tasks_.remove_if([](const Task& task) { return task.finished.load(); });
  if (single && std::cmp_equal(std::ranges::count(tasks_, true, &Task::single), max_single_calls)) {
    throw Error(fmt::format("it is dialling {} other nodes already", max_single_calls));
  }
  std::list<Task> added(1);
  Task& task = added.front();
  task.single = single;
  task.thread = std::jthread([&task, work = std::move(work)](const std::stop_token& stop) {
    work(stop);
    task.finished = true;
  });
  tasks_.splice(tasks_.end(), added);
}

void Dialler::attempt(const LinkRequest& call, const std::stop_token& stop) {
  try {
    const WaitLimit patience{std::chrono::steady_clock::now() + timeout_, stop};
    network_.open(call, Socket::dial(call.address, call.proxy, patience));
  } catch (const std::exception& error) {
    call.done({.failure = error.what()});
  }
}

void Dialler::persist(LinkRequest call, const std::stop_token& stop) {
  std::minstd_rand random(std::random_device{}());
  Duration pause = first_pause;
  std::string last_reason;
  while (!stop.stop_requested()) {
    const auto outcome = std::make_shared<AttemptOutcome>();
    call.done = [outcome](const Handshake& result) {
      outcome->linked = result.peer != itself;
      if (!outcome->linked) outcome->set(result.failure);
    };
    call.ended = [outcome, where = call.address.where()](const std::string& reason) {
      outcome->set(fmt::format("lost the link to {}: {}", where, reason));
    };
    const Time began = std::chrono::steady_clock::now();
    attempt(call, stop);
    const std::optional<std::string> reason = outcome->await(stop);
    if (!reason) return;

    // A link that ends at once, as when the name is taken, must not reset the pause.
    if (outcome->linked && std::chrono::steady_clock::now() - began > 2 * longest_pause) {
      pause = first_pause;
      last_reason.clear();
    }
    if (std::exchange(last_reason, *reason) != *reason) {
      detail::log(LogLevel::warning, fmt::format("{}: {}; it keeps trying",
                                                 call.endpoint->router->identity().name, *reason));
    }
    const auto share = std::uniform_int_distribution(pause.count() / 2, pause.count())(random);
    outcome->pause(Duration(share), stop);
    pause = std::min(2 * pause, longest_pause);
  }
}

}  // namespace weft::actors
