// weft train, predict and inspect on good input, through the real program.

#include <csignal>
#include <set>
#include <weft/weft.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

constexpr const char* run_files =
    "best.plan best.safetensors checkpoint checkpoint.previous evaluation.json metrics.jsonl "
    "model.plan model.safetensors report.html run.json";
const Edits in_process = {{"sites = 3", "sites = 3\nin_process = true"}};

void require_success(const Outcome& outcome) {
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
}

void check_equal(const Weights& actual, const Weights& expected) {
  BOOST_TEST_REQUIRE(actual.size() == expected.size());
  for (const auto& [name, value] : expected) {
    BOOST_TEST(actual.at(name).values<float>() == value.values<float>(), name << " differs");
  }
}

/// The layers of small_job.
std::shared_ptr<nn::Sequential> small_net() {
  auto net = std::make_shared<nn::Sequential>();
  net->then<nn::Conv2d>(1, 4, 3).then<nn::ReLU>().then<nn::MaxPool2d>(2).then<nn::Flatten>();
  net->then<nn::Dropout>(0.1).then<nn::Linear>(16, 3);
  return net;
}

/// A model whose parameter "spare" reaches the output only through detach.
Plan plan_with_a_dead_end() {
  const Tensor used = parameter("used", zeros({3, 36}));
  const Tensor spare = parameter("spare", ones({3}));
  return trace([&](const Tensor& x) { return linear(x / 255, used) + detach(spare); },
               {"x", {batch, 36}});
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(train_command, Workspace)

BOOST_AUTO_TEST_CASE(trains_over_processes_and_writes_each_round) {
  const Outcome outcome = train();
  require_success(outcome);
  BOOST_TEST(outcome.err == "");
  BOOST_TEST(mentions(outcome.out, {"91 weights", "3 simulated sites", "round 3/3"}));
  BOOST_TEST(outcome.out.find_first_of("\r\033") == std::string::npos);
  BOOST_TEST(listing("run") == run_files);

  const auto rounds = metrics();
  BOOST_TEST_REQUIRE(rounds.size() == 3U);
  for (int i = 0; i < 3; ++i) {
    BOOST_TEST(rounds[i].at("round") == i + 1);
    BOOST_TEST(rounds[i].at("sites") == 3);
    BOOST_TEST(rounds[i].at("samples") == 200);
    BOOST_TEST(rounds[i].at("dropped") == 0);
    BOOST_TEST(rounds[i].at("seconds") > 0);
  }
  BOOST_TEST(rounds[2].at("train_loss") < rounds[0].at("train_loss"));
  BOOST_TEST(rounds[2].at("test_loss") < rounds[0].at("test_loss"));
  BOOST_TEST(rounds[2].at("test_accuracy") > 0.9);
  check_equal(Plan::load(path("run/model.plan")).weights(),
              load_weights(path("run/model.safetensors")));
}

BOOST_AUTO_TEST_CASE(a_seed_gives_the_same_bits_in_processes_and_in_one) {
  require_success(train({}, "first"));
  require_success(train({}, "again"));
  require_success(train(in_process, "inside"));
  require_success(train({{"seed = 7", "seed = 8"}}, "other"));
  const std::string first = scratch.read("first/model.safetensors");
  BOOST_TEST((scratch.read("again/model.safetensors") == first));
  BOOST_TEST((scratch.read("inside/model.safetensors") == first));
  BOOST_TEST((scratch.read("other/model.safetensors") != first));
}

BOOST_AUTO_TEST_CASE(uneven_partitions_are_the_same_in_processes_and_in_one) {
  std::set<std::string> models;
  for (const char* partition :
       {"{ type = 'dirichlet', alpha = 0.5 }", "{ type = 'labels', per_site = 1 }"}) {
    require_success(train({{"\"iid\"", partition}}, "first", {"--overwrite"}));
    require_success(train({{"\"iid\"", partition}, in_process[0]}, "inside", {"--overwrite"}));
    BOOST_TEST(metrics("first").back().at("samples") == 200);
    for (const std::string run : {"first", "inside"})
      models.insert(scratch.read(run + "/model.safetensors"));
  }
  BOOST_TEST(models.size() == 2U);
  BOOST_TEST(mentions(train({{"\"iid\"", "{ type = 'column', column = 'a' }"}}).err,
                      {"arrays have none"}));
}

BOOST_AUTO_TEST_CASE(a_job_computes_what_the_same_calls_of_the_library_do) {
  const std::string sgd = R"("sgd", lr = 0.1, momentum = 0.5)";
  const std::vector<std::pair<std::string, optim::Options>> optimizers = {
      {sgd + ", nesterov = true, weight_decay = 0.01", optim::SGDOptions{0.1, 0.5, 0.01, true}},
      {R"("adam", lr = 0.02, betas = [0.8, 0.9], eps = 1e-3, weight_decay = 0.1)",
       optim::AdamOptions{0.02, 0.8, 0.9, 1e-3, 0.1}},
  };
  for (const auto& [text, optimizer] : optimizers) {
    require_success(train({{sgd, text},
                           {"rounds = 3", "rounds = 1"},
                           {"epochs = 2", "steps = 3"},
                           {"shuffle = true", "shuffle = false"},
                           {"iid", "contiguous"}},
                          "run", {"--overwrite"}));

    manual_seed(7);
    const auto net = small_net();
    const TrainingConfig config{
        trace([&](const Tensor& x) { return (*net)((x - 100) / 75); }, {"x", {batch, 1, 6, 6}}),
        trace([](const Tensor& a, const Tensor& b) { return cross_entropy(a, b); },
              {"a", {batch, 3}}, {"b", {batch}, DType::int64}),
        optimizer,
        {.batch = 8, .steps = 3, .shuffle = false},
        "bands"};
    std::vector<Update> updates;
    for (int site = 0; site < 3; ++site) {
      const Dataset rows =
          load_dataset(path("x.npy"), path("y.npy"), Shard{site, 3, Partition::contiguous});
      updates.push_back(weft::train(config, rows, net->state_dict(), {.seed = 7},
                                    "site-" + std::to_string(site)));
    }
    check_equal(load_weights(path("run/model.safetensors")), fedavg(updates));
  }
}

BOOST_AUTO_TEST_CASE(starts_from_given_weights_or_from_a_plan) {
  const Weights start = small_net()->state_dict();
  save_weights(path("start.safetensors"), start);
  require_success(
      train({{"[train]", "weights = 'start.safetensors'\n[train]"}, {"lr = 0.1", "lr = 0"}}));
  check_equal(load_weights(path("run/model.safetensors")), start);

  require_success(train({{small_model, "file = 'run/model.plan'\n"}}, "next"));
  BOOST_TEST(metrics("next").back().at("test_accuracy") > 0.9);
}

BOOST_AUTO_TEST_CASE(trains_with_the_other_layers_and_losses) {
  require_success(
      train({{"kernel = 3", "kernel = [3, 2], stride = [1, 2], padding = 1, bias = false"},
             {"relu", "tanh"},
             {"out = 3 },", "out = 3 }, { type = 'log_softmax' }"},
             {"cross_entropy", "nll"}}));
  BOOST_TEST(metrics().back().at("test_accuracy") > 0.9);
  const Weights weights = load_weights(path("run/model.safetensors"));
  BOOST_TEST(weights.at("0.weight").shape() == Shape({4, 1, 3, 2}));
  BOOST_TEST(weights.at("5.weight").shape() == Shape({3, 24}));
  BOOST_TEST(!weights.contains("0.bias"));

  require_success(
      train({{"relu", "sigmoid"}, {"out = 3", "out = 1"}, {"cross_entropy", "mse"}}, "numbers"));
  const auto rounds = metrics("numbers");
  BOOST_TEST(rounds[2].at("test_loss") < rounds[0].at("test_loss"));
  BOOST_TEST(!rounds[2].contains("test_accuracy"));
}

BOOST_AUTO_TEST_CASE(reads_a_job_as_people_save_it) {
  require_success(train({{"lr = 0.1", "lr = 1.0"}}, "plain"));

  std::string text = "\xEF\xBB\xBF";
  for (const char letter : edited(small_job, {{"lr = 0.1", "lr = 1"},
                                              {R"("bands")", R"('bänder "1"\')"},
                                              {R"("x.npy")", R"('../x.npy')"},
                                              {R"("y.npy")", '"' + path("y.npy") + '"'},
                                              {"test_x", "../test_x"},
                                              {"test_y", "../test_y"}})) {
    text += letter == '\n' ? "\r\n" : std::string(1, letter);
  }
  const std::string job = scratch.write("my \"jobs\" für\\alle/job 1.toml", text);
  require_success(run_weft({"train", job, "--out", path("a b/c/")}));
  BOOST_TEST((scratch.read("a b/c/model.safetensors") == scratch.read("plain/model.safetensors")));
}

BOOST_AUTO_TEST_CASE(a_parameter_without_a_gradient_is_refused_unless_allowed) {
  plan_with_a_dead_end().save(path("dead.plan"));
  Edits edits = {{small_model, "file = 'dead.plan'\n"}};
  const Outcome refused = train(edits);
  BOOST_TEST(refused.status == 1);
  BOOST_TEST(mentions(refused.err, {"spare", "detach", "allow_missing_gradients"}));
  BOOST_TEST(!std::filesystem::exists(path("run")));
  for (const char* name : {"job.toml", "dead.plan"}) {
    BOOST_TEST(mentions(run_weft({"inspect", path(name)}).out,
                        {"1 of 2 parameters", "spare (home)", "detach", "train_test.cpp:"}));
  }

  edits.emplace_back("batch = 8", "batch = 8\nallow_missing_gradients = true");
  require_success(train(edits));
  const Weights weights = load_weights(path("run/model.safetensors"));
  BOOST_TEST(weights.at("spare").values<float>() == std::vector<float>(3, 1));
  BOOST_TEST(sum(abs(weights.at("used"))).item() > 0);
}

BOOST_AUTO_TEST_CASE(a_run_is_replaced_only_when_asked_and_only_by_a_finished_round) {
  require_success(train());
  const std::string before = scratch.read("run/model.safetensors");
  const Edits shorter = {{"rounds = 3", "rounds = 1"}};

  const Outcome refused = train(shorter);
  BOOST_TEST(refused.status == 1);
  BOOST_TEST(mentions(refused.err, {path("run"), "already holds a run", "--overwrite"}));
  BOOST_TEST(train({{"\"x.npy", "\"absent.npy"}}, "run", {"--overwrite"}).status == 1);
  BOOST_TEST((scratch.read("run/model.safetensors") == before));
  BOOST_TEST(metrics().size() == 3U);

  require_success(train(shorter, "run", {"--overwrite"}));
  BOOST_TEST((scratch.read("run/model.safetensors") != before));
  BOOST_TEST(metrics().size() == 1U);
}

BOOST_AUTO_TEST_CASE(two_runs_cannot_share_a_folder) {
  Process first(train_command({{"epochs = 2", "epochs = 1000000000"}}));
  first.wait_for_line("training ");
  for (const auto& flags : std::vector<std::vector<std::string>>{{}, {"--overwrite"}}) {
    const Outcome second = train({}, "run", flags);
    BOOST_TEST(second.status == 1);
    BOOST_TEST(mentions(second.err, {"in use by another run"}));
  }
  // The first is stopped in the middle of a round, and has saved none.
  first.signal_group(SIGINT);
  BOOST_TEST(first.wait().status == 128 + SIGINT);
  BOOST_TEST(!std::filesystem::exists(path("run")));
}

BOOST_AUTO_TEST_CASE(a_stopped_run_keeps_its_last_round_and_leaves_nothing_else) {
  std::filesystem::create_directory(path("tmp"));
  for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
    const std::string out = "run" + std::to_string(signal);
    std::vector<std::string> command = train_command(endless, out);
    command.insert(command.begin(), {"/usr/bin/env", "TMPDIR=" + path("tmp")});
    Process run(command);
    run.wait_for_line("train_loss");
    const std::vector<pid_t> sites = children_of(run.pid());
    BOOST_TEST(sites.size() == 3U);

    run.signal_group(signal);
    const Outcome outcome = run.wait();
    BOOST_TEST(outcome.status == 128 + signal);
    BOOST_TEST(eventually([&] { return std::ranges::none_of(sites, is_alive); }));
    BOOST_TEST(listing("tmp") == "");
    const Weights kept = load_weights(path(out + "/model.safetensors"));
    BOOST_TEST(kept.size() == 4U);
    if (signal == SIGKILL) continue;
    BOOST_TEST(outcome.err == "weft: interrupted\n");
    BOOST_TEST(listing(out) == run_files);
    BOOST_TEST(metrics(out).back().at("sites") == 3);
    check_equal(Plan::load(path(out + "/model.plan")).weights(), kept);
  }
}

