// ONNX's two losses over classes, as PyTorch exports cross_entropy and nll_loss.

#include <weft/functional.hpp>
#include <weft/ops.hpp>

#include "runtime/onnx/conversion.hpp"

namespace weft::onnx {
namespace {

/// The classes are along the second axis. The other inputs are the labels and the classes' weights.
Tensor negative_log_likelihood(Conversion& s, const Tensor& log_probabilities) {
  const std::string reduction = s.text("reduction", "mean");
  const std::map<std::string, Reduction> reductions{
      {"mean", Reduction::mean}, {"sum", Reduction::sum}, {"none", Reduction::none}};
  support(reductions.contains(reduction), "the reduction " + reduction);
  return nll_loss(log_probabilities, s.in(1),
                  {s.maybe(2), s.find<std::int64_t>("ignore_index"), reductions.at(reduction)});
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
