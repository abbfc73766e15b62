// A row's side of the holdout follows from the row alone.

#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <weft/ops.hpp>

#include "tests/runtime/tables.hpp"

namespace weft::test {
namespace {

using Rows = std::vector<int>;

Rows all_rows(int count) {
  Rows rows(static_cast<std::size_t>(count));
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

/// Some of the rows 0 to 299, in a random order.
Rows some_rows(std::mt19937& random) {
  Rows rows = all_rows(300);
  std::ranges::shuffle(rows, random);
  rows.resize(50 + random() % 250);
  return rows;
}

std::string file_of(const Rows& rows) {
  std::string text = "id,x,town,y\n";
  int id = 0;
  for (const int row : rows) {
    text += fmt::format("{},{},{},{}\n", id++, row, row % 3 == 0 ? "Rome" : "Oslo", row % 2);
  }
  return text;
}

struct Holdouts : SiteTables {
  Holdouts() { holdout = {0.3, 7}; }

  std::vector<bool> held(const std::string& bytes) const {
    return data::held_out(holdout, table(bytes).raw(), recipe, data::Reader::owner);
  }

  data::Split split(const Preparation& preparation, const RawData& rows) const {
    return rows.raw().split(preparation.fitted(), holdout, data::Reader::owner);
  }

  /// Checks that whichever rows there are, in whatever order, the same ones are held out.
  void check_stable(const std::function<std::set<int>(const Rows&)>& held_among) const {
    const std::set<int> reference = held_among(all_rows(300));
    BOOST_TEST((reference.size() > 60 && reference.size() < 120), reference.size());
    std::mt19937 random(1);
    for (int trial = 0; trial < 5; ++trial) {
      const Rows rows = some_rows(random);
      std::set<int> expected;
      for (const int row : rows) {
        if (reference.contains(row)) expected.insert(row);
      }
      BOOST_TEST(held_among(rows) == expected, "trial " << trial);
    }
  }
};

Dataset arrays_of(const Rows& rows) {
  return Dataset(tensor(std::vector<float>(rows.begin(), rows.end())), zeros({rows.size()}));
}

std::set<int> held_values(const data::Split& parts) {
  const std::vector<float> values = parts.held->all().features().values<float>();
  return {values.begin(), values.end()};
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(holdouts, Holdouts)

BOOST_AUTO_TEST_CASE(a_tables_row_keeps_its_side_when_rows_come_go_and_move) {
  check_stable([&](const Rows& rows) {
    const std::vector<bool> sides = held(file_of(rows));
    std::set<int> found;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (sides[i]) found.insert(rows[i]);
    }
    return found;
  });
}

BOOST_AUTO_TEST_CASE(so_do_the_rows_of_arrays_and_of_a_callback) {
  check_stable(
      [&](const Rows& rows) { return held_values(data::split(arrays_of(rows), holdout)); });
  check_stable([&](const Rows& rows) {
    const Dataset all = arrays_of(rows);
    const RowSource made(all.size(),
                         [&](const auto& numbers, auto) { return all.select(numbers); });
    return held_values(data::split(made, holdout));
  });
}

BOOST_AUTO_TEST_CASE(so_do_a_texts_lines) {
  const auto text_of = [&](const Rows& rows) {
    std::string text;
    for (const int row : rows) text += fmt::format("{:03}\n", row);
    return RawData::load(DataKind::text, scratch.write("t.txt", text));
  };
  const Preparation preparation =
      Preparation::fit({.kind = DataKind::text, .context = 1}, text_of(all_rows(300)));
  check_stable([&](const Rows& rows) {
    // The last line end is only a label.
    const auto numbers = split(preparation, text_of(rows)).held->all().features();
    std::string text;
    for (const auto number : numbers.values<std::int64_t>()) text += preparation.classes()[number];
    std::set<int> found;
    for (std::size_t at = 0; at < text.size(); at += 4) found.insert(std::stoi(text.substr(at, 3)));
    return found;
  });
}

BOOST_AUTO_TEST_CASE(a_text_of_one_line_keeps_its_sides_away_from_an_edit) {
  std::mt19937 random(2);
  std::string text;
  for (int i = 0; i < 20'000; ++i) text += static_cast<char>('a' + random() % 26);
  const auto load = [&](const std::string& bytes) {
    return RawData::load(DataKind::text, scratch.write("t.txt", bytes));
  };
  const Preparation preparation =
      Preparation::fit({.kind = DataKind::text, .context = 1}, load(text));
  const auto last_held = [&](const std::string& bytes) {
    const auto all = split(preparation, load(bytes)).held->all().features().values<std::int64_t>();
    BOOST_TEST_REQUIRE((all.size() > 5500 && all.size() < 6500));
    return std::vector(all.end() - 5500, all.end());
  };
  BOOST_TEST(last_held(text) == last_held(text.substr(3)));
}

BOOST_AUTO_TEST_CASE(saving_a_table_again_or_correcting_a_label_moves_no_row) {
  std::string plain = "x,z,flag,y\n";
  std::string saved = ";Y;FLAG;Unnamed: 0;Z;X\r\n";
  for (int row = 0; row < 100; ++row) {
    const bool gap = row % 7 == 0;
    plain += fmt::format("{},{},True,{}\n", row, gap ? "NA" : "0.30000000000000004", row % 2);
    saved +=
        fmt::format("{0};{1};TRUE;{0};{2};{3},0\r\n", 500 - row, row % 3, gap ? "" : "0,3", row);
  }
  BOOST_TEST(held(plain) == held(saved));
}

BOOST_AUTO_TEST_CASE(a_column_that_came_after_the_survey_moves_no_row) {
  const RawData before = table(table_with("v", spread(0, 1)));
  const Preparation preparation = Preparation::fit(recipe, before, holdout);
  const RawData after =
      table(table_with("v,note", [](int row) { return spread(0, 1)(row) + ",new"; }));
  BOOST_TEST(near(split(preparation, before).held->all().features(),
                  split(preparation, after).held->all().features()));
}

BOOST_AUTO_TEST_CASE(duplicates_stay_together_and_common_combinations_are_shared_out) {
  const Rows once = all_rows(100);
  Rows thrice;
  for (int i = 0; i < 3; ++i) thrice.insert(thrice.end(), once.begin(), once.end());
  const std::vector<bool> sides = held(file_of(thrice));
  for (std::size_t row = 0; row < sides.size(); ++row) BOOST_TEST(sides[row] == sides[row % 100]);

  // Four different rows, 500 times each.
  Rows few;
  for (int row = 0; row < 2000; ++row) few.push_back(row % 4);
  const std::vector<bool> common = held(file_of(few));
  for (std::size_t kind = 0; kind < 4; ++kind) {
    int count = 0;
    for (std::size_t row = kind; row < common.size(); row += 4) count += common[row] ? 1 : 0;
    BOOST_TEST((count > 110 && count < 190), count);
  }
}

BOOST_AUTO_TEST_CASE(a_share_far_from_the_one_asked_for_is_reported) {
  // All rows have the same features, and each label comes 10 times.
  std::string bytes = "x,y\n";
  for (int row = 0; row < 200; ++row) bytes += fmt::format("a,{}\n", row % 20);
  const Preparation preparation = surveyed({{"north", bytes}});
  BOOST_TEST(mentions(logged(), {"held out at north is far from the one asked for"}));
  split(preparation, table(bytes));
  BOOST_TEST(mentions(logged(), {"is far from the one asked for"}));
}

BOOST_AUTO_TEST_CASE(the_digest_changes_with_the_rows_and_not_with_their_order) {
  Rows rows = all_rows(40);
  const Preparation preparation = Preparation::fit(recipe, table(file_of(rows)), holdout);
  const auto digests = [&](const Rows& own) {
    return std::pair(split(preparation, table(file_of(own))).digest,
                     data::split(arrays_of(own), holdout).digest);
  };
  const auto first = digests(rows);
  std::ranges::reverse(rows);
  BOOST_TEST((digests(rows) == first));
  rows.pop_back();
  BOOST_TEST((digests(rows).first != first.first && digests(rows).second != first.second));

  std::string relabelled = file_of(all_rows(40));
  relabelled[relabelled.size() - 2] = '0';
  BOOST_TEST(split(preparation, table(relabelled)).digest != first.first);
}

BOOST_AUTO_TEST_CASE(each_side_knows_its_groups) {
  holdout.group = "patient";
  const RawData rows =
      table(table_with("patient", [](int row) { return std::to_string(row / 3); }));
  const data::Split parts = split(Preparation::fit(recipe, rows, holdout), rows);
  const std::set training(parts.training_groups.begin(), parts.training_groups.end());
  const std::set kept_out(parts.held_groups.begin(), parts.held_groups.end());
  BOOST_TEST(3 * std::ssize(training) == parts.training.size());
  BOOST_TEST(3 * std::ssize(kept_out) == parts.held->size());
  BOOST_TEST(training.size() + kept_out.size() == 20U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
