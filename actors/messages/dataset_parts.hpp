// A site lists each tensor of a dataset as a part. A tensor that is itself named "features" or
// "labels" keeps that name. Any other gets its kind as a prefix, as in "features.input_ids".

#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft::actors {

/// `kind` is "features" or "labels".
inline std::string part_name(const std::string& kind, const std::string& tensor) {
  return tensor == kind ? kind : kind + '.' + tensor;
}

/// The inverse of part_name(). Returns nothing if the part is not of that kind.
inline std::optional<std::string> tensor_of_part(const std::string& kind, std::string_view part) {
  if (part == kind) return kind;
  if (!part.starts_with(kind + '.')) return {};
  return std::string(part.substr(kind.size() + 1));
}

/// The only other part that a site can release is a published tensor's "value".
inline bool is_dataset_part(std::string_view part) {
  return part == "ids" || tensor_of_part("features", part) || tensor_of_part("labels", part);
}

}  // namespace weft::actors
