#pragma once

#include <span>
#include <vector>

#include "runtime/compile/executable.hpp"

namespace weft::detail {

/// The memory of programs that run again and again on their own outputs, as training steps do. It
/// keeps their inputs at the same addresses, so that an Executable need not record them again.
///
/// Such a program takes the state, then the inputs that are new in each step, then those that never
/// change. It gives the next state.
class StepBuffers {
 public:
  /// The back end must outlive this.
  explicit StepBuffers(kernels::Backend& backend) : backend_(backend) {}

  /// Takes a state that is in the CPU's memory. What something else holds too is not overwritten.
  void set_state(std::vector<Array> state);
  std::size_t state_size() const { return state_.size(); }
  /// One value of the state, in the CPU's memory. The next step may overwrite it.
  Array read(std::size_t position) const { return download(state_[position], backend_); }
  /// The CPU lets go of the state. A GPU keeps its memory for the next.
  void release_state();

  /// `fresh` is in the CPU's memory, and `fixed` in the back end's. After an Error, the state holds
  /// nothing of use.
  void run(Executable& step, std::span<const Array> fresh, std::span<const Array> fixed);

 private:
  std::vector<Array> copy_in(std::span<const Array> fresh);

  kernels::Backend& backend_;
  std::vector<Array> state_;
  kernels::Memory block_;  ///< Holds the fresh inputs end to end, so that one upload fills it.
  std::size_t block_bytes_ = 0;
  std::vector<std::byte> staged_;  ///< What that upload reads.
};

}  // namespace weft::detail
