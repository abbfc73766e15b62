// The side of whoever asks for a certificate: `weft enroll` and `weft certs renew`.

#include <fmt/core.h>

#include <algorithm>
#include <system_error>
#include <thread>
#include <weft/enrollment.hpp>

#include "actors/enrollment/proofs.hpp"
#include "actors/enrollment/renewer.hpp"
#include "actors/net/client_link.hpp"
#include "actors/net/issuer.hpp"
#include "runtime/base/file.hpp"
#include "runtime/base/interrupt.hpp"
#include "runtime/base/text.hpp"

namespace weft {
namespace actors {
namespace {

/// While a request waits, the pause between two polls doubles up to the second of these.
constexpr Duration first_poll_pause{100};
constexpr Duration longest_poll_pause{5000};

bool file_is_present(const std::filesystem::path& file) {
  std::error_code ignored;  // Writing the file will report it.
  return std::filesystem::exists(file, ignored);
}

void write_pem(const std::filesystem::path& file, const std::string& text,
               detail::Readers readers = detail::Readers::by_umask) {
  detail::replace_file(file, {std::as_bytes(std::span(text))}, readers);
}

/// One enrolment: its files, and its requests to the coordinator.
class Applicant {
 public:
  Applicant(EnrollmentToken token, const std::string& address, const std::filesystem::path& out,
            const ClientOptions& options)
      : token_(std::move(token)),
        address_(Address::parse("connect to", address)),
        options_(options),
        out_(out),
        files_{out / "ca.pem", out / (token_.holder.name + ".pem"),
               out / (token_.holder.name + ".key"), out / "crl.pem"} {
    check_folder();
  }

  const std::string& name() const { return token_.holder.name; }
  /// After the first ask().
  std::string fingerprint() const { return request_fingerprint(token_.holder, key_.get()); }

  /// Each request has a connection of its own, since an applicant may hold none for long.
  Grant ask() {
    ClientLink link(address_, token_.holder, Service::certificates,
                    std::make_unique<TlsSession>(AuthorityPin{token_.pin}, address_.host),
                    options_);
    authority_ = link.link().tls()->pinned_authority();
    coordinator_ = link.peer().name;
    if (!key_) make_key();
    return decode_grant(link.ask(encode_query(make_application(token_, key_.get()))));
  }

  Enrolled save(const Grant& grant) const {
    const x509::Certificate authority =
        std::move(x509::parse_certificates(authority_, "the authority").front());
    const x509::Certificate certificate =
        check_granted(grant.certificate, *authority, fingerprint());
    const x509::Revocations list =
        std::move(x509::parse_revocations(grant.revocations, "the coordinator's answer").front());
    x509::require(X509_CRL_verify(list.get(), X509_get0_pubkey(authority.get())) == 1,
                  "the coordinator's revocation list is not signed by the authority");

    // Files from an earlier enrolment stay, since they may be newer than these.
    if (!file_is_present(files_.ca)) write_pem(files_.ca, authority_);
    if (!file_is_present(files_.crl)) {
      write_pem(files_.crl,
                x509::to_text([&](BIO* out) { return PEM_write_bio_X509_CRL(out, list.get()); }));
    }
    std::chrono::sys_seconds end = end_of(*certificate);
    if (present_ && end_of(*present_) > end) {
      end = end_of(*present_);
    } else {
      write_pem(files_.cert, x509::to_pem(*certificate));
    }
    return {name(), static_cast<CertificateRole>(token_.holder.role), coordinator_, files_,
            date_text(end)};
  }

