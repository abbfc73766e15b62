#pragma once

// The messages of a training job, which all belong to one conversation. A scheduler sends the
// requests to a node's tensor store, which passes them on to its worker. `run` distinguishes one
// round's messages from those of an abandoned round. Weights are in the order of their names.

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

/// The terms of a job that trains nothing, and evaluates one set of weights.
struct EvaluationOnly {
  Task task = Task::classes;
  std::string weights;  ///< The digest_of_weights() that each Run must have.
};

/// The SHA-256 of a Run's weights, with their types and shapes, in hex.
std::string digest_of_weights(const std::vector<detail::Array>& weights);

/// Sends a job to a site, without the values of the trained weights. A large frozen weight whose
/// digest the model has is sent as that digest. Answered by Installed.
struct Install {
  TrainingConfig config;
  std::string preparation;  ///< Empty unless the data is raw.
  Holdout holdout;
  detail::Method method;
  std::int64_t rounds = 0;  ///< The planned rounds, for the owner's review. 0 if not known.
  std::optional<EvaluationOnly> evaluation_only;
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
  std::string request;  ///< The id that the owner approves. Empty once the wait is over.
};

/// Throws if a job with differential privacy holds rows out.
void check_holdout(const Install& job);

/// The site lacks frozen weights that an Install names by their digests. Answered by FrozenWeights.
struct MissingWeights {
  std::vector<std::uint32_t> positions;  ///< Among the model's weights, in rising order.
};

struct FrozenWeights {
  std::vector<detail::Array> values;
};

struct Installed {
  bool keeps_optimizer_state = false;  ///< Confirms the Method's field of that name.
};

/// Starts a round of training or an evaluation, and replaces the job's previous run. Answered by
/// any number of Progress, then Trained.
struct Run {
  std::uint64_t run = 0;
  Round round;
  std::vector<detail::Array> weights;  ///< Followed by any control variates.
  /// Evaluate on the held-out rows, and do not train. The Outcome then has only an evaluation
  /// and the data's digest.
  std::optional<Task> evaluate;
  detail::StateVersion state_version;
};

struct Progress {
  std::uint64_t run = 0;
  double fraction = 0;
};

/// The run has finished. The site keeps its update until it is fetched.
struct Trained {
  std::uint64_t run = 0;
  double seconds = 0;  ///< The worker's time for the run. 0 under differential privacy.
};

/// Asks for a run's result, and is answered by Outcome. Sent once or, under secure aggregation,
/// once for each phase of the sum.
struct Fetch {
  std::uint64_t run = 0;
  std::optional<detail::SumPhase> phase;
  std::uint32_t threshold = 0;
  detail::BytesBySite parcels;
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
  /// The site's messages for a secure sum. Besides these, such an Outcome has only the masked words
  /// as its one weight, the data's digest, and under differential privacy the epsilon and the rows.
  detail::BytesBySite parcels;
  double seconds = 0;  ///< The worker's time, which the tensor store copies into Trained.
  bool lost_controls = false;
  double loss_weight = 0;   ///< The denominator of `loss`, by which the sites' losses are averaged.
  std::string data_digest;  ///< Changes when the site's rows do. Empty under differential privacy.
};

/// Stops the job's run and drops its update. No answer.
struct Cancel {};

/// Ends the job. No answer.
struct Forget {};

/// The answer to any request that is refused or fails.
struct Refusal {
  std::uint64_t run = 0;  ///< 0 if it concerns no run, or the request could not be read.
  std::string reason;
};

}  // namespace weft::actors
