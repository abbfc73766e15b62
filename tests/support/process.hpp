#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::test {

/// Long enough that only a hang reaches it, also on a busy machine under a sanitizer.
inline constexpr std::chrono::seconds patience{120};

/// Waits until `condition` holds, and returns whether it did in time.
bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds limit = patience);

/// How a process ended, and all that it wrote.
struct Outcome {
  int status = 0;  ///< As a shell gives it: 128 + N after signal N.
  std::string out;
  std::string err;
};

/// A child in a process group of its own. It is killed when this object goes, and when the thread
/// that started it ends, so a test that crashes leaves nothing running. Its output is kept, and
/// never blocks it. Failures are std::runtime_errors that quote that output.
class Process {
 public:
  /// `command` is a program's path, then its arguments.
  explicit Process(const std::vector<std::string>& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  bool running();
  /// After SIGSTOP, waits until all its threads have stopped.
  void signal(int number);
  /// Signals its children too, as a terminal does for Ctrl-C.
  void signal_group(int number);

  /// Waits for the next line of standard output that holds `part`, and returns what follows `part`
  /// in it. Throws if the process ends first.
  std::string wait_for_line(std::string_view part, std::chrono::milliseconds limit = patience);
  Outcome wait(std::chrono::milliseconds limit = patience);

  /// What it has written so far.
  std::string out() const;
  std::string err() const;

 private:
  [[noreturn]] void fail(const std::string& what) const;

  std::string program_;
  int out_ = -1;
  int err_ = -1;
  pid_t pid_ = -1;
  std::size_t seen_ = 0;  ///< How much of standard output wait_for_line has passed.
  std::optional<int> status_;
};

/// The `weft` of this build with `arguments`, for Process:
///
///     Process node(weft_command({"node", "--name", "bob", "--listen", "127.0.0.1:0"}));
///     const std::string address = node.wait_for_line("listening on ");
std::vector<std::string> weft_command(std::vector<std::string> arguments);

/// Runs that to its end.
Outcome run_weft(const std::vector<std::string>& arguments);

}  // namespace weft::test
