#pragma once

#include <sys/types.h>

#include <string>

namespace bench {

/// A `weft node` process on loopback, with one thread. It ends with this object, or this process.
class NodeProcess {
 public:
  /// `config` is the text of its site file.
  explicit NodeProcess(const std::string& name, const std::string& config = "");
  NodeProcess(const NodeProcess&) = delete;
  NodeProcess& operator=(const NodeProcess&) = delete;
  ~NodeProcess();

  /// Waits until it listens.
  const std::string& address();
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = -1;
  int output_ = -1;
  std::string address_;
};

/// A line of a process's /proc/PID/status, such as "VmHWM".
double memory_mib(pid_t pid, const std::string& field);

/// Gives back the result of a system call, or throws the cause of its failure.
int checked(int result, const char* call);

}  // namespace bench
