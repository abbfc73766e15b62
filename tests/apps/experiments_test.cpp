// --set, named simulated sites, baselines, early stopping, folds and sweeps.

#include <fmt/format.h>

#include <boost/test/unit_test.hpp>
#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>
#include <random>
#include <weft/job.hpp>

#include "actors/job/folder/evaluation_file.hpp"
#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using job::EvaluationRecord;
using job::read_evaluation;
using Words = std::vector<std::string>;

const std::string table_job = R"([data]
label = "y"
[model]
layers = [{ type = "linear", out = 4 }, { type = "tanh" }, { type = "linear", out = 1 }]
[train]
dataset = "patients"
loss = "bce_with_logits"
optimizer = { type = "sgd", lr = 0.3 }
batch = 8
[federation]
rounds = 3
[simulate]
in_process = true
sites = { north = { table = "north.csv" }, south = { table = "south.csv" } }
[evaluate]
holdout = 0.3
)";

/// Two sites' tables, of 90 and 60 rows, and a job on them.
struct Hospitals : Workspace {
  Hospitals() {
    write_table("north.csv", 90, 1);
    write_table("south.csv", 60, 2);
    job = scratch.write("table.toml", table_job);
  }

  void write_table(const std::string& name, int rows, unsigned seed, double offset = 0) const {
    std::mt19937 random(seed);
    const auto draw = [&] { return static_cast<double>(random() % 2001) / 1000 - 1; };
    std::string text = "a,b,y\n";
    for (int row = 0; row < rows; ++row) {
      const double a = draw();
      const double b = draw();
      text += fmt::format("{},{},{:d}\n", a, b, a - b + draw() + offset > 0);
    }
    scratch.write(name, text);
  }

  Words command(const std::string& out, const Words& set, const Words& flags = {}) const {
    Words words{"train", job, "--out", path(out)};
    for (const std::string& one : set) words.insert(words.end(), {"--set", one});
    words.insert(words.end(), flags.begin(), flags.end());
    return words;
  }
  /// Returns standard output.
  std::string trains(const std::string& out, const Words& set = {}, const Words& flags = {}) const {
    const Outcome outcome = run_weft(command(out, set, flags));
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return outcome.out;
  }
  /// Returns standard error.
  std::string fails(const std::string& out, const Words& set, const Words& flags = {}) const {
    const Outcome outcome = run_weft(command(out, set, flags));
    BOOST_TEST(outcome.status == 1, outcome.out << outcome.err);
    return outcome.err;
  }

  std::string weights(const std::string& run) const {
    return scratch.read(run + "/model.safetensors");
  }
  Json json(const std::string& file) const { return Json::parse(scratch.read(file)); }
  Json round(const std::string& run, int number) const {
    std::istringstream lines(scratch.read(run + "/metrics.jsonl"));
    std::string line;
    while (number-- > 0) std::getline(lines, line);
    return Json::parse(line);
  }
  /// A field of each site's evaluation.
  std::map<std::string, double> at_sites(const std::string& run, int number,
                                         const char* key) const {
    std::map<std::string, double> values;
    const Json line = round(run, number);
    for (const Json& site : line["holdout_sites"]) values[site["site"]] = site[key];
    return values;
  }

  std::string job;
};

const Words with_baselines{"evaluate.baselines=true"};
const Words no_holdout{"--unset", "evaluate.holdout"};

}  // namespace

BOOST_FIXTURE_TEST_CASE(set_gives_what_editing_the_file_gives, Hospitals) {
  const Edits quick{{"sites = 3", "sites = 3\nin_process = true"}};
  Edits edits{{"out = 4", "out = 2"},
              {"lr = 0.1", "lr = 0.05"},
              {"epochs = 2", "steps = 3"},
              {R"("fedavg")", R"({ type = "fedadam", lr = 0.02 })"},
              quick[0]};
  BOOST_TEST_REQUIRE(train(edits, "edited").status == 0);
  const Outcome outcome =
      train(quick, "set",
            {"--set", "model.layers[0].out=2", "--set", "train.\"optimizer\".lr = 0.05", "--set",
             "train.steps=3", "--unset", "train.epochs", "--set", "federation.strategy=fedadam",
             "--set", "federation.strategy.lr=0.02", "--set", "model.input=[1, 6, 6]", "--set",
             "simulate.labels=" + fs::relative(path("y.npy")).string()});
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST((weights("set") == weights("edited")));
  BOOST_TEST(mentions(scratch.read("set/run.json"), {"lr = 0.05", "fedadam", "train.steps"}));
}

