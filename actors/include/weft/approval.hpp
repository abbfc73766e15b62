#pragma once

// Describes a job for the owner of a dataset. The owner approves it after a review, with
// <weft/approvals.hpp>, or by listing its fingerprint in PublishedDataset::approved.
//
// Nothing here waits for a node, and all is thread-safe. Each function throws if a plan is empty.

#include <string>
#include <weft/federation.hpp>

namespace weft {

/// A description of everything that decides what a site computes from its rows. It leaves out what
/// each round supplies: the values of the trained weights, and the seed.
struct Proposal {
  std::string text;         ///< For people to read and compare.
  std::string fingerprint;  ///< The SHA-256 of the text, in hex.
};

/// The proposal for a job: the model and loss plans with their constants and frozen weights, every
/// training setting, the holdout, and the preparation with its statistics.
Proposal proposal(const TrainingConfig& config, const FederationOptions& options = {});
/// The proposal for a job on raw data together with its survey. It has the recipe in place of the
/// preparation, and leaves out a table's number of inputs, so it stays the same when the sites'
/// rows change.
Proposal proposal(const TrainingConfig& config, const Recipe& recipe,
                  const FederationOptions& options = {});
/// The proposal for a weft::survey alone.
Proposal proposal(const Recipe& recipe, const Holdout& holdout = {});
/// The proposal for a plan that a RemoteModule uploads to a site. Unlike Plan::fingerprint, it
/// covers the values of the frozen weights.
Proposal proposal(const Plan& plan);

}  // namespace weft
