#pragma once

// The second stage of drawing a report's diagram: which vertices share a box, and the arrows
// between boxes.

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "runtime/autograd/diagram/vertices.hpp"

namespace weft::detail::diagram {

/// An assignment of the graph's vertices to the boxes of the diagram.
struct Boxes {
  std::vector<std::vector<const Vertex*>> members;
  /// Each vertex's box. Arrows pass through a vertex that has no box.
  std::vector<std::optional<std::size_t>> of_vertex;

  /// Modules deeper than `depth` are folded into their parents. With `only_parameters`, boxes that
  /// would hold only ops are left out, except for cuts and the last op of a path.
  Boxes(const Graph& graph, std::size_t depth, bool only_parameters);
};

/// Chooses the most detailed grouping that fits on a screen.
Boxes fit_boxes(const Graph& graph, const ReportOptions& options);

struct Arrow {
  bool is_direct = false;  ///< Whether a single edge of the report joins the two boxes.
  State state = State::harmless;
};

/// For each box, the arrows to the boxes that consume its results.
using Arrows = std::vector<std::map<std::size_t, Arrow>>;

Arrows arrows_between(const Graph& graph, const Boxes& boxes);

}  // namespace weft::detail::diagram
