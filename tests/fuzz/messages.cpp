// What a peer sends over a link: to a node, to a driver, or to `weft status`. The parties are the
// real ones, in the simulator, which has no sockets.
//
// An input is a byte that picks a scene and a side, and then the link's bytes. A scene is a
// driver's program. Its seeds are what each side sent when it was played with real nodes.

#include <algorithm>
#include <array>
#include <weft/autograd.hpp>
#include <weft/interceptor.hpp>
#include <weft/nn.hpp>

#include "actors/coordinator/rounds.hpp"
#include "actors/core/installation.hpp"
#include "actors/core/receive_limits.hpp"
#include "actors/messages/status.hpp"
#include "actors/net/frames.hpp"
#include "actors/parallel/parallel_run.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/actors/simulator.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

using namespace actors;
using namespace std::chrono_literals;
using test::Simulator;
using Packets = std::vector<Packet>;

enum class Side : std::uint8_t { node, node_at_once, driver, observer };

/// There are two peers. These bits of a conversation change which of them sends the packet.
constexpr Conversation second_bit = Conversation{1} << 63;
constexpr Conversation other_bit = Conversation{1} << 62;

/// Keeps what a party sends, and passes it on if there is another end.
struct Tap final : Connection {
  void send(Packet packet) override {
    sent.push_back(packet);
    if (to != nullptr) to->arrive(known_as, std::move(packet));
  }
  void close(const std::string& /*reason*/) override { open = false; }

  Router* to = nullptr;
  Peer known_as = itself;
  Packets sent;
  bool open = true;
};

std::string to_stream(const Packets& packets) {
  std::vector<char> bytes;
  write_hello(bytes, {{"peer", Role::node}, 20s, {}, {"0.0.0.0:7701", "[::1]:9464"}});
  write_frame(bytes, FrameKind::heartbeat);
  PacketWriter writer;
  for (const Packet& packet : packets) writer.push(packet);
  writer.write(bytes, SIZE_MAX);
  write_goodbye(bytes, "it is done");
  return {bytes.begin(), bytes.end()};
}

/// Up to the first fault, as on a link. The bytes arrive in small pieces.
Packets from_stream(std::span<const char> stream) {
  FrameReader reader;
  reader.set_receive_limits(std::make_shared<ReceiveLimits>(
      Role::driver, ReceiveLimits::small_bytes, std::make_shared<ReceiveLimits::Backlog>(0)));
  Packets packets;
  succeeds([&] {
    while (!stream.empty()) {
      auto piece = stream.first(std::min<std::size_t>(stream.size(), 97));
      stream = stream.subspan(piece.size());
      while (auto item = reader.read(piece)) {
        if (auto* packet = std::get_if<Packet>(&*item)) packets.push_back(std::move(*packet));
      }
    }
  });
  return packets;
}

// What the nodes offer, and what the driver asks.

const TrainingConfig& job() {
  static const TrainingConfig config = [] {
    nn::Sequential net;
    net.then<nn::Linear>(2, 2);
    return TrainingConfig{
        trace(net, {"x", {batch, 2}}),
        trace([](const Tensor& out, const Tensor& y) { return cross_entropy(out, y); },
              {"out", {batch, 2}}, {"y", {batch}, DType::int64}),
        optim::SGDOptions{.lr = 0.1, .momentum = 0.5},
        {.batch = 4},
        "rows"};
  }();
  return config;
}

const Recipe recipe{.label = "y"};

const RawData& table() {
  static const RawData rows =
      RawData::load(DataKind::table, file_of("y,a,b\nno,1,2\nyes,3,5\nno,0,1\nyes,4,4\n"));
  return rows;
}

const SiteConfig& site() {
  static const SiteConfig config = [] {
    const Dataset rows(tensor<float>({1, 2, 3, 5, 0, 1, 4, 4}, {4, 2}),
                       tensor<std::int64_t>({0, 1, 0, 1}));
    return SiteConfig{
        .name = "a",
        .datasets = {{"rows", {.rows = rows, .release = Release::activations, .min_rows = 1}},
                     {"open", {.rows = rows, .release = Release::anything, .min_rows = 1}},
                     {"table", {.rows = table(), .min_rows = 1}}},
        .tensors = {{"scale", {ones({2})}}},
        .models = {{"body", {job().model, optim::SGDOptions()}}},
        .trust = {"home"}};
  }();
  return config;
}

