#pragma once

// Activation checkpointing outside a plan. For a plan's, see differentiate().

#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <weft/interceptor.hpp>

#include "runtime/autograd/function.hpp"
#include "runtime/transforms/recompute.hpp"

namespace weft::detail {

/// The ops that one call of weft::checkpoint ran, and the values that they took from outside. The
/// block's functions hold it in place of the values that it computed. It does not change once that
/// call has returned.
class CheckpointedBlock : public std::enable_shared_from_this<CheckpointedBlock> {
 public:
  /// The block that this thread's call of `op` belongs to, or null. What a move or a node's own
  /// model gives cannot be computed again, and so comes from outside.
  static CheckpointedBlock* of(Op op);

  /// Records a call that has run.
  void add(const Call& call, std::span<const Tensor> outputs);
  /// Makes the function of that call keep its inputs from outside, and recipes for other values.
  void mark_recomputable(Function& function, const Call& call, std::span<const Tensor> outputs);
  /// The block has returned.
  void close() { ids_.clear(); }

  const Program& program() const { return program_; }
  const Writers& writers() const { return writers_; }
  /// Null unless the value came from outside.
  ValueRef outside_value(Id id) const;

  /// Computes a value now, at its place. `computed` has the results of earlier calls, and gets
  /// more.
  ValueRef compute(Id value, const Place& place, std::unordered_map<Id, ValueRef>& computed) const;

 private:
  Id id_of(const ValueRef& value);

  Program program_;
  Writers writers_;
  std::unordered_map<Id, ValueRef> outside_;
  std::map<std::weak_ptr<const Value>, Id, std::owner_less<>> ids_;
};

}  // namespace weft::detail
