// weft train through faults: checkpoints, --resume, and sites that dial in.

#include <csignal>
#include <list>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

const std::vector<std::string> resume{"--resume"};

Edits for_rounds(std::size_t rounds, Edits edits = {}) {
  edits.emplace_back("rounds = 3", "rounds = " + std::to_string(rounds));
  return edits;
}

struct ResumeWorkspace : Workspace {
  void succeed(const Edits& edits, const std::string& out,
               const std::vector<std::string>& flags = {}) const {
    const Outcome outcome = train(edits, out, flags);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    BOOST_TEST(outcome.err == "");
  }

  /// Resumes "run" up to that round, and compares it with a run that was never broken.
  void check_resumes(const Edits& edits, std::size_t rounds) const {
    succeed(for_rounds(rounds, edits), "run", resume);
    succeed(for_rounds(rounds, edits), "unbroken", {"--overwrite"});
    for (const std::string name : {"/model.safetensors", "/best.safetensors"}) {
      BOOST_TEST((scratch.read("run" + name) == scratch.read("unbroken" + name)));
    }
    auto lines = metrics();
    auto expected = metrics("unbroken");
    for (auto* run : {&lines, &expected}) {
      for (auto& line : *run) line.erase("seconds");
    }
    BOOST_TEST((lines == expected));
    BOOST_TEST(listing("run") == listing("unbroken"));
  }