/// A driver, and its links to the nodes "a" and "b".
struct Stage {
  Stage() {
    for (const char* name : {"a", "b"}) {
      taps[name] = std::make_shared<Tap>();
      peers[name] = home->attach({name, Role::node}, taps[name]);
    }
  }

  Place place(const std::string& name) {
    return {std::make_shared<RemoteHost>(driver, Contact{peers.at(name), name}), cpu()};
  }

  /// Starts a scheduler. Returns how to hand it a request.
  Rounds::Post open(const Message& opening, std::shared_ptr<SchedulerClient> client) {
    const Conversation id = home->new_actor();
    simulator.start(home, id, std::make_unique<Scheduler>(id, peers, 60s, std::move(client)),
                    ThreadPool::messaging);
    home->post(id, pack(id, opening));
    return [this, id](Packet request) { home->post(id, std::move(request)); };
  }

  template <class T>
  void await(std::future<T> future) {
    const Time start = simulator.now();
    while (future.wait_for(0s) != std::future_status::ready) {
      require(simulator.now() < start + 1h, "a round ends");
      simulator.pass(100ms);
    }
    future.get();
  }

  Simulator simulator{0};
  Driver& driver = simulator.add_driver("home");
  std::shared_ptr<Router> home = simulator.router("home");
  std::map<std::string, std::shared_ptr<Tap>> taps;
  Peers peers;
};

void federate(Stage& stage, const FederationOptions& options, const std::string& dataset = "rows") {
  TrainingConfig config = job();
  config.dataset = dataset;
  Install install = installation(config, options);
  const auto rounds = std::make_shared<Rounds>(install, options, Membership(stage.peers, false),
                                               JobRegistry().pin());
  const Rounds::Post post = stage.open(install, rounds);
  stage.await(rounds->opening());
  for (int i = 0; i < 2; ++i) stage.await(rounds->start_round(stage.peers, post));
  if (options.holdout.fraction == 0) return;
  stage.await(rounds->start_evaluation(Task::classes, stage.peers, post));
}

void compute(Stage& stage) {
  const Place a = stage.place("a");
  stage.driver.describe(a);
  const Tensor w = parameter("w", ones({2, 2}).to(a));
  const Tensor x = stage.driver.open(a, "open", {"features", {4, 2}});
  const Tensor scale = stage.driver.open(a, "scale", {"value", {2}});
  sum(tanh(matmul(x, w) * scale).to(Place())).backward();
  w.grad().value().values<float>();
}

/// Its instructions and its share carry programs, and leave values to be computed again.
void extend_autograd(Stage& stage) {
  const Place a = stage.place("a");
  const CustomFunction reversal([](const Tensor& x) { return x; },
                                [](const Tensor&, const Tensor&, const Tensor& g) { return -g; });
  const CustomFunction twice(
      [](const Tensor& x) { return x; },
      [&](const Tensor&, const Tensor&, const Tensor& g) { return reversal(g); });
  const Tensor w = parameter("w", ones({2, 2}).to(a));
  const Tensor y = checkpoint([&] { return dropout(twice(tanh(w)), 0.5) * w; });
  y.retain_grad();
  sum(y).backward();
}

/// As RemoteModule does it, on rows that stay private.
void call_model(Stage& stage, bool uploaded) {
  const Place a = stage.place("a");
  std::vector<Tensor> operands{stage.driver.open(a, "rows", {"features", {4, 2}}),
                               parameter("weights", zeros({uploaded ? 6 : 0}, DType::float32, a))};
  if (uploaded) {
    operands[0] = stage.driver.open(a, "open", {"features", {4, 2}});
    operands.push_back(stage.driver.upload_plan(a, job().model));
  }
  constexpr std::int64_t yes = 1;
  const Attributes attributes{uploaded ? uploaded_plan : 0, yes, yes, DType::float32, Shape{4, 2}};
  sum(dispatch({Op::call, operands, attributes})[0].to(Place())).backward();
  stage.driver.sync(a);
}

