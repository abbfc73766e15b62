#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "actors/driver/dispatcher.hpp"

namespace weft::actors {

/// Implements the tensor runtime's Network interface for the nodes of one cluster. Every Place that
/// it is given must point to a RemoteHost of this driver. Thread-safe.
class Driver final : public detail::Network {
 public:
  /// Starts the router's front actor. `environment` must outlive the driver, and the driver must
  /// outlive the router's actors.
  Driver(std::shared_ptr<Router> router, Environment& environment, DriverTimeouts timeouts);

  void run(const Place& place, detail::Instruction instruction) override;
  void put(const Place& place, Id id, detail::Array array) override;
  void move(const Place& from, Id source, const detail::Spec& spec, const Place& to,
            Id copy) override;
  void commit(std::vector<std::pair<Place, detail::Instruction>> commits,
              const std::optional<detail::OptimizerStep>& step) override;
  void release(const Place& place, Id id) noexcept override;
  detail::Array get(const Place& place, Id id, const detail::Spec& spec) override;
  bool has_failed(const Place& place, Id id) override;
  bool is_lost(const Place& place) override;
  void drop_failures_of_lost_nodes() override;
  std::unique_ptr<detail::Pass> start(std::vector<std::pair<Place, detail::Share>> shares,
                                      const std::vector<detail::Crossing>& crossings) override;

  /// A handle to one part of something that the node publishes.
  Tensor open(const Place& place, const std::string& name, const Port& part);
  /// Uploads a plan to a node. Returns a handle to it, for use as an input of the `call` op.
  Tensor upload_plan(const Place& node, const Plan& plan);
  /// Asks a node what it publishes, and waits for the answer.
  Catalogue describe(const Place& node);
  /// Waits for one device's stream, and throws a failure that it has not reported yet.
  void sync(const Place& place);
  /// Throws if the node cannot open the device, and then leaves nothing behind.
  void probe(const Place& place);
  /// Like sync(), for all the node's streams or, with `busy`, those with work since the last time.
  void sync_node(const Place& node, bool busy);
  /// Call it before the driver ends. Waits up to 10 seconds for served models to take the optimiser
  /// steps for this driver's backward passes.
  void await_served_steps();

  Dispatcher& dispatcher() { return dispatcher_; }

 private:
  class Pass;

  /// Throws if large tensors are over a node's limits, which are fetched on first use. `largest` is
  /// the size of the largest tensor, and `total` that of all.
  void check_fits(const Place& place, std::size_t largest, std::size_t total);
  void queue(const Place& place, Step step, std::size_t bytes = 0);
  detail::Slot read(const Place& place, Id value, std::size_t bytes = 0);
  /// Call it before throwing an error from a node. Has the streams forget the error, and returns it
  /// with the outcome of any unconfirmed optimiser steps added.
  std::string acknowledge(Dispatcher::Lock& lock, const std::string& error, Time deadline);

  std::shared_ptr<Router> router_;
  Environment& environment_;
  Dispatcher dispatcher_;
  /// Each node's limits for a tensor and for a driver. Under the dispatcher's lock.
  std::map<Peer, std::pair<std::uint64_t, std::uint64_t>> limits_;
  StepLog steps_;  ///< Under the dispatcher's lock, as is `serving_`.
  /// The streams on which a backward pass has gone through a served model.
  std::set<StreamKey> serving_;
  /// The streams that a tensor has been moved to from a node. Under the dispatcher's lock.
  std::map<StreamKey, std::weak_ptr<detail::Host>> receivers_;
};

}  // namespace weft::actors
