#pragma once

// Plain values. Nothing here waits or throws, and threads may share what none of them changes.

#include <iosfwd>
#include <string>

namespace weft {

/// The line that makes a call. As a last parameter `Caller at = Caller()`, it fills itself in.
struct Caller {
  constexpr explicit Caller(const char* file_name = __builtin_FILE(),
                            int line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}

  const char* file;
  int line;
};

/// Where an op came from.
struct Source {
  std::string file;  ///< Without its folders, which are nobody else's business.
  int line = 0;
  std::string module;  ///< The path in the model of the module that ran it, if any.

  friend bool operator==(const Source&, const Source&) = default;
};

/// "main.cpp:11", or "main.cpp:11, in encoder.0".
std::string to_string(const Source& source);
std::ostream& operator<<(std::ostream& out, const Source& source);

}  // namespace weft
