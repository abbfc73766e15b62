#pragma once

#include <map>
#include <memory>
#include <string>
#include <weft/site.hpp>

#include "actors/core/protocol.hpp"
#include "kernels/backend.hpp"
#include "runtime/data/raw_data.hpp"
#include "runtime/federated/site_job.hpp"

namespace weft::actors {

/// Computes on one device, for the store. It hears from no peer, and belongs on the compute lane.
///
/// Each job and each stream is a conversation that the store numbers. Survey, Install and Run come
/// with the loans of a stop token and of the data. Run is answered by the Outcome itself.
class Worker final : public Protocol {
 public:
  /// For the site's own device, on which its jobs run. Throws if that cannot be used.
  explicit Worker(const SiteConfig& site);
  /// For another, which only streams use.
  Worker(std::string node, Device device) : node_(std::move(node)), device_(device) {}

  void receive(Envelope envelope, Outbox& out) override;

 private:
  struct RunningJob {
    std::unique_ptr<detail::SiteJob> work;
    data::Split rows;
    Install terms;
    std::uint64_t edition = 0;  ///< Of the rows.
    std::string digest;         ///< Of the rows, as the driver is told it.
  };

  void work_on_job(Envelope& envelope, Outbox& out);
  Computed work_on_stream(Envelope& envelope);
  void install(Conversation job, Install request, const Attachments& attachments, Outbox& out);
  void train(Conversation job, Run request, const Attachments& attachments, Outbox& out);
  void evaluate(Conversation job, const Run& request, const Attachments& attachments, Outbox& out);
  /// Takes the rows that the owner has put in place of the job's.
  void refresh(RunningJob& job, const Attachments& attachments) const;
  std::string digest_of(const data::Split& rows, const Install& terms,
                        const Attachments& attachments) const;
  void record_spending() const;

  std::string node_;
  Device device_;
  std::shared_ptr<kernels::Backend> backend_;
  detail::Compressors compressors_;
  std::filesystem::path state_dir_;
  detail::SiteStateStore site_states_{{}};
  std::map<std::string, detail::Ledger> ledgers_;  ///< Of the datasets that have a budget.
  std::map<Conversation, RunningJob> jobs_;
  /// Each stream has its own, so that a failure which a GPU reports late reaches only its cause.
  std::map<Conversation, std::shared_ptr<kernels::Backend>> queues_;
};

}  // namespace weft::actors
