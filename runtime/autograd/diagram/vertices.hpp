#pragma once

// The first stage of drawing a report's diagram: its vertices, each with its module and its state.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>
#include <weft/report.hpp>

#include "runtime/autograd/findings.hpp"
#include "runtime/autograd/module_path.hpp"

namespace weft::detail::diagram {

/// A parameter, the calls of an op from one line, or a cut.
struct Vertex {
  enum class Kind : std::uint8_t { parameter, function, cut };
  /// `harmless` is for an op that backward did not reach, if no parameter misses a gradient because
  /// of it.
  enum class State : std::uint8_t { sound, faulty, harmless };

  Kind kind = Kind::function;
  State state = State::sound;
  std::string_view node;
  std::string_view name;  ///< Of the parameter or op.
  const Source* location = nullptr;
  const MissingGradient* missing = nullptr;
  std::uint32_t model = 0;  ///< As in a Source.
  /// The path of its module, or its own path if it is a parameter with its own box.
  ModulePath path;
  bool is_hidden = false;
  std::vector<std::size_t> consumers;
  std::optional<std::size_t> parameter;  ///< The first parameter vertex that this op takes.
};

using Kind = Vertex::Kind;
using State = Vertex::State;

/// The report's graph, with an extra vertex for each cut that a finding names.
struct Graph {
  std::vector<Finding> findings;
  std::vector<Vertex> vertices;
  std::map<std::uint32_t, std::string_view> titles;           ///< The models' titles, where known.
  std::set<std::pair<std::uint32_t, ModulePath>> containers;  ///< Modules that hold others.

  bool is_container(std::uint32_t model, const ModulePath& path) const {
    return containers.contains({model, path});
  }

  /// Whether an op is a root of the pass, or the last op of a branch that the pass did not reach.
  bool is_last(const Vertex& vertex) const {
    return std::ranges::none_of(vertex.consumers, [&](std::size_t i) {
      return !vertices[i].is_hidden &&
             (vertex.state != State::sound || vertices[i].state == State::sound);
    });
  }
};

/// The result points into the report.
Graph graph_of(const BackwardReport& report, const ReportOptions& options);

}  // namespace weft::detail::diagram
