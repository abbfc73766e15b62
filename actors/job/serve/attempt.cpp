#include "actors/job/serve/attempt.hpp"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>

#include "actors/coordinator/scheduler.hpp"
#include "actors/job/common/run_control.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/run/result_text.hpp"
#include "actors/job/run/round_text.hpp"
#include "actors/node/policy/job_approval.hpp"
#include "monitoring/job_metrics.hpp"
#include "runtime/base/warning_scope.hpp"

namespace weft::job {
namespace {

constexpr std::size_t max_unlogged_warnings = 1000;

/// Each failure is "PART: CAUSE".
std::string describe_failures(std::vector<std::string> failures) {
  for (std::string& failure : failures) {
    const std::size_t colon = failure.find(": ");
    if (colon == std::string::npos) continue;
    std::string cause = failure.substr(colon + 2);
    if (cause.starts_with(actors::no_start_words)) cause.erase(0, actors::no_start_words.size());
    failure = fmt::format("{} ({})", quote(failure.substr(0, colon)), cause);
  }
  return fmt::format("the rest can be fetched, but there is no result for {}",
                     some_names(failures));
}

/// Whether a node of `before` has lost its link, even if its site has made another since.
bool has_lost_any(const std::vector<Node>& before, const std::vector<Node>& now) {
  return std::ranges::any_of(before, [&](const Node& node) {
    return std::ranges::count(now, node.state(), &Node::state) == 0;
  });
}

}  // namespace

JobQueue::Attempt::Attempt(JobQueue& queue, Entry& job)
    : queue_(queue), job_(job), record_(job.record), thread_([this] {
        Outcome outcome = run_to_end();
        malloc_trim(0);  // Otherwise each thread's arena would keep the memory of its largest job.
        const std::scoped_lock lock(queue_.mutex_);
        outcome_ = std::move(outcome);
        queue_.has_work_ = true;
        queue_.work_to_do_.notify_all();
      }) {}

JobQueue::Attempt::Outcome JobQueue::Attempt::run_to_end() {
  nodes_at_start_ = nodes();
  const detail::WarningScope own_log([warnings = warnings_](const std::string& line) {
    const std::scoped_lock lock(warnings->mutex);
    if (warnings->lines.size() < max_unlogged_warnings) warnings->lines.push_back(line);
  });
  Outcome outcome;
  try {
    const RunResult result = run_job();
    outcome = result.stopped ? when_stopped_ : outcome_of(result);
  } catch (const Stopped&) {
    outcome = when_stopped_;
  } catch (const std::exception& error) {
    note_failure(error.what(), true);
    outcome = stop_.stop_requested() ? when_stopped_ : Outcome{JobState::failed, error.what()};
  }
  try {
    log_warnings();
  } catch (const std::exception& error) {
    detail::log(LogLevel::error, error.what());
  }
  return outcome;
}

JobQueue::Attempt::Outcome JobQueue::Attempt::outcome_of(const RunResult& result) {
  std::vector<std::string> notes;
  if (!result.failures.empty()) notes.push_back(describe_failures(result.failures));
  const std::scoped_lock lock(queue_.mutex_);
  if (!job_.record.missed.empty()) {
    notes.push_back("some rounds went on without " + some_names(job_.record.missed));
  }
  if (result.diverged) notes.emplace_back("the run has diverged");
  if (result.stopped_early) notes.emplace_back("it stopped early");
  return {result.failures.empty() ? JobState::finished : JobState::failed,
          fmt::format("{}", fmt::join(notes, "; "))};
}

void JobQueue::Attempt::note_failure(const std::string& reason, bool ends_if_rejected) {
  if (stop_.stop_requested()) return;
  if (reason.find(actors::rejection_words) != std::string::npos) {
    if (!ends_if_rejected) return;
    when_stopped_ = {JobState::rejected, reason};
  } else if (has_lost_any(nodes_at_start_, nodes()) ||
             reason.find(actors::lost_words) != std::string::npos) {
    when_stopped_ = {JobState::queued, reason, true};
  } else {
    return;
  }
  stop();
}

RunResult JobQueue::Attempt::run_job() {
  const auto metrics = monitoring::job_metrics(record_.info.id);
  const monitoring::JobMetricsScope own_series(metrics.get());
  const Job job =
      queue_.reader_.read(queue_.store_.text(record_.id), queue_.folder_.files(record_.id),
                          fmt::format("job {}: {}", record_.id, record_.info.name));
  RunOptions options{.out = queue_.folder_.run(record_.id), .resume = true};
  options.stop = stop_.get_token();
  options.shared_sites = this;
  options.on_round = [&](const RoundReport& report) { note_round(report, job); };
  options.on_message = [this](const RunMessage& message) { log(message.level, message.text); };
  options.on_progress = [this](const RunProgress& progress) { note_progress(progress.round); };
  options.on_part = [this](const RunPart& part) {
    working_on_.reset();
    log_warnings();
    const std::scoped_lock lock(queue_.mutex_);
    job_.part = part.name;
    if (!part.is_baseline) job_.record.info.rounds = part.rounds;
    queue_.store(job_, job_.record, LogLevel::info, part.name);
  };
  RunResult result = run(job, options);
  // An evaluation has a round and no model. Whoever waits for it prints its tables.
  if (!result.stopped && (result.model || !result.last_round)) {
    std::vector<std::string> lines = result_lines(result, job);
    lines.push_back(best_round_line(result, job));
    std::erase(lines, "");
    for (const std::string& line : lines) log(LogLevel::info, line);
  }
  // A coordinator may have died after it had saved the last round, and before it had noted that.
  const std::scoped_lock lock(queue_.mutex_);
  if (job_.part.empty() && result.rounds <= record_.info.rounds) {
    job_.record.info.round = std::max(job_.record.info.round, result.rounds);
  }
  return result;
}

void JobQueue::Attempt::note_round(const RoundReport& report, const Job& job) {
  log_warnings();
  const std::vector<Node> connected = nodes();
  std::unique_lock lock(queue_.mutex_);
  const std::int64_t rounds = job_.record.info.rounds;
  lock.unlock();  // The line's metrics sort the bins of all sites, which must not hold up the
                  // queue.
  const std::string line = round_line(report.result, report.evaluations, job, rounds);
  lock.lock();
  JobRecord changed = job_.record;
  changed.info.round = report.result.round;
  changed.crashes = job_.interruptions = 0;
  changed.absent.clear();
  for (const std::string& site : changed.info.sites) {
    const bool took_part = std::ranges::count(report.result.sites, site) > 0;
    const bool is_absent = record_.needs.gives_quorum && !took_part &&
                           std::ranges::count(connected, site, &Node::name) == 0;
    if (is_absent) changed.absent.push_back(site);
    const bool has_missed = is_absent || std::ranges::count(report.result.dropped, site,
                                                            &RoundResult::Dropout::site) > 0;
    if (has_missed && std::ranges::count(changed.missed, site) == 0) changed.missed.push_back(site);
  }
  queue_.store(job_, changed, LogLevel::info, line);
}

// A baseline does not report its rounds, but it has saved one when it works on the next.
void JobQueue::Attempt::note_progress(std::int64_t round) {
  if (std::exchange(working_on_, round).value_or(round) == round) return;
  const std::scoped_lock lock(queue_.mutex_);
  job_.interruptions = 0;
  if (std::exchange(job_.record.crashes, 0) > 0)
    queue_.store(job_, job_.record, LogLevel::info, "");
}

void JobQueue::Attempt::log_warnings() {
  std::unique_lock warnings_lock(warnings_->mutex);
  const std::vector<std::string> lines = std::exchange(warnings_->lines, {});
  warnings_lock.unlock();
  const std::scoped_lock lock(queue_.mutex_);
  for (const std::string& line : lines) {
    const std::string part = job_.part.empty() ? "" : job_.part + ": ";
    queue_.store(job_, job_.record, LogLevel::warning, part + line);
  }
}

void JobQueue::Attempt::log(LogLevel level, const std::string& line) {
  log_warnings();
  const std::scoped_lock lock(queue_.mutex_);
  queue_.store(job_, job_.record, level, line);
}

std::map<std::string, std::string> JobQueue::Attempt::requests() const {
  const std::scoped_lock lock(requests_->mutex);
  return requests_->by_site;
}

std::vector<Node> JobQueue::Attempt::nodes() const {
  std::vector<Node> nodes = queue_.cluster_.nodes();
  std::erase_if(nodes, [&](const Node& node) {
    return !std::ranges::binary_search(record_.info.sites, node.name());
  });
  return nodes;
}

void JobQueue::Attempt::configure(FederationOptions& options) {
  const SiteNeeds& needs = record_.needs;
  options.among = record_.info.sites;
  options.job_id = record_.info.id;
  options.stop = stop_.get_token();
  options.on_awaiting_approval = [requests = requests_](const auto& by_site) {
    const std::scoped_lock lock(requests->mutex);
    requests->by_site = by_site;
  };
  if (!needs.patience) {
    // Owners take days. A job with a quorum still starts without them after the usual patience.
    options.quorum_patience = options.quorum_patience.value_or(options.patience);
    options.patience = std::chrono::milliseconds::max();
  }
}

void JobQueue::Attempt::take_turn() {
  std::unique_lock lock(queue_.mutex_);
  {
    // A job that has started with its quorum no longer waits for the other owners.
    const std::scoped_lock requests_lock(requests_->mutex);
    requests_->by_site.clear();
  }
  if (job_.has_turn) return;
  wants_turn_ = queue_.has_work_ = true;
  queue_.work_to_do_.notify_all();
  const bool has_turn =
      queue_.turn_given_.wait(lock, stop_.get_token(), [&] { return job_.has_turn; });
  wants_turn_ = false;
  if (!has_turn) throw Stopped{};
}

void JobQueue::Attempt::suspend(const std::string& reason) {
  if (!stop_.stop_requested()) when_stopped_ = {JobState::queued, reason, true};
  stop();
  throw Stopped{};
}

}  // namespace weft::job
