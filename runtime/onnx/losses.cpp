// ONNX's two losses over classes, as PyTorch exports cross_entropy and nll_loss.

#include <weft/functional.hpp>
#include <weft/ops.hpp>

#include "runtime/onnx/conversion.hpp"

namespace weft::onnx {
namespace {

/// The classes are along the second axis. The other inputs are the labels and the classes' weights.
Tensor negative_log_likelihood(Conversion& s, const Tensor& log_probabilities) {
  const std::string reduction = s.text("reduction", "mean");
  support(reduction == "mean" || reduction == "sum" || reduction == "none",
          "the reduction " + reduction);
  const ClassLossOptions options{.weight = s.maybe(2),
                                 .ignore_index = s.find<std::int64_t>("ignore_index")};
  if (reduction == "mean") return nll_loss(log_probabilities, s.in(1), options);

  Tensor labels = s.in(1);
  std::optional<Tensor> counted;
  if (options.ignore_index) {
    counted = ne(labels, *options.ignore_index);
    labels = where(*counted, labels, 0);
  }
  Tensor losses = -squeeze(gather(log_probabilities, 1, unsqueeze(labels, 1)), 1);
  if (options.weight) {
    losses = losses * shaped(index_select(*options.weight, 0, flatten(labels)), labels.shape());
  }
  if (counted) losses = where(*counted, losses, 0);
  return reduction == "sum" ? sum(losses) : losses;
}

Tensor softmax_cross_entropy(Conversion& s) {
  return negative_log_likelihood(s, s.more.emplace_back(log_softmax(s.in(), 1)));
}

}  // namespace

Converters loss_ops() {
  return {
      {"NegativeLogLikelihoodLoss",
       {[](Conversion& s) { return negative_log_likelihood(s, s.in()); }}},
      {"SoftmaxCrossEntropyLoss", {softmax_cross_entropy}},
  };
}

}  // namespace weft::onnx
