#pragma once

// A picture, a scan or a mask for segmentation, in memory: resizing and cropping it.

#include <array>
#include <cstdint>
#include <vector>

namespace weft::data {

/// Depth, height and width. A picture has the depth 1.
using Sides = std::array<std::int64_t, 3>;

inline std::int64_t voxels_of(const Sides& sides) {
  return sides[0] * sides[1] * sides[2];
}

struct Volume {
  static constexpr std::int64_t max_values = std::int64_t{1} << 28;

  Sides size{};
  std::int64_t channels = 1;
  std::vector<float> values;  ///< As a tensor [channels, depth, height, width].
};

/// A crop of a volume that has been resized to `whole`. It must lie within `whole`.
struct Box {
  Sides whole{};
  Sides start{};
  Sides size{};
};

/// Resizes linearly, with antialiasing when it shrinks. Computes only the box.
Volume resample(Volume volume, const Box& box);
/// The same with each voxel's nearest neighbour, so that a mask gets no new value.
Volume resample_nearest(Volume volume, const Box& box);

/// Reverses the last axis.
void mirror(Volume& volume);

}  // namespace weft::data
