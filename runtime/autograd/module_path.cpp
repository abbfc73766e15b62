#include "runtime/autograd/module_path.hpp"

#include <algorithm>
#include <utility>

namespace weft::detail {

ModulePath split_path(std::string_view text) {
  ModulePath path;
  if (text.empty()) return path;
  while (path.size() + 1 < max_path_depth) {
    const std::size_t dot = text.find('.');
    if (dot == std::string_view::npos) break;
    path.push_back(text.substr(0, dot));
    text.remove_prefix(dot + 1);
  }
  path.push_back(text);
  return path;
}

std::string join_path(const ModulePath& path) {
  std::string text;
  for (std::size_t i = 0; i < path.size(); ++i) text.append(i == 0 ? "" : ".").append(path[i]);
  return text;
}

ModulePath truncated(ModulePath path, std::size_t depth) {
  path.resize(std::min(depth, path.size()));
  return path;
}

ModulePath shortened(ModulePath path, std::size_t count) {
  path.resize(path.size() - std::min(count, path.size()));
  return path;
}

bool is_index(std::string_view name) {
  return !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
}

bool ByPath::operator()(const ModulePath& a, const ModulePath& b) const {
  const auto key = [](std::string_view name) {
    return std::pair(is_index(name) ? name.size() : 0, name);
  };
  return std::ranges::lexicographical_compare(a, b, {}, key, key);
}

ModulePath common_prefix(std::span<const ModulePath> paths) {
  if (paths.empty()) return {};
  ModulePath prefix = paths[0];
  for (const ModulePath& path : paths) {
    prefix.erase(std::ranges::mismatch(prefix, path).in1, prefix.end());
  }
  return prefix;
}

std::string range_of(std::span<const ModulePath> paths) {
  const ModulePath prefix = common_prefix(paths);
  const std::size_t depth = prefix.size();
  const auto is_numbered = [&](const ModulePath& p) {
    return p.size() > depth && is_index(p[depth]);
  };
  if (paths.empty() || !std::ranges::all_of(paths, is_numbered)) return join_path(prefix);
  const auto [first, last] = std::ranges::minmax_element(paths, ByPath());
  return join_path(truncated(*first, depth + 1)) + " to " + join_path(truncated(*last, depth + 1));
}

}  // namespace weft::detail
