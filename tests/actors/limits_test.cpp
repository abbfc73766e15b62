// A node's limits on tensors, memory, plans and time, and transfers that are large or cut short.

#include <cstring>
#include <weft/weft.hpp>

#include "actors/core/protocol.hpp"
#include "actors/core/receive_limits.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace actors;

SiteConfig limited(const Limits& limits) {
  return {.name = "north", .datasets = published(1000), .limits = limits};
}

Tensor bytes(std::int64_t count, const Place& place = {}) {
  return zeros({count}, DType::uint8, place);
}

/// A model that makes `width` values of each row on its way.
TrainingConfig wide_job(std::int64_t width) {
  nn::Linear layer(4, 3);
  TrainingConfig job = small_job();
  job.model = trace(
      [&](const Tensor& x) { return layer(x) * mean(sum(x, 1, true) * ones({width}), 1, true); },
      {"x", {batch, 4}});
  return job;
}

/// A model of 3 classes with a table of `width` rows of 16 bytes.
TrainingConfig large_job(std::int64_t width, bool frozen) {
  const Tensor table = parameter("table", zeros({width, 4}));
  nn::Linear head(4, 3);
  TrainingConfig job = small_job();
  job.model =
      trace([&](const Tensor& x) { return head(x + mean(table, 0, true)); }, {"x", {batch, 4}});
  if (frozen) job.model = job.model.freeze({"table"});
  return job;
}

