// FedAvg, and the strategies that build on its mean of the updates.

#include <cmath>
#include <utility>
#include <weft/ops.hpp>
#include <weft/strategy.hpp>

#include "runtime/base/range_checks.hpp"
#include "runtime/federated/average_updates.hpp"

namespace weft {
namespace {

using namespace detail;

/// Returns `weights[name]`. A missing entry is created with `like`'s shape, filled with `initial`.
Tensor& entry(Weights& weights, const std::string& name, const Tensor& like, double initial = 0) {
  const auto found = weights.find(name);
  if (found != weights.end()) return found->second;
  return weights.emplace(name, full(like.shape(), initial, like.dtype())).first->second;
}

void add_to(Weights& sums, const std::string& name, const Tensor& term) {
  Tensor& sum = entry(sums, name, term);
  sum = sum + term;
}

}  // namespace

void FedAvg::begin(const Start& start) {
  start_ = start;
  average_ = std::make_shared<Average>(WeightLayout::of(start.model));
}

void FedAvg::add(const Contribution& update) {
  if (!average_) throw Error(name() + ": no round has begun");
  average_->add(WeightLayout::of(start_.model).flatten(update.weights), update.rows);
}

Weights FedAvg::finish() {
  if (!average_) throw Error(name() + ": no round has begun");
  Weights next = WeightLayout::of(start_.model).name(std::exchange(average_, {})->result());
  for (const std::string& name : start_.parameters) {
    next.at(name) = step(name, start_.model.at(name), next.at(name));
  }
  start_ = {};
  return next;
}

Tensor FedAvg::step(const std::string& /*name*/, const Tensor& /*current*/, const Tensor& mean) {
  return mean;
}

FedProx::FedProx(double mu) : mu_(not_negative(mu, "fedprox: mu")) {}

FedAvgM::FedAvgM(double lr, double momentum)
    : lr_(positive(lr, "fedavgm: lr")), momentum_(below_one(momentum, "fedavgm: momentum")) {}

Tensor FedAvgM::step(const std::string& name, const Tensor& current, const Tensor& mean) {
  Tensor& velocity = entry(state, "velocity/" + name, current);
  velocity = velocity * momentum_ + (current - mean);
  return current - velocity * lr_;
}

DiLoCo::DiLoCo(double lr, double momentum)
    : lr_(positive(lr, "diloco: lr")), momentum_(below_one(momentum, "diloco: momentum")) {}

Tensor DiLoCo::step(const std::string& name, const Tensor& current, const Tensor& mean) {
  const Tensor gradient = current - mean;
  Tensor& velocity = entry(state, "velocity/" + name, current);
  velocity = velocity * momentum_ + gradient;
  return current - (gradient + velocity * momentum_) * lr_;
}

FedAdam::FedAdam(const AdaptiveOptions& options)
    : options_{positive(options.lr, "lr"), below_one(options.beta1, "beta1"),
               below_one(options.beta2, "beta2"), positive(options.tau, "tau")} {}

Tensor FedAdam::step(const std::string& name, const Tensor& current, const Tensor& mean) {
  const auto [lr, beta1, beta2, tau] = options_;
  const Tensor change = mean - current;
  Tensor& first = entry(state, "first/" + name, current);
  Tensor& second = entry(state, "second/" + name, current, tau * tau);
  first = first * beta1 + change * (1 - beta1);
  second = second_moment(second, change * change, beta2);
  return current + first / (sqrt(second) + tau) * lr;
}

Tensor FedAdam::second_moment(const Tensor& last, const Tensor& square, double beta2) const {
  return last * beta2 + square * (1 - beta2);
}

Tensor FedYogi::second_moment(const Tensor& last, const Tensor& square, double beta2) const {
  return last - square * sign(last - square) * (1 - beta2);
}

Scaffold::Scaffold(double lr) : lr_(positive(lr, "scaffold: lr")) {}

// The state is the sum of the sites' control variates, not their mean, so that sites can join late.
void Scaffold::begin(const Start& start) {
  FedAvg::begin(start);
  controls_.clear();
  changes_.clear();
  count_ = 0;
  for (const std::string& name : start.parameters) {
    controls_.emplace(name, entry(state, "controls/" + name, start.model.at(name)) / start.sites);
  }
}

// A site's new variate follows from its update, so the site need not send it.
void Scaffold::add(const Contribution& update) {
  FedAvg::add(update);
  for (const auto& [name, control] : controls_) {
    const Tensor change = update.weights.at(name) - start().model.at(name);
    add_to(changes_, name, change);
    if (update.rate_sum > 0) add_to(state, "controls/" + name, -control - change / update.rate_sum);
  }
  ++count_;
}

Tensor Scaffold::step(const std::string& name, const Tensor& current, const Tensor& /*mean*/) {
  return current + changes_.at(name) * (lr_ / static_cast<double>(count_));
}

FedBuff::FedBuff(std::int64_t buffer, double lr)
    : buffer_(count_from(1, buffer, "fedbuff: buffer")), lr_(positive(lr, "fedbuff: lr")) {}

void FedBuff::begin(const Start& start) {
  FedAvg::begin(start);
  changes_.clear();
  count_ = 0;
}

void FedBuff::add(const Contribution& update) {
  FedAvg::add(update);
  const double discount = 1 / std::sqrt(1 + static_cast<double>(update.staleness));
  for (const std::string& name : start().parameters) {
    add_to(changes_, name, (update.weights.at(name) - start().model.at(name)) * discount);
  }
  ++count_;
}

Tensor FedBuff::step(const std::string& name, const Tensor& current, const Tensor& /*mean*/) {
  return current + changes_.at(name) * (lr_ / static_cast<double>(count_));
}

}  // namespace weft
