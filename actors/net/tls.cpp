#include "actors/net/tls.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "actors/net/key_files.hpp"

namespace weft::actors {
namespace {

using x509::require;

/// Far below what AES-GCM may encrypt under one key.
constexpr std::uint64_t bytes_per_key = std::uint64_t{1} << 30;
/// How often to verify the peer's certificate again, apart from at its expiry and after a change of
/// the trusted files. An authority or a revocation list may expire too.
constexpr std::chrono::minutes review_interval{1};
/// OpenSSL reads a coarser clock, and may accept a certificate for a moment after its expiry.
constexpr Duration expiry_retry{100};
/// The application protocol (ALPN) that an applicant asks for, after its length.
constexpr std::string_view enrollment_protocol = "\x0dweft-enroll/1";
/// How many certificates that do not extend its link a peer may send. Each takes time to check.
constexpr int max_useless_renewals = 16;

/// What OpenSSL's callbacks work on.
struct Channel {
  std::span<const char> incoming;
  std::vector<char> outgoing;
  std::shared_ptr<const TrustStore> trust;
  int purpose = 0;
  std::string refusal;  ///< Why the peer's certificate was refused.
  /// At a listener that accepts applicants: the certificate to show them, in PEM.
  std::string applicants_authority;
  /// At an applicant: the digest of the authority, and then its certificate in PEM.
  std::string pin;
  std::string pinned_authority;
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

const unsigned char* protocol_bytes() {
  return reinterpret_cast<const unsigned char*>(enrollment_protocol.data());
}

/// If the peer is an applicant and this listener accepts those, makes the peer's certificate
/// optional, and adds the authority's certificate to this end's chain.
int select_protocol(SSL* ssl, const unsigned char** selected, unsigned char* selected_size,
                    const unsigned char* offered, unsigned offered_size,
                    void* /*unused*/) noexcept {
  const Channel& channel = channel_of(SSL_get_rbio(ssl));
  if (channel.applicants_authority.empty() ||
      std::string_view(reinterpret_cast<const char*>(offered), offered_size) !=
          enrollment_protocol) {
    return SSL_TLSEXT_ERR_NOACK;
  }
  try {
    const auto authority = x509::parse_certificates(channel.applicants_authority, "the authority");
    if (SSL_add1_chain_cert(ssl, authority.front().get()) != 1) return SSL_TLSEXT_ERR_ALERT_FATAL;
  } catch (const std::exception&) {
    return SSL_TLSEXT_ERR_ALERT_FATAL;
  }
  SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
  *selected = protocol_bytes() + 1;
  *selected_size = protocol_bytes()[0];
  return SSL_TLSEXT_ERR_OK;
}

/// At an applicant, trusts the certificate among those `shown` that has the pinned digest.
void trust_pinned_authority(const SSL* ssl, STACK_OF(X509) * shown, Channel& channel) {
  const unsigned char* protocol = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(ssl, &protocol, &size);
  if (size == 0) {
    throw Error(
        "it does not enrol anyone; only `weft serve` does, with an authority from `weft certs "
        "init`");
  }
  for (int i = 0; i < sk_X509_num(shown); ++i) {
    X509* certificate = sk_X509_value(shown, i);
    if (x509::digest_of(*certificate) != channel.pin) continue;
    channel.trust = std::make_shared<TrustStore>(*certificate);
    channel.pinned_authority = x509::to_pem(*certificate);
    return;
  }
  throw Error(
      "its authority is not the one that the token is for; the token is for another "
      "coordinator, or this one is an impostor");
}

int judge_peer(X509_STORE_CTX* check, void* /*unused*/) noexcept {
  const auto* ssl =
      static_cast<SSL*>(X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
  Channel& channel = channel_of(SSL_get_rbio(ssl));
  try {
    if (!channel.trust) trust_pinned_authority(ssl, X509_STORE_CTX_get0_untrusted(check), channel);
  } catch (const std::exception& error) {
    channel.refusal = error.what();
    X509_STORE_CTX_set_error(check, X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY);
    return 0;
  }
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
    SSL_CTX_set_alpn_select_cb(context, select_protocol, nullptr);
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

  /// The peer's newest certificate, which is null for an applicant, and the rest of its chain.
  X509* peer_leaf() const {
    return renewed_peer ? renewed_peer->leaf() : SSL_get0_peer_certificate(ssl.get());
  }
  STACK_OF(X509) * peer_others() const {
    return renewed_peer ? renewed_peer->others() : SSL_get_peer_cert_chain(ssl.get());
  }

  /// Notes which certificate the peer knows this end by, and when to look for a newer one.
  void note_shown(const CertifiedKey& proof, Time now) {
    using namespace std::chrono;
    shown_digest = proof.digest;
    // Links are checked every 10 seconds anyway.
    const auto left =
        duration_cast<Duration>(proof.expiry - floor<std::chrono::seconds>(system_clock::now()));
    const bool is_near = left > Duration::zero() && left < minutes(1);
    next_review = is_near ? now + left / 8 : never;
  }

  /// Has the next review come no later than the expiry of the peer's certificate.
  void schedule_expiry(Time now) {
    peer_deadline = now + std::clamp<Duration>(peer_time_left(), expiry_retry, review_interval);
  }

  Duration peer_time_left() const {
    return peer_expiry - std::chrono::floor<Duration>(std::chrono::system_clock::now());
  }

  std::shared_ptr<const Credentials> credentials;  ///< Null for an applicant.
  Channel channel;
  x509::Owned<SSL, SSL_free> ssl;
  bool established = false;
  std::uint64_t bytes_under_key = 0;
  Time reviewed;
  Time next_review = never;
  std::chrono::sys_seconds peer_expiry;  ///< Of the chain that was verified last.
  Time peer_deadline = never;
  std::string shown_digest;
  std::string unsent_renewal;
  std::optional<Chain> renewed_peer;
  int useless_renewals = 0;
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> plain{};
};

TlsSession::TlsSession(std::shared_ptr<const Credentials> credentials, Side side,
                       const std::string& host)
    : state_(std::make_unique<State>()) {
  const auto proof = credentials->files().proof.get();
  state_->channel.trust = credentials->files().trust.get();
  state_->credentials = std::move(credentials);
  state_->note_shown(*proof, std::chrono::steady_clock::now());
  begin(side, host, proof.get());
}

TlsSession::TlsSession(AuthorityPin pin, const std::string& host)
    : state_(std::make_unique<State>()) {
  state_->channel.pin = std::move(pin.digest);
  begin(Side::dialled, host, nullptr);
}

void TlsSession::begin(Side side, const std::string& host, const CertifiedKey* proof) {
  static const Common common;
  Channel& channel = state_->channel;
  channel.purpose = side == Side::dialled ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT;

  ERR_clear_error();
  state_->ssl.reset(SSL_new(common.context));
  SSL* ssl = state_->ssl.get();
  x509::Bio bio(BIO_new(common.method));
  require(ssl != nullptr && bio, "cannot set up TLS");
  if (proof != nullptr) {
    require(SSL_use_cert_and_key(ssl, proof->chain.leaf(), proof->key.get(), proof->chain.others(),
                                 1) == 1,
            "cannot use this end's certificate");
  } else {
    require(SSL_set_alpn_protos(ssl, protocol_bytes(), enrollment_protocol.size()) == 0,
            "cannot set up TLS");
  }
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

void TlsSession::accept_applicants(std::string authority) {
  state_->channel.applicants_authority = std::move(authority);
}

std::string TlsSession::pinned_authority() const {
  return state_->channel.pinned_authority;
}

std::span<const char> TlsSession::read(std::span<const char>& bytes) {
  SSL* ssl = state_->ssl.get();
  std::size_t size = 0;
  state_->channel.incoming = bytes;
  ERR_clear_error();
  const int result = SSL_read_ex(ssl, state_->plain.data(), state_->plain.size(), &size);
  bytes = std::exchange(state_->channel.incoming, {});
  state_->check(result);
  if (SSL_is_init_finished(ssl) == 1 && !std::exchange(state_->established, true) &&
      state_->credentials && state_->peer_leaf() != nullptr) {
    state_->peer_expiry = x509::expiry_of(*state_->peer_leaf(), state_->peer_others());
    state_->schedule_expiry(std::chrono::steady_clock::now());
  }
  return std::span(state_->plain).first(size);
}

bool TlsSession::established() const {
  return state_->established;
}

Identity TlsSession::peer() const {
  const X509* certificate = state_->peer_leaf();
  if (certificate == nullptr) throw Error("it has no certificate");
  return x509::dated_identity_of(*certificate, state_->peer_others());
}

bool TlsSession::is_peer_anonymous() const {
  return !state_->channel.applicants_authority.empty() && state_->peer_leaf() == nullptr;
}

void TlsSession::review(Time now) {
  if (!established() || !state_->credentials) return;
  const auto proof = state_->credentials->files().proof.get();
  if (proof->digest != state_->shown_digest &&
      x509::have_same_key(*proof->chain.leaf(), *SSL_get_certificate(state_->ssl.get()))) {
    state_->unsent_renewal = proof->chain.pem();
  }
  state_->note_shown(*proof, now);
  if (is_peer_anonymous()) return;

  Channel& channel = state_->channel;
  const auto previous = std::exchange(channel.trust, state_->credentials->files().trust.get());
  if (channel.trust != previous || now >= state_->reviewed + review_interval ||
      state_->peer_time_left() <= Duration::zero()) {
    state_->reviewed = now;
    X509* leaf = state_->peer_leaf();
    // Read before the verdict, so that a certificate that expires in between is judged again.
    const auto expiry = x509::expiry_of(*leaf, state_->peer_others());
    const int verdict = channel.trust->judge(leaf, state_->peer_others(), channel.purpose);
    if (verdict != X509_V_OK) throw Error(TrustStore::refusal(leaf, verdict));
    state_->peer_expiry = expiry;
  }
  state_->schedule_expiry(now);
}

Time TlsSession::next_review() const {
  return established() ? std::min(state_->next_review, state_->peer_deadline) : never;
}

std::string TlsSession::take_renewal() {
  return std::exchange(state_->unsent_renewal, {});
}

bool TlsSession::accept_renewal(std::string_view chain) {
  const Identity old = peer();
  Chain renewed(x509::parse_certificates(chain, "its renewed certificate"));
  const Channel& channel = state_->channel;
  const X509* leaf = state_->peer_leaf();
  const bool is_sound =
      x509::have_same_key(*renewed.leaf(), *leaf) &&
      X509_subject_name_cmp(renewed.leaf(), leaf) == 0 &&
      channel.trust->judge(renewed.leaf(), renewed.others(), channel.purpose) == X509_V_OK;
  if (is_sound) {
    state_->peer_expiry = x509::expiry_of(*renewed.leaf(), renewed.others());
    state_->renewed_peer = std::move(renewed);
  }
  if (peer().certificate_expiry <= old.certificate_expiry &&
      ++state_->useless_renewals > max_useless_renewals) {
    throw Error("it keeps sending certificates that renew nothing");
  }
  return is_sound;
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
