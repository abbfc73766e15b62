#pragma once

#include <memory>
#include <vector>

#include "runtime/compile/graph.hpp"

namespace weft::detail {

/// The graph after every pass.
Graph optimize(Program program);

/// A step as a list of the CPU's kernels, with every address settled. Running it allocates nothing:
/// what lies between its inputs and outputs is in a block that the steps of one thread share, for
/// as long as any of them lives. One thread may use it at a time.
class CompiledStep {
 public:
  explicit CompiledStep(Graph graph);

  /// Writes each output over the input at its position, which nothing else may read meanwhile. It
  /// is quickest if the inputs lie where they did the last time. After an Error, those that have an
  /// output hold nothing of use.
  void run(std::span<const Array* const> inputs);

 private:
  struct Workspace;

  void record(std::span<const Array* const> inputs);
  void launch(std::size_t operation, std::vector<kernels::Memory>& memory);

  Graph graph_;
  std::vector<std::size_t> last_use_;  ///< By owner: a task, or their number for what must stay.
  std::shared_ptr<Workspace> workspace_;
  std::vector<const void*> addresses_;  ///< Of the inputs and the block, when the tape was made.
  std::unique_ptr<kernels::CommandBuffer> commands_;
  std::vector<std::size_t> ends_;  ///< For each task, how many kernels the tape had after it.
};

/// Copies each output of a step to its home, unless it is there. One may lie in another's home.
void bring_home(std::vector<Array> outputs, std::span<const Array* const> homes,
                kernels::Backend& backend);

}  // namespace weft::detail
