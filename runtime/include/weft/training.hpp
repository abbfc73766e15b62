#pragma once

// The functions compute on the calling thread, and wait only for tensors that are on a node. They
// throw an Error if the parts do not fit each other, and are thread-safe.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include <weft/dataset.hpp>
#include <weft/optim.hpp>
#include <weft/plan.hpp>

namespace weft {

/// How a site goes through its rows in one round. A short last batch is trained on too.
struct Schedule {
  std::int64_t batch = 64;
  std::int64_t epochs = 1;
  std::optional<std::int64_t> steps;  ///< If given, this many batches, and `epochs` is ignored.
  bool shuffle = true;
};

/// All that a site needs to train a model on rows that only it has.
struct TrainingConfig {
  Plan model;                ///< From the features to its outputs.
  Plan loss;                 ///< From those outputs, in their order, and any labels to one number.
  optim::Options optimizer;  ///< Starts afresh each round, unless a federation keeps its state.
  Schedule schedule;
  std::string dataset;  ///< The name under which the site publishes its rows.
  /// Train even if some trainable parameter can get no gradient. It then keeps its value.
  bool allow_missing_gradients = false;
  optim::Clipping clipping;
  /// The schedule's unit of time is the round: step k of a site's n in round r, both from 1, is at
  /// the time r - 1 + (k - 1) / n. So sites agree on it, whatever their sizes.
  optim::LrSchedule lr_schedule;
  /// Of the training steps on a GPU. Evaluation, and all work on a CPU, is in full float32.
  Precision precision = Precision::float32;

  /// What backward from the loss would report. Computes nothing.
  BackwardReport gradient_report() const;
  /// Throws if the parts do not fit each other. Everything that trains calls this first.
  void check() const;
};

/// Together with the site's name, this fixes every random number of a round: shuffling and dropout.
struct Round {
  std::uint64_t seed = 0;
  std::int64_t number = 1;
};

/// What a site gives back for a round.
struct Update {
  Weights weights;           ///< After training.
  std::int64_t rows = 0;     ///< The dataset's size: the update's weight in an average.
  std::int64_t samples = 0;  ///< Rows trained on, each as often as it was used.
  double loss = 0;           ///< The mean over those samples, or 0 if none of their labels counts.
  double loss_weight = 0;    ///< The denominator of that mean, as in Evaluation.
};

/// Trains on the calling thread, exactly as a node named `site` would on `device`. The weights come
/// back on the CPU.
Update train(const TrainingConfig& config, const Dataset& rows, const Weights& weights,
             const Round& round = {}, const std::string& site = "home", Device device = cpu());

/// FedAvg: the mean of the updates, weighted by rows and summed in float64 in the order given.
/// A tensor of integers, such as a counter, takes the greatest value instead. Throws if there are
/// no rows, if names, shapes or types differ, or if a value is not finite.
Weights fedavg(const std::vector<Update>& updates);

/// The model's output for all the rows of `features`, computed at home a batch at a time.
Tensor predict(const Plan& model, const Tensor& features);

/// What a model's output means. Of several outputs and labels, the metrics compare the first.
enum class Task : std::uint8_t {
  classes = 0,     ///< A score for each class along the last axis; the labels count from 0.
  binary = 1,      ///< A logit for each label, which is 0 or 1.
  regression = 2,  ///< An estimate of each label.
  other = 3,       ///< None of these, so the loss is the only metric.
  /// For each pixel or voxel, a score for each class along the second axis, or one logit for the
  /// second of two classes. The labels count from 0.
  segmentation = 4,
  /// One log-risk for each row. The labels are [batch, 2]: a time, and 1 if the event happened then
  /// or 0 if the row was censored.
  survival = 5,
};

/// The metrics of a model on some rows, and the counts and sums from which <weft/evaluation.hpp>
/// derives more of them, with intervals.
///
/// Each metric counts the labels that the loss counts: none that it ignores or weighs by 0.
struct Evaluation {
  double loss = 0;                 ///< Over all the rows as one batch. NaN if no label counts.
  std::optional<double> accuracy;  ///< From 0 to 1, for classes and binary tasks.
  /// The area under the ROC curve, where there are two classes and the rows have both. With several
  /// binary labels a row, the mean over the labels that have one. Over several sites or folds, it
  /// is computed from the bins of `scores`.
  std::optional<double> auc;
  std::optional<double> rmse;  ///< For a regression: the root of the mean squared error,
  std::optional<double> mae;   ///< and the mean absolute error.
  std::int64_t rows = 0;
  /// For each true class, how often each class was predicted. Empty for a regression, and for more
  /// classes than `max_confusion_classes`.
  std::vector<std::vector<std::int64_t>> confusion;

