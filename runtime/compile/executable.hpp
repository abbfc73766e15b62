// The compiler: how every program runs that runs more than once, on any back end. That is a
// training step, an evaluation or prediction, and the passes of a model that a node serves.

#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/command_buffer.hpp"
#include "runtime/compile/graph.hpp"

namespace weft::detail {

struct CompileOptions {
  /// So many of the first outputs are written over the input at their position, as a training
  /// step's new weights are.
  std::size_t updated = 0;
  /// Leaves out the passes that round differently, so that the results have the bits of eager ops.
  bool exact = false;
};

/// A program as a list of kernels for one back end, which must outlive it. Its temporary values lie
/// in a workspace that all the executables of one thread and back end share, for as long as any of
/// them lives. One thread may use it at a time.
class Executable {
 public:
  Executable(Graph graph, kernels::Backend& backend);

  /// The inputs are in the back end's memory, and the caller holds them throughout. Nothing else
  /// may read an updated input meanwhile, and after an Error it holds nothing of use. Returns the
  /// outputs that update none.
  ///
  /// It is quickest if the inputs lie where they did the last time. A GPU then replays one CUDA
  /// graph, unless there is something to return.
  std::vector<Array> run(std::span<const Array* const> inputs);

  /// The number of operations, by which a cache estimates its memory.
  std::size_t size() const { return graph_.operations.size(); }

 private:
  struct Workspace;

  std::vector<Array> allocate_results(std::span<const Array* const> inputs) const;
  void record(std::span<const Array* const> inputs, std::span<const Array> results);
  void record_operation(std::size_t operation, std::vector<kernels::Memory>& memory);
  void play() const;

  Graph graph_;
  kernels::Backend* backend_;
  /// By owner: the last operation that reads it, or the number of operations for an output.
  std::vector<std::size_t> last_use_;
  std::shared_ptr<Workspace> workspace_;
  /// Of the inputs, the results and the workspace, when the commands were recorded.
  std::vector<const void*> addresses_;
  std::unique_ptr<kernels::CommandBuffer> commands_;
  std::vector<std::size_t> ends_;  ///< For each operation, the number of commands up to its end.
  std::function<void()> replay_;   ///< The back end's own recording of the commands.
};

/// The graph after every pass that suits the back end.
Graph optimize(Program program, const kernels::Backend& backend, const CompileOptions& options);

/// The program has been checked, has fixed lengths, and stays in one place.
Executable compile(Program program, kernels::Backend& backend, const CompileOptions& options = {});

}  // namespace weft::detail
