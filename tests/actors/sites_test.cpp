// What sites publish and serve, and the loaders and joins over it.

#include <future>
#include <limits>
#include <numeric>
#include <set>
#include <weft/weft.hpp>

#include "runtime/data/id_hashes.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace actors;
using Numbers = std::vector<std::int64_t>;

const std::string join_key = "a key that only the sites hold";
const optim::SGDOptions sgd{.lr = 0.1, .momentum = 0.9};

/// Made with the same weights every time.
struct Secret : nn::Module {
  nn::Linear& inner = (manual_seed(3), add<nn::Linear>("hush", 3, 64));
  nn::Linear& outer = add<nn::Linear>("outer", 64, 2);

  Tensor forward(const Tensor& x) override { return outer(tanh(inner(x))); }
};

SiteConfig serving(const std::optional<optim::Options>& optimizer = sgd) {
  Secret secret;
  return {.name = "north", .models = {{"secret", {trace(secret, {"x", {batch, 3}}), optimizer}}}};
}

Tensor inputs(std::int64_t rows) {
  return sin(reshape(arange(rows * 3), {rows, 3}).to(DType::float32));
}

/// What a model gives for some fixed rows, which stands for its weights.
Tensor probe(nn::Module& model) {
  const NoGrad no_grad;
  return model(inputs(7)).to(Place());
}

Tensor loss_of(const Tensor& output) {
  return mean(output * output).to(Place());
}

/// Each row's feature is its number, and its label is ten times that.
Dataset numbered(const Numbers& numbers) {
  return Dataset(tensor(numbers), tensor(numbers) * 10);
}

Numbers up_to(std::int64_t count) {
  return arange(count).values<std::int64_t>();
}

Numbers numbers_of(const Dataset& rows) {
  BOOST_TEST(near(*rows.labels(), rows.features() * 10));
  return rows.features().values<std::int64_t>();
}

Numbers one_epoch(DataLoader& loader) {
  Numbers all;
  for (const Dataset& rows : loader) std::ranges::copy(numbers_of(rows), std::back_inserter(all));
  return all;
}

