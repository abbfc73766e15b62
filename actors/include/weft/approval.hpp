#pragma once

// What the owner of a dataset approves: after a review, with <weft/approvals.hpp>, or by listing a
// fingerprint in PublishedDataset::approved.
//
// Nothing here waits for a node, and all is thread-safe. Each throws if a plan is empty.

#include <string>
#include <weft/federation.hpp>

namespace weft {

/// All that decides what a site computes from its rows, apart from what each round brings: the
/// values of the trained weights, and the seed.
struct Proposal {
  std::string text;         ///< For people to read and compare.
  std::string fingerprint;  ///< The SHA-256 of the text, in hex.
};

/// Of a job: both plans with their constants and frozen weights, every setting of the training, the
/// holdout and the preparation with its statistics.
Proposal proposal(const TrainingConfig& config, const FederationOptions& options = {});
/// Of a job on raw data together with its survey. It has the recipe in place of the preparation,
/// and leaves out a table's number of inputs, so it stays the same when the sites' rows change.
Proposal proposal(const TrainingConfig& config, const Recipe& recipe,
                  const FederationOptions& options = {});
/// Of a weft::survey alone.
Proposal proposal(const Recipe& recipe, const Holdout& holdout = {});
/// Of a plan that a RemoteModule brings to a site. Unlike Plan::fingerprint, it covers the values
/// of the frozen weights.
Proposal proposal(const Plan& plan);

}  // namespace weft
