#pragma once

// A node as its driver sees it.

#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <vector>
#include <weft/autograd.hpp>
#include <weft/dataset.hpp>
#include <weft/module.hpp>
#include <weft/place.hpp>
#include <weft/training.hpp>

namespace weft {

namespace actors {
class NodeState;
}

/// Something that a node publishes.
struct Listing {
  enum class Kind : std::uint8_t { tensor = 0, dataset = 1, model = 2 };

  Kind kind = Kind::tensor;
  std::string name;
  std::vector<std::string> tags;
  /// A tensor has a "value". A dataset has "features", and may have "labels" and "ids"; its named
  /// tensors are listed as "features.NAME" and "labels.NAME". A model has an "input" and an
  /// "output", and may take "labels".
  std::vector<Port> parts;
};

/// What a node holds for all its drivers, apart from what its owner has published.
struct Holdings {
  std::uint64_t tensors = 0;
  std::uint64_t bytes = 0;

  friend bool operator==(const Holdings&, const Holdings&) = default;
};

/// A driver's handle to a node. Cheap to copy, and thread-safe. Once the node is lost or its
/// cluster is gone, whatever needs the node throws.
class Node {
 public:
  const std::string& name() const;

  /// The place of its CPU, so that `tensor.to(node)` and `module.to(node)` work.
  operator Place() const;
  /// The place of one of its GPUs. Waits the first time, and throws the node's reason if it cannot
  /// use that device.
  Place cuda(int index = 0) const;
  /// The place of the device that the node was started with: its SiteConfig::device or, for a
  /// launched node, the GPU of its local rank if its machine has GPUs. Waits.
  Place default_place() const;

  /// What the node publishes to this driver, by kind and then by name. Waits, as do tensor() and
  /// dataset().
  std::vector<Listing> list() const;
  /// A handle to a published tensor, which stays on the node. Changing it in place changes only
  /// what this handle shows.
  Tensor tensor(const std::string& name) const;
  /// A published dataset, whose rows stay on the node. Its owner must release more than updates.
  /// Under Release::activations they can be selected, converted, reshaped row by row and given to a
  /// RemoteModule. Any other op on them fails, as does reading or moving them.
  Dataset dataset(const std::string& name) const;

  /// Waits until the node has done all that was asked of it, and throws the first failure that has
  /// not been thrown yet.
  void sync() const;
  /// Calls sync(), and then returns what the node holds.
  Holdings holdings() const;

  /// Has the node train for one round, from `weights`, on the dataset that the config names.
  /// Returns at once, so many sites can work side by side. The future throws if the node refuses or
  /// fails.
  std::future<Update> train(const TrainingConfig& config, const Weights& weights,
                            const Round& round = {}) const;

  /// For Weft's own use.
  explicit Node(std::shared_ptr<actors::NodeState> state) : state_(std::move(state)) {}
  const std::shared_ptr<actors::NodeState>& state() const { return state_; }

 private:
  std::shared_ptr<actors::NodeState> state_;
};

/// A plan that runs on a node as one function, called like any module. The input is moved to the
/// node, the output stays there, and gradients flow through it. It is how a driver computes on rows
/// whose owner releases only activations.
class RemoteModule : public nn::Layer {
 public:
  /// Refers to a model that the node serves, whose layers and weights stay private. Waits. Throws,
  /// naming what the node does serve, if it has no such model.
  ///
  /// After each backward pass through a call in training mode, the site updates the weights itself.
  /// So the module has no parameters() here, to() does not move it, and a gradient report counts
  /// all its weights as one parameter.
  RemoteModule(const Node& node, const std::string& name);
  /// Uploads a plan from the driver to the node. The plan must have one output, and one input or an
  /// input and labels. Its parameters must be float32, and none of its buffers may change. To be
  /// given private rows it needs their owner's approval, unless it is a standard loss: see
  /// docs/split.md.
  ///
  /// The plan's parameters are flattened into one parameter on the node, "weights", for the
  /// driver's optimiser to step. They get a gradient only in training mode.
  RemoteModule(const Node& node, const Plan& plan);

  using Module::operator();
  /// For a plan that also takes labels, which get no gradient.
  Tensor operator()(const Tensor& x, const Tensor& labels, Caller at = Caller());

  /// The uploaded plan, with its current weights. Waits. Throws for a served model.
  Plan plan() const;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  struct Model;

  Tensor call(const std::vector<Tensor>& inputs);

  std::shared_ptr<const Model> model_;
  Tensor weights_;
};

}  // namespace weft
