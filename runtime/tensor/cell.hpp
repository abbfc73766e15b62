#pragma once

// The internals of a Tensor: a handle to a Cell, which holds a Value and its autograd History.

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <weft/tensor.hpp>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// An immutable value somewhere: computed at home, held by a node, or a symbol in a recording.
struct Value {
  Value(Array contents, Place where, Id number = 0, std::uint64_t recorder = 0)
      : array(std::move(contents)), place(std::move(where)), id(number), recording(recorder) {}
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;
  /// Releases the value on its node, if it is remote.
  ~Value();

  Array array;  ///< Has memory only at home.
  Place place;
  Id id;                    ///< On its node, or in its recording.
  std::uint64_t recording;  ///< The serial number of its Recorder, or 0.
};

using ValueRef = std::shared_ptr<const Value>;

/// Reserves a new id for a value that a node is about to compute or receive.
ValueRef remote_value(const Spec& spec, const Place& place);

struct Function;
struct DetachedCall;
/// The parameter uses that a tensor depends on only through a cut, ordered by when the parameters
/// were created. May be null. A cut is anything that stops gradients: detach, NoGrad, a
/// non-differentiable op, or a read such as item().
using Cuts = std::shared_ptr<const std::vector<DetachedCall>>;

struct Returned;
/// The values in a tensor's ancestry that were read out of the graph and then used in it again, as
/// in `loss + penalty.item()`. They are reported even if another path reaches their parameters. May
/// be null.
using ReturnedValues = std::shared_ptr<const std::vector<Returned>>;

/// A tensor's autograd history. `producer` is PyTorch's grad_fn. If there is a producer, the cuts
/// are stored in it, and not here.
struct History {
  std::shared_ptr<Function> producer;
  std::size_t output = 0;
  Cuts cuts;
  ReturnedValues returned;
};

struct GradientUse;
struct Owner;
struct PassState;

/// The state that only parameters and buffers have. The `_at` members are logical timestamps from
/// next_id(), or 0 if unset.
struct Leaf {
  enum class Role : std::uint8_t { parameter, frozen, buffer };
  /// A pass of backward_async that is in flight or has failed. See passes_in_flight.hpp.
  struct PassLink {
    std::shared_ptr<PassState> pass;
    bool adds_gradient = false;
  };

  std::string name;
  Role role = Role::buffer;
  Id serial = 0;
  SourceRef declared;
  std::shared_ptr<const Owner> owner;  ///< The outermost module that holds it, if any.
  std::uint32_t depth_in_layer = 0;    ///< Source::depth_in_layer of the module that holds it.
  /// Whether this is a placeholder for a served model's weights, which stay on their node. A
  /// placeholder has no gradient of its own.
  bool is_placeholder = false;
  std::shared_ptr<Cell> gradient;          ///< Guarded by gradient_mutex(), as is `optimizers`.
  std::vector<Id> optimizers;              ///< The ids of the optimisers that hold it.
  std::atomic<Id> changed_at = 0;          ///< When it was last changed in place.
  std::atomic<Id> skipped_at = 0;          ///< When a step last found it with no gradient.
  std::atomic<Id> pending_at = 0;          ///< When a pass marked it as pending. See LiveResults.
  std::atomic<Id> overdue_at = 0;          ///< When a pass stopped accepting it as pending.
  std::atomic<Id> reached_at = 0;          ///< When a pass last gave it a gradient.
  std::atomic<unsigned> logged = 0;        ///< A bit for each Cause that has been logged.
  std::atomic<bool> queried = false;       ///< It has been an input of weft::grad.
  std::atomic<bool> unregistered = false;  ///< Its module ran inside one that does not hold it.
  /// The value of `skipped_at` when an op last used the parameter outside NoGrad.
  std::atomic<Id> skipped_before_call_at = 0;
  std::vector<PassLink> passes;
  /// Where Module::to would have moved it, had its node not been lost.
  std::optional<Place> restore_to;
};

/// The state that all copies of a Tensor handle share. An in-place op replaces `value`.
struct Cell {
  ValueRef value;
  History history;
  std::unique_ptr<Leaf> leaf;
  std::shared_ptr<GradientUse> gradient_use;  ///< Set if this cell holds a parameter's gradient.

  bool is_parameter() const { return leaf && leaf->role != Leaf::Role::buffer; }
  bool is_trainable() const { return leaf && leaf->role == Leaf::Role::parameter; }
};

/// The parameters and buffers of a module.
struct ModuleWeights {
  std::vector<std::weak_ptr<Cell>> cells;
};

/// A tensor with no name and no history.
Tensor handle_to(ValueRef value);

/// The back end of a device at home.
kernels::Backend& home_backend(Device device);

/// Whether the place's node is known to be lost.
bool is_lost(const Place& place);
/// Throws if the entry `name` of a state dict is on a lost node.
void require_not_lost(const std::string& name, const Tensor& entry);

/// Copies a value to another place. Waits if the destination is home.
ValueRef move_value(const ValueRef& value, const Place& to);

}  // namespace weft::detail
