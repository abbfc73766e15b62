#include "apps/cli/site.hpp"

#include <fmt/format.h>

#include "apps/cli/errors.hpp"
#include "apps/cli/published.hpp"

namespace weft::cli {
namespace {

std::string path_to_toml(const std::filesystem::path& path) {
  return to_toml(std::filesystem::absolute(path).string());
}

}  // namespace

SiteSettings read_site(const std::filesystem::path& file) {
  const Setting top = Setting::load(file).with_keys(
      {"name",       "listen",   "join",        "proxy",     "peers",
       "tls",        "insecure", "max_backlog", "metrics",   "heartbeat_timeout",
       "threads",    "device",   "direct",      "state_dir", "join_key_file",
       "limits",     "datasets", "tensors",     "models",    "metrics_public",
       "log_format", "trust"});
  SiteSettings site;
  if (const auto name = top.find("name")) site.name = name->text();
  if (const auto listen = top.find("listen")) site.listen = listen->text();
  if (const auto join = top.find("join")) site.join = join->text();
  if (const auto proxy = top.find("proxy")) site.proxy = proxy->text();
  if (const auto tls = top.find("tls")) site.tls = read_tls(*tls);
  if (const auto insecure = top.find("insecure")) site.insecure = insecure->boolean();
  if (const auto bytes = top.find("max_backlog")) site.max_backlog = bytes->integer(1);
  if (const auto metrics = top.find("metrics")) site.monitoring.metrics = metrics->text();
  if (const auto flag = top.find("metrics_public")) site.monitoring.is_public = flag->boolean();
  if (const auto format = top.find("log_format"))
    site.monitoring.logs_json = format->choice({"text", "json"}) == 1;
  if (const auto seconds = top.find("heartbeat_timeout")) {
    site.heartbeat_timeout =
        seconds->number(SiteSettings::min_heartbeat_timeout, SiteSettings::max_heartbeat_timeout);
  }
  if (const auto threads = top.find("threads")) {
    site.threads = static_cast<int>(threads->integer(0, SiteSettings::max_threads));
  }
  if (const auto device = top.find("device")) {
    const std::string name = device->text();
    site.device = in_context(device->label(), [&] { return parse_device(name); });
  }
  site.published = read_published(top);
  site.published.config_file = file;
  if (const auto peers = top.find("peers")) {
    for (const Setting& peer : peers->list()) site.published.peers.push_back(peer.text());
  }
  return site;
}

TlsFiles read_tls(const Setting& table) {
  const Setting files = table.with_keys({"ca", "cert", "key", "crl"});
  const auto crl = files.find("crl");
  return {files["ca"].path(), files["cert"].path(), files["key"].path(), crl ? crl->path() : ""};
}

std::optional<TlsFiles> with_tls_flags(std::optional<TlsFiles> tls, const TlsFiles& flags) {
  for (const auto file : {&TlsFiles::ca, &TlsFiles::cert, &TlsFiles::key, &TlsFiles::crl}) {
    if ((flags.*file).empty()) continue;
    if (!tls) tls.emplace();
    (*tls).*file = flags.*file;
  }
  if (tls && (tls->ca.empty() || tls->cert.empty() || tls->key.empty())) {
    throw Error("TLS needs all of --tls-ca, --tls-cert and --tls-key");
  }
  return tls;
}

std::string dataset_to_toml(const std::string& name, const DatasetFiles& files) {
  std::string text =
      fmt::format("[datasets.{}]\ntrust = [\"home\"]\nmin_rows = 1\n", to_toml(name));
  if (files.raw) {
    text += raw_file_to_toml(*files.raw);
  } else {
    text += fmt::format("features = {}\n", path_to_toml(files.features));
    if (files.labels) text += fmt::format("labels = {}\n", path_to_toml(*files.labels));
  }
  return text;
}

}  // namespace weft::cli
