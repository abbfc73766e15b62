// Messages, frames and links as plain objects, on made-up bytes and a made-up clock.

#include <random>
#include <weft/functional.hpp>
#include <weft/ops.hpp>

#include "actors/net/link.hpp"
#include "messages_generated.h"
#include "runtime/plan/plan_data.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"

namespace weft::test {
namespace {

using namespace actors;
using namespace std::chrono_literals;
using Bytes = std::vector<char>;

Bytes hello_from(const std::string& name, Duration bears = 20s) {
  Bytes bytes;
  write_hello(bytes, {{name, Role::node}, bears, {}});
  return bytes;
}

Bytes operator+(Bytes a, const Bytes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// The packets of a stream that arrives in pieces of at most `piece` bytes.
std::vector<Packet> read_all(std::span<const char> stream, std::size_t piece = SIZE_MAX) {
  FrameReader reader;
  std::vector<Packet> packets;
  while (!stream.empty()) {
    auto part = stream.first(std::min(piece, stream.size()));
    stream = stream.subspan(part.size());
    while (auto item = reader.read(part)) {
      if (auto* packet = std::get_if<Packet>(&*item)) packets.push_back(std::move(*packet));
    }
  }
  return packets;
}

detail::Array filled(const detail::Spec& spec) {
  std::mt19937 random(static_cast<unsigned>(spec.bytes()));
  detail::Array array = detail::Array::allocate(spec);
  for (std::byte& byte : array.bytes()) byte = static_cast<std::byte>(random());
  return array;
}

/// A parcel that declares `count` tensors of one shape, whatever that may be.
Bytes declare(const std::vector<schema::Dim>& shape, std::uint8_t dtype = 0,
              std::size_t count = 1) {
  flatbuffers::FlatBufferBuilder builder;
  const std::vector specs(count, schema::CreateSpecDirect(builder, dtype, &shape));
  const std::vector<std::uint8_t> message(8);
  builder.Finish(schema::CreateParcelDirect(builder, 1, &specs, &message));
  Bytes bytes;
  write_frame(bytes, FrameKind::parcel,
              {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()});
  return bytes;
}

/// One of each kind.
std::vector<Message> every_message() {
  const TrainingConfig config = small_job();
  const auto weights = arrays_of(config.model.weights());
  const detail::Fault fault = detail::make_fault("why");
  const detail::Program& program = config.model.data().training;
  const Steps steps{
      cuda(1),
      {program.instructions[0], Free{{1, 2}}, Put{3, {weights[0]}}, Open{4, "rows", "labels"},
       Send{5, 6, 7, true}, Receive{8, 9, 10, weights[1].spec}, Await{11}, Confirm{12},
       Settle{13, true}, Acknowledge{"why", 14}}};
  const Assignment assignment{cpu(), encode_share({program}), {{1, 2}}, {{3, 4}, {5, 6}}};
  const Offer offer{{Listing::Kind::model, "body", {"tag"}, {{"input", {batch, 4}}}}, true, true};
  return {
      PeerJoined{3, {"north", Role::node}},
      PeerLost{3, "why"},
      Unreadable{"why"},
      Survey{"rows", "{}", {0.25, 3, "patient"}},
      Surveyed{"{}"},
      Install{config, "{}", {0.25, 3, "patient"}},
      AwaitingApproval{"5e1f"},
      MissingWeights{{0, 2}},
      FrozenWeights{weights},
      Installed{},
      Run{2, {5, 6}, weights, Task::binary},
      Progress{2, 0.5},
      Trained{2},
      Fetch{2},
      actors::Outcome{2, weights, 7, 8, 0.25, Evaluation{0.5, 0.25, 1, 2, 3, 4}},
      Cancel{},
      Forget{},
      Refusal{2, "why"},
      steps,
      Transfer{1, 2, {weights[0]}},
      assignment,
      Acknowledged{1, 2, fault},
      Staged{fault},
      Describe{1},
      Catalogue{1, {offer}, {2, 3}},
      Introduce{2, "north", true, "address"},
      Introduced{2},
      Parted{2, "why"},
      InstallStage{1, config, {2, 5}, 2, 3, {{4, "north", 7}}},
      LoadStage{1, {{0, 1, weights[0]}, {1, 0, detail::FileSlice{"file", 8, 9}}}},
      SaveStage{1, {0, 2}, true, "file"},
      RunStage{1, {2, 3, 9, {2, 1}, {{"sequence", 5}}, weights}, Task::binary, true, true, true},
      UpdateStage{0.5, 2, 0.25},
      StageTensors{1, 2, 3, 4, StageTensors::Channel::sum, 5, 6, weights},
      StageReply{1,
                 "why",
                 true,
                 true,
                 0.5,
                 1,
                 2,
                 3,
                 Evaluation{0.5, 0.25, 1, 2, 3, 4},
                 {{StageActivity::Kind::wait, 1, -2, -1}},
                 weights},
      Compute{weights},
      Copy{true, {weights[0]}},
      Invoke{1, program.instructions[0], weights},
      Computed{{{weights[0]}, {{}, fault}}, fault},
      Differentiate{1, assignment},
      Expansion{1, steps},
      Decision{{1, true}},
      Nudge{},
      Dialled{2, "why"}};
}

/// Moves what `from` has to say to `to`, and returns its size.
std::size_t pump(Link& from, Link& to, Time now) {
  Bytes bytes;
  from.write(bytes, 0, now);
  std::span<const char> rest = bytes;
  while (!rest.empty()) to.read(rest, now);
  return bytes.size();
}

}  // namespace

BOOST_AUTO_TEST_SUITE(frames)

BOOST_AUTO_TEST_CASE(every_message_survives_the_wire) {
  const std::vector<Message> messages = every_message();
  BOOST_TEST(messages.size() == std::variant_size_v<Message>);
  for (const Message& message : messages) {
    const Packet sent = pack(77, message);
    const Packet got = read_all(hello_from("north") + frames_of(sent), 1).at(0);
    const Packet again = pack(got.conversation, unpack(got, itself));
    BOOST_TEST(again.conversation == 77U);
    BOOST_TEST(again.bytes == sent.bytes);
    BOOST_TEST(same_bits(again.arrays, sent.arrays));
  }
}

BOOST_AUTO_TEST_CASE(tensors_arrive_bit_for_bit_however_the_stream_is_cut) {
  const std::vector<detail::Array> arrays{
      filled({DType::float32, {0, 3}}),       filled({DType::uint8, {max_chunk_bytes - 1}}),
      filled({DType::float64, {}}),           filled({DType::int64, {0}}),
      filled({DType::float32, {3, 200'001}}), filled({DType::uint8, {0}})};
  const Bytes stream = hello_from("north") + frames_of(pack(1, Run{1, {}, arrays})) +
                       frames_of(pack(2, Run{1, {}, {arrays[0]}})) + frames_of(pack(3, Forget{}));
  for (const std::size_t piece : {std::size_t{61}, std::size_t{4096}, stream.size()}) {
    const std::vector<Packet> packets = read_all(stream, piece);
    BOOST_TEST_REQUIRE(packets.size() == 3U);
    BOOST_TEST(same_bits(packets[0].arrays, arrays));
    BOOST_TEST(same_bits(packets[1].arrays, {arrays[0]}));
  }
}

BOOST_AUTO_TEST_CASE(bools_arrive_as_zero_or_one) {
  Bytes stream = hello_from("north") + declare({{3, 0}}, 4);
  write_frame(stream, FrameKind::chunk, Bytes{0, 1, 77});
  const detail::Array flags = read_all(stream).at(0).arrays.at(0);
  BOOST_TEST(Bytes(flags.data<char>(), flags.data<char>() + 3) == (Bytes{0, 1, 1}));
}

BOOST_AUTO_TEST_CASE(what_is_out_of_order_or_over_a_limit_is_refused) {
  const auto refused = [](const Bytes& stream, std::string_view cause) {
    return fails([&] { read_all(stream); }, {cause});
  };
  const Bytes hello = hello_from("north");
  BOOST_TEST(refused(declare({}), "Weft handshake"));
  BOOST_TEST(refused({0, 0, 0, 5, 1, 'j', 'u', 'n', 'k'}, "Weft handshake"));
  BOOST_TEST(refused(hello_from("a\nb"), "1 to 64 letters"));
  BOOST_TEST(refused(hello + hello, "second handshake"));
  BOOST_TEST(refused(hello + Bytes{0, 0, 0, 0, 4}, "no kind"));
  BOOST_TEST(refused(hello + declare({{2, 0}}) + declare({}), "lacked 8 bytes"));
  BOOST_TEST(refused(hello + declare({{2, 0}}) + Bytes{0, 0, 0, 10, 3}, "9 bytes came where 8"));
  BOOST_TEST(refused(hello + declare({{1 << 20, 0}}) + Bytes{0, 16, 0, 2, 3}, "limit of 1048576"));
  BOOST_TEST(refused(hello + declare({{1 << 20, 0}, {1 << 20, 0}}), "4398046511104 bytes"));
  BOOST_TEST(refused(hello + declare({{1 << 30, 0}}, 0, 3), "over the limit of 8589934592"));
  BOOST_TEST(refused(hello + declare({}, 0, max_tensors + 1), "65537 tensors"));
  BOOST_TEST(refused(hello + declare({{1, 1}}), "batch"));
  for (const Bytes& parcel : {declare({{-1, 0}}), declare({}, 200), declare({9, {1, 0}}),
                              declare({{INT64_MAX, 0}, {INT64_MAX, 0}})}) {
    BOOST_CHECK_THROW(read_all(hello + parcel), Error);
  }
}

BOOST_AUTO_TEST_CASE(the_limits_hold_in_a_process_too) {
  const std::vector many(max_tensors + 1, filled({DType::uint8, {}}));
  BOOST_TEST(fails([&] { pack(1, Run{1, {}, many}); }, {"65537 tensors"}));
  const std::vector heavy(8193, detail::Array::allocate({DType::uint8, {1 << 20}}));
  BOOST_TEST(fails([&] { pack(1, Run{1, {}, heavy}); }, {"over the limit of 8589934592"}));
}

BOOST_AUTO_TEST_CASE(damaged_messages_are_errors_and_nothing_worse) {
  std::mt19937 random(20);
  int accepted = 0;
  int refused = 0;
  for (const Message& message : every_message()) {
    const Bytes sound = hello_from("north") + frames_of(pack(1, message));
    const int trials = std::holds_alternative<Install>(message) ? 3000 : 300;
    for (int trial = 0; trial < trials; ++trial) {
      Bytes stream = sound;
      for (auto changes = 1 + random() % 3; changes > 0; --changes) {
        char& byte = stream[random() % stream.size()];
        byte = static_cast<char>(random() % 2 == 0 ? random() : byte ^ (1U << random() % 8));
      }
      try {
        for (const Packet& packet : read_all(stream)) {
          // What is accepted must be fit to pass on.
          pack(1, unpack(packet, itself));
          ++accepted;
        }
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  BOOST_TEST(accepted > 100);
  BOOST_TEST(refused > 1000);
}

BOOST_AUTO_TEST_CASE(heartbeats_follow_the_patience_of_the_other_end) {
  Time now;
  Link hasty({"hasty", Role::driver}, {10s, 1s}, now);
  Link calm({"calm", Role::node}, {10s, 400s}, now);
  pump(hasty, calm, now);
  pump(calm, hasty, now);
  int from_calm = 0;
  int from_hasty = 0;
  while (now < Time(1000s)) {
    now = std::min(hasty.next_deadline(), calm.next_deadline());
    hasty.check(now);
    calm.check(now);
    from_calm += pump(calm, hasty, now) > 0 ? 1 : 0;
    from_hasty += pump(hasty, calm, now) > 0 ? 1 : 0;
  }
  BOOST_TEST(from_calm == 4000);
  BOOST_TEST(from_hasty == 10);
  BOOST_CHECK_NO_THROW(hasty.check(now + 999ms));
  BOOST_TEST(fails([&] { hasty.check(now + 1s); }, {"silent for 1 s"}));
}

BOOST_AUTO_TEST_CASE(a_probe_is_answered_at_once_and_a_long_message_every_second) {
  Link hub({"hub", Role::driver}, {10s, 400s}, Time());
  Link site({"north", Role::node}, {10s, 400s}, Time());
  pump(hub, site, Time());
  pump(site, hub, Time());
  BOOST_TEST(pump(site, hub, Time(2s)) == 0U);
  hub.probe();
  pump(hub, site, Time(2s));
  BOOST_TEST(pump(site, hub, Time(2s)) == frame_header_bytes);
  BOOST_TEST(pump(hub, site, Time(2s)) == 0U);

  hub.send(pack(1, Run{1, {}, {filled({DType::uint8, {2 * max_chunk_bytes}})}}));
  pump(hub, site, Time(2s));
  BOOST_TEST(pump(site, hub, Time(2999ms)) == 0U);
  BOOST_TEST(pump(site, hub, Time(3s)) == frame_header_bytes);
}

BOOST_AUTO_TEST_CASE(a_plan_of_over_a_million_tables_loads_and_travels) {
  // With its attributes, a convolution is five of FlatBuffers' tables in each of the two modes.
  constexpr std::size_t count = 100'001;
  const Tensor w = parameter("w", ones({1, 1, 1, 1}));
  const auto deep = [&](Tensor x) {
    for (std::size_t i = 0; i < count; ++i) x = conv2d(x, w);
    return x;
  };
  TrainingConfig job = small_job();
  job.model = trace(deep, {"x", {batch, 1, 1, 1}});
  const Packet install = pack(1, Install{job});
  flatbuffers::Verifier by_default(install.bytes.data(), install.bytes.size());
  BOOST_TEST_REQUIRE(!schema::VerifyMessageBuffer(by_default));
  const auto size_of = [](const Plan& plan) { return plan.data().training.instructions.size(); };
  const Packet arrived = read_all(hello_from("north") + frames_of(install)).at(0);
  BOOST_TEST(size_of(std::get<Install>(unpack(arrived, 1)).config.model) == count);

  const Scratch scratch;
  job.model.save(scratch / "deep.plan");
  BOOST_TEST(size_of(Plan::load(scratch / "deep.plan")) == count);
}

BOOST_AUTO_TEST_CASE(a_trickle_does_not_extend_the_handshake) {
  Link link({"north", Role::node}, {10s, 20s}, Time());
  const Bytes hello = hello_from("south");
  auto part = std::span(hello).first(9);
  link.read(part, Time(9s));
  BOOST_TEST(fails([&] { link.check(Time(10s)); }, {"no handshake came within 10 s"}));
}

BOOST_AUTO_TEST_CASE(a_peer_that_does_not_read_costs_a_bounded_buffer) {
  Link link({"north", Role::node}, {10s, 20s}, Time());
  Link peer({"south", Role::node}, {10s, 1s}, Time());
  pump(peer, link, Time());
  link.send(pack(1, Run{1, {}, {detail::Array::allocate({DType::uint8, {8 << 20}})}}));
  Bytes unsent;
  for (int second = 0; second < 100; ++second) link.write(unsent, unsent.size(), Time(second * 1s));
  BOOST_TEST(unsent.size() > Link::window_bytes);
  BOOST_TEST(unsent.size() <= Link::window_bytes + frame_header_bytes + max_chunk_bytes);

  const auto flood = [&] {
    for (int i = 0; i < 20; ++i) link.send({1, std::vector<std::uint8_t>(max_message_bytes)});
  };
  BOOST_TEST(fails(flood, {"it does not read"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
