#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <weft/module.hpp>

#include "runtime/autograd/gradient_state.hpp"
#include "runtime/autograd/module_path.hpp"
#include "runtime/autograd/parameter_names.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/atomic_update.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"
#include "runtime/tensor/weight_layout.hpp"

namespace weft::nn {

using namespace detail;

namespace {

/// Tensors, each with a new value that may have another type or place.
using Changes = std::vector<std::pair<Tensor, Tensor>>;

/// Waits for all the values before it changes any tensor, so that an error changes none.
void replace_values(const Changes& changes, std::string_view caller, Caller at) {
  std::vector<Tensor> fresh;
  for (const auto& [tensor, value] : changes) {
    if (value.cell() != tensor.cell()) fresh.push_back(value);
  }
  try {
    await_values(fresh, at);
  } catch (const Error& error) {
    fail(fmt::format("{}: the module stays as it was: {}", caller, error.what()), at);
  }
  for (const auto& [tensor, value] : changes) tensor.cell()->value = value.cell()->value;
}

/// Converts tensors and their gradients, all or none.
template <class Convert>
void convert_tensors(const std::vector<Tensor>& tensors, const Convert& converted, Caller at) {
  const Untracked untracked;
  Changes changes;
  for (const Tensor& tensor : tensors) {
    changes.emplace_back(tensor, converted(tensor));
    if (const auto gradient = gradient_of(tensor))
      changes.emplace_back(*gradient, converted(*gradient));
  }
  replace_values(changes, "to", at);
}

/// The tensors whose nodes are lost. Clears the errors that their loss has caused on other nodes.
std::set<const Cell*> find_lost(const std::vector<Tensor>& tensors) {
  std::set<const Cell*> lost;
  std::set<Network*> networks;
  for (const Tensor& tensor : tensors) {
    if (!is_lost(tensor.place())) continue;
    lost.insert(tensor.cell().get());
    networks.insert(&tensor.place().host()->network());
  }
  for (Network* network : networks) network->drop_failures_of_lost_nodes();
  return lost;
}

/// Waits for each node that the tensors are about to leave. Another node may have noticed its
/// death, and told the program, before the driver has.
void notice_losses(const std::vector<Tensor>& tensors, const Place& destination, Caller at) {
  std::set<const Host*> asked{nullptr, destination.host().get()};
  for (const Tensor& tensor : tensors) {
    if (!asked.insert(tensor.place().host().get()).second) continue;
    try {
      any_has_failed({tensor}, at);
    } catch (const Error&) {
      if (!is_lost(tensor.place())) throw;
    }
  }
}

/// Loads values, and moves each tensor to `place` or else to its Leaf::restore_to, if it has one.
void load_and_move(const Changes& values, const std::optional<Place>& place, Caller at) {
  const Untracked untracked;
  std::vector<Tensor> tensors;
  for (const auto& [tensor, value] : values) tensors.push_back(tensor);
  if (place) notice_losses(tensors, *place, at);
  const std::set<const Cell*> lost = find_lost(tensors);
  Changes changes;
  for (const auto& [tensor, value] : values) {
    const Place to = place ? *place : tensor.cell()->leaf->restore_to.value_or(tensor.place());
    changes.emplace_back(tensor, value.to(to, at));
    const std::optional<Tensor> gradient = gradient_of(tensor);
    if (gradient && !lost.contains(tensor.cell().get())) {
      changes.emplace_back(*gradient, gradient->to(to, at));
    }
  }
  replace_values(changes, "load_state_dict", at);
  for (Tensor& tensor : tensors) {
    if (lost.contains(tensor.cell().get())) tensor.zero_grad();
    tensor.cell()->leaf->restore_to.reset();
    note_change(*tensor.cell());
  }
}

}  // namespace

struct Module::State {
  using Named = std::pair<std::string, Tensor>;

  explicit State(const Module& of_module) : module(of_module) {}

  const Module& module;
  std::vector<Named> tensors;
  /// The entries of `tensors` that were registered, and named, elsewhere first.
  std::set<std::string> tied;
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> children;
  /// The first module that added this one as a child. It determines `path`.
  State* parent = nullptr;
  std::string path;
  std::shared_ptr<Owner> owner = std::make_shared<Owner>();  ///< Shared with the outermost module.
  std::uint32_t depth_in_layer = 0;
  SourceRef made;  ///< The source line that constructed the module, if known.
  bool training = true;
  bool is_layer = false;
  std::optional<Source> declared;

