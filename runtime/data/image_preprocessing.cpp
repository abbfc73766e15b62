#include "runtime/data/image_preprocessing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kernels/philox.hpp"
#include "runtime/data/mask_classes.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::data {
namespace {

void check_image_size(const ImageRecipe& recipe, bool has_masks) {
  const std::int64_t longer = std::max({recipe.depth, recipe.height, recipe.width});
  if (std::min(recipe.height, recipe.width) < 1 || recipe.depth < 0 ||
      longer > ImageRecipe::max_side) {
    throw Error(fmt::format("an image's size must be from 1 to {}", ImageRecipe::max_side));
  }
  if (recipe.channels * recipe.depth * recipe.height * recipe.width > Volume::max_values) {
    throw Error(fmt::format("the size and the channels make over {} values", Volume::max_values));
  }
  if (recipe.resize == 0 || (has_masks && recipe.resize == ImageRecipe::own_size)) return;
  if (recipe.resize < longer || recipe.resize > ImageRecipe::max_resize) {
    throw Error(fmt::format("resize must be from {} to {}", longer, ImageRecipe::max_resize));
  }
}

}  // namespace

std::optional<Augmentation> draw_augmentation(std::optional<std::uint64_t> key,
                                              std::uint64_t position) {
  if (!key) return {};
  // "images" in ASCII, distinct from the ops' random streams.
  constexpr std::uint64_t image_stream = 0x696d616765730000;
  const auto random = [&](std::uint64_t i) {
    return kernels::random_bits(*key, image_stream, 3 * position + i);
  };
  return Augmentation{random(0), random(1), random(2),
                      kernels::random_bits(*key, image_stream + 1, position)};
}

std::int64_t crop_start(std::int64_t spare, bool is_random, std::uint64_t random) {
  // The centre crop rounds half to even, as torchvision does.
  if (!is_random) return std::llrint(static_cast<double>(spare) / 2);
  return static_cast<std::int64_t>(random % static_cast<std::uint64_t>(spare + 1));
}

std::vector<Normalization> normalizations_of(const Fitted& fitted) {
  const ImageRecipe& recipe = fitted.recipe.images;
  std::vector<Normalization> channels(static_cast<std::size_t>(recipe.channels));
  for (std::size_t i = 0; i < channels.size(); ++i) {
    channels[i] = recipe.mean.empty() ? Normalization{fitted.summary.features[i].mean,
                                                      fitted.summary.features[i].scale()}
                                      : Normalization{recipe.mean[i], recipe.deviation[i]};
  }
  return channels;
}

void check_image_batch(std::size_t rows, std::int64_t each) {
  constexpr std::int64_t most = std::int64_t{1} << 30;
  if (static_cast<std::int64_t>(rows) * each <= most) return;
  throw Error(fmt::format("{} images of {} values are over the limit of {} values at once", rows,
                          each, most));
}

void check_images(const Recipe& recipe) {
  const ImageRecipe& images = recipe.images;
  const bool has_masks = recipe.task == Task::segmentation;
  if (has_masks) {
    if (images.channels < 1 || images.channels > ImageRecipe::max_scan_channels) {
      throw Error(fmt::format("scans have 1 to {} channels", ImageRecipe::max_scan_channels));
    }
    check_mask_values(recipe);
  } else if (images.depth != 0 || (images.channels != 1 && images.channels != 3)) {
    throw Error("images have 1 or 3 channels, and no depth");
  }
  check_image_size(images, has_masks);
  if (images.mean.empty() && images.deviation.empty()) return;
  // A NIfTI file's values are in its own unit.
  const double most = has_masks ? 1e30 : 1;
  const double lowest_mean = has_masks ? -most : 0;
  const auto fits = [&](const std::vector<double>& values, double least) {
    return std::ssize(values) == images.channels &&
           std::ranges::all_of(values, [&](double x) { return x >= least && x <= most; });
  };
  if (fits(images.mean, lowest_mean) && fits(images.deviation, ImageRecipe::min_deviation)) return;
  throw Error(fmt::format("each channel needs a mean from {} to {}, and a deviation from {} to {}",
                          lowest_mean, most, ImageRecipe::min_deviation, most));
}

}  // namespace weft::data
