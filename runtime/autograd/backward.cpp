// A backward pass: walks the graph, runs each place's share, accumulates the gradients and builds
// the report.

#include "runtime/autograd/backward.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <weft/autograd.hpp>
#include <weft/ops.hpp>

#include "runtime/autograd/gradient_report.hpp"
#include "runtime/autograd/observers.hpp"
#include "runtime/autograd/passes_in_flight.hpp"
#include "runtime/autograd/report_text.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/autograd/warnings.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/source_frame.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft {
namespace {

using namespace detail;

/// Returns `make()`. If that throws and the node of `like` is lost, returns a placeholder on that
/// node, with the spec of `like` and no value.
template <class Make>
Tensor even_if_lost(const Tensor& like, const Make& make) {
  try {
    return make();
  } catch (const Error&) {
    if (!is_lost(like.place())) throw;
    return handle_to(remote_value(spec_of(like), like.place()));
  }
}

std::vector<Tensor> starting_gradients(const std::vector<Tensor>& roots,
                                       const std::vector<Tensor>& given, Caller at) {
  if (roots.empty()) fail("backward: there is no root", at);
  if (!given.empty() && given.size() != roots.size()) {
    fail(fmt::format("backward: {} gradients for {} roots", given.size(), roots.size()), at);
  }
  std::vector<Tensor> gradients;
  for (std::size_t i = 0; i < roots.size(); ++i) {
    const Tensor& root = roots[i];
    if (given.empty() && root.numel() != 1) {
      fail(fmt::format("backward: a root of shape {} needs a starting gradient of that shape",
                       to_string(root.shape())),
           at);
    }
    if (!given.empty() && given[i].shape() != root.shape()) {
      fail(fmt::format("backward: the starting gradient has the shape {}, and its root {}",
                       to_string(given[i].shape()), to_string(root.shape())),
           at);
    }
    // If the root's node is lost, the pass fails later, with a report of the affected parameters.
    gradients.push_back(even_if_lost(root, [&] {
      return given.empty() ? ones_like(root) : given[i].to(root.dtype()).to(root.place());
    }));
  }
  return gradients;
}

/// Starts the pass on the nodes by sending each its share. Returns null if the whole graph is at
/// home.
std::unique_ptr<Pass> start_nodes(Division& division, Caller at) {
  Network* network = nullptr;
  std::vector<std::pair<Place, Share>> shares;
  for (Division::Part& part : division.parts) {
    if (part.place.is_home()) continue;
    Network* its = &part.place.host()->network();
    if (network != nullptr && its != network) fail("backward: the graph spans two clusters", at);
    network = its;
    shares.emplace_back(part.place, std::move(part.share));
  }
  return network != nullptr ? network->start(std::move(shares), division.crossings) : nullptr;
}

/// The shares of home's devices, which one thread runs in turn.
class HomeShares {
 public:
  explicit HomeShares(Division& division) {
    for (const Crossing& crossing : division.crossings) {
      if (crossing.from.is_home() && crossing.to.is_home()) local_[crossing.transfer];
      if (crossing.from.is_home() && !crossing.to.is_home()) ++unsent_;
    }
    for (Division::Part& part : division.parts) {
      if (part.place.is_home()) runs_.emplace_back(part);
    }
  }

  /// Computes until the nodes have all the gradients that they need from home.
  void start(Pass* pass) {
    for (DeviceRun& run : runs_) advance(run, pass);
    while (unsent_ > 0 && receive_next(pass)) continue;
  }

  /// Computes the rest, and stages the gradients. Returns the fault if that fails, and otherwise
  /// null.
  Fault finish(Pass* pass) {
    while (receive_next(pass)) continue;
    for (DeviceRun& run : runs_) {
      run.backend.synchronize();
      std::vector<Slot> slots = run.interpreter.outputs();
      for (std::size_t i = 0; i < slots.size(); ++i) {
        if (slots[i].fault) return slots[i].fault;
        run.part.staged[i] = std::make_shared<const Value>(slots[i].array, run.part.place);
      }
    }
    return nullptr;
  }

 private:
  struct DeviceRun {
    explicit DeviceRun(Division::Part& its)
        : part(its),
          backend(home_backend(part.place.device())),
          interpreted(gradient_program(part.share)),
          interpreter(interpreted, backend, take_inputs(part), to_string(part.place)) {}

