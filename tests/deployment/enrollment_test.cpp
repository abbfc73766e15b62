#include <future>

#include "actors/cluster/runtime.hpp"
#include "actors/net/issuer.hpp"
#include "tests/deployment/enrolling.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;
using actors::EnrollmentToken;
using actors::Role;
using Decision = CertificateRequest::Decision;

/// A link without a certificate, as `weft enroll` opens it.
actors::ClientLink as_applicant(const std::string& address, const std::string& token,
                                actors::Service service = actors::Service::certificates) {
  const EnrollmentToken parsed = EnrollmentToken::parse(token);
  return {actors::Address::parse("connect to", address),
          parsed.holder,
          service,
          std::make_unique<actors::TlsSession>(actors::AuthorityPin{parsed.pin}, ""),
          {}};
}

actors::Application application_with(const EnrollmentToken& token) {
  return actors::make_application(token, actors::new_key().get());
}

/// A coordinator that shows a signer whatever requests it is given, and counts the certificates.
struct LyingCoordinator {
  explicit LyingCoordinator(const ClusterOptions& options) : cluster(options) {
    const auto answer = [this](const auto& /*client*/, auto bytes) -> actors::Body {
      const actors::CertificateQuery query = actors::decode_query(bytes);
      const auto* verdict = std::get_if<actors::SignerVerdict>(&query);
      const std::lock_guard lock(mutex);
      if (verdict == nullptr) return actors::encode_waiting({{"00", shown}});
      if (!verdict->grant.certificate.empty()) ++certificates;
      return {};
    };
    cluster.runtime()->start_service(
        actors::Service::certificates,
        {.answer = answer, .limits = {64, 64, max_request_bytes, 1min}});
  }

  CertificateRequest show(const fs::path& ca, const actors::CertificateQuery& query,
                          const SigningOptions& options = {}) {
    {
      const std::lock_guard lock(mutex);
      shown = actors::encode_query(query);
    }
    return sign_requests(ca, address, options).at(0);
  }

