#include "kernels/thread_pool.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <weft/error.hpp>
#include <weft/threads.hpp>

namespace weft {
namespace kernels {
namespace {

/// Each thread's share of the tasks is cut into this many pieces, which other threads steal if it
/// falls behind.
constexpr std::int64_t pieces_each = 8;

/// Waits until `value` is not `old`. It spins briefly before it sleeps: within a training step the
/// next change is only microseconds away, and waking a thread takes longer.
template <class T>
void await_change(const std::atomic<T>& value, T old) {
  const auto spin_until = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (value == old && std::chrono::steady_clock::now() < spin_until) std::this_thread::yield();
  value.wait(old);
}

class ThreadPool {
 public:
  int size() const { return size_; }

  /// Helper threads last as long as the process, and sleep when they are not needed.
  void resize(int size) {
    const std::scoped_lock lock(busy_);
    for (; started_ < size; ++started_)
      std::thread(&ThreadPool::run_helper, this, started_).detach();
    size_ = size;
  }

  void run(const cpu::Tasks& tasks, int threads) {
    std::unique_lock lock(busy_, std::defer_lock);
    if (threads == 1 || !lock.try_lock()) return tasks.run(tasks.closure, {0, tasks.count}, 0);
    tasks_ = tasks;
    threads_ = static_cast<int>(std::min<std::int64_t>(threads, tasks.useful_threads));
    pieces_ = std::min(tasks.count, threads_ * pieces_each);
    for (int i = 0; i < threads_; ++i) states_[i].next = part_of(pieces_, threads_, i).begin;
    open_ = true;
    for (int i = 1; i < threads_; ++i) {
      ++states_[i].wakeups;
      states_[i].wakeups.notify_one();
    }
    work(0);
    open_ = false;
    for (int active = active_helpers_; active != 0; active = active_helpers_)
      await_change(active_helpers_, active);
  }

 private:
  struct alignas(64) ThreadState {
    std::atomic<std::uint32_t> wakeups = 0;
    std::atomic<std::int64_t> next = 0;  ///< The first unclaimed piece of this thread's share.
  };

  /// A thread starts with its own share, so that it tends to find its data in its own cache.
  void work(int thread) {
    for (int k = 0; k < threads_; ++k) {
      const int owner = (thread + k) % threads_;
      const std::int64_t end = part_of(pieces_, threads_, owner).end;
      for (std::int64_t piece = states_[owner].next++; piece < end; piece = states_[owner].next++) {
        tasks_.run(tasks_.closure, part_of(tasks_.count, pieces_, piece), thread);
      }
    }
  }

  [[noreturn]] void run_helper(int thread) {
    for (std::uint32_t seen_wakeups = 0;;) {
      await_change(states_[thread].wakeups, seen_wakeups);
      seen_wakeups = states_[thread].wakeups;
      // run() clears `open_` before it reads `active_helpers_`. So either run() waits for this
      // thread, or this thread sees that `open_` is false.
      ++active_helpers_;
      if (open_ && thread < threads_) work(thread);
      if (--active_helpers_ == 0) active_helpers_.notify_one();
    }
  }

  std::array<ThreadState, max_threads> states_;
  std::mutex busy_;
  int started_ = 1;
  std::atomic<int> size_ = 1;
  std::atomic<int> active_helpers_ = 0;
  std::atomic<bool> open_ = false;  ///< While true, the three members below do not change.
  int threads_ = 0;
  std::int64_t pieces_ = 0;
  cpu::Tasks tasks_{};
};

ThreadPool& pool() {
  static auto* const only = new ThreadPool;  // Never destroyed: its threads never end.
  return *only;
}

}  // namespace

void run_on_thread_pool(const cpu::Tasks& tasks, int threads) {
  pool().run(tasks, threads);
}

}  // namespace kernels

void set_threads(int count) {
  if (count < 1 || count > max_threads) {
    throw Error("the number of threads must be from 1 to " + std::to_string(max_threads) +
                ", and is " + std::to_string(count));
  }
  try {
    kernels::pool().resize(count);
  } catch (const std::system_error& error) {
    throw Error("cannot start " + std::to_string(count) + " threads: " + error.what());
  }
}

int threads() {
  return kernels::pool().size();
}

}  // namespace weft
