// The statements that run backward, and the checks of their reports.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <weft/ops.hpp>

#include "runtime/autograd/backward.hpp"
#include "runtime/autograd/gradient_state.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/autograd/oracle/program.hpp"

namespace weft::test {

using namespace std::chrono_literals;
using List = Verdict::List;

struct Program::Request {
  std::vector<Tensor> placed;
  std::vector<Tensor> twins;
  BackwardOptions options;
  PassQuery query;
  Names lost_before;  ///< The nodes with a share that were lost before the pass began.

  void add_root(const Handle& root) {
    placed.push_back(root.placed);
    twins.push_back(root.twin);
    query.roots.insert(root.step);
  }
};

void Program::backward_from_any() {
  Request request;
  const bool sums = dice_.one_in(2);
  for (std::size_t i = dice_.one_in(2) ? 1 : 2 + dice_.below(2); i > 0; --i) {
    const std::optional<Handle> last = last_result(false);
    const Handle root = request.placed.empty() && last ? *last : any_matrix();
    cluster_.attempt([&] { request.add_root(sums ? sum_of(root) : root); });
    if (!sums) request.options.gradients.push_back(random_values());
  }
  request.options.retain_graph = dice_.one_in(2);
  if (!request.placed.empty()) run_pass(request);
}

void Program::backward_from_loss() {
  const auto awaits_a_pass = [&](const Handle& x) {
    return is_scalar(x) && !record_[x.step].reached && !record_.needs_dropped_values(x.step);
  };
  const Handle* loss = pick(results_, awaits_a_pass);
  if (loss == nullptr) return;
  if (dice_.one_in(2)) loss = &*std::find_if(results_.rbegin(), results_.rend(), awaits_a_pass);
  Request request;
  request.add_root(*loss);
  request.options.retain_graph = dice_.one_in(5);
  run_pass(request);
}

void Program::choose_options(Request& request) {
  BackwardOptions& options = request.options;
  PassQuery& query = request.query;
  options.strict = dice_.one_in(4);
  options.check_values = dice_.one_in(4);
  if (dice_.one_in(8)) {
    options.parameters.emplace();
    query.parameters.emplace();
    for (const Handle& p : parameters_) {
      if (Dice(statement_.seed ^ p.variable).one_in(2)) continue;
      options.parameters->push_back(p.placed);
      query.parameters->insert(p.step);
    }
  }
  query.retain_graph = options.retain_graph;
  query.held = query.roots;
  for (const Handle& result : results_) query.held.insert(result.step);
  record_.note(fmt::format(
      "backward from {}{}{}{}{}", query.roots, options.retain_graph ? ", retain_graph" : "",
      options.strict ? ", strict" : "", options.check_values ? ", check_values" : "",
      query.parameters ? fmt::format(", for {}", *query.parameters) : ""));
}

std::map<Index, Tensor> Program::twin_gradients(const Request& request) {
  std::map<Index, Tensor> gradients;
  if (record_.reach(request.query.roots).empty()) return gradients;
  at_home([&] {
    backward(request.twins, {.gradients = request.options.gradients, .retain_graph = true});
  });
  for (Handle& p : parameters_) {
    if (const auto gradient = detail::gradient_of(p.twin)) {
      gradients.emplace(p.step, detail::snapshot(*gradient));
    }
    p.twin.zero_grad();
  }
  return gradients;
}

void Program::run_pass(Request& request) {
  choose_options(request);
  const BackwardOptions& options = request.options;
  const std::map<Index, Tensor> added = twin_gradients(request);

  // What the graph's shape decides comes first, since a strict pass may then not run at all.
  Forecast forecast(record_, request.query);
  const bool is_refused = options.strict && !forecast.listed(List::missing).empty();
  if (options.check_values && !is_refused) {
    PassQuery query = request.query;
    for (const auto& [parameter, gradient] : added) {
      const std::vector<double> values = *peek(gradient);
      if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
        query.bad_values[parameter] = Cause::not_finite;
      } else if (std::ranges::count(values, 0) == std::ssize(values)) {
        query.bad_values[parameter] = Cause::all_zero;
      }
    }
    forecast = Forecast(record_, query);
  }
  const bool must_throw = options.strict && !forecast.listed(List::missing).empty();
  const bool must_fail = forecast.poisoned || (checks_finite_ && forecast.derivative_fails);
  std::ranges::set_intersection(cluster_.lost(), forecast.nodes,
                                std::inserter(request.lost_before, request.lost_before.end()));
  while (allows_faults_ && values_.one_in(3)) cluster_.plan_a_fault(values_, 100ms);

  // A pass of backward_async differs from a blocking one only in what it leaves after a failure.
  const bool is_async = !allows_faults_ && !must_throw && !must_fail &&
                        !cluster_.expects_failing_ops() && Dice(statement_.seed).one_in(2);

