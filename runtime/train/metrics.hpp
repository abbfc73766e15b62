#pragma once

// Counts the metrics of an evaluation, within a site's least rows.

#include <span>
#include <vector>
#include <weft/evaluation.hpp>
#include <weft/row_source.hpp>

#include "kernels/backend.hpp"
#include "runtime/evaluation/outcomes.hpp"
#include "runtime/train/concordance.hpp"
#include "runtime/train/min_rows.hpp"
#include "runtime/train/overlaps.hpp"
#include "runtime/train/score_bins.hpp"
#include "runtime/train/unit_sums.hpp"

namespace weft::detail {

/// Accumulates the metrics other than the loss, a batch at a time. A batch whose shapes do not suit
/// the task is ignored.
class MetricAccumulator {
 public:
  MetricAccumulator(Task task, const MinRows& minimum);

  /// `rows` are the numbers of the batch's rows, which go on from the last batch's. `counted` tells
  /// which labels the loss counts.
  void add(const Tensor& output, const Tensor& labels, std::span<const std::int64_t> rows,
           const std::vector<bool>& counted);
  /// The metrics, without any that is based on too few rows. Call it once, after the last batch.
  Evaluation result();

 private:
  struct ErrorSums {
    explicit ErrorSums(const MinRows& minimum)
        : squared(minimum.groups), absolute(minimum.groups), contributors(minimum) {}
    void add(std::int64_t row, double error);
    Evaluation::Errors result() const { return {squared.result(), absolute.result()}; }

    UnitSums squared;
    UnitSums absolute;
    Contributors contributors;
  };

  void add_classes(const Tensor& output, const Tensor& labels, std::span<const std::int64_t> rows,
                   const std::vector<bool>& counted);
  void add_survival(const Tensor& output, const Tensor& labels);
  void add_logit(std::size_t label, double logit, bool positive, std::int64_t row);
  /// For a row with one label, of more than two classes.
  void add_probabilities(std::span<const double> logits, std::size_t label, std::size_t given,
                         std::int64_t row);
  /// Adds one row's odds of each class against all the others.
  void add_class_scores(std::span<const double> logits, std::size_t label, std::size_t given,
                        double others, std::int64_t row);
  /// Sizes the confusion matrix and the scores. This happens even if no label counts, so that the
  /// results of all sites have the same size and can be added.
  void resize_counters(std::size_t classes, std::size_t labels);
  void add_to_confusion(std::size_t label, std::size_t given, std::int64_t row);
  void finish_scores(Evaluation& result);
  void finish_errors(Evaluation& result) const;

  Task task_;
  MinRows minimum_;
  OverlapCounter overlaps_;
  std::size_t classes_ = 0;
  UnitSums correct_;
  UnitSums brier_;
  std::vector<ScoreCollector> scores_;        ///< For each binary label.
  std::vector<ScoreCollector> class_scores_;  ///< For each of more than two classes.
  std::size_t class_score_count_ = 0;
  ScoreCollector confidence_;
  Confusion confusion_;
  std::vector<Contributors> cells_;  ///< For each cell of the confusion matrix, in row-major order.
  ErrorSums errors_;
  std::vector<ErrorSums> label_errors_;
  std::vector<SurvivalRow> survival_;
};

/// Like weft::evaluate, with a site's `min_rows`. Throws if the minimum is above 1 and fewer rows
/// (or groups) than that have a label that the loss counts or, for survival, an event.
Evaluation evaluate_at_least(const MinRows& minimum, const Plan& model, const Plan& loss,
                             const RowSource& rows, Task task,
                             kernels::Backend& backend = kernels::cpu_backend());

}  // namespace weft::detail
