#pragma once

#include <array>
#include <string_view>
#include <variant>

#include "kernels/kernel.hpp"

namespace weft::kernels {

/// The name of each Precision, by its number.
inline constexpr std::array<std::string_view, 3> precision_names{"float32", "tf32", "bfloat16"};

constexpr std::string_view name_of(Precision precision) {
  return precision_names.at(static_cast<std::size_t>(precision));
}

/// Gives the precision to a product, a convolution or attention, and leaves other kernels as they
/// are.
inline Kernel with_precision(Kernel kernel, Precision precision) {
  std::visit(
      [&](auto& work) {
        if constexpr (requires { work.precision; }) work.precision = precision;
        if constexpr (requires { work.conv; }) work.conv.precision = precision;
        if constexpr (requires { work.inputs; }) work.inputs.precision = precision;
      },
      kernel);
  return kernel;
}

}  // namespace weft::kernels
