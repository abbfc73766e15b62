#include "runtime/autograd/gradient_state.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "runtime/autograd/function.hpp"
#include "runtime/autograd/observers.hpp"
#include "runtime/autograd/parameter_names.hpp"
#include "runtime/autograd/passes_in_flight.hpp"
#include "runtime/autograd/report_text.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/autograd/value_reads.hpp"
#include "runtime/autograd/warnings.hpp"
#include "runtime/tensor/atomic_update.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::detail {

/// What has happened to a gradient since it was made. Guarded by gradient_mutex().
struct GradientUse {
  // These four describe the last backward pass that added to the gradient.
  Cuts parameters;
  std::shared_ptr<UsageLog> thread;
  Id added_at = 0;
  bool is_strict = false;

  OriginRef read;        ///< The last call of grad().
  bool is_read = false;  ///< This and `is_changed` cover the time since that pass.
  bool is_changed = false;

  struct Application {
    Id optimizer = 0;
    Id at = 0;
    Place place;
    std::shared_ptr<const SkippedPlaces> skipped;
  };
  /// The steps that have applied it since it was cleared: the first, and the last few.
  std::vector<Application> applications;
  bool was_cleared_in_place = false;

  /// `applications`, after removing the steps that failed on the gradient's node.
  std::vector<Application>& applied() {
    std::erase_if(applications, [](const auto& one) { return one.skipped->contains(one.place); });
    return applications;
  }
};

namespace {

std::mutex& gradient_mutex() {
  static std::mutex mutex;
  return mutex;
}

Cuts parameters_of(const ParameterGradients& gradients) {
  std::vector<DetachedCall> list;
  list.reserve(gradients.size());
  for (const auto& [cell, gradient] : gradients) list.push_back({cell->leaf->serial, cell});
  std::ranges::sort(list, {}, &DetachedCall::serial);
  return std::make_shared<const std::vector<DetachedCall>>(std::move(list));
}

std::size_t optimizer_count = 0;  ///< Live optimisers. Guarded by gradient_mutex().

bool is_pending(const Leaf& parameter) {
  return parameter.pending_at > parameter.reached_at;
}

}  // namespace

void note_change(Cell& cell) {
  if (cell.leaf) cell.leaf->changed_at = next_id();
  if (!cell.gradient_use || context().untracked) return;
  const std::scoped_lock lock(gradient_mutex());
  GradientUse& use = *cell.gradient_use;
  use.is_changed = true;
  if (use.applied().empty() || use.applications.back().at < use.added_at) return;
  use.applications.clear();
  use.was_cleared_in_place = true;
}

std::optional<Tensor> gradient_of(const Tensor& parameter) {
  const auto& leaf = parameter.cell()->leaf;
  if (leaf) await_passes(*leaf);
  const std::scoped_lock lock(gradient_mutex());
  return leaf && leaf->gradient ? std::optional(Tensor(leaf->gradient)) : std::nullopt;
}

bool is_gradient_held(const Leaf& parameter) {
  const std::scoped_lock lock(gradient_mutex());
  return parameter.gradient.use_count() > 1;
}

void note_query(const Tensor& input) {
  if (const auto& leaf = input.cell()->leaf) leaf->queried = true;
}

void accumulate(const ParameterGradients& gradients, bool strict,
                const std::function<Tensor(const Tensor&, const Tensor&)>& add) {
  const Cuts parameters = parameters_of(gradients);
  const std::scoped_lock lock(gradient_mutex());
  AtomicUpdate sums;
  for (const auto& [cell, gradient] : gradients) {
    if (const auto& old = cell->leaf->gradient)
      sums.replace(Tensor(old), add(Tensor(old), gradient));
  }
  sums.commit();
  const Id now = next_id();
  for (const auto& [cell, first] : gradients) {
    auto& gradient = cell->leaf->gradient;
    if (!gradient) {
      gradient = std::make_shared<Cell>();
      gradient->value = first.cell()->value;
      gradient->gradient_use = std::make_shared<GradientUse>();
    }
    GradientUse& use = *gradient->gradient_use;
    use.parameters = parameters;
    use.thread = UsageLog::current();
    use.added_at = now;
    use.is_strict = strict;
    use.is_read = use.is_changed = false;
  }
}

void note_retained(Cell& gradient, const ParameterGradients& gradients) {
  const std::scoped_lock lock(gradient_mutex());
  if (!gradient.gradient_use) gradient.gradient_use = std::make_shared<GradientUse>();
  gradient.gradient_use->parameters = parameters_of(gradients);
}

Returned as_returned(const GradientUse& use) {
  const std::scoped_lock lock(gradient_mutex());
  return {use.read, use.parameters, true};
}

bool is_not_optimized(const Leaf& parameter) {
  if (awaits_gradient(parameter)) return false;  // No step has followed that pass yet.
  const bool is_temporary = is_of_temporary_layer(parameter);
  const std::scoped_lock lock(gradient_mutex());
  if (!parameter.optimizers.empty() || parameter.queried) return false;
  if (!parameter.gradient) return is_temporary && UsageLog::current()->stepped_at != 0;
  GradientUse& use = *parameter.gradient->gradient_use;
  if (use.thread->stepped_at < use.added_at) return false;
  if (!use.applied().empty() || use.was_cleared_in_place) return false;
  if (use.is_changed || parameter.changed_at > use.added_at) return false;
  return parameter.unregistered || (!use.is_read && parameter.gradient.use_count() == 1);
}

