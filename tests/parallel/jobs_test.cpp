// weft train with a [parallel] table.

#include <fmt/format.h>

#include <boost/test/unit_test.hpp>
#include <csignal>
#include <list>
#include <weft/job.hpp>
#include <weft/weft.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

namespace fs = std::filesystem;

/// Turns the small job into a parallel one with these keys, and then applies `more`.
Edits parallel(const std::string& keys, const Edits& more = {}) {
  Edits edits{
      {"[federation]\nstrategy = \"fedavg\"\nrounds = 3\n", ""},
      {"[simulate]\nsites = 3\npartition = \"iid\"\n", "[parallel]\nrounds = 3\n" + keys + "\n"},
      {"dataset = \"bands\"\n", ""}};
  edits.insert(edits.end(), more.begin(), more.end());
  return edits;
}

const std::string four_nodes = "stages = 2\nreplicas = 2\nmicrobatches = 2";
/// Rounds that last long enough to be interrupted.
const Edits long_rounds{{"epochs = 2", "steps = 150"}};

struct ParallelWorkspace : Workspace {
  void train_well(const Edits& edits, const std::string& out,
                  const std::vector<std::string>& flags = {}) const {
    const Outcome outcome = train(edits, out, flags);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  }
  /// Runs the job in this process, and stops it at its first report of progress.
  RunResult stop_early(const Edits& edits, RunOptions options) const {
    std::stop_source stop;
    options.stop = stop.get_token();
    options.on_progress = [&](const RunProgress&) { stop.request_stop(); };
    options.on_message = [](const RunMessage& /*message*/) {};
    return weft::run(Job::load(write_job(edits)), options);
  }
  Weights weights(const std::string& out) const { return load_model(path(out)).weights(); }
  bool has_same_bits(const std::string& a, const std::string& b) const {
    return scratch.read(a + "/model.safetensors") == scratch.read(b + "/model.safetensors");
  }
};

/// The peak memory of a process that is still running, in MiB.
double peak_mib(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return std::stod(line.substr(6)) / 1024;
  }
  throw std::runtime_error("the process has ended");
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(parallel_jobs, ParallelWorkspace)

BOOST_AUTO_TEST_CASE(any_layout_trains_the_model_of_one_node) {
  train_well(parallel(""), "one");
  const Outcome outcome = train(parallel(four_nodes), "four", {"--trace", path("trace.json")});
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(outcome.err == "");
  BOOST_TEST(mentions(outcome.out, {"over 4 nodes", "stage 1 begins at \"5\"", "node-1, node-3",
                                    "round 3/3", "test_accuracy"}));
  BOOST_TEST(near(weights("four"), weights("one"), 1e-5));
  BOOST_TEST(metrics("four").at(2).at("test_accuracy") > 0.9);
  BOOST_TEST(std::abs(metrics("four")[0]["train_loss"] - metrics("one")[0]["train_loss"]) < 1e-5);
  BOOST_TEST(mentions(listing("four"), {"best.plan", "checkpoint", "parts", "report.html"}));
  BOOST_TEST(std::ranges::distance(fs::directory_iterator(path("four/parts"))) == 2);
  BOOST_TEST(mentions(scratch.read("trace.json"), {"node-3", "forward 1", "sum of bucket"}));

  // In one process, and with the cut named.
  weft::run(Job::load(write_job(parallel(four_nodes, {{"stages = 2", "stages = ['5']"}}))),
            {.out = path("embedded"), .on_message = [](const RunMessage&) {}});
  BOOST_TEST(has_same_bits("embedded", "four"));
  BOOST_TEST(
      mentions(run_weft({"inspect", path("job.toml")}).out, {"stage 1 begins at 5", "5.weight"}));
}

BOOST_AUTO_TEST_CASE(killed_and_stopped_nodes_are_restarted_and_change_no_bit) {
  Edits edits = parallel(four_nodes, long_rounds);
  edits.emplace_back("[evaluate]", "[coordinator]\nheartbeat_timeout = 3\n[evaluate]");
  train_well(edits, "unbroken");
  Process run(train_command(edits, "broken"));
  run.wait_for_line("stage 1");
  kill(children_of(run.pid()).at(1), SIGKILL);
  run.wait_for_line("going on from step");
  run.wait_for_line("round 1/3");
  kill(children_of(run.pid()).at(2), SIGSTOP);
  const Outcome outcome = run.wait();
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(mentions(outcome.err, {"was lost", "goes back to its last checkpoint"}));
  BOOST_TEST(has_same_bits("broken", "unbroken"));
  BOOST_TEST(metrics("broken").size() == 3U);
  BOOST_TEST(mentions(scratch.read("broken/metrics.jsonl"), {R"("cause":"lost")"}));
  BOOST_TEST(mentions(scratch.read("broken/report.html"), {"Lost nodes", "over 4 nodes"}));
  BOOST_TEST(!mentions(scratch.read("unbroken/report.html"), {"Lost nodes"}));
  BOOST_TEST(metrics("broken")[1]["train_loss"] == metrics("unbroken")[1]["train_loss"]);
}

