// Strategies that withstand some faulty sites.

#include <algorithm>
#include <numeric>
#include <utility>
#include <weft/ops.hpp>
#include <weft/strategy.hpp>

#include "runtime/base/range_checks.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {
namespace {

using namespace detail;

double element(const Array& array, std::size_t i) {
  return array.spec.dtype == DType::float32 ? array.data<float>()[i] : array.data<double>()[i];
}

/// Each element's mean, without its `cut` least and `cut` greatest values.
Weights middle_mean(const std::vector<Weights>& updates, std::size_t cut) {
  Weights result;
  std::vector<double> column(updates.size());
  const std::span<const double> middle = std::span(column).subspan(cut, column.size() - 2 * cut);
  for (const auto& [name, first] : updates.front()) {
    std::vector<Array> arrays;
    arrays.reserve(updates.size());
    for (const Weights& update : updates) arrays.push_back(fetch(update.at(name)));
    std::vector<double> means(static_cast<std::size_t>(arrays[0].spec.count()));
    for (std::size_t i = 0; i < means.size(); ++i) {
      for (std::size_t k = 0; k < column.size(); ++k) column[k] = element(arrays[k], i);
      if (cut > 0) std::ranges::sort(column);
      means[i] = std::reduce(middle.begin(), middle.end()) / static_cast<double>(middle.size());
    }
    result.emplace(name, tensor(means, first.shape()).to(first.dtype()));
  }
  return result;
}

double squared_distance(const Weights& a, const Weights& b) {
  double total = 0;
  for (const auto& [name, value] : a) {
    const Tensor difference = value.to(DType::float64) - b.at(name);
    total += sum(difference * difference).item();
  }
  return total;
}

void warn_of_plain_mean(const std::string& strategy, std::size_t updates) {
  log(LogLevel::warning,
      fmt::format(
          "{} leaves out nothing of only {} updates, so one faulty site can spoil the round",
          strategy, updates));
}

}  // namespace

void HoldingStrategy::begin(const Start& /*start*/) {
  updates_.clear();
}

void HoldingStrategy::add(const Contribution& update) {
  updates_.push_back(update.weights);
}

Weights HoldingStrategy::finish() {
  const std::vector<Weights> updates = std::exchange(updates_, {});
  const std::int64_t least = std::max<std::int64_t>(1, needs().least_sites);
  if (std::ssize(updates) < least) {
    throw Error(fmt::format("{} needs {} updates, and has {}", name(), least, updates.size()));
  }
  return combine(updates);
}

Weights Median::combine(const std::vector<Weights>& updates) const {
  if (updates.size() < 3) warn_of_plain_mean(name(), updates.size());
  return middle_mean(updates, (updates.size() - 1) / 2);
}

TrimmedMean::TrimmedMean(double trim)
    : trim_(required(trim, trim >= 0 && trim < 0.5, "trimmed_mean: trim",
                     "at least 0 and less than 0.5")) {}

Weights TrimmedMean::combine(const std::vector<Weights>& updates) const {
  // The 1e-9 keeps 0.29 * 100 from being rounded down to 28.
  const auto cut = static_cast<std::size_t>(trim_ * static_cast<double>(updates.size()) + 1e-9);
  if (cut == 0 && trim_ > 0) warn_of_plain_mean(name(), updates.size());
  return middle_mean(updates, std::min(cut, (updates.size() - 1) / 2));
}

MultiKrum::MultiKrum(std::int64_t faulty, std::int64_t keep)
    : faulty_(count_from(0, faulty, "multi_krum: faulty")),
      keep_(count_from(0, keep, "multi_krum: keep")) {}

Strategy::Needs MultiKrum::needs() const {
  return {.least_sites = std::max(2 * faulty_ + 3, keep_ + faulty_)};
}

Weights MultiKrum::combine(const std::vector<Weights>& updates) const {
  const std::size_t count = updates.size();
  std::vector<std::vector<double>> distances(count);
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t k = 0; k < i; ++k) {
      distances[i].push_back(squared_distance(updates[i], updates[k]));
      distances[k].push_back(distances[i].back());
    }
  }
  const std::int64_t honest = std::ssize(updates) - faulty_;
  std::vector<std::pair<double, std::size_t>> scores;
  for (std::vector<double>& own : distances) {
    std::ranges::sort(own);
    scores.emplace_back(std::reduce(own.begin(), own.begin() + (honest - 2)), scores.size());
  }
  std::ranges::sort(scores);
  scores.resize(static_cast<std::size_t>(keep_ > 0 ? keep_ : honest));
  std::vector<Weights> kept;
  kept.reserve(scores.size());
  for (const auto& [score, index] : scores) kept.push_back(updates[index]);
  return middle_mean(kept, 0);
}

}  // namespace weft
