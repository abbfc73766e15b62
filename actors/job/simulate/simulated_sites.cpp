#include "actors/job/simulate/simulated_sites.hpp"

#include <fmt/format.h>

#include <thread>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/array_files.hpp"
#include "actors/job/config/job_rows.hpp"

namespace weft::job {
namespace {

/// A site's name seeds its random numbers, so the name is the same whether the site runs in this
/// process or in its own.
std::string site_name(std::int64_t index) {
  return fmt::format("site-{}", index);
}

void require_a_row_each(std::int64_t rows, const Simulation& simulation) {
  if (rows >= simulation.sites) return;
  throw Error(fmt::format(
      "{} has {}, too few for {}",
      (simulation.data.raw ? simulation.data.raw->path : simulation.data.features.begin()->second)
          .string(),
      counted(rows, "row"), counted(simulation.sites, "site")));
}

/// Loads the raw data and tries the recipe on it. That gives a better error, since a site does not
/// tell its driver what a bad cell holds.
RawData load_raw(const JobConfig& job, const Simulation& simulation) {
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

/// A line of a site's log starts with its level.
RunMessage parse_log_line(std::string_view line, const std::string& site) {
  const bool is_warning = line.starts_with("warning: ");
  if (is_warning || line.starts_with("error: ")) line.remove_prefix(line.find(' ') + 1);
  return {is_warning ? LogLevel::warning : LogLevel::error, std::string(line), site};
}

/// The dataset's table in a simulated site's file. The site's owner is the job's author, and so
/// needs no protection from the job.
std::string dataset_to_toml(const std::string& name, const DataFiles& files) {
  const std::string terms =
      fmt::format("[datasets.{}]\ntrust = [\"home\"]\nmin_rows = 1\n", to_toml(name));
  if (files.raw) return terms + raw_file_to_toml(*files.raw);
  return terms + array_files_to_toml("features", files.features) +
         array_files_to_toml("labels", files.labels);
}

std::string wait_for_address(ChildProcess& child, const std::string& name,
                             const RunControl& control) {
  constexpr std::string_view listening_prefix = "listening on ";
  std::string output;
  for (;;) {
    control.throw_if_stopped();
    const std::optional<std::string> ending = child.ending();  // First, so that no line is missed.
    for (const std::string& line : child.read_lines()) {
      if (line.starts_with(listening_prefix)) return line.substr(listening_prefix.size());
      output += "\n  " + line;
    }
    if (ending) throw Error(fmt::format("{} {} before it was ready{}", name, *ending, output));
    std::this_thread::sleep_for(poll_interval);
  }
}

}  // namespace

void SimulatedSites::start(const JobConfig& job, Cluster& cluster) {
  // A GPU may admit only one process, and otherwise each takes memory on it for CUDA itself.
  const bool on_gpu = control_.options().device.value_or(cpu()) != cpu();
  if (on_gpu || job.simulation.value().in_process || control_.options().site_program.empty()) {
    spawn_in_process(job, cluster);
  } else {
    start_processes(job, cluster);
  }
}

std::filesystem::path SimulatedSites::state_dir(const JobConfig& job,
                                                const std::string& site) const {
  const FederationOptions& options = job.federation;
  const Strategy::Needs needs = options.strategy ? options.strategy->needs() : Strategy::Needs();
  const bool keeps_state = job.has_personal() || needs.controls ||
                           options.keep_optimizer_state.value_or(needs.optimizer_state) ||
                           (options.compressor && options.compressor->feeds_back());
  return keeps_state ? states_.state_dir(site) : std::filesystem::path();
}

void SimulatedSites::relay_logs() {
  std::int64_t index = 0;
  for (ChildProcess& child : children_) {
    for (const std::string& line : child.read_lines())
      control_.send(parse_log_line(line, site_name(index)));
    ++index;
  }
}

void SimulatedSites::spawn_in_process(const JobConfig& job, Cluster& cluster) {
  const Simulation& simulation = job.simulation.value();
  const Device device = control_.options().device.value_or(cpu());
  std::optional<RawData> raw;
  std::optional<Dataset> all;
  if (job.recipe) {
    raw = load_raw(job, simulation);
  } else {
    all = load_rows(simulation.data, job, control_).all();
    require_a_row_each(all->size(), simulation);
  }
  const Partitioning& partitioning = simulation.partitioning;
  for (const Shard& shard :
       raw ? partitioning.shards(*raw) : partitioning.shards(simulation.data.labels)) {
    control_.throw_if_stopped();
    SiteConfig site{site_name(shard.index)};
    site.device = device;
    site.state_dir = state_dir(job, site.name);
    if (raw) site.datasets.emplace(job.training.dataset, raw->share(shard));
    if (all) site.datasets.emplace(job.training.dataset, all->select(shard.rows(all->size())));
    cluster.spawn(site);
  }
}

void SimulatedSites::start_processes(const JobConfig& job, Cluster& cluster) {
  const Simulation& simulation = job.simulation.value();
  // Check the data here, so that an error is reported once and not by every site.
  if (job.recipe) {
    simulation.partitioning.shards(load_raw(job, simulation));
  } else {
    require_a_row_each(check_rows(simulation.data, job), simulation);
    simulation.partitioning.shards(simulation.data.labels);
  }
  // All are started before any is awaited, so that they read their rows in parallel.
  for (std::int64_t index = 0; index < simulation.sites; ++index) {
    control_.throw_if_stopped();
    const std::string folder = state_dir(job, site_name(index));
    // The run's folder has the frozen weights already.
    const std::string state =
        folder.empty() ? ""
                       : "state_dir = " + to_toml(folder) + "\nlimits.frozen_cache_bytes = 0\n";
    children_.emplace_back(
        std::vector<std::string>{control_.options().site_program, "node", "--name",
                                 site_name(index), "--listen", "same-user:0", "--threads", "1",
                                 "--config", "/dev/stdin"},
        state + dataset_to_toml(job.training.dataset, simulation.data) +
            simulation.partitioning.to_toml(index));
  }
  std::int64_t index = 0;
  for (ChildProcess& child : children_) {
    cluster.connect(wait_for_address(child, site_name(index++), control_));
  }
}

}  // namespace weft::job
