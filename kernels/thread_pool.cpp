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

/// Each thread's share is cut into so many pieces, which others take if it falls behind.
constexpr std::int64_t pieces_each = 8;

/// Waits until `value` is not `old`. Within a step the next change is only microseconds away, and
/// waking a sleeper takes longer, so it looks on for a while first.
template <class T>
void await_change(const std::atomic<T>& value, T old) {
  const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (value == old && std::chrono::steady_clock::now() < patience) std::this_thread::yield();
  value.wait(old);
}

class ThreadPool {
 public:
  int size() const { return size_; }

  /// Helpers stay for the life of the process, asleep if they are not wanted.
  void resize(int size) {
    const std::scoped_lock lock(busy_);
    for (; started_ < size; ++started_) std::thread(&ThreadPool::help, this, started_).detach();
    size_ = size;
  }

  void run(const cpu::Tasks& tasks, int threads) {
    std::unique_lock lock(busy_, std::defer_lock);
    if (threads == 1 || !lock.try_lock()) return tasks.run(tasks.closure, {0, tasks.count}, 0);
    tasks_ = tasks;
    threads_ = static_cast<int>(std::min<std::int64_t>(threads, tasks.useful_threads));
    pieces_ = std::min(tasks.count, threads_ * pieces_each);
    for (int i = 0; i < threads_; ++i) seats_[i].next = part_of(pieces_, threads_, i).begin;
    open_ = true;
    for (int i = 1; i < threads_; ++i) {
      ++seats_[i].calls;
      seats_[i].calls.notify_one();
    }
    work(0);
    open_ = false;
    for (int inside = inside_; inside != 0; inside = inside_) await_change(inside_, inside);
  }

 private:
  struct alignas(64) Seat {
    std::atomic<std::uint32_t> calls = 0;
    std::atomic<std::int64_t> next = 0;  ///< The first piece of its share that nobody has taken.
  };

  /// A thread starts with its own share, so that it tends to find its data in its own cache.
  void work(int thread) {
    for (int k = 0; k < threads_; ++k) {
      const int owner = (thread + k) % threads_;
      const std::int64_t end = part_of(pieces_, threads_, owner).end;
      for (std::int64_t piece = seats_[owner].next++; piece < end; piece = seats_[owner].next++) {
        tasks_.run(tasks_.closure, part_of(tasks_.count, pieces_, piece), thread);
      }
    }
  }

  [[noreturn]] void help(int thread) {
    for (std::uint32_t answered = 0;;) {
      await_change(seats_[thread].calls, answered);
      answered = seats_[thread].calls;
      // The caller closes before it counts, so either it waits for this thread or this sees that.
      ++inside_;
      if (open_ && thread < threads_) work(thread);
      if (--inside_ == 0) inside_.notify_one();
    }
  }

  std::array<Seat, max_threads> seats_;
  std::mutex busy_;
  int started_ = 1;
  std::atomic<int> size_ = 1;
  std::atomic<int> inside_ = 0;
  std::atomic<bool> open_ = false;  ///< While it is, the three below do not change.
  int threads_ = 0;
  std::int64_t pieces_ = 0;
  cpu::Tasks tasks_{};
};

ThreadPool& pool() {
  static auto* const only = new ThreadPool;  // Never destroyed, since its helpers never end.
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
