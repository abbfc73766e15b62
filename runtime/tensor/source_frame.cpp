#include "runtime/tensor/source_frame.hpp"

#include <fmt/core.h>

#include <ostream>
#include <weft/error.hpp>

#include "runtime/base/text.hpp"
#include "runtime/tensor/context.hpp"

namespace weft {

std::string to_string(const Source& source) {
  const std::string line =
      source.file.empty() ? "an unknown line" : fmt::format("{}:{}", source.file, source.line);
  return detail::printable(source.module.empty() ? line : line + ", in " + source.module);
}

std::ostream& operator<<(std::ostream& out, const Source& source) {
  return out << to_string(source);
}

}  // namespace weft

namespace weft::detail {

bool is_user_code(Caller at) {
  constexpr std::string_view here = __FILE__;
  constexpr std::string_view tree = here.substr(0, here.rfind("runtime/tensor/"));
  const std::string_view path = at.file;
  if (path.starts_with(tree)) {
    const std::string_view rest = path.substr(tree.size());
    if (rest.starts_with("runtime/") || rest.starts_with("actors/") ||
        rest.starts_with("monitoring/") || rest.starts_with("apps/cli/")) {
      return false;
    }
  }
  if (path.ends_with(".cpp")) return true;
  // Installed headers, such as those of add() and of the std::make_shared that it calls.
  return !path.empty() && path.find("include/weft/") == std::string_view::npos &&
         path.find("include/c++/") == std::string_view::npos;
}

SourceRef source_at(Caller at) {
  const Frame* frame = context().frame;
  if (frame != nullptr && frame->source_) return frame->source_;
  Source source = frame != nullptr && frame->module_call_ ? *frame->module_call_ : Source();
  if (is_user_code(at)) {
    const std::string_view path = at.file;
    source.file = path.substr(path.rfind('/') + 1);
    source.line = at.line;
  }
  for (; frame != nullptr && source.file.empty(); frame = frame->outer_) {
    if (const SourceRef& outer = frame->source_ ? frame->source_ : frame->module_call_) {
      source.file = outer->file;
      source.line = outer->line;
    }
  }
  return std::make_shared<const Source>(std::move(source));
}

void fail(std::string_view message, Caller at) {
  const SourceRef source = source_at(at);
  if (*source == Source()) throw Error(std::string(message));
  throw Error(fmt::format("{} ({})", message, to_string(*source)));
}

Frame::Frame(Caller at) : Frame(source_at(at)) {}

Frame::Frame(SourceRef source)
    : outer_(context().frame), source_(std::move(source)), module_weights_(module_weights()) {
  context().frame = this;
}

Frame::Frame(SourceRef call, bool is_layer, std::shared_ptr<const ModuleWeights> module_weights)
    : Frame(is_layer ? call : nullptr) {
  module_call_ = std::move(call);
  module_weights_ = std::move(module_weights);
}

Frame::~Frame() {
  context().frame = outer_;
}

const std::shared_ptr<const ModuleWeights>& Frame::module_weights() {
  static const std::shared_ptr<const ModuleWeights> none;
  const Frame* frame = context().frame;
  return frame != nullptr ? frame->module_weights_ : none;
}

}  // namespace weft::detail
