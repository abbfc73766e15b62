// Draws a backward report as a Graphviz diagram with a box for each module. This file has the
// labels and the styles.

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>
#include <weft/report.hpp>

#include "runtime/autograd/diagram/boxes.hpp"
#include "runtime/autograd/findings.hpp"
#include "runtime/autograd/module_path.hpp"
#include "runtime/autograd/parameter_names.hpp"
#include "runtime/base/text.hpp"

namespace weft {
namespace {

using namespace detail;
using namespace detail::diagram;

constexpr std::size_t max_ops_in_label = 4;
constexpr std::size_t max_label_bytes = 100;

/// Truncates and escapes text for a quoted Graphviz string, in which HTML entities are interpreted
/// too.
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
  std::string parameter_summary() const {
    std::string all = count_of(parameters.size(), "parameter");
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
    if (title != graph.titles.end()) return {model, box.parameter_summary()};
    return {box.functions.empty() ? "others" : fmt::format("{} at {}", box.ops(), line),
            box.parameter_summary()};
  }
  const std::string name =
      has_several_models && !model.empty() ? fmt::format("{} of {}", module, model) : module;
  if (module != NameParts(first.name).plain) return {name, box.parameter_summary()};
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
  const Graph graph = graph_of(report, options);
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
