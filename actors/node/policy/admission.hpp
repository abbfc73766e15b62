#pragma once

// Whether a job or a survey is within the terms of a dataset's owner. job_approval.hpp decides
// whether the owner has agreed to it.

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
  bool only_evaluates() const { return job != nullptr && job->evaluation_only; }
  /// The dataset's test split, if it has one and the request evaluates on it. Otherwise null.
  const PublishedDataset::Rows* test_split(const PublishedDataset& dataset) const;

  bool is_survey = false;
  const Install* job = nullptr;  ///< The job. For a survey, the job that will follow, or null.
  Holdout holdout;
  std::optional<Preparation> preparation;
  std::optional<Recipe> recipe;  ///< None if the dataset is arrays.
  /// What the owner is asked to approve. A job and its survey have the same one.
  Proposal proposal;
  /// The fingerprint of this request alone: the survey without its job, or the job with its
  /// preparation.
  std::string own_fingerprint;
};

/// Whether the recipe renames, or counts as missing, cell values that the driver chose. A count or
/// a mean could then reveal whether some row has such a value.
bool singles_out_cells(const Recipe& recipe);

/// Checks a request against the owner's terms, for a driver that may use the dataset, and throws
/// the reason for a refusal. Returns an estimate of the bytes of the host's memory that the request
/// needs on a site with that device. It reads no row, so a refusal reveals none.
double admit(const JobRequest& job_request, const PublishedDataset& dataset,
             const std::string& driver, const Limits& limits, bool has_state_dir, Device device);

}  // namespace weft::actors
