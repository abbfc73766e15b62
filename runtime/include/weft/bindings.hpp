#pragma once

// What the bindings of another language need beyond the rest of the API. Each scope belongs to the
// thread that made it, and scopes must end in the reverse order of their making.

#include <cstddef>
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

/// Empty unless this thread is tracing a plan. Otherwise true for training, false for evaluation.
std::optional<bool> traces_training();

/// A copy of the elements in row-major order, as from_bytes takes them. Waits and throws like
/// Tensor::values.
std::vector<std::byte> to_bytes(const Tensor& tensor, Caller at = Caller());

}  // namespace weft
