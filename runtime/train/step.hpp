#pragma once

#include <memory>
#include <vector>

#include "runtime/ir/interpreter.hpp"

namespace weft::detail {

/// A program that runs again and again on its own outputs. Its inputs are the carried values, then
/// those that are fresh each time, then those that are fixed. Its outputs are the carried values.
///
/// The CPU runs it after the passes of runtime/passes, and a GPU as it is.
class Step {
 public:
  /// `fixed` is in the back end's memory. The back end must outlive this.
  Step(Program program, std::vector<Array> fixed, kernels::Backend& backend);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step();

  /// Gives `carried` its next values. `fresh` is in the CPU's memory, and `carried` in the back
  /// end's. On a GPU that memory is overwritten, so it must be unshared, and the same each time.
  /// The CPU first copies what is shared. After an Error, `carried` holds nothing of use.
  void run(std::vector<Array>& carried, const std::vector<Array>& fresh);

 private:
  class Runner;
  class OnCpu;
  class OnGpu;

  std::unique_ptr<Runner> runner_;
};

}  // namespace weft::detail
