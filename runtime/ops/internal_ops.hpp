// The ops that only compiled training steps contain. They have entries in the op table, but their
// numbers lie beyond op_count(), so no plan or message can carry one. Their inputs come from an op
// that has been checked, so their shape rules refuse nothing.

#pragma once

#include <cstdint>
#include <vector>

#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

namespace internal_op {

inline constexpr std::uint16_t first = 0x8000;

inline constexpr Op attention{first};
inline constexpr Op attention_grad{first + 1};
inline constexpr Op normalize{first + 2};
inline constexpr Op normalize_grad{first + 3};
inline constexpr Op gelu{first + 4};
inline constexpr Op gelu_derivative{first + 5};
inline constexpr Op tanh_gelu{first + 6};
inline constexpr Op tanh_gelu_derivative{first + 7};
inline constexpr Op secret_normal{first + 8};

}  // namespace internal_op

// fused_attention.cpp
Definition define_fused_attention();
Definition define_fused_attention_grad();

// fused_norm.cpp
Definition define_normalize();
Definition define_normalize_grad();

// secret_normal.cpp
Definition define_secret_normal();

// unary.cpp
Definition define_gelu();
Definition define_gelu_derivative();
Definition define_tanh_gelu();
Definition define_tanh_gelu_derivative();

/// In the order of their numbers.
inline std::vector<Definition> define_internal_ops() {
  return {define_fused_attention(),
          define_fused_attention_grad(),
          define_normalize(),
          define_normalize_grad(),
          define_gelu(),
          define_gelu_derivative(),
          define_tanh_gelu(),
          define_tanh_gelu_derivative(),
          define_secret_normal()};
}

}  // namespace weft::detail
