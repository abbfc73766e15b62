#include "actors/net/tls.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "actors/net/key_files.hpp"

namespace weft::actors {
namespace {

using x509::require;

/// Far below what AES-GCM may encrypt under one key.
constexpr std::uint64_t bytes_per_key = std::uint64_t{1} << 30;
/// How soon a link ends after the peer's certificate has expired.
constexpr std::chrono::minutes review_interval{1};

/// What OpenSSL's callbacks work on.
struct Channel {
  std::span<const char> incoming;
  std::vector<char> outgoing;
  std::shared_ptr<const TrustStore> trust;
  int purpose = 0;
  std::string refusal;  ///< Why the peer's certificate was refused.
};

Channel& channel_of(BIO* bio) {
  return *static_cast<Channel*>(BIO_get_data(bio));
}

int bio_read(BIO* bio, char* buffer, std::size_t size, std::size_t* taken) noexcept {
  std::span<const char>& bytes = channel_of(bio).incoming;
  BIO_clear_retry_flags(bio);
  *taken = std::min(size, bytes.size());
  if (*taken == 0) {
    BIO_set_retry_read(bio);
    return 0;
  }
  std::memcpy(buffer, bytes.data(), *taken);
  bytes = bytes.subspan(*taken);
  return 1;
}

int bio_write(BIO* bio, const char* bytes, std::size_t size, std::size_t* given) noexcept {
  try {
    std::vector<char>& out = channel_of(bio).outgoing;
    out.insert(out.end(), bytes, bytes + size);
    *given = size;
    return 1;
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

long bio_control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) noexcept {
  return command == BIO_CTRL_FLUSH ? 1 : 0;
}

int judge_peer(X509_STORE_CTX* check, void* /*unused*/) noexcept {
  const auto* ssl =
      static_cast<SSL*>(X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
  Channel& channel = channel_of(SSL_get_rbio(ssl));
  X509* leaf = X509_STORE_CTX_get0_cert(check);
  const int verdict =
      channel.trust->judge(leaf, X509_STORE_CTX_get0_untrusted(check), channel.purpose);
  // This picks the alert, which tells the peer why.
  X509_STORE_CTX_set_error(check, verdict);
  if (verdict != X509_V_OK) channel.refusal = TrustStore::refusal(leaf, verdict);
  return verdict == X509_V_OK ? 1 : 0;
}

/// What all sessions have in common. Never freed, since a cluster may have static lifetime.
struct Common {
  Common() {
    require(context != nullptr && method != nullptr &&
                SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1,
            "cannot set up TLS");
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    SSL_CTX_set_cert_verify_callback(context, judge_peer, nullptr);
    // A resumed session would skip the certificates.
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN | SSL_MODE_RELEASE_BUFFERS);
    BIO_meth_set_read_ex(method, bio_read);
    BIO_meth_set_write_ex(method, bio_write);
    BIO_meth_set_ctrl(method, bio_control);
  }

  SSL_CTX* context = SSL_CTX_new(TLS_method());
  BIO_METHOD* method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "weft");
};

/// Describes OpenSSL's last error as the reason for dropping a link.
std::string describe_failure() {
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const std::string cause = x509::take_error();
  if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE) return "it has no certificate";
  switch (const int alert = reason - SSL_AD_REASON_OFFSET) {
    case SSL_AD_UNKNOWN_CA:
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_CERTIFICATE_EXPIRED:
    case SSL_AD_CERTIFICATE_REVOKED:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
      return fmt::format("it refused this end's certificate: {}",
                         SSL_alert_desc_string_long(alert));
    default: return "TLS failed: " + cause;
  }
}

/// The host as RFC 6066 wants it: without a final dot, and empty for an IP address.
std::string server_name(std::string host) {
  if (host.ends_with('.')) host.pop_back();
  in_addr ip{};
  return host.find(':') != std::string::npos || inet_aton(host.c_str(), &ip) != 0 ? "" : host;
}

}  // namespace

struct TlsSession::State {
  /// Throws if the last OpenSSL call failed, unless it only needs more input.
  void check(int result) {
    const int error = SSL_get_error(ssl.get(), result);
    if (error == SSL_ERROR_NONE || error == SSL_ERROR_WANT_READ) return;
    established = false;
    const std::string cause = describe_failure();
    if (error == SSL_ERROR_ZERO_RETURN) throw Error("the connection closed");
    throw Error(channel.refusal.empty() ? cause : channel.refusal);
  }

