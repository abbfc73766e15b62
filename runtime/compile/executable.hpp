// The compiler, which turns a program into a list of kernels for any back end. It is used for every
// program that runs more than once: training steps, evaluation, prediction, and the forward and
// backward passes of a model that a node serves.

#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/command_buffer.hpp"
#include "runtime/compile/graph.hpp"

namespace weft::detail {

struct CompileOptions {
  /// How many leading outputs overwrite the input at the same position, as the new weights of a
  /// training step do.
  std::size_t updated = 0;
  /// Skips the passes that change rounding, so that the results match eager ops bit for bit.
  bool exact = false;
  Precision precision = Precision::float32;  ///< Of products, convolutions and attention.
};

/// A compiled program: a list of kernels for one back end, which must outlive it. Its temporary
/// values lie in a workspace that all the executables of one GPU back end share, or on the CPU
/// those of one thread, and that is freed with the last of them. One thread may use an Executable
/// at a time.
class Executable {
 public:
  /// Gives the memory for the outputs, in place of the back end.
  using Allocate = std::function<kernels::Memory(std::size_t bytes)>;

  Executable(Graph graph, kernels::Backend& backend, Precision precision = Precision::float32);

  /// Runs the program, and returns the outputs that do not overwrite an input. The inputs must be
  /// in the back end's memory, and the caller must keep them alive during the call. Nothing else
  /// may read an updated input meanwhile, and after an Error its contents are undefined.
  ///
  /// A run is quickest if the inputs have the same addresses as in the last run. A GPU then replays
  /// one CUDA graph, unless there are outputs to return.
  std::vector<Array> run(std::span<const Array* const> inputs, const Allocate& allocate = {});

  /// The number of operations, by which a cache estimates its memory.
  std::size_t size() const { return graph_.operations.size(); }

 private:
  struct Workspace;

  std::vector<Array> allocate_results(std::span<const Array* const> inputs,
                                      const Allocate& allocate) const;
  void record(std::span<const Array* const> inputs, std::span<const Array> results);
  void record_operation(std::size_t operation, std::vector<kernels::Memory>& memory);
  void play() const;

  Graph graph_;
  kernels::Backend* backend_;
  Precision precision_;
  /// Indexed by owner (see Graph::owner): the last operation that reads the value, or the number of
  /// operations if the value is an output.
  std::vector<std::size_t> last_use_;
  std::shared_ptr<Workspace> workspace_;
  /// The addresses of the inputs, the results and the workspace when the commands were recorded.
  std::vector<const void*> addresses_;
  std::unique_ptr<kernels::CommandBuffer> commands_;
  std::vector<std::size_t> ends_;  ///< For each operation, the number of commands up to its end.
  std::function<void()> replay_;   ///< The back end's own recording of the commands.
};

/// Builds the program's graph, and applies every pass that the back end and `options` allow.
Graph optimize(Program program, const kernels::Backend& backend, const CompileOptions& options);

/// Optimises a program for a back end. The program must be checked, have fixed lengths, and run in
/// one place.
Executable compile(Program program, kernels::Backend& backend, const CompileOptions& options = {});

}  // namespace weft::detail