using std::make_shared;

void train_in_parallel(Stage& stage, const ParallelOptions& options) {
  static const TrainingConfig config = [] {
    nn::Sequential net;
    net.then<nn::Linear>(2, 2).then<nn::Dropout>().then<nn::Linear>(2, 2);
    TrainingConfig own = job();
    own.model = trace(net, {"x", {batch, 2}});
    own.clipping.norm = 1;
    return own;
  }();
  ParallelRun run({stage.home, stage.simulator, stage.driver.dispatcher()}, config, options);
  run.install({{stage.peers.at("a"), "a"}, {stage.peers.at("b"), "b"}});
  run.step(std::get<Dataset>(site().datasets.at("rows").rows));
}

const auto scenes = std::to_array<void (*)(Stage&)>({
    compute,
    [](Stage& stage) { call_model(stage, false); },
    [](Stage& stage) { call_model(stage, true); },
    [](Stage& stage) { federate(stage, {.holdout = {0.5}, .personal = {"0.bias"}}); },
    [](Stage& stage) {
      federate(stage, {.preparation = Preparation::fit(recipe, table())}, "table");
    },
    [](Stage& stage) { federate(stage, {.strategy = make_shared<Scaffold>()}); },
    [](Stage& stage) { federate(stage, {.strategy = make_shared<DiLoCo>()}); },
    [](Stage& stage) { federate(stage, {.privacy = Privacy{.clip = 1, .noise = 1}}); },
    [](Stage& stage) { federate(stage, {.secure_aggregation = SecureAggregation()}); },
    [](Stage& stage) {
      federate(stage,
               {.strategy = make_shared<FedBuff>(2), .compressor = make_shared<Int8Compressor>()});
    },
    [](Stage& stage) {
      federate(stage, {.strategy = make_shared<FedAdam>(),
                       .compressor = make_shared<TopKCompressor>(0.5)});
    },
    [](Stage& stage) {
      federate(stage,
               {.strategy = make_shared<Median>(), .compressor = make_shared<Float16Compressor>()});
    },
    extend_autograd,
    [](Stage& stage) { train_in_parallel(stage, {.stages = 2, .microbatches = 1}); },
    [](Stage& stage) { train_in_parallel(stage, {.replicas = 2}); },
});

// The sides.

/// The numbers under which a driver has asked for something. They differ each time that a scene is
/// played, so a reply in an input gives a position in this list instead.
std::vector<Id> requests_in(const Packets& sent) {
  std::vector<Id> ids;
  for (const Packet& packet : sent) {
    const Message message = unpack(packet, 1);
    if (const auto* describe = std::get_if<Describe>(&message)) ids.push_back(describe->request);
    if (const auto* share = std::get_if<Assignment>(&message)) {
      for (const Assignment::Edge& edge : share->sends) ids.push_back(edge.transfer);
    }
    if (const auto* steps = std::get_if<Steps>(&message)) {
      for (const Step& step : steps->list) {
        if (const auto* send = std::get_if<Send>(&step)) ids.push_back(send->transfer);
      }
    }
  }
  return ids;
}

/// If the packet answers one of those, gives it the number that `change` makes of its own.
template <class Change>
void renumber(Packet& reply, const Change& change) {
  succeeds([&] {
    Message message = unpack(reply, 1);
    Id* id = nullptr;
    if (auto* catalogue = std::get_if<Catalogue>(&message)) id = &catalogue->request;
    if (auto* transfer = std::get_if<Transfer>(&message)) id = &transfer->transfer;
    if (id == nullptr) return;
    *id = change(*id);
    reply = pack(reply.conversation, message);
  });
}

