// A site runs only the plans and jobs whose fingerprints its owner has approved.

#include <fmt/core.h>
#include <set>
#include <weft/weft.hpp>

#include "tests/actors/examples.hpp"
#include "tests/actors/owner_examples.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using Names = std::vector<std::string>;

}  // namespace

BOOST_FIXTURE_TEST_SUITE(fingerprints, FreshThread)

WEFT_NODES_TEST(an_approved_plan_and_a_standard_loss_train_as_they_would_at_home) {
  const Plan plan = front_plan();
  const Dataset all = small_rows(9);
  const Node north = nodes.start(north_with({.rows = all,
                                             .release = Release::activations,
                                             .approved = Names{proposal(plan).fingerprint}}));
  {
    RemoteModule remote(north, plan);
    RemoteModule loss(north, small_job().loss);
    Front local;
    optim::Adam theirs(remote.parameters());
    optim::Adam ours(local.parameters());
    for (const std::vector<std::int64_t>& picks :
         {std::vector<std::int64_t>{4, 0, 7}, {1}, {2, 8}}) {
      const Dataset there = north.dataset("rows").select(picks);
      const Dataset here = all.select(picks);
      const Tensor got = loss(remote(there.features()).to(Place()) * 2, *there.labels());
      const Tensor wanted = cross_entropy(local(here.features()) * 2, *here.labels());
      BOOST_TEST(near(got, wanted));
      theirs.zero_grad();
      ours.zero_grad();
      BOOST_TEST(backward({got, wanted}).ok());
      theirs.step();
      ours.step();
    }
    BOOST_TEST(near(remote.plan().weights(), local.state_dict()));
    BOOST_TEST(!near(remote.plan().weights(), plan.weights()));
  }
  BOOST_TEST(north.holdings().tensors == 0U);
}

WEFT_NODES_TEST(a_plan_that_is_not_approved_is_refused_with_its_fingerprint) {
  const Scratch state;
  const Plan frozen = front_plan().freeze({"first"});
  const Node north = nodes.start(north_with({.rows = Dataset(ones({3, 4}), ones({3, 4})),
                                             .release = Release::activations,
                                             .approved = Names{proposal(frozen).fingerprint}},
                                            state.path()));
  const Dataset rows = north.dataset("rows");
  const Tensor x = rows.features();
  BOOST_TEST(near(RemoteModule(north, frozen)(x), frozen(ones({3, 4})), 1e-6));

  Weights others = frozen.weights();
  others.at("first.bias") = zeros({5});
  const Plan copy = trace([](const Tensor& in) { return in + 0; }, {"x", {batch, 4}});
  for (const Plan& plan : {frozen.with_weights(others), copy}) {
    RemoteModule remote(north, plan);
    const std::string fingerprint = proposal(plan).fingerprint;
    BOOST_TEST(fails([&] { remote(x).values<float>(); }, {"has not approved", fingerprint}));
    BOOST_TEST(mentions(state.read("audit.jsonl"), {fingerprint}));
    BOOST_TEST(mentions(state.read("unapproved.txt"), {fingerprint, "trainable values"}));
    BOOST_TEST(near(remote(ones({2, 4})), plan(ones({2, 4})), 1e-6));  // On the driver's own rows.
  }

  // A standard loss is one of the driver's output and the labels, and of nothing else.
  const Port port{"a", {batch, 4}};
  RemoteModule mse(north, trace([](const Tensor& a, const Tensor& b) { return mse_loss(a, b); },
                                port, {"b", {batch, 4}}));
  RemoteModule other(north, trace([](const Tensor& a, const Tensor& b) { return sum(a * b); }, port,
                                  {"b", {batch, 4}}));
  const Tensor mine = zeros({3, 4});
  BOOST_TEST(mse(mine, *rows.labels()).item() == 1);
  BOOST_TEST(fails([&] { mse(mine, x).item(); }, {"has not approved"}));
  BOOST_TEST(fails([&] { mse(x, *rows.labels()).item(); }, {"has not approved"}));
  BOOST_TEST(fails([&] { other(mine, *rows.labels()).item(); }, {"has not approved"}));
}

