// Which jobs run when, and what comes of them.

#include <weft/checkpoint.hpp>
#include <weft/lora.hpp>
#include <weft/metrics.hpp>
#include <weft/nn.hpp>
#include <weft/onnx.hpp>

#include "tests/serve/consortium.hpp"
#include "tests/support/metrics.hpp"
#include "tests/support/tokenizers.hpp"

namespace weft::test {

using enum JobState;

BOOST_FIXTURE_TEST_SUITE(queue, Consortium)

BOOST_AUTO_TEST_CASE(a_job_uses_the_sites_of_its_dataset_and_gives_the_bits_of_weft_train) {
  start();
  join("other", true, "colours");
  join("north");
  join("south");
  const std::string id = submit("");
  await(id, waiting, "3 sites with the dataset \"bands\", of which 2 have joined: north, south");
  join("west");
  const std::string weights = weights_of(id);
  BOOST_TEST(client().job(id).sites == (std::vector<std::string>{"north", "south", "west"}));
  BOOST_TEST(mentions(log_of(id), {"round 3/3  train_loss", "test_accuracy", "\nfinished\n"}));
  BOOST_TEST(ask_status(options.listen).sites.size() == 4);

  sites.erase("other");
  hub.reset();
  run(Job::load(write_job(), {.listen = options.listen}), {.out = path("own")});
  BOOST_TEST((weights == scratch.read("own/model.safetensors")));
  BOOST_TEST(listing("run-" + id) == listing("own"));
}

BOOST_AUTO_TEST_CASE(jobs_run_side_by_side_and_take_turns_at_a_site_in_order) {
  start();
  for (const char* name : {"north", "south", "west"}) join(name);
  const std::string first = submit("'north'", for_ever);
  const std::string second = submit("'south'", for_ever);
  const std::string both = submit("'north', 'west'", for_ever);
  const std::string last = submit("'west'");
  await_rounds(second);
  await_rounds(first);
  await_rounds(second);
  await(both, queued, "its turn at north, after job " + first);
  await(last, queued, "its turn at west, after job " + both);

  const std::string page = metrics::text();
  BOOST_TEST(metric(page, "weft_round{job_id=\"" + first + "\"}") >= 1);
  BOOST_TEST(metric(page, "weft_test_loss{job_id=\"" + second + "\"}") >= 0);
  BOOST_TEST(metric(page, "weft_jobs{state=\"running\"}") == 2);
  BOOST_TEST(metric(page, "weft_jobs{state=\"queued\"}") == 2);

  BOOST_TEST(client().cancel(first).state == cancelled);
  await_rounds(both);
  BOOST_TEST(client().job(last).state == queued);
  client().cancel(both);
  await(last, finished);
  client().cancel(second);
  BOOST_TEST(eventually([] { return metrics::text().find("job_id") == std::string::npos; }));
  BOOST_TEST(fails([&] { client().cancel(last); }, {"has ended already: its state is finished"}));
}

BOOST_AUTO_TEST_CASE(a_job_that_waits_for_an_owner_or_a_site_holds_up_no_other) {
  options.limits.running_jobs = 1;
  start();
  const Site north = join("north", false);
  join("south");
  const std::string unapproved = submit("'north', 'south'");
  const std::string lacking = submit("'south', 'west'");
  await(submit("'south'"), finished);
  await(lacking, waiting, "west to join");
  const JobInfo job = await(unapproved, waiting, "approval at north");
  BOOST_TEST(job.awaiting_approval.at("north") == north.pending().at(0).id);

  // Once it is approved, it waits for the job that has the site now.
  const std::string busy = submit("'south'", for_ever);
  await_rounds(busy);
  north.approve(job.awaiting_approval.at("north"));
  await(unapproved, queued, "after job " + busy);
  join("other");
  const std::string beyond_limit = submit("'other'");
  await(beyond_limit, queued, "at most 1 job at once");
  client().cancel(busy);
  await(unapproved, finished);
  await(beyond_limit, finished);
  join("west");
  await(lacking, finished);
}

BOOST_AUTO_TEST_CASE(a_rejection_ends_a_job_unless_it_has_its_quorum) {
  start();
  const Site north = join("north", false);
  join("south");
  const std::string strict = submit("'north', 'south'");
  north.reject(await(strict, waiting, "approval").awaiting_approval.at("north"));
  await(strict, rejected, "north: its owner has rejected the job");
  BOOST_TEST(fails([&] { client().fetch(strict, path("none")); }, {"saved no round"}));

  const std::string tolerant = submit("'north', 'south'", {"federation.quorum=1"});
  await(tolerant, finished, "some rounds went on without north");
  BOOST_TEST(mentions(log_of(tolerant), {"round 1 went on without north"}));
  BOOST_TEST(log_of(tolerant).find("round 2 went on") == std::string::npos);

  const Site other = join("east", false);
  const std::string both = submit("'east', 'north'", {"train.batch=5"});
  north.reject(await(both, waiting, "east, north").awaiting_approval.at("north"));
  await(both, rejected, "cannot start: north: its owner has rejected the job");

  const std::string cancelled_early = submit("'north'", {"train.batch=4"});
  await(cancelled_early, waiting, "approval");
  client().cancel(cancelled_early);
  client().remove(cancelled_early);
  await(submit("'west'", {"federation.patience=0"}), failed, "patience ran out");
}

BOOST_AUTO_TEST_CASE(a_job_that_loses_its_quorum_frees_its_other_sites_and_resumes) {
  start();
  join("north");
  join("south");
  const std::string id =
      submit("'north', 'south'", {"federation.rounds=1000000", "federation.quorum=2"});
  await_rounds(id);
  sites.erase("north");
  await(id, waiting, "north to join");
  await(submit("'south'"), finished);
  join("north");
  await_rounds(id, 2);
}

BOOST_AUTO_TEST_CASE(a_job_without_a_quorum_waits_for_a_lost_site_and_gives_the_same_bits) {
  start();
  for (const char* name : {"north", "south", "west"}) join(name);
  const std::vector<std::string> set{"federation.rounds=40", "federation.fraction=0.5",
                                     "federation.strategy=scaffold", "train.optimizer.momentum=0",
                                     "evaluate={ holdout = 0.2 }"};
  const std::string expected = weights_of(submit("", set));
  const std::string id = submit("", set);
  await_rounds(id);
  sites.erase("west");
  await(id, waiting, "west to join");
  await(submit("'north'"), finished);
  join("west");
  await_rounds(id);
  join("south");  // A restart.
  BOOST_TEST((weights_of(id) == expected));
  BOOST_TEST(client().job(id).reason.empty());
  BOOST_TEST(metrics("run-" + id).size() == 40);
  for (const auto& line : metrics("run-" + id)) BOOST_TEST(line.at("holdout_sites") == 3);
}

BOOST_AUTO_TEST_CASE(a_sweep_with_folds_and_baselines_outlasts_a_lost_site) {
  start();
  join("north");
  join("south");
  const std::vector<std::string> set{"sweep={ seeds = 2 }",
                                     "evaluate={ folds = 2, baselines = true }"};
  const std::string expected = submit("'north', 'south'", set);
  await(expected, finished);
  const std::string id = submit("'north', 'south'", set);
  await_rounds(id);
  sites.erase("south");
  await(id, waiting, "south to join");
  join("south");
  await(id, finished);
  for (const std::string& job : {expected, id}) client().fetch(job, path(job));
  BOOST_TEST(scratch.read(id + "/comparison.csv") == scratch.read(expected + "/comparison.csv"));
}

BOOST_AUTO_TEST_CASE(a_withdrawn_approval_rejects_a_job_without_a_quorum) {
  start();
  const Site north = join("north", false);
  join("south");
  const std::string id =
      submit("'north', 'south'", {"federation.rounds=1000000", "sweep={ seeds = 2 }"});
  const std::string request = await(id, waiting, "approval").awaiting_approval.at("north");
  north.approve(request);
  await_rounds(id);
  north.reject(request);
  await(id, rejected, "north: its owner has rejected the job");
}

BOOST_AUTO_TEST_CASE(a_job_fails_if_one_of_its_parts_does) {
  start();
  join("north");
  const std::string job =
      write_job({{"sites = 3", "sites = 1"},
                 {"[evaluate]", "[sweep]\ngrid.train.optimizer.lr = [1e38, 0.1]\n[evaluate]"}});
  const Outcome outcome =
      Process(weft_command({"submit", job, "--to", options.listen, "--wait"})).wait();
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(mentions(outcome.err, {"job 1 failed", "no result for \"run 1 of 2"}));
  client().fetch("1", path("sweep"));
  BOOST_TEST(mentions(listing("sweep"), {"comparison.csv", "report.html"}));
}

BOOST_AUTO_TEST_CASE(a_mistyped_name_gets_a_hint) {
  start();
  join("north");
  await(submit("", {"federation.sites=1"}), finished);
  std::string warnings;
  Submission mistyped{.file = write_job(), .set = {"train.dataset=bnads"}};
  mistyped.on_warning = [&](const std::string& text) { warnings += text; };
  await(client().submit(mistyped).id, waiting, "the joined sites publish only \"bands\"");
  mistyped.set = {"federation.sites=['nroth']"};
  await(client().submit(mistyped).id, waiting, "that it does not name are north");
  BOOST_TEST(mentions(warnings, {"\"bnads\" to join", "\"bands\"", "nroth to join", "north"}));
}

BOOST_AUTO_TEST_CASE(a_table_job_is_checked_early_and_has_its_warnings_in_its_log) {
  start();
  std::string table = "dose,colour,ill\n7,green,1\n";
  for (int i = 0; i < 60; ++i) {
    table += std::to_string(i) + (i % 3 == 0 ? ",red," : ",blue,") + (i % 2 == 0 ? "0\n" : "1\n");
  }
  scratch.write("rows.csv", table);
  SiteFile file = SiteFile::load(scratch.write(
      "site.toml", "name = 'north'\ntrust = ['home']\ndatasets.rows.table = 'rows.csv'\n"));
  file.site.join = options.listen;
  Cluster machine;
  machine.serve(file.site);
  const auto with_model = [&](const std::string& model) {
    return submit("'north'", {}, {{small_job, model + R"(
data.label = "ill"
train = { dataset = "rows", loss = "bce_with_logits", optimizer = { type = "sgd" } }
federation.rounds = 1
)"}});
  };
  const std::string id = with_model("model.layers = [{ type = 'linear', out = 1 }]");
  await(id, finished);
  BOOST_TEST(mentions(log_of(id), {"withheld statistics of too few rows"}));
  BOOST_TEST(fails([&] { with_model("model.layers = [{ type = 'linear', out = 3 }]"); },
                   {"needs the model to give [batch, 1], not [batch, 3]"}));
  nn::Linear wide(17, 1);
  trace(wide, Port{"features", {batch, 17}}).save(path("wide.plan"));
  await(with_model("model.file = 'wide.plan'"), failed, "takes 17 inputs a row");
}

BOOST_AUTO_TEST_CASE(a_state_folder_serves_one_process) {
  start();
  join("north");
  for (const std::string folder : {"north", "state"}) {
    const std::string file = scratch.write("second.toml", "state_dir = '" + folder + "'\n");
    const Outcome outcome = Process(weft_command({"node", "--name", "second", "--config", file,
                                                  "--join", options.listen}))
                                .wait();
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, {"state folder of another site or coordinator"}));
  }
  BOOST_TEST(Process(weft_command({"status", "--to", options.listen})).wait().status == 0);
}

BOOST_AUTO_TEST_CASE(a_fetch_has_one_round_while_the_job_goes_on) {
  options.limits.log_lines = 5;
  start();
  join("north");
  const std::string id = submit("'north'", for_ever);
  await_rounds(id, 6);
  for (int i = 0; i < 20; ++i) {
    if (i == 19) client().cancel(id);
    const std::string out = "fetched-" + std::to_string(i);
    client().fetch(id, path(out));
    const Checkpoint checkpoint = Checkpoint::load(path(out + "/checkpoint"));
    BOOST_TEST(std::ssize(metrics(out)) == checkpoint.round);
    BOOST_TEST(load_model(path(out)).weights().at("0.weight").values<float>() ==
               checkpoint.model.at("0.weight").values<float>());
    BOOST_TEST(listing(out).find(".next") == std::string::npos);
  }
  BOOST_TEST(client().log(id).size() == 5);
  const std::string before = scratch.read("fetched-0/checkpoint");
  BOOST_TEST(fails([&] { client().fetch(id, path("fetched-0")); }, {"already holds a run"}));
  BOOST_TEST((scratch.read("fetched-0/checkpoint") == before));

  client().remove(id);
  BOOST_TEST(client().jobs().empty());
  BOOST_TEST(listing("state/jobs").empty());
  BOOST_TEST(submit("'north'") != id);
}

BOOST_AUTO_TEST_CASE(a_submission_carries_its_model_in_any_form) {
  start();
  join("north");
  const auto from_file = [&](const std::string& keys) {
    return submit("'north'", {}, {{small_model, keys + '\n'}});
  };
  // Its weights take several pieces.
  const std::string wide = R"(input = [36]
layers = [{ type = "linear", out = 8000 }, { type = "linear", out = 3 }]
)";
  const std::string first =
      submit("'north'", {"federation.rounds=1", "train.optimizer.lr=0.001"},
             {{small_model, wide + "lora = { rank = 2, targets = [\"0\"] }\n"}});
  await(first, finished);
  client().fetch(first, path("lora"));
  BOOST_TEST(mentions(listing("lora"), {"adapter", "frozen-"}));
  BOOST_TEST(mentions(listing("lora/adapter"), {"adapter_config.json"}));
  await(from_file("file = \"lora\""), finished);

