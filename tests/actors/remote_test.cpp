// Tensors on nodes: ops, moves, failures and lifetimes, and what a peer's bad steps can do.

#include <future>
#include <random>
#include <sstream>
#include <weft/interceptor.hpp>
#include <weft/nn.hpp>

#include "actors/cluster/runtime.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/samples.hpp"
#include "tests/support/tensors.hpp"

#include "runtime/tensor/access.hpp"

namespace weft::test {
namespace {

using namespace actors;
using namespace std::chrono_literals;

detail::Instruction instruction(Op op, std::vector<Id> inputs, std::vector<Id> outputs,
                                Attributes attributes = {}) {
  return {op, std::move(attributes), std::move(inputs), std::move(outputs),
          std::make_shared<const Source>(Source{"mock.cpp", 1})};
}

Put put(Id id, const Tensor& value) {
  return {id, {detail::fetch(value)}};
}

/// Runs some steps, and reads a value: its elements as text, or its fault.
std::string read(Wire& driver, std::vector<Step> steps, Id value) {
  steps.emplace_back(Send{value, 1, via_driver, true});
  driver.send(Steps{cpu(), std::move(steps)});
  const detail::Slot slot = driver.expect<Transfer>().slot;
  if (slot.fault) return *slot.fault;
  std::ostringstream text;
  if (slot.array.memory) text << detail::wrap(slot.array);
  return text.str();
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(remote, FreshThread)

WEFT_NODES_TEST(every_op_gives_the_same_bits_on_a_node) {
  const Node bob = nodes.start("bob");
  for (const DType real : {DType::float32, DType::float64}) {
    for (const Sample& sample : samples(real)) {
      BOOST_TEST_INFO_SCOPE(sample.name);
      BOOST_TEST(difference(run(sample, bob), run(sample)) == "");
    }
  }
  BOOST_TEST(bob.holdings().tensors == 0U);
}

WEFT_NODES_TEST(numbers_that_a_batch_shares_change_no_result) {
  const Node bob = nodes.start("bob");
  const auto results = [](const Place& place) {
    std::mt19937 random(7);
    const std::array numbers{0.0, -0.0, 1.0, 2.0};
    const Tensor w = parameter("w", tensor<float>({1, -2}).to(place));
    Tensor x = w;
    std::vector<Tensor> kept;
    for (int i = 0; i < 300; ++i) {
      const double number = numbers[random() % numbers.size()];
      switch (random() % 5) {
        case 0: x = tanh(x * (number + 0.5)); break;  // Backward keeps this one.
        case 1: x = x + number; break;
        case 2: kept.push_back(1 / full({}, number, DType::float32, place)); break;
        case 3: kept.push_back(full({}, number, DType::float64, place)); break;
        default: kept.push_back(full({}, number, DType::float32, place).to(Place()));
      }
    }
    sum(x).backward();
    std::vector<double> values = w.grad()->values<double>();
    for (const Tensor& each : kept) values.push_back(each.item());
    return values;
  };
  BOOST_TEST(results(bob) == results(Place()), boost::test_tools::per_element());
  BOOST_TEST(bob.holdings().tensors == 0U);
}

WEFT_NODES_TEST(every_type_and_size_moves_between_any_two_places) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  for (const DType dtype :
       {DType::float32, DType::float64, DType::int64, DType::uint8, DType::boolean}) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{3, 2}, Shape{300'000}}) {
      const Tensor x = (rand(shape) * 3).to(dtype);
      const Tensor moved = x.to(alice).to(bob).to(alice);
      BOOST_TEST(moved.place() == alice);
      BOOST_TEST(difference(moved.to(Place()), x) == "");
    }
  }
}

WEFT_NODES_TEST(a_handle_answers_without_its_node_and_keeps_its_identity) {
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", tensor<float>({1, 2}));
  const Tensor product = w.to(bob) * 2;
  Tensor counts = tensor<std::int64_t>({1, 2}).to(bob);
  const Tensor alias = counts;
  counts += 10;
  BOOST_TEST(alias.place() == bob);
  BOOST_TEST(alias.values<std::int64_t>() == (std::vector<std::int64_t>{11, 12}));

  nodes.kill(bob);
  BOOST_TEST(product.requires_grad());
  BOOST_TEST(*product.grad_fn() == *(w * 2).grad_fn());
  BOOST_TEST(!counts.requires_grad());
  BOOST_TEST(!counts.grad_fn());
  BOOST_TEST(fails([&] { product.values<float>(); }, {"bob was lost", "remote_test.cpp"}));
  BOOST_TEST(fails([&] { product + 1; }, {"bob was lost", "remote_test.cpp"}));
}

WEFT_NODES_TEST(an_interceptor_replaces_a_remote_op) {
  const Tensor x = tensor<float>({5}).to(nodes.start("bob"));
  Tensor inside;
  {
    const Interceptor subtracts([](weft::Call call) {
      if (call.op == Op::add) call.op = Op::sub;
      return dispatch(call);
    });
    inside = x + 1;
  }
  BOOST_TEST(inside.item() == 4);
  BOOST_TEST((x + 1).item() == 6);
}

WEFT_NODES_TEST(work_starts_without_a_wait) {
  const std::string address = nodes.serve("bob");
  Cluster observer;
  const Node seen = observer.connect(address);
  const Tensor x = ones({3}, DType::float32, nodes.cluster().connect(address));
  BOOST_TEST(eventually([&] { return seen.holdings() == Holdings{1, 12}; }));
}

WEFT_NODES_TEST(a_failure_poisons_what_follows_and_surfaces_once) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const Tensor x = tensor<float>({1, 2}).to(alice);
  const Tensor index = tensor<std::int64_t>({5}).to(alice);
  const std::string line = "remote_test.cpp:" + std::to_string(__LINE__ + 1);
  const auto bad = [&] { return index_select(x, 0, index); };

