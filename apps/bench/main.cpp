// weft-bench: times Weft through its public interface. docs/performance.md has the method.

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <utility>

#include "bench.hpp"

namespace bench {
namespace {

constexpr const char* usage =
    R"(Usage: weft-bench [--json] [--seconds S] [--cpu-time] [--models FOLDER] [KEY|GROUP...]

Measures the keys and groups given, or else the group "peers".

  --json       Print one JSON object from key to number.
  --seconds S  Measure each key for about so long (default: 2).
  --cpu-time   Time steps by the process's time on a processor, for a busy machine.
  --models FOLDER
               Where peers/real_models.py wrote the models of the group "imported".
)";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::vector<Benchmark> all_benchmarks() {
  std::vector<Benchmark> all;
  for (const auto list : {step_benchmarks, round_benchmarks, remote_benchmarks, scale_benchmarks,
                          imported_benchmarks, method_benchmarks, parallel_benchmarks}) {
    std::ranges::move(list(), std::back_inserter(all));
  }
  return all;
}

struct Request {
  bool help = false;
  bool json = false;
  Options options;
  std::vector<Benchmark> benchmarks;
};

double parse_seconds(const std::string& text) {
  double seconds = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error == std::errc() && *end == '\0' && seconds >= 0 && seconds <= 3600) return seconds;
  throw UsageError("--seconds needs a number from 0 to 3600");
}

/// Adds those with this key or group, and returns whether there are any.
bool choose(const std::string& name, std::vector<Benchmark>& chosen) {
  bool found = false;
  for (const Benchmark& each : all_benchmarks()) {
    if (each.key != name && each.group != name) continue;
    found = true;
    if (std::ranges::count(chosen, each.key, &Benchmark::key) == 0) chosen.push_back(each);
  }
  return found;
}

Request parse(const std::vector<std::string>& arguments) {
  Request request;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument == "--help" || argument == "-h") {
      request.help = true;
    } else if (argument == "--json") {
      request.json = true;
    } else if (argument == "--cpu-time") {
      request.options.cpu_time = true;
    } else if (argument == "--seconds") {
      request.options.seconds = parse_seconds(++i < arguments.size() ? arguments[i] : "");
    } else if (argument == "--models") {
      if (++i == arguments.size()) throw UsageError("--models needs a folder");
      request.options.models = std::filesystem::absolute(arguments[i]);
    } else if (!choose(argument, request.benchmarks)) {
      throw UsageError("there is no key or option \"" + argument + "\"; --help lists them");
    }
  }
  if (request.benchmarks.empty()) choose("peers", request.benchmarks);
  return request;
}

void run(const Request& request) {
  constexpr int key_width = 32;
  std::cout << std::left << std::fixed << std::setprecision(4);
  if (request.help) {
    std::cout << usage;
    std::string group;
    for (const Benchmark& each : all_benchmarks()) {
      if (std::exchange(group, each.group) != each.group) std::cout << '\n' << group << ":\n";
      std::cout << "  " << std::setw(key_width) << each.key << each.description << '\n';
    }
    return;
  }
  std::string json;
  for (const Benchmark& each : request.benchmarks) {
    const double value = each.measure(request.options);
    json += (json.empty() ? "{\"" : ", \"") + each.key + "\": " + std::to_string(value);
    if (!request.json) std::cout << std::setw(key_width) << each.key << value << '\n' << std::flush;
  }
  if (request.json) std::cout << json << "}\n";
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::run(bench::parse({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "weft-bench: " << error.what() << '\n';
    return dynamic_cast<const bench::UsageError*>(&error) != nullptr ? 2 : 1;
  }
}
