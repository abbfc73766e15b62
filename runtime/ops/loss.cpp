// Losses, composed of other ops.

#include <weft/functional.hpp>
#include <weft/losses.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {

using namespace detail;

namespace {

/// Scores of the shape [rows, classes], and a vector with the label of each row.
struct Labelled {
  Tensor scores;
  Tensor labels;
};

Labelled in_rows(const Check& check, const Tensor& scores, const Tensor& labels) {
  const Shape shape = scores.shape();
  check.floating(scores.dtype());
  check(shape.rank() >= 2, "needs [batch, classes], and got {}", shape);
  check(labels.dtype() == DType::int64, "the labels must be int64, and are {}", labels.dtype());
  check(labels.shape() == spliced(shape, 1, 2, {}), "{} needs one label for each row, and got {}",
        shape, labels.shape());
  if (shape.rank() == 2) return {scores, labels};
  Integers classes_last{0};
  for (std::int64_t axis = 2; axis < rank_of(shape); ++axis) classes_last.push_back(axis);
  classes_last.push_back(1);
  return {reshape(permute(scores, classes_last), {labels.numel(), shape[1]}), flatten(labels)};
}

Tensor reduced_loss(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

void check_class_options(const Check& check, const Tensor& scores,
                         const ClassLossOptions& options) {
  check(options.label_smoothing >= 0 && options.label_smoothing <= 1,
        "label_smoothing must be between 0 and 1, and is {}", options.label_smoothing);
  if (!options.weight) return;
  const Spec wanted{scores.dtype(), {scores.size(1)}};
  check(spec_of(*options.weight) == wanted, "the weight must be {}, and is {}", wanted,
        spec_of(*options.weight));
}

/// `shape` is that of the result without a reduction.
Tensor negative_likelihood(const Check& check, const Tensor& log_probabilities, Tensor labels,
                           const ClassLossOptions& options, const Shape& shape) {
  check_class_options(check, log_probabilities, options);
  std::optional<Tensor> counted;
  if (options.ignore_index) {
    counted = ne(labels, *options.ignore_index);
    labels = where(*counted, labels, 0);
  }
  Tensor picked = apply(Op::pick_label, {log_probabilities, labels});
  const bool is_mean = options.reduction == Reduction::mean;
  const bool is_weighted_mean = is_mean && (options.weight || counted);
  Tensor shares = is_weighted_mean ? ones_like(picked) : Tensor();
  if (options.weight) {
    shares = index_select(*options.weight, 0, labels);
    picked = picked * shares;
  }
  if (const double spread = options.label_smoothing; spread > 0) {
    const Tensor all = options.weight ? log_probabilities * *options.weight : log_probabilities;
    picked = picked * (1 - spread);
    picked = picked + mean(all, 1) * spread;
  }
  const auto counting = [&](const Tensor& x) { return counted ? where(*counted, x, 0) : x; };
  if (options.reduction == Reduction::none) return reshape(counting(-picked), shape);
  if (!is_weighted_mean) return -reduced_loss(counting(picked), options.reduction);
  const Tensor likelihood = sum(counting(picked));
  return -(likelihood / sum(counting(shares)));
}

/// The cross-entropy for labels that give each class's probability.
Tensor soft_cross_entropy(const Check& check, const Tensor& logits, Tensor labels,
                          const ClassLossOptions& options) {
  check.floating(logits.dtype());
  check_class_options(check, logits, options);
  check(!options.ignore_index, "probabilities cannot have an ignore_index");
  const Dim classes = logits.size(1);
  if (const double spread = options.label_smoothing; spread > 0) {
    labels = labels * (1 - spread);
    labels = labels + spread / full({}, classes, labels.dtype(), labels.place());
  }
  if (options.weight) {
    labels =
        labels * reshape(*options.weight, with_length(Integers(logits.rank() - 1, 1), 0, classes));
  }
  return reduced_loss(-sum(log_softmax(logits, 1) * labels, 1), options.reduction);
}

void check_shapes(const Check& check, const Tensor& output, const Tensor& target) {
  check(output.shape() == target.shape(), "the output {} and the target {} differ in shape",
        output.shape(), target.shape());
}

Tensor error_of(const Check& check, const Tensor& output, const Tensor& target) {
  check_shapes(check, output, target);
  const Tensor error = output - target;
  check.floating(error.dtype());
  return error;
}

void check_focal_options(const Check& check, const FocalOptions& options) {
  check(options.gamma >= 0, "gamma must be at least 0, and is {}", options.gamma);
  const double alpha = options.alpha.value_or(0);
  check(alpha >= 0 && alpha <= 1, "alpha must be between 0 and 1, and is {}", alpha);
}

/// missed^gamma. The lower limit keeps the gradient finite at 0 for a gamma below 1.
Tensor focal_factor(const Tensor& missed, double gamma) {
  return pow(maximum(missed, 1e-30), gamma);
}

/// `total` divided by how many elements of the mask are true, or 0 if none is.
Tensor per_counted(const Tensor& total, const Tensor& counted) {
  return total / maximum(sum(counted.to(total.dtype())), 1);
}

/// For logits [batch, classes, ...]: 1 at each pixel's class, and 0 at the others.
Tensor one_hot_pixels(const Tensor& labels, const Tensor& logits) {
  const Tensor classes = arange(logits.size(1), labels.place());
  // Looking the labels up makes one that is out of range an error.
  const Tensor checked = index_select(classes, 0, flatten(labels));
  const Tensor pixels = reshape(checked, with_length(logits.shape(), 1, 1));
  const Shape by_class = with_length(Integers(logits.rank() - 1, 1), 0, logits.size(1));
  return eq(pixels, reshape(classes, by_class)).to(logits.dtype());
}

/// Runs of equal values in a sorted vector.
class TiedRuns {
 public:
  explicit TiedRuns(const Tensor& sorted) {
    const Tensor previous = maximum(arange(sorted.size(0), sorted.place()) - 1, 0);
    run_ = cumsum(ne(sorted, gather(sorted, 0, previous)).to(DType::int64), 0);
  }

  /// For each element, the sum of `values` over its run.
  Tensor within(const Tensor& values) const { return gather(by_run(values), 0, run_); }
  /// For each element, the sum of `values` from the start to the end of its run.
  Tensor through(const Tensor& values) const { return gather(cumsum(by_run(values), 0), 0, run_); }

 private:
  Tensor by_run(const Tensor& values) const {
    return scatter_add(zeros_like(values), 0, run_, values);
  }

  Tensor run_;  ///< Each element's run, from 0.
};

}  // namespace

// It uses one condition, and not a minimum and an abs, so that its gradient at 0 is right.
Tensor logsigmoid(const Tensor& x, Caller at) {
  const Frame frame(at);
  Check{"logsigmoid", at}.floating(x.dtype());
  const Tensor negative = lt(x, 0);
  const Tensor tail = log1p(exp(where(negative, x, -x)));
  return where(negative, x, 0) - tail;
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels,
                const ClassLossOptions& options, Caller at) {
  const Frame frame(at);
  const Check check{"nll_loss", at};
  const Labelled rows = in_rows(check, log_probabilities, labels);
  return negative_likelihood(check, rows.scores, rows.labels, options, labels.shape());
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, Caller at) {
  return nll_loss(log_probabilities, labels, {}, at);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const ClassLossOptions& options,
                     Caller at) {
  const Frame frame(at);
  const Check check{"cross_entropy", at};
  if (is_floating(labels.dtype()) && labels.shape() == logits.shape() && logits.rank() >= 2) {
    return soft_cross_entropy(check, logits, labels, options);
  }
  const Labelled rows = in_rows(check, logits, labels);
  return negative_likelihood(check, log_softmax(rows.scores, 1), rows.labels, options,
                             labels.shape());
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, Caller at) {
  return cross_entropy(logits, labels, {}, at);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const std::optional<Tensor>& pos_weight, Caller at) {
  return binary_cross_entropy_with_logits(logits, target, pos_weight, Reduction::mean, at);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const std::optional<Tensor>& pos_weight,
                                        Reduction reduction, Caller at) {
  const Frame frame(at);
  const Check check{"binary_cross_entropy_with_logits", at};
  check_shapes(check, logits, target);
  check.floating(logits.dtype());
  const Tensor truth = target.to(logits.dtype());
  Tensor likelihood = logsigmoid(logits);
  if (pos_weight) {
    check(common_shape(pos_weight->shape(), logits.shape()) == logits.shape(),
          "pos_weight {} cannot be broadcast to {}", pos_weight->shape(), logits.shape());
    likelihood = likelihood * ((*pos_weight - 1) * truth + 1);
  }
  return reduced_loss((1 - truth) * logits - likelihood, reduction);
}

Tensor mse_loss(const Tensor& output, const Tensor& target, Caller at) {
  return mse_loss(output, target, Reduction::mean, at);
}

Tensor mse_loss(const Tensor& output, const Tensor& target, Reduction reduction, Caller at) {
  const Frame frame(at);
  const Tensor error = error_of({"mse_loss", at}, output, target);
  return reduced_loss(error * error, reduction);
}

Tensor l1_loss(const Tensor& output, const Tensor& target, Caller at) {
  return l1_loss(output, target, Reduction::mean, at);
}

Tensor l1_loss(const Tensor& output, const Tensor& target, Reduction reduction, Caller at) {
  const Frame frame(at);
  return reduced_loss(abs(error_of({"l1_loss", at}, output, target)), reduction);
}

Tensor huber_loss(const Tensor& output, const Tensor& target, double delta, Caller at) {
  return huber_loss(output, target, delta, Reduction::mean, at);
}

Tensor huber_loss(const Tensor& output, const Tensor& target, double delta, Reduction reduction,
                  Caller at) {
  const Frame frame(at);
  const Check check{"huber_loss", at};
  check(delta > 0, "delta must be above 0, and is {}", delta);
  const Tensor error = error_of(check, output, target);
  const Tensor slope = clamp(error, -delta, delta);
  return reduced_loss(slope * (error - slope * 0.5), reduction);
}

Tensor sigmoid_focal_loss(const Tensor& logits, const Tensor& labels, const FocalOptions& options,
                          Caller at) {
  const Frame frame(at);
  const Check check{"sigmoid_focal_loss", at};
  check_shapes(check, logits, labels);
  check.floating(logits.dtype());
  check_focal_options(check, options);
  Tensor truth = labels.to(logits.dtype());
  std::optional<Tensor> counted;
  if (options.ignore_index) {
    counted = ne(labels, *options.ignore_index);
    truth = where(*counted, truth, 0);
  }
  Tensor losses = binary_cross_entropy_with_logits(logits, truth, options.weight, Reduction::none);
  if (options.gamma > 0) {
    const Tensor missed_positive = sigmoid(-logits) * truth;
    const Tensor negative = 1 - truth;
    const Tensor missed_negative = sigmoid(logits) * negative;
    losses = losses * focal_factor(missed_positive + missed_negative, options.gamma);
  }
  if (const auto alpha = options.alpha) losses = losses * (truth * (2 * *alpha - 1) + (1 - *alpha));
  return counted ? per_counted(sum(where(*counted, losses, 0)), *counted) : mean(losses);
}

Tensor focal_loss(const Tensor& logits, const Tensor& labels, const FocalOptions& options,
                  Caller at) {
  const Frame frame(at);
  const Check check{"focal_loss", at};
  check_focal_options(check, options);
  const Labelled rows = in_rows(check, logits, labels);
  Tensor scores = log_softmax(rows.scores, 1);
  if (options.gamma > 0) scores = scores * focal_factor(1 - exp(scores), options.gamma);
  if (const auto alpha = options.alpha) {
    const Tensor is_object = gt(arange(scores.size(1), scores.place()), 0).to(scores.dtype());
    scores = scores * (is_object * (2 * *alpha - 1) + (1 - *alpha));
  }
  return negative_likelihood(check, scores, rows.labels, {options.weight, options.ignore_index},
                             labels.shape());
}

Tensor dice_loss(const Tensor& logits, const Tensor& labels, const DiceOptions& options,
                 Caller at) {
  constexpr double smoothing = 1e-5;
  const Frame frame(at);
  const Check check{"dice_loss", at};
  const Shape shape = logits.shape();
  check.floating(logits.dtype());
  check(shape.rank() >= 3, "needs [batch, classes, ...] with an axis of pixels, and got {}", shape);
  const bool has_one_logit = shape[1] == one;
  if (has_one_logit) {
    check_shapes(check, logits, labels);
  } else {
    check(labels.dtype() == DType::int64, "the labels must be int64, and are {}", labels.dtype());
    check(labels.shape() == spliced(shape, 1, 2, {}),
          "{} needs one label for each pixel, and got {}", shape, labels.shape());
  }

  std::optional<Tensor> counted;
  if (options.ignore_index) counted = ne(labels, *options.ignore_index);
  const Tensor valid = counted ? where(*counted, labels, 0) : labels;
  Tensor predicted = has_one_logit ? sigmoid(logits) : softmax(logits, 1);
  Tensor labelled = has_one_logit ? valid.to(logits.dtype()) : one_hot_pixels(valid, logits);
  if (counted) {
    const Tensor mask = reshape(*counted, with_length(shape, 1, 1));
    predicted = where(mask, predicted, 0);
    labelled = where(mask, labelled, 0);
  }
  const auto over_pixels = [](const Tensor& x) { return sum(flatten(x, 2), 2); };
  const Tensor overlap = over_pixels(predicted * labelled) * 2 + smoothing;
  Tensor losses = 1 - overlap / (over_pixels(predicted + labelled) + smoothing);
  if (!has_one_logit && !options.include_background) losses = slice(losses, 1, 1, shape[1]);
  Tensor loss = mean(losses);
  if (!counted) return loss;
  // This is the same number. An evaluation finds the pixels that count in a loss's denominator.
  return per_counted(loss * sum(counted->to(loss.dtype())), *counted);
}

Tensor cox_loss(const Tensor& log_risks, const Tensor& times, const Tensor& events, CoxTies ties,
                Caller at) {
  const Frame frame(at);
  const Check check{"cox_loss", at};
  const Shape shape = log_risks.shape();
  check.floating(log_risks.dtype());
  check(shape.rank() == 1 && times.shape() == shape && events.shape() == shape,
        "needs three tensors of the shape [batch], and got {}, {} and {}", shape, times.shape(),
        events.shape());
  const Tensor has_event = ne(events, 0);

  // With the latest time first, the rows at risk at a row's time are those up to the end of its
  // run.
  const Tensor order = argsort(times, 0, true);
  const TiedRuns runs(gather(times, 0, order));
  const Tensor risks = gather(log_risks, 0, order);
  const Tensor died = gather(has_event.to(DType::float64), 0, order);
  const Tensor counts = died.to(risks.dtype());
  const Tensor last = (runs.through(ones_like(died)) - 1).to(DType::int64);
  Tensor log_at_risk = gather(logcumsumexp(risks, 0), 0, last);
  if (ties == CoxTies::efron) {
    // The k-th of a run's d events, counted from 0, leaves k / d of their risks out of the sum.
    const Tensor so_far = cumsum(died, 0);
    const Tensor to_come = runs.through(died) - so_far;
    const Tensor left_out = to_come / maximum(runs.within(died), 1) * died;
    const Tensor share_of_events = runs.within(exp(risks - log_at_risk) * counts);
    log_at_risk = log_at_risk + log1p(share_of_events * -left_out.to(risks.dtype()));
  }
  return per_counted(sum((log_at_risk - risks) * counts), has_event);
}

}  // namespace weft
