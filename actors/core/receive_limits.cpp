#include "actors/core/receive_limits.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "actors/messages/message.hpp"
#include "messages_generated.h"
#include "runtime/base/verify_flatbuffer.hpp"

namespace weft::actors {
namespace {

using schema::Body;

/// Only for a packet that this end has made, or has verified.
const schema::Message& root_of(const Packet& packet) {
  return *schema::GetMessage(packet.bytes.data());
}

/// Adds a message to a backlog. Only the bytes that already wait are checked against `limit`, so
/// that a message of any allowed size can follow another.
ReceiveLimits::Reservation reserve(const std::shared_ptr<ReceiveLimits::Backlog>& backlog,
                                   std::uint64_t bytes, std::uint64_t limit) {
  if (const std::uint64_t waiting = *backlog; waiting > limit) {
    throw Error(fmt::format(
        "it sends faster than its messages are read: {} bytes wait, and the limit is {}", waiting,
        limit));
  }
  const std::uint64_t cost = sizeof(Packet) + bytes;
  *backlog += cost;
  return {backlog.get(), [backlog, cost](const void* /*same*/) { *backlog -= cost; }};
}

/// The packet to deliver in place of a refused one. A refused Transfer becomes a Transfer with a
/// fault, since a Receive waits for it.
Packet replacement_for(const Packet& refused, std::string reason) {
  const schema::Transfer* transfer =
      refused.verified ? root_of(refused).body_as_Transfer() : nullptr;
  if (transfer == nullptr)
    return {.conversation = refused.conversation, .refusal = std::move(reason)};
  return pack(refused.conversation, Transfer{transfer->route(),
                                             transfer->transfer(),
                                             {{}, detail::make_fault(std::move(reason))}});
}

}  // namespace

ReceiveLimits::ReceiveLimits(Role peer, std::uint64_t quota, std::shared_ptr<Backlog> work)
    : peer_(peer), quota_(quota), work_(std::move(work)) {}

void ReceiveLimits::sending(const Packet& packet) {
  const std::lock_guard lock(mutex_);
  switch (root_of(packet).body_type()) {
    case Body::Installed: installed_.insert(packet.conversation); break;
    case Body::MissingWeights: awaiting_weights_.insert(packet.conversation); break;
    case Body::Run: {
      std::uint64_t elements = 0;
      for (const detail::Array& weight : packet.arrays) elements += weight.spec.count();
      std::uint64_t& bytes = jobs_[packet.conversation].update_bytes;
      bytes = std::max(bytes, update_bytes_per_element * elements);
      break;
    }
    case Body::Survey:
    case Body::Fetch: ++jobs_[packet.conversation].answers_due; break;
    case Body::Describe: ++catalogues_due_; break;
    case Body::Forget:
      // Keep the entry while an answer is due, or that answer would end the site's link.
      if (jobs_[packet.conversation].answers_due == 0) jobs_.erase(packet.conversation);
      stage_bytes_.erase(packet.conversation);
      break;
    default: break;
  }
}

void ReceiveLimits::expect(Id transfer, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  transfers_due_[transfer] = bytes;
}

void ReceiveLimits::expect_from_stage(Conversation run, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  std::uint64_t& most = stage_bytes_[run];
  most = std::max(most, bytes);
}

void ReceiveLimits::open(Route ticket) {
  const std::lock_guard lock(mutex_);
  routes_.insert(ticket);
}

void ReceiveLimits::close(Route ticket) {
  const std::lock_guard lock(mutex_);
  routes_.erase(ticket);
}

ReceiveLimits::Reservation ReceiveLimits::reserve_parcel(std::uint64_t bytes) {
  if (bytes <= small_bytes) return {};
  if (peer_ == Role::driver) return reserve(work_, bytes, quota_ + work_backlog);
  const std::lock_guard lock(mutex_);
  if (awaits_long_answer()) return {};
  throw Error(fmt::format("a message of {} bytes is over the {} that may come unasked", bytes,
                          small_bytes));
}

std::optional<Packet> ReceiveLimits::admit(Packet& packet, std::uint64_t tensor_bytes) {
  using Basis = Allowance::Basis;
  packet.verified = detail::verified<schema::Message>(packet.bytes) != nullptr;
  Allowance allowance;
  if (packet.verified) {
    const std::lock_guard lock(mutex_);
    allowance = work_ ? allowance_at_node(packet) : allowance_at_driver(packet);
  }
  const auto count_in_backlog = [&](Packet& waiting, std::uint64_t bytes) {
    if (allowance.basis == Basis::answer) return;
    if (allowance.basis == Basis::stage) {
      waiting.attachments.charge = reserve(of_stages_, bytes, (4 * allowance.bytes) + work_backlog);
      return;
    }
    const bool is_work = allowance.basis == Basis::work || peer_ == Role::driver;
    waiting.attachments.charge = is_work ? reserve(work_, bytes, quota_ + work_backlog)
                                         : reserve(small_, bytes, small_backlog);
  };

  const std::uint64_t bytes = packet.bytes.size() + tensor_bytes;
  const std::uint64_t judged = allowance.basis == Basis::work ? tensor_bytes : bytes;
  if (judged <= allowance.bytes) {
    count_in_backlog(packet, bytes);
    return {};
  }
  const char* limit = "may come unasked";
  if (allowance.basis == Basis::answer || allowance.basis == Basis::stage) limit = "were asked for";
  if (allowance.basis == Basis::work) limit = "the node's quota allows";
  Packet replacement = replacement_for(
      packet,
      fmt::format("a message of {} bytes is over the {} that {}", judged, allowance.bytes, limit));
  count_in_backlog(replacement, replacement.bytes.size() + replacement.refusal.size());
  return replacement;
}

ReceiveLimits::Allowance ReceiveLimits::allowance_at_driver(const Packet& packet) {
  constexpr auto answer = Allowance::Basis::answer;
  const schema::Message& root = root_of(packet);
  switch (root.body_type()) {
    case Body::Transfer: {
      const auto due = transfers_due_.extract(root.body_as_Transfer()->transfer());
      return due ? Allowance{due.mapped() + small_bytes, answer} : Allowance();
    }
    case Body::StageTensors:
    case Body::StageReply: {
      const auto run = stage_bytes_.find(packet.conversation);
      if (run == stage_bytes_.end()) return {};
      return {run->second + small_bytes, Allowance::Basis::stage};
    }
    case Body::Catalogue:
      if (catalogues_due_ == 0) return {};
      --catalogues_due_;
      return {max_message_bytes, answer};
    case Body::Surveyed:
    case Body::Outcome:
    case Body::Refusal: {
      const auto found = jobs_.find(packet.conversation);
      if (found == jobs_.end() || found->second.answers_due == 0) return {};
      const std::uint64_t update_bytes = found->second.update_bytes;
      // A survey's conversation has no Run, and ends with its answer.
      if (--found->second.answers_due == 0 && update_bytes == 0) jobs_.erase(found);
      if (root.body_type() == Body::Refusal) return {};
      // Beside the weights there may be a summary, or the keys and shares of a secure sum.
      return {packet.bytes.size() + update_bytes + small_bytes, answer};
    }
    default: return {};
  }
}

ReceiveLimits::Allowance ReceiveLimits::allowance_at_node(const Packet& packet) {
  const Allowance work{quota_, Allowance::Basis::work};
  const schema::Message& root = root_of(packet);
  if (peer_ != Role::driver) {
    Route route = via_driver;
    if (const auto* transfer = root.body_as_Transfer()) route = transfer->route();
    if (const auto* tensors = root.body_as_StageTensors()) route = tensors->route();
    return routes_.contains(route) ? work : Allowance();
  }
  switch (root.body_type()) {
    case Body::Install:
    case Body::Survey:
    case Body::Steps:
    case Body::Transfer:
    case Body::InstallStage:
    case Body::LoadStage:
    case Body::RunStage:
    case Body::StageTensors:
    case Body::Assignment: return work;
    case Body::Run:
    case Body::Fetch: return installed_.contains(packet.conversation) ? work : Allowance();
    case Body::FrozenWeights:
      return awaiting_weights_.erase(packet.conversation) > 0 ? work : Allowance();
    case Body::Forget:
      installed_.erase(packet.conversation);
      awaiting_weights_.erase(packet.conversation);
      return {};
    default: return {};
  }
}

bool ReceiveLimits::awaits_long_answer() const {
  return catalogues_due_ > 0 ||
         std::ranges::any_of(jobs_, [](const auto& job) { return job.second.answers_due > 0; });
}

}  // namespace weft::actors
