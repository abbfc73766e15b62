#pragma once

// Paths in a model, such as "blocks.0.linear1", by which a report groups what it shows.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// The names between the dots. It points into the text that it was split from.
using ModulePath = std::vector<std::string_view>;

/// The most names in a ModulePath. The rest of a longer path stays in the last name, with its dots.
inline constexpr std::size_t max_path_depth = 16;

ModulePath split_path(std::string_view text);
std::string join_path(const ModulePath& path);

/// The first `depth` names, or all if there are fewer.
ModulePath truncated(ModulePath path, std::size_t depth);
/// Without the last `count` names.
ModulePath shortened(ModulePath path, std::size_t count);

/// Whether a name is a number, as those of a Sequential's modules are.
bool is_index(std::string_view name);

/// Orders by name, except that "blocks.2" comes before "blocks.10".
struct ByPath {
  bool operator()(const ModulePath& a, const ModulePath& b) const;
};

ModulePath common_prefix(std::span<const ModulePath> paths);

/// The innermost module that contains all the paths, or "blocks.0 to blocks.7" if they are in its
/// numbered modules. Empty if only the outermost module holds them.
std::string range_of(std::span<const ModulePath> paths);

}  // namespace weft::detail
