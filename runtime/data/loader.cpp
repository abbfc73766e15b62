#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <weft/loader.hpp>

#include "kernels/philox.hpp"
#include "runtime/data/shuffle.hpp"

namespace weft {
namespace {

LoaderOptions checked(const LoaderOptions& options) {
  if (options.batch < 1) {
    throw Error(fmt::format("a loader's batch must be at least 1, not {}", options.batch));
  }
  return options;
}

std::int64_t count_batches(const Dataset& rows, const LoaderOptions& options) {
  return rows.size() / options.batch + (rows.size() % options.batch > 0 ? 1 : 0);
}

/// Returns batch `number` of an epoch. Datasets of the same size and `stream` are shuffled into the
/// same order.
Dataset take(const Dataset& rows, std::int64_t number, const LoaderOptions& options,
             std::uint64_t epoch, std::uint64_t stream) {
  const std::int64_t total = rows.size();
  const std::int64_t first = number * options.batch;
  std::vector<std::int64_t> picks(static_cast<std::size_t>(std::min(options.batch, total - first)));
  std::iota(picks.begin(), picks.end(), first);
  if (options.shuffle) {
    const std::uint64_t key = kernels::random_bits(options.seed, stream, epoch);
    for (std::int64_t& row : picks) row = detail::shuffled(row, total, key);
  }
  return rows.select(picks);
}

}  // namespace

DataLoader::DataLoader(std::vector<Dataset> datasets, const LoaderOptions& options)
    : datasets_(std::move(datasets)), options_(checked(options)) {}

std::int64_t DataLoader::size() const {
  std::int64_t count = 0;
  for (const Dataset& dataset : datasets_) count += count_batches(dataset, options_);
  return count;
}

std::int64_t DataLoader::rows() const {
  std::int64_t count = 0;
  for (const Dataset& dataset : datasets_) count += dataset.size();
  return count;
}

Epoch<Dataset> DataLoader::begin() {
  std::vector<std::int64_t> starts{0};
  for (const Dataset& dataset : datasets_) {
    starts.push_back(starts.back() + count_batches(dataset, options_));
  }
  return {size(), [datasets = datasets_, options = options_, epoch = epochs_++,
                   starts](std::int64_t number) {
            const auto i = static_cast<std::size_t>(std::ranges::upper_bound(starts, number) -
                                                    starts.begin() - 1);
            return take(datasets.at(i), number - starts[i], options, epoch, i);
          }};
}

JoinedLoader::JoinedLoader(std::vector<Dataset> datasets, const LoaderOptions& options)
    : datasets_(std::move(datasets)), options_(checked(options)) {
  if (datasets_.empty()) throw Error("a joined loader needs at least one dataset");
  for (const Dataset& dataset : datasets_) {
    if (dataset.size() == rows()) continue;
    throw Error(fmt::format("joined datasets need as many rows each, and have {} and {}", rows(),
                            dataset.size()));
  }
}

std::int64_t JoinedLoader::size() const {
  return count_batches(datasets_.front(), options_);
}

std::int64_t JoinedLoader::rows() const {
  return datasets_.front().size();
}

Epoch<std::vector<Dataset>> JoinedLoader::begin() {
  return {size(),
          [datasets = datasets_, options = options_, epoch = epochs_++](std::int64_t number) {
            std::vector<Dataset> batches;
            batches.reserve(datasets.size());
            for (const Dataset& rows : datasets) {
              batches.push_back(take(rows, number, options, epoch, 0));
            }
            return batches;
          }};
}

}  // namespace weft
