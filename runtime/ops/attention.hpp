#pragma once

// What the attention op shares with its fused form.

#include <limits>
#include <optional>

#include "runtime/ops/helpers.hpp"

namespace weft::detail {

inline constexpr double masked_score = -std::numeric_limits<double>::infinity();

/// Whether the fused op takes a query, a key or a value of this spec. Its kernels need scratch
/// space for many rows, so very long rows are left to the plain ops.
inline bool can_fuse_attention(const Spec& spec) {
  constexpr std::int64_t widest = 4096;
  const std::size_t rank = spec.shape.rank();
  return spec.dtype == DType::float32 && rank <= 4 && spec.count() > 0 &&
         spec.shape[rank - 1].factor() <= widest;
}

/// The attributes of either op, by name.
struct AttentionSettings {
  explicit AttentionSettings(const Settings& s)
      : scale(s.real(0)),
        causal(require_flag(s.integer(1))),
        masked(require_flag(s.integer(2))),
        group(s.integer(3)),
        dropout(s.real(4)),
        stream(s.integer(5)) {}

  double scale;
  bool causal;
  bool masked;
  std::int64_t group;  ///< How many heads of the query share one of the key and the value.
  double dropout;
  std::int64_t stream;
};

/// Repeats each head of a key or a value, so that it has one for each of the query's.
Tensor with_all_heads(const Tensor& x, std::int64_t group);

/// The bias to add to the scores for the mask and for causality, if there is either.
std::optional<Tensor> bias_for(const Tensor& scores, const Tensor* mask, bool causal);

/// Attention's Definition::decompose_for_training.
std::vector<Tensor> attend_fused(const Settings& s, std::span<const Tensor> inputs);

}  // namespace weft::detail
