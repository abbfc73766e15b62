#include "runtime/autograd/findings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "runtime/autograd/gradient_state.hpp"
#include "runtime/autograd/module_path.hpp"
#include "runtime/autograd/parameter_names.hpp"

namespace weft::detail {
namespace {

constexpr std::size_t max_lines_of_a_model = 3;  ///< More lines are merged into one finding.
constexpr std::size_t max_names = 4;             ///< More parameters are counted by module.
constexpr std::size_t max_items = 8;             ///< In the list of one model on one node.

using Parameters = std::vector<const MissingGradient*>;

bool is_of_step(const MissingGradient& missing) {
  return missing.op == "step";
}

/// The key that groups parameters into findings, apart from their line.
auto kind_of(const MissingGradient& m) {
  const bool is_lost = m.cause == Cause::node_lost;
  const bool is_cut = ends_at_cut(m);
  const int rank = is_lost ? 0 : (is_cut ? 1 : (is_under_no_grad(m) ? 2 : 3));
  return std::tuple(rank, m.cause, m.op.empty() && !is_lost, is_of_step(m),
                    is_cut ? m.op : std::string(), is_cut || is_lost ? m.op_node : std::string());
}

Finding finding_at_one_line(Parameters parameters) {
  std::vector<ModulePath> modules;
  modules.reserve(parameters.size());
  for (const MissingGradient* m : parameters) modules.push_back(split_path(m->location.module));
  Source location = parameters.front()->location;
  location.module = join_path(common_prefix(modules));
  return {std::move(parameters), std::move(location)};
}

/// The parameters of one module, or of several that are folded into one.
struct Item {
  std::string_view first_name;
  std::vector<ModulePath> holders;

