// The metrics and their intervals. The expected values are those of scikit-learn, lifelines and
// statsmodels, as apps/bench/peers/compare_metrics.py calls them.

#include <algorithm>

#include "actors/job/folder/evaluation_file.hpp"
#include "tests/evaluation/scored_rows.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

constexpr std::int64_t row_count = 120;

double noise(std::int64_t i) {
  return static_cast<double>(i * 37 % 101 - 50) / 16;
}

/// A third are positive, and many scores are tied.
ScoredRows tied_rows(std::int64_t first = 0, std::int64_t end = row_count) {
  ScoredRows rows;
  for (std::int64_t i = first; i < end; ++i) {
    const double label = i % 3 == 0 ? 1 : 0;
    rows.add(std::floor((noise(i) + 2 * label - 1) * 2) / 2, label);
  }
  return rows;
}

Evaluation three_classes(const detail::MinRows& minimum = {}) {
  Doubles logits;
  Integers labels;
  for (std::int64_t i = 0; i < row_count; ++i) {
    labels.push_back(i % 5 % 3);
    for (std::int64_t k = 0; k < 3; ++k) {
      logits.push_back(noise(3 * i + k) + (labels.back() == k ? 2.03125 : 0));
    }
  }
  return metrics_of(Task::classes, reshape(tensor(logits), {row_count, 3}), tensor(labels),
                    minimum);
}

Evaluation survival(const std::vector<detail::SurvivalRow>& rows) {
  Doubles risks;
  Doubles labels;
  for (const auto& [risk, time, has_event] : rows) {
    risks.push_back(risk);
    labels.insert(labels.end(), {time, has_event ? 1.0 : 0.0});
  }
  return metrics_of(Task::survival, tensor(risks), reshape(tensor(labels), {std::ssize(rows), 2}));
}

void check_values(const std::vector<Estimate>& found, const std::map<std::string, double>& wanted) {
  for (const auto& [name, value] : wanted) {
    BOOST_TEST_INFO(name);
    BOOST_TEST(std::abs(find_estimate(found, name).value().value - value) < 1e-8);
  }
}

void check_interval(const Estimate& estimate, double low, double high) {
  BOOST_TEST_INFO_SCOPE(estimate.name);
  BOOST_TEST(std::abs(estimate.interval.value().low - low) < 1e-7);
  BOOST_TEST(std::abs(estimate.interval.value().high - high) < 1e-7);
}

double width_of(const Estimate& estimate) {
  return estimate.interval.value().high - estimate.interval.value().low;
}

const std::map<std::string, double> of_tied_rows{
    {"accuracy", 0.683333333}, {"auc", 0.78296875},     {"pr_auc", 0.693711611},
    {"sensitivity", 0.575},    {"specificity", 0.7375}, {"precision", 0.522727273},
    {"f1", 0.547619048},       {"brier", 0.198897101},  {"ece", 0.138438969}};

}  // namespace

BOOST_AUTO_TEST_SUITE(metrics)

BOOST_AUTO_TEST_CASE(two_classes_have_the_reference_values_also_over_sites_and_folds) {
  const Evaluation first = tied_rows(0, 50).metrics();
  const Evaluation second = tied_rows(50).metrics();
  const Evaluation sites = combine({{"a", first}, {"b", second}});
  const Evaluation folds = combine_folds({first, second});
  for (const Evaluation& own : {tied_rows().metrics(), sites, folds}) {
    check_values(estimates(own), of_tied_rows);
    check_interval(metric(own, "auc"), 0.68708732, 0.85564322);
    check_interval(metric(own, "sensitivity"), 0.42195069, 0.71490607);
    check_interval(metric(own, "accuracy"), 0.59552132, 0.75977165);
    BOOST_TEST(std::ranges::none_of(estimates(own), &Estimate::approximate));
    BOOST_TEST(withheld(own).empty());
  }
  BOOST_TEST((sites.mean_site_auc && !folds.mean_site_auc));
  BOOST_TEST(combine_folds({sites, sites}).mean_site_auc.value() == *sites.mean_site_auc);
}

