#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>
#include <weft/federation.hpp>

#include "actors/core/protocol.hpp"
#include "actors/driver/job_registry.hpp"

namespace weft::actors {

using Dropouts = std::vector<RoundResult::Dropout>;

/// How the reason for a lost site begins, and the error of a job that too few sites have accepted.
/// A lasting coordinator looks for them.
inline constexpr std::string_view lost_words = "it was lost";
inline constexpr std::string_view no_start_words = "the job cannot start: ";
inline constexpr std::string_view approval_wait_words = "it waits for its owner's approval";

/// The sites that take part in a round, and their deadline.
struct Cohort {
  struct Site {
    Peer peer = itself;  ///< Changes when the site reconnects.
    detail::StateVersion state_version;
  };

  std::map<std::string, Site> sites;
  std::optional<Duration> deadline;  ///< In place of the scheduler's timeout.
  /// If above 0, the round ends once it has taken this many updates, in the order of their arrival.
  /// The other sites keep training, and later rounds take their updates.
  std::size_t buffer = 0;
};

/// How a job waits, at its start, for sites' owners to approve it.
struct ApprovalWait {
  Duration patience = FederationOptions().patience;
  /// After this long, the job starts without the sites that have not approved it, if the client
  /// allows that.
  Duration quorum_patience = patience;
  /// Where the scheduler lists the sites that have yet to approve. May be null.
  std::shared_ptr<JobRegistry::SharedStatus> notice;
  /// Returns a site's current Peer, or `itself` if it has none. The wait is long, and a site may
  /// restart during it.
  std::function<Peer(const std::string& site)> find_peer;
  /// As FederationOptions::on_awaiting_approval. May be empty.
  std::function<void(const std::map<std::string, std::string>&)> on_change;
};

/// The sites that a round fetches from again, for the next phase of a secure sum.
struct Refetch {
  std::vector<std::string> sites;  ///< In the order of their names.
  bool brief = false;              ///< Whether their answers hold no tensor.
};

/// The timings and traffic of one site in one run. A step that has not happened has the time
/// `never`.
struct Activity {
  Time called = never;
  Time trained = never;
  double training_seconds = 0;  ///< As reported by the site.
  Time fetching = never;
  Time done = never;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
};

/// The callbacks through which a Scheduler gets its instructions and delivers results. They run on
/// the scheduler's thread.
class SchedulerClient {
 public:
  SchedulerClient() = default;
  SchedulerClient(const SchedulerClient&) = delete;
  SchedulerClient& operator=(const SchedulerClient&) = delete;
  virtual ~SchedulerClient() = default;

  /// A site's answer to a Survey, as it arrives. If this throws, the site has failed.
  virtual void surveyed(const std::string& /*site*/, const Surveyed& /*answer*/) {}
  /// The job's model, with the values of the frozen weights that sites may ask for.
  virtual Plan model() const { return {}; }
  /// Whether the job may start although these sites have not accepted it. Changes nothing.
  virtual bool can_start_without(const Dropouts& /*dropped*/) { return false; }
  /// Called if the job starts without these sites.
  virtual void starting_without(const Dropouts& /*dropped*/) {}
  /// The sites have accepted the job, or answered the survey.
  virtual void installed() {}
  /// The sites for the round that begins. By default, all the sites that the job has had.
  virtual std::optional<Cohort> cohort() { return {}; }
  /// How far the round has come, from 0 to 1.
  virtual void advanced(double /*fraction*/) {}
  /// Receives one update. A round's updates come in the order of the sites' names, or of arrival if
  /// the cohort has a buffer. `round` is the round in which the site began the update. If this
  /// throws an Error, the site is left out.
  virtual void take(const std::string& site, const Outcome& update, std::int64_t round) = 0;
  /// Called when a site's update has been taken, or the site has been left out. Called again after
  /// each refetch.
  virtual void settled(const std::string& /*site*/, const Activity& /*activity*/) {}
  /// Whether to stop the round. The scheduler asks after each message, such as a Nudge.
  virtual bool is_cancelled() const { return false; }
  /// Called in place of finish() for a cancelled round. Nothing of that round reaches the next.
  virtual void cancelled() {}
  /// What to ask of a site that has trained. The scheduler fills in the run.
  virtual Fetch request(const std::string& /*site*/) { return {}; }
  /// Called once every site has been taken or left out. Returns which of the taken sites to fetch
  /// from again.
  virtual Refetch refetch() { return {}; }
  /// Ends the round, once refetch() has returned no site. Returns whether more rounds may follow.
  virtual bool finish(Dropouts dropped) = 0;
  /// The job is over. The last call.
  virtual void ended(const std::string& reason) = 0;
};

/// Lists the sites and their reasons, as in "north: it has no rows; south: ...". Only the first 100
/// are named.
std::string describe(const Dropouts& dropped);

template <class T>
void break_promise(std::promise<T>& promise, const std::string& reason) {
  promise.set_exception(std::make_exception_ptr(Error(reason)));
}

/// Runs one job over its sites, as the actor that owns the job's conversation.
///
/// The driver sends it an Install, and then a Run for each round once the previous round has
/// finished. It forwards each to the sites. A site that is new to the job gets the Install within
/// its first round. A Survey is handled like an Install, but no round follows it. The start of the
/// job waits for sites whose owners have yet to approve it; a round does not.
class Scheduler final : public Protocol {
 public:
  /// How many updates may be on their way, or waiting for their turn.
  static constexpr std::size_t fetch_window = 4;
  /// The same limit for answers that hold no tensor.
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

