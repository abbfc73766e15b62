#include <ranges>

#include "runtime/compile/passes.hpp"
#include "runtime/ops/helpers.hpp"

namespace weft::detail {

// Visits the cats from last to first, so that the destination of an outer cat is known before those
// of its inputs.
void place_cat_inputs(Graph& graph) {
  const Uses uses(graph);
  for (const Operation& cat : std::views::reverse(graph.operations)) {
    if (!cat.is(Op::cat)) continue;
    const Spec& whole = graph.specs[cat.out()];
    const std::int64_t axis = cat.settings().integer(0);
    if (whole.count() == 0 || axis_of(whole.shape, axis, axis + 1).outer != 1) continue;
    const auto own = graph.places.find(cat.out());
    Graph::Place next = own != graph.places.end() ? own->second : Graph::Place{cat.out(), 0};
    for (const Id part : cat.instruction.inputs) {
      const std::size_t bytes = graph.specs[part].bytes();
      if (uses.writer(part) != nullptr && bytes != 0) graph.places.emplace(graph.owner[part], next);
      next.offset += bytes;
    }
  }
}

}  // namespace weft::detail
