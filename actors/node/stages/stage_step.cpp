#include "actors/node/stages/stage_step.hpp"

#include <utility>

namespace weft::actors {

using detail::PipelineSchedule;
using detail::StageRunner;

void StageInbox::add(StageTensors message, std::shared_ptr<const void> charge) {
  if (message.request < oldest_) return;
  const Key key{message.request, message.channel, message.sender, message.index, message.hop};
  waiting_.try_emplace(key, std::pair(std::move(message.tensors), std::move(charge)));
}

std::vector<detail::Array> StageInbox::take(const Key& key) {
  return std::move(waiting_.extract(key).mapped().first);
}

void StageInbox::drop_before(Id request) {
  oldest_ = request;
  std::erase_if(waiting_, [&](const auto& entry) { return std::get<0>(entry.first) < request; });
}

StageStep::StageStep(InstalledStage& stage, StageInbox& inbox, RunStage request)
    : stage_(stage),
      inbox_(inbox),
      request_(std::move(request)),
      schedule_(stage.stage(), stage.layout().stages(), request_.batch.microbatches.size(),
                request_.evaluate ? 0 : stage.runner().weight_phases()) {
  if (!request_.evaluate || request_.is_first) stage.drop_evaluation();
  stage.runner().begin(request_.batch, !request_.evaluate);
  request_.batch.tensors.clear();
  // A replica without rows still takes part in the sums, with zeros.
  if (!request_.evaluate && schedule_.is_done()) complete_buckets_ = stage.state().buckets().size();
}

std::vector<std::size_t> StageStep::senders(Channel channel) const {
  const detail::StageLayout& layout = stage_.layout();
  const std::size_t replica = layout.replica_of(stage_.rank());
  std::vector<std::size_t> ranks;
  for (const auto& edge : (request_.evaluate ? layout.evaluation : layout.training).edges) {
    if (channel == Channel::activations && edge.to == stage_.stage()) {
      ranks.push_back(layout.rank_of(replica, edge.from));
    }
    if (channel == Channel::gradients && edge.from == stage_.stage() && !edge.gradients.empty()) {
      ranks.push_back(layout.rank_of(replica, edge.to));
    }
  }
  return ranks;
}

std::optional<std::size_t> StageStep::missing(Channel channel, std::size_t microbatch) const {
  for (const std::size_t rank : senders(channel)) {
    if (!inbox_.contains({request(), channel, rank, microbatch, 0})) return rank;
  }
  return {};
}

StageRunner::Tensors StageStep::take(Channel channel, std::size_t microbatch) {
  StageRunner::Tensors tensors;
  for (const std::size_t rank : senders(channel)) {
    tensors[stage_.layout().stage_of(rank)] =
        inbox_.take({request(), channel, rank, microbatch, 0});
  }
  return tensors;
}

void StageStep::pass_on(Channel channel, std::size_t microbatch,
                        const StageRunner::Tensors& tensors, const Send& send) const {
  const detail::StageLayout& layout = stage_.layout();
  for (const auto& [stage, arrays] : tensors) {
    send({.receiver = layout.rank_of(layout.replica_of(stage_.rank()), stage),
          .request = request(),
          .channel = channel,
          .index = microbatch,
          .tensors = arrays});
  }
}

// The sums come first, since other nodes wait for them and they take little time.
std::optional<StageStep::Work> StageStep::advance(const Send& send) {
  if (const std::optional<Work> work = advance_sums(send)) return work;
  const std::optional<std::size_t> forward = schedule_.next_forward();
  const std::optional<std::size_t> backward = schedule_.next_backward();
  const auto task = schedule_.take(forward && !missing(Channel::activations, *forward),
                                   backward && !missing(Channel::gradients, *backward));
  return task ? std::optional(run(*task, send)) : std::nullopt;
}

StageStep::Work StageStep::run(const PipelineSchedule::Task& task, const Send& send) {
  StageRunner& runner = stage_.runner();
  const std::size_t number = task.microbatch;
  if (task.kind == PipelineSchedule::Task::Kind::forward) {
    pass_on(Channel::activations, number,
            runner.forward(number, take(Channel::activations, number)), send);
    if (request_.evaluate && stage_.stage() + 1 == stage_.layout().stages()) {
      stage_.add_to_evaluation(*request_.evaluate, request_.batch.microbatches[number]);
    }
    return {StageActivity::Kind::forward, number};
  }
  if (task.kind == PipelineSchedule::Task::Kind::backward) {
    pass_on(Channel::gradients, number, runner.backward(number, take(Channel::gradients, number)),
            send);
    return {StageActivity::Kind::backward, number};
  }
  runner.add_weight_gradients(number, task.phase);
  if (number + 1 == request_.batch.microbatches.size()) {
    complete_buckets_ = std::min(task.phase + 1, stage_.state().buckets().size());
  }
  // With no earlier stage to serve first, these phases are all of backward.
  return {
      stage_.stage() == 0 ? StageActivity::Kind::backward : StageActivity::Kind::weight_gradients,
      number};
}

std::optional<StageStep::Work> StageStep::advance_sums(const Send& send) {
  while (begun_buckets_ < complete_buckets_) {
    begin_sum(stage_.state().buckets()[begun_buckets_++], send);
  }
  for (auto& [position, sum] : sums_) {
    const std::size_t bucket = position;
    const StageInbox::Key key{request(), Channel::sum, sum.previous, bucket, sum.ring.hop()};
    if (!inbox_.contains(key)) continue;
    const std::vector<detail::Array> chunk = inbox_.take(key);
    if (chunk.size() != 1) throw Error("a part of a sum must be one tensor");
    sum.ring.receive(chunk[0]);
    if (!sum.ring.is_done()) {
      send_hop(bucket, sum, send);
    } else {
      const detail::Array& own = stage_.state().bucket(bucket);
      const detail::Array& total = sum.ring.values();
      if (total.memory != own.memory) {
        stage_.backend().upload(own.data(), total.data(), own.spec.bytes());
      }
      sums_.erase(bucket);
    }
    return Work{StageActivity::Kind::sum, bucket};
  }
  return {};
}

void StageStep::begin_sum(std::size_t bucket, const Send& send) {
  const std::vector<std::size_t> ring = stage_.layout().ring(stage_.layout().buckets[bucket]);
  if (ring.size() == 1) return;
  const auto own = static_cast<std::size_t>(std::ranges::find(ring, stage_.rank()) - ring.begin());
  const Sum sum{{download(stage_.state().bucket(bucket), stage_.backend()), own, ring.size()},
                ring[(own + ring.size() - 1) % ring.size()],
                ring[(own + 1) % ring.size()]};
  send_hop(bucket, sums_.emplace(bucket, sum).first->second, send);
}

void StageStep::send_hop(std::size_t bucket, const Sum& sum, const Send& send) const {
  send({.receiver = sum.next,
        .request = request(),
        .channel = Channel::sum,
        .index = bucket,
        .hop = sum.ring.hop(),
        .tensors = {sum.ring.outgoing()}});
}

std::optional<std::size_t> StageStep::awaited() const {
  if (const auto forward = schedule_.next_forward()) return missing(Channel::activations, *forward);
  if (const auto backward = schedule_.next_backward())
    return missing(Channel::gradients, *backward);
  return sums_.empty() ? std::nullopt : std::optional(sums_.begin()->second.previous);
}

StageReply StageStep::finish() {
  if (request_.evaluate) {
    return {.evaluation = request_.is_last ? stage_.finish_evaluation() : std::nullopt};
  }
  const detail::Array totals = download(stage_.state().totals(), stage_.backend());
  const bool gives_norm =
      stage_.config().clipping.norm && stage_.layout().replica_of(stage_.rank()) == 0;
  return {.loss = totals.data<double>()[0],
          .numerator = totals.data<double>()[1],
          .denominator = totals.data<double>()[2],
          .squared_norm = gives_norm ? stage_.state().squared_norm() : 0};
}

}  // namespace weft::actors