BOOST_FIXTURE_TEST_CASE(an_error_about_an_override_names_its_flag, Hospitals) {
  const auto error_for = [&](const std::string& assignment) {
    return failure_of([&] { Job::load(write_job(), {.set = {assignment}}); });
  };
  for (const auto& [assignment, cause] :
       std::map<std::string, std::string>{{"train.batch=many", "train.batch must be an integer"},
                                          {"train.optimiser.lr=1", "did you mean \"optimizer\""},
                                          {"federation.strategy.lr=1", "unknown key \"lr\""},
                                          {"train.batch.size=1", "train.batch is not a table"},
                                          {"model.layers[9].out=1", "has 6 items"},
                                          {"model.layers[x]=1", "whole number"},
                                          {"model.layers=[{type=relu}]", "needs quotes"},
                                          {"train..batch=1", "empty part"},
                                          {"train.\"batch=1", "not closed"},
                                          {"train.optimizer.lr=.01", "write 0.01"},
                                          {"train.batch=", "--unset"},
                                          {"train.batch", "KEY=VALUE"}}) {
    const std::string error = error_for(assignment);
    BOOST_TEST(mentions(error, {"--set " + assignment, cause}));
    BOOST_TEST(error.find("--set " + assignment) == error.rfind("--set " + assignment), error);
    BOOST_TEST(error.find("job.toml") == std::string::npos, error);
  }
  BOOST_TEST(mentions(failure_of([&] { Job::load(write_job(), {.unset = {"train.step"}}); }),
                      {"--unset train.step", "has no key"}));
  const JobOverrides both{.set = {"federation.strategy=fedadam", "federation.strategy.lr=-1"}};
  BOOST_TEST(mentions(failure_of([&] { Job::load(write_job(), both); }), {both.set[1]}));
  // The file's other keys keep their lines.
  BOOST_TEST(mentions(
      failure_of([&] { Job::load(write_job({{"batch = 8", "batch = 0"}}), {.set = {"seed=1"}}); }),
      {"job.toml:17: train.batch"}));
}

BOOST_FIXTURE_TEST_CASE(named_sites_give_the_same_bits_in_processes, Hospitals) {
  write_table("north-test.csv", 20, 3);
  write_table("south-test.csv", 10, 4);
  Words set{"evaluate.test_split=true",
            "simulate.sites.north.test.table=" + path("north-test.csv")};
  BOOST_TEST(mentions(fails("one", set, no_holdout), {"sites.south needs the key \"test\""}));
  set.push_back("simulate.sites.south.test.table=" + path("south-test.csv"));
  trains("one", set, no_holdout);
  trains("unused", {set[1], set[2], "evaluate.table=" + path("north-test.csv")}, no_holdout);
  BOOST_TEST(!round("unused", 1).contains("holdout_loss"));
  BOOST_TEST(mentions(fails("private",
                            {set[0], set[1], set[2], "evaluate.table=" + path("north.csv"),
                             "privacy={ clip = 1, noise = 1 }"},
                            no_holdout),
                      {"cannot go with test splits"}));
  set.insert(set.end(), {"simulate.in_process=false", with_baselines[0]});
  trains("many", set, no_holdout);
  BOOST_TEST((weights("one") == weights("many")));
  BOOST_TEST(round("many", 1)["samples"] == 150);
  const std::map<std::string, double> rows{{"north", 20}, {"south", 10}};
  BOOST_TEST((at_sites("many", 3, "rows") == rows));
  BOOST_TEST((at_sites("many/baselines/pooled", 3, "rows") == rows));
  BOOST_TEST(mentions(run_weft({"inspect", job, "--set", "model.layers[0].out=7"}).out,
                      {"2 inputs a row", "[7, 2]"}));

  scratch.write("south.csv", "a,b,y\n1,2,0\n3,oops,1\n5,6,1\n");
  BOOST_TEST(mentions(fails("bad", {}), {"south.csv", "oops"}));
}

