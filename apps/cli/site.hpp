#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <weft/dataset.hpp>
#include <weft/device.hpp>
#include <weft/site.hpp>

#include "apps/cli/raw.hpp"
#include "apps/cli/settings.hpp"

namespace weft::cli {

/// The rows that a site publishes under one name.
struct DatasetFiles {
  std::filesystem::path features;
  std::optional<std::filesystem::path> labels;
  std::optional<RawFile> raw;  ///< In place of the features and labels.
};

/// How a command lets itself be watched.
struct Monitoring {
  std::optional<std::string> metrics;  ///< HOST:PORT.
  bool is_public = false;
  std::optional<bool> logs_json;
};

/// What a site's file, or the flags of `weft node`, say. docs/jobs.md describes the keys.
struct SiteSettings {
  static constexpr double min_heartbeat_timeout = 0.01;
  static constexpr double max_heartbeat_timeout = 86'400;
  static constexpr int max_threads = 1024;

  std::optional<std::string> name;
  std::optional<std::string> listen;
  std::optional<std::string> join;
  std::optional<std::string> proxy;
  std::optional<TlsFiles> tls;  ///< Flags may give only some of the files.
  bool insecure = false;
  Monitoring monitoring;
  std::optional<double> heartbeat_timeout;  ///< In seconds.
  std::optional<int> threads;
  std::optional<Device> device;
  std::optional<std::uint64_t> max_backlog;  ///< In bytes.
  SiteConfig published;                      ///< The keys that have no flag.
};

/// Checks every key, and loads the files that they name.
SiteSettings read_site(const std::filesystem::path& file);

/// Reads `{ ca = ..., cert = ..., key = ..., crl = ... }`, in which `crl` may be left out.
TlsFiles read_tls(const Setting& table);
/// `tls`, with each file that a flag names in its place. Throws if one of the three is then
/// missing.
std::optional<TlsFiles> with_tls_flags(std::optional<TlsFiles> tls, const TlsFiles& flags);

/// The text of a simulated site's file, wherever that is put. The one dataset belongs to the
/// driver.
std::string dataset_to_toml(const std::string& name, const DatasetFiles& files);

}  // namespace weft::cli
