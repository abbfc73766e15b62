// A site releases nothing that is computed from fewer rows than its owner's `min_rows`.

#include <set>
#include <weft/losses.hpp>
#include <weft/weft.hpp>

#include "runtime/data/raw_data.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/owner_examples.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

/// A holdout's fraction is each row's chance, so the one that gives an exact count is searched for.
template <class Count>
double fraction_that_holds(std::int64_t wanted, const Count& count_held) {
  double low = 0;
  double high = 1;
  for (int step = 0; step < 40; ++step) {
    const double middle = (low + high) / 2;
    const std::int64_t held = count_held(Holdout{middle});
    if (held == wanted) return middle;
    (held < wanted ? low : high) = middle;
  }
  throw std::runtime_error("no fraction holds out that many rows");
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(min_rows, FreshThread)

WEFT_NODES_TEST(too_few_rows_are_refused_wherever_they_would_be) {
  SiteConfig config = north_with({.rows = small_rows(20), .min_rows = 5});
  config.datasets.emplace(
      "few", PublishedDataset{.rows = small_rows(4), .release = Release::anything, .min_rows = 5});
  const Node north = nodes.start(config);
  const auto federate = [&](const TrainingConfig& job, double held) {
    return Federation({north}, job, {.holdout = {held}});
  };
  TrainingConfig job = small_job();
  const auto holding = [](std::int64_t count) {
    return fraction_that_holds(count, [](const Holdout& holdout) {
      return data::split(small_rows(20), holdout).held.value().size();
    });
  };
  BOOST_TEST(federate(job, holding(15)).round().samples == 5);
  BOOST_TEST(federate(job, holding(5)).start_evaluation().get().all.rows == 5);
  BOOST_TEST(fails([&] { federate(job, holding(4)); }, {"north", "held out", "min_rows of 5"}));
  BOOST_TEST(fails([&] { federate(job, holding(16)); }, {"left to train on", "min_rows of 5"}));
  job.schedule = {.batch = 2, .steps = 2};
  BOOST_TEST(fails([&] { federate(job, 0); }, {"would use 4 rows", "min_rows of 5"}));
  job.dataset = "few";
  BOOST_TEST(fails([&] { federate(job, 0); }, {"has fewer rows", "min_rows of 5"}));
  BOOST_TEST(fails([&] { north.dataset("few").features().values<float>(); }, {"min_rows of 5"}));
}

BOOST_AUTO_TEST_CASE(a_survey_tells_nothing_of_fewer_rows_than_the_least) {
  const Scratch scratch;
  const RawData table = RawData::load(DataKind::table, scratch.write("people.csv", people()));
  Cluster cluster;
  SiteConfig config = north_with({.rows = table, .min_rows = 3});
  config.datasets.emplace("open", PublishedDataset{table});
  const Node north = cluster.spawn(config);
  const auto told = [&](const Recipe& recipe, const Holdout& holdout = {},
                        const std::string& name = "rows") {
    return data::to_json(survey({north}, name, recipe, holdout));
  };
  const Recipe recipe{.label = "ill"};
  BOOST_TEST(mentions(told(recipe, {}, "open"), {"Zermatt", "4711", "\"b\""}));
  const std::string all = told(recipe) + told({.label = "ill", .categories = {"age", "bonus"}});
  BOOST_TEST(mentions(all, {"Bern", "39.5"}));
  for (const char* rare : {"Zermatt", "4711", "\"b\"", "\"37\""}) {
    BOOST_TEST(all.find(rare) == std::string::npos, rare);
  }
  const auto holding = [&](std::int64_t count) {
    return fraction_that_holds(count, [&](const Holdout& holdout) {
      return std::ranges::count(data::held_out(holdout, table.raw(), recipe, data::Reader::owner),
                                true);
    });
  };
  BOOST_TEST(fails([&] { told(recipe, {holding(table.size() - 2)}); },
                   {"left to train on", "min_rows of 3"}));
  BOOST_TEST(fails([&] { told(recipe, {holding(2)}); }, {"held out", "min_rows of 3"}));
  // Whichever side the small ward falls on, alone it is too small.
  std::set<std::string> answers;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    answers.insert(word_after(failure_of([&] { told(recipe, {0.5, seed, "ward"}); }), "rows are "));
  }
  BOOST_TEST((answers.contains("held") && answers.contains("left")));

  for (const Recipe& probing : {Recipe{.label = "ill", .rename = {{"37", "1e9"}}},
                                Recipe{.label = "ill", .missing = {"37"}}}) {
    BOOST_TEST(fails([&] { told(probing); }, {"single out a row", proposal(probing).fingerprint}));
  }
  const std::string failure = failure_of([&] { told({.label = "bonus"}); });
  BOOST_TEST(mentions(failure, {"owner's log"}));
  BOOST_TEST(failure.find("line") == std::string::npos);
  const auto logged = warnings();
  BOOST_TEST(mentions(logged.at(logged.size() - 2), {"line 2"}));
  BOOST_TEST(mentions(logged.back(), {"north: refused home"}));
}

WEFT_NODES_TEST(a_loss_whose_denominator_counts_few_events_is_withheld) {
  const Tensor w = parameter("w", randn({1, 3}));
  const Plan model = trace([&](const Tensor& x) { return linear(x, w); }, Port{"x", {batch, 3}});
  const auto cox = [](const Tensor& risks, const Tensor& labels) {
    return cox_loss(flatten(risks), select(labels, 1, 0), select(labels, 1, 1));
  };
  const TrainingConfig job{.model = model,
                           .loss = trace(cox, model.outputs()[0], {"labels", {batch, 2}}),
                           .optimizer = optim::SGDOptions{},
                           .schedule = {.batch = 8, .epochs = 3},
                           .dataset = "rows"};
  for (const int events : {4, 5}) {
    const Tensor times = arange(30).to(DType::float32);
    const Dataset rows(randn({30, 3}), stack({times, lt(times, events).to(DType::float32)}, 1));
    SiteConfig config = north_with({.rows = rows, .min_rows = 5});
    config.name += std::to_string(events);
    BOOST_TEST(Federation({nodes.start(config)}, job).round().train_loss.has_value() ==
               (events == 5));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
