// What enrolment reads: a token, requests and their answers, and a record on the disk.

#include <weft/authority.hpp>

#include "actors/enrollment/proofs.hpp"
#include "actors/net/frames.hpp"
#include "actors/net/issuer.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

using actors::Body;

struct SoundCertificate {
  TlsFiles files = Authority::create(scratch() / "ca")
                       .issue("north", CertificateRole::site, scratch() / "north");
  actors::x509::Certificate authority =
      std::move(actors::x509::read_certificates(files.ca).front());
  actors::RenewalRequest renewal = actors::make_renewal(actors::Credentials(files));
  std::string fingerprint = actors::prove(renewal).fingerprint;
};

const SoundCertificate& sound_certificate() {
  static const SoundCertificate only;
  return only;
}

template <class Bytes>
std::string seed_of(unsigned kind, const Bytes& bytes) {
  return byte(kind) + std::string(bytes.begin(), bytes.end());
}

/// A client's hello, a renewed certificate, and one packet.
std::vector<char> client_frames(const actors::Packet& packet) {
  std::vector<char> frames;
  actors::write_hello(
      frames, {.identity = {"ada", actors::Role::submitter}, .service = actors::Service::requests});
  actors::write_frame(frames, actors::FrameKind::certificate,
                      sound_certificate().renewal.proof.chain);
  actors::PacketWriter writer;
  writer.push(packet);
  writer.write(frames, 1);
  return frames;
}

Seeds enrollment_seeds() {
  const actors::EnrollmentToken token{{"no.rth"},
                                      std::string(32, 'p'),
                                      std::string(32, 's'),
                                      actors::checked_date(2'000'000'000),
                                      "endorsement"};
  const Body application =
      actors::encode_query(actors::make_application(token, actors::new_key().get()));
  const actors::RenewalRequest& renewal = sound_certificate().renewal;
  const actors::Grant grant{renewal.proof.chain, "revocations"};
  return {
      seed_of(0, token.text()),
      seed_of(1, application),
      seed_of(1, actors::encode_query(renewal)),
      seed_of(1, actors::encode_query(actors::ListWaiting{"0a"})),
      seed_of(1, actors::encode_query(actors::SignerVerdict{"0a", grant, "no"})),
      seed_of(2, actors::encode_grant(grant)),
      seed_of(3, actors::encode_waiting({{"0a", application}, {"0b", {}}})),
      seed_of(4, actors::encode_record({token.holder, token.expiry, {}, "0a", application, grant})),
      seed_of(5, client_frames(actors::pack_request(application))),
      seed_of(6, client_frames(actors::pack_answer(application)))};
}

bool read_token(std::string_view input) {
  const std::string text = actors::EnrollmentToken::parse(input).text();
  require(actors::EnrollmentToken::parse(text).text() == text,
          "a token that is written again stays the same");
  return true;
}

bool read_query(const Body& bytes) {
  const actors::CertificateQuery query = actors::decode_query(bytes);
  if (const auto* application = std::get_if<actors::Application>(&query))
    actors::prove(*application);
  if (const auto* renewal = std::get_if<actors::RenewalRequest>(&query)) actors::prove(*renewal);
  if (const auto* verdict = std::get_if<actors::SignerVerdict>(&query)) {
    require(verdict->id.find_first_of("/.") == std::string::npos, "an id names no other file");
  }
  return true;
}

bool read_client_frames(std::span<const char> bytes, Body (*unpack)(const actors::Packet&)) {
  actors::FrameReader reader;
  reader.limit_parcels(actors::max_application_bytes);
  while (const auto item = reader.read(bytes)) {
    if (const auto chain = reader.take_certificate())
      actors::x509::parse_certificates(*chain, "a frame");
    if (const auto* packet = std::get_if<actors::Packet>(&*item)) {
      require(packet->arrays.empty(), "a request has no tensors");
      unpack(*packet);
      return true;
    }
  }
  return false;
}

bool read_enrollment(std::string_view input) {
  const unsigned kind = take_byte(input) % 7;
  const Body bytes(input.begin(), input.end());
  switch (kind) {
    case 0: return read_token(input);
    case 1: return read_query(bytes);
    case 2:
      return actors::check_granted(actors::decode_grant(bytes).certificate,
                                   *sound_certificate().authority,
                                   sound_certificate().fingerprint) != nullptr;
    case 3: return !actors::decode_waiting(bytes).empty();
    case 4: return !actors::date_text(actors::decode_record(bytes).expiry).empty();
    case 5: return read_client_frames(input, actors::unpack_request);
    default: return read_client_frames(input, actors::unpack_answer);
  }
}

}  // namespace

const Target enrollments{"enrollments", enrollment_seeds, read_enrollment};

}  // namespace weft::fuzz
