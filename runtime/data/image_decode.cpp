// Decodes PNG with libpng, and JPEG with libjpeg. Each library reports an error through a callback
// that must not return. The callbacks here throw through the libraries' stack frames, which own no
// resources.

#include <fmt/core.h>
#include <png.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <span>
#include <weft/error.hpp>

#include "runtime/data/image.hpp"

// jpeglib.h needs <cstdio> before it,
#include <jpeglib.h>
// and jerror.h needs jpeglib.h.
#include <jerror.h>

namespace weft::data {
namespace {

using Bytes = std::span<const std::uint8_t>;

constexpr std::int64_t max_side = 65'500;
constexpr std::int64_t max_pixels = std::int64_t{1} << 26;
constexpr int max_scans = 100;
constexpr std::string_view png_magic = "\x89PNG";

/// `least_bytes` is the smallest file that could hold so many pixels.
void check_size(Extent size, std::size_t least_bytes, std::size_t file_bytes) {
  if (std::max(size.height, size.width) > max_side || size.height * size.width > max_pixels) {
    throw Error(
        fmt::format("its header gives {} x {} pixels, and the limit is {} a side and {} in all",
                    size.width, size.height, max_side, max_pixels));
  }
  if (file_bytes >= least_bytes) return;
  throw Error(fmt::format("it is truncated: its header gives {} x {} pixels, too many for {} bytes",
                          size.width, size.height, file_bytes));
}

/// Multiplies two values as fractions of `white`: a * b / white, rounded.
std::uint16_t times(std::int64_t a, std::int64_t b, std::int64_t white) {
  return static_cast<std::uint16_t>((a * b + white / 2) / white);
}

/// Reads the EXIF orientation, from 1 to 8. Like image viewers, returns 1 (upright) if the EXIF
/// data is malformed.
std::size_t orientation_in(Bytes tiff) {
  const bool big_endian = !tiff.empty() && tiff[0] == 'M';
  const auto number = [&](std::size_t at, std::size_t width) {
    std::size_t value = 0;
    for (std::size_t i = 0; at + width <= tiff.size() && i < width; ++i) {
      value = (value << 8U) | tiff[at + (big_endian ? i : width - 1 - i)];
    }
    return value;
  };
  constexpr std::size_t orientation_tag = 0x112;
  constexpr std::size_t long_type = 4;
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != orientation_tag) continue;
    const std::size_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    if (value >= 1 && value <= 8) return value;
  }
  return 1;
}

Image upright(Image stored, std::size_t orientation) {
  if (orientation == 1) return stored;
  const auto [height, width] = stored.size;
  const bool swaps = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_below =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image result{swaps ? Extent{width, height} : stored.size,
               std::vector<std::uint16_t>(stored.rgb.size()), stored.white};
  std::uint16_t* out = result.rgb.data();
  for (std::int64_t y = 0; y < result.size.height; ++y) {
    for (std::int64_t x = 0; x < result.size.width; ++x) {
      std::int64_t row = swaps ? x : y;
      std::int64_t column = swaps ? y : x;
      if (from_below) row = height - 1 - row;
      if (from_right) column = width - 1 - column;
      out = std::copy_n(stored.rgb.data() + 3 * (row * width + column), 3, out);
    }
  }
  return result;
}

// PNG.

[[noreturn]] void fail_png(png_structp /*png*/, png_const_charp cause) {
  throw Error(fmt::format("it is a damaged PNG: {}", cause));
}

void read_png_bytes(png_structp png, png_bytep out, std::size_t count) {
  Bytes& rest = *static_cast<Bytes*>(png_get_io_ptr(png));
  if (count > rest.size()) throw Error("it is truncated");
  std::copy_n(rest.begin(), count, out);
  rest = rest.subspan(count);
  // Check a chunk's declared length here, since libpng would allocate that much.
  if ((png_get_io_state(png) & PNG_IO_CHUNK_HDR) != 0 && png_get_uint_32(out) > rest.size()) {
    throw Error(fmt::format("it is truncated: a chunk claims {} bytes, and {} follow",
                            png_get_uint_32(out), rest.size()));
  }
}

struct PngReader {
  PngReader() = default;
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail_png,
                                           [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);
};

/// Blends a row of RGBA onto white and appends it to `rgb`. A sample is one byte, or two big-endian
/// bytes.
template <int white>
void append_on_white(Bytes row, std::vector<std::uint16_t>& rgb) {
  constexpr std::size_t width = white == Image::white_8 ? 1 : 2;
  const auto sample = [&](std::size_t i) -> int {
    return width == 1 ? row[i] : row[2 * i] * 256 + row[2 * i + 1];
  };
  for (std::size_t i = 0; i < row.size() / width; i += 4) {
    for (std::size_t channel = 0; channel < 3; ++channel) {
      rgb.push_back(white - times(white - sample(i + channel), sample(i + 3), white));
    }
  }
}

