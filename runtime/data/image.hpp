#pragma once

// One image in memory: decoding it, and resizing and cropping it to a model's input size.

#include <cstdint>
#include <string_view>
#include <vector>

namespace weft::data {

struct Extent {
  std::int64_t height = 0;
  std::int64_t width = 0;
};

struct Image {
  static constexpr int white_8 = 255;
  static constexpr int white_16 = 65535;

  Extent size;
  std::vector<std::uint16_t> rgb;  ///< Row by row, with three values for each pixel.
  int white = white_8;             ///< The greatest value at the file's bit depth.
};

/// Whether the bytes start as a PNG or a JPEG does.
bool is_image(std::string_view bytes);

/// Decodes a PNG or a JPEG, applies its EXIF orientation, and puts transparent parts on white.
/// Throws if the file is of another format, is damaged or exceeds the limits in docs/images.md.
Image decode_image(std::string_view bytes);

/// The smallest size that covers `least` and has the aspect ratio of `image`, rounded down.
Extent covering(Extent image, Extent least);

/// A crop of an image that has been resized to `whole`.
struct Window {
  Extent whole;
  std::int64_t top = 0;
  std::int64_t left = 0;
  Extent size;
};

/// Resizes bilinearly, with antialiasing when it shrinks. Computes only the window, which must lie
/// within `window.whole`.
Image resample(const Image& image, const Window& window);

}  // namespace weft::data
