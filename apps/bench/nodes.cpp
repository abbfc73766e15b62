#include "nodes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <system_error>

namespace bench {

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

NodeProcess::NodeProcess(const std::string& name, const std::string& config) {
  const std::string weft = std::filesystem::read_symlink("/proc/self/exe").replace_filename("weft");
  const int input = checked(memfd_create("config", MFD_CLOEXEC), "memfd_create");
  checked(static_cast<int>(pwrite(input, config.data(), config.size(), 0)), "pwrite");
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
  pid_ = checked(fork(), "fork");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(input, STDIN_FILENO);
    dup2(ends[1], STDOUT_FILENO);
    execl(weft.c_str(), "weft", "node", "--name", name.c_str(), "--listen", "127.0.0.1:0",
          "--threads", "1", "--config", "/dev/stdin", nullptr);
    _exit(1);
  }
  close(input);
  close(ends[1]);
  output_ = ends[0];
}

NodeProcess::~NodeProcess() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(output_);
}

const std::string& NodeProcess::address() {
  std::string line;
  for (char letter = 0; address_.empty(); line += letter) {
    if (read(output_, &letter, 1) != 1) {
      throw std::runtime_error("`weft node`, from the folder of this program, did not start");
    }
    if (letter == '\n') address_ = line.substr(line.rfind(' ') + 1);
  }
  return address_;
}

double memory_mib(pid_t pid, const std::string& field) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ':')) return std::stod(line.substr(field.size() + 1)) / 1024;
  }
  throw std::runtime_error("the process " + std::to_string(pid) + " has no " + field);
}

}  // namespace bench
