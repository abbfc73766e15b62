#include "actors/node/jobs/installed_jobs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "actors/core/actor_ids.hpp"
#include "actors/node/policy/admission.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

/// How often the site looks for the owner's decision on a request that it holds.
constexpr Duration decision_interval{200};

/// The dataset's rows as attachments for the worker. Throws if the job expects raw data and the
/// dataset is arrays, or the reverse.
Attachments attach_rows(const PublishedDataset& dataset, const std::string& name, bool as_raw) {
  Attachments attachments{.min_rows = dataset.min_rows.value_or(1)};
  const auto* raw = std::get_if<RawData>(&dataset.rows);
  if (raw != nullptr && as_raw) {
    attachments.raw = *raw;
  } else if (raw != nullptr) {
    throw Error(
        fmt::format("\"{}\" is raw data, and the job does not say how to prepare it", name));
  } else if (as_raw) {
    throw Error(fmt::format("\"{}\" is arrays, and the job prepares raw data", name));
  } else if (const auto* arrays = std::get_if<Dataset>(&dataset.rows)) {
    attachments.dataset = *arrays;
  } else {
    attachments.dataset = std::get<RowSource>(dataset.rows);
  }
  return attachments;
}

void attach_test_split(const PublishedDataset::Rows& test, Attachments& attachments) {
  if (const auto* raw = std::get_if<RawData>(&test)) {
    attachments.test_raw = *raw;
  } else if (const auto* arrays = std::get_if<Dataset>(&test)) {
    attachments.test_dataset = *arrays;
  } else {
    attachments.test_dataset = std::get<RowSource>(test);
  }
}

/// Removes data values from an error message. The only value that a kernel quotes is an
/// out-of-range index, which may come from a private row.
std::string without_values(std::string reason) {
  constexpr std::string_view before = "index ";
  for (auto at = reason.find(before); at != std::string::npos; at = reason.find(before, at + 1)) {
    const std::size_t first = at + before.size();
    const std::size_t end = std::min(reason.find_first_not_of("-0123456789", first), reason.size());
    if (end > first) reason.replace(first, end - first, "(withheld)");
  }
  return reason;
}

/// A message's size in bytes: its tensors plus its encoded fields.
std::uint64_t size_of(const Message& message) {
  const Packet packet = pack(0, message);
  return packet.bytes.size() + bytes_of(packet.arrays);
}

}  // namespace

InstalledJobs::InstalledJobs(NodeContext& node_context, std::shared_ptr<NodeCounters> counters,
                             std::shared_ptr<const detail::Signer> signer)
    : node_context_(node_context),
      worker_(worker_of(node_context.catalog().device())),
      counters_(std::move(counters)),
      signer_(std::move(signer)) {
  series(monitoring::Metric::trained_samples);
}

bool InstalledJobs::from_driver(Envelope& envelope, Outbox& out) {
  std::uint64_t run = 0;
  try {
    if (const auto* config = envelope.as<Install>()) {
      open(envelope, *config, config->config.dataset, out);
    } else if (const auto* survey = envelope.as<Survey>()) {
      open(envelope, *survey, survey->dataset, out);
    } else if (envelope.as<FrozenWeights>() != nullptr) {
      pass_on_weights(envelope, out);
    } else if (const auto* request = envelope.as<Run>()) {
      run = request->run;
      start(envelope, *request, out);
    } else if (const auto* fetch = envelope.as<Fetch>()) {
      run = fetch->run;
      answer_fetch(envelope, *fetch, out);
    } else if (envelope.as<Cancel>() != nullptr) {
      if (const auto id = find(envelope); id && !jobs_.at(*id).held) cancel(jobs_.at(*id));
    } else if (envelope.as<Forget>() != nullptr) {
      if (const auto id = find(envelope)) end(*id, out);
    } else {
      return false;
    }
  } catch (const Error& error) {
    out.send(envelope.from, envelope.conversation, Refusal{run, error.what()});
  }
  return true;
}

