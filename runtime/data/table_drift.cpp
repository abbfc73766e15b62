// Checks whether a site's table still fits a preparation. The checks catch only data that is
// clearly of another kind: ordinary differences between sites must pass.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/base/text.hpp"
#include "runtime/data/column_agreement.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/table_view.hpp"

namespace weft::data {
namespace {

class DriftCheck {
 public:
  DriftCheck(const TableView& view, const Holdout& holdout, std::int64_t min_rows)
      : view_(view),
        holdout_(holdout),
        least_(std::max(min_rows, least_rows_compared)),
        groups_(group_numbers(view.grid(), holdout.group, view.reader())) {}

  std::optional<std::string> misfit(const Column& known) const {
    if (known.width() == 0) return {};
    const std::size_t column = view_.column(known.name);
    RowCounter all(groups_);
    for (std::size_t row = 0; row < view_.rows(); ++row) all.add(row);
    if (all.people() < least_) return {};
    if (has_survey_flags() && is_unexpectedly_empty(view_, column, known)) {
      return fmt::format("column {} has no value in any row", quote(known.name));
    }
    // Dates have no unit to get wrong, and a site's may rightly lie years from the others'.
    if (known.is_date || view_.is_among(column, view_.recipe().varies_by_site)) return {};
    const std::string_view cause =
        known.categories.empty() ? number_fault(column, known) : category_fault(column, known);
    if (cause.empty()) return {};
    return fmt::format(
        "column {} {}; if that is right, start a new run with the column in varies_by_site",
        quote(known.name), cause);
  }

  std::string_view number_fault(std::size_t column, const Column& known) const {
    constexpr double far = 20;  // In standard deviations.
    RowCounter present(groups_);
    std::vector<double> distances;
    std::size_t zeros = 0;
    double squares = 0;
    for (std::size_t row = 0; row < view_.rows(); ++row) {
      if (view_.cell(row, column).empty()) continue;
      const double value = view_.value(row, column, known);
      present.add(row);
      distances.push_back(std::abs(value - known.mean) / known.scale());
      squares += value * value;
      if (value == 0) ++zeros;
    }
    if (present.people() < least_) return {};

    const auto count = static_cast<double>(distances.size());
    const auto middle = distances.begin() + std::ssize(distances) / 2;
    std::ranges::nth_element(distances, middle);
    // The surveyed rows' squared distances sum to their count. If half of this site's training rows
    // alone far exceed that sum, the survey cannot have included them.
    const double total = count / 2 * (1 - holdout_.fraction) * *middle * *middle;
    if (known.scale() == known.deviation && *middle > far &&
        total > 2 * static_cast<double>(known.count)) {
      return known.is_date
                 ? "has dates far from those of the training data"
                 : "has numbers far from those of the training data, as if in another unit";
    }
    if (has_survey_flags() && !known.is_date && !known.varies_by_site &&
        2 * zeros < distances.size() && is_far_smaller(std::sqrt(squares / count), known)) {
      return "has numbers far smaller than those of the training data, as if in another unit";
    }
    return {};
  }

 private:
  /// Whether the preparation records `empty_at_a_site` and `varies_by_site`. One from Weft 0.1 does
  /// not.
  bool has_survey_flags() const { return !holdout_.by_position; }

  /// Why the column's categories do not fit, or empty if they do. A single new category is normal,
  /// such as a new site's own name.
  std::string_view category_fault(std::size_t column, const Column& known) const {
    const Numbering numbering(known.categories);
    std::map<std::string, RowCounter> unseen;
    std::size_t filled = 0;
    std::size_t seen = 0;
    for (std::size_t row = 0; row < view_.rows(); ++row) {
      const std::string_view cell = view_.cell(row, column);
      if (cell.empty()) continue;
      ++filled;
      if (numbering(cell)) {
        ++seen;
      } else {
        unseen.try_emplace(category_of(cell), groups_).first->second.add(row);
      }
    }
    std::vector<std::string> frequent;
    for (const auto& [category, tally] : unseen) {
      if (tally.people() >= least_) frequent.push_back(category);
    }
    if (respelled(frequent, known.categories)) {
      return "spells its categories otherwise than the training data";
    }
    return frequent.size() >= 2 && 10 * seen <= filled
               ? "has categories that are all new to the model"
               : "";
  }

  const TableView& view_;
  const Holdout& holdout_;
  std::int64_t least_;
  std::vector<std::int64_t> groups_;
};

}  // namespace

bool is_unexpectedly_empty(const TableView& view, std::size_t column, const Column& known) {
  // Unless `empty_at_a_site` is set, at most half of the surveyed cells were missing. Ten missing
  // cells out of ten then have a chance of one in a thousand.
  const bool was_full = known.categories.empty() && !known.gaps;
  if (known.empty_at_a_site || view.rows() < (was_full ? 2 : 10)) return false;
  for (std::size_t row = 0; row < view.rows(); ++row) {
    if (!view.cell(row, column).empty()) return false;
  }
  return true;
}

std::optional<std::string> table_drift_reason(const TableView& view, const Fitted& fitted,
                                              const Holdout& holdout, std::int64_t min_rows) {
  const DriftCheck drift_check(view, holdout, min_rows);
  for (const Column& known : fitted.summary.features) {
    if (auto cause = drift_check.misfit(known)) return cause;
  }
  for (std::size_t i = 0; const Column* label : fitted.summary.labels()) {
    if (!is_numeric_label(fitted.recipe.task, i++)) break;
    if (auto cause = drift_check.misfit(*label)) return cause;
  }
  return {};
}

void warn_of_other_unit(const TableView& view, const Column& known) {
  const std::size_t column = view.column(known.name);
  if (!known.categories.empty() || view.is_among(column, view.recipe().varies_by_site)) return;
  const Holdout none;
  const std::string_view cause = DriftCheck(view, none, 1).number_fault(column, known);
  if (cause.empty()) return;
  detail::log(LogLevel::warning,
              fmt::format("{}: column {} {}", view.grid().file, quote(known.name), cause));
}

}  // namespace weft::data
