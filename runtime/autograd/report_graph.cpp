#include "runtime/autograd/report_graph.hpp"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

namespace weft::detail {
namespace {

class ReportGraphBuilder {
 public:
  ReportGraphBuilder(BackwardReport& report, std::map<Id, std::size_t> parameters,
                     DeadEnds dead_ends)
      : report_(report), parameters_(std::move(parameters)), dead_ends_(std::move(dead_ends)) {}

  void fill(const Walk& walk, const BlockedByLostNode& stranded,
            const ParameterStatuses& statuses) {
    for (const Function* function : walk.functions) {
      stranded.functions.contains(function) ? add_stranded(*function) : add_reached(*function);
    }
    for (const auto& [origin, end] : dead_ends_) {
      unreached_[origin] = parameters_.size() + reached_.size() + report_.unreachable.size();
      report_.unreachable.push_back(
          {std::string(label(*origin)), origin->node, end.cause, *origin->source, end.count});
    }
    for (const Function* function : walk.functions) {
      if (!stranded.functions.contains(function)) connect_inputs(*function);
    }
    for (const auto& [origin, end] : dead_ends_) {
      const std::size_t to = unreached_.at(origin);
      for (const OriginRef& producer : end.producers) {
        if (connect(unreached_, producer, to)) continue;
        // The calls from one line share a set of producers. Skip a producer that fed one of the
        // calls that the pass did reach.
        if (end.producers.size() > 1 && feeds_reached(producer, origin)) continue;
        connect(reached_, producer, to);
      }
    }
    for (const auto& [serial, status] : statuses) {
      for (const OriginRef& taker : status.takers) {
        if (unreached_.contains(taker)) connect(parameters_, serial, unreached_.at(taker));
      }
    }
    for (const auto& [from, to] : edges_) report_.edges.push_back({from, to});
  }

 private:
  using Vertices = std::map<OriginRef, std::size_t, ByOrigin>;

  void add_stranded(const Function& function) {
    DeadEnd& end = dead_ends_[function.origin];
    ++end.count;
    end.cause = Cause::node_lost;
    for (const auto& input : function.inputs) {
      if (input.producer) end.producers.insert(input.producer->origin);
    }
  }

  void add_reached(const Function& function) {
    const Origin& origin = *function.origin;
    const auto [entry, added] =
        reached_.try_emplace(function.origin, parameters_.size() + reached_.size());
    if (added) {
      report_.functions.push_back({std::string(label(origin)), origin.node, *origin.source});
    }
    ++report_.functions[entry->second - parameters_.size()].count;
  }

  void connect_inputs(const Function& function) {
    const std::size_t to = reached_.at(function.origin);
    for (const auto& input : function.inputs) {
      if (input.parameter) connect(parameters_, input.parameter->leaf->serial, to);
      if (input.producer && !connect(reached_, input.producer->origin, to)) {
        connect(unreached_, input.producer->origin, to);
      }
    }
  }

  bool feeds_reached(const OriginRef& producer, const OriginRef& consumer) const {
    return reached_.contains(producer) && reached_.contains(consumer) &&
           edges_.contains({reached_.at(producer), reached_.at(consumer)});
  }

  template <class Map>
  bool connect(const Map& vertices, const typename Map::key_type& key, std::size_t to) {
    const auto from = vertices.find(key);
    if (from != vertices.end()) edges_.emplace(from->second, to);
    return from != vertices.end();
  }

  BackwardReport& report_;
  std::map<Id, std::size_t> parameters_;
  DeadEnds dead_ends_;
  Vertices reached_;
  Vertices unreached_;
  std::set<std::pair<std::size_t, std::size_t>> edges_;
};

}  // namespace

void spread_causes(DeadEnds& dead_ends) {
  std::vector<const DeadEnd*> stack;
  for (const auto& [origin, end] : dead_ends) {
    if (end.cause != Cause::unused) stack.push_back(&end);
  }
  while (!stack.empty()) {
    const DeadEnd& end = *stack.back();
    stack.pop_back();
    for (const OriginRef& origin : end.producers) {
      const auto producer = dead_ends.find(origin);
      if (producer == dead_ends.end() || producer->second.cause != Cause::unused) continue;
      producer->second.cause = end.cause;
      stack.push_back(&producer->second);
    }
  }
}

BlockedByLostNode::BlockedByLostNode(const Walk& walk, std::span<const std::string> lost) {
  if (lost.empty()) return;
  const auto is_lost = [&](const Place& p) { return std::ranges::count(lost, p.node()) > 0; };
  for (const Function* reached : std::views::reverse(walk.functions)) {
    const Function& function = *reached;
    if (is_lost(function.place)) functions[&function] = function.origin;
    const auto entry = functions.find(&function);
    OriginRef blame = entry != functions.end() ? entry->second : nullptr;
    if (!blame && is_lost(function.input_place)) {
      blame = std::make_shared<const Origin>(
          Origin{Op::receive, function.input_place.node(), function.origin->source});
    }
    if (!blame) continue;
    for (const auto& input : function.inputs) {
      if (input.producer) functions.try_emplace(input.producer.get(), blame);
      if (input.parameter) parameters.try_emplace(input.parameter->leaf->serial, blame);
    }
  }
  for (const auto& [serial, cell] : walk.parameters) {
    if (is_lost(cell->value->place)) parameters.try_emplace(serial);
  }
}

void add_report_graph(BackwardReport& report, std::map<Id, std::size_t> parameters,
                      DeadEnds dead_ends, const Walk& walk, const BlockedByLostNode& stranded,
                      const ParameterStatuses& statuses) {
  ReportGraphBuilder(report, std::move(parameters), std::move(dead_ends))
      .fill(walk, stranded, statuses);
}

}  // namespace weft::detail
