#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace bench {

/// What the command line says about measuring.
struct Options {
  double seconds = 2;            ///< About how long to measure each key.
  bool cpu_time = false;         ///< Count the process's time on a processor, and not the clock's.
  std::filesystem::path models;  ///< The folder that peers/real_models.py wrote.
};

struct Benchmark {
  std::string key;  ///< It ends in its unit.
  std::string description;
  std::function<double(const Options&)> measure;
  std::string group = "peers";
};

/// Each file of benchmarks has one such function, which main.cpp lists.
std::vector<Benchmark> step_benchmarks();
std::vector<Benchmark> imported_benchmarks();
std::vector<Benchmark> remote_benchmarks();
std::vector<Benchmark> round_benchmarks();
std::vector<Benchmark> scale_benchmarks();
std::vector<Benchmark> method_benchmarks();
std::vector<Benchmark> parallel_benchmarks();

/// The time on the clock that the options name.
double now_seconds(const Options& options);

/// There must be at least one sample.
double median(std::vector<double> samples);

/// The time that one call takes.
double seconds_of(const Options& options, const std::function<void()>& work);

/// The median of the samples that start within options.seconds, which are at least one.
double median_of(const Options& options, const std::function<double()>& sample);

/// The median time of the calls after the first.
double median_seconds(const Options& options, const std::function<void()>& work);

}  // namespace bench
