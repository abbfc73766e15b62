#include "runtime/privacy/secure_sum.hpp"

#include <bit>
#include <functional>
#include <random>
#include <set>

#include "runtime/privacy/fixed_point.hpp"
#include "runtime/privacy/shamir.hpp"
#include "tests/support/errors.hpp"

using namespace weft;
using namespace weft::detail;
using namespace weft::test;

namespace {

using Words = std::vector<std::uint64_t>;
using Names = std::vector<std::string>;

/// Stands for a certificate: the server in these tests never computes another's signature.
struct NameSigner final : Signer {
  explicit NameSigner(std::string own) : name(std::move(own)) {}

  std::string sign(std::string_view message) const override {
    return crypto::derive(name, message);
  }
  void verify(const std::string& site, std::string_view message,
              std::string_view signature) const override {
    if (signature != crypto::derive(site, message)) throw Error(site + " did not sign that");
  }

  std::string name;
};

struct Sum {
  SumTerms terms;
  std::map<std::string, SumSite> sites;
  SumServer server;
  std::map<std::string, SumPhase> silent_from;
  std::map<std::string, SumSite::Answer> last;

  static Names names(std::size_t count) {
    Names all;
    while (all.size() < count) all.emplace_back(1, static_cast<char>('a' + all.size()));
    return all;
  }

  Sum(const std::vector<Words>& words, std::size_t threshold)
      : terms{words[0].size(), threshold}, server(terms, names(words.size())) {
    for (const std::string& name : names(words.size())) {
      sites.try_emplace(name, terms, "round 1", name, words[name[0] - 'a'],
                        std::make_shared<NameSigner>(name));
    }
  }

  /// Five sites with three words each, of which three must stay.
  Sum() : Sum(std::vector(5, Words{1, 2, 3}), 3) {}

  void run_to(SumPhase stop) {
    while (server.phase() != stop) {
      for (const std::string& name : server.asked()) {
        if (silent_from.contains(name) && silent_from[name] <= server.phase()) continue;
        last[name] = sites.at(name).answer(server.phase(), server.request(name));
        server.take(name, last[name].parcels, last[name].words);
      }
      server.advance();
    }
  }

  /// Whether site "a" refuses a phase's request once it is changed, and all else after that.
  auto refuses(SumPhase phase, const std::function<void(BytesBySite&)>& change,
               std::string_view why) {
    run_to(phase);
    BytesBySite request = server.request("a");
    change(request);
    const auto result = fails([&] { sites.at("a").answer(phase, request); }, {why});
    BOOST_TEST(fails([&] { sites.at("a").answer(phase, server.request("a")); }, {"out of order"}));
    return result;
  }
};

void keep_two(BytesBySite& parcels) {
  parcels.erase(std::next(parcels.begin(), 2), parcels.end());
}

constexpr std::array phases{SumPhase::advertise, SumPhase::share, SumPhase::mask, SumPhase::confirm,
                            SumPhase::unmask};

}  // namespace

BOOST_AUTO_TEST_SUITE(secure_sum)

BOOST_AUTO_TEST_CASE(x25519_gives_the_secret_of_rfc_7748) {
  const auto bytes = [](const std::string& hex) {
    std::string result;
    for (std::size_t i = 0; i < hex.size(); i += 2) {
      result += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
    }
    return result;
  };
  const auto alice = bytes("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a");
  const auto bob = bytes("5dab087e624a8a4b79e17f8b83800ee66f3bb1292618b6fd1c2f8b27ff88e0eb");
  BOOST_TEST(crypto::agree(alice, crypto::public_key(bob)) ==
             bytes("4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742"));
  BOOST_TEST(fails([&] { crypto::agree(alice, std::string(32, '\0')); }, {"public key"}));
}

BOOST_AUTO_TEST_CASE(a_key_needs_as_many_shares_as_the_threshold) {
  const std::string key = crypto::random_key();
  const auto shares = crypto::split_key(key, 6, 4);
  for (unsigned subset = 1; subset < 64; ++subset) {
    std::vector<std::size_t> holders;
    std::vector<std::string_view> own;
    for (std::size_t i = 0; i < 6; ++i) {
      if (((subset >> i) & 1U) == 0) continue;
      holders.push_back(i);
      own.emplace_back(shares[i]);
    }
    BOOST_TEST((crypto::KeyJoiner(holders)(own) == key) == (holders.size() >= 4));
  }
}

