#include "actors/job/config/site_file.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/job/common/errors.hpp"
#include "actors/job/config/site_contents.hpp"

namespace weft {
namespace {

using namespace job;

SiteConfig read_site_config(const Setting& top) {
  SiteConfig site;
  if (const auto name = top.find("name")) site.name = name->text();
  if (const auto listen = top.find("listen")) site.listen = listen->text();
  if (const auto join = top.find("join")) site.join = join->text();
  if (const auto proxy = top.find("proxy")) site.proxy = proxy->text();
  if (const auto tls = top.find("tls")) site.tls = read_tls(*tls);
  if (const auto insecure = top.find("insecure")) site.insecure = insecure->boolean();
  if (const auto renew = top.find("renew")) site.renew = renew->boolean();
  if (const auto shares = top.find("shares_files")) site.shares_files = shares->boolean();
  if (const auto device = top.find("device")) {
    const std::string name = device->text();
    site.device = in_context(device->label(), [&] { return parse_device(name); });
  }
  if (const auto peers = top.find("peers")) {
    for (const Setting& peer : peers->list()) site.peers.push_back(peer.text());
  }
  read_site_contents(top, site);
  return site;
}

SiteFile read_site_file(Setting file, const SiteObjects& objects) {
  for (const auto& [name, rows] : objects.datasets) {
    file.put({"datasets", name, "rows"}, rows, {"features", "labels", "table", "text", "images"});
  }
  for (const auto& [name, tensor] : objects.tensors) file.put({"tensors", name, "file"}, tensor);
  for (const auto& [name, plan] : objects.models) {
    file.put({"models", name, "file"}, plan, {"input", "normalize", "layers"});
  }
  const Setting top =
      file.with_keys({"name",       "listen",   "join",         "proxy",     "peers",
                      "tls",        "insecure", "max_backlog",  "metrics",   "heartbeat_timeout",
                      "threads",    "device",   "direct",       "state_dir", "join_key_file",
                      "limits",     "datasets", "tensors",      "models",    "metrics_public",
                      "log_format", "trust",    "shares_files", "renew"});
  SiteFile result{.cluster = read_cluster_options(top), .monitoring = read_monitoring(top)};
  result.site = read_site_config(top);  // Last, since its datasets take long to load.
  return result;
}

}  // namespace

ClusterOptions job::read_cluster_options(const Setting& top) {
  ClusterOptions options;
  if (const auto bytes = top.find("max_backlog")) options.max_backlog = bytes->integer(1);
  if (const auto seconds = top.find("heartbeat_timeout")) {
    options.heartbeat_timeout =
        std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>(
            seconds->number(SiteFile::min_heartbeat_seconds, SiteFile::max_heartbeat_seconds)));
  }
  if (const auto threads = top.find("threads")) {
    options.threads = static_cast<int>(threads->integer(0, SiteFile::max_threads));
  }
  return options;
}

Monitoring job::read_monitoring(const Setting& top) {
  Monitoring monitoring;
  if (const auto metrics = top.find("metrics")) monitoring.metrics = metrics->text();
  if (const auto flag = top.find("metrics_public")) monitoring.is_public = flag->boolean();
  if (const auto format = top.find("log_format")) {
    monitoring.logs_json = format->choice({"text", "json"}) == 1;
  }
  return monitoring;
}

TlsFiles job::read_tls(const Setting& table) {
  const Setting files = table.with_keys({"ca", "cert", "key", "crl"});
  const auto crl = files.find("crl");
  return {files["ca"].path(), files["cert"].path(), files["key"].path(), crl ? crl->path() : ""};
}

SiteFile SiteFile::load(const std::filesystem::path& file, const SiteObjects& objects) {
  SiteFile result = read_site_file(Setting::load(file), objects);
  result.site.config_file = file;
  return result;
}

SiteFile SiteFile::parse(std::string_view text, const SiteObjects& objects) {
  return read_site_file(Setting::parse(text, "the site"), objects);
}

Approvals site_approvals(const std::filesystem::path& site_file) {
  const auto folder = Setting::load(site_file).find("state_dir");
  if (!folder) {
    throw Error(site_file.string() + " has no state_dir, in which a site keeps the jobs to review");
  }
  return Approvals(folder->path());
}

ApprovalRequest approve_job(const std::filesystem::path& site_file, const std::string& id) {
  const auto datasets = Setting::load(site_file).find("datasets");
  const Approvals approvals = site_approvals(site_file);
  for (const ApprovalRequest& request : approvals.all()) {
    if (!datasets || (request.id != id && request.fingerprint != id)) continue;
    const auto dataset = datasets->find(request.dataset);
    const auto list = dataset ? dataset->find("approved") : std::nullopt;
    if (!list) continue;
    const auto is_it = [&](const Setting& entry) { return entry.text() == request.fingerprint; };
    if (std::ranges::any_of(list->list(), is_it)) continue;
    list->fail(
        fmt::format("allows no other job; add \"{}\" to it or remove it, and restart the site",
                    request.fingerprint));
  }
  return approvals.approve(id);
}

ClusterOptions load_link_options(const std::filesystem::path& file) {
  const Setting top = Setting::load(file);
  const Setting table = top.find("coordinator").value_or(top);
  ClusterOptions options;
  if (const auto tls = table.find("tls")) options.tls = read_tls(*tls);
  if (const auto insecure = table.find("insecure")) options.insecure = insecure->boolean();
  return options;
}

std::optional<TlsFiles> override_tls(std::optional<TlsFiles> tls, const TlsFiles& overrides) {
  for (const auto file : {&TlsFiles::ca, &TlsFiles::cert, &TlsFiles::key, &TlsFiles::crl}) {
    if ((overrides.*file).empty()) continue;
    if (!tls) tls.emplace();
    (*tls).*file = overrides.*file;
  }
  if (tls && (tls->ca.empty() || tls->cert.empty() || tls->key.empty())) {
    throw Error("TLS needs all of --tls-ca, --tls-cert and --tls-key");
  }
  return tls;
}

}  // namespace weft