  const Tensor poisoned = bad().to(bob) * 2;
  for (int i = 0; i < 2; ++i) {
    BOOST_TEST(fails([&] { poisoned.item(); }, {"gather", "5", "on alice", line}));
  }
  nodes.cluster().sync();

  // A failure whose result nobody reads is not lost.
  bad();
  BOOST_TEST(fails([&] { x.values<float>(); }, {"gather", "on alice", line}));
  bad();
  BOOST_TEST(fails([&] { nodes.cluster().sync(); }, {"gather", "on alice", line}));
  BOOST_TEST(x.values<float>() == (Floats{1, 2}));

  zeros({std::int64_t{1} << 42}, DType::float32, bob);
  BOOST_TEST(fails([&] { bob.sync(); }, {"17592186044416 bytes", "on bob"}));
}

WEFT_NODES_TEST(a_move_between_nodes_does_not_cross_the_driver) {
  const Node alice = nodes.cluster().connect(nodes.serve("alice"));
  const Node bob = nodes.start("bob");
  const Tensor x = ones({1'000'000}, DType::float32, alice);
  BOOST_TEST(sum(x.to(bob).to(alice)).item() == 1'000'000);
  // The links of a node in this process count as the cluster's.
  const std::uint64_t own = nodes.where() == Where::in_process ? 4'000'000 : 0;
  BOOST_TEST(nodes.cluster().traffic().received - own < 10'000U);
  BOOST_TEST(nodes.log().find("relaying") == std::string::npos);
}

WEFT_NODES_TEST(d4_an_optimisers_state_follows_its_parameters) {
  const std::vector<Place> places{nodes.start("alice"), nodes.start("bob"), Place()};
  const auto train = [&](bool travels) {
    manual_seed(4);
    nn::Sequential net;
    net.then<nn::Linear>(3, 4).then<nn::Tanh>().then<nn::Linear>(4, 1);
    optim::Adam adam(net.parameters(), {.lr = 0.1});
    for (std::size_t step = 0; step < 9; ++step) {
      // The two layers are never in one place.
      const Place first = travels ? places[step / 2 % 3] : Place();
      const Place second = travels ? places[(step / 2 + 1) % 3] : Place();
      net[0].to(first);
      net[2].to(second);
      adam.zero_grad();
      const Tensor output = net[2](net[1](net[0](randn({5, 3}).to(first))).to(second));
      mean(output * output).backward();
      adam.step();
    }
    return net.state_dict();
  };
  BOOST_TEST(near(train(true), train(false)));
}

WEFT_NODES_TEST(d5_inputs_in_two_places_are_refused_at_the_call) {
  const Tensor a = ones({2}).to(nodes.start("alice"));
  Tensor b = ones({2}).to(nodes.start("bob"));
  const std::string line = "remote_test.cpp:" + std::to_string(__LINE__ + 1);
  BOOST_TEST(fails([&] { a + b; }, {"add", "alice and bob", line}));
  BOOST_TEST(fails([&] { matmul(a, ones({2})); }, {"alice and home"}));
  BOOST_TEST(fails([&] { b.assign(a); }, {"on bob", "on alice"}));
  Cluster other;
  BOOST_TEST(fails([&] { a.to(other.spawn("carol")); }, {"alice and carol", "different clusters"}));
}

WEFT_NODES_TEST(t1_nothing_piles_up) {
  const Node bob = nodes.start("bob", published(8));
  Dispatcher& dispatcher = bob.state()->runtime->driver().dispatcher();
  {
    Tensor x = zeros({4}, DType::float32, bob);
    for (int i = 0; i < 100'000; ++i) x = x + 1;
    BOOST_TEST((bob.holdings() == Holdings{1, 16}));
    BOOST_TEST(x.values<float>() == Floats(4, 100'000));

    nn::Linear layer(4, 4);
    layer.to(bob);
    const Holdings before = bob.holdings();
    for (int i = 0; i < 1000; ++i) tanh(layer(x));
    BOOST_TEST((bob.holdings() == before));
  }
  for (int round = 0; round < 20; ++round) {
    const TrainingConfig config = small_job();
    config.model(ones({2, 4}, DType::float32, bob));
    BOOST_TEST(bob.train(config, config.model.weights()).get().rows == 8);
  }
  BOOST_TEST((bob.holdings() == Holdings{}));
  BOOST_TEST(bob.list().size() == 1U);
  auto lock = dispatcher.lock();
  BOOST_TEST(dispatcher.outstanding(lock) <= 1U);  // The marker of the last window.
}

WEFT_NODES_TEST(t1_a_driver_cannot_run_far_ahead_of_its_node) {
  const std::string address = nodes.serve("bob", published(8));
  Federation busy({nodes.cluster().connect(address)}, endless_job());
  busy.start_round();
  BOOST_REQUIRE(eventually([&] { return busy.progress() > 0; }));

  Cluster hasty({.request_timeout = 200ms});
  Tensor x = zeros({}, DType::float32, hasty.connect(address));
  std::size_t ops = 0;
  const auto queue = [&] {
    for (; ops < 1'000'000; ++ops) x = -x;
  };
  BOOST_TEST(fails(queue, {"bob did not answer within 0.2 s"}));
  BOOST_TEST(ops <= 2 * Dispatcher::window_weight);
}

WEFT_NODES_TEST(t2_a_tensor_may_outlive_its_cluster) {
  const std::string address = nodes.serve("bob");
  const Node near = nodes.start("near");
  const Tensor w = parameter("w", ones({4}).to(nodes.cluster().connect(address)));
  const Tensor loss = sum((w * w).to(near));
  Cluster observer;
  const Node bob = observer.connect(address);
  nodes.cluster().sync();
  BOOST_TEST(bob.holdings().tensors == 1U);

  nodes.destroy_cluster();
  BOOST_TEST(fails([&] { w.values<float>(); }, {"bob", "the cluster was destroyed"}));
  BOOST_TEST(fails([&] { loss * 2; }, {"near", "the cluster was destroyed"}));
  BOOST_TEST(fails([&] { w.to(near); }, {"the cluster was destroyed"}));
  BOOST_TEST(fails([&] { loss.backward(); }, {"the cluster was destroyed"}));
  BOOST_TEST(fails([&] { near.list(); }, {"the cluster was destroyed"}));
  BOOST_TEST(eventually([&] { return bob.holdings() == Holdings{}; }));
}

WEFT_NODES_TEST(t2_a_node_frees_what_a_dead_driver_held) {
  const std::string address = nodes.serve("bob");
  const Node bob = nodes.cluster().connect(address);
  {
    // It dies with a value held, its stream stuck, and a transfer that nothing has received.
    Wire driver = Wire::drive(address);
    driver.send(
        Steps{cpu(), {put(1, ones({4})), Receive{2, 2, via_driver, {}}, put(3, ones({4}))}});
    driver.send(Transfer{via_driver, 9, put(0, ones({2})).slot});
    BOOST_TEST(eventually([&] { return bob.holdings() == Holdings{2, 24}; }));
  }
  BOOST_TEST(eventually([&] { return bob.holdings() == Holdings{}; }));
}

WEFT_NODES_TEST(t3_a_late_result_is_dropped_and_the_node_stays_usable) {
  const std::string address = nodes.serve("bob", published(8));
  std::optional<Federation> busy(std::in_place, std::vector{nodes.cluster().connect(address)},
                                 endless_job());
  busy->start_round();
  BOOST_REQUIRE(eventually([&] { return busy->progress() > 0; }));

  Cluster hasty({.request_timeout = 1s});
  const Node bob = hasty.connect(address);
  const Tensor x = full({}, 21, DType::float32, bob);
  BOOST_TEST(fails([&] { (x + 1).item(); }, {"bob did not answer within 1 s"}));
  busy.reset();
  BOOST_TEST(eventually([&] { return !fails([&] { bob.sync(); }, {}); }));
  BOOST_TEST((x * 2).item() == 42);
  BOOST_TEST((bob.holdings() == Holdings{1, 4}));
  Dispatcher& dispatcher = bob.state()->runtime->driver().dispatcher();
  auto lock = dispatcher.lock();
  BOOST_TEST(dispatcher.outstanding(lock) == 0U);
}

WEFT_NODES_TEST(bad_steps_are_errors_for_their_sender_alone) {
  const std::string address = nodes.serve("bob", published(8));
  const Node bob = nodes.cluster().connect(address);
  const Tensor mine = tensor<float>({1, 2}).to(bob);
  bob.sync();
  const Id theirs = mine.cell()->value->id;

  Wire peer = Wire::drive(address);
  const Id x = theirs + 1;
  Id y = x;
  BOOST_TEST(mentions(read(peer, {put(x, tensor<float>({7}))}, x), {"{7}"}));
  const auto refused = [&](Op op, std::vector<Id> inputs, Attributes attributes = {}) {
    std::vector<Id> outputs{++y};
    if (op == Op::call || op == Op::call_grad) outputs.push_back(++y);
    return read(peer, {instruction(op, std::move(inputs), outputs, std::move(attributes))}, y);
  };
  BOOST_TEST(mentions(read(peer, {}, theirs), {"is unknown"}));
  BOOST_TEST(mentions(refused(Op::neg, {theirs}), {"is unknown", "mock.cpp:1"}));
  BOOST_TEST(mentions(refused(Op::add, {x}), {"add", "2 inputs"}));
  BOOST_TEST(mentions(refused(Op::reshape, {x}, {Shape{9}}), {"reshape", "[9]"}));
  BOOST_TEST(mentions(refused(Op::broadcast, {x}, {Shape{batch}}), {"batch"}));
  BOOST_TEST(mentions(refused(Op::receive, {}, {std::int64_t{1}, DType::float32, Shape{}}),
                      {"cannot run"}));
  BOOST_TEST(mentions(
      refused(Op::call, {x, x},
              {std::int64_t{0}, std::int64_t{0}, std::int64_t{0}, DType::float32, Shape{}}),
      {"no model 0"}));
  BOOST_TEST(
      mentions(refused(Op::call_grad, {x, x},
                       {DType::float32, Shape{}, std::int64_t{1}, std::int64_t{1}, Shape{0}}),
               {"kept nothing"}));
  BOOST_TEST(mentions(read(peer, {instruction(Op::neg, {x}, {})}, 0), {"0 ids"}));
  ++y;
  BOOST_TEST(mentions(read(peer, {Open{y, "rows", "features"}}, y), {"does not release"}));
  ++y;
  BOOST_TEST(mentions(read(peer, {Receive{y, 1, 12345, {}}}, y), {"route is unknown"}));
  ++y;
  peer.send(Transfer{via_driver, 5, put(0, ones({2})).slot});
  BOOST_TEST(mentions(read(peer, {Receive{y, 5, via_driver, {DType::float32, {9}}}}, y),
                      {"float32[2] came where float32[9] was announced"}));
  BOOST_TEST(mentions(read(peer, {Free{{theirs}}, put(x, ones({2}))}, x), {"is taken"}));

  peer.send(Steps{cpu(), {instruction(static_cast<Op>(9999), {}, {})}});
  BOOST_TEST(mentions(peer.expect<Refusal>().reason, {"op 9999 is unknown"}));
  peer.send(Compute{});
  BOOST_TEST(mentions(peer.expect<Refusal>().reason, {"a peer may not send"}));

  // A share that is junk still answers its edges.
  peer.send(Assignment{cpu(), detail::fetch(ones({64}, DType::uint8)), {{77, via_driver}}, {}});
  peer.send(Steps{cpu(), {Await{peer.conversation}}});
  BOOST_TEST(mentions(*peer.expect<Transfer>().slot.fault, {"not a valid FlatBuffer"}));
  BOOST_TEST(mentions(*peer.expect<Staged>().fault, {"not a valid FlatBuffer"}));

  BOOST_TEST((mine * 2).values<float>() == (Floats{2, 4}));
}

WEFT_NODES_TEST(a_node_takes_a_transfer_only_from_the_sender_that_was_named) {
  const std::string address = nodes.serve("bob");
  const auto node_named = [&](const std::string& name) {
    Wire wire = Wire::dial(address);
    wire.greet({name, Role::node});
    return wire;
  };
  Wire driver = Wire::drive(address);
  Wire alice = node_named("alice");
  Wire other = node_named("other");
  constexpr Route ticket = 1234;
  driver.send(Introduce{ticket, "alice"});
  driver.expect<Introduced>();
  alice.send(Introduced{ticket});
  driver.expect<Introduced>();

  other.send(Transfer{ticket, 5, put(0, full({}, 666)).slot});
  BOOST_TEST(mentions(other.expect<Parted>().reason, {"no such node"}));
  other.send(Steps{});
  BOOST_TEST(mentions(other.expect<Refusal>().reason, {"only a driver"}));
  alice.send(Transfer{ticket, 5, put(0, full({}, 7)).slot});
  BOOST_TEST(mentions(read(driver, {Receive{1, 5, ticket, {}}}, 1), {"{7}"}));

  alice.hang_up();
  driver.expect<Parted>();
  BOOST_TEST(mentions(read(driver, {Receive{2, 6, ticket, {}}}, 2), {"alice was lost"}));
}

BOOST_AUTO_TEST_CASE(a_node_that_lies_about_a_shape_is_an_error_at_home) {
  Cluster cluster;
  MockSite liar = MockSite::join(cluster, "liar");
  const Tensor x = ones({1000}, DType::float32, liar.node);
  auto reading = std::async(std::launch::async, [&] { return x.values<float>(); });
  const Send* request = nullptr;
  Steps steps;
  while (request == nullptr) {
    steps = liar.wire.expect<Steps>();
    request = std::get_if<Send>(&steps.list.back());
  }
  liar.wire.send(Transfer{via_driver, request->transfer, put(0, ones({2})).slot});
  BOOST_TEST(fails([&] { reading.get(); }, {"float32[2] came where float32[1000]"}));
}

WEFT_NODES_TEST(a_plan_on_a_node_takes_more_lengths_than_its_cache_holds) {
  nn::Linear local(2, 3);
  RemoteModule remote(nodes.start("bob"), trace(local, {"x", {batch, free_length("time"), 2}}));
  optim::SGD theirs(remote.parameters(), {.lr = 0.01});
  optim::SGD ours(local.parameters(), {.lr = 0.01});
  std::vector<Tensor> losses;
  for (std::int64_t length = 1; length <= 40; ++length) {
    const Tensor x = randn({2, length, 2});
    losses.push_back(mean(tanh(remote(x))));
    losses.push_back(mean(tanh(local(x))));
  }
  BOOST_TEST(backward(losses).ok());
  theirs.step();
  ours.step();
  BOOST_TEST(near(remote.plan().weights(), local.state_dict(), 1e-6));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
