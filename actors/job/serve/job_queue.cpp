#include "actors/job/serve/job_queue.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/job/common/text.hpp"
#include "actors/job/serve/attempt.hpp"
#include "monitoring/instruments.hpp"

namespace weft::job {
namespace {

/// How soon the queue notices a site that joins or leaves, and a job that awaits approval.
constexpr std::chrono::milliseconds dispatch_interval{50};
constexpr std::chrono::minutes time_unloaded{5};

bool must_run_alone(const JobRecord& job) {
  return job.crashes >= 2;
}

/// The turns that jobs have, or are next in line for, during one pass over the queue.
class Turns {
 public:
  explicit Turns(std::uint64_t most) : most_(most) {}

  /// What keeps the job from having its turn now. Empty if nothing does.
  std::string obstacle(const JobRecord& job, const std::vector<std::string>& sites) const {
    for (const std::string& site : sites) {
      const auto user = users_.find(site);
      if (user != users_.end())
        return fmt::format("its turn at {}, after job {}", site, user->second);
    }
    if (alone_ != 0) return fmt::format("its turn, after job {}, which runs alone", alone_);
    if (must_run_alone(job) && running_ > 0) {
      return "its turn to run alone, since the coordinator has died twice while it ran";
    }
    if (running_ < most_) return "";
    return fmt::format("its turn, since the coordinator runs at most {} at once",
                       counted(static_cast<std::int64_t>(most_), "job"));
  }

  /// Keeps later jobs from these sites.
  void reserve(const JobRecord& job, const std::vector<std::string>& sites, bool is_running) {
    for (const std::string& site : sites) users_[site] = job.id;
    if (must_run_alone(job)) alone_ = job.id;
    if (is_running) ++running_;
  }

 private:
  std::uint64_t most_;
  std::uint64_t running_ = 0;
  JobNumber alone_ = 0;
  std::map<std::string, JobNumber> users_;
};

}  // namespace

std::string some_names(const std::vector<std::string>& names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 20);
  return fmt::format("{}{}", fmt::join(std::span(names).first(shown), ", "),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

JobQueue::JobQueue(const CoordinatorOptions& options, const StateFolder& folder, JobStore& store,
                   const JobReader& reader, const Cluster& cluster, SiteDirectory& directory)
    : options_(options),
      folder_(folder),
      store_(store),
      reader_(reader),
      cluster_(cluster),
      directory_(directory),
      stored_sites_(store.sites()),
      ended_(store.count_ended()) {
  for (JobRecord& job : store_.unended()) {
    // A coordinator that stops in order leaves no job running.
    if (job.info.state == JobState::running) {
      job.info.state = JobState::queued;
      ++job.crashes;
      store_.update(job, LogLevel::warning, "the coordinator died while the job ran");
    }
    jobs_[job.id] = std::make_unique<Entry>(Entry{.record = job});
  }
  record_metrics();
  dispatcher_ = std::jthread([this](const std::stop_token& stop) { dispatch_until(stop); });
}

JobQueue::~JobQueue() {
  dispatcher_ = {};
  std::unique_lock lock(mutex_);
  for (const auto& [id, job] : jobs_) {
    if (job->attempt) job->attempt->stop();
  }
  for (const auto& [id, entry] : jobs_) {
    Entry& job = *entry;
    if (!job.attempt) continue;
    work_to_do_.wait(lock, [&] { return job.attempt->outcome().has_value(); });
    try {
      conclude(job);
    } catch (const std::exception& error) {
      announce(job, LogLevel::error, error.what());
    }
  }
}

JobInfo JobQueue::add(const JobText& text, const CheckedJob& checked, const std::string& submitter,
                      const std::filesystem::path& files) {
  const JobRecord record = store_.add(text, checked, submitter, files);
  const std::scoped_lock lock(mutex_);
  const Entry& job = *(jobs_[record.id] = std::make_unique<Entry>(Entry{.record = record}));
  announce(job, LogLevel::info, fmt::format("{} was submitted by {}", quote(text.name), submitter));
  has_work_ = true;
  work_to_do_.notify_all();
  return record.info;
}

void JobQueue::cancel(JobNumber id, const std::string& by) {
  const std::scoped_lock lock(mutex_);
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || has_ended(found->second->record.info.state)) return;
  end(*found->second, JobState::cancelled, "by " + by);
  has_work_ = true;
  work_to_do_.notify_all();
}

void JobQueue::remove(JobNumber id) {
  std::unique_lock lock(mutex_);
  if (const auto found = jobs_.find(id); found != jobs_.end()) {
    if (!has_ended(found->second->record.info.state)) {
      throw Error(fmt::format("job {} has not ended; cancel it first", id));
    }
    if (!turn_given_.wait_for(lock, std::chrono::seconds(5), [&] { return !jobs_.contains(id); })) {
      throw Error(fmt::format("job {} is still stopping; try again in a moment", id));
    }
  }
  lock.unlock();
  store_.remove(id);
  lock.lock();
  ended_ = store_.count_ended();
  record_metrics();
}

std::optional<std::string> JobQueue::warning_for(const CheckedJob& checked) const {
  const std::scoped_lock lock(mutex_);
  const std::string hint = hint_for(checked.needs.dataset, checked.sites);
  if (hint.empty() || !directory_.expected(checked.needs.dataset).empty()) return {};
  std::vector<std::string> missing = checked.sites;
  std::erase_if(missing, [&](const std::string& site) { return directory_.is_joined(site); });
  return fmt::format("the job will wait for {} to join{}",
                     missing.empty() ? "a site with the dataset " + quote(checked.needs.dataset)
                                     : some_names(missing),
                     hint);
}

std::size_t JobQueue::size() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<std::size_t>(std::ranges::count_if(
      jobs_, [](const auto& job) { return !has_ended(job.second->record.info.state); }));
}

