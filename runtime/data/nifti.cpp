// libnifti interprets the header. The bytes are read here, since the library's own reader trusts
// the header's sizes, fills a truncated file with zeros, and prints its errors.

#include "runtime/data/nifti.hpp"

#include <fmt/core.h>
#include <nifti2_io.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <span>
#include <weft/preparation.hpp>

#include "runtime/base/file.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/unicode.hpp"

namespace weft::data {
namespace {

using NiftiImage = std::unique_ptr<nifti_image, decltype(&nifti_image_free)>;

constexpr std::int64_t max_nifti_side = 32'767;
constexpr double max_voxel_offset = 1 << 26;
/// The header is followed by four bytes that tell whether extensions follow.
constexpr std::size_t extension_flag_bytes = 4;

template <class Header>
constexpr int nifti_version = std::same_as<Header, nifti_1_header> ? 1 : 2;

template <class T>
T load_as(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

using ReadVoxel = double (*)(const char*);

template <class T>
double read_voxel(const char* bytes) {
  return static_cast<double>(load_as<T>(bytes));
}

/// Null for a type that is not one real number.
ReadVoxel voxel_reader(int datatype) {
  switch (datatype) {
    case NIFTI_TYPE_UINT8: return read_voxel<std::uint8_t>;
    case NIFTI_TYPE_INT8: return read_voxel<std::int8_t>;
    case NIFTI_TYPE_UINT16: return read_voxel<std::uint16_t>;
    case NIFTI_TYPE_INT16: return read_voxel<std::int16_t>;
    case NIFTI_TYPE_UINT32: return read_voxel<std::uint32_t>;
    case NIFTI_TYPE_INT32: return read_voxel<std::int32_t>;
    case NIFTI_TYPE_UINT64: return read_voxel<std::uint64_t>;
    case NIFTI_TYPE_INT64: return read_voxel<std::int64_t>;
    case NIFTI_TYPE_FLOAT32: return read_voxel<float>;
    case NIFTI_TYPE_FLOAT64: return read_voxel<double>;
    default: return nullptr;
  }
}

/// Refuses what libnifti would print an error for, and what is over a limit. Sets the lengths of
/// the unused axes to 1.
template <class Header>
void check_header(Header& header, const Input& input) {
  if (std::string_view(header.magic, 3) != fmt::format("n+{}", nifti_version<Header>)) {
    input.fail("it is not a NIfTI file that holds its own voxels");
  }
  const std::span lengths = std::span(header.dim).subspan(1);
  if (header.dim[0] < 2 || header.dim[0] > std::ssize(lengths)) {
    input.fail(fmt::format("its header gives {} axes, and must give 2 to 7", header.dim[0]));
  }
  std::fill(lengths.begin() + header.dim[0], lengths.end(), 1);
  std::int64_t values = 1;
  for (const std::int64_t length : lengths) {
    if (length < 1 || length > max_nifti_side) {
      input.fail(fmt::format("its header gives an axis of {} voxels, and must give 1 to {}", length,
                             max_nifti_side));
    }
    values *= length;
    if (values > Volume::max_values) {
      input.fail(fmt::format("its header gives over {} values", Volume::max_values));
    }
  }
  if (voxel_reader(header.datatype) == nullptr) {
    input.fail(fmt::format("its voxels are of the type {}, and must be integers or floats",
                           nifti_datatype_string(header.datatype)));
  }
  // Some programs write 0 for voxels that follow at once.
  if (header.vox_offset == 0) header.vox_offset = sizeof header + extension_flag_bytes;
  const auto offset = static_cast<double>(header.vox_offset);
  if (std::isnan(offset) || offset < sizeof header || offset > max_voxel_offset) {
    input.fail("its header gives an impossible vox_offset");
  }
}

struct ParsedHeader {
  std::string bytes;
  NiftiImage image{nullptr, nifti_image_free};
  bool is_swapped = false;
};

template <class Header>
ParsedHeader parse_header(Input& input, bool is_swapped) {
  auto header = load_as<Header>(input.read_text(sizeof(Header)).data());
  if (is_swapped) swap_nifti_header(&header, nifti_version<Header>);
  check_header(header, input);
  ParsedHeader parsed{.bytes = {reinterpret_cast<const char*>(&header), sizeof header},
                      .is_swapped = is_swapped};
  if constexpr (nifti_version<Header> == 1) {
    parsed.image.reset(nifti_convert_n1hdr2nim(header, nullptr));
  } else {
    parsed.image.reset(nifti_convert_n2hdr2nim(header, nullptr));
  }
  if (!parsed.image) input.fail("its header is damaged");
  input.read_text(static_cast<std::size_t>(header.vox_offset) - sizeof header);
  return parsed;
}

/// A header starts with its own size, which tells the version and the byte order.
ParsedHeader read_nifti_header(Input& input) {
  std::string start(input.start().substr(0, sizeof(std::int32_t)));
  start.resize(sizeof(std::int32_t));
  for (const bool is_swapped : {false, true}) {
    const auto size = load_as<std::uint32_t>(start.data());
    if (size == sizeof(nifti_1_header)) return parse_header<nifti_1_header>(input, is_swapped);
    if (size == sizeof(nifti_2_header)) return parse_header<nifti_2_header>(input, is_swapped);
    std::ranges::reverse(start);
  }
  input.fail("it is not a NIfTI file");
}

NiftiGeometry geometry_of(const ParsedHeader& parsed) {
  const nifti_image& image = *parsed.image;
  NiftiGeometry geometry{parsed.bytes, {image.nx, image.ny, image.nz}};
  if (image.sform_code <= 0 && image.qform_code <= 0) return geometry;
  const nifti_dmat44& matrix = image.sform_code > 0 ? image.sto_xyz : image.qto_xyz;
  NiftiGeometry::Affine affine{};
  for (std::size_t row = 0; row < affine.size(); ++row) {
    std::ranges::copy(matrix.m[row], affine[row].begin());
    if (!std::ranges::all_of(affine[row], [](double x) { return std::abs(x) < 1e30; }))
      return geometry;
  }
  // The codes count from 1: to the right, the left, the front, the back, upwards and downwards.
  std::array<int, 3> codes{};
  nifti_dmat44_to_orientation(matrix, codes.data(), &codes[1], &codes[2]);
  if (std::ranges::count(codes, 0) > 0) return geometry;
  geometry.affine = affine;
  // A single slice stays in its own plane.
  for (std::size_t axis = 0; image.nz > 1 && axis < codes.size(); ++axis) {
    const auto direction = static_cast<std::size_t>(codes[axis] - 1);
    geometry.axes.at(direction / 2) = axis;
    geometry.reversed.at(direction / 2) = direction % 2 == 1;
  }
  return geometry;
}

Sides sides_of(const NiftiGeometry& geometry) {
  const auto& [width, height, depth] = geometry.axes;
  return {geometry.lengths[depth], geometry.lengths[height], geometry.lengths[width]};
}

/// Calls `visit` with the place in the file of each of one channel's voxels, in the volume's order.
template <class Visit>
void for_each_voxel(const NiftiGeometry& geometry, const Visit& visit) {
  const std::array<std::int64_t, 3> strides{1, geometry.lengths[0],
                                            geometry.lengths[0] * geometry.lengths[1]};
  std::array<std::int64_t, 3> steps{};
  std::int64_t first = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::size_t axis = geometry.axes[i];
    steps[i] = geometry.reversed[i] ? -strides[axis] : strides[axis];
    if (geometry.reversed[i]) first += (geometry.lengths[axis] - 1) * strides[axis];
  }
  const auto [depth, height, width] = sides_of(geometry);
  for (std::int64_t z = 0; z < depth; ++z) {
    for (std::int64_t y = 0; y < height; ++y) {
      for (std::int64_t x = 0; x < width; ++x) {
        visit(static_cast<std::size_t>(first + x * steps[0] + y * steps[1] + z * steps[2]));
      }
    }
  }
}

/// One coordinate of a corner of the volume. Bit i of `corner` chooses the far end of axis i.
double corner_position(const NiftiGeometry& geometry, unsigned corner, std::size_t coordinate) {
  const std::array<double, 4>& row = geometry.affine.value()[coordinate];
  double position = row[3];
  for (std::size_t i = 0; i < 3; ++i) {
    const std::size_t axis = geometry.axes[i];
    if (((corner >> i & 1U) != 0) == geometry.reversed[i]) continue;
    position += row[axis] * static_cast<double>(geometry.lengths[axis] - 1);
  }
  return position;
}

/// Whether each corner of the mask is within half a voxel of the image's.
bool cover_same_place(const NiftiGeometry& mask, const NiftiGeometry& image) {
  for (std::size_t coordinate = 0; coordinate < 3; ++coordinate) {
    const std::array<double, 4>& row = image.affine.value()[coordinate];
    const double voxel = std::abs(row[0]) + std::abs(row[1]) + std::abs(row[2]);
    for (unsigned corner = 0; corner < 8; ++corner) {
      const double gap =
          corner_position(mask, corner, coordinate) - corner_position(image, corner, coordinate);
      if (std::abs(gap) > voxel / 2) return false;
    }
  }
  return true;
}

/// The image's header, changed to describe one channel of unsigned integers.
template <class Header>
std::string mask_header(const std::string& image_header, bool is_wide) {
  auto header = load_as<Header>(image_header.data());
  header.dim[0] = header.dim[0] == 2 ? 2 : 3;
  std::ranges::fill(std::span(header.dim).subspan(4), 1);
  header.datatype = is_wide ? NIFTI_TYPE_UINT16 : NIFTI_TYPE_UINT8;
  header.bitpix = is_wide ? 16 : 8;
  header.vox_offset = sizeof header + extension_flag_bytes;
  header.scl_slope = 1;
  header.scl_inter = header.cal_min = header.cal_max = 0;
  header.intent_code = NIFTI_INTENT_NONE;
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) +
         std::string(extension_flag_bytes, '\0');
}

std::string gzipped(std::string bytes) {
  constexpr int gzip_window = MAX_WBITS + 16;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, gzip_window, MAX_MEM_LEVEL,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, int (*)(z_streamp)> owner(&stream, deflateEnd);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  if (deflate(&stream, Z_FINISH) != Z_STREAM_END) throw Error("cannot compress the mask");
  packed.resize(stream.total_out);
  return packed;
}

}  // namespace

