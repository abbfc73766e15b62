#include "runtime/data/mask_index.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/unicode.hpp"

namespace weft::data {
namespace {

namespace fs = std::filesystem;

/// What a mask's name may have after its image's name and one of "_-.".
constexpr std::array<std::string_view, 7> mask_endings{"mask",  "masks",  "seg", "segmentation",
                                                       "label", "labels", "gt"};

/// What an image's name and its mask's have in common.
struct PairKey {
  std::string text;
  bool had_mask_ending = false;
};

PairKey pair_key(std::string_view name) {
  std::string key = without_extension(lower_case(name));
  std::ranges::replace(key, '\\', '/');
  const std::size_t mark = key.find_last_of("_-.");
  if (mark == std::string::npos) return {key};
  const std::string ending = key.substr(mark + 1);
  const bool is_mask_ending = std::ranges::count(mask_endings, ending) > 0;
  if (is_mask_ending) key.resize(mark);
  return {key, is_mask_ending};
}

std::string_view last_part(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

/// Finds an image's mask among the files of a folder.
class MaskFinder {
 public:
  explicit MaskFinder(std::vector<std::string> names) : names_(std::move(names)) {
    for (std::size_t i = 0; i < names_.size(); ++i) {
      const std::string key = pair_key(names_[i]).text;
      by_path_.emplace(key, i);
      by_name_.emplace(last_part(key), i);
    }
  }

  const std::string& find(std::string_view image) const {
    const std::string key = pair_key(image).text;
    // nnU-Net ends an image's name with its channel's number.
    const std::string plain = key.ends_with("_0000") ? key.substr(0, key.size() - 5) : key;
    for (const std::string& path : {key, plain}) {
      auto [first, last] = by_path_.equal_range(path);
      if (first == last) std::tie(first, last) = by_name_.equal_range(last_part(path));
      if (first == last) continue;
      if (std::next(first) == last) return names_[first->second];
      throw Error(fmt::format("the image {} could have the mask {} or {}", quote(image),
                              quote(names_[first->second]),
                              quote(names_[std::next(first)->second])));
    }
    throw Error(fmt::format("the image {} has no mask of its name", quote(image)));
  }

 private:
  std::vector<std::string> names_;
  std::multimap<std::string, std::size_t, std::less<>> by_path_;
  std::multimap<std::string, std::size_t, std::less<>> by_name_;
};

MaskedImages pair_by_name(ImageIndex images, const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) throw Error("it is not a folder");
  const ImageIndex all = find_images(folder, {}, Scans::accepted);
  std::vector<std::string> candidates = all.names();
  if (all.root == images.root) {
    std::erase_if(candidates,
                  [](const std::string& name) { return !pair_key(name).had_mask_ending; });
  }
  // A folder of images may hold the masks too.
  if (images.grid.is_folder) {
    std::set<fs::path> taken;
    for (const std::string& name : candidates) taken.insert(all.root / name);
    std::vector<std::string> rest = images.names();
    std::erase_if(rest,
                  [&](const std::string& name) { return taken.contains(images.root / name); });
    if (rest.empty()) throw Error("every image is among the masks");
    images = index_of_names(images.root, rest);
  }

  const MaskFinder finder(candidates);
  std::vector<std::string> chosen;
  std::map<std::string, std::string> owners;
  for (const std::string& image : images.names()) {
    const auto [owner, is_new] = owners.emplace(chosen.emplace_back(finder.find(image)), image);
    if (is_new || owner->second == image) continue;
    throw Error(fmt::format("the images {} and {} would both have the mask {}",
                            quote(owner->second), quote(image), quote(owner->first)));
  }
  if (images.grid.is_folder && owners.size() < candidates.size()) {
    detail::log(LogLevel::warning, fmt::format("{}: {} of the masks have no image", folder.string(),
                                               candidates.size() - owners.size()));
  }
  return {std::move(images), index_of_names(all.root, chosen)};
}

}  // namespace

std::string without_extension(std::string_view name) {
  fs::path path(name);
  if (lower_case(path.extension().string()) == ".gz") path.replace_extension();
  if (names_image(path.string(), Scans::accepted)) path.replace_extension();
  return path.string();
}

MaskedImages find_masked_images(const fs::path& source, const FileFormat& format) {
  ImageIndex images = find_images(source, format, Scans::accepted);
  if (format.mask_column.empty()) {
    try {
      return pair_by_name(std::move(images), format.masks);
    } catch (const Error& error) {
      throw Error(detail::printable(
          fmt::format("cannot use the masks in {}: {}", format.masks.string(), error.what())));
    }
  }
  if (images.grid.is_folder) throw Error("mask_column needs a list of images, and not a folder");
  FileFormat of_masks = format;
  of_masks.column = format.mask_column;
  if (!format.masks.empty()) of_masks.folder = format.masks;
  ImageIndex masks = find_images(source, of_masks, Scans::accepted);
  return {std::move(images), std::move(masks)};
}

}  // namespace weft::data
