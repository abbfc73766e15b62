#include "actors/coordinator/scheduler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <exception>

#include "runtime/base/text.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::actors {
namespace {

constexpr Duration check_interval{250};

}  // namespace

std::string describe(const Dropouts& dropped) {
  const std::size_t shown = std::min<std::size_t>(dropped.size(), 100);
  std::string text;
  for (std::size_t i = 0; i < shown; ++i) {
    text += fmt::format("{}{}: {}", i == 0 ? "" : "; ", dropped[i].site, dropped[i].reason);
  }
  if (shown < dropped.size()) text += fmt::format("; and {} more", dropped.size() - shown);
  return text;
}

Scheduler::Scheduler(Conversation conversation, const std::map<std::string, Peer>& sites,
                     Duration timeout, std::shared_ptr<SchedulerClient> client, ApprovalWait wait)
    : conversation_(conversation),
      timeout_(timeout),
      client_(std::move(client)),
      wait_(std::move(wait)) {
  for (const auto& [name, peer] : sites) index_[peer] = &(sites_[name] = {name, peer});
}

void Scheduler::receive(Envelope envelope, Outbox& out) {
  if (phase_ == Phase::ended) return;
  try {
    if (envelope.from == itself) {
      from_driver(envelope, out);
    } else if (const auto site = index_.find(envelope.from); site != index_.end()) {
      from_site(*site->second, envelope, out);
    }
    advance(out);
  } catch (const std::exception& error) {
    end(error.what(), out);
  }
}

void Scheduler::tick(Outbox& out) {
  try {
    while (!deadlines_.empty() && deadlines_.begin()->first <= out.now()) {
      SiteRun& site = *deadlines_.begin()->second;
      fail(site, Cause::late,
           awaiting_.contains(site.name)
               ? unapproved(site).reason +
                     " (the job's patience is over, but the request stays: "
                     "run the job again once it is approved)"
               : fmt::format("it did not answer within {} s", seconds(site.patience)),
           out);
    }
    if (next_check_ <= out.now()) check_awaiting(out);
    advance(out);
  } catch (const std::exception& error) {
    end(error.what(), out);
  }
}

Time Scheduler::next_deadline() const {
  return deadlines_.empty() ? next_check_ : std::min(next_check_, deadlines_.begin()->first);
}

void Scheduler::stop(const std::string& reason, Outbox& out) {
  end(reason, out);
}

void Scheduler::from_driver(Envelope& envelope, Outbox& out) {
  if (envelope.as<Install>() != nullptr || envelope.as<Survey>() != nullptr) {
    open(std::move(envelope.message), out);
  } else if (auto* request = envelope.as<Run>()) {
    pending_ = std::move(*request);
  } else if (const auto* lost = envelope.as<PeerLost>()) {
    const auto found = index_.find(lost->peer);
    if (found == index_.end()) return;
    SiteRun& site = *found->second;
    site.lost = fmt::format("{}: {}", lost_words, lost->reason);
    if (phase_ == Phase::opening && awaiting_.contains(site.name)) return;
    set_awaiting(site, "");
    fail(site, Cause::lost, *site.lost, out);
  } else if (const auto* unreadable = envelope.as<Unreadable>()) {
    throw Error(unreadable->reason);
  }
}

void Scheduler::from_site(SiteRun& site, Envelope& envelope, Outbox& out) {
  // A message that matches no case below answers an abandoned request, and is ignored.
  if (const auto* refusal = envelope.as<Refusal>()) {
    if (refusal->run != 0 && refusal->run != site.run) return;
    if (site.job_state == JobState::offered && refusal->run == 0)
      site.job_state = JobState::not_sent;
    set_awaiting(site, "");
    fail(site, Cause::refused, detail::printable(refusal->reason), out);
  } else if (const auto* unreadable = envelope.as<Unreadable>()) {
    fail(site, Cause::unfit, "its answer is unreadable: " + detail::printable(unreadable->reason),
         out);
  } else if (const auto* awaiting = envelope.as<AwaitingApproval>()) {
    if (site.job_state == JobState::offered) await_approval(site, awaiting->request, out);
  } else if (const auto* missing = envelope.as<MissingWeights>()) {
    if (site.job_state == JobState::offered) send_weights(site, *missing, out);
  } else if (const auto* installed = envelope.as<Installed>()) {
    if (site.job_state == JobState::offered) note_installed(site, *installed, out);
  } else if (site.stage == Stage::installing) {
    if (const auto* answer = envelope.as<Surveyed>(); answer != nullptr && !site.request) {
      set_awaiting(site, "");
      try {
        client_->surveyed(site.name, *answer);
        enter(site, Stage::idle);
      } catch (const Error& error) {
        fail(site, Cause::unfit, detail::printable(error.what()), out);
      }
    }
  } else if (site.stage == Stage::training) {
    const auto* progress = envelope.as<Progress>();
    if (progress != nullptr && progress->run == site.run) set_progress(site, progress->fraction);
    const auto* trained = envelope.as<Trained>();
    if (trained != nullptr && trained->run == site.run) {
      set_progress(site, 1);
      site.activity.trained = out.now();
      site.activity.training_seconds = trained->seconds;
      enter(site, Stage::trained);
    }
  } else if (site.stage == Stage::fetching) {
    auto* outcome = envelope.as<Outcome>();
    if (outcome != nullptr && outcome->run == site.run) {
      site.activity.done = out.now();
      site.activity.received_bytes += bytes_of(outcome->weights);
      site.update = std::move(*outcome);
      enter(site, Stage::fetched);
    }
  }
}

