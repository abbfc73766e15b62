// The survey: what a site withholds, where sites disagree, and data that does not fit the result.

#include <weft/ops.hpp>

#include "tests/runtime/tables.hpp"

namespace weft::test {
namespace {

/// "Ba", "Be", ...: 400 different words.
std::string word(int number) {
  return {static_cast<char>('A' + number % 20), static_cast<char>('a' + number / 20 % 20), 'x'};
}

/// Six rows each.
Cell visits(const Cell& person) {
  return [=](int row) { return person(row / 6); };
}

bool lacks(const std::string& text, std::string_view part) {
  return text.find(part) == std::string::npos;
}

struct Surveys : SiteTables {
  /// The column that table_with() adds, as a site sends it.
  data::Column column_sent(const std::string& name, const Cell& cell, int rows) {
    recipe.features = {name};
    return data::read_summary(sent(table_with(name, cell, rows))).features.at(0);
  }

  Preparation pair(const Cell& north, const Cell& south) const {
    return surveyed({{"north", table_with("v", north)}, {"south", table_with("v", south)}});
  }

  /// Why a site refuses the preparation, or "".
  std::string misfit(const Preparation& preparation, const Cell& cell, int rows = 60) const {
    const RawData own = table(table_with("v", cell, rows));
    return own.raw().misfit(preparation.fitted(), holdout, min_rows).value_or("");
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(surveys, Surveys)

BOOST_AUTO_TEST_CASE(a_site_of_one_row_sends_nothing_of_it) {
  const std::string one = "x,v,y\n47.5,HIV,yes\n";
  BOOST_TEST(sent(one) == sent("x,v,y\n,12,no\n"));
  const Preparation preparation =
      surveyed({{"small", one}, {"large", table_with("v", cycling({"cold", "flu"}))}});
  BOOST_TEST(preparation.fitted().summary.features.at(0).categories == (Names{"cold", "flu"}));
  BOOST_TEST(preparation.fitted().summary.features.at(1).mean == 30);
  BOOST_TEST(mentions(logged(), {"\"small\" withheld", "\"v\"", "counts as missing"}));
  BOOST_TEST(fails([&] { surveyed({{"small", one}}); }, {"withheld", "min_rows"}));

  min_rows = 1;
  BOOST_TEST(mentions(sent(one), {"HIV", "47.5", "yes"}));
}

BOOST_AUTO_TEST_CASE(five_rows_stand_behind_each_category_and_statistic) {
  const auto first = [](int count, const std::string& rare, const std::string& usual) {
    return [=](int row) { return row < count ? rare : usual; };
  };
  BOOST_TEST(column_sent("v", first(4, "HIV", "flu"), 60).categories == Names{"flu"});
  BOOST_TEST(column_sent("v", first(5, "HIV", "flu"), 60).categories == (Names{"HIV", "flu"}));
  BOOST_TEST(column_sent("v", first(4, "7", ""), 60).mean == 0);
  BOOST_TEST(column_sent("v", first(5, "7", ""), 60).mean == 7);
  const data::Column few_gaps = column_sent("v", first(4, "", "7"), 60);
  BOOST_TEST((!few_gaps.gaps && few_gaps.count == 60));
  BOOST_TEST(column_sent("v", first(5, "", "7"), 60).gaps);
}

BOOST_AUTO_TEST_CASE(with_a_group_five_people_do) {
  holdout.group = "who";
  const auto told = [&](int people) {
    return sent(table_with(
        "who,v,dose",
        [=](int row) {
          return fmt::format("p{},{}", row / 6, row / 6 < people ? "HIV,4711" : "flu,");
        },
        120));
  };
  BOOST_TEST((lacks(told(4), "HIV") && lacks(told(4), "4711")));
  BOOST_TEST(mentions(told(5), {"HIV", "4711"}));
}

BOOST_AUTO_TEST_CASE(names_and_ids_are_withheld_also_with_many_rows_each) {
  const Cell name = [](int i) { return word(i) + " " + word(i * 7); };
  const Cell number = [](int i) { return std::to_string(5000 + i); };
  const std::vector<std::tuple<std::string, Cell, int>> columns{
      {"name", name, 300},
      {"Name", name, 3},
      {"who", name, 20},
      {"v", word, 300},
      {"LastName", word, 10},
      {"patient", word, 10},
      {"v", [](int i) { return fmt::format("P{:04}", i); }, 20},
      {"v", [](int i) { return word(i) + "@example.org"; }, 5},
      {"v", [](int i) { return fmt::format("550e8400-e29b-41d4-a716-4466554400{:02}", i); }, 5},
      {"patient_id", number, 50},
      {"MRN", number, 50},
      {"id", number, 300}};
  for (const auto& [header, person, people] : columns) {
    const data::Column column = column_sent(header, visits(person), 6 * people);
    BOOST_TEST((column.withheld == data::Withheld::ids && column.width() == 0),
               header << ": " << person(1));
  }

  recipe.features = {};
  const Preparation preparation = surveyed({{"north", table_with("name", name, 30)}});
  BOOST_TEST(preparation.input().shape == (Shape{batch, 1}));
  BOOST_TEST(mentions(logged(), {"\"name\" looks like names or ids at \"north\""}));
  recipe.label = "name";
  BOOST_TEST(fails([&] { sent(table_with("name", visits(name))); }, {"label \"name\" looks like"}));
}

BOOST_AUTO_TEST_CASE(ordinary_categories_are_not_taken_for_ids) {
  const std::vector<std::tuple<std::string, Cell, int>> columns{
      {"country", word, 190},
      {"v", word, 190},
      {"country_name", word, 40},
      {"diagnosis", [](int i) { return word(i) + " Disease"; }, 300},
      {"v", [](int i) { return word(i) + " of the liver"; }, 100},
      {"v", [](int i) { return fmt::format("{}{}.{}", word(i)[0], 10 + i / 20, i % 7); }, 100},
      {"icd10", [](int i) { return fmt::format("E{}", 100 + i); }, 300},
      {"v", cycling({"Very Good", "Very Bad", "No Answer"}), 3},
      {"telephone", cycling({"yes", "no"}), 2},
      {"subject", cycling({"maths", "art", "music"}), 3}};
  for (const auto& [header, value, count] : columns) {
    BOOST_TEST(std::ssize(column_sent(header, visits(value), 6 * count).categories) == count,
               header << ": " << value(1));
  }
  for (const char* header : {"age", "num_doctor", "paid", "number", "patient_age"}) {
    BOOST_TEST(column_sent(header, [](int i) { return std::to_string(i); }, 61).mean == 30, header);
  }
}

BOOST_AUTO_TEST_CASE(a_class_that_no_site_may_report_is_an_error_that_does_not_name_it) {
  const std::string bytes = table_with("v", spread(0, 1)) + "1,1,leprosy\n";
  const Preparation preparation = surveyed({{"north", bytes}});
  BOOST_TEST(preparation.classes() == (Names{"no", "yes"}));
  BOOST_TEST(mentions(logged(), {"only the classes that some site reported"}));
  BOOST_CHECK_EXCEPTION(table(bytes).raw().split(preparation.fitted(), {}, data::Reader::peer),
                        Error, [](const Error& error) {
                          return mentions(error.what(), {"label \"y\"", "min_rows"}) &&
                                 lacks(error.what(), "leprosy") && lacks(error.what(), "line");
                        });
  BOOST_TEST(mentions(logged(), {"line 62", "leprosy"}));
}

BOOST_AUTO_TEST_CASE(a_texts_rare_characters_stay_at_the_site) {
  recipe = {.kind = DataKind::text, .context = 2};
  const std::string text = "abababababab$";
  const Preparation preparation = surveyed({{"north", text}});
  BOOST_TEST(preparation.classes() == (Names{"a", "b", "\uFFFD"}));
  const Dataset rows = preparation.apply(RawData::load(DataKind::text, scratch.write("t", text)));
  BOOST_TEST(rows.labels()->values<std::int64_t>().back() == 2);
}

BOOST_AUTO_TEST_CASE(sites_that_plainly_disagree_are_named) {
  const auto refused = [&](const Cell& north, const Cell& south, std::string_view cause) {
    BOOST_TEST(fails([&] { pair(north, south); }, {"\"v\"", "north", "south", cause}));
  };
  refused(cycling({"yes", "no"}), cycling({"Y", "N"}), "rename");
  refused(cycling({"yes", "no", "unknown"}), cycling({"True", "False"}), "rename");
  refused(cycling({"male", "female"}), cycling({"F"}), "rename");
  refused(cycling({"low", "medium", "high"}), cycling({"L", "H"}), "rename");
  refused(spread(50, 1), spread(50'000, 1000), "another unit");
  refused(spread(1.5, 0.01), spread(150, 1), "another unit");

  pair(spread(36, 0.04), spread(97, 0.07));
  BOOST_TEST(mentions(logged(), {"\"v\" has a mean of 36.99", "north", "south"}));
  pair(cycling({"red", "green"}), cycling({"rot", "gruen"}));
  BOOST_TEST(mentions(logged(), {"\"v\" has", "\"rot\" at south", "\"red\" at north"}));

  pair(spread(20, 1), spread(50, 0.5));
  pair(cycling({"0"}), spread(150, 3));
  pair(cycling({"Oslo"}), cycling({"Rome"}));
  pair(cycling({"A", "B"}), cycling({"A", "B", "AB"}));
  recipe.varies_by_site = {"V"};
  pair(spread(50, 1), spread(50'000, 1000));
  recipe = {.label = "y", .rename_by_column = {{"v", {{"Y", "yes"}, {"N", "no"}}}}};
  BOOST_TEST(pair(cycling({"yes", "no"}), cycling({"Y", "N"})).input().shape == (Shape{batch, 3}));
  BOOST_TEST(logged() == "");
}

BOOST_AUTO_TEST_CASE(sites_that_differ_by_degrees_agree) {
  std::map<std::string, std::string> sites;
  for (int site = 0; site < 10; ++site) {
    sites[word(site)] = table_with("v", spread(1 << site, 0.02 * (1 << site)));
  }
  BOOST_TEST(surveyed(sites).input().shape == (Shape{batch, 2}));
  BOOST_TEST(logged() == "");
}

BOOST_AUTO_TEST_CASE(a_site_refuses_data_that_no_longer_fits) {
  const Preparation towns = pair(cycling({"Oslo", "Rome"}), cycling({"Oslo", "Rome"}));
  const std::string cause = misfit(towns, cycling({"Bern", "Lima"}));
  BOOST_TEST((mentions(cause, {"column \"v\"", "all new"}) && lacks(cause, "Bern")));
  BOOST_TEST(mentions(misfit(towns, cycling({""})), {"\"v\" has no value"}));
  BOOST_TEST(misfit(towns, cycling({"Bern"})) == "");
  BOOST_TEST(misfit(towns, cycling({"Bern", "Lima", "Oslo"})) == "");
  BOOST_TEST(misfit(towns, cycling({"Bern", "Lima"}), 8) == "");

  const Preparation weights = pair(spread(50, 1), spread(60, 1));
  BOOST_TEST(mentions(misfit(weights, spread(50'000, 1000)), {"\"v\"", "another unit"}));
  BOOST_TEST(mentions(misfit(weights, spread(0.05, 0.001)), {"\"v\"", "another unit"}));
  BOOST_TEST(mentions(misfit(weights, cycling({"NA"})), {"\"v\" has no value"}));
  BOOST_TEST(misfit(weights, spread(3, 0.03)) == "");
  weights.features(table(table_with("v", spread(50'000, 1000))));
  BOOST_TEST(mentions(logged(), {"t.csv: column \"v\"", "another unit"}));
  BOOST_TEST(misfit(weights, [](int row) { return row == 0 ? "1e9" : "70"; }) == "");
}

BOOST_AUTO_TEST_CASE(a_site_that_was_surveyed_always_fits) {
  recipe.varies_by_site = {"x"};
  const std::vector<Cell> numbers{spread(-25, 1), spread(-25'000, 1000), spread(-0.025, 0.001),
                                  cycling({""}), cycling({"0"})};
  const std::vector<Cell> words{cycling({"Oslo", "Rome"}), cycling({"Bern", "Lima"}),
                                cycling({""})};
  for (const std::vector<Cell>& cells : {numbers, words}) {
    for (const Cell& large : cells) {
      for (const Cell& small : cells) {
        const Preparation preparation =
            surveyed({{"a", table_with("v", large, 600)}, {"b", table_with("v", small, 12)}});
        BOOST_TEST(misfit(preparation, large, 600) + misfit(preparation, small, 12) == "");
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_preparation_reads_only_the_columns_that_its_recipe_chooses) {
  const RawData rows = table(table_with("secret", cycling({"a", "b"})));
  const data::Fitted honest = Preparation::fit(recipe, rows).fitted();
  const auto refused = [&](const Recipe& approved, std::string_view cause) {
    return fails([&] { rows.raw().split({approved, honest.summary}, {}, data::Reader::peer); },
                 {cause, "does not choose"});
  };
  BOOST_TEST(refused({.label = "y", .ignore = {"secret"}}, "feature \"secret\""));
  BOOST_TEST(refused({.label = "y", .features = {"x"}}, "feature \"secret\""));
  BOOST_TEST(refused({.label = "secret"}, "label \"y\""));

  const data::ChosenColumns chosen = rows.raw().chosen_columns({.label = "#3"}, {0.2, 0, "X"});
  BOOST_TEST((chosen.label == Names{"y"} && chosen.features == Names{"secret"} &&
              chosen.group == Names{"x"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
