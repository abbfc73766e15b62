// Tables and texts: reading them, preparing them, and the figures of an evaluation.

#include <cmath>
#include <weft/log.hpp>
#include <weft/ops.hpp>
#include <weft/preparation.hpp>

#include "runtime/data/raw_data.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using Parts = std::initializer_list<std::string_view>;
using Names = std::vector<std::string>;

const std::string clean =
    "age,town,sick\n"
    "1.5,Oslo,no\n"
    "3.5,\"Rome, old\",yes\n"
    ",Oslo,no\n";

struct Files {
  RawData table(const std::string& bytes, const FileFormat& format = {}) const {
    return RawData::load(DataKind::table, scratch.write("t.csv", bytes), format);
  }

  Dataset prepared(const std::string& bytes, const FileFormat& format = {}) const {
    const RawData rows = table(bytes, format);
    return Preparation::fit(recipe, rows).apply(rows);
  }

  void same_as_clean(const std::string& bytes, const FileFormat& format = {}) const {
    BOOST_TEST_CONTEXT(bytes) {
      const Dataset rows = prepared(bytes, format);
      // The age, whether it is missing, and the two towns.
      BOOST_TEST(
          near(rows.features(), tensor<float>({-1, 0, 1, 0, 1, 0, 0, 1, 0, 1, 1, 0}, {3, 4})));
      BOOST_TEST(rows.labels()->values<std::int64_t>() == (std::vector<std::int64_t>{0, 1, 0}));
    }
  }

  void refused(const std::string& bytes, Parts parts, const FileFormat& format = {}) const {
    BOOST_TEST(fails([&] { prepared(bytes, format); }, parts));
  }

  Preparation pooled(const std::map<std::string, std::string>& sites) const {
    std::map<std::string, data::Summary> summaries;
    for (const auto& [site, bytes] : sites) {
      const data::Summary own = table(bytes).raw().summarize(recipe, {}, data::Reader::peer, {});
      summaries[site] = data::read_summary(data::to_json(own));
    }
    return data::pool(recipe, summaries);
  }

  Scratch scratch;
  Recipe recipe{.label = "sick"};
};

