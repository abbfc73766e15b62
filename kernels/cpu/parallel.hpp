#pragma once

// Parallel loops and scratch buffers for the CPU kernels, on top of Host.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu_library.hpp"

namespace weft::kernels::cpu {

/// A parallel loop. Calls `body(Range, thread)` for ranges that cover [0, count), on several
/// threads if the work is worth waking them. `cycles` is the rough cost of the whole loop. No
/// result may depend on how the ranges are cut.
template <class Body>
void parallel_for(Host& host, std::int64_t count, std::int64_t cycles, const Body& body) {
  constexpr std::int64_t worth_a_thread = 10'000;
  const std::int64_t useful_threads = std::min(count, cycles / worth_a_thread);
  constexpr auto run = [](const void* closure, Range tasks, int thread) {
    (*static_cast<const Body*>(closure))(tasks, thread);
  };
  if (useful_threads < 2) return run(&body, {0, count}, 0);
  host.parallel_for({count, useful_threads, run, &body});
}

/// As parallel_for(), but calls `body(task)` for each index.
template <class Body>
void parallel_for_each(Host& host, std::int64_t count, std::int64_t cycles, const Body& body) {
  parallel_for(host, count, cycles, [&](Range tasks, int) {
    for (std::int64_t task = tasks.begin; task < tasks.end; ++task) body(task);
  });
}

inline constexpr std::int64_t floats_per_line = 16;  ///< In one cache line.

/// As parallel_for(), but calls `body(Range)` for ranges of elements that share no cache line.
template <class Body>
void parallel_for_elements(Host& host, std::int64_t count, std::int64_t cycles, const Body& body) {
  constexpr std::int64_t together = 1024;
  parallel_for(host, divide_up(count, together), cycles, [&](Range tasks, int) {
    body(Range{tasks.begin * together, std::min(tasks.end * together, count)});
  });
}

/// Rounds a number of floats up to whole cache lines.
constexpr std::int64_t whole_lines(std::int64_t floats) {
  return divide_up(floats, floats_per_line) * floats_per_line;
}

/// The bytes needed for float buffers of the lengths `counts`, each rounded up to whole cache
/// lines.
template <std::size_t N>
std::size_t bytes_of(const std::array<std::int64_t, N>& counts) {
  std::size_t bytes = 0;
  for (const std::int64_t count : counts) bytes += whole_lines(count) * sizeof(float);
  return bytes;
}

/// Splits `room`, which holds bytes_of(counts) bytes, into float buffers of the lengths `counts`.
template <std::size_t N>
std::array<float*, N> split_buffers(std::byte* room, const std::array<std::int64_t, N>& counts) {
  std::array<float*, N> buffers{reinterpret_cast<float*>(room)};
  for (std::size_t i = 1; i < N; ++i) buffers[i] = buffers[i - 1] + whole_lines(counts[i - 1]);
  return buffers;
}

/// Returns float buffers of the given lengths, in the host's scratch space.
template <class... Count>
auto scratch_floats(Host& host, Count... count) {
  const std::array<std::int64_t, sizeof...(Count)> counts{count...};
  return split_buffers(host.scratch(bytes_of(counts)), counts);
}

/// A single-threaded Host for work that runs inside a parallel task. It has no scratch space, so
/// the task must supply its own.
class SerialHost final : public Host {
 public:
  std::byte* scratch(std::size_t /*bytes*/) override { return nullptr; }
  int threads() const override { return 1; }
  void parallel_for(const Tasks& tasks) override { tasks.run(tasks.closure, {0, tasks.count}, 0); }
};

}  // namespace weft::kernels::cpu
