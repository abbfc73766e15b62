// What the bins of scores give away, and how well the coordinator pools them.

#include <algorithm>

#include "actors/messages/message.hpp"
#include "runtime/evaluation/ranking.hpp"
#include "tests/evaluation/scored_rows.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

using detail::binned_labels;

/// Checks the counts, and their differences, that an evaluation's bins add to what it tells.
void check_no_small_count(const Evaluation& evaluation, std::int64_t least) {
  const auto is_safe = [&](std::int64_t count) { return count == 0 || count >= least; };
  std::array<std::int64_t, 2> of_class{};
  for (const Evaluation::Scores& scores : evaluation.scores) {
    BOOST_TEST(is_safe(scores.labels - binned_labels(scores)));
    if (binned_labels(scores) == 0 && !scores.outcomes.empty()) {
      // Only a label with one class has outcomes and no bins.
      const std::int64_t negatives = scores.outcomes[0] + scores.outcomes[1];
      BOOST_TEST((negatives == 0 || negatives == scores.labels));
      BOOST_TEST(std::ranges::all_of(scores.outcomes, is_safe));
      of_class.at(negatives == 0 ? 1 : 0) += scores.labels;
      continue;
    }
    for (const std::size_t label : {0, 1}) {
      std::vector<std::int64_t> sums{0};
      for (const Evaluation::Bin& bin : label == 0 ? scores.negatives : scores.positives) {
        BOOST_TEST(bin.count >= least);
        sums.push_back(sums.back() + bin.count);
      }
      of_class.at(label) += sums.back();
      if (scores.outcomes.empty()) continue;
      BOOST_TEST(std::ranges::count(sums, scores.outcomes[2 * label]) == 1);
      BOOST_TEST(sums.back() == scores.outcomes[2 * label] + scores.outcomes[2 * label + 1]);
    }
  }
  for (std::size_t label = 0; label < evaluation.confusion.size(); ++label) {
    const auto& row = evaluation.confusion[label];
    BOOST_TEST(std::ranges::all_of(row, is_safe));
    BOOST_TEST(row[0] + row[1] == of_class.at(label));
  }
}

ScoredRows with_classes(std::int64_t negatives, std::int64_t positives) {
  ScoredRows rows;
  for (std::int64_t i = 0; i < negatives + positives; ++i) {
    rows.add(std::sin(static_cast<double>(i)) - 0.9, i < negatives ? 0 : 1);
  }
  return rows;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(withholding)

BOOST_AUTO_TEST_CASE(no_count_and_no_difference_of_counts_is_of_few_rows) {
  std::mt19937_64 random(2);
  int with_outcomes = 0;
  int with_hidden_rows = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const auto least = static_cast<std::int64_t>(2 + random() % 8);
    const auto count = static_cast<std::int64_t>(10 + random() % 150);
    std::vector<Tensor> logits;
    std::vector<Tensor> labels;
    for (int label = 0; label <= trial % 3; ++label) {
      const ScoredRows rows = ScoredRows::draw(random, count, random() % 2 == 0 ? 0.5 : 0.05);
      logits.push_back(tensor(rows.logits));
      labels.push_back(tensor(rows.labels));
    }
    const Evaluation told = metrics_of(Task::binary, stack(logits, 1), stack(labels, 1), {least});
    check_no_small_count(told, least);
    with_outcomes += told.scores.at(0).outcomes.empty() ? 0 : 1;
    with_hidden_rows += binned_labels(told.scores[0]) < count ? 1 : 0;
  }
  BOOST_TEST((with_outcomes > 20 && with_hidden_rows > 20));
}

BOOST_AUTO_TEST_CASE(a_small_class_looks_the_same_whatever_its_size) {
  for (const std::int64_t positives : {0, 1, 4}) {
    const Evaluation told = with_classes(40 - positives, positives).metrics({5, {}, true});
    BOOST_TEST(binned_labels(told.scores.at(0)) == 0);
    BOOST_TEST(
        (!has_metric(told, "auc") && !has_metric(told, "sensitivity") && !has_metric(told, "ece")));
    BOOST_TEST(mentions(withheld(told).at(0), {"no AUC", "too few rows of one class"}));
  }
  BOOST_TEST(binned_labels(with_classes(6, 3).metrics({5}).scores.at(0)) == 0);
}

