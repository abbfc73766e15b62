#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <tuple>
#include <unordered_set>
#include <utility>
#include <weft/ops.hpp>
#include <weft/optim.hpp>

#include "runtime/autograd/gradient_state.hpp"
#include "runtime/autograd/passes_in_flight.hpp"
#include "runtime/optim/parameter_state.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/atomic_update.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::optim {
namespace {

using Slot = detail::OptimizedParameter;
/// Identifies a step count that slots share, and the place of their parameters.
using CountKey = std::tuple<const detail::Cell*, const detail::Host*, Device>;

/// All the tensors that the optimiser keeps for the parameter.
std::vector<Tensor> state_tensors(const Slot& slot) {
  std::vector<Tensor> tensors = slot.state;
  if (slot.steps.defined()) tensors.push_back(slot.steps);
  return tensors;
}

/// Resets the slots whose initial state could not be created, as when a node had no memory for the
/// zeros. Their next step is then a first step again.
void drop_failed_state(const std::vector<Slot*>& slots, Caller at) {
  std::vector<Slot*> doubtful;
  std::vector<Tensor> all;
  for (Slot* slot : slots) {
    if (slot->state.empty() || !slot->first_step) continue;
    if (!slot->first_step->contains(slot->state[0].place())) continue;
    doubtful.push_back(slot);
    std::ranges::copy(state_tensors(*slot), std::back_inserter(all));
  }
  const bool any_has_failed = detail::any_has_failed(all, at);
  for (Slot* slot : doubtful) {
    slot->first_step.reset();
    if (any_has_failed && detail::any_has_failed(state_tensors(*slot), at))
      *slot = {slot->parameter};
  }
}

/// Converts each slot's state to the place and type of its parameter. Waits only if either has
/// changed.
void follow_parameters(const std::vector<Slot*>& slots, Caller at) {
  std::vector<std::pair<Slot*, Slot>> changes;
  std::vector<Tensor> moved;
  std::map<CountKey, Tensor> counts;
  for (Slot* slot : slots) {
    const Place place = slot->parameter.place();
    const DType dtype = slot->parameter.dtype();
    const auto fits = [&](const Tensor& x) { return x.place() == place && x.dtype() == dtype; };
    const bool has_count = slot->steps.defined();
    if (std::ranges::all_of(slot->state, fits) && (!has_count || slot->steps.place() == place)) {
      continue;
    }
    for (const Tensor& part : state_tensors(*slot)) {
      if (!detail::is_lost(part.place())) continue;
      detail::fail(fmt::format("{} was lost, and the optimiser's state for {} with it; restore "
                               "that with the optimiser's load_state_dict",
                               part.place().node(), slot->parameter.name()),
                   at);
    }
    Slot& copy = changes.emplace_back(slot, *slot).second;
    for (Tensor& part : copy.state) part = part.to(place).to(dtype);
    if (has_count) {
      Tensor& shared = counts[{slot->steps.cell().get(), place.host().get(), place.device()}];
      if (!shared.defined()) shared = slot->steps.to(place);
      copy.steps = shared;
    }
    std::ranges::copy(state_tensors(copy), std::back_inserter(moved));
  }
  detail::await_values(moved, at);
  for (auto& [slot, copy] : changes) *slot = std::move(copy);
}

/// One optimiser step. add() computes the new value and state of each parameter, and commit()
/// applies them all at once.
class PendingStep {
 public:
  PendingStep(const Options& options, std::shared_ptr<detail::SkippedPlaces> skipped, Caller at)
      : options_(options), skipped_(std::move(skipped)), update_(at) {}

  void add(Slot& slot, const Tensor& gradient) {
    const Tensor value = detail::snapshot(slot.parameter);
    if (slot.state.empty()) {
      std::vector<Tensor> zeros(detail::state_count(options_));
      for (Tensor& part : zeros) part = zeros_like(value);
      slot.state = std::move(zeros);
      slot.first_step = skipped_;
    }
    std::vector<Tensor> state = slot.state;
    const Tensor lr = rate_at(value.place());
    const Tensor step = detail::counts_steps(options_) ? next_count(slot) : Tensor();
    update_.assign(slot.parameter, detail::apply_rule(options_, value, detail::snapshot(gradient),
                                                      state, lr, step));
    for (std::size_t i = 0; i < state.size(); ++i) update_.replace(slot.state[i], state[i]);
  }

  void commit() { update_.commit_step(skipped_); }

 private:
  /// A step count. Slots at one place that shared a count before this step also share the next
  /// count.
  struct Count {
    Tensor before;  ///< Undefined for a first step.
    Tensor shared;  ///< The handle that the slots keep. The commit gives it the value of `next`.
    Tensor next;
  };

  Tensor rate_at(const Place& place) {
    const auto known = std::ranges::find(rates_, place, &Tensor::place);
    if (known != rates_.end()) return *known;
    return rates_.emplace_back(full({}, detail::learning_rate(options_), DType::float64, place));
  }

