// Jobs on tables and texts, evaluation at the sites and weft init, through the real program.

#include <fmt/core.h>

#include <cmath>
#include <deque>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

const std::string table_simulate = "[simulate]\nsites = 2\ntable = \"rows.csv\"\n";
const std::string table_job = R"([data]
label = "sick"
ignore = ["patient", "cost"]
[model]
layers = [{ type = "linear", out = 2 }]
[train]
dataset = "rows"
loss = "cross_entropy"
optimizer = { type = "adam", lr = 0.1 }
batch = 8
epochs = 3
[evaluate]
table = "rows.csv"
holdout = 0.25
[federation]
rounds = 3
)" + table_simulate;

/// Those over 1050 days old are sick, and the cost is 100 a day, or 2000 more in Rome.
std::string patients(int first, int count, std::string_view only_town = {}) {
  std::string text = "patient,days,town,cost,sick\n";
  for (int i = first; i < first + count; ++i) {
    const int days = 1000 + i * 37 % 100;
    const std::string_view town = !only_town.empty() ? only_town : i % 3 == 0 ? "Rome" : "Oslo";
    text += fmt::format("p{},{},{},{},{}\n", i / 2, days, town,
                        100 * days + (town == "Rome" ? 2000 : 0), days > 1050 ? "yes" : "no");
  }
  return text;
}

struct Tables : Workspace {
  Tables() { scratch.write("rows.csv", patients(0, 160)); }

  Outcome train_text(const std::string& job, const std::string& out = "run") const {
    return run_weft({"train", scratch.write("job.toml", job), "--out", path(out), "--overwrite"});
  }

  std::string trained(const std::string& job, const std::string& out = "run") const {
    const Outcome outcome = train_text(job, out);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return outcome.out;
  }

  void refused(const Edits& edits, std::initializer_list<std::string_view> parts) const {
    const Outcome outcome = train_text(edited(table_job, edits));
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, parts));
  }

  std::string predicted(const std::string& rows) const {
    const Outcome outcome = run_weft(
        {"predict", path("run"), scratch.write("new.csv", rows), "--out", path("out.csv")});
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return scratch.read("out.csv");
  }

  /// Starts a node that publishes `rows`, and gives its address in quotes.
  std::string site(const std::string& name, const std::string& rows) {
    scratch.write(name + ".csv", rows);
    const auto config = scratch.write(
        name + ".toml", "[datasets.rows]\ntrust = [\"home\"]\ntable = \"" + name + ".csv\"");
    nodes.emplace_back(
        weft_command({"node", "--name", name, "--listen", "127.0.0.1:0", "--config", config}));
    return '"' + nodes.back().wait_for_line("listening on ") + '"';
  }

  std::deque<Process> nodes;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(raw_data, Tables)

BOOST_AUTO_TEST_CASE(a_table_goes_from_a_job_file_to_predictions) {
  BOOST_TEST(mentions(trained(table_job), {"3 inputs", "2 classes: \"no\", \"yes\"",
                                           "holdout_mean_site_auc", "site-1", "27 rows held out"}));
  const auto last = metrics().back();
  BOOST_TEST(last.at("samples") == 3 * (160 - 29 - 27));
  BOOST_TEST(last.at("holdout_sites") == 2);
  BOOST_TEST(last.at("holdout_accuracy") > 0.85);
  BOOST_TEST(last.at("test_auc") > 0.97);
  BOOST_TEST(mentions(predicted("Town;Days\r\nRome;1001,5\r\nOslo;1099\r\n"),
                      {"row,prediction,\"p(no)\",\"p(yes)\"\n1,\"no\",", "\n2,\"yes\","}));

  trained(edited(table_job, {{"sites = 2", "sites = 2\nin_process = true"}}), "inside");
  for (const std::string name : {"/model.safetensors", "/preparation.json"}) {
    BOOST_TEST((scratch.read("inside" + name) == scratch.read("run" + name)));
  }
  // A run on arrays leaves no preparation behind for predict to find.
  BOOST_TEST(train({}, "run", {"--overwrite"}).status == 0);
  BOOST_TEST(!std::filesystem::exists(path("run/preparation.json")));
  const auto predict = [&](const std::string& input) {
    return run_weft({"predict", path("run"), path(input), "--out", path("y.csv")}).err;
  };
  BOOST_TEST(mentions(predict("rows.csv"), {"has no preparation"}));
  BOOST_TEST(mentions(predict("x.npy"), {"must end in .npy"}));
}

