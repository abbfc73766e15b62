#include "tests/autograd/oracle/forecast.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace weft::test {
namespace {

using List = Verdict::List;

std::string parameter_entry(std::string_view list, std::string_view name, std::string_view node) {
  return fmt::format("{} {} on {}", list, name, node);
}

std::string function_entry(std::string_view list, std::string_view where, std::size_t count) {
  return fmt::format("{} {} x{}", list, where, count);
}

bool is_dead_end(const std::string& entry, const std::string& where) {
  return entry.starts_with("unreached " + where + " x");
}

std::multimap<std::string, std::string> entries_of(const BackwardReport& report) {
  std::multimap<std::string, std::string> entries;
  for (const auto& [list, parameters] : {std::pair{"got", &report.parameters},
                                         {"frozen", &report.frozen},
                                         {"pending", &report.pending}}) {
    for (const auto& p : *parameters) entries.emplace(parameter_entry(list, p.name, p.node), "");
  }
  for (const auto& p : report.missing) {
    const std::string where = p.cause == Cause::node_lost
                                  ? p.op_node
                                  : site(p.op, p.op.empty() ? "" : p.op_node, p.location.line);
    entries.emplace(parameter_entry("missing", p.name, p.node), explanation(p.cause, where));
  }
  // A line that has run both inside a module and outside it has two entries.
  std::map<std::string, std::size_t> reached;
  std::map<std::string, std::pair<std::size_t, Cause>> unreached;
  for (const auto& f : report.functions) reached[site(f.op, f.node, f.location.line)] += f.count;
  for (const auto& f : report.unreachable) {
    auto& [count, cause] = unreached[site(f.op, f.node, f.location.line)];
    count += f.count;
    if (cause != Cause::node_lost) cause = f.cause;
  }
  for (const auto& [where, count] : reached) {
    entries.emplace(function_entry("reached", where, count), "");
  }
  for (const auto& [where, end] : unreached) {
    entries.emplace(function_entry("unreached", where, end.first), to_string(end.second));
  }
  return entries;
}

bool is_listed_as_frozen(const Record& record, const PassQuery& pass, Index frozen) {
  for (std::size_t i = 0; i < record.module_calls().size(); ++i) {
    const ModuleCall& call = record.module_calls()[i];
    if (!call.parameters.contains(frozen)) continue;
    if (record.is_recent_use(frozen, call.time, call.thread, pass.roots)) return true;
    for (const Index root : pass.roots) {
      if (record[root].module_calls.contains(i)) return true;
    }
  }
  return std::ranges::any_of(record.calls(frozen), [&](Index i) {
    const RecordedStep& call = record[i];
    return record.is_recent_use(frozen, call.time, call.thread, pass.roots);
  });
}

/// Whether it is a function or a cut that a report lists, if the pass does not reach it. A read
/// that is not blamed only gives its cause to the functions before it.
bool is_listed_as_unreached(const Record& record, const PassQuery& pass, const RecordedStep& step) {
  if (!record.is_recent(step.time, step.thread, pass.roots)) return false;
  if (step.kind == Kind::function) return step.requires_grad;
  if (step.kind != Kind::cut && (step.kind != Kind::read || step.under_no_grad)) return false;
  return record[step.inputs[0]].requires_grad &&
         std::ranges::any_of(step.paths, [&](auto& path) { return !record[path.call].reached; });
}

}  // namespace

Forecast::Forecast(const Record& record, const PassQuery& pass)
    : roots(pass.roots), reached(record.reach(pass.roots)) {
  for (const Index i : reached) {
    nodes.insert(record[i].node);
    spent |= record[i].spent;
    poisoned |= record[i].poisoned;
    derivative_fails |= record[i].flaw == Flaw::fails_backward;
    if (pass.lost_nodes.contains(record[i].node)) stranded_.insert(i);
  }
  aimless = reached.empty();
  stranded_ = record.reach(stranded_);
  list_parameters(record, pass);
  list_functions(record, pass);
}

Indices Forecast::listed(List list) const {
  Indices parameters;
  for (const auto& [parameter, verdict] : verdicts) {
    if (verdict.list == list) parameters.insert(parameter);
  }
  return parameters;
}

