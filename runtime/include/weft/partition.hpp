#pragma once

// Splitting rows unevenly, to simulate sites whose data differ.
//
// The library's partitioners are thread-safe, wait for nothing, and throw an Error for a bad
// setting.

#include <cstdint>
#include <vector>

namespace weft {

/// Divides a dataset's rows among simulated sites.
class Partitioner {
 public:
  /// For each site, the numbers of its rows, ascending. Dataset::select and Shard::listed take
  /// them.
  using Shares = std::vector<std::vector<std::int64_t>>;

  Partitioner() = default;
  Partitioner(const Partitioner&) = delete;
  Partitioner& operator=(const Partitioner&) = delete;
  virtual ~Partitioner() = default;

  /// `keys` has a number for each row, such as its class. Each row goes to one site, and the same
  /// seed gives the same shares. Throws if some site would have no rows.
  virtual Shares split(const std::vector<std::int64_t>& keys, std::int64_t sites,
                       std::uint64_t seed) const = 0;
};

/// Splits each key's rows in proportions drawn from a Dirichlet distribution, as NIID-Bench does
/// (Li et al., 2022): a site that has its even share of all rows gets no more, and the draw is made
/// again until each site has `least_rows`. The smaller `alpha`, the more the sites differ.
class DirichletPartitioner : public Partitioner {
 public:
  explicit DirichletPartitioner(double alpha, std::int64_t least_rows = 10);
  Shares split(const std::vector<std::int64_t>& keys, std::int64_t sites,
               std::uint64_t seed) const override;

 private:
  double alpha_;
  std::int64_t least_rows_;
};

/// Gives each site `per_site` of the keys, and shares a key's rows evenly among its sites.
class LabelsPartitioner : public Partitioner {
 public:
  explicit LabelsPartitioner(std::int64_t per_site);
  Shares split(const std::vector<std::int64_t>& keys, std::int64_t sites,
               std::uint64_t seed) const override;

 private:
  std::int64_t per_site_;
};

/// Keeps a key's rows together: the keys are assigned to the sites round-robin, in ascending order.
class ValuePartitioner : public Partitioner {
 public:
  Shares split(const std::vector<std::int64_t>& keys, std::int64_t sites,
               std::uint64_t seed) const override;
};

}  // namespace weft
