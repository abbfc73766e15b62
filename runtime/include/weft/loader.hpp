#pragma once

// Iterating over datasets in batches, at home or on nodes.

#include <cstdint>
#include <functional>
#include <iterator>
#include <utility>
#include <vector>
#include <weft/dataset.hpp>

namespace weft {

/// Splits the rows as Shard does, and moves one Dataset to each of the nodes or places. Throws if
/// `nodes` is empty.
template <class Places = std::vector<Place>>
std::vector<Dataset> federate(const Dataset& rows, const Places& nodes,
                              Partition partition = Partition::iid, std::uint64_t seed = 0,
                              Caller at = Caller()) {
  if (std::empty(nodes)) throw Error("federate needs at least one node");
  std::vector<Dataset> shares;
  for (const auto& node : nodes) {
    const Shard shard{std::ssize(shares), std::ssize(nodes), partition, seed};
    shares.push_back(rows.select(shard.rows(rows.size())).to(node, at));
  }
  return shares;
}

struct LoaderOptions {
  std::int64_t batch = 64;  ///< Rows in a batch. A dataset's last batch may be shorter.
  bool shuffle = true;      ///< Whether each epoch takes the rows in a new order.
  std::uint64_t seed = 0;   ///< Fixes those orders, wherever the rows are and on every platform.
};

/// One pass of a loader, for a range-for. Each batch is made when it is asked for.
template <class Batch>
class Epoch {
 public:
  Epoch(std::int64_t count, std::function<Batch(std::int64_t)> make)
      : count_(count), make_(std::move(make)) {}

  Batch operator*() const { return make_(next_); }
  Epoch& operator++() {
    ++next_;
    return *this;
  }
  bool operator==(std::default_sentinel_t /*end*/) const { return next_ == count_; }

 private:
  std::int64_t next_ = 0;
  std::int64_t count_;
  std::function<Batch(std::int64_t)> make_;
};

/// The batches of some datasets: all those of the first, then those of the next. A batch stays
/// where its rows are, so a model can travel to it. Nothing here waits. Not thread-safe.
///
///     for (const weft::Dataset& batch : loader) {
///       model.to(batch.place());
///       ...
///     }
class DataLoader {
 public:
  explicit DataLoader(std::vector<Dataset> datasets, const LoaderOptions& options = {});
  explicit DataLoader(const Dataset& rows, const LoaderOptions& options = {})
      : DataLoader(std::vector{rows}, options) {}

  /// Batches in an epoch.
  std::int64_t size() const;
  /// Rows in an epoch.
  std::int64_t rows() const;

  /// Starts the next epoch.
  Epoch<Dataset> begin();
  std::default_sentinel_t end() const { return {}; }

 private:
  std::vector<Dataset> datasets_;
  LoaderOptions options_;
  std::uint64_t epochs_ = 0;
};

/// The batches of datasets whose rows belong together, as weft::join makes them. Each step gives
/// the same rows of every dataset, in the same order, and each batch stays where its rows are.
class JoinedLoader {
 public:
  /// Throws unless there is a dataset, and all have the same number of rows.
  explicit JoinedLoader(std::vector<Dataset> datasets, const LoaderOptions& options = {});

  /// As for a DataLoader over one of the datasets.
  std::int64_t size() const;
  std::int64_t rows() const;

  Epoch<std::vector<Dataset>> begin();
  std::default_sentinel_t end() const { return {}; }

 private:
  std::vector<Dataset> datasets_;
  LoaderOptions options_;
  std::uint64_t epochs_ = 0;
};

}  // namespace weft
