#pragma once

// What a dataset's owner reads before approving a job. The site writes it from the job itself, so
// no description that the driver gives is taken on trust.

#include <string>
#include <weft/site.hpp>

#include "actors/node/policy/admission.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::actors {

/// The columns that a job would read. None if the data has no columns, or lacks one that the job
/// names.
data::ChosenColumns columns_of(const JobRequest& job_request, const PublishedDataset& dataset);

/// The review, in plain words: who asks, what would run on which data, what would leave the site,
/// and what protects the data.
std::string review_of(const ApprovalRequest& request, const JobRequest& job_request,
                      const PublishedDataset& dataset);

/// The details of a review: the text that the fingerprint is computed from, and every op of the
/// plans.
std::string details_of(const JobRequest& job_request);

}  // namespace weft::actors
