// Tensors on `weft node` processes. peers/torch_rpc.py has the first four keys.

#include <deque>
#include <weft/autograd.hpp>
#include <weft/cluster.hpp>
#include <weft/functional.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>

#include "bench.hpp"
#include "models.hpp"
#include "nodes.hpp"
#include "relay.hpp"

namespace bench {
namespace {

using namespace weft;

struct Pair {
  NodeProcess first{"alice"};
  NodeProcess second{"bob"};
  Cluster cluster;
  Node alice = cluster.connect(first.address());
  Node bob = cluster.connect(second.address());
};

void expect(const Tensor& result, float wanted) {
  if (result.values<float>().at(0) != wanted) throw Error("a node gave a wrong result");
}

/// As in the peer's call, both operands travel.
double round_trip_us(const Options& options) {
  const Pair nodes;
  const Tensor x = ones({16});
  return 1e6 * median_seconds(options, [&] { expect(x.to(nodes.alice) + x.to(nodes.alice), 2); });
}

double chained_op_us(const Options& options) {
  constexpr int length = 100;
  const Pair nodes;
  const Tensor start = ones({16});
  const double seconds = median_seconds(options, [&] {
    Tensor x = start.to(nodes.alice);
    for (int i = 0; i < length; ++i) x = x + 1;
    expect(x, length + 1);
  });
  return 1e6 * seconds / length;
}

double transfer_mb_per_s(const Options& options) {
  constexpr std::int64_t count = std::int64_t{16} << 20;
  const Pair nodes;
  const Tensor large = ones({count});
  const double seconds = median_seconds(options, [&] {
    const Tensor there = large.to(nodes.alice);
    nodes.alice.sync();
  });
  return count * sizeof(float) / seconds / 1e6;
}

/// The MLP's first layer on alice and the rest on bob, with the rows and the loss at home. Nothing
/// waits for a step's update until the next step needs it, so one sample is a run of steps.
double split_step_seconds(const Node& alice, const Node& bob, int steps, const Options& options) {
  nn::Sequential head;
  nn::Sequential tail;
  head.then<nn::Linear>(784, 200).then<nn::ReLU>().to(alice);
  tail.then<nn::Linear>(200, 200).then<nn::ReLU>().then<nn::Linear>(200, classes).to(bob);
  std::vector<Tensor> parameters = head.parameters();
  for (const Tensor& parameter : tail.parameters()) parameters.push_back(parameter);
  optim::SGD optimizer(parameters);
  const Tensor images = randn({64, 784});
  const Tensor labels = random_integers({64}, classes);
  const double seconds = median_seconds(options, [&] {
    for (int step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      const Tensor logits = tail(head(images.to(alice)).to(bob)).to(Place());
      backward({cross_entropy(logits, labels)}, {.strict = true});
      optimizer.step();
    }
  });
  return seconds / steps;
}

double split_step_us(const Options& options) {
  const Pair nodes;
  return 1e6 * split_step_seconds(nodes.alice, nodes.bob, 20, options);
}

/// A step of 16 micro-batches through two equal stages, with at most `InFlight` passes of
/// backward_async at a time, or with blocking passes if that is 0.
template <std::size_t InFlight>
double pipeline_step_ms(const Options& options) {
  constexpr std::int64_t width = 512;
  const Pair nodes;
  nn::Sequential head;
  nn::Sequential tail;
  for (int layer = 0; layer < 4; ++layer) {
    head.then<nn::Linear>(width, width).then<nn::ReLU>();
    tail.then<nn::Linear>(width, width).then<nn::ReLU>();
  }
  head.to(nodes.alice);
  tail.to(nodes.bob);
  std::vector<Tensor> parameters = head.parameters();
  for (const Tensor& parameter : tail.parameters()) parameters.push_back(parameter);
  optim::SGD optimizer(parameters);
  const Tensor rows = randn({256, width}).to(nodes.alice);
  const Tensor labels = random_integers({256}, classes).to(nodes.bob);
  return 1e3 * median_seconds(options, [&] {
           optimizer.zero_grad();
           std::deque<std::future<BackwardReport>> passes;
           for (int microbatch = 0; microbatch < 16; ++microbatch) {
             const Tensor loss = cross_entropy(tail(head(rows).to(nodes.bob)), labels);
             if (InFlight == 0) {
               loss.backward({.strict = true});
               continue;
             }
             passes.push_back(loss.backward_async({.strict = true}));
             if (passes.size() != InFlight) continue;
             passes.front().get();
             passes.pop_front();
           }
           optimizer.step();
           nodes.cluster.sync();
         });
}

/// The nodes reach each other at the addresses that the driver dialled, so that link is late too.
struct DistantPair {
  static constexpr std::chrono::milliseconds delay{20};

  NodeProcess first{"alice"};
  NodeProcess second{"bob"};
  Relay to_first{first.address(), delay};
  Relay to_second{second.address(), delay};
  Cluster cluster;
  Node alice = cluster.connect(to_first.address());
  Node bob = cluster.connect(to_second.address());
};

double distant_hop_ms(const Options& options) {
  const DistantPair nodes;
  return 1e3 * median_seconds(options, [&] { nodes.alice.sync(); }) / 2;
}

double distant_split_step_ms(const Options& options) {
  const DistantPair nodes;
  return 1e3 * split_step_seconds(nodes.alice, nodes.bob, 5, options);
}

/// A chain that changes its node every 100 ops.
template <int Ops>
double backward_ms(const Options& options) {
  const Pair nodes;
  const Tensor w = parameter("w", ones({16}).to(nodes.alice));
  return 1e3 * median_of(options, [&] {
           Tensor x = w;
           for (int i = 1; i <= Ops; ++i) {
             x = i % 100 != 0 ? tanh(x) : x.to(i % 200 != 0 ? nodes.bob : nodes.alice);
           }
           const Tensor loss = sum(x);
           nodes.cluster.sync();
           return seconds_of(options, [&] { backward({loss}, {.strict = true}); });
         });
}

}  // namespace

std::vector<Benchmark> remote_benchmarks() {
  return {
      {"round_trip_us", "Add 16 floats in another process, and get them back", round_trip_us},
      {"chained_op_us", "One of 100 dependent remote ops and a read", chained_op_us},
      {"transfer_64mib_mb_per_s", "Send one tensor", transfer_mb_per_s},
      {"split_step_mlp_b64_us", "A step of the MLP over three processes", split_step_us},
      {"hop_20ms_delay_ms", "Half a round trip on a link with 20 ms of delay", distant_hop_ms,
       "scale"},
      {"split_step_20ms_delay_ms", "A split step on such links", distant_split_step_ms, "scale"},
      {"backward_10k_ops_ms", "A pass over two nodes", backward_ms<10'000>, "scale"},
      {"backward_100k_ops_ms", "The same, ten times as long", backward_ms<100'000>, "scale"},
      {"pipeline_blocking_ms", "A step of 16 micro-batches over two nodes, with backward",
       pipeline_step_ms<0>, "overlap"},
      {"pipeline_2_in_flight_ms", "The same with two passes of backward_async in flight",
       pipeline_step_ms<2>, "overlap"},
      {"pipeline_3_in_flight_ms", "The same with three", pipeline_step_ms<3>, "overlap"},
  };
}

}  // namespace bench
