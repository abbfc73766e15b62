#include "actors/net/link.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace weft::actors {
namespace {

/// The shortest heartbeat interval, however short a timeout the peer asks for.
constexpr Duration min_heartbeat_interval{10};
/// The heartbeat interval while a long message arrives. The sender's probe may be queued behind
/// that message, so this end must show that it is alive without being probed.
constexpr Duration busy_heartbeat_interval{1000};

// The first byte of a connection.
constexpr char tls_opening = 0x16;
constexpr char plain_opening = 0;

}  // namespace

Link::Link(Identity identity, LinkLimits limits, Time now, std::unique_ptr<TlsSession> tls)
    : identity_(std::move(identity)),
      limits_(limits),
      tls_(std::move(tls)),
      reader_({}, limits.room),
      writer_(limits.backlog),
      opened_(now),
      last_received_(now),
      last_sent_(now),
      drained_(now) {}

std::optional<FrameReader::Item> Link::read(std::span<const char>& bytes, Time now) {
  last_received_ = now;
  if (!bytes.empty() && !std::exchange(has_begun_, true)) check_opening(bytes);
  auto item = tls_ ? decrypt(bytes) : reader_.read(bytes);
  if (auto* hello = item ? std::get_if<Hello>(&*item) : nullptr) {
    if (tls_) authenticate(*hello);
    heartbeat_interval_ = std::max(hello->patience / 4, min_heartbeat_interval);
  }
  if (const auto chain = reader_.take_certificate()) {
    if (!tls_) throw Error("it sent a certificate on a link in the clear");
    if (tls_->accept_renewal(*chain)) renewed_peer_ = tls_->peer();
  }
  return item;
}

void Link::authenticate(Hello& hello) const {
  if (hello.service == Service::certificates && tls_->is_peer_anonymous()) return;
  const Identity certified = tls_->peer();
  check_claim(hello.identity, certified);
  hello.identity.certificate_expiry = certified.certificate_expiry;
  hello.identity.certificate_overdue = certified.certificate_overdue;
  hello.identity.authenticated = true;
}

void Link::check_opening(std::span<const char> bytes) {
  if (!tls_ && bytes.front() == tls_opening) {
    throw Error("one end uses TLS, and the other has no certificate");
  }
  if (!tls_ || bytes.front() != plain_opening) return;
  peer_is_plain_ = true;
  // A listener at its connection limit sends a plaintext goodbye before any handshake.
  const auto item = FrameReader().read(bytes);
  const auto* goodbye = item ? std::get_if<Goodbye>(&*item) : nullptr;
  throw Error(goodbye != nullptr ? "it hung up: " + goodbye->reason
                                 : "one end uses TLS, and the other has no certificate");
}

std::optional<FrameReader::Item> Link::decrypt(std::span<const char>& bytes) {
  while (true) {
    if (decrypted_.empty()) decrypted_ = tls_->read(bytes);
    if (decrypted_.empty()) return {};
    if (auto item = reader_.read(decrypted_)) return item;
  }
}

void Link::write(std::vector<char>& out, std::size_t unsent, Time now) {
  if (unsent == 0 || unsent < unsent_) drained_ = now;
  const std::size_t before = out.size();
  if (!tls_) {
    write_frames(out, unsent, now);
  } else {
    std::vector<char> frames;
    if (tls_->established()) write_frames(frames, unsent, now);
    tls_->write(frames, out);
  }
  unsent_ = unsent + out.size() - before;
}

void Link::write_frames(std::vector<char>& out, std::size_t unsent, Time now) {
  const std::size_t before = out.size();
  if (!std::exchange(sent_hello_, true))
    write_hello(out, {identity_, limits_.silence, {}, addresses_, service_});
  if (!heartbeat_interval_) return;
  if (std::exchange(wants_probe_, false)) write_frame(out, FrameKind::probe);
  if (const std::string chain = tls_ ? tls_->take_renewal() : "";
      !chain.empty() && chain.size() <= max_chain_bytes) {
    write_frame(out, FrameKind::certificate, chain);
  }
  if (unsent < window_bytes) writer_.write(out, window_bytes - unsent);
  // Any pending bytes serve as a heartbeat, so heartbeats do not pile up for a peer that does not
  // read.
  const bool quiet = unsent == 0 && out.size() == before;
  const Duration interval = reader_.midway()
                                ? std::min(*heartbeat_interval_, busy_heartbeat_interval)
                                : *heartbeat_interval_;
  if (!reader_.take_probe() && quiet && now < last_sent_ + interval) return;
  if (quiet) write_frame(out, FrameKind::heartbeat);
  last_sent_ = now;
}

void Link::write_final_bytes(std::vector<char>& out, const std::string& reason) {
  if (!tls_ || peer_is_plain_) return write_goodbye(out, reason);
  std::vector<char> goodbye;
  if (tls_->established()) write_goodbye(goodbye, reason);
  try {
    tls_->write(goodbye, out);
  } catch (const Error&) {
    tls_->flush(out);
  }
}

void Link::check(Time now) const {
  if (now >= give_up_at()) {
    throw Error(heartbeat_interval_
                    ? fmt::format("it was silent for {} s", seconds(limits_.silence))
                    : fmt::format("no handshake came within {} s", seconds(limits_.handshake)));
  }
  // Twice the silence timeout, so that a peer that has stopped altogether is reported as silent.
  if (const Duration stall = 2 * limits_.silence; unsent_ > 0 && now - drained_ >= stall) {
    throw Error(fmt::format("it does not read: it took no byte for {} s", seconds(stall)));
  }
  if (tls_) tls_->review(now);
}

Time Link::next_deadline() const {
  if (!heartbeat_interval_) return give_up_at();
  return std::min(
      {give_up_at(), last_sent_ + *heartbeat_interval_, tls_ ? tls_->next_review() : never});
}

Time Link::give_up_at() const {
  return heartbeat_interval_ ? last_received_ + limits_.silence : opened_ + limits_.handshake;
}

}  // namespace weft::actors
