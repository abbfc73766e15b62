#pragma once

#include <functional>
#include <map>
#include <memory>
#include <tuple>

#include "actors/node/stages/installed_stage.hpp"
#include "runtime/parallel/pipeline_schedule.hpp"
#include "runtime/parallel/ring_sum.hpp"

namespace weft::actors {

/// The tensors that other nodes have sent, until the stage uses them. They may come before the
/// driver's request that they belong to.
class StageInbox {
 public:
  /// The request, the channel, the sender's rank, the index and the hop.
  using Key = std::tuple<Id, StageTensors::Channel, std::size_t, std::size_t, std::size_t>;

  /// `charge` counts the message against the driver's quota.
  void add(StageTensors message, std::shared_ptr<const void> charge);
  bool contains(const Key& key) const { return waiting_.contains(key); }
  std::vector<detail::Array> take(const Key& key);
  /// Drops what belongs to earlier requests, now and when it comes.
  void drop_before(Id request);

 private:
  Id oldest_ = 0;
  std::map<Key, std::pair<std::vector<detail::Array>, std::shared_ptr<const void>>> waiting_;
};

/// One RunStage at a node: its micro-batches in the order of a PipelineSchedule, and the sums of
/// its gradients with the other replicas. The stage and the inbox must outlive it.
class StageStep {
 public:
  /// Sends to the node that the message names as its receiver.
  using Send = std::function<void(StageTensors)>;

  struct Work {
    StageActivity::Kind kind = StageActivity::Kind::forward;
    std::size_t index = 0;
  };

  StageStep(InstalledStage& stage, StageInbox& inbox, RunStage request);

  Id request() const { return request_.request; }
  bool is_training() const { return !request_.evaluate; }
  /// Does one piece of work, and returns which. Nothing if it is done, or must wait.
  std::optional<Work> advance(const Send& send);
  /// The rank whose tensors it waits for. Nothing once it is done.
  std::optional<std::size_t> awaited() const;
  /// Once it is done.
  StageReply finish();

 private:
  using Channel = StageTensors::Channel;

  struct Sum {
    detail::RingSum ring;
    std::size_t previous = 0;  ///< The ranks before and after this node in the ring.
    std::size_t next = 0;
  };

  /// The ranks from which each micro-batch needs tensors on this channel.
  std::vector<std::size_t> senders(Channel channel) const;
  /// The first of them whose tensors have not come.
  std::optional<std::size_t> missing(Channel channel, std::size_t microbatch) const;
  detail::StageRunner::Tensors take(Channel channel, std::size_t microbatch);
  void pass_on(Channel channel, std::size_t microbatch, const detail::StageRunner::Tensors& tensors,
               const Send& send) const;
  Work run(const detail::PipelineSchedule::Task& task, const Send& send);
  std::optional<Work> advance_sums(const Send& send);
  void begin_sum(std::size_t bucket, const Send& send);
  void send_hop(std::size_t bucket, const Sum& sum, const Send& send) const;

  InstalledStage& stage_;
  StageInbox& inbox_;
  RunStage request_;
  detail::PipelineSchedule schedule_;
  /// How many of the stage's buckets have all of this node's gradients, and how many of those are
  /// being summed, or have been.
  std::size_t complete_buckets_ = 0;
  std::size_t begun_buckets_ = 0;
  std::map<std::size_t, Sum> sums_;  ///< The unfinished ones, by bucket.
};

}  // namespace weft::actors
