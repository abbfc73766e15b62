#pragma once

// Crossing between Python and the library: the GIL, and the line that a call is attributed to.

#include <exception>
#include <functional>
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
///
/// While the call waits, Python's signal handlers run. If one raises, as that of Ctrl-C does, the
/// wait ends, and the exception is raised in place of the call's result or error.
class CallScope {
 public:
  /// Waits also end once `is_stopped`, which is called with the GIL, returns true.
  explicit CallScope(std::function<bool()> is_stopped = {});
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() noexcept(false);

  /// Runs Python code with the GIL. An exception from it is treated like one from a signal handler.
  void call_back(const std::function<void()>& code);
  /// Runs Python's signal handlers, and returns whether the call should end.
  bool is_interrupted();

 private:
  std::function<bool()> is_stopped_;
  std::exception_ptr raised_;
  int exceptions_at_start_;
  SourceScope source_;
  InterruptScope interrupt_;
  std::optional<WithoutGil> without_gil_;
};

/// The exception that interrupted the call whose error is being translated, or null. Forgets it.
std::exception_ptr take_interruption();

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
