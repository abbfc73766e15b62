#include "actors/node/jobs/secure_sum_masking.hpp"

#include <fmt/core.h>

#include <utility>

#include "actors/net/credentials.hpp"
#include "runtime/base/digest.hpp"
#include "runtime/base/text.hpp"
#include "runtime/privacy/secure_sum_encoding.hpp"

namespace weft::actors {
namespace {

std::span<const std::uint8_t> bytes_of(std::string_view text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

/// Signs with a TLS certificate. A signature is the certificate chain in PEM, a zero byte, and the
/// signature made by the key.
class CertificateSigner final : public detail::Signer {
 public:
  explicit CertificateSigner(std::shared_ptr<const Credentials> credentials)
      : credentials_(std::move(credentials)) {}

  std::string sign(std::string_view message) const override {
    if (!credentials_) return "";
    const auto [chain, bytes] = credentials_->sign(bytes_of(message));
    return chain + '\0' + std::string(bytes.begin(), bytes.end());
  }

  void verify(const std::string& site, std::string_view message,
              std::string_view signature) const override {
    if (!credentials_) return;
    try {
      const std::size_t end = signature.find('\0');
      if (end == std::string_view::npos) throw Error("it has no certificate");
      const auto bytes = bytes_of(signature.substr(end + 1));
      const Signature parts{std::string(signature.substr(0, end)), {bytes.begin(), bytes.end()}};
      check_claim({site, Role::node}, credentials_->verify(bytes_of(message), parts));
    } catch (const Error& error) {
      throw Error(detail::printable(fmt::format(
          "nothing shows that {} takes part in this secure sum: {}", site, error.what())));
    }
  }

 private:
  std::shared_ptr<const Credentials> credentials_;
};

}  // namespace

std::shared_ptr<const detail::Signer> signer_for(std::shared_ptr<const Credentials> credentials) {
  return std::make_shared<CertificateSigner>(std::move(credentials));
}

std::string sum_context(const std::string& fingerprint, const std::string& dataset,
                        const Run& request) {
  std::string context = fmt::format("{} {}:{} {} {} ", fingerprint, dataset.size(), dataset,
                                    request.round.seed, request.round.number);
  for (const detail::Array& array : request.weights) {
    context += detail::sha256(array.bytes());
  }
  return context;
}

SecureSumMasking::SecureSumMasking(std::string site, std::int64_t least_threshold,
                                   std::shared_ptr<const detail::Signer> signer)
    : site_(std::move(site)), least_threshold_(least_threshold), signer_(std::move(signer)) {}

void SecureSumMasking::begin(std::string context) {
  context_ = std::move(context);
  sum_.reset();
}

Outcome SecureSumMasking::answer(const Fetch& request, Outcome& update) {
  if (!request.phase) throw Error("this job's updates leave only in a secure sum");
  if (!sum_) {
    if (request.threshold < least_threshold_) {
      throw Error(fmt::format("a threshold of {} is below the job's {}", request.threshold,
                              least_threshold_));
    }
    const auto words = detail::words_of(update.weights);
    sum_.emplace(detail::SumTerms{words.size(), request.threshold}, context_, site_,
                 std::vector(words.begin(), words.end()), signer_);
    update.weights.clear();
  }
  auto [parcels, words] = sum_->answer(*request.phase, request.parcels);
  Outcome outcome{.run = request.run,
                  .epsilon = update.epsilon,
                  .parcels = std::move(parcels),
                  .data_digest = update.data_digest};
  if (update.epsilon) outcome.rows = update.rows;  // Under DP, the row count is public.
  if (!words.empty()) outcome.weights = {detail::array_of_words(words)};
  return outcome;
}

}  // namespace weft::actors
