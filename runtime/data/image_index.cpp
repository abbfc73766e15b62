#include "runtime/data/image_index.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/nifti.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/unicode.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::data {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t max_file_bytes = std::uintmax_t{256} << 20;
constexpr std::uintmax_t max_scan_bytes = std::uintmax_t{2} << 30;
constexpr std::size_t max_name_bytes = std::size_t{1} << 30;
constexpr int max_folder_depth = 16;

constexpr std::array<std::string_view, 5> image_extensions{".png", ".jpg", ".jpeg", ".jpe",
                                                           ".jfif"};

/// An image or scan format that Weft cannot read, but names in its error message.
struct OtherFormat {
  std::string_view name;
  std::vector<std::string_view> extensions;
  std::string_view magic;  ///< Magic bytes that identify the format, if it has any.
  std::size_t offset = 0;  ///< The offset of the magic bytes.
};

const std::vector<OtherFormat>& other_formats() {
  static const std::vector<OtherFormat> formats{
      {"AVIF", {".avif"}, "ftypavif", 4},
      {"BMP", {".bmp"}},
      {"DICOM", {".dcm", ".dicom", ".ima"}, "DICM", 128},
      {"GIF", {".gif"}, "GIF8"},
      {"HEIC", {".heic", ".heif"}, "ftypheic", 4},
      {"JPEG 2000", {".jp2", ".j2k"}},
      {"JPEG XL", {".jxl"}},
      {"MetaImage", {".mha", ".mhd"}},
      {"Netpbm", {".pbm", ".pgm", ".ppm", ".pnm"}},
      {"NIfTI", {".nii", ".nii.gz"}},
      {"NRRD", {".nrrd"}},
      {"TIFF", {".tif", ".tiff", ".svs", ".ndpi"}, "II*"},
      {"WebP", {".webp"}, "WEBP", 8},
  };
  return formats;
}

/// Notes, label files and file managers' metadata, which are ignored in any folder.
constexpr std::array<std::string_view, 22> clutter_endings{
    ".txt",  ".md",    ".rst",  ".csv",  ".tsv", ".json",          ".jsonl", ".xml",
    ".yaml", ".yml",   ".toml", ".html", ".log", ".ini",           ".db",    ".xmp",
    ".py",   ".ipynb", ".sh",   ".url",  ".md5", "zone.identifier"};
constexpr std::array<std::string_view, 5> clutter_starts{"readme", "license", "licence", "citation",
                                                         "icon\r"};
/// At the top level, such files are the downloaded archive or its description, and are ignored.
/// Inside a class's folder they may be data.
constexpr std::array<std::string_view, 9> top_clutter_endings{
    ".zip", ".tar", ".tar.gz", ".tgz", ".pdf", ".docx", ".xls", ".xlsx", ".parquet"};

bool ends_in(std::string_view name, std::span<const std::string_view> extensions) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(extensions, [&](std::string_view e) { return lower.ends_with(e); });
}

/// Recognises an unsupported format by the file's name or by its first bytes.
std::optional<std::string_view> other_format(std::string_view name, std::string_view start = {}) {
  for (const auto& [format, extensions, magic, offset] : other_formats()) {
    const bool has_magic =
        !magic.empty() && start.substr(std::min(offset, start.size())).starts_with(magic);
    if (has_magic || ends_in(name, extensions)) return format;
  }
  return {};
}

std::string not_read(std::optional<std::string_view> format) {
  return fmt::format(
      "{}only PNG and JPEG are read, and NIfTI for segmentation; convert it, or move it away",
      format ? fmt::format("its format is {}, and ", *format) : "");
}

bool is_clutter(std::string_view name, bool at_top) {
  const std::string lower = lower_case(name);
  return ends_in(name, clutter_endings) || (at_top && ends_in(name, top_clutter_endings)) ||
         std::ranges::any_of(clutter_starts, [&](auto start) { return lower.starts_with(start); });
}

/// Reads up to `count` bytes from `offset`. Empty if the file is not regular or cannot be read.
std::string read_part(const fs::path& file, std::uintmax_t offset, std::size_t count) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return "";
  std::ifstream in(file, std::ios::binary);
  std::string bytes(count, '\0');
  in.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes));
  bytes.resize(static_cast<std::size_t>(in.gcount()));
  return bytes;
}

[[noreturn]] void fail(const fs::path& file, std::string_view cause) {
  throw Error(detail::printable(fmt::format("cannot read {}: {}", file.string(), cause)));
}

