// What a site's owner decides: who may use a dataset, what may leave, and the log of it.

#include <fmt/core.h>

#include <set>
#include <sstream>
#include <weft/weft.hpp>

#include "runtime/data/raw_data.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/tagger.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace actors;
using Names = std::vector<std::string>;

constexpr std::string_view only_activations = "\"rows\" releases only activations";

/// The site "north", which publishes "rows". Its terms are those of `dataset`.
/// A holdout's fraction is each row's chance, so the one that gives an exact count is searched for.
template <class Count>
double fraction_that_holds(std::int64_t wanted, const Count& count_held) {
  double low = 0;
  double high = 1;
  for (int step = 0; step < 40; ++step) {
    const double middle = (low + high) / 2;
    const std::int64_t held = count_held(Holdout{middle});
    if (held == wanted) return middle;
    (held < wanted ? low : high) = middle;
  }
  throw std::runtime_error("no fraction holds out that many rows");
}

SiteConfig north_with(PublishedDataset dataset, const std::filesystem::path& state_dir = {}) {
  return {.name = "north", .datasets = {{"rows", std::move(dataset)}}, .state_dir = state_dir};
}

/// Made with the same weights every time.
struct Front : nn::Module {
  nn::Linear& first = (manual_seed(3), add<nn::Linear>("first", 4, 5));
  nn::Linear& second = add<nn::Linear>("second", 5, 3);

  Tensor forward(const Tensor& x) override { return second(tanh(first(x))); }
};

Plan front_plan() {
  Front front;
  return trace(front, {"x", {batch, 4}});
}

/// The text that follows `before`, up to a quote or a space.
std::string word_after(const std::string& text, std::string_view before) {
  const std::size_t first = text.find(before);
  if (first == std::string::npos) return "no " + std::string(before) + " in " + text;
  const std::size_t start = first + before.size();
  return text.substr(start, text.find_first_of("\" ,}\n", start) - start);
}

template <class Action>
std::string failure_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "it did not fail";
}

