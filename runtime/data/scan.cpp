#include "runtime/data/scan.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/base/file.hpp"
#include "runtime/data/image_preprocessing.hpp"

namespace weft::data {
namespace {

std::string sides_text(const Sides& size) {
  return (size[0] == 1 ? "" : fmt::format("{} x ", size[0])) +
         fmt::format("{} x {}", size[1], size[2]);
}

Volume volume_of(const Image& image, std::int64_t channels) {
  if (channels != 1 && channels != 3) {
    throw Error(
        fmt::format("it is a picture, which cannot have the {} channels of [data]", channels));
  }
  const std::size_t area = image.rgb.size() / 3;
  Volume volume{{1, image.size.height, image.size.width}, channels};
  volume.values.reserve(area * static_cast<std::size_t>(channels));
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    for (std::size_t i = 0; i < area; ++i) {
      const std::uint16_t* const rgb = &image.rgb[3 * i];
      volume.values.push_back(static_cast<float>(channels == 1 ? luma(rgb) : rgb[channel]) /
                              static_cast<float>(image.white));
    }
  }
  return volume;
}

Volume read_png_mask(const std::filesystem::path& file) {
  const Image image = decode_mask(read_image_bytes(file));
  Volume mask{{1, image.size.height, image.size.width}};
  mask.values.reserve(image.rgb.size() / 3);
  for (std::size_t i = 0; i < image.rgb.size(); i += 3) {
    if (image.rgb[i] != image.rgb[i + 1] || image.rgb[i] != image.rgb[i + 2]) {
      throw Error("the mask is in RGB colours; save it in grey or with a palette");
    }
    mask.values.push_back(image.rgb[i]);
  }
  return mask;
}

}  // namespace

Scan read_scan(const std::filesystem::path& file, const ImageRecipe& recipe) {
  Scan scan;
  if (names_nifti(file.string())) {
    Nifti nifti = without_path(file, [&] { return read_nifti(file); });
    scan = {std::move(nifti.volume), std::move(nifti.geometry)};
  } else {
    scan.volume = volume_of(read_picture(file), recipe.channels);
  }
  if (recipe.depth == 0 && scan.volume.size[0] > 1) {
    throw Error("it is a volume, so the size in [data] must be [depth, height, width]");
  }
  if (recipe.depth > 0 && !scan.nifti)
    throw Error("it is a picture, and the size in [data] has a depth");
  if (scan.volume.channels != recipe.channels) {
    throw Error(fmt::format("it has {} channel{}, and [data] has channels = {}",
                            scan.volume.channels, scan.volume.channels == 1 ? "" : "s",
                            recipe.channels));
  }
  return scan;
}

Volume read_mask(const std::filesystem::path& file, const Scan* image) {
  const bool is_nifti = names_nifti(file.string());
  if (image != nullptr && is_nifti != image->nifti.has_value()) {
    throw Error("only one of the mask and its image is NIfTI, so their axes may not agree");
  }
  const NiftiGeometry* const geometry = image != nullptr && image->nifti ? &*image->nifti : nullptr;
  Volume mask = is_nifti ? without_path(file, [&] { return read_nifti(file, geometry); }).volume
                         : read_png_mask(file);
  if (mask.channels != 1) {
    throw Error(fmt::format(
        "the mask has {} channels, and must have one, with a value for each class", mask.channels));
  }
  if (image != nullptr && mask.size != image->volume.size) {
    throw Error(fmt::format("the mask is {}, and its image {}", sides_text(mask.size),
                            sides_text(image->volume.size)));
  }
  return mask;
}

void save_mask(const std::filesystem::path& file, const Volume& mask, const Scan& image) {
  if (image.nifti) return save_nifti_mask(file, mask, *image.nifti);
  const std::string bytes =
      encode_grey_png({mask.size[1], mask.size[2]}, {mask.values.begin(), mask.values.end()});
  detail::replace_file(file, {std::as_bytes(std::span(bytes))});
}

Sides crop_size(const ImageRecipe& recipe) {
  return {std::max<std::int64_t>(recipe.depth, 1), recipe.height, recipe.width};
}

Sides resized_size(const Sides& image, const ImageRecipe& recipe) {
  Sides size = crop_size(recipe);
  if (recipe.resize == 0) return size;
  const std::size_t first = recipe.depth == 0 ? 1 : 0;
  const std::int64_t shortest = *std::min_element(image.begin() + first, image.end());
  const std::int64_t scaled = recipe.resize == ImageRecipe::own_size ? shortest : recipe.resize;
  for (std::size_t axis = first; axis < size.size(); ++axis) {
    size[axis] = std::max(size[axis], image[axis] * scaled / shortest);
  }
  return size;
}

void standardize(Volume& volume, const Fitted& fitted) {
  auto value = volume.values.begin();
  for (const Normalization& channel : normalizations_of(fitted)) {
    value = std::transform(value, value + voxels_of(volume.size), value, [&](float x) {
      return static_cast<float>(std::clamp((x - channel.mean) / channel.scale, -1e30, 1e30));
    });
  }
}

}  // namespace weft::data
