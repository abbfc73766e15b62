#include "runtime/autograd/diagram/vertices.hpp"

#include <limits>
#include <string>
#include <tuple>

#include "runtime/autograd/parameter_names.hpp"

namespace weft::detail::diagram {
namespace {

/// Builds a Graph. graph_of() calls the steps in the order in which they are defined.
struct Builder : Graph {
  void add_vertices(const BackwardReport& report) {
    for (const auto& p : report.parameters) {
      vertices.push_back({Kind::parameter, State::sound, p.node, p.name});
    }
    for (const auto& m : report.missing) {
      vertices.push_back({Kind::parameter, State::faulty, m.node, m.name, nullptr, &m});
    }
    for (const auto& f : report.functions) {
      vertices.push_back({Kind::function, State::sound, f.node, f.op, &f.location});
    }
    for (const auto& u : report.unreachable) {
      const State state = u.cause == Cause::node_lost ? State::faulty : State::harmless;
      vertices.push_back({Kind::function, state, u.node, u.op, &u.location});
    }
    for (const auto& [from, to] : report.edges) {
      Vertex& consumer = vertices.at(to);
      vertices.at(from).consumers.push_back(to);
      if (vertices[from].kind == Kind::parameter && !consumer.parameter) consumer.parameter = from;
    }
  }

  /// Adds a vertex for each cut. It replaces the report's unreached ops with the same name and
  /// line.
  void add_cuts(const BackwardReport& report) {
    using Line = std::tuple<std::string_view, std::string_view, std::string_view, int>;
    std::map<Line, std::size_t> cuts;
    const std::size_t count = vertices.size();
    for (const Finding& finding : findings) {
      const MissingGradient& first = finding.first();
      if (!ends_at_cut(first) && !is_under_no_grad(first)) continue;
      if (ends_at_cut(first)) {
        cuts[{first.op, first.op_node, first.location.file, first.location.line}] = vertices.size();
      }
      for (const MissingGradient* m : finding.parameters) {
        const auto index = static_cast<std::size_t>(m - report.missing.data());
        vertices[report.parameters.size() + index].consumers.push_back(vertices.size());
      }
      vertices.push_back(
          {Kind::cut, State::faulty, first.op_node, first.op, &finding.location, &first});
    }
    for (std::size_t from = 0; from < count; ++from) {
      for (std::size_t& to : vertices[from].consumers) {
        Vertex& end = vertices[to];
        if (end.state != State::harmless) continue;
        const auto cut = cuts.find({end.name, end.node, end.location->file, end.location->line});
        if (cut == cuts.end()) continue;
        end.is_hidden = true;
        to = cut->second;
      }
    }
  }

  /// Marks as faulty the unreached ops downstream of a parameter that has no gradient.
  void mark_faulty_paths() {
    std::vector<const Vertex*> stack;
    for (const Vertex& vertex : vertices) {
      if (vertex.missing != nullptr && !has_gradient(*vertex.missing)) stack.push_back(&vertex);
    }
    while (!stack.empty()) {
      const Vertex& vertex = *stack.back();
      stack.pop_back();
      for (const std::size_t i : vertex.consumers) {
        if (vertices[i].state != State::harmless) continue;
        vertices[i].state = State::faulty;
        stack.push_back(&vertices[i]);
      }
    }
  }

  /// The number of a parameter's model. It comes from an op that uses the parameter, preferably one
  /// in the parameter's own module.
  std::uint32_t model_of(const Vertex& parameter) const {
    const std::string holder = join_path(shortened(split_path(NameParts(parameter.name).plain), 1));
    const MissingGradient* missing = parameter.missing;
    std::uint32_t model =
        missing != nullptr && !ends_at_cut(*missing) ? missing->location.model : 0;
    for (const std::size_t i : parameter.consumers) {
      if (vertices[i].kind != Kind::function) continue;
      const Source& call = *vertices[i].location;
      if (call.model != 0 && (model == 0 || call.module == holder)) model = call.model;
    }
    return model;
  }

  static std::string_view title_of(const Vertex& parameter) {
    const bool is_known = parameter.missing != nullptr && !parameter.missing->model.empty();
    return is_known ? parameter.missing->model : NameParts(parameter.name).title;
  }

  void find_models() {
    std::map<std::string_view, std::uint32_t> numbers;
    for (Vertex& vertex : vertices) {
      if (vertex.kind == Kind::function) vertex.model = vertex.location->model;
      if (vertex.kind != Kind::parameter) continue;
      vertex.model = model_of(vertex);
      const std::string_view title = title_of(vertex);
      if (vertex.model != 0 && !title.empty() && titles.try_emplace(vertex.model, title).second) {
        numbers.try_emplace(title, vertex.model);
      }
    }
    // A model with no op in the report gets an unused number, counting down from the maximum.
    std::uint32_t spare = std::numeric_limits<std::uint32_t>::max();
    for (Vertex& vertex : vertices) {
      if (vertex.kind != Kind::parameter || title_of(vertex).empty()) continue;
      vertex.model = numbers.try_emplace(title_of(vertex), spare--).first->second;
      titles.try_emplace(vertex.model, title_of(vertex));
    }
  }

  void find_paths(const ReportOptions& options) {
    std::set<std::pair<std::uint32_t, ModulePath>> layers;
    for (Vertex& vertex : vertices) {
      if (vertex.kind != Kind::function) continue;
      const std::size_t inside = options.all_names ? 0 : vertex.location->depth_in_layer;
      vertex.path = shortened(split_path(vertex.location->module), inside);
      if (inside > 0) layers.emplace(vertex.model, vertex.path);
    }
    for (Vertex& vertex : vertices) {
      if (vertex.kind != Kind::parameter) continue;
      const bool folds = vertex.missing != nullptr && !options.all_names;
      vertex.path = shortened(split_path(NameParts(vertex.name).plain),
                              1 + (folds ? vertex.missing->depth_in_layer : 0));
      for (std::size_t depth = 0; depth < vertex.path.size(); ++depth) {
        if (layers.contains({vertex.model, truncated(vertex.path, depth)}))
          vertex.path.resize(depth);
      }
    }
    for (const Vertex& vertex : vertices) {
      for (std::size_t depth = 0; depth < vertex.path.size() && !vertex.is_hidden; ++depth) {
        containers.emplace(vertex.model, truncated(vertex.path, depth));
      }
    }
    containers.emplace(0, ModulePath());  // The program itself.
    for (Vertex& vertex : vertices) {
      if (vertex.kind == Kind::parameter && is_container(vertex.model, vertex.path)) {
        vertex.path = split_path(NameParts(vertex.name).plain);
      }
    }
  }
};

}  // namespace

Graph graph_of(const BackwardReport& report, const ReportOptions& options) {
  Builder graph{{findings_of(report.missing, options)}};
  graph.add_vertices(report);
  graph.add_cuts(report);
  graph.mark_faulty_paths();
  for (Vertex& vertex : graph.vertices) {
    vertex.is_hidden |= vertex.state == State::harmless && !options.notes;
  }
  graph.find_models();
  graph.find_paths(options);
  return static_cast<Graph&&>(graph);
}

}  // namespace weft::detail::diagram