/// 20 people. One has a rare town and a bonus, and ward "b" has two.
std::string people() {
  std::string text = "age,town,bonus,ward,ill\n";
  for (int row = 0; row < 20; ++row) {
    text += fmt::format("{},{},{},{},{}\n", 30 + row, row == 7 ? "Zermatt" : "Bern",
                        row == 7 ? "4711" : "", row < 2 ? "b" : "a", row % 2 == 0 ? "yes" : "no");
  }
  return text;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(owner, FreshThread)

WEFT_NODES_TEST(private_rows_cannot_be_read_nor_anything_that_ops_make_of_them) {
  const Node north = nodes.start(north_with({small_rows(9), Release::activations}));
  const Node bob = nodes.start("bob");
  const Dataset rows = north.dataset("rows");
  const Tensor x = rows.features();
  const auto mine = [&](const Shape& shape) { return zeros(shape, DType::float32, north); };
  const std::map<std::string, std::function<Tensor()>> ways{
      {"directly", [&] { return Tensor(x); }},
      {"labels", [&] { return *rows.labels(); }},
      {"x + 0", [&] { return x + 0; }},
      {"0 + x", [&] { return mine({9, 4}) + x; }},
      {"a sum", [&] { return sum(x); }},
      {"a selection", [&] { return rows.select({3}).features(); }},
      {"converted", [&] { return reshape(detach(x).to(DType::float64), {9, 2, 2}); }},
      {"as indices", [&] { return index_select(mine({3}), 0, *rows.labels()); }},
      {"added in place",
       [&] {
         Tensor target = mine({9, 4});
         return Tensor(target += x);
       }},
      {"assigned",
       [&] {
         Tensor target = mine({9, 4});
         target.assign(x);
         return target;
       }},
      {"on another node", [&] { return x.to(bob); }},
      {"as a gradient",
       [&] {
         const Tensor w = parameter("w", mine({9, 4}));
         sum(w * x).backward();
         return *w.grad();
       }},
      {"as the starting gradient",
       [&] {
         const Tensor w = parameter("w", mine({9, 4}));
         w.backward(x);
         return *w.grad();
       }},
      {"as a gradient that goes home",
       [&] {
         const Tensor w = parameter("w", zeros({9, 4}));
         w.to(north).backward(x);
         return *w.grad();
       }},
  };
  for (const auto& way : ways) {
    BOOST_TEST_INFO(way.first);
    BOOST_TEST(fails([&] { way.second().values<double>(); }, {only_activations, "north"}));
    failure_of([&] { nodes.cluster().sync(); });
  }
  // What the driver sent stays its own, beside the rows too.
  BOOST_TEST(near(federate(small_rows(4), {north}).at(0).features() + 0, small_rows(4).features()));
}

WEFT_NODES_TEST(named_tensors_are_as_private_as_others) {
  const Dataset all = sentences(6, 4);
  const Dataset rows = nodes.start(north_with({all, Release::activations})).dataset("rows");
  for (const NamedTensors& tensors : {rows.named_features(), rows.named_labels()}) {
    BOOST_TEST(tensors.size() == 2U);
    for (const auto& entry : tensors) {
      BOOST_TEST(fails([&] { entry.second.values<double>(); }, {only_activations}));
    }
  }
  nodes.stop("north");
  const Dataset open = nodes.start(north_with({all, Release::anything})).dataset("rows");
  BOOST_TEST(near(open.named_features(), all.named_features()));
  BOOST_TEST(near(open.named_labels(), all.named_labels()));
}

WEFT_NODES_TEST(a_job_with_free_lengths_is_held_to_the_limits_at_the_sites_own_lengths) {
  Tagger model;
  const TrainingConfig job{model.plan(),
                           trace(tagger_loss, tagger_loss_inputs()),
                           optim::SGDOptions(),
                           {.batch = 4},
                           "rows"};
  const auto train_at = [&](const Dataset& rows) {
    SiteConfig site = north_with({rows});
    site.limits.tensor_bytes = 10'000;
    return nodes.start(site).train(job, job.model.weights()).get().weights;
  };
  const Dataset rows = sentences(8, 20);
  BOOST_TEST(near(train_at(rows), train(job, rows, job.model.weights(), {}, "north").weights));
  nodes.stop("north");
  BOOST_TEST(fails([&] { train_at(sentences(8, 200)); }, {"12800 bytes", "limit of 10000"}));
}

WEFT_NODES_TEST(a_site_whose_rows_are_too_short_refuses_the_job) {
  nn::Linear out(4, 1);
  const auto first_four = [&](const Tensor& x) { return out(narrow(x, 1, 0, 4)); };
  TrainingConfig job = line_job();
  job.model = trace(first_four, {"x", {batch, free_length("time")}});
  const Node north = nodes.start(north_with({Dataset(ones({8, 3}), ones({8}))}));
  BOOST_TEST(fails([&] { Federation({north}, job); }, {"north", "time = 3"}));
}

WEFT_NODES_TEST(failures_and_holdings_are_the_same_whatever_the_rows_hold) {
  const auto transcript = [&](float feature, std::int64_t label) {
    const Dataset secret(tensor<float>({feature, 1}, {2, 1}), tensor<std::int64_t>({label, 0}));
    const Node north = nodes.start(north_with({secret, Release::activations}));
    const Dataset rows = north.dataset("rows");
    const CheckFinite check;
    std::string seen;
    for (const auto& probe : std::vector<std::function<Tensor()>>{
             [&] { return index_select(ones({3}, DType::float32, north), 0, *rows.labels()); },
             [&] { return index_select(rows.features(), 0, *rows.labels()); },
             [&] { return log(rows.features()); },
             [&] { return rows.features().to(DType::float64); },
         }) {
      const Tensor result = probe();
      seen += failure_of([&] { north.sync(); }) + "\n";
      seen += std::to_string(north.holdings().bytes) + "\n";
      seen += failure_of([&] { result.values<double>(); }) + "\n";
    }
    nodes.stop("north");
    return seen;
  };
  const std::string harmless = transcript(2, 1);
  BOOST_TEST(mentions(harmless, {"gather: the owner of", "log: the owner of"}));
  BOOST_TEST(transcript(-2, 4711) == harmless);
}

WEFT_NODES_TEST(an_error_inside_a_job_or_a_loss_quotes_no_row) {
  const Dataset secret(ones({2, 4}), tensor<std::int64_t>({4711, 0}));
  const Node north = nodes.start(north_with({secret, Release::activations}));
  const TrainingConfig job = small_job();
  RemoteModule loss(north, job.loss);
  const std::string in_job = failure_of([&] { north.train(job, job.model.weights()).get(); });
  const std::string in_loss =
      failure_of([&] { loss(ones({2, 3}), *north.dataset("rows").labels()).item(); });
  BOOST_TEST(mentions(in_job, {"out of range"}));
  BOOST_TEST(mentions(in_loss, {"the plan failed", "owner's log"}));
  BOOST_TEST((in_job + in_loss).find("4711") == std::string::npos);
  BOOST_TEST(mentions(nodes.log(), {"index 4711"}));
}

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

WEFT_NODES_TEST(a_served_model_takes_rows_and_nothing_that_would_launder_them) {
  SiteConfig config = north_with({small_rows(5), Release::activations});
  config.models = {{"front", {front_plan(), optim::SGDOptions{.lr = 0.1}}},
                   {"loss", {small_job().loss}}};
  const Node north = nodes.start(config);
  const Dataset rows = north.dataset("rows");
  RemoteModule front(north, "front");
  RemoteModule loss(north, "loss");
  const Tensor before = front(rows.features());
  BOOST_TEST(near(before, front_plan()(small_rows(5).features()), 1e-6));
  BOOST_TEST(loss(before, *rows.labels()).backward().ok());
  const NoGrad no_grad;
  BOOST_TEST(!near(front(rows.features()), before, 1e-4));
  BOOST_TEST(fails([&] { front(rows.features() * 1000).values<float>(); }, {only_activations}));
  BOOST_TEST(fails([&] { front(reshape(rows.features(), {20})); }, {"takes"}));
  BOOST_TEST(
      fails([&] { reshape(rows.features(), {4, 5}).values<float>(); }, {"reshape: the owner"}));
}

WEFT_NODES_TEST(t8_what_the_driver_may_not_see_is_not_relayed) {
  SiteConfig config = north_with(
      {.rows = small_rows(5), .release = Release::anything, .release_to = {"bob", "shy"}});
  const Node north = nodes.start(config);
  const Node bob = nodes.start(SiteConfig{.name = "bob", .models = {{"front", {front_plan()}}}});
  const Node shy = nodes.start(SiteConfig{.name = "shy", .direct = false});
  const Node carol = nodes.start("carol");
  const Tensor x = north.dataset("rows").features();
  const auto refused = [&](const Tensor& moved, std::string_view whom) {
    return fails([&] { moved.values<float>(); }, {"is not released to", whom});
  };
  BOOST_TEST(refused(x, "\"home\""));
  BOOST_TEST(
      fails([&] { x.to(shy), shy.sync(); }, {"\"rows\" is not released to \"home\"", "north"}));
  BOOST_TEST(refused(x.to(carol), "\"carol\""));

  // The source is intact, and the terms go with it.
  const Tensor at_bob = x.to(bob);
  BOOST_TEST(
      near(RemoteModule(bob, "front")(at_bob), front_plan()(small_rows(5).features()), 1e-6));
  BOOST_TEST(refused(at_bob, "\"home\""));
  BOOST_TEST(refused(at_bob + 0, "\"home\""));
  BOOST_TEST(refused(at_bob.to(carol), "\"carol\""));
  BOOST_TEST(refused(RemoteModule(bob, front_plan())(at_bob), "\"home\""));
  const TrainingConfig job = small_job();
  BOOST_TEST(fails([&] { north.train(job, job.model.weights()).get(); }, {"nothing", "\"home\""}));
}

WEFT_NODES_TEST(the_audience_follows_gradients_and_writes_in_place) {
  const Node north = nodes.start(
      north_with({.rows = small_rows(5), .release = Release::anything, .release_to = {"home"}}));
  const Node bob = nodes.start("bob");
  const Tensor x = north.dataset("rows").features();
  const Tensor w = parameter("w", ones({5, 4}).to(north));
  Tensor total = zeros({5, 4}).to(north);
  BOOST_TEST(near(total.to(bob), zeros({5, 4})));
  total += x;
  sum(w * x).backward();
  for (const Tensor& derived : {total, *w.grad()}) {
    BOOST_TEST(near(derived, small_rows(5).features()));
    BOOST_TEST(fails([&] { derived.to(bob).values<float>(); }, {"not released to \"bob\""}));
  }
}

WEFT_NODES_TEST(a_driver_that_is_not_allowed_neither_sees_nor_uses_a_dataset) {
  const std::string address = nodes.serve(
      north_with({.rows = small_rows(9), .release = Release::anything, .allow = {"home"}}));
  const Node north = nodes.cluster().connect(address);
  BOOST_TEST(near(north.dataset("rows").features(), small_rows(9).features()));

  const std::string_view cause = "does not allow the driver \"mock\"";
  Wire mock = Wire::drive(address);
  mock.send(Describe{1});
  BOOST_TEST(mock.expect<Catalogue>().offers.empty());
  for (const Message& request : {Message(Install{small_job()}), Message(Survey{"rows", "{}"})}) {
    mock.send(request);
    BOOST_TEST(mentions(mock.expect<Refusal>().reason, {cause}));
  }
  mock.send(Steps{cpu(), {Open{1, "rows", "features"}, Send{1, 1}}});
  BOOST_TEST(fails([&] { mock.expect<Transfer>().slot.value(); }, {cause}));
}

WEFT_NODES_TEST(a_name_from_a_peer_is_never_a_path) {
  const Scratch files;
  save_npy(files / "rows.npy", ones({3, 4}));
  Wire mock =
      Wire::drive(nodes.serve(north_with({small_rows(9), Release::anything}, files.path())));
  Id id = 0;
  for (const std::string& name : {(files / "rows.npy").string(), std::string("rows.npy")}) {
    TrainingConfig job = small_job();
    job.dataset = name;
    mock.send(Install{job});
    BOOST_TEST(mentions(mock.expect<Refusal>().reason, {"it has no dataset"}));
    ++id;
    mock.send(Steps{cpu(), {Open{id, name, "value"}, Send{id, id}}});
    BOOST_TEST(fails([&] { mock.expect<Transfer>().slot.value(); }, {"does not release"}));
  }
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

WEFT_NODES_TEST(too_few_rows_are_refused_wherever_they_would_be) {
  SiteConfig config = north_with({.rows = small_rows(20), .min_rows = 5});
  config.datasets.emplace(
      "few", PublishedDataset{.rows = small_rows(4), .release = Release::anything, .min_rows = 5});
  const Node north = nodes.start(config);
  const auto federate = [&](const TrainingConfig& job, double held) {
    return Federation({north}, job, {.holdout = {held}});
  };
  TrainingConfig job = small_job();
  const auto holding = [](std::int64_t count) {
    return fraction_that_holds(count, [](const Holdout& holdout) {
      return data::split(small_rows(20), holdout).held.value().size();
    });
  };
  BOOST_TEST(federate(job, holding(15)).round().samples == 5);
  BOOST_TEST(federate(job, holding(5)).start_evaluation().get().all.rows == 5);
  BOOST_TEST(fails([&] { federate(job, holding(4)); }, {"north", "held out", "min_rows of 5"}));
  BOOST_TEST(fails([&] { federate(job, holding(16)); }, {"left to train on", "min_rows of 5"}));
  job.schedule = {.batch = 2, .steps = 2};
  BOOST_TEST(fails([&] { federate(job, 0); }, {"would use 4 rows", "min_rows of 5"}));
  job.dataset = "few";
  BOOST_TEST(fails([&] { federate(job, 0); }, {"has fewer rows", "min_rows of 5"}));
  BOOST_TEST(fails([&] { north.dataset("few").features().values<float>(); }, {"min_rows of 5"}));
}

BOOST_AUTO_TEST_CASE(a_survey_tells_nothing_of_fewer_rows_than_the_least) {
  const Scratch scratch;
  const RawData table = RawData::load(DataKind::table, scratch.write("people.csv", people()));
  Cluster cluster;
  SiteConfig config = north_with({.rows = table, .min_rows = 3});
  config.datasets.emplace("open", PublishedDataset{table});
  const Node north = cluster.spawn(config);
  const auto told = [&](const Recipe& recipe, const Holdout& holdout = {},
                        const std::string& name = "rows") {
    return data::to_json(survey({north}, name, recipe, holdout));
  };
  const Recipe recipe{.label = "ill"};
  BOOST_TEST(mentions(told(recipe, {}, "open"), {"Zermatt", "4711", "\"b\""}));
  const std::string all = told(recipe) + told({.label = "ill", .categories = {"age", "bonus"}});
  BOOST_TEST(mentions(all, {"Bern", "39.5"}));
  for (const char* rare : {"Zermatt", "4711", "\"b\"", "\"37\""}) {
    BOOST_TEST(all.find(rare) == std::string::npos, rare);
  }
  const auto holding = [&](std::int64_t count) {
    return fraction_that_holds(count, [&](const Holdout& holdout) {
      return std::ranges::count(data::held_out(holdout, table.raw(), recipe, data::Reader::owner),
                                true);
    });
  };
  BOOST_TEST(fails([&] { told(recipe, {holding(table.size() - 2)}); },
                   {"left to train on", "min_rows of 3"}));
  BOOST_TEST(fails([&] { told(recipe, {holding(2)}); }, {"held out", "min_rows of 3"}));
  // Whichever side the small ward falls on, alone it is too small.
  std::set<std::string> answers;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    answers.insert(word_after(failure_of([&] { told(recipe, {0.5, seed, "ward"}); }), "rows are "));
  }
  BOOST_TEST((answers.contains("held") && answers.contains("left")));

  for (const Recipe& probing : {Recipe{.label = "ill", .rename = {{"37", "1e9"}}},
                                Recipe{.label = "ill", .missing = {"37"}}}) {
    BOOST_TEST(fails([&] { told(probing); }, {"single out a row", proposal(probing).fingerprint}));
  }
  const std::string failure = failure_of([&] { told({.label = "bonus"}); });
  BOOST_TEST(mentions(failure, {"owner's log"}));
  BOOST_TEST(failure.find("line") == std::string::npos);
  const auto logged = warnings();
  BOOST_TEST(mentions(logged.at(logged.size() - 2), {"line 2"}));
  BOOST_TEST(mentions(logged.back(), {"north: refused home"}));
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

WEFT_NODES_TEST(the_audit_log_says_who_ran_what_and_how_much_left) {
  const Scratch state;
  const Node north = nodes.start(north_with({small_rows(9), Release::anything}, state.path()));
  const TrainingConfig job = small_job();
  north.train(job, job.model.weights(), {.number = 7}).get();
  (north.dataset("rows").features() * 2).values<float>();
  ones({1000}).to(north).values<float>();
  TrainingConfig forging = job;
  forging.dataset = "a\"}\n{\"event\":\"\xff";
  BOOST_TEST(fails([&] { Federation({north}, forging); }, {"no dataset"}));

  std::istringstream log(state.read("audit.jsonl"));
  Names lines;
  std::string events;
  for (std::string line; std::getline(log, line); lines.push_back(line)) {
    BOOST_TEST(line.starts_with(R"({"weft_audit":1,"time":"2)"));
    events += word_after(line, R"("event":")") + " ";
  }
  BOOST_TEST_REQUIRE(events == "started admitted ran sent opened opened sent refused ");
  BOOST_TEST(mentions(lines[3], {R"("what":"update","driver":"home")", R"("datasets":["rows"])",
                                 proposal(job).fingerprint, R"("round":7,"to":"home")"}));
  const int weights = 4 * (4 * 8 + 8 + 8 * 3 + 3);
  const int bytes = std::stoi(word_after(lines[3], R"("bytes":)"));
  BOOST_TEST((bytes > weights && bytes < weights + 200), bytes);
  BOOST_TEST(mentions(lines[6], {R"("what":"tensor")", R"("bytes":144})"}));
}

WEFT_NODES_TEST(nothing_leaves_while_the_audit_log_cannot_be_written) {
  const Scratch state;
  const SiteConfig config = north_with({small_rows(9), Release::anything}, state.path());
  const std::string address = nodes.serve(config);
  const Node north = nodes.cluster().connect(address);
  const Tensor x = north.dataset("rows").features();
  north.sync();
  Wire mock = Wire::drive(address);
  mock.send(Install{small_job()});
  mock.expect<Installed>();
  mock.send(Run{1, {}, arrays_of(small_job().model.weights())});
  mock.expect<Trained>();

  rename(state / "audit.jsonl", state / "old.jsonl");
  create_symlink("/dev/full", state / "audit.jsonl");
  const std::string_view cause = "cannot write its audit log";
  BOOST_TEST(fails([&] { x.values<float>(); }, {cause}));
  BOOST_TEST(fails([&] { Federation({north}, small_job()); }, {cause}));
  mock.send(Fetch{1});
  const std::string reason = mock.expect<Refusal>().reason;
  BOOST_TEST(mentions(reason, {cause}));
  BOOST_TEST(reason.find(state.path()) == std::string::npos);
  BOOST_TEST(mentions(nodes.log(), {"audit.jsonl: No space left on device"}));
  BOOST_TEST(fails([&] { Cluster().spawn(config); }, {"audit.jsonl: No space left on device"}));

  remove(state / "audit.jsonl");
  mock.send(Fetch{1});
  BOOST_TEST(mock.expect<actors::Outcome>().samples == 9);
  BOOST_TEST(near(x, small_rows(9).features()));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
