#include <algorithm>
#include <chrono>
#include <ctime>

#include "bench.hpp"

namespace bench {
namespace {

double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double cpu_seconds() {
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

}  // namespace

double seconds_of(const Options& options, const std::function<void()>& work) {
  const auto now = options.cpu_time ? cpu_seconds : wall_seconds;
  const double start = now();
  work();
  return now() - start;
}

double median_of(const Options& options, const std::function<double()>& sample) {
  std::vector<double> samples;
  const double end = wall_seconds() + options.seconds;
  while (samples.empty() || wall_seconds() < end) samples.push_back(sample());
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

double median_seconds(const Options& options, const std::function<void()>& work) {
  work();
  return median_of(options, [&] { return seconds_of(options, work); });
}

}  // namespace bench
