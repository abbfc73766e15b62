#include "apps/cli/participants.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/data.hpp"
#include "apps/cli/errors.hpp"
#include "apps/cli/signals.hpp"
#include "apps/cli/site.hpp"
#include "apps/cli/text.hpp"

namespace weft::cli {
namespace {

/// A site's name keys its random numbers, so it is the same in a process of its own and in this
/// one.
std::string site_name(std::int64_t index) {
  return fmt::format("site-{}", index);
}

void require_a_row_each(std::int64_t rows, const Simulation& simulation) {
  if (rows >= simulation.sites) return;
  throw Error(fmt::format(
      "{} has {}, too few for {}",
      (simulation.data.raw ? simulation.data.raw->path : simulation.data.features).string(),
      counted(rows, "row"), counted(simulation.sites, "site")));
}

/// Tries the recipe here first, since a site does not tell its driver what a bad cell holds.
RawData load_raw(const Job& job, const Simulation& simulation) {
  RawData all = simulation.data.raw.value().load();
  require_a_row_each(all.size(), simulation);
  if (job.preparation) {
    in_context("the data does not fit the model's preparation",
               [&] { return job.preparation->source(all); });
  } else {
    Preparation::fit(job.recipe.value(), all, job.holdout);
  }
  return all;
}

/// Logs a line of a site's own log, which starts with its level.
void relay(std::string_view line, const std::string& site) {
  const bool is_warning = line.starts_with("warning: ");
  if (is_warning || line.starts_with("error: ")) line.remove_prefix(line.find(' ') + 1);
  log(is_warning ? LogLevel::warning : LogLevel::error, line, site);
}

std::string wait_for_address(Child& child, const std::string& name) {
  std::string last_words;
  for (;;) {
    throw_if_interrupted();
    const std::optional<std::string> ending = child.ending();  // First, so that no line is missed.
    for (const std::string& line : child.read_lines()) {
      if (line.starts_with(listening_prefix)) return line.substr(listening_prefix.size());
      last_words += "\n  " + line;
    }
    if (ending) throw Error(fmt::format("{} {} before it was ready{}", name, *ending, last_words));
    std::this_thread::sleep_for(poll_interval);
  }
}

}  // namespace

Participants::Participants(const Job& job, Device device, SiteStates& states,
                           const std::optional<Checkpoint>& resume)
    : states_(states), cluster_(job.simulation ? ClusterOptions() : job.cluster) {
  if (!job.simulation) {
    gather(job, resume);
  } else if (job.simulation->in_process) {
    spawn_in_process(job, *job.simulation, device);
  } else {
    start_processes(job, *job.simulation, device);
  }
}

bool Participants::wait_for(std::int64_t count, Clock::time_point deadline) const {
  while (!cluster_.wait_for(static_cast<std::size_t>(count), poll_interval)) {
    throw_if_interrupted();
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

void Participants::gather(const Job& job, const std::optional<Checkpoint>& resume) {
  if (job.listen) say(std::string(listening_prefix) + cluster_.listen(*job.listen));
  for (const std::string& address : job.addresses) {
    throw_if_interrupted();
    // At the start, a wrong address is likelier than a site that is away.
    if (!resume) cluster_.connect(address);
    cluster_.invite(address);
  }

  const std::int64_t wanted =
      std::max({job.sites, job.quorum(), resume ? std::ssize(resume->sites) : 0});
  if (std::ssize(nodes()) < wanted) say("waiting for " + counted(wanted, "site"));
  const Clock::time_point start = Clock::now();
  // Sites that are well are back within their longest back-off. One that is not must not hold up
  // the rest.
  const std::chrono::milliseconds grace = std::chrono::minutes(1);
  wait_for(wanted, start + (resume ? std::min(grace, job.patience) : job.patience));
  const std::int64_t needed = resume ? job.quorum() : job.start_quorum();
  const bool is_enough = wait_for(needed, start + job.patience);
  std::vector<std::string> names;
  for (const Node& node : nodes()) names.push_back(node.name());
  const std::string came = fmt::format("{} came within federation.patience{}{}", names.size(),
                                       names.empty() ? "" : ": ", fmt::join(names, ", "));
  if (!is_enough) {
    throw Error(
        fmt::format("the job needs {}, and {}{}", counted(needed, "site"), came,
                    needed > job.quorum() ? "; to start with fewer, set federation.quorum" : ""));
  }
  if (!resume && std::ssize(names) < wanted) {
    warn(fmt::format("the job starts without some of its {} sites, as {}", wanted, came));
  }
}

std::filesystem::path Participants::state_dir(const Job& job, const std::string& site) const {
  const FederationOptions& options = job.federation;
  const bool keeps_state = job.has_personal() ||
                           (options.strategy && options.strategy->needs().controls) ||
                           (options.compressor && options.compressor->feeds_back());
  return keeps_state ? states_.state_dir(site) : std::filesystem::path();
}

void Participants::relay_logs() {
  std::int64_t index = 0;
  for (Child& child : children_) {
    for (const std::string& line : child.read_lines()) relay(line, site_name(index));
    ++index;
  }
}

void Participants::spawn_in_process(const Job& job, const Simulation& simulation, Device device) {
  std::optional<RawData> raw;
  std::optional<Dataset> all;
  if (job.recipe) {
    raw = load_raw(job, simulation);
  } else {
    all = load_rows(simulation.data, job).all();
    require_a_row_each(all->size(), simulation);
  }
  const Cut& cut = simulation.cut;
  for (const Shard& shard : raw ? cut.shards(*raw) : cut.shards(simulation.data.labels)) {
    throw_if_interrupted();
    SiteConfig site{site_name(shard.index)};
    site.device = device;
    site.state_dir = state_dir(job, site.name);
    if (raw) site.datasets.emplace(job.training.dataset, raw->share(shard));
    if (all) site.datasets.emplace(job.training.dataset, all->select(shard.rows(all->size())));
    cluster_.spawn(site);
  }
}

void Participants::start_processes(const Job& job, const Simulation& simulation, Device device) {
  // What every site would complain of is found here, once.
  if (job.recipe) {
    simulation.cut.shards(load_raw(job, simulation));
  } else {
    require_a_row_each(check_rows(simulation.data, job), simulation);
    simulation.cut.shards(simulation.data.labels);
  }
  // All are started before any is awaited, so that they read their rows side by side.
  for (std::int64_t index = 0; index < simulation.sites; ++index) {
    throw_if_interrupted();
    const DatasetFiles files{simulation.data.features, simulation.data.labels, simulation.data.raw};
    const std::string folder = state_dir(job, site_name(index));
    const std::string state = folder.empty() ? "" : "state_dir = " + to_toml(folder) + "\n";
    children_.emplace_back(
        std::vector<std::string>{"node", "--name", site_name(index), "--listen", "same-user:0",
                                 "--threads", "1", "--device", to_string(device), "--config",
                                 "/dev/stdin"},
        state + dataset_to_toml(job.training.dataset, files) + simulation.cut.to_toml(index));
  }
  std::int64_t index = 0;
  for (Child& child : children_) {
    cluster_.connect(wait_for_address(child, site_name(index++)));
  }
}

}  // namespace weft::cli