void Scheduler::open(Message opening, Outbox& out) {
  opening_ = std::move(opening);
  opened_ = out.now();
  phase_ = Phase::opening;
  for (auto& [name, site] : sites_) {
    site.patience = timeout_;
    call(site, out);
  }
}

void Scheduler::begin(Run request, Outbox& out) {
  std::optional<Cohort> cohort = client_->cohort();
  if (!cohort) {
    cohort.emplace();
    for (const auto& [name, site] : sites_) cohort->sites[name] = {site.peer};
  }
  phase_ = Phase::running;
  buffer_ = cohort->buffer;
  called_ = cohort->sites.size();
  taken_ = 0;
  window_ = fetch_window;
  progress_ = 0;
  request.run = ++run_;
  for (const auto& [name, entry] : cohort->sites) {
    SiteRun& site = register_site(name, entry.peer, out);
    if (site.stage != Stage::idle) continue;
    site.patience = cohort->deadline.value_or(timeout_);
    site.run = request.run;
    site.round = request.round.number;
    site.request = request;
    site.request->state_version = entry.state_version;
    call(site, out);
  }
}

Scheduler::SiteRun& Scheduler::register_site(const std::string& name, Peer peer, Outbox& out) {
  SiteRun& site = sites_[name];
  if (site.peer == peer) return site;
  fail(site, Cause::lost, fmt::format("{}, and has returned", lost_words), out);
  index_.erase(site.peer);
  index_[peer] = &site;
  site.name = name;
  site.peer = peer;
  site.job_state = JobState::not_sent;
  site.lost.reset();
  set_awaiting(site, "");
  return site;
}

void Scheduler::call(SiteRun& site, Outbox& out) {
  site.progress = 0;
  site.activity = {.called = out.now()};
  site.buffered = buffer_ > 0;
  if (site.buffered) {
    ++working_;
  } else {
    turns_.push_back(&site);
  }
  enter(site, Stage::installing, out.now() + site.patience);
  if (site.lost) {
    fail(site, Cause::lost, *site.lost, out);
  } else if (awaiting_.contains(site.name)) {
    fail(site, Cause::late, unapproved(site).reason, out);
  } else if (site.job_state == JobState::installed) {
    send_request(site, out);
  } else if (std::exchange(site.job_state, JobState::offered) == JobState::not_sent) {
    offer(site, out);
  }
}

void Scheduler::offer(SiteRun& site, Outbox& out) {
  site.was_sent_weights = false;
  out.send(site.peer, conversation_, opening_);
}

void Scheduler::send_weights(SiteRun& site, const MissingWeights& missing, Outbox& out) {
  if (!std::holds_alternative<Install>(opening_) || std::exchange(site.was_sent_weights, true)) {
    return;
  }
  const Plan model = client_->model();
  const detail::PlanData& plan = model.data();
  FrozenWeights answer;
  for (const std::uint32_t position : missing.positions) {
    if (position >= plan.weights.size() || !plan.digests.contains(plan.weights[position].name)) {
      return fail(site, Cause::unfit, "it asks for a weight that is not a frozen one", out);
    }
    answer.values.push_back(plan.weights[position].value);
  }
  site.activity.sent_bytes += bytes_of(answer.values);
  out.send(site.peer, conversation_, std::move(answer));
}

void Scheduler::note_installed(SiteRun& site, const Installed& answer, Outbox& out) {
  set_awaiting(site, "");
  const auto* job = std::get_if<Install>(&opening_);
  if (job != nullptr && job->method.keeps_optimizer_state && !answer.keeps_optimizer_state) {
    // A site that was approved late is idle, and fail() would leave it the job.
    site.job_state = JobState::not_sent;
    out.send(site.peer, conversation_, Forget{});
    return fail(site, Cause::refused,
                "its version of Weft cannot keep an optimiser's state; upgrade it, or set "
                "keep_optimizer_state to false",
                out);
  }
  site.job_state = JobState::installed;
  if (site.stage == Stage::installing) send_request(site, out);
}

