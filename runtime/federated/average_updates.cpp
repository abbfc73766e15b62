#include "runtime/federated/average_updates.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <weft/ops.hpp>
#include <weft/training.hpp>

#include "runtime/base/text.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {
namespace detail {
namespace {

/// The most rows that an update may claim, so that no weighted sum overflows. At any ordinary site,
/// a float32 times the row count is exact in float64.
constexpr std::int64_t max_rows = std::int64_t{1} << 40;

template <class Float>
void accumulate(const Array& sum, const Array& update, double weight) {
  auto* total = sum.data<double>();
  const auto* values = update.data<const Float>();
  for (std::int64_t i = 0, count = sum.spec.count(); i < count; ++i) total[i] += weight * values[i];
}

template <class Float>
Array divided(const Array& sum, std::int64_t rows) {
  Array mean = Array::allocate({dtype_of<Float>, sum.spec.shape});
  std::transform(
      sum.data<double>(), sum.data<double>() + sum.spec.count(), mean.data<Float>(),
      [count = static_cast<double>(rows)](double x) { return static_cast<Float>(x / count); });
  return mean;
}

}  // namespace

Average::Average(WeightLayout layout) : layout_(std::move(layout)) {}

void Average::add(std::span<const Array> update, std::int64_t rows) {
  if (rows < 0 || rows > max_rows) throw Error(fmt::format("an update claims {} rows", rows));
  layout_.check(update);
  for (std::size_t i = 0; i < update.size(); ++i) {
    if (all_finite(update[i])) continue;
    throw Error(fmt::format("\"{}\" holds NaN or infinity", printable(layout_.names[i])));
  }
  if (rows == 0) return;

  const Untracked untracked;
  if (sums_.empty()) {
    for (const Array& array : update) {
      const bool floats = is_floating(array.spec.dtype);
      sums_.push_back(floats ? fetch(zeros(array.spec.shape, DType::float64)) : array);
    }
  }
  for (std::size_t i = 0; i < update.size(); ++i) {
    const auto weight = static_cast<double>(rows);
    switch (update[i].spec.dtype) {
      case DType::float32: accumulate<float>(sums_[i], update[i], weight); break;
      case DType::float64: accumulate<double>(sums_[i], update[i], weight); break;
      case DType::bfloat16:
      case DType::float16: throw Error("a weight that training changes cannot have a storage type");
      case DType::int64:
      case DType::uint8:
      case DType::boolean: sums_[i] = fetch(maximum(wrap(sums_[i]), wrap(update[i]))); break;
    }
  }
  rows_ += rows;
}

std::vector<Array> Average::result() const {
  if (rows_ == 0) throw Error("there are no rows to average over");
  std::vector<Array> means = sums_;
  for (std::size_t i = 0; i < means.size(); ++i) {
    const DType dtype = layout_.specs[i].dtype;
    if (dtype == DType::float32) means[i] = divided<float>(sums_[i], rows_);
    if (dtype == DType::float64) means[i] = divided<double>(sums_[i], rows_);
    if (all_finite(means[i])) continue;
    throw Error(fmt::format("the average of \"{}\" overflows", printable(layout_.names[i])));
  }
  return means;
}

}  // namespace detail

Weights fedavg(const std::vector<Update>& updates) {
  if (updates.empty()) throw Error("fedavg: there are no updates");
  const auto layout = detail::WeightLayout::of(updates[0].weights);
  detail::Average average(layout);
  for (std::size_t i = 0; i < updates.size(); ++i) {
    try {
      std::vector<detail::Array> arrays;
      layout.fit(updates[i].weights);
      for (const auto& [name, tensor] : updates[i].weights) arrays.push_back(detail::fetch(tensor));
      average.add(arrays, updates[i].rows);
    } catch (const Error& error) {
      throw Error(fmt::format("fedavg: update {}: {}", i, error.what()));
    }
  }
  return layout.name(average.result());
}

}  // namespace weft
