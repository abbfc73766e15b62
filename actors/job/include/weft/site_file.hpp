// A site's TOML file, as `weft node --config` reads it. docs/jobs.md describes its keys.
//
//     const weft::SiteFile file = weft::SiteFile::load("site.toml");
//     weft::Cluster cluster(file.cluster);
//     const weft::Site site = cluster.serve(file.site);
//
// Link weft::job. Calls wait only for the disk and are thread-safe. An Error names the file, the
// line and the key.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <weft/approvals.hpp>
#include <weft/cluster.hpp>

namespace weft {

/// The keys that say how a process is watched. To act on them is up to the program.
struct Monitoring {
  std::optional<std::string> metrics;  ///< HOST:PORT, for a metrics::Server.
  bool is_public = false;              ///< Whether that address may be off loopback.
  std::optional<bool> logs_json;
};

struct SiteFile {
  static constexpr double min_heartbeat_seconds = 0.01;
  static constexpr double max_heartbeat_seconds = 86'400;
  static constexpr int max_threads = 1024;

  SiteConfig site;
  ClusterOptions cluster;
  Monitoring monitoring;

  /// Checks every key, and loads the datasets and models that the file names.
  static SiteFile load(const std::filesystem::path& file);
};

/// The jobs that wait for the owner of that site, and those decided. Opens no data file.
Approvals site_approvals(const std::filesystem::path& site_file);

/// Approves one of them. Throws if the dataset's `approved` list would refuse the job all the same.
ApprovalRequest approve_job(const std::filesystem::path& site_file, const std::string& id);

/// The `tls` and `insecure` keys of a site's file, or of a job's [coordinator], for ask_status.
ClusterOptions load_link_options(const std::filesystem::path& file);

/// `tls`, with each path of `overrides` that is not empty in its place. Throws if the authority,
/// the certificate or the key is then missing.
std::optional<TlsFiles> override_tls(std::optional<TlsFiles> tls, const TlsFiles& overrides);

}  // namespace weft