bool InstalledJobs::from_worker(Envelope& envelope, Outbox& out) {
  const bool ready = envelope.as<Installed>() != nullptr;
  const bool surveyed = envelope.as<Surveyed>() != nullptr;
  const bool lacks_weights = envelope.as<MissingWeights>() != nullptr;
  const auto* progress = envelope.as<Progress>();
  auto* outcome = envelope.as<Outcome>();
  const auto* refusal = envelope.as<Refusal>();
  if (!ready && !surveyed && !lacks_weights && progress == nullptr && outcome == nullptr &&
      refusal == nullptr) {
    return false;
  }

  if (outcome != nullptr) {
    counters_->samples += static_cast<std::uint64_t>(outcome->samples);
    series(monitoring::Metric::trained_samples).add(static_cast<double>(outcome->samples));
  }
  // A message about a job that has ended, or about a run that was replaced, is dropped.
  const auto found = jobs_.find(envelope.conversation);
  if (found == jobs_.end()) return true;
  InstalledJob& job = found->second;
  const auto tell = [&](const Message& message) {
    out.send(job.driver, job.conversation, message);
  };

  if (ready) {
    job.installed = true;
    job.deadline = never;
    tell(envelope.message);
  } else if (lacks_weights) {
    job.awaits_weights = true;
    tell(envelope.message);
  } else if (surveyed) {
    try {
      send_audited(job, "statistics", envelope.message, out);
    } catch (const Error& error) {
      tell(Refusal{0, error.what()});
    }
    end(found->first, out);
  } else if (progress != nullptr && progress->run == job.run) {
    tell(envelope.message);
  } else if (outcome != nullptr && outcome->run == job.run) {
    job.update = std::move(*outcome);
    job.deadline = never;
    tell(Trained{std::exchange(job.run, 0), job.update->seconds});
  } else if (refusal != nullptr && refusal->run == job.run) {
    fail(found->first, refusal->reason, out);
  }
  return true;
}

void InstalledJobs::release(Peer driver, Outbox& out) {
  // end() erases the driver's entry along with its last job.
  while (by_driver_.contains(driver)) end(by_driver_.at(driver).begin()->second, out);
}

void InstalledJobs::stop() {
  for (auto& [id, job] : jobs_) cancel(job);
}

void InstalledJobs::expire(Outbox& out) {
  next_deadline_ = never;
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto& [id, job] = *next++;
    if (job.deadline > out.now()) {
      next_deadline_ = std::min(next_deadline_, job.deadline);
    } else if (job.held) {
      reconsider(id, out);
    } else {
      fail(id,
           fmt::format("the work took over the node's limit of {} s",
                       node_context_.limits().run_seconds),
           out);
    }
  }
}

template <class Request>
void InstalledJobs::open(const Envelope& envelope, const Request& request,
                         const std::string& dataset, Outbox& out) {
  if (find(envelope)) throw Error("the conversation has a job already");
  const auto held = by_driver_.find(envelope.from);
  if (held != by_driver_.end() && held->second.size() >= max_per_driver) {
    throw Error(fmt::format("a driver may have at most {} jobs on a node", max_per_driver));
  }

  InstalledJob job{envelope.from, envelope.conversation, dataset};
  const bool is_admitted = admit_to_rows(job, request);
  if constexpr (std::same_as<Request, Install>) {
    job.terms = request;
    if (const auto& secure = request.method.secure_aggregation) {
      job.masking.emplace(node_context_.node(), secure->threshold, signer_);
    }
  }

  const JobId id = next_id_++;
  if (is_admitted) {
    prepare(id, job, envelope.message, out);
  } else {
    job.held = envelope.message;
    set_deadline(job, out.now() + decision_interval);
    out.send(job.driver, job.conversation, AwaitingApproval{job.consent->id()});
  }
  by_driver_[job.driver][job.conversation] = id;
  jobs_.emplace(id, std::move(job));
  counters_->jobs = jobs_.size();
}