bool into_driver(void (*scene)(Stage&), const Packets& packets) {
  Stage stage;
  auto delay = 0s;
  for (const Packet& packet : packets) {
    stage.simulator.after(++delay, [&stage, copy = packet]() mutable {
      renumber(copy, [&](Id position) {
        const std::vector<Id> ids = requests_in(stage.taps.at("a")->sent);
        return position < ids.size() ? ids[position] : position;
      });
      const Conversation bits = copy.conversation;
      copy.conversation &= ~(second_bit | other_bit);
      if ((bits & second_bit) == 0) stage.home->arrive(stage.peers.at("a"), copy);
      if ((bits & other_bit) == 0) stage.home->arrive(stage.peers.at("b"), copy);
    });
  }
  stage.simulator.after(++delay, [&] {
    for (const auto& [name, peer] : stage.peers) stage.home->detach(peer, "it left");
  });
  scene(stage);
  return true;
}

/// Training needs no new memory, so a small machine does not end it. The simulator's clock stands
/// still meanwhile, so the owner's limit on a run does not either.
bool is_endless(const Install& install) {
  const Schedule& schedule = install.config.schedule;
  return schedule.steps.value_or(schedule.epochs) > 3 || is_long(install.config.model) ||
         is_long(install.config.loss);
}

/// Whether a message is one to try.
bool screen(const Packet& packet, Simulator& simulator) {
  Message message;
  succeeds([&] { message = unpack(packet, 1); });
  // The simulator could link the node only to another of its own, and has none.
  if (const auto* request = std::get_if<Introduce>(&message)) {
    simulator.set_dialling(request->partner, Simulator::Dialling::is_refused);
  }
  if (const auto* steps = std::get_if<Steps>(&message)) {
    return steps->device == cpu() && std::ranges::none_of(steps->list, [](const Step& step) {
             return std::holds_alternative<Bring>(step) && is_long(std::get<Bring>(step).plan);
           });
  }
  if (const auto* stage = std::get_if<InstallStage>(&message)) {
    return !is_long(stage->config.model) && !is_long(stage->config.loss);
  }
  const auto* install = std::get_if<Install>(&message);
  return install == nullptr || !is_endless(*install);
}

bool is_complaint(const Packet& packet) {
  const Message message = unpack(packet, 1);
  if (const auto* transfer = std::get_if<Transfer>(&message))
    return transfer->slot.fault != nullptr;
  if (const auto* staged = std::get_if<Staged>(&message)) return staged->fault != nullptr;
  if (const auto* reply = std::get_if<StageReply>(&message)) return reply->fault.has_value();
  // A node draws new keys, so it must refuse the later phases of a recorded secure sum.
  const auto* refusal = std::get_if<Refusal>(&message);
  if (refusal == nullptr) return false;
  const auto says = [&](const char* words) {
    return refusal->reason.find(words) != std::string::npos;
  };
  return !says("the list of keys lacks") && !says("requests came out of order");
}

bool into_node(Packets packets, bool at_once, std::optional<SmallMachine>& machine) {
  Simulator simulator(packets.size());
  simulator.add_node(site());
  Router& node = *simulator.router("a");
  const auto tap = std::make_shared<Tap>();
  const std::array peers{node.attach({"home", Role::driver}, tap),
                         node.attach({"rival", Role::driver}, tap),
                         node.attach({"b", Role::node}, tap)};
  for (Packet& packet : packets) {
    if (!screen(packet, simulator)) continue;
    const Peer from = peers[(packet.conversation >> 62) % peers.size()];
    packet.conversation &= ~(second_bit | other_bit);
    node.arrive(from, std::move(packet));
    if (!at_once) simulator.settle();
  }
  simulator.settle();
  for (const Peer peer : peers) node.detach(peer, "it left");
  simulator.settle();

  machine.reset();
  const auto next = std::make_shared<Tap>();
  node.arrive(node.attach({"next", Role::driver}, next), pack(front_actor, Describe{1}));
  simulator.settle();
  require(next->sent.size() == 1, "the node goes on serving");
  require(std::get<Catalogue>(unpack(next->sent[0], 1)).holdings == Holdings(),
          "the node keeps nothing for drivers that have left");
  return !tap->sent.empty() && std::ranges::none_of(tap->sent, is_complaint);
}

