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

class ApprovalFiles {
 public:
  using State = ApprovalRequest::State;

  /// One more takes the place of the oldest. Decisions are never removed.
  static constexpr std::size_t max_pending = 100;

  explicit ApprovalFiles(const std::filesystem::path& state_dir)
      : folder_(state_dir / "approvals") {}

  /// None if there is no such request.
  std::optional<State> state(const std::string& id) const;
  /// Whether the owner's last decision on this driver's job was to reject it. That holds for every
  /// request of the job, whatever columns it reads.
  bool is_rejected(const ApprovalRequest& request) const;
  /// The ids in one state, the last that was written first.
  std::vector<std::string> ids(State state) const;
  /// Throws, naming the file, if it is damaged or of a later version.
  ApprovalRequest read(const std::string& id, State state) const;

  /// Stores a request in its state, which replaces an earlier decision unless it is `pending`.
  void write(const ApprovalRequest& request) const;

 private:
  std::filesystem::path file(const std::string& id, State state) const;
  std::filesystem::path rejection_file(const ApprovalRequest& request) const;

  std::filesystem::path folder_;
};

/// The text of a request's file. The id and the state are in the file's name.
std::string to_json(const ApprovalRequest& request);
/// Throws an Error if the text is unsound.
ApprovalRequest read_approval_request(std::string_view text);

}  // namespace weft::actors
