#include "apps/python/bindings/call.hpp"

#include <cxxabi.h>
#include <fmt/core.h>
#include <unistd.h>

#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

/// The source that Python code has stated for this thread's ops, in place of the caller's line.
thread_local std::optional<Source> stated_source;

thread_local std::exception_ptr interruption;

/// Before 3.14, Python ends a thread that asks for the GIL during exit by unwinding its stack,
/// which aborts the process at the first destructor. Later versions block the thread, as this does.
template <class Take>
auto take_gil(const Take& take) {
  try {
    return take();
  } catch (abi::__forced_unwind&) {
    while (true) pause();
  }
}

std::string_view utf8_of(PyObject* text) {
  Py_ssize_t size = 0;
  const char* data = text != nullptr ? PyUnicode_AsUTF8AndSize(text, &size) : nullptr;
  if (data != nullptr) return {data, static_cast<std::size_t>(size)};
  PyErr_Clear();
  return {};
}

/// The innermost line of Python outside this package.
Source caller_source() {
  if (stated_source) return *stated_source;
  nb::object held = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (held) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    const nb::object globals = nb::steal(PyFrame_GetGlobals(frame));
    const std::string_view module = utf8_of(PyDict_GetItemString(globals.ptr(), "__name__"));
    if (module != "weft" && !module.starts_with("weft.")) {
      const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
      const auto file = utf8_of(reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename);
      return {std::string(file.substr(file.rfind('/') + 1)), PyFrame_GetLineNumber(frame)};
    }
    held = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return {};
}

}  // namespace

WithoutGil::WithoutGil() : state_(PyEval_SaveThread()) {}

WithoutGil::~WithoutGil() {
  take_gil([&] { PyEval_RestoreThread(state_); });
}

WithGil::WithGil() : state_(take_gil(PyGILState_Ensure)) {}

WithGil::~WithGil() {
  PyGILState_Release(state_);
}

CallScope::CallScope(std::function<bool()> is_stopped)
    : is_stopped_(std::move(is_stopped)),
      exceptions_at_start_(std::uncaught_exceptions()),
      source_(caller_source()),
      interrupt_([this] { return is_interrupted(); }),
      without_gil_(std::in_place) {}

CallScope::~CallScope() noexcept(false) {
  without_gil_.reset();
  if (!raised_) return;
  if (std::uncaught_exceptions() == exceptions_at_start_) std::rethrow_exception(raised_);
  interruption = raised_;
}

void CallScope::call_back(const std::function<void()>& code) {
  if (raised_) return;
  const WithGil gil;
  try {
    code();
  } catch (const std::exception&) {
    raised_ = std::current_exception();
  }
}

bool CallScope::is_interrupted() {
  bool is_stopped = false;
  call_back([&] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    is_stopped = is_stopped_ && is_stopped_();
  });
  return is_stopped || raised_;
}

std::exception_ptr take_interruption() {
  return std::exchange(interruption, nullptr);
}

void fail(std::string_view message) {
  const WithGil gil;
  throw Error(fmt::format("{} ({})", message, to_string(caller_source())));
}

nb::str to_text(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is given.
  PyObject* made = PyUnicode_DecodeUTF8(text.data(), size, "replace");
  if (made == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(made);
}

void bind_source(nb::module_& module) {
  nb::class_<Source>(module, "Source", "Where an op came from.")
      .def(nb::init<std::string, int, std::string>(), "file"_a, "line"_a, "module"_a = "")
      .def_prop_ro("file", [](const Source& source) { return to_text(source.file); })
      .def_ro("line", &Source::line)
      .def_prop_ro("module", [](const Source& source) { return to_text(source.module); })
      .def("__repr__", printed<Source>);
  module.def(
      "_state_source",
      [](std::optional<Source> source) { return std::exchange(stated_source, std::move(source)); },
      "source"_a.none());
}

}  // namespace weft::python
