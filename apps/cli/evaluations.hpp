#pragma once

// The metrics of a round's model, under the names that a run shows and stores.

#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weft/federation.hpp>

namespace weft::cli {

/// How a round's model did, as far as the job asks.
struct Evaluations {
  std::optional<Evaluation> test;
  std::optional<SiteEvaluations> holdout;
};

/// The figures that an evaluation has, under their names.
std::vector<std::pair<std::string, double>> figures_of(const Evaluation& evaluation);
/// The same for those that have a value for each label, which is NaN where a label has none.
std::vector<std::pair<std::string, std::vector<double>>> label_figures_of(
    const Evaluation& evaluation);

}  // namespace weft::cli
