// What a report says of a model and its baselines.

#include <boost/test/unit_test.hpp>
#include <weft/weft.hpp>

#include "actors/job/report/results.hpp"
#include "actors/job/study/comparison.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"

namespace weft::test {
namespace {

using namespace job;

/// The evaluation of a binary model that is right on the first `right` of `rows` rows, before
/// `bias` is added to its logits.
Evaluation right_on(int right, int rows, float bias = 0) {
  std::vector<float> logits;
  std::vector<float> labels;
  for (int row = 0; row < rows; ++row) {
    const bool is_positive = row % 2 == 0;
    labels.push_back(is_positive ? 1 : 0);
    logits.push_back(bias +
                     (is_positive == (row < right) ? 1.0F : -1.0F) * (0.1F + 0.01F * float(row)));
  }
  const Port x{"x", {batch, 1}};
  const Port y{"y", {batch, 1}};
  const Plan model = trace([](const Tensor& in) { return in * 1; }, x);
  const Plan loss =
      trace([](const Tensor& out,
               const Tensor& wanted) { return binary_cross_entropy_with_logits(out, wanted); },
            x, y);
  return evaluate(model, loss, Dataset(tensor(logits, {rows, 1}), tensor(labels, {rows, 1})),
                  Task::binary);
}

struct Study {
  void write(const std::string& folder, const std::map<std::string, Evaluation>& sites,
             const std::vector<std::string>& classes = {"healthy", "ill"}) const {
    scratch.write(
        folder + "/metrics.jsonl",
        R"({"round":1,"train_loss":0.7,"epsilon":1.5,"work":[{"site":"a","seconds":1,"sent_bytes":1,"received_bytes":1}]})"
        "\n"
        R"({"round":2,"train_loss":0.6,"epsilon":2.25})");
    write_evaluation(scratch / folder,
                     {.round = 1,
                      .task = Task::binary,
                      .classes = classes,
                      .evaluations = {.holdout = SiteEvaluations{combine(sites), sites}}});
  }
  std::string page() const {
    write_report({scratch / "run"}, scratch / "report.html");
    return scratch.read("report.html");
  }

