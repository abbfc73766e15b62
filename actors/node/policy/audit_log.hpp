#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include <weft/approval.hpp>

#include "actors/messages/packet.hpp"

namespace weft::actors {

/// One line of the audit log. docs/security.md lists the events. Empty fields are left out.
struct Event {
  std::string event;
  std::string what;
  std::vector<std::string> datasets;
  std::string fingerprint;
  std::optional<std::int64_t> round;
  std::string to;
  std::optional<std::uint64_t> bytes;
  std::string reason;
  std::string request;  ///< The id of an ApprovalRequest.
};

/// The current time, such as "2026-03-02T09:14:07Z".
std::string utc_now();

/// Adds a line to the log in a site's state_dir. Throws, naming the file, if it cannot.
void append_to_audit_log(const std::filesystem::path& state_dir, const Identity* driver,
                         const Event& event);

/// A site's record, for its owner, of what drivers asked for and what was sent. Without a folder it
/// writes nothing.
class AuditLog {
 public:
  /// Throws, naming the file, if it cannot be written.
  AuditLog(std::string node, std::filesystem::path folder);

  /// Appends an event. Call this before the action that it records. If the line cannot be written,
  /// this logs the cause for the owner, and throws an Error that is safe to show to the driver.
  void record(const Identity& driver, const Event& event) const;
  /// Writes a job or plan that `approved` does not list to unapproved.txt, replacing the previous
  /// one.
  void show(const Proposal& unapproved, const std::vector<Plan>& plans);

 private:
  std::string node_;
  std::filesystem::path folder_;
  std::string shown_;  ///< The fingerprint of the proposal in unapproved.txt.
};

}  // namespace weft::actors
