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

double now_seconds(const Options& options) {
  return options.cpu_time ? cpu_seconds() : wall_seconds();
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

double seconds_of(const Options& options, const std::function<void()>& work) {
  const double start = now_seconds(options);
  work();
  return now_seconds(options) - start;
}

double median_of(const Options& options, const std::function<double()>& sample) {
  std::vector<double> samples;
  const double end = wall_seconds() + options.seconds;
  while (samples.empty() || wall_seconds() < end) samples.push_back(sample());
  return median(samples);
}

double median_seconds(const Options& options, const std::function<void()>& work) {
  work();
  return median_of(options, [&] { return seconds_of(options, work); });
}

}  // namespace bench
