#pragma once

// Giving tensors new values so that a failure leaves the old ones, at home and on nodes.

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>
#include <weft/tensor.hpp>

#include "runtime/tensor/network.hpp"

namespace weft::detail {

/// The places that skipped one optimiser step because of a failure. A place is added when its error
/// is thrown. Thread-safe.
class SkippedPlaces {
 public:
  void add(const std::string& place) {
    const std::scoped_lock lock(mutex_);
    places_.insert(place);
  }

  bool contains(const Place& place) const {
    const std::scoped_lock lock(mutex_);
    return !places_.empty() && places_.contains(to_string(place));
  }

 private:
  mutable std::mutex mutex_;
  std::set<std::string> places_;
};

/// An all-or-nothing update of several tensors. Nothing changes before commit(), so an error thrown
/// while the new values are computed changes no tensor. A node computes asynchronously, so each
/// node decides for itself: its tensors all take their new values, or all keep their old ones and
/// the next wait throws the failure.
class AtomicUpdate {
 public:
  explicit AtomicUpdate(Caller at = Caller()) : at_(at) {}

  /// As Tensor::assign, with its checks and conversions.
  void assign(const Tensor& target, const Operand& value);
  /// Replaces only the value, without telling autograd. `value` must have the target's type, shape
  /// and place.
  void replace(const Tensor& target, const Tensor& value);
  /// Adds a condition: if `value` has failed, its node keeps all the old values.
  void require(const Tensor& value) { conditions_.push_back(value); }

  /// Applies the update, without waiting. A lost node causes an error only at the next use of its
  /// tensors.
  void commit() { apply({}); }
  /// commit() for an optimiser step. If a node skips the step, its error says which nodes stepped.
  void commit_step(std::shared_ptr<SkippedPlaces> skipped);

 private:
  struct Change {
    Tensor target;
    Tensor value;
    bool is_assignment = false;
  };

  void apply(const std::optional<OptimizerStep>& step);

  Caller at_;
  std::vector<Change> changes_;
  std::vector<Tensor> conditions_;
};

/// Waits until the values on nodes are computed, with one wait for each place, and throws if any
/// has failed. An update that changes a type or a place must call this first, since a node cannot
/// roll such an update back.
void await_values(const std::vector<Tensor>& values, Caller at);

/// Waits like await_values(), but returns whether a value has failed instead of throwing its error.
bool any_has_failed(const std::vector<Tensor>& values, Caller at);

}  // namespace weft::detail
