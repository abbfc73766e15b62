// A coordinator that is stopped or killed, and started again.

#include <csignal>

#include "tests/serve/consortium.hpp"

namespace weft::test {
namespace {

/// Sites keep state between the rounds of this job, and the coordinator does too.
const std::vector<std::string> stateful{"federation.rounds=30", "federation.strategy=scaffold",
                                        "train.optimizer.momentum=0"};

struct Restarts : Consortium {
  /// Starts `weft serve`, at the same address as before.
  void serve(const std::string& state = "state", const std::vector<std::string>& flags = {}) {
    std::vector<std::string> command = weft_command(
        {"serve", "--listen", options.listen, "--state", path(state), "--publish",
         "test_x.npy=" + path("test_x.npy"), "--publish", "test_y.npy=" + path("test_y.npy")});
    command.insert(command.end(), flags.begin(), flags.end());
    process = std::make_unique<Process>(command);
    options.listen = process->wait_for_line("listening on ");
  }

  int stop(int signal) const {
    process->signal(signal);
    return process->wait().status;
  }

  std::unique_ptr<Process> process;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(restarts, Restarts)

BOOST_AUTO_TEST_CASE(jobs_resume_to_the_same_bits_and_wait_for_the_sites_that_they_had) {
  serve();
  for (const char* name : {"north", "south", "west"}) join(name);
  const std::string expected = weights_of(submit("", stateful));
  const std::string id = submit("", stateful);
  // It asks for no number of sites, so it could start with the first that is back.
  const std::string next = submit("", {}, {{small_simulate, ""}});
  for (const int signal : {SIGKILL, SIGTERM, SIGKILL}) {
    await_rounds(id, 2);
    BOOST_TEST(stop(signal) == (signal == SIGTERM ? 0 : 128 + SIGKILL));
    sites.erase("west");
    serve();
    await(id, JobState::waiting, "west to join");
    await(next, JobState::waiting, "sites that are joining");
    join("west");
  }
  BOOST_TEST((weights_of(id) == expected));
  BOOST_TEST(metrics("run-" + id).size() == 30);
  BOOST_TEST(mentions(log_of(id), {"the coordinator died", "stopped with the coordinator"}));
  BOOST_TEST(await(next, JobState::finished).sites.size() == 3);
}

BOOST_AUTO_TEST_CASE(a_job_resumes_at_a_site_that_still_has_its_link_to_the_old_coordinator) {
  SiteConfig config;
  config.name = "north";
  config.listen = "127.0.0.1:0";
  config.trust = {"home"};
  config.datasets.emplace("bands", PublishedDataset{load_dataset(path("x.npy"), path("y.npy"))});
  Cluster machine({.heartbeat_timeout = patience});
  const Site north = machine.serve(config);
  serve("state", {"--connect", north.address()});
  const std::string expected = weights_of(submit("'north'", stateful));
  const std::string id = submit("'north'", stateful);
  await_rounds(id, 2);

  // To the site, a stopped process is like a machine that has lost its power.
  const std::unique_ptr<Process> old = std::move(process);
  old->signal(SIGSTOP);
  std::filesystem::copy(path("state"), path("copy"), std::filesystem::copy_options::recursive);
  options.listen = "127.0.0.1:0";
  serve("copy", {"--connect", north.address()});
  BOOST_TEST((weights_of(id) == expected));
  BOOST_TEST(mentions(log_of(id), {"resuming after round"}));
  BOOST_TEST(north.drivers().size() == 2);
}

BOOST_AUTO_TEST_CASE(a_job_during_which_the_coordinator_keeps_dying_runs_alone_and_then_fails) {
  serve();
  join("north");
  join("south");
  // Its first round does not end within the test.
  const std::string suspect = submit("'north'", {"train.epochs=100000000"});
  std::string other;
  for (int deaths = 0; deaths < 5; ++deaths) {
    await(suspect, JobState::running);
    if (deaths == 4) await(other = submit("'south'"), JobState::queued, "which runs alone");
    stop(SIGKILL);
    serve();
  }
  await(suspect, JobState::failed, "has died 5 times");
  await(other, JobState::finished);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
