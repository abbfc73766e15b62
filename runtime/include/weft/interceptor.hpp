#pragma once

// Like the ops, dispatch() waits for no node, and throws an Error for an invalid call. An
// interceptor belongs to the thread that made it.

#include <functional>
#include <vector>
#include <weft/op.hpp>
#include <weft/tensor.hpp>

namespace weft {

/// An op that is about to run.
struct Call {
  Op op;
  std::vector<Tensor> inputs;
  Attributes attributes;
  Place place;  ///< Where an op without inputs runs. The others run where their inputs are.
  Caller at = Caller();
};

/// Checks a call, runs it and gives its outputs. Every op of every tensor goes through here.
std::vector<Tensor> dispatch(const Call& call);

/// A hook on ops. While an Interceptor exists, `handler` sees each op of this thread before it
/// runs, and returns the op's outputs: `dispatch(call)` to run it unchanged, or any replacement.
/// The handler's own ops go to the interceptors that were installed before it. Backward
/// differentiates what really ran, and the handler sees neither the ops of backward nor moves
/// between places.
class Interceptor {
 public:
  using Handler = std::function<std::vector<Tensor>(const Call&)>;

  explicit Interceptor(Handler handler);
  Interceptor(const Interceptor&) = delete;
  Interceptor& operator=(const Interceptor&) = delete;
  ~Interceptor();

 private:
  friend std::vector<Tensor> dispatch(const Call& call);

  Handler handler_;
  const Interceptor* outer_;
};

}  // namespace weft