BOOST_AUTO_TEST_CASE(sigterm_writes_a_checkpoint_that_resumes_to_the_same_bits) {
  const Edits edits = parallel(four_nodes + "\ncheckpoint_seconds = 0.05", long_rounds);
  train_well(edits, "unbroken");
  Process run(train_command(edits, "stopped"));
  BOOST_TEST_REQUIRE(eventually([&] { return fs::exists(path("stopped/parts/latest")); }));
  // As Slurm does, to every process.
  const std::vector<pid_t> nodes = children_of(run.pid());
  for (const pid_t node : nodes) kill(node, SIGTERM);
  run.signal(SIGTERM);
  const Outcome outcome = run.wait();
  BOOST_TEST(outcome.status == 143);
  BOOST_TEST(std::ranges::none_of(nodes, is_alive));
  BOOST_TEST(mentions(train(edits, "stopped").err, {"already holds a run"}));

  const Outcome resumed = train(edits, "stopped", {"--resume"});
  BOOST_TEST_REQUIRE(resumed.status == 0, resumed.err);
  BOOST_TEST(mentions(resumed.out, {"resuming in round"}));
  BOOST_TEST(has_same_bits("stopped", "unbroken"));
}

BOOST_AUTO_TEST_CASE(a_stop_in_a_round_keeps_its_steps) {
  train_well(parallel(four_nodes), "unbroken");
  const RunResult result = stop_early(parallel(four_nodes), {.out = path("stopped")});
  BOOST_TEST((result.stopped && result.rounds == 0));
  BOOST_TEST(mentions(
      train(parallel(four_nodes, {{"batch = 8", "batch = 9"}}), "stopped", {"--resume"}).err,
      {"cannot resume round 1 with other batches", "batch = 8"}));
  BOOST_TEST(mentions(train(parallel(four_nodes), "stopped", {"--resume"}).out,
                      {"resuming in round 1, after step 2"}));
  BOOST_TEST(has_same_bits("stopped", "unbroken"));
}

BOOST_AUTO_TEST_CASE(a_run_that_overwrites_another_resumes_in_its_own_first_round) {
  const Edits edits = parallel("stages = 2", {{"lr = 0.1", "lr = 0.05"}});
  train_well(edits, "unbroken");
  train_well(parallel("stages = 2"), "run");
  const std::string old_model = scratch.read("run/model.safetensors");
  stop_early(edits, {.out = path("run"), .overwrite = true});
  BOOST_TEST((scratch.read("run/model.safetensors") == old_model));
  BOOST_TEST(mentions(train(edits, "run", {"--resume"}).out, {"resuming in round 1,"}));
  BOOST_TEST(has_same_bits("run", "unbroken"));
  BOOST_TEST(metrics().size() == 3U);
  BOOST_TEST(metrics()[0]["train_loss"] == metrics("unbroken")[0]["train_loss"]);
}

BOOST_AUTO_TEST_CASE(a_missing_part_names_the_way_back_and_changed_data_is_a_warning) {
  train_well(parallel("stages = 2"), "unbroken");
  train_well(parallel("stages = 2", {{"rounds = 3", "rounds = 2"}}), "run");
  const std::string parts = Checkpoint::load(path("run/checkpoint")).notes.at("parts");
  for (const auto& file : fs::directory_iterator(path("run/parts/" + parts))) {
    if (file.path().string().ends_with("-1")) fs::remove(file);
  }
  BOOST_TEST(mentions(train(parallel("stages = 2"), "run", {"--resume"}).err,
                      {"part-", "run/checkpoint away"}));
  fs::remove(path("run/checkpoint"));
  BOOST_TEST(train(parallel("stages = 2"), "run", {"--resume"}).err == "");
  BOOST_TEST(has_same_bits("run", "unbroken"));

  save_npy(path("y.npy"), zeros({100}).to(DType::int64));
  BOOST_TEST(mentions(train(parallel("", {{"rounds = 3", "rounds = 4"}}), "run", {"--resume"}).err,
                      {"warning: the data has changed"}));
}

