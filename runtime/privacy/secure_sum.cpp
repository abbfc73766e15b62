#include "runtime/privacy/secure_sum.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <ranges>
#include <set>
#include <utility>
#include <weft/error.hpp>

#include "runtime/base/digest.hpp"
#include "runtime/base/text.hpp"
#include "runtime/privacy/crypto.hpp"
#include "runtime/privacy/fixed_point.hpp"
#include "runtime/privacy/shamir.hpp"

namespace weft::detail {
namespace {

using crypto::key_bytes;
using crypto::share_bytes;
using std::views::keys;

constexpr std::size_t most_signature_bytes = 8192;
constexpr std::size_t sealed_bytes = 2 * share_bytes + crypto::tag_bytes;

template <class... Args>
void require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) throw Error(printable(fmt::format(message, std::forward<Args>(args)...)));
}

SumPhase after(SumPhase phase) {
  return static_cast<SumPhase>(static_cast<int>(phase) + 1);
}

void require_threshold(const SumTerms& terms, std::size_t count, SumPhase phase) {
  constexpr std::array actions{"sent keys", "shared their keys", "sent an update",
                               "confirmed who is in the sum", "helped to unmask the sum"};
  require(count >= terms.threshold, "only {} of the sites {}, and the secure sum needs {}", count,
          actions.at(static_cast<std::size_t>(phase)), terms.threshold);
}

/// Hashes a list of strings. Each is prefixed with its length, so that different lists give
/// different digests.
std::string digest(std::initializer_list<std::string_view> parts, const BytesBySite& more = {}) {
  std::string text;
  const auto add = [&](std::string_view part) { text += fmt::format("{}:{}", part.size(), part); };
  std::ranges::for_each(parts, add);
  for (const auto& [name, bytes] : more) {
    add(name);
    add(bytes);
  }
  return sha256(std::as_bytes(std::span(text)));
}

/// A site's answer in the phase `advertise`: two public keys, a commitment and a signature.
struct Advert {
  Advert(const std::string& site, std::string_view bytes) {
    constexpr std::size_t size = 3 * key_bytes;
    require(bytes.size() >= size && bytes.size() <= size + most_signature_bytes,
            "the keys of {} are malformed", site);
    all_keys = bytes.substr(0, size);
    signature = bytes.substr(size);
  }

  std::string_view channel_key() const { return all_keys.substr(0, key_bytes); }
  std::string_view mask_key() const { return all_keys.substr(key_bytes, key_bytes); }
  /// A commitment to the seed of the site's own mask, so that a wrong share is detected.
  std::string_view commitment() const { return all_keys.substr(2 * key_bytes); }

  std::string_view all_keys;
  std::string_view signature;
};

// The statements that sites sign. The prefix keeps a signature from being valid in another
// protocol.

std::string keys_statement(const std::string& subject, const std::string& site,
                           std::string_view bytes) {
  return "weft secure sum 1: keys " + digest({subject, site, bytes});
}

std::string survivors_statement(const std::string& session, const BytesBySite& survivors) {
  return "weft secure sum 1: survivors " + digest({session}, survivors);
}

std::string commitment_to(const std::string& seed) {
  return crypto::derive(seed, "commitment");
}

void add_own_mask(std::span<std::uint64_t> words, const std::string& seed, bool subtract) {
  crypto::add_stream(words, crypto::derive(seed, "own mask"), subtract);
}

/// Applies the pairwise mask of `site` and `other`. One of them adds it, and the other subtracts
/// it.
void add_pair_mask(std::span<std::uint64_t> words, const std::string& session,
                   const std::string& site, const std::string& private_key,
                   const std::string& other, std::string_view public_key) {
  const std::string secret = crypto::agree(private_key, public_key);
  crypto::add_stream(words, crypto::derive(secret, digest({"pair mask", session})), other < site);
}

/// The key that encrypts the shares from one site to another. Sites that were shown different terms
/// or public keys derive different keys, and cannot decrypt each other's shares.
std::string sealing_key(const std::string& channel, const std::string& subject,
                        const std::string& session, const std::string& from,
                        const std::string& to) {
  return crypto::derive(channel, digest({"shares", subject, session, from, to}));
}

bool all_of_size(const BytesBySite& parcels, std::size_t size) {
  return std::ranges::all_of(parcels,
                             [&](const auto& entry) { return entry.second.size() == size; });
}

}  // namespace

void SumTerms::check(std::size_t sites) const {
  require(sites >= 2 && sites <= most_summed_sites,
          "a secure sum needs from 2 to {} sites, and has {}", most_summed_sites, sites);
  require(threshold > sites / 2 && threshold <= sites,
          "the threshold of a secure sum over {} sites must be from {} to {}, and is {}", sites,
          sites / 2 + 1, sites, threshold);
}

