#include "actors/job/serve/attempt.hpp"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>

#include "actors/job/common/run_control.hpp"
#include "actors/job/run/round_text.hpp"
#include "actors/node/policy/job_approval.hpp"
#include "monitoring/job_metrics.hpp"

namespace weft::job {
namespace {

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
  const std::vector<Node> at_start = nodes();
  try {
    const RunResult result = run_job();
    if (result.stopped) return {.lost_sites = is_suspended_};
    std::vector<std::string> notes = result.failures;
    if (result.diverged) notes.emplace_back("the run has diverged");
    if (result.stopped_early) notes.emplace_back("it stopped early");
    return {JobState::finished, fmt::format("{}", fmt::join(notes, "; "))};
  } catch (const Stopped&) {
    return {.lost_sites = is_suspended_};
  } catch (const std::exception& error) {
    const std::string reason = error.what();
    if (stop_.stop_requested()) return {.lost_sites = is_suspended_};
    if (reason.find(actors::rejection_words) != std::string::npos)
      return {JobState::rejected, reason};
    if (has_lost_any(at_start, nodes())) return {JobState::queued, reason, true};
    return {JobState::failed, reason};
  }
}

RunResult JobQueue::Attempt::run_job() {
  const auto metrics = monitoring::job_metrics(record_.info.id);
  const monitoring::JobMetricsScope own_series(metrics.get());
  const Job job =
      queue_.reader_.read(queue_.store_.text(record_.id), queue_.folder_.files(record_.id));
  RunOptions options{.out = queue_.folder_.run(record_.id), .resume = true};
  options.stop = stop_.get_token();
  options.shared_sites = this;
  options.on_round = [&](const RoundReport& report) { note_round(report, job); };
  options.on_message = [this](const RunMessage& message) { log(message.level, message.text); };
  options.on_progress = [this](const RunProgress& progress) { note_progress(progress.round); };
  options.on_part = [this](const RunPart& part) {
    working_on_.reset();
    const std::scoped_lock lock(queue_.mutex_);
    job_.part = part.name;
    if (!part.is_baseline) job_.record.info.rounds = part.rounds;
    queue_.store(job_, job_.record, LogLevel::info, part.name);
  };
  RunResult result = run(job, options);
  // A coordinator may have died after it had saved the last round, and before it had noted that.
  const std::scoped_lock lock(queue_.mutex_);
  if (job_.part.empty() && result.rounds <= record_.info.rounds) {
    job_.record.info.round = std::max(job_.record.info.round, result.rounds);
  }
  return result;
}

void JobQueue::Attempt::note_round(const RoundReport& report, const Job& job) {
  const std::vector<Node> connected = nodes();
  const std::scoped_lock lock(queue_.mutex_);
  JobRecord changed = job_.record;
  changed.info.round = report.result.round;
  changed.crashes = job_.interruptions = 0;
  changed.absent.clear();
  for (const std::string& site : changed.info.sites) {
    const bool took_part = std::ranges::count(report.result.sites, site) > 0;
    if (!took_part && std::ranges::count(connected, site, &Node::name) == 0) {
      changed.absent.push_back(site);
    }
  }
  queue_.store(job_, changed, LogLevel::info,
               round_line(report.result, report.evaluations, job, changed.info.rounds));
}

// A baseline does not report its rounds, but it has saved one when it works on the next.
void JobQueue::Attempt::note_progress(std::int64_t round) {
  if (std::exchange(working_on_, round).value_or(round) == round) return;
  const std::scoped_lock lock(queue_.mutex_);
  job_.interruptions = 0;
  if (std::exchange(job_.record.crashes, 0) > 0)
    queue_.store(job_, job_.record, LogLevel::info, "");
}

void JobQueue::Attempt::log(LogLevel level, const std::string& line) {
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
  // A job that says nothing of its sites is for all that it was given. A resume has no start
  // quorum.
  if (options.start_quorum > 0 && needs.count == 0 && !needs.gives_quorum) {
    options.start_quorum = std::ssize(nodes());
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

void JobQueue::Attempt::suspend() {
  is_suspended_ = true;
  stop();
  throw Stopped{};
}

}  // namespace weft::job