/// Appends a row of RGBA without its alpha, or a row of a palette's indices, to `rgb`.
void append_as_stored(Bytes row, std::size_t pixel_bytes, std::vector<std::uint16_t>& rgb) {
  for (std::size_t i = 0; i < row.size(); i += pixel_bytes) {
    for (std::size_t channel = 0; channel < 3; ++channel) {
      const std::size_t at = i + channel * (pixel_bytes / 4);
      rgb.push_back(pixel_bytes == 8 ? row[at] * 256 + row[at + 1] : row[at]);
    }
  }
}

enum class PngUse : std::uint8_t { picture, mask };

Image decode_png(Bytes bytes, PngUse use) {
  const PngReader reader;
  png_structp png = reader.png;
  png_infop info = reader.info;
  if (info == nullptr) throw std::bad_alloc();
  Bytes rest = bytes;
  png_set_read_fn(png, &rest, read_png_bytes);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  // Only the chunks that decide the pixels are read. Others could unpack to any size.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT,
                              reinterpret_cast<png_const_bytep>("eXIf"), 1);
  png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
  png_read_info(png, info);

  constexpr std::size_t best_deflation = 1032;
  const std::size_t height = png_get_image_height(png, info);
  const std::size_t width = png_get_image_width(png, info);
  Image image{{static_cast<std::int64_t>(height), static_cast<std::int64_t>(width)}};
  check_size(image.size, height * png_get_rowbytes(png, info) / best_deflation, bytes.size());

  const bool keeps_indices =
      use == PngUse::mask && png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE;
  if (keeps_indices) {
    png_set_packing(png);
  } else {
    png_set_expand(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 0xFFFF, PNG_FILLER_AFTER);
  }
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  const bool is_deep = png_get_bit_depth(png, info) == 16;
  const std::size_t sample_bytes = is_deep ? 2 : 1;
  const std::size_t pixel_bytes = keeps_indices ? 1 : 4 * sample_bytes;
  const std::size_t stride = pixel_bytes * width;
  if (png_get_rowbytes(png, info) != stride) throw Error("it is a PNG of an unknown kind");
  if (is_deep) image.white = Image::white_16;
  const auto append = is_deep ? append_on_white<Image::white_16> : append_on_white<Image::white_8>;
  image.rgb.reserve(3 * width * height);
  // An interlaced file needs all rows in memory, since each pass adds to the previous one.
  std::vector<std::uint8_t> rows(passes > 1 ? stride * height : stride);
  // libpng's "benign" errors are common in other chunks, but in the pixel data they mean damage.
  png_set_benign_errors(png, 0);
  for (int pass = 1; pass <= passes; ++pass) {
    for (std::size_t y = 0; y < height; ++y) {
      const auto row = std::span(rows).subspan(stride * y % rows.size(), stride);
      png_read_row(png, row.data(), nullptr);
      if (pass < passes) continue;
      if (use == PngUse::picture) append(row, image.rgb);
      if (use == PngUse::mask) append_as_stored(row, pixel_bytes, image.rgb);
    }
  }
  png_set_benign_errors(png, 1);
  png_read_end(png, info);

  png_uint_32 exif_size = 0;
  png_bytep exif = nullptr;
  png_get_eXIf_1(png, info, &exif_size, &exif);
  return upright(std::move(image), orientation_in({exif, exif_size}));
}

// JPEG.

const jpeg_decompress_struct& decoder_of(j_common_ptr common) {
  return *reinterpret_cast<j_decompress_ptr>(common);
}

[[noreturn]] void fail_jpeg(j_common_ptr common) {
  if (common->err->msg_code == JWRN_JPEG_EOF) throw Error("it is truncated");
  std::array<char, JMSG_LENGTH_MAX> cause{};
  common->err->format_message(common, cause.data());
  throw Error(fmt::format("it is a damaged or unsupported JPEG: {}", cause.data()));
}

/// Whether a run of zero bits decodes to flat blocks, as in a file that is mostly one colour.
bool zeros_are_flat(const jpeg_decompress_struct& jpeg) {
  if (jpeg.progressive_mode != FALSE) return false;
  const auto starts_with_zero = [](const JHUFF_TBL* table) {
    return table != nullptr && table->huffval[0] == 0;
  };
  return std::all_of(jpeg.cur_comp_info, jpeg.cur_comp_info + jpeg.comps_in_scan,
                     [&](const jpeg_component_info* part) {
                       return starts_with_zero(jpeg.dc_huff_tbl_ptrs[part->dc_tbl_no]) &&
                              starts_with_zero(jpeg.ac_huff_tbl_ptrs[part->ac_tbl_no]);
                     });
}