BOOST_AUTO_TEST_CASE(a_listed_node_may_be_down_at_the_start) {
  std::list<Process> nodes;
  std::vector<std::string> addresses;
  for (const std::string name : {"gone", "a", "b"}) {
    nodes.emplace_back(weft_command({"node", "--name", name, "--listen", "127.0.0.1:0"}));
    addresses.push_back(nodes.back().wait_for_line("listening on "));
  }
  nodes.pop_front();
  const Outcome outcome =
      train(parallel(fmt::format("stages = 2\nnodes = ['{}']", fmt::join(addresses, "', '"))));
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(mentions(outcome.err, {"warning: cannot connect to " + addresses[0]}));
  BOOST_TEST(mentions(outcome.out, {"runs on b"}));
}

BOOST_AUTO_TEST_CASE(a_run_resumes_on_another_layout_and_not_as_another_job) {
  train_well(parallel(""), "one");
  train_well(parallel(four_nodes, {{"rounds = 3", "rounds = 1"}}), "run");
  BOOST_TEST(mentions(train(parallel("", {{"seed = 7", "seed = 8"}}), "run", {"--resume"}).err,
                      {"another seed"}));
  BOOST_TEST(mentions(train({}, "run", {"--resume"}).err, {"cannot resume"}));
  train_well(parallel("replicas = 3"), "run", {"--resume"});
  BOOST_TEST(near(weights("run"), weights("one"), 1e-5));
}

BOOST_AUTO_TEST_CASE(a_spare_takes_the_place_of_a_node_that_dialled_in) {
  const Edits edits = parallel("stages = 2", long_rounds);
  train_well(edits, "unbroken");
  Process run(train_command(edits, "run", {"--listen", "127.0.0.1:0"}));
  const std::string address = run.wait_for_line("listening on ");
  std::list<Process> nodes;
  const auto join = [&](const std::string& name) {
    nodes.emplace_back(weft_command({"node", "--name", name, "--join", address, "--threads", "1"}));
  };
  join("a");
  join("b");
  run.wait_for_line("round 1/3");
  nodes.front().signal(SIGKILL);
  run.wait_for_line("waiting for 1 node");
  join("spare");
  const Outcome outcome = run.wait();
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(mentions(outcome.out, {"spare takes the place of a"}));
  BOOST_TEST(mentions(outcome.err, {"relay"}));
  BOOST_TEST(has_same_bits("run", "unbroken"));
}

BOOST_AUTO_TEST_CASE(it_trains_under_a_launcher) {
  const Edits edits = parallel("stages = 2");
  train_well(edits, "local");
  const auto launch = [&](int size, const std::string& out) {
    std::list<Process> ranks;
    for (int rank = 0; rank < size; ++rank) {
      std::vector<std::string> command{"/usr/bin/env", fmt::format("WEFT_RANK={}", rank),
                                       fmt::format("WEFT_SIZE={}", size)};
      std::ranges::copy(weft_command({"train", path("job.toml"), "--out", path(out)}),
                        std::back_inserter(command));
      ranks.emplace_back(command);
    }
    return ranks.front().wait();
  };
  const Outcome outcome = launch(4, "launched");
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(outcome.err == "");
  BOOST_TEST(mentions(outcome.out, {"runs on rank-2"}));
  BOOST_TEST(has_same_bits("launched", "local"));
  BOOST_TEST(mentions(launch(2, "short").err, {"needs 2 nodes", "launch 3 ranks"}));
}

BOOST_AUTO_TEST_CASE(the_driver_holds_neither_made_nor_loaded_weights) {
  // Six layers of 16 MiB.
  std::string layers = "input = [1, 6, 6]\nlayers = [{ type = 'flatten' },\n";
  for (int layer = 0; layer < 7; ++layer) layers += "{ type = 'linear', out = 2048 },\n";
  const Edits large{{small_model, layers + "{ type = 'linear', out = 3 }]\n"},
                    {"lr = 0.1, momentum = 0.5", "lr = 1e-6"},
                    {"epochs = 2", "steps = 1"},
                    {"rounds = 3", "rounds = 1000"}};
  const auto driver_mib = [&](const Edits& edits, const std::string& out) {
    Process run(train_command(edits, out));
    run.wait_for_line("round    1/1000");
    const double peak = peak_mib(run.pid());
    run.signal(SIGTERM);
    run.wait();
    return peak;
  };
  const double small = driver_mib(parallel("stages = 2", {large[3]}), "small");
  BOOST_TEST(driver_mib(parallel("stages = 2", large), "made") < small + 32);
  Edits loaded = large;
  loaded[0].second = "file = 'made/model.plan'\n";
  BOOST_TEST(driver_mib(parallel("stages = 2", loaded), "loaded") < small + 32);
  loaded[0].second = large[0].second + "weights = 'made/model.safetensors'\n";
  BOOST_TEST(driver_mib(parallel("stages = 2", loaded), "safetensors") < small + 32);
}

