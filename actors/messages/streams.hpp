#pragma once

// Remote tensors and backward passes. A driver sends each device of a node one stream of steps,
// which run in order. It numbers its own values and transfers, and no other driver can name them.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>
#include <weft/plan.hpp>

#include "actors/messages/packet.hpp"
#include "runtime/tensor/network.hpp"

namespace weft::actors {

using detail::Id;

/// The other end of a transfer: one of these two, or the ticket of an introduction.
using Route = std::uint64_t;
inline constexpr Route via_driver = 0;
inline constexpr Route within_node = 1;

// Steps.

/// Ids that are unknown are ignored.
struct Free {
  static constexpr std::size_t max_values = 1024;
  std::vector<Id> values;
};

struct Put {
  Id value = 0;
  detail::Slot slot;
};

/// Makes a value of one part of something that the owner has published.
struct Open {
  Id value = 0;
  std::string name;
  std::string part;
};

/// Always gives one Transfer. That of value 0 is empty, and says that the stream has come this far.
struct Send {
  Id value = 0;
  Id transfer = 0;
  Route route = via_driver;
  /// Someone waits for it, so a failure that has not been reported yet goes in the value's place.
  bool reports = false;
};

/// Holds the stream until the transfer has come, or its route has closed.
struct Receive {
  Id value = 0;
  Id transfer = 0;
  Route route = via_driver;
  detail::Spec spec;
};

/// Stands for the steps that the engine makes of a pass's Assignment.
struct Await {
  Conversation pass = 0;
};

/// The last of those. Answered by Staged.
struct Confirm {
  Conversation pass = 0;
};

/// Has the served models that a pass went through step, or drop its gradients.
struct Settle {
  Conversation pass = 0;
  bool commit = false;
};

/// Makes an empty value that stands for a plan, for a `call` of the model `brought_plan` to take.
struct Bring {
  Id value = 0;
  Plan plan;  ///< The values of its parameters stay behind: each call has them as an input.
  std::uint64_t seed = 0;  ///< For its random numbers.
};
inline constexpr std::int64_t brought_plan = -1;

/// The driver has thrown an error, so the stream need not report a failure that the error names.
struct Acknowledge {
  std::string error;
  Id request = 0;  ///< Unless it is 0, the stream answers with Acknowledged, and takes steps again.
};

using Step = std::variant<detail::Instruction, Free, Put, Open, Send, Receive, Await, Confirm,
                          Settle, Bring, Acknowledge>;

/// Appends a Free, or adds to the one that is last.
void append_free(std::vector<Step>& steps, Id value);

// Messages.

/// A batch. No answer.
struct Steps {
  static constexpr std::size_t max_steps = 8192;
  Device device;
  std::vector<Step> list;
};

/// A value, or the fault that took its place. It never waits behind a stream.
struct Transfer {
  static constexpr std::size_t max_audience = 1024;

  Route route = via_driver;
  Id transfer = 0;
  detail::Slot slot;
  /// The only drivers and nodes that the receiver may pass it to, unless that is all.
  std::optional<std::vector<std::string>> audience;
};

/// A stream has skipped every optimiser's step from `first_skipped` up to the Acknowledge, or none.
struct Acknowledged {
  Id request = 0;
  Id first_skipped = 0;
  detail::Fault cause;
};

/// A place's share of the pass whose conversation this is.
struct Assignment {
  /// One end of a crossing.
  struct Edge {
    Id transfer = 0;
    Route route = via_driver;
  };
  static constexpr std::size_t max_edges = std::size_t{1} << 19;

  Device device;
  /// From encode_share. It travels as a tensor, so it may be large and only the engine reads it.
  detail::Array share;
  std::vector<Edge> sends;
  std::vector<Edge> receives;
};

detail::Array encode_share(detail::Share share);
/// Checks all that it says.
detail::Share decode_share(const detail::Array& bytes);

/// A place has staged its gradients, or says why not.
struct Staged {
  detail::Fault fault;
};

// Between the actors of a node, in a conversation that the store numbers for each stream.

/// To a worker, with the loan of a program. The inputs are in its device's memory. Answered by
/// Computed, as are the next two.
struct Compute {
  static constexpr bool internal = true;
  std::vector<detail::Array> inputs;
};

/// To a worker: copies a value to its device, or waits for the device and copies one back.
struct Copy {
  static constexpr bool internal = true;
  bool to_device = false;
  std::vector<detail::Array> arrays;  ///< One or none.
};

/// To the engine: a `call` or a `call_grad`. Steps with one Bring go there too.
struct Invoke {
  static constexpr bool internal = true;
  Conversation pass = 0;
  detail::Instruction instruction;
  std::vector<detail::Array> inputs;
};

struct Computed {
  static constexpr bool internal = true;
  std::vector<detail::Slot> outputs;  ///< None if the whole request failed.
  detail::Fault first_fault;
};

/// To the engine. Answered by Expansions, the last of which ends in a Confirm.
struct Differentiate {
  static constexpr bool internal = true;
  Conversation pass = 0;
  Assignment assignment;
};

struct Expansion {
  static constexpr bool internal = true;
  Conversation pass = 0;
  Steps steps;
};

/// To the engine: a Settle whose turn has come.
struct Decision {
  static constexpr bool internal = true;
  Settle settle;
};

/// To a driver's gate: steps wait to be sent.
struct Nudge {
  static constexpr bool internal = true;
};

}  // namespace weft::actors
