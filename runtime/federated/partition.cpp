#include <algorithm>
#include <map>
#include <numbers>
#include <numeric>
#include <weft/partition.hpp>

#include "kernels/philox.hpp"
#include "runtime/base/range_checks.hpp"

namespace weft {
namespace {

using namespace detail;
using Rows = std::vector<std::int64_t>;
using Shares = Partitioner::Shares;

/// Seeded random sampling that gives the same results on every platform, which the standard
/// library's distributions do not.
class Sampler {
 public:
  explicit Sampler(std::uint64_t seed) : seed_(seed) {}

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[bits() % i]);
  }

  /// The logarithm of a gamma variate, by Marsaglia and Tsang. The variate itself may underflow.
  double log_gamma(double shape) {
    const double d = shape + 1 - 1.0 / 3;
    for (;;) {
      const double radius = std::sqrt(-2 * std::log(uniform()));
      const double normal = radius * std::cos(2 * std::numbers::pi * uniform());
      const double v = std::pow(1 + normal / std::sqrt(9 * d), 3);
      if (v > 0 && std::log(uniform()) < normal * normal / 2 + d * (1 - v + std::log(v))) {
        return std::log(d * v) + std::log(uniform()) / shape;
      }
    }
  }

 private:
  std::uint64_t bits() {
    // "parts" in ASCII, distinct from the ops' random streams.
    constexpr std::uint64_t stream = 0x7061727473000000;
    return kernels::random_bits(seed_, stream, drawn_++);
  }
  /// Above 0, and at most 1.
  double uniform() { return static_cast<double>((bits() >> 11) + 1) * 0x1p-53; }

  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
};

/// Groups the row numbers by key, in ascending order of key.
std::vector<Rows> groups_of(const Rows& keys) {
  std::map<std::int64_t, Rows> by_key;
  for (std::size_t row = 0; row < keys.size(); ++row) {
    by_key[keys[row]].push_back(static_cast<std::int64_t>(row));
  }
  std::vector<Rows> groups;
  groups.reserve(by_key.size());
  for (auto& [key, rows] : by_key) groups.push_back(std::move(rows));
  return groups;
}

/// Returns an empty share for each site. Throws if the rows are too few to give each `least_rows`.
Shares shares_for(const Rows& keys, std::int64_t sites, std::int64_t least_rows = 1) {
  if (count_from(1, sites, "the number of sites") * least_rows > std::ssize(keys)) {
    throw Error(fmt::format("{} rows are too few to give {} sites {} each", keys.size(), sites,
                            least_rows));
  }
  return Shares(static_cast<std::size_t>(sites));
}

/// Appends a consecutive range of `rows` to each site's share, in the given proportions.
void distribute(const Rows& rows, std::vector<double> proportions, Shares& shares) {
  std::partial_sum(proportions.begin(), proportions.end(), proportions.begin());
  auto first = rows.begin();
  for (std::size_t site = 0; site < shares.size(); ++site) {
    const auto last = rows.begin() + std::llround(proportions[site] / proportions.back() *
                                                  static_cast<double>(rows.size()));
    shares[site].insert(shares[site].end(), first, last);
    first = last;
  }
}

std::int64_t fewest(const Shares& shares) {
  return std::ssize(*std::ranges::min_element(shares, {}, &Rows::size));
}

Shares sorted(Shares shares) {
  if (fewest(shares) == 0) throw Error("the partition leaves a site without rows; use fewer sites");
  for (Rows& rows : shares) std::ranges::sort(rows);
  return shares;
}

}  // namespace

DirichletPartitioner::DirichletPartitioner(double alpha, std::int64_t least_rows)
    : alpha_(
          required(alpha, alpha >= 1e-6 && alpha <= 1e6, "dirichlet: alpha", "from 1e-6 to 1e6")),
      least_rows_(count_from(1, least_rows, "dirichlet: least_rows")) {}

Shares DirichletPartitioner::split(const Rows& keys, std::int64_t sites, std::uint64_t seed) const {
  constexpr int attempts = 100;
  constexpr std::size_t max_draws = 10'000'000;
  Sampler sampler(seed);
  std::vector<Rows> groups = groups_of(keys);
  for (Rows& rows : groups) sampler.shuffle(rows);
  for (int attempt = 0; attempt < attempts; ++attempt) {
    Shares shares = shares_for(keys, sites, least_rows_);
    if (groups.size() * shares.size() > max_draws) {
      throw Error(
          fmt::format("{} different labels are too many for {} sites", groups.size(), sites));
    }
    for (const Rows& rows : groups) {
      std::vector<double> draws;
      for (const Rows& own : shares) {
        const bool is_full = own.size() * shares.size() >= keys.size();
        draws.push_back(is_full ? -HUGE_VAL : sampler.log_gamma(alpha_));
      }
      const double greatest = std::ranges::max(draws);
      for (double& draw : draws) draw = std::exp(draw - greatest);
      distribute(rows, std::move(draws), shares);
    }
    if (fewest(shares) >= least_rows_) return sorted(std::move(shares));
  }
  throw Error(
      fmt::format("none of {} draws gave each site {} rows; raise alpha, or lower least_rows or "
                  "the number of sites",
                  attempts, least_rows_));
}

LabelsPartitioner::LabelsPartitioner(std::int64_t per_site)
    : per_site_(count_from(1, per_site, "labels: per_site")) {}

Shares LabelsPartitioner::split(const Rows& keys, std::int64_t sites, std::uint64_t seed) const {
  Shares shares = shares_for(keys, sites);
  std::vector<Rows> groups = groups_of(keys);
  if (per_site_ > std::ssize(groups) || per_site_ * sites < std::ssize(groups)) {
    throw Error(fmt::format("{} sites with {} labels each cannot share {} different labels", sites,
                            per_site_, groups.size()));
  }
  Sampler sampler(seed);
  sampler.shuffle(groups);
  // The sites take the labels in turn, so all labels go to about the same number of sites.
  const auto turns = static_cast<std::size_t>(per_site_ * sites);
  for (std::size_t label = 0; label < groups.size(); ++label) {
    std::vector<double> holders(shares.size());
    for (std::size_t turn = label; turn < turns; turn += groups.size()) {
      holders[turn / static_cast<std::size_t>(per_site_)] = 1;
    }
    sampler.shuffle(groups[label]);
    distribute(groups[label], std::move(holders), shares);
  }
  return sorted(std::move(shares));
}

Shares ValuePartitioner::split(const Rows& keys, std::int64_t sites, std::uint64_t /*seed*/) const {
  Shares shares = shares_for(keys, sites);
  const std::vector<Rows> groups = groups_of(keys);
  if (groups.size() < shares.size()) {
    throw Error(fmt::format("{} different values are too few for {} sites", groups.size(), sites));
  }
  for (std::size_t i = 0; i < groups.size(); ++i) {
    Rows& own = shares[i % shares.size()];
    own.insert(own.end(), groups[i].begin(), groups[i].end());
  }
  return sorted(std::move(shares));
}

}  // namespace weft
