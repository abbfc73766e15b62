// A site among the other users of its machine: file modes, locks, open files and local sockets.

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <future>
#include <list>
#include <set>
#include <weft/weft.hpp>

#include "runtime/base/file.hpp"
#include "runtime/privacy/ledger.hpp"
#include "tests/deployment/mocks.hpp"
#include "tests/support/jobs.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

/// With the usual umask, under which every user can read a new file.
struct Machine : Deployment {
  Machine() = default;
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine() { umask(inherited); }

  mode_t inherited = umask(022);
};

std::string mode_of(const fs::path& path) {
  return fmt::format("{:o}", static_cast<unsigned>(fs::status(path).permissions()));
}

/// The folder and all in it, as far as another user has any right to it.
std::string open_to_others(const fs::path& folder) {
  std::string names = mode_of(folder) == "700" ? "" : folder.string();
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (mode_of(entry) != (entry.is_directory() ? "700" : "600"))
      names += ' ' + entry.path().string();
  }
  return names;
}

std::string contents_of(const fs::path& folder) {
  std::string names;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    names += ' ' + entry.path().string();
  return names;
}

/// Whether `action` waits for a lock on the file, and has it open for writing meanwhile.
bool locks_for_writing(const fs::path& file, const std::function<void()>& action) {
  const auto writers = [&] {
    int count = 0;
    for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
      std::error_code closed;
      if (!fs::equivalent(entry, file, closed)) continue;
      const int flags = fcntl(std::stoi(entry.path().filename()), F_GETFL);
      count += (flags & O_ACCMODE) == O_RDONLY ? 0 : 1;
    }
    return count;
  };
  std::optional<detail::FileLock> held(std::in_place, file);
  std::future<void> done = std::async(std::launch::async, action);
  const auto has_ended = [&] { return done.wait_for(0s) == std::future_status::ready; };
  eventually([&] { return writers() == 2 || has_ended(); });
  const bool waited = writers() == 2 && !has_ended();
  held.reset();
  done.get();
  return waited;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(machine, Machine)

BOOST_AUTO_TEST_CASE(a_sites_state_is_its_users_alone_also_an_old_one) {
  const fs::path state = scratch / "state";
  nn::Sequential net;
  net.then<nn::Linear>(1, 2).then<nn::Linear>(2, 1);
  TrainingConfig job = line_job();
  job.model = trace(net, {"x", {batch, 1}});
  SiteConfig config{.name = "north", .state_dir = state, .trust = {"home"}};
  config.datasets.emplace(
      "rows", PublishedDataset{.rows = line_rows(16, 3), .privacy = PrivacyBudget{1000}});
  config.models.emplace("body", ServedModel{.plan = job.model, .optimizer = optim::SGDOptions{}});
  {
    Cluster cluster;
    Federation({cluster.spawn(config)}, job, {.personal = {"1"}, .privacy = Privacy{.noise = 1}})
        .round();
  }
  BOOST_TEST(mentions(contents_of(state), {"audit.jsonl", "body.safetensors", "privacy/rows.json",
                                           "/1.checkpoint", "/model.plan"}));
  BOOST_TEST(open_to_others(state) == "");

  // As Weft 0.1 left it.
  const double spent = PrivacyAccountant::from_ledger(state / "privacy/rows.json").epsilon(1e-5);
  fs::remove(state / "privacy/lock");
  scratch.write("state/unapproved.txt", "fingerprint");
  fs::permissions(state, fs::perms(0755));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(state)) {
    fs::permissions(entry, fs::perms(entry.is_directory() ? 0755 : 0644));
  }
  Cluster cluster;
  const Node north = cluster.spawn(config);
  BOOST_TEST(open_to_others(state) == "");
  Federation({north}, job, {.privacy = Privacy{.noise = 1}}).round();
  BOOST_TEST(PrivacyAccountant::from_ledger(state / "privacy/rows.json").epsilon(1e-5) > spent);
}

BOOST_AUTO_TEST_CASE(what_is_shared_or_not_wefts_keeps_its_mode) {
  detail::make_private_folder(scratch / "above/own/");
  BOOST_TEST(mode_of(scratch / "above") == "755");
  BOOST_TEST(mode_of(scratch / "above/own") == "700");

  const fs::path notes = scratch.write("shared/notes.txt", "mine");
  fs::permissions(scratch / "shared", fs::perms(01777));
  fs::create_directory(scratch / "shared/jobs");
  fs::create_symlink(notes, scratch / "shared/jobs/link");
  Cluster().spawn({.name = "north", .state_dir = scratch / "shared"});
  BOOST_TEST(mode_of(scratch / "shared") == "1777");
  BOOST_TEST(mode_of(scratch / "shared/jobs") == "700");
  BOOST_TEST(mode_of(notes) == "644");

  detail::replace_file(notes, {}, detail::Readers::owner);
  BOOST_TEST(mode_of(notes) == "600");
  detail::replace_file(notes, {});
  BOOST_TEST(mode_of(notes) == "644");
  BOOST_TEST(fails([&] { detail::make_private_folder(notes); }, {"notes.txt", "Not a directory"}));
}

