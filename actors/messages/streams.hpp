#pragma once

// The messages for remote tensors and backward passes. A driver sends each device of a node one
// stream of steps (commands), which run in order. Each driver numbers its own values and transfers,
// and no other driver can refer to them.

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

/// The path of a transfer: `via_driver`, `within_node`, or the ticket of a direct route (see
/// Introduce).
using Route = std::uint64_t;
inline constexpr Route via_driver = 0;
inline constexpr Route within_node = 1;

// Steps.

/// Frees values. Unknown ids are ignored.
struct Free {
  static constexpr std::size_t max_values = 1024;
  std::vector<Id> values;
};

/// Stores a tensor, or a fault, as the value with this id.
struct Put {
  Id value = 0;
  detail::Slot slot;
};

/// Binds a value id to one part of a published tensor or dataset.
struct Open {
  Id value = 0;
  std::string name;
  std::string part;
};

/// Sends a value, and always produces exactly one Transfer. For value 0 the Transfer is empty, and
/// only shows that the stream has reached this step.
struct Send {
  Id value = 0;
  Id transfer = 0;
  Route route = via_driver;
  /// Set if the driver waits for the transfer. A failure that has not been reported yet is then
  /// sent in place of the value.
  bool reports = false;
};

/// Blocks the stream until the transfer has arrived, or its route has closed.
struct Receive {
  Id value = 0;
  Id transfer = 0;
  Route route = via_driver;
  detail::Spec spec;
};

/// A placeholder for the steps that the autograd engine generates from a backward pass's
/// Assignment.
struct Await {
  Conversation pass = 0;
};

/// The last of the steps generated for a backward pass. Answered by Staged.
struct Confirm {
  Conversation pass = 0;
};

/// Tells the served models that a backward pass went through to take an optimiser step if `commit`,
/// or else to drop the pass's gradients.
struct Settle {
  Conversation pass = 0;
  bool commit = false;
};

/// Uploads a plan. `value` becomes an empty tensor that refers to the plan, and is an input of each
/// `call` whose model number is `uploaded_plan`.
struct Bring {
  Id value = 0;
  Plan plan;  ///< Without the values of its parameters, which each call takes as an input.
  std::uint64_t seed = 0;  ///< For the plan's random numbers.
};
inline constexpr std::int64_t uploaded_plan = -1;

/// The driver has thrown an error, so the stream need not report a failure that the error names.
struct Acknowledge {
  std::string error;
  /// If not 0, the stream answers with Acknowledged, and stops skipping optimiser steps.
  Id request = 0;
};

using Step = std::variant<detail::Instruction, Free, Put, Open, Send, Receive, Await, Confirm,
                          Settle, Bring, Acknowledge>;

/// Appends a Free, or adds to the one that is last.
void append_free(std::vector<Step>& steps, Id value);

// Messages.

/// A batch of steps for one device's stream. No answer.
struct Steps {
  static constexpr std::size_t max_steps = 8192;
  Device device;
  std::vector<Step> list;
};

/// Carries a value, or the fault that took its place. It is not queued behind a stream's steps.
struct Transfer {
  static constexpr std::size_t max_audience = 1024;

  Route route = via_driver;
  Id transfer = 0;
  detail::Slot slot;
  /// If set, the only drivers and nodes to which the receiver may pass the value.
  std::optional<std::vector<std::string>> audience;
};

/// The answer to an Acknowledge. The stream has skipped every optimiser step from `first_skipped`
/// up to the Acknowledge, or none if `first_skipped` is 0.
struct Acknowledged {
  Id request = 0;
  Id first_skipped = 0;
  detail::Fault cause;
};

/// Gives a place its share of a backward pass. The message's conversation identifies the pass.
struct Assignment {
  /// One end of a gradient's transfer between two places.
  struct Edge {
    Id transfer = 0;
    Route route = via_driver;
  };
  static constexpr std::size_t max_edges = std::size_t{1} << 19;

  Device device;
  /// From encode_share(). It travels as a tensor, so it may be large, and only the autograd engine
  /// decodes it.
  detail::Array share;
  std::vector<Edge> sends;
  std::vector<Edge> receives;
};

detail::Array encode_share(detail::Share share);
/// Decodes and validates a share.
detail::Share decode_share(const detail::Array& bytes);

/// A place has computed its gradients and holds them until the pass commits, or has failed with
/// `fault`.
struct Staged {
  detail::Fault fault;
};

// Messages between the actors of a node. The tensor store gives each stream a conversation for
// them.

/// To a worker: runs the program in the message's Attachments. The inputs are in the memory of the
/// worker's device. Answered by Computed, as are Copy and Invoke.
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

/// To the autograd engine: runs a `call` or a `call_grad`. The engine also receives each Bring, as
/// a Steps with that one step.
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

/// To the autograd engine: turns an Assignment into steps. Answered by Expansions, the last of
/// which ends in a Confirm.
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

/// To the autograd engine: a Settle that its stream has reached.
struct Decision {
  static constexpr bool internal = true;
  Settle settle;
};

/// Wakes an actor. It tells a driver's front actor that steps wait to be sent, and makes other
/// actors start, or check their state.
struct Nudge {
  static constexpr bool internal = true;
};

}  // namespace weft::actors
