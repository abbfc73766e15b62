#pragma once

// One image for segmentation, from its file to a model's input, and its mask back to a file.

#include <optional>

#include "runtime/data/image_index.hpp"
#include "runtime/data/nifti.hpp"

namespace weft::data {

struct Scan {
  Volume volume;  ///< A picture's values are from 0 to 1, and a NIfTI file's are its own.
  std::optional<NiftiGeometry> nifti;
};

/// Reads a PNG, JPEG or NIfTI file. Throws unless it has the recipe's channels and number of axes.
/// No error names the file.
Scan read_scan(const std::filesystem::path& file, const ImageRecipe& recipe);
/// Reads a PNG or NIfTI mask. Throws unless it covers `image`, if that is given.
Volume read_mask(const std::filesystem::path& file, const Scan* image);
/// Writes a mask for `image`: NIfTI for a NIfTI file, and otherwise PNG.
void save_mask(const std::filesystem::path& file, const Volume& mask, const Scan& image);

/// The size of a model's input.
Sides crop_size(const ImageRecipe& recipe);
/// The size that an image is resized to before it is cropped.
Sides resized_size(const Sides& image, const ImageRecipe& recipe);

void standardize(Volume& volume, const Fitted& fitted);

}  // namespace weft::data
