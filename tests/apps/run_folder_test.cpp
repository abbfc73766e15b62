// A run is one consistent thing: its weights, preparation and holdout stay together through a
// resume, an overwrite, a copy and further training.

#include <fmt/format.h>

#include <random>
#include <weft/model_info.hpp>
#include <weft/weft.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

const std::string layers =
    "layers = [{ type = 'linear', out = 8 }, { type = 'relu' }, { type = 'linear', out = 3 }]";
const std::string table_job = R"(seed = 1
[data]
label = 'kind'
[model]
)" + layers + R"(
[train]
dataset = 'trees'
loss = 'cross_entropy'
optimizer = { type = 'sgd', lr = 0.5 }
batch = 16
[federation]
rounds = 3
[simulate]
sites = 2
in_process = true
table = 'first.csv'
[evaluate]
holdout = 0.2
)";

const Edits::value_type on_mix{"first.csv", "mix.csv"};
const Edits::value_type with_state{"[federation]", "[federation]\nstrategy = 'scaffold'"};
const Edits::value_type one_more{"rounds = 3", "rounds = 4"};
const Edits::value_type standing_still{"lr = 0.5", "lr = 1e-9"};

struct Trees : Workspace {
  Trees() {
    write_table("first.csv", {"ash", "birch", "cedar"});
    write_table("mix.csv", {"ash", "birch", "birch", "birch", "cedar"});  // With other means.
    write_table("others.csv", {"birch", "cedar", "elm"});
  }

  /// Each kind lies around a point of its own.
  void write_table(const std::string& name, const Names& kinds) const {
    const std::map<std::string, std::pair<int, int>> centres{
        {"ash", {0, 4}}, {"birch", {4, 0}}, {"cedar", {-4, 0}}, {"elm", {0, -4}}};
    std::mt19937 random(kinds.size());
    const auto near = [&](int centre) { return centre + static_cast<int>(random() % 999) / 1e3; };
    std::string text = "u,v,plot,kind\n";
    for (std::size_t row = 0; row < 150; ++row) {
      const std::string& kind = kinds[row % kinds.size()];
      const double u = near(centres.at(kind).first);
      text += fmt::format("{:.3f},{:.3f},{},{}\n", u, near(centres.at(kind).second),
                          row % 2 == 0 ? "hill" : "vale", kind);
    }
    scratch.write(name, text);
  }

  Names command(const Edits& edits, const std::string& out, const std::string& flag) const {
    return weft_command(
        {"train", scratch.write("table.toml", edited(table_job, edits)), "--out", path(out), flag});
  }
  Outcome attempt(const Edits& edits, const std::string& out, const std::string& flag) const {
    return Process(command(edits, out, flag)).wait();
  }
  Outcome succeed(const Edits& edits = {}, const std::string& out = "run",
                  const std::string& flag = "--overwrite") const {
    Outcome outcome = attempt(edits, out, flag);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return outcome;
  }
  /// The message.
  std::string refusal(const Edits& edits, const std::string& out, const std::string& flag) const {
    const Outcome outcome = attempt(edits, out, flag);
    BOOST_TEST(outcome.status == 1);
    return outcome.err;
  }

  Outcome predict(const std::string& model) const {
    return run_weft({"predict", path(model), path("first.csv"), "--out", path("scores.npy")});
  }
  Tensor scores(const std::string& model) const {
    const Outcome outcome = predict(model);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return load_tensor(path("scores.npy"));
  }
  Outcome export_to(const std::string& model, const std::string& file) const {
    return run_weft({"export", path(model), "--out", path(file)});
  }
  Preparation preparation(const std::string& run) const {
    return Preparation::load(path(run + "/preparation.json"));
  }
  Tensor features(const std::string& run) const {
    return preparation(run).features(RawData::load(DataKind::table, path("first.csv")));
  }

