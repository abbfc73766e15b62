// The file of `weft serve --config`. docs/serve.md describes its keys.

#include <weft/coordinator.hpp>

#include "actors/job/config/site_file.hpp"

namespace weft {
namespace {

CoordinatorLimits read_coordinator_limits(const job::Setting& table) {
  const job::Setting keys = table.with_keys(
      {"submission_bytes", "model_bytes", "queued_jobs", "running_jobs", "log_lines"});
  const auto read = [&](std::string_view name, std::uint64_t& limit) {
    if (const auto key = keys.find(name)) limit = static_cast<std::uint64_t>(key->integer(1));
  };
  CoordinatorLimits limits;
  read("submission_bytes", limits.submission_bytes);
  read("model_bytes", limits.model_bytes);
  read("queued_jobs", limits.queued_jobs);
  read("running_jobs", limits.running_jobs);
  read("log_lines", limits.log_lines);
  return limits;
}

/// Unlike a site's, it may leave out the files that the authority's folder has.
TlsFiles read_coordinator_tls(const job::Setting& table) {
  const job::Setting keys = table.with_keys({"ca", "cert", "key", "crl"});
  const auto optional = [&](std::string_view name) {
    const auto key = keys.find(name);
    return key ? key->path() : std::filesystem::path();
  };
  return {optional("ca"), keys["cert"].path(), keys["key"].path(), optional("crl")};
}

std::vector<std::string> read_text_list(const std::optional<job::Setting>& list) {
  std::vector<std::string> texts;
  if (!list) return texts;
  for (const job::Setting& entry : list->list()) texts.push_back(entry.text());
  return texts;
}

}  // namespace

CoordinatorFile CoordinatorFile::load(const std::filesystem::path& file) {
  const job::Setting top = job::Setting::load(file).with_keys(
      {"listen", "state", "name", "ca", "tls", "insecure", "connect", "operators", "publish",
       "limits", "heartbeat_timeout", "metrics", "metrics_public", "log_format"});
  CoordinatorFile result{.monitoring = job::read_monitoring(top)};
  CoordinatorOptions& options = result.coordinator;
  options.cluster = job::read_cluster_options(top);
  if (const auto listen = top.find("listen")) options.listen = listen->text();
  if (const auto state = top.find("state")) options.state = state->path();
  if (const auto name = top.find("name")) options.cluster.name = name->text();
  if (const auto authority = top.find("ca")) options.authority = authority->path();
  if (const auto tls = top.find("tls")) options.cluster.tls = read_coordinator_tls(*tls);
  if (const auto flag = top.find("insecure")) options.cluster.insecure = flag->boolean();
  options.connect = read_text_list(top.find("connect"));
  options.operators = read_text_list(top.find("operators"));
  if (const auto publish = top.find("publish")) {
    for (const auto& [name, path] : publish->entries()) options.published[name] = path.path();
  }
  if (const auto limits = top.find("limits")) options.limits = read_coordinator_limits(*limits);
  return result;
}

}  // namespace weft
