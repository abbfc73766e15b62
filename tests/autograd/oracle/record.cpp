#include "tests/autograd/oracle/record.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

namespace weft::test {
namespace {

const RecordedPass no_pass;

constexpr std::array kind_names{"parameter ", "frozen ", "constant", "", "",
                                "NoGrad ",    "",        "returned", ""};
constexpr std::array act_names{
    "change",           "move",          "step with gradient", "step without gradient",
    "step that failed", "zero_grad",     "change gradient",    "clip gradient",
    "read gradient",    "hold gradient", "release gradient",   "give to weft::grad"};

}  // namespace

Index Record::add(Step step) {
  const Index index = size();
  RecordedStep made{std::move(step), ++now_, thread};
  made.module_calls = {open_modules_.begin(), open_modules_.end()};
  made.requires_grad = made.kind == Kind::parameter;
  made.poisoned = made.flaw == Flaw::fails_forward;
  for (const Index from : made.inputs) {
    const RecordedStep& input = steps_[from];
    made.requires_grad |= input.requires_grad && !made.is_cut();
    made.poisoned |= input.poisoned;
    made.module_calls.insert(input.module_calls.begin(), input.module_calls.end());
    std::set<Path> paths = input.paths;
    if (input.kind == Kind::parameter) paths.insert({from, index});
    made.paths.merge(made.is_cut() ? cut_at(index, paths) : paths);
  }
  if (!made.requires_grad) made.module_calls.clear();
  note(fmt::format("t{} = {}{}{} on {}, line {}{}", index, kind_names[std::size_t(made.kind)],
                   made.op, made.inputs, made.node, made.line,
                   made.flaw != Flaw::none ? ", flawed"
                   : made.under_no_grad    ? ", under NoGrad"
                                           : ""));
  steps_.push_back(std::move(made));
  return index;
}

std::set<Path> Record::cut_at(Index cut, const std::set<Path>& paths) const {
  constexpr std::size_t remembered_calls = 8;
  std::set<Path> hidden;
  std::map<Index, std::size_t> open_calls;  // Of each parameter that has a path with no cut.
  for (const Path& path : paths | std::views::reverse) {
    if (path.cut != Path::uncut) continue;
    std::size_t& count = open_calls[path.parameter];
    if (path.call != cut && !steps_[path.call].reached && ++count > remembered_calls) continue;
    hidden.insert({path.parameter, path.call, cut});
  }
  for (const Path& path : paths) {
    if (!open_calls.contains(path.parameter)) hidden.insert(path);
  }
  return hidden;
}

void Record::add(RecordedPass pass) {
  pass.time = ++now_;
  pass.thread = thread;
  for (const Index i : pass.reached) {
    if (!std::exchange(steps_[i].reached, true)) steps_[i].reached_at = pass.time;
    steps_[i].spent |= !pass.retain_graph && keeps_values(i);
  }
  passes_.push_back(std::move(pass));
}

void Record::add(Act act, Index parameter, std::size_t optimizer) {
  events_.push_back({act, parameter, optimizer, ++now_, thread});
  note(fmt::format("  {}: t{}", act_names[std::size_t(act)], parameter));
}

Record::InModule::InModule(Record& record, ModuleCall call) : record_(record) {
  call.time = ++record.now_;
  call.thread = record.thread;
  record.note(fmt::format("call {} module of {}, line {}",
                          call.is_unregistered ? "an unregistered" : "a", call.parameters,
                          call.line));
  record.open_modules_.push_back(record.module_calls_.size());
  record.module_calls_.push_back(std::move(call));
}

Record::InModule::~InModule() {
  record_.open_modules_.pop_back();
  record_.note("return from the module");
}

void Record::move_parameter(Index parameter, const std::string& node) {
  steps_[parameter].node = node;
  add(Act::move, parameter);
}

void Record::note(const std::string& text) {
  listing_ += thread == 0 ? text : fmt::format("[thread {}] {}", thread, text);
  listing_ += '\n';
}

Indices Record::ancestry(const Indices& steps) const {
  Indices all = steps;
  for (Index i = size(); i-- > 0;) {
    if (all.contains(i)) all.insert(steps_[i].inputs.begin(), steps_[i].inputs.end());
  }
  return all;
}

Indices Record::reach(const Indices& steps) const {
  Indices all;
  std::vector<Index> open(steps.begin(), steps.end());
  while (!open.empty()) {
    const Index i = open.back();
    open.pop_back();
    if (!steps_[i].requires_grad || !all.insert(i).second) continue;
    open.insert(open.end(), steps_[i].inputs.begin(), steps_[i].inputs.end());
  }
  return all;
}

std::vector<Index> Record::calls(Index parameter) const {
  std::vector<Index> all;
  for (Index i = 0; i < size(); ++i) {
    if (std::ranges::count(steps_[i].inputs, parameter) > 0) all.push_back(i);
  }
  return all;
}

Moment Record::last(Act act, Index parameter) const {
  for (const Event& event : events_ | std::views::reverse) {
    if (event.act == act && event.parameter == parameter) return event.time;
  }
  return 0;
}

const RecordedPass& Record::last_pass_over(Index parameter) const {
  for (const RecordedPass& pass : passes_ | std::views::reverse) {
    if (pass.reached.contains(parameter)) return pass;
  }
  return no_pass;
}

const RecordedPass& Record::previous_pass(int of_thread) const {
  for (const RecordedPass& pass : passes_ | std::views::reverse) {
    if (pass.thread == of_thread) return pass;
  }
  return no_pass;
}

bool Record::covers(const RecordedPass& pass, Moment time, int of_thread) const {
  if (pass.time < time) return false;
  return pass.thread == of_thread || std::ranges::any_of(pass.roots, [&](Index i) {
           const RecordedStep& root = steps_[i];
           return root.kind == Kind::function && root.requires_grad && root.thread == of_thread &&
                  root.time >= time;
         });
}

bool Record::is_recent(Moment time, int of_thread, const Indices& roots) const {
  const auto counts_for = [&](const RecordedPass& pass) { return covers(pass, time, of_thread); };
  return std::ranges::none_of(passes_, counts_for) &&
         counts_for({.roots = roots, .time = now_ + 1, .thread = thread});
}

std::set<Moment> Record::uses(Index parameter, int of_thread) const {
  std::set<Moment> times;
  for (Index i = 0; i < size(); ++i) {
    const RecordedStep& step = steps_[i];
    if (step.thread != of_thread || step.kind == Kind::no_grad) continue;
    const bool is_call = step.kind != Kind::read && std::ranges::count(step.inputs, parameter) > 0;
    if (is_call || reads_from_another_thread(i, parameter)) times.insert(step.time);
  }
  for (const ModuleCall& call : module_calls_) {
    if (call.thread == of_thread && !call.under_no_grad && call.parameters.contains(parameter)) {
      times.insert(call.time);
    }
  }
  return times;
}

bool Record::is_recent_use(Index parameter, Moment time, int of_thread,
                           const Indices& roots) const {
  std::set<Moment> open = uses(parameter, of_thread);
  Moment pending_since = 0;  // The first use, for as long as that thread has it pending.
  const auto takes = [&](const RecordedPass& pass) {
    if (pending_since != 0 && covers(pass, pending_since, of_thread)) return true;
    return !open.empty() && covers(pass, *open.begin(), of_thread);
  };
  for (const RecordedPass& pass : passes_) {
    if (takes(pass)) open.erase(open.begin(), open.upper_bound(pass.time));
    if (pass.thread == of_thread) pending_since = pass.pending.contains(parameter) ? pass.time : 0;
  }
  return open.contains(time) && takes({.roots = roots, .time = now_ + 1, .thread = thread});
}

bool Record::reads_from_another_thread(Index step, Index parameter) const {
  const RecordedStep& read = steps_[step];
  if (read.kind != Kind::read || read.under_no_grad) return false;
  return steps_[read.inputs[0]].thread != read.thread &&
         std::ranges::any_of(read.paths, [&](const Path& path) {
           const Moment reached = steps_[path.call].reached_at;
           return path.parameter == parameter && path.cut == step && path.call != step &&
                  (reached == 0 || reached > read.time);
         });
}

bool Record::has_gradient(Index parameter) const {
  return last_pass_over(parameter).time > last(Act::zero_grad, parameter);
}

bool Record::keeps_values(Index step) const {
  static const Names ops{"gather", "matmul", "mul", "sin", "sqrt", "tanh"};
  return ops.contains(steps_[step].op);
}

bool Record::needs_dropped_values(Index step) const {
  return std::ranges::any_of(reach({step}), [&](Index i) { return steps_[i].spent; });
}

}  // namespace weft::test
