#pragma once

// Whether a dataset's owner has agreed to a job or a survey.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <weft/site.hpp>

#include "actors/messages/packet.hpp"
#include "actors/node/policy/admission.hpp"
#include "actors/node/policy/approval_files.hpp"

namespace weft::actors {

/// How a site's refusal begins if its owner has rejected the job. A lasting coordinator looks for
/// it.
inline constexpr std::string_view rejection_words = "its owner has rejected the job";

/// The refusal that an owner can lift by adding the fingerprint to the dataset's `approved` list.
struct Unapproved : Error {
  using Error::Error;
};

/// Throws if a site for remote drivers has a dataset whose owner has no way to consent to a job.
/// The message shows the lines to add to the site file.
void check_owner_can_decide(const SiteConfig& config);

/// The owner's consent to one driver's job on one dataset. Each query reads the owner's latest
/// decision.
class Consent {
 public:
  /// Throws Unapproved if the owner has not agreed and cannot be asked, and an Error if the owner
  /// has rejected the job.
  Consent(const JobRequest& job_request, const std::string& name, const PublishedDataset& dataset,
          const Identity& driver, const std::filesystem::path& state_dir);

  /// The id under which the owner approves or rejects the job.
  const std::string& id() const { return request_.id; }
  /// Whether the job needs a review, and the owner has not decided.
  bool needs_decision() const;
  /// Whether the owner has been asked, and has not decided.
  bool is_pending() const;
  /// Throws the reason, unless the job may go on.
  void require() const;

  /// Stores the request for the owner to review. On failure, throws an Error that is safe to show
  /// to the driver.
  void ask(const JobRequest& job_request, const PublishedDataset& dataset) const;

 private:
  std::optional<ApprovalRequest::State> state() const;

  ApprovalRequest request_;  ///< Without `review` and `details`.
  std::optional<ApprovalFiles> files_;
  bool needs_review_ = false;
};

}  // namespace weft::actors
