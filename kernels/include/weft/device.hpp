#pragma once

// Everything here is thread-safe, and throws only where its comment says so. Only list_devices()
// waits, for the GPU driver.

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// Names a processor of some machine: its CPU, or one of its GPUs.
struct Device {
  enum class Kind : std::uint8_t { cpu = 0, cuda = 1 };

  Kind kind = Kind::cpu;
  std::uint8_t index = 0;

  friend auto operator<=>(const Device&, const Device&) = default;
};

constexpr Device cpu() {
  return {};
}

/// A machine's GPU, numbered as CUDA does. Whether it exists is checked when it is used. Throws an
/// Error unless `index` is from 0 to 255.
Device cuda(int index = 0);

/// "cpu" or "cuda:0".
inline std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "cpu" : "cuda:" + std::to_string(device.index);
}

/// Reads "cpu", "cuda:N", or "cuda" for "cuda:0". Throws an Error for anything else.
Device parse_device(std::string_view text);

/// How a GPU rounds the float32 operands of matrix products, convolutions and attention. Sums,
/// results and weights stay float32, and the CPU never rounds the operands.
enum class Precision : std::uint8_t {
  float32 = 0,   ///< Not at all.
  tf32 = 1,      ///< To 10 bits after the point, as torch.backends.cuda.matmul.allow_tf32 does.
  bfloat16 = 2,  ///< To 7 bits after the point.
};

/// The result of list_devices().
struct DeviceList {
  struct Entry {
    Device device;
    std::string description;  ///< An instruction set, or a GPU's name, for display.
    std::uint64_t memory_bytes = 0;
  };

  std::vector<Entry> found;  ///< The CPU, then each GPU.
  std::string why_no_gpu;    ///< Empty if a GPU was found.
};

/// The devices of this machine.
DeviceList list_devices();

}  // namespace weft
