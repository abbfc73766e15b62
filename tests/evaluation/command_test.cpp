// `weft evaluate`, and jobs that only evaluate.

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <weft/evaluate.hpp>
#include <weft/files.hpp>

#include "tests/evaluation/scored_rows.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/process.hpp"
#include "tests/support/scratch.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

std::string patients(std::int64_t count) {
  std::mt19937_64 random(count);
  const ScoredRows rows = ScoredRows::draw(random, count, 0.5);
  std::string text = "id,marker,outcome\n";
  for (std::size_t i = 0; i < rows.logits.size(); ++i) {
    text += fmt::format("{},{:.3f},{}\n", i / 2, rows.logits[i], rows.labels[i] > 0 ? "yes" : "no");
  }
  return text;
}

/// A run on a table, whose last round was tested on test.csv.
struct TrainedRun {
  TrainedRun() {
    scratch.write("train.csv", patients(300));
    scratch.write("test.csv", patients(150));
    const Job job = Job::load(scratch.write("job.toml", R"(
      data = { label = "outcome", ignore = ["id"] }
      model = { layers = [{ type = "linear", out = 1 }] }
      train = { dataset = "rows", loss = "bce_with_logits", optimizer = { type = "sgd", lr = 0.5 } }
      federation = { rounds = 3 }
      simulate = { sites = 2, table = "train.csv" }
      evaluate = { table = "test.csv" })"));
    tested = run(job, {.out = path("run"), .on_message = [](const auto&) {}})
                 .last_round.value()
                 .evaluations.test.value();
  }

  std::string path(const std::string& name) const { return scratch / name; }
  Words command(Words words) const {
    words.insert(words.begin(), {"evaluate", path("run")});
    return words;
  }
  Json json(Words words) const {
    words.emplace_back("--json");
    const Outcome outcome = run_weft(command(words));
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return Json::parse(outcome.out);
  }
  std::string refusal(const Words& words) const {
    const Outcome outcome = run_weft(command(words));
    BOOST_TEST(outcome.status != 0);
    return outcome.err;
  }
  Site serve(Cluster& cluster, const std::string& name, const std::string& keys) const {
    return cluster.serve(
        SiteFile::load(scratch.write(name + ".toml", fmt::format("name = \"{}\"\n{}", name, keys)))
            .site);
  }

  Scratch scratch;
  Evaluation tested;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(command, TrainedRun)

BOOST_AUTO_TEST_CASE(a_file_is_scored_as_the_run_scored_it) {
  const Json metrics = json({path("test.csv")})["test"]["metrics"];
  for (const Estimate& wanted : estimates(tested)) {
    BOOST_TEST(metrics.at(wanted.name).at("value").get<double>() == wanted.value);
  }
  BOOST_TEST(metrics["auc"].at("low").get<double>() == metric(tested, "auc").interval.value().low);
  BOOST_TEST(!json({path("test.csv"), "--group", "id"})["test"]["metrics"]["auc"].contains("low"));

  const Words to_folder{path("test.csv"), "--out", path("scored")};
  BOOST_TEST(mentions(run_weft(command(to_folder)).out, {"Sensitivity", " to 0.", "\"yes\""}));
  BOOST_TEST(ModelEvaluation::load(path("scored")).all().auc.value() == tested.auc.value());
  BOOST_TEST(mentions(scratch.read("scored/report.html"), {"ROC"}));
  BOOST_TEST(mentions(refusal(to_folder), {"--overwrite"}));
  BOOST_TEST(
      mentions(refusal({path("test.csv"), "--out", path("run"), "--overwrite"}), {"holds a run"}));
  BOOST_TEST(mentions(refusal({scratch.write("bare.csv", "id,marker\n1,2\n")}), {"outcome"}));
  BOOST_TEST(mentions(refusal({path("test.csv"), "--task", "regression"}), {"must be binary"}));
  BOOST_TEST(mentions(refusal({}), {"either a file, or --dataset"}));
}

BOOST_AUTO_TEST_CASE(the_scored_round_is_named_and_may_be_the_best) {
  // The labels of these rows are reversed, so each round is worse on them than the one before.
  scratch.write("reversed.csv", "id,marker,outcome\n1,-9,yes\n2,9,no\n");
  const Outcome trained = run_weft({"train", path("job.toml"), "--out", path("run"), "--overwrite",
                                    "--set", "evaluate.table=" + path("reversed.csv")});
  BOOST_TEST_REQUIRE(trained.status == 0, trained.err);
  BOOST_TEST(mentions(run_weft(command({path("test.csv"), "--out", path("last")})).out,
                      {"is run/model.plan, of round 3", "best round is 1", "--best"}));
  BOOST_TEST(mentions(scratch.read("last/report.html"), {"run/model.plan", "round 3"}));
  BOOST_TEST(!mentions(scratch.read("last/report.html"), {path("run")}));
  const Json best = json({path("reversed.csv"), "--best"});
  BOOST_TEST(best["round"] == 1);
  BOOST_TEST(best["test"]["metrics"]["loss"]["value"].get<double>() ==
             ModelEvaluation::load(path("run")).all().loss);
  BOOST_TEST(
      mentions(run_weft({"evaluate", path("run/model.plan"), path("test.csv"), "--best"}).err,
               {"needs a run's folder"}));
}

BOOST_AUTO_TEST_CASE(arrays_tell_their_task_and_probabilities_are_scored_as_such) {
  std::mt19937_64 random(4);
  const ScoredRows rows = ScoredRows::draw(random, 80, 0.5);
  save_npy(path("x.npy"), reshape(tensor(rows.logits), {80, 1}));
  save_npy(path("y.npy"), tensor(rows.labels).to(DType::int64));
  const auto scored = [&](const std::function<Tensor(const Tensor&)>& model, const char* labels) {
    return evaluate_model({.plan = trace(model, Port{"x", {batch, 1}, DType::float64}),
                           .inputs = {path("x.npy")},
                           .labels = labels == nullptr ? "" : path(labels)});
  };
  const auto pair = [](const Tensor& x) { return cat({x * 0, x}, 1); };
  const double brier = metric(rows.metrics(), "brier").value;
  for (const ModelEvaluation& result :
       {scored([](const Tensor& x) { return x * 1; }, "y.npy"),
        scored([](const Tensor& x) { return sigmoid(x * 1); }, "y.npy"), scored(pair, "y.npy"),
        scored([&](const Tensor& x) { return softmax(pair(x), 1); }, "y.npy")}) {
    BOOST_TEST(std::abs(metric(result.all(), "brier").value - brier) < 1e-12);
  }
  BOOST_TEST(std::abs(scored([](const Tensor& x) { return x + 2; }, "x.npy").all().rmse.value() -
                      2) < 1e-9);
  BOOST_TEST(fails([&] { scored(pair, nullptr); }, {"needs --labels"}));
  BOOST_TEST(fails([&] { scored(pair, "x.npy"); }, {"x.npy", "row 0", "out of range"}));
}

BOOST_AUTO_TEST_CASE(sites_evaluate_once_their_owners_approve) {
  Cluster first;
  Cluster second;
  const Site north = serve(first, "north", R"(
    listen = "127.0.0.1:0"
    state_dir = "north"
    datasets.rows = { table = "train.csv", test = { table = "test.csv" } })");
  const Site south = serve(second, "south", R"(
    listen = "127.0.0.1:0"
    datasets.rows = { table = "train.csv", trust = ["home"] })");
  const Words at_sites{"--dataset", "rows", "--sites", north.address(), south.address()};
  Process waiting(weft_command(command(at_sites)));
  BOOST_TEST_REQUIRE(eventually([&] { return !north.pending().empty(); }));
  const ApprovalRequest request = north.pending().at(0);
  BOOST_TEST(
      mentions(request.review, {"fixed weights", "test split of 150 rows", ": \"marker\"."}));
  north.approve(request.id);
  BOOST_TEST(mentions(waiting.wait().out, {"north", "150 (test split)", "south", "all", "450"}));

  const Json found = json(at_sites);
  BOOST_TEST(found["sites"][0]["metrics"]["auc"]["value"].get<double>() == tested.auc.value());
  BOOST_TEST(found["all"]["metrics"]["auc"].at("approximate").get<bool>());

  // The same approval covers the same evaluation as a job.
  const Job job = Job::load(scratch.write("validate.toml", fmt::format(R"(
    model.file = "run"
    evaluate.dataset = "rows"
    federation.sites = ["{}"])",
                                                                       north.address())));
  BOOST_TEST(job.inspect().proposal.fingerprint == request.fingerprint);
  BOOST_TEST(run_weft({"train", path("validate.toml"), "--out", path("validated")}).status == 0);
  BOOST_TEST(ModelEvaluation::load(path("validated")).all().rows == 150);

  north.reject(request.id);
  BOOST_TEST(mentions(refusal(at_sites), {"north", "rejected"}));
  Words with_quorum = at_sites;
  with_quorum.insert(with_quorum.end(), {"--quorum", "1"});
  BOOST_TEST(json(with_quorum)["all"]["rows"].get<int>() == 300);
}

BOOST_AUTO_TEST_CASE(a_site_may_dial_in) {
  Process waiting(weft_command(command({"--dataset", "rows", "--listen", "127.0.0.1:0"})));
  Cluster cluster;
  serve(cluster, "east",
        fmt::format(R"(
    join = "{}"
    datasets.rows = {{ table = "test.csv", trust = ["home"] }})",
                    waiting.wait_for_line("listening on ")));
  BOOST_TEST(mentions(waiting.wait().out, {"east", fmt::format("{:.3f}", tested.auc.value())}));
}

BOOST_AUTO_TEST_CASE(a_lasting_coordinator_evaluates_at_its_sites) {
  Process hub(weft_command({"serve", "--listen", "127.0.0.1:0", "--state", path("hub")}));
  const std::string address = hub.wait_for_line("listening on ");
  Cluster cluster;
  serve(cluster, "east",
        fmt::format(R"(
    join = "{}"
    datasets.rows = {{ table = "test.csv", trust = ["home"] }})",
                    address));
  const Json found = json({"--dataset", "rows", "--to", address, "--out", path("fetched")});
  BOOST_TEST(found["all"]["metrics"]["auc"]["value"].get<double>() == tested.auc.value());
  BOOST_TEST(mentions(scratch.read("fetched/report.html"), {"east", "run/model.plan", "round 3"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