BOOST_AUTO_TEST_CASE(sites_that_are_still_starting_die_with_their_coordinator) {
  Process run(train_command(endless));
  std::vector<pid_t> sites;
  BOOST_TEST_REQUIRE(eventually([&] { return !(sites = children_of(run.pid())).empty(); }));
  run.signal(SIGKILL);
  BOOST_TEST(eventually([&] { return std::ranges::none_of(sites, is_alive); }));
}

BOOST_AUTO_TEST_CASE(a_run_goes_on_without_a_site_that_dies) {
  Process run(train_command(endless));
  run.wait_for_line("train_loss");
  kill(children_of(run.pid()).at(0), SIGKILL);
  run.wait_for_line("  2 sites");
  run.signal(SIGTERM);
  BOOST_TEST(mentions(run.wait().err, {"without site-"}));
  BOOST_TEST(metrics().back().at("sites") == 2);
  BOOST_TEST(metrics().back().at("dropped") == 1);
}

BOOST_AUTO_TEST_CASE(serves_metrics_while_it_trains) {
  Process run(train_command(endless, "run", {"--metrics", "127.0.0.1:0"}));
  const std::string url = run.wait_for_line("metrics on ");
  run.wait_for_line("train_loss");
  BOOST_TEST(scrape(url, "weft_round ") >= 1);
  BOOST_TEST(scrape(url, "weft_aggregated_samples_total") >= 200);
  BOOST_TEST(scrape(url, "weft_train_loss") > 0);
  BOOST_TEST(scrape(url, "weft_test_accuracy_ratio") > 0.3);
  BOOST_TEST(scrape(url, "weft_sent_bytes_total") > 3 * 91 * 4);
  BOOST_TEST(scrape(url, "weft_received_bytes_total") > 3 * 91 * 4);
}

