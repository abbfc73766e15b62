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

Tensor negative_likelihood(const Check& check, const Tensor& log_probabilities, Tensor labels,
                           const ClassLossOptions& options) {
  std::optional<Tensor> counted;
  if (options.ignore_index) {
    counted = ne(labels, *options.ignore_index);
    labels = where(*counted, labels, 0);
  }
  Tensor picked = apply(Op::pick_label, {log_probabilities, labels});
  if (!options.weight && !counted) return -mean(picked);

  const auto total = [&](const Tensor& x) { return sum(counted ? where(*counted, x, 0) : x); };
  Tensor shares = ones_like(picked);
  if (options.weight) {
    const Spec wanted{picked.dtype(), {log_probabilities.size(1)}};
    check(spec_of(*options.weight) == wanted, "the weight must be {}, and is {}", wanted,
          spec_of(*options.weight));
    shares = index_select(*options.weight, 0, labels);
    picked = picked * shares;
  }
  const Tensor likelihood = total(picked);
  return -(likelihood / total(shares));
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

/// log(sigmoid(x)). It uses one condition, and not a minimum and an abs, so that its gradient at 0
/// is right.
Tensor log_sigmoid(const Tensor& x) {
  const Tensor negative = lt(x, 0);
  const Tensor tail = log1p(exp(where(negative, x, -x)));
  return where(negative, x, 0) - tail;
}

}  // namespace

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels,
                const ClassLossOptions& options, Caller at) {
  const Frame frame(at);
  const Check check{"nll_loss", at};
  const Labelled rows = in_rows(check, log_probabilities, labels);
  return negative_likelihood(check, rows.scores, rows.labels, options);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, Caller at) {
  return nll_loss(log_probabilities, labels, {}, at);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const ClassLossOptions& options,
                     Caller at) {
  const Frame frame(at);
  const Check check{"cross_entropy", at};
  const Labelled rows = in_rows(check, logits, labels);
  return negative_likelihood(check, log_softmax(rows.scores, 1), rows.labels, options);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, Caller at) {
  return cross_entropy(logits, labels, {}, at);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const std::optional<Tensor>& pos_weight, Caller at) {
  const Frame frame(at);
  const Check check{"binary_cross_entropy_with_logits", at};
  check_shapes(check, logits, target);
  check.floating(logits.dtype());
  const Tensor truth = target.to(logits.dtype());
  Tensor likelihood = log_sigmoid(logits);
  if (pos_weight) {
    check(common_shape(pos_weight->shape(), logits.shape()) == logits.shape(),
          "pos_weight {} cannot be broadcast to {}", pos_weight->shape(), logits.shape());
    likelihood = likelihood * ((*pos_weight - 1) * truth + 1);
  }
  return mean((1 - truth) * logits - likelihood);
}

Tensor mse_loss(const Tensor& output, const Tensor& target, Caller at) {
  const Frame frame(at);
  const Tensor error = error_of({"mse_loss", at}, output, target);
  return mean(error * error);
}

Tensor l1_loss(const Tensor& output, const Tensor& target, Caller at) {
  const Frame frame(at);
  return mean(abs(error_of({"l1_loss", at}, output, target)));
}

Tensor huber_loss(const Tensor& output, const Tensor& target, double delta, Caller at) {
  const Frame frame(at);
  const Check check{"huber_loss", at};
  check(delta > 0, "delta must be above 0, and is {}", delta);
  const Tensor error = error_of(check, output, target);
  const Tensor slope = clamp(error, -delta, delta);
  return mean(slope * (error - slope * 0.5));
}

}  // namespace weft