  weights_of(submit("'north'"));
  save_onnx(path("model.onnx"), load_model(path("run-3")));
  await(from_file("file = \"model.onnx\""), finished);
  const std::string of_folder = from_file("file = \"run-3\"");
  const std::string of_weights = from_file(small_model + "weights = \"run-3/model.safetensors\"");
  BOOST_TEST((weights_of(of_folder) == weights_of(of_weights)));
}

BOOST_AUTO_TEST_CASE(a_submission_carries_its_tokenizer) {
  start();
  std::string text;
  for (int i = 0; i < 50; ++i) text += "very good film\n";
  scratch.write("reviews.txt", text);
  SiteFile file = SiteFile::load(scratch.write("site.toml", R"(name = "north"
trust = ["home"]
datasets.reviews.text = "reviews.txt"
)"));
  file.site.join = options.listen;
  Cluster machine;
  machine.serve(file.site);

  scratch.write("words/tokenizer.json", word_piece_json);
  nn::Embedding bigrams(12, 12);
  trace(bigrams, Port{"input_ids", {batch, free_length("sequence")}, DType::int64})
      .save(path("bigrams.plan"));
  const std::string id = submit("'north'", {}, {{small_job, R"(
data = { tokenizer = "words", max_length = 8 }
model.file = "bigrams.plan"
train = { dataset = "reviews", loss = "cross_entropy", optimizer = { type = "sgd" } }
federation.rounds = 1
)"}});
  await(id, finished);
  client().fetch(id, path("text"));
  BOOST_TEST(mentions(listing("text"), {"tokenizer.json"}));
}

BOOST_AUTO_TEST_CASE(a_job_with_folds_and_baselines_is_fetched_with_its_subfolders) {
  start();
  join("north");
  join("south");
  const std::string id = submit(
      "'north', 'south'", {"evaluate={ folds = 2, baselines = true }", "federation.rounds=1"});
  await(id, finished);
  client().fetch(id, path("study"));
  BOOST_TEST(mentions(listing("study/folds/2/baselines/sites/south"), {"evaluation.json"}));
  BOOST_TEST(mentions(log_of(id), {"(95% interval)", "federated", "All sites"}));
}

BOOST_AUTO_TEST_CASE(a_sweep_is_one_job_and_varies_no_file) {
  start();
  join("north");
  const std::string id =
      submit("'north'", {"sweep={ grid = { train.batch = [8, 16] } }", "federation.rounds=1"});
  await(id, finished);
  client().fetch(id, path("sweep"));
  BOOST_TEST(mentions(listing("sweep"), {"comparison.csv", "runs"}));
  BOOST_TEST(mentions(log_of(id), {"run 2 of 2 (train.batch = 16", "mean ± sd"}));
  BOOST_TEST(mentions(scratch.read("sweep/report.html"), {"job " + id + ": "}));

  save_weights(path("a.safetensors"), Job::load(write_job()).inspect().training->model.weights());
  const auto varying = [&](const std::string& grid) {
    submit("'north'", {"sweep={ grid = { " + grid + " } }"},
           {{"[train]", "weights = 'a.safetensors'\n[train]"}});
  };
  BOOST_TEST(fails([&] { varying("model.weights = ['a.safetensors', 'b.safetensors']"); },
                   {"model.weights cannot be varied"}));
  BOOST_TEST(fails([&] { varying("train.dataset = ['a', 'b']"); }, {"cannot vary the dataset"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
