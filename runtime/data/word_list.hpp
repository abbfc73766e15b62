#pragma once

#include <string>
#include <string_view>

namespace weft::data {

/// Whether `word` is in a list that has a space before and after each of its words.
inline bool is_in(std::string_view list, std::string_view word) {
  return list.find(" " + std::string(word) + " ") != std::string_view::npos;
}

}  // namespace weft::data
