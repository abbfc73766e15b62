#include "apps/cli/signals.hpp"

#include <semaphore.h>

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

int stop_signal() {
  return received;
}

}  // namespace weft::cli
