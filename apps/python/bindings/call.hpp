#pragma once

// Crossing between Python and the library: the GIL, and the line that a call is attributed to.

#include <sstream>
#include <weft/bindings.hpp>

#include "apps/python/bindings/casters.hpp"

namespace weft::python {

/// Releases the GIL until the end of the scope. Unlike nanobind's own, it does not abort the
/// process if a daemon thread returns while the interpreter exits.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

/// Takes the GIL until the end of the scope, on any thread. If the interpreter is exiting, the
/// thread stops here, as Python's daemon threads do.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

 private:
  PyGILState_STATE state_;
};

/// The scope of one call into the library. Ops and errors carry the Python caller's line, and the
/// GIL is released, so no Python object may be touched inside.
class CallScope {
 public:
  CallScope();

 private:
  SourceScope source_;
  WithoutGil without_gil_;
};

using Guard = nb::call_guard<CallScope>;

/// Throws an Error with the Python caller's line. Works with or without the GIL.
[[noreturn]] void fail(std::string_view message);

/// A Python string. Bytes that are not UTF-8 are replaced.
nb::str to_text(std::string_view text);

/// What `<<` prints, which may wait.
template <class T>
nb::str printed(const T& value) {
  std::ostringstream text;
  {
    const CallScope call;
    text << value;
  }
  return to_text(text.str());
}

}  // namespace weft::python
