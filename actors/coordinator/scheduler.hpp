#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>
#include <weft/federation.hpp>

#include "actors/core/protocol.hpp"
#include "actors/driver/job_registry.hpp"

namespace weft::actors {

using Dropouts = std::vector<RoundResult::Dropout>;

/// Whom a round calls on, and for how long.
struct Cohort {
  struct Site {
    Peer peer = itself;  ///< Another than last time if the site has left and returned.
    detail::StateVersion state_version;
  };

  std::map<std::string, Site> sites;
  std::optional<Duration> deadline;  ///< In place of the scheduler's timeout.
  /// Above 0, the round ends once it has taken this many updates, in the order of their arrival.
  /// The other sites work on, and later rounds take their updates.
  std::size_t buffer = 0;
};

/// How a job waits, at its start, for sites' owners to approve it.
struct ApprovalWait {
  Duration patience = FederationOptions().patience;
  /// After this long it starts without those that have not, if its client can.
  Duration quorum_patience = patience;
  std::shared_ptr<JobRegistry::SharedStatus>
      notice;  ///< Where it says which they are. May be null.
  /// The link that a site has now, or `itself`. The wait is long, and a site may restart in it.
  std::function<Peer(const std::string& site)> find_peer;
};

/// Sites that a round fetches from once more.
struct Refetch {
  std::vector<std::string> sites;  ///< In the order of their names.
  bool brief = false;              ///< Whether their answers hold no tensor.
};

/// What a site has done for one run. What has not happened has the time `never`.
struct Activity {
  Time called = never;
  Time trained = never;
  double training_seconds = 0;  ///< As the site says.
  Time fetching = never;
  Time done = never;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
};

/// Whom a scheduler works for. It is called on the scheduler's thread.
class SchedulerClient {
 public:
  SchedulerClient() = default;
  SchedulerClient(const SchedulerClient&) = delete;
  SchedulerClient& operator=(const SchedulerClient&) = delete;
  virtual ~SchedulerClient() = default;

  /// A site's answer to a Survey, as it arrives. If this throws, the site has failed.
  virtual void surveyed(const std::string& /*site*/, const Surveyed& /*answer*/) {}
  /// Whether the job may start although these sites have not accepted it. Changes nothing.
  virtual bool can_start_without(const Dropouts& /*dropped*/) { return false; }
  /// The job starts without these.
  virtual void starting_without(const Dropouts& /*dropped*/) {}
  /// The sites have accepted the job, or answered the survey.
  virtual void installed() {}
  /// For the round that begins. By default it has all the sites that the job has had.
  virtual std::optional<Cohort> cohort() { return {}; }
  /// How far the round has come, from 0 to 1.
  virtual void advanced(double /*fraction*/) {}
  /// A round's updates, in the order of the sites' names, each with the number of the round in
  /// which its site started on it. If this throws an Error, the site is left out.
  virtual void take(const std::string& site, const Outcome& update, std::int64_t round) = 0;
  /// A site has been taken or left out. After a recall, this comes again.
  virtual void settled(const std::string& /*site*/, const Activity& /*activity*/) {}
  /// Whether to stop the round. The scheduler asks after each message, such as a Nudge.
  virtual bool is_cancelled() const { return false; }
  /// The round has stopped, and nothing of it reaches the next. In place of finish().
  virtual void cancelled() {}
  /// What to ask of a site that has trained. The scheduler fills in the run.
  virtual Fetch request(const std::string& /*site*/) { return {}; }
  /// Every site has been taken or left out. Of those taken, the ones that the round goes on with.
  virtual Refetch refetch() { return {}; }
  /// No site was recalled. Returns whether more rounds may follow.
  virtual bool finish(Dropouts dropped) = 0;
  /// The job is over. The last call.
  virtual void ended(const std::string& reason) = 0;
};

/// "north: it has no rows; south: ...". Of very many sites, only the first are named.
std::string describe(const Dropouts& dropped);

template <class T>
void break_promise(std::promise<T>& promise, const std::string& reason) {
  promise.set_exception(std::make_exception_ptr(Error(reason)));
}

/// Runs one job over its sites, as the actor that owns the job's conversation.
///
/// Its own party sends it an Install, and then a Run for each round once the last has finished. It
/// passes each on to the sites. One that is new to the job gets the Install within its first round.
/// A Survey goes like an Install, and no round follows it. The start waits for sites whose owners
/// have yet to approve the job, and a round does not.
class Scheduler final : public Protocol {
 public:
  /// How many updates may be on their way, or waiting for their turn.
  static constexpr std::size_t fetch_window = 4;
  static constexpr std::size_t brief_window = 32;

