#include "actors/node/stages/stage_worker.hpp"

#include <fmt/core.h>

#include <exception>
#include <numeric>
#include <utility>

#include "actors/core/actor_ids.hpp"
#include "monitoring/instruments.hpp"

namespace weft::actors {

void StageWorker::receive(Envelope envelope, Outbox& out) {
  conversation_ = envelope.conversation;
  try {
    handle(envelope, out);
  } catch (const std::exception& error) {
    step_.reset();
    const std::string place = place_name(setup_.node, setup_.device);
    answer({.fault = fmt::format("{}: {}", place, error.what()), .lost_link = lost_link_}, out);
  }
}

void StageWorker::handle(Envelope& envelope, Outbox& out) {
  if (envelope.as<Nudge>() != nullptr) {
    is_awake_ = false;
    work(out);
  } else if (auto* tensors = envelope.as<StageTensors>()) {
    inbox_.add(std::move(*tensors), std::move(envelope.attachments.charge));
    wake(out);
  } else if (auto* run = envelope.as<RunStage>()) {
    accept(run->request, out);
    activities_.set_tracing(run->traces);
    rows_ = std::reduce(run->batch.microbatches.begin(), run->batch.microbatches.end(), 0.0);
    step_.emplace(stage_.value(), inbox_, std::move(*run));
    work(out);
  } else if (const auto* step = envelope.as<UpdateStage>()) {
    update(*step, out);
  } else if (const auto* stage = envelope.as<InstallStage>()) {
    accept(stage->request, out);
    install(*stage);
    answer({}, out);
  } else if (const auto* load = envelope.as<LoadStage>()) {
    accept(load->request, out);
    answer(stage_.value().load(*load, setup_.shares_files), out);
  } else if (const auto* save = envelope.as<SaveStage>()) {
    accept(save->request, out);
    answer(stage_.value().save(*save, setup_.shares_files), out);
  } else if (envelope.as<Cancel>() != nullptr) {
    step_.reset();
    unanswered_.reset();
    activities_.end_wait(out.now());
  } else if (const auto* parted = envelope.as<Parted>()) {
    lost_link_ = lost_link_ || !broken_;
    throw Error(*(broken_ = broken_.value_or(parted->reason)));
  } else if (const auto* refusal = envelope.as<Refusal>()) {
    throw Error(*(broken_ = broken_.value_or(refusal->reason)));
  } else if (envelope.as<Forget>() != nullptr) {
    out.quit();
  }
}

void StageWorker::accept(Id request, Outbox& out) {
  unanswered_ = request;
  step_.reset();
  has_gradients_ = false;
  inbox_.drop_before(request);
  activities_.end_wait(out.now());
  if (broken_) throw Error(*broken_);
}

void StageWorker::install(const InstallStage& request) {
  broken_ = "the stage is not installed";
  stage_.emplace(request, setup_.device,
                 [quota = setup_.quota](double bytes, std::string_view what) {
                   return quota->hold(bytes, what);
                 });
  for (const StagePeer& peer : request.peers) peers_[peer.rank] = peer;
  broken_.reset();
}

void StageWorker::update(const UpdateStage& request, Outbox& out) {
  const Time begin = out.now();
  try {
    if (!std::exchange(has_gradients_, false)) throw Error("it has no gradients");
    stage_.value().state().update(request.lr, request.step, request.scale);
    // A replica's rows count once.
    if (stage_->stage() == 0) series(monitoring::Metric::trained_samples).add(rows_);
  } catch (const std::exception& error) {
    // The other nodes have stepped, so these weights no longer belong with theirs.
    broken_ = broken_.value_or(fmt::format("the optimiser's step failed: {}", error.what()));
  }
  activities_.add_work(StageActivity::Kind::optimizer, 0, begin, out.now());
}

void StageWorker::work(Outbox& out) {
  if (!step_) return;
  const StageStep::Send send = [&](StageTensors message) {
    message.sender = stage_->rank();
    message.route = peers_.at(message.receiver).route;
    out.send(setup_.links.at(message.receiver), conversation_, message);
  };
  const Time begin = out.now();
  if (const std::optional<StageStep::Work> done = step_->advance(send)) {
    activities_.add_work(done->kind, done->index, begin, out.now());
    wake(out);
  } else if (const std::optional<std::size_t> rank = step_->awaited()) {
    activities_.wait_for(peers_.at(*rank), begin);
  } else {
    StageReply reply = step_->finish();
    has_gradients_ = step_->is_training();
    step_.reset();
    answer(std::move(reply), out);
  }
}

void StageWorker::wake(Outbox& out) {
  if (step_ && !std::exchange(is_awake_, true)) out.post(setup_.id, conversation_, Nudge{});
}

void StageWorker::answer(StageReply reply, Outbox& out) {
  if (!unanswered_) return;
  reply.request = *unanswered_;
  activities_.end_wait(out.now());
  reply.activities = activities_.take(out.now());
  out.send(setup_.driver, conversation_, reply);
  unanswered_.reset();
}

}  // namespace weft::actors
