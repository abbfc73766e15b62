#include "runtime/data/volume.hpp"

#include <algorithm>

#include "runtime/data/image.hpp"

namespace weft::data {
namespace {

std::vector<Taps> nearest_taps(std::int64_t before, std::int64_t after, std::int64_t start,
                               std::int64_t count) {
  std::vector<Taps> all;
  all.reserve(static_cast<std::size_t>(count));
  for (std::int64_t i = start; i < start + count; ++i) {
    all.push_back({static_cast<std::size_t>((2 * i + 1) * before / (2 * after)), {1}});
  }
  return all;
}

Volume along_axis(const Volume& volume, std::size_t axis, const std::vector<Taps>& all) {
  std::size_t inner = 1;
  for (std::size_t i = axis + 1; i < 3; ++i) inner *= static_cast<std::size_t>(volume.size[i]);
  const std::size_t block = inner * static_cast<std::size_t>(volume.size[axis]);
  Volume result{volume.size, volume.channels,
                std::vector<float>(volume.values.size() / block * all.size() * inner)};
  result.size[axis] = std::ssize(all);
  float* out = result.values.data();
  for (std::size_t start = 0; start < volume.values.size(); start += block) {
    for (const auto& [first, weights] : all) {
      const float* in = &volume.values[start + first * inner];
      for (const float weight : weights) {
        for (std::size_t i = 0; i < inner; ++i) out[i] += weight * in[i];
        in += inner;
      }
      out += inner;
    }
  }
  return result;
}

template <class MakeTaps>
Volume by_axes(Volume volume, const Box& box, const MakeTaps& make_taps) {
  // The axis that shrinks most goes first, so that no step needs more memory than the ends do.
  std::array<std::size_t, 3> axes{0, 1, 2};
  std::ranges::stable_sort(axes, {}, [&](std::size_t axis) {
    return static_cast<double>(box.size[axis]) / static_cast<double>(volume.size[axis]);
  });
  for (const std::size_t axis : axes) {
    const std::int64_t before = volume.size[axis];
    if (before == box.whole[axis] && before == box.size[axis]) continue;
    const auto taps = before == box.whole[axis] ? nearest_taps : make_taps;
    volume =
        along_axis(volume, axis, taps(before, box.whole[axis], box.start[axis], box.size[axis]));
  }
  return volume;
}

}  // namespace

Volume resample(Volume volume, const Box& box) {
  return by_axes(std::move(volume), box, taps_for);
}

Volume resample_nearest(Volume volume, const Box& box) {
  return by_axes(std::move(volume), box, nearest_taps);
}

void mirror(Volume& volume) {
  for (auto row = volume.values.begin(); row != volume.values.end(); row += volume.size[2]) {
    std::reverse(row, row + volume.size[2]);
  }
}

}  // namespace weft::data
