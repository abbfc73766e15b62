#pragma once

// Losses for rare classes, segmentation and survival. functional.hpp has those of torch.nn. Each
// gives one number, is composed of other ops, and throws an Error if the shapes do not fit.

#include <cstdint>
#include <optional>
#include <weft/ops.hpp>

namespace weft {

struct FocalOptions {
  double gamma = 2;  ///< Each label's cross-entropy is multiplied by (1 - its probability)^gamma.
  /// Multiplies the loss of a negative label, or of class 0, by 1 - alpha, and any other by alpha.
  std::optional<double> alpha;
  /// As the `weight` of cross_entropy, or the `pos_weight` of binary_cross_entropy_with_logits.
  std::optional<Tensor> weight;
  std::optional<std::int64_t> ignore_index;  ///< A label that does not count.
};

/// The mean of torchvision's sigmoid_focal_loss. The labels are from 0 to 1, in the logits' shape.
Tensor sigmoid_focal_loss(const Tensor& logits, const Tensor& labels,
                          const FocalOptions& options = {}, Caller at = Caller());
/// The focal loss over a softmax, for logits [batch, classes, ...] and int64 labels [batch, ...].
/// With a gamma of 0 it is cross_entropy.
Tensor focal_loss(const Tensor& logits, const Tensor& labels, const FocalOptions& options = {},
                  Caller at = Caller());

struct DiceOptions {
  bool include_background = true;  ///< Whether class 0 counts. A single logit has no class 0.
  std::optional<std::int64_t> ignore_index;  ///< A label whose pixels do not count.
};

/// The soft Dice loss, as in MONAI: the mean over images and classes of 1 - (2 * overlap + 1e-5) /
/// (predicted + labelled + 1e-5). It takes logits [batch, classes, ...] with int64 labels [batch,
/// ...], or logits [batch, 1, ...] with labels of the same shape from 0 to 1.
Tensor dice_loss(const Tensor& logits, const Tensor& labels, const DiceOptions& options = {},
                 Caller at = Caller());

/// How the partial likelihood treats events at the same time.
enum class CoxTies : std::uint8_t { efron, breslow };

/// The negative partial log-likelihood of Cox's model, divided by the number of events. The three
/// tensors are [batch], and an event is 1, or 0 for a censored row. A row is at risk up to and
/// including its time. Without an event, the loss and its gradient are 0. It sorts the rows, and
/// needs no [batch, batch] matrix.
Tensor cox_loss(const Tensor& log_risks, const Tensor& times, const Tensor& events,
                CoxTies ties = CoxTies::efron, Caller at = Caller());

}  // namespace weft
