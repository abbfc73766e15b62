#pragma once

// The statements of random programs. Each runs on the simulated nodes, runs again at home for the
// right values, and is written into the record. Passes and steps are checked against the oracle.

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <tuple>
#include <weft/autograd.hpp>
#include <weft/log.hpp>
#include <weft/module.hpp>
#include <weft/optim.hpp>

#include "runtime/tensor/context.hpp"
#include "tests/autograd/oracle/failing_cluster.hpp"
#include "tests/autograd/oracle/forecast.hpp"

namespace weft::test {

class Program;
struct Recipe;

struct Statement {
  void (Program::*run)() = nullptr;
  /// Decides the statement's choices, and names the variable that gets its result. So a statement
  /// that is repeated makes the same choices, and replaces its last result.
  std::uint64_t seed = 0;
  int line = 0;
  int thread = 0;
  bool outlives_scope = false;  ///< Whether end_scope() keeps its result.
};

class Program {
 public:
  Program(std::uint64_t seed, Coverage& coverage);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  void run(const Statement& statement);
  /// Compares all values, drops them, and checks for leaks.
  void finish();
  const std::string& listing() const { return record_.listing(); }

  // Setting up: program.cpp.
  void add_nodes();
  void allow_faults();
  void check_finite();
  void add_parameter();
  void add_module();
  void plan_a_fault();
  void drop_result();
  void end_scope();
  void compare_values();

  // Forward: program_forward.cpp.
  void use_parameter();
  void compute();
  void move();
  void cut_path();
  void detach_last();
  void straight_through();
  void add_constant();
  void add_failing_op();
  void change_result();
  void call_module();
  void validate();
  void make_loss();
  void combine_losses();
  void read_value();
  void bring_value_back();
  void compute_from_gradient();

  // Passes: program_passes.cpp.
  void backward_from_any();
  void backward_from_loss();

  // Updates: program_updates.cpp.
  void add_optimizer();
  void drop_optimizer();
  void step();
  void step_all();
  void fail_to_step();
  void zero_grad();
  void zero_all();
  void change_parameter();
  void fail_to_change_parameter();
  void load_module();
  void move_module();
  void touch_gradient();

 private:
  /// A tensor of the program: wherever it is, its twin at home, and in the record.
  struct Handle {
    Tensor placed;
    Tensor twin;
    Index step = 0;
    std::uint64_t variable = 0;
    bool outlives_scope = false;
  };
  class Block;
  struct Module {
    std::shared_ptr<Block> block;
    std::vector<Handle> parameters;
    std::uint64_t variable = 0;
  };
  struct Optimizer {
    optim::Optimizer placed;
    /// One for each parameter, since a step may fail on some nodes only.
    std::map<Index, optim::Optimizer> twins;
    std::size_t id = 0;
    std::uint64_t variable = 0;
  };
  struct Read {
    std::vector<double> values;
    Index step = 0;
  };
  struct Request;

  /// Picks by variable, so that the choice stays the same if other statements are left out.
  template <class T, class Accepts>
  T* pick(std::vector<T>& choices, const Accepts& accepts) {
    const std::uint64_t salt = dice_.next();
    const auto rank = [&](const T& choice) { return Dice(salt ^ choice.variable).next(); };
    T* best = nullptr;
    for (T& choice : choices) {
      if (accepts(choice) && (best == nullptr || rank(choice) <= rank(*best))) best = &choice;
    }
    return best;
  }
  template <class T>
  T* pick(std::vector<T>& choices) {
    return pick(choices, [](const T&) { return true; });
  }

  /// Runs the twins' part as another thread, whose log is ignored.
  template <class Action>
  auto at_home(const Action& action) {
    const detail::Override usage(detail::UsageLog::current(), twin_usage_);
    const detail::Override outside_modules(detail::context().frame, nullptr);
    const detail::Override quiet(is_at_home_, true);
    return action();
  }