bool has_own_optimizer(const Leaf& parameter) {
  const std::scoped_lock lock(gradient_mutex());
  return !parameter.optimizers.empty() && parameter.optimizers.size() < optimizer_count;
}

std::vector<Id> optimizers_of(const Leaf& parameter) {
  const std::scoped_lock lock(gradient_mutex());
  return parameter.optimizers;
}

OptimizerChecks::OptimizerChecks(std::vector<Tensor> parameters)
    : parameters_(std::move(parameters)), id_(next_id()) {
  const std::scoped_lock lock(gradient_mutex());
  ++optimizer_count;
  for (const Tensor& parameter : parameters_) parameter.cell()->leaf->optimizers.push_back(id_);
}

OptimizerChecks::~OptimizerChecks() {
  const std::scoped_lock lock(gradient_mutex());
  --optimizer_count;
  for (const Tensor& parameter : parameters_) std::erase(parameter.cell()->leaf->optimizers, id_);
}

void OptimizerChecks::check(Caller at) const {
  require_passes(parameters_, "the step", at);
  std::vector<std::pair<std::size_t, Cause>> faults;
  bool is_strict = false;
  std::unique_lock lock(gradient_mutex());
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Cell& cell = *parameters_[i].cell();
    Leaf& leaf = *cell.leaf;
    if (leaf.gradient) {
      GradientUse& use = *leaf.gradient->gradient_use;
      const auto repeats = [&](const auto& step) {
        return step.optimizer == id_ || step.at < use.added_at;
      };
      if (std::ranges::none_of(use.applied(), repeats)) continue;
      faults.emplace_back(i, Cause::not_cleared);
      is_strict |= use.is_strict;
    } else if (cell.is_trainable() && !is_pending(leaf)) {
      faults.emplace_back(i, Cause::unused);
    }
  }
  lock.unlock();
  if (faults.empty()) return;

  std::vector<const Cell*> cells;
  cells.reserve(parameters_.size());
  for (const Tensor& parameter : parameters_) cells.push_back(parameter.cell().get());
  const std::vector<std::string> names = unique_names(cells);
  const SourceRef line = source_at(at);
  BackwardReport report;
  for (const auto& [i, cause] : faults) {
    const std::string& node = cells[i]->value->place.node();
    report.missing.push_back({names[i], node, cause, "step", node, *line});
    identify(report.missing.back(), parameters_[i].cell());
  }
  std::ranges::stable_sort(report.missing, {}, &MissingGradient::name);
  if (const StepWatcher watcher = step_watcher) watcher(report.missing);
  if (!is_strict) return log_once(report.missing);

  std::erase_if(report.missing, [](const auto& m) { return m.cause != Cause::not_cleared; });
  std::string message =
      fmt::format("the step at {} changed no parameter: its gradients come from a strict pass",
                  to_string(*line));
  for (const std::string& text : describe(report.missing)) message += "\n  " + text;
  throw BackwardError(message, std::move(report));
}

void OptimizerChecks::done(const std::shared_ptr<const SkippedPlaces>& skipped) {
  constexpr std::size_t remembered_steps = 8;
  const Id now = next_id();
  UsageLog::current()->stepped_at = now;
  const std::scoped_lock lock(gradient_mutex());
  for (const Tensor& parameter : parameters_) {
    Leaf& leaf = *parameter.cell()->leaf;
    if (!leaf.gradient) {
      leaf.skipped_at = now;
      continue;
    }
    GradientUse& use = *leaf.gradient->gradient_use;
    use.thread->stepped_at = now;
    auto& steps = use.applied();
    if (steps.size() == remembered_steps) steps.erase(steps.begin() + 1);
    steps.push_back({id_, now, leaf.gradient->value->place, skipped});
  }
}

}  // namespace weft::detail

namespace weft {

std::optional<Tensor> Tensor::grad(Caller at) const {
  using namespace detail;
  std::optional<Tensor> gradient = cell()->leaf ? gradient_of(*this) : retained_gradient(*cell_);
  if (!gradient || !gradient->cell_->gradient_use || context().untracked) return gradient;
  auto read = std::make_shared<const Origin>(
      Origin{Op::detach, gradient->place().node(), source_at(at), "grad()"});
  const std::scoped_lock lock(gradient_mutex());
  GradientUse& use = *gradient->cell_->gradient_use;
  use.read = std::move(read);
  use.is_read = true;
  return gradient;
}

void Tensor::zero_grad() {
  if (!cell()->leaf) return detail::clear_retained_gradient(*cell_);
  detail::discard_passes(*cell_->leaf);
  const std::scoped_lock lock(detail::gradient_mutex());
  cell_->leaf->gradient.reset();
}

}  // namespace weft
