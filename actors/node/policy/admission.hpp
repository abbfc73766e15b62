#pragma once

// Whether a job or a survey is within the terms of a dataset's owner. consent.hpp decides whether
// the owner has agreed to it.

#include <optional>
#include <string>
#include <vector>
#include <weft/approval.hpp>
#include <weft/site.hpp>

#include "actors/messages/training.hpp"

namespace weft::actors {

/// What a driver asks to have done with a dataset. The message must outlive it.
struct JobRequest {
  /// Both throw if the message's JSON cannot be read.
  explicit JobRequest(const Install& request);
  explicit JobRequest(const Survey& request);

  std::vector<Plan> plans() const;

  bool is_survey = false;
  const Install* job = nullptr;  ///< For a survey: the job that will follow, or null.
  Holdout holdout;
  std::optional<Preparation> preparation;
  std::optional<Recipe> recipe;  ///< Unless it is for arrays.
  /// What the owner is asked to approve. A job and its survey have the same one.
  Proposal proposal;
  /// Of this request alone: the survey without its job, or the job with its preparation.
  std::string own_fingerprint;
};

/// Whether it treats cells of the driver's choice apart, so that a count or a mean would tell
/// whether some row has them.
bool singles_out_cells(const Recipe& recipe);

/// Throws the reason, unless the owner's terms let a driver that may use the dataset have this
/// done. Returns about how many bytes it will take. It looks at no row, so a refusal tells of none.
double admit(const JobRequest& job_request, const PublishedDataset& dataset,
             const std::string& driver, const Limits& limits);

}  // namespace weft::actors
