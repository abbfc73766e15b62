// The metrics of backward passes.

#include <algorithm>

#include "monitoring/instruments.hpp"
#include "runtime/autograd/watcher.hpp"

namespace weft::monitoring {
namespace {

void record_pass(const BackwardReport& report, bool committed, double seconds) {
  const bool complete = committed && report.ok();
  series(Metric::backward_passes, "complete").add(complete ? 1 : 0);
  series(Metric::backward_passes, "incomplete").add(committed && !complete ? 1 : 0);
  series(Metric::backward_passes, "failed").add(committed ? 0 : 1);
  series(Metric::backward_duration).add(seconds);
  record_gaps(report);
}

// The runtime lies below the metrics, and cannot name them.
[[maybe_unused]] const auto earlier = detail::pass_watcher.exchange(record_pass);

}  // namespace

void record_gaps(const BackwardReport& report) {
  using enum Cause;
  for (const Cause cause : {unused, not_differentiable, detached, node_lost}) {
    std::size_t functions = 0;
    for (const Unreachable& end : report.unreachable)
      functions += end.cause == cause ? end.count : 0;
    const auto parameters = std::ranges::count(report.missing, cause, &MissingGradient::cause);
    series(Metric::unreachable_functions, to_string(cause)).set(static_cast<double>(functions));
    series(Metric::parameters_without_gradient, to_string(cause))
        .set(static_cast<double>(parameters));
  }
}

}  // namespace weft::monitoring
