#pragma once

// version() neither waits nor throws, and is thread-safe.

#include <string_view>

namespace weft {

/// The library's version, such as "0.1.0".
std::string_view version();

}  // namespace weft
