#pragma once

// The `commit` instruction, with which a node keeps the old values of an update that has failed.

#include <span>

#include "runtime/ir/interpreter.hpp"

namespace weft::detail {

/// The parts of a `commit`. Each result is its new value or, if any new value or condition has
/// failed, its old value. Nothing is copied.
///
/// A commit with no new values only checks its conditions. Its one result is a token: an empty
/// tensor, or the failure of a condition.
struct Commit {
  /// The instruction must outlive this. Throws if it is malformed.
  explicit Commit(const Instruction& instruction);

  static Spec token_spec() { return {DType::uint8, {0}}; }

  std::span<const Id> fresh;
  std::span<const Id> old;
  std::span<const Id> conditions;
  std::span<const Id> results;
  Id step = 0;  ///< The number of the optimiser's step that this is, or 0.

  /// Why the old values stay, if they do. `slot_of` gives a value's slot. `failed_update` is the
  /// cause of an earlier update whose error the program has not seen yet: at home that error would
  /// have been thrown before a step, so the step is skipped.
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

/// Runs a program whose only instructions that cross places are commits with new values. Each of
/// those has one more output, which gets the commit's failure, if any.
void run_with_commits(Interpreter& interpreter);

}  // namespace weft::detail