SumSite::SumSite(SumTerms terms, std::string_view context, std::string name,
                 std::vector<std::uint64_t> words, std::shared_ptr<const Signer> signer)
    : terms_(terms),
      subject_(digest({context, std::to_string(terms.length), std::to_string(terms.threshold)})),
      name_(std::move(name)),
      words_(std::move(words)),
      signer_(std::move(signer)),
      channel_key_(crypto::random_key()),
      mask_key_(crypto::random_key()),
      own_seed_(crypto::random_key()) {
  require(words_.size() == terms_.length, "the secure sum takes {} words, not {}", terms_.length,
          words_.size());
}

SumSite::Answer SumSite::answer(SumPhase phase, const BytesBySite& request) {
  require(std::exchange(phase_, SumPhase::done) == phase && phase != SumPhase::done,
          "the secure sum's requests came out of order");
  Answer result;
  switch (phase) {
    case SumPhase::advertise: result.parcels = advertise(); break;
    case SumPhase::share: result.parcels = share(request); break;
    case SumPhase::mask: result.words = mask(request); break;
    case SumPhase::confirm: result.parcels = confirm(request); break;
    default: result.parcels = unmask(request);
  }
  phase_ = after(phase);
  return result;
}

BytesBySite SumSite::advertise() const {
  const std::string bytes =
      crypto::public_key(channel_key_) + crypto::public_key(mask_key_) + commitment_to(own_seed_);
  return {{name_, bytes + signer_->sign(keys_statement(subject_, name_, bytes))}};
}

BytesBySite SumSite::share(const BytesBySite& adverts) {
  terms_.check(adverts.size());
  require(
      adverts.contains(name_) && adverts.at(name_).starts_with(crypto::public_key(channel_key_) +
                                                               crypto::public_key(mask_key_)),
      "the list of keys lacks this site's");
  session_ = digest({}, adverts);
  const auto of_seed = crypto::split_key(own_seed_, adverts.size(), terms_.threshold);
  const auto of_mask_key = crypto::split_key(mask_key_, adverts.size(), terms_.threshold);
  std::set<std::string_view> seen;
  BytesBySite sealed;
  for (const auto& [site, bytes] : adverts) {
    const Advert advert(site, bytes);
    signer_->verify(site, keys_statement(subject_, site, advert.all_keys), advert.signature);
    require(seen.insert(advert.channel_key()).second && seen.insert(advert.mask_key()).second,
            "a key of {} is in the list twice", site);
    const std::string shares = of_seed[peers_.size()] + of_mask_key[peers_.size()];
    Peer& peer = peers_[site];
    if (site == name_) {
      peer.shares = shares;
      continue;
    }
    peer.channel = crypto::agree(channel_key_, advert.channel_key());
    peer.mask_key = advert.mask_key();
    sealed[site] = crypto::seal(sealing_key(peer.channel, subject_, session_, name_, site), shares);
  }
  return sealed;
}

// The paper decrypts the shares in the last phase. Decrypting them here proves that each site with
// which this site shares a mask takes part in this sum, and is not a replay from an old sum whose
// keys are known.
std::vector<std::uint64_t> SumSite::mask(const BytesBySite& sealed) {
  require_threshold(terms_, sealed.size() + 1, SumPhase::share);
  for (const auto& [site, bytes] : sealed) {
    require(site != name_ && peers_.contains(site), "shares came from {}, which sent no keys",
            site);
    Peer& peer = peers_.at(site);
    peer.shares = crypto::open(sealing_key(peer.channel, subject_, session_, site, name_), bytes)
                      .value_or("");
    require(peer.shares.size() == 2 * share_bytes, "the shares from {} are not genuine", site);
    add_pair_mask(words_, session_, name_, mask_key_, site, peer.mask_key);
  }
  add_own_mask(words_, own_seed_, false);
  return std::move(words_);
}

BytesBySite SumSite::confirm(const BytesBySite& survivors) {
  require_threshold(terms_, survivors.size(), SumPhase::mask);
  require(survivors.contains(name_), "this site is not among those in the sum");
  for (const std::string& site : keys(survivors)) {
    require(peers_.contains(site) && !peers_.at(site).shares.empty(),
            "{} is said to be in the sum, and shared no keys", site);
  }
  survivors_ = survivors;
  return {{name_, signer_->sign(survivors_statement(session_, survivors_))}};
}

