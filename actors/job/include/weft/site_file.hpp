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

/// A site file's keys for metrics and logging. The calling program has to apply them itself.
struct Monitoring {
  std::optional<std::string> metrics;  ///< HOST:PORT, for a metrics::Server.
  bool is_public = false;              ///< Whether that address may be other than loopback.
  std::optional<bool> logs_json;
};

/// The settings in a site's TOML file, with its datasets and models loaded.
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

/// The site's approval requests, both pending and decided. Opens no data file. Throws if the site
/// file has no `state_dir`.
Approvals site_approvals(const std::filesystem::path& site_file);

/// Approves the request with this id or fingerprint. Throws if the dataset's `approved` list would
/// still refuse the job.
ApprovalRequest approve_job(const std::filesystem::path& site_file, const std::string& id);

/// The `tls` and `insecure` keys of a site's file, or of a job's [coordinator], for ask_status.
ClusterOptions load_link_options(const std::filesystem::path& file);

/// Returns `tls` with each non-empty path of `overrides` replacing its own. Throws if the result
/// lacks the certificate authority, the certificate or the key.
std::optional<TlsFiles> override_tls(std::optional<TlsFiles> tls, const TlsFiles& overrides);

}  // namespace weft
