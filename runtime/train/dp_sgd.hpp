#pragma once

#include <cstdint>
#include <memory>
#include <vector>
#include <weft/privacy.hpp>

#include "runtime/privacy/ledger.hpp"
#include "runtime/train/trainer.hpp"

namespace weft::detail {

/// What one round costs a site with that many rows, at least 1. A batch has `schedule.batch` rows
/// on average, and an epoch uses each row once on average. A target epsilon has to last `rounds`.
/// Throws if no noise meets it.
Spending spending_for(const Privacy& privacy, const Schedule& schedule, std::int64_t rows,
                      std::int64_t rounds);

/// A Trainer whose steps are those of DP-SGD (Abadi et al., 2016). All its random numbers come from
/// a cryptographic generator, so no two runs agree. One thread may use it at a time.
class DpSgd {
 public:
  /// Checks the config, and that no buffer is updated from the rows.
  DpSgd(TrainingConfig config, double clip, std::shared_ptr<kernels::Backend> backend,
        GradientCorrection correction = {});
  DpSgd(DpSgd&&) noexcept;
  DpSgd& operator=(DpSgd&&) noexcept;
  ~DpSgd();

  const TrainingConfig& config() const;

  /// One round of exactly the steps of `spending`. Nothing that it returns or throws depends on the
  /// rows' values except through the noisy sums, so its loss is 0, and its samples are the number
  /// to expect. What was wrong with rows goes to this process's log.
  Trainer::Result run(const RowSource& rows, std::vector<Array> weights, const Round& round,
                      const Spending& spending, const Trainer::Progress& progress = {},
                      std::span<const Array> drifts = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::detail
