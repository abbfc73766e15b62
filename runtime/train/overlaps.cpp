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
                  {{}, Contributors(minimum_), Contributors(minimum_)});
  const std::size_t each = wanted.size() / rows.size();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::vector<std::int64_t> labelled(classes_.size());
    std::vector<std::int64_t> predicted(classes_.size());
    for (std::size_t pixel = i * each; pixel < (i + 1) * each; ++pixel) {
      const double label = std::round(wanted[pixel]);
      if (!counted[pixel] || !(label >= 0 && label < static_cast<double>(classes_.size())))
        continue;
      const auto own = static_cast<std::size_t>(label);
      ++labelled[own];
      ++predicted[given[pixel]];
      if (std::cmp_equal(given[pixel], own)) ++classes_[own].overlap.both;
    }
    for (std::size_t k = 0; k < classes_.size(); ++k) {
      pixels_ += labelled[k];
      classes_[k].overlap.total += labelled[k] + predicted[k];
      if (labelled[k] > 0) classes_[k].labelled.add(rows[i]);
      if (labelled[k] + predicted[k] > 0) classes_[k].either.add(rows[i]);
    }
  }
}

Evaluation OverlapCounter::result() const {
  Evaluation result{.labels = pixels_};
  std::int64_t correct = 0;
  std::vector<std::size_t> withheld;
  for (const auto& [overlap, labelled, either] : classes_) {
    if (!labelled.is_safe() || !either.is_safe()) withheld.push_back(result.overlaps.size());
    result.overlaps.push_back(overlap);
    correct += overlap.both;
  }
  if (pixels_ > 0) result.accuracy = static_cast<double>(correct) / static_cast<double>(pixels_);
  if (withheld.empty()) return result;
  // The counts of one class follow from those of all the others, so the class with the most pixels,
  // which is usually the background, is withheld too.
  for (const std::size_t k : withheld) result.overlaps[k] = {};
  *std::ranges::max_element(result.overlaps, {}, &Evaluation::Overlap::total) = {};
  return result;
}

}  // namespace weft::detail