BOOST_AUTO_TEST_CASE(equals_the_plain_mean_with_dropouts_in_any_two_phases) {
  constexpr std::size_t count = 6;
  constexpr std::size_t length = 2100;  // More than one block of the cipher's stream.
  std::mt19937_64 random(1);
  const FixedPoint format(10);
  std::vector<std::vector<double>> values(count, std::vector<double>(length));
  std::vector<Words> words;
  for (auto& own : values) {
    for (double& value : own) value = std::uniform_real_distribution(-10.0, 10.0)(random);
    words.push_back(format.encode(own, std::ssize(words) + 1, 100));
  }
  for (const SumPhase first : phases) {
    for (const SumPhase second : phases) {
      Sum sum(words, 4);
      Names order = Sum::names(count);
      std::ranges::shuffle(order, random);
      sum.silent_from = {{order[0], first}, {order[1], second}};
      sum.run_to(SumPhase::done);

      Names expected = Sum::names(count);
      if (first <= SumPhase::mask) std::erase(expected, order[0]);
      if (second <= SumPhase::mask) std::erase(expected, order[1]);
      BOOST_TEST(sum.server.summed() == expected);
      const FixedPoint::Mean mean = format.decode(sum.server.sum());
      double worst = 0;
      for (std::size_t i = 0; i < length; ++i) {
        double total = 0;
        int rows = 0;
        for (const std::string& name : expected) {
          total += values[name[0] - 'a'][i] * (name[0] - 'a' + 1);
          rows += name[0] - 'a' + 1;
        }
        worst = std::max(worst, std::abs(mean.values[i] - total / rows));
      }
      BOOST_TEST(worst <= format.step() / 2);
      BOOST_TEST(mean.samples == 100 * std::ssize(expected));
      BOOST_TEST(mean.clipped == 0);
    }
  }
}

BOOST_AUTO_TEST_CASE(below_the_threshold_the_server_stops_and_has_only_random_bits) {
  const auto looks_random = [](const Words& words) {
    int ones = 0;
    for (const std::uint64_t word : words) ones += std::popcount(word);
    return std::abs(ones - 32000) < 1000 && std::set(words.begin(), words.end()).size() == 1000;
  };
  for (const SumPhase phase : phases) {
    Sum sum(std::vector(5, Words(1000)), 3);
    sum.silent_from = {{"a", phase}, {"c", phase}, {"d", phase}};
    BOOST_TEST(fails([&] { sum.run_to(SumPhase::done); }, {"only 2 of the sites", "needs 3"}));
    if (phase >= SumPhase::mask) BOOST_TEST(looks_random(sum.server.sum()));
    if (phase == SumPhase::mask) BOOST_TEST(looks_random(sum.last["b"].words));
  }
}

BOOST_AUTO_TEST_CASE(a_server_that_goes_on_below_it_gets_no_answer) {
  BOOST_TEST(Sum().refuses(SumPhase::share, keep_two, "threshold"));
  BOOST_TEST(Sum().refuses(SumPhase::mask, [](BytesBySite& p) { p = {*p.begin()}; }, "needs 3"));
  BOOST_TEST(Sum().refuses(SumPhase::confirm, keep_two, "needs 3"));
  BOOST_TEST(Sum().refuses(SumPhase::unmask, keep_two, "needs 3"));
  BOOST_TEST(
      fails([] { Sum(std::vector(4, Words{1}), 2).run_to(SumPhase::mask); }, {"from 3 to 4"}));
  BOOST_TEST(fails([] { Sum(std::vector(1, Words{1}), 1).run_to(SumPhase::mask); }, {"from 2 to"}));
}

BOOST_AUTO_TEST_CASE(the_server_cannot_stand_in_the_middle) {
  const auto own_key = [](BytesBySite& p) {
    p["b"].replace(32, 32, crypto::public_key(crypto::random_key()));
  };
  BOOST_TEST(Sum().refuses(SumPhase::share, own_key, "b did not sign"));
  BOOST_TEST(
      Sum().refuses(SumPhase::share, [](BytesBySite& p) { p["b"] = p["c"]; }, "b did not sign"));
  BOOST_TEST(
      Sum().refuses(SumPhase::share, [](BytesBySite& p) { p.erase("a"); }, "lacks this site"));
  BOOST_TEST(Sum().refuses(SumPhase::share, [](BytesBySite& p) { p["b"] = "x"; }, "malformed"));
  BOOST_TEST(Sum().refuses(SumPhase::mask, [](BytesBySite& p) { p["b"][5] ^= 1; }, "not genuine"));
  BOOST_TEST(Sum().refuses(SumPhase::mask, [](BytesBySite& p) { p["b"] = p["c"]; }, "not genuine"));
  BOOST_TEST(Sum().refuses(SumPhase::confirm, [](BytesBySite& p) { p["z"]; }, "shared no keys"));
}

