#pragma once

// The commands of `weft`. Each returns when it has succeeded, and otherwise throws.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/authority.hpp>
#include <weft/job.hpp>
#include <weft/launch.hpp>

namespace weft::cli {

/// The path of this `weft` command.
std::filesystem::path own_program();

/// Ends `weft launch` with its driver's exit status. The driver has given the cause.
struct DriverFailed {
  int status;
};

void run_launch(LaunchOptions options);

struct TrainArguments {
  std::filesystem::path job;
  JobOverrides overrides;
  RunOptions options;
  Monitoring monitoring;
  /// For a run under a launcher. Its command is this command line, and without a rendezvous the
  /// ranks meet in the run's folder.
  LaunchOptions launch{.rendezvous = ""};
};

void run_train(const TrainArguments& arguments);

struct ReportArguments {
  std::vector<std::filesystem::path> runs;
  std::optional<std::filesystem::path> out;
};

void run_report(const ReportArguments& arguments);

/// The line that a command prints once it serves metrics.
inline std::string metrics_notice(const std::string& address) {
  return "metrics on http://" + address + "/metrics";
}

/// The flags of `weft node`. Each flag that is given overrides the same key in the site's file.
struct NodeArguments {
  std::optional<std::filesystem::path> config;
  std::optional<std::string> name;
  std::optional<std::string> listen;
  std::optional<std::string> join;
  std::optional<std::string> proxy;
  TlsFiles tls;
  bool insecure = false;
  Monitoring monitoring;
  std::optional<double> heartbeat_timeout;  ///< In seconds.
  std::optional<int> threads;
  std::optional<Device> device;
  /// Whether a launch has started it. It then prints only its address and its log, and ignores the
  /// signals that a launcher sends to every process.
  bool is_supervised = false;
};

/// Serves until SIGINT or SIGTERM.
void run_node(const NodeArguments& arguments);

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

void run_predict(const PredictionFiles& files);

struct ExportArguments {
  std::filesystem::path model;
  std::filesystem::path out;
  ExportOptions options;
};

void run_export(const ExportArguments& arguments);

/// Prints a suggested job file for `data`.
void run_init(const DataDescription& data);

void run_inspect(const std::filesystem::path& path);

struct PrivacyArguments {
  std::optional<double> noise;
  std::optional<double> epsilon;  ///< A target epsilon, for which the noise is computed.
  double sample_rate = 0;
  std::int64_t steps = 0;
  double delta = 1e-5;
  std::optional<std::filesystem::path> ledger;
  bool json = false;
};

void run_privacy(const PrivacyArguments& arguments);

void run_devices(bool checks);

}  // namespace weft::cli
