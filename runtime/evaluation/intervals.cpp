#include "runtime/evaluation/intervals.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace weft::detail {
namespace {

/// The 97.5th percentile of Student's t, within 0.001: Abramowitz and Stegun, 26.7.5.
double t_quantile(std::int64_t freedom) {
  constexpr std::array first{12.7062, 4.3027, 3.1824, 2.7764};
  if (freedom <= std::ssize(first)) return first.at(static_cast<std::size_t>(freedom - 1));
  constexpr double z = normal_quantile;
  constexpr double s = z * z;
  constexpr double g1 = z * (s + 1) / 4;
  constexpr double g2 = z * ((5 * s + 16) * s + 3) / 96;
  constexpr double g3 = z * (((3 * s + 19) * s + 17) * s - 15) / 384;
  constexpr double g4 = z * ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160;
  const auto n = static_cast<double>(freedom);
  return z + (g1 + (g2 + (g3 + g4 / n) / n) / n) / n;
}

/// The variance of `value / weight` by the delta method. None if the sums cannot give one.
std::optional<double> ratio_variance(const Evaluation::Ratio& sums) {
  if (sums.units < 2 || !(sums.weight > 0)) return {};
  const double ratio = sums.value / sums.weight;
  double residuals =
      sums.value_squares - 2 * ratio * sums.products + ratio * ratio * sums.weight_squares;
  if (!std::isfinite(residuals)) return {};
  if (residuals < 1e-12 * sums.value_squares) residuals = 0;  // Only rounding error is left.
  const auto units = static_cast<double>(sums.units);
  return residuals * units / (units - 1) / (sums.weight * sums.weight);
}

}  // namespace

Interval wilson_interval(double proportion, double count) {
  const double p = std::clamp(proportion, 0.0, 1.0);
  const double shift = normal_quantile * normal_quantile / count;
  const double centre = (p + shift / 2) / (1 + shift);
  const double half = std::sqrt(shift * p * (1 - p) + shift * shift / 4) / (1 + shift);
  return {std::clamp(centre - half, 0.0, p), std::clamp(centre + half, p, 1.0)};
}

std::optional<Interval> logit_interval(double value, double variance, double quantile) {
  if (!(value > 0 && value < 1 && variance > 0)) return {};
  const double logit = std::log(value / (1 - value));
  const double half = quantile * std::sqrt(variance) / (value * (1 - value));
  return Interval{1 / (1 + std::exp(half - logit)), 1 / (1 + std::exp(-half - logit))};
}

std::optional<Interval> clustered_interval(const Evaluation::Ratio& ratio) {
  const std::optional<double> variance = ratio_variance(ratio);
  if (!variance) return {};
  const double p = ratio.value / ratio.weight;
  const auto units = static_cast<double>(ratio.units);
  // Units that all agree say nothing about how alike a unit's labels are, so assume the worst.
  if (!(*variance > 0 && p > 0 && p < 1)) return wilson_interval(p, units);
  const double few_units = std::pow(normal_quantile / t_quantile(ratio.units - 1), 2);
  return wilson_interval(p, std::min(p * (1 - p) / *variance * few_units, ratio.weight));
}

std::optional<Interval> bounded_interval(const Evaluation::Ratio& ratio, double order) {
  const std::optional<double> variance = ratio_variance(ratio);
  if (!variance) return {};
  return logit_interval(ratio.value / ratio.weight, order * order * *variance,
                        t_quantile(ratio.units - 1));
}

std::optional<Interval> error_interval(const Evaluation::Ratio& ratio, double value, double power) {
  const std::optional<double> variance = ratio_variance(ratio);
  if (!variance || !(ratio.value > 0)) return {};
  const double relative = std::sqrt(*variance) * ratio.weight / ratio.value;
  const double factor = std::exp(power * t_quantile(ratio.units - 1) * relative);
  if (!std::isfinite(value * factor)) return {};
  return Interval{value / factor, value * factor};
}

}  // namespace weft::detail
