#include "actors/job/run/participants.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "actors/job/common/text.hpp"

namespace weft::job {

Participants::Participants(const JobConfig& job, SiteStates& states,
                           const std::optional<Checkpoint>& resume, const RunControl& control)
    : control_(control),
      simulated_(states, control),
      cluster_(job.simulation ? ClusterOptions() : job.cluster) {
  if (is_launched()) control.warn("the job has no [parallel] table, so only rank 0 works");
  if (job.simulation) {
    simulated_.start(job, cluster_);
  } else {
    gather(job, resume);
  }
}

bool Participants::wait_for(std::int64_t count, Clock::time_point deadline) const {
  while (!cluster_.wait_for(static_cast<std::size_t>(count), poll_interval)) {
    control_.throw_if_stopped();
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

void Participants::gather(const JobConfig& job, const std::optional<Checkpoint>& resume) {
  if (job.listen) control_.info("listening on " + cluster_.listen(*job.listen));
  for (const std::string& address : job.addresses) {
    control_.throw_if_stopped();
    // A new run fails at once if it cannot connect, since a wrong address is then likelier than a
    // site that is down.
    if (!resume) cluster_.connect(address);
    cluster_.invite(address);
  }

  const std::int64_t wanted =
      std::max({job.sites, job.quorum(), resume ? std::ssize(resume->sites) : 0});
  if (std::ssize(nodes()) < wanted) control_.info("waiting for " + counted(wanted, "site"));
  const Clock::time_point start = Clock::now();
  // On a resume, healthy sites reconnect within their longest back-off. A site that is down must
  // not delay the rest.
  const std::chrono::milliseconds grace = std::chrono::minutes(1);
  wait_for(wanted, start + (resume ? std::min(grace, job.patience) : job.patience));
  const std::int64_t needed = resume ? job.quorum() : job.start_quorum();
  const bool is_enough = wait_for(needed, start + job.patience);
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
