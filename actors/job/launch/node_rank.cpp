#include "actors/job/launch/node_rank.hpp"

#include <fmt/format.h>

#include <csignal>
#include <system_error>
#include <thread>

#include "actors/job/launch/control_link.hpp"
#include "actors/job/launch/launched_node.hpp"
#include "actors/job/launch/rendezvous.hpp"

namespace weft::job {
namespace {

using SteadyClock = std::chrono::steady_clock;

/// How long a rank tries to get a broken link back, while rank 0's machine does not answer.
constexpr std::chrono::seconds reconnect_timeout{30};

/// Thrown when a signal ends the rank.
struct Signalled {
  int number;
};

bool has_cause(const Error& error, std::string_view cause) {
  return std::string_view(error.what()).find(cause) != std::string_view::npos;
}

class NodeRank {
 public:
  NodeRank(const LaunchOptions& options, const RankInfo& rank,
           const std::optional<actors::RendezvousRecord>& given)
      : options_(options), rank_(rank), given_(given) {}

  int run() {
    meet();
    std::optional<LaunchedNode> node;
    actors::LaunchState served;
    while (true) {
      const actors::LaunchState state = link_->state().value();
      if (state.exit_status) return *state.exit_status;
      if (std::exchange(served, state) != state) {
        node.reset();
        if (state.port != 0) node.emplace(options_, rank_, secret_, link_->ends(), state);
      }
      if (node) node->supervise();
      // The driver has had the signal too, and may need its nodes for a last checkpoint.
      check_signals(options_.timeout);
      wait_briefly({link_->descriptor()});
      try {
        link_->exchange();
      } catch (const Error& error) {
        if (!link_->state()->exit_status) reconnect(error.what());
      }
    }
  }

 private:
  /// Throws Signalled once `grace` has passed since the first signal that asks for an end.
  void check_signals(actors::Duration grace) {
    while (const auto signal = options_.take_signal ? options_.take_signal() : std::nullopt) {
      if (signal_ != 0 || signal->number == SIGUSR1 || signal->number == SIGUSR2) continue;
      signal_ = signal->number;
      signalled_at_ = SteadyClock::now();
    }
    if (signal_ != 0 && SteadyClock::now() >= signalled_at_ + grace) throw Signalled{signal_};
  }

  /// Waits for rank 0, which may start later. Until it does, the folder may hold an earlier
  /// launch's file, so each attempt reads the file again.
  void meet() {
    const actors::Time deadline = SteadyClock::now() + options_.timeout;
    for (actors::Duration pause{20};; pause = std::min(2 * pause, actors::Duration(500))) {
      check_signals({});
      try {
        return connect(given_ ? *given_
                              : read_rendezvous(rendezvous_path(options_.rendezvous, rank_)));
      } catch (const Error& error) {
        if (given_ && has_cause(error, "trusted authority")) {
          throw Error(fmt::format("the launch at {} has another WEFT_SECRET than {}",
                                  options_.rendezvous, actors::rank_name(rank_.rank)));
        }
        if (SteadyClock::now() >= deadline) give_up(error.what());
      }
      std::this_thread::sleep_for(pause);
    }
  }

  [[noreturn]] void give_up(const std::string& cause) const {
    throw Error(fmt::format(
        "{} has not met rank 0 within {} s: {}{}", actors::rank_name(rank_.rank),
        actors::seconds(options_.timeout), cause,
        given_
            ? ""
            : "\nif the ranks share no folder, give them --rendezvous HOST:PORT and WEFT_SECRET"));
  }

  /// Tries each of rank 0's addresses. Only the right process has the right certificate.
  void connect(const actors::RendezvousRecord& record) {
    if (record.secret != secret_) {
      credentials_.emplace(record.secret, rank_.rank);
      secret_ = record.secret;
    }
    std::vector<std::string> causes;
    for (const std::string& address : record.addresses) {
      check_signals({});
      try {
        // A firewall may drop the packets for some interfaces, so none may take long.
        return open_link(address, std::chrono::seconds(record.addresses.size() == 1 ? 10 : 2));
      } catch (const Error& error) {
        causes.emplace_back(error.what());
      }
    }
    throw Error(fmt::format("{}", fmt::join(causes, "\n")));
  }

  /// Returns once rank 0 has admitted this rank, which it shows by sending its state.
  void open_link(const std::string& address, actors::Duration limit) {
    link_.emplace(actors::Socket::dial(address, {SteadyClock::now() + limit}), *credentials_,
                  actors::TlsSession::Side::dialled);
    try {
      for (link_->exchange(); !link_->state(); link_->exchange())
        wait_briefly({link_->descriptor()});
    } catch (const Error& error) {
      link_->say_goodbye(error.what());
      actors::fail_to("connect to", address, error.what());
    }
    address_ = address;
  }

  void reconnect(const std::string& cause) {
    const actors::Duration patience =
        std::min<actors::Duration>(reconnect_timeout, options_.timeout);
    const actors::Time deadline = SteadyClock::now() + patience;
    while (true) {
      check_signals({});
      try {
        return open_link(address_, std::chrono::seconds(5));
      } catch (const Error& error) {
        const bool is_gone = has_cause(error, std::generic_category().message(ECONNREFUSED));
        if (is_gone || SteadyClock::now() >= deadline) {
          throw Error(fmt::format("{} has lost rank 0: {}", actors::rank_name(rank_.rank), cause));
        }
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
  }

  const LaunchOptions& options_;
  const RankInfo& rank_;
  const std::optional<actors::RendezvousRecord>& given_;
  std::string secret_;
  std::optional<RankCredentials> credentials_;
  std::string address_;  ///< Where rank 0 has answered.
  std::optional<ControlLink> link_;
  int signal_ = 0;
  actors::Time signalled_at_;
};

}  // namespace

int run_node_rank(const LaunchOptions& options, const RankInfo& rank,
                  const std::optional<actors::RendezvousRecord>& given) {
  try {
    return NodeRank(options, rank, given).run();
  } catch (const Signalled& signalled) {
    return 128 + signalled.number;
  }
}

}  // namespace weft::job
