#include "actors/enrollment/renewer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <utility>

#include "actors/enrollment/proofs.hpp"
#include "actors/net/client_link.hpp"
#include "actors/net/key_files.hpp"
#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"

namespace weft::actors {
namespace {

constexpr Duration shortest_renewal_pause{200};
/// How often to look at the clock and the files, since either may be changed.
constexpr Duration renewal_check_interval = std::chrono::minutes(1);
constexpr Duration longest_signer_pause = std::chrono::minutes(10);
constexpr Duration longest_failure_pause = std::chrono::hours(1);
constexpr std::size_t max_renewal_warnings = 8;

/// Replaces the certificate in `files.cert`, and keeps the file's mode and any link that leads to
/// it.
void replace_certificate(const TlsFiles& files, const std::string& pem) {
  namespace fs = std::filesystem;
  const std::string old = data::Input(files.cert).read_rest();
  if (old.find("PRIVATE KEY") != std::string::npos || files.cert == files.ca) {
    throw Error(
        fmt::format("cannot write {}: it also holds a key or an authority", files.cert.string()));
  }
  std::error_code error;
  const fs::path target = fs::canonical(files.cert, error);
  if (error) throw Error(fmt::format("cannot write {}: {}", files.cert.string(), error.message()));
  const fs::perms mode = fs::status(target, error).permissions();
  detail::replace_file(target, {std::as_bytes(std::span(pem))});
  if (!error) fs::permissions(target, mode | fs::perms::owner_read, error);
}

/// Waits for `pause`, or less if the date is set forward, as when a machine wakes from sleep.
void pause_renewer(Duration pause, std::chrono::system_clock::time_point began,
                   const std::stop_token& stop) {
  using namespace std::chrono;
  const Time end = steady_clock::now() + pause;
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  do {
    const Time wake = std::min<Time>(end, steady_clock::now() + std::chrono::seconds(1));
    stopped.wait_until(lock, stop, wake, [] { return false; });
  } while (!stop.stop_requested() && steady_clock::now() < end &&
           system_clock::now() < began + pause);
}

}  // namespace

Announce or_log(Announce announce) {
  if (announce) return announce;
  return [](const std::string& line) { detail::log(LogLevel::info, line); };
}

Grant request_renewal(const std::string& address, const Security& security,
                      const ClientOptions& options) {
  const Body query = encode_query(make_renewal(*security.credentials()));
  return decode_grant(
      ClientLink::open(address, security, Service::certificates, options).ask(query));
}

std::filesystem::path save_renewal(const Credentials& credentials, const std::string& pem) {
  const x509::Certificate renewed =
      std::move(x509::parse_certificates(pem, "the new certificate").front());
  const int verdict = credentials.files().trust.get()->judge(renewed.get(), nullptr, 0);
  if (verdict != X509_V_OK) throw Error(TrustStore::refusal(renewed.get(), verdict));
  const auto own = credentials.files().proof.get();
  const X509* old = own->chain.leaf();
  if (!x509::have_same_key(*renewed, *old) || X509_subject_name_cmp(renewed.get(), old) != 0) {
    throw Error("the new certificate is for another name, role or key");
  }
  if (end_of(*renewed) < end_of(*old)) throw Error("the new certificate expires before the old");

  const TlsFiles& files = credentials.files().paths;
  const std::string text = x509::to_pem(*renewed);
  try {
    replace_certificate(files, text);
    return files.cert;
  } catch (const Error&) {
    if (files.renewed.empty()) throw;
  }
  detail::replace_file(files.renewed, {std::as_bytes(std::span(text))});
  return files.renewed;
}

Renewer::Renewer(std::shared_ptr<const Credentials> credentials, Ask ask, Announce announce)
    : credentials_(std::move(credentials)),
      ask_(std::move(ask)),
      announce_(or_log(std::move(announce))),
      thread_([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          const auto began = std::chrono::system_clock::now();
          pause_renewer(std::max(attempt(stop), shortest_renewal_pause), began, stop);
        }
      }) {}

Duration Renewer::attempt(const std::stop_token& stop) {
  const std::string& name = credentials_->identity().name;
  const std::chrono::sys_seconds end = credentials_->expiry();
  const auto now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
  const Duration left = end - now;
  if (left <= Duration::zero()) return renewal_check_interval;  // CertificateWatch warns of that.
  try {
    const auto due = renewal_due(*credentials_->files().proof.get()->chain.leaf());
    if (now < due) return std::min<Duration>(due - now, renewal_check_interval);

    const std::optional<Grant> grant = ask_(stop);
    if (!grant) return std::min<Duration>(left / 16, std::chrono::seconds(1));
    if (grant->certificate.empty()) {
      warn_once(
          fmt::format("the certificate of {} expires at {}, and its renewal waits for the "
                      "holder of the authority's key",
                      name, date_text(end)));
      return std::min(left / 16, longest_signer_pause);
    }
    const std::filesystem::path file = save_renewal(*credentials_, grant->certificate);
    if (credentials_->expiry() <= end) throw Error("the new certificate expires no later");
    warnings_.clear();
    announce_(fmt::format("renewed the certificate of {} until {}, in {}", name,
                          date_text(credentials_->expiry()), file.string()));
    return {};
  } catch (const std::exception& error) {
    // An attempt during which the certificate has expired has no new cause to report.
    if (!stop.stop_requested() && date_now() < end) {
      warn_once(fmt::format("cannot renew the certificate of {}, which expires at {}: {}", name,
                            date_text(end), error.what()));
    }
    return std::min(left / 4, longest_failure_pause);
  }
}

void Renewer::warn_once(const std::string& text) {
  if (warnings_.size() < max_renewal_warnings && warnings_.insert(text).second) {
    detail::log(LogLevel::warning, text);
  }
}

}  // namespace weft::actors
