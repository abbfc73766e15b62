#pragma once

#include <functional>
#include <weft/tensor.hpp>

namespace weft::detail {

/// A scope in which, on this thread, the layers do not compute their large initial weights. Each is
/// a deferred array instead (see deferred_array.hpp), so the layers can be traced, but not run.
class DeferredWeights {
 public:
  DeferredWeights();
  DeferredWeights(const DeferredWeights&) = delete;
  DeferredWeights& operator=(const DeferredWeights&) = delete;
  ~DeferredWeights();
};

/// The result of `draw`, which makes a random tensor of this shape from no other tensor. It uses
/// the same random numbers whether or not it is deferred.
Tensor initial_weight(const Shape& shape, const std::function<Tensor()>& draw);

}  // namespace weft::detail
