#include "tests/autograd/oracle/program.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <sstream>
#include <utility>
#include <weft/ops.hpp>

#include "runtime/autograd/gradient_state.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::test {

using namespace std::chrono_literals;

Program::Program(std::uint64_t seed, Coverage& coverage)
    : coverage_(coverage), values_(seed), cluster_(values_.next(), coverage) {
  outer_handler_ = set_log_handler([this](LogLevel level, std::string_view line) {
    if (level == LogLevel::error || has(line, "refused a message")) errors_ += line;
    if (has(line, "relaying")) {
      for (const char* why : {"no direct transfers", "was refused", "did not meet in time"}) {
        if (has(line, why)) count(fmt::format("relay: {}", why));
      }
    } else if (level == LogLevel::warning && !is_at_home_ && has(line, "param_")) {
      warnings_ += fmt::format("{}\n", line);
    }
  });
}

Program::~Program() {
  set_log_handler(outer_handler_);
}

void Program::run(const Statement& statement) {
  statement_ = statement;
  dice_ = Dice(statement.seed);
  ops_in_statement_ = 0;
  record_.thread = statement.thread;
  const detail::Override usage(detail::UsageLog::current(), threads_.at(statement.thread));
  cluster_.attempt([&] { (this->*statement.run)(); });
  if (values_.one_in(3)) cluster_.pass(values_.duration(100ms));
}

void Program::finish() {
  compare_values();
  check_log({});
  held_gradients_.clear();
  optimizers_.clear();
  modules_.clear();
  results_.clear();
  parameters_.clear();
  cluster_.check_the_end();
  require(errors_.empty(), "an error was logged", errors_);
}

void Program::add_nodes() {
  cluster_.add_nodes(dice_);
}

void Program::allow_faults() {
  allows_faults_ = true;
  record_.note("nodes and links may fail");
}

void Program::check_finite() {
  checks_finite_ = true;
  record_.note("passes run under CheckFinite");
}

void Program::add_parameter() {
  new_parameter();
}

void Program::add_module() {
  std::vector<Handle> own{new_parameter()};
  if (dice_.one_in(2)) own.push_back(new_parameter());
  modules_.push_back({std::make_shared<Block>(own), own, statement_.seed});
}

void Program::plan_a_fault() {
  if (allows_faults_) cluster_.plan_a_fault(values_, 500ms);
}

void Program::drop_result() {
  const Handle* result = pick(results_);
  if (result == nullptr) return;
  record_.note(fmt::format("drop t{}", result->step));
  results_.erase(results_.begin() + (result - results_.data()));
}

void Program::end_scope() {
  std::erase_if(results_, [&](const Handle& result) {
    if (!result.outlives_scope) record_.note(fmt::format("drop t{}", result.step));
    return !result.outlives_scope;
  });
}

// The twins took part in just the passes and steps that went through, so this also shows that the
// others changed nothing.
void Program::compare_values() {
  for (const Handle& p : parameters_) {
    const auto compare = [&](const std::string& what, const Tensor& placed, const Tensor& twin) {
      const auto values = peek(placed);
      require(values || cluster_.lost().contains(placed.place().node()),
              "a " + what + " is unreadable", p.placed.name());
      if (!values) return;
      require(equal(*values, twin), "a " + what + " is wrong", p.placed.name());
      count(what + " compared");
    };
    compare("parameter", p.placed, p.twin);
    const std::optional<Tensor> gradient = detail::gradient_of(p.placed);
    require(gradient.has_value() == gradients_.contains(p.step),
            "only one of two twins has a gradient", p.placed.name());
    if (!gradient) continue;
    require(gradient->place() == p.placed.place(), "a gradient is misplaced", p.placed.name());
    compare("gradient", *gradient, gradients_.at(p.step));
  }
}

Caller Program::next_line() {
  return Caller("graph", statement_.line + ops_in_statement_++);
}

Place Program::any_place() {
  return dice_.pick(cluster_.places());
}

Tensor Program::random_values() {
  std::vector<double> values(4);
  for (double& value : values) value = std::ldexp(double(values_.next() >> 11), -52) - 1;
  return tensor<double>(values, {2, 2});
}

Program::Handle Program::new_parameter() {
  const std::string name = fmt::format("param_{}_", record_.size());
  const Tensor values = random_values();
  const Place place = any_place();
  const Kind kind = dice_.one_in(8) ? Kind::frozen : Kind::parameter;
  const Caller at = next_line();
  Handle made{parameter(name, values.to(place), at), parameter("twin", values),
              record_.add({kind, name, place.node(), at.line}), dice_.next()};
  made.placed.set_requires_grad(kind == Kind::parameter);
  made.twin.set_requires_grad(kind == Kind::parameter);
  return parameters_.emplace_back(std::move(made));
}

Program::Handle& Program::parameter_at(Index step) {
  return *std::ranges::find(parameters_, step, &Handle::step);
}

// Recent results are the likeliest, which makes paths long.
Program::Handle Program::any_matrix() {
  const bool may_be_spent = dice_.one_in(8);
  const auto suits = [&](const Handle& x) {
    return !is_scalar(x) && (may_be_spent || !record_.needs_dropped_values(x.step));
  };
  const Handle* weight = pick(parameters_);
  const Handle* result = pick(results_, suits);
  const std::size_t choice = dice_.below(4);
  if (result != nullptr && choice == 1) return *result;
  if (result != nullptr && choice > 1)
    return *std::ranges::find_if(results_ | std::views::reverse, suits);
  return weight != nullptr ? *weight : new_parameter();
}

std::optional<Program::Handle> Program::last_result(bool scalar) {
  for (const Handle& result : results_ | std::views::reverse) {
    if (is_scalar(result) == scalar) return result;
  }
  return std::nullopt;
}

void Program::keep(Handle result) {
  std::erase_if(results_, [&](const Handle& old) {
    if (old.variable == statement_.seed) record_.note(fmt::format("drop t{}", old.step));
    return old.variable == statement_.seed;
  });
  record_.note(fmt::format("keep t{}", result.step));
  result.variable = statement_.seed;
  result.outlives_scope = statement_.outlives_scope;
  results_.push_back(std::move(result));
}

std::optional<std::vector<double>> Program::peek(const Tensor& tensor) {
  const detail::Untracked untracked;
  std::optional<std::vector<double>> values;
  const auto read = [&] { values = detail::snapshot(tensor).values<double>(); };
  // The first wait may bring up some other op's failure.
  if (!cluster_.attempt(read)) cluster_.attempt(read);
  return values;
}

bool Program::equal(const std::vector<double>& values, const Tensor& twin) {
  return std::ranges::equal(values, *peek(twin), [](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b));
  });
}

void Program::check_log(const std::vector<MissingGradient>& missing) {
  const std::string warnings = std::exchange(warnings_, {});
  Names news;
  for (const MissingGradient& fault : missing) {
    if (logged_.emplace(fault.name, fault.cause, fault.op == "step").second) {
      news.insert(fault.name);
    }
  }
  check_listed(warnings, news);
}

// Each line counts its parameters, and names them all unless they are many.
void Program::check_listed(const std::string& text, const Names& expected) const {
  std::size_t counted = 0;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    counted += std::stoul(line.substr(line.rfind(' ', line.find(" parameter") - 1)));
  }
  require(counted == expected.size(), "the wrong number of parameters is listed", text);
  for (const Handle& p : parameters_) {
    const std::string name = p.placed.name();
    require(has(text, name) == expected.contains(name) ||
                (expected.contains(name) && has(text, " more")),
            "the wrong parameters are listed", name + "\n" + text);
  }
}

}  // namespace weft::test