  std::mutex mutex;
  actors::Body shown;
  std::atomic<int> certificates = 0;
  Cluster cluster;
  std::string address = cluster.listen(any_port);
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(enrolment, Enrolling)

BOOST_AUTO_TEST_CASE(a_site_enrols_by_a_token_and_trains) {
  // A token can be made before the coordinator has ever run.
  const std::string early = make_token("north", {.state = state, .authority = ca});
  start(Key::at_hand);
  Cluster owner({.threads = 1});
  for (const std::string& token : {early, holders_token("south"), coordinators_token("we.st")}) {
    const Enrolled enrolled = enroll_now(token, "sites");
    BOOST_TEST(enrolled.coordinator == "hub");
    BOOST_TEST((fs::status(enrolled.files.key).permissions() ==
                (fs::perms::owner_read | fs::perms::owner_write)));
    issued[enrolled.name] = enrolled.files;
    owner.serve(site(enrolled.name, address));

    // Neither the token's secret nor the site's key is stored.
    const std::string secret = EnrollmentToken::parse(token).secret;
    for (const fs::path& folder : {state, ca}) {
      for (const auto& entry : fs::recursive_directory_iterator(folder)) {
        if (!entry.is_regular_file() || entry.path().filename() == "ca.key") continue;
        const std::string bytes = scratch.read(entry.path());
        for (const std::string& part : {secret, token, std::string("PRIVATE KEY")}) {
          BOOST_TEST(bytes.find(part) == std::string::npos, entry.path());
        }
      }
    }
  }
  BOOST_TEST_REQUIRE(cluster->wait_for(3, patience));
  for (const Node& node : cluster->nodes()) BOOST_TEST(trains(node));
  BOOST_TEST(authority.list().size() == 4U);
}

BOOST_AUTO_TEST_CASE(a_token_serves_one_key_also_after_a_restart) {
  start(Key::at_hand);
  for (const std::string& token : {holders_token("north"), coordinators_token("south")}) {
    const Enrolled first = enroll_now(token, "site");
    const std::string certificate = scratch.read(first.files.cert);
    start(Key::at_hand);
    BOOST_TEST(fails([&] { enroll_now(token, "thief"); }, {"has already been used"}));
    BOOST_TEST(!fs::exists(scratch / "thief"));

    // As if the answer had been lost.
    fs::remove(first.files.cert);
    BOOST_TEST(scratch.read(enroll_now(token, "site").files.cert) == certificate);
    authority.revoke(first.name);
    BOOST_TEST(fails([&] { enroll_now(token, "site"); }, {"has been revoked"}));
    // A new token does not make the revoked key good.
    const actors::Application again =
        actors::make_application(EnrollmentToken::parse(holders_token(first.name)),
                                 actors::x509::read_key(first.files.key).get());
    BOOST_TEST(fails([&] { as_applicant(address, token).ask(actors::encode_query(again)); },
                     {"has been revoked"}));
  }
  BOOST_TEST(authority.list().size() == 3U);

  // The authority remembers its own tokens, if the coordinator's state is lost.
  const std::string token = holders_token("west");
  enroll_now(token, "site");
  fs::remove_all(state);
  start(Key::at_hand);
  BOOST_TEST(fails([&] { enroll_now(token, "thief"); }, {"has already been used"}));
}

BOOST_AUTO_TEST_CASE(of_several_who_use_one_token_at_once_one_gets_a_certificate) {
  start(Key::at_hand);
  const std::string token = coordinators_token("north");
  std::vector<std::future<std::string>> attempts(6);
  for (std::size_t i = 0; i < attempts.size(); ++i) {
    attempts[i] = std::async(std::launch::async, [&, i] {
      return failure_of([&] { enroll(token, address, scratch / std::to_string(i)); });
    });
  }
  int refused = 0;
  for (auto& attempt : attempts) refused += mentions(attempt.get(), {"already been used"}) ? 1 : 0;
  BOOST_TEST(refused == 5);
  BOOST_TEST(authority.list().size() == 2U);
}

BOOST_AUTO_TEST_CASE(an_expired_withdrawn_altered_or_foreign_token_is_refused) {
  start(Key::at_hand);
  for (TokenOptions options : {TokenOptions{.state = state}, TokenOptions{.authority = ca}}) {
    const std::string withdrawn = make_token("gone", options);
    BOOST_TEST(withdraw_tokens("gone", options) == 1U);
    BOOST_TEST(fails([&] { enroll_now(withdrawn, "a"); }, {"has been withdrawn"}));

    const EnrollmentToken sound = EnrollmentToken::parse(make_token("north", options));
    for (const actors::Identity& other :
         {actors::Identity{"south", Role::node}, {"north", Role::submitter}}) {
      EnrollmentToken altered = sound;
      altered.holder = other;
      BOOST_CHECK_THROW(enroll_now(altered.text(), "a"), RequestRefused);
    }

    options.valid_for = 1h;
    EnrollmentToken old = EnrollmentToken::parse(make_token("late", options));
    calendar.advance(1h);
    BOOST_TEST(fails([&] { enroll_now(old.text(), "a"); }, {"the token for late expired at"}));
    old.expiry += 24h;
    BOOST_CHECK_THROW(enroll_now(old.text(), "a"), RequestRefused);
  }

  const std::string elsewhere = make_token("north", {.state = scratch / "other", .authority = ca});
  BOOST_TEST(fails([&] { enroll_now(elsewhere, "a"); }, {"does not know the token"}));
  Authority::create(scratch / "foreign");
  const std::string foreign = make_token("north", {.authority = scratch / "foreign"});
  BOOST_TEST(fails([&] { enroll_now(foreign, "b"); }, {"not the one that the token is for"}));
  EnrollmentToken repinned = EnrollmentToken::parse(foreign);
  repinned.pin = EnrollmentToken::parse(elsewhere).pin;
  BOOST_TEST(fails([&] { enroll_now(repinned.text(), "a"); }, {"does not know the token"}));

  BOOST_TEST(fails([&] { enroll_now(foreign.substr(0, foreign.size() - 2), "b"); }, {"cut short"}));
  BOOST_TEST(fails([&] { enroll_now("north", "b"); }, {"not a token"}));
  BOOST_TEST(
      fails([&] { make_token("hub", {.authority = ca, .role = CertificateRole::coordinator}); },
            {"a coordinator cannot enrol"}));
  for (const char* folder : {"a", "b"}) BOOST_TEST(!fs::exists(scratch / folder));
  BOOST_TEST(authority.list().size() == 1U);
}

BOOST_AUTO_TEST_CASE(an_applicant_sends_nothing_to_a_wrong_coordinator) {
  const std::string token = holders_token("north");
  const auto refuses = [&](const std::string& listener, std::string_view cause) {
    return fails([&] { enroll(token, listener, scratch / "north"); }, {"cannot connect", cause});
  };
  Cluster training(hub());
  BOOST_TEST(refuses(training.listen(any_port), "it does not enrol anyone"));
  BOOST_TEST(
      refuses(training.serve(site("south", "", any_port)).address(), "does not enrol anyone"));
  Cluster plain;
  BOOST_TEST(refuses(plain.listen(any_port), "one end uses TLS"));

  // Each impostor shows the genuine authority's certificate, which is public.
  const TlsFiles alien = Authority::create(scratch / "foreign")
                             .issue("hub", CertificateRole::coordinator, scratch / "alien");
  for (const auto& [tls, role, cause] :
       {std::tuple(alien, Role::driver, "not from a trusted authority"),
        std::tuple(files("south"), Role::node, "south is not a coordinator"),
        std::tuple(files("south"), Role::driver, "for the role site, not coordinator")}) {
    const actors::Socket listener = actors::Socket::listen(any_port);
    auto got_request = std::async(std::launch::async, [&, &tls = tls, role = role] {
      const actors::Security security(tls, false);
      auto session = security.open(actors::TlsSession::Side::accepted);
      session->accept_applicants(scratch.read("ca/ca.pem"));
      const actors::Time now = std::chrono::steady_clock::now();
      actors::Link link({security.credentials()->identity().name, role}, {patience, patience}, now,
                        std::move(session));
      link.send(actors::pack_answer({}));
      listener.is_readable_by(now + patience);
      const actors::Socket socket = listener.accept().value();
      bool has_packet = false;
      failure_of([&] {
        for (std::vector<char> in(16384), out; !has_packet; out.clear()) {
          std::span<const char> bytes = socket.read(in, {});
          while (const auto item = link.read(bytes, now))
            has_packet |= std::holds_alternative<actors::Packet>(*item);
          link.write(out, 0, now);
          socket.write(out, {});
        }
      });
      return has_packet;
    });
    BOOST_TEST(refuses(listener.local_address(), cause));
    BOOST_TEST(!got_request.get());
  }

  start(Key::at_hand);
  BOOST_TEST(refuses("central@" + address, R"("hub" answered where "central" was expected)"));
  BOOST_TEST(enroll_now(token, "north").name == "north");
}

BOOST_AUTO_TEST_CASE(a_client_without_a_certificate_may_only_enrol_and_within_limits) {
  start(Key::elsewhere);
  const RequestServer server(*cluster, {[](const Requester&, auto) { return actors::Body(); }});
  const std::string token = holders_token("north");
  BOOST_TEST(mentions(Stranger(address, {}).greet({"north"}).farewell(), {"certificate required"}));
  BOOST_TEST(
      fails([&] { as_applicant(address, token, actors::Service::requests); }, {"no certificate"}));
  BOOST_TEST(fails([&] { as_applicant(address, token, actors::Service::none).receive(patience); },
                   {"no certificate"}));
  BOOST_TEST(cluster->nodes().empty());

  actors::ClientLink link = as_applicant(address, token);
  const actors::Body list = actors::encode_query(actors::ListWaiting{});
  BOOST_TEST(fails([&] { link.ask(list); }, {"may only enrol"}));
  BOOST_TEST(fails([&] { link.ask(list); }, {"more requests than a connection may"}));
  BOOST_TEST(fails([&] { as_applicant(address, token).ask(actors::Body(9000)); },
                   {"over the limit of 8448"}));
  BOOST_TEST(fails([&] { query_as(files("south"), actors::ListWaiting{}); }, {"only the holder"}));

  // The request is bound to its key, so whoever sees it cannot use the token for another.
  actors::Application stolen = application_with(EnrollmentToken::parse(token));
  stolen.public_key = application_with(EnrollmentToken::parse(token)).public_key;
  for (int i = 0; i < 20; ++i) {
    BOOST_TEST(fails([&] { as_applicant(address, token).ask(actors::encode_query(stolen)); },
                     {"not signed with its token"}));
  }
  const std::string text = log.log();
  BOOST_TEST(text.find("not signed with") != std::string::npos);
  BOOST_TEST(text.find("not signed with") == text.rfind("not signed with"));

  std::vector<actors::ClientLink> idle;
  const auto fill = [&] {
    while (idle.size() <= 16) idle.push_back(as_applicant(address, token));
  };
  BOOST_TEST(fails(fill, {"127.0.0.1 is at its limit of 16 connections"}));
  Cluster owner({.threads = 1});
  owner.serve(site("south", address));
  BOOST_TEST(cluster->wait_for(1, patience));
}

BOOST_AUTO_TEST_CASE(without_the_key_requests_wait_for_its_holder_through_a_restart) {
  start(Key::elsewhere);
  const std::string north = holders_token("north");
  const std::string south = coordinators_token("south");
  const std::string west = coordinators_token("west");
  std::promise<void> waits;
  auto patient = std::async(std::launch::async, [&] {
    return enroll(north, address, scratch / "north",
                  {.wait = patience, .on_waiting = [&](auto&&...) { waits.set_value(); }});
  });
  BOOST_TEST(fails([&] { enroll_now(west, "west"); }, {"still waits"}));
  BOOST_TEST(fails([&] { enroll_now(south, "south"); }, {"still waits"}));
  BOOST_TEST(logged("the enrolment of the site south waits"));
  waits.get_future().wait_for(patience);
  start(Key::elsewhere);
  BOOST_TEST(fails([&] { enroll_now(south, "thief"); }, {"has already been used"}));

  auto requests = sign_requests(ca, address, {.only_list = true});
  BOOST_TEST_REQUIRE(requests.size() == 3U);
  BOOST_TEST((requests[0].decision == Decision::granted));
  BOOST_TEST(requests[1].fingerprint == fingerprint);
  BOOST_TEST(fails(
      [&] { sign_requests(ca, address, {.confirmed = {{"south", requests[2].fingerprint}}}); },
      {"does not have the fingerprint", "nothing was signed"}));
  BOOST_TEST(authority.list().size() == 1U);

  requests = sign_requests(ca, address);
  BOOST_TEST((requests.at(1).decision == Decision::unconfirmed));
  BOOST_TEST(patient.get().name == "north");
  BOOST_TEST(fails([&] { enroll_now(south, "south"); }, {"still waits"}));

  BOOST_TEST(
      sign_requests(ca, address, {.confirmed = {{"south", fingerprint}}, .rejected = {"west"}})
          .size() == 2U);
  start(Key::elsewhere);
  BOOST_TEST(fails([&] { enroll_now(west, "west"); }, {"has refused the request"}));
  issued["south"] = enroll_now(south, "south").files;
  Cluster owner({.threads = 1});
  owner.serve(site("south", address));
  BOOST_TEST(cluster->wait_for(1, patience));
  BOOST_TEST(sign_requests(ca, address).empty());
  BOOST_TEST(authority.list().size() == 3U);

  Authority::create(scratch / "foreign");
  BOOST_TEST(fails([&] { sign_requests(scratch / "foreign", address); },
                   {"not from a trusted authority"}));
}

BOOST_AUTO_TEST_CASE(the_holder_signs_nothing_that_a_coordinator_invents) {
  LyingCoordinator liar(hub());
  const auto own = EnrollmentToken::parse(make_token("sybil", {.state = state, .authority = ca}));
  const CertificateRequest invented = liar.show(ca, application_with(own));
  BOOST_TEST((invented.decision == Decision::unconfirmed));
  // It swaps the key between the holder's look and the confirmation.
  BOOST_TEST(fails(
      [&] {
        liar.show(ca, application_with(own), {.confirmed = {{"sybil", invented.fingerprint}}});
      },
      {"does not have the fingerprint"}));

  const auto genuine = EnrollmentToken::parse(holders_token("north"));
  actors::Application swapped = application_with(genuine);
  swapped.public_key = application_with(own).public_key;
  BOOST_TEST(fails([&] { liar.show(ca, swapped); }, {"forged", "not signed with its token"}));
  EnrollmentToken renamed = genuine;
  renamed.holder.name = "sybil";
  BOOST_TEST(mentions(liar.show(ca, application_with(renamed)).reason, {"another name or role"}));

  const auto renewal_of = [](const TlsFiles& tls) {
    return actors::make_renewal(actors::Credentials(tls));
  };
  const TlsFiles alien = Authority::create(scratch / "foreign")
                             .issue("south", CertificateRole::site, scratch / "alien");
  BOOST_TEST(mentions(liar.show(ca, renewal_of(alien)).reason, {"no record of this certificate"}));
  actors::RenewalRequest forged = renewal_of(*hub().tls);
  forged.proof.chain = scratch.read(files("south").cert);
  BOOST_TEST(
      fails([&] { liar.show(ca, forged); }, {"not signed by the key of the old certificate"}));
  authority.revoke("south");
  BOOST_TEST(mentions(liar.show(ca, renewal_of(files("south"))).reason, {"has been revoked"}));
  BOOST_TEST(liar.certificates == 0);

  // Even with the token's secret, a used token gives no second certificate.
  BOOST_TEST((liar.show(ca, application_with(genuine)).decision == Decision::granted));
  BOOST_TEST(mentions(liar.show(ca, application_with(genuine)).reason, {"already been used"}));
  BOOST_TEST(liar.certificates == 1);
}

BOOST_AUTO_TEST_CASE(enrolling_replaces_no_file_of_another_enrolment) {
  start(Key::at_hand);
  const std::string token = holders_token("north");
  Authority::create(scratch / "foreign");
  BOOST_TEST(fails([&] { enroll_now(token, "foreign"); }, {"ca.pem is another authority's"}));
  authority.issue("north", CertificateRole::observer, scratch / "taken");
  authority.revoke("north");
  BOOST_TEST(fails([&] { enroll_now(token, "taken"); }, {"north.pem is for another name or role"}));
  scratch.write("file", "");
  BOOST_TEST(fails([&] { enroll_now(token, "file/north"); }, {"cannot create"}));
  BOOST_TEST(enroll_now(token, "north").name == "north");

  enrollment.reset();
  BOOST_TEST(fails([&] { Enrollment(*cluster, {state, scratch / "foreign"}); },
                   {"is not the authority that issued"}));
}

BOOST_AUTO_TEST_CASE(enrolling_again_replaces_the_key_in_place_once_the_certificate_has_come) {
  start(Key::at_hand);
  const TlsFiles tls = enroll_now(holders_token("north"), "north").files;
  const auto contents = [&] { return scratch.read(tls.key) + scratch.read(tls.cert); };
  const auto file_count = [&] {
    return std::distance(fs::directory_iterator(scratch / "north"), {});
  };
  const std::string first = contents();
  const fs::perms for_service = fs::perms::owner_read | fs::perms::group_read;
  fs::permissions(tls.key, for_service);
  authority.revoke("north");

  const std::string withdrawn = holders_token("north");
  withdraw_tokens("north", {.authority = ca});
  BOOST_TEST(fails([&] { enroll_now(withdrawn, "north"); }, {"withdrawn"}));
  BOOST_TEST(file_count() == 4);
  start(Key::elsewhere);
  const std::string token = holders_token("north");
  BOOST_TEST(fails([&] { enroll_now(token, "north"); }, {"still waits"}));
  BOOST_TEST(contents() == first);

  sign_requests(ca, address);
  const std::vector<fs::path> old = enroll_now(token, "north").old_files;
  BOOST_TEST(scratch.read(old.at(0)) + scratch.read(old.at(1)) == first);
  BOOST_TEST((fs::status(tls.key).permissions() == for_service));
  BOOST_TEST(enroll_now(token, "north").old_files.empty());
  BOOST_TEST(file_count() == 6);
  issued["north"] = tls;
  Cluster owner({.threads = 1});
  owner.serve(site("north", address));
  BOOST_TEST(cluster->wait_for(1, patience));

  // The key is lost. The command leaves the site's file, and so its state_dir, as they are.
  start(Key::at_hand);
  fs::remove(tls.key);
  scratch.write("north/site.toml",
                R"(tls = { ca = "ca.pem", cert = "north.pem", key = "north.key" })");
  const Outcome outcome =
      run_weft({"enroll", holders_token("north"), "--to", address, "--out", scratch / "north"});
  BOOST_TEST(mentions(outcome.out, {"north.pem.old2", "site.toml names these files"}), outcome.err);
  BOOST_TEST(outcome.out.find("state_dir") == std::string::npos);
  BOOST_CHECK_NO_THROW(actors::Credentials{tls});
}

BOOST_AUTO_TEST_CASE(a_name_has_one_role_at_a_time) {
  start(Key::at_hand);
  const std::string early = holders_token("ada");
  authority.issue("ada", CertificateRole::submitter, scratch.path(), {}, 24h);
  BOOST_TEST(
      fails([&] { holders_token("ada"); }, {"already has a certificate for the role submitter"}));
  BOOST_TEST(fails([&] { holders_token("hub"); }, {"for the role coordinator"}));
  for (const std::string& token : {early, coordinators_token("hub")}) {
    BOOST_TEST(fails([&] { enroll_now(token, "a"); }, {"already has a certificate"}));
  }
  make_token("ada", {.authority = ca, .role = CertificateRole::submitter});
  calendar.advance(25h);
  BOOST_TEST(enroll_now(early, "a").name == "ada");
}

BOOST_AUTO_TEST_CASE(the_commands_enrol_through_a_proxy_sign_and_renew) {
  start(Key::elsewhere);
  const auto succeeds = [](const std::vector<std::string>& arguments) {
    const Outcome outcome = run_weft(arguments);
    BOOST_TEST(outcome.status == 0, outcome.err);
    return outcome.out;
  };
  const fs::path north =
      scratch.write("north.token", succeeds({"certs", "token", "north", "--ca", ca}));
  const MockProxy proxy(address, "HTTP/1.1 200 OK\r\n\r\n");
  const std::vector<std::string> enrol_north{"enrol",
                                             "--token-file",
                                             north,
                                             "--to",
                                             "hub.example.org:7700",
                                             "--proxy",
                                             proxy.address(),
                                             "--out",
                                             scratch / "north",
                                             "--wait",
                                             "0s"};
  BOOST_TEST(mentions(run_weft(enrol_north).err, {"still waits"}));

  const fs::path ada = scratch.write(
      "ada.token", succeeds({"certs", "token", "ada", "--role", "submitter", "--state", state}));
  std::vector<std::string> command =
      weft_command({"enroll", "-", "--to", address, "--out", scratch / "ada"});
  command.insert(command.begin(), {"/bin/sh", "-c", R"(exec "$@" <"$0" 2>&1)", ada});
  Process waiting(command);
  const std::string confirmation = waiting.wait_for_line("this request is ");
  const std::vector<std::string> sign{"certs", "sign", "--ca", ca, "--to", address};
  BOOST_TEST(
      mentions(succeeds(sign), {confirmation.substr(4), "needs your confirmation", "signed"}));
  succeeds({"certs", "sign", "--ca", ca, "--to", address, confirmation});
  BOOST_TEST(waiting.wait().status == 0);
  BOOST_TEST(succeeds(sign) == "no request waits\n");

  Process node(
      weft_command({"node", "--config", scratch.write("north/site.toml", succeeds(enrol_north))}));
  BOOST_TEST(node.wait_for_line("linked to ") == "hub");
  const std::string config = scratch / "ada/ada.toml";
  BOOST_TEST(
      mentions(succeeds({"enroll", "--token-file", ada, "--to", address, "--out", scratch / "ada"}),
               {"ada.toml names these files"}));
  BOOST_TEST(mentions(succeeds({"status", address, "--config", config}), {"north"}));

  const std::vector<std::string> renew{"certs", "renew", "--to", address, "--config", config};
  BOOST_TEST(mentions(run_weft(renew).err, {"the renewal waits"}));
  BOOST_TEST(mentions(succeeds(sign), {"renewal", "signed"}));
  BOOST_TEST(mentions(succeeds(renew), {"ada.pem, which is valid until"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