BOOST_AUTO_TEST_CASE(predicts_from_raw_rows) {
  require_success(train());
  const auto net = small_net();
  net->load_state_dict(load_weights(path("run/model.safetensors")));
  net->eval();
  const Tensor pixels = reshape(load_tensor(path("test_x.npy")), {30, 1, 6, 6});
  const Tensor expected = (*net)((pixels.to(DType::float32) - 100) / 75);

  for (const char* model : {"run", "run/model.plan"}) {
    require_success(run_weft({"predict", path(model), path("test_x.npy"), "--out", path("p.npy")}));
    const Tensor scores = load_tensor(path("p.npy"));
    BOOST_TEST_REQUIRE(scores.shape() == Shape({30, 3}));
    BOOST_TEST(amax(abs(scores - expected)).item() < 1e-4);
    std::filesystem::remove(path("p.npy"));
  }
}

BOOST_AUTO_TEST_CASE(exports_onnx_that_predicts_and_trains_like_the_plan) {
  require_success(train());
  require_success(run_weft({"export", path("run"), "--out", path("net.onnx")}));
  const auto scores = [&](const std::string& model) {
    require_success(run_weft({"predict", path(model), path("test_x.npy"), "--out", path("p.npy")}));
    return load_tensor(path("p.npy"));
  };
  BOOST_TEST(amax(abs(scores("net.onnx") - scores("run"))).item() < 1e-5);
  BOOST_TEST(mentions(run_weft({"inspect", path("net.onnx")}).out,
                      {"5.weight", "net.onnx:", "4 of 4 parameters"}));

  require_success(train({{small_model, "file = \"net.onnx\"\n"}}, "further"));
  BOOST_TEST(metrics("further").back().at("train_loss") < metrics().back().at("train_loss"));

  BOOST_TEST(mentions(run_weft({"export", path("run"), "--out", path("run/model.plan")}).err,
                      {"would replace a run's own model.plan"}));
  BOOST_TEST(mentions(run_weft({"export", path("run"), "--out", path("net.pt")}).err,
                      {"must end in .onnx"}));
}

