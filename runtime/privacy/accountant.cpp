#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>
#include <weft/error.hpp>
#include <weft/privacy.hpp>

#include "runtime/privacy/fixed_point.hpp"

namespace weft {
namespace {

constexpr double least_noise = 0.1;  ///< Less noise gives no meaningful privacy.
constexpr double most_noise = 1e6;
constexpr double highest_order = 1024;

void require_between(std::string_view name, double value, double least, double most) {
  if (value >= least && value <= most) return;
  throw Error(fmt::format("{} must be from {:g} to {:g}, and is {}", name, least, most, value));
}

void check_delta(double delta) {
  if (delta > 0 && delta < 1) return;
  throw Error(fmt::format("delta must be above 0 and below 1, and is {}", delta));
}

/// log(exp(a) + exp(b)), of which one may be minus infinity.
double log_add(double a, double b) {
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// The Rényi divergence of one step: log E[(1 - q + q exp((2z - 1) / 2σ²))^order] / (order - 1),
/// where z is normal with the deviation σ.
///
/// The integrand is analytic within πσ² of the real axis, and falls like a Gaussian outside [0,
/// order]. So a plain sum over this grid is exact up to rounding, at both integer and fractional
/// orders.
double divergence(double sigma, double q, double order) {
  const double variance = sigma * sigma;
  if (q == 1) return order / (2 * variance);
  const double step = std::min(sigma, variance) / 2;
  const double reach = 10 * sigma;
  const auto count = static_cast<int>((order + 2 * reach) / step);
  const double absent = std::log1p(-q);
  const double present = std::log(q);
  const double weight = std::log(step / std::sqrt(2 * std::numbers::pi * variance));
  double total = -std::numeric_limits<double>::infinity();
  for (int i = 0; i <= count; ++i) {
    const double z = i * step - reach;
    const double ratio = log_add(absent, present + (2 * z - 1) / (2 * variance));
    total = log_add(total, weight + order * ratio - z * z / (2 * variance));
  }
  // Rounding must not reduce a step's privacy cost to zero.
  return std::max(total, std::numeric_limits<double>::epsilon()) / (order - 1);
}

std::vector<double> usual_orders() {
  std::vector<double> orders;
  for (int tenths = 11; tenths < 110; ++tenths) orders.push_back(tenths / 10.0);
  for (int order = 12; order < 64; ++order) orders.push_back(order);
  orders.insert(orders.end(), {80, 96, 128, 192, 256, 512, highest_order});
  return orders;
}

}  // namespace

void Privacy::check() const {
  require_between("clip", clip, 1e-6, 1e6);
  if (noise.has_value() == epsilon.has_value()) {
    throw Error("differential privacy needs either noise or a target epsilon, and not both");
  }
  if (noise) require_between("noise", *noise, least_noise, most_noise);
  if (epsilon) PrivacyBudget{*epsilon, delta}.check();
  check_delta(delta);
}

void PrivacyBudget::check() const {
  if (!std::isfinite(epsilon) || epsilon <= 0) {
    throw Error(fmt::format("epsilon must be finite and above 0, and is {}", epsilon));
  }
  check_delta(delta);
}

void SecureAggregation::check() const {
  require_between("the threshold", static_cast<double>(threshold), 2, detail::most_summed_sites);
  require_between("the range", range, 1e-3, 1e12);
}

PrivacyAccountant::PrivacyAccountant() : PrivacyAccountant(usual_orders()) {}

PrivacyAccountant::PrivacyAccountant(std::vector<double> orders, std::vector<double> spent)
    : orders_(std::move(orders)), spent_(std::move(spent)) {
  if (spent_.empty()) spent_.resize(orders_.size());
  if (orders_.empty() || spent_.size() != orders_.size()) {
    throw Error("an accountant needs some orders, and a divergence for each");
  }
  for (const double order : orders_) require_between("an order", order, 1.001, highest_order);
  for (const double value : spent_) require_between("a divergence", value, 0, 1e300);
}

void PrivacyAccountant::add(double noise, double sample_rate, std::int64_t steps) {
  require_between("noise", noise, least_noise, most_noise);
  require_between("the sample rate", sample_rate, 0, 1);
  if (steps < 0) throw Error(fmt::format("steps must not be negative, and is {}", steps));
  if (sample_rate == 0) return;
  for (std::size_t i = 0; i < orders_.size(); ++i) {
    spent_[i] += static_cast<double>(steps) * divergence(noise, sample_rate, orders_[i]);
  }
}

double PrivacyAccountant::epsilon(double delta) const {
  check_delta(delta);
  if (std::ranges::max(spent_) == 0) return 0;
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < orders_.size(); ++i) {
    const double order = orders_[i];
    least =
        std::min(least, spent_[i] + std::log1p(-1 / order) - std::log(delta * order) / (order - 1));
  }
  return std::max(least, 0.0);
}

double noise_for(const PrivacyBudget& budget, double sample_rate, std::int64_t steps) {
  budget.check();
  // The margin lets a ledger that adds the same steps round by round stay within the same budget.
  const auto enough = [&](double noise) {
    PrivacyAccountant accountant;
    accountant.add(noise, sample_rate, steps);
    return accountant.epsilon(budget.delta) <= budget.epsilon * (1 - 1e-9);
  };
  if (!enough(most_noise)) {
    throw Error(fmt::format("no noise keeps {} steps within epsilon {} at delta {}", steps,
                            budget.epsilon, budget.delta));
  }
  double low = least_noise;
  double high = most_noise;
  while (high > low * 1.0001) {
    const double middle = std::sqrt(low * high);
    (enough(middle) ? high : low) = middle;
  }
  return high;
}

}  // namespace weft