template <class Request>
bool InstalledJobs::admit_to_rows(InstalledJob& job, const Request& request) {
  const Identity& driver = node_context_.identity(job.driver);
  Event event{"admitted", std::same_as<Request, Survey> ? "survey" : "job", {job.dataset}};
  std::optional<JobRequest> job_request;
  Attachments attachments;
  try {
    const PublishedDataset& rows = node_context_.catalog().dataset(job.dataset, driver.name);
    event.fingerprint = job.fingerprint = job_request.emplace(request).proposal.fingerprint;
    attachments = attach_rows(rows, job.dataset, job_request->recipe.has_value());
    if (const auto* test = job_request->test_split(rows)) attach_test_split(*test, attachments);
    attachments.min_statistic_rows =
        rows.min_rows.value_or(driver.in_process ? 1 : PublishedDataset::default_min_rows);
    attachments.data_version = node_context_.catalog().data_version(job.dataset);
    if (!driver.in_process) {
      attachments.weights_owner = (driver.authenticated ? "proven " : "claimed ") + driver.name;
    }
    attachments.hold_on_gpu =
        std::bind_front(&Quota::hold_on_gpu, node_context_.quota(job.driver).shared_from_this());
    const double bytes =
        admit(*job_request, rows, driver.name, node_context_.limits(),
              !node_context_.catalog().state_dir().empty(), node_context_.catalog().device());
    Consent consent(*job_request, job.dataset, rows, driver, node_context_.catalog().state_dir());
    job.charge.reset();
    job.charge = node_context_.quota(job.driver).hold(bytes, "the " + event.what);
    job.hides_values = rows.release != Release::anything;
    job.consent = std::move(consent);
    if (job.consent->needs_decision()) {
      event.event = "requested";
      event.request = job.consent->id();
      job.consent->ask(*job_request, rows);
    }
  } catch (const Error& error) {
    event.reason = error.what();
    if (dynamic_cast<const Unapproved*>(&error) == nullptr) {
      node_context_.refused(job.driver, event);
    } else {
      node_context_.refused(job.driver, event, &job_request->proposal, job_request->plans());
    }
    throw;
  }
  node_context_.record(job.driver, event);
  if (event.request.empty()) {
    job.rows = std::move(attachments);
    return true;
  }
  node_context_.announce_request(job.driver, job.dataset, event.request);
  return false;
}

void InstalledJobs::prepare(JobId id, InstalledJob& job, const Message& request, Outbox& out) {
  start_clock(job, out.now());
  out.post(worker_, id, request, job.attachments(job.charge));
}

void InstalledJobs::reconsider(JobId id, Outbox& out) {
  InstalledJob& job = jobs_.at(id);
  try {
    const Message& request = job.held.value();
    const auto admit_again = [&] {
      require_consent(job);
      const auto* survey = std::get_if<Survey>(&request);
      return survey != nullptr ? admit_to_rows(job, *survey)
                               : admit_to_rows(job, std::get<Install>(request));
    };
    if (job.consent.value().is_pending()) return set_deadline(job, out.now() + decision_interval);
    // Rows that were replaced meanwhile may have other columns, which need another approval.
    if (!admit_again()) {
      set_deadline(job, out.now() + decision_interval);
      return out.send(job.driver, job.conversation, AwaitingApproval{job.consent->id()});
    }
    out.send(job.driver, job.conversation, AwaitingApproval{});
    prepare(id, job, request, out);
    job.held.reset();
  } catch (const Error& error) {
    out.send(job.driver, job.conversation, Refusal{0, error.what()});
    end(id, out);
  }
}

void InstalledJobs::require_consent(const InstalledJob& job) {
  try {
    job.consent.value().require();
  } catch (const Error& error) {
    node_context_.refused(job.driver, {.what = "job",
                                       .datasets = {job.dataset},
                                       .fingerprint = job.fingerprint,
                                       .round = job.round,
                                       .reason = error.what(),
                                       .request = job.consent->id()});
    throw;
  }
}

Attachments InstalledJobs::InstalledJob::attachments(Charge cost) const {
  Attachments result = rows;
  result.stop = stop.get_token();
  result.charge = std::move(cost);
  return result;
}

void InstalledJobs::pass_on_weights(const Envelope& envelope, Outbox& out) {
  const auto id = find(envelope);
  if (!id || !std::exchange(jobs_.at(*id).awaits_weights, false)) {
    throw Error("no frozen weights were asked for in this conversation");
  }
  // The job's charge covers the weights, and the link's covers a message of any other size.
  out.post(worker_, *id, envelope.message, jobs_.at(*id).attachments(envelope.attachments.charge));
}