  // program.cpp
  void count(const std::string& event) { ++coverage_[event]; }
  bool is_scalar(const Handle& x) const { return record_[x.step].is_scalar; }
  Caller next_line();
  Place any_place();
  Tensor random_values();
  Handle new_parameter();
  Handle& parameter_at(Index step);
  Handle any_matrix();
  std::optional<Handle> last_result(bool scalar);
  void keep(Handle result);
  /// The values, unseen by the checks. Nothing if the read fails for a good reason.
  std::optional<std::vector<double>> peek(const Tensor& tensor);
  bool equal(const std::vector<double>& values, const Tensor& twin);
  /// Checks the warnings since the last call: each new fault has one, and nothing else does.
  void check_log(const std::vector<MissingGradient>& missing);
  /// Checks that the lines of a log or of an error list just these parameters.
  void check_listed(const std::string& text, const Names& expected) const;

  // program_forward.cpp
  Handle moved(const Handle& x, const Place& to);
  Handle apply(const Recipe& recipe, const Handle& a, const Handle& b, Flaw flaw = Flaw::none);
  Handle apply(const Recipe& recipe, const Handle& a);
  Handle constant(const Place& place);
  Handle bounded(const Handle& x);
  Handle sum_of(const Handle& x);
  void read(const Handle& x);
  Handle call(const Module& module, const Handle& x, const Module* inner, bool is_inner);
  bool is_recognisable(const Read& source, double number) const;

  // program_passes.cpp
  void choose_options(Request& request);
  std::map<Index, Tensor> twin_gradients(const Request& request);
  void run_pass(Request& request);
  /// A pass that reaches a parameter in two places adds up its gradient in another order than the
  /// twin's. Checks that only rounding differs, and goes on from the real gradient.
  void adopt_rounding(Index parameter, const Indices& reached);
  void check_abort(const BackwardError& error, const Request& request);
  /// Also records the pass. `committed` has its options, or is null if it threw.
  void check_report(const Forecast& forecast, const BackwardReport& report,
                    const BackwardOptions* committed);
  void record_pass(const Forecast& forecast, const BackwardOptions* committed);

  // program_updates.cpp
  /// Calls step(), checks what it reports, and returns whether it did not throw.
  bool start_step(Optimizer& optimizer);
  /// Records the step, and steps the twins of the parameters that are not on `failed_nodes`.
  void follow_step(Optimizer& optimizer, const Names& failed_nodes);
  Tensor failing_values(const Place& node);
  /// After an update that has failed: gives the twin a new value that equals its old one.
  void renew_twin(Handle& parameter);
  void forget_gradient(Index parameter);

  Coverage& coverage_;
  Dice dice_{0};  ///< The current statement's.
  Dice values_;   ///< For what differs when a statement is repeated.
  Statement statement_;
  int ops_in_statement_ = 0;
  bool allows_faults_ = false;
  bool checks_finite_ = false;

  LogHandler outer_handler_;
  std::string errors_;
  std::string warnings_;
  std::set<std::tuple<std::string, Cause, bool>> logged_;  ///< True if by a step.
  bool is_at_home_ = false;
  std::array<std::shared_ptr<detail::UsageLog>, 2> threads_{std::make_shared<detail::UsageLog>(),
                                                            std::make_shared<detail::UsageLog>()};
  std::shared_ptr<detail::UsageLog> twin_usage_ = std::make_shared<detail::UsageLog>();

  FailingCluster cluster_;
  Record record_;
  std::vector<Handle> parameters_;
  std::vector<Handle> results_;
  std::vector<Module> modules_;
  std::vector<Optimizer> optimizers_;
  std::size_t optimizers_made_ = 0;
  std::vector<Read> reads_;
  std::map<Index, Tensor> gradients_;       ///< What each parameter's must be, at home.
  std::map<Index, Tensor> held_gradients_;  ///< The program's handles to the real ones.
};

/// A module whose forward() is written by the statement that calls it.
class Program::Block : public nn::Module {
 public:
  explicit Block(const std::vector<Handle>& parameters) {
    for (const Handle& p : parameters) add_parameter(p.placed.name(), p.placed);
  }

  template <class Body>
  auto call(Caller at, const Body& body) const {
    const Scope scope(*this, at);
    return body();
  }
};

}  // namespace weft::test
