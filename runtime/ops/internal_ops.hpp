// The ops that only compiled training steps contain. They have entries in the op table, but their
// numbers lie beyond op_count(), so no plan or message can carry one.

#pragma once

#include <cstdint>
#include <weft/op.hpp>

namespace weft::detail::internal_op {

inline constexpr std::uint16_t first = 0x8000;

inline constexpr Op attention{first};
inline constexpr Op attention_grad{first + 1};
inline constexpr Op normalize{first + 2};
inline constexpr Op normalize_grad{first + 3};

}  // namespace weft::detail::internal_op