  count("pass");
  if (is_async) count("pass of backward_async");
  try {
    std::optional<CheckFinite> check;
    if (checks_finite_) check.emplace();
    const BackwardReport report = is_async
                                      ? detail::start_backward(request.placed, options).finish()
                                      : backward(request.placed, options);
    check_report(forecast, report, &options);
    require(!forecast.spent && !forecast.aimless && !must_fail && !must_throw &&
                request.lost_before.empty(),
            "a pass went through that should not have", to_string(report));
  } catch (const BackwardError& error) {
    if (!must_throw || !has(error.what(), "strict")) return check_abort(error, request);
    check_report(forecast, error.report(), nullptr);
    return count("pass refused: strict");
  } catch (const Error& error) {
    const char* why = forecast.spent ? "retain_graph" : "no trainable parameter";
    require((forecast.spent || forecast.aimless) && has(error.what(), why),
            "a pass failed without a report", error.what());
    if (!forecast.spent) record_pass(forecast, nullptr);
    record_.note("  refused");
    return count(fmt::format("pass refused: {}", why));
  }

  for (const auto& [parameter, gradient] : added) {
    const auto [entry, is_first] = gradients_.emplace(parameter, gradient);
    if (!is_first) entry->second = entry->second + gradient;
    adopt_rounding(parameter, forecast.reached);
  }
  count("pass committed");
  if (forecast.nodes.size() >= 3) count("pass committed over 3 places or more");
  if (!cluster_.lost().empty()) count("pass committed after a loss");
}

void Program::adopt_rounding(Index parameter, const Indices& reached) {
  const Moment moved = record_.last(Act::move, parameter);
  const auto came_before = [&](Index i) { return reached.contains(i) && record_[i].time < moved; };
  if (std::ranges::none_of(record_.calls(parameter), came_before)) return;
  const Tensor& placed = parameter_at(parameter).placed;
  const auto values = peek(*detail::gradient_of(placed));
  require(values.has_value(), "a gradient is unreadable", placed.name());
  Tensor& twin = gradients_.at(parameter);
  const auto is_close = [](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           std::abs(a - b) <= 1e-12 * (1 + std::abs(b));
  };
  require(std::ranges::equal(*values, *peek(twin), is_close), "a gradient is wrong", placed.name());
  const detail::Untracked untracked;
  twin = tensor<double>(*values, {2, 2});
}

void Program::check_abort(const BackwardError& error, const Request& request) {
  const std::string_view message = error.what();
  const std::string_view cause = message.substr(0, message.find('\n'));
  const Names nodes = Forecast(record_, request.query).nodes;
  PassQuery query = request.query;
  Names& lost = query.lost_nodes;
  for (const std::string& node : nodes) {
    if (has(cause, ": " + node + " was lost") || has(cause, "; " + node + " was lost")) {
      lost.insert(node);
    }
  }
  record_.note(fmt::format("  {}", cause));
  require(std::ranges::includes(cluster_.lost(), lost), "a living node is blamed", message);
  require(std::ranges::includes(lost, request.lost_before), "a lost node is not named", message);
  require(!lost.empty() || cluster_.is_founded(cause, nodes), "the cause is wrong", message);
  check_report(Forecast(record_, query), error.report(), nullptr);
  Names missing;
  for (const MissingGradient& one : error.report().missing) missing.insert(one.name);
  check_listed(std::string(message.substr(std::min(cause.size() + 1, message.size()))), missing);
  count("pass aborted");
  if (lost.size() > request.lost_before.size()) {
    count("pass aborted: a node was lost in its midst");
  } else if (lost.empty() && has(cause, "link to")) {
    count("pass aborted: a link broke");
  } else if (lost.empty() && has(cause, "graph:")) {
    count(has(cause, "backward of") ? "pass aborted: a derivative failed"
                                    : "pass aborted: an op failed");
  }
}

void Program::check_report(const Forecast& forecast, const BackwardReport& report,
                           const BackwardOptions* committed) {
  const std::string difference = forecast.difference(report);
  if (!difference.empty()) require(false, difference, to_string(report, {.notes = true}));
  check_log(committed != nullptr ? report.missing : std::vector<MissingGradient>());

  for (const auto& [parameter, verdict] : forecast.verdicts) {
    count((verdict.list == List::missing ? "alarm: " : "silence: ") + verdict.rule);
  }
  for (const MissingGradient& missing : report.missing) {
    count(fmt::format("missing: {}{}", to_string(missing.cause),
                      is_cut(missing.cause) ? " at " + missing.op : ""));
  }
  for (const Unreachable& end : report.unreachable) {
    count(fmt::format("unreached: {}", to_string(end.cause)));
    if (end.count > 1) count("unreached: several on a line");
  }
  if (!report.frozen.empty()) count("frozen");

  record_pass(forecast, committed);
}

void Program::record_pass(const Forecast& forecast, const BackwardOptions* committed) {
  RecordedPass pass{.roots = forecast.roots};
  for (const auto& [parameter, verdict] : forecast.verdicts) {
    if (verdict.list == List::pending) pass.pending[parameter] = verdict.awaited_call;
    if (verdict.is_overdue) pass.overdue.insert(parameter);
  }
  record_.note(fmt::format("  {}: missing {}, pending {}", committed != nullptr ? "done" : "threw",
                           forecast.listed(List::missing), forecast.listed(List::pending)));
  if (committed != nullptr) {
    if (std::ranges::any_of(forecast.reached, [&](Index i) {
          return record_[i].kind == Kind::function && record_[i].reached;
        })) {
      count("pass committed over a graph that was crossed before");
    }
    pass.reached = forecast.reached;
    pass.strict = committed->strict;
    pass.retain_graph = committed->retain_graph;
  }
  record_.add(std::move(pass));
}

}  // namespace weft::test
