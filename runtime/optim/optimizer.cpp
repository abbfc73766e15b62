#include <fmt/core.h>

#include <unordered_set>
#include <utility>
#include <weft/ops.hpp>
#include <weft/optim.hpp>

#include "runtime/autograd/gradients.hpp"
#include "runtime/core/access.hpp"
#include "runtime/core/frame.hpp"
#include "runtime/core/text.hpp"
#include "runtime/optim/rule.hpp"

namespace weft::optim {
namespace {

/// A parameter, and what the optimiser remembers of it.
struct Slot {
  Tensor parameter;
  std::vector<Tensor> state;  ///< Empty until the first step.
  std::int64_t steps = 0;
};

void update(Slot& slot, const Tensor& gradient, const Options& options) {
  const Tensor value = detail::snapshot(slot.parameter);
  const Place place = value.place();

  // The slot changes only once everything has succeeded.
  std::vector<Tensor> state = slot.state;
  for (Tensor& part : state) part = part.to(place).to(value.dtype());
  while (state.size() < detail::state_count(options)) state.push_back(zeros_like(value));

  const Tensor lr = full({}, detail::learning_rate(options), DType::float64, place);
  const Tensor step = full({}, slot.steps + 1, DType::float64, place);
  slot.parameter.assign(
      detail::apply_rule(options, value, detail::snapshot(gradient), state, lr, step));
  slot.state = std::move(state);
  ++slot.steps;
}

std::optional<Tensor> clip_in_place(const std::vector<Tensor>& parameters, const Clipping& clipping,
                                    Caller at) {
  const detail::Frame frame(at);
  const detail::Untracked untracked;
  detail::check_options(clipping);
  std::vector<Tensor> gradients;
  std::unordered_set<const detail::Cell*> seen;
  for (const Tensor& parameter : parameters) {
    const std::optional<Tensor> gradient = detail::gradient_of(parameter);
    if (gradient && seen.insert(parameter.cell().get()).second) gradients.push_back(*gradient);
  }
  std::vector<Tensor> clipped = gradients;
  std::optional<Tensor> norm = detail::clip(clipping, clipped);
  for (std::size_t i = 0; i < gradients.size(); ++i) gradients[i].assign(clipped[i]);
  return norm;
}

}  // namespace

struct Optimizer::State {
  Options options;
  std::vector<Slot> slots;
  std::optional<detail::Steps> steps;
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
  for (Slot& slot : state_->slots) {
    if (const std::optional<Tensor> gradient = detail::gradient_of(slot.parameter)) {
      const detail::Untracked untracked;
      update(slot, *gradient, state_->options);
    }
  }
  state_->steps->done(at);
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

Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm, Caller at) {
  const std::optional<Tensor> norm = clip_in_place(parameters, {.norm = max_norm}, at);
  return norm ? *norm : zeros({}, DType::float32, {}, at);
}

void clip_grad_value(const std::vector<Tensor>& parameters, double limit, Caller at) {
  clip_in_place(parameters, {.value = limit}, at);
}

}  // namespace weft::optim
