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
  /// The weights, converted between floating types where need be. Throws if a name, a shape or a
  /// kind of type differs.
  Weights fit(const Weights& weights) const;
  /// The same as arrays. Waits for tensors that are not at home.
  std::vector<Array> flatten(const Weights& weights) const;
  Weights name(std::span<const Array> arrays) const;
  /// Throws unless the arrays have these specs, naming the first that differs.
  void check(std::span<const Array> arrays) const;
};

}  // namespace weft::detail
