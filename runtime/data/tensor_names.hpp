// How messages name the tensors of a dataset.

#pragma once

#include <string>
#include <string_view>

#include "runtime/base/text.hpp"

namespace weft::data {

/// Names a tensor in a message: `labels` if its name equals its kind, and otherwise as in `labels
/// "start"`.
inline std::string tensor_title(std::string_view kind, const std::string& name) {
  return name == kind ? name : std::string(kind) + " \"" + detail::printable(name) + '"';
}

/// The keys of a map, in quotes and with commas between them.
template <class Map>
std::string list_names(const Map& named) {
  std::string list;
  for (const auto& [name, value] : named) {
    list += (list.empty() ? "\"" : ", \"") + detail::printable(name) + '"';
  }
  return list;
}

}  // namespace weft::data
