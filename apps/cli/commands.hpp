#pragma once

// The commands of `weft`. Each `add_` function adds a command with its flags and its help. A
// command returns when it has succeeded, and otherwise throws.

#include <CLI/CLI.hpp>
#include <filesystem>
#include <string>
#include <vector>
#include <weft/authority.hpp>
#include <weft/job.hpp>
#include <weft/launch.hpp>

namespace weft::cli {

void add_init(CLI::App& app);
void add_train(CLI::App& app, std::vector<std::string> command_line);
/// Takes the launched program's arguments off the end of `command_line`.
void add_launch(CLI::App& app, std::vector<std::string>& command_line);
void add_node(CLI::App& app);
/// Also adds `approve` and `reject`.
void add_review(CLI::App& app);
/// Also adds the commands that talk to such a coordinator.
void add_serve(CLI::App& app);
void add_enroll(CLI::App& app);
void add_status(CLI::App& app);
void add_report(CLI::App& app);
void add_certs(CLI::App& app);
void add_predict(CLI::App& app);
void add_evaluate(CLI::App& app);
void add_export(CLI::App& app);
void add_inspect(CLI::App& app);
void add_privacy(CLI::App& app);
void add_devices(CLI::App& app);

/// The path of this `weft` command.
std::filesystem::path own_program();

/// Ends `weft launch` with its driver's exit status. The driver has given the cause.
struct DriverFailed {
  int status;
};

void run_launch(LaunchOptions options);

/// The line that a command prints once it serves metrics.
inline std::string metrics_notice(const std::string& address) {
  return "metrics on http://" + address + "/metrics";
}

}  // namespace weft::cli
