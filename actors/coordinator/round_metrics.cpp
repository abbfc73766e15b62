#include "actors/coordinator/round_metrics.hpp"

#include "actors/core/time.hpp"
#include "monitoring/instruments.hpp"

namespace weft::actors {
namespace {

using monitoring::Metric;
using monitoring::series;

void record_advance(std::int64_t round) {
  series(Metric::last_round_time).set(seconds(std::chrono::system_clock::now().time_since_epoch()));
  series(Metric::round).set(static_cast<double>(round));
}

void record_end(std::string_view outcome, const RoundResult& result) {
  series(Metric::rounds, outcome).add(1);
  for (const auto& dropout : result.dropped) {
    series(Metric::dropped_sites, to_string(dropout.cause)).add(1);
  }
}

}  // namespace

void record_job(const BackwardReport& report, std::int64_t round) {
  // Prometheus sees a counter's first event only if it has seen its 0.
  using enum RoundResult::Dropout::Cause;
  for (const auto cause : {lost, late, refused, unfit}) {
    series(Metric::dropped_sites, to_string(cause));
  }
  for (const char* outcome : {"counted", "failed"}) series(Metric::rounds, outcome);
  monitoring::record_missing_gradients(report);
  record_advance(round);
}

void record_round(const RoundResult& result, std::optional<double> change) {
  series(Metric::round_duration).add(result.seconds);
  series(Metric::round_sites).set(static_cast<double>(result.sites.size()));
  series(Metric::aggregated_samples).add(static_cast<double>(result.samples));
  if (change) series(Metric::gradient_norm).set(*change);
  if (result.train_loss) series(Metric::train_loss).set(*result.train_loss);
  if (result.epsilon) series(Metric::job_epsilon).set(*result.epsilon);
  record_end("counted", result);
  record_advance(result.round);
}

void record_failure(const RoundResult& result) {
  record_end("failed", result);
}

}  // namespace weft::actors