  /// How far the job's installation at a site has come. `offered` outlasts a cancelled round.
  enum class JobState : std::uint8_t { not_sent, offered, installed };

  struct SiteRun {
    std::string name;
    Peer peer = itself;
    JobState job_state = JobState::not_sent;
    bool was_sent_weights = false;  ///< Since it was last offered the job.
    /// Why the site was lost. It fails every round until it reconnects.
    std::optional<std::string> lost;

    Stage stage = Stage::idle;
    Duration patience{};  ///< The timeout for training, and again for the fetch.
    Time deadline = never;
    bool buffered = false;  ///< Whether its update is taken in order of arrival, not by name.
    std::uint64_t run = 0;
    std::int64_t round = 0;
    std::optional<Run> request;  ///< Held here until the site has installed the job.
    double progress = 0;
    Activity activity;
    Outcome update;
    RoundResult::Dropout failure;
  };

  void from_driver(Envelope& envelope, Outbox& out);
  void from_site(SiteRun& site, Envelope& envelope, Outbox& out);
  void open(Message opening, Outbox& out);
  void begin(Run request, Outbox& out);
  /// Finds or adds the site of that name, and sets its Peer.
  SiteRun& register_site(const std::string& name, Peer peer, Outbox& out);
  /// Starts an idle site's work: sends it the job unless it has it, and then its request.
  void call(SiteRun& site, Outbox& out);
  void offer(SiteRun& site, Outbox& out);
  void send_weights(SiteRun& site, const MissingWeights& missing, Outbox& out);
  void note_installed(SiteRun& site, const Installed& answer, Outbox& out);
  void send_request(SiteRun& site, Outbox& out);

  /// Records the id of the request that a site's owner has to approve. An empty id clears it.
  void set_awaiting(SiteRun& site, const std::string& request);
  void await_approval(SiteRun& site, const std::string& request, Outbox& out);
  /// Logs which sites await approval, offers the job again to those that have reconnected, and ends
  /// the wait if the job can start without them or cannot start at all.
  void check_awaiting(Outbox& out);
  RoundResult::Dropout unapproved(const SiteRun& site) const;

  /// Hands finished sites to the client in order, fetches the next updates, and ends the phase once
  /// no more results are needed or can come.
  void advance(Outbox& out);
  std::deque<SiteRun*>& queue() { return buffer_ > 0 ? arrivals_ : turns_; }
  bool is_full() const { return buffer_ > 0 && taken_ == buffer_; }
  void settle(SiteRun& site);
  /// Queues the sites that the client wants to fetch from again, and returns whether there are any.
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
  std::map<std::string, std::string> awaiting_;  ///< By site: the request that awaits approval.
  std::map<std::string, std::string> logged_;    ///< `awaiting_` as it was last logged.
  Time next_check_ = never;
  std::map<std::string, SiteRun> sites_;
  std::unordered_map<Peer, SiteRun*> index_;
  std::set<std::pair<Time, SiteRun*>> deadlines_;

  Phase phase_ = Phase::idle;
  std::optional<Run> pending_;  ///< A round that waits for the job to be installed.
  std::uint64_t run_ = 0;
  /// Without a buffer: the sites that settle() has yet to handle, by name.
  std::deque<SiteRun*> turns_;
  /// The buffered sites that have finished, in order of arrival. Kept across rounds.
  std::deque<SiteRun*> arrivals_;
  std::size_t working_ = 0;  ///< How many buffered sites are still working.
  std::size_t buffer_ = 0;
  std::size_t window_ = fetch_window;
  std::size_t called_ = 0;
  std::size_t taken_ = 0;
  double progress_ = 0;  ///< The sum of the sites' progress.
  Dropouts dropped_;
};

}  // namespace weft::actors