WEFT_NODES_TEST(only_the_job_that_was_approved_is_accepted) {
  TrainingConfig job = small_job();
  job.model = job.model.freeze({"0"});
  const Node north = nodes.start(
      north_with({.rows = small_rows(9), .approved = Names{proposal(job).fingerprint}}));
  const auto with_zeros = [&](TrainingConfig& config, const std::string& name) {
    Weights weights = config.model.weights();
    weights.at(name) = zeros_like(weights.at(name));
    config.model = config.model.with_weights(weights);
  };
  with_zeros(job, "3.bias");  // Each round brings these anew.
  BOOST_TEST(Federation({north}, job).round().samples == 9);

  using Config = TrainingConfig&;
  using Options = FederationOptions&;
  const auto scaled_loss = [](float scale) {
    const Tensor constant = tensor<float>({scale, 1, 1});
    return trace(
        [&](const Tensor& out, const Tensor& y) { return cross_entropy(out * constant, y); },
        {"out", {batch, 3}}, {"y", {batch}, DType::int64});
  };
  std::set<std::string> fingerprints;
  const std::vector<std::function<void(Config, Options)>> changes{
      [&](Config c, Options) { with_zeros(c, "0.bias"); },
      [&](Config c, Options) { c.loss = scaled_loss(1); },
      [&](Config c, Options) { c.loss = scaled_loss(2); },
      [](Config c, Options) { c.optimizer = optim::SGDOptions{.lr = 0.1}; },
      [](Config c, Options) { c.schedule.batch = 1; },
      [](Config c, Options) { c.schedule.steps = 1; },
      [](Config c, Options) { c.schedule.shuffle = false; },
      [](Config c, Options) { c.clipping.norm = 1; },
      [](Config c, Options) { c.lr_schedule.decay = optim::StepDecay{}; },
      [](Config, Options o) { o.holdout.fraction = 0.5; },
      [](Config, Options o) { o.holdout = {0.5, 1}; },
  };
  for (const auto& change : changes) {
    TrainingConfig config = job;
    FederationOptions options;
    change(config, options);
    const std::string fingerprint = proposal(config, options).fingerprint;
    BOOST_TEST(fails([&] { Federation({north}, config, options); },
                     {"north", "has not approved this job", fingerprint}));
    fingerprints.insert(fingerprint);
  }
  BOOST_TEST(fingerprints.size() == changes.size());
}

BOOST_AUTO_TEST_CASE(an_owner_approves_a_job_on_a_table_from_what_weft_prints) {
  const Scratch scratch;
  scratch.write("people.csv", people());
  std::string job;
  const auto train = [&](const std::string& approved, const std::string& out) {
    const auto site = scratch.write("north.toml", fmt::format(R"(
      name = "north"
      listen = "127.0.0.1:0"
      state_dir = "state"
      datasets.rows = {{ table = "people.csv", min_rows = 3, allow = ["home"], approved = [{}] }})",
                                                              approved));
    Process north(weft_command({"node", "--config", site}));
    job = scratch.write("job.toml", fmt::format(R"(
      data = {{ label = "ill" }}
      model.layers = [{{ type = "linear", out = 2 }}]
      train = {{ dataset = "rows", loss = "cross_entropy", optimizer = {{ type = "sgd", lr = 0.1 }} }}
      federation = {{ rounds = 1, sites = ["{}"] }})",
                                                north.wait_for_line("listening on ")));
    return run_weft({"train", job, "--out", scratch / out});
  };
  const std::string first = train("", "a").err;
  const std::string printed = run_weft({"inspect", job}).out;
  const std::string of_job = word_after(printed, "job's fingerprint\n");
  BOOST_TEST(mentions(first, {"not approved this job", of_job}));
  BOOST_TEST(mentions(scratch.read("state/unapproved.txt"), {of_job, "sgd, lr 0.1"}));
  BOOST_TEST(train(fmt::format("'{}'", of_job), "b").status == 0);

  // The survey's own fingerprint allows the statistics, and no training.
  const std::string of_survey = word_after(printed, "survey's fingerprint\n");
  const Outcome surveyed = train(fmt::format("'{}'", of_survey), "c");
  BOOST_TEST(mentions(surveyed.out, {"the data has"}));
  BOOST_TEST(mentions(surveyed.err, {"not approved this job", of_job}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