  /// Each file under a folder, by its path from there.
  std::map<std::string, std::string> contents(const std::string& folder) const {
    std::map<std::string, std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(path(folder))) {
      if (entry.is_regular_file()) files[fs::relative(entry, path(folder))] = scratch.read(entry);
    }
    return files;
  }
  void copy(const std::string& from, const std::string& to) const {
    fs::remove_all(path(to));
    fs::copy(path(from), path(to), fs::copy_options::recursive);
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(run_folder, Trees)

BOOST_AUTO_TEST_CASE(a_model_has_its_own_preparation_wherever_it_is_copied) {
  succeed();
  succeed({on_mix}, "other");
  const Tensor own = scores("run");
  copy("run/model.plan", "alone.plan");
  copy("run/model.plan", "other/model.plan");
  BOOST_TEST(export_to("other", "exported.onnx").status == 0);
  for (const char* model : {"alone.plan", "other", "exported.onnx"}) {
    BOOST_TEST(near(scores(model), own, 1e-5));
  }

  BOOST_TEST_REQUIRE(train({}, "arrays").status == 0);
  copy("run/preparation.json", "arrays/preparation.json");
  BOOST_TEST(mentions(predict("arrays").err, {"no preparation"}));
}

BOOST_AUTO_TEST_CASE(a_resume_takes_the_preparation_from_the_checkpoint) {
  succeed({one_more}, "unbroken");
  succeed({on_mix}, "other");
  for (const bool is_swapped : {false, true}) {
    succeed();
    fs::remove(path("run/preparation.json"));
    if (is_swapped) copy("other/preparation.json", "run/preparation.json");
    succeed({one_more}, "run", "--resume");
    BOOST_TEST(near(scores("run"), scores("unbroken")));
    BOOST_TEST(scratch.read("run/preparation.json") == scratch.read("unbroken/preparation.json"));
  }
}

BOOST_AUTO_TEST_CASE(a_resume_refuses_other_frozen_weights) {
  succeed({}, "one");
  succeed({{"seed = 1", "seed = 2"}}, "two");
  const Edits::value_type frozen{"[model]", "[model]\nweights = 'w.safetensors'\nfreeze = ['0']"};
  copy("one/model.safetensors", "w.safetensors");
  succeed({frozen});
  copy("two/model.safetensors", "w.safetensors");
  BOOST_TEST(mentions(refusal({frozen, one_more}, "run", "--resume"), {"frozen weights"}));
  copy("one/model.safetensors", "w.safetensors");
  succeed({frozen, one_more}, "run", "--resume");
}

BOOST_AUTO_TEST_CASE(a_resume_refuses_another_holdout_and_records_other_rows) {
  succeed();
  for (const char* keys :
       {"[evaluate]\nholdout = 0.4", "[evaluate]\nholdout = 0.2\ngroup = 'u'", ""}) {
    BOOST_TEST(mentions(refusal({one_more, {"[evaluate]\nholdout = 0.2", keys}}, "run", "--resume"),
                        {"another holdout"}));
  }
  scratch.write("first.csv", scratch.read("first.csv") + "0.5,4.5,hill,ash\n");
  BOOST_TEST(mentions(succeed({{"rounds = 3", "rounds = 5"}}, "run", "--resume").err,
                      {"the data at site-0 has changed"}));
  const auto rounds = metrics();
  BOOST_TEST(rounds.at(3).contains("changed_data"));
  BOOST_TEST(!rounds.at(4).contains("changed_data"));
}

BOOST_AUTO_TEST_CASE(a_failed_overwrite_leaves_the_old_run_whole) {
  succeed({with_state});
  const auto before = contents("run");
  // The sites' files and the model's fit, and a checkpoint with control variates does not.
  Names limited = command({with_state, on_mix, {"out = 8", "out = 1500"}}, "run", "--overwrite");
  limited.insert(limited.begin(),
                 {"/bin/bash", "-c", R"(trap '' XFSZ; ulimit -f 64; exec "$@")", "limited"});
  const Outcome full = Process(limited).wait();
  BOOST_TEST(mentions(full.err, {"cannot write", "run/checkpoint"}));
  BOOST_TEST((contents("run") == before));
}

BOOST_AUTO_TEST_CASE(an_overwrite_that_is_killed_leaves_one_run_or_the_other) {
  const Edits new_job{on_mix, {"rounds = 3", "rounds = 1"}};
  succeed({}, "old");
  succeed(new_job, "new");
  const Names order{"metrics.jsonl",    "model.plan",      "model.safetensors", "best.plan",
                    "best.safetensors", "evaluation.json", "preparation.json",  "checkpoint"};
  const auto stage = [&](std::size_t count) {
    copy("old", "run");
    for (std::size_t i = 0; i < count; ++i) copy("new/" + order[i], "run/" + order[i] + ".next");
  };

  stage(order.size() - 1);
  succeed({}, "run", "--resume");
  BOOST_TEST((contents("run") == contents("old")));

  for (const char* name : {"new/run.json", "new/report.html"}) fs::remove(path(name));
  for (std::size_t renamed = 0; renamed < order.size(); ++renamed) {
    stage(order.size());
    for (const auto& [name, bytes] : contents("old")) {
      if (renamed > 0 && name != "model.plan") fs::remove(path("run/" + name));
    }
    for (std::size_t i = 0; i < renamed; ++i) {
      fs::rename(path("run/" + order[i] + ".next"), path("run/" + order[i]));
    }
    BOOST_TEST(near(scores("run"), scores(renamed < 2 ? "old" : "new")));
    succeed(new_job, "run", "--resume");
    BOOST_TEST((contents("run") == contents("new")));
  }
}

BOOST_AUTO_TEST_CASE(the_sites_state_goes_with_the_run_that_is_replaced) {
  succeed({with_state, {"sites = 2", "sites = 3"}});
  for (int job = 0; job < 255; ++job)
    scratch.write(fmt::format("run/sites/site-0/jobs/{}/1", job), "");
  scratch.write("run/sites/site-plan/notes.txt", "the user's own");
  succeed({with_state});
  BOOST_TEST(listing("run/sites") == "site-0 site-1 site-plan");
  BOOST_TEST(std::ranges::distance(fs::directory_iterator(path("run/sites/site-0/jobs"))) == 1);
  BOOST_TEST(succeed({with_state, one_more}, "run", "--resume").err == "");
  succeed();
  BOOST_TEST(listing("run/sites") == "site-plan");
}

BOOST_AUTO_TEST_CASE(training_on_from_a_model_keeps_its_preparation) {
  succeed({}, "first");
  BOOST_TEST(export_to("first", "first.onnx").status == 0);
  copy("first/model.safetensors", "alone.safetensors");
  const Tensor before = scores("first");
  for (const std::string& model :
       Names{"file = 'first'", "file = 'first/model.plan'", "file = 'first.onnx'",
             layers + "\nweights = 'alone.safetensors'"}) {
    succeed({{layers, model}, on_mix, standing_still});
    BOOST_TEST(near(scores("run"), before, 1e-4));
    BOOST_TEST(
        mentions(refusal({{layers, model}, {"first.csv", "others.csv"}}, "run", "--overwrite"),
                 {"preparation", "elm"}));
  }
  const Edits::value_type from_first{layers, "file = 'first'"};
  BOOST_TEST(
      mentions(refusal({from_first, {"[data]", "[data]\nignore = ['V']"}}, "run", "--overwrite"),
               {"model.file", "ignore lists \"V\"", "keep_preparation"}));
  succeed({{layers, "file = 'first'\nkeep_preparation = false"}, {"first.csv", "others.csv"}});
  BOOST_TEST(preparation("run").classes() == (Names{"birch", "cedar", "elm"}));
}

BOOST_AUTO_TEST_CASE(a_new_last_layer_takes_new_classes_and_keeps_the_features) {
  succeed({}, "first");
  const Edits edits{
      {"[model]", "[model]\nweights = 'first/model.safetensors'\nweights_except = ['2']"},
      {"first.csv", "others.csv"}};
  succeed(edits);
  BOOST_TEST(preparation("run").classes() == (Names{"birch", "cedar", "elm"}));
  BOOST_TEST(near(features("run"), features("first")));
}

BOOST_AUTO_TEST_CASE(only_a_sites_own_model_predicts_with_personal_weights) {
  succeed({{"[federation]", "[federation]\npersonal = ['2']"}});
  const std::string own =
      "run/sites/site-0/jobs/" + listing("run/sites/site-0/jobs") + "/model.plan";
  copy("run/best.plan", "run/copy.plan");
  for (const Outcome& outcome :
       {predict("run"), predict("run/copy.plan"), export_to("run", "m.onnx")}) {
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, {"not a whole model", own}));
  }
  copy(own, "own.plan");
  BOOST_TEST(export_to("own.plan", "own.onnx").status == 0);
  const std::vector<std::int64_t> classes = argmax(scores("own.onnx"), 1).values<std::int64_t>();
  for (std::size_t row = 0; row < classes.size(); ++row) BOOST_TEST(classes[row] == row % 3);
}