  std::shared_ptr<const Credentials> credentials;
  Channel channel;
  x509::Owned<SSL, SSL_free> ssl;
  bool established = false;
  std::uint64_t bytes_under_key = 0;
  Time reviewed;
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> plain{};
};

TlsSession::TlsSession(std::shared_ptr<const Credentials> credentials, Side side,
                       const std::string& host)
    : state_(std::make_unique<State>()) {
  static const Common common;
  const auto proof = credentials->files().proof.get();
  Channel& channel = state_->channel;
  channel.trust = credentials->files().trust.get();
  channel.purpose = side == Side::dialled ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT;
  state_->credentials = std::move(credentials);

  ERR_clear_error();
  state_->ssl.reset(SSL_new(common.context));
  SSL* ssl = state_->ssl.get();
  x509::Bio bio(BIO_new(common.method));
  require(ssl != nullptr && bio &&
              SSL_use_cert_and_key(ssl, proof->chain.leaf(), proof->key.get(),
                                   proof->chain.others(), 1) == 1,
          "cannot use this end's certificate");
  // Firewalls and load balancers route by it.
  if (const std::string name = server_name(host); !name.empty()) {
    require(SSL_set_tlsext_host_name(ssl, name.c_str()) == 1, "cannot name the server");
  }
  BIO_set_data(bio.get(), &channel);
  BIO_set_init(bio.get(), 1);
  BIO* both = bio.release();
  SSL_set_bio(ssl, both, both);
  state_->check(side == Side::dialled ? SSL_connect(ssl) : SSL_accept(ssl));
}

TlsSession::~TlsSession() = default;

std::span<const char> TlsSession::read(std::span<const char>& bytes) {
  SSL* ssl = state_->ssl.get();
  std::size_t size = 0;
  state_->channel.incoming = bytes;
  ERR_clear_error();
  const int result = SSL_read_ex(ssl, state_->plain.data(), state_->plain.size(), &size);
  bytes = std::exchange(state_->channel.incoming, {});
  state_->check(result);
  if (SSL_is_init_finished(ssl) == 1) state_->established = true;
  return std::span(state_->plain).first(size);
}

bool TlsSession::established() const {
  return state_->established;
}

Identity TlsSession::peer() const {
  const X509* certificate = SSL_get0_peer_certificate(state_->ssl.get());
  if (certificate == nullptr) throw Error("it has no certificate");
  Identity identity = x509::identity_of(*certificate);
  identity.certificate_expiry =
      x509::expiry_of(*certificate, SSL_get_peer_cert_chain(state_->ssl.get()));
  return identity;
}

void TlsSession::review(Time now) {
  if (!established()) return;
  Channel& channel = state_->channel;
  const auto previous = std::exchange(channel.trust, state_->credentials->files().trust.get());
  if (channel.trust == previous && now < state_->reviewed + review_interval) return;
  state_->reviewed = now;
  X509* leaf = SSL_get0_peer_certificate(state_->ssl.get());
  const int verdict =
      channel.trust->judge(leaf, SSL_get_peer_cert_chain(state_->ssl.get()), channel.purpose);
  if (verdict != X509_V_OK) throw Error(TrustStore::refusal(leaf, verdict));
}

void TlsSession::flush(std::vector<char>& out) {
  std::vector<char> waiting = std::exchange(state_->channel.outgoing, {});
  out.insert(out.end(), waiting.begin(), waiting.end());
}

void TlsSession::write(std::span<const char> plain, std::vector<char>& out) {
  flush(out);
  if (plain.empty()) return;
  SSL* ssl = state_->ssl.get();
  ERR_clear_error();
  state_->bytes_under_key += plain.size();
  if (state_->bytes_under_key > bytes_per_key &&
      SSL_key_update(ssl, SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
    state_->bytes_under_key = 0;
  }
  // The records go straight to the end of `out`. Each adds 22 bytes to 16 KiB.
  out.reserve(out.size() + plain.size() + plain.size() / 512 + 128);
  std::size_t written = 0;
  out.swap(state_->channel.outgoing);
  const int result = SSL_write_ex(ssl, plain.data(), plain.size(), &written);
  out.swap(state_->channel.outgoing);
  state_->check(result);
  if (written != plain.size()) throw Error("it stopped in the middle of a TLS message");
}

}  // namespace weft::actors
