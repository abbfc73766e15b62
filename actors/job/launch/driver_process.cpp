#include "actors/job/launch/driver_process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "actors/job/common/descriptor.hpp"
#include "actors/job/simulate/child_process.hpp"
#include "runtime/base/text.hpp"

namespace weft::job {
namespace {

// Exit statuses, as a shell gives them.
constexpr int not_executable = 126;
constexpr int not_found = 127;
constexpr int killed_by_signal = 128;

/// Whether this process reads from a terminal, or gets its Ctrl-C.
bool is_at_terminal() {
  if (isatty(STDIN_FILENO) != 0) return true;
  const int terminal = open("/dev/tty", O_RDONLY | O_NOCTTY | O_CLOEXEC);
  if (terminal < 0) return false;
  const bool is_foreground = tcgetpgrp(terminal) == getpgrp();
  close(terminal);
  return is_foreground;
}

std::vector<std::string> environment_with(const std::string& name, const std::string& value) {
  std::vector<std::string> entries{name + '=' + value};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with(name + '=')) entries.emplace_back(*entry);
  }
  return entries;
}

}  // namespace

DriverProcess::DriverProcess(std::vector<std::string> command, actors::LaunchOffer offer)
    : offer_(std::move(offer)),
      listener_(actors::Socket::listen("same-user:0")),
      program_(command.at(0)),
      shares_terminal_(is_at_terminal()) {
  start(std::move(command));
}

DriverProcess::~DriverProcess() {
  if (state_.exit_status) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void DriverProcess::start(std::vector<std::string> command) {
  const std::string failure = "cannot start a process";
  std::vector<std::string> environment =
      environment_with(actors::launch_variable, listener_.local_address());
  const std::vector<char*> argv = null_terminated(command);
  const std::vector<char*> envp = null_terminated(environment);
  // The child writes errno here if exec fails.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno(failure);
  const Descriptor read_end(ends[0], failure);
  Descriptor write_end(ends[1], failure);

  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) fail_with_errno(failure);
  if (pid_ == 0) {
    // A launcher signals a rank's process group. In that group the program would get each signal
    // twice, and a second SIGINT ends many programs at once.
    if (!shares_terminal_) setpgid(0, 0);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(not_executable);
    execvpe(argv[0], argv.data(), envp.data());
    const int error = errno;
    [[maybe_unused]] const ssize_t written = write(write_end.get(), &error, sizeof(error));
    _exit(error == ENOENT ? not_found : not_executable);
  }
  write_end = {};
  if (int error = 0; read(read_end.get(), &error, sizeof(error)) > 0) {
    const bool lacks_folder = error == ENOENT && program_.find('/') == std::string::npos &&
                              access(program_.c_str(), F_OK) == 0;
    detail::log(
        LogLevel::error,
        fmt::format("cannot run {}: {}", program_,
                    lacks_folder ? "it is not on the PATH; put ./ or an interpreter before it"
                                 : std::generic_category().message(error)));
  }
}

const actors::LaunchState& DriverProcess::serve() {
  if (state_.exit_status) return state_;
  read_request();
  accept_cluster();
  notice_end();
  return state_;
}

std::vector<int> DriverProcess::descriptors() const {
  return {listener_.descriptor(), cluster_ ? cluster_->descriptor() : -1};
}

void DriverProcess::forward(const ReceivedSignal& signal) {
  forwarded_ = signal.number;
  if (state_.exit_status || (shares_terminal_ && signal.is_from_terminal)) return;
  kill(shares_terminal_ ? pid_ : -pid_, signal.number);
}

void DriverProcess::accept_cluster() {
  std::optional<actors::Socket> socket = listener_.accept();
  if (!socket) return;
  read_request();  // The earlier cluster may have ended just now.
  try {
    socket->check_user();
    if (cluster_) return socket->write(actors::LaunchOffer::taken, {});
    socket->write(offer_.line(), {});
    cluster_ = std::move(socket);
  } catch (const Error& error) {
    detail::log(LogLevel::warning, fmt::format("refused a request for nodes: {}", error.what()));
  }
}

void DriverProcess::read_request() {
  while (cluster_) {
    std::array<char, 256> block{};
    const ssize_t size = recv(cluster_->descriptor(), block.data(), block.size(), 0);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0 || request_.size() > actors::max_launch_line_bytes) break;
    request_.append(block.data(), static_cast<std::size_t>(size));
    if (!request_.ends_with('\n')) continue;
    try {
      const auto asked = actors::LaunchState::parse(request_);
      state_ = {asked.port, asked.metrics};
    } catch (const Error& error) {
      detail::log(LogLevel::warning, fmt::format("refused a request for nodes: {}", error.what()));
      break;
    }
  }
  cluster_.reset();
  request_.clear();
  state_ = {};
}

void DriverProcess::notice_end() {
  int status = 0;
  const pid_t ended = waitpid(pid_, &status, WNOHANG);
  if (ended < 0) fail_with_errno("cannot wait for " + program_);
  if (ended == 0) return;
  state_ = {.exit_status =
                WIFEXITED(status) ? WEXITSTATUS(status) : killed_by_signal + WTERMSIG(status)};
  if (WIFSIGNALED(status) && WTERMSIG(status) != forwarded_ && WTERMSIG(status) != SIGPIPE) {
    detail::log(LogLevel::error,
                fmt::format("{} was killed by signal {}", program_, WTERMSIG(status)));
  }
}

}  // namespace weft::job
