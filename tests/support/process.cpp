#include "tests/support/process.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <system_error>
#include <thread>

namespace weft::test {
namespace {

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

/// A file in memory, to which a child and its children can all append.
int capture() {
  const int file = checked(memfd_create("output", MFD_CLOEXEC), "memfd_create");
  checked(fcntl(file, F_SETFL, O_APPEND), "fcntl");
  return file;
}

std::string contents(int file) {
  std::string text;
  std::array<char, 4096> block{};
  for (;;) {
    const ssize_t count = pread(file, block.data(), block.size(), static_cast<off_t>(text.size()));
    if (count <= 0) return text;
    text.append(block.data(), static_cast<std::size_t>(count));
  }
}

}  // namespace

bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

Process::Process(const std::vector<std::string>& command)
    : program_(command.at(0)), out_(capture()), err_(capture()) {
  std::vector<std::string> words = command;
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  const pid_t parent = getpid();
  pid_ = checked(fork(), "fork");
  if (pid_ == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(127);
    // A shell has its background jobs ignore Ctrl-C, and that would be inherited.
    (void)std::signal(SIGINT, SIG_DFL);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(out_, STDOUT_FILENO);
    dup2(err_, STDERR_FILENO);
    execv(argv[0], argv.data());
    _exit(127);
  }
  setpgid(pid_, pid_);  // On both sides, so that the group exists whichever runs first.
}

Process::~Process() {
  if (!status_) {
    kill(-pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  close(out_);
  close(err_);
}

bool Process::running() {
  int status = 0;
  if (!status_ && checked(waitpid(pid_, &status, WNOHANG), "waitpid") == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return !status_;
}

void Process::signal(int number) {
  if (!running()) return;
  checked(kill(pid_, number), "kill");
  if (number != SIGSTOP) return;
  // Its other threads go on until the one that takes the signal has had a turn.
  siginfo_t change{};
  checked(waitid(P_PID, pid_, &change, WSTOPPED | WEXITED | WNOWAIT), "waitid");
}

void Process::signal_group(int number) {
  if (running()) checked(kill(-pid_, number), "kill");
}

std::string Process::wait_for_line(std::string_view part, std::chrono::milliseconds limit) {
  std::optional<std::string> rest;
  const auto found_or_ended = [&] {
    const bool ended = !running();  // Asked first, so that its last words are read.
    const std::string text = out();
    const std::size_t start = text.find(part, seen_);
    const std::size_t end = text.find('\n', start);
    if (end == std::string::npos) return ended;
    rest = text.substr(start + part.size(), end - start - part.size());
    seen_ = end + 1;
    return true;
  };
  eventually(found_or_ended, limit);
  if (!rest) fail("did not print \"" + std::string(part) + "\"");
  return *rest;
}

Outcome Process::wait(std::chrono::milliseconds limit) {
  eventually([this] { return !running(); }, limit);
  if (!status_) fail("did not end");
  return {*status_, out(), err()};
}

std::string Process::out() const {
  return contents(out_);
}

std::string Process::err() const {
  return contents(err_);
}

void Process::fail(const std::string& what) const {
  const std::string state = status_ ? "exit status " + std::to_string(*status_) : "still running";
  throw std::runtime_error(program_ + " " + what + " (" + state + "); it wrote:\n" + out() + err());
}

std::vector<std::string> weft_command(std::vector<std::string> arguments) {
  const char* moved = std::getenv("WEFT_PROGRAM");  // For tests that run away from their build.
  arguments.insert(arguments.begin(), moved != nullptr ? moved : WEFT_PROGRAM);
  return arguments;
}

Outcome run_weft(const std::vector<std::string>& arguments) {
  return Process(weft_command(arguments)).wait();
}

}  // namespace weft::test
