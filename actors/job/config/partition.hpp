#pragma once

// How rows are shared out: `partition`, in a job's [simulate] and in a site's `shard`.

#include <filesystem>
#include <memory>
#include <string>
#include <vector>
#include <weft/partition.hpp>
#include <weft/raw_data.hpp>

#include <weft/files.hpp>
#include "actors/job/config/raw_data.hpp"
#include "actors/job/config/settings.hpp"

namespace weft::job {

/// Cuts rows into `count` shards.
struct Partitioning {
  std::int64_t count = 1;
  std::uint64_t seed = 0;
  Partition even = Partition::iid;
  std::shared_ptr<const Partitioner> uneven;  ///< In place of `even`.
  /// Of raw data, whose values `uneven` goes by. Arrays go by their labels, or by those of this
  /// name.
  std::string column;
  std::string keys = "type = \"iid\"";  ///< The same as TOML, without the column.

  /// Reads a name, or a table with that name as its type.
  void read_partition(const Setting& partition);

  std::vector<Shard> shards(const NamedFiles& labels) const;
  std::vector<Shard> shards(const RawData& rows) const;
  /// One share of a file, without the rest ever being in memory.
  RawData load(const RawFile& file, std::int64_t index) const;
  /// The line of a site's file that keeps one of them.
  std::string to_toml(std::int64_t index) const;

 private:
  std::string key_column(DataKind kind) const;
  std::vector<Shard> split(const std::vector<std::int64_t>& row_keys) const;
};

}  // namespace weft::job
