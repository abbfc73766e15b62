// A backward report as text, as JSON and as a picture.

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>
#include <ostream>

#include "runtime/autograd/report.hpp"
#include "runtime/core/text.hpp"

namespace weft {
namespace {

using detail::printable;
using Json = nlohmann::ordered_json;

std::string count_of(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string times(std::size_t count) {
  return count == 1 ? "" : fmt::format(" x{}", count);
}

std::string_view in_words(Cause cause) {
  switch (cause) {
    case Cause::unused: return "unused";
    case Cause::not_differentiable: return "no derivative leads back";
    case Cause::detached: return "detached";
    case Cause::node_lost: return "cut off by a lost node";
    default: return to_string(cause);
  }
  return "";
}

Json json_of(const Source& source) {
  return {{"file", source.file}, {"line", source.line}, {"module", source.module}};
}

Json json_of(const std::vector<BackwardReport::Parameter>& parameters) {
  Json list = Json::array();
  for (const auto& p : parameters) list.push_back({{"name", p.name}, {"node", p.node}});
  return list;
}

/// For the inside of a quoted string of Graphviz, which also reads HTML entities there.
std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') out += '\\';
    out += c;
    if (c == '&') out += "amp;";
  }
  return out;
}

}  // namespace

std::string_view to_string(Cause cause) {
  switch (cause) {
    case Cause::unused: return "unused";
    case Cause::not_differentiable: return "not_differentiable";
    case Cause::detached: return "detached";
    case Cause::node_lost: return "node_lost";
    case Cause::left_graph: return "left_graph";
    case Cause::stale: return "stale";
    case Cause::not_optimized: return "not_optimized";
    case Cause::not_cleared: return "not_cleared";
    case Cause::all_zero: return "all_zero";
    case Cause::not_finite: return "not_finite";
  }
  return "";
}

std::ostream& operator<<(std::ostream& out, Cause cause) {
  return out << to_string(cause);
}

static std::string describe_one(const MissingGradient& missing) {
  const std::string where = to_string(missing.location);
  const std::string op = fmt::format("{} on {}, {}", missing.op, missing.op_node, where);
  std::string why = "its only path ends at " + op;
  if (missing.cause == Cause::node_lost) {
    why = missing.op_node + " was lost";
    if (!missing.op.empty()) why += ", and its path runs through " + op;
  } else if (missing.op.empty()) {
    why = "nothing uses it; see " + where;
  } else if (missing.cause == Cause::unused) {
    why = fmt::format("it goes into {}, but from there nothing leads to the loss", op);
  } else if (missing.cause == Cause::detached && missing.op != "detach") {
    why += ", under NoGrad";
  }
  return printable(fmt::format("{} ({}): no gradient; {}", missing.name, missing.node, why));
}

std::vector<std::string> detail::describe(std::span<const MissingGradient> missing) {
  std::vector<std::string> lines;
  for (const auto& one : missing) lines.push_back(describe_one(one));
  return lines;
}

std::string to_string(const BackwardReport& report, const ReportOptions& /*options*/) {
  const std::size_t reached = report.parameters.size();
  std::string text = fmt::format("backward reached {} of {}, over {}\n", reached,
                                 count_of(reached + report.missing.size(), "parameter"),
                                 count_of(report.nodes.size(), "node"));
  for (const auto& line : detail::describe(report.missing)) text += fmt::format("  {}\n", line);
  if (!report.frozen.empty()) {
    text += fmt::format("  note: {} frozen\n", count_of(report.frozen.size(), "parameter"));
  }
  for (const auto& end : report.unreachable) {
    text += fmt::format("  note: did not reach {}{} on {}, {} ({})\n", end.op, times(end.count),
                        end.node, to_string(end.location), in_words(end.cause));
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, const BackwardReport& report) {
  return out << to_string(report);
}

std::string to_json(const BackwardReport& report) {
  Json missing = Json::array();
  for (const auto& m : report.missing) {
    missing.push_back({{"name", m.name},
                       {"node", m.node},
                       {"cause", to_string(m.cause)},
                       {"op", m.op},
                       {"op_node", m.op_node},
                       {"location", json_of(m.location)}});
  }
  Json unreachable = Json::array();
  for (const auto& u : report.unreachable) {
    unreachable.push_back({{"op", u.op},
                           {"node", u.node},
                           {"cause", to_string(u.cause)},
                           {"location", json_of(u.location)},
                           {"count", u.count}});
  }
  const Json all{{"version", 1},
                 {"ok", report.ok()},
                 {"nodes", report.nodes},
                 {"parameters", json_of(report.parameters)},
                 {"frozen", json_of(report.frozen)},
                 {"missing", missing},
                 {"unreachable", unreachable}};
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string to_dot(const BackwardReport& report, const ReportOptions& /*options*/) {
  std::map<std::string, std::string> clusters;
  std::vector<bool> reached;
  const auto add = [&](const std::string& node, const std::string& label, std::string_view shape,
                       bool is_reached) {
    clusters[node] += fmt::format(
        "    v{} [label=\"{}\", shape={}{}];\n", reached.size(), label, shape,
        is_reached ? "" : R"(, style="dashed,filled", color="#c62828", fillcolor="#ffebee")");
    reached.push_back(is_reached);
  };
  const auto call = [](const auto& f) {
    return fmt::format("{}{}\\n{}", f.op, times(f.count), escaped(to_string(f.location)));
  };
  for (const auto& p : report.parameters) add(p.node, escaped(p.name), "ellipse", true);
  for (const auto& m : report.missing) {
    add(m.node, escaped(m.name) + "\\nno gradient", "ellipse", false);
  }
  for (const auto& f : report.functions) add(f.node, call(f), "box", true);
  for (const auto& u : report.unreachable) {
    add(u.node, fmt::format("{}\\n{}", call(u), to_string(u.cause)), "box", false);
  }

  std::string text = "digraph backward {\n  graph [fontname=Helvetica];\n";
  text += "  node [fontname=Helvetica];\n";
  for (const auto& [node, vertices] : clusters) {
    text += fmt::format("  subgraph \"cluster_{0}\" {{\n    label=\"{0}\";\n{1}  }}\n",
                        escaped(node), vertices);
  }
  for (const auto& [from, to] : report.edges) {
    const bool whole = reached.at(from) && reached.at(to);
    text += fmt::format("  v{} -> v{}{};\n", from, to,
                        whole ? "" : R"( [style=dashed, color="#c62828"])");
  }
  return text + "}\n";
}

}  // namespace weft
