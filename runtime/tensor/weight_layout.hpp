#pragma once

#include <span>
#include <string>
#include <vector>
#include <weft/tensor.hpp>

#include "runtime/ir/array.hpp"

namespace weft::detail {

/// The names and specs of a model's weights, in the order of the names. Inside the library, weights
/// are a list of CPU arrays in that order.
struct WeightLayout {
  std::vector<std::string> names;
  std::vector<Spec> specs;

  static WeightLayout of(const Weights& weights);
  /// Checks weights against the layout, and converts between floating types where needed. Throws if
  /// a name or a shape differs, or if types differ and are not both floating.
  Weights fit(const Weights& weights) const;
  /// Like fit(), but returns CPU arrays in the layout's order. Waits for tensors that are not at
  /// home.
  std::vector<Array> flatten(const Weights& weights) const;
  /// The inverse of flatten().
  Weights name(std::span<const Array> arrays) const;
  /// Throws unless the arrays have these specs, naming the first that differs.
  void check(std::span<const Array> arrays) const;
};

}  // namespace weft::detail