JobInfo JobQueue::describe(const JobRecord& stored) const {
  const std::scoped_lock lock(mutex_);
  const auto found = jobs_.find(stored.id);
  if (found == jobs_.end() || has_ended(found->second->record.info.state)) return stored.info;
  const Entry& job = *found->second;
  JobInfo info = job.record.info;
  if (job.is_waiting) info.state = JobState::waiting;
  info.reason = job.waits_for;
  info.awaiting_approval = job.awaiting_approval;
  info.part = job.part;
  return info;
}

void JobQueue::dispatch_until(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  std::string last_failure;
  while (!stop.stop_requested()) {
    has_work_ = false;
    try {
      dispatch();
      last_failure.clear();
    } catch (const std::exception& error) {
      // The disk may be full for a while. Nothing has changed, so the next pass tries again.
      if (std::exchange(last_failure, error.what()) != error.what()) {
        detail::log(LogLevel::error, "the queue cannot go on for now: " + last_failure);
      }
    }
    record_metrics();
    turn_given_.notify_all();
    work_to_do_.wait_for(lock, stop, dispatch_interval, [&] { return has_work_; });
  }
}

void JobQueue::dispatch() {
  directory_.refresh(cluster_.nodes());
  if (SiteDatasets sites = directory_.to_remember(); sites != stored_sites_) {
    store_.store_sites(sites);
    stored_sites_ = std::move(sites);
  }

  Turns turns(options_.limits.running_jobs);
  std::size_t loaded_awaiting = 0;
  for (const auto& [id, job] : jobs_) {
    if (job->attempt && job->attempt->outcome()) conclude(*job);
    if (job->attempt) note_approvals(*job, loaded_awaiting);
    if (job->has_turn) turns.reserve(job->record, job->record.info.sites, true);
  }
  std::erase_if(jobs_, [](const auto& job) {
    return has_ended(job.second->record.info.state) && !job.second->attempt;
  });

  for (const auto& [id, entry] : jobs_) {
    Entry& job = *entry;
    const bool wants_turn = job.attempt ? job.attempt->wants_turn() && !job.has_turn
                                        : Clock::now() >= job.unloaded_until;
    if (!wants_turn || has_ended(job.record.info.state)) continue;
    if (job.record.crashes >= max_crashes) {
      end(job, JobState::failed,
          fmt::format("the coordinator has died {} times while the job ran, with no round saved in "
                      "between; the job may need more memory than the coordinator has",
                      max_crashes));
      continue;
    }
    job.awaiting_approval.clear();
    const std::optional<std::vector<std::string>> sites = find_sites(job);
    if (!sites) continue;
    job.is_waiting = false;
    job.waits_for = turns.obstacle(job.record, *sites);
    if (job.waits_for.empty()) give_turn(job, *sites);
    turns.reserve(job.record, *sites, job.has_turn);
  }
}

