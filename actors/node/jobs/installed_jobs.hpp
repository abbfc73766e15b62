#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>

#include "actors/core/protocol.hpp"
#include "actors/node/jobs/counters.hpp"
#include "actors/node/jobs/secure_sum_masking.hpp"
#include "actors/node/policy/job_approval.hpp"
#include "actors/node/policy/node_context.hpp"

namespace weft::actors {

/// The store's part in training: each driver's installed jobs, and the updates kept for them. A job
/// comes in by open(), and all that it makes of the rows leaves by let_out().
class InstalledJobs {
 public:
  static constexpr std::size_t max_per_driver = 1024;

  /// `node_context` must outlive this.
  InstalledJobs(NodeContext& node_context, std::shared_ptr<NodeCounters> counters,
                std::shared_ptr<const detail::Signer> signer);

  /// Each returns whether the message was its business. A request that it refuses is answered.
  bool from_driver(Envelope& envelope, Outbox& out);
  bool from_worker(Envelope& envelope, Outbox& out);

  /// Ends the jobs of one driver.
  void release(Peer driver, Outbox& out);
  /// Interrupts all work.
  void stop();
  /// Interrupts the work that is over the owner's limit on time, and goes on with the requests that
  /// the owner has decided. Due by next_deadline().
  void expire(Outbox& out);
  Time next_deadline() const { return next_deadline_; }

 private:
  /// The node's own number for a job, under which the worker knows it.
  using JobId = Conversation;

  struct InstalledJob {
    Peer driver;
    Conversation conversation;
    std::string dataset;
    std::string fingerprint;
    bool discreet = true;  ///< Whether the driver must not learn what a row holds.
    Charge charge;
    Time deadline = never;  ///< While the worker has something to do for it.
    std::optional<std::int64_t> round;
    bool installed = false;
    std::uint64_t run = 0;  ///< The one that the worker is at, if any.
    std::stop_source stop;
    std::optional<Outcome> update;
    std::optional<SecureSumMasking> masking;  ///< Under secure aggregation.
    std::optional<Install> terms;             ///< Unless it is a survey.
    Attachments rows;                         ///< Those that it was last admitted to.
    std::optional<Consent> consent;           ///< For those rows.
    /// The Survey or the Install, while it waits for the owner. The deadline is then the next look.
    std::optional<Message> held;

    /// For a message to the worker that costs so much.
    Attachments attachments(Charge cost) const;
  };

  /// Begins a job or a survey if it is admitted, or holds it until the owner has decided.
  template <class Request>
  void open(const Envelope& envelope, const Request& request, const std::string& dataset,
            Outbox& out);
  /// Admits the job to its dataset's rows as they are now, or records the refusal and throws it.
  /// Returns false if the owner has to decide first, and has been asked.
  template <class Request>
  bool admit_to_rows(InstalledJob& job, const Request& request);
  /// Hands the worker an admitted Survey or Install, with its rows.
  void prepare(JobId id, InstalledJob& job, const Message& request, Outbox& out);
  /// Goes on with a request that is held, if the owner has decided.
  void reconsider(JobId id, Outbox& out);
  /// Records the refusal and throws it, if the owner has withdrawn consent.
  void require_consent(const InstalledJob& job);
  void start(const Envelope& envelope, const Run& request, Outbox& out);
  void hand_over(const Envelope& envelope, const Fetch& request, Outbox& out);
  /// Records what leaves, and sends it. Throws, and sends nothing, if it cannot.
  void let_out(const InstalledJob& job, const std::string& what, const Message& message,
               Outbox& out);
  /// Tells the driver why the work has failed, and ends a job that is not installed.
  void fail(JobId id, const std::string& reason, Outbox& out);
  void set_deadline(InstalledJob& job, Time deadline);
  void start_clock(InstalledJob& job, Time now);
  void end(JobId id, Outbox& out);
  static void cancel(InstalledJob& job);

  std::optional<JobId> find(const Envelope& envelope) const;
  /// Throws unless the conversation has a job that is ready.
  JobId installed(const Envelope& envelope) const;

  NodeContext& node_context_;
  ActorId worker_;
  std::shared_ptr<NodeCounters> counters_;
  std::shared_ptr<const detail::Signer> signer_;
  JobId next_id_ = 1;
  Time next_deadline_ = never;  ///< No later than any job's.
  std::map<JobId, InstalledJob> jobs_;
  std::map<Peer, std::map<Conversation, JobId>> by_driver_;
};

}  // namespace weft::actors
