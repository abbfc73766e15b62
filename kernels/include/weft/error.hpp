#pragma once

// Constructing, copying or reading an Error does not wait, and threads may share an Error.

#include <stdexcept>

namespace weft {

/// The base of everything that Weft throws. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace weft
