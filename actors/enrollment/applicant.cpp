// The side of whoever asks for a certificate: `weft enroll` and `weft certs renew`.

#include <fmt/core.h>
#include <openssl/err.h>
#include <sys/stat.h>
#include <unistd.h>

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
#include "runtime/data/input_file.hpp"

namespace weft {
namespace actors {
namespace {

/// While a request waits, the pause between two polls doubles up to the second of these.
constexpr Duration first_poll_pause{100};
constexpr Duration longest_poll_pause{5000};
constexpr std::string_view key_note_prefix = "Weft token 1 ";

bool file_is_present(const std::filesystem::path& file) {
  std::error_code ignored;  // Writing the file will report it.
  return std::filesystem::exists(file, ignored);
}

void write_pem(const std::filesystem::path& file, const std::string& text,
               detail::Readers readers = detail::Readers::by_umask) {
  detail::replace_file(file, {std::as_bytes(std::span(text))}, readers);
}

/// As write_pem, but a file that exists keeps its owner, group and mode, and any link that leads to
/// it. A service may read its key through the group.
void overwrite_pem(const std::filesystem::path& file, const std::string& text,
                   detail::Readers readers) {
  struct stat old{};
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(file, error);
  if (error || stat(target.c_str(), &old) != 0) return write_pem(file, text, readers);
  write_pem(target, text, readers);
  // If the group cannot be kept, its permissions must not pass to another group.
  if (chown(target.c_str(), old.st_uid, old.st_gid) == 0) chmod(target.c_str(), old.st_mode & 0777);
}

/// Copies those of `files` that exist to FILE.old1, or the first number that is free for them all.
std::vector<std::filesystem::path> keep_copies(const std::vector<std::filesystem::path>& files) {
  int number = 1;
  const auto copy_of = [&](const std::filesystem::path& file) {
    return std::filesystem::path(fmt::format("{}.old{}", file.string(), number));
  };
  while (std::ranges::any_of(files, file_is_present, copy_of)) ++number;
  std::vector<std::filesystem::path> copies;
  for (const std::filesystem::path& file : files) {
    if (!file_is_present(file)) continue;
    write_pem(copies.emplace_back(copy_of(file)), data::Input(file).read_rest(),
              detail::Readers::owner);
  }
  return copies;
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
    find_key();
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
    try {
      return decode_grant(link.ask(encode_query(make_application(token_, key_.get()))));
    } catch (const RequestRefused& refusal) {
      // A key from an earlier run stays, since its request may wait at another coordinator.
      if (is_key_new_ && !std::string_view(refusal.what()).ends_with(coordinator_failure)) {
        std::error_code ignored;  // The refusal matters more.
        std::filesystem::remove(key_file_, ignored);
        if (is_folder_new_) std::filesystem::remove(out_, ignored);
      }
      throw;
    }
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
    Enrolled enrolled{name(), static_cast<CertificateRole>(token_.holder.role), coordinator_,
                      files_, date_text(end_of(*certificate))};
    if (key_file_ != files_.key) {
      // The new key's own file is removed last, so the enrolment can be repeated after any step.
      enrolled.old_files = keep_copies({files_.key, files_.cert});
      overwrite_pem(files_.cert, x509::to_pem(*certificate), detail::Readers::by_umask);
      overwrite_pem(files_.key, key_text(key_), detail::Readers::owner);
      std::error_code ignored;
      std::filesystem::remove(key_file_, ignored);
    } else if (present_ && end_of(*present_) > end_of(*certificate)) {
      enrolled.expires = date_text(end_of(*present_));
    } else {
      overwrite_pem(files_.cert, x509::to_pem(*certificate), detail::Readers::by_umask);
    }
    return enrolled;
  }

 private:
  /// Refuses a folder whose files are for another authority or role, before the token is used.
  void check_folder() {
    const auto refuse = [](const std::filesystem::path& file, std::string_view cause) {
      throw Error(
          fmt::format("{} {}; move it away, or enrol into another folder", file.string(), cause));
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
    if (!file_is_present(files_.cert)) return;
    present_ = std::move(x509::read_certificates(files_.cert).front());
    const Identity holder = x509::identity_of(*present_);
    if (holder.name != name() || holder.role != token_.holder.role) {
      refuse(files_.cert, "is for another name or role");
    }
    if (data::Input(files_.cert).read_rest().find("PRIVATE KEY") != std::string::npos) {
      refuse(files_.cert, "also holds a key");
    }
  }

  /// Chooses the file of this token's key, and reads it if an earlier run has made it. A new token
  /// gets a new key, since the old one may be stolen or revoked.
  void find_key() {
    key_file_ = fmt::format("{}.{:.8}", files_.key.string(), token_id(token_));
    if (!file_is_present(key_file_)) {
      const std::string text =
          file_is_present(files_.key) ? data::Input(files_.key).read_rest() : "";
      const bool is_unused = !present_ && !text.starts_with(key_note_prefix);
      if (is_unused || text.starts_with(key_note())) key_file_ = files_.key;
    }
    if (file_is_present(key_file_)) key_ = x509::read_key(key_file_);
    if (key_file_ == files_.key && present_ &&
        X509_check_private_key(present_.get(), key_.get()) != 1) {
      ERR_clear_error();
      throw Error(fmt::format("{} is not for the key {}; move it away", files_.cert.string(),
                              files_.key.string()));
    }
  }

  /// The first line of a key's file names the token that it was made for. PEM allows such text.
  std::string key_note() const { return fmt::format("{}{}\n", key_note_prefix, token_id(token_)); }
  std::string key_text(const x509::Key& key) const { return key_note() + private_pem(key); }

  /// The key is on the disk before the token is bound to it.
  void make_key() {
    std::error_code error;
    is_folder_new_ = !out_.empty() && std::filesystem::create_directories(out_, error);
    if (error) throw Error(fmt::format("cannot create {}: {}", out_.string(), error.message()));
    x509::Key key = new_key();
    write_pem(key_file_, key_text(key), detail::Readers::owner);
    key_ = std::move(key);
    is_key_new_ = true;
  }

  EnrollmentToken token_;
  Address address_;
  ClientOptions options_;
  std::filesystem::path out_;
  TlsFiles files_;
  /// `files_.key`, or a file beside it while that one has the key of an earlier enrolment.
  std::filesystem::path key_file_;
  x509::Key key_;
  bool is_key_new_ = false;
  bool is_folder_new_ = false;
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
