// A backward report as a Graphviz picture. The report's graph has a vertex for each parameter and
// each op. The picture puts those of one module in one box.

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>
#include <weft/report.hpp>

#include "runtime/autograd/findings.hpp"
#include "runtime/autograd/module_path.hpp"
#include "runtime/autograd/names.hpp"
#include "runtime/core/text.hpp"

namespace weft {
namespace {

using namespace detail;

constexpr std::size_t max_boxes = 16;  ///< So many fit a screen, one below the other.
constexpr std::size_t max_ops_in_label = 4;
constexpr std::size_t max_label_bytes = 100;

/// A parameter, the calls of an op from one line, or a cut.
struct Vertex {
  enum class Kind : std::uint8_t { parameter, function, cut };
  /// A dead end that keeps no parameter from learning is `harmless`.
  enum class State : std::uint8_t { sound, faulty, harmless };

  Kind kind = Kind::function;
  State state = State::sound;
  std::string_view node;
  std::string_view name;  ///< Of the parameter or op.
  const Source* location = nullptr;
  const MissingGradient* missing = nullptr;
  std::uint32_t model = 0;  ///< As in a Source.
  ModulePath path;          ///< Of its module, or of a parameter that has a box of its own.
  bool is_hidden = false;
  std::vector<std::size_t> consumers;
  std::optional<std::size_t> parameter;  ///< The first that a function takes.
};

using Kind = Vertex::Kind;
using State = Vertex::State;

/// The report's graph, with a vertex more for each cut that a finding names.
struct Graph {
  std::vector<Finding> findings;
  std::vector<Vertex> vertices;
  std::map<std::uint32_t, std::string_view> titles;  ///< Of the models, where the report has them.
  std::set<std::pair<std::uint32_t, ModulePath>> containers;  ///< Modules that hold others.

  Graph(const BackwardReport& report, const ReportOptions& options)
      : findings(findings_of(report.missing, options)) {
    add_vertices(report);
    add_cuts(report);
    mark_faulty_paths();
    for (Vertex& vertex : vertices)
      vertex.is_hidden |= vertex.state == State::harmless && !options.notes;
    find_models();
    find_paths(options);
  }

  bool is_container(std::uint32_t model, const ModulePath& path) const {
    return containers.contains({model, path});
  }

  /// Whether a function is a root of the pass, or the last of a dead end.
  bool is_last(const Vertex& vertex) const {
    return std::ranges::none_of(vertex.consumers, [&](std::size_t i) {
      return !vertices[i].is_hidden &&
             (vertex.state != State::sound || vertices[i].state == State::sound);
    });
  }

 private:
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

  /// A cut's vertex takes the place of the dead ends that the report has for the same op and line.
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

  /// The dead ends that follow from a parameter without a gradient are not harmless.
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

  /// The model of the op that takes a parameter in the parameter's own module, or else of any op.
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
    // A model that no op of the report has run gets a number from the other end.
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

/// Which vertices share a box.
struct Boxes {
  std::vector<std::vector<const Vertex*>> members;
  std::vector<std::optional<std::size_t>> of_vertex;  ///< Arrows pass through a vertex with none.

  /// Modules deeper than `depth` are folded into those around them. With `only_parameters`, ops get
  /// no box that would hold no parameter.
  Boxes(const Graph& graph, std::size_t depth, bool only_parameters) {
    // A folded box holds either what learns or what does not.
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
        box = box_for(
            lines, Line{vertex.node, vertex.location->file, vertex.location->line, vertex.state});
      } else if (vertex.parameter && (is_outside || !is_between_modules)) {
        box = of_vertex.at(*vertex.parameter);
      }
      if (box) members[*box].push_back(&vertex);
    }
  }
};

/// The most detail that fits a screen.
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

struct Arrow {
  bool is_direct = false;  ///< One edge of the report leads from box to box.
  State state = State::harmless;
};

/// For each box, those that take its results.
using Arrows = std::vector<std::map<std::size_t, Arrow>>;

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
  // Residual connections would lead from each block to every later one, and so would each parameter
  // to its cut.
  for (std::size_t from = 0; from < arrows.size(); ++from) {
    for (auto arrow = arrows[from].begin(); arrow != arrows[from].end();) {
      const bool is_implied =
          !arrow->second.is_direct && has_longer_path(arrows, from, arrow->first);
      arrow = is_implied ? arrows[from].erase(arrow) : std::next(arrow);
    }
  }
  return arrows;
}

/// For the inside of a quoted string of Graphviz, which also reads HTML entities there.
std::string escaped(std::string_view text) {
  std::size_t length = std::min(text.size(), max_label_bytes);
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;  // UTF-8
  std::string out;
  for (const char c : printable(text.substr(0, length))) {
    if (c == '"' || c == '\\') out += '\\';
    out += c;
    if (c == '&') out += "amp;";
  }
  return length < text.size() ? out + "..." : out;
}

std::string line_of(const Source& source) {
  return to_string(Source{source.file, source.line});
}

std::string fault_of(const MissingGradient& missing) {
  const std::string line = line_of(missing.location);
  switch (missing.cause) {
    case Cause::unused: return "no gradient: unused at " + line;
    case Cause::node_lost: return fmt::format("no gradient: {} was lost", missing.op_node);
    case Cause::stale: return "older value used at " + line;
    case Cause::not_optimized: return "in no optimiser";
    case Cause::not_cleared: return "gradient applied twice";
    case Cause::all_zero: return "gradient all zero";
    case Cause::not_finite: return "gradient not finite";
    case Cause::not_differentiable:
    case Cause::detached:
    case Cause::left_graph: break;
  }
  return "no gradient";
}

