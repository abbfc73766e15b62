#include "actors/job/config/optimizer.hpp"

#include <fmt/format.h>

#include <array>

namespace weft::job {
namespace {

optim::Options read_sgd(const Setting& table) {
  const Setting keys = table.with_keys({"type", "lr", "momentum", "weight_decay", "nesterov"});
  optim::SGDOptions sgd;
  if (const auto lr = keys.find("lr")) sgd.lr = lr->number(0);
  if (const auto momentum = keys.find("momentum")) sgd.momentum = momentum->number(0, 1);
  if (const auto decay = keys.find("weight_decay")) sgd.weight_decay = decay->number(0);
  if (const auto nesterov = keys.find("nesterov")) {
    sgd.nesterov = nesterov->boolean();
    if (sgd.nesterov && sgd.momentum == 0) nesterov->fail("needs a momentum above 0");
  }
  return sgd;
}

double read_beta(const Setting& beta) {
  const double value = beta.number(0);
  if (value >= 1) beta.fail(fmt::format("must be below 1, not {}", value));
  return value;
}

template <class Adam>
optim::Options read_adam(const Setting& table) {
  const Setting keys = table.with_keys({"type", "lr", "betas", "eps", "weight_decay"});
  Adam adam;
  if (const auto lr = keys.find("lr")) adam.lr = lr->number(0);
  if (const auto eps = keys.find("eps")) adam.eps = eps->number(0);
  if (const auto decay = keys.find("weight_decay")) adam.weight_decay = decay->number(0);
  if (const auto betas = keys.find("betas")) {
    const std::vector<Setting> both = betas->list();
    if (both.size() != 2) betas->fail("must be two numbers, such as [0.9, 0.999]");
    adam.beta1 = read_beta(both[0]);
    adam.beta2 = read_beta(both[1]);
  }
  return adam;
}

struct OptimizerType {
  std::string_view name;
  optim::Options (*read)(const Setting& table);
};

constexpr std::array optimizer_types{
    OptimizerType{"sgd", read_sgd},
    OptimizerType{"adam", read_adam<optim::AdamOptions>},
    OptimizerType{"adamw", read_adam<optim::AdamWOptions>},
};

optim::LrSchedule read_lr_schedule(const Setting& table, std::int64_t rounds) {
  const std::vector<std::string_view> types{"constant", "step", "cosine"};
  const std::string_view type = types[table["type"].choice(types)];
  std::vector<std::string_view> known{"type", "warmup", "warmup_start"};
  if (type == "step") known.insert(known.end(), {"every", "gamma"});
  if (type == "cosine") known.insert(known.end(), {"length", "min_lr"});
  const Setting keys = table.with_keys(known);

  optim::LrSchedule schedule;
  if (const auto warmup = keys.find("warmup")) schedule.warmup = warmup->number(0);
  if (const auto start = keys.find("warmup_start")) schedule.warmup_start = start->number(0, 1);
  if (type == "step") {
    optim::StepDecay step{keys["every"].positive_number()};
    if (const auto gamma = keys.find("gamma")) step.gamma = gamma->number(0, 1);
    schedule.decay = step;
  } else if (type == "cosine") {
    optim::CosineDecay cosine{static_cast<double>(rounds) - schedule.warmup};
    if (const auto length = keys.find("length")) cosine.length = length->positive_number();
    if (const auto least = keys.find("min_lr")) cosine.min_lr = least->number(0);
    if (cosine.length <= 0) keys["warmup"].fail("leaves no round for the cosine");
    schedule.decay = cosine;
  }
  return schedule;
}

}  // namespace

optim::Options read_optimizer(const Setting& table) {
  return table["type"].choose(optimizer_types).read(table);
}

void read_optimization(const Setting& train, std::int64_t rounds, TrainingConfig& config) {
  config.optimizer = read_optimizer(train["optimizer"]);
  if (const auto norm = train.find("clip_norm")) config.clipping.norm = norm->positive_number();
  if (const auto value = train.find("clip_value")) config.clipping.value = value->positive_number();
  if (const auto table = train.find("lr_schedule")) {
    config.lr_schedule = read_lr_schedule(*table, rounds);
  }
}

}  // namespace weft::job
