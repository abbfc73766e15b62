#pragma once

// Which line, and which module, the ops of this thread are attributed to.

#include <memory>
#include <string>
#include <string_view>
#include <weft/source.hpp>
#include "runtime/ir/program.hpp"

namespace weft::detail {

struct ModuleWeights;

/// Whether a line is in the user's code, and not in Weft or the standard library.
bool is_user_code(Caller at);

/// The source that an op called from `at` is attributed to. If `at` is not in the user's code, this
/// uses the line of the innermost open Frame that has one, or else leaves the file empty.
SourceRef source_at(Caller at);

/// Throws an Error: `message`, and the line that `at` is attributed to, if there is one.
[[noreturn]] void fail(std::string_view message, Caller at);

/// A scope that attributes this thread's ops to one source line, instead of their own. A library
/// function that is composed of other ops opens a Frame first, so that errors and reports point at
/// its caller.
class Frame {
 public:
  /// Does nothing inside another frame that holds a line.
  explicit Frame(Caller at);
  /// For instructions that are replayed, differentiated or decomposed.
  explicit Frame(SourceRef source);
  /// For the call of a module. The ops inside an nn::Layer get the line of the call. Those in other
  /// modules keep their own lines.
  Frame(SourceRef call, bool is_layer, std::shared_ptr<const ModuleWeights> module_weights);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  /// The weights of the modules that are running on this thread, or null if none is.
  static const std::shared_ptr<const ModuleWeights>& module_weights();

 private:
  friend SourceRef source_at(Caller at);

  const Frame* outer_;
  SourceRef source_;
  SourceRef module_call_;
  std::shared_ptr<const ModuleWeights> module_weights_;
};

}  // namespace weft::detail
