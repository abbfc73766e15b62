#include "runtime/autograd/diagram/boxes.hpp"

#include <algorithm>
#include <iterator>
#include <tuple>

namespace weft::detail::diagram {
namespace {

constexpr std::size_t max_boxes = 16;  ///< This many fit on a screen, one below the other.

bool has_longer_path(const Arrows& arrows, std::size_t from, std::size_t to) {
  std::vector<std::size_t> stack{from};
  std::set<std::size_t> seen{from};
  while (!stack.empty()) {
    const std::size_t box = stack.back();
    stack.pop_back();
    for (const auto& [next, arrow] : arrows[box]) {
      if (next == to && box != from) return true;
      if (next != to && seen.insert(next).second) stack.push_back(next);
    }
  }
  return false;
}

}  // namespace

Boxes::Boxes(const Graph& graph, std::size_t depth, bool only_parameters) {
  // The key includes the state, so a folded box never mixes vertices that learn with those that do
  // not.
  using Key = std::tuple<std::string_view, std::uint32_t, ModulePath, State>;
  using Line = std::tuple<std::string_view, std::string_view, int, State>;
  std::map<Key, std::size_t> modules;
  std::map<Line, std::size_t> lines;
  const auto box_for = [&](auto& boxes, const auto& key) {
    const auto [entry, added] = boxes.try_emplace(key, members.size());
    if (added) members.emplace_back();
    return entry->second;
  };
  // Parameters come first, so each has its box before the ops that take it.
  for (const Vertex& vertex : graph.vertices) {
    std::optional<std::size_t>& box = of_vertex.emplace_back();
    if (vertex.is_hidden) continue;
    const ModulePath path = truncated(vertex.path, depth);
    const bool is_folded = graph.is_container(vertex.model, path);
    const Key key{vertex.node, vertex.model, path, is_folded ? vertex.state : State::sound};
    const bool is_outside = vertex.model == 0 && vertex.path.empty();
    const bool is_between_modules = is_outside || (is_folded && path.size() < depth);
    if (vertex.kind == Kind::cut) {
      box = members.size();
      members.emplace_back();
    } else if (vertex.kind == Kind::parameter ||
               (!is_between_modules && (!only_parameters || modules.contains(key)))) {
      box = box_for(modules, key);
    } else if (graph.is_last(vertex) || (is_outside && !only_parameters)) {
      box = box_for(lines,
                    Line{vertex.node, vertex.location->file, vertex.location->line, vertex.state});
    } else if (vertex.parameter && (is_outside || !is_between_modules)) {
      box = of_vertex.at(*vertex.parameter);
    }
    if (box) members[*box].push_back(&vertex);
  }
}

Boxes fit_boxes(const Graph& graph, const ReportOptions& options) {
  if (options.all_names) return {graph, max_path_depth, false};
  std::size_t depth = 1;
  for (const Vertex& vertex : graph.vertices) depth = std::max(depth, vertex.path.size());
  const auto cuts =
      static_cast<std::size_t>(std::ranges::count(graph.vertices, Kind::cut, &Vertex::kind));
  for (; depth > 0; --depth) {
    for (const bool only_parameters : {false, true}) {
      Boxes boxes(graph, depth, only_parameters);
      if (boxes.members.size() <= max_boxes + cuts) return boxes;
    }
  }
  return {graph, 0, true};
}

Arrows arrows_between(const Graph& graph, const Boxes& boxes) {
  Arrows arrows(boxes.members.size());
  for (std::size_t from = 0; from < arrows.size(); ++from) {
    std::vector<std::pair<const Vertex*, bool>> stack;
    for (const Vertex* member : boxes.members[from]) stack.emplace_back(member, true);
    std::set<std::size_t> passed;
    while (!stack.empty()) {
      const auto [vertex, is_member] = stack.back();
      stack.pop_back();
      for (const std::size_t i : vertex->consumers) {
        const Vertex& consumer = graph.vertices[i];
        const std::optional<std::size_t> to = boxes.of_vertex[i];
        if (!to && !consumer.is_hidden && passed.insert(i).second)
          stack.emplace_back(&consumer, false);
        if (!to || *to == from) continue;
        Arrow& arrow = arrows[from][*to];
        arrow.is_direct |= is_member && consumer.kind != Kind::cut;
        arrow.state = std::min(arrow.state, consumer.state);
      }
    }
  }
  // Drops indirect arrows that a longer path implies. Otherwise residual connections would draw an
  // arrow from each block to every later one, and each parameter would have an arrow to its cut.
  for (std::size_t from = 0; from < arrows.size(); ++from) {
    for (auto arrow = arrows[from].begin(); arrow != arrows[from].end();) {
      const bool is_implied =
          !arrow->second.is_direct && has_longer_path(arrows, from, arrow->first);
      arrow = is_implied ? arrows[from].erase(arrow) : std::next(arrow);
    }
  }
  return arrows;
}

}  // namespace weft::detail::diagram