void Scheduler::send_request(SiteRun& site, Outbox& out) {
  if (!site.request) return enter(site, Stage::idle);
  enter(site, Stage::training, site.deadline);
  site.activity.sent_bytes += bytes_of(site.request->weights);
  out.send(site.peer, conversation_, *std::exchange(site.request, {}));
}

void Scheduler::set_awaiting(SiteRun& site, const std::string& request) {
  if (request.empty() && awaiting_.erase(site.name) == 0) return;
  if (!request.empty()) awaiting_[site.name] = request;
  if (phase_ == Phase::opening && wait_.on_change) wait_.on_change(awaiting_);
  if (!wait_.notice) return;
  wait_.notice->post([&](JobStatus& status) {
    status.awaiting_approval.erase(site.name);
    if (!request.empty()) status.awaiting_approval[site.name] = request;
  });
}

void Scheduler::await_approval(SiteRun& site, const std::string& request, Outbox& out) {
  if (request.empty() && !awaiting_.contains(site.name)) return;
  set_awaiting(site, request);
  if (site.stage != Stage::installing) return;
  if (request.empty()) return enter(site, Stage::installing, out.now() + site.patience);
  if (phase_ != Phase::opening || out.now() >= opened_ + wait_.patience) {
    return fail(site, Cause::late, unapproved(site).reason, out);
  }
  enter(site, Stage::installing, opened_ + wait_.patience);
  next_check_ = std::min(next_check_, out.now() + check_interval);
}

void Scheduler::check_awaiting(Outbox& out) {
  next_check_ = never;
  if (phase_ != Phase::opening || awaiting_.empty()) return;
  next_check_ = out.now() + check_interval;

  Dropouts missing = dropped_;
  std::vector<SiteRun*> awaited;
  bool others_are_done = true;
  for (SiteRun* site : turns_) {
    if (site->stage == Stage::failed) missing.push_back(site->failure);
    if (site->stage != Stage::installing) continue;
    if (awaiting_.contains(site->name)) {
      awaited.push_back(site);
    } else {
      others_are_done = false;
    }
  }
  const bool is_hopeless = !missing.empty() && !client_->can_start_without(missing);
  for (const SiteRun* site : awaited) missing.push_back(unapproved(*site));
  if (is_hopeless || (others_are_done && out.now() >= opened_ + wait_.quorum_patience &&
                      client_->can_start_without(missing))) {
    for (SiteRun* site : awaited) fail(*site, Cause::late, unapproved(*site).reason, out);
    return;
  }

  std::string names;
  for (SiteRun* site : awaited) {
    names += fmt::format("{}{} (request {})", names.empty() ? "" : ", ", site->name,
                         awaiting_.at(site->name));
    const Peer peer = site->lost && wait_.find_peer ? wait_.find_peer(site->name) : itself;
    if (peer == itself || peer == site->peer) continue;
    index_.erase(std::exchange(site->peer, peer));
    index_[peer] = site;
    site->lost.reset();
    offer(*site, out);
  }
  if (std::exchange(logged_, awaiting_) == awaiting_ || awaited.empty()) return;
  if (wait_.on_change) return;  // The caller reports the wait itself.
  detail::log(
      LogLevel::warning,
      fmt::format("waiting for approval at {}; a site's owner gives it with weft review and "
                  "weft approve",
                  names));
}

RoundResult::Dropout Scheduler::unapproved(const SiteRun& site) const {
  return {site.name, fmt::format("{} of request {}", approval_wait_words, awaiting_.at(site.name)),
          Cause::late};
}

void Scheduler::advance(Outbox& out) {
  while (phase_ != Phase::ended) {
    if (phase_ == Phase::idle) {
      if (!pending_) return;
      begin(*std::exchange(pending_, {}), out);
    }
    if (phase_ == Phase::running && client_->is_cancelled()) {
      cancel(out);
      continue;
    }
    for (; !queue().empty() && !is_full(); queue().pop_front()) {
      const Stage stage = queue().front()->stage;
      if (stage != Stage::idle && stage != Stage::fetched && stage != Stage::failed) break;
      settle(*queue().front());
    }
    const bool more = !queue().empty() || (buffer_ > 0 && working_ > 0);
    if (more && !is_full()) break;
    if (!refetch(out)) conclude(out);
  }
  if (phase_ != Phase::running) return;

  for (std::size_t i = 0; i < std::min(window_, queue().size()); ++i) {
    SiteRun& site = *queue()[i];
    if (site.stage != Stage::trained) continue;
    enter(site, Stage::fetching, out.now() + site.patience);
    site.activity.fetching = std::min(site.activity.fetching, out.now());
    Fetch request = client_->request(site.name);
    request.run = site.run;
    out.send(site.peer, conversation_, std::move(request));
  }
}

