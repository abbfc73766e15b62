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
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <weft/approvals.hpp>
#include <weft/cluster.hpp>

namespace weft {

/// A site file's keys for metrics and logging. The calling program has to apply them itself.
struct Monitoring {
  std::optional<std::string> metrics;  ///< HOST:PORT, for a metrics::Server.
  bool is_public = false;              ///< Whether that address may be other than loopback.
  std::optional<bool> logs_json;
};

/// What a program publishes from its memory, by name. Each takes the place of the files in the
/// table of that name, such as [datasets.NAME], whose other keys still apply. The table may be
/// absent.
struct SiteObjects {
  std::map<std::string, PublishedDataset::Rows> datasets;
  std::map<std::string, Tensor> tensors;
  std::map<std::string, Plan> models;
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
  static SiteFile load(const std::filesystem::path& file, const SiteObjects& objects = {});
  /// The same for the text of a site's file. An error names the key. Relative paths start at the
  /// current folder.
  static SiteFile parse(std::string_view text, const SiteObjects& objects = {});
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