BOOST_AUTO_TEST_CASE(the_pooled_scores_of_any_two_models_cover_the_same_rows) {
  for (const int errors : {0, 2, 6}) {
    ScoredRows ill;
    for (int row = 0; row < 25; ++row) ill.add(row < errors ? -1 : 1 + row, 1);
    const Evaluation pooled =
        combine({{"mixed", with_classes(60, 60).metrics({5})}, {"ill", ill.metrics({5})}});
    BOOST_TEST(binned_labels(pooled.scores.at(0)) == 120);
    BOOST_TEST(!has_metric(pooled, "pr_auc"));
    BOOST_TEST(mentions(withheld(pooled).at(0), {"only 120 of the 145 rows"}));
    // The site sends its matrix unless a cell is small, and precision is then exact.
    BOOST_TEST(has_metric(pooled, "precision") == (errors != 2));
    BOOST_TEST(bool(mentions(withheld(pooled).at(0), {"precision"})) == (errors == 2));
  }
}

BOOST_AUTO_TEST_CASE(a_class_without_rows_is_mentioned) {
  const Tensor logits = tensor(std::vector<double>{2, 0, 0, 0, 2, 0, 0, 0, 2}, {3, 3});
  BOOST_TEST(withheld(metrics_of(Task::classes, logits, tensor(Integers{0, 1, 2}))).empty());
  const Evaluation two = metrics_of(Task::classes, logits, tensor(Integers{0, 1, 1}));
  BOOST_TEST(mentions(withheld(two).at(0), {"No row has 1 of the 3 classes"}));
  BOOST_TEST(metric(two, "sensitivity").value == 0.75);
}

BOOST_AUTO_TEST_CASE(a_rare_outcome_gives_the_metrics_of_the_covered_rows_or_none) {
  std::mt19937_64 random(5);
  std::map<std::string, Evaluation> sites;
  ScoredRows covered;
  while (sites.size() < 20) {
    const ScoredRows own = ScoredRows::draw(random, 60, 0.07);
    const Evaluation told = sites[std::to_string(sites.size())] = own.metrics({5, {}, true});
    if (told.auc) covered.add(own);
  }
  const Evaluation pooled = combine(sites);
  BOOST_TEST(std::abs(pooled.auc.value() - covered.metrics().auc.value()) < 0.01);
  for (const char* name : {"pr_auc", "precision", "f1", "ece"})
    BOOST_TEST(!has_metric(pooled, name));
  const auto [roc, pr, calibration, approximate] = curves(pooled);
  BOOST_TEST((!roc.empty() && pr.empty() && calibration.empty()));
  BOOST_TEST(mentions(withheld(pooled).at(0),
                      {"only " + std::to_string(covered.labels.size()) + " of the 1200 rows",
                       "rare class", "Fewer folds"}));

  // One small site does not take these metrics from a large one.
  const ScoredRows large = ScoredRows::draw(random, 2000, 0.07);
  const Evaluation most =
      combine({{"large", large.metrics({5})}, {"small", with_classes(57, 3).metrics({5})}});
  BOOST_TEST(std::abs(metric(most, "pr_auc").value - metric(large.metrics(), "pr_auc").value) <
             0.01);
  BOOST_TEST(mentions(withheld(most).at(0), {"only 2000 of the 2060 rows"}));
}

BOOST_AUTO_TEST_CASE(a_bin_needs_enough_people_and_not_only_enough_rows) {
  // Each person has four rows with the same score.
  const auto told = [](std::int64_t positives) {
    ScoredRows visits;
    Integers people;
    for (std::int64_t visit = 0; visit < 4; ++visit) {
      visits.add(with_classes(23, positives));
      for (std::int64_t person = 0; person < 23 + positives; ++person) people.push_back(person);
    }
    return visits.metrics({5, people}).scores.at(0);
  };
  BOOST_TEST(binned_labels(told(4)) == 0);
  const Evaluation::Scores enough = told(5);
  BOOST_TEST((enough.negatives.size() == 4U && enough.positives.size() == 1U));
  for (const Evaluation::Bin& bin : enough.negatives) BOOST_TEST(bin.count >= 20);
}

