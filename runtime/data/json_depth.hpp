#pragma once

#include <string_view>

namespace weft::data {

/// Whether JSON text has a list or an object inside more than `most` others. Call it before parsing
/// untrusted text, since copying or printing a value recurses for each level. A parser's callback
/// could tell too, but with one nlohmann-json takes quadratic time on a long list of objects.
inline bool nests_deeper(std::string_view json, int most) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '"') in_string = !in_string;
    if (in_string && c == '\\') ++i;
    if (in_string) continue;
    if ((c == '[' || c == '{') && depth++ > most) return true;
    if ((c == ']' || c == '}') && depth > 0) --depth;
  }
  return false;
}

}  // namespace weft::data
