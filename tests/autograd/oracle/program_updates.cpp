// The statements that change parameters and their gradients, and the checks of optimisers' steps.

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>
#include <weft/ops.hpp>

#include "runtime/autograd/observers.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/autograd/oracle/program.hpp"

namespace weft::test {
namespace {

const std::vector<optim::Options> rules{optim::SGDOptions{.lr = 0.01},
                                        optim::SGDOptions{.lr = 0.01, .momentum = 0.9},
                                        optim::AdamOptions{.lr = 0.1}};

/// Collects what steps report while it lives.
class StepReport {
 public:
  StepReport()
      : outer_(detail::step_watcher.exchange([](const auto& missing) { faults = missing; })) {
    faults.clear();
  }
  StepReport(const StepReport&) = delete;
  StepReport& operator=(const StepReport&) = delete;
  ~StepReport() { detail::step_watcher = outer_; }

  static inline std::vector<MissingGradient> faults;

 private:
  detail::StepWatcher outer_;
};

std::string step_entry(std::string_view name, Cause cause, int line) {
  return fmt::format("{} {}, line {}", name, to_string(cause), line);
}

/// The nodes that an error names between two phrases.
Names names_between(const std::string& error, const std::string& before, const std::string& after) {
  Names nodes;
  const std::size_t start = error.find(before);
  if (start == std::string::npos) return nodes;
  const std::string list = error.substr(start, error.find(after, start) - start);
  for (const char* node : {"alice", "bob", "carol", "dave", "home"}) {
    if (has(list, node)) nodes.insert(node);
  }
  return nodes;
}

}  // namespace

void Program::add_optimizer() {
  const optim::Options& options = dice_.pick(rules);
  // Mostly those that no other optimiser has, and often all of them.
  const bool may_share = dice_.one_in(4);
  const bool leaves_some_out = !dice_.one_in(3);
  std::vector<Tensor> placed;
  std::map<Index, optim::Optimizer> twins;
  Indices steps;
  for (const Handle& p : parameters_) {
    const auto holds = [&](const Optimizer& other) { return other.twins.contains(p.step); };
    if (!may_share && std::ranges::any_of(optimizers_, holds)) continue;
    if (leaves_some_out && Dice(statement_.seed ^ p.variable).one_in(3)) continue;
    placed.push_back(p.placed);
    twins.try_emplace(p.step, std::vector{p.twin}, options);
    steps.insert(p.step);
  }
  if (steps.empty()) return;
  const std::size_t id = ++optimizers_made_;
  optimizers_.push_back({{placed, options}, std::move(twins), id, statement_.seed});
  record_.optimizers[id] = steps;
  record_.note(fmt::format("optimiser {} of {}", id, steps));
}

void Program::drop_optimizer() {
  const Optimizer* optimizer = pick(optimizers_);
  if (optimizer == nullptr) return;
  record_.note(fmt::format("drop optimiser {}", optimizer->id));
  record_.optimizers.erase(optimizer->id);
  optimizers_.erase(optimizers_.begin() + (optimizer - optimizers_.data()));
}

void Program::step() {
  Optimizer* optimizer = pick(optimizers_);
  if (optimizer != nullptr && start_step(*optimizer)) follow_step(*optimizer, {});
}

void Program::step_all() {
  for (Optimizer& optimizer : optimizers_) {
    if (start_step(optimizer)) follow_step(optimizer, {});
  }
}

void Program::fail_to_step() {
  Optimizer* optimizer = pick(optimizers_);
  if (optimizer == nullptr) return;
  const auto steps = [&](const Handle& x) {
    return optimizer->twins.contains(x.step) && gradients_.contains(x.step);
  };
  const auto steps_on_a_node = [&](const Handle& x) {
    return steps(x) && !x.placed.place().is_home();
  };
  const Handle* first = pick(parameters_, steps_on_a_node);
  const Handle* second = pick(parameters_, steps_on_a_node);
  if (first == nullptr) return;
  cluster_.sync_all();

  Names must_fail;
  Tensor filler;
  if (dice_.one_in(2)) {
    const std::size_t room = values_.below(4000);
    record_.note(fmt::format("leave {} bytes on {}", room, first->placed.place().node()));
    filler = cluster_.fill_quota(first->placed.place(), room);
  } else {
    for (const Handle* p : {first, second}) {
      if (!must_fail.insert(p->placed.place().node()).second) continue;
      cluster_.attempt([&] {
        Tensor gradient = *p->placed.grad();
        record_.add(Act::read_gradient, p->step);
        gradient *= failing_values(gradient.place());
        record_.add(Act::change_gradient, p->step);
      });
    }
  }
  const bool has_started = start_step(*optimizer);
  const std::string errors = cluster_.sync_all();
  record_.note("  " + errors);
  cluster_.release(std::move(filler));
  if (!has_started) return;

  const Names failed = names_between(errors, "changed nothing on ", ", and ");
  if (!cluster_.has_had_faults()) {
    require(must_fail.empty() ? failed.size() <= 1 : failed == must_fail,
            "the error has the wrong nodes as failed", errors);
    Names others;
    for (const Handle& p : parameters_) {
      if (steps(p) && !failed.contains(p.placed.place().node()))
        others.insert(p.placed.place().node());
    }
    require(failed.empty() || names_between(errors.substr(errors.find("changed nothing on ")),
                                            ", and ", " stepped") == others,
            "the error has the wrong nodes as stepped", errors);
    if (!failed.empty() && !others.empty()) count("step failed: other nodes stepped");
    require(cluster_.sync_all().empty() || cluster_.has_had_faults(), "an error is thrown twice",
            errors);
  }
  if (!failed.empty())
    count(must_fail.empty() ? "step failed: no memory" : "step failed: a bad index");
  follow_step(*optimizer, failed);
}

bool Program::start_step(Optimizer& optimizer) {
  const Caller at = next_line();
  record_.note(fmt::format("step optimiser {}, line {}", optimizer.id, at.line));
  Names expected;
  bool must_throw = false;
  for (const auto& [parameter, twin] : optimizer.twins) {
    const StepVerdict verdict = judge_step(record_, optimizer.id, parameter);
    if (verdict.cause) expected.insert(step_entry(record_[parameter].op, *verdict.cause, at.line));
    must_throw |= verdict.throws;
    count((verdict.cause ? "alarm at a step: " : "silence at a step: ") + verdict.rule);
  }
  if (allows_faults_ && values_.one_in(8))
    cluster_.plan_a_fault(values_, std::chrono::milliseconds(20));

  std::string error;
  {
    const StepReport report;
    try {
      optimizer.placed.step(at);
    } catch (const Error& thrown) {
      error = thrown.what();
      record_.note("  " + error);
    }
  }
  const std::vector<MissingGradient> faults = std::exchange(StepReport::faults, {});
  Names reported;
  for (const MissingGradient& fault : faults) {
    reported.insert(step_entry(fault.name, fault.cause, fault.location.line));
  }
  require(reported == expected, "a step's report is wrong",
          fmt::format("it has {}, and should have {}", reported, expected));
  require(has(error, "zero_grad") == must_throw, "a step is wrongly refused, or not refused",
          error);
  check_log(must_throw ? std::vector<MissingGradient>() : faults);
  if (error.empty()) return true;
  require(must_throw || (cluster_.is_founded(error) && has(error, "no node stepped")),
          "a step's error is wrong", error);
  count(must_throw ? "step refused: strict" : "step refused: a node was lost");
  return false;
}

void Program::follow_step(Optimizer& optimizer, const Names& failed_nodes) {
  for (auto& [parameter, twin_optimizer] : optimizer.twins) {
    Handle& p = parameter_at(parameter);
    if (!gradients_.contains(parameter)) {
      record_.add(Act::step_without_gradient, parameter, optimizer.id);
      continue;
    }
    if (failed_nodes.contains(p.placed.place().node())) {
      renew_twin(p);
      record_.add(Act::step_that_failed, parameter, optimizer.id);
      record_.add(Act::change, parameter);
      continue;
    }
    at_home([&] {
      p.twin.backward(gradients_.at(parameter));
      twin_optimizer.step();
      p.twin.zero_grad();
    });
    record_.add(Act::step_with_gradient, parameter, optimizer.id);
    record_.add(Act::change, parameter);
  }
  count("step");
}

// Backward sums the gradients of each value of a parameter apart, which decides the last bit.
void Program::renew_twin(Handle& parameter) {
  const NoGrad no_grad;
  at_home([&] { parameter.twin *= 1; });
}

void Program::forget_gradient(Index parameter) {
  gradients_.erase(parameter);
  record_.add(Act::zero_grad, parameter);
}

void Program::zero_grad() {
  Handle* p = pick(parameters_);
  if (p == nullptr) return;
  p->placed.zero_grad();
  forget_gradient(p->step);
}

void Program::zero_all() {
  for (Optimizer& optimizer : optimizers_) {
    optimizer.placed.zero_grad();
    for (const auto& [parameter, twin] : optimizer.twins) forget_gradient(parameter);
  }
}

void Program::change_parameter() {
  Handle* p = pick(parameters_);
  if (p == nullptr) return;
  const NoGrad no_grad;
  p->placed *= 0.5;
  at_home([&] { p->twin *= 0.5; });
  record_.add(Act::change, p->step);
  count("parameter changed in place");
}

Tensor Program::failing_values(const Place& node) {
  const Caller at = next_line();
  const Tensor bad_index = tensor<std::int64_t>({9, 0}).to(node);
  Tensor values = index_select(ones({2, 2}, DType::float64, node), 0, bad_index, at);
  cluster_.expect_failure({.node = node.node(), .line = at.line}, true);
  record_.note(
      fmt::format("an op fails on {}, line {}, and its result goes into:", node.node(), at.line));
  return values;
}

void Program::fail_to_change_parameter() {
  Handle* p = pick(parameters_, [](const Handle& x) { return !x.placed.place().is_home(); });
  if (p == nullptr) return;
  const NoGrad no_grad;
  p->placed += failing_values(p->placed.place());
  renew_twin(*p);
  record_.add(Act::change, p->step);
  require(!cluster_.sync_all().empty(), "a failure in place was not thrown");
  count("failure in place: a parameter kept its value");
}

void Program::load_module() {
  Module* module = pick(modules_);
  if (module == nullptr) return;
  Weights weights;
  for (const Handle& p : module->parameters) weights[p.placed.name()] = random_values();
  module->block->load_state_dict(weights);
  const NoGrad no_grad;
  for (Handle& p : module->parameters) {
    at_home([&] { p.twin.assign(weights.at(p.placed.name())); });
    record_.add(Act::change, p.step);
  }
}

void Program::move_module() {
  // A move that a broken link interrupts would lose the weights.
  const Module* module = allows_faults_ ? nullptr : pick(modules_);
  if (module == nullptr) return;
  const Place place = any_place();
  module->block->to(place);
  for (const Handle& p : module->parameters) record_.move_parameter(p.step, place.node());
}

void Program::touch_gradient() {
  const Handle* p = pick(parameters_, [&](const Handle& x) { return gradients_.contains(x.step); });
  if (p == nullptr) return;
  Tensor& twin = gradients_.at(p->step);
  const std::size_t choice = dice_.below(6);
  if (choice == 0) {
    optim::clip_grad_value({p->placed}, 0.5);
    twin = minimum(maximum(twin, -0.5), 0.5);
    return record_.add(Act::clip_gradient, p->step);
  }
  if (choice == 1 && held_gradients_.erase(p->step) > 0) {
    return record_.add(Act::release_gradient, p->step);
  }
  Tensor gradient = *p->placed.grad();
  record_.add(Act::read_gradient, p->step);
  if (choice <= 2) {
    held_gradients_[p->step] = gradient;
    record_.add(Act::hold_gradient, p->step);
  } else if (choice <= 4) {
    gradient *= 0.5;
    twin = twin * 0.5;
    record_.add(Act::change_gradient, p->step);
  }
}

}  // namespace weft::test