BOOST_AUTO_TEST_CASE(small_sites_give_a_pooled_auc_near_the_exact_one) {
  std::mt19937_64 random(3);
  constexpr int trials = 200;
  std::map<std::string, double> errors;
  int covered = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::map<std::string, Evaluation> sites;
    ScoredRows all;
    for (const std::int64_t count : {60, 60, 25, 40}) {
      const ScoredRows own = ScoredRows::draw(random, count, 0.4);
      sites[std::to_string(sites.size())] = own.metrics({5});
      all.add(own);
    }
    const bool has_small_class =
        std::ranges::any_of(sites, [](const auto& site) { return !site.second.auc; });
    const std::vector<Estimate> pooled = estimates(combine(sites));
    for (const Estimate& exact : estimates(all.metrics())) {
      const auto own = find_estimate(pooled, exact.name);
      if (exact.name == "loss" || (!own && has_small_class)) continue;
      errors[exact.name] += std::abs(own.value().value - exact.value) / trials;
    }
    const Estimate auc = find_estimate(pooled, "auc").value();
    BOOST_TEST(auc.approximate);
    const auto [low, high] = auc.interval.value();
    covered += low <= ScoredRows::true_auc && ScoredRows::true_auc <= high ? 1 : 0;
  }
  // The standard error of an AUC of so many rows is 0.027.
  BOOST_TEST(errors.at("auc") < 0.004);
  BOOST_TEST(errors.at("pr_auc") < 0.01);
  BOOST_TEST(errors.at("sensitivity") < 0.015);
  BOOST_TEST(errors.at("brier") < 1e-12);
  BOOST_TEST((covered >= 180 && covered < trials));
}

BOOST_AUTO_TEST_CASE(the_coordinator_refuses_counts_that_do_not_fit) {
  const Evaluation sound = with_classes(60, 60).metrics();
  const auto sent = [&](const std::function<void(Evaluation&)>& change) {
    actors::Outcome outcome{.run = 1, .evaluation = sound};
    change(*outcome.evaluation);
    return std::get<actors::Outcome>(actors::unpack(actors::pack(1, outcome), 1))
        .evaluation.value();
  };
  const Evaluation same = sent([](Evaluation& /*unchanged*/) {});
  for (const Estimate& wanted : estimates(sound)) {
    const Estimate found = metric(same, wanted.name);
    BOOST_TEST(found.value == wanted.value);
    BOOST_TEST(found.interval.value_or(Interval()).low == wanted.interval.value_or(Interval()).low);
  }
  const std::vector<std::pair<std::function<void(Evaluation&)>, std::string>> faults{
      {[](Evaluation& own) { ++own.scores[0].positives[0].count; }, "labels in a bin"},
      {[](Evaluation& own) { own.scores[0].negatives[0].mean = NAN; }, "finite mean"},
      {[](Evaluation& own) { own.scores[0].negatives[0].deviation = -1; }, "finite deviation"},
      {[](Evaluation& own) { own.scores[0].negatives.resize(70'000); }, "too long"},
      {[](Evaluation& own) { --own.scores[0].outcomes[0]; }, "add up"},
      {[](Evaluation& own) { own.scores.push_back(own.scores[0]); }, "scored labels"},
      {[](Evaluation& own) { own.scores[0].pr_auc = 1.5; }, "between 0 and 1"},
      {[](Evaluation& own) { own.brier.units = 121; }, "units"},
      {[](Evaluation& own) { own.correct.value = 121; }, "between 0 and 1"}};
  for (const auto& fault : faults) BOOST_TEST(fails([&] { sent(fault.first); }, {fault.second}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