BOOST_AUTO_TEST_CASE(nodes_make_the_weights_that_the_driver_would) {
  const Edits still{{"out = 4, kernel = 3", "out = 512, kernel = 3"}, {"lr = 0.1", "lr = 0"}};
  train_well(parallel("stages = 2", still), "made");
  BOOST_TEST(
      near(weights("made"), Job::load(write_job(still)).inspect().training->model.weights()));
}

BOOST_AUTO_TEST_CASE(starting_weights_may_be_partly_loaded_and_frozen) {
  const Edits wide{{"out = 4, kernel = 3", "out = 512, kernel = 3"}, {"lr = 0.1", "lr = 0.001"}};
  train_well(parallel("stages = 2", wide), "first");
  int run = 0;
  for (const std::string keys :
       {"", "weights_except = ['0']", "freeze = ['0']", "weights_except = ['0']\nfreeze = ['0']"}) {
    Edits edits = wide;
    edits.emplace_back("[model]", "[model]\nweights = 'first/model.safetensors'\n" + keys);
    edits.emplace_back("lr = 0.001", "lr = 0");
    const std::string out = std::to_string(++run);
    train_well(parallel("stages = 2", edits), out);
    BOOST_TEST(near(weights(out), Job::load(write_job(edits)).inspect().training->model.weights()),
               keys);
  }
}

BOOST_AUTO_TEST_CASE(a_table_is_prepared_and_held_out) {
  std::string table = "size,kind,label\n";
  for (int row = 0; row < 200; ++row) {
    table += fmt::format("{},{},{}\n", row, row % 2 == 0 ? "a" : "b", row < 100 ? "low" : "high");
  }
  scratch.write("rows.csv", table);
  const std::string job = scratch.write("table.toml", R"(
      data.label = "label"
      model.layers = [{ type = "linear", out = 8 }, { type = "batch_norm" }, { type = "linear", out = 2 }]
      train = { loss = "cross_entropy", optimizer = { type = "adam", lr = 0.02 }, batch = 32, epochs = 5 }
      parallel = { rounds = 2, stages = 2, microbatches = 2, table = "rows.csv" }
      evaluate.holdout = 0.25)");
  const Outcome outcome = run_weft({"train", job, "--out", path("run")});
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(mentions(outcome.err, {"warning: a step will differ", "batch_norm at table.toml:3"}));
  BOOST_TEST(metrics().at(1).at("holdout_accuracy") > 0.85);
  BOOST_TEST(
      run_weft({"predict", path("run"), path("rows.csv"), "--out", path("out.csv")}).status == 0);
}

BOOST_AUTO_TEST_CASE(mistakes_are_named) {
  const auto error = [&](const Edits& edits) { return train(edits).err; };
  BOOST_TEST(mentions(error(parallel("stages = 3")), {"job.toml", "at most 2 stages"}));
  BOOST_TEST(mentions(error(parallel("stages = ['head']")), {"\"head\"", "\"0\", \"5\""}));
  BOOST_TEST(mentions(error(parallel("replica = 2")), {"did you mean \"replicas\""}));
  BOOST_TEST(mentions(error(parallel("stages = 100\nreplicas = 100")), {"10000 nodes", "4096"}));
  BOOST_TEST(
      mentions(error({{"[evaluate]", "[parallel]\n[evaluate]"}}), {"cannot go with [parallel]"}));
  BOOST_TEST(mentions(error(parallel("", {{"\"y.npy\"", "\"test_y.npy\""}})), {"100", "30"}));
  BOOST_TEST(
      mentions(error(parallel("", {{"lr = 0.1", "lr = 1e30"}})), {"not finite", "learning rate"}));
  BOOST_TEST(!fs::exists(path("run/parts/latest")));
}

BOOST_AUTO_TEST_SUITE_END()
