#pragma once

// Internal access to tensors, beyond the public interface of Tensor.

#include <weft/tensor.hpp>

#include "runtime/ir/array.hpp"

namespace weft::detail {

const Spec& spec_of(const Tensor& tensor);

/// A tensor at home that shares a CPU array's memory.
Tensor wrap(Array array);

/// The tensor's value in CPU memory. Shares the memory if it is there already, and otherwise copies
/// it, which waits.
Array fetch(const Tensor& tensor, Caller at = Caller());

/// A new handle to the value that `tensor` has now, without its name or history.
Tensor snapshot(const Tensor& tensor);

/// Whether the tensor is a parameter, frozen or not.
bool is_parameter(const Tensor& tensor);

/// A scope for the library's own ops on this thread: interceptors do not see them, and they are not
/// recorded in any graph or report.
class Untracked {
 public:
  Untracked();
  Untracked(const Untracked&) = delete;
  Untracked& operator=(const Untracked&) = delete;
  ~Untracked();

 private:
  bool was_;
};

/// The seed that manual_seed() last set.
std::uint64_t current_seed();

/// The key and stream for one random op at `place`: an int64 scalar, and a number.
std::pair<Tensor, std::int64_t> next_random(const Place& place, Caller at);

}  // namespace weft::detail
