// The rules of "Gradients and optimisers".

#include <algorithm>
#include <utility>

#include "tests/autograd/oracle/oracle.hpp"

namespace weft::test {
namespace {

using std::ranges::any_of;

/// The last pass that added to a parameter's gradient before a moment, or null.
const RecordedPass* pass_before(const Record& record, Index parameter, Moment moment) {
  const RecordedPass* last = nullptr;
  for (const RecordedPass& pass : record.passes()) {
    if (pass.time < moment && pass.reached.contains(parameter)) last = &pass;
  }
  return last;
}

/// The steps that have applied a parameter's gradient since it was last cleared.
std::vector<Event> applications(const Record& record, Index parameter) {
  std::vector<Event> steps;
  for (const Event& event : record.events()) {
    if (event.parameter != parameter) continue;
    if (event.act == Act::step_with_gradient) steps.push_back(event);
    const bool changes_after_step =
        event.act == Act::change_gradient && !steps.empty() &&
        pass_before(record, parameter, event.time)->time < steps.back().time;
    if (event.act == Act::zero_grad || changes_after_step) steps.clear();
  }
  return steps;
}

bool optimizer_has_stepped(const Record& record, const RecordedPass& since) {
  return any_of(record.events(), [&](const Event& event) {
    if (event.time < since.time) return false;
    if (event.act == Act::step_without_gradient) return event.thread == since.thread;
    return (event.act == Act::step_with_gradient || event.act == Act::step_that_failed) &&
           (event.thread == since.thread ||
            pass_before(record, event.parameter, event.time)->thread == since.thread);
  });
}

/// As the last pass has it that reached it, left it pending, or had to answer for that.
bool is_pending(const Record& record, Index parameter) {
  bool pending = false;
  std::map<int, bool> by_thread;
  for (const RecordedPass& pass : record.passes()) {
    const bool now = pass.pending.contains(parameter);
    if (std::exchange(by_thread[pass.thread], now) || now || pass.reached.contains(parameter)) {
      pending = now;
    }
  }
  return pending;
}

}  // namespace

std::optional<std::string> excuse_for_gradient(const Record& record, Index parameter) {
  if (!record.has_gradient(parameter)) return "";
  const RecordedPass& pass = record.last_pass_over(parameter);
  const auto last = [&](Act act) { return record.last(act, parameter); };
  if (any_of(record.optimizers, [&](auto& entry) { return entry.second.contains(parameter); })) {
    return "";
  }
  if (!optimizer_has_stepped(record, pass)) return "";
  if (last(Act::step_with_gradient) > last(Act::zero_grad)) return "its optimiser is gone";
  if (last(Act::change) > pass.time) return "updated by hand";
  if (last(Act::change_gradient) > pass.time) return "its gradient was changed by hand";
  if (last(Act::give_to_grad) > 0) return "given to weft::grad";
  if (any_of(record.module_calls(), [&](const ModuleCall& call) {
        return call.is_unregistered && call.parameters.contains(parameter);
      })) {
    return std::nullopt;
  }
  if (last(Act::read_gradient) > pass.time) return "its gradient was read";
  if (last(Act::hold_gradient) > std::max(last(Act::release_gradient), last(Act::zero_grad))) {
    return "its gradient is held";
  }
  return std::nullopt;
}

StepVerdict judge_step(const Record& record, std::size_t optimizer, Index parameter) {
  if (record[parameter].kind == Kind::frozen) return {.rule = "frozen"};
  if (!record.has_gradient(parameter)) {
    if (is_pending(record, parameter)) return {.rule = "pending"};
    return {.cause = Cause::unused, .rule = "no gradient"};
  }

  const RecordedPass& pass = record.last_pass_over(parameter);
  const std::vector<Event> steps = applications(record, parameter);
  if (any_of(steps, [&](const Event& step) { return step.time < pass.time; })) {
    return {Cause::not_cleared, pass.strict, "a pass added to an applied gradient"};
  }
  if (any_of(steps, [&](const Event& step) { return step.optimizer == optimizer; })) {
    return {Cause::not_cleared, pass.strict, "applied twice"};
  }

  if (!steps.empty()) return {.rule = "two optimisers, once each"};
  const Moment cleared = record.last(Act::zero_grad, parameter);
  if (record.last(Act::step_with_gradient, parameter) > cleared) {
    return {.rule = "cleared in place"};
  }
  const RecordedPass* earlier = pass_before(record, parameter, pass.time);
  return {.rule = earlier != nullptr && earlier->time > cleared ? "accumulated" : "one pass"};
}

}  // namespace weft::test
