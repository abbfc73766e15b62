#include <algorithm>
#include <array>
#include <atomic>

#include "actors/net/issuer.hpp"
#include "tests/deployment/enrolling.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

using std::chrono::days;

/// Such a certificate is due for renewal after 6 days, and overdue after 6 days and 18 hours.
constexpr days brief{9};

std::chrono::sys_seconds expiry_in(const fs::path& file) {
  return actors::end_of(*actors::x509::read_certificates(file).front());
}

std::size_t occurrences(const std::string& text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

/// The two ends of a TLS link, with no socket and no timer.
struct LinkPair {
  LinkPair(const TlsFiles& site, const TlsFiles& hub)
      : ends{open(site, actors::TlsSession::Side::dialled),
             open(hub, actors::TlsSession::Side::accepted)} {
    exchange();
  }

  static actors::Link open(const TlsFiles& tls, actors::TlsSession::Side side) {
    const actors::Security security(tls, false);
    return {security.credentials()->identity(),
            {24h, 24h},
            std::chrono::steady_clock::now(),
            security.open(side)};
  }

  /// Has each end check the link, and send what it has.
  void exchange() {
    const actors::Time now = std::chrono::steady_clock::now();
    for (std::size_t turn = 0; turn < 6; ++turn) {
      std::vector<char> wire;
      ends.at(turn % 2).check(now);
      ends.at(turn % 2).write(wire, 0, now);
      for (std::span<const char> bytes = wire; ends.at(1 - turn % 2).read(bytes, now);) {
      }
    }
  }

  std::array<actors::Link, 2> ends;
};

struct Renewing : Enrolling {
  /// Issues a certificate that files() and site() then use.
  TlsFiles issue_briefly(const std::string& name, CertificateRole role = CertificateRole::site) {
    return issued[name] = authority.issue(name, role, scratch.path(), {}, brief);
  }

  /// Puts the key into the certificate's file. Weft does not replace such a file, whoever runs it.
  void protect(const TlsFiles& tls) const {
    scratch.write(tls.cert, scratch.read(tls.cert) + scratch.read(tls.key));
  }

  std::ptrdiff_t certificates_of(const std::string& name) const {
    return std::ranges::count(authority.list(), name, &IssuedCertificate::name);
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(renewal, Renewing)

BOOST_AUTO_TEST_CASE(a_link_ends_when_either_certificate_expires_unless_it_was_renewed) {
  start(Key::at_hand);
  const TlsFiles north = issue_briefly("north");
  const TlsFiles own = issue_briefly("central", CertificateRole::coordinator);
  const TlsFiles south = issue_briefly("south");
  LinkPair renewed(north, own);
  LinkPair old_site(south, own);
  LinkPair old_hub(north, issue_briefly("stale", CertificateRole::coordinator));
  calendar.advance(days(7));
  for (const TlsFiles& tls : {north, own}) renew_certificate(address, {.tls = tls});
  for (LinkPair* pair : {&renewed, &old_site, &old_hub}) pair->exchange();

  // The end that will refuse asks to be woken at the expiry, however rare its heartbeats are.
  calendar.advance(expiry_in(south.cert) - actors::date_now() - 50s);
  failure_of([&] { old_site.ends[1].check(std::chrono::steady_clock::now()); });
  const actors::Time deadline = old_site.ends[1].next_deadline();
  BOOST_TEST((deadline <= std::chrono::steady_clock::now() + 50s));

  calendar.advance(1h);
  BOOST_CHECK_NO_THROW(renewed.exchange());
  BOOST_TEST(
      fails([&] { old_site.exchange(); }, {R"("south" is refused: certificate has expired)"}));
  BOOST_TEST(
      fails([&] { old_hub.exchange(); }, {R"("stale" is refused: certificate has expired)"}));
}

BOOST_AUTO_TEST_CASE(sites_and_the_coordinator_renew_and_their_links_outlast_the_old_certificates) {
  // Due with the others, and expires after them: nothing shows when a site has got its renewal.
  const TlsFiles own =
      authority.issue("hub", CertificateRole::coordinator, scratch.path(), {}, days(9) + 12h);
  const auto own_expiry = expiry_in(own.cert);
  const TlsFiles north = issue_briefly("north");
  protect(issue_briefly("readonly"));
  protect(issue_briefly("stuck"));
  const TlsFiles manual = issue_briefly("manual");
  const auto old_expiry = expiry_in(manual.cert);
  const std::string key = scratch.read(north.key);
  start(Key::at_hand, ClusterOptions{.threads = 1, .tls = own});
  // A coordinator that does not renew, as `weft train`.
  Cluster training({.threads = 1, .tls = files("trainer", CertificateRole::coordinator)});

  SiteConfig readonly = site("readonly", address);
  readonly.state_dir = scratch / "readonly";
  std::atomic<int> announced = 0;
  readonly.on_renewal = [&](const std::string& line) {
    if (line.starts_with("renewed the certificate of readonly until")) ++announced;
  };
  SiteConfig unwilling = site("manual", address);
  unwilling.renew = false;
  issue_briefly("unserved");
  std::optional<Cluster> owner(ClusterOptions{.threads = 1});
  for (const SiteConfig& config :
       {site("north", address), readonly, unwilling, site("stuck", address),
        site("unserved", training.listen(any_port))}) {
    owner->serve(config);
  }
  BOOST_TEST_REQUIRE(cluster->wait_for(4, patience));
  BOOST_TEST_REQUIRE(training.wait_for(1, patience));
  const std::vector<Node> nodes = cluster->nodes();
  const Tensor held = full({2}, 7.0).to(nodes.at(1));

  const TlsFiles ada = files("ada", CertificateRole::observer);
  calendar.advance(days(6) + 12h);
  BOOST_TEST_REQUIRE(eventually([&] {
    const Status status = ask_status(address, {.threads = 1, .tls = ada});
    return status.certificate_expiry > own_expiry &&
           status.sites.at(1).certificate_expiry > old_expiry &&
           status.sites.at(2).certificate_expiry > old_expiry;
  }));
  BOOST_TEST(logged("cannot renew the certificate of stuck"));
  BOOST_TEST(logged("cannot renew the certificate of unserved"));
  BOOST_TEST(eventually([&] { return announced == 1; }));
  BOOST_TEST(occurrences(log.log(), "renew it") == 0U, log.log());

  calendar.advance(days(2) + 13h);
  BOOST_TEST(logged(R"("manual" is refused: certificate has expired)"));
  BOOST_TEST(logged(R"("stuck" is refused: certificate has expired)"));
  BOOST_TEST(trains(nodes.at(1)));
  BOOST_TEST(trains(nodes.at(2)));
  BOOST_TEST(sum(held).to(cluster->home()).item<double>() == 14);
  BOOST_TEST((expiry_in(north.cert) > old_expiry));
  BOOST_TEST(scratch.read(north.key) == key);

  const std::string text = log.log();
  BOOST_TEST(occurrences(text, "cannot renew the certificate of stuck") == 1U, text);
  BOOST_TEST(occurrences(text, "cannot renew the certificate of unserved") == 1U, text);
  BOOST_TEST(mentions(text, {"trainer does not issue or renew certificates", "stuck.pem"}));
  BOOST_TEST(occurrences(text, "certificate of north expire") == 0U, text);
  BOOST_TEST(occurrences(text, "renewed the certificate of north until") == 1U, text);
  BOOST_TEST(certificates_of("stuck") == 2);
  BOOST_TEST(certificates_of("manual") == 1);

  // A site starts from the certificate in its state_dir, although the one in its config has
  // expired.
  owner.emplace(ClusterOptions{.threads = 1});
  BOOST_TEST((expiry_in(readonly.tls->cert) <= old_expiry));
  const Site restarted = owner->serve(readonly);
  BOOST_TEST(eventually([&] { return !restarted.drivers().empty(); }));
}

BOOST_AUTO_TEST_CASE(without_the_key_renewals_wait_for_its_holder) {
  const TlsFiles own = issue_briefly("hub", CertificateRole::coordinator);
  const TlsFiles north = issue_briefly("north");
  const auto old_expiry = expiry_in(north.cert);
  start(Key::elsewhere);
  Cluster owner({.threads = 1});
  owner.serve(site("north", address));
  BOOST_TEST_REQUIRE(cluster->wait_for(1, patience));
  calendar.advance(days(7));
  BOOST_TEST(logged("the renewal of the site north waits"));
  BOOST_TEST(logged("the renewal of the coordinator hub waits"));
  BOOST_TEST(certificates_of("north") == 1);

  BOOST_TEST(sign_requests(ca, address).size() == 2U);
  for (const TlsFiles& tls : {own, north}) {
    BOOST_TEST(eventually([&] {
      calendar.advance(2s);  // Each asks again after ten minutes.
      return expiry_in(tls.cert) > old_expiry;
    }));
  }
  BOOST_TEST(occurrences(log.log(), "the renewal of the site north waits") == 1U);
}

BOOST_AUTO_TEST_CASE(a_revoked_expired_or_borrowed_certificate_cannot_renew) {
  const TlsFiles revoked = files("revoked");
  const TlsFiles expiring = issue_briefly("expiring");
  const actors::RenewalRequest late = actors::make_renewal(actors::Credentials(expiring));
  authority.revoke("revoked");
  start(Key::at_hand);
  BOOST_TEST(fails([&] { renew_certificate(address, {.tls = revoked}); }, {"certificate revoked"}));
  BOOST_TEST(fails([&] { query_as(files("north"), late); }, {"only its own certificate"}));

  // The authority's own list decides, even if the coordinator has none.
  ClusterOptions unaware = hub();
  unaware.tls->crl.clear();
  start(Key::at_hand, unaware);
  BOOST_TEST(fails([&] { renew_certificate(address, {.tls = revoked}); }, {"has been revoked"}));
  start(Key::elsewhere, unaware);
  BOOST_TEST(renew_certificate(address, {.tls = revoked}).file.empty());
  BOOST_TEST(mentions(sign_requests(ca, address).at(0).reason, {"has been revoked"}));
  BOOST_TEST(fails([&] { renew_certificate(address, {.tls = revoked}); }, {"has been revoked"}));

  calendar.advance(brief + 1h);
  BOOST_TEST(fails([&] { renew_certificate(address, {.tls = expiring}); }, {"expired at"}));
  const TlsFiles fresh = authority.issue("expiring", CertificateRole::site, scratch / "fresh");
  BOOST_TEST(fails([&] { query_as(fresh, late); }, {"certificate has expired"}));
  BOOST_TEST(certificates_of("revoked") == 1);
  BOOST_TEST(certificates_of("expiring") == 2);
}

BOOST_AUTO_TEST_CASE(a_renewal_keeps_the_lifetime_and_is_revoked_with_the_old_certificate) {
  const TlsFiles ada = authority.issue("ada", CertificateRole::submitter, scratch.path(), {}, 240h);
  const std::string serial = authority.list().front().serial;
  const std::string first = scratch.read(ada.cert);
  const auto old_expiry = expiry_in(ada.cert);
  start(Key::at_hand);
  calendar.advance(24h);
  BOOST_TEST(renew_certificate(address, {.tls = ada}).file == ada.cert);
  BOOST_TEST((expiry_in(ada.cert) > old_expiry + 23h && expiry_in(ada.cert) < old_expiry + 25h));

  // As if the answer had been lost.
  const std::string second = scratch.read(ada.cert);
  scratch.write(ada.cert, first);
  renew_certificate(address, {.tls = ada});
  BOOST_TEST(scratch.read(ada.cert) == second);

  authority.issue("ada", CertificateRole::submitter, scratch / "new key");
  BOOST_TEST(authority.revoke("ada", serial).size() == 2U);
}

BOOST_AUTO_TEST_CASE(a_link_takes_no_certificate_of_another_key_or_authority_for_a_renewal) {
  using actors::TlsSession;
  const TlsFiles north = files("north");
  TlsSession client(std::make_shared<actors::Credentials>(north), TlsSession::Side::dialled);
  TlsSession server(std::make_shared<actors::Credentials>(*hub().tls), TlsSession::Side::accepted);
  for (int turn = 0; turn < 3; ++turn) {
    std::vector<char> wire;
    (turn % 2 == 0 ? client : server).flush(wire);
    for (std::span<const char> bytes = wire; !bytes.empty();)
      (turn % 2 == 0 ? server : client).read(bytes);
  }
  BOOST_TEST_REQUIRE(server.established());

  Authority::create(scratch / "foreign");
  const actors::x509::Key key = actors::x509::read_key(north.key);
  const auto certify = [](const fs::path& folder, const std::string& name,
                          const actors::x509::Key& of) {
    return actors::x509::to_pem(
        *actors::Issuer(folder).issue({name}, of.get(), std::chrono::days(700)));
  };
  const auto expiry = server.peer().certificate_expiry;
  BOOST_TEST(!server.accept_renewal(certify(ca, "north", actors::new_key())));
  BOOST_TEST(!server.accept_renewal(certify(ca, "south", key)));
  BOOST_TEST(!server.accept_renewal(certify(scratch / "foreign", "north", key)));
  BOOST_TEST((server.peer().certificate_expiry == expiry));
  const std::string sound = certify(ca, "north", key);
  BOOST_TEST(server.accept_renewal(sound));
  BOOST_TEST((server.peer().certificate_expiry > expiry));
  const auto repeat = [&] {
    for (int i = 0; i < 20; ++i) server.accept_renewal(sound);
  };
  BOOST_TEST(fails(repeat, {"renew nothing"}));

  authority.revoke("north");
  BOOST_TEST(fails([&] { server.review({}); }, {"certificate revoked"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