  /// The denominator of `loss`: the summed weight of the labels if the loss is a weighted or masked
  /// mean, and otherwise the rows.
  double loss_weight = 0;
  std::int64_t labels = 0;  ///< The denominator of `accuracy`, `rmse` and `mae`.
  /// With several binary labels a row, each one's own AUC. NaN for one that has none.
  std::vector<double> label_aucs;
  /// For several sites: the means of the sites' own `auc` and `label_aucs`, weighted by rows. They
  /// compare rows only within a site, so they depend on how the rows are divided.
  std::optional<double> mean_site_auc;
  std::vector<double> mean_site_label_aucs;

  /// For segmentation: how one class's predicted pixels overlap its labelled ones.
  struct Overlap {
    std::int64_t both = 0;   ///< The pixels that are both predicted and labelled as the class.
    std::int64_t total = 0;  ///< The predicted pixels plus the labelled pixels.
  };
  std::vector<Overlap> overlaps;  ///< For each class, over all the rows.

  /// A metric that is `value / weight`, where both are sums over independent units: the rows, or
  /// the groups of a holdout. The other sums give the metric's standard error.
  struct Ratio {
    std::int64_t units = 0;  ///< 0 if the metric does not apply, or is withheld.
    double value = 0;
    double weight = 0;
    double value_squares = 0;
    double products = 0;  ///< Of each unit's value and weight.
    double weight_squares = 0;
  };
  /// Labels of one class whose logits are next to each other in sorted order.
  struct Bin {
    std::int64_t count = 0;
    double mean = 0;
    double deviation = 0;
  };
  /// How the model scores one label that is positive or negative.
  struct Scores {
    std::int64_t labels = 0;  ///< Those that count, whether or not they are in a bin.
    std::vector<Bin> negatives;
    std::vector<Bin> positives;
    /// The true negatives, false positives, false negatives and true positives. Empty if withheld.
    std::vector<std::int64_t> outcomes;
    /// From the rows themselves, so none over several sites or folds.
    std::optional<double> pr_auc;
    std::optional<double> auc_variance;  ///< DeLong's, likewise.
    bool independent = false;            ///< Whether no unit has two of these labels.
  };
  struct Errors {
    Ratio squared;
    Ratio absolute;
  };

  Task task = Task::other;
  std::int64_t classes = 0;    ///< 2 for binary labels. 0 unless the task is classes or binary.
  std::int64_t sites = 1;      ///< How many sites' evaluations are combined in this one.
  bool on_test_split = false;  ///< Whether the rows are a test split that their owner publishes.
  bool independent = false;    ///< Whether no unit has two labels.
  /// For two classes, one entry. For binary labels, one for each, or none if there are more than
  /// `max_scored_labels`. For more classes, each class against the others, unless withheld.
  std::vector<Scores> scores;
  /// For 3 to `max_confusion_classes` classes: the logit of the predicted class's probability,
  /// where a label is positive if the prediction is right.
  Scores confidence;
  Ratio correct;  ///< The accuracy.
  Ratio brier;
  Errors errors;                      ///< Of a regression.
  std::vector<Errors> label_errors;   ///< If it has from 2 to `max_scored_labels` labels a row.
  std::vector<Ratio> class_overlaps;  ///< Each class's Dice score.
  /// For survival: each unit's concordant pairs, of which a tie counts half, and comparable pairs.
  Ratio concordance;

  /// Each class's Dice score, 2 * both / total. NaN if no pixel is labelled or predicted as it.
  std::vector<double> class_dice() const;
  /// The mean of those scores, without class 0, which is the background, and without NaNs.
  std::optional<double> dice() const;

  static constexpr std::size_t max_confusion_classes = 100;
  static constexpr std::size_t max_segmentation_classes = 1'000;
  static constexpr std::size_t max_scored_labels = 1'000;
};

/// Gives the metrics of `task` if the output and the labels have the shapes that the task needs.
/// The loss is always given.
Evaluation evaluate(const Plan& model, const Plan& loss, const Dataset& rows,
                    Task task = Task::classes);

}  // namespace weft
