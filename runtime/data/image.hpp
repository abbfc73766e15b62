#pragma once

// One image in memory: decoding it, and cutting it to a model's size.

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
  int white = white_8;             ///< The greatest value, by the file's number of bits.
};

/// Whether the bytes start as a PNG or a JPEG does.
bool is_picture(std::string_view bytes);

/// A PNG or a JPEG, upright and on white. Throws the cause if it is neither, is damaged or is over
/// the limits in docs/images.md.
Image decode_picture(std::string_view bytes);

/// The least size of a picture's proportions, rounded down, that covers `least`.
Extent covering(Extent image, Extent least);

/// A part of a picture, as it would be at the size `whole`.
struct Window {
  Extent whole;
  std::int64_t top = 0;
  std::int64_t left = 0;
  Extent size;
};

/// Bilinear, and antialiased where it shrinks. It computes the window alone, which must lie within
/// the whole.
Image resample(const Image& image, const Window& window);

}  // namespace weft::data
