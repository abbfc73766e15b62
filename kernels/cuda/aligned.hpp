#pragma once

#include <cstdint>

#include "kernels/cuda/run.hpp"

namespace weft::kernels::cuda {

/// An operand of cuBLAS or cuDNN, or a copy of it if it is not aligned. Those libraries pick their
/// kernels by the alignment of the operands, which would change the bits of a result. Whole tensors
/// are aligned already.
class Aligned {
 public:
  static constexpr std::size_t alignment = 256;

  /// The copy starts uninitialised unless `is_read`.
  Aligned(const Queue& queue, DType dtype, Index count, const void* data, bool is_read = true)
      : queue_(queue), dtype_(dtype), count_(count), original_(const_cast<void*>(data)) {
    if (reinterpret_cast<std::uintptr_t>(data) % alignment == 0) return;
    copy_ = queue.allocate(count * size_of(dtype));
    if (is_read) copy(original_, copy_.get());
  }

  void* data() const { return copy_ ? copy_.get() : original_; }

  /// Brings a result to its place.
  void copy_back() const {
    if (copy_) copy(copy_.get(), original_);
  }

 private:
  void copy(const void* from, void* to) const {
    run(Copy{dtype_, {1, {count_}}, {from, {1}}, to, {1}}, queue_);
  }

  const Queue& queue_;
  DType dtype_;
  Index count_;
  void* original_;
  Memory copy_;
};

}  // namespace weft::kernels::cuda