  std::mutex weights_mutex;
  std::shared_ptr<const ModuleWeights> cached_weights;

  static std::string join(const std::string& prefix, const std::string& name) {
    return prefix.empty() ? name : prefix + "." + name;
  }

  /// Appends this module's tensors and those of its descendants. A tensor that modules share is
  /// listed once for each.
  void collect(const std::string& prefix, std::vector<Named>& all) const {
    for (const auto& [name, tensor] : tensors) all.emplace_back(join(prefix, name), tensor);
    for (const auto& [name, child] : children) child->state_->collect(join(prefix, name), all);
  }

  std::vector<Named> named() const {
    std::vector<Named> all;
    collect("", all);
    return all;
  }

  std::vector<Tensor> distinct() const {
    std::set<const Cell*> seen;
    std::vector<Tensor> all;
    for (const auto& [name, tensor] : named()) {
      if (seen.insert(tensor.cell().get()).second) all.push_back(tensor);
    }
    return all;
  }

  bool contains(const State& other) const {
    return this == &other || std::ranges::any_of(children, [&](const auto& child) {
             return child.second->state_->contains(other);
           });
  }

  /// Sets a tensor's full name and owner, and gives it this module's source line if it has none.
  void label(const std::string& name, const Tensor& tensor) const {
    Leaf& leaf = *tensor.cell()->leaf;
    leaf.name = join(path, name);
    leaf.owner = owner;
    leaf.depth_in_layer = depth_in_layer;
    if (made && leaf.declared->file.empty()) leaf.declared = made;
  }

  /// Inherits the path, the owner and, if this module has none, the source line from the parent.
  /// Then updates its tensors and children.
  void follow_parent(const std::string& own_name) {
    path = join(parent->path, own_name);
    owner = parent->owner;
    if (!made) made = parent->made;
    // The numbered children of a Sequential are the user's modules, and not a layer's internals.
    const bool is_inner = parent->is_layer && !is_index(own_name);
    depth_in_layer = is_inner || parent->depth_in_layer > 0 ? parent->depth_in_layer + 1 : 0;
    for (const auto& [name, tensor] : tensors) {
      if (!tied.contains(name)) label(name, tensor);
    }
    std::set<const Module*> seen;
    for (const auto& [name, child] : children) {
      if (child->state_->parent == this && seen.insert(child.get()).second) {
        child->state_->follow_parent(name);
      }
    }
  }

  /// Adds a parameter or buffer to this module. If another module holds it already, it keeps the
  /// name that it has there.
  Tensor register_tensor(const std::string& name, const Tensor& tensor, Caller at) {
    reserve_name(name, at);
    if (is_in_module(*tensor.cell()->leaf)) {
      tied.insert(name);
    } else {
      label(name, tensor);
    }
    return tensors.emplace_back(name, tensor).second;
  }

  /// Tells the Owner the outermost module's type and source line, for messages. This happens when
  /// the module is used, since a base class's constructor cannot know the derived type.
  void describe_to_owner(const SourceRef& call) const {
    if (owner->is_called()) return;
    const State* outermost = this;
    while (outermost->parent != nullptr) outermost = outermost->parent;
    if (outermost->owner == owner) owner->note(typeid(outermost->module), outermost->made, call);
  }

  void reserve_name(const std::string& name, Caller at) {
    const auto same = [&](const auto& entry) { return entry.first == name; };
    if (name.empty() || name.find('.') != std::string::npos) {
      fail(fmt::format("\"{}\" cannot name a part of a module: it is empty or has a dot", name),
           at);
    }
    if (std::ranges::any_of(tensors, same) || std::ranges::any_of(children, same)) {
      fail(fmt::format("the module already has a part named \"{}\"", name), at);
    }
    for (State* state = this; state != nullptr; state = state->parent)
      state->cached_weights.reset();
  }

  std::shared_ptr<const ModuleWeights> module_weights() {
    const std::scoped_lock lock(weights_mutex);
    if (!cached_weights) {
      ModuleWeights module_weights;
      for (const Tensor& tensor : distinct()) module_weights.cells.emplace_back(tensor.cell());
      cached_weights = std::make_shared<const ModuleWeights>(std::move(module_weights));
    }
    return cached_weights;
  }

