// weft::launch: finds this process's rank, and does rank 0's part.

#include <fmt/format.h>

#include <list>
#include <weft/cluster.hpp>
#include <weft/launch.hpp>
#include <weft/threads.hpp>

#include "actors/job/launch/driver_process.hpp"
#include "actors/job/launch/launched_node.hpp"
#include "actors/job/launch/node_rank.hpp"
#include "actors/job/launch/rank_server.hpp"
#include "actors/job/launch/rendezvous.hpp"

namespace weft::job {
namespace {

using actors::Address;
using actors::Socket;

constexpr const char* loopback_host = "127.0.0.1";
/// Of `weft launch -n`.
constexpr int max_local_size = 256;
/// After the driver's end: for how long since the start rank 0 waits for ranks that have yet to
/// come, so that they can be told, and for how long it then waits for the ranks to hang up.
constexpr std::chrono::seconds late_rank_timeout{30};
constexpr std::chrono::seconds hang_up_timeout{5};

std::optional<RankInfo> launcher_rank(const Variables& variables) {
  // A launched driver has inherited rank 0's variables.
  return is_launched() ? std::nullopt : find_rank(variables, isatty(STDIN_FILENO) != 0);
}

void check_launch(const LaunchOptions& options) {
  if (options.command.empty()) throw Error("a launch needs a program");
  if (options.rendezvous.empty()) throw Error("--rendezvous must not be empty");
  if (options.timeout.count() <= 0 || options.timeout > actors::for_ever) {
    throw Error("--launch-timeout must be above 0, and under 100 years");
  }
  if (options.threads < 0 || options.threads > max_threads) {
    throw Error(
        fmt::format("--threads must be from 0 to {}, not {}", max_threads, options.threads));
  }
  if (const auto& metrics = options.monitoring.metrics) {
    if (!Address::parse("serve metrics at", *metrics).is_loopback() &&
        !options.monitoring.is_public) {
      actors::fail_to("serve metrics at", *metrics, "off loopback that needs --metrics-public");
    }
  }
}

actors::LaunchOffer offer_for(const LaunchOptions& options, int size, const std::string& secret,
                              const std::string& host) {
  return {size,
          options.timeout,
          secret,
          Address{.host = host}.where(),
          options.monitoring.metrics.value_or(""),
          options.monitoring.is_public};
}

/// Returns whether there was a signal.
bool forward_signals(const LaunchOptions& options, DriverProcess& driver) {
  bool any = false;
  while (const auto signal = options.take_signal ? options.take_signal() : std::nullopt) {
    driver.forward(*signal);
    any = true;
  }
  return any;
}

/// Runs all ranks under this process, with their links on loopback.
int run_on_this_machine(const LaunchOptions& options, int size) {
  if (size < 1 || size > max_local_size) {
    throw Error(fmt::format("-n must be from 1 to {}, not {}", max_local_size, size));
  }
  const std::string secret = new_launch_secret();
  DriverProcess driver(options.command, offer_for(options, size, secret, loopback_host));
  std::list<LaunchedNode> nodes;
  actors::LaunchState served;
  while (true) {
    forward_signals(options, driver);
    const actors::LaunchState& state = driver.serve();
    if (state.exit_status) return *state.exit_status;
    if (std::exchange(served, state) != state) {
      nodes.clear();
      for (int rank = 1; rank < size && state.port != 0; ++rank) {
        nodes.emplace_back(options, RankInfo{rank, size, rank, size}, secret,
                           actors::LinkEnds{loopback_host, loopback_host}, state);
      }
    }
    for (LaunchedNode& node : nodes) node.supervise();
    wait_briefly(driver.descriptors());
  }
}

/// The wildcard for every address of this machine, IPv6 included unless the system has none.
std::string any_host() {
  try {
    Socket::listen("[::]:0");
    return "::";
  } catch (const Error&) {
    return "0.0.0.0";
  }
}

/// Where rank 0 listens. With a given address, that is every interface, since the host's name may
/// mean another address here, or none.
Address listening_address(const RankInfo& rank,
                          const std::optional<actors::RendezvousRecord>& given) {
  if (!given) return {.host = rank.is_one_machine ? loopback_host : any_host()};
  Address address = Address::parse("meet at", given->addresses.front());
  if (!address.is_loopback()) address.host = any_host();
  return address;
}

actors::RendezvousRecord new_record(const LaunchOptions& options, const RankInfo& rank,
                                    const Socket& listener) {
  actors::RendezvousRecord record{new_launch_secret()};
  Address address = Address::parse("listen on", listener.local_address());
  if (rank.is_one_machine) return {record.secret, {address.where()}};
  for (const std::string& host : own_hosts(options.network_interface)) {
    address.host = host;
    record.addresses.push_back(address.where());
  }
  return record;
}

int run_first_rank(const LaunchOptions& options, const RankInfo& rank,
                   const std::optional<actors::RendezvousRecord>& given) {
  const auto now = std::chrono::steady_clock::now;
  actors::Time last_arrival =
      now() + std::min<actors::Duration>(late_rank_timeout, options.timeout);
  const Address address = listening_address(rank, given);
  Socket listener = Socket::listen(address.where());
  const actors::RendezvousRecord record = given ? *given : new_record(options, rank, listener);
  RankServer ranks(std::move(listener), record.secret, rank.size);
  std::optional<RendezvousFile> file;
  if (!given) file.emplace(rendezvous_path(options.rendezvous, rank), record);

  DriverProcess driver(options.command, offer_for(options, rank.size, record.secret, address.host));
  std::optional<actors::Time> last_hang_up;
  while (true) {
    // The launcher has signalled the late ranks too, and they end by themselves.
    if (forward_signals(options, driver)) last_arrival = now();
    const actors::LaunchState& state = driver.serve();
    ranks.serve(state);
    std::vector<int> descriptors = ranks.descriptors();
    if (!state.exit_status) {
      for (const int descriptor : driver.descriptors()) descriptors.push_back(descriptor);
    } else if (ranks.have_all_come() || now() >= last_arrival) {
      if (!last_hang_up) last_hang_up = now() + hang_up_timeout;
      if (!ranks.has_ranks() || now() >= *last_hang_up) return *state.exit_status;
    }
    wait_briefly(descriptors);
  }
}

}  // namespace
}  // namespace weft::job

bool weft::is_launcher_rank() {
  const std::optional<job::RankInfo> rank = job::launcher_rank(job::own_variables());
  return rank && rank->size > 1;
}

int weft::launch(const LaunchOptions& options) {
  using namespace weft::job;
  check_launch(options);
  actors::raise_open_file_limit();
  const Variables variables = own_variables();
  const std::optional<RankInfo> rank = launcher_rank(variables);
  if (!rank && !options.size) {
    throw Error(
        "no launcher has given this process a rank; add -n N to run N ranks on this machine, or "
        "start it with srun, mpirun, torchrun --no-python, or an Indexed Job that sets WEFT_SIZE");
  }
  if (!rank || rank->size == 1) return run_on_this_machine(options, options.size.value_or(1));
  if (options.size && *options.size != rank->size) {
    throw Error(fmt::format(
        "-n is {}, but the launcher has started {} ranks; leave -n out, or set WEFT_LAUNCHER=none "
        "for a separate launch in each",
        *options.size, rank->size));
  }
  const auto given = given_record(options.rendezvous, variables);
  return rank->rank == 0 ? run_first_rank(options, *rank, given)
                         : run_node_rank(options, *rank, given);
}
