// `weft launch` and `weft train` as processes, with the variables that the launchers would set.

#include <fmt/format.h>

#include <array>
#include <csignal>
#include <deque>
#include <weft/weft.hpp>

#include "actors/job/launch/rendezvous.hpp"
#include "actors/net/secret_certificate.hpp"
#include "actors/net/socket.hpp"
#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/metrics.hpp"
#include "tests/support/process.hpp"
#include "tests/support/scratch.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

const std::string program = WEFT_LAUNCHED_PROGRAM;
const std::string secret(32, 's');
const std::string two_hops = "rank-1 rank-2 added 2, direct";

// Each launcher's variables for three ranks, with "{0}" for the rank.
const Words srun{"SLURM_JOB_ID=7", "SLURM_STEP_ID=0",   "SLURM_PROCID={0}",
                 "SLURM_NTASKS=3", "SLURM_LOCALID={0}", "SLURM_STEP_TASKS_PER_NODE=3"};
const Words mpirun{"OMPI_COMM_WORLD_RANK={0}", "OMPI_COMM_WORLD_SIZE=3",
                   "OMPI_COMM_WORLD_LOCAL_RANK=0", "OMPI_COMM_WORLD_LOCAL_SIZE=1"};
const Words torchrun{"RANK={0}", "WORLD_SIZE=3", "LOCAL_RANK={0}", "LOCAL_WORLD_SIZE=3",
                     "TORCHELASTIC_RUN_ID=none"};
const Words indexed_job{"JOB_COMPLETION_INDEX={0}", "WEFT_SIZE=3", "WEFT_SECRET=" + secret};

Words with(Words words, const std::string& more) {
  words.push_back(more);
  return words;
}

std::string free_address() {
  return actors::Socket::listen("127.0.0.1:0").local_address();
}

std::string http_get(const std::string& address, const std::string& path) {
  return exchange_bytes(address, "GET " + path + " HTTP/1.0\r\n\r\n");
}

/// A folder, in which ranks are started.
struct Machine {
  Words command(const Words& launcher, int rank, const Words& arguments) const {
    Words words{"/usr/bin/env", "-C", scratch.path()};
    for (const std::string& each : launcher) words.push_back(fmt::format(fmt::runtime(each), rank));
    for (const std::string& word : weft_command(arguments)) words.push_back(word);
    return words;
  }

  /// Starts all three ranks. Rank 0 comes last, so that the others have to wait for it.
  std::deque<Process> start(const Words& launcher, const Words& arguments) const {
    std::deque<Process> ranks;
    for (int rank = 2; rank >= 0; --rank) ranks.emplace_front(command(launcher, rank, arguments));
    return ranks;
  }

  /// Waits for all ranks. Those above 0 must be silent, and end as rank 0 does.
  static Outcome finish(std::deque<Process>& ranks) {
    Outcome first = ranks[0].wait();
    for (const std::size_t rank : {1, 2}) {
      const Outcome other = ranks[rank].wait();
      BOOST_TEST(other.status == first.status);
      BOOST_TEST(other.out + other.err == "");
    }
    return first;
  }

  Outcome run(const Words& launcher, const Words& arguments) const {
    std::deque<Process> ranks = start(launcher, arguments);
    return finish(ranks);
  }

  /// The only file in the folder.
  fs::path rendezvous_file() const { return fs::directory_iterator(scratch.path())->path(); }