  /// The tensors that have values of their own: all but a served model's placeholders.
  std::vector<Tensor> with_values() const {
    std::vector<Tensor> all = distinct();
    std::erase_if(all, [](const Tensor& tensor) { return tensor.cell()->leaf->is_placeholder; });
    return all;
  }

  /// Checks a state dict, and pairs each tensor with its new value, which is still at its own
  /// place.
  Changes fit(const Weights& weights) const {
    // A plan, and a file from safetensors' save_model, hold a tied tensor under one name only. A
    // plan uses the tensor's own name, which may come from a module outside this one.
    const std::vector<Named> all = named();
    Weights wanted = module.state_dict();
    Weights renamed = weights;
    std::set<const Cell*> given;
    for (const auto& [name, tensor] : all) {
      const Leaf& leaf = *tensor.cell()->leaf;
      const std::string& own = leaf.name;
      if (leaf.owner != owner && !renamed.contains(name) && !wanted.contains(own) &&
          renamed.contains(own)) {
        renamed.emplace(name, renamed.extract(own).mapped());
      }
      if (renamed.contains(name)) given.insert(tensor.cell().get());
    }
    for (const auto& [name, tensor] : all) {
      if (!renamed.contains(name) && given.contains(tensor.cell().get())) wanted.erase(name);
    }
    for (const auto& [name, value] : weights) require_not_lost(name, value);
    const Weights fitted = WeightLayout::of(wanted).fit(renamed);
    Changes changes;
    for (const auto& [name, tensor] : all) {
      if (fitted.contains(name)) changes.emplace_back(tensor, fitted.at(name));
    }
    return changes;
  }
};

Module::Module() : state_(std::make_unique<State>(*this)) {}

Module::~Module() {
  if (state_->parent == nullptr) state_->owner->is_destroyed = true;
  for (const auto& [name, child] : state_->children) {
    if (child->state_->parent == state_.get()) child->state_->parent = nullptr;
  }
}

Layer::Layer() {
  state_->is_layer = true;
}

Layer::Layer(Caller at) : Layer() {
  if (is_user_code(at)) state_->made = source_at(at);
}

Module::Scope::Scope(const Module& module, Caller at) {
  State& state = *module.state_;
  Source line = state.declared ? *state.declared : *source_at(at);
  const bool is_unregistered = line.model != 0 && line.model != state.owner->number();
  line.module = state.path;
  line.model = state.owner->number();
  line.depth_in_layer = state.depth_in_layer;
  const auto call = std::make_shared<const Source>(std::move(line));
  state.describe_to_owner(call);
  const auto module_weights = state.module_weights();
  if (is_unregistered) {
    for (const auto& weak : module_weights->cells) {
      if (const auto cell = weak.lock()) cell->leaf->unregistered = true;
    }
  }
  const Context& here = context();
  if (here.recorder != nullptr) {
    here.recorder->enter_module(*module_weights, at);
    for (const auto& [name, tensor] : state.named()) {
      const std::string full_name = State::join(state.path, name);
      if (full_name != tensor.name()) here.recorder->tie(full_name, tensor);
    }
  }
  if (here.recording && !here.untracked) UsageLog::current()->note_module(*module_weights, call);
  std::shared_ptr<const ModuleWeights> running =
      Frame::module_weights() ? Frame::module_weights() : module_weights;
  if (is_unregistered && running != module_weights) {
    ModuleWeights both = *running;
    both.cells.insert(both.cells.end(), module_weights->cells.begin(), module_weights->cells.end());
    running = std::make_shared<const ModuleWeights>(std::move(both));
  }
  frame_ = std::make_unique<Frame>(call, state.is_layer, std::move(running));
}

Module::Scope::~Scope() = default;

Tensor Module::operator()(const Tensor& x, Caller at) {
  const Scope scope(*this, at);
  return forward(x);
}

Tensor Module::forward(const Tensor& /*x*/) {
  fail("this module has no forward() that takes one tensor", Caller());
}

std::vector<Tensor> Module::parameters() const {
  state_->describe_to_owner(nullptr);
  std::vector<Tensor> all = state_->distinct();
  std::erase_if(all,
                [](const Tensor& t) { return !is_parameter(t) || t.cell()->leaf->is_placeholder; });
  return all;
}

std::vector<Tensor> Module::buffers() const {
  std::vector<Tensor> all = state_->distinct();
  std::erase_if(all, is_parameter);
  return all;
}

Weights Module::state_dict() const {
  Weights weights;
  for (const auto& [name, tensor] : state_->named()) {
    if (!tensor.cell()->leaf->is_placeholder) weights.emplace(name, snapshot(tensor));
  }
  return weights;
}

void Module::load_state_dict(const Weights& weights) {
  const Changes values = state_->fit(weights);
  bool restores = false;
  for (const auto& [tensor, value] : values) {
    const bool has_new_place = tensor.cell()->leaf->restore_to.has_value();
    restores |= has_new_place;
    if (has_new_place || !is_lost(tensor.place())) continue;
    fail(fmt::format("load_state_dict: {} was lost, and {} with it; give the module a new place, "
                     "with to() or as the second argument",
                     tensor.place().node(), tensor.name()),
         Caller());
  }
  if (restores) return load_and_move(values, {}, Caller());
  const Untracked untracked;
  AtomicUpdate update;
  for (const auto& [tensor, value] : values) update.assign(tensor, value.to(tensor.place()));
  update.commit();
}

void Module::load_state_dict(const Weights& weights, const Place& place, Caller at) {
  load_and_move(state_->fit(weights), place, at);
}

Module& Module::to(const Place& place, Caller at) {
  const std::vector<Tensor> all = state_->with_values();
  notice_losses(all, place, at);
  const std::set<const Cell*> lost = find_lost(all);
  std::vector<Tensor> living;
  std::vector<Tensor> to_restore;
  for (const Tensor& tensor : all) {
    (lost.contains(tensor.cell().get()) ? to_restore : living).push_back(tensor);
  }
  if (!to_restore.empty() && is_lost(place)) {
    fail(fmt::format("to: the module stays as it was: {} was lost", place.node()), at);
  }
  convert_tensors(living, [&](const Tensor& tensor) { return tensor.to(place, at); }, at);
  if (to_restore.empty()) return *this;
  for (const Tensor& tensor : to_restore) tensor.cell()->leaf->restore_to = place;
  log(LogLevel::warning,
      fmt::format("{} was lost, so {} of the module's tensors cannot be used until load_state_dict "
                  "restores them on {} ({})",
                  to_restore[0].place().node(), to_restore.size(), to_string(place),
                  to_string(*source_at(at))));
  return *this;
}

Module& Module::to(DType dtype, Caller at) {
  if (!is_floating(dtype)) {
    fail(fmt::format("a module's type must be a floating one, not {}", to_string(dtype)), at);
  }
  convert_tensors(
      state_->with_values(),
      [&](const Tensor& t) { return is_floating(t.dtype()) ? t.to(dtype, at) : t; }, at);
  return *this;
}

void Module::zero_grad() {
  for (Tensor& tensor : state_->distinct()) tensor.zero_grad();
}

void Module::train(bool on) {
  state_->training = on;
  for (const auto& [name, child] : state_->children) child->train(on);
}

bool Module::is_training() const {
  const Recorder* recorder = context().recorder;
  return recorder != nullptr ? recorder->traces_training().value_or(state_->training)
                             : state_->training;
}

void Module::declared_at(std::string file, int line) {
  // A Source holds no folders, since plans are sent to other machines.
  file.erase(0, file.rfind('/') + 1);
  state_->declared = Source{std::move(file), line};
}

Tensor Module::add_parameter(const std::string& name, const Tensor& value, Caller at) {
  if (is_parameter(value)) return state_->register_tensor(name, value, at);
  const auto make = is_half(value.dtype()) ? frozen_parameter : parameter;
  return state_->register_tensor(name, make(State::join(state_->path, name), value, at), at);
}

Tensor Module::add_buffer(const std::string& name, const Tensor& value, Caller at) {
  const bool is_buffer = value.cell()->leaf && !is_parameter(value);
  const Frame frame(at);
  return state_->register_tensor(name, is_buffer ? value : buffer(name, value), at);
}

Module& Module::add_module(const std::string& name, std::shared_ptr<Module> module, Caller at) {
  if (!module || module->state_->contains(*state_)) {
    fail(fmt::format("the module for \"{}\" is null, or contains the module that it is added to",
                     name),
         at);
  }
  state_->reserve_name(name, at);
  State& child = *module->state_;
  if (child.parent == nullptr) {
    child.parent = state_.get();
    if (!child.made && is_user_code(at)) child.made = source_at(at);
    child.follow_parent(name);
  }
  return *state_->children.emplace_back(name, std::move(module)).second;
}

}  // namespace weft::nn
