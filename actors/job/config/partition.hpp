#pragma once

// How rows are divided among sites: the key `partition`, in a job's [simulate] and in a site's
// `shard`.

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

/// Splits rows into `count` shards.
struct Partitioning {
  std::int64_t count = 1;
  std::uint64_t seed = 0;
  Partition even = Partition::iid;
  std::shared_ptr<const Partitioner> uneven;  ///< If set, `even` is ignored.
  /// What `uneven` partitions by. For raw data, a column. For arrays, the name of the label tensor,
  /// which may be empty if there is only one.
  std::string column;
  std::string keys = "type = \"iid\"";  ///< These settings as TOML, without the column.

  /// Reads the key `partition`: a name, or a table with the name under `type`.
  void read_partition(const Setting& partition);

  std::vector<Shard> shards(const NamedFiles& labels) const;
  std::vector<Shard> shards(const RawData& rows) const;
  /// Loads shard `index` of a file. The other shards' rows are never in memory.
  RawData load(const RawFile& file, std::int64_t index) const;
  /// The `shard = ...` line with which a site file selects shard `index`.
  std::string to_toml(std::int64_t index) const;

 private:
  std::string key_column(DataKind kind) const;
  std::vector<Shard> split(const std::vector<std::int64_t>& row_keys) const;
};

}  // namespace weft::job
