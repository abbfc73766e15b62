// A backward pass: walks the graph, runs each place's share, accumulates the gradients and builds
// the report.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <weft/autograd.hpp>
#include <weft/ops.hpp>

#include "runtime/autograd/gradient_report.hpp"
#include "runtime/autograd/observers.hpp"
#include "runtime/autograd/report_text.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/source_frame.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft {
namespace {

using namespace detail;

bool is_lost(const Place& place) {
  return !place.is_home() && place.host()->network().is_lost(place);
}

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

/// The shares of home's devices, which the calling thread runs in turn.
class HomeShares {
 public:
  explicit HomeShares(Division& division) {
    for (const Crossing& crossing : division.crossings) {
      if (crossing.from.is_home() && crossing.to.is_home()) local_[crossing.transfer];
    }
    for (Division::Part& part : division.parts) {
      if (part.place.is_home()) runs_.emplace_back(part);
    }
  }

  /// Computes and stages the gradients. Returns the fault if that fails, and otherwise null.
  Fault run(Pass* pass) {
    for (DeviceRun& run : runs_) advance(run, pass);
    // Transfers are numbered in forward order, so the awaited transfer with the highest id depends
    // on no other awaited transfer.
    while (true) {
      const auto run = std::ranges::max_element(runs_, {}, &DeviceRun::awaited);
      if (run == runs_.end() || run->awaited() == 0) break;
      const auto local = local_.find(run->awaited());
      Slot slot = local != local_.end() ? local->second : pass->receive(run->awaited());
      const Id value = run->receive->outputs[0];
      slot = expect(std::move(slot), run->interpreted.program.specs[value]);
      if (!slot.fault) slot.array = upload(slot.array, run->backend);
      run->interpreter[value] = std::move(slot);
      advance(*run, pass);
    }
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

  void advance(DeviceRun& run, Pass* pass) {
    while ((run.receive = run.interpreter.advance()) != nullptr && run.receive->op == Op::send) {
      Slot slot = run.interpreter[run.receive->inputs[0]];
      if (!slot.fault) slot.array = download(slot.array, run.backend);
      const Id transfer = transfer_of(*run.receive);
      if (const auto local = local_.find(transfer); local != local_.end()) {
        local->second = std::move(slot);
      } else {
        pass->send(transfer, std::move(slot));
      }
    }
  }

  std::deque<DeviceRun> runs_;
  std::map<Id, Slot> local_;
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

[[noreturn]] void abandon(std::string_view cause, const BackwardReport& report, Caller at) {
  std::string message =
      fmt::format("backward at {} changed no gradient: {}", to_string(*source_at(at)), cause);
  for (const auto& line : describe(report.missing)) message += "\n  " + line;
  throw BackwardError(message, report);
}

BackwardReport run_pass(const std::vector<Tensor>& roots, const BackwardOptions& options,
                        Caller at) {
  if (context().recorder != nullptr) fail("backward: a plan is traced forward only", at);
  if (options.parameters && !std::ranges::all_of(*options.parameters, is_parameter)) {
    fail("backward: the list of parameters holds a tensor that is not one", at);
  }
  const Untracked untracked;
  const Frame frame(at);
  const std::vector<Tensor> gradients = starting_gradients(roots, options.gradients, at);

  std::unique_lock lock(graph_mutex());
  const Walk reached = walk(roots);
  Division division = divide(reached, roots, gradients, at);
  lock.unlock();
  GradientReportBuilder report_builder(reached, roots, options);
  BackwardReport report = report_builder.report();
  const auto wants_nothing = [](const Division::Part& part) { return part.staged.empty(); };
  if (std::ranges::all_of(division.parts, wants_nothing) && report.ok()) {
    fail(
        "backward: no trainable parameter leads to the root. Its inputs are frozen, or are plain "
        "tensors, such as one that was computed from a parameter under NoGrad",
        at);
  }
  const auto stop_if_strict = [&] {
    if (!options.strict || report.ok()) return;
    abandon("it is strict, and some parameters would not learn", report, at);
  };
  stop_if_strict();

  HomeShares home(division);
  const std::unique_ptr<Pass> pass = start_nodes(division, at);
  const Fault fault = home.run(pass.get());
  if (const auto failure = pass ? pass->finish() : std::nullopt) {
    abandon(failure->message, report_builder.report(failure->lost), at);
  }
  if (fault) abandon(*fault, report, at);

  const auto or_abandon = [&](const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      const std::vector<std::string> lost = lost_nodes(division);
      abandon(with_lost_nodes(error.what(), lost), report_builder.report(lost), at);
    }
  };
  ParameterGradients staged;
  ActivationGradients retained;
  or_abandon([&] {
    staged = staged_gradients(division);
    retained = retained_sums(division);
  });
  if (options.check_values) {
    or_abandon([&] { report_builder.check_values(staged, at); });
    report = report_builder.report();
    stop_if_strict();
  }
  or_abandon([&] { accumulate(staged, options.strict, add_even_if_lost); });
  retain(retained, staged);
  if (pass) pass->commit();
  if (!options.retain_graph) {
    lock.lock();
    drop_kept_values(reached);
    lock.unlock();
  }
  report_builder.committed(report);
  return report;
}

}  // namespace

BackwardReport backward(const std::vector<Tensor>& roots, const BackwardOptions& options,
                        Caller at) {
  const auto start = std::chrono::steady_clock::now();
  const auto notify_watcher = [&](const BackwardReport& report, bool committed) {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    if (const PassWatcher watcher = pass_watcher) watcher(report, committed, spent.count());
  };
  try {
    BackwardReport report = run_pass(roots, options, at);
    notify_watcher(report, true);
    return report;
  } catch (const BackwardError& error) {
    notify_watcher(error.report(), false);
    throw;
  }
}

}  // namespace weft
