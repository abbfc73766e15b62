#include "runtime/autograd/gradient_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <weft/ops.hpp>

#include "runtime/autograd/parameter_names.hpp"
#include "runtime/autograd/parameter_status.hpp"
#include "runtime/autograd/report_graph.hpp"

namespace weft::detail {
namespace {

MissingGradient explain(const ParameterStatus& status, std::string name) {
  const Leaf& leaf = *status.cell->leaf;
  MissingGradient missing{std::move(name), status.cell->value->place.node(), status.cause};
  if (const OriginRef& origin = status.origin) {
    missing.op = label(*origin);
    missing.op_node = origin->node;
    missing.location = *origin->source;
  } else {
    missing.location = status.module_call ? *status.module_call : *leaf.declared;
    if (status.cause == Cause::node_lost) missing.op_node = missing.node;
  }
  identify(missing, status.cell);
  return missing;
}

bool is_cut(Cause cause) {
  return cause == Cause::not_differentiable || cause == Cause::detached ||
         cause == Cause::left_graph;
}

std::vector<std::string> nodes_of(const BackwardReport& report) {
  std::set<std::string> nodes;
  const auto add = [&](const auto& list) {
    for (const auto& entry : list) nodes.insert(entry.node);
  };
  add(report.parameters);
  add(report.missing);
  add(report.pending);
  add(report.frozen);
  add(report.functions);
  add(report.unreachable);
  return {nodes.begin(), nodes.end()};
}

}  // namespace

struct GradientReportBuilder::State {
  const Walk& walk;
  std::vector<UsageLog::Log> logs;
  ParameterStatuses statuses;
  DeadEnds dead_ends;

  /// Adds the logged ops that the pass did not reach to `dead_ends`. Another thread may be well
  /// into its next forward pass. So only the part of its log that began before its root counts, and
  /// if any of its calls from a line was reached, all of them count as reached.
  void add_log(const UsageLog& usage, UsageLog::Log taken) {
    const bool own = &usage == UsageLog::current().get();
    UsageLog::Log& log = logs.emplace_back(std::move(taken));
    for (const Function* function : walk.functions) {
      const auto group = log.groups.find(function->origin);
      if (group == log.groups.end() || function->tracking.usage.get() != &usage) continue;
      std::size_t& left = group->second.functions;
      if (left > 0 && function->sequence > group->second.first_at) left = own ? left - 1 : 0;
    }
    for (auto& [origin, group] : log.groups) {
      if (group.functions + group.cuts == 0) continue;
      DeadEnd& end = dead_ends[origin];
      end.count += group.functions + group.cuts;
      end.cause = group.cause;
      end.producers.merge(group.producers);
    }
  }

  /// Finalises `dead_ends`. A read such as item() is kept only if it explains a missing gradient,
  /// since most reads only print a loss. A cut that explains a missing gradient is added even if it
  /// came before the last pass, or on another thread.
  void finalize_dead_ends() {
    std::set<OriginRef, ByOrigin> blamed;
    for (const auto& [serial, status] : statuses) {
      if (status.kind != ParameterStatus::Kind::missing || !is_cut(status.cause)) continue;
      blamed.insert(status.origin);
      dead_ends.try_emplace(status.origin, DeadEnd{1, status.cause});
    }
    spread_causes(dead_ends);
    std::erase_if(dead_ends, [&](const auto& entry) {
      return !entry.first->reader.empty() && !blamed.contains(entry.first);
    });
  }