  Scheduler(Conversation conversation, const std::map<std::string, Peer>& sites, Duration timeout,
            std::shared_ptr<SchedulerClient> client, ApprovalWait wait = {});

  void receive(Envelope envelope, Outbox& out) override;
  void tick(Outbox& out) override;
  Time next_deadline() const override;
  void stop(const std::string& reason, Outbox& out) override;

 private:
  using Cause = RoundResult::Dropout::Cause;
  enum class Phase : std::uint8_t { idle, opening, running, ended };
  enum class Stage : std::uint8_t {
    idle,
    installing,
    training,
    trained,
    fetching,
    fetched,
    failed
  };

  /// What a site has of the job. An offer outlasts a round that is cancelled.
  enum class JobState : std::uint8_t { not_sent, offered, installed };

  struct SiteRun {
    std::string name;
    Peer peer = itself;
    JobState job_state = JobState::not_sent;
    std::optional<std::string> lost;  ///< Why. It fails every round until it has another peer.

    Stage stage = Stage::idle;
    Duration patience{};  ///< For its training, and again for the fetch.
    Time deadline = never;
    bool buffered = false;  ///< Whether it queues on arrival, and not by name.
    std::uint64_t run = 0;
    std::int64_t round = 0;
    std::optional<Run> request;  ///< Until it has installed the job.
    double progress = 0;
    Activity activity;
    Outcome update;
    RoundResult::Dropout failure;
  };

  void from_within(Envelope& envelope, Outbox& out);
  void from_site(SiteRun& site, Envelope& envelope, Outbox& out);
  void open(Message opening, Outbox& out);
  void begin(Run request, Outbox& out);
  /// The member of that name, which from now on is reached through `peer`.
  SiteRun& enrol(const std::string& name, Peer peer, Outbox& out);
  /// Sends an idle site what it lacks of the job, and then its request.
  void call(SiteRun& site, Outbox& out);
  void send_request(SiteRun& site, Outbox& out);

  /// Notes the request that a site's owner has to approve, or with an empty one that none is left.
  void set_awaiting(SiteRun& site, const std::string& request);
  void await_approval(SiteRun& site, const std::string& request, Outbox& out);
  /// Logs who is awaited, takes back sites that have returned, and ends a wait that is of no use.
  void check_awaiting(Outbox& out);
  RoundResult::Dropout unapproved(const SiteRun& site) const;

  /// Settles the sites whose turn has come, and the phase once it has all that it can get.
  void advance(Outbox& out);
  std::deque<SiteRun*>& queue() { return buffer_ > 0 ? arrivals_ : turns_; }
  bool is_full() const { return buffer_ > 0 && taken_ == buffer_; }
  void settle(SiteRun& site);
  /// Queues the sites that the client recalls, and returns whether there are any.
  bool refetch(Outbox& out);
  void conclude(Outbox& out);
  void cancel(Outbox& out);
  void end(const std::string& reason, Outbox& out);

  void enter(SiteRun& site, Stage stage, Time deadline = never);
  void fail(SiteRun& site, Cause cause, std::string reason, Outbox& out);
  void set_progress(SiteRun& site, double fraction);

  Conversation conversation_;
  Duration timeout_;
  std::shared_ptr<SchedulerClient> client_;
  ApprovalWait wait_;
  Message opening_;
  Time opened_;
  std::map<std::string, std::string> awaiting_;  ///< By site: the request that it holds.
  std::map<std::string, std::string> logged_;    ///< What the log last said of that.
  Time next_check_ = never;
  std::map<std::string, SiteRun> sites_;
  std::unordered_map<Peer, SiteRun*> index_;
  std::set<std::pair<Time, SiteRun*>> deadlines_;

  Phase phase_ = Phase::idle;
  std::optional<Run> pending_;  ///< A round that waits for the job to be installed.
  std::uint64_t run_ = 0;
  std::deque<SiteRun*> turns_;     ///< The unsettled sites of a phase without a buffer, by name.
  std::deque<SiteRun*> arrivals_;  ///< The buffered sites that are done, from round to round.
  std::size_t working_ = 0;        ///< The buffered sites that are not.
  std::size_t buffer_ = 0;
  std::size_t window_ = fetch_window;
  std::size_t called_ = 0;
  std::size_t taken_ = 0;
  double progress_ = 0;  ///< The sum of the sites'.
  Dropouts dropped_;
};

}  // namespace weft::actors
