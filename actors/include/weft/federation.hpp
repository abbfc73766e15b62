#pragma once

// A call waits for sites only if it says so. Failures are thrown as an Error, and survey() is
// thread-safe.

#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weft/checkpoint.hpp>
#include <weft/cluster.hpp>
#include <weft/compression.hpp>
#include <weft/lora.hpp>
#include <weft/preparation.hpp>
#include <weft/privacy.hpp>
#include <weft/strategy.hpp>
#include <weft/training.hpp>

namespace weft {

/// Fits a preparation to the raw data that the sites publish as `dataset`, while the rows stay
/// where they are. Each site sends the categories that it has, and the count, mean and deviation of
/// each column of numbers. Waits. Throws, naming each site that fails or whose columns differ. With
/// a `quorum`, sites that fail are only logged, so long as that many answer.
Preparation survey(const std::vector<Node>& sites, const std::string& dataset, const Recipe& recipe,
                   const Holdout& holdout = {}, std::optional<std::int64_t> quorum = {});

struct FederationOptions {
  std::uint64_t seed = 0;
  std::optional<Preparation> preparation;  ///< Needed if the sites' data is raw.
  Holdout holdout;

  /// FedAvg if null. Do not share a strategy between federations.
  std::shared_ptr<Strategy> strategy;
  /// If null, updates are sent uncompressed.
  std::shared_ptr<const Compressor> compressor;
  /// Patterns, as in Plan::freeze, for weights that each site trains for itself and never sends.
  std::vector<std::string> personal;
  /// Makes every batch norm's weights and statistics personal, which is FedBN.
  bool personal_batch_norm = false;

  /// Sites train by DP-SGD. The job can then hold out no rows.
  std::optional<Privacy> privacy;
  /// The coordinator learns only the mean of the updates, so the strategy must not need individual
  /// updates.
  std::optional<SecureAggregation> secure_aggregation;

  /// A round with fewer updates fails.
  std::int64_t quorum = 1;
  /// The fraction of the connected sites that each round samples, using `seed`. The count is
  /// rounded up, and is at least the quorum.
  double fraction = 1;
  /// How long a site has to train, and again to send its update. By default, the cluster's
  /// request_timeout.
  std::optional<std::chrono::milliseconds> deadline;
  /// Whether every other node of the cluster takes part too, from the round after it joins. If so,
  /// only a quorum of sites need accept the job at the start.
  bool open = false;

  /// Resumes after this checkpoint's round, instead of starting from the weights in the config's
  /// plan. The frozen weights, the holdout and the preparation, if one is given, must be the
  /// checkpoint's.
  std::optional<Checkpoint> resume;
  /// How many rounds are planned, for ask_status. It is a limit only for a job with a target
  /// epsilon.
  std::int64_t rounds = 0;

  /// How long to wait, at the start, for sites' owners to approve the job.
  std::chrono::milliseconds patience = std::chrono::hours(1);
  /// After this long, an open federation starts without the sites that have not approved it, if it
  /// has a quorum. They take part once they have. By default, `patience`.
  std::optional<std::chrono::milliseconds> quorum_patience;
  /// The fewest sites that must accept an open federation's job, or answer its survey, at the
  /// start, if that is more than the quorum.
  std::int64_t start_quorum = 0;

  /// How the model's LoRA adapters are trained and averaged, if it has any.
  LoraAveraging lora_averaging = LoraAveraging::alternate;
  /// Whether each site's optimiser continues from the moments and step counts of that site's last
  /// round, or starts afresh. By default the strategy decides, and only DiLoCo keeps them.
  std::optional<bool> keep_optimizer_state;

  /// If not empty, an open federation takes in only the nodes with these names.
  std::vector<std::string> among;
  /// If not empty, the metrics of its rounds have this as their label job_id, and are removed when
  /// it ends.
  std::string job_id;
  /// A request to stop ends the wait at the start, for a survey or for the sites to accept the job.
  /// The call then throws.
  std::stop_token stop;
  /// Called at the start whenever the sites that wait for their owners' approval change, with the
  /// id of each one's request. It runs on an actor's thread, so it must not wait, throw or call
  /// Weft.
  std::function<void(const std::map<std::string, std::string>& requests)> on_awaiting_approval;

  /// If set, the job trains nothing: the sites' owners approve an evaluation of the config's
  /// weights for this task, and the sites refuse any round and any other weights. Only the config's
  /// model, loss and dataset count. A site evaluates on its test split or, if it has none or the
  /// holdout asks for that, on all its rows.
  std::optional<Task> evaluation_only;

  /// Throws if these options or the config are invalid, or do not fit each other. A Federation
  /// calls it.
  void check(const TrainingConfig& config) const;
};

/// Runs the survey for a job, so that the sites' owners approve the survey and the job at once.
/// `config` is the job's, with a model of any input width, since the survey decides the width. If
/// the options are `open`, a quorum of the sites is enough. Otherwise like the other survey().
Preparation survey(const std::vector<Node>& sites, const TrainingConfig& config,
                   const Recipe& recipe, const FederationOptions& options = {});

/// The outcome of one successful round.
struct RoundResult {
  /// A site that the round went on without.
  struct Dropout {
    enum class Cause : std::uint8_t {
      lost = 0,     ///< It has no link.
      late = 1,     ///< It missed the deadline.
      refused = 2,  ///< It would not do the work, or failed at it.
      unfit = 3,    ///< What it sent cannot be used.
    };

