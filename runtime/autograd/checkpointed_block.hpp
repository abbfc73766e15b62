#pragma once

// Activation checkpointing outside a plan. For checkpointing inside a plan, see differentiate().

#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <weft/interceptor.hpp>

#include "runtime/autograd/function.hpp"
#include "runtime/transforms/recompute.hpp"

namespace weft::detail {

/// The ops that one call of weft::checkpoint ran, and the values that they took from outside. The
/// block's Functions hold this record instead of saving their activations. It does not change once
/// that call has returned.
class CheckpointedBlock : public std::enable_shared_from_this<CheckpointedBlock> {
 public:
  /// The block that this thread's call of `op` belongs to, or null. The result of a move or of a
  /// served model cannot be recomputed, so it counts as an input from outside the block.
  static CheckpointedBlock* of(Op op);

  /// Records a call that has run.
  void add(const Call& call, std::span<const Tensor> outputs);
  /// Makes the call's Function save only its inputs from outside the block, and marks its other
  /// inputs and its outputs as recomputable.
  void mark_recomputable(Function& function, const Call& call, std::span<const Tensor> outputs);
  /// Ends the recording, once the user's block has returned.
  void close() { ids_.clear(); }

  const Program& program() const { return program_; }
  const Writers& writers() const { return writers_; }
  /// The saved value for `id` if it came from outside the block, and otherwise null.
  ValueRef outside_value(Id id) const;

  /// Recomputes a value eagerly at `place`. `computed` caches intermediate results between calls.
  ValueRef compute(Id value, const Place& place, std::unordered_map<Id, ValueRef>& computed) const;

 private:
  Id id_of(const ValueRef& value);

  Program program_;
  Writers writers_;
  std::unordered_map<Id, ValueRef> outside_;
  std::map<std::weak_ptr<const Value>, Id, std::owner_less<>> ids_;
};

}  // namespace weft::detail
