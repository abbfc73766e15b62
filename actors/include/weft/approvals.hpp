#pragma once

// The jobs that a site's owner has been asked to approve, and the owner's decisions.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace weft {

/// A driver's request to run one job on one dataset of a site.
struct ApprovalRequest {
  enum class State : std::uint8_t { pending, approved, rejected };

  std::string id;  ///< What the owner approves or rejects.
  std::string driver;
  bool authenticated = false;  ///< Whether a certificate vouches for the driver's name.
  std::string dataset;
  /// The job's fingerprint, as `weft inspect` prints it. The same at every site.
  std::string fingerprint;
  std::string time;     ///< When the request was made, in UTC.
  std::string review;   ///< In words: what the job would do, and what would leave the site.
  std::string details;  ///< Every setting and op.
  State state = State::pending;
};

/// The requests and decisions in a site's `state_dir`. The site may be running, also in another
/// process, and acts on a decision within a second. Calls wait only for the disk, throw an Error if
/// a file cannot be read or written, and are thread-safe.
class Approvals {
 public:
  explicit Approvals(std::filesystem::path state_dir) : state_dir_(std::move(state_dir)) {}

  /// The requests that await a decision, the latest first.
  std::vector<ApprovalRequest> pending() const;
  /// The pending requests, and then those that have been decided.
  std::vector<ApprovalRequest> all() const;

  /// Approves or rejects a request, and returns it. The decision is recorded in the audit log, and
  /// lasts until the opposite one is made. A job that is running when it is rejected releases
  /// nothing more. `id` is a request's id or, if only one request has it, its fingerprint. Throws
  /// if there is no such request.
  ApprovalRequest approve(const std::string& id) const;
  ApprovalRequest reject(const std::string& id) const;

 private:
  std::filesystem::path state_dir_;
};

}  // namespace weft
