#include "actors/job/simulate/simulated_sites.hpp"

#include <fmt/format.h>

#include <thread>

#include "actors/job/config/array_files.hpp"
#include "actors/job/simulate/site_rows.hpp"

namespace weft::job {
namespace {

/// A line of a site's log starts with its level.
RunMessage parse_log_line(std::string_view line, const std::string& site) {
  const bool is_warning = line.starts_with("warning: ");
  if (is_warning || line.starts_with("error: ")) line.remove_prefix(line.find(' ') + 1);
  return {is_warning ? LogLevel::warning : LogLevel::error, std::string(line), site};
}

std::string files_to_toml(const DataFiles& files) {
  if (files.raw) return raw_file_to_toml(*files.raw);
  return array_files_to_toml("features", files.features) +
         array_files_to_toml("labels", files.labels);
}

/// The dataset's table in a simulated site's file. The site's owner is the job's author, and so
/// needs no protection from the job.
std::string dataset_to_toml(const JobConfig& job, std::int64_t index) {
  const Simulation& simulation = job.simulation.value();
  const std::string name = to_toml(job.training.dataset);
  const std::string terms = fmt::format("[datasets.{}]\ntrust = [\"home\"]\nmin_rows = 1\n", name);
  if (simulation.named.empty()) {
    return terms + files_to_toml(simulation.data) + simulation.partitioning.to_toml(index);
  }
  const NamedSite& site = simulation.named.at(static_cast<std::size_t>(index));
  return terms + files_to_toml(site.data) +
         (site.test ? fmt::format("[datasets.{}.test]\n{}", name, files_to_toml(*site.test)) : "");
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
  if (!keeps_state) return {};
  // SiteStates tells its own folders from the user's by that prefix.
  const bool has_prefix = job.simulation.value().named.empty() && !job.part.is_pooled;
  return states_.state_dir(has_prefix ? site : "site-" + site);
}

void SimulatedSites::relay_logs() {
  for (std::size_t i = 0; i < children_.size(); ++i) {
    for (const std::string& line : children_[i].read_lines())
      control_.send(parse_log_line(line, names_[i]));
  }
}

void SimulatedSites::spawn_in_process(const JobConfig& job, Cluster& cluster) {
  const auto spawn = [&](const std::string& name, PublishedDataset dataset) {
    SiteConfig site{name};
    site.device = control_.options().device.value_or(cpu());
    site.state_dir = state_dir(job, name);
    site.datasets.emplace(job.training.dataset, std::move(dataset));
    cluster.spawn(site);
  };
  if (!job.part.is_pooled) return load_site_rows(job, control_, spawn);
  const RowSource& rows = pooled_.emplace(job, control_).training();
  spawn("pooled", rows.in_memory() ? PublishedDataset{rows.stored()} : PublishedDataset{rows});
}

void SimulatedSites::start_processes(const JobConfig& job, Cluster& cluster) {
  const Simulation& simulation = job.simulation.value();
  // Check the data here, so that an error is reported once and not by every site.
  check_site_files(job);
  // All are started before any is awaited, so that they read their rows in parallel.
  for (std::int64_t index = 0; index < simulation.sites; ++index) {
    control_.throw_if_stopped();
    const std::string& name = names_.emplace_back(site_name(simulation, index));
    const std::string folder = state_dir(job, name);
    // The run's folder has the frozen weights already.
    const std::string state =
        folder.empty() ? ""
                       : "state_dir = " + to_toml(folder) + "\nlimits.frozen_cache_bytes = 0\n";
    children_.emplace_back(std::vector<std::string>{control_.options().site_program, "node",
                                                    "--name", name, "--listen", "same-user:0",
                                                    "--threads", "1", "--config", "/dev/stdin"},
                           state + dataset_to_toml(job, index));
  }
  for (std::size_t i = 0; i < children_.size(); ++i) {
    cluster.connect(wait_for_address(children_[i], names_[i], control_));
  }
}

}  // namespace weft::job
