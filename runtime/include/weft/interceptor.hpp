#pragma once

// Like the ops, dispatch() waits for no node, and throws an Error for a call that is unsound. An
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

/// While it lives, `handler` sees each op of this thread before it runs, and gives its outputs:
/// those of `dispatch(call)` to let it pass, or any others. The handler's own ops go to the
/// interceptors that were installed before it. Backward differentiates what really ran, and its own
/// ops are not shown; nor are moves between places.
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
