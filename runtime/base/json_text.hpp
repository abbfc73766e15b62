#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace weft::detail {

/// Any text as a JSON string. Bytes that are not UTF-8 become U+FFFD.
inline std::string json_text(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

}  // namespace weft::detail
