#include "runtime/federated/aggregation.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numeric>
#include <utility>
#include <weft/ops.hpp>

#include "runtime/base/text.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::detail {
namespace {

void require_finite(const std::string& name, const Array& array) {
  if (!all_finite(array)) throw Error(fmt::format("\"{}\" holds NaN or infinity", printable(name)));
}

template <class Float>
double squared_distance(const Array& a, const Array& b) {
  const auto* from = a.data<const Float>();
  return std::transform_reduce(from, from + a.spec.count(), b.data<const Float>(), 0.0, std::plus(),
                               [](double x, double y) { return (x - y) * (x - y); });
}

/// Returns new handles to the same values, which in-place ops on the originals cannot change.
Weights snapshots(const Weights& weights) {
  Weights copy;
  for (const auto& [name, value] : weights) copy.emplace(name, snapshot(value));
  return copy;
}

/// The part of `layout` whose weights are of either of two kinds.
WeightLayout part_of(const WeightLayout& layout, std::span<const WeightKind> weight_kinds,
                     WeightKind first_kind, WeightKind second_kind) {
  WeightLayout part;
  for (std::size_t i = 0; i < weight_kinds.size(); ++i) {
    if (weight_kinds[i] != first_kind && weight_kinds[i] != second_kind) continue;
    part.names.push_back(layout.names[i]);
    part.specs.push_back(layout.specs[i]);
  }
  return part;
}

}  // namespace

Aggregation::Aggregation(Plan model, Method method, std::shared_ptr<Strategy> strategy,
                         std::shared_ptr<const Compressor> compressor)
    : model_(std::move(model)),
      method_(std::move(method)),
      layout_(trained_layout(model_.data())),
      weight_kinds_(weight_kinds(model_, method_)),
      strategy_(std::move(strategy)),
      compressor_(std::move(compressor)),
      values_(trained_values(model_)) {}

Weights Aggregation::state() const {
  return snapshots(strategy_->state);
}

void Aggregation::restore(const Weights& trained, const Weights& state) {
  values_ = layout_.flatten(trained);
  model_ = with_trained_values(model_, values_);
  strategy_->state = snapshots(state);
}

std::vector<Array> Aggregation::begin(std::int64_t round, std::int64_t sites) {
  const Untracked untracked;
  state_before_ = state();
  counters_.clear();
  weight_kinds_ = weight_kinds(model_, method_, round);
  Strategy::Start start{.round = round, .sites = sites};
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (!is_sent(weight_kinds_[i]) || weight_kinds_[i] == WeightKind::counter) continue;
    start.model.emplace(layout_.names[i], wrap(values_[i]));
    if (weight_kinds_[i] == WeightKind::parameter) start.parameters.insert(layout_.names[i]);
  }
  strategy_->begin(start);

  std::vector<Array> sent = values_;
  if (!method_.controls) return sent;
  const WeightLayout parameters =
      part_of(layout_, weight_kinds_, WeightKind::parameter, WeightKind::parameter);
  for (Array& control : parameters.flatten(strategy_->controls())) {
    sent.push_back(std::move(control));
  }
  return sent;
}

std::vector<Array> Aggregation::unpack(std::span<const Array> sent) const {
  const auto parts_of = [&](WeightKind kind) -> std::size_t {
    if (!is_sent(kind)) return 0;
    return kind == WeightKind::parameter && compressor_ ? compressor_->parts() : 1;
  };
  std::size_t expected = 0;
  for (const WeightKind kind : weight_kinds_) expected += parts_of(kind);
  if (sent.size() != expected) {
    throw Error(fmt::format("there are {} tensors, and the model has {}", sent.size(), expected));
  }

  std::vector<Array> values = values_;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::span<const Array> own = sent.first(parts_of(weight_kinds_[i]));
    sent = sent.subspan(own.size());
    if (weight_kinds_[i] == WeightKind::parameter && compressor_) {
      std::vector<Tensor> parts;
      for (const Array& array : own) parts.push_back(wrap(array));
      values[i] = fetch(expand_as(*compressor_, parts, layout_.specs[i]));
    } else if (!own.empty()) {
      values[i] = own[0];
    }
  }
  layout_.check(values);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!is_sent(weight_kinds_[i])) continue;
    if (weight_kinds_[i] == WeightKind::parameter && method_.sends_changes) {
      values[i] = fetch(wrap(values_[i]) + wrap(values[i]));
    }
    require_finite(layout_.names[i], values[i]);
  }
  return values;
}

void Aggregation::add(Strategy::Contribution update, std::span<const Array> sent) {
  const Untracked untracked;
  const std::vector<Array> values = unpack(sent);
  Weights counters;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!is_sent(weight_kinds_[i])) continue;
    Weights& kind = weight_kinds_[i] == WeightKind::counter ? counters : update.weights;
    kind.emplace(layout_.names[i], wrap(values[i]));
  }
  strategy_->add(update);
  for (const auto& [name, value] : counters) {
    Tensor& greatest = counters_.try_emplace(name, value).first->second;
    greatest = maximum(greatest, value);
  }
}

double Aggregation::finish() {
  const Untracked untracked;
  Weights next = part_of(layout_, weight_kinds_, WeightKind::parameter, WeightKind::buffer)
                     .fit(strategy_->finish());
  for (const Weights* weights : {&next, &strategy_->state}) {
    for (const auto& [name, value] : *weights) require_finite(name, fetch(value));
  }
  next.merge(counters_);
  next.merge(trained());  // Only the weights that sites do not send are still missing.
  const std::vector<Array> last = std::exchange(values_, layout_.flatten(next));
  model_ = with_trained_values(model_, values_);
  state_before_.clear();

  double squares = 0;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (weight_kinds_[i] != WeightKind::parameter) continue;
    squares += last[i].spec.dtype == DType::float32 ? squared_distance<float>(last[i], values_[i])
                                                    : squared_distance<double>(last[i], values_[i]);
  }
  return std::sqrt(squares);
}

void Aggregation::abandon() {
  strategy_->state = std::exchange(state_before_, {});
}

}  // namespace weft::detail
