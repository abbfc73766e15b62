#pragma once

// How the rest of Weft counts. Nothing here may be given a value that is derived from private rows.

#include <cstdint>
#include <string_view>
#include <utility>
#include <weft/report.hpp>

namespace weft::monitoring {

/// instruments.cpp has each one's name, meaning and label.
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
};

/// A metric under one value of its label. Thread-safe, and it lasts as long as the process.
class Series {
 public:
  virtual ~Series() = default;

  /// To a histogram, it adds an observation.
  virtual void add(double amount) = 0;
  /// Only for a gauge.
  virtual void set(double /*value*/) {}
};

/// So many values of one label have a series each. Later ones share the value "(other)".
inline constexpr std::size_t max_label_values = 100;

/// The first call makes it appear, at 0. It takes a lock, so a hot path keeps the result.
Series& series(Metric metric, std::string_view label = {});

/// One owner's part of a gauge that adds up many, which goes with its owner.
class Portion {
 public:
  explicit Portion(Series& whole, double value = 0) : whole_(whole) { set(value); }
  Portion(const Portion&) = delete;
  Portion& operator=(const Portion&) = delete;
  ~Portion() { set(0); }

  void set(double value) {
    if (value != value_) whole_.add(value - std::exchange(value_, value));
  }

 private:
  Series& whole_;
  double value_ = 0;
};

/// Counts what a pass, or a job's plans, cannot reach.
void record_gaps(const BackwardReport& report);

}  // namespace weft::monitoring
