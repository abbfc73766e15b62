#include "actors/job/config/sweep.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/key_path.hpp"
#include "runtime/base/digest.hpp"

namespace weft::job {
namespace {

using Changes = std::vector<Setting::Change>;

constexpr std::size_t max_variant_name = 64;

bool is_safe_in_folder_name(unsigned char c) {
  return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
}

/// Lists the keys of a table and of the tables in it, down to the values that `is_value` accepts.
/// At the top, a key in quotes such as "train.batch" means what it would without them.
template <class IsValue>
void list_keys(const Setting& table, const std::string& prefix, const IsValue& is_value,
               Changes& found) {
  for (const auto& [name, value] : table.entries()) {
    const std::string key = prefix.empty() ? name : prefix + '.' + key_to_toml(name);
    in_context(value.label(), [&] { parse_key(key); });  // It also limits the depth.
    if (is_value(value)) {
      found.push_back({key, value, value});
    } else {
      list_keys(value, key, is_value, found);
    }
  }
}

/// Calls `visit` with a setting and with everything in it.
template <class Visit>
void visit_all(const Setting& setting, const Visit& visit, std::size_t depth = 0) {
  visit(setting);
  if (depth == max_key_steps) return;
  if (setting.is_list()) {
    for (const Setting& item : setting.list()) visit_all(item, visit, depth + 1);
  }
  if (!setting.is_table()) return;
  for (const auto& [name, value] : setting.entries()) visit_all(value, visit, depth + 1);
}

std::optional<Setting> find_key(Setting at, const KeyPath& path) {
  for (const KeyStep& step : path) {
    if (const auto* key = std::get_if<std::string>(&step)) {
      if (!at.is_table() || !at.find(*key)) return {};
      at = at[*key];
      continue;
    }
    const std::vector<Setting> items = at.is_list() ? at.list() : std::vector<Setting>();
    const std::int64_t position = std::get<std::int64_t>(step);
    const std::int64_t index = position < 0 ? position + std::ssize(items) : position;
    if (index < 0 || index >= std::ssize(items)) return {};
    at = items[static_cast<std::size_t>(index)];
  }
  return at;
}

/// Throws if a flag has set something that the sweep would replace.
void refuse_flags_within(const Setting& file, const KeyPath& path, const Setting& by) {
  const std::optional<Setting> replaced = find_key(file, path);
  if (!replaced) return;
  visit_all(*replaced, [&](const Setting& value) {
    if (!value.flag().empty()) value.fail("would have no effect, since " + by.name() + " sets it");
  });
}

void check_change(const Setting& file, const Setting::Change& change) {
  const KeyPath path = in_context(change.source.label(), [&] { return parse_key(change.key); });
  const auto& first = std::get<std::string>(path[0]);
  if (first == "seed") change.source.fail("cannot be varied here; list the seeds in sweep.seeds");
  const bool is_address = path == KeyPath{"federation", "sites"} || first == "coordinator";
  if (is_address || first == "sweep") {
    change.source.fail("cannot be varied: it is the same for all the runs of a sweep");
  }
  refuse_flags_within(file, path, change.source);
}

std::vector<std::int64_t> read_seeds(const Setting& file) {
  const auto key = file["sweep"].find("seeds");
  if (!key) return {file.find("seed") ? file["seed"].integer(0) : 0};
  refuse_flags_within(file, {"seed"}, *key);
  std::vector<std::int64_t> seeds;
  if (!key->is_list()) {
    seeds.resize(static_cast<std::size_t>(key->integer(1, max_sweep_runs)));
    std::iota(seeds.begin(), seeds.end(), 0);
    return seeds;
  }
  std::set<std::int64_t> seen;
  for (const Setting& seed : key->list()) {
    if (!seen.insert(seeds.emplace_back(seed.integer(0))).second) seed.fail("is listed twice");
  }
  if (seeds.empty()) key->fail("must list a seed");
  return seeds;
}

/// Each change's value is the list of that key's values.
Changes read_grid(const Setting& file) {
  Changes grid;
  const auto table = file["sweep"].find("grid");
  if (table) list_keys(*table, "", [](const Setting& value) { return !value.is_table(); }, grid);
  std::set<KeyPath> paths;
  for (const Setting::Change& axis : grid) {
    check_change(file, axis);
    if (!paths.insert(parse_key(axis.key)).second) axis.source.fail("is in the grid twice");
    std::set<std::string> seen;
    for (const Setting& value : axis.source.list()) {
      if (!seen.insert(value.toml()).second) value.fail("is listed twice");
    }
    if (seen.empty()) axis.source.fail("must list a value");
  }
  std::ranges::stable_sort(grid, {}, [](const auto& axis) { return axis.source.caller().line; });
  return grid;
}

Combination read_variant(const Setting& file, const std::string& name, const Setting& table) {
  if (name.empty() || name.size() > max_variant_name || name.starts_with('.') ||
      !std::ranges::all_of(name, is_safe_in_folder_name)) {
    table.fail(fmt::format("must have a name of 1 to {} letters, digits, '-', '_' or inner dots",
                           max_variant_name));
  }
  // A table is merged into the job's own, unless it is of some type, whose keys may be others.
  const auto is_value = [](const Setting& value) {
    return !value.is_table() || (value.is_inline_table() && value.find("type"));
  };
  Combination variant{.name = name, .variant = name, .folder = name};
  list_keys(table, "", is_value, variant.changes);
  std::erase_if(variant.changes, [](const auto& change) { return change.key == "unset"; });
  if (const auto unset = table.find("unset")) {
    for (const Setting& key : unset->list()) variant.changes.push_back({key.text(), {}, key});
  }
  for (const Setting::Change& change : variant.changes) check_change(file, change);
  return variant;
}

std::vector<Combination> read_variants(const Setting& file, const Changes& grid) {
  const auto table = file["sweep"].find("variants");
  if (!table) return {Combination()};
  auto entries = table->entries();
  if (entries.empty()) table->fail("must name a variant");
  std::ranges::stable_sort(entries, {}, [](const auto& one) { return one.second.caller().line; });
  std::vector<Combination> variants;
  for (const auto& [name, keys] : entries) {
    for (const Setting::Change& change :
         variants.emplace_back(read_variant(file, name, keys)).changes) {
      const auto is_same = [&](const auto& axis) {
        return parse_key(axis.key) == parse_key(change.key);
      };
      if (std::ranges::any_of(grid, is_same)) change.source.fail("is in sweep.grid too");
    }
  }
  return variants;
}

Combination with_value(Combination combination, const std::string& key, const Setting& value) {
  const std::string text = value.is_text() ? value.text() : value.toml();
  combination.name += fmt::format("{}{} = {}", combination.name.empty() ? "" : ", ", key, text);
  combination.values.push_back(text);
  combination.changes.push_back({key, value, value});
  return combination;
}

/// The variant and the values as far as they fit, and then a hash of all that they are.
std::string folder_name(const Combination& combination, const std::vector<std::string>& keys) {
  if (keys.empty()) return combination.variant.empty() ? "job" : combination.variant;
  std::map<std::string, std::string> values;  // Sorted, so that the file's order does not matter.
  for (std::size_t i = 0; i < keys.size(); ++i) values[keys[i]] = combination.values[i];
  std::string readable = combination.variant;
  std::string whole = combination.variant;
  for (const auto& [key, value] : values) {
    whole += fmt::format("\n{} = {}", key, to_toml(value));
    if (!readable.empty()) readable += '_';
    for (const char c : key.substr(key.rfind('.') + 1) + '-' + value) {
      if (is_safe_in_folder_name(static_cast<unsigned char>(c))) {
        readable += c;
      } else if (!readable.empty() && !readable.ends_with('-')) {
        readable += '-';
      }
    }
  }
  constexpr std::size_t longest = 80;
  constexpr std::size_t hash_digits = 8;
  readable = readable.substr(0, std::min(longest, readable.find_last_not_of('-') + 1));
  return readable + '_' +
         detail::sha256_hex(std::as_bytes(std::span(whole))).substr(0, hash_digits);
}

}  // namespace

JobConfig Sweep::job(const Combination& combination, std::int64_t seed) const {
  const Setting table = file["sweep"];
  const Setting number = Setting::parse(fmt::format("seed = {}", seed), "sweep.seeds")["seed"];
  Changes changes = combination.changes;
  // Removals come first, and a table before the keys in it.
  std::ranges::stable_sort(changes, {}, [](const Setting::Change& change) {
    return change.value ? parse_key(change.key).size() : 0;
  });
  changes.push_back({"seed", number, table});
  changes.push_back({"sweep", {}, table});
  const auto read = [&] { return read_overridden_job(file.with_changes(changes), overrides); };
  JobConfig config =
      combination.name.empty() ? read() : in_context(printable(combination.name), read);
  if (config.is_evaluation) table.fail("is for a job that trains, and this one has no [train]");
  return config;
}

Sweep read_sweep(const Setting& file, const JobOverrides& overrides) {
  const Setting table = file["sweep"].with_keys({"seeds", "grid", "variants"});
  if (table.entries().empty()) table.fail("needs seeds, grid or variants");
  const Changes grid = read_grid(file);
  Sweep sweep{file, overrides, {}, read_variants(file, grid), read_seeds(file)};
  auto runs = static_cast<double>(sweep.combinations.size() * sweep.seeds.size());
  for (const Setting::Change& axis : grid) runs *= static_cast<double>(axis.source.list().size());
  if (runs > max_sweep_runs) {
    table.fail(fmt::format("has {} runs, and the limit is {}", runs, max_sweep_runs));
  }
  for (const Setting::Change& axis : grid) {
    sweep.keys.push_back(axis.key);
    for (const Combination& so_far : std::exchange(sweep.combinations, {})) {
      for (const Setting& value : axis.source.list()) {
        sweep.combinations.push_back(with_value(so_far, axis.key, value));
      }
    }
  }
  for (Combination& one : sweep.combinations) one.folder = folder_name(one, sweep.keys);
  return sweep;
}

}  // namespace weft::job
