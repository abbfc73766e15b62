#include "actors/job/config/simulation.hpp"

#include <fmt/format.h>

#include "actors/job/common/errors.hpp"
#include "actors/messages/packet.hpp"

namespace weft::job {
namespace {

constexpr std::int64_t max_site_processes = 1'000;
constexpr std::int64_t max_sites = 100'000;

std::vector<std::string_view> data_keys_and(std::vector<std::string_view> others) {
  others.insert(others.end(), data_file_keys.begin(), data_file_keys.end());
  return others;
}

std::vector<NamedSite> read_named_sites(const Setting& simulate, const JobConfig& job) {
  for (const std::string_view key : data_keys_and({"partition"})) {
    if (const auto shared = simulate.find(key)) {
      shared->fail("cannot go with a table of sites, each of which names its own files");
    }
  }
  std::vector<NamedSite> sites;
  for (const auto& [name, table] : simulate["sites"].entries()) {
    in_context(table.label(), [&] { actors::check_name(name, actors::Role::node); });
    if (name.find_first_of(".-") == 0) table.fail("must not have a name that starts with . or -");
    if (!table.is_table()) table.fail(R"(must be a table, such as { table = "north.csv" })");
    sites.push_back({name, read_data_files(table.with_keys(data_keys_and({"test"})), job)});
    if (const auto test = table.find("test")) {
      sites.back().test = read_data_files(test->with_keys(data_keys_and({})), job);
    }
  }
  if (sites.empty()) simulate["sites"].fail("must name a site");
  return sites;
}

}  // namespace

Simulation read_simulate(const Setting& table, const JobConfig& job) {
  const Setting keys = table.with_keys(data_keys_and({"sites", "partition", "in_process"}));
  Simulation simulation;
  if (keys["sites"].is_table()) simulation.named = read_named_sites(keys, job);
  simulation.sites =
      simulation.named.empty() ? keys["sites"].integer(1, max_sites) : std::ssize(simulation.named);
  Partitioning& partitioning = simulation.partitioning = {simulation.sites, job.seed};
  if (const auto partition = keys.find("partition")) partitioning.read_partition(*partition);
  if (partitioning.uneven && partitioning.column.empty() && job.recipe) {
    // For survival, the event and not the time.
    partitioning.column =
        job.task == Task::survival ? job.recipe->more_labels.at(0) : job.recipe->label;
  }
  if (const auto flag = keys.find("in_process")) simulation.in_process = flag->boolean();
  if (simulation.sites > max_site_processes && !simulation.in_process) {
    keys["sites"].fail(
        fmt::format("is over {}, which needs in_process = true", max_site_processes));
  }
  if (simulation.named.empty()) simulation.data = read_data_files(keys, job);
  return simulation;
}

void check_test_splits(const Setting& table, const JobConfig& job) {
  const std::vector<NamedSite>& sites = job.simulation.value().named;
  const bool uses_them = job.holdout.rows == HeldRows::test_split;
  if (uses_them && sites.empty()) {
    table["sites"].fail("must give each site its own files and a `test`, for evaluate.test_split");
  }
  for (const NamedSite& site : sites) {
    const Setting keys = table["sites"][site.name];
    if (uses_them && !site.test) keys.fail("needs the key \"test\", for evaluate.test_split");
  }
}

}  // namespace weft::job
