#pragma once

// Writes NIfTI-1 files byte by byte, at the offsets that the standard gives.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace weft::test {

struct NiftiOptions {
  std::int16_t datatype = 4;  ///< The standard's code for the voxels' type. This one is int16.
  float slope = 0;
  float intercept = 0;
  /// The sform, row by row. By default the file's axes run to the right, the front and upwards.
  std::array<float, 12> affine{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0};
  bool big_endian = false;
};

/// `lengths` and `voxels` are in the file's order, in which the first axis is the fastest.
template <class T = std::int16_t>
std::string nifti_file(const std::vector<std::int16_t>& lengths, const std::vector<T>& voxels,
                       const NiftiOptions& options = {}) {
  constexpr std::size_t start = 352;
  std::string file(start + sizeof(T) * voxels.size(), '\0');
  const auto put = [&](std::size_t at, auto value) {
    std::memcpy(&file[at], &value, sizeof value);
    if (options.big_endian) std::reverse(&file[at], &file[at] + sizeof value);
  };
  put(0, std::int32_t{348});
  put(40, static_cast<std::int16_t>(lengths.size()));
  for (std::size_t i = 0; i < lengths.size(); ++i) put(42 + 2 * i, lengths[i]);
  put(70, options.datatype);
  put(72, static_cast<std::int16_t>(8 * sizeof(T)));
  put(108, float{start});
  put(112, options.slope);
  put(116, options.intercept);
  put(254, std::int16_t{1});
  for (std::size_t i = 0; i < options.affine.size(); ++i) put(280 + 4 * i, options.affine.at(i));
  file.replace(344, 3, "n+1");
  for (std::size_t i = 0; i < voxels.size(); ++i) put(start + sizeof(T) * i, voxels[i]);
  return file;
}

}  // namespace weft::test
