#pragma once

// The interface through which the rest of Weft records metrics. Nothing here may be given a value
// that is derived from private rows.

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>
#include <weft/report.hpp>

namespace weft::monitoring {

/// Every metric. instruments.cpp gives the name, meaning and label of each.
enum class Metric : std::uint8_t {
  build_info,
  federations,
  round,
  rounds,
  round_progress,
  last_round_time,
  round_duration,
  round_sites,
  dropped_sites,
  aggregated_samples,
  train_loss,
  test_loss,
  test_accuracy,
  test_auc,
  test_mean_site_auc,
  gradient_norm,
  job_epsilon,
  backward_passes,
  backward_duration,
  parameters_without_gradient,
  gradient_faults,
  unreachable_functions,
  step_duration,
  trained_samples,
  refusals,
  spent_epsilon,
  budget_epsilon,
  quota_used,
  quota,
  tensors,
  tensor_bytes,
  links,
  certificate_expiry,
  sent_bytes,
  received_bytes,
  queued_bytes,
  queued_messages,
  queued_steps,
  node_up,
  node_busy,
  node_wait,
  relayed_bytes,
  recoveries,
  queue_jobs,
  ended_jobs,
  process_cpu,
  process_resident_memory,
  process_virtual_memory,
  process_open_fds,
  process_max_fds,
  process_start_time,
};

/// A time series: one metric with one value of its label. Thread-safe, and lasts as long as the
/// process.
class Series {
 public:
  virtual ~Series() = default;

  /// Adds `amount` to a counter or gauge, or records it as an observation in a histogram.
  virtual void add(double amount) = 0;
  /// Only for a gauge.
  virtual void set(double /*value*/) {}
};

/// The most values of one label that get their own series. Later values share the series "(other)".
inline constexpr std::size_t max_label_values = 100;
/// The same for weft_node_up, and the most nodes at /targets.
inline constexpr std::size_t max_node_values = 4096;

/// Returns the series for a metric and label value, and creates it at 0 on the first call. It takes
/// a lock, so a hot path should keep the reference. See also JobMetricsScope.
Series& series(Metric metric, std::string_view label = {});

/// One object's contribution to a gauge that is a sum over many objects. The destructor subtracts
/// the contribution.
class GaugeContribution {
 public:
  explicit GaugeContribution(Series& whole, double value = 0) : whole_(whole) { set(value); }
  GaugeContribution(const GaugeContribution&) = delete;
  GaugeContribution& operator=(const GaugeContribution&) = delete;
  ~GaugeContribution() { set(0); }

  void set(double value) {
    if (value != value_) whole_.add(value - std::exchange(value_, value));
  }

 private:
  Series& whole_;
  double value_ = 0;
};

/// Adds parameters to those that weft_gradient_missing names. With `replace`, forgets the others.
void list_missing_gradients(const std::vector<MissingGradient>& missing, bool replace);

/// Records the parameters and functions that get no gradient, by cause, from the report of a
/// backward pass or of a job's plans.
void record_missing_gradients(const BackwardReport& report);

}  // namespace weft::monitoring
