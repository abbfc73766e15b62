#include "actors/job/run/participants.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "actors/coordinator/scheduler.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/run/shared_sites.hpp"
#include "actors/node/policy/job_approval.hpp"
#include "runtime/base/range_checks.hpp"
#include "runtime/privacy/fixed_point.hpp"

namespace weft::job {

Participants::Participants(const JobConfig& job, SiteStates& states,
                           const std::optional<Checkpoint>& resume, const RunControl& control,
                           SiteLinks& links)
    : control_(control),
      shared_(control.options().shared_sites),
      quorum_(job.quorum()),
      needs_all_(shared_ != nullptr && !job.gives_quorum),
      simulated_(states, control) {
  if (!job.part.site.empty()) select({job.part.site});
  if (shared_ != nullptr) return;
  if (is_launched() && !job.part.is_baseline()) {
    control.warn("the job has no [parallel] table, so only rank 0 works");
  }
  if (job.simulation) {
    cluster_ = &simulated_cluster_.emplace();
    simulated_.start(job, *cluster_);
  } else {
    gather(job, resume, links);
  }
}

std::vector<Node> Participants::connected() const {
  std::vector<Node> nodes = shared_ != nullptr ? shared_->nodes() : cluster_->nodes();
  if (selected_.empty()) return nodes;
  std::erase_if(nodes,
                [&](const Node& node) { return std::ranges::count(selected_, node.name()) == 0; });
  return nodes;
}

std::int64_t Participants::selected_count() const {
  return selected_.empty() ? shared_->count() : std::ssize(selected_);
}

bool Participants::lacks_a_site() const {
  return needs_all_ && std::ssize(connected()) < selected_count();
}

std::vector<Node> Participants::nodes() const {
  std::vector<Node> nodes = connected();
  if (needs_all_ && std::ssize(nodes) < selected_count()) shared_->suspend("");
  return nodes;
}

void Participants::redo_if_interrupted(const std::string& work,
                                       const std::vector<RoundResult::Dropout>& dropped) const {
  if (!needs_all_) return;
  const std::string reason = fmt::format("{} lacks {}", work, actors::describe(dropped));
  if (reason.find(actors::rejection_words) != std::string::npos) throw Error(reason);
  for (const auto& [site, why, cause] : dropped) {
    using enum RoundResult::Dropout::Cause;
    if (cause == lost || cause == late) shared_->suspend(reason);
  }
}

void Participants::configure(FederationOptions& options) const {
  if (shared_ != nullptr) {
    shared_->take_turn();
    if (nodes().empty()) shared_->suspend("");
    shared_->configure(options);
  }
  if (needs_all_) options.start_quorum = selected_count();
  if (needs_all_ && options.secure_aggregation) {
    // A sum without one site, beside the sum of the same round with it, would reveal its update. So
    // a sum that lacks a site is never unmasked.
    const std::int64_t sampled = detail::share_of(options.fraction, selected_count());
    options.quorum =
        std::max(options.quorum, std::min<std::int64_t>(sampled, detail::most_summed_sites));
  }
  if (selected_.empty()) return;
  options.among = selected_;
  options.start_quorum = std::min(options.start_quorum, std::ssize(selected_));
}

void Participants::take_turn() const {
  if (shared_ != nullptr) shared_->take_turn();
}

bool Participants::wait_for(std::int64_t count, Clock::time_point deadline) const {
  if (shared_ != nullptr) {
    const std::int64_t joined = std::ssize(nodes());
    if (joined < count && count <= quorum_) shared_->suspend("");
    return joined >= count;
  }
  while (std::ssize(nodes()) < count) {
    control_.throw_if_stopped();
    if (Clock::now() >= deadline) return false;
    if (selected_.empty()) {
      cluster_->wait_for(static_cast<std::size_t>(count), poll_interval);
    } else {
      std::this_thread::sleep_for(poll_interval);
    }
  }
  return true;
}

void Participants::open(const JobConfig& job, bool is_resumed, SiteLinks& links) {
  Cluster& cluster = links.cluster.emplace(job.cluster);
  try {
    if (job.listen) control_.info("listening on " + cluster.listen(*job.listen));
    for (const std::string& address : job.addresses) {
      control_.throw_if_stopped();
      // A new run fails at once if it cannot connect, since a wrong address is then likelier than a
      // site that is down.
      if (!is_resumed) cluster.connect(address);
      cluster.invite(address);
    }
  } catch (const Error&) {
    links.cluster.reset();
    throw;
  }
}

void Participants::gather(const JobConfig& job, const std::optional<Checkpoint>& resume,
                          SiteLinks& links) {
  const bool has_gathered = links.cluster.has_value();
  if (!has_gathered) open(job, resume || job.part.is_baseline(), links);
  cluster_ = &links.cluster.value();

  const Clock::time_point start = Clock::now();
  const std::chrono::milliseconds patience =
      links.has_waited_in_vain ? std::chrono::milliseconds(0) : job.patience;
  // Healthy sites reconnect within their longest back-off. A site that has gone down since it took
  // part must not delay the rest.
  const auto grace = std::min<std::chrono::milliseconds>(std::chrono::minutes(1), patience);
  if (job.part.is_baseline()) {
    if (!wait_for(1, start + grace)) throw Error("the site is not connected");
    return;
  }
  const std::int64_t wanted =
      std::max({job.sites, job.quorum(), resume ? std::ssize(resume->sites) : 0});
  if (std::ssize(nodes()) < wanted) control_.info("waiting for " + counted(wanted, "site"));
  wait_for(wanted, start + (resume || has_gathered ? grace : patience));
  const std::int64_t needed = resume ? job.quorum() : job.start_quorum();
  const bool is_enough = wait_for(needed, start + patience);
  links.has_waited_in_vain = !is_enough;
  std::vector<std::string> names;
  for (const Node& node : nodes()) names.push_back(node.name());
  const std::string came = fmt::format("{} came within federation.patience{}{}", names.size(),
                                       names.empty() ? "" : ": ", fmt::join(names, ", "));
  if (!is_enough) {
    throw Error(
        fmt::format("the job needs {}, and {}{}", counted(needed, "site"), came,
                    needed > job.quorum() ? "; to start with fewer, set federation.quorum" : ""));
  }
  if (!resume && std::ssize(names) < wanted) {
    control_.warn(fmt::format("the job starts without some of its {} sites, as {}", wanted, came));
  }
}

}  // namespace weft::job
