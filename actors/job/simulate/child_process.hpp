#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "actors/job/common/descriptor.hpp"

namespace weft::job {

/// Pointers into `texts`, and a null one after them, as exec takes its arguments and environment.
std::vector<char*> null_terminated(std::vector<std::string>& texts);

/// A process that cannot outlive this object or this process.
///
/// The kernel kills it when the thread that made it ends.
class ChildProcess {
 public:
  /// The first argument is the program's path. `input` is its standard input, which it can also
  /// open as /dev/stdin.
  ChildProcess(std::vector<std::string> arguments, std::string_view input);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  /// The lines that the child has written since the last call, to standard output or error. Never
  /// waits.
  std::vector<std::string> read_lines();
  /// How the child ended, such as "exited with status 1". None while it runs. Never waits.
  const std::optional<std::string>& ending();

 private:
  pid_t pid_ = -1;
  Descriptor output_;
  std::string unfinished_line_;
  std::optional<std::string> ending_;
};

}  // namespace weft::job