bool names_nifti(std::string_view name) {
  const std::string lower = lower_case(name);
  return lower.ends_with(".nii") || lower.ends_with(".nii.gz");
}

Nifti read_nifti(const std::filesystem::path& file, const NiftiGeometry* image) {
  Input input(file);
  const ParsedHeader parsed = read_nifti_header(input);
  const nifti_image& header = *parsed.image;
  NiftiGeometry geometry = geometry_of(parsed);
  if (image != nullptr && !(image->affine && geometry.affine)) {
    geometry.axes = image->axes;
    geometry.reversed = image->reversed;
  } else if (image != nullptr && sides_of(geometry) == sides_of(*image) &&
             !cover_same_place(geometry, *image)) {
    input.fail(
        "its affine puts the mask elsewhere than its image; save it with the image's affine");
  }

  const auto width = static_cast<std::size_t>(header.nbyper);
  std::string bytes = input.read_text(static_cast<std::size_t>(header.nvox) * width);
  input.read_rest();  // Reaching the end of a gzip file tests its checksum.
  if (parsed.is_swapped && width > 1) nifti_swap_Nbytes(header.nvox, header.nbyper, bytes.data());

  const Sides size = sides_of(geometry);
  Volume volume{size, header.nvox / voxels_of(size)};
  volume.values.reserve(static_cast<std::size_t>(header.nvox));
  const ReadVoxel read = voxel_reader(header.datatype);
  const double slope = header.scl_slope == 0 ? 1 : header.scl_slope;
  const double intercept = header.scl_slope == 0 ? 0 : header.scl_inter;
  for (std::int64_t channel = 0; channel < volume.channels; ++channel) {
    const char* const first = &bytes[static_cast<std::size_t>(channel * voxels_of(size)) * width];
    for_each_voxel(geometry, [&](std::size_t place) {
      const double stored = read(first + place * width);
      // Programs write NaN outside the organ, and libnifti too reads it as 0.
      const double value = std::isfinite(stored) ? stored * slope + intercept : 0;
      if (std::abs(value) > 1e30) input.fail("it has a value beyond 1e30");
      volume.values.push_back(static_cast<float>(value));
    });
  }
  return {std::move(volume), std::move(geometry)};
}

void save_nifti_mask(const std::filesystem::path& file, const Volume& mask,
                     const NiftiGeometry& image) {
  const bool is_wide = std::ranges::max(mask.values) > 255;
  std::string bytes = image.header.size() == sizeof(nifti_1_header)
                          ? mask_header<nifti_1_header>(image.header, is_wide)
                          : mask_header<nifti_2_header>(image.header, is_wide);
  const std::size_t start = bytes.size();
  const std::size_t width = is_wide ? 2 : 1;
  bytes.resize(start + width * mask.values.size());
  auto next = mask.values.begin();
  for_each_voxel(image, [&](std::size_t place) {
    const auto value = static_cast<std::uint16_t>(*next++);
    std::memcpy(&bytes[start + place * width], &value, width);
  });
  if (lower_case(file.extension().string()) == ".gz") bytes = gzipped(std::move(bytes));
  detail::replace_file(file, {std::as_bytes(std::span(bytes))});
}

}  // namespace weft::data