BOOST_AUTO_TEST_CASE(inspects_jobs_plans_and_weights) {
  require_success(train());
  for (const char* name : {"job.toml", "run", "run/model.plan"}) {
    const Outcome outcome = run_weft({"inspect", path(name)});
    require_success(outcome);
    BOOST_TEST(mentions(outcome.out, {"conv2d", "5.weight", "job.toml:4", "job.toml:6",
                                      "job.toml:11", "4 of 4 parameters"}));
    BOOST_TEST(outcome.out.find("/job.toml") == std::string::npos, "a plan names no folder");
  }
  BOOST_TEST(run_weft({"inspect", path("run/model.safetensors")}).out ==
             "0.bias    float32 [4]\n"
             "0.weight  float32 [4, 1, 3, 3]\n"
             "5.bias    float32 [3]\n"
             "5.weight  float32 [3, 16]\n"
             "4 tensors, 91 values\n");
  BOOST_TEST(mentions(run_weft({"inspect", WEFT_EXAMPLES "/fashion.toml"}).out,
                      {"7.weight", "[500, 800]", "8 of 8 parameters"}));
}

BOOST_AUTO_TEST_CASE(has_a_version_and_help_whose_example_is_a_job) {
  BOOST_TEST(run_weft({"--version"}).out == "weft " + std::string(version()) + "\n");
  BOOST_TEST(mentions(run_weft({"--help"}).out, {"train", "node", "predict", "inspect"}));

  const Outcome help = run_weft({"train", "--help"});
  require_success(help);
  const std::size_t start = help.out.find("[model]");
  const std::string job = help.out.substr(start, help.out.find("Example:") - start);
  require_success(run_weft({"inspect", scratch.write("help.toml", job)}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
