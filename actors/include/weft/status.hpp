#pragma once

// What `weft status` shows.
//
// Plain values. Nothing here waits or throws, and threads may share a value that none of them
// changes.

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace weft {

/// A certificate is overdue once it has less than this time left, and also less than a quarter of
/// its lifetime. The log and `weft status` then warn.
inline constexpr std::chrono::days certificate_notice{30};

struct JobStatus {
  std::string dataset;
  std::int64_t round = 0;      ///< The running round, or else the last. 0 before the first.
  std::int64_t rounds = 0;     ///< The planned total. 0 if not known.
  double progress = 0;         ///< The progress of `round`, from 0 to 1.
  std::optional<double> loss;  ///< The training loss of the last round that ended.
  /// By site, as readable text: its outcome in the last round that it was asked to take part in.
  std::map<std::string, std::string> outcomes;
  /// By site: the id of the request that its owner has yet to approve.
  std::map<std::string, std::string> awaiting_approval;
};

struct SiteStatus {
  enum class Health : std::uint8_t {
    up = 0,      ///< It has just answered.
    silent = 1,  ///< It has a link, and did not answer in time.
    lost = 2,
  };

  std::string name;
  Health health = Health::up;
  std::string address;  ///< Its end of the link. Empty in the same process.
  double seconds = 0;   ///< Since it joined, or was lost.
  std::string reason;   ///< Why it was lost.
  /// `device` and `datasets` are set only while the site is up.
  std::string device;
  std::vector<std::string> datasets;
  /// When the certificate of its link expires, and from when it is overdue. None without TLS.
  std::optional<std::chrono::sys_seconds> certificate_expiry;
  std::optional<std::chrono::sys_seconds> certificate_overdue;
};

/// The answer to ask_status. A driver gives its sites, sorted by name, and its jobs. A node gives
/// itself as the only site, and its drivers.
struct Status {
  std::string name;
  std::vector<SiteStatus> sites;
  std::vector<JobStatus> jobs;
  std::vector<std::string> drivers;
  /// When its own certificate expires, and from when it is overdue. None without TLS.
  std::optional<std::chrono::sys_seconds> certificate_expiry;
  std::optional<std::chrono::sys_seconds> certificate_overdue;
};

}  // namespace weft
