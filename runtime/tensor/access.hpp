#pragma once

// What the rest of the library needs of a tensor beyond its public face.

#include <weft/tensor.hpp>

#include "runtime/ir/array.hpp"

namespace weft::detail {

const Spec& spec_of(const Tensor& tensor);

/// A tensor at home that shares a CPU array's memory.
Tensor wrap(Array array);

/// The value in the CPU's memory: shared if it is there, and otherwise fetched, which waits.
Array fetch(const Tensor& tensor, Caller at = Caller());

/// A new handle to the value that `tensor` has now, without its name or history.
Tensor snapshot(const Tensor& tensor);

/// Whether weft::parameter made it, be it frozen or not.
bool is_parameter(const Tensor& tensor);

/// While one lives, this thread's ops are the library's own housekeeping: no interceptor sees them,
/// and they leave no trace in any graph or report.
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
