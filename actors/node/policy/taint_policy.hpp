#pragma once

#include <set>
#include <span>
#include <string>
#include <utility>

#include "actors/node/policy/node_context.hpp"
#include "actors/node/policy/taint.hpp"

namespace weft::actors {

/// A plan that a driver has brought to a stream.
struct Brought {
  explicit Brought(Plan its);

  Plan plan;
  Proposal proposal;
  bool is_standard_loss = false;
};

/// The rules of a stream for what is derived from private rows.
///
/// A driver computes freely only on what it may read. The rest it may select from, convert, and
/// give to a plan that the owner has served or approved. Anything else is refused before it runs,
/// so neither a failure nor the time it takes can depend on a value that the driver may not see.
///
/// Each function gives the taint of its results, or records the refusal and throws it.
class Guard {
 public:
  /// `premises` must outlive it.
  Guard(Premises& premises, Peer driver) : premises_(premises), driver_(driver) {}

  std::pair<detail::Array, Mark> open(const std::string& name, const std::string& part);
  /// Of an instruction that the op table has accepted, other than a `call`.
  Mark compute(const detail::Instruction& instruction, std::span<const Mark> marks,
               std::span<const detail::Spec* const> inputs);
  /// `marks` are those of the plan's inputs. It is the served model `name` unless it was brought.
  Mark call(const std::string& name, const Brought* brought, std::span<const Mark> marks,
            const Mark& weights);

  /// Whether the driver may not read such a value.
  bool hides(const Mark& mark) const;

 private:
  void permit(const std::string& dataset, const std::string& name, const Brought* brought,
              bool as_loss);
  [[noreturn]] void refuse(const Taint& taint, const std::string& what);

  Premises& premises_;
  Peer driver_;
  /// Pairs of a dataset and a plan, of which the audit log knows.
  std::set<std::pair<std::string, std::string>> recorded_;
};

/// Why a value may not go to `name`, or nothing if it may.
std::optional<std::string> objection(const Taint& taint, const std::string& name);

}  // namespace weft::actors
