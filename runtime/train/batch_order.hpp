#pragma once

#include <cstdint>
#include <string>
#include <vector>
#include <weft/training.hpp>

namespace weft::detail {

/// The time of a round's step, counted from 0, for TrainingConfig::lr_schedule.
double schedule_time(const Round& round, std::int64_t step, std::int64_t steps);

/// The rows and the random key of each step of one site's round.
class BatchOrder {
 public:
  /// There must be at least one row.
  BatchOrder(const Schedule& schedule, std::int64_t rows, const Round& round,
             const std::string& site);

  std::int64_t steps() const;
  /// `step` counts from 0, and must not decrease from call to call.
  std::vector<std::int64_t> rows(std::int64_t step);
  std::int64_t key(std::int64_t step) const;

 private:
  std::int64_t steps_per_epoch() const;

  Schedule schedule_;
  /// Its random stream 0 gives each step its key, and stream n shuffles epoch n, counted from 1.
  std::uint64_t seed_;
  std::vector<std::int64_t> order_;
  std::int64_t shuffled_epochs_ = 0;
};

}  // namespace weft::detail
