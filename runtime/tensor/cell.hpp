#pragma once

// What a Tensor is made of.

#include <atomic>
#include <memory>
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
  /// Frees it on its node.
  ~Value();

  Array array;  ///< Has memory only at home.
  Place place;
  Id id;                    ///< On its node, or in its recording.
  std::uint64_t recording;  ///< The serial number of its Recorder, or 0.
};

using ValueRef = std::shared_ptr<const Value>;

/// A value that a node is about to hold, under a new id.
ValueRef remote_value(const Spec& spec, const Place& place);

struct Function;
struct DetachedCall;
/// The parameters behind the cuts in a tensor's ancestry, in the order they were made. May be null.
using Cuts = std::shared_ptr<const std::vector<DetachedCall>>;

struct Returned;
/// The values in a tensor's ancestry that left the graph and came back, and that should have
/// carried a gradient whatever other paths do. May be null.
using ReturnedValues = std::shared_ptr<const std::vector<Returned>>;

/// How a tensor came about, as far as backward cares. With a producer, the cuts are in there.
struct History {
  std::shared_ptr<Function> producer;
  std::size_t output = 0;
  Cuts cuts;
  ReturnedValues returned;
};

struct GradientUse;
struct Owner;

/// What a parameter or buffer has that other tensors lack.
struct Leaf {
  enum class Role : std::uint8_t { parameter, frozen, buffer };

  std::string name;
  Role role = Role::buffer;
  Id serial = 0;
  SourceRef declared;
  std::shared_ptr<const Owner> owner;  ///< The outermost module that holds it, if any.
  std::uint32_t depth_in_layer = 0;    ///< That of the module that holds it, as in a Source.
  /// It stands for weights that a node keeps to itself, and has no gradient of its own.
  bool stands_in = false;
  std::shared_ptr<Cell> gradient;    ///< Guarded by gradient_mutex(), as is the next.
  std::vector<Id> optimizers;        ///< Those that hold it.
  std::atomic<Id> changed_at = 0;    ///< When it was last changed in place.
  std::atomic<Id> skipped_at = 0;    ///< When a step last found it with no gradient.
  std::atomic<Id> pending_at = 0;    ///< When a pass left it to a live result, if one has.
  std::atomic<Id> overdue_at = 0;    ///< When a pass stopped waiting for a live result to reach it.
  std::atomic<Id> reached_at = 0;    ///< When a pass last gave it a gradient.
  std::atomic<unsigned> logged = 0;  ///< A bit for each Cause that has been logged.
  std::atomic<bool> queried = false;       ///< It has been an input of weft::grad.
  std::atomic<bool> unregistered = false;  ///< Its module ran inside one that does not hold it.
  /// What `skipped_at` was when an op last took it, outside NoGrad.
  std::atomic<Id> skipped_before_call_at = 0;
};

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

/// A copy of a value at another place. Waits if that is home.
ValueRef move_value(const ValueRef& value, const Place& to);

}  // namespace weft::detail
