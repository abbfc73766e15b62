#include "runtime/data/class_counts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"

namespace weft::data {

void withhold_class_counts(Column& label, const Holdout& holdout, std::int64_t min_rows) {
  // The training rows of two folds differ by rows that may be few. So every fold gets the same
  // counts: those of all the rows, scaled to the share that a fold trains on.
  const bool has_folds = holdout.folds > 0;
  const auto& people = has_folds ? label.support.categories : label.support.classes_in_training;
  auto& counts = label.class_rows;
  if (has_folds) counts = label.support.all_class_rows;

  std::int64_t rare_rows = 0;
  std::erase_if(counts, [&](const auto& entry) {
    const bool is_rare = people.at(entry.first) < min_rows;
    if (is_rare) rare_rows += entry.second;
    return is_rare;
  });
  if (rare_rows > 0) label.withheld = Withheld::few_rows;
  if (counts.empty()) return;
  // The driver learns the number of rows, so rows that were left out would show. They are counted
  // as rows of the commonest class instead, which changes its weight least.
  std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->second +=
      rare_rows;
  if (!has_folds) return;
  for (auto& [name, rows] : counts) {
    rows = std::llround(static_cast<double>(rows) * (1 - holdout.fraction));
  }
}

std::vector<double> balanced_class_weights(const std::vector<double>& counts) {
  const double even_share =
      std::accumulate(counts.begin(), counts.end(), 0.0) / static_cast<double>(counts.size());
  std::vector<double> weights;
  weights.reserve(counts.size());
  for (const double count : counts) weights.push_back(even_share / count);
  return weights;
}

std::vector<double> balanced_weights(const Fitted& fitted) {
  std::vector<double> weights;
  if (!fitted.recipe.counts_classes) return weights;
  for (const Column* label : fitted.summary.labels()) {
    std::vector<double> counts;
    for (const std::string& name : label->categories) {
      const auto found = label->class_rows.find(name);
      if (found == label->class_rows.end()) {
        throw Error(detail::printable(fmt::format(
            "balanced weights need training rows of every class, and no site reports any of the "
            "class {} in {}; give the weights as numbers",
            quote(name), quote(label->name))));
      }
      counts.push_back(static_cast<double>(found->second));
    }
    if (fitted.recipe.task == Task::classes) return balanced_class_weights(counts);
    weights.push_back(counts[0] / counts[1]);
  }
  return weights;
}

}  // namespace weft::data