void JobQueue::conclude(Entry& job) {
  auto [state, reason, lost_sites] = job.attempt->outcome().value();
  if (lost_sites && job.interruptions + 1 >= max_interruptions) {
    state = JobState::failed;
    reason = fmt::format("it has lost sites {} times, with no round saved in between{}{}",
                         max_interruptions, reason.empty() ? "" : "; last: ", reason);
  }
  if (has_ended(job.record.info.state)) {
    // It was cancelled, or ran out of patience, before its thread returned.
  } else if (has_ended(state)) {
    end(job, state, reason);
  } else {
    JobRecord changed = job.record;
    changed.info.state = JobState::queued;
    std::string line = job.has_turn ? "stopped with the coordinator, and will resume" : "";
    if (lost_sites) {
      line = fmt::format("lost a site, and will resume{}{}", reason.empty() ? "" : ": ", reason);
      // If no other site is missing, the job has stopped for want of one that it did without.
      const auto is_missed = [&](const std::string& site) {
        return !directory_.is_joined(site) && std::ranges::count(changed.absent, site) == 0;
      };
      if (std::ranges::none_of(changed.info.sites, is_missed)) changed.absent.clear();
    }
    store(job, changed, lost_sites ? LogLevel::warning : LogLevel::info, line);
    if (lost_sites) ++job.interruptions;
  }
  job.attempt.reset();
  job.has_turn = false;
}

void JobQueue::note_approvals(Entry& job, std::size_t& loaded_awaiting) {
  if (has_ended(job.record.info.state)) return;
  const std::map<std::string, std::string> requests = job.attempt->requests();
  if (requests.empty()) return;
  std::map<std::string, std::vector<std::string>> sites_by_request;
  for (const auto& [site, request] : requests) sites_by_request[request].push_back(site);
  std::vector<std::string> groups;
  groups.reserve(sites_by_request.size());
  for (const auto& [request, sites] : sites_by_request) {
    groups.push_back(
        fmt::format("{} (request {})", some_names(sites), printable(request.substr(0, 64))));
  }
  std::ranges::sort(groups);
  wait_for(job, "approval at " + some_names(groups));
  job.awaiting_approval = requests;
  if (++loaded_awaiting <= max_loaded_awaiting) return;
  job.unloaded_until = Clock::now() + time_unloaded;
  job.attempt->stop();
}

std::optional<std::vector<std::string>> JobQueue::find_sites(Entry& job) {
  const SiteNeeds& needs = job.record.needs;
  std::vector<std::string> sites = job.record.info.sites;
  std::int64_t joined = 0;
  std::string lack;
  if (sites.empty()) {
    // Otherwise a job would start with the first site that is back after a restart.
    if (const auto expected = directory_.expected(needs.dataset); !expected.empty()) {
      job.waits_for = "sites that are joining: " + some_names(expected);
      job.is_waiting = true;
      return {};
    }
    sites = directory_.publishing(needs.dataset);
    joined = std::ssize(sites);
    if (const std::int64_t wanted = std::max(needs.count, needs.quorum); joined < wanted) {
      lack =
          fmt::format("{} with the dataset {}, of which {} joined{}{}", counted(wanted, "site"),
                      quote(needs.dataset), joined == 1 ? "1 has" : fmt::format("{} have", joined),
                      sites.empty() ? "" : ": ", some_names(sites));
    }
  } else {
    std::vector<std::string> missing = sites;
    std::erase_if(missing, [&](const std::string& site) { return directory_.is_joined(site); });
    joined = std::ssize(sites) - std::ssize(missing);
    if (joined >= needs.quorum) {
      std::erase_if(missing, [&](const std::string& site) {
        return std::ranges::count(job.record.absent, site) > 0;
      });
    }
    if (!missing.empty()) lack = some_names(missing) + " to join";
  }
  if (lack.empty()) {
    job.lacks_sites_since.reset();
    return sites;
  }
  if (job.record.info.round == 0) lack += hint_for(needs.dataset, job.record.info.sites);

  if (!job.lacks_sites_since) job.lacks_sites_since = Clock::now();
  const auto patience = needs.patience.value_or(FederationOptions().patience);
  // However short its patience is, a job outlasts a restart of the coordinator.
  if (Clock::now() - *job.lacks_sites_since >= patience &&
      directory_.expected(needs.dataset).empty()) {
    if (needs.gives_quorum && joined >= needs.quorum) return sites;
    if (needs.patience) {
      end(job, JobState::failed, "federation.patience ran out while it waited for " + lack);
      return {};
    }
  }
  wait_for(job, lack);
  return {};
}