bool read_link(std::string_view input) {
  const unsigned choice = take_byte(input);
  const auto side = static_cast<Side>(choice % 4);
  site();  // Made once, and so not charged to any input.
  std::optional<SmallMachine> machine(std::in_place);
  Packets packets = from_stream(input);
  if (packets.empty()) return false;
  if (side == Side::driver) return into_driver(scenes[choice / 4 % scenes.size()], packets);
  if (side != Side::observer) return into_node(std::move(packets), side != Side::node, machine);
  unpack_status(packets[0]);
  return true;
}

/// What two nodes sent, as into_driver takes it.
Packets in_turns(const Packets& first, const Packets& second) {
  Packets both;
  for (std::size_t i = 0; i < first.size(); ++i) {
    both.push_back(first[i]);
    if (i >= second.size() || to_stream({first[i]}) == to_stream({second[i]})) continue;
    both.back().conversation |= other_bit;
    both.emplace_back(second[i]).conversation |= second_bit;
  }
  return both;
}

Seeds link_seeds() {
  Seeds seeds;
  const auto add = [&](Side side, const Packets& packets, unsigned scene = 0) {
    seeds.push_back(byte(4 * scene + static_cast<unsigned>(side)) + to_stream(packets));
  };
  for (unsigned scene = 0; scene < scenes.size(); ++scene) {
    Stage stage;
    std::map<std::string, std::shared_ptr<Tap>> replies;
    for (const auto& [name, tap] : stage.taps) {
      SiteConfig config = site();
      config.name = name;
      stage.simulator.add_node(config);
      const auto back = replies[name] = std::make_shared<Tap>();
      back->to = stage.home.get();
      back->known_as = stage.peers.at(name);
      tap->to = stage.simulator.router(name).get();
      tap->known_as = tap->to->attach(stage.home->identity(), back);
    }
    scenes[scene](stage);
    stage.simulator.pass(10s);
    add(Side::node, stage.taps.at("a")->sent);
    const std::vector<Id> ids = requests_in(stage.taps.at("a")->sent);
    for (Packet& reply : replies.at("a")->sent) {
      renumber(reply, [&](Id id) { return std::ranges::find(ids, id) - ids.begin(); });
    }
    add(Side::driver, in_turns(replies.at("a")->sent, replies.at("b")->sent), scene);
  }

  // What those scenes never say.
  add(Side::node, {pack(5, Survey{"table", data::to_json(recipe), {0.25, 1, "a"}}),
                   pack(5, Cancel{}), pack(5, Forget{})});
  const detail::Array value = detail::fetch(ones({2}));
  const Plan draws = trace([](const Tensor& /*x*/) { return ones({2}); }, {"x", {batch}});
  detail::Program initializer = draws.data().evaluation;
  initializer.inputs.clear();
  const auto made = std::make_shared<const detail::Program>(renumber(initializer));
  const detail::StageBatch rows{
      .batch_rows = 2,
      .microbatches = {1, 1},
      .tensors = {detail::fetch(ones({2, 2})), detail::fetch(zeros({2}, DType::int64))}};
  add(Side::node,
      {pack(5, InstallStage{1, job()}),
       pack(5, LoadStage{2, {{0, 0, made}, {0, 1, value}, {1, 0, detail::FileSlice{"file"}}}}),
       pack(5, RunStage{3, rows, Task::classes, true, true, true}),
       pack(5, SaveStage{4, {0, 1}, true}), pack(5, Cancel{}), pack(5, Forget{})});
  add(Side::node_at_once,
      {pack(front_actor, Introduce{7, "b"}), pack(front_actor | second_bit, Introduced{7}),
       pack(front_actor, Steps{cpu(), {Receive{1, 1, 7, value.spec}, Send{1, 2, 7}, Free{{1}}}}),
       pack(front_actor | second_bit, Transfer{7, 1, {value}}),
       pack(front_actor, Introduce{8, "c", true})});
  add(Side::observer, {pack_status({"home",
                                    {{"a", {}, "here", 1, "", "cpu", {"rows"}}},
                                    {{"rows", 1, 2, 0.5, 0.25, {{"a", "took part"}}}},
                                    {"home"}})});
  return seeds;
}

}  // namespace

const Target messages{"messages", link_seeds, read_link};

}  // namespace weft::fuzz
