#pragma once

// The second stage of a report's picture: which vertices share a box, and the arrows between boxes.

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "runtime/autograd/diagram/vertices.hpp"

namespace weft::detail::picture {

struct Boxes {
  std::vector<std::vector<const Vertex*>> members;
  std::vector<std::optional<std::size_t>> of_vertex;  ///< Arrows pass through a vertex with none.

  /// Modules deeper than `depth` are folded into those around them. With `only_parameters`, ops get
  /// no box that would hold no parameter.
  Boxes(const Graph& graph, std::size_t depth, bool only_parameters);
};

/// The most detail that fits a screen.
Boxes fit_boxes(const Graph& graph, const ReportOptions& options);

struct Arrow {
  bool is_direct = false;  ///< One edge of the report leads from box to box.
  State state = State::harmless;
};

/// For each box, those that take its results.
using Arrows = std::vector<std::map<std::size_t, Arrow>>;

Arrows arrows_between(const Graph& graph, const Boxes& boxes);

}  // namespace weft::detail::picture
