#pragma once

#include <cerrno>
#include <string>
#include <system_error>
#include <weft/error.hpp>

namespace weft::job {

/// Throws "WHAT: No such file or directory", or whatever else errno says.
[[noreturn]] inline void fail_with_errno(const std::string& what) {
  const std::string cause = std::generic_category().message(errno);
  throw Error(what + ": " + cause);
}

/// Runs `action`, and puts `context` before the message of an Error from it.
template <class Action>
auto in_context(const std::string& context, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error(context + ": " + error.what());
  }
}

}  // namespace weft::job
