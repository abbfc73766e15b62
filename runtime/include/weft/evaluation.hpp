#pragma once

// What follows from an Evaluation's counts: metrics with 95% intervals, figures for each class, and
// curves. docs/evaluation.md gives the method behind each.
//
// The functions are deterministic, do not wait, and are thread-safe. They leave out whatever an
// evaluation lacks the counts for, and do not throw.

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/training.hpp>

namespace weft {

/// A 95% confidence interval.
struct Interval {
  double low = 0;
  double high = 0;
};

struct Estimate {
  std::string name;  ///< As in metrics.jsonl, without a prefix.
  double value = 0;  ///< Only a diverged model's, or a loss, can be NaN.
  /// None for the loss, and where the labels are not independent and no method allows for that.
  std::optional<Interval> interval;
  /// Whether it comes from bins of several scores, or lacks rows that a site has withheld.
  bool approximate = false;
};

/// The metrics that an evaluation has, in this order: loss, accuracy, dice, auc, mean_site_auc,
/// pr_auc, sensitivity, specificity, precision, f1, brier, ece, rmse, mae, and concordance or, over
/// several sites, within_site_concordance.
///
/// Two classes are told apart at a probability of 0.5, and class 1 is positive. With more classes,
/// or several binary labels, the metrics of per_class() are macro averages under the same names.
std::vector<Estimate> estimates(const Evaluation& evaluation);
/// The estimate of that name, if there is one.
std::optional<Estimate> find_estimate(const std::vector<Estimate>& all, std::string_view name);

/// The figures of one class against all the others, or of one of a row's several labels.
struct ClassEstimates {
  std::size_t index = 0;                ///< The number of the class, or the position of the label.
  std::optional<std::int64_t> support;  ///< How many labels are of the class, or are positive.
  std::vector<Estimate> estimates;
};

/// One entry for each class or, if has_several_labels(), for each label. Those with no figure are
/// left out.
std::vector<ClassEstimates> per_class(const Evaluation& evaluation);
/// Whether each row has several binary labels, or several labels of a regression.
bool has_several_labels(const Evaluation& evaluation);

struct CurvePoint {
  double x = 0;
  double y = 0;
};

/// One tenth of the range of predicted probabilities.
struct CalibrationPoint {
  double predicted = 0;              ///< The mean predicted probability.
  double observed = 0;               ///< The share of the labels that are positive.
  double count = 0;                  ///< How many labels. From bins, it need not be whole.
  std::optional<Interval> interval;  ///< Of `observed`.
};

/// Each curve is empty if it does not apply, or was withheld. Join the points with straight lines.
struct Curves {
  std::vector<CurvePoint> roc;  ///< The false and the true positive rate, from (0, 0) to (1, 1).
  std::vector<CurvePoint> pr;   ///< The recall, rising from 0, and the precision.
  /// The tenths that have labels. With more than two classes, it compares the predicted class's
  /// probability with how often that class is right.
  std::vector<CalibrationPoint> calibration;
  bool approximate = false;  ///< As in Estimate.

  static constexpr std::size_t max_points = 400;
};

/// The curves of two classes, or of the binary label at that position.
Curves curves(const Evaluation& evaluation, std::size_t label = 0);

/// Sentences for people, on what was withheld to protect few rows and which metrics that affects.
std::vector<std::string> withheld(const Evaluation& evaluation);

/// One evaluation over the rows of all these sites, for the same model.
Evaluation combine(const std::map<std::string, Evaluation>& sites);
/// One evaluation over the folds of a cross-validation, each with other rows and its own model.
/// They may all be of one site, or each be combined from sites. Survival compares rows only within
/// a fold.
Evaluation combine_folds(const std::vector<Evaluation>& folds);

/// Multiplies a regression's errors by a scale for each label, or by one for all, such as
/// Preparation::label_scales. Any other evaluation stays as it is.
void scale_errors(Evaluation& evaluation, const std::vector<double>& scales);

enum class Better : std::uint8_t { lower, higher };

/// Which way a metric of estimates() improves. None for any other name.
std::optional<Better> better_when(std::string_view name);
/// The names of all the metrics that estimates() can give, in its order.
std::vector<std::string_view> metric_names();
/// A metric's name for people, such as "PR AUC" for "pr_auc". Any other name is returned as it is.
std::string_view metric_title(std::string_view name);

}  // namespace weft