/// Sends a message up to the end of its parcel, and returns its chunks.
std::vector<char> announce(Wire& wire, const Message& message) {
  PacketWriter writer;
  writer.push(pack(wire.conversation, message));
  std::vector<char> parcel;
  std::vector<char> chunks;
  writer.write(parcel, 1);
  writer.write(chunks, SIZE_MAX);
  wire.write(parcel);
  return chunks;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(limits, FreshThread)

// It needs 10 GiB of memory, so it runs only on request: actors_test --run_test=@slow
BOOST_AUTO_TEST_CASE(t5_a_tensor_over_2_gib_arrives_bit_for_bit,
                     *boost::unit_test::label("slow") * boost::unit_test::disabled()) {
  constexpr std::int64_t count = (std::int64_t{1} << 28) + 12'345;
  const detail::Array sent = detail::Array::allocate({DType::int64, {count}});
  for (std::int64_t i = 0; i < count; ++i) {
    sent.data<std::uint64_t>()[i] = static_cast<std::uint64_t>(i) * 0x9E3779B97F4A7C15;
  }
  for (const Where where : {Where::in_process, Where::processes}) {
    Nodes nodes(where);
    const Limits room{.driver_bytes = std::uint64_t{3} << 30};
    const Node alice = nodes.start(SiteConfig{.name = "alice", .limits = room});
    const Node bob = nodes.start(SiteConfig{.name = "bob", .limits = room});
    const detail::Array back = detail::fetch(detail::wrap(sent).to(alice).to(bob));
    BOOST_TEST_REQUIRE((back.spec == sent.spec));
    BOOST_TEST(std::memcmp(back.data(), sent.data(), sent.spec.bytes()) == 0);
  }
}

WEFT_NODES_TEST(t5_a_tensor_past_the_quota_is_refused_up_front_with_both_sizes) {
  const Node north = nodes.cluster().connect(nodes.serve(limited({.driver_bytes = 1'000'000})));
  const Node bob = nodes.start("bob");
  const Tensor large = bytes(20'000'000);
  BOOST_TEST(fails([&] { large.to(north); }, {"to north", "20000000 bytes", "quota of 1000000"}));
  BOOST_TEST(
      fails([&] { bytes(20'000'000, bob).to(north); }, {"20000000 bytes", "quota of 1000000"}));
  BOOST_TEST(nodes.cluster().traffic().sent < 100'000U);

  // The node holds to it itself, however a tensor comes to be.
  for (const auto& make : std::vector<std::function<void()>>{
           [&] { bytes(2'000'000).to(north); },
           [&] { bytes(2'000'000, bob).to(north); },
           [&] { bytes(2'000'000, north); },
       }) {
    make();
    BOOST_TEST(fails([&] { north.sync(); }, {"2000000 bytes", "quota of 1000000", "on north"}));
  }
}

WEFT_NODES_TEST(a_quota_is_for_all_of_one_driver_and_comes_back) {
  const std::string address =
      nodes.serve(limited({.tensor_bytes = 700'000, .driver_bytes = 1'000'000}));
  const Node north = nodes.cluster().connect(address);
  BOOST_TEST(fails([&] { bytes(800'000, north).values<float>(); }, {"800000", "limit of 700000"}));
  for (int i = 0; i < 20; ++i) bytes(600'000).to(north);
  north.sync();

  std::optional<Tensor> held = bytes(600'000, north);
  north.sync();
  Cluster namesake;
  const Node again = namesake.connect(address);
  for (const Node& node : {north, again}) {
    BOOST_TEST(fails([&] { bytes(500'000, node).values<float>(); },
                     {"needs 500000 bytes", "holds 600256 of its quota of 1000000"}));
  }
  Wire other = Wire::drive(address);
  other.send(Steps{cpu(), {Put{1, {detail::fetch(bytes(600'000))}}, Send{1, 1}}});
  BOOST_TEST(other.expect<Transfer>().slot.value().spec.bytes() == 600'000U);
  held.reset();
  BOOST_TEST(bytes(600'000, north).values<float>().size() == 600'000U);
}

WEFT_NODES_TEST(what_waits_is_bounded_in_bytes) {
  constexpr std::int64_t each = 60'000'000;
  Wire driver = Wire::drive(nodes.serve(limited({.driver_bytes = each})));
  const detail::Array large = detail::fetch(bytes(each));
  for (Id id = 1; id <= 6; ++id) driver.send(Transfer{via_driver, id, {large}});
  driver.send(Describe{1});
  BOOST_TEST(driver.expect<Catalogue>().holdings.bytes == 5U * each);
  driver.send(Steps{cpu(), {Receive{1, 6, via_driver, large.spec}, Send{1, 1}}});
  BOOST_TEST(fails([&] { driver.expect<Transfer>().slot.value(); },
                   {"60000000 bytes came while 3000", "lets 328435456 wait"}));
}

WEFT_NODES_TEST(a_plan_that_asks_too_much_is_refused_before_it_runs) {
  const Node north = nodes.start(
      limited({.tensor_bytes = 3'000'000, .driver_bytes = 5'000'000, .plan_instructions = 100}));
  TrainingConfig job = wide_job(700);
  BOOST_TEST(Federation({north}, job).round().samples == 1000);
  job.schedule.batch = 1000;
  BOOST_TEST(
      fails([&] { Federation({north}, job); }, {"north", "the job needs", "quota of 5000000"}));
  BOOST_TEST(fails([&] { RemoteModule(north, job.model)(ones({1000, 4})).values<float>(); },
                   {"the call needs", "quota of 5000000"}));
  job.model = wide_job(1000).model;
  BOOST_TEST(fails([&] { Federation({north}, job); }, {"4000000 bytes", "limit of 3000000"}));

  job.loss = trace(
      [](const Tensor& out, const Tensor& y) {
        Tensor loss = cross_entropy(out, y);
        for (int i = 0; i < 100; ++i) loss = -loss;
        return loss;
      },
      {"out", {batch, 3}}, {"y", {batch}, DType::int64});
  BOOST_TEST(fails([&] { Federation({north}, job); }, {"instructions", "limit of 100"}));
  BOOST_TEST(fails([&] { RemoteModule(north, job.loss), north.sync(); }, {"limit of 100"}));
}

WEFT_NODES_TEST(a_private_job_is_charged_for_a_chunk_of_its_batch) {
  const FederationOptions options{.privacy = Privacy{.noise = 1}};
  TrainingConfig job = wide_job(1'000'000);
  job.schedule.batch = 1000;
  const Node north = nodes.start(limited({.driver_bytes = 1'000'000'000}));
  BOOST_TEST(fails([&] { Federation({north}, job); }, {"the job needs"}));
  BOOST_CHECK_NO_THROW(Federation({north}, job, options));
  // Eight rows are over the quota.
  job.model = wide_job(16'000'000).model;
  BOOST_TEST(fails([&] { Federation({north}, job, options); }, {"the job needs"}));
}

WEFT_NODES_TEST(frozen_weights_are_charged_once) {
  const Node north = nodes.start(limited({.driver_bytes = 5'000'000}));
  const TrainingConfig job = large_job(250'000, true);
  BOOST_TEST(RemoteModule(north, job.model)(ones({2, 4})).values<float>().size() == 6U);
  north.sync();
  BOOST_CHECK_NO_THROW(Federation({north}, job, {.privacy = Privacy{.noise = 1}}));
  for (const TrainingConfig& more : {large_job(320'000, true), large_job(250'000, false)}) {
    BOOST_TEST(fails([&] { Federation({north}, more); }, {"the job needs", "quota of 5000000"}));
  }
}

WEFT_NODES_TEST(large_models_updates_and_gradients_pass_by_default) {
  const Node north = nodes.cluster().connect(nodes.serve(limited({})));
  const Node south = nodes.cluster().connect(nodes.serve("south"));
  const Node shy = nodes.cluster().connect(nodes.serve(SiteConfig{.name = "shy", .direct = false}));
  for (const bool frozen : {false, true}) {
    TrainingConfig job = large_job(200'000, frozen);
    job.schedule = {.batch = 4, .steps = 1};
    BOOST_TEST(Federation({north}, job).round().samples == 4);
  }

  // There and back: from home, between two nodes, and relayed.
  const Tensor w = parameter("w", ones({1 << 20}));
  sum(w.to(north).to(south).to(shy)).backward();
  BOOST_TEST(sum(w.grad().value()).item<float>() == 1 << 20);
}

WEFT_NODES_TEST(a_node_refuses_a_large_message_that_it_has_not_agreed_to) {
  const std::string address = nodes.serve(limited({}));
  const detail::Array large = detail::fetch(bytes(3'000'000));
  const auto refusal_of = [](Wire& wire, const Message& message) {
    // The answer comes before any of the tensor, which is then discarded.
    const std::vector<char> chunks = announce(wire, message);
    const std::string reason = wire.expect<Refusal>().reason;
    wire.write(chunks);
    return mentions(reason, {"a message of 3000", "over the 1048576"});
  };
  Wire driver = Wire::drive(address);
  BOOST_TEST(refusal_of(driver, Run{1, {}, {large}}));
  BOOST_TEST(refusal_of(driver, actors::Outcome{1, {large}}));
  driver.send(Describe{1});
  BOOST_TEST((driver.expect<Catalogue>().holdings == Holdings{}));

  Wire south = Wire::dial(address);
  south.greet({"south", Role::node});
  BOOST_TEST(refusal_of(south, Steps{cpu(), {Put{1, {large}}}}));
  const std::vector<char> chunks = announce(south, Transfer{1234, 1, {large}});
  BOOST_TEST(mentions(south.expect<Parted>().reason, {"expects no such node"}));
  south.write(chunks);
  south.write(std::vector<char>{0, 0x20, 0, 1, static_cast<char>(FrameKind::parcel)});
  BOOST_TEST(mentions(south.farewell(), {"2097152 bytes", "over the 1048576"}));
}

BOOST_AUTO_TEST_CASE(a_coordinator_takes_an_update_only_when_asked_and_of_the_models_size) {
  Nodes nodes(Where::in_process);
  MockSite mock = MockSite::join(nodes.cluster(), "eager");
  Federation federation = federate({nodes.start("sound", published(9))}, {&mock}, small_job());
  const detail::Array large = detail::fetch(bytes(3'000'000));
  for (const bool asked : {false, true}) {
    auto round = federation.start_round();
    const Run request = asked ? mock.train() : mock.wire.expect<Run>();
    if (asked) mock.wire.expect<Fetch>();
    const std::vector<char> chunks =
        announce(mock.wire, actors::Outcome{request.run, {large}, 1, 1});
    BOOST_TEST(mentions(dropouts(round.get()),
                        {"eager: ", "a message of 3000",
                         asked ? "were asked for" : "1048576 that may come unasked"}));
    mock.wire.write(chunks);
    mock.wire.expect<Cancel>();
  }
  BOOST_TEST(mentions(nodes.log(), {"refused a message from eager"}));

  // The same for a tensor.
  auto read = std::async(std::launch::async,
                         [&] { zeros({2}, DType::float32, mock.node).values<float>(); });
  std::optional<Send> send;
  while (!send) {
    for (const Step& step : mock.wire.expect<Steps>().list) {
      if (std::holds_alternative<Send>(step)) send = std::get<Send>(step);
    }
  }
  announce(mock.wire, Transfer{via_driver, send->transfer, {large}});
  BOOST_TEST(fails([&] { read.get(); }, {"a message of 3000", "1048584 that were asked for"}));
}

BOOST_AUTO_TEST_CASE(messages_that_wait_to_be_read_are_bounded_in_all) {
  const auto taken_of = [](ReceiveLimits& receive_limits, const Message& message,
                           std::uint64_t size, std::vector<Packet>& waiting) {
    const std::size_t before = waiting.size();
    const auto flood = [&] {
      while (waiting.size() < 1000) {
        Packet packet = pack(1, message);
        BOOST_TEST_REQUIRE(!receive_limits.admit(packet, size).has_value());
        waiting.push_back(std::move(packet));
      }
    };
    BOOST_TEST(fails(flood, {"it sends faster than its messages are read"}));
    return waiting.size() - before;
  };
  std::vector<Packet> waiting;
  ReceiveLimits from_site(Role::node);
  BOOST_TEST(taken_of(from_site, Progress{}, 1'000'000, waiting) == 17U);
  waiting.clear();
  BOOST_TEST(taken_of(from_site, Progress{}, 1'000'000, waiting) == 17U);

  // Two links of one driver share its quota and 256 MiB.
  const auto work = std::make_shared<ReceiveLimits::Backlog>(0);
  ReceiveLimits first(Role::driver, 100'000'000, work);
  ReceiveLimits second(Role::driver, 100'000'000, work);
  BOOST_TEST(taken_of(first, Steps{}, 100'000'000, waiting) == 4U);
  BOOST_TEST(taken_of(second, Steps{}, 1, waiting) == 0U);
}

WEFT_NODES_TEST(a_round_that_takes_too_long_is_stopped) {
  const Node north = nodes.start(limited({.run_seconds = 0.3}));
  const TrainingConfig job = endless_job();
  BOOST_TEST(
      fails([&] { north.train(job, job.model.weights()).get(); }, {"north", "limit of 0.3 s"}));
  // The node has one worker, so this would wait behind a round that went on.
  BOOST_TEST(sum(ones({3}, DType::float32, north)).item() == 3);
}

WEFT_NODES_TEST(t7_half_a_transfer_is_dropped_and_the_old_state_is_intact) {
  const std::string address = nodes.serve("bob");
  Wire driver = Wire::drive(address);
  Wire alice = Wire::dial(address);
  alice.greet({"alice", Role::node});
  constexpr Route ticket = 1234;
  driver.send(Introduce{ticket, "alice"});
  driver.expect<Introduced>();
  alice.send(Introduced{ticket});
  driver.expect<Introduced>();

  const detail::Array old = detail::fetch(arange(1000));
  const detail::Array coming = detail::fetch(bytes(3'000'000));
  driver.send(Steps{cpu(), {Put{1, {old}}, Receive{2, 9, ticket, coming.spec}}});
  const std::vector<char> frames = frames_of(pack(front_actor, Transfer{ticket, 9, {coming}}));
  alice.write(std::span(frames).first(frames.size() / 2));
  alice.hang_up();
  driver.expect<Parted>();

  driver.send(Steps{cpu(), {Send{2, 1}, Free{{2}}, Send{1, 2}}});
  BOOST_TEST(fails([&] { driver.expect<Transfer>().slot.value(); },
                   {"link to alice was lost", "in the middle of a message"}));
  BOOST_TEST(same_bits({driver.expect<Transfer>().slot.value()}, {old}));
  driver.send(Describe{1});
  BOOST_TEST((driver.expect<Catalogue>().holdings == Holdings{1, 8000}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
