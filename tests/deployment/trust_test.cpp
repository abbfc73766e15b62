// Certificates, and whom a link refuses.

#include <fmt/core.h>

#include <cmath>
#include <csignal>
#include <future>
#include <list>
#include <set>
#include <weft/metrics.hpp>
#include <weft/ops.hpp>

#include "actors/messages/message.hpp"
#include "actors/net/link.hpp"
#include "actors/net/security.hpp"
#include "actors/net/x509.hpp"
#include "tests/deployment/mocks.hpp"
#include "tests/support/metrics.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using actors::Role;
using actors::Socket;
namespace fs = std::filesystem;

constexpr auto coordinator = CertificateRole::coordinator;

/// Runs OpenSSL's own command in a folder, as an organisation would.
void openssl(const fs::path& folder, const std::string& arguments, const std::string& who = {}) {
  const Outcome outcome = Process({"/bin/sh", "-c",
                                   fmt::format("cd '{}' && WHO={} " WEFT_OPENSSL " {}",
                                               folder.string(), who, arguments)})
                              .wait();
  BOOST_TEST_REQUIRE(outcome.status == 0, arguments << ": " << outcome.err);
}

std::string port_of(const std::string& address) {
  return address.substr(address.rfind(':'));
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(trust, Deployment)

BOOST_AUTO_TEST_CASE(tensors_cross_tls_whole_and_no_signal_is_touched) {
  // Whatever this test inherited, a SIGPIPE would now end it.
  const auto inherited = std::signal(SIGPIPE, SIG_DFL);
  Cluster driver(hub());
  Cluster owner;
  const Site north = owner.serve(site("north", driver.listen(any_port)));
  BOOST_TEST_REQUIRE(driver.wait_for(1, patience));
  const Node node = driver.nodes().front();
  BOOST_TEST(node.name() == "north");
  BOOST_TEST(trains(node));
  BOOST_TEST(north.drivers() == std::vector<std::string>{"hub"});
  const Tensor large = arange(1'000'003);
  BOOST_TEST(
      (large.to(node).to(driver.home()).values<std::int64_t>() == large.values<std::int64_t>()));

  // The listener writes its hello to a peer that is gone.
  const std::string address = driver.listen(any_port);
  for (int i = 0; i < 20; ++i) Stranger(address, files("south")).greet({"south", Role::node});
  BOOST_TEST(trains(node));
  BOOST_TEST((std::signal(SIGPIPE, inherited) == SIG_DFL));
}

BOOST_AUTO_TEST_CASE(a_session_outlives_its_first_key_and_notices_a_changed_bit) {
  using actors::TlsSession;
  TlsSession sender(std::make_shared<actors::Credentials>(files("north")),
                    TlsSession::Side::dialled);
  TlsSession receiver(std::make_shared<actors::Credentials>(files("south")),
                      TlsSession::Side::accepted);
  std::vector<char> wire;
  const auto deliver = [&](TlsSession& to) {
    std::size_t received = 0;
    for (std::span<const char> bytes = wire; !bytes.empty();) received += to.read(bytes).size();
    wire.clear();
    return received;
  };
  while (!receiver.established()) {
    receiver.flush(wire);
    deliver(sender);
    sender.flush(wire);
    deliver(receiver);
  }

  const std::vector<char> mebibyte(1 << 20);
  std::size_t received = 0;
  std::set<std::size_t> sizes;
  for (int i = 0; i < 1030; ++i) {
    sender.write(mebibyte, wire);
    sizes.insert(wire.size());
    received += deliver(receiver);
  }
  BOOST_TEST(received == 1030 * mebibyte.size());
  BOOST_TEST(sizes.size() == 2U, "one write also carries the change of key");

  sender.write(mebibyte, wire);
  wire[100] ^= 1;
  BOOST_TEST(fails([&] { deliver(receiver); }, {"TLS failed", "bad record mac"}));
}

BOOST_AUTO_TEST_CASE(a_listener_refuses_each_bad_certificate) {
  Cluster driver(hub());
  Cluster owner;
  const Authority foreign = Authority::create(scratch / "foreign");
  const std::string at_hub = driver.listen(any_port);
  const std::string at_site = owner.serve(site("north", "", any_port)).address();

  for (const auto& [address, role, certified] :
       {std::tuple(at_hub, Role::node, CertificateRole::site),
        std::tuple(at_site, Role::driver, coordinator)}) {
    const std::string tag = to_string(certified);
    const fs::path out = scratch / tag;
    const auto farewell = [&address = address, role = role](const std::optional<TlsFiles>& shown,
                                                            const std::string& name) {
      return Stranger(address, shown).greet({name, role}).farewell();
    };

    BOOST_TEST(mentions(farewell({}, "nobody"), {"certificate required"}));
    BOOST_TEST(logged("it has no certificate"));

    BOOST_TEST(mentions(farewell(foreign.issue("alien", certified, out), "alien"), {"unknown ca"}));
    BOOST_TEST(logged("\"alien\" is refused: it is not from a trusted authority"));

    BOOST_TEST(mentions(farewell(authority.issue("old", certified, out, {}, -1h), "old"),
                        {"certificate expired"}));
    BOOST_TEST(logged("\"old\" is refused: certificate has expired"));

    const TlsFiles stolen = authority.issue("stolen", certified, out);
    authority.revoke("stolen");
    BOOST_TEST(mentions(farewell(stolen, "stolen"), {"certificate revoked"}));
    BOOST_TEST(logged("\"stolen\" is refused: certificate revoked"));

    const TlsFiles sound = authority.issue("sound", certified, out);
    BOOST_TEST(mentions(farewell(sound, "other"), {R"(for the name "sound", not "other")"}));
    BOOST_TEST(mentions(farewell(files("ada", CertificateRole::observer), "ada"),
                        {"for the role observer, not " + tag}));
    BOOST_TEST(fails([&, &address = address] { Stranger(address, sound, true).greet({"sound"}); },
                     {"protocol version"}));
  }
  BOOST_TEST(driver.nodes().empty());
  BOOST_TEST(fails([&] { Cluster().connect(at_site); },
                   {"one end uses TLS, and the other has no certificate"}));
  BOOST_TEST(trains(driver.connect(at_site)));
}

BOOST_AUTO_TEST_CASE(a_dialler_refuses_the_wrong_listener) {
  Cluster driver(hub());
  Cluster owner;
  const auto listening = [&](const std::optional<TlsFiles>& tls) {
    return owner.serve({.name = tls ? "" : "plain", .listen = any_port, .tls = tls}).address();
  };
  const auto refuses = [&](const std::string& address, std::string_view cause) {
    return fails([&] { driver.connect(address); }, {"cannot connect to 127.0.0.1:", cause});
  };
  TlsFiles alien =
      Authority::create(scratch / "foreign").issue("alien", CertificateRole::site, scratch.path());
  alien.ca = scratch / "ca/ca.pem";
  alien.crl.clear();
  BOOST_TEST(refuses(listening(alien), "not from a trusted authority"));
  BOOST_TEST(refuses(listening({}), "one end uses TLS"));
  const std::string stolen = listening(files("stolen"));
  authority.revoke("stolen");
  BOOST_TEST(refuses(stolen, "certificate revoked"));
  const std::string north = listening(files("north"));
  BOOST_TEST(refuses("south@" + north, R"("north" answered where "south" was expected)"));
  BOOST_TEST(driver.connect("north@" + north).name() == "north");

  const Site misled = owner.serve(site("misled", north));
  BOOST_TEST(logged("north is not a coordinator"));
  const Site wary = owner.serve(site("wary", "central@" + driver.listen(any_port)));
  BOOST_TEST(logged(R"("hub" answered where "central" was expected)"));
  BOOST_TEST(misled.drivers().empty());
  BOOST_TEST(wary.drivers().empty());

  authority.revoke("hub");
  BOOST_TEST(refuses(listening(files("strict")),
                     "it refused this end's certificate: certificate revoked"));
}

BOOST_AUTO_TEST_CASE(a_site_can_neither_drive_another_nor_read_it_nor_pose_as_it) {
  Cluster driver(hub());
  Cluster owner;
  const std::string at_hub = driver.listen(any_port);
  SiteConfig config = site("north", at_hub, any_port);
  config.tensors.emplace("open", PublishedTensor{ones({3})});
  const std::string at_north = owner.serve(config).address();
  BOOST_TEST_REQUIRE(driver.wait_for(1, patience));
  const Node north = driver.nodes().front();
  const Tensor held = full({2}, 7.0).to(north);
  const TlsFiles south = files("south");

  BOOST_TEST(fails([&] { Cluster({.tls = south}); }, {"for the role site, not coordinator"}));
  BOOST_TEST(mentions(Stranger(at_north, south).greet({"south", Role::driver}).farewell(),
                      {"for the role site, not coordinator"}));
  BOOST_TEST(
      mentions(Stranger(at_north, south).greet({"hub", Role::driver}).farewell(), {"not \"hub\""}));
  BOOST_TEST(
      mentions(Stranger(at_hub, south).greet({"north", Role::node}).farewell(), {"not \"north\""}));
  BOOST_TEST(mentions(Stranger(at_hub, south).greet({"south", Role::observer}).farewell(),
                      {"for the role site, not observer"}));

  Stranger as_itself(at_north, south);
  as_itself.greet({"south", Role::node});
  const actors::Steps reading{cpu(), {actors::Open{1, "open", "value"}, actors::Send{1, 2}}};
  for (const actors::Message& request :
       std::vector<actors::Message>{reading, actors::Describe{1}, actors::Fetch{1}}) {
    as_itself.send(actors::pack(1, request));
    const actors::Message answer = actors::unpack(as_itself.next_packet(), 1);
    BOOST_TEST(mentions(std::get<actors::Refusal>(answer).reason, {"only a driver"}));
  }

  Stranger observer(at_north, files("ada", CertificateRole::observer));
  observer.greet({"ada", Role::observer}).next_packet();
  observer.send(actors::pack(1, reading));
  BOOST_TEST(mentions(observer.farewell(), {"an observer may send no message"}));

  BOOST_TEST((held.values<float>() == std::vector<float>{7, 7}));
  BOOST_TEST(driver.nodes().size() == 1U);
}

BOOST_AUTO_TEST_CASE(revoking_and_renewing_need_no_restart) {
  ClusterOptions options = hub();
  options.tls->crl = scratch.write("copy.crl", scratch.read("ca/crl.pem"));
  Cluster driver(options);
  // Heartbeats, and with them each look at the files, follow the other end's patience.
  Cluster owner({.heartbeat_timeout = 4s});
  const std::string address = driver.listen(any_port);
  owner.serve(site("north", address));
  owner.serve(site("south", address));
  BOOST_TEST_REQUIRE(driver.wait_for(2, patience));

  authority.revoke("north");
  scratch.write("copy.crl", scratch.read("ca/crl.pem"));
  BOOST_TEST(logged("\"north\" is refused: certificate revoked"));
  BOOST_TEST(logged("it refused this end's certificate: certificate revoked"));
  BOOST_TEST(eventually(
      [&] { return driver.nodes().size() == 1 && driver.nodes()[0].name() == "south"; }));

  scratch.write("copy.crl", scratch.read("ca/crl.pem").substr(0, 100));
  BOOST_TEST(mentions(Stranger(address, files("north")).greet({"north"}).farewell(),
                      {"certificate revoked"}));
  BOOST_TEST(logged("copy.crl: a revocation list is damaged"));

  const TlsFiles renewed = authority.issue("north", CertificateRole::site, scratch / "new");
  fs::rename(renewed.cert, files("north").cert);
  fs::rename(renewed.key, files("north").key);
  BOOST_TEST_REQUIRE(driver.wait_for(2, patience));
  BOOST_TEST(trains(driver.nodes().front()));
}

BOOST_AUTO_TEST_CASE(an_organisations_chain_and_lists_work) {
  const fs::path org = scratch
                           .write("org/ca.cnf", R"([ca]
default_ca = own
[own]
database = $ENV::WHO.txt
certificate = $ENV::WHO.pem
private_key = $ENV::WHO.key
default_md = sha256
default_crl_days = 1
)")
                           .parent_path();
  const std::string curve = "ec -pkeyopt ec_paramgen_curve:P-384";
  const auto make = [&](const std::string& name, const std::string& key, const std::string& subject,
                        const std::string& issuer, bool is_ca) {
    openssl(org,
            fmt::format("req -x509 -noenc -newkey {1} -keyout {0}.key -out {0}.pem -subj '{2}' "
                        "-addext basicConstraints=critical,CA:{3} {4}",
                        name, key, subject, is_ca ? "TRUE" : "FALSE",
                        issuer.empty() ? "" : fmt::format("-CA {0}.pem -CAkey {0}.key", issuer)));
    scratch.write("org/" + name + ".txt", "");
    // As an editor on Windows saves it, with the intermediate certificate after the holder's.
    std::string chain = "\xEF\xBB\xBF";
    for (const char c :
         scratch.read("org/" + name + ".pem") + (is_ca ? "" : scratch.read("org/issuer.pem"))) {
      chain += c == '\n' ? "\r\n" : std::string(1, c);
    }
    return TlsFiles{org / "root.pem", scratch.write("org/" + name + ".chain", chain),
                    org / (name + ".key"), org / "all.crl"};
  };
  const auto as = [&](const std::string& who, const std::string& action) {
    openssl(org, "ca -config ca.cnf " + action, who);
  };
  make("root", curve, "/O=Clinic/CN=Root", "", true);
  make("issuer", curve, "/O=Clinic/CN=Issuer", "root", true);
  const TlsFiles central =
      make("central", "ed25519", "/O=Clinic/OU=weft-coordinator/CN=central", "issuer", false);
  const TlsFiles north = make(
      "north", "rsa:2048", "/OU=Radiology/OU=weft-site/CN=north.clinic.example", "issuer", false);
  const TlsFiles printer = make("printer", curve, "/OU=site/CN=printer", "issuer", false);
  as("issuer", "-gencrl -out all.crl");

  Cluster driver({.tls = central});
  Cluster owner;
  const std::string address = driver.listen(any_port);
  SiteConfig config = site("unused", address);
  config.tls = north;
  config.tls->ca = org / "issuer.pem";
  config.trust = {"central"};
  owner.serve(config);
  BOOST_TEST_REQUIRE(driver.wait_for(1, patience));
  BOOST_TEST(driver.nodes()[0].name() == "north.clinic.example");
  BOOST_TEST(trains(driver.nodes()[0]));
  BOOST_TEST(mentions(Stranger(address, printer).greet({"printer"}).farewell(), {"OU=weft-site"}));

  const std::vector<std::uint8_t> message{1, 2, 3};
  for (const TlsFiles& signer : {central, north}) {
    const actors::Credentials credentials(signer);
    BOOST_TEST(credentials.verify(message, credentials.sign(message)).name ==
               credentials.identity().name);
  }

  as("root", "-revoke issuer.pem");
  as("root", "-gencrl -out root.crl");
  scratch.write("org/all.crl", scratch.read("org/all.crl") + scratch.read("org/root.crl"));
  BOOST_TEST(mentions(Stranger(address, north).greet({"north.clinic.example"}).farewell(),
                      {"certificate revoked"}));
}

BOOST_AUTO_TEST_CASE(unsound_files_stop_the_start_and_are_named) {
  Cluster cluster;
  const TlsFiles good = files("north");
  const auto refuses = [&](const TlsFiles& tls, std::initializer_list<std::string_view> parts) {
    return fails([&] { cluster.serve({.listen = any_port, .tls = tls}); }, parts);
  };
  const std::string pem = scratch.read("north.pem");
  openssl(scratch.path(), "pkey -in north.key -aes128 -passout pass:secret -out locked.key");
  BOOST_TEST(refuses({good.ca, good.cert}, {"ca, cert and key"}));
  BOOST_TEST(refuses({scratch / "absent", good.cert, good.key}, {"absent", "No such file"}));
  BOOST_TEST(refuses({good.key, good.cert, good.key}, {"north.key", "no certificate in PEM form"}));
  BOOST_TEST(refuses({good.ca, scratch.write("cut.pem", pem + pem.substr(0, 99)), good.key},
                     {"cut.pem", "damaged"}));
  BOOST_TEST(refuses({good.ca, good.cert, files("south").key},
                     {"north.pem", "not for the key", "south.key"}));
  BOOST_TEST(refuses({good.ca, good.cert, scratch / "locked.key"}, {"locked.key", "passphrase"}));
  BOOST_TEST(refuses({good.ca, good.cert, good.key, good.ca}, {"ca.pem", "no revocation list"}));
  BOOST_TEST(refuses(authority.issue("old", CertificateRole::site, scratch.path(), {}, -1h),
                     {"old.pem", "expired at"}));
  BOOST_TEST(refuses(*hub().tls, {"for the role coordinator, not site"}));
  BOOST_TEST(fails([&] { cluster.serve({.name = "south", .listen = any_port, .tls = good}); },
                   {R"(for the name "north", not "south")"}));
}

BOOST_AUTO_TEST_CASE(a_signature_names_its_signer_and_holds_for_one_message) {
  const actors::Credentials north(files("north"));
  const actors::Credentials south(files("south"));
  const std::vector<std::uint8_t> message{1, 2, 3};
  const actors::Signature signature = north.sign(message);
  const actors::Identity signer = south.verify(message, signature);
  BOOST_TEST(signer.name == "north");
  BOOST_TEST((signer.role == Role::node));
  BOOST_TEST(
      fails([&] { south.verify(std::span(message).first(2), signature); }, {"does not match"}));
  BOOST_TEST(fails([&] { south.verify(message, {south.sign(message).chain, signature.bytes}); },
                   {"does not match"}));
  BOOST_TEST(fails([&] { south.verify(message, {}); }, {"no certificate"}));
  const actors::Credentials alien(Authority::create(scratch / "foreign")
                                      .issue("north", CertificateRole::site, scratch / "alien"));
  BOOST_TEST(fails([&] { south.verify(message, alien.sign(message)); }, {"trusted authority"}));
  authority.revoke("north");
  BOOST_TEST(fails([&] { south.verify(message, signature); }, {"revoked"}));
}

BOOST_AUTO_TEST_CASE(the_certs_command_signs_a_request_and_replaces_nothing) {
  const std::string ca = scratch / "own";
  const std::string out = scratch / "out";
  const auto certs = [](std::vector<std::string> words) {
    words.insert(words.begin(), "certs");
    const Outcome outcome = run_weft(words);
    return fmt::format("{} {}{}", outcome.status, outcome.out, outcome.err);
  };
  const auto issue = [&](const std::string& name, const std::string& role) {
    return certs(
        {"issue", name, "--role", role, "--ca", ca, "--out", out, "--request", out + "/north.csr"});
  };
  BOOST_TEST(certs({"init", ca}).starts_with("0 "));
  const std::string key = scratch.read("own/ca.key");
  BOOST_TEST(mentions(certs({"init", ca}), {"1 weft: ", "ca.key", "File exists"}));
  BOOST_TEST(scratch.read("own/ca.key") == key);
  BOOST_TEST(certs({"request", "north", "--out", out}).starts_with("0 "));
  for (const std::string& secret : {ca + "/ca.key", out + "/north.key"}) {
    BOOST_TEST(
        (fs::status(secret).permissions() == (fs::perms::owner_read | fs::perms::owner_write)));
  }
  BOOST_TEST(mentions(issue("south", "site"), {R"(for the name "north", not "south")"}));
  BOOST_TEST(mentions(
      issue("north", "king"),
      {"2 weft: ", "site, coordinator, submitter or observer", "weft certs issue --help"}));
  BOOST_TEST(mentions(issue("../north", "site"), {"1 to 64 letters"}));
  BOOST_TEST(issue("north", "site").starts_with("0 "));
  BOOST_TEST(mentions(issue("north", "site"), {"north.pem", "File exists"}));
  BOOST_TEST(Authority(ca).list().size() == 1U);
  openssl(scratch.path(),
          "verify -x509_strict -crl_check -CAfile own/ca.pem -CRLfile own/crl.pem out/north.pem");
  BOOST_TEST(actors::Credentials({ca + "/ca.pem", out + "/north.pem", out + "/north.key"})
                 .identity()
                 .name == "north");

  BOOST_TEST(mentions(certs({"revoke", "nobody", "--ca", ca}),
                      {"1 weft: ", "no certificate to \"nobody\""}));
  BOOST_TEST(mentions(certs({"revoke", "north", "--ca", ca}), {"revoked", "crl.pem"}));
  BOOST_TEST(mentions(certs({"list", "--ca", ca}), {"north  site", "revoked"}));
}

BOOST_AUTO_TEST_CASE(revocations_at_the_same_time_all_count_and_a_serial_picks_one) {
  std::vector<std::future<void>> revocations;
  for (const std::string name : {"a", "b", "c", "d", "e", "f"}) {
    files(name);
    revocations.push_back(std::async(std::launch::async, [this, name] { authority.revoke(name); }));
  }
  for (auto& revocation : revocations) revocation.get();
  files("z");
  authority.issue("z", CertificateRole::site, scratch / "again");
  authority.revoke("z", authority.list()[6].serial);
  std::string flags;
  for (const IssuedCertificate& certificate : authority.list())
    flags += certificate.revoked ? 'R' : '-';
  BOOST_TEST(flags == "RRRRRRR-");
}

BOOST_AUTO_TEST_CASE(off_loopback_there_is_no_start_without_tls_unless_it_is_asked_for) {
  // By its text this name is not loopback, though it leads nowhere else.
  const std::string host = "LOCALHOST";
  Cluster open({.insecure = true});
  const std::string address = host + port_of(open.listen(host + ":0"));
  Cluster cluster;
  const auto refused = [](const auto& action) { return fails(action, {"needs TLS", "insecure"}); };
  BOOST_TEST(refused([&] { cluster.listen(host + ":0"); }));
  BOOST_TEST(refused([&] { cluster.connect(address); }));
  BOOST_TEST(refused([&] { cluster.invite(address); }));
  BOOST_TEST(refused([&] { ask_status(address); }));
  BOOST_TEST(refused([&] { cluster.serve({.name = "north", .join = address}); }));
  BOOST_TEST(refused([&] {
    cluster.serve({.name = "north", .join = "127.0.0.1" + port_of(address), .proxy = address});
  }));
  const Outcome outcome = run_weft({"node", "--name", "north", "--join", address});
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(mentions(outcome.err, {"needs TLS"}));

  const Process node(weft_command({"node", "--name", "north", "--join", address, "--insecure"}));
  BOOST_TEST(open.wait_for(1, patience));
}

BOOST_AUTO_TEST_CASE(a_handshake_that_never_ends_is_cut_off) {
  ClusterOptions options = hub();
  options.connect_timeout = 200ms;
  Cluster driver(options);
  const Socket socket = Socket::dial(driver.listen(any_port));
  socket.write(std::string_view("\x16\x03\x01\x01\x20half a hello"), {});
  std::array<char, 64> room{};
  BOOST_TEST(fails([&] { socket.read(room, {}); }, {"closed"}));
  BOOST_TEST(logged("no handshake came within 0.2 s"));
}

BOOST_AUTO_TEST_CASE(idle_strangers_keep_nobody_out) {
  // The limit on connections is 64 below the one on open files.
  Process north(with_open_files("-n 72", site_command("north", "")));
  const std::string address = north.wait_for_line("listening on ");

  std::list<Socket> crowd;
  while (crowd.size() < 30) crowd.push_back(Socket::dial(address));
  std::array<char, 64> room{};
  BOOST_TEST(fails([&] { crowd.front().read(room, {}); }, {"closed"}));
  Cluster driver(hub());
  const Node node = driver.connect(address);
  while (crowd.size() < 60) crowd.push_back(Socket::dial(address));
  BOOST_TEST(trains(node));
  BOOST_TEST(north.err().find("no handshake came") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_message_past_the_quota_is_refused_at_its_header) {
  Cluster owner;
  SiteConfig config = site("north", "", any_port);
  config.limits.driver_bytes = 100'000'000;
  Stranger driver(owner.serve(config).address(), hub().tls);
  const actors::Put put{1, {detail::Array::allocate({DType::uint8, {100'000'001}})}};
  driver.greet({"hub", Role::driver}).send(actors::pack(1, actors::Steps{cpu(), {put}}), true);
  BOOST_TEST(mentions(std::get<actors::Refusal>(actors::unpack(driver.next_packet(), 1)).reason,
                      {"100000001 bytes", "over the 100000000", "quota"}));
}

BOOST_AUTO_TEST_CASE(the_dialler_names_the_server_unless_it_is_an_ip_address) {
  const actors::Security security(files("north"), false);
  const auto is_named = [&](const std::string& host, const std::string& name) {
    std::vector<char> hello;
    security.open(actors::TlsSession::Side::dialled, host)->flush(hello);
    // The type of the name, its length in two bytes, and the name.
    const std::string entry = std::string(2, '\0') + static_cast<char>(name.size()) + name;
    return std::string(hello.begin(), hello.end()).find(entry) != std::string::npos;
  };
  BOOST_TEST(is_named("hub.example.org", "hub.example.org"));
  BOOST_TEST(is_named("hub.example.org.", "hub.example.org"));
  for (const std::string ip : {"192.0.2.1", "2001:db8::1"}) BOOST_TEST(!is_named(ip, ip));
}

BOOST_AUTO_TEST_CASE(a_certificate_near_its_end_shows_until_it_is_renewed) {
  const auto days_left = [] {
    const double end = metric(metrics::text(), "weft_certificate_expiry_timestamp_seconds");
    return std::lround((end - static_cast<double>(std::time(nullptr))) / 86400);
  };
  issued["north"] =
      authority.issue("north", CertificateRole::site, scratch.path(), {}, std::chrono::days(9));
  // As if it had been issued long ago. That of south is as short, but new, and so is not overdue.
  const auto aged = std::move(actors::x509::read_certificates(files("north").cert).front());
  X509_gmtime_adj(X509_getm_notBefore(aged.get()), -100L * 86400);
  X509_sign(aged.get(), actors::x509::read_key(scratch / "ca/ca.key").get(), EVP_sha256());
  scratch.write("north.pem", actors::x509::to_pem(*aged));
  issued["south"] =
      authority.issue("south", CertificateRole::site, scratch.path(), {}, std::chrono::days(9));
  Cluster driver(hub());
  const std::string address = driver.listen(any_port);
  BOOST_TEST(days_left() == 365);
  Cluster owner;
  const Site north = owner.serve(site("north", address, any_port));
  owner.serve(site("south", address));
  BOOST_TEST_REQUIRE(driver.wait_for(2, patience));
  BOOST_TEST(days_left() == 9);
  BOOST_TEST(log.log().starts_with("the certificate of north expires within 9 days, at "));
  BOOST_TEST(logged("hub: the certificate of north expires within 9 days"));

  const TlsFiles ada = files("ada", CertificateRole::observer);
  const auto status_at = [&](const std::string& where) {
    return run_weft(
               {"status", where, "--tls-ca", ada.ca, "--tls-cert", ada.cert, "--tls-key", ada.key})
        .out;
  };
  const std::string shown = status_at(address);
  BOOST_TEST(mentions(
      shown, {"the certificate of north expires in 9 days, at " + authority.list().at(2).expires}));
  BOOST_TEST(mentions(status_at(north.address()), {"the certificate of north expires in 9 days"}));
  for (const std::string sound : {"certificate of south", "certificate of hub"}) {
    BOOST_TEST((shown + log.log()).find(sound) == std::string::npos);
  }

  for (const std::string name : {"north", "south"}) {
    const TlsFiles renewed = authority.issue(name, CertificateRole::site, scratch / "new");
    fs::rename(renewed.cert, files(name).cert);
    fs::rename(renewed.key, files(name).key);
  }
  BOOST_TEST(eventually([&] { return days_left() == 365; }));
  BOOST_TEST(status_at(north.address()).find("certificate") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_peer_that_talks_and_does_not_read_is_dropped) {
  ClusterOptions options = hub();
  options.max_backlog = 16 << 20;
  Cluster driver(options);
  Stranger deaf(driver.listen(any_port), files("deaf"));
  deaf.greet({"deaf"});
  BOOST_TEST_REQUIRE(driver.wait_for(1, patience));
  const Node node = driver.nodes().front();
  const auto flood = [&] {
    for (int i = 0; i < 100; ++i) zeros({1 << 20}).to(node);
  };
  BOOST_TEST(fails(flood, {"deaf was lost", "reads too slowly", "max_backlog"}));

  // Below that limit, its heartbeats do not keep it alive for ever.
  actors::Link link({"hub", Role::driver}, {10s, 20s}, {});
  actors::Link peer({"deaf"}, {10s, 20s}, {});
  link.send({1, {1, 2, 3}});
  std::vector<char> unsent;
  const auto run_until = [&](std::chrono::seconds end, actors::Time& now) {
    for (; now < actors::Time(end); now += 1s) {
      std::vector<char> said;
      peer.write(said, 0, now);
      actors::write_frame(said, actors::FrameKind::heartbeat);
      for (std::span<const char> bytes = said; link.read(bytes, now);) {
      }
      link.write(unsent, unsent.size(), now);
      link.check(now);
    }
  };
  actors::Time now;
  BOOST_CHECK_NO_THROW(run_until(40s, now));
  BOOST_TEST(fails([&] { run_until(41s, now); }, {"took no byte for 40 s"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
