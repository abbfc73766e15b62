#pragma once

// The commands of `weft`. Each returns when it has succeeded, and otherwise throws.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/authority.hpp>
#include <weft/raw_data.hpp>

#include "apps/cli/run_folder.hpp"
#include "apps/cli/site.hpp"

namespace weft::cli {

struct TrainArguments {
  std::filesystem::path job;
  std::filesystem::path out;
  Monitoring monitoring;
  std::optional<std::filesystem::path> trace;
  std::optional<Device> device;  ///< For simulated sites.
  std::optional<std::string> listen;
  TlsFiles tls;
  bool insecure = false;
  OldRun old_run = OldRun::refuse;
};

void run_train(const TrainArguments& arguments);

struct ReportArguments {
  std::vector<std::filesystem::path> runs;
  std::optional<std::filesystem::path> out;
};

void run_report(const ReportArguments& arguments);

/// With the address, the line that a node prints once it is ready.
inline constexpr std::string_view listening_prefix = "listening on ";

/// The line that a command prints once it serves metrics.
inline std::string metrics_notice(const std::string& address) {
  return "metrics on http://" + address + "/metrics";
}

/// Serves until SIGINT or SIGTERM. The flags win over the file.
void run_node(const SiteSettings& flags, const std::optional<std::filesystem::path>& config);

struct ReviewArguments {
  std::filesystem::path config;  ///< A site's file.
  bool json = false;
  bool all = false;      ///< Also the requests that have been decided.
  bool details = false;  ///< Also every setting and op.
};

void run_review(const ReviewArguments& arguments);
void run_approve(const std::string& id, const std::filesystem::path& config);
void run_reject(const std::string& id, const std::filesystem::path& config);

struct StatusArguments {
  std::string address;
  std::optional<std::filesystem::path> config;
  TlsFiles tls;
  bool insecure = false;
};

void run_status(const StatusArguments& arguments);

/// Each command of `weft certs` uses some of these.
struct CertsArguments {
  std::filesystem::path authority;
  std::string name;
  CertificateRole role = CertificateRole::site;
  std::optional<std::filesystem::path> request;
  std::filesystem::path out;
  int days = 0;
  std::string serial;
};

void run_certs_init(const CertsArguments& arguments);
void run_certs_request(const CertsArguments& arguments);
void run_certs_issue(const CertsArguments& arguments);
void run_certs_revoke(const CertsArguments& arguments);
void run_certs_list(const CertsArguments& arguments);

struct PredictArguments {
  std::filesystem::path model;
  std::filesystem::path input;
  std::filesystem::path out;
  FileFormat format;
};

void run_predict(const PredictArguments& arguments);

struct ExportArguments {
  std::filesystem::path model;
  std::filesystem::path out;
};

void run_export(const ExportArguments& arguments);

struct InitArguments {
  std::filesystem::path file;
  std::optional<std::string> label;
  std::vector<std::string> ignore;
  std::vector<std::string> categories;
  FileFormat format;
};

/// Prints a job for that file.
void run_init(const InitArguments& arguments);

void run_inspect(const std::filesystem::path& path);

struct PrivacyArguments {
  std::optional<double> noise;
  std::optional<double> epsilon;  ///< A target, in place of the noise.
  double sample_rate = 0;
  std::int64_t steps = 0;
  double delta = 1e-5;
  std::optional<std::filesystem::path> ledger;
  bool json = false;
};

void run_privacy(const PrivacyArguments& arguments);

void run_devices();

}  // namespace weft::cli
