#include "actors/job/config/site_contents.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <weft/files.hpp>
#include <weft/ops.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/array_files.hpp"
#include "actors/job/config/model.hpp"
#include "actors/job/config/optimizer.hpp"
#include "actors/job/config/partition.hpp"

namespace weft::job {
namespace {

constexpr std::size_t max_tags = 32;
constexpr std::size_t max_word_bytes = 256;
constexpr std::size_t max_model_name = 64;
constexpr std::size_t min_key_bytes = 16;

struct ReleaseName {
  std::string_view name;
  Release release;
};

constexpr std::array release_names{
    ReleaseName{"updates", Release::updates},
    ReleaseName{"activations", Release::activations},
    ReleaseName{"anything", Release::anything},
};

/// Calls `load` on the file that `key` names, and adds the key's location to any error.
template <class Load>
auto load_at(const Setting& key, const Load& load) {
  const std::filesystem::path file = key.path();
  return in_context(key.label(), [&] { return load(file); });
}

/// The tables [kind.NAME].
std::vector<std::pair<std::string, Setting>> tables_of(const Setting& top, std::string_view kind) {
  const auto all = top.find(kind);
  if (!all) return {};
  auto tables = all->entries();
  for (const auto& [name, table] : tables) {
    if (name.empty() || name.size() > max_word_bytes) {
      table.fail(fmt::format("must have a name of 1 to {} bytes", max_word_bytes));
    }
  }
  return tables;
}

std::vector<std::string> read_tags(const Setting& table) {
  std::vector<std::string> tags;
  const auto list = table.find("tags");
  if (!list) return tags;
  for (const Setting& tag : list->list()) {
    if (tags.emplace_back(tag.text()).size() > max_word_bytes) {
      tag.fail(fmt::format("must have at most {} bytes", max_word_bytes));
    }
  }
  if (tags.size() > max_tags) list->fail(fmt::format("must list at most {}", max_tags));
  return tags;
}

/// Reads the join key as one line of text, so that an editor's line ending does not change the key.
std::string read_join_key(const Setting& key) {
  const std::vector<std::string> lines = load_at(key, load_lines);
  if (lines.size() != 1 || lines[0].size() < min_key_bytes) {
    key.fail(
        fmt::format("must name a file with one line of at least {} bytes, such as "
                    "`openssl rand -hex 32` prints",
                    min_key_bytes));
  }
  return lines[0];
}

/// Reads a dataset's `shard` table: how the rows are partitioned, and the index of this site's
/// shard.
std::pair<Partitioning, std::int64_t> read_partitioning(const Setting& shard) {
  const Setting keys = shard.with_keys({"index", "count", "partition", "seed"});
  Partitioning partitioning{.count = keys["count"].integer(1, 1'000'000)};
  const std::int64_t index = keys["index"].integer(0, partitioning.count - 1);
  if (const auto partition = keys.find("partition")) partitioning.read_partition(*partition);
  if (const auto seed = keys.find("seed"))
    partitioning.seed = static_cast<std::uint64_t>(seed->integer(0));
  return {std::move(partitioning), index};
}

/// Reads the shard of a dataset of arrays with these labels. None if the dataset has no `shard`
/// key.
std::optional<Shard> read_shard(const Setting& dataset, const NamedFiles& labels) {
  const auto table = dataset.find("shard");
  if (!table) return {};
  const auto share = read_partitioning(*table);
  return in_context(table->label(), [&] {
    return share.first.shards(labels).at(static_cast<std::size_t>(share.second));
  });
}

/// Reads the ids of the shard's rows. The number of ids is compared with the whole feature file,
/// since files of different lengths can have shards of the same size.
std::vector<std::string> read_ids(const Setting& key, const Setting& features,
                                  const std::filesystem::path& feature_file, const Shard& shard) {
  std::vector<std::string> all = load_at(key, load_ids);
  const std::int64_t rows = in_context(features.label(), [&] { return count_rows(feature_file); });
  if (std::ssize(all) != rows) {
    key.fail(fmt::format("has {}, but {} has {}{}", counted(std::ssize(all), "id"),
                         feature_file.string(), counted(rows, "row"),
                         std::ssize(all) == rows + 1 ? "; is the first line a header?" : ""));
  }
  std::vector<std::string> ids;
  for (const std::int64_t row : shard.rows(rows)) {
    ids.push_back(std::move(all[static_cast<std::size_t>(row)]));
  }
  return ids;
}

/// Reads a list of names, and refuses an empty one: it would allow everyone, which its author is
/// unlikely to intend.
std::vector<std::string> read_names(const Setting& list) {
  std::vector<std::string> names;
  for (const Setting& name : list.list()) names.push_back(name.text());
  if (names.empty()) list.fail("must list at least one name; leave the key out to mean all");
  return names;
}

std::vector<std::string> read_trust(const Setting& list) {
  std::vector<std::string> names;
  for (const Setting& name : list.list()) names.push_back(name.text());
  return names;
}

PrivacyBudget read_budget(const Setting& table) {
  const Setting keys = table.with_keys({"epsilon", "delta"});
  PrivacyBudget budget{keys["epsilon"].positive_number()};
  if (const auto delta = keys.find("delta")) budget.delta = delta->positive_number();
  in_context(keys.label(), [&] { budget.check(); });
  return budget;
}

/// Loads the files of a dataset's `test` table. A `shard` does not apply to them.
PublishedDataset::Rows read_test_split(const Setting& table) {
  const Setting keys = table.with_keys({"features", "labels", "table", "text", "images", "masks"});
  if (const std::optional<RawFile> file = read_raw_file(keys)) {
    return in_context(table.label(), [&] { return file->load(); });
  }
  const NamedFiles features = read_array_files(keys, "features");
  const NamedFiles labels = keys.find("labels") ? read_array_files(keys, "labels") : NamedFiles();
  return in_context(table.label(), [&] { return load_dataset(features, labels); });
}

/// Reads the keys that every kind of dataset has. `load` reads the rows, and is called last since
/// it takes longest.
template <class Load>
PublishedDataset read_terms(const Setting& table, std::vector<std::string_view> own_keys,
                            const Load& load) {
  own_keys.insert(own_keys.end(), {"table", "text", "images", "masks", "shard", "tags", "release",
                                   "allow", "release_to", "approved", "min_rows", "privacy",
                                   "secure_aggregation", "trust", "test"});
  const Setting keys = table.with_keys(own_keys);
  PublishedDataset dataset{.rows = Dataset(zeros({0})), .tags = read_tags(keys)};
  if (const auto name = keys.find("release")) dataset.release = name->choose(release_names).release;
  if (const auto names = keys.find("allow")) dataset.allow = read_names(*names);
  if (const auto names = keys.find("trust")) dataset.trust = read_trust(*names);
  if (const auto names = keys.find("release_to")) dataset.release_to = read_names(*names);
  if (const auto list = keys.find("approved")) {
    dataset.approved.emplace();
    for (const Setting& entry : list->list()) dataset.approved->push_back(entry.text());
  }
  if (const auto count = keys.find("min_rows")) dataset.min_rows = count->integer(1);
  if (const auto budget = keys.find("privacy")) dataset.privacy = read_budget(*budget);
  if (const auto count = keys.find("secure_aggregation"))
    dataset.secure_aggregation = count->integer(2);
  if (const auto test = keys.find("test")) dataset.test = read_test_split(*test);
  load(dataset);
  return dataset;
}

PublishedDataset read_dataset(const Setting& table, bool has_join_key) {
  const auto load = [&](PublishedDataset& dataset) {
    const NamedFiles features = read_array_files(table, "features");
    const NamedFiles labels =
        table.find("labels") ? read_array_files(table, "labels") : NamedFiles();
    const std::optional<Shard> shard = read_shard(table, labels);
    if (const auto file = table.find("ids")) {
      if (!has_join_key) file->fail("needs a join_key_file at the top of this file");
      dataset.ids =
          read_ids(*file, table["features"], features.begin()->second, shard.value_or(Shard()));
    }
    dataset.rows = in_context(table.label(), [&] { return load_dataset(features, labels, shard); });
  };
  return read_terms(table, {"features", "labels", "ids"}, load);
}

PublishedDataset read_raw_dataset(const Setting& table, const RawFile& file) {
  return read_terms(table, {}, [&](PublishedDataset& dataset) {
    const auto shard = table.find("shard");
    const auto share = shard ? std::optional(read_partitioning(*shard)) : std::nullopt;
    dataset.rows = in_context(table.label(), [&] {
      return share ? share->first.load(file, share->second) : file.load();
    });
  });
}

/// A dataset whose rows the program has given in memory.
PublishedDataset read_given_dataset(const Setting& table, const PublishedDataset::Rows& rows) {
  return read_terms(table, {"rows", "ids"}, [&](PublishedDataset& dataset) {
    if (const auto shard = table.find("shard")) shard->fail("is for files, and not rows in memory");
    if (const auto file = table.find("ids")) dataset.ids = load_at(*file, load_ids);
    dataset.rows = rows;
  });
}

Limits read_limits(const Setting& table) {
  const Setting keys = table.with_keys(
      {"tensor_bytes", "driver_bytes", "plan_instructions", "run_seconds", "frozen_cache_bytes"});
  Limits limits;
  const auto read = [&](std::string_view key, std::uint64_t& limit) {
    if (const auto count = keys.find(key)) limit = static_cast<std::uint64_t>(count->integer(1));
  };
  read("tensor_bytes", limits.tensor_bytes);
  read("driver_bytes", limits.driver_bytes);
  read("plan_instructions", limits.plan_instructions);
  if (const auto seconds = keys.find("run_seconds"))
    limits.run_seconds = seconds->positive_number();
  if (const auto bytes = keys.find("frozen_cache_bytes")) {
    limits.frozen_cache_bytes = static_cast<std::uint64_t>(bytes->integer(0));
  }
  return limits;
}

PublishedTensor read_tensor(const Setting& table) {
  const Setting keys = table.with_keys({"file", "tags"});
  const auto* given = keys["file"].object<Tensor>();
  return {given != nullptr ? *given : load_at(keys["file"], load_tensor), read_tags(keys)};
}

ServedModel read_served(const std::string& name, const Setting& table) {
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (name.size() > max_model_name || !std::ranges::all_of(name, fits)) {
    table.fail(fmt::format("must have a name of at most {} letters, digits, '-', '_' or '.'",
                           max_model_name));
  }
  const auto given = table.find("seed");
  const std::uint64_t seed = given ? static_cast<std::uint64_t>(given->integer(0)) : 0;
  ServedModel model{
      .plan = read_model(table, seed, {"seed", "optimizer", "tags"}, {}, ModelUse::served),
      .seed = seed};
  model.tags = read_tags(table);
  if (const auto optimizer = table.find("optimizer")) {
    model.optimizer = read_optimizer(*optimizer);
    if (const BackwardReport report = model.plan.gradient_report(); !report.ok()) {
      optimizer->fail("cannot train this model: " + to_string(report));
    }
  }
  return model;
}

}  // namespace

void read_site_contents(const Setting& top, SiteConfig& site) {
  if (const auto folder = top.find("state_dir")) site.state_dir = folder->path();
  if (const auto names = top.find("trust")) site.trust = read_trust(*names);
  if (const auto limits = top.find("limits")) site.limits = read_limits(*limits);
  if (const auto direct = top.find("direct")) site.direct = direct->boolean();
  if (const auto file = top.find("join_key_file")) site.join_key = read_join_key(*file);
  for (const auto& [name, table] : tables_of(top, "models")) {
    site.models.emplace(name, read_served(name, table));
  }
  for (const auto& [name, table] : tables_of(top, "tensors")) {
    site.tensors.emplace(name, read_tensor(table));
  }
  // Last, since they take longest to load.
  for (const auto& [name, table] : tables_of(top, "datasets")) {
    const auto rows = table.find("rows");
    if (const auto* given = rows ? rows->object<PublishedDataset::Rows>() : nullptr) {
      site.datasets.emplace(name, read_given_dataset(table, *given));
    } else if (const std::optional<RawFile> file = read_raw_file(table)) {
      site.datasets.emplace(name, read_raw_dataset(table, *file));
    } else {
      site.datasets.emplace(name, read_dataset(table, !site.join_key.empty()));
    }
  }
}

}  // namespace weft::job