void Scheduler::settle(SiteRun& site) {
  if (site.stage == Stage::failed) {
    dropped_.push_back(std::move(site.failure));
  } else if (site.stage == Stage::fetched) {
    try {
      client_->take(site.name, site.update, site.round);
      ++taken_;
    } catch (const Error& error) {
      dropped_.push_back({site.name, error.what(), Cause::unfit});
    }
    site.update = {};
    if (buffer_ > 0) client_->advanced(static_cast<double>(taken_) / static_cast<double>(buffer_));
  }
  if (phase_ == Phase::running) client_->settled(site.name, site.activity);
  enter(site, Stage::idle);
}

bool Scheduler::refetch(Outbox& out) {
  const auto [names, brief] = client_->refetch();
  window_ = brief ? brief_window : fetch_window;
  for (const std::string& name : names) {
    SiteRun& site = *turns_.emplace_back(&sites_.at(name));
    enter(site, Stage::trained);
    if (site.lost) fail(site, Cause::lost, *site.lost, out);
  }
  return !names.empty();
}

void Scheduler::conclude(Outbox& out) {
  Dropouts dropped = std::exchange(dropped_, {});
  if (std::exchange(phase_, Phase::idle) == Phase::running) {
    if (!client_->finish(std::move(dropped))) end("the job is done", out);
  } else if (dropped.empty() || client_->can_start_without(dropped)) {
    // A site that joins later takes part in fewer rounds, so its privacy budget need not cover them
    // all.
    if (auto* install = std::get_if<Install>(&opening_)) install->method.rounds_ahead = 0;
    if (!dropped.empty()) client_->starting_without(dropped);
    client_->installed();
  } else {
    // The sites that only wait for their owners are not the cause, and so come last.
    std::ranges::stable_partition(dropped, [](const auto& dropout) {
      return !dropout.reason.starts_with(approval_wait_words);
    });
    end(std::string(no_start_words) + describe(dropped), out);
  }
}

void Scheduler::cancel(Outbox& out) {
  for (auto& [name, site] : sites_) {
    // Cancelling an evaluation must not stop buffered training, which continues across rounds.
    if (site.stage == Stage::idle || site.buffered != (buffer_ > 0)) continue;
    if (site.job_state == JobState::installed) out.send(site.peer, conversation_, Cancel{});
    site.request.reset();
    site.update = {};
    enter(site, Stage::idle);
  }
  queue().clear();
  dropped_.clear();
  phase_ = Phase::idle;
  client_->cancelled();
}

void Scheduler::end(const std::string& reason, Outbox& out) {
  if (std::exchange(phase_, Phase::ended) == Phase::ended) return;
  deadlines_.clear();
  next_check_ = never;
  out.quit();
  for (const auto& [name, site] : sites_) out.send(site.peer, conversation_, Forget{});
  client_->ended(reason);
}

void Scheduler::enter(SiteRun& site, Stage stage, Time deadline) {
  const auto is_work = [](Stage of) { return of == Stage::installing || of == Stage::training; };
  if (site.buffered && is_work(site.stage) && !is_work(stage)) {
    --working_;
    arrivals_.push_back(&site);
  }
  deadlines_.erase({site.deadline, &site});
  site.stage = stage;
  site.deadline = deadline;
  if (deadline != never) deadlines_.emplace(deadline, &site);
}

void Scheduler::fail(SiteRun& site, Cause cause, std::string reason, Outbox& out) {
  // An update that has arrived completely counts, even if its site fails afterwards.
  if (site.stage == Stage::idle || site.stage == Stage::fetched || site.stage == Stage::failed) {
    return;
  }
  site.failure = {site.name, std::move(reason), cause};
  site.activity.done = out.now();
  site.request.reset();
  enter(site, Stage::failed);
  set_progress(site, 1);
  if (site.job_state == JobState::installed) return out.send(site.peer, conversation_, Cancel{});
  // The site keeps the job, and installs it once its owner has approved it.
  if (awaiting_.contains(site.name)) return;
  // A job that is half installed must be gone before it is offered again.
  site.job_state = JobState::not_sent;
  out.send(site.peer, conversation_, Forget{});
}

void Scheduler::set_progress(SiteRun& site, double fraction) {
  if (phase_ != Phase::running || site.buffered || fraction <= site.progress) return;
  progress_ += fraction - std::exchange(site.progress, fraction);
  client_->advanced(std::min(1.0, progress_ / static_cast<double>(called_)));
}

}  // namespace weft::actors
