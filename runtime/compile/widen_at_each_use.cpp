#include "runtime/compile/passes.hpp"

namespace weft::detail {

void widen_at_each_use(Graph& graph) {
  // Readers that are closer than this share one conversion, as the steps of a recurrent layer do.
  constexpr std::size_t nearby = 32;
  struct Conversion {
    Operation cast;
    std::optional<Id> latest;
    std::size_t last_read = 0;
  };
  const Uses uses(graph);
  std::map<Id, Conversion> conversions;
  for (const Operation& operation : graph.operations) {
    if (operation.is(Op::cast) && is_half(graph.specs[operation.in(0)].dtype) &&
        uses.writer(operation.in(0)) == nullptr) {
      conversions[operation.out()].cast = operation;
    }
  }
  if (conversions.empty()) return;

  for (Operation& operation : std::exchange(graph.operations, {})) {
    for (Id& input : operation.instruction.inputs) {
      const auto found = conversions.find(graph.owner[input]);
      if (found == conversions.end()) continue;
      auto& [cast, latest, last_read] = found->second;
      if (!latest || graph.operations.size() - last_read > nearby) {
        latest = graph.add_value(Spec(graph.specs[cast.out()]));
        graph.operations.emplace_back(cast).instruction.outputs = {*latest};
      }
      last_read = graph.operations.size();
      input = graph.add_value(Spec(graph.specs[input]));
      graph.owner[input] = *latest;
    }
    graph.operations.push_back(std::move(operation));
  }
  graph.drop_unused();
}

}  // namespace weft::detail
