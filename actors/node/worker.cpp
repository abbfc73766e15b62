#include "actors/node/worker.hpp"

#include <fmt/core.h>

#include <cmath>
#include <exception>
#include <fstream>
#include <utility>
#include <weft/model_info.hpp>

#include "actors/core/actor_ids.hpp"
#include "actors/node/jobs/job_data.hpp"
#include "actors/node/remote_ops/run_remote_ops.hpp"
#include "monitoring/instruments.hpp"
#include "runtime/base/digest.hpp"
#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/plan/frozen_weights.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/privacy/crypto.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/feed.hpp"
#include "runtime/train/metrics.hpp"
#include "runtime/train/planned_memory.hpp"

namespace weft::actors {
namespace {

using monitoring::Metric;

constexpr Duration progress_interval{250};

void throw_if_stopped(const Attachments& attachments) {
  if (attachments.stop.stop_requested()) throw Error("the work was stopped");
}

/// A random key that never leaves the site, made when it is first needed.
std::string digest_key(const std::filesystem::path& state_dir) {
  const std::filesystem::path file = state_dir / "digest.key";
  std::string key(crypto::key_bytes, '\0');
  if (std::ifstream(file, std::ios::binary).read(key.data(), std::ssize(key))) return key;
  key = crypto::random_key();
  try {
    detail::make_private_folder(state_dir);
    detail::replace_file(file, {std::as_bytes(std::span(key))}, detail::Readers::owner);
  } catch (const std::exception& error) {
    detail::log(LogLevel::error, error.what());
    throw Error("it cannot write to its state_dir; its log has the cause");
  }
  return key;
}

void check_held_rows(const TrainingConfig& config, const RowSource& held) {
  const detail::Untracked untracked;
  detail::Feed(config.model, config.loss, held.stored()).try_lengths();
}

}  // namespace

Worker::Worker(const SiteConfig& site)
    : node_(site.name),
      device_(site.device),
      backend_(kernels::open_backend(site.device)),
      compressors_(site.compressors),
      state_dir_(site.state_dir),
      site_states_(site.state_dir),
      frozen_weights_(site.state_dir, site.limits.frozen_cache_bytes) {
  for (const auto& [name, dataset] : site.datasets) {
    if (dataset.privacy) ledgers_.try_emplace(name, site.state_dir, name, *dataset.privacy);
    if (dataset.secure_aggregation) only_in_sums_.insert(name);
  }
  record_spending();
}

void Worker::receive(Envelope envelope, Outbox& out) {
  if (envelope.conversation < first_stream) {
    work_on_job(envelope, out);
  } else if (envelope.as<Forget>() != nullptr) {
    stream_backends_.erase(envelope.conversation);
  } else {
    out.post(front_actor, envelope.conversation, work_on_stream(envelope));
  }
}

Computed Worker::work_on_stream(Envelope& envelope) {
  const std::string place = place_name(node_, device_);
  try {
    auto& backend = stream_backends_[envelope.conversation];
    if (!backend) backend = kernels::open_backend(device_);
    return run_remote_ops(envelope, *backend, place);
  } catch (const std::exception& error) {
    return {{}, detail::make_fault(fmt::format("{} (on {})", error.what(), place))};
  }
}

void Worker::work_on_job(Envelope& envelope, Outbox& out) {
  const Conversation job = envelope.conversation;
  std::uint64_t run = 0;
  try {
    if (auto* config = envelope.as<Install>()) {
      gather_weights(job, std::move(*config), nullptr, envelope.attachments, out);
    } else if (const auto* sent = envelope.as<FrozenWeights>()) {
      auto waiting = awaiting_weights_.extract(job);
      if (waiting)
        gather_weights(job, std::move(waiting.mapped()), sent, envelope.attachments, out);
    } else if (auto* request = envelope.as<Run>()) {
      run = request->run;
      throw_if_stopped(envelope.attachments);
      if (request->evaluate) return evaluate(job, *request, envelope.attachments, out);
      train(job, std::move(*request), envelope.attachments, out);
    } else if (const auto* survey = envelope.as<Survey>()) {
      throw_if_stopped(envelope.attachments);
      out.post(front_actor, job, summarize(*survey, envelope.attachments));
    } else if (envelope.as<Forget>() != nullptr) {
      jobs_.erase(job);
      awaiting_weights_.erase(job);
      backend_->trim();
    } else if (const auto* unreadable = envelope.as<Unreadable>()) {
      throw Error(unreadable->reason);
    }
  } catch (const std::exception& error) {
    out.post(front_actor, job, Refusal{run, error.what()});
  }
}

void Worker::gather_weights(Conversation job, Install request, const FrozenWeights* sent,
                            const Attachments& attachments, Outbox& out) {
  throw_if_stopped(attachments);
  detail::PlanData model = request.config.model.data();
  if (sent != nullptr) {
    frozen_weights_.add(attachments.weights_owner, model, sent->values);
  } else {
    frozen_weights_.fill(attachments.weights_owner, model);
  }
  const MissingWeights missing{detail::FrozenWeightCache::missing(model)};
  request.config.model = Plan(std::make_shared<const detail::PlanData>(std::move(model)));
  if (missing.positions.empty()) return install(job, std::move(request), attachments, out);
  out.post(front_actor, job, missing);
  awaiting_weights_.emplace(job, std::move(request));
}

void Worker::install(Conversation job, Install request, const Attachments& attachments,
                     Outbox& out) {
  data::Split rows = rows_of(request, attachments);
  if (request.evaluation_only) {
    return install_evaluation(job, std::move(request), std::move(rows), attachments, out);
  }
  // So that the site's own model.plan can read raw data.
  ModelInfo info;
  if (!request.preparation.empty()) info.preparation = data::read_preparation(request.preparation);
  request.config.model =
      with_info(detail::with_frozen_digests(request.config.model), std::move(info));
  const auto ledger = ledgers_.find(request.config.dataset);
  auto work = std::make_unique<detail::SiteJob>(
      node_, request.config, request.method, backend_, compressors_, site_states_,
      ledger == ledgers_.end() ? std::nullopt : std::optional(ledger->second));
  work->check(rows.training);
  if (attachments.test_dataset) check_held_rows(request.config, rows.held.value());
  auto gpu_charge = charge_gpu(*work, rows, attachments);
  std::string digest = digest_of(rows, request, attachments);
  const Installed answer{request.method.keeps_optimizer_state};
  jobs_.emplace(job,
                RunningJob{std::move(work), std::move(rows), std::move(request),
                           attachments.data_version, std::move(digest), std::move(gpu_charge)});
  out.post(front_actor, job, answer);
}

void Worker::install_evaluation(Conversation job, Install request, data::Split rows,
                                const Attachments& attachments, Outbox& out) {
  check_held_rows(request.config, rows.held.value());
  RunningJob running{.rows = std::move(rows), .terms = std::move(request)};
  if (device_ != cpu()) {
    running.gpu_charge = attachments.hold_on_gpu(static_cast<double>(
        detail::planned_gpu_bytes(running.terms.config, *backend_, *running.rows.held)));
  }
  jobs_.emplace(job, std::move(running));
  out.post(front_actor, job, Installed{});
}

std::shared_ptr<const void> Worker::charge_gpu(const detail::SiteJob& work, const data::Split& rows,
                                               const Attachments& attachments) const {
  if (device_ == cpu()) return nullptr;
  return attachments.hold_on_gpu(static_cast<double>(work.gpu_bytes(rows.training, rows.held)));
}

// A short digest by which a driver can tell that the rows have changed. It is keyed or withheld
// where needed, since a plain digest would let the driver test a guess of the rows.
std::string Worker::digest_of(const data::Split& rows, const Install& terms,
                              const Attachments& attachments) const {
  constexpr std::size_t digits = 8;
  if (terms.method.privacy || rows.digest.empty()) return "";
  std::string text = rows.digest;
  if (attachments.min_statistic_rows > 1 && !state_dir_.empty()) {
    text = crypto::derive(digest_key(state_dir_), text);
  } else if (rows.training.size() < attachments.min_statistic_rows) {
    return "";
  }
  return detail::sha256_hex(std::as_bytes(std::span(text))).substr(0, digits);
}

void Worker::refresh(RunningJob& job, const Attachments& attachments) const {
  data::Split rows = rows_of(job.terms, attachments);
  if (job.terms.method.privacy && rows.training.size() != job.rows.training.size()) {
    throw Error("its number of rows has changed, on which the epsilon of a private job rests");
  }
  job.work->check(rows.training);
  job.gpu_charge.reset();
  job.gpu_charge = charge_gpu(*job.work, rows, attachments);
  job.digest = digest_of(rows, job.terms, attachments);
  job.rows = std::move(rows);
  job.data_version = attachments.data_version;
}

void Worker::record_spending() const {
  for (const auto& [dataset, ledger] : ledgers_) {
    series(Metric::budget_epsilon, dataset).set(ledger.budget().epsilon);
    try {
      series(Metric::spent_epsilon, dataset).set(ledger.spent());
    } catch (const Error&) {
      series(Metric::spent_epsilon, dataset).set(NAN);  // A job will be refused, with the cause.
    }
  }
}

void Worker::train(Conversation job, Run request, const Attachments& attachments, Outbox& out) {
  if (jobs_.at(job).data_version != attachments.data_version) refresh(jobs_.at(job), attachments);
  // Under differential privacy, a step's duration would reveal the size of its batch.
  const bool is_timed = !jobs_.at(job).terms.method.privacy;
  monitoring::Series& durations = series(Metric::step_duration);
  const Time began = out.now();
  Time stepped = began;
  Time reported = began;
  const auto time_step = [&] {
    const Time before = std::exchange(stepped, out.now());
    if (is_timed) durations.add(seconds(stepped - before));
  };
  const auto after_step = [&](std::int64_t queued, std::int64_t total) {
    if (queued == 1 && !is_timed) record_spending();
    throw_if_stopped(attachments);
    // When a step has been queued on a GPU, the one before it has ended.
    std::int64_t done = device_ == cpu() ? queued : queued - 1;
    if (done > 0) time_step();
    if (done < total && queued == total) {
      backend_->synchronize();
      time_step();
      done = total;
    }
    if (stepped < reported + progress_interval) return;
    reported = stepped;
    out.post(front_actor, job,
             Progress{request.run, static_cast<double>(done) / static_cast<double>(total)});
  };
  const RowSource& rows = jobs_.at(job).rows.training;
  detail::TrainingResult result = jobs_.at(job).work->run(
      rows, std::move(request.weights), request.state_version,
      {.round = request.round,
       .progress = after_step,
       .minimum = {attachments.min_statistic_rows, jobs_.at(job).rows.training_groups}});
  out.post(front_actor, job,
           Outcome{request.run,
                   std::move(result.weights),
                   rows.size(),
                   result.samples,
                   result.loss,
                   {},
                   result.rate_sum,
                   result.epsilon,
                   {},
                   is_timed ? seconds(out.now() - began) : 0,
                   result.lost_controls,
                   result.loss_weight,
                   jobs_.at(job).digest});
}

void Worker::evaluate(Conversation job, const Run& request, const Attachments& attachments,
                      Outbox& out) {
  const auto& [work, rows, terms, data_version, digest, gpu_charge] = jobs_.at(job);
  if (!rows.held || rows.held->size() == 0) throw Error("it holds out no row");
  if (!work && digest_of_weights(request.weights) != terms.evaluation_only.value().weights) {
    throw Error("these are not the weights whose evaluation was approved");
  }
  const TrainingConfig& config = terms.config;
  const Plan model = work ? work->model(request.weights, request.state_version)
                          : detail::with_trained_values(config.model, request.weights);
  const RowSource& held = *rows.held;
  const RowSource stoppable(
      held.size(),
      [&](const auto& numbers, auto key) {
        throw_if_stopped(attachments);
        return held.take(numbers, key);
      },
      held.shapes());
  // Even counts that are all large reveal which labels this site has.
  const bool hides_classes =
      terms.method.secure_aggregation || only_in_sums_.contains(config.dataset);
  const detail::MinRows minimum{attachments.min_statistic_rows, rows.held_groups,
                                hides_classes || attachments.min_rows > 1};
  Evaluation evaluation = detail::evaluate_at_least(minimum, model, config.loss, stoppable,
                                                    *request.evaluate, *backend_);
  if (hides_classes) {
    evaluation.scores.clear();
    evaluation.confidence = {};
  }
  evaluation.on_test_split = has_test_split(attachments);
  out.post(front_actor, job,
           Outcome{.run = request.run, .evaluation = std::move(evaluation), .data_digest = digest});
}

}  // namespace weft::actors