  Scratch scratch;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(launching, Machine)

BOOST_AUTO_TEST_CASE(each_launcher_gives_the_program_its_nodes_and_ends_with_it) {
  for (const auto& [launcher, flag, value] :
       {std::tuple<Words, std::string, std::string>{srun, "--threads", "1"},
        {mpirun, "--interface", "lo"},
        {torchrun, "--rendezvous", "a/new/folder"},
        {indexed_job, "--rendezvous", free_address()}}) {
    const Outcome outcome = run(launcher, {"launch", flag, value, program, "7"});
    BOOST_TEST(outcome.status == 7);
    BOOST_TEST(mentions(outcome.out, {two_hops}));
    BOOST_TEST(outcome.err == "");
    BOOST_TEST(fs::is_empty(scratch.path()));
  }
}

BOOST_AUTO_TEST_CASE(without_a_launcher_all_ranks_run_here) {
  const Outcome many = run_weft({"launch", "-n", "12", program});
  BOOST_TEST(many.status == 0);
  BOOST_TEST(mentions(many.out, {"rank-9 rank-10 rank-11 added 11, direct"}));
  BOOST_TEST(many.err == "");
  BOOST_TEST(mentions(run_weft({"launch", "-n", "1", program}).out, {"started: added 0"}));
  BOOST_TEST(mentions(run_weft({"launch", "-n", "3", program, "again"}).out,
                      {"first: " + two_hops, "another cluster drives", "started: " + two_hops}));

  // The program is found as a shell would find it, and the flags after it are its own.
  const Outcome shell =
      run_weft({"launch", "-n", "2", "sh", "-c", R"(printf '%s\n' "$*"; kill -9 $$)", "sh", "-n",
                "--help", "--", "", "[a,b]", "train"});
  BOOST_TEST(shell.out == "-n --help --  [a,b] train\n");
  BOOST_TEST(shell.status == 128 + SIGKILL);
  BOOST_TEST(mentions(shell.err, {"sh was killed by signal 9"}));
}

BOOST_AUTO_TEST_CASE(mistakes_are_named) {
  const auto refusal = [&](const Words& launcher, const Words& arguments) {
    const Outcome outcome = Process(command(launcher, 1, arguments)).wait();
    BOOST_TEST(outcome.status == 1);
    return outcome.err;
  };
  BOOST_TEST(!is_launched());
  BOOST_TEST(fails([] { Cluster().launched(); }, {"not launched", "weft launch -n"}));
  BOOST_TEST(mentions(refusal({}, {"launch", program}), {"no launcher", "-n N"}));
  BOOST_TEST(mentions(refusal({}, {"launch", "-n", "0", program}), {"from 1 to 256"}));
  BOOST_TEST(mentions(refusal(srun, {"launch", "-n", "2", program}), {"has started 3 ranks"}));
  const Words at_address{"launch", "--rendezvous", free_address(), program};
  BOOST_TEST(mentions(refusal(srun, at_address), {"WEFT_SECRET", "not set"}));
  BOOST_TEST(mentions(refusal(with(srun, "WEFT_SECRET=abc"), at_address), {"at least 32"}));

  const Outcome missing = run(srun, {"launch", "./missing"});
  BOOST_TEST(missing.status == 127);
  BOOST_TEST(mentions(missing.err, {"cannot run ./missing: No such file"}));
}

BOOST_AUTO_TEST_CASE(nobody_waits_for_ever_for_a_rank_that_does_not_come) {
  const Words arguments{"launch", "--launch-timeout", "0.2", program};
  BOOST_TEST(mentions(Process(command(srun, 1, arguments)).wait().err,
                      {"rank-1 has not met rank 0 within 0.2 s", "share no folder"}));
  BOOST_TEST(mentions(Process(command(srun, 0, arguments)).wait().err,
                      {"2 of the 2 launched nodes did not come", "rank-1, rank-2"}));
}

BOOST_AUTO_TEST_CASE(a_killed_node_or_rank_returns_under_its_name) {
  const Words arguments{"launch", program, "stay"};
  std::deque<Process> ranks = start(srun, arguments);
  ranks[0].wait_for_line("started: ");
  kill(children_of(ranks[1].pid()).at(0), SIGKILL);
  BOOST_TEST(ranks[0].wait_for_line("recovered: ") == two_hops);
  BOOST_TEST(mentions(ranks[1].err(), {"rank-1 was killed by signal 9, and is started again"}));

  ranks[2].signal(SIGKILL);
  ranks[0].wait_for_line("lost a node");
  Process again(command(srun, 2, arguments));
  BOOST_TEST(ranks[0].wait_for_line("recovered: ") == two_hops);
  BOOST_TEST(mentions(ranks[0].err(), {"rank-2 has left the launch"}));
}

BOOST_AUTO_TEST_CASE(nodes_outlive_a_sigterm_until_the_driver_has_left) {
  std::deque<Process> ranks = start(srun, {"launch", program, "stay"});
  ranks[0].wait_for_line("started: ");
  // As Slurm does, it goes to the nodes' own processes too.
  for (const std::size_t rank : {2, 1}) {
    kill(children_of(ranks[rank].pid()).at(0), SIGTERM);
    ranks[rank].signal_group(SIGTERM);
  }
  ranks[0].signal_group(SIGTERM);
  const Outcome outcome = finish(ranks);
  BOOST_TEST(outcome.status == 128 + SIGTERM);
  BOOST_TEST(mentions(outcome.out, {"terminated: " + two_hops}));
}

BOOST_AUTO_TEST_CASE(a_sigterm_ends_a_rank_in_the_end_though_the_driver_stays) {
  Process first(command(srun, 0, {"launch", program, "stay"}));
  Process second(command(srun, 1, {"launch", program}));
  BOOST_TEST_REQUIRE(eventually([&] { return !children_of(second.pid()).empty(); }));
  Process hasty(command(srun, 2, {"launch", "--launch-timeout", "0.5", program}));
  first.wait_for_line("started: ");
  hasty.signal(SIGTERM);
  BOOST_TEST(hasty.wait().status == 128 + SIGTERM);
  first.wait_for_line("lost a node");
}

BOOST_AUTO_TEST_CASE(all_end_when_rank_0_is_killed_and_its_file_harms_no_later_launch) {
  std::deque<Process> ranks = start(srun, {"launch", program, "stay"});
  std::vector<pid_t> processes{std::stoi(ranks[0].wait_for_line("process "))};
  ranks[0].wait_for_line("started: ");
  for (const std::size_t rank : {1, 2}) processes.push_back(children_of(ranks[rank].pid()).at(0));
  ranks[0].signal(SIGKILL);
  for (const std::size_t rank : {1, 2}) {
    BOOST_TEST(ranks[rank].wait().status == 1);
    BOOST_TEST(mentions(ranks[rank].err(), {"has lost rank 0"}));
  }
  BOOST_TEST(eventually([&] { return std::ranges::none_of(processes, is_alive); }));

  BOOST_TEST(!fs::is_empty(scratch.path()));
  BOOST_TEST(mentions(run(srun, {"launch", program}).out, {two_hops}));
  BOOST_TEST(fs::is_empty(scratch.path()));
}

BOOST_AUTO_TEST_CASE(launches_in_one_folder_stay_apart) {
  std::deque<Process> ranks = start(srun, {"launch", program, "stay"});
  ranks[0].wait_for_line("started: ");
  BOOST_TEST(mentions(run(with(srun, "SLURM_STEP_ID=1"), {"launch", program}).out, {two_hops}));
  BOOST_TEST(mentions(Process(command(srun, 0, {"launch", program})).wait().err,
                      {"another launch meets in"}));
  const Process twin(command(srun, 1, {"launch", program}));
  BOOST_TEST(eventually([&] { return bool(mentions(ranks[0].err(), {"already a rank-1"})); }));
  ranks[0].signal(SIGTERM);
  BOOST_TEST(mentions(finish(ranks).out, {"terminated: " + two_hops}));
}

BOOST_AUTO_TEST_CASE(a_stranger_cannot_join) {
  const std::string address = free_address();
  const Words arguments{"launch", "--rendezvous", address, program, "stay"};
  Process first(command(indexed_job, 0, arguments));
  const Process second(command(indexed_job, 1, arguments));
  const Outcome stranger =
      Process(command(with(indexed_job, "WEFT_SECRET=" + secret + "?"), 2, arguments)).wait();
  BOOST_TEST(stranger.status == 1);
  BOOST_TEST(mentions(stranger.err, {"has another WEFT_SECRET"}));

  // The node's settings give the driver's own port.
  BOOST_TEST_REQUIRE(eventually([&] { return !children_of(second.pid()).empty(); }));
  std::string settings;
  BOOST_TEST_REQUIRE(eventually([&] {
    const auto input = fmt::format("/proc/{}/fd/0", children_of(second.pid()).at(0));
    std::getline(std::ifstream(input), settings, '\0');
    return !settings.empty();
  }));
  const std::size_t from = settings.find("join = \"") + 8;
  const std::string driver = settings.substr(from, settings.find('"', from) - from);

  // This one trusts the launch, but its own certificate is from another secret.
  const actors::Identity claimed{"rank-2", actors::Role::node};
  const actors::SecretCertificate forged("another secret", claimed);
  const actors::SecretCertificate real(
      job::given_record(address, {{"WEFT_SECRET", secret}}).value().secret, claimed);
  for (const std::string& port : {address, driver}) {
    const std::size_t seen = first.err().size();
    Cluster intruder;
    intruder.serve(
        {.join = port, .tls = TlsFiles{real.files().ca, forged.files().cert, forged.files().key}});
    Cluster plain;
    plain.serve({.name = "rank-2", .join = port});
    BOOST_TEST(eventually([&] {
      return bool(mentions(first.err().substr(seen),
                           {"\"rank-2\" is refused: it is not from a trusted authority",
                            "the other has no certificate"}));
    }));
  }
  BOOST_TEST(first.out().find("started") == std::string::npos);
  const Process third(command(indexed_job, 2, arguments));
  BOOST_TEST(first.wait_for_line("started: ") == two_hops);
}

BOOST_AUTO_TEST_CASE(the_secret_is_in_a_file_that_only_its_user_can_use) {
  Process first(command(srun, 0, {"launch", program}));
  first.wait_for_line("process ");
  const fs::path file = rendezvous_file();
  BOOST_TEST((fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write)));
  BOOST_TEST(job::read_rendezvous(file).secret.size() == 64U);
  fs::permissions(file, fs::perms::others_write, fs::perm_options::add);
  BOOST_TEST(fails([&] { job::read_rendezvous(file); }, {"only this user"}));
}