  Scratch scratch;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(study_reports, Study)

// Newcombe (1998), "Interval estimation for the difference between independent proportions", has
// 0.0524 to 0.3339 for 56/70 - 48/80 by his method 10.
BOOST_AUTO_TEST_CASE(a_difference_has_newcombes_interval) {
  const Difference gap = difference({"a", right_on(56, 70), right_on(48, 80)}, "accuracy").value();
  BOOST_TEST(std::abs(gap.estimate.value - 0.2) < 1e-12);
  BOOST_TEST(std::abs(gap.estimate.interval.value().low - 0.0524) < 5e-5);
  BOOST_TEST(std::abs(gap.estimate.interval.value().high - 0.3339) < 5e-5);
  BOOST_TEST((gap.verdict == Difference::Verdict::better));
  // The same model has the lower Brier score, which is better too.
  const Difference brier =
      difference({"a", right_on(190, 200), right_on(100, 200)}, "brier").value();
  BOOST_TEST(brier.estimate.value < 0);
  BOOST_TEST((brier.verdict == Difference::Verdict::better));
}

BOOST_AUTO_TEST_CASE(the_page_says_whom_federating_helped) {
  write("run",
        {{"east", right_on(90, 100)}, {"north", right_on(62, 100)}, {"west", right_on(82, 100)}});
  BOOST_TEST(mentions(page(), {"Each site", "baselines = true"}));
  write("run/baselines/sites/east", {{"east", right_on(60, 100)}});
  write("run/baselines/sites/north", {{"north", right_on(85, 100)}});
  write("run/baselines/sites/west", {{"west", right_on(80, 100)}});
  const std::string text = page();
  BOOST_TEST(mentions(text, {"<b>Accuracy.</b> Beside each site's own model, the federated one is "
                             "<b>clearly better</b> at <bdi>east</bdi>; ahead, but not clearly, at "
                             "<bdi>west</bdi>; <b>clearly worse</b> at <bdi>north</bdi>."}));
  BOOST_TEST(
      mentions(text, {"Accuracy is worst at <b><bdi>north</bdi></b>: 0.620 (0.522 to 0.709)",
                      "ROC curve", "Precision-recall curve", "Calibration", "&#949; = 2.25"}));
  BOOST_TEST(mentions(text, {"federated model scores clearly better at <bdi>east</bdi>.",
                             "own model scores clearly better at <bdi>north</bdi>."}));
  BOOST_TEST(text.find("<h2>") == text.find("<h2>Best round: 1 of 2"));
  for (const char* part : {"<script", "href=", "src=", "url(", "http", "nan", "baselines = true"}) {
    BOOST_TEST(!mentions(text.substr(text.find("</style>")), {part}), part);
  }
}

BOOST_AUTO_TEST_CASE(a_baseline_that_gives_one_class_is_named) {
  write("run", {{"east", right_on(90, 100)}, {"west", right_on(82, 100)}});
  write("run/baselines/sites/east", {{"east", right_on(60, 100)}});
  write("run/baselines/sites/west", {{"west", right_on(60, 100, 10)}});
  BOOST_TEST(!mentions(page(), {"the model gives nearly"}));
  BOOST_TEST(mentions(
      page(), {"At <bdi>west</bdi>, the site's own model gives nearly every row the same"}));
}

BOOST_AUTO_TEST_CASE(the_first_answer_does_not_deny_a_clear_difference_in_accuracy) {
  write("run", {{"east", right_on(90, 100)}, {"west", right_on(82, 100)}});
  write("run/baselines/sites/east", {{"east", right_on(90, 100)}});
  write("run/baselines/sites/west", {{"west", right_on(82, 100, 10)}});
  BOOST_TEST(mentions(page(), {"The only clear difference is in accuracy at <bdi>west</bdi>"}));
}

BOOST_AUTO_TEST_CASE(an_auc_is_shown_with_the_rows_that_it_covers) {
  Evaluation withholding = right_on(30, 40);
  withholding.scores = {{.labels = 40, .independent = true}};
  write("run", {{"east", right_on(90, 100)}, {"west", withholding}});
  BOOST_TEST(mentions(page(), {"<small>100 of 140 rows</small>", "<small>140 rows</small>"}));
}

BOOST_AUTO_TEST_CASE(baselines_are_not_suggested_to_a_job_that_has_them) {
  write("run", {{"east", right_on(90, 100)}, {"west", right_on(82, 100)}});
  BOOST_TEST(mentions(page(), {"baselines = true"}));
  scratch.write("run/run.json",
                to_json(Summary{.state = "stopped", .settings = {{"evaluate.baselines", "true"}}}));
  BOOST_TEST(!mentions(page(), {"baselines = true"}));
}

BOOST_AUTO_TEST_CASE(a_comparisons_csv_says_when_a_mean_is_of_fewer_runs) {
  const Trial with_area{.best = {{"holdout_loss", 0.5}, {"holdout_pr_auc", 0.9}}};
  const Trial without{.best = {{"holdout_loss", 0.6}}};
  write_comparison(scratch.path(), {.over = "folds", .rows = {{.trials = {with_area, without}}}});
  const std::string text = scratch.read("comparison.csv");
  BOOST_TEST(mentions(text, {"best_holdout_pr_auc is of only 1 of the 2 runs."}));
  BOOST_TEST(!mentions(text, {"loss is of only"}));
}

BOOST_AUTO_TEST_CASE(a_model_that_gives_one_class_is_named_also_from_bins) {
  Evaluation constant = right_on(60, 100, -10);
  write("run", {{"a", constant}});
  BOOST_TEST(mentions(page(), {"the model gives nearly every row the same class"}));
  Evaluation useful = right_on(60, 100);
  for (Evaluation* withholding : {&constant, &useful}) withholding->scores.at(0).outcomes.clear();
  BOOST_TEST(gives_one_class(constant));
  BOOST_TEST(!gives_one_class(useful));
}

BOOST_AUTO_TEST_CASE(sites_that_missed_rounds_or_the_evaluation_are_named_at_the_top) {
  write("run", {{"a", right_on(90, 100)}});
  BOOST_TEST(!mentions(page(), {"<ul class=\"cautions"}));
  scratch.write("run/metrics.jsonl",
                scratch.read("run/metrics.jsonl") + "\n" +
                    R"({"round":3,"dropped":[{"site":"b","cause":"lost","reason":""}]})");
  const std::string text = page();
  BOOST_TEST(mentions(
      text.substr(0, text.find("All metrics")),
      {"went on without <bdi>b</bdi> in 1 of 3 rounds", "leave out the rows of <bdi>b</bdi>"}));
}

BOOST_AUTO_TEST_CASE(a_baseline_on_other_rows_is_not_compared) {
  write("run", {{"east", right_on(90, 100)}, {"west", right_on(82, 100)}});
  write("run/baselines/sites/east", {{"east", right_on(60, 100)}});
  write("run/baselines/sites/west", {{"west", right_on(40, 90)}});
  const Results results = Results::load(scratch / "run").value();
  BOOST_TEST(results.sites.at(0).alone.has_value());
  BOOST_TEST(!results.sites.at(1).alone.has_value());
  BOOST_TEST(!results.all.alone.has_value());
  BOOST_TEST(mentions(page(), {"There is no figure for <bdi>west</bdi>"}));
}

BOOST_AUTO_TEST_CASE(names_of_sites_and_classes_stay_text) {
  const std::string name = "<img src=x onerror='x'>";
  write("run", {{name, right_on(62, 100)}, {"west", right_on(82, 100)}}, {name + "0", name + "1"});
  write("run/baselines/sites/" + name, {{name, right_on(60, 100)}});
  BOOST_TEST(!mentions(page(), {"<img"}));
  BOOST_TEST(mentions(page(), {"&#60;img src=x onerror=&#39;x&#39;&#62;"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
