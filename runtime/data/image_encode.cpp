#include <fmt/core.h>
#include <png.h>

#include <algorithm>
#include <weft/error.hpp>

#include "runtime/data/image.hpp"

namespace weft::data {

std::string encode_grey_png(Extent size, const std::vector<std::uint16_t>& values) {
  const bool is_deep = std::ranges::max(values) > Image::white_8;
  const std::vector<std::uint8_t> narrow(values.begin(), values.end());
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = static_cast<png_uint_32>(size.width);
  image.height = static_cast<png_uint_32>(size.height);
  image.format = is_deep ? PNG_FORMAT_LINEAR_Y : PNG_FORMAT_GRAY;
  png_alloc_size_t length = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(length, '\0');
  const void* const pixels = is_deep ? static_cast<const void*>(values.data()) : narrow.data();
  if (png_image_write_to_memory(&image, bytes.data(), &length, 0, pixels, 0, nullptr) == 0) {
    throw Error(fmt::format("cannot make a PNG: {}", std::string_view(image.message)));
  }
  bytes.resize(length);
  return bytes;
}

}  // namespace weft::data
