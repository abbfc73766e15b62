#pragma once

// `weft predict` for a segmentation model. docs/images.md describes the input and the output.

#include <cstdint>
#include <filesystem>
#include <weft/preparation.hpp>

namespace weft::job {

/// Writes a mask for each image of `source` into the folder `out`, or for a single image as the
/// file `out`. Returns the number of masks.
std::int64_t predict_masks(const Plan& model, const Preparation& preparation,
                           const std::filesystem::path& source, const FileFormat& format,
                           const std::filesystem::path& out);

}  // namespace weft::job
