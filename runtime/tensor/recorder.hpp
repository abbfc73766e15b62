#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>
#include <weft/tensor.hpp>

#include "runtime/ir/program.hpp"
#include "runtime/tensor/cell.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft::detail {

/// Records ops into a program. While a Recorder exists, this thread's ops pass any interceptors and
/// then do not run: they are appended to `program`, and return symbolic tensors. The library's
/// program transforms use this base class, and tracing a user's function uses a subclass.
class Recorder {
 public:
  /// Recorded instructions are appended to `start`.
  explicit Recorder(Program start = {});
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  Program program;
  /// Whether the program will be a compiled training step, which is differentiated only once and
  /// may round differently from eager ops. See Definition::decompose_for_training.
  bool is_training_step = false;

  /// The symbolic tensor for a value of the program.
  Tensor symbol(Id id) const;
  Tensor input(const Spec& spec) { return symbol(program.add_input(spec)); }
  Id id_of(const Tensor& tensor, Caller at = Caller());
  bool owns(const Value& value) const { return value.recording == serial_; }

  /// Appends an instruction that has been checked, and whose outputs have the given specs.
  std::vector<Tensor> append(Instruction instruction, std::span<const Spec> outputs);

  /// Empty unless a plan is being traced, in which composite ops are not decomposed. Otherwise true
  /// for training mode and false for evaluation mode.
  virtual std::optional<bool> traces_training() const { return {}; }
  virtual std::pair<Tensor, std::int64_t> next_random(Caller at);
  /// Hooks: a module is being called, or a tensor from outside the recording is about to change in
  /// place.
  virtual void enter_module(const ModuleWeights& /*module_weights*/, Caller /*at*/) {}
  virtual void will_assign(const Tensor& target, Caller at);
  /// Hook: a module that is being called holds a weight under a second, tied name.
  virtual void tie(const std::string& /*name*/, const Tensor& /*weight*/) {}

 protected:
  /// Returns the id for a tensor that was created outside the recording. The base class throws.
  virtual Id capture(const Tensor& tensor, Caller at);

 private:
  std::uint64_t serial_;
  Override<Recorder*> installed_;
};

/// Dispatches a program's ops on `inputs`, each with its own source line. `lengths` are the values
/// of its free lengths.
std::vector<Tensor> replay(const Program& program, std::vector<Tensor> inputs,
                           const Lengths& lengths, const Place& place = {});

}  // namespace weft::detail