BytesBySite SumSite::unmask(const BytesBySite& signatures) const {
  require_threshold(terms_, signatures.size(), SumPhase::confirm);
  const std::string statement = survivors_statement(session_, survivors_);
  for (const auto& [site, signature] : signatures) {
    require(survivors_.contains(site), "{} confirmed a sum that it is not in", site);
    signer_->verify(site, statement, signature);
  }
  BytesBySite shares;
  for (const auto& [site, peer] : peers_) {
    if (peer.shares.empty()) continue;
    shares[site] = peer.shares.substr(survivors_.contains(site) ? 0 : share_bytes, share_bytes);
  }
  return shares;
}

SumServer::SumServer(SumTerms terms, std::vector<std::string> sites)
    : terms_(terms), asked_(std::move(sites)), sum_(terms.length) {
  std::ranges::sort(asked_);
}

BytesBySite SumServer::request(const std::string& site) const {
  if (phase_ == SumPhase::share) return adverts_;
  if (phase_ == SumPhase::confirm) return survivors_;
  if (phase_ == SumPhase::unmask) return signatures_;
  BytesBySite parcels;
  for (const auto& [sender, sealed] : sealed_) {
    if (sender != site) parcels[sender] = sealed.at(site);
  }
  return parcels;
}

void SumServer::take(const std::string& site, BytesBySite parcels,
                     std::span<const std::uint64_t> words) {
  require(phase_ != SumPhase::done && std::ranges::binary_search(asked_, site) &&
              !answers_.contains(site),
          "it answered the secure sum out of turn");
  const auto require_form = [](bool holds) {
    require(holds, "its part of the secure sum is malformed");
  };
  require_form(words.size() == (phase_ == SumPhase::mask ? terms_.length : 0));
  if (phase_ == SumPhase::advertise || phase_ == SumPhase::confirm) {
    require_form(parcels.size() == 1 && parcels.contains(site));
  }
  if (phase_ == SumPhase::advertise) {
    const Advert well_formed(site, parcels[site]);
  } else if (phase_ == SumPhase::share) {
    auto others = keys(adverts_) | std::views::filter([&](auto& name) { return name != site; });
    require_form(std::ranges::equal(keys(parcels), others) && all_of_size(parcels, sealed_bytes));
  } else if (phase_ == SumPhase::mask) {
    require_form(parcels.empty());
    for (std::size_t i = 0; i < words.size(); ++i) sum_[i] += words[i];
  } else if (phase_ == SumPhase::confirm) {
    require_form(parcels[site].size() <= most_signature_bytes);
  } else {
    require_form(std::ranges::equal(keys(parcels), keys(sealed_)) &&
                 all_of_size(parcels, share_bytes));
  }
  answers_[site] = std::move(parcels);
}

void SumServer::advance() {
  require_threshold(terms_, answers_.size(), phase_);
  asked_.clear();
  for (auto& [site, parcels] : answers_) {
    asked_.push_back(site);
    if (phase_ == SumPhase::advertise) adverts_.merge(parcels);
    if (phase_ == SumPhase::share) sealed_[site] = std::move(parcels);
    if (phase_ == SumPhase::mask) survivors_[site] = {};
    if (phase_ == SumPhase::confirm) signatures_.merge(parcels);
  }
  if (phase_ == SumPhase::unmask) remove_masks();
  answers_.clear();
  phase_ = after(phase_);
}

void SumServer::remove_masks() {
  const std::span helpers(asked_.begin(), terms_.threshold);
  std::vector<std::size_t> holders;
  for (const std::string& site : helpers) {
    holders.push_back(std::distance(adverts_.begin(), adverts_.find(site)));
  }
  const crypto::KeyJoiner join(holders);
  const std::string session = digest({}, adverts_);
  for (const std::string& site : keys(sealed_)) {
    std::vector<std::string_view> shares;
    for (const std::string& helper : helpers) shares.emplace_back(answers_.at(helper).at(site));
    const std::string key = join(shares);
    const Advert advert(site, adverts_.at(site));
    const bool survived = survivors_.contains(site);
    require(survived ? commitment_to(key) == advert.commitment()
                     : crypto::public_key(key) == advert.mask_key(),
            "the sites' shares do not give the key of {}", site);
    if (survived) {
      add_own_mask(sum_, key, true);
      continue;
    }
    // The site dropped out. Adding its pairwise masks cancels those that the survivors added.
    for (const std::string& other : keys(survivors_)) {
      add_pair_mask(sum_, session, site, key, other, Advert(other, adverts_.at(other)).mask_key());
    }
  }
}

std::vector<std::string> SumServer::summed() const {
  return {keys(survivors_).begin(), keys(survivors_).end()};
}

}  // namespace weft::detail
