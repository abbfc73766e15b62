#pragma once

#include <optional>
#include <vector>
#include <weft/evaluation.hpp>

namespace weft::detail {

/// Sets `mean` to the mean of the labels' AUCs that are not NaN. If there are several labels, sets
/// `each` to all the AUCs.
void summarize_aucs(std::vector<double> aucs, std::optional<double>& mean,
                    std::vector<double>& each);

}  // namespace weft::detail
