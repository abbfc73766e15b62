#pragma once

// Which mask belongs to each image. docs/images.md gives the rules.

#include "runtime/data/image_index.hpp"

namespace weft::data {

/// Two indexes with a row for each image, in one order.
struct MaskedImages {
  ImageIndex images;
  ImageIndex masks;
};

/// `format` must have `masks` or `mask_column`. Throws if an image has no mask. Opens no image.
MaskedImages find_masked_images(const std::filesystem::path& source, const FileFormat& format);

/// The name without an image's extension, such as .png or .nii.gz.
std::string without_extension(std::string_view name);

}  // namespace weft::data