/// Adds the extension of an existing image to an id: "scan-7" becomes "scan-7.png". Some lists give
/// only such ids.
std::string with_extension(const fs::path& root, const std::string& id) {
  std::optional<std::string> found;
  for (const char* extension :
       {".png", ".jpg", ".jpeg", ".PNG", ".JPG", ".JPEG", ".nii", ".nii.gz"}) {
    std::error_code ignored;
    const std::string name = id + extension;
    if (!fs::exists(root / name, ignored)) continue;
    // A file system may ignore letter case.
    if (found && !fs::equivalent(root / *found, root / name, ignored)) {
      throw Error("it has no extension, and several images have that name");
    }
    found = name;
  }
  return found.value_or(id);
}

/// Returns the canonical path of `name`, which must lie within `root`. Error messages contain no
/// path.
fs::path resolve(const fs::path& root, std::string name) {
  std::error_code error;
  // A list that was made on Windows has backslashes.
  if (!fs::exists(root / name, error)) std::ranges::replace(name, '\\', '/');
  if (!fs::exists(root / name, error)) name = with_extension(root, name);
  fs::path real = fs::canonical(root / name, error);
  if (error) throw Error(error.message());
  if (std::ranges::mismatch(root, real).in1 != root.end()) {
    throw Error("it lies outside the folder of the images");
  }
  return real;
}

std::uintmax_t checked_size(const fs::path& file) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(file, error);
  if (error) throw Error("it is not a regular file");
  if (size == 0) throw Error("it is empty");
  if (size > max_file_bytes && !names_nifti(file.string())) throw Error("it is over 256 MiB");
  if (size > max_scan_bytes) throw Error("it is over 2 GiB");
  return size;
}

/// Lists the image files under `root`, sorted and relative to `root`.
std::vector<std::string> files_under(const fs::path& root, Scans scans) {
  std::vector<std::string> names;
  std::size_t bytes = 0;
  fs::recursive_directory_iterator walk(root, fs::directory_options::follow_directory_symlink);
  for (; walk != fs::recursive_directory_iterator(); ++walk) {
    const fs::path& path = walk->path();
    const std::string own = path.filename().string();
    if (own.starts_with('.') || own == "__MACOSX" || own == "@eaDir") {
      walk.disable_recursion_pending();
      continue;
    }
    const bool is_folder = walk->is_directory();
    if (!is_folder && !names_image(own, scans)) {
      if (is_clutter(own, walk.depth() == 0)) continue;
      // Refuse any other file, since skipping it might silently lose data.
      constexpr std::size_t magic_bytes = 256;
      fail(path, not_read(other_format(own, read_part(path, 0, magic_bytes))));
    }
    std::string name = path.lexically_relative(root).string();
    try {
      if (walk->is_symlink()) resolve(root, name);
    } catch (const Error& error) {
      fail(path, error.what());
    }
    if (is_folder) {
      if (walk.depth() >= max_folder_depth)
        fail(path, fmt::format("it is over {} deep", max_folder_depth));
      continue;
    }
    bytes += name.size();
    if (bytes > max_name_bytes) fail(root, "its images' names take over 1 GiB");
    names.push_back(std::move(name));
  }
  if (names.empty()) {
    fail(root, scans == Scans::accepted ? "it holds no PNG, JPEG or NIfTI file"
                                        : "it holds no PNG or JPEG file");
  }
  std::ranges::sort(names);
  return names;
}

std::size_t column_of_files(const Grid& grid, const std::string& mask_column, Scans scans) {
  std::vector<std::size_t> found;
  for (std::size_t column = 0; column < grid.width; ++column) {
    if (names_image(grid.at(0, column), scans)) found.push_back(column);
  }
  if (!mask_column.empty()) std::erase(found, find_column(grid, mask_column, Reader::owner));
  if (found.size() == 1) return found[0];
  fail(grid.file,
       fmt::format("line {} names {} PNG or JPEG files; set column to that of the images",
                   grid.lines[0], found.size()));
}