  std::string text() const {
    if (holders.size() == 1) return std::string(first_name);
    const std::string range = range_of(holders);
    return range.empty() ? fmt::format("{} and {} more", first_name, holders.size() - 1)
                         : fmt::format("{} in {}", holders.size(), range);
  }
};

/// Groups parameters by their module path, truncated to `depth`. Depth 0 is like depth 1, but also
/// merges the numbered modules into one item.
std::map<ModulePath, Item, ByPath> items_at(const Parameters& parameters, std::size_t depth) {
  std::map<ModulePath, Item, ByPath> items;
  for (const MissingGradient* m : parameters) {
    const std::string_view name = NameParts(m->name).plain;
    const ModulePath holder = shortened(split_path(name), 1);
    ModulePath key =
        truncated(shortened(holder, m->depth_in_layer), std::max<std::size_t>(depth, 1));
    if (depth == 0 && !key.empty() && is_index(key[0])) key = {"0"};
    if (holder.empty() && m->model.empty()) key = {name};
    items.try_emplace(key, Item{name}).first->second.holders.push_back(holder);
  }
  return items;
}

/// Counts parameters by module, folding modules into their parents until the list is short.
std::vector<std::string> count_by_module(const Parameters& parameters) {
  std::size_t depth = 0;
  for (const MissingGradient* m : parameters) depth = std::max(depth, split_path(m->name).size());
  auto items = items_at(parameters, depth);
  while (items.size() > max_items && depth > 0) items = items_at(parameters, --depth);

  std::vector<std::string> texts;
  std::size_t listed = 0;
  for (const auto& [path, item] : items) {
    if (texts.size() == max_items) break;
    texts.push_back(item.text());
    listed += item.holders.size();
  }
  if (listed < parameters.size())
    texts.push_back(fmt::format("and {} more", parameters.size() - listed));
  return texts;
}

}  // namespace

bool is_under_no_grad(const MissingGradient& missing) {
  return missing.cause == Cause::detached && missing.op != "detach";
}

bool ends_at_cut(const MissingGradient& missing) {
  return missing.cause == Cause::not_differentiable || missing.cause == Cause::left_graph ||
         (missing.cause == Cause::detached && !is_under_no_grad(missing));
}

bool has_gradient(const MissingGradient& missing) {
  using enum Cause;
  const Cause cause = missing.cause;
  return cause == stale || cause == not_optimized || cause == not_cleared || cause == all_zero ||
         cause == not_finite;
}

std::string count_of(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string totals_of(const BackwardReport& report) {
  const std::size_t sound = report.parameters.size();
  std::string text =
      fmt::format("backward reached {} of {}{}, over {}", sound,
                  count_of(sound + report.missing.size(), "parameter"),
                  std::ranges::any_of(report.missing, has_gradient) ? " without a fault" : "",
                  count_of(report.nodes.size(), "node"));
  if (const std::size_t frozen = report.frozen.size(); frozen > 0) {
    text += fmt::format("; {} more {} frozen", frozen, frozen == 1 ? "is" : "are");
  }
  return text;
}

std::vector<Finding> findings_of(std::span<const MissingGradient> missing,
                                 const ReportOptions& options) {
  // Each cut is a separate mistake. Other faults repeat at every line that uses the model, so their
  // lines may be merged.
  using Lines = std::map<std::pair<std::string_view, int>, Parameters>;
  std::map<std::pair<decltype(kind_of(missing[0])), std::string_view>, Lines> kinds;
  for (const MissingGradient& m : missing) {
    const bool spans_models = ends_at_cut(m) || is_of_step(m) || m.cause == Cause::node_lost;
    Lines& lines = kinds[{kind_of(m), spans_models ? std::string_view() : m.model}];
    lines[{m.location.file, m.location.line}].push_back(&m);
  }

  std::vector<Finding> findings;
  for (const auto& [kind, lines] : kinds) {
    const MissingGradient& first = *lines.begin()->second.front();
    const bool are_many = lines.size() > max_lines_of_a_model && !ends_at_cut(first);
    const bool as_one = first.cause == Cause::node_lost || (are_many && !options.all_names);
    const std::size_t before = findings.size();
    for (const auto& [line, parameters] : lines) {
      if (as_one && findings.size() > before) {
        Finding& all = findings.back();
        all.parameters.insert(all.parameters.end(), parameters.begin(), parameters.end());
        ++all.other_lines;
      } else {
        findings.push_back(finding_at_one_line(parameters));
      }
    }
  }
  return findings;
}

Wording wording_of(const Finding& finding) {
  const MissingGradient& first = finding.first();
  const bool is_one = finding.parameters.size() == 1;
  const std::string count = count_of(finding.parameters.size(), "parameter");
  const std::string_view them = is_one ? "it" : "them";
  const std::string_view these = is_one ? "the parameter" : "the parameters";
  std::string line = to_string(finding.location);
  if (finding.other_lines > 0)
    line += fmt::format(" (and {})", count_of(finding.other_lines, "other line"));
  const std::string op = first.op.empty()
                             ? "the call at " + line
                             : fmt::format("{} on {}, {}", first.op, first.op_node, line);
  const std::string none = "so no gradient reaches " + count;

  switch (first.cause) {
    case Cause::unused:
      if (is_of_step(first)) {
        return {
            fmt::format("the step at {} finds no gradient for {}, and leaves {}", line, count,
                        is_one ? "it as it is" : "them as they are"),
            fmt::format("Before the step, call backward() on a loss that uses {0}, or freeze {0}.",
                        them)};
      }
      if (first.op.empty()) {
        return {
            fmt::format("no gradient reaches {} that no op has used; see {}", count, line),
            fmt::format("Use {0} in the loss, or freeze {0} with set_requires_grad(false).", them)};
      }
      return {fmt::format("the result of {}, does not lead to the loss, {}", op, none),
              fmt::format("Use that result in the loss, compute it under NoGrad, or freeze {}.",
                          these)};
    case Cause::not_differentiable:
      return {fmt::format("{}, has no useful derivative, {}", op, none),
              "Use a smooth op, or a straight-through estimator: x + detach(f(x) - x)."};
    case Cause::detached: {
      const bool no_grad = is_under_no_grad(first);
      const std::string_view remedy = no_grad ? "Run it outside NoGrad" : "Remove the detach";
      const auto cell = first.cell.lock();
      return {
          fmt::format("{}, {}, {}", op, no_grad ? "ran under NoGrad" : "cuts the path to the loss",
                      none),
          cell && has_own_optimizer(*cell->leaf)
              ? fmt::format("{}. Or if another loss trains {}, as in a GAN, name the parameters "
                            "that this loss trains: backward({{.parameters = ...}}).",
                            remedy, them)
              : fmt::format("{}, or freeze {} with set_requires_grad(false).", remedy, these)};
    }
    case Cause::node_lost:
      return {fmt::format("{} was lost, {}", first.op_node, none),
              fmt::format("{}Run the step again without that node.",
                          first.op.empty() ? "" : fmt::format("The path runs through {}. ", op))};
    case Cause::left_graph:
      return {
          fmt::format("{}, takes a value out of the graph, so no gradient flows from it to {}", op,
                      count),
          first.op == "grad()"
              ? "For a gradient that can be differentiated, use weft::grad."
              : "Put the tensor itself in the loss, and not the numbers that were read from it."};
    case Cause::stale:
      return {fmt::format("{}, used an older value of {}", op, count),
              "Run that line again after each change, inside the training loop."};
    case Cause::not_optimized:
      return {
          fmt::format("no optimiser applies the gradient of {} used by {}", count, op),
          fmt::format("Register the module with add<>(), give {} to an optimiser, or freeze {}.",
                      these, them)};
    case Cause::not_cleared:
      return {
          fmt::format("the step at {} finds that an earlier step has applied the gradient of {}",
                      line, count),
          "Call zero_grad() after each step."};
    case Cause::all_zero:
      return {
          fmt::format("the gradient is zero everywhere for {} used by {}", count, op),
          "Look for a factor of zero, a mask or a saturated activation on the way to the loss."};
    case Cause::not_finite:
      return {fmt::format("the gradient holds a NaN or an infinity for {} used by {}", count, op),
              "Run the forward and the backward pass under CheckFinite, which names the op."};
  }
  return {};
}

std::vector<std::string> list_parameters(std::span<const MissingGradient* const> parameters,
                                         const ReportOptions& options) {
  std::map<std::pair<std::string_view, std::string_view>, Parameters> groups;
  for (const MissingGradient* m : parameters) {
    groups[{m->model.empty() ? NameParts(m->name).title : m->model, m->node}].push_back(m);
  }

  std::vector<std::string> pieces;
  std::size_t groups_listed = 0;
  std::size_t left = parameters.size();
  for (const auto& [key, group] : groups) {
    if (!pieces.empty()) pieces.back() += ';';
    if (groups_listed++ == max_items && !options.all_names) {
      pieces.push_back(fmt::format("and {} more", left));
      break;
    }
    left -= group.size();
    std::vector<std::string> items;
    bool says_model = false;
    if (options.all_names || parameters.size() <= max_names) {
      for (const MissingGradient* m : group) items.push_back(m->name);
      says_model = std::ranges::none_of(
          items, [](const std::string& name) { return NameParts(name).title.empty(); });
    } else {
      items = count_by_module(group);
    }
    for (const std::string& item : items) pieces.push_back(item + ',');
    const auto& [model, node] = key;
    pieces.back().pop_back();
    pieces.back() += fmt::format(" ({})", node);
    if (!model.empty() && !says_model) pieces.push_back(fmt::format("of {}", model));
  }
  return pieces;
}

}  // namespace weft::detail