  Tensor next_count(Slot& slot) {
    const Place place = slot.parameter.place();
    const detail::Cell* before = slot.steps.defined() ? slot.steps.cell().get() : nullptr;
    Count& count = counts_[{before, place.host().get(), place.device()}];
    if (!count.next.defined()) {
      count.before = slot.steps;
      // A new handle, since a slot that does not step must keep the old count.
      count.shared =
          before != nullptr ? detail::snapshot(slot.steps) : zeros({}, DType::float64, place);
      count.next = count.shared + 1;
      update_.replace(count.shared, count.next);
    }
    slot.steps = count.shared;
    return count.next;
  }

  const Options& options_;
  std::shared_ptr<detail::SkippedPlaces> skipped_;
  detail::AtomicUpdate update_;
  std::vector<Tensor> rates_;
  std::map<CountKey, Count> counts_;
};

std::optional<Tensor> clip_in_place(const std::vector<Tensor>& parameters, const Clipping& clipping,
                                    Caller at) {
  const detail::Frame frame(at);
  const detail::Untracked untracked;
  detail::check_options(clipping);
  detail::require_passes(parameters, "clipping", at);
  std::vector<Tensor> gradients;
  std::unordered_set<const detail::Cell*> seen;
  for (const Tensor& parameter : parameters) {
    const std::optional<Tensor> gradient = detail::gradient_of(parameter);
    if (gradient && seen.insert(parameter.cell().get()).second) gradients.push_back(*gradient);
  }
  std::vector<Tensor> clipped = gradients;
  std::optional<Tensor> norm = detail::clip(clipping, clipped);
  detail::AtomicUpdate update(at);
  for (std::size_t i = 0; i < gradients.size(); ++i) update.assign(gradients[i], clipped[i]);
  update.commit();
  return norm;
}

}  // namespace

struct Optimizer::State {
  Options options;
  std::vector<Slot> slots;
  std::optional<detail::OptimizerChecks> steps;
};

Optimizer::Optimizer(std::vector<Tensor> parameters, const Options& options)
    : state_(std::make_unique<State>(options)) {
  detail::check_options(options);
  std::unordered_set<const detail::Cell*> seen;
  for (const Tensor& parameter : parameters) {
    if (!detail::is_parameter(parameter)) {
      throw Error(fmt::format("optimiser: tensor {} of the list is not a parameter", seen.size()));
    }
    if (!seen.insert(parameter.cell().get()).second) {
      throw Error(fmt::format("optimiser: the parameter {} is given twice", parameter.name()));
    }
    state_->slots.push_back({parameter});
  }
  state_->steps.emplace(std::move(parameters));
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::step(Caller at) {
  const detail::Frame frame(at);
  state_->steps->check(at);

  std::vector<Slot*> slots;
  std::vector<Tensor> gradients;
  for (Slot& slot : state_->slots) {
    if (std::optional<Tensor> gradient = detail::gradient_of(slot.parameter)) {
      slots.push_back(&slot);
      gradients.push_back(std::move(*gradient));
    }
  }
  const auto skipped = std::make_shared<detail::SkippedPlaces>();
  try {
    const detail::Untracked untracked;
    drop_failed_state(slots, at);
    follow_parameters(slots, at);
    PendingStep step(state_->options, skipped, at);
    for (std::size_t i = 0; i < slots.size(); ++i) step.add(*slots[i], gradients[i]);
    step.commit();
  } catch (const Error& error) {
    throw Error(fmt::format("{}; no node stepped", error.what()));
  }
  state_->steps->done(skipped);
}

void Optimizer::zero_grad() {
  for (Slot& slot : state_->slots) slot.parameter.zero_grad();
}

double Optimizer::lr() const {
  return detail::learning_rate(state_->options);
}

void Optimizer::set_lr(double lr) {
  Options options = state_->options;
  std::visit([&](auto& own) { own.lr = lr; }, options);
  detail::check_options(options);
  state_->options = options;
}

Weights Optimizer::state_dict() const {
  const detail::Untracked untracked;
  std::vector<Slot*> slots;
  slots.reserve(state_->slots.size());
  for (Slot& slot : state_->slots) slots.push_back(&slot);
  drop_failed_state(slots, Caller());
  return detail::to_state_dict(state_->options, state_->slots);
}

void Optimizer::load_state_dict(const Weights& state, Caller at) {
  const detail::Untracked untracked;
  try {
    detail::LoadedOptimizer loaded = detail::from_state_dict(state, state_->options, state_->slots);
    state_->options = loaded.options;
    state_->slots = std::move(loaded.states);
  } catch (const Error& error) {
    detail::fail(fmt::format("the optimiser cannot load this state: {}", error.what()), at);
  }
}

Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm, Caller at) {
  const std::optional<Tensor> norm = clip_in_place(parameters, {.norm = max_norm}, at);
  return norm ? *norm : zeros({}, DType::float32, {}, at);
}

void clip_grad_value(const std::vector<Tensor>& parameters, double limit, Caller at) {
  clip_in_place(parameters, {.value = limit}, at);
}

}  // namespace weft::optim