    static std::vector<Slot> take_inputs(Division::Part& part) {
      std::vector<Slot> slots;
      for (const ValueRef& value : std::exchange(part.inputs, {})) slots.push_back({value->array});
      return slots;
    }
    Id awaited() const { return receive != nullptr ? transfer_of(*receive) : 0; }

    Division::Part& part;
    kernels::Backend& backend;
    InterpretedProgram interpreted;
    Interpreter interpreter;
    const Instruction* receive = nullptr;
  };

  static Id transfer_of(const Instruction& instruction) {
    return static_cast<Id>(std::get<std::int64_t>(instruction.attributes[0]));
  }

  /// Waits for one gradient, and computes what follows from it. Returns false if none is awaited.
  bool receive_next(Pass* pass) {
    // Transfers are numbered in forward order, so the awaited transfer with the highest id depends
    // on no other awaited transfer.
    const auto run = std::ranges::max_element(runs_, {}, &DeviceRun::awaited);
    if (run == runs_.end() || run->awaited() == 0) return false;
    const auto local = local_.find(run->awaited());
    Slot slot = local != local_.end() ? local->second : pass->receive(run->awaited());
    const Id value = run->receive->outputs[0];
    slot = expect(std::move(slot), run->interpreted.program.specs[value]);
    if (!slot.fault) slot.array = upload(slot.array, run->backend);
    run->interpreter[value] = std::move(slot);
    advance(*run, pass);
    return true;
  }

  void advance(DeviceRun& run, Pass* pass) {
    while ((run.receive = run.interpreter.advance()) != nullptr && run.receive->op == Op::send) {
      Slot slot = run.interpreter[run.receive->inputs[0]];
      if (!slot.fault) slot.array = download(slot.array, run.backend);
      const Id transfer = transfer_of(*run.receive);
      if (const auto local = local_.find(transfer); local != local_.end()) {
        local->second = std::move(slot);
      } else {
        pass->send(transfer, std::move(slot));
        --unsent_;
      }
    }
  }

