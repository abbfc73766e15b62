// Who may use a site's dataset, and what may leave the site.

#include <weft/weft.hpp>

#include "tests/actors/examples.hpp"
#include "tests/actors/owner_examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/tagger.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace actors;

constexpr std::string_view only_activations = "\"rows\" releases only activations";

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

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
