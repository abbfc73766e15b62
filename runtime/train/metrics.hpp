#pragma once

// The metrics of an evaluation, and how those of several sites are pooled.

#include <array>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>
#include <weft/row_source.hpp>

#include "kernels/backend.hpp"
#include "runtime/train/min_rows.hpp"
#include "runtime/train/overlaps.hpp"

namespace weft::detail {

using Confusion = decltype(Evaluation::confusion);

/// Accumulates the metrics other than the loss, a batch at a time. A batch whose shapes do not suit
/// the task is ignored.
class MetricAccumulator {
 public:
  MetricAccumulator(Task task, const MinRows& minimum)
      : task_(task), minimum_(minimum), overlaps_(minimum) {}

  /// `rows` are the numbers of the batch's rows, and `counted` tells which labels the loss counts.
  void add(const Tensor& output, const Tensor& labels, std::span<const std::int64_t> rows,
           const std::vector<bool>& counted);
  /// The metrics so far. Omits a confusion matrix or an AUC that is based on too few rows.
  Evaluation result() const;

 private:
  /// What the AUC of one label is computed from.
  struct Ranking {
    std::vector<std::pair<double, bool>> scores;  ///< Each score, and whether it is positive.
    std::array<Contributors, 2> classes;
  };

  void add_classes(const Tensor& output, const Tensor& labels, std::span<const std::int64_t> rows,
                   const std::vector<bool>& counted);
  /// Sizes the confusion matrix and the rankings. This happens even if no label counts, so that the
  /// results of all sites have the same size and can be added.
  void resize_counters(std::size_t classes, std::size_t labels);
  void rank(std::size_t label, double score, bool positive, std::int64_t row);
  void add_to_confusion(std::size_t label, std::size_t given, std::int64_t row);

  Task task_;
  MinRows minimum_;
  OverlapCounter overlaps_;
  std::int64_t count_ = 0;  ///< The number of labels. A row may have many.
  double correct_ = 0;
  double squared_ = 0;
  double absolute_ = 0;
  std::vector<Ranking> rankings_;
  Confusion confusion_;
  std::vector<Contributors> cells_;  ///< For each cell of the confusion matrix, in row-major order.
};

/// Like weft::evaluate, with a site's `min_rows`. Throws if the minimum is above 1 and fewer rows
/// (or groups) than that have a label that the loss counts.
Evaluation evaluate_at_least(const MinRows& minimum, const Plan& model, const Plan& loss,
                             const RowSource& rows, Task task,
                             kernels::Backend& backend = kernels::cpu_backend());

/// Combines the sites' evaluations into one over all their rows. See SiteEvaluations for the rule.
Evaluation combine(const std::map<std::string, Evaluation>& sites);

}  // namespace weft::detail