BOOST_AUTO_TEST_CASE(a_diverged_model_is_refused_and_the_error_names_the_best) {
  const Edits regression{{"label = 'kind'", "label = 'u'"},
                         {layers, "layers = [{ type = 'linear', out = 1 }]"},
                         {"cross_entropy", "mse"}};
  Edits edits = regression;
  edits.emplace_back("lr = 0.5", "lr = 0.05");
  succeed(edits);
  const Tensor best = scores("run/best.plan");
  edits = regression;
  edits.insert(edits.end(), {{"lr = 0.5", "lr = 5"}, {"rounds = 3", "rounds = 5"}});
  BOOST_TEST(mentions(succeed(edits, "run", "--resume").err, {"diverged"}));
  for (const Outcome& outcome : {predict("run"), export_to("run", "m.onnx")}) {
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, {"diverged", "run/best.plan"}));
  }
  BOOST_TEST(near(scores("run/best.plan"), best));
}

BOOST_AUTO_TEST_CASE(the_column_that_partitions_is_no_feature_unless_it_is_listed) {
  const Edits::value_type by_plot{"[simulate]",
                                  "[simulate]\npartition = { type = 'column', column = 'Plot' }"};
  succeed({by_plot});
  BOOST_TEST(preparation("run").category_columns().empty());
  succeed({by_plot, one_more}, "run", "--resume");
  succeed({by_plot, {"[data]", "[data]\nfeatures = ['u', 'v', 'plot']"}});
  BOOST_TEST(preparation("run").category_columns() == Names{"plot"});
}

BOOST_AUTO_TEST_CASE(a_lock_file_that_a_killed_run_left_stops_nothing) {
  scratch.write("run/.lock", "");
  succeed({}, "run", "--resume");
  BOOST_TEST(!fs::exists(path("run/.lock")));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
