#include "actors/job/config/partition.hpp"

#include <fmt/format.h>

#include <weft/files.hpp>
#include "runtime/data/tensor_names.hpp"

namespace weft::job {

void Partitioning::read_partition(const Setting& partition) {
  const std::vector<std::string_view> types{"iid", "contiguous", "dirichlet", "labels", "column"};
  const std::string_view type =
      types[(partition.is_table() ? partition["type"] : partition).choice(types)];
  keys = fmt::format("type = \"{}\"", type);
  if (type == "iid" || type == "contiguous") {
    if (partition.is_table()) partition.with_keys({"type"});
    even = type == "iid" ? Partition::iid : Partition::contiguous;
    return;
  }
  if (!partition.is_table()) partition.fail(fmt::format("needs a table: {{ {}, ... }}", keys));

  if (type == "dirichlet") {
    const double alpha =
        partition.with_keys({"type", "alpha", "least_rows", "column"})["alpha"].number(1e-6, 1e6);
    const auto least = partition.find("least_rows");
    const std::int64_t least_rows = least ? least->integer(1, 1'000'000'000) : 10;
    uneven = std::make_shared<DirichletPartitioner>(alpha, least_rows);
    keys += fmt::format(", alpha = {}, least_rows = {}", alpha, least_rows);
  } else if (type == "labels") {
    const std::int64_t per_site =
        partition.with_keys({"type", "per_site", "column"})["per_site"].integer(1, 1'000'000'000);
    uneven = std::make_shared<LabelsPartitioner>(per_site);
    keys += fmt::format(", per_site = {}", per_site);
  } else {
    column = read_column(partition.with_keys({"type", "column"})["column"]);
    uneven = std::make_shared<ValuePartitioner>();
  }
  if (const auto name = partition.find("column")) column = read_column(*name);
}

std::vector<Shard> Partitioning::shards(const NamedFiles& labels) const {
  if (!uneven) return split({});
  if (labels.empty()) throw Error("the partition goes by the labels, and there are none");
  if (labels.size() == 1 && !column.empty() && !labels.contains(column)) {
    throw Error("the partition names a column, and arrays have none");
  }
  if (labels.size() > 1 && !labels.contains(column)) {
    throw Error("the partition needs a column that names the labels to go by: one of " +
                data::list_names(labels));
  }
  const std::filesystem::path& file = column.empty() ? labels.begin()->second : labels.at(column);
  const Tensor classes = load_tensor(file);
  const std::vector<std::int64_t> whole = classes.values<std::int64_t>();
  if (classes.rank() == 0 || classes.numel() != classes.size(0) ||
      classes.values<double>() != std::vector<double>(whole.begin(), whole.end())) {
    throw Error("the partition needs one class for each row, and " + file.string() +
                " has other labels");
  }
  return split(whole);
}

std::vector<Shard> Partitioning::shards(const RawData& rows) const {
  if (!uneven) return split({});
  return split(rows.keys(key_column(rows.kind())));
}

RawData Partitioning::load(const RawFile& file, std::int64_t index) const {
  Shard shard{index, count, even, seed};
  if (uneven) {
    shard = split(RawData::load_keys(file.kind, file.path, file.format, key_column(file.kind)))
                .at(static_cast<std::size_t>(index));
  }
  return RawData::load_share(file.kind, file.path, file.format, shard);
}

std::string Partitioning::key_column(DataKind kind) const {
  if (!column.empty()) return column;
  if (kind == DataKind::table) throw Error("the partition needs a column to go by");
  return "class";
}

std::vector<Shard> Partitioning::split(const std::vector<std::int64_t>& row_keys) const {
  Partitioner::Shares shares;
  if (uneven) shares = uneven->split(row_keys, count, seed);
  std::vector<Shard> all;
  for (std::int64_t index = 0; index < count; ++index) {
    all.push_back({index, count, even, seed});
    if (uneven) all.back().listed = std::move(shares[static_cast<std::size_t>(index)]);
  }
  return all;
}

std::string Partitioning::to_toml(std::int64_t index) const {
  return fmt::format("shard = {{ index = {}, count = {}, seed = {}, partition = {{ {}{} }} }}\n",
                     index, count, seed, keys,
                     column.empty() ? "" : ", column = " + job::to_toml(column));
}

}  // namespace weft::job
