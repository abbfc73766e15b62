#include "apps/cli/signals.hpp"

#include <semaphore.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>

namespace weft::cli {
namespace {

std::atomic<int> received = 0;
sem_t signalled;

// A signal handler may post a semaphore, but may not call request_stop(). So a separate thread
// waits on the semaphore and calls it.
void handle_signal(int signal) {
  received = signal;
  sem_post(&signalled);
}

constexpr std::array launcher_signals{SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};

enum class Sender : std::uint8_t { nobody, process, terminal };
std::array<std::atomic<Sender>, NSIG> queued{};

void queue_signal(int signal, siginfo_t* origin, void* /*context*/) {
  queued[signal] =
      signal == SIGINT && origin->si_code == SI_KERNEL ? Sender::terminal : Sender::process;
}

}  // namespace

std::stop_token stop_on_signals() {
  std::stop_source source;
  sem_init(&signalled, 0, 0);
  std::thread([source]() mutable {
    while (received == 0) sem_wait(&signalled);
    source.request_stop();
  }).detach();

  struct sigaction action{};
  action.sa_handler = handle_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  action.sa_flags |= SA_RESETHAND;
  sigaction(SIGINT, &action, nullptr);
  return source.get_token();
}

void ignore_signals() {
  for (const int signal : launcher_signals) (void)std::signal(signal, SIG_IGN);
}

void queue_signals() {
  // With SIGCHLD ignored, the system would keep no exit status of the driver.
  (void)std::signal(SIGCHLD, SIG_DFL);
  struct sigaction action{};
  action.sa_sigaction = queue_signal;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  for (const int signal : launcher_signals) {
    struct sigaction before{};
    sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
}

std::optional<ReceivedSignal> take_signal() {
  for (const int signal : launcher_signals) {
    const Sender sender = queued[signal].exchange(Sender::nobody);
    if (sender != Sender::nobody) return ReceivedSignal{signal, sender == Sender::terminal};
  }
  return {};
}

int stop_signal() {
  return received;
}

}  // namespace weft::cli
