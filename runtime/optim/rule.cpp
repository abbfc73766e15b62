#include "runtime/optim/rule.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <weft/ops.hpp>

#include "runtime/base/range_checks.hpp"

namespace weft::detail {
namespace {

using optim::SGDOptions;

void check(const SGDOptions& sgd) {
  not_negative(sgd.lr, "SGD: lr");
  not_negative(sgd.momentum, "SGD: momentum");
  not_negative(sgd.weight_decay, "SGD: weight_decay");
  if (sgd.nesterov && sgd.momentum == 0) throw Error("SGD: nesterov needs a momentum above 0");
}

template <class Adam>
void check(const Adam& adam) {
  not_negative(adam.lr, "Adam: lr");
  below_one(adam.beta1, "Adam: beta1");
  below_one(adam.beta2, "Adam: beta2");
  not_negative(adam.eps, "Adam: eps");
  not_negative(adam.weight_decay, "Adam: weight_decay");
}

/// The update to subtract from the parameter.
Tensor descent(const SGDOptions& sgd, const Tensor& gradient, std::vector<Tensor>& state,
               const Tensor& lr, const Tensor& /*step*/) {
  Tensor direction = gradient;
  if (sgd.momentum != 0) {
    Tensor& velocity = state.at(0);
    velocity = velocity * sgd.momentum + gradient;
    direction = sgd.nesterov ? velocity * sgd.momentum + gradient : velocity;
  }
  return direction * lr.to(gradient.dtype());
}

template <class Adam>
Tensor descent(const Adam& adam, const Tensor& gradient, std::vector<Tensor>& state,
               const Tensor& lr, const Tensor& step) {
  Tensor& mean = state.at(0);
  Tensor& square = state.at(1);
  mean = mean * adam.beta1;
  mean = mean + gradient * (1 - adam.beta1);
  square = square * adam.beta2;
  square = square + gradient * (1 - adam.beta2) * gradient;

  // Both bias corrections are folded into scalars, which saves two passes over the tensors.
  const Tensor first = 1 - pow(adam.beta1, step);
  const Tensor second = sqrt(1 - pow(adam.beta2, step));
  const Tensor rate = (lr * second / first).to(gradient.dtype());
  const Tensor eps = (adam.eps * second).to(gradient.dtype());
  return mean / (sqrt(square) + eps) * rate;
}

/// One scalar tensor for each place, so that only scalars are sent between places.
using ByPlace = std::vector<Tensor>;

ByPlace::iterator find_at(ByPlace& numbers, const Place& place) {
  return std::ranges::find(numbers, place, &Tensor::place);
}

Tensor clip_norm(double max_norm, std::vector<Tensor>& gradients) {
  ByPlace numbers;
  for (const Tensor& gradient : gradients) {
    const Tensor squares = sum(gradient * gradient).to(DType::float64);
    if (const auto own = find_at(numbers, squares.place()); own != numbers.end()) {
      *own = *own + squares;
    } else {
      numbers.push_back(squares);
    }
  }
  Tensor total = numbers[0];
  for (std::size_t i = 1; i < numbers.size(); ++i) total = total + numbers[i].to(total.place());
  const Tensor norm = sqrt(total);
  const Tensor scale = minimum(max_norm / (norm + clip_norm_epsilon), 1);
  for (Tensor& number : numbers) number = scale.to(number.place());
  for (Tensor& gradient : gradients) {
    gradient = gradient * find_at(numbers, gradient.place())->to(gradient.dtype());
  }
  return norm.to(gradients[0].dtype());
}

}  // namespace

void check_options(const optim::Options& options) {
  std::visit([](const auto& own) { check(own); }, options);
}

void check_options(const optim::Clipping& clipping) {
  if (clipping.norm) positive(*clipping.norm, "clipping: the norm");
  if (clipping.value) positive(*clipping.value, "clipping: the value");
}

void check_options(const optim::LrSchedule& schedule) {
  not_negative(schedule.warmup, "schedule: warmup");
  proportion(schedule.warmup_start, "schedule: warmup_start");
  if (const auto* step = std::get_if<optim::StepDecay>(&schedule.decay)) {
    positive(step->every, "schedule: every");
    proportion(step->gamma, "schedule: gamma");
  } else if (const auto* cosine = std::get_if<optim::CosineDecay>(&schedule.decay)) {
    positive(cosine->length, "schedule: length");
    not_negative(cosine->min_lr, "schedule: min_lr");
  }
}

double learning_rate(const optim::Options& options) {
  return std::visit([](const auto& own) { return own.lr; }, options);
}

std::size_t state_count(const optim::Options& options) {
  return state_names(options).size();
}

std::vector<std::string_view> state_names(const optim::Options& options) {
  const auto* sgd = std::get_if<SGDOptions>(&options);
  if (sgd == nullptr) return {"mean", "square"};
  if (sgd->momentum != 0) return {"velocity"};
  return {};
}

bool counts_steps(const optim::Options& options) {
  return !std::holds_alternative<SGDOptions>(options);
}

Tensor apply_rule(const optim::Options& options, const Tensor& parameter, const Tensor& gradient,
                  std::vector<Tensor>& state, const Tensor& lr, const Tensor& step) {
  return std::visit(
      [&]<class Own>(const Own& own) {
        if (std::same_as<Own, optim::AdamWOptions>) {
          const Tensor shrunk = parameter * (1 - lr * own.weight_decay).to(parameter.dtype());
          return shrunk - descent(own, gradient, state, lr, step);
        }
        const Tensor decayed =
            own.weight_decay == 0 ? gradient : parameter * own.weight_decay + gradient;
        return parameter - descent(own, decayed, state, lr, step);
      },
      options);
}

std::optional<Tensor> clip(const optim::Clipping& clipping, std::vector<Tensor>& gradients) {
  if (const auto limit = clipping.value) {
    for (Tensor& gradient : gradients) gradient = minimum(maximum(gradient, -*limit), *limit);
  }
  if (!clipping.norm || gradients.empty()) return {};
  return clip_norm(*clipping.norm, gradients);
}

}  // namespace weft::detail

double weft::optim::LrSchedule::at(double lr, double time) const {
  detail::check_options(*this);
  detail::not_negative(time, "schedule: the time");
  if (time < warmup) return lr * std::lerp(warmup_start, 1.0, time / warmup);
  time -= warmup;
  if (const auto* step = std::get_if<StepDecay>(&decay)) {
    return lr * std::pow(step->gamma, std::floor(time / step->every));
  }
  if (const auto* cosine = std::get_if<CosineDecay>(&decay)) {
    const double angle = std::numbers::pi * std::min(time / cosine->length, 1.0);
    return std::lerp(cosine->min_lr, lr, (1 + std::cos(angle)) / 2);
  }
  return lr;
}
