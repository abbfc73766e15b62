#pragma once

// The folder `approvals` in a site's state_dir, which docs/formats.md describes. A site and its
// owner's commands use it at the same time. A request's state is in its file's name, so the site
// reads no file to learn of a decision.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/approvals.hpp>

namespace weft::actors {

/// Reads and writes a site's approval requests, one file for each.
class ApprovalFiles {
 public:
  using State = ApprovalRequest::State;

  /// The most pending requests. A further one replaces the oldest. Decided requests are never
  /// removed.
  static constexpr std::size_t max_pending = 100;

  explicit ApprovalFiles(const std::filesystem::path& state_dir)
      : folder_(state_dir / "approvals") {}

  /// None if there is no such request.
  std::optional<State> state(const std::string& id) const;
  /// Whether the owner's last decision on this driver's job was to reject it. That holds for every
  /// request of the job, whatever columns it reads.
  bool is_rejected(const ApprovalRequest& request) const;
  /// The ids of the requests in one state, newest first.
  std::vector<std::string> ids(State state) const;
  /// Throws, naming the file, if it is damaged or of a later version.
  ApprovalRequest read(const std::string& id, State state) const;

  /// Stores a request under its state. Unless that state is `pending`, this replaces any earlier
  /// decision.
  void write(const ApprovalRequest& request) const;

 private:
  std::filesystem::path file(const std::string& id, State state) const;
  std::filesystem::path rejection_file(const ApprovalRequest& request) const;

  std::filesystem::path folder_;
};

/// The text of a request's file. The id and the state are in the file's name.
std::string to_json(const ApprovalRequest& request);
/// Parses a request's file. Throws an Error if the text is invalid.
ApprovalRequest read_approval_request(std::string_view text);

}  // namespace weft::actors
