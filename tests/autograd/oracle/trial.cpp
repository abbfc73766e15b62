// Writes the random programs, runs them, and shrinks one that fails.

#include "tests/autograd/oracle/trial.hpp"

#include <fmt/core.h>

#include <exception>
#include <utility>

#include "tests/autograd/oracle/program.hpp"

namespace weft::test {
namespace {

using P = Program;
using Run = void (Program::*)();
using Script = std::vector<Statement>;
/// Statements, each with its share of the choices.
using Menu = std::vector<std::pair<Run, std::size_t>>;

const Menu ops{{&P::compute, 20},
               {&P::move, 10},
               {&P::use_parameter, 3},
               {&P::call_module, 5},
               {&P::cut_path, 7},
               {&P::straight_through, 2},
               {&P::change_result, 2},
               {&P::add_constant, 1},
               {&P::drop_result, 2},
               {&P::read_value, 2},
               {&P::make_loss, 2},
               {&P::bring_value_back, 2},
               {&P::compute_from_gradient, 2}};

const Menu between_passes{{&P::step, 4},           {&P::zero_grad, 3},
                          {&P::touch_gradient, 6}, {&P::change_parameter, 3},
                          {&P::load_module, 1},    {&P::move_module, 2},
                          {&P::validate, 3},       {&P::read_value, 2},
                          {&P::drop_result, 2},    {&P::compare_values, 1},
                          {&P::add_optimizer, 1},  {&P::drop_optimizer, 1},
                          {&P::plan_a_fault, 2},   {&P::fail_to_change_parameter, 1}};

class Writer {
 public:
  explicit Writer(std::uint64_t seed) : dice_(seed) {}

  Script write() && {
    if (!dice_.one_in(8)) add(&P::add_nodes);
    if (dice_.one_in(2)) add(&P::allow_faults);
    if (!dice_.one_in(3)) add(&P::check_finite);
    for (std::size_t i = 1 + dice_.below(4); i > 0; --i) add(&P::add_parameter);
    for (std::size_t i = dice_.below(3); i > 0; --i) add(&P::add_module);
    for (std::size_t i = dice_.one_in(5) ? 0 : 1 + dice_.below(2); i > 0; --i) {
      add(&P::add_optimizer);
    }
    dice_.one_in(3) ? write_free_form() : write_training_loop();
    return std::move(script_);
  }

 private:
  /// A statement's ops take the lines from its own on.
  Statement& add(Run run) {
    line_ = shares_lines_ ? 1 + int(dice_.below(3)) : line_ + 20;
    return script_.emplace_back(run, dice_.next(), line_, thread_);
  }

  Statement& add(const Menu& menu) {
    std::size_t shares = 0;
    for (const auto& [run, share] : menu) shares += share;
    auto entry = menu.begin();
    for (std::size_t left = dice_.below(shares); left >= entry->second; ++entry) {
      left -= entry->second;
    }
    return add(entry->first);
  }

  void add_ops(std::size_t count) {
    for (; count > 0; --count) {
      has_failing_ops_&& dice_.one_in(20) ? add(&P::add_failing_op) : add(ops);
    }
  }

  void sometimes_do_something_else() {
    while (dice_.one_in(3)) add(between_passes);
  }

  void sometimes_change_thread() {
    if (has_two_threads_) thread_ = dice_.one_in(3) ? 1 : 0;
  }

  void write_free_form() {
    for (std::size_t passes = 1 + dice_.below(4); passes > 0; --passes) {
      sometimes_change_thread();
      // After a pass, the same graph may be crossed again at once.
      add_ops(dice_.one_in(8) ? 0 : dice_.below(25));
      sometimes_do_something_else();
      sometimes_change_thread();
      add(&P::backward_from_any);
      if (dice_.one_in(2)) add(&P::end_scope);
      for (std::size_t i = dice_.below(4); i > 0; --i) add(between_passes);
    }
  }

  void write_loss() {
    sometimes_change_thread();
    add(dice_.one_in(3) ? &P::call_module : &P::use_parameter);
    add_ops(dice_.below(5));
    if (dice_.one_in(5)) {
      // A state for the next iteration, or the input of a discriminator.
      add(&P::detach_last).outlives_scope = dice_.one_in(2);
      add(&P::compute);
    }
    add(&P::make_loss).outlives_scope = dice_.one_in(10);
    if (dice_.one_in(3)) add(&P::read_value);
  }

  void write_update() {
    sometimes_change_thread();
    sometimes_do_something_else();
    if (dice_.one_in(5)) add(&P::fail_to_step);
    if (!dice_.one_in(8)) add(&P::step_all);
    sometimes_do_something_else();
    if (!dice_.one_in(5)) add(&P::zero_all);
  }

  void write_training_loop() {
    for (std::size_t i = dice_.one_in(2) ? 0 : 1 + dice_.below(2); i > 0; --i) {
      add(dice_.one_in(2) ? &P::move : &P::compute).outlives_scope = true;
    }
    const std::size_t start = script_.size();
    const std::size_t losses = 1 + dice_.below(3);
    const bool all_first = dice_.one_in(2);
    for (std::size_t i = 0; all_first && i < losses; ++i) write_loss();
    for (std::size_t i = 0; i < losses; ++i) {
      if (!all_first) write_loss();
      sometimes_change_thread();
      if (dice_.one_in(4)) add(&P::bring_value_back);
      if (dice_.one_in(5)) add(&P::combine_losses);
      if (!dice_.one_in(10)) add(&P::backward_from_loss);
      if (dice_.one_in(5)) write_update();
    }
    write_update();
    if (!dice_.one_in(6)) add(&P::end_scope);

    // Some statements are under a condition, and miss an iteration.
    const Script body(script_.begin() + std::ptrdiff_t(start), script_.end());
    for (std::size_t iterations = 1 + dice_.below(2); iterations > 0; --iterations) {
      for (const Statement& statement : body) {
        if (!dice_.one_in(16)) script_.push_back(statement);
      }
    }
  }

  Dice dice_;
  const bool shares_lines_ = dice_.one_in(6);
  const bool has_two_threads_ = dice_.one_in(5);
  const bool has_failing_ops_ = dice_.one_in(3);
  int line_ = 0;
  int thread_ = 0;
  Script script_;
};

struct Outcome {
  std::string fault;
  std::string listing;
};

Outcome run(std::uint64_t seed, const Script& script, Coverage& coverage) {
  Program program(~seed, coverage);
  try {
    for (const Statement& statement : script) program.run(statement);
    program.finish();
  } catch (const std::exception& error) {
    return {error.what(), program.listing()};
  }
  return {};
}

}  // namespace

std::string run_trial(std::uint64_t seed, Coverage& coverage) {
  return run(seed, Writer(seed).write(), coverage).fault;
}

std::string shrink_trial(std::uint64_t seed) {
  Coverage unused;
  Script script = Writer(seed).write();
  Outcome outcome = run(seed, script, unused);
  for (const std::size_t length : {16, 4, 1, 1}) {
    for (std::size_t end = script.size(); end >= length; end -= length) {
      Script shorter = script;
      const auto last = shorter.begin() + std::ptrdiff_t(end);
      shorter.erase(last - std::ptrdiff_t(length), last);
      Outcome other = run(seed, shorter, unused);
      if (other.fault.empty()) continue;
      script = std::move(shorter);
      outcome = std::move(other);
    }
  }
  return fmt::format("{}\n{}", outcome.listing, outcome.fault);
}

}  // namespace weft::test
