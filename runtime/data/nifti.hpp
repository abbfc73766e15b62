#pragma once

// NIfTI-1 and NIfTI-2 files, plain or gzip. docs/images.md says how they are read.

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/data/volume.hpp"

namespace weft::data {

bool names_nifti(std::string_view name);

/// Where a file's voxels lie in space, and how the file orders them.
struct NiftiGeometry {
  /// From a voxel's indices in the file, and then 1, to its position.
  using Affine = std::array<std::array<double, 4>, 3>;

  std::string header;                     ///< As in the file, but in this machine's byte order.
  std::array<std::int64_t, 3> lengths{};  ///< Of the file's axes, the fastest first.
  std::optional<Affine> affine;
  /// For the volume's width, height and depth: the file's axis, and whether it runs the other way.
  std::array<std::size_t, 3> axes{0, 1, 2};
  std::array<bool, 3> reversed{};
};

struct Nifti {
  Volume volume;
  NiftiGeometry geometry;
};

/// Reads the values, scaled by scl_slope and scl_inter. Turns them so that the width runs to the
/// right, the height to the front and the depth upwards (RAS). For a mask, `image` is its image's
/// geometry, and the two must cover the same place. Throws if the file is damaged or over a limit.
Nifti read_nifti(const std::filesystem::path& file, const NiftiGeometry* image = nullptr);

/// Writes a mask, which is turned as read_nifti turns its image, with that image's geometry. The
/// file is gzip if its name ends in .gz, and is replaced atomically.
void save_nifti_mask(const std::filesystem::path& file, const Volume& mask,
                     const NiftiGeometry& image);

}  // namespace weft::data
