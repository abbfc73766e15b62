#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>

#include "actors/coordinator/membership.hpp"
#include "actors/coordinator/run_identity.hpp"
#include "actors/driver/job_registry.hpp"
#include "monitoring/instruments.hpp"
#include "monitoring/job_metrics.hpp"
#include "runtime/base/warning_scope.hpp"
#include "runtime/federated/aggregation.hpp"

namespace weft::actors {

/// The implementation of Federation: the model, the member sites, and the round in progress. The
/// calling program starts a round, and the scheduler delivers the sites' results. Thread-safe.
class Rounds final : public SchedulerClient {
 public:
  /// Hands a Run to the scheduler.
  using Post = std::function<void(Packet)>;

  /// `install` comes from installation(). The constructor sets its job id and, on a resume, the
  /// checkpoint's preparation and holdout rule.
  Rounds(Install& install, const FederationOptions& options, Membership members,
         std::shared_ptr<JobRegistry::SharedStatus> shared_status);

  /// Becomes ready once the sites have accepted the job, or the job has failed to start.
  std::future<void> opening() { return opening_.get_future(); }
  std::future<RoundResult> start_round(const Peers& living, const Post& post);
  std::future<SiteEvaluations> start_evaluation(Task task, const Peers& living, const Post& post);
  void cancel(const Post& post);

  double progress() const { return progress_; }
  Plan model() const override;
  Checkpoint checkpoint();
  void confirm(std::int64_t round);

  bool can_start_without(const Dropouts& dropped) override;
  void installed() override;
  std::optional<Cohort> cohort() override;
  void advanced(double fraction) override;
  void take(const std::string& site, const Outcome& update, std::int64_t round) override;
  void settled(const std::string& site, const Activity& activity) override;
  bool is_cancelled() const override { return phase_ == Phase::cancelled; }
  void cancelled() override;
  Fetch request(const std::string& site) override;
  Refetch refetch() override;
  bool finish(Dropouts dropped) override;
  void ended(const std::string& reason) override;

 private:
  using Clock = std::chrono::steady_clock;

  enum class Phase : std::uint8_t { idle, running, cancelled };

  struct RoundState {
    RoundResult result;
    std::int64_t living = 0;
    /// For each site in the result, the round in which it began its update.
    Membership::Bases bases;
    double loss_sum = 0;     ///< The sum of the sites' losses, each times its denominator.
    double loss_weight = 0;  ///< The sum of those denominators.
    double epsilon = 0;
    std::optional<std::string> lost_controls;  ///< A site that has lost its control variates.
    std::optional<detail::SumServer> sum;
    std::string sum_failure;
    Clock::time_point started = Clock::now();
    std::promise<RoundResult> promise;
  };

  struct EvaluationState {
    SiteEvaluations result;
    std::promise<SiteEvaluations> promise;
  };

  // These need the lock.
  void require_idle() const;
  void resume(const Checkpoint& checkpoint);
  /// Aggregates the updates into the next model. Throws if the round fails, as without a quorum.
  void complete(RoundState& round_state);
  /// Hands the strategy a finished secure sum, as one update.
  void add_sum(RoundState& round_state);
  void post_outcomes(const RoundResult& result);

  const std::uint64_t seed_;
  const double fraction_;
  const std::optional<Duration> deadline_;
  const std::shared_ptr<Strategy> strategy_;
  const std::int64_t quorum_;
  const std::int64_t start_quorum_;
  const std::int64_t buffer_;
  const std::shared_ptr<JobRegistry::SharedStatus> status_;
  const std::shared_ptr<monitoring::JobMetrics> job_metrics_;
  const detail::Method method_;
  const detail::WarningSink warnings_ = detail::WarningScope::current();
  std::atomic<double> progress_ = 0;
  /// Not under the lock, so that cancel() does not wait for a strategy.
  std::atomic<Phase> phase_ = Phase::idle;

  mutable std::mutex mutex_;
  monitoring::GaugeContribution running_{series(monitoring::Metric::federations), 1};
  std::string job_;
  RunIdentity identity_;
  Membership members_;
  detail::Aggregation aggregation_;
  std::int64_t rounds_ = 0;     ///< How many rounds have succeeded.
  std::uint64_t failures_ = 0;  ///< How many rounds have failed since the last success.
  double epsilon_ = 0;
  std::int64_t controls_after_ = 0;  ///< As in StateVersion.
  std::promise<void> opening_;
  bool installed_ = false;
  std::optional<Cohort> cohort_;
  std::optional<RoundState> round_;
  std::optional<EvaluationState> evaluation_;
  std::optional<std::string> ended_;
};

}  // namespace weft::actors
