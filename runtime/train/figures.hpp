#pragma once

// The figures of an evaluation, beside its loss.

#include <map>
#include <string>
#include <utility>
#include <vector>
#include <weft/training.hpp>

namespace weft::detail {

using Confusion = decltype(Evaluation::confusion);

/// Counts a batch at a time. A batch that lacks the shapes of the task counts for nothing.
class Figures {
 public:
  explicit Figures(Task task) : task_(task) {}

  void add(const Tensor& output, const Tensor& labels);
  Evaluation result(double loss, std::int64_t rows) const;

 private:
  void add_classes(const Tensor& output, const Tensor& labels);
  void confuse(std::size_t classes, std::size_t label, std::size_t given);

  Task task_;
  double count_ = 0;  ///< Of labels, of which a row may have many.
  double right_ = 0;
  double squared_ = 0;
  double absolute_ = 0;
  std::vector<std::pair<double, bool>> scores_;  ///< With whether the label is the second class.
  Confusion confusion_;
};

/// Over the rows of all the sites. See SiteEvaluations for the rule.
Evaluation combine(const std::map<std::string, Evaluation>& sites);

}  // namespace weft::detail
