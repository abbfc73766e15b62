#pragma once

#include <cstdint>
#include <memory>
#include <vector>
#include <weft/privacy.hpp>

#include "runtime/privacy/ledger.hpp"
#include "runtime/train/gradient_source.hpp"

namespace weft::detail {

/// The privacy cost of one round at a site with `rows` rows, which must be at least 1. A batch has
/// `schedule.batch` rows on average, and an epoch uses each row once on average. A target epsilon
/// must cover `rounds` rounds. Throws if no amount of noise meets the target.
Spending spending_for(const Privacy& privacy, const Schedule& schedule, std::int64_t rows,
                      std::int64_t rounds);

/// The most rows that DP-SGD works on at once, on any device, if each takes `row_bytes`. A larger
/// batch takes no more memory.
std::int64_t largest_chunk(double row_bytes);

/// No chunk has more rows than this, if a batch has `batch_size` on average.
std::int64_t most_chunk_rows(std::int64_t batch_size);

/// DP-SGD (Abadi et al., 2016): a step's gradient is the noisy mean of a Poisson sample's
/// gradients, each clipped to the norm `clip`. All its random numbers come from a cryptographic
/// generator, so no two runs agree.
///
/// A round takes exactly the steps of RoundSettings::spending. Nothing that it returns or throws
/// depends on the rows' values, except through the noisy sums. So it reports a loss of 0, and the
/// expected number of samples. Problems with rows go only to this process's log.
///
/// The config must have been checked, and must outlive the result. Throws if a buffer is updated
/// from the rows, or if the precision is not float32.
std::unique_ptr<GradientSource> private_gradients(const TrainingConfig& config, double clip);

}  // namespace weft::detail
