// Tables with dates, several labels, counted classes and folds.

#include <cmath>
#include <weft/model_info.hpp>

#include "runtime/data/dates.hpp"
#include "runtime/data/holdout.hpp"
#include "tests/runtime/tables.hpp"

namespace weft::test {
namespace {

using Counts = std::map<std::string, std::int64_t>;
using Reals = std::vector<double>;

/// Days in January of that year.
Cell january(int year, const std::string& time = "") {
  return [=](int row) { return fmt::format("{}-01-{:02}{}", year, row % 30 + 1, time); };
}

/// A table whose label `y` has that many rows of each class.
std::string classes_table(const Counts& classes) {
  std::string text = "x,y\n";
  for (int row = 0; const auto& [name, count] : classes) {
    for (std::int64_t i = 0; i < count; ++i) text += fmt::format("{}.5,{}\n", row++, name);
  }
  return text;
}

struct LabelTables : SiteTables {
  Preparation fit(const std::string& bytes) const { return Preparation::fit(recipe, table(bytes)); }

  Reals labels_of(const std::string& bytes) const {
    return fit(bytes).apply(table(bytes)).labels().value().values<double>();
  }

  std::string predictions(const Preparation& preparation, const Tensor& output) const {
    preparation.save_predictions(scratch / "p.csv", output);
    return scratch.read("p.csv");
  }

  data::Summary summary_sent(const std::string& bytes) const {
    return data::read_summary(sent(bytes));
  }

