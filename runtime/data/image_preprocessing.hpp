#pragma once

// What the rows of images have in common, whether each has a class or a mask.

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/data/summary.hpp"

namespace weft::data {

/// The random numbers of one row of a training batch.
struct Augmentation {
  std::uint64_t top = 0;
  std::uint64_t left = 0;
  std::uint64_t flip = 0;
  std::uint64_t front = 0;
};

/// None without a `key`, as in evaluation.
std::optional<Augmentation> draw_augmentation(std::optional<std::uint64_t> key,
                                              std::uint64_t position);

/// Where a crop starts on an axis that has `spare` pixels more than the crop: at the place that
/// `random` chooses if the crop is random, and otherwise so that it is centred.
std::int64_t crop_start(std::int64_t spare, bool is_random, std::uint64_t random);

/// The grey of a pixel, as ITU-R BT.601 defines it.
inline std::uint16_t luma(const std::uint16_t* rgb) {
  return static_cast<std::uint16_t>((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
}

/// Normalises a channel's values as (value - mean) / scale.
struct Normalization {
  double mean = 0;
  double scale = 1;
};

std::vector<Normalization> normalizations_of(const Fitted& fitted);

/// Throws if a batch of `rows` images of `each` values is over the limit.
void check_image_batch(std::size_t rows, std::int64_t each);

}  // namespace weft::data