/// Whether the bytes that libjpeg has just skipped are harmless padding before the end marker, as
/// some cameras write. Returns false if libjpeg seems to have decoded pixels from a damaged region
/// that was overwritten: a run of zeros, or a run of one byte value that continues through the
/// skipped bytes.
bool skipped_spare_bytes(j_common_ptr common) {
  constexpr std::size_t run = 16;  // More than libjpeg reads ahead.
  if (common->err->msg_parm.i[1] != JPEG_EOI) return false;
  const jpeg_decompress_struct& jpeg = decoder_of(common);
  const std::string_view file = *static_cast<const std::string_view*>(jpeg.client_data);
  const std::string_view read = file.substr(0, file.size() - jpeg.src->bytes_in_buffer);
  const std::size_t spare = std::min<std::size_t>(common->err->msg_parm.i[0], read.size());
  std::string_view scan = read.substr(0, read.size() - spare);
  scan.remove_prefix(std::min(scan.rfind("\xFF\xDA"), scan.size()));
  if (zeros_are_flat(jpeg) || scan.size() < run) return true;
  const std::string_view end = read.substr(read.size() - spare - run);
  return end.find_first_not_of(end[0]) != std::string_view::npos &&
         scan.find(std::string(2 * run, '\0')) == std::string_view::npos;
}

/// Turns most libjpeg warnings into errors, since libjpeg would go on to invent the missing pixels.
void warn_jpeg(j_common_ptr common, int level) {
  const int code = common->err->msg_code;
  const bool harmless =
      code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL ||
      (code == JWRN_EXTRANEOUS_DATA &&
       (decoder_of(common).input_scan_number == 0 || skipped_spare_bytes(common)));
  if (level < 0 && !harmless) fail_jpeg(common);
}

/// Limits the number of scans, since a scan of a few bytes can cost a pass over the whole image.
void limit_scans(j_common_ptr common) {
  if (decoder_of(common).input_scan_number <= max_scans) return;
  throw Error(fmt::format("it has over {} scans", max_scans));
}

std::size_t orientation_of(const jpeg_decompress_struct& jpeg) {
  constexpr std::size_t mark_size = 6;
  for (const auto* marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const Bytes data(marker->data, marker->data_length);
    if (data.size() >= mark_size && std::memcmp(data.data(), "Exif\0", mark_size) == 0) {
      return orientation_in(data.subspan(mark_size));
    }
  }
  return 1;
}

Image decode_jpeg(Bytes bytes) {
  std::string_view file(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{limit_scans};
  jpeg_decompress_struct jpeg{jpeg_std_error(&errors)};
  errors.error_exit = fail_jpeg;
  errors.emit_message = warn_jpeg;
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(
      &jpeg, jpeg_destroy_decompress);
  jpeg_create_decompress(&jpeg);
  jpeg.progress = &progress;
  jpeg.client_data = &file;
  jpeg_mem_src(&jpeg, bytes.data(), bytes.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);

  // Arithmetic-coded data may end anywhere, so truncation could not be detected.
  if (jpeg.arith_code != FALSE) throw Error("it is an arithmetic-coded JPEG; save it again");
  std::size_t blocks = 0;  // Each block takes at least one bit of the file.
  for (int i = 0; i < jpeg.num_components; ++i) {
    blocks += std::size_t{jpeg.comp_info[i].width_in_blocks} * jpeg.comp_info[i].height_in_blocks;
  }
  Image image{{jpeg.image_height, jpeg.image_width}};
  check_size(image.size, blocks / 8, bytes.size());
  const std::size_t orientation = orientation_of(jpeg);

  const bool is_cmyk = jpeg.num_components == 4;
  jpeg.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&jpeg);
  std::vector<JSAMPLE> line(std::size_t{jpeg.output_width} * (is_cmyk ? 4 : 3));
  image.rgb.reserve(std::size_t{3} * jpeg.output_width * jpeg.output_height);
  // Adobe files store CMYK inverted (255 is no ink), and other files do not.
  const int flip = jpeg.saw_Adobe_marker != FALSE ? 0 : Image::white_8;
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = line.data();
    jpeg_read_scanlines(&jpeg, &row, 1);
    if (!is_cmyk) image.rgb.insert(image.rgb.end(), line.begin(), line.end());
    for (std::size_t i = 0; is_cmyk && i < line.size(); i += 4) {
      for (std::size_t ink = i; ink < i + 3; ++ink) {
        image.rgb.push_back(times(line[ink] ^ flip, line[i + 3] ^ flip, Image::white_8));
      }
    }
  }
  jpeg_finish_decompress(&jpeg);
  return upright(std::move(image), orientation);
}

}  // namespace

bool is_image(std::string_view bytes) {
  return bytes.starts_with(png_magic) || bytes.starts_with("\xFF\xD8");
}

Image decode_image(std::string_view bytes) {
  if (!is_image(bytes)) throw Error("it is neither a PNG nor a JPEG");
  const Bytes data(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  return bytes.starts_with(png_magic) ? decode_png(data, PngUse::picture) : decode_jpeg(data);
}

Image decode_mask(std::string_view bytes) {
  if (!bytes.starts_with(png_magic)) {
    throw Error(is_image(bytes)
                    ? "the mask is a JPEG, which does not keep exact values; save it as PNG"
                    : "the mask is not a PNG");
  }
  return decode_png({reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()},
                    PngUse::mask);
}

}  // namespace weft::data