  /// For each of the rows, in how many of the folds it is held out. Its first feature must tell it.
  std::map<double, int> times_held(const std::function<data::Split()>& split) {
    std::map<double, int> times;
    const Holdout base = holdout;
    for (int fold = 1; fold <= 4; ++fold) {
      holdout = base.with_fold(fold, 4);
      const data::Split parts = split();
      const Dataset held = parts.held.value().all();
      BOOST_TEST((held.size() > 0 && parts.training.size() > held.size()));
      for (const double x : select(held.features(), 1, 0).values<double>()) ++times[x];
    }
    return times;
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(labels_and_dates, LabelTables)

BOOST_AUTO_TEST_CASE(dates_are_days_since_1970_in_utc) {
  for (const auto& [cell, days] :
       std::map<std::string, double>{{"1970-01-01", 0},
                                     {"1969-12-31", -1},
                                     {"2000-02-29", 11016},
                                     {"2024-01-31", 19753},
                                     {"2024/1/31", 19753},
                                     {"2024-01-31 06:00", 19753.25},
                                     {"2024-01-31T06:00:00Z", 19753.25},
                                     {"2024-01-31 06:00:00 UTC", 19753.25},
                                     {"2024-01-31T11:30:00+05:30", 19753.25},
                                     {"2024-01-30T22:00:00-0800", 19753.25},
                                     {"2024-01-31 07:00:00+01", 19753.25},
                                     {"2024-01-31T00:00:21.6", 19753.00025},
                                     {"2024-01-31T24:00:00", 19754}}) {
    BOOST_TEST(std::abs(data::read_date(cell).value_or(NAN) - days) < 1e-9, cell);
  }
  for (const char* cell : {"",
                           "2023-02-29",
                           "1900-02-29",
                           "2024-13-01",
                           "2024-04-31",
                           "0000-00-00",
                           "2024-01",
                           "2024-01/31",
                           "2024-01-311",
                           "2024-01-31T",
                           "2024-01-31T25:00",
                           "2024-01-31T24:00:01",
                           "2024-01-31T08:60",
                           "2024-01-31T08:30:61",
                           "2024-01-31T08:30:00.",
                           "2024-01-31 8:30 PM",
                           "2024-01-31T08:30+24:00",
                           "2024-01-31T08:30+1",
                           "2024-01-31 08:30 CET",
                           "01/02/2024"}) {
    BOOST_TEST(!data::read_date(cell), cell);
  }
}

BOOST_AUTO_TEST_CASE(a_column_of_dates_is_a_numeric_feature) {
  const Preparation fitted = fit("seen,y\n2024-01-01,no\n2024-01-05T00:00Z,yes\n,no\n");
  BOOST_TEST(mentions(data::to_json(fitted), {"\"weft_preparation\": 4"}));
  const Preparation loaded = data::read_preparation(data::to_json(fitted));
  BOOST_TEST(near(loaded.features(table("seen,z\n2024-01-07,a\n2024-01-02 01:00+01,b\nNA,c\n")),
                  tensor<float>({2, 0, -0.5, 0, 0, 1}, {3, 2})));
  BOOST_TEST(fails([&] { loaded.features(table("seen\n19753\n")); }, {"line 2", "not a date"}));
  BOOST_TEST(
      fails([&] { loaded.features(table("seen\n01/02/2024\n")); }, {"which part is the month"}));

  BOOST_TEST(fails([&] { fit("seen,y\n2024-01-01,no\n2023-02-29,yes\n"); },
                   {"line 3", "\"2023-02-29\" is not a date that exists"}));
  BOOST_TEST(fails([&] { fit("seen,y\n01/02/2024,no\n03/04/2024,yes\n"); },
                   {"line 2", "\"01/02/2024\"", "write dates as 2024-01-31"}));
  const std::string told = failure_of([&] { sent("seen,y\n2024-01-01,no\n2023-02-29,yes\n"); });
  BOOST_TEST(told.find("2023") == std::string::npos, told);

  recipe.categories = {"seen"};
  const Preparation listed = fit("seen,y\n2024-01-01,no\n2024-01-05,yes\n");
  BOOST_TEST(listed.category_columns() == Names{"seen"});
  BOOST_TEST(mentions(data::to_json(listed), {"\"weft_preparation\": 1"}));
}

BOOST_AUTO_TEST_CASE(sites_may_cover_different_years) {
  const auto site = [](const Cell& cell) { return table_with("seen", cell); };
  const Preparation fitted =
      surveyed({{"a", site(january(1970))}, {"b", site(january(2024, "T08:30:00Z"))}});
  BOOST_TEST(logged() == "");
  BOOST_TEST(fitted.fitted().summary.features.at(0).is_date);

  const Preparation narrow = surveyed({{"a", site(january(2020))}});
  const RawData later = table(site(january(2024)));
  BOOST_TEST(!later.raw().misfit(narrow.fitted(), holdout, min_rows));
  narrow.features(later);
  BOOST_TEST(mentions(logged(), {"\"seen\" has dates far from"}));

  BOOST_TEST(fails([&] { surveyed({{"a", site(january(2020))}, {"b", site(spread(45000, 1))}}); },
                   {"dates at \"a\", but numbers at \"b\""}));
  const data::Column few =
      summary_sent(site([](int row) { return row < 4 ? "2020-03-04" : ""; })).features.at(0);
  BOOST_TEST((few.count == 0 && few.mean == 0 && !few.is_date));
}

BOOST_AUTO_TEST_CASE(how_a_date_is_written_does_not_move_its_row) {
  holdout = {0.5, 1};
  const auto held = [&](const Cell& cell) {
    return data::held_out(holdout, table(table_with("seen", cell)).raw(), recipe,
                          data::Reader::owner);
  };
  BOOST_TEST(held(january(2024)) == held(january(2024, " 01:00:00+01:00")));
  BOOST_TEST(held(january(2024)) != held(january(2025)));
}

BOOST_AUTO_TEST_CASE(several_labels_are_binary_or_numbers) {
  const std::string rows = "x,a,b,cost\n1,1,No,10\n2,0,Yes,30\n";
  recipe = {.task = Task::binary, .label = "B", .more_labels = {"a"}};
  BOOST_TEST(labels_of(rows) == (Reals{0, 1, 1, 0}));
  BOOST_TEST(fit(rows).label_names() == (Names{"b", "a"}));
  BOOST_TEST(fit(rows).input().shape[1] == 2);
  BOOST_TEST(predictions(fit(rows), tensor<float>({std::log(3.0F), -std::log(4.0F)}, {1, 2})) ==
             "row,\"b\",\"p(b=Yes)\",\"a\",\"p(a=1)\"\n1,\"Yes\",0.750000,0,0.200000\n");

  recipe = {.task = Task::regression, .label = "cost", .more_labels = {"x"}};
  BOOST_TEST(labels_of(rows) == (Reals{-1, -1, 1, 1}));
  BOOST_TEST(fit(rows).label_scales() == (Reals{10, 0.5}));
  BOOST_TEST(predictions(fit(rows), tensor<float>({2, -1}, {1, 2})) ==
             "row,\"cost\",\"x\"\n1,40,1\n");

  recipe.more_labels = {"COST"};
  BOOST_TEST(fails([&] { fit(rows); }, {"listed twice"}));
  recipe = {.label = "a", .more_labels = {"b"}};
  BOOST_TEST(fails([&] { fit(rows); }, {"several labels must all be binary"}));
  recipe.task = Task::binary;
  BOOST_TEST(fails([&] { fit(rows + "3,1,,5\n"); }, {"line 4", "\"b\"", "label is missing"}));
  BOOST_TEST(fails([&] { fit(rows + "3,1,Maybe,5\n"); }, {"\"b\" needs 2 classes"}));

  recipe = {.task = Task::binary, .label = "#3", .more_labels = {"#2"}};
  const Preparation numbered = fit("1.5,1,0\n3.5,0,1\n");
  BOOST_TEST(numbered.features(table("4.5\n")).item() == 2);
  BOOST_TEST(fails([&] { numbered.features(table("4.5,1\n")); }, {"2 columns"}));
}

BOOST_AUTO_TEST_CASE(survival_has_a_time_and_an_event) {
  const auto rows = [](const std::string& first, const std::string& second) {
    return fmt::format("x,days,dead\n1,300,{}\n2,12.5,{}\n", first, second);
  };
  recipe = {.task = Task::survival, .label = "days", .more_labels = {"dead"}};
  BOOST_TEST(labels_of(rows("0", "1.0")) == (Reals{300, 0, 12.5, 1}));
  BOOST_TEST(labels_of(rows("Yes", "no")) == (Reals{300, 1, 12.5, 0}));
  BOOST_TEST(labels_of(rows("TRUE", "TRUE")) == (Reals{300, 1, 12.5, 1}));
  BOOST_TEST(predictions(fit(rows("0", "1")), tensor<float>({0})) == "row,risk,log_risk\n1,1,0\n");
  BOOST_TEST(fails([&] { fit(rows("0", "0")); }, {"event \"dead\" needs 2 classes"}));
  BOOST_TEST(fails([&] { fit(rows("0", "1") + "3,-1,0\n"); }, {"line 4", "not a time"}));
  BOOST_TEST(fails([&] { fit(rows("1", "2")); }, {"which one is the event", "positive = \"2\""}));
  recipe.positive = "died";
  BOOST_TEST(labels_of(rows("died", "lost")) == (Reals{300, 1, 12.5, 0}));
}

BOOST_AUTO_TEST_CASE(further_training_keeps_the_labels) {
  recipe = {.task = Task::binary, .label = "a", .more_labels = {"b"}, .counts_classes = true};
  const KeptPreparation kept{fit("x,a,b\n1,0,no\n2,1,yes\n")};
  const Preparation merged = kept.merged_into(fit("x,a,b\n7,0,YES\n8,0,YES\n9,1,NO\n"));
  BOOST_TEST(merged.balanced_weights() == (Reals{2, 0.5}));
  BOOST_TEST(merged.fitted().summary.features.at(0).mean == 1.5);
  kept.check(recipe);
  std::swap(recipe.label, recipe.more_labels[0]);
  BOOST_TEST(fails([&] { kept.check(recipe); }, {"another label, \"a\", \"b\""}));
}

BOOST_AUTO_TEST_CASE(balanced_weights_are_those_of_all_sites_training_rows) {
  const std::map<std::string, std::string> sites{
      {"north", classes_table({{"a", 40}, {"b", 10}})},
      {"south", classes_table({{"a", 20}, {"b", 10}, {"c", 10}})}};
  BOOST_TEST(sent(sites.at("north")).find("class_rows") == std::string::npos);
  BOOST_TEST(surveyed(sites).balanced_weights().empty());
  recipe.counts_classes = true;
  BOOST_TEST(surveyed(sites).balanced_weights() == (Reals{0.5, 1.5, 3}));

  recipe.task = Task::binary;
  holdout = {0.3, 2};
  const std::string rows = classes_table({{"no", 90}, {"yes", 30}});
  const Preparation fitted = surveyed({{"north", rows}});
  const Tensor trained = table(rows)
                             .raw()
                             .split(fitted.fitted(), holdout, data::Reader::owner)
                             .training.all()
                             .labels()
                             .value();
  const double positive = sum(trained).item();
  BOOST_TEST(fitted.balanced_weights() ==
             Reals{(static_cast<double>(std::int64_t{trained.size(0)}) - positive) / positive});
}

BOOST_AUTO_TEST_CASE(the_count_of_a_rare_class_stays_at_the_site) {
  recipe.counts_classes = true;
  const auto counts = [&](const Counts& classes) {
    return summary_sent(classes_table(classes)).label.class_rows;
  };
  BOOST_TEST((counts({{"a", 40}, {"b", 10}, {"c", 5}}) == Counts{{"a", 40}, {"b", 10}, {"c", 5}}));
  // The counts add up to the rows, so that a rare class does not show as the difference.
  BOOST_TEST((counts({{"a", 40}, {"b", 10}, {"c", 4}}) == Counts{{"a", 44}, {"b", 10}}));
  BOOST_TEST(counts({{"a", 3}, {"b", 3}}).empty());

  for (int fold = 1; fold <= 5; ++fold) {
    holdout = Holdout().with_fold(fold, 5);
    BOOST_TEST((counts({{"a", 100}, {"b", 10}}) == Counts{{"a", 80}, {"b", 8}}));
  }
  holdout = {0.6, 1};
  BOOST_TEST(fails([&] { surveyed({{"north", classes_table({{"a", 100}, {"b", 5}})}}); },
                   {"class \"b\"", "give the weights as numbers"}));
}

BOOST_AUTO_TEST_CASE(each_row_is_held_out_in_exactly_one_fold) {
  const auto once_each = [](const std::map<double, int>& times) {
    return times.size() == 120 &&
           std::ranges::all_of(times, [](const auto& row) { return row.second == 1; });
  };
  const RawData rows =
      table(table_with("who", [](int row) { return fmt::format("p{}", row / 4); }, 120));
  recipe.features = {"x"};
  const Preparation fitted = Preparation::fit(recipe, rows);
  const auto of_table = [&] {
    return rows.raw().split(fitted.fitted(), holdout, data::Reader::owner);
  };
  BOOST_TEST(once_each(times_held(of_table)));
  BOOST_TEST(once_each(times_held([&] { return data::split(fitted.apply(rows), holdout); })));

  holdout.group = "who";
  BOOST_TEST(once_each(times_held(of_table)));
  const std::vector<std::int64_t> folds =
      data::folds_of(holdout, rows.raw(), recipe, data::Reader::owner);
  for (std::size_t row = 0; row < folds.size(); ++row) BOOST_TEST(folds[row] == folds[row / 4 * 4]);

  BOOST_TEST(fails([] { Holdout().with_fold(1, 1); }, {"2 to 100 folds"}));
  BOOST_TEST(fails([] { Holdout().with_fold(6, 5); }, {"fold 6 of 5"}));
  BOOST_TEST(
      fails([] { Holdout{.fraction = 0.01, .folds = 2, .fold = 1}.check(); }, {"1 / folds"}));
}

BOOST_AUTO_TEST_CASE(the_surveys_of_all_folds_reveal_nothing_of_a_few_rows) {
  const std::string sparse = table_with("v", [](int row) { return row < 12 ? "7" : ""; }, 200);
  const std::string gappy = table_with("v", [](int row) { return row < 12 ? "" : "7"; }, 200);
  holdout = {0.25};
  BOOST_TEST(summary_sent(sparse).features.at(0).mean == 7);
  for (int fold = 1; fold <= 4; ++fold) {
    holdout = Holdout().with_fold(fold, 4);
    const data::Summary of_sparse = summary_sent(sparse);
    BOOST_TEST((of_sparse.features.at(0).count == 0 && of_sparse.features.at(1).count > 100));
    const data::Summary of_gappy = summary_sent(gappy);
    BOOST_TEST(of_gappy.features.at(0).count == of_gappy.features.at(1).count);
    BOOST_TEST(summary_sent(table_with("v", spread(0, 1), 16)).features.at(1).count == 0);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
