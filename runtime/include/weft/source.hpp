#pragma once

// Plain values. Nothing here waits or throws, and threads may share what none of them changes.

#include <cstdint>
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
  /// The file's name, without its folders, which other nodes should not see. It is never one of
  /// Weft's own files, and is empty if no line of the program is known.
  std::string file;
  int line = 0;
  std::string module;  ///< The path in the model of the module that ran it, if any.

  // These two only lay out the diagram of a report. They are not compared, saved or sent.
  std::uint32_t model = 0;           ///< Differs between outermost modules that are alive together.
  std::uint32_t depth_in_layer = 0;  ///< How many of the path's last names are inside an nn::Layer.

  friend bool operator==(const Source& a, const Source& b) {
    return a.line == b.line && a.file == b.file && a.module == b.module;
  }
};

/// "main.cpp:11", or "main.cpp:11, in encoder.0".
std::string to_string(const Source& source);
std::ostream& operator<<(std::ostream& out, const Source& source);

}  // namespace weft
