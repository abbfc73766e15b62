#pragma once

// Which line, and which module, the ops of this thread are attributed to.

#include <memory>
#include <string>
#include <string_view>
#include <weft/source.hpp>
#include "runtime/ir/program.hpp"

namespace weft::detail {

struct ModuleWeights;

/// Whether a line is the program's: not one of Weft's own, nor of the standard library's.
bool is_users(Caller at);

/// The source of an op called from `at`, given the frames that are open. A line that is not the
/// program's gives way to the innermost frame that has one, or else to a Source without a file.
SourceRef source_at(Caller at);

/// Throws an Error: `message`, and the line that `at` is attributed to, if there is one.
[[noreturn]] void fail(std::string_view message, Caller at);

/// While one lives, this thread's ops carry its line and not their own. A library function that is
/// composed of others opens one first, so that errors and reports point at its caller.
class Frame {
 public:
  /// Does nothing inside another frame that holds a line.
  explicit Frame(Caller at);
  /// For instructions that are replayed, differentiated or decomposed.
  explicit Frame(SourceRef source);
  /// For the call of a module. The ops inside a layer carry that line, and others keep their own.
  Frame(SourceRef call, bool is_layer, std::shared_ptr<const ModuleWeights> module_weights);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  /// The parameters of the modules that are running, if any is.
  static const std::shared_ptr<const ModuleWeights>& module_weights();

 private:
  friend SourceRef source_at(Caller at);

  const Frame* outer_;
  SourceRef source_;
  SourceRef module_call_;
  std::shared_ptr<const ModuleWeights> module_weights_;
};

}  // namespace weft::detail