BOOST_AUTO_TEST_CASE(a_regression_reports_and_predicts_in_the_labels_unit) {
  trained(edited(table_job, {{"\"cost\"]", "\"sick\"]"},
                             {"label = \"sick\"", "label = 4"},
                             {"out = 2", "out = 1"},
                             {"cross_entropy", "mse"},
                             {"holdout = 0.25", "holdout = 0.25\ngroup = \"patient\""}}));
  const auto last = metrics().back();
  // The loss is of standardised costs, whose deviation is about 3000.
  for (const std::string part : {"test_", "holdout_"}) {
    const double scale = last.at(part + "rmse") / std::sqrt(last.at(part + "loss"));
    BOOST_TEST((scale > 2700 && scale < 3300), scale);
    BOOST_TEST(last.at(part + "mae") < 300);
  }
  const std::string out = predicted("days,town\n1050,Rome\n");
  BOOST_TEST(std::abs(std::stod(out.substr(out.rfind(',') + 1)) - 107'000) < 500);
}

BOOST_AUTO_TEST_CASE(a_binary_task_takes_one_logit) {
  trained(edited(table_job, {{"out = 2", "out = 1"}, {"cross_entropy", "bce_with_logits"}}));
  BOOST_TEST(metrics().back().at("test_accuracy") > 0.85);
  BOOST_TEST(metrics().back().at("holdout_mean_site_auc") > 0.95);
  BOOST_TEST(mentions(predicted("days,town\n1099,Oslo\n"), {"\n1,\"yes\","}));
}

BOOST_AUTO_TEST_CASE(pos_weight_favours_the_class_that_is_named) {
  const Edits binary{{"out = 2", "out = 1"},
                     {"\"cross_entropy\"", "\"bce_with_logits\"\npos_weight = 50"},
                     {"[model]", "rename.sick = { yes = \"cancer\", no = \"healthy\" }\n[model]"}};
  refused(binary, {"train.pos_weight", "positive = \"cancer\""});
  const std::string job =
      edited(edited(table_job, binary), {{"[model]", "positive = \"cancer\"\n[model]"}});
  BOOST_TEST(mentions(trained(job), {"the positive class is \"cancer\""}));
  // Just on the healthy side of the boundary.
  BOOST_TEST(mentions(predicted("days,town\n1047,Oslo\n"), {"\n1,\"cancer\","}));
}

BOOST_AUTO_TEST_CASE(predict_numbers_the_inputs_rows_and_refuses_an_empty_column) {
  trained(table_job);
  BOOST_TEST(mentions(predicted("days,town\n1001,Oslo\n,\n1099,Oslo\n"), {"\n3,\"yes\","}));
  const auto empty = scratch.write("empty.csv", "days,town\n,Oslo\n,Rome\n");
  BOOST_TEST(mentions(run_weft({"predict", path("run"), empty, "--out", path("y.csv")}).err,
                      {"\"days\" has no value"}));
}

BOOST_AUTO_TEST_CASE(a_real_site_keeps_names_and_rare_values_to_itself) {
  const std::string sites = site("north", patients(0, 80)) + ", " +
                            site("tiny", "patient,days,town,cost,sick\nAda,1077,Zermatt,1,yes\n");
  const Outcome outcome = train_text(
      edited(table_job, {{table_simulate, "sites = [" + sites + "]\n"}, {"\"patient\", ", ""}}));
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(mentions(outcome.err, {"\"patient\" looks like names or ids", "\"tiny\" withheld"}));
  const std::string all = scratch.read("run/preparation.json") + outcome.out + outcome.err;
  for (const char* value : {"Ada", "Zermatt", "\"p1\""}) {
    BOOST_TEST(all.find(value) == std::string::npos, value);
  }
}

BOOST_AUTO_TEST_CASE(a_resumed_run_refuses_a_column_in_another_unit) {
  trained(table_job);
  std::string hours = "patient,days,town,cost,sick\n";
  for (int i = 0; i < 160; ++i) {
    hours += fmt::format("p{},{},Oslo,1,{}\n", i, 24 * (1000 + i), i > 50 ? "yes" : "no");
  }
  scratch.write("rows.csv", hours);
  const auto job = scratch.write("job.toml", edited(table_job, {{"rounds = 3", "rounds = 4"}}));
  const Outcome outcome = run_weft({"train", job, "--out", path("run"), "--resume"});
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(mentions(outcome.err, {"site-0", "column \"days\"", "another unit"}));
}

BOOST_AUTO_TEST_CASE(a_character_model_learns_a_text_whose_halves_differ) {
  std::string text;
  for (int i = 0; i < 400; ++i) text += i < 200 ? "abc" : "xyz";
  const Outcome job = run_weft({"init", scratch.write("song.TXT", text)});
  BOOST_TEST(
      mentions(trained(edited(job.out, {{"context = 64", "context = 4"}})), {"a vocabulary of 6"}));
  BOOST_TEST(metrics().back().at("holdout_accuracy") > 0.95);

  const auto predict = [&](const std::string& input, const std::string& out) {
    return run_weft({"predict", path("run"), scratch.write("new.txt", input), "--out", path(out)});
  };
  BOOST_TEST(mentions(predict("abcabcab", "y.npy").out, {"[2, 4, 6]"}));
  BOOST_TEST(mentions(predict("abc", "y.npy").err, {"shorter than one row of 4"}));
  BOOST_TEST(mentions(predict("abca", "y.csv").err, {"must end in .npy"}));
}

BOOST_AUTO_TEST_CASE(the_best_rounds_model_is_kept) {
  // The test rows contradict the training rows, so each round is worse than the one before.
  scratch.write("contrary.csv", "days,town,sick\n1000,Oslo,yes\n1099,Oslo,no\n");
  const std::string job = edited(table_job, {{"\"rows.csv\"\nholdout = 0.25", "\"contrary.csv\""}});
  BOOST_TEST(mentions(trained(job), {"round 1 had the least loss"}));
  BOOST_TEST(metrics().back().at("best_round") == 1);
  trained(edited(job, {{"rounds = 3", "rounds = 1"}}), "short");
  BOOST_TEST((scratch.read("run/best.safetensors") == scratch.read("short/model.safetensors")));
  BOOST_TEST((scratch.read("run/best.plan") == scratch.read("short/model.plan")));
}

BOOST_AUTO_TEST_CASE(real_sites_agree_on_categories_or_are_named) {
  const std::string both =
      site("north", patients(0, 80, "Oslo")) + ", " + site("south", patients(80, 80, "Rome"));
  const auto over = [&](const std::string& sites) {
    return Edits{{table_simulate, "sites = [" + sites + "]\n"}};
  };
  BOOST_TEST(mentions(trained(edited(table_job, over(both))), {"3 inputs", "north", "south"}));
  BOOST_TEST(metrics().back().at("test_auc") > 0.97);

  refused(over(both + ", " + site("east", edited(patients(0, 9), {{"days", "age"}}))),
          {"east has \"age\" and lacks \"days\""});
  const Outcome outcome = train_text(
      edited(table_job, over(both + ", " + site("west", patients(0, 9) + "p,secret,Oslo,1,no\n"))));
  BOOST_TEST(mentions(outcome.err, {"west: line 11, column \"days\": the cell is not a number"}));
  BOOST_TEST(outcome.err.find("secret") == std::string::npos);
  BOOST_TEST(outcome.err.find("west.csv") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(arrays_are_evaluated_at_the_sites_too) {
  const Outcome outcome = train({{"[evaluate]", "[evaluate]\nholdout = 0.2"}});
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(metrics().back().at("samples") == 2 * 76);
  BOOST_TEST(metrics().back().at("holdout_sites") == 3);
  BOOST_TEST(metrics().back().at("holdout_accuracy") > 0.8);
}

BOOST_AUTO_TEST_CASE(mistakes_in_the_keys_for_data) {
  refused({{"out = 2", "out = 3"}}, {"job.toml:8", "[batch, 2], not [batch, 3]", "2 classes"});
  refused({{"[model]", "[model]\ninput = [3]"}}, {"model.input cannot go with [data]"});
  refused({{"\"sick\"", "\"ill\""}}, {"rows.csv", "no column \"ill\"", "\"sick\""});
  refused({{"0.25", "1"}}, {"evaluate.holdout must be below 1"});
  refused({{"holdout = 0.25", "group = 1"}}, {"needs evaluate.holdout"});
  refused({{"2\ntable", "2\ntext"}}, {"simulate needs the key table"});
  refused({{"2\ntable", "2\nlabels = \"y.npy\"\ntable"}}, {"cannot go with labels"});
}

BOOST_AUTO_TEST_CASE(init_writes_jobs_that_train) {
  const auto first_job = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), "init");
    const Outcome outcome = run_weft(arguments);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return trained(edited(outcome.out, {{"rounds = 10", "rounds = 1"}}));
  };
  const std::string rows = path("rows.csv");
  BOOST_TEST(
      mentions(first_job({rows, "--label", "sick", "--ignore", "1"}), {"holdout_mean_site_auc"}));
  BOOST_TEST(mentions(first_job({rows, "--label", "4", "--ignore", "patient", "--delimiter", ","}),
                      {"holdout_rmse"}));
  BOOST_TEST(mentions(first_job({path("x.npy"), "--label", path("y.npy")}), {"holdout_accuracy"}));
  BOOST_TEST(mentions(run_weft({"init", rows}).err, {"needs --label"}));

  // The job must not switch off the check of spellings.
  const Outcome job = run_weft({"init", rows, "--label", "sick", "--ignore", "1"});
  scratch.write("rows.csv", patients(0, 160) + "p,1000,OSLO,1,no\n");
  BOOST_TEST(mentions(train_text(job.out).err, {R"("OSLO" and "Oslo")"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
