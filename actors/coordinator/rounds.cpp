#include "actors/coordinator/rounds.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <ranges>
#include <utility>
#include <weft/evaluation.hpp>
#include <weft/model_info.hpp>
#include <weft/ops.hpp>

#include "actors/coordinator/round_metrics.hpp"
#include "actors/core/installation.hpp"
#include "kernels/philox.hpp"
#include "runtime/base/range_checks.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/privacy/fixed_point.hpp"
#include "runtime/privacy/secure_sum_encoding.hpp"

namespace weft::actors {
namespace {

constexpr std::int64_t max_secure_sum_sites = detail::most_summed_sites;
// The key of `controls_after_` in a checkpoint's state.
constexpr const char* controls_after_entry = "weft/controls_after";

std::string new_job_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

RoundResult::Work work_of(const Activity& activity, Time start) {
  const auto at = [&](Time time) { return seconds(time - start); };
  RoundResult::Work work{.whole = {at(activity.called), at(activity.done)},
                         .sent_bytes = activity.sent_bytes,
                         .received_bytes = activity.received_bytes};
  if (activity.trained != never) {
    const double end = at(activity.trained);
    const double reported = activity.training_seconds;
    work.training = {reported > 0 ? std::max(work.whole.begin, end - reported) : work.whole.begin,
                     end};
  }
  if (activity.fetching != never) work.upload = {at(activity.fetching), work.whole.end};
  return work;
}

}  // namespace

Rounds::Rounds(Install& install, const FederationOptions& options, Membership members,
               std::shared_ptr<JobRegistry::SharedStatus> shared_status)
    : seed_(options.seed),
      fraction_(options.fraction),
      deadline_(options.deadline
                    ? std::optional(std::min<Duration>(*options.deadline, std::chrono::years(100)))
                    : std::nullopt),
      strategy_(strategy_of(options)),
      quorum_(std::max({options.quorum, strategy_->needs().least_sites,
                        options.secure_aggregation ? options.secure_aggregation->threshold : 0})),
      start_quorum_(std::max(quorum_, options.start_quorum)),
      buffer_(std::max<std::int64_t>(0, strategy_->needs().buffer)),
      status_(std::move(shared_status)),
      job_metrics_(monitoring::job_metrics(options.job_id)),
      method_(install.method),
      job_(new_job_id()),
      identity_(install, options, strategy_->name()),
      members_(std::move(members)),
      aggregation_(install.config.model, install.method, strategy_, options.compressor) {
  if (const auto& secure = method_.secure_aggregation) {
    if (members_.known() < secure->threshold) {
      throw Error(fmt::format("secure aggregation needs {} sites, and there are {}",
                              secure->threshold, members_.known()));
    }
    if (std::max(detail::share_of(fraction_, members_.known()), quorum_) > max_secure_sum_sites) {
      throw Error(fmt::format("secure aggregation takes at most {} sites a round; set a fraction",
                              max_secure_sum_sites));
    }
  }
  if (members_.known() < quorum_) {
    throw Error(fmt::format("{} needs {} sites, and there are {}",
                            quorum_ > options.quorum ? strategy_->name() : "the quorum", quorum_,
                            members_.known()));
  }
  if (members_.known() < start_quorum_) {
    throw Error(fmt::format("the job starts with {} sites, and there are {}", start_quorum_,
                            members_.known()));
  }
  if (members_.known() < buffer_ && !members_.is_open()) {
    throw Error(fmt::format("a buffer of {} needs as many sites, and there are {}", buffer_,
                            members_.known()));
  }
  if (options.resume) resume(*options.resume);
  install.method.job = job_;
  if (!options.resume) install.method.rounds_ahead = std::max<std::int64_t>(options.rounds, 0);
  const monitoring::JobMetricsScope own_series(job_metrics_.get());
  record_job(install.config.gradient_report(), rounds_);
  status_->post([&](JobStatus& status) {
    status = {.dataset = install.config.dataset, .round = rounds_, .rounds = options.rounds};
  });
}

void Rounds::resume(const Checkpoint& checkpoint) {
  Weights state = checkpoint.state;
  if (const auto entry = state.extract(controls_after_entry)) {
    controls_after_ = entry.mapped().item<std::int64_t>();
  }
  aggregation_.restore(checkpoint.model, state);
  members_.restore(checkpoint.round, checkpoint.sites);
  job_ = checkpoint.job;
  rounds_ = checkpoint.round;
  epsilon_ = checkpoint.epsilon;
}

std::future<RoundResult> Rounds::start_round(const Peers& living, const Post& post) {
  std::unique_lock lock(mutex_);
  require_idle();
  members_.refresh(living);
  const std::int64_t round = rounds_ + 1;
  if (method_.private_rounds > 0 && round > method_.private_rounds) {
    throw Error(fmt::format("the target epsilon was for {} rounds, which are done", rounds_));
  }
  RoundState round_state{.result = {.round = round}, .living = members_.living()};
  // The scheduler numbers the runs itself.
  Packet request = pack(0, Run{1, {seed_, round}, aggregation_.begin(round, members_.known())});

  // Without a quorum, no site is asked to train. A retried round samples different sites.
  std::int64_t sample_size =
      round_state.living < quorum_
          ? 0
          : std::max({detail::share_of(fraction_, round_state.living), quorum_, buffer_});
  if (method_.secure_aggregation) sample_size = std::min(sample_size, max_secure_sum_sites);
  cohort_ = members_.cohort(
      sample_size, kernels::random_bits(seed_, failures_, static_cast<std::uint64_t>(round)));
  cohort_->deadline = deadline_;
  for (auto& [name, site] : cohort_->sites) site.state_version.controls_after = controls_after_;
  cohort_->buffer = static_cast<std::size_t>(buffer_);
  if (method_.secure_aggregation) {
    const auto names = std::views::keys(cohort_->sites);
    round_state.sum.emplace(
        detail::SumTerms{detail::word_count(aggregation_.shared()),
                         static_cast<std::size_t>(std::max(quorum_, sample_size / 2 + 1))},
        std::vector(names.begin(), names.end()));
  }

  advanced(0);
  status_->post([&](JobStatus& status) { status.round = round; });
  auto future = round_.emplace(std::move(round_state)).promise.get_future();
  phase_ = Phase::running;
  lock.unlock();
  post(std::move(request));
  return future;
}

std::future<SiteEvaluations> Rounds::start_evaluation(Task task, const Peers& living,
                                                      const Post& post) {
  std::unique_lock lock(mutex_);
  require_idle();
  members_.refresh(living);
  Packet request =
      pack(0, Run{1, {seed_, rounds_}, detail::trained_values(aggregation_.model()), task});
  cohort_ = members_.cohort(members_.living(), 0);
  cohort_->deadline = deadline_;
  auto future = evaluation_.emplace().promise.get_future();
  phase_ = Phase::running;
  lock.unlock();
  post(std::move(request));
  return future;
}

void Rounds::cancel(const Post& post) {
  Phase running = Phase::running;
  if (phase_.compare_exchange_strong(running, Phase::cancelled)) post(pack(0, Nudge{}));
}

Plan Rounds::model() const {
  const std::lock_guard lock(mutex_);
  return with_info(aggregation_.model(), {identity_.preparation(), method_.personal});
}

Checkpoint Rounds::checkpoint() {
  const std::lock_guard lock(mutex_);
  if (round_) throw Error(fmt::format("round {} is still running", rounds_ + 1));
  members_.pin(rounds_);
  Weights state = aggregation_.state();
  if (controls_after_ > 0) state[controls_after_entry] = tensor(std::vector{controls_after_});
  Checkpoint checkpoint{.job = job_,
                        .round = rounds_,
                        .model = aggregation_.trained(),
                        .state = std::move(state),
                        .sites = members_.bases(),
                        .epsilon = epsilon_};
  identity_.record_in(checkpoint);
  return checkpoint;
}

void Rounds::confirm(std::int64_t round) {
  const std::lock_guard lock(mutex_);
  members_.confirm(round);
}

bool Rounds::can_start_without(const Dropouts& dropped) {
  const std::lock_guard lock(mutex_);
  return members_.is_open() && members_.living() - std::ssize(dropped) >= start_quorum_;
}

void Rounds::installed() {
  const std::lock_guard lock(mutex_);
  installed_ = true;
  opening_.set_value();
}

std::optional<Cohort> Rounds::cohort() {
  const std::lock_guard lock(mutex_);
  return std::exchange(cohort_, {});
}

void Rounds::advanced(double fraction) {
  progress_ = fraction;
  const monitoring::JobMetricsScope own_series(job_metrics_.get());
  series(monitoring::Metric::round_progress).set(fraction);
  status_->post([&](JobStatus& status) { status.progress = fraction; });
}

void Rounds::take(const std::string& site, const Outcome& update, std::int64_t round) {
  const std::lock_guard lock(mutex_);
  identity_.note_data(site, update.data_digest);
  if (evaluation_) {
    if (!update.evaluation || update.evaluation->rows == 0) throw Error("it evaluated no row");
    evaluation_->result.sites[site] = *update.evaluation;
    return;
  }
  RoundState& round_state = round_.value();
  if (method_.privacy && update.rows > 0) identity_.check_rows(site, update.rows);
  round_state.epsilon = std::max(round_state.epsilon, update.epsilon.value_or(0));
  if (round_state.sum)
    return round_state.sum->take(site, update.parcels, detail::words_of(update.weights));
  if (update.rows == 0) throw Error("it has no rows");
  try {
    if (!std::isfinite(update.loss)) throw Error(fmt::format("the loss is {}", update.loss));
    aggregation_.add({.site = site,
                      .rows = update.rows,
                      .staleness = round_state.result.round - round,
                      .rate_sum = update.rate_sum},
                     update.weights);
  } catch (const Error& error) {
    throw Error(fmt::format("its update is unfit: {}", error.what()));
  }
  round_state.bases[site] = round;
  if (update.lost_controls && method_.controls) round_state.lost_controls = site;
  round_state.result.samples += update.samples;
  round_state.loss_sum += update.loss * update.loss_weight;
  round_state.loss_weight += update.loss_weight;
}

void Rounds::settled(const std::string& site, const Activity& activity) {
  const std::lock_guard lock(mutex_);
  if (round_) round_->result.work[site] = work_of(activity, round_->started);
}

Fetch Rounds::request(const std::string& site) {
  const std::lock_guard lock(mutex_);
  if (!round_ || !round_->sum) return {};
  const detail::SumServer& sum = *round_->sum;
  return {0, sum.phase(), static_cast<std::uint32_t>(sum.terms().threshold), sum.request(site)};
}

Refetch Rounds::refetch() {
  const std::lock_guard lock(mutex_);
  if (!round_ || !round_->sum) return {};
  detail::SumServer& sum = *round_->sum;
  try {
    sum.advance();
  } catch (const Error& error) {
    round_->sum_failure = error.what();
    return {};
  }
  if (sum.phase() == detail::SumPhase::done) return {};
  return {sum.asked(), sum.phase() != detail::SumPhase::mask};
}

// The promise is fulfilled last, since the thread that waits for it may start the next round at
// once.
bool Rounds::finish(Dropouts dropped) {
  const std::lock_guard lock(mutex_);
  phase_ = Phase::idle;  // A cancel is too late for this round, and not meant for the next.
  if (evaluation_) {
    EvaluationState evaluation = *std::exchange(evaluation_, {});
    evaluation.result.all = weft::combine(evaluation.result.sites);
    evaluation.result.dropped = std::move(dropped);
    evaluation.promise.set_value(std::move(evaluation.result));
    return true;
  }

  RoundState round_state = std::exchange(round_, {}).value();
  RoundResult& result = round_state.result;
  result.dropped = std::move(dropped);
  std::ranges::move(members_.absent(), std::back_inserter(result.dropped));
  advanced(1);
  const monitoring::JobMetricsScope own_series(job_metrics_.get());
  const detail::WarningScope own_warnings(warnings_);
  try {
    complete(round_state);
  } catch (const std::exception& error) {
    aggregation_.abandon();
    ++failures_;
    record_failure(result);
    post_outcomes(result);
    round_state.promise.set_exception(std::make_exception_ptr(
        RoundError(fmt::format("round {} {}", result.round, error.what()), result.dropped)));
    return true;
  }
  post_outcomes(result);
  round_state.promise.set_value(std::move(result));
  return true;
}

void Rounds::cancelled() {
  const std::lock_guard lock(mutex_);
  phase_ = Phase::idle;
  const auto error = [](const std::string& what) {
    return std::make_exception_ptr(RoundError(what + " was cancelled", {}));
  };
  if (auto evaluation = std::exchange(evaluation_, {}))
    evaluation->promise.set_exception(error("the evaluation"));
  if (auto round_state = std::exchange(round_, {})) {
    aggregation_.abandon();
    round_state->promise.set_exception(error(fmt::format("round {}", round_state->result.round)));
  }
}

void Rounds::add_sum(RoundState& round_state) {
  RoundResult& result = round_state.result;
  if (!round_state.sum_failure.empty()) {
    throw Error(fmt::format("gave no sum: {}{}{}", round_state.sum_failure,
                            result.dropped.empty() ? "" : ": ", describe(result.dropped)));
  }
  try {
    const detail::SummedUpdate mean = detail::from_words(
        round_state.sum->sum(), aggregation_.shared(), method_.secure_aggregation->range);
    aggregation_.add({.site = "the secure sum", .rows = mean.rows}, mean.weights);
    result.samples = mean.samples;
    result.clipped = mean.clipped;
    round_state.loss_weight = mean.loss_weight;
    round_state.loss_sum = mean.loss * round_state.loss_weight;
  } catch (const Error& error) {
    throw Error(fmt::format("gave no sum: {}", error.what()));
  }
  for (const std::string& site : round_state.sum->summed()) round_state.bases[site] = result.round;
  // A site that dropped out after it sent its update is still in the sum.
  std::erase_if(result.dropped,
                [&](const auto& one) { return round_state.bases.contains(one.site); });
}

void Rounds::complete(RoundState& round_state) {
  RoundResult& result = round_state.result;
  if (round_state.sum && round_state.living >= quorum_) add_sum(round_state);
  const std::int64_t count =
      round_state.living < quorum_ ? round_state.living : std::ssize(round_state.bases);
  if (count == 0) throw Error("has no site left: " + describe(result.dropped));
  if (count < quorum_) {
    throw Error(
        fmt::format("needs {} sites, and has {}: {}", quorum_, count, describe(result.dropped)));
  }
  double change = 0;
  try {
    change = aggregation_.finish();
  } catch (const std::exception& error) {
    throw Error(fmt::format("gave no model: {}: {}", strategy_->name(), error.what()));
  }
  ++rounds_;
  failures_ = 0;
  if (round_state.lost_controls) {
    // The sum of the sites' control variates still includes the lost ones, and would bias every
    // later round.
    aggregation_.forget_state();
    controls_after_ = rounds_;
    detail::log(LogLevel::warning,
                fmt::format("{} has lost its control variates, so all sites start theirs afresh",
                            *round_state.lost_controls));
  }
  for (const auto& [site, round] : round_state.bases) {
    members_.counted(site, round);
    result.sites.push_back(site);
    if (identity_.take_change(site)) result.changed_data.push_back(site);
  }
  result.weights = aggregation_.model().weights();
  if (method_.privacy) {
    result.epsilon = epsilon_ = std::max(epsilon_, round_state.epsilon);
  } else if (round_state.loss_weight > 0) {
    result.train_loss = round_state.loss_sum / round_state.loss_weight;
  }
  result.seconds = seconds(Clock::now() - round_state.started);
  record_round(result, change);
}

void Rounds::post_outcomes(const RoundResult& result) {
  status_->post([&](JobStatus& status) {
    if (!result.sites.empty()) status.loss = result.train_loss;
    const std::string round = fmt::format("round {}", result.round);
    for (const std::string& site : result.sites) status.outcomes[site] = "took part in " + round;
    for (const auto& [site, reason, cause] : result.dropped) {
      status.outcomes[site] = fmt::format("left out of {}: {}", round, reason);
    }
  });
}

void Rounds::ended(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  ended_ = reason;
  phase_ = Phase::idle;
  running_.set(0);
  if (!installed_) break_promise(opening_, reason);
  if (auto evaluation = std::exchange(evaluation_, {})) {
    break_promise(evaluation->promise, "the evaluation was stopped: " + reason);
  }
  if (auto round_state = std::exchange(round_, {})) {
    aggregation_.abandon();
    break_promise(round_state->promise,
                  fmt::format("round {} was stopped: {}", rounds_ + 1, reason));
  }
}

void Rounds::require_idle() const {
  if (ended_) throw Error(*ended_);
  if (evaluation_) throw Error("an evaluation is still running");
  if (round_) throw Error(fmt::format("round {} is still running", rounds_ + 1));
}

}  // namespace weft::actors
