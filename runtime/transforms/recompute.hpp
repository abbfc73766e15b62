#pragma once

// Computing a program's values a second time, for activation checkpointing.

#include <cstddef>
#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// For each value, the position of the instruction that writes it. An input has none.
using Writers = std::vector<std::optional<std::size_t>>;

Writers writers_of(const Program& program);

/// The positions of the instructions that compute `value` from the known values, in order. Throws
/// if that needs an input that is not known, or an op that crosses places.
std::vector<std::size_t> instructions_for(Id value, const Program& program, const Writers& writers,
                                          const std::function<bool(Id)>& is_known);

/// Appends copies of a program's instructions to a program, which may be the same one. No
/// instruction is copied twice.
class Recomputation {
 public:
  /// Maps a source value to an existing target value, or to nothing if the value must be
  /// recomputed. It may append to the target.
  using Given = std::function<std::optional<Id>(Id)>;

  /// `source`, `writers` and `target` must outlive this object.
  Recomputation(const Program& source, const Writers& writers, Program& target, Given given);

  /// Returns the target's copy of a source value, appending the instructions that compute it if
  /// needed.
  Id operator()(Id value);

 private:
  bool is_known(Id value);

  const Program& source_;
  const Writers& writers_;
  Program& target_;
  Given given_;
  std::unordered_map<Id, Id> copies_;
};

}  // namespace weft::detail
