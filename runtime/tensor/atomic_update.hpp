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

/// The places that have skipped one step of an optimiser. A place is added when the error is
/// thrown. Thread-safe.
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

/// New values for some tensors. Nothing changes before commit(), so an error that is thrown while
/// they are computed changes none. A node computes later, so it decides by itself: its tensors all
/// take their new values, or all keep their old ones, and the next wait throws the failure.
class AtomicUpdate {
 public:
  explicit AtomicUpdate(Caller at = Caller()) : at_(at) {}

  /// As Tensor::assign, with its checks and conversions.
  void assign(const Tensor& target, const Operand& value);
  /// Only the value changes, and autograd is not told. It has the target's type, shape and place.
  void replace(const Tensor& target, const Tensor& value);
  /// The node of `value` also keeps its old values if `value` has failed.
  void require(const Tensor& value) { conditions_.push_back(value); }

  /// Neither waits. A node that is lost is no error here, but at the next use of its tensors.
  void commit() { apply({}); }
  /// As an optimiser's step: the error of a node that skips it says which nodes have stepped.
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

/// Waits once for each place on a node where any of the values is, and throws if one has failed. An
/// update that changes a type or a place needs this, since a node cannot take that back.
void await_values(const std::vector<Tensor>& values, Caller at);

/// The same waits, but says whether one has failed, and throws no failure.
bool any_has_failed(const std::vector<Tensor>& values, Caller at);

}  // namespace weft::detail