    std::string site;
    std::string reason;
    Cause cause = Cause::lost;
  };

  /// The timings and traffic of one site in the round, whether or not its update counted.
  struct Work {
    /// In seconds from the round's start. Under a strategy with a buffer, it may begin before.
    struct Span {
      double begin = 0;
      double end = 0;
    };

    Span whole;     ///< From the request to the site, until it finished or was left out.
    Span training;  ///< Empty unless the site got that far, as is `upload`.
    Span upload;
    std::uint64_t sent_bytes = 0;      ///< Bytes of tensors sent to the site.
    std::uint64_t received_bytes = 0;  ///< Bytes of tensors received from the site.
  };

  std::int64_t round = 0;          ///< From 1.
  Weights weights;                 ///< The new model. Personal weights keep their initial values.
  std::vector<std::string> sites;  ///< The sites whose updates are in the model, sorted by name.
  std::vector<Dropout> dropped;
  std::int64_t samples = 0;
  /// The mean of the sites' losses, each weighted by its denominator: its number of samples, or of
  /// labels that count. None under differential privacy, or if no site gave a loss.
  std::optional<double> train_loss;
  double seconds = 0;
  /// Under differential privacy: the epsilon that the rounds so far have spent, at the job's delta.
  std::optional<double> epsilon;
  std::int64_t clipped = 0;  ///< How many of the sites' values were beyond a secure sum's range.
  std::map<std::string, Work> work;  ///< By site.
  /// The sites whose rows have changed since their last update, also across a resume. Under
  /// differential privacy, sites do not report this.
  std::vector<std::string> changed_data;
};

/// "lost", "late", "refused" or "unfit".
std::string_view to_string(RoundResult::Dropout::Cause cause);

/// Thrown when a round fails. The federation is unchanged, and the round can be started again.
class RoundError : public Error {
 public:
  RoundError(const std::string& message, std::vector<RoundResult::Dropout> dropped)
      : Error(message), dropped_(std::move(dropped)) {}

  const std::vector<RoundResult::Dropout>& dropped() const { return dropped_; }

 private:
  std::vector<RoundResult::Dropout> dropped_;
};

/// How a model does on the sites' held-out rows.
struct SiteEvaluations {
  /// The metrics over the rows of all `sites`. With several sites its `auc` comes from their
  /// binned scores, and it has `mean_site_auc` too.
  Evaluation all;
  std::map<std::string, Evaluation> sites;
  std::vector<RoundResult::Dropout> dropped;
};

/// Trains one model over sites, a round at a time, from the weights in the config's plan.
///
/// Updates are fetched and summed in the order of the sites' names, so the same seed gives the same
/// bits, given the same sites on the same kind of CPU, and a strategy without a buffer. A site that
/// was lost takes part again once it has returned under its name. Thread-safe.
class Federation {
 public:
  /// Sends the config to the sites, and waits for their answers. Throws, naming each, if any
  /// refuses.
  Federation(const std::vector<Node>& sites, const TrainingConfig& config,
             const FederationOptions& options = {});
  Federation(Federation&&) noexcept;
  Federation& operator=(Federation&&) noexcept;
  /// Stops the round that is running, if any, and has the sites forget the job.
  ~Federation();

  /// Starts the next round, and returns at once. Throws if one is running.
  ///
  /// A site that fails, is late, is lost, has no rows or sends an unusable update is left out, and
  /// listed in RoundResult::dropped. If no quorum is left, the future throws a RoundError with each
  /// site's reason.
  std::future<RoundResult> start_round();
  /// The same, but waits.
  RoundResult round() { return start_round().get(); }

  /// Has the sites evaluate model() on their held-out rows, and returns at once. It counts as a
  /// running round. A site that fails or holds out no row is left out, and listed in `dropped`. A
  /// site that is still training, under a strategy with a buffer, is not asked.
  std::future<SiteEvaluations> start_evaluation(Task task = Task::classes);

  /// Stops the running round or evaluation, if any, and returns at once. Its future soon throws a
  /// RoundError, and the federation is unchanged. A round that was just ending may still give its
  /// result.
  void cancel();

  /// How far the running round has come, from 0 to 1.
  double progress() const;
  /// The model after the last round that succeeded, with its preparation as its ModelInfo.
  Plan model() const;

  /// The state after the last round that succeeded. Throws while a round is running. Sites keep
  /// what they need to resume from it until a later checkpoint is confirmed. A site that keeps
  /// state refuses a round if it would have to keep state for more than 15 checkpoints.
  Checkpoint checkpoint();
  /// Declares that the checkpoint of this round is safely stored, so that no earlier one will be
  /// resumed.
  void confirm(std::int64_t round);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