  std::deque<DeviceRun> runs_;
  std::map<Id, Slot> local_;
  std::size_t unsent_ = 0;  ///< The gradients that nodes still await from home.
};

void drop_kept_values(const Walk& walk) {
  for (Function* function : walk.functions) {
    function->spent = function->spent || function->keeps_values();
    const auto drop = [](auto& value) {
      value.kept = nullptr;
      value.recomputable = {};
    };
    std::ranges::for_each(function->inputs, drop);
    std::ranges::for_each(function->outputs, drop);
  }
}

Tensor add_even_if_lost(const Tensor& sum, const Tensor& gradient) {
  return even_if_lost(sum, [&] { return sum + gradient; });
}

/// Collects one gradient for each parameter. A node that was lost after the pass succeeded causes
/// an error only at the parameter's next use.
ParameterGradients staged_gradients(const Division& division) {
  ParameterGradients gradients;
  std::map<const Cell*, std::size_t> positions;
  for (const Division::Part& part : division.parts) {
    for (std::size_t i = 0; i < part.parameters.size(); ++i) {
      if (part.parameters[i]->leaf->is_placeholder) continue;
      // The parameter may have moved or changed its type since forward.
      const Tensor parameter(part.parameters[i]);
      const Tensor gradient = even_if_lost(parameter, [&] {
        return handle_to(part.staged[i]).to(parameter.dtype()).to(parameter.place());
      });
      const auto [entry, added] = positions.try_emplace(parameter.cell().get(), gradients.size());
      if (added) {
        gradients.emplace_back(parameter.cell(), gradient);
      } else {
        Tensor& sum = gradients[entry->second].second;
        sum = add_even_if_lost(sum, gradient);
      }
    }
  }
  return gradients;
}

using ActivationGradients = std::vector<std::pair<Function::Output*, Tensor>>;

/// For each activation that retains its gradient, the sum of this pass's and the earlier ones.
ActivationGradients retained_sums(const Division& division) {
  ActivationGradients sums;
  for (const Division::Part& part : division.parts) {
    auto staged = part.staged.begin() + std::ssize(part.parameters);
    for (Function::Output* output : part.activations) {
      std::unique_lock lock(graph_mutex());
      const Tensor earlier = output->gradient ? handle_to(output->gradient->value) : Tensor();
      lock.unlock();
      const Tensor own = handle_to(*staged++);
      sums.emplace_back(output, earlier.defined() ? add_even_if_lost(earlier, own) : own);
    }
  }
  return sums;
}

void retain(const ActivationGradients& sums, const ParameterGradients& of_parameters) {
  for (const auto& [output, sum] : sums) {
    std::unique_lock lock(graph_mutex());
    if (!output->gradient) output->gradient = std::make_shared<Cell>();
    const std::shared_ptr<Cell> gradient = output->gradient;
    gradient->value = sum.cell()->value;
    lock.unlock();
    note_retained(*gradient, of_parameters);
  }
}

std::vector<std::string> lost_nodes(const Division& division) {
  std::vector<std::string> lost;
  for (const Division::Part& part : division.parts) {
    if (is_lost(part.place)) lost.push_back(part.place.node());
  }
  return lost;
}

/// Appends to an error message the lost nodes that it does not mention yet.
std::string with_lost_nodes(std::string error, const std::vector<std::string>& lost) {
  for (const std::string& node : lost) {
    const std::string loss = fmt::format(" {} was lost", node);
    if (error.find(loss) == std::string::npos) error += ";" + loss;
  }
  return error;
}

/// One pass. The constructor and start() run on the calling thread, and finish() on any thread.
class BackwardPass {
 public:
  /// Walks the graph and builds the report, without a message. Throws for a bad argument.
  BackwardPass(const std::vector<Tensor>& roots, const BackwardOptions& options, Caller at)
      : strict_(options.strict),
        checks_values_(options.check_values),
        retains_graph_(options.retain_graph),
        source_(source_at(at)) {
    if (context().recorder != nullptr) fail("backward: a plan is traced forward only", at);
    if (options.parameters && !std::ranges::all_of(*options.parameters, is_parameter)) {
      fail("backward: the list of parameters holds a tensor that is not one", at);
    }
    const Untracked untracked;
    const Frame frame(source_);
    const std::vector<Tensor> gradients = starting_gradients(roots, options.gradients, at);
    for (const Tensor& root : roots) graph_.push_back(root.cell()->history.producer);

    std::unique_lock lock(graph_mutex());
    reached_ = walk(roots);
    division_ = divide(reached_, roots, gradients, at);
    lock.unlock();
    report_builder_ = std::make_unique<GradientReportBuilder>(reached_, roots, options);
    report_ = report_builder_->report();
    const auto wants_nothing = [](const Division::Part& part) { return part.staged.empty(); };
    if (std::ranges::all_of(division_.parts, wants_nothing) && report_.ok()) {
      fail(
          "backward: no trainable parameter leads to the root. Its inputs are frozen, or are plain "
          "tensors, such as one that was computed from a parameter under NoGrad",
          at);
    }
  }

  /// Hands out the shares, and computes what the nodes need from home.
  void start() {
    if (is_refused()) return;
    const Untracked untracked;
    const Frame frame(source_);
    home_ = std::make_unique<HomeShares>(division_);
    nodes_ = start_nodes(division_, Caller());
    home_->start(nodes_.get());
  }

  /// Lets the program go on before finish(). To later passes, this one has already succeeded.
  void put_in_flight() {
    std::vector<std::shared_ptr<Cell>> parameters;
    parameters.reserve(reached_.parameters.size());
    for (const auto& [serial, cell] : reached_.parameters) parameters.push_back(cell);
    in_flight_ = std::make_unique<PassInFlight>(parameters, report_builder_->parameters());
    if (is_refused()) return;
    consume_graph();
    // A node frees these once its share has read them.
    for (Division::Part& part : division_.parts) part.inputs.clear();
  }

  /// False if the pass has an effect that the program could see without waiting for the pass, or if
  /// there is no node to wait for.
  bool may_overlap() const {
    const auto is_exposed = [](const auto& entry) {
      return entry.second->leaf->is_placeholder || is_gradient_held(*entry.second->leaf);
    };
    const auto retains = [](const Division::Part& part) { return !part.activations.empty(); };
    return nodes_ && std::ranges::none_of(reached_.parameters, is_exposed) &&
           std::ranges::none_of(division_.parts, retains);
  }

