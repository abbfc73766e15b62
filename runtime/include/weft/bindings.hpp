#pragma once

// What the bindings of another language need beyond the rest of the API. Each scope belongs to the
// thread that made it, and scopes must end in the reverse order of their making.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>
#include <weft/source.hpp>
#include <weft/tensor.hpp>

namespace weft {

namespace detail {
class Frame;
}

/// While a SourceScope exists, this thread's ops and errors are attributed to `source`, and not to
/// a line of C++. The file's folders are dropped. Neither waits nor throws.
class SourceScope {
 public:
  explicit SourceScope(Source source);
  SourceScope(const SourceScope&) = delete;
  SourceScope& operator=(const SourceScope&) = delete;
  ~SourceScope();

 private:
  std::unique_ptr<detail::Frame> frame_;
};

/// Lets a signal such as Ctrl-C end this thread's waits. While an InterruptScope exists, a wait for
/// a node, and weft::run, call `check` about 20 times a second, under no lock. Once it has returned
/// true, each wait throws an Error as if it had timed out, and a run stops. Work that is queued for
/// a node still runs. `check` must not throw.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  /// Calls `check`, unless it has returned true before, and returns is_interrupted().
  bool poll();
  bool is_interrupted() const { return is_interrupted_; }

 private:
  std::function<bool()> check_;
  InterruptScope* outer_;
  bool is_interrupted_ = false;
};

/// Empty unless this thread is tracing a plan. Otherwise true for training, false for evaluation.
std::optional<bool> traces_training();

/// A copy of the elements in row-major order, as from_bytes takes them. Waits and throws like
/// Tensor::values.
std::vector<std::byte> to_bytes(const Tensor& tensor, Caller at = Caller());

}  // namespace weft
