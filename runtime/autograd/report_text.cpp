// A backward report as text and as JSON.

#include "runtime/autograd/report_text.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <ostream>

#include "runtime/autograd/findings.hpp"
#include "runtime/base/text.hpp"

namespace weft {
namespace {

using namespace detail;
using Json = nlohmann::ordered_json;

constexpr std::size_t columns = 100;

/// Joins the pieces into indented lines, breaking lines only between pieces.
std::string wrapped(const std::vector<std::string>& pieces) {
  constexpr std::string_view indent = "    ";
  std::string text;
  std::string line;
  for (const std::string& piece : pieces) {
    if (!line.empty() && line.size() + 1 + piece.size() > columns) {
      text += line + '\n';
      line.clear();
    }
    line.append(line.empty() ? indent : " ").append(printable(piece));
  }
  return text + line + '\n';
}

std::string note_on(const std::vector<BackwardReport::Parameter>& parameters, std::string_view what,
                    const ReportOptions& options) {
  if (parameters.empty()) return "";
  std::vector<MissingGradient> entries;
  std::vector<const MissingGradient*> list;
  entries.reserve(parameters.size());
  list.reserve(parameters.size());
  for (const auto& p : parameters)
    list.push_back(&entries.emplace_back(MissingGradient{p.name, p.node}));
  return fmt::format("  note: {} {} {}:\n{}", count_of(list.size(), "parameter"),
                     list.size() == 1 ? "is" : "are", what,
                     wrapped(list_parameters(list, options)));
}

std::string note_on(const Unreachable& end) {
  std::string_view why = to_string(end.cause);
  if (end.cause == Cause::not_differentiable) why = "no derivative leads back";
  if (end.cause == Cause::node_lost) why = "cut off by a lost node";
  if (end.cause == Cause::left_graph) why = "its value left the graph";
  const std::string times = end.count == 1 ? "" : fmt::format(" x{}", end.count);
  return printable(fmt::format("  note: did not reach {}{} on {}, {} ({})", end.op, times, end.node,
                               to_string(end.location), why)) +
         '\n';
}

Json json_of(const Source& source) {
  return {{"file", source.file}, {"line", source.line}, {"module", source.module}};
}

Json json_of(const std::vector<BackwardReport::Parameter>& parameters) {
  Json list = Json::array();
  for (const auto& p : parameters) list.push_back({{"name", p.name}, {"node", p.node}});
  return list;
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

std::vector<std::string> detail::describe(std::span<const MissingGradient> missing) {
  std::vector<std::string> lines;
  for (const Finding& finding : findings_of(missing, {})) {
    const auto [fault, advice] = wording_of(finding);
    std::string line = fault + ':';
    for (const std::string& piece : list_parameters(finding.parameters, {})) line += ' ' + piece;
    lines.push_back(printable(fmt::format("{}. {}", line, advice)));
  }
  return lines;
}

std::string to_string(const BackwardReport& report, const ReportOptions& options) {
  std::string text = totals_of(report) + '\n';
  for (const Finding& finding : findings_of(report.missing, options)) {
    const auto [fault, advice] = wording_of(finding);
    text += fmt::format("  {}:\n{}    {}\n", printable(fault),
                        wrapped(list_parameters(finding.parameters, options)), printable(advice));
  }
  if (!options.notes) return text;
  text += note_on(report.frozen, "frozen", options);
  text += note_on(report.pending, "left to the pass of a result that is still alive", options);
  for (const Unreachable& end : report.unreachable) text += note_on(end);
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
                       {"location", json_of(m.location)},
                       {"model", m.model}});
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
                 {"pending", json_of(report.pending)},
                 {"missing", missing},
                 {"unreachable", unreachable}};
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace weft