  /// Waits for the nodes, and adds all the gradients or none.
  BackwardReport finish() {
    const Untracked untracked;
    const Frame frame(source_);
    const Override usage(UsageLog::current(), usage_);
    const Override check_finite(context().check_finite, checks_finite_);
    try {
      commit();
    } catch (const BackwardError& error) {
      notify_watcher(error.report(), false);
      if (in_flight_) std::rethrow_exception(in_flight_->fail(error));
      throw;
    }
    notify_watcher(report_, true);
    return std::move(report_);
  }

 private:
  bool is_refused() const { return strict_ && !report_.ok(); }

  void commit() {
    stop_if_refused();
    Fault fault;
    or_abandon([&] { fault = home_->finish(nodes_.get()); });
    if (const auto failure = nodes_ ? nodes_->finish() : std::nullopt) {
      abandon(failure->message, report_builder_->report(failure->lost));
    }
    if (fault) abandon(*fault, report_);

    ParameterGradients staged;
    ActivationGradients retained;
    or_abandon([&] {
      await_earlier_passes();
      staged = staged_gradients(division_);
      retained = retained_sums(division_);
    });
    if (checks_values_) {
      or_abandon([&] { report_builder_->check_values(staged, Caller()); });
      report_ = report_builder_->report();
      stop_if_refused();
    }
    or_abandon([&] { accumulate(staged, strict_, add_even_if_lost); });
    retain(retained, staged);
    if (nodes_) nodes_->commit();
    if (!in_flight_) consume_graph();
    log_once(report_.missing);
  }

  void await_earlier_passes() const {
    if (in_flight_) return in_flight_->await_earlier();
    for (const auto& [serial, cell] : reached_.parameters) await_passes(*cell->leaf);
  }

  void consume_graph() const {
    if (!retains_graph_) {
      const std::scoped_lock lock(graph_mutex());
      drop_kept_values(reached_);
    }
    report_builder_->mark_reached();
  }

  void stop_if_refused() const {
    if (is_refused()) abandon("it is strict, and some parameters would not learn", report_);
  }

  void or_abandon(const std::function<void()>& action) const {
    try {
      action();
    } catch (const Error& error) {
      const std::vector<std::string> lost = lost_nodes(division_);
      abandon(with_lost_nodes(error.what(), lost), report_builder_->report(lost));
    }
  }

  [[noreturn]] void abandon(std::string_view cause, const BackwardReport& report) const {
    std::string message =
        fmt::format("backward at {} changed no gradient: {}", to_string(*source_), cause);
    for (const auto& line : describe(report.missing)) message += "\n  " + line;
    throw BackwardError(message, report);
  }

  void notify_watcher(const BackwardReport& report, bool committed) const {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - began_;
    if (const PassWatcher watcher = pass_watcher) watcher(report, committed, spent.count());
  }

  std::unique_ptr<PassInFlight> in_flight_;  ///< First, so that the pass ends holding nothing.
  bool strict_;
  bool checks_values_;
  bool retains_graph_;
  // What finish() needs of the calling thread.
  SourceRef source_;
  bool checks_finite_ = context().check_finite;
  std::shared_ptr<UsageLog> usage_ = UsageLog::current();
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();

  std::vector<std::shared_ptr<Function>> graph_;  ///< Keeps the functions of `reached_` alive.
  Walk reached_;
  Division division_;
  std::unique_ptr<GradientReportBuilder> report_builder_;
  BackwardReport report_;
  std::unique_ptr<HomeShares> home_;
  std::unique_ptr<Pass> nodes_;
};

}  // namespace

BackwardReport backward(const std::vector<Tensor>& roots, const BackwardOptions& options,
                        Caller at) {
  BackwardPass pass(roots, options, at);
  pass.start();
  return pass.finish();
}

StartedBackward detail::start_backward(const std::vector<Tensor>& roots,
                                       const BackwardOptions& options, Caller at) {
  auto pass = std::make_unique<BackwardPass>(roots, options, at);
  pass->start();
  pass->put_in_flight();
  const bool may_overlap = pass->may_overlap();
  // The pass is destroyed as it finishes, however many copies of the function there are.
  const auto owner = std::make_shared<std::unique_ptr<BackwardPass>>(std::move(pass));
  return {[owner] { return std::exchange(*owner, {})->finish(); }, may_overlap};
}

}  // namespace weft
