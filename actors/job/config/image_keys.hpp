#pragma once

// The keys of a job's [data] for images. docs/images.md describes them.

#include <weft/preparation.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// Reads how images are resized, cropped and normalised.
ImageRecipe read_images(const Setting& keys, bool has_masks);

/// Reads the whole [data] of a job on images with masks. `task` is the loss's.
Recipe read_segmentation(const Setting& table, Task task);

}  // namespace weft::job
