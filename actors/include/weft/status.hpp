#pragma once

// What `weft status` shows.
//
// Plain values. Nothing here waits or throws, and threads may share what none of them changes.

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace weft {

/// With less than this left of a certificate, the log and `weft status` warn of its end.
inline constexpr std::chrono::days certificate_notice{30};

struct JobStatus {
  std::string dataset;
  std::int64_t round = 0;      ///< The one that is going on, or else the last. 0 before the first.
  std::int64_t rounds = 0;     ///< In all. 0 if that is not known.
  double progress = 0;         ///< Of that round, from 0 to 1.
  std::optional<double> loss;  ///< Of the last round that ended.
  /// By site, for people: how it fared in the last round that it was asked to take part in.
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
  /// These two only while it is up.
  std::string device;
  std::vector<std::string> datasets;
  /// When the certificate of its link ends. None without TLS.
  std::optional<std::chrono::sys_seconds> certificate_expiry;
};

/// Of a driver: its sites by name, and its jobs. Of a node: itself as the only site, and its
/// drivers.
struct Status {
  std::string name;
  std::vector<SiteStatus> sites;
  std::vector<JobStatus> jobs;
  std::vector<std::string> drivers;
  /// When its own certificate ends. None without TLS.
  std::optional<std::chrono::sys_seconds> certificate_expiry;
};

}  // namespace weft
