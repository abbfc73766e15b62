#pragma once

#include <span>
#include <vector>

#include "runtime/compile/executable.hpp"

namespace weft::detail {

/// The memory of programs that run again and again on their own outputs, as training steps do. It
/// keeps their inputs at the same addresses, so that an Executable need not record them again.
///
/// Such a program's inputs are the state, then the inputs that are new in each step, then the
/// inputs that never change. Its outputs are the next state.
class StepBuffers {
 public:
  /// The back end must outlive this.
  explicit StepBuffers(kernels::Backend& backend) : backend_(backend) {}

  /// Sets the state from arrays in the CPU's memory. An array whose memory is shared is copied, so
  /// that steps do not overwrite it.
  void set_state(std::vector<Array> state);
  std::size_t state_size() const { return state_.size(); }
  /// One value of the state, in the CPU's memory. The next step may overwrite it.
  Array read(std::size_t position) const { return download(state_[position], backend_); }
  /// Frees the state on the CPU. A GPU keeps the memory for the next set_state().
  void release_state();

  /// Runs one step, which updates the state. `fresh` is in the CPU's memory, and `fixed` in the
  /// back end's. After an Error, the state's contents are undefined.
  void run(Executable& step, std::span<const Array> fresh, std::span<const Array> fixed);

 private:
  std::vector<Array> copy_in(std::span<const Array> fresh);

  kernels::Backend& backend_;
  std::vector<Array> state_;
  kernels::Memory block_;  ///< Holds the fresh inputs end to end, so that one upload fills it.
  std::size_t block_bytes_ = 0;
  std::vector<std::byte> staged_;  ///< On a GPU, the host copy from which `block_` is uploaded.
};

}  // namespace weft::detail