  /// Lists as frozen the parameters of plans that were called as functions. If a plan's names clash
  /// with names in the report, they are prefixed with the line that called the plan.
  void list_plans(BackwardReport& report) const {
    for (const UsageLog::Log& log : logs) {
      for (const auto& [call, names] : log.plans) {
        std::set<std::string> taken;
        const auto add = [&](const auto& list) {
          for (const auto& entry : list) {
            if (entry.node == call->node) taken.insert(entry.name);
          }
        };
        add(report.parameters);
        add(report.missing);
        add(report.pending);
        add(report.frozen);
        const bool clashes =
            std::ranges::any_of(names, [&](const auto& name) { return taken.contains(name); });
        const std::string title =
            clashes ? fmt::format("Plan@{}:{}/", call->source->file, call->source->line) : "";
        for (const std::string& name : names) report.frozen.push_back({title + name, call->node});
      }
    }
  }
};

GradientReportBuilder::GradientReportBuilder(const Walk& walk, std::span<const Tensor> roots,
                                             const BackwardOptions& options)
    : state_(std::make_unique<State>(walk)) {
  UsageLog& own = *UsageLog::current();
  state_->add_log(own, own.take());
  for (const Tensor& root : roots) {
    const auto& producer = root.cell()->history.producer;
    if (producer && producer->tracking.usage.get() != &own) {
      UsageLog& other = *producer->tracking.usage;
      state_->add_log(other, other.take_until(producer->sequence));
    }
  }
  state_->statuses = classify_parameters(walk, roots, options, state_->logs);
  if (options.parameters) state_->logs.clear();
  state_->finalize_dead_ends();
}

GradientReportBuilder::~GradientReportBuilder() = default;

void GradientReportBuilder::check_values(const ParameterGradients& gradients, Caller at) {
  struct Batch {
    std::vector<ParameterStatus*> statuses;
    std::vector<Tensor> sizes;
  };
  std::map<std::string, Batch> batches;  // One for each place, so that each costs one wait.
  for (const auto& [cell, gradient] : gradients) {
    const auto status = state_->statuses.find(cell->leaf->serial);
    if (status == state_->statuses.end() || status->second.kind != ParameterStatus::Kind::learns)
      continue;
    if (gradient.numel() == 0) continue;
    Batch& batch = batches[to_string(gradient.place())];
    batch.statuses.push_back(&status->second);
    // The second term is NaN if any element is not finite, and otherwise 0.
    const Tensor size = amax(abs(gradient)) + sum(gradient * 0);
    batch.sizes.push_back(reshape(size, {1}).to(DType::float64));
  }
  std::map<Id, OriginRef> calls = first_calls(state_->walk);
  for (const auto& [place, batch] : batches) {
    const std::vector<double> sizes = cat(batch.sizes, 0).values<double>(at);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] > 0 && std::isfinite(sizes[i])) continue;
      ParameterStatus& status = *batch.statuses[i];
      status.kind = ParameterStatus::Kind::missing;
      status.cause = sizes[i] == 0 ? Cause::all_zero : Cause::not_finite;
      status.origin = calls[status.cell->leaf->serial];
    }
  }
}

BackwardReport GradientReportBuilder::report(std::span<const std::string> lost) const {
  const BlockedByLostNode stranded(state_->walk, lost);
  std::vector<const Cell*> cells;
  cells.reserve(state_->statuses.size());
  for (const auto& [serial, status] : state_->statuses) cells.push_back(status.cell.get());
  std::vector<std::string> names = unique_names(cells);

  // Vertices are numbered through the report's lists, so those are filled in their order.
  BackwardReport report;
  std::map<Id, std::size_t> vertices;
  std::vector<std::pair<Id, MissingGradient>> missing;
  auto next_name = names.begin();
  for (const auto& [serial, status] : state_->statuses) {
    std::string name = std::move(*next_name++);
    if (const auto blame = stranded.parameters.find(serial); blame != stranded.parameters.end()) {
      const ParameterStatus lost_one{status.cell, ParameterStatus::Kind::missing, Cause::node_lost,
                                     blame->second};
      missing.emplace_back(serial, explain(lost_one, std::move(name)));
    } else if (status.kind == ParameterStatus::Kind::missing) {
      missing.emplace_back(serial, explain(status, std::move(name)));
    } else {
      if (status.kind == ParameterStatus::Kind::learns) vertices[serial] = report.parameters.size();
      auto& information =
          status.kind == ParameterStatus::Kind::pending ? report.pending : report.frozen;
      auto& list = status.kind == ParameterStatus::Kind::learns ? report.parameters : information;
      list.push_back({std::move(name), status.cell->value->place.node()});
    }
  }
  std::ranges::stable_sort(missing, {}, [](const auto& m) -> auto& { return m.second.name; });
  for (auto& [serial, one] : missing) {
    vertices[serial] = report.parameters.size() + report.missing.size();
    report.missing.push_back(std::move(one));
  }
  state_->list_plans(report);
  add_report_graph(report, std::move(vertices), state_->dead_ends, state_->walk, stranded,
                   state_->statuses);
  report.nodes = nodes_of(report);
  return report;
}

std::vector<std::shared_ptr<Cell>> GradientReportBuilder::parameters() const {
  std::vector<std::shared_ptr<Cell>> cells;
  cells.reserve(state_->statuses.size());
  for (const auto& [serial, status] : state_->statuses) cells.push_back(status.cell);
  return cells;
}

void GradientReportBuilder::mark_reached() const {
  for (const Function* function : state_->walk.functions) {
    if (function->tracking.status) function->tracking.status->reached = true;
  }
  const Id now = next_id();
  for (const auto& [serial, cell] : state_->walk.parameters) cell->leaf->reached_at = now;
}

}  // namespace weft::detail
