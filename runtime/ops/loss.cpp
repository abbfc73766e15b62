// Losses, composed of other ops.

#include <weft/functional.hpp>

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

}  // namespace weft
