// Requests that need only one answer from each site: Node::train and survey. Each is a
// SchedulerClient.

#include <algorithm>
#include <utility>
#include <weft/federation.hpp>

#include "actors/cluster/scheduler_handle.hpp"
#include "actors/coordinator/rounds.hpp"
#include "actors/core/installation.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warning_scope.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/plan/frozen_weights.hpp"
#include "runtime/plan/plan_weights.hpp"

namespace weft {
namespace {

using actors::Outcome;
using actors::SchedulerHandle;

/// One round of one site, whose update is handed over as it is.
class SingleRound final : public actors::SchedulerClient {
 public:
  explicit SingleRound(Plan model) : model_(std::move(model)) {}

  std::future<Update> future() { return promise_.get_future(); }

  Plan model() const override { return model_; }

  void take(const std::string& /*site*/, const Outcome& update, std::int64_t /*round*/) override {
    const Plan trained = detail::with_trained_values(model_, update.weights);
    promise_.set_value({trained.weights(), update.rows, update.samples, update.loss});
    answered_ = true;
  }

  bool finish(actors::Dropouts dropped) override {
    if (!dropped.empty()) ended("training failed: " + actors::describe(dropped));
    return false;
  }

  void ended(const std::string& reason) override {
    if (!std::exchange(answered_, true)) actors::break_promise(promise_, reason);
  }

 private:
  Plan model_;
  std::promise<Update> promise_;
  bool answered_ = false;
};

/// Collects the sites' summaries of their raw data.
class SurveyClient final : public actors::SchedulerClient {
 public:
  using Summaries = std::map<std::string, data::Summary>;

  /// The survey succeeds if at most `spare` sites fail.
  explicit SurveyClient(std::int64_t spare) : spare_(spare) {}

  std::future<Summaries> future() { return promise_.get_future(); }

  void surveyed(const std::string& site, const actors::Surveyed& answer) override {
    summaries_[site] = data::read_summary(answer.summary);
  }

  bool can_start_without(const actors::Dropouts& dropped) override {
    return std::ssize(dropped) <= spare_;
  }

  void starting_without(const actors::Dropouts& dropped) override {
    const detail::WarningScope scope(warnings_);
    detail::log(LogLevel::warning, "the survey went on without " + actors::describe(dropped));
  }

  void installed() override {
    answered_ = true;
    promise_.set_value(std::move(summaries_));
  }

  void take(const std::string& /*site*/, const Outcome& /*update*/,
            std::int64_t /*round*/) override {}
  bool finish(actors::Dropouts /*dropped*/) override { return false; }

  void ended(const std::string& reason) override {
    if (!std::exchange(answered_, true)) actors::break_promise(promise_, reason);
  }

 private:
  std::int64_t spare_;
  detail::WarningSink warnings_ = detail::WarningScope::current();
  Summaries summaries_;
  std::promise<Summaries> promise_;
  bool answered_ = false;
};

Preparation run_survey(const std::vector<Node>& sites, const actors::Survey& request,
                       const Recipe& recipe, std::optional<std::int64_t> quorum,
                       const FederationOptions& options) {
  const actors::ApprovalWait wait = actors::approval_wait(sites, options);
  wait.notice->post(
      [&](JobStatus& status) { status = {.dataset = request.dataset, .rounds = options.rounds}; });
  const std::int64_t needed = std::max<std::int64_t>(1, quorum.value_or(std::ssize(sites)));
  const auto client = std::make_shared<SurveyClient>(std::ssize(sites) - needed);
  auto answers = client->future();
  const SchedulerHandle job(sites, request, client, wait);
  const std::stop_callback on_stop(options.stop, [&] { job.end("the survey was stopped"); });
  const SurveyClient::Summaries summaries = answers.get();
  job.end("the survey is done");
  for (const Node& site : sites) {
    if (std::ssize(summaries) < needed && !summaries.contains(site.name()))
      throw Error(site.name() + " sent no statistics");
  }
  return data::pool(recipe, summaries);
}

}  // namespace

std::future<Update> Node::train(const TrainingConfig& config, const Weights& weights,
                                const Round& round) const {
  config.check();
  TrainingConfig own = config;
  own.model = detail::with_frozen_digests(config.model.with_weights(weights));
  actors::Packet request =
      actors::pack(0, actors::Run{1, round, detail::trained_values(own.model)});
  const auto client = std::make_shared<SingleRound>(own.model);
  auto future = client->future();
  SchedulerHandle({*this}, actors::Install{own}, client).post(std::move(request));
  return future;
}

Preparation survey(const std::vector<Node>& sites, const std::string& dataset, const Recipe& recipe,
                   const Holdout& holdout, std::optional<std::int64_t> quorum) {
  return run_survey(sites, {dataset, data::to_json(recipe), holdout}, recipe, quorum, {});
}

Preparation survey(const std::vector<Node>& sites, const TrainingConfig& config,
                   const Recipe& recipe, const FederationOptions& options) {
  config.check();
  actors::Install job = actors::installation(config, options);
  job.config.model = detail::with_frozen_digests(job.config.model);
  job.preparation.clear();
  job.rounds = std::max<std::int64_t>(options.rounds, 0);
  std::optional<std::int64_t> quorum;
  if (options.open) quorum = std::max(options.quorum, options.start_quorum);
  return run_survey(sites, {config.dataset, data::to_json(recipe), options.holdout, std::move(job)},
                    recipe, quorum, options);
}

}  // namespace weft
