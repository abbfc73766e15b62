// Test splits, and evaluations of fixed weights, as a site enforces them.

#include <weft/functional.hpp>

#include "actors/core/installation.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "tests/actors/wire.hpp"
#include "tests/evaluation/scored_rows.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"

namespace weft::test {
namespace {

Dataset drawn_rows(std::int64_t count) {
  std::mt19937_64 random(count);
  const ScoredRows rows = ScoredRows::draw(random, count, 0.5);
  return Dataset(reshape(tensor(rows.logits), {count, 1}),
                 reshape(tensor(rows.labels), {count, 1}));
}

TrainingConfig scaling_job(double scale = 1) {
  const Tensor w = parameter("w", tensor(Doubles{scale}));
  const Plan model =
      trace([&](const Tensor& x) { return x * w; }, Port{"x", {batch, 1}, DType::float64});
  const auto loss = [](const Tensor& out, const Tensor& y) {
    return binary_cross_entropy_with_logits(out, y);
  };
  return {.model = model,
          .loss = trace(loss, model.outputs()[0], {"y", {batch, 1}, DType::float64}),
          .optimizer = optim::SGDOptions{.lr = 0.1},
          .dataset = "rows"};
}

const FederationOptions only_evaluating{.evaluation_only = Task::binary};

struct Hospital {
  explicit Hospital(PublishedDataset dataset)
      : site(cluster.serve({.name = "north",
                            .listen = "127.0.0.1:0",
                            .datasets = {{"rows", std::move(dataset)}},
                            .state_dir = scratch / "state"})) {}

  /// What it tells a trusted driver in another process.
  Evaluation evaluation(const FederationOptions& options) const {
    Cluster driver;
    Federation federation({driver.connect(site.address())}, scaling_job(), options);
    return federation.start_evaluation(Task::binary).get().sites.at("north");
  }

  Scratch scratch;
  Cluster cluster;
  Site site;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(consent)

BOOST_AUTO_TEST_CASE(an_approved_evaluation_allows_no_round_and_no_other_weights) {
  const Hospital hospital({drawn_rows(200)});
  const TrainingConfig job = scaling_job();
  const auto weights = detail::trained_values(job.model);
  Wire wire = Wire::drive(hospital.site.address());
  wire.send(actors::installation(job, only_evaluating));
  const std::string id = wire.expect<actors::AwaitingApproval>().request;
  const ApprovalRequest request = hospital.site.pending().at(0);
  BOOST_TEST(request.fingerprint == proposal(job, only_evaluating).fingerprint);
  BOOST_TEST(mentions(request.review, {"fixed weights", "Nothing is trained", "no test split",
                                       "no training round"}));
  hospital.site.approve(id);
  wire.expect<actors::AwaitingApproval>();
  wire.expect<actors::Installed>();

  const auto refusal = [&](const actors::Message& message) {
    wire.send(message);
    return wire.expect<actors::Refusal>().reason;
  };
  BOOST_TEST(mentions(refusal(actors::Run{1, {}, weights}), {"no other work"}));
  BOOST_TEST(mentions(refusal(actors::Run{2, {}, weights, Task::regression}), {"no other work"}));
  BOOST_TEST(mentions(
      refusal(actors::Run{3, {}, detail::trained_values(scaling_job(2).model), Task::binary}),
      {"not the weights"}));
  wire.send(actors::Run{4, {}, weights, Task::binary});
  wire.expect<actors::Trained>();
  wire.send(actors::Fetch{4});
  BOOST_TEST(wire.expect<actors::Outcome>().evaluation.value().rows == 200);

  for (const actors::Install& other :
       {actors::installation(job, {}), actors::installation(scaling_job(2), only_evaluating)}) {
    ++wire.conversation;
    wire.send(other);
    BOOST_TEST(wire.expect<actors::AwaitingApproval>().request != id);
  }
}

BOOST_AUTO_TEST_CASE(a_test_split_is_evaluated_on_and_never_trained_on) {
  const Hospital hospital({.rows = drawn_rows(200), .trust = {"home"}, .test = drawn_rows(90)});
  const FederationOptions on_split{.holdout = {.rows = HeldRows::test_split}};
  const TrainingConfig job = scaling_job();
  const Evaluation exact = evaluate(job.model, job.loss, drawn_rows(90), Task::binary);
  for (const FederationOptions& options : {on_split, only_evaluating}) {
    const Evaluation told = hospital.evaluation(options);
    BOOST_TEST((told.on_test_split && told.rows == 90 && told.auc == exact.auc));
  }
  FederationOptions all_rows = only_evaluating;
  all_rows.holdout.rows = HeldRows::all;
  BOOST_TEST(hospital.evaluation(all_rows).rows == 200);
  BOOST_TEST(!hospital.evaluation({.holdout = {0.5}}).on_test_split);

  Cluster driver;
  const RoundResult round =
      Federation({driver.connect(hospital.site.address())}, job, on_split).round();
  BOOST_TEST(round.samples == 200);

  const Hospital without({.rows = drawn_rows(200), .trust = {"home"}});
  BOOST_TEST(fails([&] { without.evaluation(on_split); }, {"test split", "has none"}));
  BOOST_TEST(fails([&] { Hospital({.rows = drawn_rows(9), .test = Dataset(zeros({9, 1}))}); },
                   {"same features and labels"}));
}

BOOST_AUTO_TEST_CASE(an_owners_terms_hold_for_an_evaluation) {
  const auto told = [](PublishedDataset terms) {
    terms.trust = {"home"};
    return Hospital(std::move(terms)).evaluation(only_evaluating);
  };
  const Evaluation usual = told({drawn_rows(200)});
  BOOST_TEST(has_metric(usual, "sensitivity"));
  const Evaluation strict = told({.rows = drawn_rows(200), .min_rows = 20});
  BOOST_TEST((strict.confusion.empty() && !has_metric(strict, "sensitivity")));
  BOOST_TEST(strict.scores.at(0).positives.size() > 2U);
  for (const Evaluation::Bin& bin : strict.scores[0].positives) BOOST_TEST(bin.count >= 20);
  BOOST_TEST(fails([&] { told({.rows = drawn_rows(200), .min_rows = 20, .test = drawn_rows(19)}); },
                   {"min_rows of 20"}));
  BOOST_TEST(fails([&] { told({.rows = drawn_rows(200), .privacy = PrivacyBudget{3}}); },
                   {"demands differential privacy"}));
}

BOOST_AUTO_TEST_CASE(under_secure_aggregation_no_count_of_a_class_leaves) {
  Cluster cluster;
  for (const char* name : {"a", "b"})
    cluster.spawn({.name = name, .datasets = {{"rows", {drawn_rows(200)}}}});
  Federation federation(cluster.nodes(), scaling_job(),
                        {.holdout = {0.5}, .secure_aggregation = SecureAggregation{}});
  const SiteEvaluations told = federation.start_evaluation(Task::binary).get();
  BOOST_TEST((told.sites.at("a").scores.empty() && told.sites.at("a").confusion.empty()));
  BOOST_TEST((!told.all.auc && told.all.mean_site_auc && metric(told.all, "accuracy").interval));
  BOOST_TEST(mentions(withheld(told.all).at(0), {"secure aggregation", "no pooled AUC"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
