// Drivers and sites that misbehave, played by hand over the real wire format.

#include <algorithm>
#include <limits>
#include <weft/weft.hpp>

#include "messages_generated.h"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

using namespace actors;
using namespace std::chrono_literals;

bool trains(Nodes& nodes, const std::string& address) {
  return Federation({nodes.cluster().connect(address)}, small_job()).round().samples > 0;
}

boost::test_tools::predicate_result logged(const Nodes& nodes, std::string_view text) {
  eventually([&] { return nodes.log().find(text) != std::string::npos; });
  return mentions(nodes.log(), {text});
}

/// Rewrites an Install as a later Weft would send it, with an op "warp" in the place of tanh.
void bring_from_the_future(Packet& install) {
  const auto renumber = [](const auto* table, flatbuffers::voffset_t field) {
    if (table->op() != static_cast<std::uint16_t>(Op::tanh)) return false;
    auto* raw = const_cast<flatbuffers::Table*>(reinterpret_cast<const flatbuffers::Table*>(table));
    return raw->SetField<std::uint16_t>(field, 60000);
  };
  const auto overwrite = [](const flatbuffers::String* text, std::string_view with) {
    std::copy_n(with.begin(), std::min<std::size_t>(text->size(), with.size()),
                const_cast<char*>(text->data()));
  };
  const auto* plan = schema::GetMessage(install.bytes.data())->body_as_Install()->config()->model();
  overwrite(plan->writer(), "9.9.9");
  for (const auto* op : *plan->ops()) {
    if (renumber(op, schema::OpName::VT_OP)) overwrite(op->name(), "warp");
  }
  for (const auto* program : {plan->training(), plan->evaluation()}) {
    for (const auto* step : *program->instructions()) renumber(step, schema::Instruction::VT_OP);
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(peers)

WEFT_NODES_TEST(a_site_that_lacks_an_op_refuses_before_any_work) {
  const std::string address = nodes.serve("old", published(9));
  Wire old = Wire::drive(address);
  MockSite relay = MockSite::join(nodes.cluster(), "relay");
  const TrainingConfig config = small_job();
  auto federation = std::async(std::launch::async, [&] { Federation({relay.node}, config); });

  Packet install = relay.wire.next_packet();
  bring_from_the_future(install);
  old.send(std::move(install));
  relay.wire.send(old.next_packet());
  BOOST_TEST(fails([&] { federation.get(); }, {"relay: ", "warp", "9.9.9", version()}));
  relay.wire.expect<Forget>();
  BOOST_TEST(trains(nodes, address));
}

WEFT_NODES_TEST(an_unfit_update_is_left_out_and_named) {
  const TrainingConfig config = small_job();
  MockSite mock = MockSite::join(nodes.cluster(), "faulty");
  Federation mixed = federate({nodes.start("sound", published(9))}, {&mock}, config);
  const auto with_bias = [&](const Tensor& bias) {
    Weights weights = config.model.weights();
    weights["3.bias"] = bias;
    return arrays_of(weights);
  };
  const auto good = with_bias(zeros({3}));
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const float infinity = std::numeric_limits<float>::infinity();
  const std::vector<std::pair<actors::Outcome, std::string>> faults{
      {{0, with_bias(tensor<float>({0, nan, 0})), 5, 5}, "3.bias"},
      {{0, with_bias(tensor<float>({0, 0, -infinity})), 5, 5}, "3.bias"},
      {{0, with_bias(zeros({4})), 5, 5}, "float32[4]"},
      {{0, with_bias(zeros({3}, DType::float64)), 5, 5}, "float64[3]"},
      {{0, {good.front()}, 5, 5}, "unfit"},
      {{0, good, 5, 5, nan}, "the loss is nan"},
      {{0, good, -5, 5}, "-5 rows"},
      {{0, good, 5, std::numeric_limits<std::int64_t>::max()}, "samples"}};

  Weights expected = config.model.weights();
  for (const auto& [outcome, cause] : faults) {
    auto round = mixed.start_round();
    const Run request = mock.train();
    mock.hand_over(outcome);
    const RoundResult result = round.get();
    BOOST_TEST(mentions(dropouts(result), {"faulty: ", cause}));
    expected = train(config, small_rows(9), expected, request.round, "sound").weights;
    BOOST_TEST(same_bits(result.weights, expected));
    if (dropouts(result).find("unreadable") != std::string::npos) mock.wire.expect<Cancel>();
  }
}

BOOST_AUTO_TEST_CASE(the_last_good_model_stays_when_no_update_is_fit) {
  Cluster cluster;
  MockSite mock = MockSite::join(cluster, "only");
  Federation federation = federate({}, {&mock}, small_job());
  Weights good = federation.model().weights();
  good["3.bias"] = ones({3});
  Weights bad = good;
  bad["3.bias"] = ones({3}) / 0.0;

  auto round = federation.start_round();
  mock.train();
  mock.hand_over({0, arrays_of(good), 1, 1});
  BOOST_TEST(same_bits(round.get().weights, good));

  round = federation.start_round();
  mock.train();
  mock.hand_over({0, arrays_of(bad), 1, 1});
  BOOST_TEST(fails([&] { round.get(); }, {"round 2", "only: ", "3.bias"}));
  BOOST_TEST(same_bits(federation.model().weights(), good));

  round = federation.start_round();
  const Run retry = mock.wire.expect<Run>();
  BOOST_TEST(retry.round.number == 2);
  BOOST_TEST(same_bits(retry.weights, arrays_of(good)));
  mock.wire.send(Refusal{retry.run, "two\nlines"});
  BOOST_TEST(fails([&] { round.get(); }, {"only: two\\"}));
}

WEFT_NODES_TEST(the_order_of_replies_changes_no_bit) {
  const TrainingConfig config = small_job();
  const Node real = nodes.start("d", published(9));
  std::vector<MockSite> mocks;
  std::vector<Update> updates;
  // Summed in another order, these lose the 1 even in float64.
  for (const double value : {1e30, -1e30, 1.0}) {
    mocks.push_back(MockSite::join(nodes.cluster(), std::string(1, "abc"[mocks.size()])));
    updates.push_back({config.model.weights(), 1, 1});
    updates.back().weights["3.bias"] = full({3}, value);
  }
  updates.push_back(train(config, small_rows(9), config.model.weights(), {}, "d"));
  const Weights expected = fedavg(updates);
  BOOST_TEST(!same_bits(expected, fedavg({updates[0], updates[2], updates[1], updates[3]})));

  std::vector<std::size_t> order{0, 1, 2};
  do {
    {
      Federation federation = federate({real}, {&mocks[0], &mocks[1], &mocks[2]}, config);
      auto round = federation.start_round();
      for (const std::size_t i : order) {
        mocks[i].train();
        mocks[i].hand_over({0, arrays_of(updates[i].weights), 1, 1});
      }
      BOOST_TEST(same_bits(round.get().weights, expected));
    }
    for (MockSite& mock : mocks) mock.wire.expect<Forget>();
  } while (std::ranges::next_permutation(order).found);
}

WEFT_NODES_TEST(half_an_update_is_dropped) {
  MockSite mock = MockSite::join(nodes.cluster(), "dying");
  Federation federation = federate({nodes.start("sound", published(9))}, {&mock}, small_job());
  auto round = federation.start_round();
  const Run request = mock.train();
  mock.wire.expect<Fetch>();
  const auto bytes =
      frames_of(pack(mock.wire.conversation, actors::Outcome{request.run, request.weights, 1, 1}));
  mock.wire.write(std::span(bytes).first(bytes.size() - 1));
  mock.wire.hang_up();
  const RoundResult result = round.get();
  BOOST_TEST(mentions(dropouts(result), {"dying: it was lost", "in the middle of a message"}));
  BOOST_TEST(result.samples == 9);
}

WEFT_NODES_TEST(junk_is_logged_and_dropped_and_the_node_serves_on) {
  const std::string address = nodes.serve("north", published(9));
  const auto bytes = [](std::string_view text) { return std::vector(text.begin(), text.end()); };
  using namespace std::string_view_literals;

  Wire browser = Wire::dial(address);
  browser.write(bytes("GET / HTTP/1.1\r\n\r\n"));
  BOOST_TEST(mentions(browser.farewell(), {"Weft handshake"}));
  BOOST_TEST(logged(nodes, "Weft handshake"));

  for (const auto& [junk, cause] :
       {std::pair{"\xff\xff\xff\xff\x02"sv, "4294967294 bytes is over the limit"sv},
        {"\0\0\0\x01\x63"sv, "frame kind 99 is unknown"},
        {"\0\0\0\x05\x02junk"sv, "a parcel is not a valid FlatBuffer"},
        {"\0\0\0\x03\x03"sv, "a chunk of 2 bytes came where 0 were due"}}) {
    Wire wire = Wire::drive(address);
    wire.write(bytes(junk));
    BOOST_TEST(mentions(wire.farewell(), {cause}));
    BOOST_TEST(logged(nodes, cause));
  }

  Wire truncated = Wire::drive(address);
  truncated.write(bytes("\0\0\x01\0\x02half"sv));
  truncated.hang_up();
  BOOST_TEST(logged(nodes, "closed in the middle of a message"));
  BOOST_TEST(trains(nodes, address));
}

WEFT_NODES_TEST(versions_that_do_not_meet_are_named_at_both_ends) {
  const std::string address = nodes.serve("north", published(9));
  Wire future = Wire::dial(address);
  BOOST_TEST(future.greet({"mock", Role::driver}, {7, 9}).identity.name == "north");
  BOOST_TEST(mentions(future.farewell(), {"7 to 9", "2 to 2"}));
  BOOST_TEST(logged(nodes, "7 to 9"));

  // Weft 0.1 would hold out other rows.
  Wire old = Wire::dial(address);
  old.greet({"mock", Role::driver}, {1, 1});
  BOOST_TEST(mentions(old.farewell(), {"1 to 1", "2 to 2", "upgrade Weft"}));

  Wire tolerant = Wire::dial(address);
  tolerant.greet({"mock", Role::driver}, {1, 9});
  tolerant.send(Install{small_job()});
  tolerant.expect<Installed>();

  const Socket listener = Socket::listen("127.0.0.1:0");
  Cluster& cluster = nodes.cluster();
  auto node = std::async(std::launch::async, [&] { cluster.connect(listener.local_address()); });
  Wire site = Wire::accept(listener);
  site.greet({"south", Role::node}, {7, 9});
  BOOST_TEST(fails([&] { node.get(); }, {"cannot connect", "7 to 9", "2 to 2"}));
}

WEFT_NODES_TEST(a_node_refuses_what_a_peer_may_not_ask) {
  const std::string address = nodes.serve("north", published(9));
  const TrainingConfig config = small_job();
  const Run run{1, {}, arrays_of(config.model.weights())};
  const auto refusal = [](Wire& wire, const Message& request) {
    wire.send(request);
    return wire.expect<Refusal>().reason;
  };

  Wire owner = Wire::drive(address);
  BOOST_TEST(mentions(refusal(owner, run), {"no job is installed"}));
  owner.send(Install{config});
  owner.expect<Installed>();
  BOOST_TEST(mentions(refusal(owner, Install{config}), {"has a job already"}));
  BOOST_TEST(mentions(refusal(owner, Fetch{1}), {"no update is kept"}));
  BOOST_TEST(refusal(owner, Run{1, {}, {run.weights.front()}}) != "");
  owner.send(run);
  owner.expect<Trained>();

  // The same conversation on another link is another conversation.
  Wire other = Wire::drive(address);
  other.send(Forget{});
  BOOST_TEST(mentions(refusal(other, Fetch{1}), {"no job is installed"}));
  BOOST_TEST(mentions(refusal(other, PeerLost{1, "forged"}), {"a peer may not send PeerLost"}));
  BOOST_TEST(mentions(refusal(other, actors::Outcome{1}), {"not a request"}));
  other.send(Packet{1, {1, 2, 3}});
  BOOST_TEST(mentions(other.expect<Refusal>().reason, {"not a valid FlatBuffer"}));

  Wire node = Wire::dial(address);
  node.greet({"south", Role::node});
  BOOST_TEST(mentions(refusal(node, Install{config}), {"only a driver"}));

  owner.send(Fetch{1});
  BOOST_TEST(owner.expect<actors::Outcome>().samples == 9);
  BOOST_TEST(mentions(refusal(owner, Fetch{1}), {"no update is kept"}));
}

WEFT_NODES_TEST(a_silent_driver_loses_its_job) {
  nodes.options.heartbeat_timeout = 2s;
  const std::string address = nodes.serve("north", published(9));
  const TrainingConfig config = endless_job();
  Wire driver = Wire::drive(address);
  driver.send(Install{config});
  driver.expect<Installed>();
  driver.send(Run{1, {}, arrays_of(config.model.weights())});
  BOOST_TEST(mentions(driver.farewell(), {"silent for 2 s"}));
  // The node has one worker, so this would wait behind a round that went on.
  BOOST_TEST(trains(nodes, address));
}

BOOST_AUTO_TEST_CASE(a_node_turns_connections_away_at_its_limit) {
  // The limit is 64 below the process's hard limit on open files.
  std::vector<std::string> command =
      weft_command({"node", "--name", "north", "--listen", "127.0.0.1:0"});
  command.insert(command.begin(), {"/bin/sh", "-c", R"(ulimit -n 68 && exec "$@")", "sh"});
  Process north(command);
  const std::string address = north.wait_for_line("listening on ");

  std::vector<Wire> crowd;
  while (crowd.size() < 3) {
    // An answer shows that the node has read the hello, before which a connection gives way.
    Wire& driver = crowd.emplace_back(Wire::drive(address));
    driver.send(Fetch{1});
    driver.expect<Refusal>();
  }
  BOOST_TEST(mentions(Wire::dial(address).farewell(), {"too many connections: the limit is 4"}));
  crowd.back().hang_up();
  crowd.back().farewell();
  Cluster cluster;
  BOOST_TEST(sum(ones({3}).to(cluster.connect(address))).item() == 3);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
