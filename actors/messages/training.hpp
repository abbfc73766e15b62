#pragma once

// A training job, which fills one conversation. A scheduler says these to a node's store, and the
// store says them to its worker. `run` tells one round's messages from those of a round that was
// given up. Weights are in the order of their names.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include <weft/raw_data.hpp>
#include <weft/training.hpp>

#include "runtime/federated/method.hpp"
#include "runtime/ir/array.hpp"
#include "runtime/privacy/secure_sum.hpp"

namespace weft::actors {

/// Answered by Installed. The values of the model's weights stay behind.
struct Install {
  TrainingConfig config;
  std::string preparation;  ///< Empty unless the data is raw.
  Holdout holdout;
  detail::Method method;
  std::int64_t rounds = 0;  ///< How many are planned, for the owner's review. 0 if not known.
};

/// Asks for the statistics of raw data, in a conversation of its own, which Surveyed ends. Recipes,
/// summaries and preparations travel as the JSON of runtime/data/summary.hpp, whose readers check
/// them.
struct Survey {
  std::string dataset;
  std::string recipe;
  Holdout holdout;
  /// The job that will follow, without its preparation, so that one approval covers both.
  std::optional<Install> job;
};

struct Surveyed {
  std::string summary;
};

/// The site holds a Survey or an Install until its owner has decided, and then answers it.
struct AwaitingApproval {
  std::string request;  ///< The id that the owner approves.
};

/// Throws if a private job holds rows out.
void check_holdout(const Install& job);

struct Installed {};

/// Answered by any number of Progress, then Trained. It replaces the job's previous run.
struct Run {
  std::uint64_t run = 0;
  Round round;
  std::vector<detail::Array> weights;  ///< And after them, any control variates.
  /// Evaluate on the held-out rows, and do not train. The Outcome then has only an evaluation
  /// and the data's digest.
  std::optional<Task> evaluate;
  detail::StateVersion state_version;
};

struct Progress {
  std::uint64_t run = 0;
  double fraction = 0;
};

/// The site keeps its update until it is fetched.
struct Trained {
  std::uint64_t run = 0;
  double seconds = 0;  ///< That the worker spent on it. 0 under differential privacy.
};

/// Answered by Outcome: once or, under secure aggregation, once for each phase of the sum.
struct Fetch {
  std::uint64_t run = 0;
  std::optional<detail::SumPhase> phase;
  std::uint32_t threshold = 0;
  detail::Parcels parcels;
};

struct Outcome {
  std::uint64_t run = 0;
  std::vector<detail::Array> weights;  ///< In the form that the job's method gives them.
  std::int64_t rows = 0;
  std::int64_t samples = 0;
  double loss = 0;
  std::optional<Evaluation> evaluation;
  double rate_sum = 0;
  std::optional<double> epsilon;
  /// In a secure sum there are only these, the masked words as the one weight, the data's digest,
  /// and under differential privacy the epsilon and the rows.
  detail::Parcels parcels;
  double seconds = 0;  ///< For the store's Trained.
  bool lost_controls = false;
  double loss_weight = 0;   ///< The denominator of `loss`, by which the sites' losses are averaged.
  std::string data_digest;  ///< Changes when the site's rows do. Empty under differential privacy.
};

/// Stops the job's run and drops its update. No answer.
struct Cancel {};

/// Ends the job. No answer.
struct Forget {};

/// The other answer to any request.
struct Refusal {
  std::uint64_t run = 0;  ///< 0 if it concerns no run, or the request could not be read.
  std::string reason;
};

}  // namespace weft::actors