void InstalledJobs::start(const Envelope& envelope, const Run& request, Outbox& out) {
  const JobId id = installed(envelope);
  InstalledJob& job = jobs_.at(id);
  cancel(job);
  if (const auto& only = job.terms.value().evaluation_only;
      only && request.evaluate != only->task) {
    const std::string reason = "the job is approved for one evaluation, and for no other work";
    node_context_.refused(job.driver, {.what = request.evaluate ? "evaluation" : "round",
                                       .datasets = {job.dataset},
                                       .fingerprint = job.fingerprint,
                                       .reason = reason});
    throw Error(reason);
  }
  // Pick up replaced rows only for training: an evaluation must use the rows that its round held
  // out.
  if (!request.evaluate &&
      job.rows.data_version != node_context_.catalog().data_version(job.dataset)) {
    admit_to_rows(job, job.terms.value());
  }
  require_consent(job);
  // Charge each run to the quota, since replaced runs still wait in the worker's mailbox.
  Charge charge = node_context_.quota(job.driver).queue(size_of(envelope.message));
  job.round = request.round.number;
  node_context_.record(job.driver, {.event = "ran",
                                    .what = request.evaluate ? "evaluation" : "round",
                                    .datasets = {job.dataset},
                                    .fingerprint = job.fingerprint,
                                    .round = job.round});
  job.run = request.run;
  if (job.masking) job.masking->begin(sum_context(job.fingerprint, job.dataset, request));
  start_clock(job, out.now());
  out.post(worker_, id, envelope.message, job.attachments(std::move(charge)));
}

void InstalledJobs::answer_fetch(const Envelope& envelope, const Fetch& request, Outbox& out) {
  InstalledJob& job = jobs_.at(installed(envelope));
  if (!job.update || job.update->run != request.run) {
    throw Error(fmt::format("no update is kept for run {}", request.run));
  }
  if (job.masking && !job.update->evaluation) {
    const Outcome part = job.masking->answer(request, *job.update);
    return send_audited(job, part.weights.empty() ? "secure sum" : "masked update", part, out);
  }
  send_audited(job, job.update->evaluation ? "evaluation" : "update", *job.update, out);
  job.update.reset();
}

void InstalledJobs::send_audited(const InstalledJob& job, const std::string& what,
                                 const Message& message, Outbox& out) {
  require_consent(job);
  node_context_.record(job.driver, {.event = "sent",
                                    .what = what,
                                    .datasets = {job.dataset},
                                    .fingerprint = job.fingerprint,
                                    .round = job.round,
                                    .to = node_context_.identity(job.driver).name,
                                    .bytes = size_of(message)});
  out.send(job.driver, job.conversation, message);
}

void InstalledJobs::fail(JobId id, const std::string& reason, Outbox& out) {
  InstalledJob& job = jobs_.at(id);
  const std::string told = job.hides_values ? without_values(reason) : reason;
  if (told != reason) {
    detail::log(LogLevel::warning, fmt::format("{}: {}", node_context_.node(), reason));
  }
  node_context_.refused(job.driver, {.what = job.installed ? "run" : "preparation",
                                     .datasets = {job.dataset},
                                     .fingerprint = job.fingerprint,
                                     .round = job.round,
                                     .reason = told});
  out.send(job.driver, job.conversation, Refusal{job.run, told});
  job.installed ? cancel(job) : end(id, out);
}

void InstalledJobs::set_deadline(InstalledJob& job, Time deadline) {
  job.deadline = deadline;
  next_deadline_ = std::min(next_deadline_, deadline);
}

void InstalledJobs::start_clock(InstalledJob& job, Time now) {
  const std::chrono::duration<double> limit(node_context_.limits().run_seconds);
  set_deadline(job, now + std::chrono::ceil<Duration>(limit));
}

void InstalledJobs::end(JobId id, Outbox& out) {
  const auto entry = jobs_.extract(id);
  InstalledJob& job = entry.mapped();
  cancel(job);
  out.post(worker_, id, Forget{});
  auto& held = by_driver_.at(job.driver);
  held.erase(job.conversation);
  if (held.empty()) by_driver_.erase(job.driver);
  counters_->jobs = jobs_.size();
}

void InstalledJobs::cancel(InstalledJob& job) {
  std::exchange(job.stop, {}).request_stop();
  job.run = 0;
  job.deadline = never;
  job.update.reset();
}

std::optional<InstalledJobs::JobId> InstalledJobs::find(const Envelope& envelope) const {
  const auto held = by_driver_.find(envelope.from);
  if (held == by_driver_.end()) return {};
  const auto id = held->second.find(envelope.conversation);
  if (id == held->second.end()) return {};
  return id->second;
}

InstalledJobs::JobId InstalledJobs::installed(const Envelope& envelope) const {
  const auto id = find(envelope);
  if (!id || !jobs_.at(*id).installed) throw Error("no job is installed in this conversation");
  return *id;
}

}  // namespace weft::actors
