#pragma once

// The internal op that computes a batch, layer, group or RMS norm in one kernel.

#include <optional>

#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

/// As in kernels::Normalization.
struct NormSettings {
  std::int64_t batch;
  std::int64_t groups;
  std::int64_t channels;
  std::int64_t inner;
  double eps;
  bool across_batch = false;
  bool centred = true;
};

/// Whether fused_norm() takes this input.
bool can_fuse_norm(const Tensor& x);

/// Returns the result, which is shaped like `x`, and then the mean and the variance, which pass no
/// gradient on.
std::vector<Tensor> fused_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                               const NormSettings& settings);

/// Whether the attributes of internal_op::normalize are those of a layer or RMS norm over rows of
/// this length.
bool normalizes_rows(const Settings& settings, std::int64_t length);
/// Changes the number of rows in such attributes.
void set_rows(Attributes& attributes, std::int64_t rows);

/// Makes the attributes of internal_op::normalize end with an activation.
void set_activation(Attributes& attributes, const kernels::Activation& activation);

}  // namespace weft::detail
