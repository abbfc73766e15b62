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

/// The last interceptor: while one lives, this thread's ops do not run, but become the instructions
/// of a program, and give symbolic tensors. The base class serves the library's own rewriting of
/// programs; tracing a user's function extends it.
class Recorder {
 public:
  /// Goes on from `start`.
  explicit Recorder(Program start = {});
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  Program program;

  /// The symbolic tensor for a value of the program.
  Tensor symbol(Id id) const;
  Tensor input(const Spec& spec) { return symbol(program.add_input(spec)); }
  Id id_of(const Tensor& tensor, Caller at = Caller());
  bool owns(const Value& value) const { return value.recording == serial_; }

  /// Appends an instruction that has been checked, and whose outputs have the given specs.
  std::vector<Tensor> append(Instruction instruction, std::span<const Spec> outputs);

  /// Whether this records a plan, in which composite ops keep their names. If so, which mode.
  virtual std::optional<bool> traces_training() const { return {}; }
  virtual std::pair<Tensor, std::int64_t> next_random(Caller at);
  /// A module is called, or a tensor from outside is about to change in place.
  virtual void enter_module(const ModuleWeights& /*roster*/, Caller /*at*/) {}
  virtual void will_assign(const Tensor& target, Caller at);

 protected:
  /// The id for a tensor from outside.
  virtual Id capture(const Tensor& tensor, Caller at);

 private:
  std::uint64_t serial_;
  Override<Recorder*> installed_;
};

/// Calls a program's ops again on `inputs`, each with its own source line. `lengths` are the values
/// of its free lengths.
std::vector<Tensor> replay(const Program& program, std::vector<Tensor> inputs,
                           const Lengths& lengths, const Place& place = {});

}  // namespace weft::detail
