#include "tests/autograd/oracle/record.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>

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
    if (input.kind == Kind::parameter) made.paths.insert({from, index});
    made.paths.insert(input.paths.begin(), input.paths.end());
  }
  if (made.is_cut()) made.paths = cut_at(index, made.paths);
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
    steps_[i].reached = true;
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
