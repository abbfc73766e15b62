#pragma once

// The CAF messages of hosted actors and brokers. CAF never serialises them: they stay in the
// process.

#include <algorithm>
#include <caf/actor_system.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/mailbox_element.hpp>
#include <chrono>
#include <string>

#include "actors/core/time.hpp"
#include "actors/messages/packet.hpp"

namespace weft::actors {

/// Carries a packet to an actor, or to a link that is to send it.
struct Delivery {
  Peer from = itself;
  Packet packet;
  bool is_brief = false;
};

/// The message that an Alarm's timer sends.
struct Wake {
  Time at;
};

/// To a link: ask the peer for a sign of life.
struct Probe {};

struct Close {
  std::string reason;
};

/// Wakes an actor by its earliest deadline, and sets no timer while it has none.
class Alarm {
 public:
  template <class Self>
  void set(Self& self, Time deadline) {
    if (deadline >= at_) return;
    // CAF cannot cancel a delayed message, and keeps its receiver in memory until it is due.
    constexpr std::chrono::seconds longest(10);
    const Time now = std::chrono::steady_clock::now();
    at_ = std::clamp(deadline, now, now + longest);
    // An ended broker keeps its mailbox, where a message from itself would keep it alive for ever.
    // So the message must have no sender, which rules out CAF 0.17.6's delayed_anon_send: that sets
    // a sender despite its name.
    self.system().clock().schedule_message(
        at_, self.ctrl(),
        caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, Wake{at_}));
  }

  void rang(const Wake& wake) {
    if (wake.at == at_) at_ = never;
  }

 private:
  Time at_ = never;
};

}  // namespace weft::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(weft::actors::Delivery)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(weft::actors::Wake)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(weft::actors::Probe)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(weft::actors::Close)