  std::vector<std::string> site_command(int index, const std::string& address,
                                        const std::string& flag = "--join") const {
    const std::string name = "site-" + std::to_string(index);
    const std::string config = scratch.write(
        name + ".toml",
        "state_dir = '" + name +
            "'\n[datasets.bands]\ntrust = ['home']\nfeatures = 'x.npy'\nlabels = 'y.npy'\n"
            "shard = { count = 3, seed = 7, index = " +
            std::to_string(index) + " }\n");
    return weft_command({"node", "--name", name, "--config", config, flag, address});
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(resume_command, ResumeWorkspace)

BOOST_AUTO_TEST_CASE(t10_a_killed_run_resumes_to_the_same_bits) {
  for (const char* strategy :
       {R"("scaffold")", R"({ type = "fedadam", lr = 0.05 })", R"("diloco")"}) {
    const Edits edits{
        {R"("fedavg")",
         strategy +
             std::string("\nfraction = 0.6\ncompression = { type = 'top_k', fraction = 0.3 }")}};
    fs::remove_all(path("run"));
    Process run(train_command(for_rounds(1'000'000, edits)));
    run.wait_for_line(" 3/1000000");
    run.signal_group(SIGKILL);
    run.wait();
    check_resumes(edits, metrics().size() + 3);

    // As if it had been killed while it wrote the last checkpoint.
    fs::rename(path("run/checkpoint"), path("run/checkpoint.0badcafe.part"));
    check_resumes(edits, metrics().size() + 2);
  }
}

BOOST_AUTO_TEST_CASE(a_damaged_checkpoint_is_an_error_and_the_one_before_serves) {
  const Edits edits{{"fedavg", "scaffold"}};
  succeed(edits, "run");
  std::string bytes = scratch.read("run/checkpoint");
  bytes[bytes.size() - 20] ^= 1;
  scratch.write("run/checkpoint", bytes);
  const Outcome damaged = train(for_rounds(5, edits), "run", resume);
  BOOST_TEST(damaged.status == 1);
  BOOST_TEST(mentions(damaged.err, {"run/checkpoint", "damaged", "checkpoint.previous"}));
  BOOST_TEST(metrics().size() == 3U);

  fs::remove(path("run/checkpoint"));
  check_resumes(edits, 5);
}

BOOST_AUTO_TEST_CASE(a_disk_without_room_is_an_error_and_the_last_checkpoint_serves) {
  // The model's files take 64 KiB, and a checkpoint with Adam's moments three times that.
  const Edits edits{{small_model,
                     "input = [36]\nnormalize = { mean = 100, std = 75 }\nlayers = [{ type = "
                     "'linear', out = 400 }, { type = 'linear', out = 3 }]\n"},
                    {"lr = 0.1", "lr = 0.01"},
                    {"fedavg", "fedadam"}};
  succeed(edits, "run");
  std::vector<std::string> command = train_command(for_rounds(5, edits), "run", resume);
  command.insert(command.begin(),
                 {"/bin/bash", "-c", R"(trap '' XFSZ; ulimit -f 128; exec "$@")", "limited"});
  const Outcome full = Process(command).wait();
  BOOST_TEST(full.status == 1);
  BOOST_TEST(mentions(full.err, {"cannot write", "run/checkpoint", "too large"}));
  check_resumes(edits, 5);
}

BOOST_AUTO_TEST_CASE(resume_starts_a_new_run_leaves_a_finished_one_and_refuses_another_job) {
  succeed({}, "run", resume);
  const std::string model = scratch.read("run/model.safetensors");
  BOOST_TEST(mentions(train({}, "run", resume).out, {"at round 3 already"}));
  const Outcome other = train(for_rounds(4, {{"relu", "tanh"}}), "run", resume);
  BOOST_TEST(other.status == 1);
  BOOST_TEST(mentions(other.err, {"cannot resume", "another model"}));
  BOOST_TEST(train({}, "run", {"--resume", "--overwrite"}).status == 2);

  fs::remove(path("run/checkpoint"));
  fs::remove(path("run/checkpoint.previous"));
  BOOST_TEST(mentions(train({}, "run", resume).err, {"no checkpoint"}));
  BOOST_TEST((scratch.read("run/model.safetensors") == model));
}

BOOST_AUTO_TEST_CASE(sites_that_dial_in_finish_through_a_killed_site_and_a_killed_coordinator) {
  const Edits edits{{R"("fedavg")", "'scaffold'\nquorum = 3"}};
  Process first(train_command(for_rounds(1'000'000, edits), "run", {"--listen", "127.0.0.1:0"}));
  const std::string address = first.wait_for_line("listening on ");
  std::list<Process> sites;
  for (int index = 0; index < 3; ++index) sites.emplace_back(site_command(index, address));
  first.wait_for_line("train_loss");

  sites.pop_front();
  BOOST_TEST_REQUIRE(
      eventually([&] { return mentions(first.err(), {"site-0: it was lost", "tried again"}); }));
  const std::size_t stalled = metrics().size();
  sites.emplace_back(site_command(0, address));
  first.wait_for_line(" " + std::to_string(stalled + 2) + "/1000000");
  first.signal(SIGKILL);
  first.wait();

  const Edits shorter = for_rounds(metrics().size() + 2, edits);
  const Outcome second = train(shorter, "run", {"--listen", address, "--resume"});
  BOOST_TEST_REQUIRE(second.status == 0, second.err);
  succeed(shorter, "simulated");
  BOOST_TEST(
      (scratch.read("run/model.safetensors") == scratch.read("simulated/model.safetensors")));
}

BOOST_AUTO_TEST_CASE(a_listed_site_that_is_away_at_a_resume_takes_part_once_it_is_back) {
  Process north(site_command(0, "127.0.0.1:0", "--listen"));
  std::optional<Process> south(site_command(1, "127.0.0.1:0", "--listen"));
  const std::string address = south->wait_for_line("listening on ");
  const Edits listed{{small_simulate, "patience = 1\nsites = ['" +
                                          north.wait_for_line("listening on ") + "', '" + address +
                                          "']\n"}};
  succeed(listed, "run");
  south.reset();
  Process run(train_command(for_rounds(1'000'000, listed), "run", resume));
  run.wait_for_line("  1 site ");
  south.emplace(site_command(1, address, "--listen"));
  run.wait_for_line("  2 sites ");
  BOOST_TEST(mentions(run.err(), {"site-1: it has not connected"}));
}

BOOST_AUTO_TEST_CASE(a_table_job_starts_with_a_quorum_and_stops_on_a_signal_while_it_waits) {
  std::string table = "x,y\n";
  for (int row = 0; row < 40; ++row)
    table += std::to_string(row) + (row < 20 ? ",low\n" : ",high\n");
  scratch.write("rows.csv", table);
  const std::string job = R"(
    data = { label = "y" }
    model = { layers = [{ type = "linear", out = 2 }] }
    train = { dataset = "rows", loss = "cross_entropy", optimizer = { type = "sgd" } }
    federation = { rounds = 1, sites = 2, quorum = 1 }
    coordinator = { heartbeat_timeout = 1000 })";
  const auto command = [&](const Edits& edits, const std::string& address,
                           const std::string& flag) {
    return weft_command({"train", scratch.write("table.toml", edited(job, edits)), "--out",
                         path("run"), "--listen", address, flag});
  };
  Process first(command({}, "127.0.0.1:0", "--overwrite"));
  const std::string address = first.wait_for_line("listening on ");
  const auto site = [&](const std::string& name, const std::string& terms) {
    const std::string config =
        scratch.write(name + ".toml", "[datasets.rows]\ntable = 'rows.csv'\n" + terms);
    return weft_command({"node", "--name", name, "--config", config, "--join", address});
  };
  Process willing(site("willing", "trust = ['home']"));
  std::optional<Process> wary(site("wary", "approved = []"));
  const Outcome outcome = first.wait();
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(mentions(outcome.err, {"the survey went on without wary"}));
  BOOST_TEST(mentions(wary->err(), {"refused", "approved"}));
  BOOST_TEST(mentions(
      Process(command({{"rounds = 1", "rounds = 2"}, {"\"y\"", "\"x\""}}, address, "--resume"))
          .wait()
          .err,
      {"another [data]"}));

  wary.reset();
  Process second(command({}, address, "--overwrite"));
  BOOST_TEST_REQUIRE(
      eventually([&] { return mentions(run_weft({"status", address}).out, {"willing"}); }));
  willing.signal(SIGSTOP);
  wary.emplace(site("wary", "trust = ['home']"));
  wary->wait_for_line("linked to ");
  second.signal(SIGTERM);
  BOOST_TEST(second.wait().status == 128 + SIGTERM);
}

BOOST_AUTO_TEST_CASE(a_coordinator_gives_up_on_sites_that_never_come) {
  const Outcome outcome =
      train({{"rounds = 3", "rounds = 3\npatience = 0.1"}}, "run", {"--listen", "127.0.0.1:0"});
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(mentions(outcome.err, {"needs 3 sites, and 0 came", "patience"}));
}

BOOST_AUTO_TEST_CASE(a_job_starts_with_all_its_sites_unless_it_gives_a_lower_quorum) {
  const auto command = [&](const std::string& keys, const std::string& address) {
    return train_command({{small_simulate, "sites = 2\n" + keys + "\n"}}, "run",
                         {"--listen", address, "--overwrite"});
  };
  Process first(command("", "127.0.0.1:0"));
  const std::string address = first.wait_for_line("listening on ");
  Process willing(site_command(0, address));
  {
    const std::string config = scratch.write(
        "other.toml", "[datasets.other]\ntrust = ['home']\nfeatures = 'x.npy'\nlabels = 'y.npy'\n");
    Process other(weft_command({"node", "--name", "other", "--config", config, "--join", address}));
    const Outcome refused = first.wait();
    BOOST_TEST(refused.status == 1);
    BOOST_TEST(mentions(refused.err, {"cannot start", "other: "}));
  }

  const Outcome absent = Process(command("patience = 0.5", address)).wait();
  BOOST_TEST(absent.status == 1);
  BOOST_TEST(mentions(absent.err, {"needs 2 sites", "federation.quorum"}));
  BOOST_TEST(!fs::exists(path("run")));
}

BOOST_AUTO_TEST_CASE(every_method_has_its_keys) {
  for (const std::string method :
       {"strategy = { type = 'fedprox', mu = 0.1 }",
        "strategy = { type = 'fedavgm', lr = 1, momentum = 0.3 }",
        "strategy = { type = 'fedyogi', lr = 0.1, beta1 = 0.5, beta2 = 0.9, tau = 0.01 }",
        "strategy = 'median'", "strategy = { type = 'trimmed_mean', trim = 0.34 }",
        "strategy = { type = 'multi_krum', faulty = 0, keep = 2 }",
        "strategy = { type = 'fedbuff', buffer = 2 }", "compression = 'float16'",
        "compression = 'int8'"}) {
    succeed({{R"(strategy = "fedavg")", method}, {"sites = 3", "sites = 3\nin_process = true"}},
            "run", {"--overwrite"});
    BOOST_TEST(metrics().back().at("test_accuracy") > 0.9, method);
  }
  const auto refused = [&](const std::string& method, const std::string& reason) {
    BOOST_TEST(
        mentions(train({{R"(strategy = "fedavg")", method}}, "refused").err, {"job.toml", reason}));
  };
  refused("strategy = 'fedprocs'", "fedprox");
  refused("strategy = { type = 'fedprox', mu = -1 }", "mu must be");
  refused("strategy = { type = 'median', mu = 1 }", "unknown key \"mu\"");
  refused("strategy = 'fedbuff'", "buffer = ...");
  refused("personal = ['5']", "personal weights stay at the sites");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