BOOST_AUTO_TEST_CASE(the_curves_enclose_their_metrics) {
  const auto area = [](const std::vector<CurvePoint>& points) {
    double sum = 0;
    for (std::size_t i = 1; i < points.size(); ++i) {
      sum += (points[i].x - points[i - 1].x) * (points[i].y + points[i - 1].y) / 2;
    }
    return sum;
  };
  std::mt19937_64 random(1);
  for (const ScoredRows& rows : {tied_rows(), ScoredRows::draw(random, 20'000, 0.3)}) {
    const Evaluation evaluation = rows.metrics();
    const auto [roc, pr, calibration, approximate] = curves(evaluation);
    BOOST_TEST(std::abs(area(roc) - evaluation.auc.value()) < 1e-3);
    BOOST_TEST(std::abs(area(pr) - metric(evaluation, "pr_auc").value) < 1e-3);
    BOOST_TEST(std::max(roc.size(), pr.size()) <= Curves::max_points);
    BOOST_TEST((calibration.size() > 7 && !approximate));
  }
}

BOOST_AUTO_TEST_CASE(several_classes_have_macro_averages_and_figures_of_their_own) {
  const Evaluation evaluation = three_classes();
  check_values(estimates(evaluation), {{"sensitivity", 0.590277778},
                                       {"specificity", 0.773148148},
                                       {"precision", 0.553133903},
                                       {"f1", 0.555640894},
                                       {"brier", 0.497862894},
                                       {"ece", 0.291420464}});
  const ClassEstimates last = per_class(evaluation).at(2);
  BOOST_TEST(last.support.value() == 24);
  check_values(last.estimates,
               {{"precision", 0.487179487}, {"sensitivity", 0.791666667}, {"f1", 0.603174603}});

  for (const Evaluation& own : {evaluation, combine({{"a", evaluation}, {"b", evaluation}})}) {
    check_values(estimates(own), {{"auc", 0.876639660}, {"pr_auc", 0.823241756}});
    check_values(per_class(own).at(2).estimates, {{"auc", 0.901041667}, {"pr_auc", 0.785635965}});
    BOOST_TEST((!has_several_labels(own) && withheld(own).empty()));
  }
  BOOST_TEST(three_classes({5}).scores.empty());
}

BOOST_AUTO_TEST_CASE(several_labels_are_scored_one_by_one) {
  const ScoredRows rows = tied_rows();
  const Tensor logits = tensor(rows.logits);
  const Tensor labels = tensor(rows.labels);
  const Evaluation both =
      metrics_of(Task::binary, stack({logits, -logits}, 1), stack({labels, labels}, 1));
  std::map<std::string, double> first = of_tied_rows;
  std::erase_if(first,
                [](const auto& own) { return own.first == "accuracy" || own.first == "brier"; });
  check_values(per_class(both).at(0).estimates, first);
  check_values(per_class(both).at(1).estimates, {{"auc", 1 - 0.78296875}});
  check_values(estimates(both), {{"auc", 0.5}});
}

BOOST_AUTO_TEST_CASE(errors_have_intervals_and_scale_by_label) {
  Doubles errors;
  for (std::int64_t i = 0; i < row_count; ++i) errors.push_back(noise(i) + 0.25);
  const Tensor given = tensor(errors);
  Evaluation one = metrics_of(Task::regression, given, given * 0);
  scale_errors(one, {2});
  check_interval(metric(one, "rmse"), 2 * 1.68828200, 2 * 1.99257585);
  check_interval(metric(one, "mae"), 2 * 1.42456224, 2 * 1.76095782);

  const Tensor twice = stack({given, given}, 1);
  Evaluation two = metrics_of(Task::regression, twice, twice * 0);
  scale_errors(two, {1, 3});
  check_values(estimates(two), {{"rmse", std::sqrt(5) * 1.834129207}, {"mae", 2 * 1.583854167}});
  check_interval(per_class(two).at(1).estimates.at(0), 3 * 1.68828200, 3 * 1.99257585);
}

BOOST_AUTO_TEST_CASE(concordance_is_harrells_and_compares_rows_only_within_a_site) {
  std::vector<detail::SurvivalRow> rows;
  rows.reserve(row_count);
  for (std::int64_t i = 0; i < row_count; ++i) {
    rows.push_back({std::floor(noise(i)), std::floor(8 - noise(i) + noise(i * i)), i % 4 != 0});
  }
  check_values(estimates(survival(rows)), {{"concordance", 0.755786812}});
  BOOST_TEST(width_of(metric(survival(rows), "concordance")) < 0.15);

  // Each site's pair is concordant, and no pair across the sites would be.
  const Evaluation sites = combine({{"a", survival({{1, 1, true}, {0, 2, true}})},
                                    {"b", survival({{9, 3, true}, {8, 4, false}})}});
  BOOST_TEST(metric(sites, "within_site_concordance").value == 1);
  BOOST_TEST(!has_metric(sites, "concordance"));
  BOOST_TEST(!has_metric(survival({{1, 1, false}, {0, 2, true}}), "concordance"));
}

BOOST_AUTO_TEST_CASE(copies_of_a_label_do_not_narrow_an_interval) {
  const ScoredRows once = tied_rows();
  ScoredRows visits;
  Integers people;
  for (int visit = 0; visit < 10; ++visit) {
    visits.add(once);
    for (std::int64_t i = 0; i < row_count; ++i) people.push_back(i);
  }
  const Tensor pixels = transpose(reshape(tensor(visits.logits), {10, row_count}), 0, 1);
  const Tensor masks = transpose(reshape(tensor(visits.labels), {10, row_count}), 0, 1);
  const Evaluation grouped = visits.metrics({1, people});
  const Evaluation segmented =
      metrics_of(Task::segmentation, reshape(pixels, {row_count, 1, 2, 5}), masks);
  const double wanted = width_of(metric(once.metrics(), "accuracy"));
  BOOST_TEST(width_of(metric(visits.metrics(), "accuracy")) < wanted / 3);
  for (const Evaluation& own : {grouped, segmented}) {
    BOOST_TEST(std::abs(width_of(metric(own, "accuracy")) / wanted - 1) < 0.02);
  }
  BOOST_TEST((!metric(grouped, "auc").interval && !metric(grouped, "sensitivity").interval));
  check_values(estimates(segmented), {{"dice", of_tied_rows.at("f1")}});
  BOOST_TEST(std::abs(width_of(metric(segmented, "dice")) / width_of(metric(once.metrics(), "f1")) -
                      1) < 0.05);
}

BOOST_AUTO_TEST_CASE(a_perfect_a_constant_and_a_diverged_model_have_sound_metrics) {
  ScoredRows rows = tied_rows();
  for (std::size_t i = 0; i < rows.logits.size(); ++i)
    rows.logits[i] = (rows.labels[i] - 0.5) * HUGE_VAL;
  const Estimate perfect = metric(rows.metrics({5}), "auc");
  BOOST_TEST((perfect.value == 1 && perfect.interval.value().low < 0.95));
  std::ranges::fill(rows.logits, -0.3);
  const Evaluation constant = combine({{"a", rows.metrics({5})}, {"b", rows.metrics({7})}});
  BOOST_TEST((constant.auc.value() == 0.5 && !has_metric(constant, "precision")));
  rows.logits[7] = NAN;
  BOOST_TEST((!has_metric(rows.metrics(), "auc") && curves(rows.metrics()).roc.empty()));
}

BOOST_AUTO_TEST_CASE(the_file_keeps_every_count_and_refuses_damage) {
  Evaluation diverged = three_classes();
  diverged.loss = HUGE_VAL;
  SiteEvaluations sites{
      .sites = {{"a", tied_rows(0, 50).metrics({5})}, {"b", tied_rows(50).metrics()}},
      .dropped = {{"c", "\xff", RoundResult::Dropout::Cause::late}}};
  sites.all = combine(sites.sites);
  const std::string text =
      job::evaluation_text({3, Task::binary, {"no", "yes"}, {"ill"}, {diverged, sites}});
  const job::EvaluationRecord read = job::parse_evaluation(text);
  BOOST_TEST(job::evaluation_text(read) == text);
  BOOST_TEST(read.evaluations.test.value().loss == HUGE_VAL);
  BOOST_TEST(combine(read.evaluations.holdout.value().sites).auc.value() == sites.all.auc.value());

  const auto with = [&](const std::string& from, const std::string& to) {
    return
        [=] { job::parse_evaluation(std::string(text).replace(text.find(from), from.size(), to)); };
  };
  BOOST_TEST(fails(with("\"weft_evaluation\":1", "\"weft_evaluation\":2"), {"version 2"}));
  BOOST_TEST(fails(with("\"count\":", "\"count\":-"), {"labels in a bin"}));
  BOOST_TEST(fails(with("\"confusion\":[[", "\"confusion\":[[1,"), {"not square"}));
  BOOST_TEST(fails([&] { job::parse_evaluation(text.substr(0, 99)); }, {"damaged"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
