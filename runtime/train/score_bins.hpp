#pragma once

// Collects one binary label's scores, and reduces them to what may leave a site.
//
// Each class's scores are sorted and cut into bins of at least the site's least rows. A bin leaves
// as its count, mean and deviation, and has no edges, since an edge would be one row's score.

#include <array>
#include <vector>
#include <weft/training.hpp>

#include "runtime/train/min_rows.hpp"
#include "runtime/train/unit_sums.hpp"

namespace weft::detail {

class ScoreCollector {
 public:
  explicit ScoreCollector(const MinRows& minimum);

  void add(double logit, bool positive, std::int64_t row);

  /// Whether each of the four outcomes is of enough rows, or of none.
  bool has_safe_outcomes() const;
  /// Whether the number of labels is.
  bool has_safe_total() const { return all_.is_safe(); }

  struct Result {
    Evaluation::Scores scores;
    double auc;  ///< Exact. NaN unless both classes have enough rows.
  };
  /// Each class gets about `most_bins` bins at most. `with_outcomes` needs has_safe_outcomes().
  /// With a minimum above one row, there are bins only if both classes have enough rows. Sorts the
  /// scores, so call it last.
  Result finish(std::size_t most_bins, bool with_outcomes);

 private:
  struct Scored {
    double logit;
    std::int64_t row;
  };
  using Class = std::vector<Scored>;

  void add_bins(std::span<const Scored> sorted, std::size_t least_labels,
                std::vector<Evaluation::Bin>& bins) const;
  std::vector<Evaluation::Bin> bins_of(const Class& sorted, std::size_t most_bins,
                                       bool with_outcomes) const;

  MinRows minimum_;
  std::array<Class, 2> classes_;  ///< The negatives, and the positives.
  std::array<std::int64_t, 4> outcomes_{};
  std::vector<Contributors> by_outcome_;
  std::vector<Contributors> by_class_;
  Contributors all_;
  UnitSums units_;
  bool has_nan_ = false;
};

}  // namespace weft::detail
