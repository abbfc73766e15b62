#include "runtime/autograd/passes_in_flight.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/base/interrupt.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::detail {

/// Guarded by PassLock::mutex, apart from `is_read`.
struct PassState {
  bool has_ended = false;
  std::optional<BackwardError> failure;
  std::atomic<bool> is_read = false;

  bool has_unread_failure() const { return failure && !is_read; }
};

namespace {

struct PassLock {
  std::mutex mutex;  ///< Also guards Leaf::passes.
  std::condition_variable ended;
};

// Never destroyed, since a future with static lifetime may outlive it.
PassLock& pass_lock() {
  static auto* const lock = new PassLock;
  return *lock;
}

/// A std::future does not tell whether get() was called. So the exception that it holds records
/// that its message was read.
class TrackedBackwardError final : public BackwardError {
 public:
  TrackedBackwardError(const BackwardError& error, std::shared_ptr<PassState> pass)
      : BackwardError(error), pass_(std::move(pass)) {}

  const char* what() const noexcept override {
    pass_->is_read = true;
    return BackwardError::what();
  }

 private:
  std::shared_ptr<PassState> pass_;
};

void await_end(std::unique_lock<std::mutex>& lock, const PassState& pass) {
  while (!pass.has_ended) {
    if (!is_interruptible()) {
      pass_lock().ended.wait(lock);
      continue;
    }
    if (pass_lock().ended.wait_for(lock, interrupt_interval, [&] { return pass.has_ended; })) break;
    lock.unlock();
    if (poll_interrupt()) throw Error("the wait for a backward pass was interrupted");
    lock.lock();
  }
}

void prune_passes(Leaf& parameter) {
  std::erase_if(parameter.passes, [](const Leaf::PassLink& link) {
    return link.pass->has_ended && !(link.adds_gradient && link.pass->has_unread_failure());
  });
}

/// Leaves only the unread failures, and the passes that other threads start meanwhile.
void await_all(std::unique_lock<std::mutex>& lock, Leaf& parameter) {
  if (parameter.passes.empty()) return;
  // A copy, since waiting releases the lock.
  for (const Leaf::PassLink& link : std::vector(parameter.passes)) await_end(lock, *link.pass);
  prune_passes(parameter);
}

}  // namespace

PassInFlight::PassInFlight(std::span<const std::shared_ptr<Cell>> reached,
                           std::span<const std::shared_ptr<Cell>> reported)
    : state_(std::make_shared<PassState>()) {
  const std::scoped_lock lock(pass_lock().mutex);
  for (const auto& cell : reached) {
    prune_passes(*cell->leaf);
    for (const auto& [pass, adds_gradient] : cell->leaf->passes) {
      if (adds_gradient && std::ranges::find(earlier_, pass) == earlier_.end()) {
        earlier_.push_back(pass);
      }
    }
    cell->leaf->passes.push_back({state_, true});
  }
  for (const auto& cell : reported) {
    prune_passes(*cell->leaf);
    auto& passes = cell->leaf->passes;
    if (passes.empty() || passes.back().pass != state_) passes.push_back({state_, false});
  }
}

PassInFlight::~PassInFlight() {
  const std::scoped_lock lock(pass_lock().mutex);
  state_->has_ended = true;
  pass_lock().ended.notify_all();
}

void PassInFlight::await_earlier() const {
  std::unique_lock lock(pass_lock().mutex);
  for (const auto& pass : earlier_) await_end(lock, *pass);
}

std::exception_ptr PassInFlight::fail(const BackwardError& error) {
  const std::string_view message = error.what();
  log(LogLevel::warning, std::string(message.substr(0, message.find('\n'))));
  const std::scoped_lock lock(pass_lock().mutex);
  state_->failure = error;
  return std::make_exception_ptr(TrackedBackwardError(error, state_));
}

bool awaits_gradient(const Leaf& parameter) {
  const std::scoped_lock lock(pass_lock().mutex);
  return std::ranges::any_of(parameter.passes, [](const Leaf::PassLink& link) {
    return link.adds_gradient && !link.pass->has_ended;
  });
}

void await_passes(Leaf& parameter) {
  std::unique_lock lock(pass_lock().mutex);
  await_all(lock, parameter);
}

void discard_passes(Leaf& parameter) {
  std::unique_lock lock(pass_lock().mutex);
  await_all(lock, parameter);
  std::erase_if(parameter.passes, [](const Leaf::PassLink& link) { return link.pass->has_ended; });
}

void require_passes(std::span<const Tensor> parameters, std::string_view caller, Caller at) {
  std::shared_ptr<PassState> first;
  std::unique_lock lock(pass_lock().mutex);
  for (const Tensor& parameter : parameters) {
    if (const auto& leaf = parameter.cell()->leaf) await_all(lock, *leaf);
  }
  for (const Tensor& parameter : parameters) {
    const auto& leaf = parameter.cell()->leaf;
    if (!leaf) continue;
    for (const auto& [pass, adds_gradient] : leaf->passes) {
      if (!adds_gradient || !pass->has_unread_failure()) continue;
      pass->is_read = true;
      if (!first) first = pass;
    }
  }
  if (!first) return;
  throw BackwardError(
      fmt::format("{} at {} changed nothing, since the gradients lack a pass of backward_async: {}",
                  caller, to_string(*source_at(at)), first->failure->what()),
      first->failure->report());
}

}  // namespace weft::detail