BOOST_AUTO_TEST_CASE(nor_sum_sites_to_which_it_gave_different_work) {
  Sum sum;
  sum.sites.at("b") =
      SumSite(sum.terms, "round 2", "b", {1, 2, 3}, std::make_shared<NameSigner>("b"));
  BOOST_TEST(sum.refuses(SumPhase::share, [](BytesBySite&) {}, "b did not sign"));
}

BOOST_AUTO_TEST_CASE(nor_replay_a_site_from_an_earlier_sum) {
  Sum earlier;
  earlier.run_to(SumPhase::share);
  const std::string advert = earlier.server.request("a").at("b");
  earlier.run_to(SumPhase::mask);

  Sum sum;
  sum.run_to(SumPhase::share);
  BytesBySite adverts = sum.server.request("a");
  adverts["b"] = advert;
  sum.sites.at("a").answer(SumPhase::share, adverts);
  BOOST_TEST(fails([&] { sum.sites.at("a").answer(SumPhase::mask, earlier.server.request("a")); },
                   {"shares from b are not genuine"}));
}

BOOST_AUTO_TEST_CASE(nor_tell_some_that_a_site_dropped_out_and_others_that_it_did_not) {
  Sum sum;
  sum.run_to(SumPhase::confirm);
  BytesBySite signatures;
  for (auto& [name, site] : sum.sites) {
    BytesBySite survivors = sum.server.request(name);
    if (name <= "b") survivors.erase("e");
    signatures.merge(site.answer(SumPhase::confirm, survivors).parcels);
  }
  const BytesBySite three{*signatures.find("a"), *signatures.find("b"), *signatures.find("c")};
  BOOST_TEST(fails([&] { sum.sites.at("a").answer(SumPhase::unmask, three); }, {"c did not sign"}));
}

BOOST_AUTO_TEST_CASE(a_malformed_answer_is_a_dropout_and_a_wrong_share_an_error) {
  for (const SumPhase phase : phases) {
    Sum sum;
    sum.run_to(phase);
    BOOST_TEST(fails([&] { sum.server.take("b", {{"b", std::string(10000, 'x')}}); }, {}));
    BOOST_TEST(fails([&] { sum.server.take("b", {}, Words{1, 2}); }, {"malformed"}));
    BOOST_TEST(fails([&] { sum.server.take("z", {}); }, {"out of turn"}));
    sum.silent_from["b"] = phase;
    sum.run_to(SumPhase::done);
    BOOST_TEST(sum.server.sum() == (phase <= SumPhase::mask ? Words{4, 8, 12} : Words{5, 10, 15}));
  }
  Sum sum;
  sum.run_to(SumPhase::unmask);
  for (auto& [name, site] : sum.sites) {
    BytesBySite shares = site.answer(SumPhase::unmask, sum.server.request(name)).parcels;
    if (name == "a") shares["c"] = shares["d"];
    sum.server.take(name, shares);
    BOOST_TEST(fails([&] { sum.server.take(name, shares); }, {"out of turn"}));
  }
  BOOST_TEST(fails([&] { sum.server.advance(); }, {"do not give the key of c"}));
}

// Case A7.
BOOST_AUTO_TEST_CASE(large_values_and_row_counts_do_not_wrap_around) {
  const FixedPoint format(1000);
  constexpr std::int64_t most = 134'217'727;
  BOOST_TEST(fails([&] { FixedPoint::check(most + 1); }, {"bits for 134217727 rows"}));
  BOOST_TEST(fails([&] { format.encode(std::array{1.0}, most + 1, 1); }, {"bits for"}));
  BOOST_TEST(fails([&] { format.encode(std::array{std::nan("")}, 1, 1); }, {"holds"}));
  Sum sum(std::vector(3, format.encode(std::array{1e30, -1001.0, 1000.0, 0.125}, most, most)), 2);
  sum.run_to(SumPhase::done);
  const FixedPoint::Mean mean = format.decode(sum.server.sum());
  BOOST_TEST(mean.values == (std::vector{1000.0, -1000.0, 1000.0, 0.125}),
             boost::test_tools::tolerance(1e-12) << boost::test_tools::per_element());
  BOOST_TEST(mean.rows == 3 * most);
  BOOST_TEST(mean.clipped == 6);

  Words fullest = format.encode(std::array{1e30, -1e30}, most, INT64_MAX);
  for (std::uint64_t& word : fullest) word *= most_summed_sites;
  BOOST_TEST(format.decode(fullest).values == (std::vector{1000.0, -1000.0}));
  BOOST_TEST(fails([] { SumTerms{.threshold = 1000}.check(most_summed_sites + 1); }, {"to 1024"}));
}

BOOST_AUTO_TEST_SUITE_END()