BOOST_AUTO_TEST_CASE(every_rank_serves_metrics_that_the_driver_lists) {
  const std::string address = free_address();
  std::deque<Process> ranks = start(srun, {"launch", "--metrics", address, program, "stay"});
  ranks[0].wait_for_line("started: ");
  const std::string targets = http_get(address, "/targets");
  BOOST_TEST(mentions(targets, {R"("node":"rank-1")", R"("node":"rank-2")"}));
  const std::size_t from = targets.find("127.0.0.1:");
  const std::string page =
      http_get(targets.substr(from, targets.find('"', from) - from), "/metrics");
  // The whole of the machine's memory, where another node's quota is half.
  BOOST_TEST(metric(page, "weft_quota_bytes") >= list_devices().found.front().memory_bytes);
  BOOST_TEST(metric(http_get(address, "/metrics"), "weft_node_up{") == 2);

  ranks[2].signal(SIGKILL);
  ranks[0].wait_for_line("lost a node");
  BOOST_TEST(metric(http_get(address, "/metrics"), R"(weft_node_up{node="rank-2"})") == 0);
  BOOST_TEST(http_get(address, "/targets") == targets);
}

BOOST_AUTO_TEST_CASE(only_rank_0_runs_a_job) {
  const Words arguments{"train", "job.toml", "--out", "runs/a"};
  scratch.write("job.toml", "[modle]\n");
  const Outcome bad = run(srun, arguments);
  BOOST_TEST(bad.status == 1);
  BOOST_TEST(mentions(bad.err, {"job.toml", "modle"}));
  BOOST_TEST(!fs::exists(scratch / "runs"));

  save_npy(scratch / "x.npy", randn({20, 4}));
  save_npy(scratch / "y.npy", zeros({20}, DType::int64));
  scratch.write("job.toml", R"(
      model = { input = [4], layers = [{ type = "linear", out = 2 }] }
      train = { dataset = "rows", loss = "cross_entropy", optimizer = { type = "sgd", lr = 0.1 } }
      federation = { rounds = 2 }
      simulate = { sites = 2, features = "x.npy", labels = "y.npy" })");
  const Outcome good = run(srun, arguments);
  BOOST_TEST(good.status == 0);
  BOOST_TEST(mentions(good.out, {"round 2/2", "the model is in runs/a"}));
  BOOST_TEST(mentions(good.err, {"only rank 0 works"}));
  BOOST_TEST(std::ranges::count(scratch.read("runs/a/metrics.jsonl"), '\n') == 2);

  const Outcome alone =
      Process(command(with(srun, "SLURM_NTASKS=1"), 0, with(arguments, "--overwrite"))).wait();
  BOOST_TEST(alone.status == 0);
  BOOST_TEST(alone.err.find("rank") == std::string::npos);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
