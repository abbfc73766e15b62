#pragma once

// One run of one case of the GPU check, on one back end.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/backend.hpp"
#include "kernels/fused_kernels.hpp"

namespace weft::kernels {

/// A case describes its buffers and kernels to this, and they run in finish(). The same calls give
/// the same inputs on every back end.
class CheckRun {
 public:
  explicit CheckRun(Backend& backend, Precision precision = Precision::float32)
      : backend_(backend), precision_(precision) {}

  /// A buffer of random values from `low` to `high`. Integers are rounded towards 0, and bools are
  /// true and false equally often.
  void* input(DType dtype, std::int64_t count, double low = -2, double high = 2);
  /// The same, with `value(i, u)` as element i, where u is uniform on [0, 1).
  void* input(DType dtype, std::int64_t count,
              const std::function<double(std::int64_t, double)>& value);
  float* floats(std::int64_t count, double low = -2, double high = 2);
  std::int64_t* integers(std::int64_t count, double low, double high);

  /// A buffer that is compared afterwards, as are some bytes past its end.
  void* output(DType dtype, std::int64_t count);
  float* output(std::int64_t count) { return static_cast<float*>(output(DType::float32, count)); }
  /// Has an input compared too, since the kernel overwrites it.
  void overwrites(const void* input);
  /// For kernels that only move or convert values: the results must have the same bits.
  void expect_same_bits() { is_exact_ = true; }

  void launch(const Kernel& kernel);
  void launch_chains(std::vector<FusedElementwise> chains);

  /// Runs the kernels, directly or from a recording, and reads the outputs.
  void finish(bool replays);
  /// Describes the first value that is too far from the expected one. Empty if there is none.
  std::string difference_from(const CheckRun& expected) const;

 private:
  struct Buffer {
    DType dtype;
    std::int64_t count;
    std::vector<std::byte> host;  ///< The elements and the bytes after them.
    Memory memory;
    bool is_output = false;
  };

  Buffer& add_buffer(DType dtype, std::int64_t count);
  double tolerance(DType dtype) const;
  std::string difference(const Buffer& actual, const Buffer& expected) const;

  Backend& backend_;
  Precision precision_;
  bool is_exact_ = false;
  std::vector<Buffer> buffers_;
  std::vector<std::function<void()>> launches_;
};

}  // namespace weft::kernels
