#include "actors/job/simulate/child_process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>

namespace weft::job {
namespace {

constexpr int cannot_run = 127;

/// Runs between fork and exec, where other threads' locks may be held: so system calls only.
[[noreturn]] void execute(char* const* argv, pid_t parent, int input, int output) {
  // A separate process group keeps Ctrl-C from reaching the child. If sites stopped before their
  // coordinator, the coordinator could finish a round without them and save that round.
  setpgid(0, 0);
  // If the parent died before the prctl call, no signal will come.
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(cannot_run);
  dup2(input, STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  closefrom(STDERR_FILENO + 1);
  execv(argv[0], argv);
  _exit(cannot_run);
}

}  // namespace

std::vector<char*> null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

ChildProcess::ChildProcess(std::vector<std::string> arguments, std::string_view input) {
  const std::string failure = "cannot start a process";
  if (access(arguments[0].c_str(), X_OK) != 0) fail_with_errno("cannot run " + arguments[0]);
  const std::vector<char*> argv = null_terminated(arguments);

  // A file with no name leaves nothing behind, however this process ends.
  const Descriptor input_file(memfd_create("input", 0), failure);
  input_file.write(input, failure);
  lseek(input_file.get(), 0, SEEK_SET);

  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail_with_errno(failure);
  output_ = Descriptor(ends[0], failure);
  const Descriptor write_end(ends[1], failure);
  if (fcntl(output_.get(), F_SETFL, O_NONBLOCK) != 0) fail_with_errno(failure);

  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) fail_with_errno(failure);
  if (pid_ == 0) execute(argv.data(), parent, input_file.get(), write_end.get());
}

ChildProcess::~ChildProcess() {
  if (ending_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::vector<std::string> ChildProcess::read_lines() {
  std::vector<std::string> lines;
  std::array<char, 4096> block{};
  for (;;) {
    const ssize_t count = read(output_.get(), block.data(), block.size());
    if (count <= 0) return lines;
    for (const char letter : std::string_view(block.data(), static_cast<std::size_t>(count))) {
      if (letter == '\n') {
        lines.push_back(std::exchange(unfinished_line_, {}));
      } else {
        unfinished_line_ += letter;
      }
    }
  }
}

const std::optional<std::string>& ChildProcess::ending() {
  if (ending_) return ending_;
  int status = 0;
  const pid_t ended = waitpid(pid_, &status, WNOHANG);
  if (ended < 0) {
    ending_ = "ended";  // With SIGCHLD ignored, the system keeps no status.
  } else if (ended > 0) {
    ending_ = WIFEXITED(status) ? fmt::format("exited with status {}", WEXITSTATUS(status))
                                : fmt::format("was killed by signal {}", WTERMSIG(status));
  }
  return ending_;
}

}  // namespace weft::job
