// A driver for the tests of `weft launch`. It passes a tensor through all its nodes, and then:
//
//     launched_program STATUS   exits with that status
//     launched_program again    does so once more, with another cluster
//     launched_program stay     does so again after each lost node, and at SIGTERM, which ends it

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <iostream>
#include <thread>
#include <weft/cluster.hpp>
#include <weft/ops.hpp>

namespace {

using namespace weft;

std::atomic<bool> is_terminated = false;

void say(const std::string& line) {
  std::cout << line + '\n' << std::flush;
}

void pass_around(const Cluster& cluster, const std::vector<Node>& nodes, const std::string& when) {
  constexpr std::int64_t size = 1 << 18;
  const std::uint64_t before = cluster.traffic().received;
  std::string path;
  Tensor x = zeros({size}, DType::float32, nodes.empty() ? Place() : nodes[0].default_place());
  for (const Node& node : nodes) {
    x = x.to(node.default_place()) + 1;
    path += node.name() + ' ';
  }
  const auto hops = static_cast<int>(sum(x).item() / size);
  const bool is_direct = cluster.traffic().received - before < size;
  say(when + ": " + path + "added " + std::to_string(hops) +
      (is_direct ? ", direct" : ", relayed"));
}

int stay(Cluster& cluster, std::vector<Node> nodes) {
  const auto is_same = [](const Node& a, const Node& b) { return Place(a) == Place(b); };
  while (!is_terminated) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (std::ranges::is_permutation(cluster.nodes(), nodes, is_same)) continue;
    say("lost a node");
    nodes = cluster.launched();
    pass_around(cluster, nodes, "recovered");
  }
  // Nodes that a SIGTERM ends would be gone by now.
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  pass_around(cluster, nodes, "terminated");
  return 128 + SIGTERM;
}

int run(const std::string& mode) {
  if (mode == "stay") (void)std::signal(SIGTERM, [](int) { is_terminated = true; });
  say("process " + std::to_string(getpid()));
  if (mode == "again") {
    Cluster first;
    pass_around(first, first.launched(), "first");
    try {
      Cluster().launched();
    } catch (const Error& error) {
      say(error.what());
    }
  }
  Cluster cluster;
  const std::vector<Node> nodes = cluster.launched();
  pass_around(cluster, nodes, "started");
  return mode == "stay" ? stay(cluster, nodes) : mode == "again" ? 0 : std::stoi(mode);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc > 1 ? argv[1] : "0");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