ImageIndex from_list(const fs::path& list, FileFormat format, Scans scans) {
  ImageIndex image_index{read_grid(list, format)};
  // A list without numbers seems to have a header. If that row names an image, it is data.
  const auto is_file = [&](const std::string& name) { return names_image(name, scans); };
  if (!format.header && std::ranges::any_of(image_index.grid.names, is_file)) {
    format.header = false;
    image_index.grid = read_grid(list, format);
  }
  const Grid& grid = image_index.grid;
  image_index.column = format.column.empty() ? column_of_files(grid, format.mask_column, scans)
                                             : find_column(grid, format.column, Reader::owner);
  image_index.root =
      fs::canonical(format.folder.empty() ? fs::absolute(list).parent_path() : format.folder);
  for (std::size_t row = 0; row < grid.rows(); ++row) {
    try {
      if (image_index.name(row).empty()) throw Error("it names no file");
      resolve(image_index.root, std::string(image_index.name(row)));
    } catch (const Error& error) {
      fail(list, fmt::format("line {}: {} in {}: {}", grid.lines[row], quote(image_index.name(row)),
                             image_index.root.string(), error.what()));
    }
  }
  return image_index;
}

std::uint64_t hash_file(const fs::path& file) {
  const std::uintmax_t size = checked_size(file);
  const std::size_t part = names_nifti(file.string()) ? size : 4096;
  std::string text = fmt::format("{} ", size) + read_part(file, 0, part);
  if (size > part) text += read_part(file, size - part, part);
  return hash_bytes(text);
}

}  // namespace

bool names_image(std::string_view name, Scans scans) {
  return ends_in(name, image_extensions) || (scans == Scans::accepted && names_nifti(name));
}

std::string read_image_bytes(const fs::path& file) {
  const std::uintmax_t size = checked_size(file);
  return without_path(file, [&] { return Input(file).read_text(size); });
}

Image read_picture(const fs::path& file) {
  const std::string bytes = read_image_bytes(file);
  if (!is_image(bytes)) {
    if (const auto format = other_format(file.string(), bytes)) throw Error(not_read(format));
  }
  return decode_image(bytes);
}

std::vector<std::string> ImageIndex::names() const {
  std::vector<std::string> all;
  all.reserve(grid.rows());
  for (std::size_t row = 0; row < grid.rows(); ++row) all.emplace_back(name(row));
  return all;
}

ImageIndex ImageIndex::share(const Shard& shard) const {
  return {share_of(grid, shard), column, root};
}

std::vector<std::string> ImageIndex::groups(const std::string& group, Reader reader) const {
  if (grid.is_folder && group != "class")
    throw Error("a folder has no column to group its images by");
  return read_groups(grid, group, reader);
}

void ImageIndex::visit(std::size_t row, Reader reader,
                       const std::function<void(const fs::path&)>& use) const {
  try {
    // Resolve the path again, since a symbolic link may have replaced the file.
    use(resolve(root, std::string(name(row))));
  } catch (const Error& error) {
    const fs::path file = root / name(row);
    if (reader == Reader::owner) fail(file, error.what());
    detail::log(LogLevel::error, fmt::format("cannot read {}: {}", file.string(), error.what()));
    throw Error(detail::printable(fmt::format("cannot read {} {}, which the site's log names: {}",
                                              grid.is_folder ? "image" : "the image of line",
                                              grid.lines[row], error.what())));
  }
}

Image ImageIndex::read(std::size_t row, Reader reader) const {
  Image image;
  visit(row, reader, [&](const fs::path& file) { image = read_picture(file); });
  return image;
}

std::vector<std::uint64_t> ImageIndex::hashes(Reader reader) const {
  std::vector<std::uint64_t> all;
  all.reserve(grid.rows());
  for (std::size_t row = 0; row < grid.rows(); ++row) {
    visit(row, reader, [&](const fs::path& file) { all.push_back(hash_file(file)); });
  }
  return all;
}

ImageIndex index_of_names(const fs::path& root, const std::vector<std::string>& names) {
  Grid grid{.file = root.string(), .width = 2, .names = {"file", "class"}, .is_folder = true};
  for (const std::string_view name : names) {
    const std::size_t slash = name.find('/');
    grid.lines.push_back(grid.rows() + 1);
    grid.cells.push_back(name);
    grid.cells.push_back(name.substr(0, slash == std::string_view::npos ? 0 : slash));
  }
  return {std::move(grid), 0, root};
}

ImageIndex find_images(const fs::path& source, const FileFormat& format, Scans scans) {
  try {
    if (fs::is_directory(source)) {
      const fs::path root = fs::canonical(source);
      return index_of_names(root, files_under(root, scans));
    }
    const std::string name = source.string();
    if (!names_image(name, scans) && !other_format(name)) {
      return from_list(source, format, scans);
    }
    const fs::path file = fs::canonical(source);
    return index_of_names(file.parent_path(), {file.filename().string()});
  } catch (const fs::filesystem_error& error) {
    fail(error.path1().empty() ? source : error.path1(), error.code().message());
  }
}

}  // namespace weft::data
