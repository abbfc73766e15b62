#pragma once

#include <cstdint>
#include <memory>
#include <vector>
#include <weft/privacy.hpp>

#include "runtime/privacy/ledger.hpp"
#include "runtime/train/gradient_source.hpp"

namespace weft::detail {

/// What one round costs a site with that many rows, at least 1. A batch has `schedule.batch` rows
/// on average, and an epoch uses each row once on average. A target epsilon has to last `rounds`.
/// Throws if no noise meets it.
Spending spending_for(const Privacy& privacy, const Schedule& schedule, std::int64_t rows,
                      std::int64_t rounds);

/// DP-SGD (Abadi et al., 2016): a step's gradient is the noisy mean of a Poisson sample's
/// gradients, each clipped to the norm `clip`. All its random numbers come from a cryptographic
/// generator, so no two runs agree.
///
/// A round takes exactly the steps of its `spending`. Nothing that it returns or throws depends on
/// the rows' values except through the noisy sums, so its loss is 0, and its samples are the number
/// to expect. What was wrong with rows goes to this process's log.
///
/// The config has been checked, and must outlive the result. Throws if a buffer is updated from the
/// rows.
std::unique_ptr<GradientSource> private_gradients(const TrainingConfig& config, double clip);

}  // namespace weft::detail