 private:
  /// Refuses a folder whose files are another enrolment's, before the token is used.
  void check_folder() {
    const auto refuse = [](const std::filesystem::path& file, std::string_view cause) {
      throw Error(fmt::format("{} {}; enrol into another folder", file.string(), cause));
    };
    for (const std::filesystem::path& taken : {files_.ca, files_.crl}) {
      if (files_.cert != taken) continue;
      throw Error(fmt::format("the name {} cannot enrol, since {} is another file", name(),
                              taken.filename().string()));
    }
    const auto is_pinned = [&](const x509::Certificate& each) {
      return x509::digest_of(*each) == token_.pin;
    };
    if (file_is_present(files_.ca) &&
        std::ranges::none_of(x509::read_certificates(files_.ca), is_pinned)) {
      refuse(files_.ca, "is another authority's");
    }
    if (file_is_present(files_.key)) key_ = x509::read_key(files_.key);
    if (file_is_present(files_.cert)) {
      present_ = std::move(x509::read_certificates(files_.cert).front());
      if (!key_ || request_fingerprint(x509::identity_of(*present_),
                                       X509_get0_pubkey(present_.get())) != fingerprint()) {
        refuse(files_.cert, "is for another name, role or key");
      }
    }
  }

  /// The key is on the disk before the token is bound to it.
  void make_key() {
    std::error_code error;
    if (!out_.empty()) std::filesystem::create_directories(out_, error);
    if (error) throw Error(fmt::format("cannot create {}: {}", out_.string(), error.message()));
    x509::Key key = new_key();
    write_pem(files_.key, private_pem(key), detail::Readers::owner);
    key_ = std::move(key);
  }

  EnrollmentToken token_;
  Address address_;
  ClientOptions options_;
  std::filesystem::path out_;
  TlsFiles files_;
  x509::Key key_;
  x509::Certificate present_;  ///< The certificate that the folder already has, if any.
  std::string authority_;
  std::string coordinator_;
};

/// Returns false if a stop is requested first.
bool pause_until(Time until, const std::stop_token& stop) {
  while (!stop.stop_requested() && !detail::poll_interrupt()) {
    const Time now = std::chrono::steady_clock::now();
    if (now >= until) return true;
    std::this_thread::sleep_until(std::min(until, now + detail::interrupt_interval));
  }
  return false;
}

Grant await_signer(Applicant& applicant, const EnrollOptions& options) {
  if (options.on_waiting) options.on_waiting(applicant.name(), applicant.fingerprint());
  const Time deadline = std::chrono::steady_clock::now() +
                        std::clamp<Duration>(options.wait.value_or(for_ever), {}, for_ever);
  bool has_warned = false;
  for (Duration pause = first_poll_pause;; pause = std::min(2 * pause, longest_poll_pause)) {
    const Time now = std::chrono::steady_clock::now();
    if (now >= deadline || !pause_until(std::min(now + pause, deadline), options.client.stop)) {
      throw Error(fmt::format(
          "the request of {} still waits for the holder of the authority's key; enrol again later, "
          "with the same token and folder",
          applicant.name()));
    }
    try {
      if (Grant grant = applicant.ask(); !grant.certificate.empty()) return grant;
    } catch (const RequestRefused&) {
      throw;
    } catch (const Error& error) {
      // The request is on the coordinator's disk, and outlasts a restart.
      if (!options.client.stop.stop_requested() && !std::exchange(has_warned, true)) {
        detail::log(LogLevel::warning, fmt::format("{}; it keeps trying", error.what()));
      }
    }
  }
}

}  // namespace
}  // namespace actors

Enrolled enroll(const std::string& token, const std::string& address,
                const std::filesystem::path& out, const EnrollOptions& options) {
  actors::Applicant applicant(actors::EnrollmentToken::parse(token), address, out, options.client);
  actors::Grant grant = applicant.ask();
  if (grant.certificate.empty()) grant = actors::await_signer(applicant, options);
  return applicant.save(grant);
}

Renewed renew_certificate(const std::string& address, const ClientOptions& options) {
  if (!options.tls) throw Error("a renewal needs the TLS files of the certificate to renew");
  const actors::Security security(options.tls, false);
  const actors::Credentials& credentials = *security.credentials();
  const actors::Grant grant = actors::request_renewal(address, security, options);
  Renewed result;
  if (!grant.certificate.empty()) result.file = save_renewal(credentials, grant.certificate);
  result.expires = actors::date_text(credentials.expiry());
  return result;
}

}  // namespace weft
