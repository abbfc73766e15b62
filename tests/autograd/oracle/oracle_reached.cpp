// The rules for a parameter that a pass reaches: "Older values" and "Values that leave the graph".

#include <fmt/core.h>

#include <algorithm>

#include "tests/autograd/oracle/oracle.hpp"

namespace weft::test {
namespace {

using enum Verdict::List;

/// The steps that the roots come to, going back only through the inputs that `passes` accepts.
template <class Passes>
Indices walk_back(const Record& record, const Indices& roots, const Passes& passes) {
  Indices all = roots;
  for (Index i = record.size(); i-- > 0;) {
    const RecordedStep& step = record[i];
    if (!all.contains(i) || step.kind != Kind::function) continue;
    for (std::size_t k = 0; k < step.inputs.size(); ++k) {
      const bool beside_trained =
          step.inputs.size() == 2 && record[step.inputs[1 - k]].requires_grad;
      if (passes(step.op, beside_trained)) all.insert(step.inputs[k]);
    }
  }
  return all;
}

/// The harmless look-alike of a mistake that a reached parameter has, if any.
std::string innocent_twin(const Record& record, const PassQuery& pass, Index parameter) {
  const Indices ancestry = record.ancestry(pass.roots);
  const Moment recent = record.previous_pass().time;
  for (const Index i : ancestry) {
    if (record[i].made_by_pass_over.contains(parameter)) return "a gradient as a constant";
  }
  for (const Index i : record.reach(pass.roots)) {
    if (std::ranges::count(record[i].inputs, parameter) == 0) continue;
    if (record[i].time < record.last(Act::move, parameter)) return "moved since its call";
  }
  for (Index i = record.size(); i-- > 0 && record[i].time > recent;) {
    for (const Path& path : record[i].paths) {
      if (path.parameter != parameter || path.cut != i) continue;
      if (!ancestry.contains(i) && record[i].kind == Kind::read) return "a value only printed";
      if (!ancestry.contains(i)) continue;
      return "reached beside " + (record[i].kind == Kind::no_grad ? "NoGrad" : record[i].op);
    }
  }
  return record.last(Act::change, parameter) > 0 ? "called again after a change" : "reached";
}

}  // namespace

std::string site(std::string_view op, std::string_view node, int line) {
  return fmt::format("{} on {}, line {}", op, node, line);
}

std::string site(const Step& step) {
  return site(step.op, step.node, step.line);
}

std::string explanation(Cause cause, std::string_view where) {
  return fmt::format("{} at {}", to_string(cause), where);
}

Cause cause_of(const Step& cut) {
  if (cut.kind == Kind::read) return Cause::left_graph;
  const bool detaches = cut.kind == Kind::no_grad || cut.op == "detach";
  return detaches ? Cause::detached : Cause::not_differentiable;
}

bool is_cut(Cause cause) {
  return cause == Cause::not_differentiable || cause == Cause::detached ||
         cause == Cause::left_graph;
}

Names dead_terms(const Record& record, const PassQuery& pass, Index parameter) {
  const auto is_linear = [](const std::string& op, bool beside_trained) {
    return op == "add" || op == "sub" || op == "sum" || op == "move" ||
           (op == "mul" && !beside_trained);
  };
  Names reads;
  for (const Index i : walk_back(record, pass.roots, is_linear)) {
    if (record[i].kind != Kind::returned || !record[i].is_scalar) continue;
    for (const Path& path : record[i].paths) {
      const Index read = record[i].inputs[0];
      if (path.parameter == parameter && path.cut == read && !record[read].under_no_grad &&
          !record[path.call].reached) {
        reads.insert(explanation(Cause::left_graph, site(record[read])));
      }
    }
  }
  return reads;
}

Names gradients_in_loss(const Record& record, const PassQuery& pass, Index parameter) {
  const auto stays_a_gradient = [](const std::string& op, bool beside_trained) {
    return op != "matmul" || !beside_trained;
  };
  Names reads;
  for (const Index i : walk_back(record, pass.roots, stays_a_gradient)) {
    if (record[i].made_by_pass_over.contains(parameter)) {
      reads.insert(explanation(Cause::left_graph, site(record[i])));
    }
  }
  return reads;
}

Verdict judge_reached(const Record& record, const PassQuery& pass, Index parameter) {
  Names reads = gradients_in_loss(record, pass, parameter);
  const char* rule = reads.empty() ? "a number as a term" : "a gradient in the loss";
  reads.merge(dead_terms(record, pass, parameter));
  if (!reads.empty()) return {missing, rule, reads};

  const Indices reached = record.reach(pass.roots);
  std::vector<std::string> calls;
  for (const Index call : record.calls(parameter)) {
    if (!reached.contains(call)) continue;
    if (const Moment change = record.last(Act::change, parameter); record[call].time < change) {
      const bool by_step = record.last(Act::step_with_gradient, parameter) == change - 1;
      return {missing,
              by_step ? "stale after a step" : "stale after a change in place",
              {explanation(Cause::stale, site(record[call]))}};
    }
    calls.push_back(site(record[call]));
  }
  if (calls.empty()) {  // It is a root itself.
    calls.push_back(site("", "", record[parameter].line));
    for (const ModuleCall& call : record.module_calls()) {
      if (call.parameters.contains(parameter)) calls.push_back(site("", "", call.line));
    }
  }
  const auto at_a_call = [&](Cause cause) {
    Verdict verdict{missing, std::string(to_string(cause))};
    for (const std::string& call : calls) verdict.explanations.insert(explanation(cause, call));
    return verdict;
  };

  const std::optional<std::string> excuse = excuse_for_gradient(record, parameter);
  if (!excuse) return at_a_call(Cause::not_optimized);
  if (pass.bad_values.contains(parameter)) return at_a_call(pass.bad_values.at(parameter));
  return {got, excuse->empty() ? innocent_twin(record, pass, parameter) : *excuse};
}

}  // namespace weft::test
