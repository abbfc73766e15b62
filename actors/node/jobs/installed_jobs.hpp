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

/// The part of the tensor store that handles training: each driver's installed jobs, and the
/// updates that wait to be fetched. Every job enters through open(), and everything that it derives
/// from the rows leaves through send_audited().
class InstalledJobs {
 public:
  static constexpr std::size_t max_per_driver = 1024;

  /// `node_context` must outlive this.
  InstalledJobs(NodeContext& node_context, std::shared_ptr<NodeCounters> counters,
                std::shared_ptr<const detail::Signer> signer);

  /// Each returns whether it handled the message. A refused request is answered with a Refusal.
  bool from_driver(Envelope& envelope, Outbox& out);
  bool from_worker(Envelope& envelope, Outbox& out);

  /// Ends the jobs of one driver.
  void release(Peer driver, Outbox& out);
  /// Interrupts all work.
  void stop();
  /// Interrupts the work that is over the owner's limit on time, and resumes the requests that the
  /// owner has decided on. Call this by next_deadline().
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
    bool hides_values = true;  ///< Whether the driver must not learn what a row holds.
    Charge charge;
    Time deadline = never;  ///< Set while the worker is busy with this job.
    std::optional<std::int64_t> round;
    bool awaits_weights = false;  ///< Whether the driver has been asked for frozen weights.
    bool installed = false;
    std::uint64_t run = 0;  ///< The run that the worker is executing, or 0.
    std::stop_source stop;
    std::optional<Outcome> update;
    std::optional<SecureSumMasking> masking;  ///< Set under secure aggregation.
    std::optional<Install> terms;             ///< The job's Install message. None for a survey.
    Attachments rows;                         ///< The rows that the job was last admitted to.
    std::optional<Consent> consent;           ///< The owner's consent for those rows.
    /// The Survey or the Install, while it waits for the owner. `deadline` is then the time of the
    /// next check for a decision.
    std::optional<Message> held;

    /// The attachments of a message to the worker: the rows, the stop token and the charge `cost`.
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
  /// Resumes a request that is held, if the owner has decided.
  void reconsider(JobId id, Outbox& out);
  /// Records the refusal and throws it, if the owner has withdrawn consent.
  void require_consent(const InstalledJob& job);
  void pass_on_weights(const Envelope& envelope, Outbox& out);
  void start(const Envelope& envelope, const Run& request, Outbox& out);
  void answer_fetch(const Envelope& envelope, const Fetch& request, Outbox& out);
  /// Records the message in the audit log, and sends it to the driver. Throws, and sends nothing,
  /// if the owner has withdrawn consent or the log cannot be written.
  void send_audited(const InstalledJob& job, const std::string& what, const Message& message,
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
