// The metrics of backward passes, and of the missing gradients that optimiser steps find.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "monitoring/instruments.hpp"
#include "runtime/autograd/observers.hpp"

namespace weft::monitoring {
namespace {

struct CauseSeries {
  Cause cause;
  Series& total;
  Series& parameters;
  Series& functions;
};

/// Creates the series for every cause together, since Prometheus sees a counter's first increment
/// only if it has scraped the counter at 0 before.
const std::vector<CauseSeries>& series_by_cause() {
  // Never destroyed, like the series themselves.
  static const auto* const all = [] {
    auto* const list = new std::vector<CauseSeries>;
    for (int i = 0; i <= static_cast<int>(Cause::not_finite); ++i) {
      const auto cause = static_cast<Cause>(i);
      list->push_back({cause, series(Metric::gradient_faults, to_string(cause)),
                       series(Metric::parameters_without_gradient, to_string(cause)),
                       series(Metric::unreachable_functions, to_string(cause))});
    }
    return list;
  }();
  return *all;
}

double count_of(const std::vector<MissingGradient>& missing, Cause cause) {
  return static_cast<double>(std::ranges::count(missing, cause, &MissingGradient::cause));
}

void record_pass(const BackwardReport& report, bool committed, double seconds) {
  const bool complete = committed && report.ok();
  series(Metric::backward_passes, "complete").add(complete ? 1 : 0);
  series(Metric::backward_passes, "incomplete").add(committed && !complete ? 1 : 0);
  series(Metric::backward_passes, "failed").add(committed ? 0 : 1);
  series(Metric::backward_duration).add(seconds);
  record_missing_gradients(report);
}

void record_step(const std::vector<MissingGradient>& missing) {
  for (const CauseSeries& of : series_by_cause()) of.total.add(count_of(missing, of.cause));
  list_missing_gradients(missing, false);
}

// runtime/ cannot depend on monitoring/, so these callbacks are registered when the library loads.
[[maybe_unused]] const auto previous_pass_watcher = detail::pass_watcher.exchange(record_pass);
[[maybe_unused]] const auto previous_step_watcher = detail::step_watcher.exchange(record_step);

}  // namespace

void record_missing_gradients(const BackwardReport& report) {
  list_missing_gradients(report.missing, true);
  for (const CauseSeries& of : series_by_cause()) {
    std::size_t functions = 0;
    for (const Unreachable& end : report.unreachable) {
      if (end.cause == of.cause) functions += end.count;
    }
    const double parameters = count_of(report.missing, of.cause);
    of.functions.set(static_cast<double>(functions));
    of.parameters.set(parameters);
    of.total.add(parameters);
  }
}

}  // namespace weft::monitoring