std::string JobQueue::hint_for(const std::string& dataset,
                               const std::vector<std::string>& sites) const {
  if (sites.empty()) {
    std::vector<std::string> published;
    for (const std::string& name : directory_.datasets()) {
      if (name == dataset) return "";
      published.push_back(quote(name));
    }
    return published.empty() ? "" : "; the joined sites publish only " + some_names(published);
  }
  const auto is_joined = [&](const std::string& site) { return directory_.is_joined(site); };
  std::vector<std::string> others = directory_.names();
  std::erase_if(others, [&](const auto& site) { return std::ranges::binary_search(sites, site); });
  if (others.empty() || std::ranges::all_of(sites, is_joined)) return "";
  return "; the joined sites that it does not name are " + some_names(others);
}

void JobQueue::give_turn(Entry& job, std::vector<std::string> sites) {
  JobRecord changed = job.record;
  changed.info.state = JobState::running;
  changed.absent = sites;
  std::erase_if(changed.absent,
                [&](const std::string& site) { return directory_.is_joined(site); });
  std::string line = "has its turn at " + some_names(sites);
  if (!changed.absent.empty()) line += ", for now without " + some_names(changed.absent);
  changed.info.sites = std::move(sites);
  store(job, changed, LogLevel::info, line);
  announce(job, LogLevel::info, line);
  if (!job.attempt) job.attempt = std::make_shared<Attempt>(*this, job);
  job.has_turn = true;
  job.lacks_sites_since.reset();
}

void JobQueue::end(Entry& job, JobState state, const std::string& reason) {
  JobRecord changed = job.record;
  changed.info.state = state;
  changed.info.reason = reason;
  const std::string line =
      fmt::format("{}{}{}", to_string(state),
                  reason.empty() ? "" : (state == JobState::cancelled ? " " : ": "), reason);
  const bool is_failure = state == JobState::failed || state == JobState::rejected;
  const LogLevel level = is_failure ? LogLevel::warning : LogLevel::info;
  store(job, changed, level, line);
  announce(job, level, line);
  ++ended_[state];
  series(monitoring::Metric::ended_jobs, to_string(state)).add(1);
  record_metrics();
  if (job.attempt) job.attempt->stop();
}

void JobQueue::wait_for(Entry& job, const std::string& what) {
  if (job.is_waiting && job.waits_for == what) return;
  JobRecord changed = job.record;
  changed.info.state = JobState::queued;
  store(job, changed, LogLevel::info, "waiting for " + what);
  announce(job, LogLevel::info, "waiting for " + what);
  job.waits_for = what;
  job.is_waiting = true;
  job.has_turn = false;
}

void JobQueue::store(Entry& job, const JobRecord& changed, LogLevel level,
                     const std::string& line) {
  store_.update(changed, level, line);
  job.record = changed;
}

void JobQueue::announce(const Entry& job, LogLevel level, const std::string& line) const {
  const std::string text = printable(fmt::format("job {}: {}", job.record.id, line));
  options_.on_message ? options_.on_message(level, text) : detail::log(level, text);
}

void JobQueue::record_metrics() const {
  std::map<JobState, std::int64_t> counts = ended_;
  for (const auto& [id, job] : jobs_) {
    const JobState state = job->record.info.state;
    if (!has_ended(state)) ++counts[job->is_waiting ? JobState::waiting : state];
  }
  for (int i = 0; i <= static_cast<int>(JobState::cancelled); ++i) {
    const auto state = static_cast<JobState>(i);
    series(monitoring::Metric::queue_jobs, to_string(state))
        .set(static_cast<double>(counts[state]));
    if (has_ended(state)) series(monitoring::Metric::ended_jobs, to_string(state));
  }
}

}  // namespace weft::job
