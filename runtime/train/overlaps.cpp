#include "runtime/train/overlaps.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <weft/ops.hpp>

namespace weft::detail {

void OverlapCounter::add(const Tensor& output, const Tensor& labels,
                         std::span<const std::int64_t> rows, const std::vector<bool>& counted) {
  // Otherwise a driver could ask for this task to learn how many rows of each class a site has.
  if (output.rank() < 4 || labels.numel() == Dim(0)) return;
  const std::int64_t scores = output.size(1);
  if (output.numel() != labels.numel() * scores || scores == 0 ||
      std::cmp_greater(scores, Evaluation::max_segmentation_classes)) {
    return;
  }
  const auto given = (scores == 1 ? gt(output, 0) : argmax(output, 1)).values<std::int64_t>();
  const std::vector<double> wanted = labels.values<double>();
  classes_.resize(static_cast<std::size_t>(std::max<std::int64_t>(scores, 2)),
                  {{}, Contributors(minimum_), Contributors(minimum_), UnitSums(minimum_.groups)});
  const std::size_t each = wanted.size() / rows.size();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::vector<std::int64_t> labelled(classes_.size());
    std::vector<std::int64_t> predicted(classes_.size());
    std::vector<std::int64_t> both(classes_.size());
    for (std::size_t pixel = i * each; pixel < (i + 1) * each; ++pixel) {
      const double label = std::round(wanted[pixel]);
      if (!counted[pixel] || !(label >= 0 && label < static_cast<double>(classes_.size())))
        continue;
      const auto own = static_cast<std::size_t>(label);
      ++labelled[own];
      ++predicted[given[pixel]];
      if (std::cmp_equal(given[pixel], own)) ++both[own];
    }
    for (std::size_t k = 0; k < classes_.size(); ++k) {
      correct_.add(rows[i], static_cast<double>(both[k]), static_cast<double>(labelled[k]));
      classes_[k].dice.add(rows[i], 2 * static_cast<double>(both[k]),
                           static_cast<double>(labelled[k] + predicted[k]));
      classes_[k].overlap.both += both[k];
      classes_[k].overlap.total += labelled[k] + predicted[k];
      if (labelled[k] > 0) classes_[k].labelled.add(rows[i]);
      if (labelled[k] + predicted[k] > 0) classes_[k].either.add(rows[i]);
    }
  }
}

Evaluation OverlapCounter::result() const {
  Evaluation result{.correct = correct_.result()};
  result.labels = static_cast<std::int64_t>(result.correct.weight);
  if (result.labels > 0) result.accuracy = result.correct.value / result.correct.weight;
  std::vector<std::size_t> withheld;
  for (const auto& [overlap, labelled, either, dice] : classes_) {
    if (!labelled.is_safe() || !either.is_safe()) withheld.push_back(result.overlaps.size());
    result.overlaps.push_back(overlap);
    result.class_overlaps.push_back(dice.result());
  }
  if (withheld.empty()) return result;
  const auto withhold = [&](std::size_t k) {
    result.overlaps[k] = {};
    result.class_overlaps[k] = {};
  };
  std::ranges::for_each(withheld, withhold);
  // The counts of one class follow from those of all the others, so the class with the most pixels,
  // which is usually the background, is withheld too.
  withhold(std::ranges::max_element(result.overlaps, {}, &Evaluation::Overlap::total) -
           result.overlaps.begin());
  return result;
}

}  // namespace weft::detail
