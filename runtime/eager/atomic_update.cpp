#include "runtime/tensor/atomic_update.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "runtime/autograd/gradient_state.hpp"
#include "runtime/autograd/passes_in_flight.hpp"
#include "runtime/ir/commit.hpp"
#include "runtime/tensor/cell.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::detail {
namespace {

/// The most values and conditions in one `commit`, since an instruction must fit in a message.
constexpr std::size_t max_pairs = 8192;

/// The operands of one `commit` instruction, all at the same place.
struct Group {
  Place place;
  std::vector<Id> fresh;
  std::vector<Id> old;
  std::vector<Id> conditions;
  std::vector<Id> results;

  bool is_full() const { return fresh.size() + conditions.size() >= max_pairs; }
};

Network& network_of(const Place& place) {
  return place.host()->network();
}

Group& group_at(std::vector<Group>& groups, const Place& place) {
  const auto open = std::ranges::find_if(
      groups, [&](const Group& group) { return group.place == place && !group.is_full(); });
  return open != groups.end() ? *open : groups.emplace_back(Group{place});
}

void add_conditions(std::vector<Group>& groups, const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) {
    const Value& value = *tensor.cell()->value;
    if (!value.place.is_home()) group_at(groups, value.place).conditions.push_back(value.id);
  }
}

Instruction instruction_for(const Group& group, bool is_step, const SourceRef& source) {
  Instruction commit{Op::commit,
                     {static_cast<std::int64_t>(group.fresh.size()), std::int64_t{is_step ? 1 : 0}},
                     group.fresh,
                     group.results,
                     source};
  commit.inputs.insert(commit.inputs.end(), group.old.begin(), group.old.end());
  commit.inputs.insert(commit.inputs.end(), group.conditions.begin(), group.conditions.end());
  return commit;
}

/// Queues a check of the group. Returns a token: an empty value that fails if the group's commit
/// would fail.
ValueRef token_for(const Group& group, bool is_step, const SourceRef& source) {
  ValueRef token = remote_value(Commit::token_spec(), group.place);
  Group check{.place = group.place, .conditions = group.fresh, .results = {token->id}};
  check.conditions.insert(check.conditions.end(), group.conditions.begin(), group.conditions.end());
  network_of(group.place).run(group.place, instruction_for(check, is_step, source));
  return token;
}

/// Makes each group's commit conditional on the other groups of the same node, so that all succeed
/// or none does. The returned tokens must live until the commits are queued.
std::vector<ValueRef> tie_within_nodes(std::vector<Group>& groups, bool is_step,
                                       const SourceRef& source) {
  std::vector<ValueRef> tokens;
  for (const Group& from : groups) {
    ValueRef token;
    for (Group& to : groups) {
      if (&to == &from || to.place.host() != from.place.host()) continue;
      if (network_of(to.place).is_lost(to.place)) continue;
      if (!token) token = token_for(from, is_step, source);
      to.conditions.push_back(tokens.emplace_back(move_value(token, to.place))->id);
    }
  }
  return tokens;
}

std::vector<ValueRef> tokens_for(const std::vector<Tensor>& values, Caller at) {
  std::vector<Group> groups;
  add_conditions(groups, values);
  std::vector<ValueRef> tokens;
  tokens.reserve(groups.size());
  for (const Group& group : groups) tokens.push_back(token_for(group, false, source_at(at)));
  return tokens;
}

}  // namespace

void AtomicUpdate::replace(const Tensor& target, const Tensor& value) {
  changes_.push_back({target, value});
}

void AtomicUpdate::commit_step(std::shared_ptr<SkippedPlaces> skipped) {
  const bool at_home = std::ranges::any_of(
      changes_, [](const Change& change) { return change.target.cell()->value->place.is_home(); });
  apply(OptimizerStep{source_at(at_), at_home, std::move(skipped)});
}

void AtomicUpdate::apply(const std::optional<OptimizerStep>& step) {
  std::vector<Group> groups;
  std::vector<ValueRef> results;
  results.reserve(changes_.size());
  for (const Change& change : changes_) {
    if (change.target.cell()->is_parameter()) await_passes(*change.target.cell()->leaf);
    const ValueRef& old = change.target.cell()->value;
    const ValueRef& fresh = change.value.cell()->value;
    if (fresh->place.is_home() || old->place != fresh->place || old == fresh) {
      results.push_back(fresh);
      continue;
    }
    Group& group = group_at(groups, fresh->place);
    group.fresh.push_back(fresh->id);
    group.old.push_back(old->id);
    group.results.push_back(
        results.emplace_back(remote_value(fresh->array.spec, fresh->place))->id);
  }

  if (!groups.empty()) {
    add_conditions(groups, conditions_);
    const SourceRef source = source_at(at_);
    const std::vector<ValueRef> tokens = tie_within_nodes(groups, step.has_value(), source);
    std::map<Network*, std::vector<std::pair<Place, Instruction>>> commits;
    for (const Group& group : groups) {
      if (group.fresh.empty()) continue;
      commits[&network_of(group.place)].emplace_back(
          group.place, instruction_for(group, step.has_value(), source));
    }
    for (auto& [network, its] : commits) network->commit(std::move(its), step);
  }

  for (std::size_t i = 0; i < changes_.size(); ++i) {
    Cell& target = *changes_[i].target.cell();
    target.value = std::move(results[i]);
    if (!changes_[i].is_assignment) continue;
    if (!target.leaf) target.history = changes_[i].value.cell()->history;
    note_change(target);
  }
  changes_.clear();
  conditions_.clear();
}

void await_values(const std::vector<Tensor>& values, Caller at) {
  for (const ValueRef& token : tokens_for(values, at)) {
    network_of(token->place).get(token->place, token->id, token->array.spec);
  }
}

bool any_has_failed(const std::vector<Tensor>& values, Caller at) {
  return std::ranges::any_of(tokens_for(values, at), [](const ValueRef& token) {
    return network_of(token->place).has_failed(token->place, token->id);
  });
}

}  // namespace weft::detail
