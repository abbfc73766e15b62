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

namespace weft::detail {

using Confusion = decltype(Evaluation::confusion);

/// Counts the metrics other than the loss, a batch at a time. A batch that lacks the shapes of the
/// task counts for nothing.
class MetricAccumulator {
 public:
  MetricAccumulator(Task task, const Minimum& minimum) : task_(task), minimum_(minimum) {}

  /// `rows` are the numbers of the batch's rows, and `counted` tells which labels the loss counts.
  void add(const Tensor& output, const Tensor& labels, std::span<const std::int64_t> rows,
           const std::vector<bool>& counted);
  /// Without a confusion matrix or an AUC that too few rows are behind.
  Evaluation result() const;

 private:
  /// What the AUC of one label is computed from.
  struct Ranking {
    std::vector<std::pair<double, bool>> scores;  ///< With whether the label is the second class.
    std::array<Contributors, 2> classes;
  };

  void add_classes(const Tensor& output, const Tensor& labels, std::span<const std::int64_t> rows,
                   const std::vector<bool>& counted);
  /// Sizes the tallies. They have their size also if no label counts, so that sites' can be added.
  void expect(std::size_t classes, std::size_t labels);
  void rank(std::size_t label, double score, bool positive, std::int64_t row);
  void confuse(std::size_t label, std::size_t given, std::int64_t row);

  Task task_;
  Minimum minimum_;
  std::int64_t count_ = 0;  ///< Of labels, of which a row may have many.
  double right_ = 0;
  double squared_ = 0;
  double absolute_ = 0;
  std::vector<Ranking> rankings_;
  Confusion confusion_;
  std::vector<Contributors> cells_;  ///< Of the confusion matrix, row by row.
};

/// As weft::evaluate, for a site. Throws if a minimum above 1 is not met by the rows that count.
Evaluation evaluate_at_least(const Minimum& minimum, const Plan& model, const Plan& loss,
                             const RowSource& rows, Task task,
                             kernels::Backend& backend = kernels::cpu_backend());

/// Over the rows of all the sites. See SiteEvaluations for the rule.
Evaluation combine(const std::map<std::string, Evaluation>& sites);

}  // namespace weft::detail