Evaluation figures(const Tensor& output, const Tensor& labels, Task task) {
  Port out{"output", output.shape()};
  Port wanted{"labels", labels.shape(), labels.dtype()};
  out.shape[0] = wanted.shape[0] = batch;
  const Plan model = trace([](const Tensor& x) { return x * 1; }, out);
  const Plan loss = trace([](const Tensor& x, const Tensor&) { return mean(x); }, out, wanted);
  return evaluate(model, loss, Dataset(output, labels), task);
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(raw_data, Files)

BOOST_AUTO_TEST_CASE(a_table_reads_alike_however_it_was_saved) {
  same_as_clean(clean);
  same_as_clean("\xEF\xBB\xBF" + clean);
  same_as_clean("age;town;sick\r\n1,5;Oslo;no\r\n3,5;Rome, old;yes\r\n;Oslo;no");
  same_as_clean("age\ttown\tsick\r1.5\tOslo\tno\r3.5\tRome, old\tyes\r\tOslo\tno\r");
  same_as_clean(
      "SICK, Town , Age\n\n no ,\"Oslo \", +1.5\n,,\nyes, \"Rome, old\" ,35e-1\nno,Oslo,NA");
  same_as_clean("Patients, 2024\nNorth,,\n\n" + clean);
  same_as_clean(",age,town,sick,\n0,1.5,Oslo,no,\n1,3.5,\"Rome,\nold\",yes,\n2,?,Oslo,no\n");
  same_as_clean("a \"title\"\n" + clean, {.skip = 1});
  same_as_clean("age:town:sick\n1.5:Oslo:no\n3.5:R\xF6m:yes\n:Oslo:no",
                {.encoding = "windows-1252", .delimiter = ':'});
  std::string wide = "\xFF\xFE";
  for (const char c : clean) wide += {c, '\0'};
  same_as_clean(wide, {.encoding = "UTF-16"});
  same_as_clean(wide);
  refused(wide.substr(2), {"line 1", "not UTF-8", "encoding"});

  recipe.label = "#3";
  same_as_clean(clean);
  same_as_clean("1,5;Oslo;no\n3,5;Rome;yes\n;Oslo;no\n");
}

BOOST_AUTO_TEST_CASE(what_is_in_doubt_is_named_with_its_line_and_column) {
  refused(clean + "4o,Oslo,no\n", {"t.csv", "line 5, column \"age\"", "\"4o\" is not a number"});
  refused(clean + "inf,Oslo,no\n", {"line 5", "not a number"});
  refused(clean + "\"1,200\",Oslo,no\n", {"line 5", "thousands"});
  refused("age,sick\n$5,no\n$6,yes\n", {"line 2", "categories"});
  refused("age;sick\n1.234;no\n2.345;yes\n", {"line 2", "set decimal"});
  BOOST_TEST(prepared("age;sick\n1.234;no\n2.345;yes\n", {.decimal = '.'}).size() == 2);
  refused(clean + "4,Oslo\n", {"line 5 has 2 cells", "3"});
  refused(clean + "4,Oslo,no,more\n", {"line 5 has 4 cells"});
  refused(clean + "4,Oslo,\n", {"line 5", "the label is missing"});
  refused(clean + "4,\"Oslo,no\n5,Oslo,no\n", {"line 5, column 2", "never closed"});
  refused(clean + "4,Os\"lo,no\n", {"line 5, column 2", "quote"});
  refused(clean + "4,OSLO,no\n", {"\"OSLO\" and \"Oslo\"", "rename"});
  refused(clean + "4,Oslo,no.\n", {"\"no\" and \"no.\"", "rename"});
  refused("age,Age,sick\n1,2,no\n3,4,yes\n", {"columns 1 and 2", "both named"});
  refused("age,ill\n1,no\n", {"no column \"sick\"", "\"ill\""});
  refused("age,2024,sick\n1,2,no\n3,4,yes\n", {"line 1", "set header"});
  refused("1,2\n3,4,no\n5,6,yes\n", {"line 1", "set skip"});
  refused("age,sick\n", {"no rows"});
  refused("age,sick\n1,no\n2,no\n", {"at least 2 classes"});
  refused(std::string(20'000, ',') + "x\n", {"over 16384 columns"});
  std::string ids = "id,sick\n";
  for (int i = 0; i < 40; ++i) ids += "p" + std::to_string(i) + (i % 2 == 0 ? ",no\n" : ",yes\n");
  refused(ids, {"\"id\"", "too many different values"});
}

BOOST_AUTO_TEST_CASE(marks_of_thousands_are_read_where_they_can_be_nothing_else) {
  const auto mean_of = [&](const std::string& a, const std::string& b,
                           const FileFormat& format = {}) {
    const RawData rows = table("x\tsick\n" + a + "\tno\n" + b + "\tyes\n", format);
    return Preparation::fit(recipe, rows).fitted().summary.features.at(0).mean;
  };
  for (const char* cell : {"1,234.5", "1.234,5", "1 234,5", "1\u00A0234,5", "1'234.5"}) {
    BOOST_TEST(mean_of(cell, "1") == 617.75, cell);
  }
  BOOST_TEST(mean_of("-1,000,000", "2 000") == -499'000);
  BOOST_TEST(mean_of("1,234", "0.5", {.decimal = '.'}) == 617.25);
  BOOST_TEST(mean_of("1.234", "0,5", {.decimal = ','}) == 617.25);

  BOOST_TEST(fails([&] { mean_of("1,234", "1,234.5"); }, {"line 2", "set decimal"}));
  BOOST_TEST(fails([&] { mean_of("1.234", "1.234.567"); }, {"line 3", "set decimal"}));
  BOOST_TEST(fails([&] { mean_of("1,234.5", "1.234,5"); }, {"line 3", "set decimal"}));
  BOOST_TEST(fails([&] { mean_of("1", "0,5", {.decimal = '.'}); }, {"line 3", "does not go with"}));
  for (const char* cell : {"1,23.5", "1234,567.5", "0,123.5", "1 2345", "1,234 567", "1 234 %"}) {
    BOOST_TEST(fails([&] { mean_of(cell, "1"); }, {"line 2", "not a number"}));
  }
}

BOOST_AUTO_TEST_CASE(points_beside_whole_numbers_may_mark_thousands) {
  const std::string bytes = "x\tsick\n941\tno\n8.927\tyes\n";
  refused(bytes, {"line 3", "set decimal"});
  const Preparation read = Preparation::fit(recipe, table(bytes, {.decimal = ','}));
  BOOST_TEST(read.fitted().summary.features.at(0).mean == 4934);
  BOOST_TEST(prepared(bytes + "0.5\tno\n").size() == 3);
  BOOST_TEST(prepared("x\tsick\n1.234\tno\n8.927\tyes\n").size() == 2);
}

BOOST_AUTO_TEST_CASE(stray_quotes_do_not_swallow_rows) {
  const std::string top = "age,town,sick\n1,Oslo,no\n";
  refused(top + "2,\",yes\n3,Rome,no\n4,\",yes\n", {"line 3, column 2", "stray quote", "line 5"});
  refused(top + "2,\",yes\n3,\",no\n", {"line 3, column 2", "stray quote"});
  refused(top + "2,Rome,\"\n3,Rome,\"\n", {"line 3, column 3", "stray quote"});
  refused(top + "\",Rome,yes\n\n\",Rome,no\n", {"line 3, column 1", "stray quote"});
  refused(top + "2,\"Old Town,yes\n3,Pipe 5\",no\n", {"line 3, column 2", "stray quote"});
  for (const char* cell : {"12 Main St, Apt 4\nSpringfield, IL", "one\ntwo\nthree\nfour\nfive\nsix",
                           "\nround it\n", "a, b\n\nc, d, e\nf"}) {
    BOOST_TEST(prepared(top + "2,\"" + cell + "\",yes\n").size() == 2, cell);
  }
}

BOOST_AUTO_TEST_CASE(binary_files_are_refused_by_their_formats_name) {
  using namespace std::string_literals;
  const std::string zip = "PK\3\4" + std::string(26, '\0');
  for (const auto& [start, name] : std::vector<std::pair<std::string, std::string>>{
           {"PAR1", "Parquet"},
           {zip + "[Content_Types].xml", "xlsx"},
           {zip + "mimetypeapplication/vnd.oasis.opendocument.spreadsheet", "ods"},
           {zip + "rows.csv", "zip archive"},
           {"\xD0\xCF\x11\xE0", "xls"},
           {"ARROW1", "Feather"},
           {"SQLite format 3", "SQLite"},
           {"\x89HDF", "HDF5"},
           {"\x80\4", "pickle"},
           {std::string(12, '\0') + "\xC2\xEA\x81\x60", "SAS"},
           {"<stata_dta>", "Stata"},
           {"$FL2", "SPSS"},
           {"\x93NUMPY", "npy"},
           {"\x28\xB5\x2F\xFD", "zstd"},
           {"BZh9", "bz2"},
           {"\xFD\x37zXZ", "xz"}}) {
    const auto file = scratch.write("rows.csv", start + "\0\1"s);
    for (const DataKind kind : {DataKind::table, DataKind::text}) {
      BOOST_TEST(fails([&] { RawData::load(kind, file); }, {"rows.csv", name}));
    }
  }
  refused("%PDF-1.4\n1 0 obj\n", {"PDF"});
  BOOST_TEST(prepared("PAR1,sick\n1,no\n2,yes\n").size() == 2);
}

BOOST_AUTO_TEST_CASE(quantities_with_letters_are_not_taken_for_categories) {
  const auto column = [](const Names& cells) {
    std::string bytes = "v,sick\n";
    for (const std::string& cell : cells) bytes += cell + ",no\n" + cell + ",yes\n";
    return bytes;
  };
  refused(column({"62 kg", "65 kg", "70.5 kg"}), {"\"v\" holds numbers with a unit", "line 2"});
  refused(column({"5mg", "10mg", "none", "20mg"}), {"with a unit"});
  refused(column({"CHF 12", "CHF 15", "CHF 29"}), {"prices"});
  refused(column({"Jan 3 2024", "Mar 2 2024", "3-Sep-24"}), {"dates"});
  refused(column({"10:00 AM", "10:30 AM", "1:15 PM"}), {"dates"});
  for (const Names& cells : {Names{"type 1", "type 2", "type 3"},
                             {"1st", "2nd", "3rd", "4th", "5th"},
                             {"1a", "2a", "3a"},
                             {"1 low", "2 middle", "3 high"},
                             {"Jan", "Feb", "Mar"},
                             {"0-9 years", "10-19 years", "20-29 years"}}) {
    BOOST_TEST(prepared(column(cells)).features().size(1) == cells.size(), cells[0]);
  }
  recipe.categories = {"v"};
  BOOST_TEST(prepared(column({"5 mg", "10 mg", "20 mg"})).features().size(1) == 3);
}

BOOST_AUTO_TEST_CASE(a_rename_changes_numbers_only_in_the_column_that_it_names) {
  const RawData rows = table("kids,sick\n1,1\n2,2.0\n");
  recipe.rename = {{"2", "0"}};
  BOOST_TEST(fails([&] { Preparation::fit(recipe, rows); }, {"would change column \"kids\""}));
  for (const char* column : {"Sick", "2", "#2"}) {
    recipe = {.label = "sick", .rename_by_column = {{column, {{"2", "0"}}}}};
    const Preparation fitted =
        data::read_preparation(data::to_json(Preparation::fit(recipe, rows)));
    BOOST_TEST(fitted.fitted().summary.features.at(0).mean == 1.5);
    BOOST_TEST(fitted.classes() == (Names{"0", "1"}));
    BOOST_TEST(fitted.apply(rows).labels()->values<std::int64_t>() ==
               (std::vector<std::int64_t>{1, 0}));
  }
  recipe.rename_by_column = {{"ill", {{"2", "0"}}}};
  BOOST_TEST(fails([&] { Preparation::fit(recipe, rows); }, {"no column \"ill\""}));

  // As Weft 0.1 wrote it.
  const Preparation old = data::read_preparation(R"({"weft_preparation": 1,
      "recipe": {"kind": "table", "task": "classes", "label": "sick", "features": [], "ignore": [],
                 "categories": [], "missing": [], "rename": {"2": "0"}},
      "summary": {"features": [{"name": "kids", "count": 2, "mean": 0.5, "deviation": 0.5, "gaps": false}],
                  "label": {"name": "sick", "categories": ["0", "1"]}, "positions": 0}})");
  BOOST_TEST(old.features(rows).values<float>() == (std::vector<float>{1, -1}));
}

BOOST_AUTO_TEST_CASE(the_positive_class_is_named_or_plain) {
  recipe.task = Task::binary;
  const auto fit = [&](const std::string& a, const std::string& b) {
    return Preparation::fit(recipe, table("x,sick\n1," + a + "\n2," + b + "\n"));
  };
  BOOST_TEST(fit("cancer", "healthy").positive_class() == "");
  BOOST_TEST(fit("1", "2").positive_class() == "");
  BOOST_TEST(fit("1.0", "0.0").positive_class() == "1");
  BOOST_TEST(fit("Yes", "no").positive_class() == "Yes");
  BOOST_TEST(fit("TRUE", "FALSE").positive_class() == "TRUE");
  recipe.positive = "Cancer";
  BOOST_TEST(fit("cancer", "healthy").classes() == (Names{"healthy", "cancer"}));
  BOOST_TEST(fit("cancer", "benign").positive_class() == "cancer");
  BOOST_TEST(fails([&] { fit("a", "b"); }, {"positive is \"Cancer\"", "\"a\", \"b\""}));
}

BOOST_AUTO_TEST_CASE(many_categories_are_encoded_a_batch_at_a_time) {
  std::string bytes = "zip,x,sick\n";
  for (int row = 0; row < 3000; ++row) {
    bytes += "z" + std::to_string(1000 + row % 1000) + (row % 2 == 0 ? ",-1,no\n" : ",1,yes\n");
  }
  const RawData raw = table(bytes);
  const RowSource rows = Preparation::fit(recipe, raw).source(raw);
  BOOST_TEST(rows.stored().size() == 0);
  const Dataset some = rows.take({2999, 4});
  std::vector<float> expected(2 * 1001);
  expected[0] = expected[1 + 999] = expected[1001 + 1 + 4] = 1;
  expected[1001] = -1;
  BOOST_TEST(near(some.features(), tensor(expected, {2, 1001})));
  BOOST_TEST(some.labels()->values<std::int64_t>() == (std::vector<std::int64_t>{1, 0}));
}

BOOST_AUTO_TEST_CASE(a_share_that_is_loaded_alone_is_that_of_the_whole) {
  // Several blocks, whose ends cut through characters, line ends and quoted cells.
  std::string bytes = "Title\r\nx,town,sick\r\n";
  for (int row = 0; row < 24'000; ++row) {
    bytes += std::to_string(row) + (row % 3 == 0
                                        ? ",\"\u6771\r\n\u4EAC\",no\r\n"
                                        : ",\u00C5\u00C5\u00C5\u00C5\u00C5\u00C5\u00C5,yes\r\n");
  }
  const auto file = scratch.write("t.csv", bytes);
  for (const Recipe& own : {recipe, Recipe{.kind = DataKind::text}}) {
    const RawData whole = RawData::load(own.kind, file);
    const Preparation preparation = Preparation::fit(own, whole);
    const Shard shard{2, 7, Partition::iid, 3};
    BOOST_TEST(near(preparation.features(RawData::load_share(own.kind, file, {}, shard)),
                    preparation.features(whole.share(shard))));
    if (own.kind == DataKind::text) continue;
    BOOST_TEST(whole.size() == 24'000);
    BOOST_TEST(preparation.input().shape == (Shape{batch, 3}));
    BOOST_TEST((RawData::load_keys(own.kind, file, {}, "Town") == whole.keys("town")));
  }
}

BOOST_AUTO_TEST_CASE(accents_and_letter_case_are_matched_in_every_script) {
  recipe.label = "\u0438\u0442\u043E\u0433";
  recipe.rename = {{"s\u00ED", "yes"}};
  const std::string north = "caf\u00E9,\u0418\u0442\u043E\u0433\nK\u00F6ln,no\n";
  const std::string south = "CAFE\u0301,\u0418\u0422\u041E\u0413\nKo\u0308ln,si\u0301\n";
  const Preparation preparation = pooled({{"north", north}, {"south", south}});
  BOOST_TEST(preparation.classes() == (Names{"no", "yes"}));
  BOOST_TEST(near(preparation.features(table(south)), ones({1, 1})));
  refused(north + "K\u00D6LN,yes\n", {"has both", "rename"});
}

BOOST_AUTO_TEST_CASE(a_recipe_chooses_and_reads_the_columns) {
  recipe.features = {"Zip", "#1"};
  recipe.categories = {"zip"};
  recipe.missing = {"-999"};
  recipe.rename = {{"Y", "yes"}};
  const Dataset rows = prepared("age,id,zip,sick\n2,a,10,no\n4,b,9.0,Y\n-999,c,9,yes\n");
  BOOST_TEST(near(rows.features(), tensor<float>({0, 1, -1, 0, 1, 0, 1, 0, 1, 0, 0, 1}, {3, 4})));
  BOOST_TEST(rows.labels()->values<std::int64_t>() == (std::vector<std::int64_t>{0, 1, 1}));
}

BOOST_AUTO_TEST_CASE(pooled_statistics_are_those_of_all_the_rows) {
  const Preparation preparation =
      pooled({{"north", "age,town,sick\n1000000001,Oslo,no\n1000000003,Oslo,no\n"},
              {"south", "sick,Town,AGE\nyes,Rome,1000000008\nno,Bern,\n"},
              {"west", "age,town,sick\n,,maybe\n"}});
  BOOST_TEST(preparation.classes() == (Names{"maybe", "no", "yes"}));
  const data::Summary& summary = preparation.fitted().summary;
  BOOST_TEST(summary.features[0].mean == 1000000004);
  BOOST_TEST(std::abs(summary.features[0].deviation - std::sqrt(26.0 / 3)) < 1e-9);
  BOOST_TEST(summary.features[1].categories == (Names{"Bern", "Oslo", "Rome"}));
  BOOST_TEST(preparation.input().shape == (Shape{batch, 5}));

  const std::string usual = "age,sick\n1,no\n2,yes\n";
  BOOST_TEST(fails([&] { pooled({{"a", "years,sick\n1,no\n"}, {"b", usual}, {"c", usual}}); },
                   {"those of b: a has \"years\" and lacks \"age\""}));
  BOOST_TEST(fails([&] { pooled({{"a", usual}, {"b", "age,sick\nold,no\n"}}); },
                   {"\"age\" holds words at \"b\", but numbers at \"a\""}));
  // A peer learns neither the path nor the cell.
  BOOST_TEST(fails([&] { pooled({{"a", usual + "secret,no\n"}}); },
                   {"line 4, column \"age\": the cell is not a number"}));
}

BOOST_AUTO_TEST_CASE(a_saved_preparation_serves_new_rows) {
  Preparation::fit(recipe, table(clean)).save(scratch / "p.json");
  const Preparation loaded = Preparation::load(scratch / "p.json");
  std::string logged;
  const LogHandler before =
      set_log_handler([&](LogLevel, std::string_view line) { logged += line; });
  const Tensor features = loaded.features(table("note,town,age\nx,oslo,4.5\ny,Bern,2.5\n"));
  set_log_handler(before);
  BOOST_TEST(near(features, tensor<float>({2, 0, 1, 0, 0, 0, 0, 0}, {2, 4})));
  BOOST_TEST(mentions(logged, {"line 3", "\"Bern\" was not seen"}));
  BOOST_TEST(fails([&] { loaded.apply(table("age,town,sick\n1,Oslo,no.\n")); },
                   {"\"no.\" is none of the classes \"no\", \"yes\""}));

  const std::string saved = scratch.read("p.json");
  const auto load_with = [&](const std::string& from, const std::string& to) {
    std::string text = saved;
    Preparation::load(scratch.write("q.json", text.replace(text.find(from), from.size(), to)));
  };
  BOOST_TEST(fails([&] { load_with("preparation\": 1", "preparation\": 5"); },
                   {"version 5", "version 1 to 4"}));
  BOOST_TEST(fails([&] { load_with("\"deviation\": ", "\"deviation\": -"); }, {"deviation is -1"}));
  BOOST_TEST(fails([&] { load_with("\"yes\"", "\"no\""); }, {"all different"}));
  BOOST_TEST(fails([&] { load_with("\"yes\"", std::string(100'000, '[')); }, {"nests"}));
  for (std::size_t size = 1; size + 1 < saved.size(); size += 7) {
    BOOST_TEST(fails([&] { data::read_preparation(saved.substr(0, size)); }, {"unsound"}));
  }
}

BOOST_AUTO_TEST_CASE(without_a_header_no_column_may_shift) {
  recipe.label = "#1";
  const Preparation first = Preparation::fit(recipe, table("no,1,5\nyes,3,7\n"));
  BOOST_TEST(fails([&] { first.features(table("1,5\n")); }, {"2 columns", "had 3"}));
  recipe.label = "#3";
  const Preparation last = Preparation::fit(recipe, table("1,5,no\n3,7,yes\n"));
  BOOST_TEST(near(last.features(table("1,7\n")), tensor<float>({-1, 1}, {1, 2})));
}

BOOST_AUTO_TEST_CASE(predictions_have_the_inputs_row_numbers_and_need_its_columns) {
  recipe.task = Task::regression;
  const Preparation fitted = Preparation::fit(recipe, table("a,b,sick\n1,1,-1\n2,3,1\n"));
  fitted.save_predictions(scratch / "p.csv", tensor<float>({7, 8, 9}, {3, 1}),
                          table("Title\na,b,c\n1,1,\"two\nlines\"\n,,\n2,2,c\n\n3,3,c\n"));
  BOOST_TEST(scratch.read("p.csv") == "row,prediction\n1,7\n3,8\n5,9\n");
  BOOST_TEST(fails([&] { fitted.features(table("a,b\n,1\nNA,2\n")); }, {"\"a\" has no value"}));
  BOOST_TEST(fitted.features(table("a,b\n,1\n1,2\n")).size(0) == 2);
}

BOOST_AUTO_TEST_CASE(predictions_stay_text_in_a_spreadsheet) {
  const Preparation classes =
      Preparation::fit(recipe, table("x,sick\n1,=A1\n2,-1\n3,007\n4,\"a\"\"b\"\n"));
  classes.save_predictions(
      scratch / "p.csv",
      tensor<float>({99, 0, 0, 0, 0, 99, 0, 0, 0, 0, 99, 0, 0, 0, 0, 99}, {4, 4}));
  BOOST_TEST(scratch.read("p.csv") == R"csv(row,prediction,"p(-1)","p(007)","p(=A1)","p(a""b)"
1,-1,1.000000,0.000000,0.000000,0.000000
2,"'007",0.000000,1.000000,0.000000,0.000000
3,"'=A1",0.000000,0.000000,1.000000,0.000000
4,"a""b",0.000000,0.000000,0.000000,1.000000
)csv");

  recipe.task = Task::binary;
  Preparation::fit(recipe, table(clean))
      .save_predictions(scratch / "p.tsv", tensor<float>({std::log(3.0F)}, {1, 1}));
  BOOST_TEST(mentions(scratch.read("p.tsv"), {"\n1\t\"yes\"\t0.250000\t0.750000\n"}));
  recipe.task = Task::regression;
  Preparation::fit(recipe, table("x,sick\n1,100\n2,300\n"))
      .save_predictions(scratch / "p.csv", tensor<float>({-1, 0.5}, {2, 1}));
  BOOST_TEST(scratch.read("p.csv") == "row,prediction\n1,100\n2,250\n");
}

BOOST_AUTO_TEST_CASE(held_out_rows_keep_groups_whole_and_stay_out_of_the_statistics) {
  std::string bytes = "patient,x,sick\n";
  for (int i = 0; i < 200; ++i) {
    bytes +=
        "p" + std::to_string(i % 50) + "," + std::to_string(i) + (i % 2 == 0 ? ",no\n" : ",yes\n");
  }
  const RawData rows = table(bytes);
  const Holdout holdout{0.3, 5, "patient"};
  const std::vector<bool> held = data::held_out(holdout, rows.raw(), recipe, data::Reader::owner);
  double sum = 0;
  double count = 0;
  for (std::size_t row = 0; row < held.size(); ++row) {
    BOOST_TEST(held[row] == held[row % 50]);
    if (held[row]) continue;
    sum += static_cast<double>(row);
    ++count;
  }
  BOOST_TEST((count > 100 && count < 180));
  const Preparation preparation = Preparation::fit(recipe, rows, holdout);
  BOOST_TEST(std::abs(preparation.fitted().summary.features.at(0).mean - sum / count) < 1e-9);

  const data::Split parts = data::split(Dataset(arange(10)), {0.3, 5, "", true});
  BOOST_TEST(parts.held->size() == 3);
  std::vector<float> all =
      cat({parts.training.all().features(), parts.held->all().features()}).values<float>();
  std::ranges::sort(all);
  BOOST_TEST(all == arange(10).values<float>());
}

BOOST_AUTO_TEST_CASE(a_text_becomes_rows_of_characters) {
  const RawData text = RawData::load(DataKind::text, scratch.write("a.txt",
                                                                   "ab\r\n\xC3\xA9"
                                                                   "bab"));
  BOOST_TEST(text.size() == 7);
  const Preparation preparation = Preparation::fit({.kind = DataKind::text, .context = 3}, text);
  BOOST_TEST(preparation.classes() == (Names{"\n", "a", "b", "\xC3\xA9"}));
  const Dataset rows = preparation.apply(text);
  BOOST_TEST(near(rows.features(), tensor<std::int64_t>({1, 2, 0, 3, 2, 1}, {2, 3})));
  BOOST_TEST(near(*rows.labels(), tensor<std::int64_t>({2, 0, 3, 2, 1, 2}, {2, 3})));
  BOOST_TEST(
      near(preparation.features(text.share({1, 2})), tensor<std::int64_t>({2, 1, 2}, {1, 3})));
  const RawData other = RawData::load(DataKind::text, scratch.write("b.txt", "a\nz"));
  BOOST_TEST(fails([&] { preparation.apply(other); }, {"line 2", "\"z\" is not in the model's"}));
  BOOST_TEST(fails([&] { preparation.apply(table(clean)); }, {"a table, where a text is needed"}));
}

BOOST_AUTO_TEST_CASE(each_task_has_its_figures) {
  // Of the six pairs of a positive and a negative row, four are in order and one is tied.
  const Tensor logits = tensor<float>({-2, 1, 1, 3, -1}, {5, 1});
  const Tensor labels = tensor<std::int64_t>({0, 0, 1, 1, 1});
  const Evaluation binary = figures(logits, labels.to(DType::float32), Task::binary);
  const Evaluation classes = figures(cat({zeros_like(logits), logits}, 1), labels, Task::classes);
  for (const Evaluation& result : {binary, classes}) {
    BOOST_TEST(result.auc.value() == 4.5 / 6);
    BOOST_TEST(result.accuracy.value() == 0.6);
  }
  BOOST_TEST(!figures(logits, ones({5}), Task::binary).auc);

  const Evaluation errors = figures(tensor<float>({1, 9}), tensor<float>({2, 2}), Task::regression);
  BOOST_TEST(errors.rmse.value() == 5);
  BOOST_TEST(errors.mae.value() == 4);
  BOOST_TEST(!errors.accuracy);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