Numbers sorted(Numbers numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

/// A site whose dataset "rows" has these numbers, with ids made of them.
SiteConfig holding(const std::string& name, const Numbers& numbers) {
  PublishedDataset dataset{numbered(numbers), Release::anything};
  for (const std::int64_t number : numbers) dataset.ids.push_back("id" + std::to_string(number));
  return {.name = name, .datasets = {{"rows", dataset}}, .join_key = join_key};
}

/// Whether a node refuses to start, with a message that holds all of `parts`.
boost::test_tools::predicate_result refuses(Nodes& nodes, const SiteConfig& config,
                                            std::initializer_list<std::string_view> parts) {
  try {
    nodes.start(config);
  } catch (const std::runtime_error& error) {
    return mentions(error.what(), parts);
  }
  return mentions("it started", parts);
}

std::string listed(const std::vector<Found>& found) {
  std::string text;
  for (const auto& [node, listing] : found) text += node.name() + "/" + listing.name + " ";
  return text;
}

/// Moves a parameter's value from one node to the other and back, and checks its gradient.
void check_moves(const Node& from, const Node& to) {
  const Tensor w = parameter("w", tensor<float>({1, 2, 3, 4}).to(from));
  const Tensor cubed = pow((w * w).to(to), 3).to(from);
  BOOST_TEST(cubed.values<float>() == (Floats{1, 64, 729, 4096}));
  BOOST_TEST(sum(cubed).backward().ok());
  BOOST_TEST(gradient(w) == (Floats{6, 192, 1458, 6144}));
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(sites, FreshThread)

WEFT_NODES_TEST(a_driver_lists_and_finds_what_is_published) {
  SiteConfig config = serving();
  config.models.at("secret").tags = {"x-ray"};
  config.tensors = {{"mean", {ones({2, 3}), {"x-ray", "statistic"}}}};
  config.datasets = {{"scans", {small_rows(5), Release::updates, {"x-ray", "chest"}}}};
  const Node north = nodes.start(config);
  const Node south = nodes.start("south", {{"films", {small_rows(2), {}, {"chest", "x-ray"}}}});

  std::string text;
  for (const Listing& listing : north.list()) {
    text += std::to_string(static_cast<int>(listing.kind)) + " " + listing.name;
    for (const Port& part : listing.parts) text += " " + part.name + to_string(part.shape);
    text += "; ";
  }
  BOOST_TEST(text ==
             "0 mean value[2, 3]; 1 scans features[5, 4] labels[5]; "
             "2 secret input[batch, 3] output[batch, 2]; ");

  const Cluster& cluster = nodes.cluster();
  BOOST_TEST(listed(cluster.find({"x-ray"})) == "north/mean north/scans north/secret south/films ");
  BOOST_TEST(listed(cluster.find({"x-ray", "chest"})) == "north/scans south/films ");
  BOOST_TEST(listed(cluster.find({"chest", "films"})) == "south/films ");
  BOOST_TEST(listed(cluster.find({"chest", "statistic"})) == "");
  BOOST_TEST(fails([&] { north.tensor("scans"); }, {"north", "no tensor \"scans\"", "\"mean\""}));
  BOOST_TEST(fails([&] { RemoteModule(south, "secret"); }, {"south", "no model", "none"}));
  nodes.kill(north);
  BOOST_TEST(listed(cluster.find({"chest"})) == "south/films ");
}

WEFT_NODES_TEST(rows_that_release_only_updates_can_be_trained_on_and_nothing_else) {
  SiteConfig config = holding("north", up_to(9));
  config.datasets.at("rows").rows = small_rows(9);
  config.datasets.at("rows").release = Release::updates;
  const std::string address = nodes.serve(config);
  const Node north = nodes.cluster().connect(address);
  BOOST_TEST(fails([&] { north.dataset("rows"); }, {"north", "release = \"activations\""}));
  BOOST_TEST(fails([&] { join({{north, "rows"}}); }, {"north", "release = \"activations\""}));
  const TrainingConfig job = small_job();
  BOOST_TEST(north.train(job, job.model.weights()).get().rows == 9);

  // The site holds to this itself, whatever a driver makes of its listing.
  Wire driver = Wire::drive(address);
  Id id = 0;
  for (const char* part : {"features", "labels", "ids", "value"}) {
    ++id;
    driver.send(Steps{cpu(), {Open{id, "rows", part}, Send{id, id, via_driver, true}}});
    const detail::Fault fault = driver.expect<Transfer>().slot.fault;
    BOOST_TEST(mentions(fault ? *fault : "it was sent", {"does not release", part}));
  }
}

WEFT_NODES_TEST(no_driver_changes_or_frees_what_is_published) {
  SiteConfig config = holding("north", {1, 2});
  config.tensors = {{"t", {tensor<float>({1, 2})}}};
  const std::string address = nodes.serve(config);
  for (int driver = 0; driver < 2; ++driver) {
    const Node north = nodes.cluster().connect(address);
    for (int use = 0; use < 2; ++use) {
      Tensor t = north.tensor("t");
      BOOST_TEST(t.place() == north);
      t *= 10;
      BOOST_TEST(t.values<float>() == (Floats{10, 20}));
      Tensor features = north.dataset("rows").features();
      features += 1;
      BOOST_TEST(features.values<float>() == (Floats{2, 3}));
    }
    BOOST_TEST(north.holdings().tensors == 0U);
    nodes.destroy_cluster();
  }
}

WEFT_NODES_TEST(t8_a_node_that_allows_no_direct_transfers_is_relayed) {
  const Node shy = nodes.start(SiteConfig{.name = "shy", .direct = false});
  check_moves(shy, nodes.start("alice"));
  const Node bob = nodes.start("bob");
  check_moves(bob, shy);
  BOOST_TEST(mentions(nodes.log(), {"relaying", "alice", "bob", "allows no direct transfers"}));
  const std::uint64_t before = nodes.cluster().traffic().received;
  BOOST_TEST(sum(ones({100'000}, DType::float32, shy).to(bob)).item() == 100'000);
  if (nodes.where() == Where::processes) {
    BOOST_TEST(nodes.cluster().traffic().received - before > 400'000U);
  }
  BOOST_TEST(shy.holdings().tensors + bob.holdings().tensors == 0U);
}

WEFT_NODES_TEST(t8_two_nodes_that_fail_to_meet_are_relayed) {
  const Node alice = nodes.start("alice");
  const std::string address = nodes.serve("bob");
  // Bob has a link to another node of her name, and so refuses hers.
  Wire namesake = Wire::dial(address);
  namesake.greet({"alice", Role::node});
  namesake.send(Steps{});
  namesake.expect<Refusal>();
  const Node bob = nodes.cluster().connect(address);
  check_moves(alice, bob);
  check_moves(bob, alice);
  BOOST_TEST(mentions(nodes.log(), {"relaying between alice and bob"}));
  BOOST_TEST(alice.holdings().tensors + bob.holdings().tensors == 0U);
}

WEFT_NODES_TEST(a_served_model_computes_and_learns_as_it_would_locally) {
  for (const optim::Options& options : {optim::Options(sgd), {optim::AdamOptions{.lr = 0.01}}}) {
    SiteConfig config = serving(options);
    config.name += std::to_string(options.index());
    const Node north = nodes.start(config);
    RemoteModule remote(north, "secret");
    Secret local;
    optim::Optimizer optimizer(local.parameters(), options);
    const Tensor untrained = probe(local);
    for (const std::int64_t rows : {4, 4, 1, 9, 4}) {
      const Tensor x = parameter("x", inputs(rows));
      const Tensor output = remote(x);
      BOOST_TEST(output.place() == north);
      BOOST_TEST(loss_of(output).backward().ok());

      const Tensor y = parameter("y", inputs(rows));
      const Tensor expected = local(y);
      optimizer.zero_grad();
      loss_of(expected).backward();
      optimizer.step();
      BOOST_TEST(near(output, expected, 1e-5));
      BOOST_TEST(near(*x.grad(), *y.grad(), 1e-5));
    }
    BOOST_TEST(near(probe(remote), probe(local), 1e-5));
    BOOST_TEST(!near(probe(remote), untrained, 1e-2));
  }
}

WEFT_NODES_TEST(two_calls_in_one_pass_step_once) {
  RemoteModule remote(nodes.start(serving()), "secret");
  Secret local;
  for (nn::Module* model : std::vector<nn::Module*>{&remote, &local}) {
    BOOST_TEST((loss_of((*model)(inputs(4))) + loss_of((*model)(inputs(2)))).backward().ok());
  }
  optim::SGD(local.parameters(), sgd).step();
  BOOST_TEST(near(probe(remote), probe(local), 1e-6));
}

WEFT_NODES_TEST(a_pass_that_fails_steps_nothing) {
  const Node north = nodes.start(serving());
  const Node bob = nodes.start("bob");
  RemoteModule remote(north, "secret");
  const Tensor before = probe(remote);

  const Tensor spare = parameter("spare", ones({1}));
  const auto strict = [&] {
    (loss_of(remote(inputs(4))) + sum(detach(spare))).backward({.strict = true});
  };
  BOOST_TEST(fails(strict, {"strict", "spare"}));
  BOOST_TEST(near(probe(remote), before));

  // The site's share succeeds, and the one behind it does not.
  const auto aborted = [&] {
    const CheckFinite check;
    loss_of(remote(sqrt(parameter("x", zeros({4, 3}, DType::float32, bob))))).backward();
  };
  BOOST_TEST(fails(aborted, {"backward of sqrt", "on bob"}));
  BOOST_TEST(near(probe(remote), before));

  const auto spoiled = [&] {
    remote(inputs(4)).backward(full({4, 2}, std::numeric_limits<double>::quiet_NaN()).to(north));
  };
  BOOST_TEST(fails(spoiled, {"the model \"secret\" failed", "owner's log"}));
  BOOST_TEST(mentions(nodes.log(), {"a weight's gradient is not finite"}));
  BOOST_TEST(near(probe(remote), before));

  // Nothing of those is left over for the next step.
  Secret local;
  loss_of(remote(inputs(4))).backward();
  loss_of(local(inputs(4))).backward();
  optim::SGD(local.parameters(), sgd).step();
  BOOST_TEST(near(probe(remote), probe(local), 1e-6));
}

WEFT_NODES_TEST(evaluation_and_frozen_models_pass_gradients_and_never_step) {
  SiteConfig config = serving();
  config.models.emplace("frozen", serving({}).models.at("secret"));
  const Node north = nodes.start(config);
  RemoteModule evaluating(north, "secret");
  evaluating.eval();
  RemoteModule frozen(north, "frozen");
  Secret local;
  const Tensor y = parameter("y", inputs(4));
  loss_of(local(y)).backward();

  const Holdings held = north.holdings();
  for (RemoteModule* model : {&evaluating, &frozen}) {
    const Tensor x = parameter("x", inputs(4));
    BOOST_TEST(loss_of((*model)(x)).backward().ok());
    BOOST_TEST(near(*x.grad(), *y.grad(), 1e-6));
    BOOST_TEST(near(probe(*model), probe(local)));
  }
  evaluating.train();
  for (int i = 0; i < 100; ++i) {
    evaluating(inputs(4));
    const NoGrad no_grad;
    BOOST_TEST(!evaluating(inputs(4)).requires_grad());
  }
  BOOST_TEST(near(probe(evaluating), probe(local)));
  // The thread remembers its calls until its next pass.
  BOOST_TEST(names(sum(y).backward()) == "secret.weights");
  BOOST_TEST((north.holdings() == held));
}

WEFT_NODES_TEST(the_inside_of_a_served_model_never_reaches_the_driver) {
  nn::Sequential large;
  large.then<nn::Linear>(3, 100'000).then<nn::Tanh>().then<nn::Linear>(100'000, 2);
  const std::string address =
      nodes.serve({.name = "north", .models = {{"large", {trace(large, {"x", {batch, 3}}), sgd}}}});
  const Node north = nodes.cluster().connect(address);
  RemoteModule remote(north, "large");
  const BackwardReport report = loss_of(remote(inputs(4))).backward();
  north.sync();
  BOOST_TEST(remote.parameters().empty());
  BOOST_TEST(remote.state_dict().empty());
  BOOST_TEST(report.parameters.at(0).name == "large.weights");
  for (const char* word : {"tanh", "linear", "0.weight", "100000"}) {
    BOOST_TEST(to_json(report).find(word) == std::string::npos, word);
  }
  // Even its smallest layer has 400,000 bytes.
  BOOST_TEST(nodes.cluster().traffic().received < 10'000U);
  BOOST_TEST(fails([&] { north.tensor("large"); }, {"no tensor"}));
  BOOST_TEST(fails([&] { remote(ones({4, 5})); }, {"\"large\" on north", "[batch, 3]", "[4, 5]"}));

  Wire driver = Wire::drive(address);
  driver.send(Steps{cpu(), {Open{1, "large", "0.weight"}, Send{1, 1, via_driver, true}}});
  const detail::Fault fault = driver.expect<Transfer>().slot.fault;
  BOOST_TEST(mentions(fault ? *fault : "it was sent", {"does not release"}));
}

WEFT_NODES_TEST(a_served_model_keeps_its_weights_across_a_restart) {
  const Scratch scratch;
  SiteConfig config = serving();
  config.state_dir = scratch / "state";
  RemoteModule remote(nodes.start(config), "secret");
  Secret local;
  loss_of(remote(inputs(4))).backward();
  loss_of(local(inputs(4))).backward();
  optim::SGD(local.parameters(), sgd).step();
  const Tensor trained = probe(remote);

  RemoteModule again(nodes.restart(config), "secret");
  BOOST_TEST(near(probe(again), trained));
  BOOST_TEST(near(load_weights(scratch / "state/secret.safetensors"), local.state_dict(), 1e-6));
  config.models.at("secret").optimizer.reset();
  RemoteModule frozen(nodes.restart(config), "secret");
  BOOST_TEST(near(probe(frozen), trained));
  nodes.stop("north");

  std::string bytes = scratch.read("state/secret.safetensors");
  bytes[bytes.size() - 4] ^= 1;  // The last bit of one weight.
  scratch.write("state/secret.safetensors", bytes);
  BOOST_TEST(refuses(nodes, config, {"secret.safetensors", "checksum"}));
}

WEFT_NODES_TEST(a_restart_changes_neither_a_served_models_dropout_nor_its_optimiser) {
  nn::Sequential net;
  net.then<nn::Linear>(4, 32).then<nn::Dropout>(0.5).then<nn::Linear>(32, 1);
  const Plan plan = trace(net, {"x", {batch, 4}});
  const auto train = [&](std::uint64_t seed, int restart_before) {
    const Scratch scratch;
    SiteConfig config{.name = "north"};
    config.state_dir = scratch / "state";
    config.models["net"] = {.plan = plan, .optimizer = optim::AdamOptions{.lr = 0.1}, .seed = seed};
    Node north = nodes.start(config);
    for (int step = 0; step < 4; ++step) {
      if (step == restart_before) north = nodes.restart(config);
      mean(pow(RemoteModule(north, "net")(ones({3, 4})), 2)).backward();
    }
    nodes.stop("north");
    return load_weights(scratch / "state/net.safetensors");
  };
  const Weights unbroken = train(1, -1);
  BOOST_TEST(near(train(1, 2), unbroken));
  BOOST_TEST(!near(train(2, -1), unbroken, 1e-3));
  BOOST_TEST(nodes.log().find("afresh") == std::string::npos);
}

WEFT_NODES_TEST(a_served_models_optimiser_state_is_used_only_with_its_own_weights) {
  const Scratch scratch;
  SiteConfig config = serving();
  config.state_dir = scratch.path();
  config.models.at("secret").optimizer = optim::AdamOptions();
  loss_of(RemoteModule(nodes.start(config), "secret")(inputs(4))).backward();
  nodes.stop("north");
  const std::string state = scratch.read("secret.optimizer");
  const auto starts_afresh = [&] {
    const std::size_t before = nodes.where() == Where::in_process ? nodes.log().size() : 0;
    nodes.start(config);
    nodes.stop("north");
    return nodes.log().find("starts afresh", before) != std::string::npos;
  };

  // A save that was cut short after it had replaced the weights.
  std::filesystem::rename(scratch / "secret.optimizer", scratch / "secret.optimizer-next");
  BOOST_TEST(!starts_afresh());
  BOOST_TEST((scratch.read("secret.optimizer") == state));

  std::string damaged = state;
  damaged.back() ^= 1;
  scratch.write("secret.optimizer", damaged);
  BOOST_TEST(refuses(nodes, config, {"secret.optimizer", "checksum"}));
  Weights newer = load_weights(scratch.write("secret.optimizer", state));
  newer.at("version") = full({}, 2, DType::int64);
  save_weights(scratch / "secret.optimizer", newer);
  BOOST_TEST(refuses(nodes, config, {"secret.optimizer", "version is 2"}));

  scratch.write("secret.optimizer", state);
  save_weights(scratch / "secret.safetensors", Secret().state_dict());
  BOOST_TEST(starts_afresh());
}

WEFT_NODES_TEST(a_saved_file_that_is_no_use_is_an_error_and_stays_as_it_is) {
  const Scratch scratch;
  SiteConfig config = serving();
  config.state_dir = scratch.path();
  const std::string file = "secret.safetensors";
  const auto check_refused = [&](std::string_view cause) {
    const std::string bytes = scratch.read(file);
    BOOST_TEST(refuses(nodes, config, {"cannot serve \"secret\"", file, cause}));
    BOOST_TEST((scratch.read(file) == bytes));
  };
  Weights weights = Secret().state_dict();
  save_weights(scratch / file, weights);
  scratch.write(file, scratch.read(file).substr(0, 1000));
  check_refused("truncated");
  weights.at("hush.bias") = zeros({64}) / 0;
  save_weights(scratch / file, weights);
  check_refused("hush.bias");
  weights.at("hush.bias") = zeros({63});
  save_weights(scratch / file, weights);
  check_refused("does not fit");

  config.state_dir = scratch / file / "below a file";
  BOOST_TEST(refuses(nodes, config, {"cannot serve \"secret\"", "below a file"}));
}

WEFT_NODES_TEST(federate_gives_each_node_its_share) {
  const std::vector<Node> sites{nodes.start("alice"), nodes.start("bob")};
  const Dataset all = numbered(up_to(7));
  const std::vector<Dataset> runs = federate(all, sites, Partition::contiguous);
  BOOST_TEST(numbers_of(runs.at(0)) == (Numbers{0, 1, 2, 3}));
  BOOST_TEST(numbers_of(runs.at(1)) == (Numbers{4, 5, 6}));
  const std::vector<Dataset> shares = federate(all, {sites[1], sites[0]}, Partition::iid, 4);
  BOOST_TEST(shares.at(0).place() == sites[1]);
  BOOST_TEST(shares.at(1).place() == sites[0]);
  BOOST_TEST(numbers_of(shares[1]) == (Shard{1, 2, Partition::iid, 4}.rows(7)));
  BOOST_TEST(federate(numbered({1}), sites).at(1).size() == 0);
  BOOST_TEST(fails([&] { federate(all, {}); }, {"at least one node"}));
}

WEFT_NODES_TEST(a_loader_goes_from_site_to_site_in_a_new_order_each_epoch) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const Dataset all = numbered(up_to(19));
  {
    std::vector<Dataset> shares = federate(all, {alice, bob}, Partition::contiguous);
    shares.insert(shares.begin() + 1, numbered({}));
    DataLoader in_order(shares, {.batch = 5, .shuffle = false});
    std::string visits;
    for (const Dataset& rows : in_order)
      visits += rows.place().node() + std::to_string(rows.size());
    BOOST_TEST(visits == "alice5alice5bob5bob4");
    BOOST_TEST(in_order.size() == 4);
    BOOST_TEST(in_order.rows() == 19);
    BOOST_TEST(one_epoch(in_order) == up_to(19));
  }
  {
    DataLoader remote(federate(all, {alice, bob}), {.batch = 4, .seed = 1});
    DataLoader local(federate(all, {Place(), Place()}), {.batch = 3, .seed = 1});
    DataLoader reseeded(federate(all, {Place(), Place()}), {.batch = 4, .seed = 2});
    std::set<Numbers> orders;
    for (int epoch = 0; epoch < 3; ++epoch) {
      const Numbers order = one_epoch(remote);
      BOOST_TEST(sorted(order) == up_to(19));
      BOOST_TEST(one_epoch(local) == order);
      orders.insert({order, one_epoch(reseeded)});
    }
    BOOST_TEST(orders.size() == 6U);
  }
  BOOST_TEST(alice.holdings().tensors + bob.holdings().tensors == 0U);
  BOOST_TEST(DataLoader(all, {.batch = std::numeric_limits<std::int64_t>::max()}).size() == 1);
  BOOST_TEST(fails([&] { DataLoader(all, {.batch = 0}); }, {"at least 1, not 0"}));
  BOOST_TEST(fails([&] { JoinedLoader({all, numbered({1})}); }, {"19 and 1"}));
}

WEFT_NODES_TEST(a_join_matches_rows_by_id) {
  const std::vector<Node> sites{nodes.start(holding("a", {0, 1, 2, 3, 4, 5, 6, 7, 8, 9})),
                                nodes.start(holding("b", {12, 9, 8, 7, 6, 5, 4, 3, 2, 1})),
                                nodes.start(holding("c", {3, 12, 8, 0, 1, 6, 2, 5, 9}))};
  JoinedLoader loader =
      join({{sites[0], "rows"}, {sites[1], "rows"}, {sites[2], "rows"}}, {.batch = 3});
  BOOST_TEST(loader.rows() == 7);
  BOOST_TEST(loader.size() == 3);
  std::vector<Numbers> orders(2);
  for (Numbers& order : orders) {
    for (const std::vector<Dataset>& batches : loader) {
      const Numbers first = numbers_of(batches.at(0));
      for (std::size_t i = 0; i < sites.size(); ++i) {
        BOOST_TEST(batches.at(i).place() == sites[i]);
        BOOST_TEST(numbers_of(batches[i]) == first);
      }
      order.insert(order.end(), first.begin(), first.end());
    }
    BOOST_TEST(sorted(order) == (Numbers{1, 2, 3, 5, 6, 8, 9}));
  }
  BOOST_TEST(orders[0] != orders[1]);
}

WEFT_NODES_TEST(a_join_that_cannot_be_made_says_why) {
  const Node a = nodes.start(holding("a", {1, 2}));
  SiteConfig config = holding("b", {1, 2});
  config.join_key = "another key altogether";
  config.datasets.emplace("bare", PublishedDataset{numbered({1}), Release::anything});
  const Node b = nodes.start(config);
  BOOST_TEST(fails([&] { join({{a, "rows"}, {b, "rows"}}); },
                   {R"("rows" on a and "rows" on b share no id)", "join key"}));
  BOOST_TEST(fails([&] { join({{a, "rows"}, {b, "bare"}}); }, {"\"bare\" on b", "no ids"}));
  BOOST_TEST(fails([&] { join({}); }, {"at least one dataset"}));

  BOOST_TEST(refuses(nodes, holding("c", {1, 2, 1}), {"1 and 3 have the same id, \"id1\""}));
  config = holding("c", {1, 2});
  config.datasets.at("rows").ids.pop_back();
  BOOST_TEST(refuses(nodes, config, {"2 rows", "1 id"}));
  config = holding("c", {1, 2});
  config.join_key = "short";
  BOOST_TEST(refuses(nodes, config, {"join_key", "at least 16 bytes"}));
}

BOOST_AUTO_TEST_CASE(an_id_is_hashed_with_hmac_sha_256) {
  // The first test case of RFC 4231.
  const std::vector<std::string> ids{"Hi There"};
  BOOST_TEST(detail::wrap(detail::hash_ids(ids, std::string(20, '\x0b'))).values<std::int64_t>() ==
             (Numbers{0xb0, 0x34, 0x4c, 0x61, 0xd8, 0xdb, 0x38, 0x53, 0x5c, 0xa8, 0xaf, 0xce, 0xaf,
                      0x0b, 0xf1, 0x2b}));
}

BOOST_AUTO_TEST_CASE(a_join_refuses_a_site_that_lies_about_its_ids) {
  const auto check_refused = [](const Shape& claimed, const std::optional<Shape>& sent,
                                std::string_view cause) {
    Cluster cluster;
    MockSite liar = MockSite::join(cluster, "liar");
    auto joining = std::async(std::launch::async, [&] { join({{liar.node, "rows"}}); });
    const Offer offer{
        {Listing::Kind::dataset, "rows", {}, {{"features", {3}}, {"ids", claimed, DType::uint8}}}};
    // The steps that open the features may come before or after the second question.
    for (int questions = 2, reads = sent ? 1 : 0; questions + reads > 0;) {
      const Message message = liar.wire.next_message();
      if (const auto* question = std::get_if<Describe>(&message)) {
        liar.wire.send(Catalogue{question->request, {offer}});
        --questions;
      } else if (const auto* read = std::get_if<Send>(&std::get<Steps>(message).list.back())) {
        const detail::Array hashes = detail::fetch(zeros(*sent, DType::uint8));
        liar.wire.send(Transfer{via_driver, read->transfer, {hashes}});
        --reads;
      }
    }
    BOOST_TEST(fails([&] { joining.get(); }, {cause}));
  };
  check_refused({3, 16}, Shape{3, 16}, "\"rows\" on liar: rows 1 and 2 have the same id");
  check_refused({3, 16}, Shape{1, 16}, "uint8[1, 16] came where uint8[3, 16]");
  check_refused({4, 16}, std::nullopt, "it has 3 rows, but its ids are uint8[4, 16]");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
