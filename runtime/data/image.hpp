#pragma once

// One image in memory: decoding it, and resizing and cropping it to a model's input size.

#include <cstdint>
#include <string>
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

/// Decodes a PNG as it is stored: a palette's indices stand in for its colours, and transparency is
/// ignored. Throws for any other format.
Image decode_mask(std::string_view bytes);

/// A PNG of grey values, row by row. It has 16 bits if a value needs them.
std::string encode_grey_png(Extent size, const std::vector<std::uint16_t>& values);

/// The consecutive input pixels that make one output pixel along one axis, and their weights.
struct Taps {
  std::size_t first = 0;
  std::vector<float> weights;
};

/// The taps of `count` output pixels from `start`, when an axis is resized linearly from `before`
/// to `after` pixels.
std::vector<Taps> taps_for(std::int64_t before, std::int64_t after, std::int64_t start,
                           std::int64_t count);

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
