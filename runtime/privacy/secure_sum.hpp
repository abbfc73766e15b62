#pragma once

// The secure sum of Bonawitz et al. (2017), in the variant that withstands a malicious server.
//
// Each site hides its 64-bit words under a mask of its own, and under a pairwise mask for each
// other site. The pairwise masks cancel in the sum. The keys of both kinds of mask are
// secret-shared among the sites. For a site that sent its words, the others reveal only the key of
// its own mask. For a site that dropped out, they reveal only the key of its pairwise masks.
//
//   Phase      The server sends                   A site answers
//   advertise  nothing                            its public keys, signed
//   share      all sites' signed keys             its keys' shares, sealed for each other site
//   mask       the shares that are for this site  its masked words
//   confirm    the names of those who sent words  its signature of that list
//   unmask     those signatures                   one share for each site that shared

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// Signs and verifies the sites' messages, so that the server cannot substitute its own keys.
class Signer {
 public:
  virtual ~Signer() = default;

  /// Signs as this site. The result holds all that verify needs, such as a certificate.
  virtual std::string sign(std::string_view message) const = 0;
  /// Throws unless the site of that name signed the message.
  virtual void verify(const std::string& site, std::string_view message,
                      std::string_view signature) const = 0;
};

enum class SumPhase : std::uint8_t { advertise, share, mask, confirm, unmask, done };

/// The payload of a request or an answer: byte strings, each keyed by the site that it comes from,
/// goes to or concerns.
using BytesBySite = std::map<std::string, std::string>;

/// The parameters that the server and all sites of one sum must agree on.
struct SumTerms {
  std::size_t length = 0;     ///< How many words each site has.
  std::size_t threshold = 0;  ///< The fewest sites that each phase needs.

  /// Throws unless the threshold is at least 2, at most `sites`, and more than half of them. With
  /// half, a server could tell each half that the other dropped out, and so learn both keys.
  void check(std::size_t sites) const;
};

/// A site's side of one secure sum. After an error it refuses every further request.
class SumSite {
 public:
  struct Answer {
    BytesBySite parcels;
    std::vector<std::uint64_t> words;  ///< In the phase `mask`.
  };

  /// Only sites with the same `context`, which says what the words mean, can be in one sum.
  SumSite(SumTerms terms, std::string_view context, std::string name,
          std::vector<std::uint64_t> words, std::shared_ptr<const Signer> signer);

  /// Answers each phase once, in order. Throws if the request is not what an honest server sends.
  Answer answer(SumPhase phase, const BytesBySite& request);

 private:
  struct Peer {
    /// The shared secret from which the keys that encrypt shares are derived.
    std::string channel;
    std::string mask_key;  ///< The peer's public key for pairwise masks.
    /// This site's shares of the peer's two keys. Empty if the peer sent none.
    std::string shares;
  };

  BytesBySite advertise() const;
  BytesBySite share(const BytesBySite& adverts);
  std::vector<std::uint64_t> mask(const BytesBySite& sealed);
  BytesBySite confirm(const BytesBySite& survivors);
  BytesBySite unmask(const BytesBySite& signatures) const;

  SumTerms terms_;
  std::string subject_;  ///< A digest of the terms and the context.
  std::string name_;
  std::vector<std::uint64_t> words_;
  std::shared_ptr<const Signer> signer_;
  SumPhase phase_ = SumPhase::advertise;
  std::string channel_key_;  ///< This key and the next two are secret, and new for each sum.
  std::string mask_key_;
  std::string own_seed_;
  std::string session_;                ///< A digest of all sites' keys.
  std::map<std::string, Peer> peers_;  ///< Includes this site.
  BytesBySite survivors_;
};

/// The server's side of one secure sum. It holds one running sum, however many sites there are. It
/// does not verify signatures: the sites do, since the signatures protect them.
class SumServer {
 public:
  SumServer(SumTerms terms, std::vector<std::string> sites);

  const SumTerms& terms() const { return terms_; }

  SumPhase phase() const { return phase_; }
  /// The sites to ask in this phase: those that answered in the previous phase.
  const std::vector<std::string>& asked() const { return asked_; }
  BytesBySite request(const std::string& site) const;

  /// Accepts one site's answer. Sites may answer in any order. If this throws, the site counts as
  /// not having answered.
  void take(const std::string& site, BytesBySite parcels,
            std::span<const std::uint64_t> words = {});
  /// Ends the phase, and drops the sites that have not answered. Throws if fewer than the threshold
  /// remain, or if the shares do not reconstruct the keys.
  void advance();

  /// Once the phase is `done`: the sum, and the sites whose words are in it.
  const std::vector<std::uint64_t>& sum() const { return sum_; }
  std::vector<std::string> summed() const;

 private:
  void remove_masks();

  SumTerms terms_;
  SumPhase phase_ = SumPhase::advertise;
  std::vector<std::string> asked_;
  std::map<std::string, BytesBySite> answers_;  ///< In this phase.
  BytesBySite adverts_;
  std::map<std::string, BytesBySite> sealed_;  ///< By sender, then by recipient.
  BytesBySite survivors_;
  BytesBySite signatures_;
  std::vector<std::uint64_t> sum_;
};

}  // namespace weft::detail
