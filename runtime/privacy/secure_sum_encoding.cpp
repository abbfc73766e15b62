#include "runtime/privacy/secure_sum_encoding.hpp"

#include <algorithm>
#include <cmath>
#include <weft/ops.hpp>

#include "runtime/privacy/fixed_point.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::detail {
namespace {

/// The largest change of an integer weight. Integers are scaled to this range, and are exact in it.
constexpr double most_whole = 0x1p24;
/// The loss's numerator and denominator may be of any size, so each is sent as three digits in base
/// `most_whole`. The first digit counts multiples of `range`.
constexpr std::size_t digits = 3;
constexpr std::size_t loss_words = 2 * digits;

void append_digits(std::vector<double>& values, double number, double range) {
  double rest = number / most_whole;
  for (std::size_t i = 1; i < digits; ++i) {
    values.push_back(std::trunc(rest / range * most_whole) * range / most_whole);
    rest = (rest - values.back()) * most_whole;
  }
  values.push_back(rest);
}

double number_of(std::span<const double> values) {
  return values[0] * most_whole + values[1] + values[2] / most_whole;
}

double scale_of(const Array& weight, double range) {
  return is_floating(weight.spec.dtype) ? 1 : range / most_whole;
}

}  // namespace

std::size_t word_count(std::span<const Array> start) {
  std::size_t count = loss_words;
  for (const Array& weight : start) count += weight.spec.count() + 1;
  return FixedPoint::length(count);
}

Array to_words(const SummedUpdate& update, std::span<const Array> start, double range) {
  const Untracked untracked;
  std::vector<double> values;
  values.reserve(word_count(start));
  for (std::size_t i = 0; i < start.size(); ++i) {
    const Tensor value = wrap(update.weights[i]).to(DType::float64);
    const Tensor change = value - wrap(start[i]);
    const std::vector<double> own = (change * scale_of(start[i], range)).values<double>();
    values.insert(values.end(), own.begin(), own.end());
    values.push_back(sum(lt(value, 0)).item() > 0 ? range : 0);
  }
  // The sum weights each site by its rows. Rescale, so that the loss is weighted by its
  // denominator.
  const double weight = update.loss_weight / static_cast<double>(update.rows);
  append_digits(values, update.loss * weight, range);
  append_digits(values, weight, range);
  return array_of_words(FixedPoint(range).encode(values, update.rows, update.samples));
}

SummedUpdate from_words(std::span<const std::uint64_t> sum, std::span<const Array> start,
                        double range) {
  const Untracked untracked;
  const FixedPoint::Mean mean = FixedPoint(range).decode(sum);
  SummedUpdate result{.rows = mean.rows, .samples = mean.samples, .clipped = mean.clipped};
  std::span<const double> rest = mean.values;
  for (const Array& weight : start) {
    const auto& [dtype, shape] = weight.spec;
    const auto own = rest.first(weight.spec.count());
    const bool has_negative = rest[own.size()] != 0;
    rest = rest.subspan(own.size() + 1);
    Tensor change = from_bytes(std::as_bytes(own), DType::float64, shape) / scale_of(weight, range);
    if (!is_floating(dtype)) change = (change + sign(change) * 0.5).to(DType::int64);
    const Tensor value = wrap(weight) + change;
    result.weights.push_back(fetch((has_negative ? value : maximum(value, 0)).to(dtype)));
  }
  if (const double weight = number_of(rest.subspan(digits)); weight > 0) {
    result.loss = number_of(rest) / weight;
    result.loss_weight = weight * static_cast<double>(mean.rows);
  }
  return result;
}

std::span<const std::uint64_t> words_of(std::span<const Array> arrays) {
  if (arrays.empty()) return {};
  if (arrays.size() > 1 || arrays[0].spec.dtype != DType::int64) {
    throw Error("its part of the secure sum is malformed");
  }
  return {arrays[0].data<std::uint64_t>(), static_cast<std::size_t>(arrays[0].spec.count())};
}

Array array_of_words(std::span<const std::uint64_t> words) {
  return fetch(from_bytes(std::as_bytes(words), DType::int64, {words.size()}));
}

}  // namespace weft::detail