BOOST_AUTO_TEST_CASE(a_key_that_everyone_can_read_is_refused) {
  const fs::path key = files("north").key;
  fs::permissions(key, fs::perms(0644));
  const Outcome outcome = Process(site_command("north", ReservedPort().address())).wait();
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(mentions(outcome.err, {"every user can read", "chmod 600 ", "north.key"}));

  fs::permissions(key, fs::perms(0640));
  Cluster owner;
  Cluster driver(hub());
  BOOST_TEST(trains(driver.connect(owner.serve(site("north", "", any_port)).address())));

  fs::permissions(scratch / "ca/ca.key", fs::perms(0604));
  BOOST_TEST(fails([&] { files("south"); }, {"chmod 600 ", "ca.key"}));
}

BOOST_AUTO_TEST_CASE(locks_are_on_files_that_are_open_for_writing) {
  // An authority of Weft 0.1 has these, and no file to lock.
  files("north");
  files("south");
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(scratch / "ca"))
    names.insert(entry.path().filename());
  BOOST_TEST((names == std::set<std::string>{"ca.key", "ca.pem", "crl.pem", "issued"}));
  fs::permissions(scratch / "ca/ca.key", fs::perms::owner_read);
  BOOST_TEST(authority.revoke("north").at(0).revoked);
  BOOST_TEST(locks_for_writing(scratch / "ca/lock", [&] { authority.revoke("south"); }));
  BOOST_TEST(authority.list().at(1).revoked);

  const detail::Ledger ledger(scratch / "state", "rows", {10});
  const double first = ledger.charge({1, 0.01, 10});
  BOOST_TEST(
      locks_for_writing(scratch / "state/privacy/lock", [&] { ledger.charge({1, 0.01, 10}); }));
  BOOST_TEST(ledger.spent() > first);
}

BOOST_AUTO_TEST_CASE(the_limit_on_open_files_is_raised_before_it_is_read) {
  Process north(with_open_files("-Sn 70", site_command("north", "")));
  const std::string address = north.wait_for_line("listening on ");
  std::list<Stranger> crowd;
  for (int i = 0; i < 80; ++i) {
    Stranger& driver = crowd.emplace_back(address, hub().tls);
    driver.greet({"hub", actors::Role::driver}).send({1, {0}});
    driver.next_packet();
  }
  BOOST_TEST(ask_status(address, hub()).drivers.size() == 80U);
}

BOOST_AUTO_TEST_CASE(a_same_user_address_needs_no_tls_and_has_no_tcp_port) {
  Cluster owner;
  SiteConfig config = site("north", "", "same-user:0");
  config.name = "north";
  config.tls.reset();
  const std::string address = owner.serve(config).address();
  BOOST_TEST(address.starts_with("same-user:"));
  BOOST_TEST(address != "same-user:0");
  Cluster driver;
  const Node north = driver.connect(address);
  BOOST_TEST(trains(north));
  BOOST_TEST(sum(ones({1 << 20}).to(north).to(driver.home())).item<float>() == 1 << 20);
  BOOST_TEST(fails([&] { driver.listen(address); }, {address, "already in use"}));
}

BOOST_AUTO_TEST_CASE(a_same_user_address_refuses_another_user,
                     *boost::unit_test::precondition([](auto /*test*/) {
                       return geteuid() == 0;
                     })) {
  Process north(weft_command({"node", "--name", "north", "--listen", "same-user:0"}));
  const std::string address = north.wait_for_line("listening on ");
  constexpr uid_t nobody = 65534;
  BOOST_TEST_REQUIRE(seteuid(nobody) == 0);
  const auto refused = fails([&] { actors::Socket::dial(address); }, {"different users"});
  BOOST_TEST_REQUIRE(seteuid(0) == 0);
  BOOST_TEST(refused);
  // The listener has refused it too.
  BOOST_TEST(eventually([&] { return north.err().find("different users") != std::string::npos; }));
  BOOST_TEST(ask_status(address).name == "north");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