BOOST_FIXTURE_TEST_CASE(a_baseline_is_the_job_with_one_site_and_plain_averaging, Hospitals) {
  job = write_job({{small_simulate, R"([simulate]
in_process = true
sites.north = { features = "x.npy", labels = "y.npy" }
sites.south = { features = "test_x.npy", labels = "test_y.npy" }
)"}});
  const std::string out = trains("run", {with_baselines[0], "federation.strategy=fedadam",
                                         "federation.compression=int8", "evaluate.holdout=0.3"});
  trains("north", {"evaluate.holdout=0.3"}, {"--unset", "simulate.sites.south"});
  BOOST_TEST((weights("run/baselines/sites/north") == weights("north")));
  BOOST_TEST((weights("run") != weights("north")));
  BOOST_TEST(mentions(out, {"accuracy (95% interval)", "federated", "alone", "pooled", "south"}));
}

BOOST_FIXTURE_TEST_CASE(the_pooled_baseline_holds_out_what_the_sites_do, Hospitals) {
  trains("run", with_baselines);
  BOOST_TEST(round("run/baselines/pooled", 1)["samples"] == round("run", 1)["samples"]);
  // The sites themselves score the pooled model: a rate this small leaves its weights as they are.
  trains("scored", {"model.file=" + path("run/baselines/pooled"), "train.optimizer.lr=1e-30"},
         {"--unset", "model.layers"});
  for (const auto& [site, loss] : at_sites("scored", 1, "loss")) {
    BOOST_TEST(at_sites("run/baselines/pooled", 3, "loss").at(site) == loss,
               boost::test_tools::tolerance(1e-6));
  }
  trains("steps", {with_baselines[0], "train.steps=2"});
  BOOST_TEST(round("steps/baselines/sites/north", 1)["samples"] == 16);
  BOOST_TEST(round("steps/baselines/pooled", 1)["samples"] == 32);
}

BOOST_FIXTURE_TEST_CASE(a_baseline_that_fails_does_not_lose_the_run, Hospitals) {
  write_table("south.csv", 60, 2, 10);  // It has one class, and so no AUC.
  scratch.write("run/baselines/sites/north", "a file in the way");
  const Words set{with_baselines[0], "evaluate.best_metric=auc"};
  BOOST_TEST(mentions(trains("run", set), {"failed: north alone"}));
  BOOST_TEST(json("run/baselines/sites/south/evaluation.json")["round"] == 3);
  fs::remove(path("run/baselines/sites/north"));
  BOOST_TEST(mentions(trains("run", set, {"--resume"}), {"baseline: north alone"}));
  BOOST_TEST(fs::exists(path("run/baselines/sites/north/evaluation.json")));
  BOOST_TEST(mentions(fails("run", {set[0], set[1], "seed=1"}, {"--resume"}), {"another seed"}));
}

BOOST_FIXTURE_TEST_CASE(real_sites_train_their_baselines_under_the_one_approval, Hospitals) {
  const Job real = Job::load(job, {.listen = "127.0.0.1:0", .set = with_baselines});
  const std::string fingerprint = real.inspect().proposal.fingerprint;
  Cluster hospitals;
  int listened = 0;
  RunOptions options{.out = path("real")};
  options.on_message = [&](const RunMessage& message) {
    if (!message.text.starts_with("listening on ")) return;
    ++listened;
    for (const std::string name : {"north", "south"}) {
      const PublishedDataset rows{.rows = RawData::load(DataKind::table, path(name + ".csv")),
                                  .approved = {{fingerprint}},
                                  .min_rows = 1};
      hospitals.serve(
          {.name = name, .datasets = {{"patients", rows}}, .join = message.text.substr(13)});
    }
  };
  BOOST_TEST(run(real, options).failures.empty());
  BOOST_TEST(listened == 1);
  trains("simulated", with_baselines);
  for (const std::string part : {"", "/baselines/sites/north", "/baselines/sites/south"}) {
    BOOST_TEST((weights("real" + part) == weights("simulated" + part)));
  }
  BOOST_TEST(listing("real/baselines") == "sites");
}

BOOST_FIXTURE_TEST_CASE(baselines_that_would_weaken_privacy_are_refused_at_real_sites, Hospitals) {
  for (const auto& [setting, cause] :
       {std::pair("federation.secure_aggregation=true", "one site's update"),
        std::pair("privacy={ clip = 1, noise = 1 }", "privacy budget")}) {
    JobOverrides overrides{.set = {with_baselines[0], setting}};
    BOOST_CHECK_NO_THROW(Job::load(write_job(), overrides));
    overrides.listen = "127.0.0.1:0";
    BOOST_TEST(mentions(failure_of([&] { Job::load(write_job(), overrides); }), {cause}));
  }
}

BOOST_FIXTURE_TEST_CASE(early_stopping_ends_at_the_same_round_after_a_resume, Hospitals) {
  const Words base{"federation.rounds=40", "train.optimizer.lr=0.05"};
  trains("whole", base);
  int expected = 0;
  double reference = INFINITY;
  for (int stale = 0; stale < 3;) {
    const double loss = metrics("whole").at(expected++).at("holdout_loss");
    stale = reference - loss > 0.02 ? 0 : stale + 1;
    if (stale == 0) reference = loss;
  }
  BOOST_TEST_REQUIRE(expected > 4);

  const Words set{base[0], base[1], "evaluate.early_stopping={ rounds = 3, min_delta = 0.02 }"};
  BOOST_TEST(
      mentions(trains("once", set), {fmt::format("stopped early after round {}", expected)}));
  trains("twice", {set[1], set[2], fmt::format("federation.rounds={}", expected - 1)});
  trains("twice", set, {"--resume"});
  BOOST_TEST(mentions(trains("twice", set, {"--resume"}), {"has stopped early"}));
  BOOST_TEST(metrics("twice").size() == expected);
  BOOST_TEST((weights("twice") == weights("once")));
}

BOOST_FIXTURE_TEST_CASE(another_metric_can_choose_the_best_round, Hospitals) {
  Words set{"federation.rounds=4", "train.optimizer.lr=0.05", "evaluate.best_metric=accuracy"};
  trains("run", set);
  set[0] = "federation.rounds=30";
  trains("run", set, {"--resume"});
  const auto rounds = metrics("run");
  const auto by = [](const char* key) { return [key](const auto& line) { return line.at(key); }; };
  const double best = std::ranges::max_element(rounds, {}, by("holdout_accuracy"))->at("round");
  BOOST_TEST_REQUIRE(best != std::ranges::min_element(rounds, {}, by("holdout_loss"))->at("round"));
  BOOST_TEST(rounds.back().at("best_round") == best);
  BOOST_TEST(json("run/evaluation.json")["round"] == best);
  BOOST_TEST(mentions(fails("run", {"federation.rounds=40"}, {"--resume"}), {"chosen by"}));
  BOOST_TEST(
      mentions(fails("other", {"evaluate.best_metric=rmse"}), {"not a metric of this loss"}));
}

BOOST_FIXTURE_TEST_CASE(folds_hold_out_each_row_once_and_survive_kills, Hospitals) {
  const Words set{"evaluate.folds=3", with_baselines[0]};
  const std::string out = trains("run", set, no_holdout);
  double rows = 0;
  double losses = 0;
  for (const std::string fold : {"run/folds/1", "run/folds/2", "run/folds/3"}) {
    for (const auto& [site, count] : at_sites(fold, 3, "rows")) rows += count;
    losses += round(fold, 3)["holdout_loss"].get<double>();
  }
  BOOST_TEST(rows == 150);
  BOOST_TEST(mentions(out, {"All sites", " 150 ", "±"}));
  BOOST_TEST(json("run/comparison.json")["rows"][0]["last"]["holdout_loss"]["mean"].get<double>() ==
                 losses / 3,
             boost::test_tools::tolerance(1e-12));
  BOOST_TEST(scratch.read("run/folds/1/preparation.json") !=
             scratch.read("run/folds/2/preparation.json"));

  const Words resume{no_holdout[0], no_holdout[1], "--resume"};
  for (const char* line : {"round 2/3", "south alone", "fold 2 of 3, all rows pooled"}) {
    Process process(weft_command(command("killed", set, resume)));
    process.wait_for_line(line);
    process.signal(SIGKILL);
  }
  trains("killed", set, resume);
  for (const std::string file :
       {"/evaluation.json", "/baselines/pooled/evaluation.json", "/comparison.csv",
        "/baselines/sites/south/evaluation.json", "/folds/2/baselines/pooled/model.safetensors"}) {
    BOOST_TEST((scratch.read("killed" + file) == scratch.read("run" + file)), file);
  }
  BOOST_TEST(mentions(fails("run", {"evaluate.folds=2"}, resume), {"another evaluate.folds"}));
}

BOOST_FIXTURE_TEST_CASE(overwriting_a_study_removes_only_its_own_files, Hospitals) {
  const Words overwrite{no_holdout[0], no_holdout[1], "--overwrite"};
  trains("run", {"evaluate.folds=3", with_baselines[0], "federation.strategy=scaffold"},
         no_holdout);
  scratch.write("run/folds/3/notes.txt", "mine");
  const std::string before = listing("run");
  BOOST_TEST(mentions(fails("run", {}), {"already holds a run"}));
  BOOST_TEST(mentions(fails("run", {"evaluate.folds=3"}, no_holdout), {"already holds a run"}));
  BOOST_TEST(mentions(fails("run", {}, {"--resume"}), {"holds a cross-validation"}));
  fails("run", {"evaluate.folds=2", "data.label=absent"}, overwrite);
  fails("run", {"sweep.seeds=2", "data.label=absent"}, {"--overwrite"});
  BOOST_TEST(listing("run") == before);
  BOOST_TEST(listing("run/folds") == "1 2 3");

  trains("run", {"sweep.seeds=2"}, {"--overwrite"});
  BOOST_TEST(listing("run") ==
             "comparison.csv comparison.json folds report.html runs study.json sweep.json");
  trains("run", with_baselines, {"--overwrite"});
  trains("run", {}, {"--overwrite"});
  trains("fresh");
  BOOST_TEST(listing("run/folds") == "3");
  BOOST_TEST(listing("run/folds/3") == "notes.txt");
  fs::remove_all(path("run/folds"));
  BOOST_TEST(listing("run") == listing("fresh"));

  scratch.write(
      "run/study.json",
      R"({"weft_study": 1, "kind": "run", "parts": [], "discarded": ["runs/../../fresh"]})");
  BOOST_TEST(mentions(fails("run", {}, {"--overwrite"}), {"study.json", "is not the folder of"}));
  BOOST_TEST(fs::exists(path("fresh/model.plan")));
}

BOOST_FIXTURE_TEST_CASE(a_sweep_compares_the_runs_that_set_would_give, Hospitals) {
  job = scratch.write("sweep.toml", table_job + R"([sweep]
seeds = [3, 5]
grid.train.optimizer.lr = [0.1]
[sweep.variants.plain]
[sweep.variants.adaptive]
federation.strategy = { type = "fedadam", lr = 0.05 }
train.optimizer.momentum = 0.5
)");
  BOOST_TEST(mentions(trains("run"), {"Each seed holds out other rows", "best holdout_accuracy"}));
  const std::string added =
      trains("run", {"sweep.grid.train.optimizer.lr=[0.2, 0.1]"}, {"--resume"});
  BOOST_TEST(added.find("lr = 0.1, seed") == std::string::npos, added);
  BOOST_TEST(mentions(added, {"run 6 of 8 (adaptive, train.optimizer.lr = 0.2, seed 5)"}));

  const Json row = json("run/comparison.json")["rows"][3];
  BOOST_TEST(row["variant"] == "adaptive");
  std::vector<double> losses;
  for (const int seed : {3, 5}) {
    trains("one",
           {fmt::format("seed={}", seed), "train.optimizer.lr=0.1", "train.optimizer.momentum=0.5",
            "federation.strategy=fedadam", "federation.strategy.lr=0.05"},
           {"--unset", "sweep", "--overwrite"});
    const std::string folder = row["runs"][losses.size()]["folder"];
    BOOST_TEST((weights("run/" + folder) == weights("one")));
    losses.push_back(round("one", 3)["holdout_loss"]);
  }
  const Json& spread = row["last"]["holdout_loss"];
  const auto close = boost::test_tools::tolerance(1e-9);
  BOOST_TEST(spread["mean"].get<double>() == (losses[0] + losses[1]) / 2, close);
  BOOST_TEST(spread["sd"].get<double>() == std::abs(losses[0] - losses[1]) / std::sqrt(2), close);
  BOOST_TEST(mentions(fails("run", {"train.batch=4"}, {"--resume"}), {"another train.batch"}));
}

BOOST_FIXTURE_TEST_CASE(a_sweep_shows_a_failed_run_and_keeps_text_as_text, Hospitals) {
  const Outcome outcome = run_weft({"sweep", job, "--out", path("run"), "--seeds", "2", "--set",
                                    "evaluate.seed=1", "--vary", "data.label==<b>A1,y"});
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(
      mentions(outcome.out, {"2, 2 failed", "failed: run 1 of 4", "holds out the same rows"}));
  BOOST_TEST(mentions(scratch.read("run/comparison.csv"), {R"(,"'=<b>A1",federated,2,2,0,)"}));
  BOOST_TEST(mentions(scratch.read("run/report.html"), {"&#60;b&#62;A1"}));
  BOOST_TEST(scratch.read("run/report.html").find("<b>A1") == std::string::npos);
  const Json runs = json("run/comparison.json")["rows"][1]["runs"];
  BOOST_TEST((at_sites("run/" + runs[0]["folder"].get<std::string>(), 1, "rows") ==
              at_sites("run/" + runs[1]["folder"].get<std::string>(), 1, "rows")));
}

BOOST_FIXTURE_TEST_CASE(a_run_that_diverges_stays_in_the_comparison, Hospitals) {
  const std::string out =
      trains("run", {"model.layers=[{ type = 'linear', out = 1 }]", "train.loss=mse",
                     "federation.rounds=2", "sweep.grid.train.optimizer.lr=[2, 0.1]"});
  BOOST_TEST(mentions(out, {"1, 1 diverged"}));
  const Json rows = json("run/comparison.json")["rows"];
  BOOST_TEST(rows[0]["last"]["holdout_rmse"]["mean"].get<double>() > 100);
  BOOST_TEST(rows[1]["runs"][0]["state"] == "finished");
}

BOOST_FIXTURE_TEST_CASE(a_sweep_is_checked_before_its_first_run, Hospitals) {
  for (const auto& [set, cause] : std::map<Words, std::string>{
           {{"sweep.grid.train.batch=[4, 0]"}, "train.batch must be at least 1"},
           {{"sweep.grid.train.batch=[4, 4]"}, "listed twice"},
           {{"sweep.grid.train.batch=[4]", "train.batch=2"}, "would have no effect"},
           {{"sweep.grid.seed=[1]"}, "sweep.seeds"},
           {{"sweep.variants.\"../up\".train.batch=1"}, "must have a name"},
           {{"sweep.seeds=501", "sweep.grid.train.batch=[1, 2]"},
            "1002 runs, and the limit is 1000"}}) {
    BOOST_TEST(mentions(fails("run", set), {cause}));
    BOOST_TEST(!fs::exists(path("run")));
  }
}

BOOST_FIXTURE_TEST_CASE(the_best_model_is_scored_again_on_changed_rows, Hospitals) {
  for (const bool at_sites : {false, true}) {
    const std::string run = at_sites ? "held" : "tested";
    const std::string changed = at_sites ? "south.csv" : "test.csv";
    const char* loss = at_sites ? "holdout_loss" : "test_loss";
    write_table("test.csv", 40, 5);
    Words flags = at_sites ? Words() : no_holdout;
    Words set{"train.optimizer.lr=0.3", "federation.rounds=3", "federation.strategy=scaffold"};
    if (!at_sites) set.push_back("evaluate.table=" + path("test.csv"));
    trains(run, set, flags);
    const std::string best = scratch.read(run + "/best.safetensors");
    const Json before = json(run + "/evaluation.json");

    // Most positive labels change, and so do some of the few that are held out.
    write_table(changed, at_sites ? 60 : 40, at_sites ? 2 : 5, -1);
    // A rate this high makes the new round worse than the best.
    set[0] = "train.optimizer.lr=300";
    set[1] = "federation.rounds=4";
    flags.emplace_back("--resume");
    BOOST_TEST(mentions(trains(run, set, flags), {"scored on the new rows"}));
    BOOST_TEST((scratch.read(run + "/best.safetensors") == best));
    const EvaluationRecord after = read_evaluation(path(run)).value();
    BOOST_TEST(after.round == before["round"].get<int>());

    flags.back() = "--unset=model.layers";
    set[0] = "train.optimizer.lr=1e-30";
    set[2] = "model.file=" + path(run + "/best.plan");
    trains(run + "-scored", set, flags);
    const auto& [test, holdout] = after.evaluations;
    BOOST_TEST((at_sites ? holdout->all.loss : test->loss) ==
                   round(run + "-scored", 1)[loss].get<double>(),
               boost::test_tools::tolerance(1e-6));
    BOOST_TEST(round(run + "-scored", 1)[loss] != round(run, static_cast<int>(after.round))[loss]);
  }
}

BOOST_FIXTURE_TEST_CASE(a_run_that_changed_midway_gets_no_baselines, Hospitals) {
  trains("run", with_baselines);
  const auto shows_baselines = [&] {
    return scratch.read("run/report.html").find("Pooled") != std::string::npos;
  };
  BOOST_TEST(shows_baselines());
  BOOST_TEST(mentions(fails("run", {with_baselines[0], "federation.rounds=2"}, {"--resume"}),
                      {"federation.rounds is 2"}));
  Words set{"train.optimizer.lr=0.0001", "federation.rounds=4"};
  trains("run", set, {"--resume"});
  BOOST_TEST(!shows_baselines());
  set[1] = "federation.rounds=5";
  trains("run", set, {"--resume"});
  set.push_back(with_baselines[0]);
  BOOST_TEST(mentions(fails("run", set, {"--resume"}), {"another train.optimizer since round 4"}));
}

BOOST_FIXTURE_TEST_CASE(a_study_does_not_go_on_with_other_data, Hospitals) {
  write_table("test.csv", 40, 5);
  Words sweep{"sweep.seeds=2", "evaluate.table=" + path("test.csv")};
  BOOST_TEST(mentions(trains("sweep", sweep, no_holdout), {"evaluated on the same rows"}));
  trains("run");
  write_table("test.csv", 40, 6);
  sweep[0] = "sweep.seeds=3";
  BOOST_TEST(mentions(fails("sweep", sweep, {no_holdout[0], no_holdout[1], "--resume"}),
                      {"other contents of test.csv"}));
  write_table("south.csv", 60, 7);
  BOOST_TEST(mentions(fails("run", with_baselines, {"--resume"}), {"south.csv (site south)"}));
}

BOOST_FIXTURE_TEST_CASE(a_comparison_names_real_sites_that_were_absent_or_changed, Hospitals) {
  const auto run_with = [&](const std::string& out, Words set, const Words& sites) {
    set.insert(set.end(),
               {"federation.quorum=" + std::to_string(sites.size()), "federation.patience=2",
                "federation.sites=" + std::to_string(sites.size())});
    Cluster hospitals;
    RunOptions options{.out = path(out), .resume = true};
    options.on_message = [&](const RunMessage& message) {
      if (!message.text.starts_with("listening on ")) return;
      for (const std::string& name : sites) {
        const PublishedDataset rows{.rows = RawData::load(DataKind::table, path(name + ".csv")),
                                    .min_rows = 1,
                                    .trust = {"home"}};
        hospitals.serve(
            {.name = name, .datasets = {{"patients", rows}}, .join = message.text.substr(13)});
      }
    };
    return run(Job::load(job, {.listen = "127.0.0.1:0", .set = set}), options);
  };
  const Words both{"north", "south"};
  run_with("run", {}, both);
  run_with("sweep", {"evaluate.seed=1", "sweep.seeds=1"}, both);
  run_with("sweep", {"evaluate.seed=1", "sweep.seeds=2"}, {"north"});
  write_table("south.csv", 60, 2, 0.5);
  const RunResult result = run_with("sweep", {"evaluate.seed=1", "sweep.seeds=3"}, both);
  std::string console;
  for (const Words& line : result.tables.back()) console += line[0];
  for (const std::string& text :
       {console, scratch.read("sweep/comparison.csv"), scratch.read("sweep/comparison.json"),
        scratch.read("sweep/report.html")}) {
    BOOST_TEST(mentions(text, {"trained without south in 3 of 3 rounds", "not evaluated at south",
                               "not comparable with seed 0: the rows at south changed"}));
    BOOST_TEST(text.find("the same rows") == std::string::npos);
  }

  const Words failures = run_with("run", with_baselines, both).failures;
  BOOST_TEST_REQUIRE(failures.size() == 1);
  BOOST_TEST(mentions(failures[0], {"south alone", "the rows at south have changed"}));
}

BOOST_FIXTURE_TEST_CASE(a_sweep_gives_the_epsilon_that_a_run_spent, Hospitals) {
  job = write_job();
  const std::string out = trains(
      "run", {"sweep.seeds=1", "simulate.in_process=true", "privacy={ clip = 1, noise = 1 }"});
  const double spent = round("run/runs/job/seed-0", 3)["epsilon"];
  BOOST_TEST(mentions(out.substr(out.find("mean ± sd")), {"epsilon"}));
  BOOST_TEST(json("run/comparison.json")["rows"][0]["last"]["epsilon"]["mean"] == spent);
  BOOST_TEST(!json("run/comparison.json")["rows"][0]["best"].contains("epsilon"));
  BOOST_TEST(scratch.read("run/comparison.csv").find("best_epsilon") == std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(a_sweeps_folder_can_be_reported_on_at_any_time, Hospitals) {
  std::stop_source stop;
  RunOptions options{.out = path("run"), .stop = stop.get_token()};
  int rounds = 0;
  options.on_round = [&](const RoundReport& /*round*/) {
    if (++rounds == 4) stop.request_stop();
  };
  BOOST_TEST(run(Job::load(job, {.set = {"sweep.seeds=3"}}), options).stopped);
  BOOST_TEST(mentions(run_weft({"report", path("run")}).out, {"3, 2 unfinished", "(of 1)"}));

  // As after a kill that follows the last round.
  const std::string summary = "run/runs/job/seed-0/run.json";
  scratch.write(summary, edited(scratch.read(summary), {{"\"finished\"", "\"running\""}}));
  trains("run", {"sweep.seeds=3"}, {"--resume"});
  BOOST_TEST(json(summary)["state"] == "finished");
  const std::string page = scratch.read("run/report.html");
  fs::remove(path("run/report.html"));
  BOOST_TEST(run_weft({"report", path("run")}).status == 0);
  BOOST_TEST((scratch.read("run/report.html") == page));

  BOOST_TEST(
      mentions(trains("run", {"sweep.seeds=1"}, {"--resume"}), {"leaves out 2 earlier runs"}));
  BOOST_TEST(mentions(run_weft({"export", path("run"), "--out", path("model.onnx")}).err,
                      {"no single model", "runs/job/seed-0"}));
}

BOOST_FIXTURE_TEST_CASE(a_callback_or_a_stop_ends_the_whole_sweep, Hospitals) {
  const Job sweep = Job::load(job, {.set = {"sweep.seeds=3"}});
  int parts = 0;
  std::stop_source stop;
  RunOptions options{.out = path("run"), .resume = true, .stop = stop.get_token()};
  options.on_part = [&](const RunPart& /*part*/) { ++parts; };
  options.on_round = [](const RoundReport& /*round*/) { throw Error("from the callback"); };
  BOOST_TEST(failure_of([&] { run(sweep, options); }) == "from the callback");
  options.on_round = [&](const RoundReport& /*round*/) { stop.request_stop(); };
  BOOST_TEST(run(sweep, options).stopped);
  BOOST_TEST(parts == 2);
  BOOST_TEST(listing("run/runs/job") == "seed-0");
}

}  // namespace weft::test
