#pragma once

// The `commit` instruction, which makes updates on a node atomic: if the update has failed, the
// node keeps the old values.

#include <span>

#include "runtime/ir/interpreter.hpp"

namespace weft::detail {

/// A view of the operands of a `commit`. Each result is the new value (`fresh`), or the old value
/// if any new value or condition has failed. Nothing is copied.
///
/// A commit with no new values only checks its conditions. Its one result is a token: an empty
/// tensor, or the failure of a condition.
struct Commit {
  /// The instruction must outlive this object. Throws if the instruction is malformed.
  explicit Commit(const Instruction& instruction);

  static Spec token_spec() { return {DType::uint8, {0}}; }

  std::span<const Id> fresh;
  std::span<const Id> old;
  std::span<const Id> conditions;
  std::span<const Id> results;
  Id step = 0;  ///< The id of the optimiser step, or 0 if this commit is not a step.

  /// The fault that makes the commit keep the old values, or null. `slot_of` gives a value's slot.
  /// `failed_update` is the fault of an earlier update that the user's program has not seen yet. At
  /// home that error would have been thrown before the next optimiser step, so a node skips the
  /// step.
  template <class SlotOf>
  Fault failure(const SlotOf& slot_of, const Fault& failed_update) const {
    if (step != 0 && failed_update) return failed_update;
    for (const auto ids : {fresh, conditions}) {
      for (const Id id : ids) {
        if (const Fault& fault = slot_of(id).fault) return fault;
      }
    }
    return nullptr;
  }
};

/// Runs a program to its end, executing its commits. The program must have no other op for which
/// crosses_places() holds. Each commit must have new values, and one extra output, which receives
/// the commit's fault, if any.
void run_with_commits(Interpreter& interpreter);

}  // namespace weft::detail
