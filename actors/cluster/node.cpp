// What a driver does with one node: its places, what it publishes, and the models it serves.

#include <fmt/core.h>

#include <algorithm>
#include <weft/interceptor.hpp>
#include <weft/node.hpp>
#include <weft/ops.hpp>

#include "actors/cluster/runtime.hpp"
#include "actors/messages/dataset_parts.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"
#include "runtime/train/served_trainer.hpp"

namespace weft {
namespace {

using actors::Offer;

actors::Driver& driver_of(const Node& node) {
  return node.state()->runtime->driver();
}

/// Finds a published item by kind and name. Also returns its position among the items of that kind.
std::pair<Offer, std::int64_t> find_offer(const Node& node, Listing::Kind kind,
                                          const std::string& name) {
  const std::vector<Offer> offers = driver_of(node).describe(node).offers;
  std::int64_t position = 0;
  for (const Offer& offer : offers) {
    if (offer.listing.kind != kind) continue;
    if (offer.listing.name == name) return {offer, position};
    ++position;
  }
  throw Error(fmt::format("{}: {}", node.name(), describe_absence(offers, kind, name)));
}

const Port* find_part(const Offer& offer, std::string_view name) {
  const auto part = std::ranges::find(offer.listing.parts, name, &Port::name);
  return part != offer.listing.parts.end() ? &*part : nullptr;
}

const Port& part_of(const Node& node, const Offer& offer, std::string_view name) {
  if (const Port* part = find_part(offer, name)) return *part;
  throw Error(
      fmt::format(R"({} lists "{}" without its {})", node.name(), offer.listing.name, name));
}

}  // namespace

const std::string& Node::name() const {
  return state_->name();
}

Node::operator Place() const {
  return {state_, cpu()};
}

Place Node::cuda(int index) const {
  Place place(state_, weft::cuda(index));
  const std::scoped_lock lock(state_->mutex);
  if (state_->devices.contains(place.device())) return place;
  try {
    driver_of(*this).probe(place);
  } catch (const Error& error) {
    throw Error(
        fmt::format("{} has no {} to offer: {}", name(), to_string(place.device()), error.what()));
  }
  state_->devices.insert(place.device());
  return place;
}

Place Node::default_place() const {
  return {state_, parse_device(driver_of(*this).describe(*this).device)};
}

std::vector<Listing> Node::list() const {
  std::vector<Listing> listings;
  for (Offer& offer : driver_of(*this).describe(*this).offers) {
    listings.push_back(std::move(offer.listing));
  }
  return listings;
}

Tensor Node::tensor(const std::string& name) const {
  const Offer offer = find_offer(*this, Listing::Kind::tensor, name).first;
  return driver_of(*this).open(*this, name, part_of(*this, offer, "value"));
}

Dataset Node::dataset(const std::string& name) const {
  const Offer offer = find_offer(*this, Listing::Kind::dataset, name).first;
  if (!offer.released) {
    throw Error(fmt::format(R"({} releases only updates of "{}"; to open its rows, they must be )"
                            R"(arrays, with release = "activations" or "anything")",
                            this->name(), name));
  }
  const auto open = [&](const std::string& kind) {
    NamedTensors tensors;
    for (const Port& part : offer.listing.parts) {
      if (const auto own = actors::tensor_of_part(kind, part.name)) {
        tensors.emplace(*own, driver_of(*this).open(*this, name, part));
      }
    }
    return tensors;
  };
  const NamedTensors features = open("features");
  if (features.empty()) {
    throw Error(fmt::format(R"({} lists "{}" without its features)", this->name(), name));
  }
  return Dataset(features, open("labels"));
}

void Node::sync() const {
  driver_of(*this).sync_node(*this, false);
}

Holdings Node::holdings() const {
  sync();
  return driver_of(*this).describe(*this).holdings;
}

struct RemoteModule::Model {
  Place place;
  std::string title;
  std::int64_t number = 0;
  std::vector<Port> inputs;
  Port output;
  bool trains = false;
  bool passes_gradient = false;
  std::optional<Plan> plan;  ///< Set if the driver uploaded the plan.
  Tensor handle;             ///< Refers to the uploaded plan on the node.
};

RemoteModule::RemoteModule(const Node& node, const std::string& name) {
  const auto [offer, number] = find_offer(node, Listing::Kind::model, name);
  std::vector<Port> inputs{part_of(node, offer, "input")};
  if (const Port* labels = find_part(offer, "labels")) inputs.push_back(*labels);
  model_ = std::make_shared<const Model>(Model{node, fmt::format("the model \"{}\"", name), number,
                                               std::move(inputs), part_of(node, offer, "output"),
                                               offer.trains, offer.passes_gradient});
  const detail::Untracked untracked;
  weights_ = add_parameter("weights", zeros({0}, DType::float32, node));
  weights_.set_requires_grad(offer.trains);
  detail::Leaf& leaf = *weights_.cell()->leaf;
  leaf.name = name + ".weights";
  leaf.is_placeholder = true;
}

RemoteModule::RemoteModule(const Node& node, const Plan& plan) {
  const detail::Untracked untracked;
  auto trainer = detail::ServedTrainer::with_caller_parameters(plan, cpu());
  model_ = std::make_shared<const Model>(Model{
      node, "the plan", actors::uploaded_plan, plan.inputs(), plan.outputs()[0], trainer.trains(),
      trainer.passes_gradient(), plan, driver_of(node).upload_plan(node, plan)});
  const Weights values = plan.weights();
  std::vector<Tensor> parameters;
  for (const auto& entry : plan.data().weights) {
    if (entry.role == detail::Leaf::Role::parameter) parameters.push_back(values.at(entry.name));
  }
  weights_ = detail::flatten_and_concat(parameters).to(node);
  if (model_->trains) weights_ = add_parameter("weights", weights_);
}

Tensor RemoteModule::operator()(const Tensor& x, const Tensor& labels, Caller at) {
  const Scope scope(*this, at);
  return call({x, labels});
}

Plan RemoteModule::plan() const {
  if (!model_->plan) {
    throw Error(fmt::format("{} keeps {} to itself", model_->place.node(), model_->title));
  }
  Weights weights = detail::parameters_in(detail::wrap(detail::fetch(weights_)), *model_->plan);
  weights.merge(model_->plan->weights());
  return model_->plan->with_weights(weights);
}

Tensor RemoteModule::forward(const Tensor& x) {
  return call({x});
}

Tensor RemoteModule::call(const std::vector<Tensor>& inputs) {
  const Model& model = *model_;
  const auto refuse = [&](const std::string& wanted, const std::string& given) {
    detail::fail(
        fmt::format("{} on {} takes {}, not {}", model.title, model.place.node(), wanted, given),
        Caller());
  };
  if (inputs.size() != model.inputs.size()) {
    refuse(inputs.size() == 1 ? "2 inputs" : "1 input", std::to_string(inputs.size()));
  }
  detail::Lengths lengths;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    detail::bind_lengths(model.inputs[i].shape, inputs[i].shape(), lengths);
  }
  lengths.try_emplace(detail::batch_name, 1);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, shape, dtype] = model.inputs[i];
    if (detail::spec_of(inputs[i]) == detail::Spec{dtype, detail::substitute(shape, lengths)})
      continue;
    refuse(to_string(detail::Spec{dtype, shape}), to_string(detail::spec_of(inputs[i])));
  }

  // If the plan gives an input no gradient, detach that input, so that the gradient report names
  // the place where the gradient stops.
  const auto to_node = [&](const Tensor& x, bool passes_gradient) {
    const Tensor moved = x.to(model.place);
    return !passes_gradient && moved.requires_grad() ? detach(moved) : moved;
  };
  const bool learns = model.trains && is_training();
  std::vector<Tensor> operands{to_node(inputs[0], model.passes_gradient)};
  if (model.plan) {
    operands.insert(operands.end(), {to_node(weights_, learns), model.handle});
  } else {
    if (weights_.requires_grad() != learns) weights_.set_requires_grad(learns);
    operands.push_back(weights_);
  }
  if (inputs.size() == 2) operands.push_back(to_node(inputs[1], false));
  const bool keeps =
      detail::context().recording && (operands[0].requires_grad() || operands[1].requires_grad());
  return dispatch({Op::call,
                   std::move(operands),
                   {model.number, std::int64_t{is_training()}, std::int64_t{keeps},
                    model.output.dtype, detail::substitute(model.output.shape, lengths)}})[0];
}

}  // namespace weft
