#pragma once

#include <memory>
#include <optional>
#include <string>

#include "actors/messages/training.hpp"

namespace weft::actors {

class Credentials;

/// Signs under a site's certificate, and accepts only the certificate of a site of the right name.
/// Without credentials it signs nothing and accepts everything.
std::shared_ptr<const detail::Signer> signer_for(std::shared_ptr<const Credentials> credentials);

/// What all the sites of one sum must have been asked to do. Otherwise a coordinator could give all
/// but one of them a model that does not learn, and read that one's update from the sum.
std::string sum_context(const std::string& fingerprint, const std::string& dataset,
                        const Run& request);

/// A site's side of one job's secure sums. Its updates leave through this and in no other way.
class SecureSumMasking {
 public:
  SecureSumMasking(std::string site, std::int64_t least_threshold,
                   std::shared_ptr<const detail::Signer> signer);

  /// A new run has begun, whose update is to be summed in this context.
  void begin(std::string context);
  /// The answer to one phase. The first takes the words out of `update`.
  Outcome answer(const Fetch& request, Outcome& update);

 private:
  std::string site_;
  std::int64_t least_threshold_;
  std::shared_ptr<const detail::Signer> signer_;
  std::string context_;
  std::optional<detail::SumSite> sum_;
};

}  // namespace weft::actors
