#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <weft/site.hpp>

#include "actors/core/protocol.hpp"
#include "kernels/backend.hpp"
#include "runtime/data/raw_data.hpp"
#include "runtime/federated/frozen_weight_cache.hpp"
#include "runtime/federated/site_job.hpp"

namespace weft::actors {

/// Computes on one device, for the tensor store. It receives no message from a peer, and runs on
/// the compute thread pool.
///
/// Each job and each stream is a conversation that the tensor store numbers. Survey, Install and
/// Run come with a stop token and the data as attachments. Run is answered by the Outcome itself.
class Worker final : public Protocol {
 public:
  /// For the site's own device, on which its jobs run. Throws if that cannot be used.
  explicit Worker(const SiteConfig& site);
  /// For any other device, which only streams use.
  Worker(std::string node, Device device) : node_(std::move(node)), device_(device) {}

  void receive(Envelope envelope, Outbox& out) override;

 private:
  struct RunningJob {
    std::unique_ptr<detail::SiteJob> work;  ///< Null for a job that only evaluates.
    data::Split rows;
    Install terms;
    std::uint64_t data_version = 0;  ///< The dataset's version that `rows` came from.
    std::string digest;              ///< The rows' digest, as reported to the driver.
    std::shared_ptr<const void> gpu_charge;
  };

  void work_on_job(Envelope& envelope, Outbox& out);
  Computed work_on_stream(Envelope& envelope);
  /// Installs the job once its model has all its frozen weights, and asks for those that it lacks.
  /// `sent` is the driver's answer to that.
  void gather_weights(Conversation job, Install request, const FrozenWeights* sent,
                      const Attachments& attachments, Outbox& out);
  void install(Conversation job, Install request, const Attachments& attachments, Outbox& out);
  void install_evaluation(Conversation job, Install request, data::Split rows,
                          const Attachments& attachments, Outbox& out);
  void train(Conversation job, Run request, const Attachments& attachments, Outbox& out);
  void evaluate(Conversation job, const Run& request, const Attachments& attachments, Outbox& out);
  /// Reloads the job's rows after the owner has replaced the dataset.
  void refresh(RunningJob& job, const Attachments& attachments) const;
  /// On a GPU, charges the memory that the job will take there to its driver. Throws if there is no
  /// room.
  std::shared_ptr<const void> charge_gpu(const detail::SiteJob& work, const data::Split& rows,
                                         const Attachments& attachments) const;
  std::string digest_of(const data::Split& rows, const Install& terms,
                        const Attachments& attachments) const;
  void record_spending() const;

  std::string node_;
  Device device_;
  std::shared_ptr<kernels::Backend> backend_;
  detail::Compressors compressors_;
  std::filesystem::path state_dir_;
  detail::SiteStateStore site_states_{{}};
  std::map<std::string, detail::Ledger> ledgers_;  ///< For the datasets with a privacy budget.
  std::set<std::string> only_in_sums_;  ///< The datasets whose owner demands secure aggregation.
  detail::FrozenWeightCache frozen_weights_{{}, 0};
  std::map<Conversation, Install> awaiting_weights_;
  std::map<Conversation, RunningJob> jobs_;
  /// One backend for each stream, so that a failure which a GPU reports late reaches only the
  /// stream that caused it.
  std::map<Conversation, std::shared_ptr<kernels::Backend>> stream_backends_;
};

}  // namespace weft::actors
