#include <weft/bindings.hpp>

#include "runtime/autograd/value_reads.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {

SourceScope::SourceScope(Source source) {
  source.file.erase(0, source.file.rfind('/') + 1);
  frame_ = std::make_unique<detail::Frame>(std::make_shared<const Source>(std::move(source)));
}

SourceScope::~SourceScope() = default;

std::optional<bool> traces_training() {
  const detail::Recorder* recorder = detail::context().recorder;
  return recorder != nullptr ? recorder->traces_training() : std::nullopt;
}

std::vector<std::byte> to_bytes(const Tensor& tensor, Caller at) {
  const detail::Array array = detail::fetch(tensor, at);
  if (const auto count = static_cast<std::size_t>(array.spec.count()); count > 0) {
    detail::note_read(tensor, "values()", array.spec.dtype, array.data(), count, at);
  }
  return {array.bytes().begin(), array.bytes().end()};
}

}  // namespace weft