/// What a box holds.
struct Contents {
  std::vector<const Vertex*> parameters;
  std::vector<const MissingGradient*> missing;
  std::vector<const Vertex*> functions;

  explicit Contents(const std::vector<const Vertex*>& members) {
    for (const Vertex* member : members) {
      (member->kind == Kind::parameter ? parameters : functions).push_back(member);
      if (member->missing != nullptr) missing.push_back(member->missing);
    }
  }

  std::string ops() const {
    std::vector<std::string_view> names;
    for (const Vertex* function : functions) {
      if (std::ranges::count(names, function->name) == 0) names.push_back(function->name);
    }
    std::string text;
    for (std::size_t i = 0; i < std::min(names.size(), max_ops_in_label); ++i) {
      text.append(i == 0 ? "" : ", ").append(names[i]);
    }
    return names.size() > max_ops_in_label ? text + ", ..." : text;
  }

  std::string module() const {
    std::vector<ModulePath> paths;
    for (const Vertex* member : parameters.empty() ? functions : parameters)
      paths.push_back(member->path);
    return range_of(paths);
  }

  /// "12 parameters", and what is wrong with them.
  std::string tally() const {
    const std::string all = count_of(parameters.size(), "parameter");
    if (missing.empty()) return all;
    const std::string some =
        missing.size() < parameters.size() ? fmt::format("{} of ", missing.size()) : "";
    const bool differ = std::ranges::any_of(missing, [&](const MissingGradient* m) {
      return m->cause != missing[0]->cause && (has_gradient(*m) || has_gradient(*missing[0]));
    });
    return fmt::format("{}{}, {}", some, all, differ ? "several faults" : fault_of(*missing[0]));
  }
};

std::vector<std::string> label_of(const Graph& graph, const std::vector<const Vertex*>& members,
                                  bool has_several_models) {
  const Vertex& first = *members.front();
  if (first.kind == Kind::cut) {
    return {is_under_no_grad(*first.missing) ? "NoGrad" : std::string(first.name),
            to_string(*first.location)};
  }
  const Contents box(members);
  const std::string module = box.module();
  if (box.parameters.empty()) {
    return module.empty() ? std::vector{box.ops(), line_of(*first.location)}
                          : std::vector{module, box.ops()};
  }
  const std::string line = box.functions.empty() ? "" : line_of(*box.functions[0]->location);
  const auto title = graph.titles.find(first.model);
  const std::string model = title != graph.titles.end() ? std::string(title->second) : line;
  if (module.empty()) {
    if (title != graph.titles.end()) return {model, box.tally()};
    return {box.functions.empty() ? "others" : fmt::format("{} at {}", box.ops(), line),
            box.tally()};
  }
  const std::string name =
      has_several_models && !model.empty() ? fmt::format("{} of {}", module, model) : module;
  if (module != NameParts(first.name).plain) return {name, box.tally()};
  return box.missing.empty() ? std::vector{name} : std::vector{name, fault_of(*box.missing[0])};
}

std::string_view style_of(const std::vector<const Vertex*>& members) {
  if (members.front()->kind == Kind::cut) {
    return R"(, style=filled, color="#c62828", fillcolor="#c62828", fontcolor=white)";
  }
  State state = State::harmless;
  for (const Vertex* member : members) state = std::min(state, member->state);
  const auto is_missing = [](const Vertex* member) { return member->missing != nullptr; };
  if (state == State::faulty || std::ranges::any_of(members, is_missing)) {
    return R"(, style="rounded,dashed,filled", color="#c62828", fillcolor="#ffebee")";
  }
  return state == State::harmless ? R"(, style="rounded,dashed", color=gray50, fontcolor=gray40)"
                                  : "";
}

}  // namespace

std::string to_dot(const BackwardReport& report, const ReportOptions& options) {
  const Graph graph(report, options);
  const Boxes boxes = fit_boxes(graph, options);
  std::set<std::uint32_t> models;
  for (const Vertex& vertex : graph.vertices) {
    if (vertex.kind == Kind::parameter && vertex.model != 0) models.insert(vertex.model);
  }

  std::map<std::string_view, std::string> clusters;
  for (std::size_t i = 0; i < boxes.members.size(); ++i) {
    const auto& members = boxes.members[i];
    std::string label;
    for (const std::string& line : label_of(graph, members, models.size() > 1)) {
      label += (label.empty() ? "" : "\\n") + escaped(line);
    }
    clusters[members.front()->node] +=
        fmt::format("    v{} [label=\"{}\"{}];\n", i, label, style_of(members));
  }

  std::string text = fmt::format(
      "digraph backward {{\n"
      "  graph [label=\"{}\", labelloc=t, fontname=Helvetica, fontsize=12, ranksep=0.22];\n"
      "  node [shape=box, style=rounded, fontname=Helvetica, fontsize=11, height=0.3];\n"
      "  edge [arrowsize=0.7];\n",
      totals_of(report));
  for (const auto& [node, vertices] : clusters) {
    text += fmt::format(
        "  subgraph \"cluster_{0}\" {{\n    label=\"{0}\"; labeljust=l; color=gray60;\n{1}  }}\n",
        escaped(node), vertices);
  }
  const Arrows arrows = arrows_between(graph, boxes);
  for (std::size_t from = 0; from < arrows.size(); ++from) {
    for (const auto& [to, arrow] : arrows[from]) {
      const char* color = arrow.state == State::faulty ? "\"#c62828\"" : "gray50";
      text += fmt::format(
          "  v{} -> v{}{};\n", from, to,
          arrow.state == State::sound ? "" : fmt::format(" [style=dashed, color={}]", color));
    }
  }
  return text + "}\n";
}

}  // namespace weft
