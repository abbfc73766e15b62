#pragma once

// A random program's own record of what it did. The oracle works from this alone.

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace weft::test {

/// A tensor, by the number of the step that made it.
using Index = std::size_t;
using Indices = std::set<Index>;
using Names = std::set<std::string>;
/// Counts from 1, so 0 is "never".
using Moment = std::size_t;

enum class Kind : std::uint8_t {
  parameter,
  frozen,
  constant,
  function,
  cut,       ///< An op of one input that passes no gradient.
  no_grad,   ///< Any op under NoGrad.
  read,      ///< item() or values().
  returned,  ///< A constant that is made of what a read gave. That read is its input.
  gradient,  ///< The result of grad().
};

enum class Flaw : std::uint8_t { none, fails_forward, fails_backward };

/// One tensor, and the op that made it.
struct Step {
  Kind kind = Kind::constant;
  std::string op;  ///< Or a parameter's name.
  std::string node;
  int line = 0;
  std::vector<Index> inputs;
  bool is_scalar = false;
  Flaw flaw = Flaw::none;
  bool under_no_grad = false;  ///< Of a read.
  Indices made_by_pass_over;   ///< Of a gradient: the parameters that its last pass reached.

  bool is_cut() const { return kind == Kind::cut || kind == Kind::no_grad || kind == Kind::read; }
};

/// A way from a parameter to a step.
struct Path {
  static constexpr Index uncut = -1;

  Index parameter = 0;
  Index call = 0;
  Index cut = uncut;  ///< The first.

  friend auto operator<=>(const Path&, const Path&) = default;
};

/// A step, with what follows from the steps before it and the passes since.
struct RecordedStep : Step {
  Moment time = 0;
  int thread = 0;
  std::set<Path> paths;
  std::set<std::size_t> module_calls;  ///< Those with an op that its gradient gets to.
  bool requires_grad = false;
  bool poisoned = false;
  bool reached = false;
  Moment reached_at = 0;  ///< First.
  bool spent = false;     ///< A pass has dropped the values that its derivative reads.
};

struct ModuleCall {
  Indices parameters;
  int line = 0;
  bool under_no_grad = false;
  bool is_unregistered = false;  ///< It runs inside a module that does not have it as a member.
  Moment time = 0;
  int thread = 0;
};

/// A backward pass that got as far as a report.
struct RecordedPass {
  Indices reached;                 ///< Empty if it threw.
  std::map<Index, Index> pending;  ///< Each with the last of its calls that a live result led to.
  Indices overdue;                 ///< Those that it found to have been pending in vain.
  Indices roots;
  bool strict = false;
  bool retain_graph = false;
  Moment time = 0;
  int thread = 0;
};

/// What can happen to a parameter or its gradient outside a pass.
enum class Act : std::uint8_t {
  change,
  move,
  step_with_gradient,
  step_without_gradient,
  step_that_failed,
  zero_grad,
  change_gradient,
  clip_gradient,
  read_gradient,
  hold_gradient,
  release_gradient,
  give_to_grad,
};

struct Event {
  Act act = Act::change;
  Index parameter = 0;
  std::size_t optimizer = 0;
  Moment time = 0;
  int thread = 0;
};

class Record {
 public:
  /// While one lives, the steps are inside a call of a module.
  class InModule {
   public:
    InModule(Record& record, ModuleCall call);
    InModule(const InModule&) = delete;
    InModule& operator=(const InModule&) = delete;
    ~InModule();

   private:
    Record& record_;
  };

  Index add(Step step);
  void add(RecordedPass pass);
  void add(Act act, Index parameter, std::size_t optimizer = 0);
  void move_parameter(Index parameter, const std::string& node);
  /// Adds a line to the listing.
  void note(const std::string& text);

  const RecordedStep& operator[](Index index) const { return steps_[index]; }
  Index size() const { return steps_.size(); }
  const std::vector<ModuleCall>& module_calls() const { return module_calls_; }
  const std::vector<RecordedPass>& passes() const { return passes_; }
  const std::vector<Event>& events() const { return events_; }
  /// The program as text, for a person who looks into a failure.
  const std::string& listing() const { return listing_; }

  /// These steps and all that they were computed from, across cuts too.
  Indices ancestry(const Indices& steps) const;
  /// The steps that a gradient gets to from these.
  Indices reach(const Indices& steps) const;
  /// The ops that took a parameter as an input, in order.
  std::vector<Index> calls(Index parameter) const;
  Moment last(Act act, Index parameter) const;
  /// The last pass that added to a parameter's gradient. Its time is 0 if there is none.
  const RecordedPass& last_pass_over(Index parameter) const;
  /// The last pass of a thread, likewise.
  const RecordedPass& previous_pass(int of_thread) const;
  const RecordedPass& previous_pass() const { return previous_pass(thread); }
  /// What a thread did at a moment counts for one pass: the next of that thread or, if it is
  /// sooner, one from a root that the thread has computed since. Whether that is a pass from
  /// `roots`.
  bool is_recent(Moment time, int of_thread, const Indices& roots) const;
  /// The same for a use of a parameter. All the uses that a thread has made of it count together
  /// with the first.
  bool is_recent_use(Index parameter, Moment time, int of_thread, const Indices& roots) const;
  /// Whether a step reads a value that another thread computed, from a call that was still open.
  bool reads_from_another_thread(Index step, Index parameter) const;
  bool has_gradient(Index parameter) const;
  /// Whether a step's derivative reads values, which a pass drops unless it retains the graph.
  bool keeps_values(Index step) const;
  /// Whether a pass from this step would need values that an earlier pass has dropped.
  bool needs_dropped_values(Index step) const;

  /// The parameters of each optimiser that is alive.
  std::map<std::size_t, Indices> optimizers;
  /// The thread that the program runs on now.
  int thread = 0;

 private:
  bool covers(const RecordedPass& pass, Moment time, int of_thread) const;
  /// When a thread has used a parameter, or left it pending, in order.
  std::set<Moment> uses(Index parameter, int of_thread) const;
  /// The paths that a cut passes on, of those that come to it.
  std::set<Path> cut_at(Index cut, const std::set<Path>& paths) const;

  Moment now_ = 0;
  std::vector<RecordedStep> steps_;
  std::vector<ModuleCall> module_calls_;
  std::vector<std::size_t> open_modules_;
  std::vector<RecordedPass> passes_;
  std::vector<Event> events_;
  std::string listing_;
};

}  // namespace weft::test
