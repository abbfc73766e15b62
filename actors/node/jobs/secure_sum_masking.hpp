#pragma once

#include <memory>
#include <optional>
#include <string>

#include "actors/messages/training.hpp"

namespace weft::actors {

class Credentials;

/// A signer that signs with the site's certificate, and accepts a signature only with the
/// certificate of the site that it claims to be from. Without credentials it signs nothing and
/// accepts everything.
std::shared_ptr<const detail::Signer> signer_for(std::shared_ptr<const Credentials> credentials);

/// A string that identifies the job, dataset, round and starting weights, on which all the sites of
/// one secure sum must agree. Otherwise a coordinator could give all sites but one a model that
/// does not learn, and read the remaining site's update from the sum.
std::string sum_context(const std::string& fingerprint, const std::string& dataset,
                        const Run& request);

/// A site's side of one job's secure sums. The job's updates leave the site only through this
/// class.
class SecureSumMasking {
 public:
  SecureSumMasking(std::string site, std::int64_t least_threshold,
                   std::shared_ptr<const detail::Signer> signer);

  /// Starts a new run, whose update is to be summed under `context` (see sum_context()).
  void begin(std::string context);
  /// Answers one phase of the protocol. The first call moves the encoded weights out of `update`.
  Outcome answer(const Fetch& request, Outcome& update);

 private:
  std::string site_;
  std::int64_t least_threshold_;
  std::shared_ptr<const detail::Signer> signer_;
  std::string context_;
  std::optional<detail::SumSite> sum_;
};

}  // namespace weft::actors