std::string Forecast::difference(const BackwardReport& report) const {
  const auto entries = entries_of(report);
  std::vector<std::string> differences;
  // A cut that is blamed must be among the dead ends, however long ago it ran.
  Names uncounted = uncounted_;
  for (const MissingGradient& missing : report.missing) {
    if (!is_cut(missing.cause)) continue;
    const std::string where = site(missing.op, missing.op_node, missing.location.line);
    uncounted.insert(where);
    if (std::ranges::none_of(entries,
                             [&](auto& entry) { return is_dead_end(entry.first, where); })) {
      differences.push_back("the dead ends should have: " + where);
    }
  }
  const auto is_uncounted = [&](const std::string& entry) {
    return std::ranges::any_of(uncounted, [&](auto& where) { return is_dead_end(entry, where); });
  };
  for (const auto& [entry, right] : entries_) {
    if (entries.count(entry) == 1 || is_uncounted(entry)) continue;
    differences.push_back(fmt::format("the report should have, once: {} {}", entry, right));
  }
  for (const auto& [entry, why] : entries) {
    if (is_uncounted(entry)) continue;
    const auto right = entries_.find(entry);
    if (right == entries_.end()) {
      differences.push_back(fmt::format("the report should not have: {} {}", entry, why));
    } else if (!right->second.empty() && !right->second.contains(why)) {
      differences.push_back(
          fmt::format("{}: the report says {}, and none of {}", entry, why, right->second));
    }
  }
  return fmt::format("{}", fmt::join(differences, "\n"));
}

void Forecast::list_parameters(const Record& record, const PassQuery& pass) {
  constexpr std::array list_names{"", "got", "pending", "missing"};
  for (Index i = 0; i < record.size(); ++i) {
    const Step& step = record[i];
    if (pass.parameters && !pass.parameters->contains(i)) {
      if (step.kind == Kind::parameter) verdicts[i] = {List::none, "not asked for"};
      continue;
    }
    if (step.kind == Kind::frozen && pass.parameters)
      entries_[parameter_entry("frozen", step.op, step.node)];
    if (step.kind == Kind::frozen && is_listed_as_frozen(record, pass, i)) {
      entries_[parameter_entry("frozen", step.op, step.node)];
    }
    if (step.kind != Kind::parameter) continue;
    Verdict& verdict = verdicts[i];
    if (stranded_.contains(i)) {
      // The read that it would otherwise be blamed on is still a dead end.
      const std::string prefix = explanation(Cause::left_graph, "");
      for (const std::string& why : judge_reached(record, pass, i).explanations) {
        if (why.starts_with(prefix)) uncounted_.insert(why.substr(prefix.size()));
      }
      verdict = {List::missing, "a node was lost"};
      for (const std::string& node : pass.lost_nodes) {
        verdict.explanations.insert(explanation(Cause::node_lost, node));
      }
    } else {
      verdict = (reached.contains(i) ? judge_reached : judge_unreached)(record, pass, i);
    }
    if (verdict.list == List::none) continue;
    if (verdict.list != List::pending) aimless = false;
    entries_[parameter_entry(list_names[std::size_t(verdict.list)], step.op, step.node)] =
        verdict.explanations;
  }
}

void Forecast::list_functions(const Record& record, const PassQuery& pass) {
  struct Group {
    std::size_t reached = 0;
    std::size_t unreached = 0;
    bool stranded = false;
    Names causes;
  };
  std::map<std::string, Group> groups;
  std::map<Index, Names> fed;  // The causes of the cuts that each step leads to.
  std::size_t calls = 0;
  const bool has_several_threads = std::ranges::any_of(
      record.passes(), [&](const RecordedPass& other) { return other.thread != record.thread; });
  for (Index i = record.size(); i-- > 0;) {
    const RecordedStep& step = record[i];
    if (step.inputs.empty() || step.kind == Kind::returned) continue;
    ++calls;
    if (step.thread != record.thread || has_several_threads) uncounted_.insert(site(step));
    Group& group = groups[site(step)];
    if (reached.contains(i)) {
      ++(stranded_.contains(i) ? group.unreached : group.reached);
      group.stranded |= stranded_.contains(i);
    } else if (step.kind == Kind::read) {
      if (is_listed_as_unreached(record, pass, step)) {
        fed[step.inputs[0]].emplace(to_string(Cause::left_graph));
      }
    } else if (is_listed_as_unreached(record, pass, step)) {
      ++group.unreached;
      group.causes = step.is_cut() ? Names{std::string(to_string(cause_of(step)))} : fed[i];
      for (const Index input : step.inputs) {
        fed[input].insert(group.causes.begin(), group.causes.end());
      }
      if (group.causes.empty()) group.causes = {"unused"};
    }
  }
  for (const auto& [where, group] : groups) {
    if (group.reached > 0) entries_[function_entry("reached", where, group.reached)];
    if (group.unreached == 0) continue;
    Names& causes = entries_[function_entry("unreached", where, group.unreached)];
    // Calls that share a line share a cause, which then need not be that of each.
    if (groups.size() == calls) causes = group.causes;
    if (group.stranded) causes = {"node_lost"};
  }
}

}  // namespace weft::test
