// The command line of `weft`: its commands, its help, and its exit status.

#include <CLI/CLI.hpp>
#include <new>
#include <weft/log.hpp>
#include <weft/version.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/signals.hpp"

namespace weft::cli {
namespace {

constexpr int status_failed = 1;
constexpr int status_usage = 2;
constexpr int status_signalled = 128;

/// What is wrong with a command line, and where to find help.
std::string usage_error(const CLI::App& app, const CLI::ParseError& error) {
  std::string command = "weft";
  for (const CLI::App* chosen = &app; !chosen->get_subcommands().empty();) {
    chosen = chosen->get_subcommands()[0];
    command += " " + chosen->get_name();
  }
  std::string problem = error.what();
  // CLI11 reports what is missing first, but a misspelt word is the likelier cause.
  if (const std::vector<std::string> extra = app.remaining(true); !extra.empty()) {
    problem = "unexpected " + quote(extra[0]);
  }
  return problem + "; see " + command + " --help";
}

int run(int argc, char** argv) {
  std::vector<std::string> command_line(argv, argv + argc);
  CLI::App app("Weft trains one model on data that sits on different machines.", "weft");
  app.set_version_flag("--version", "weft " + std::string(version()));
  app.require_subcommand(1);
  add_init(app);
  add_train(app, command_line);
  add_launch(app, command_line);
  add_node(app);
  add_review(app);
  add_serve(app);
  add_enroll(app);
  add_status(app);
  add_report(app);
  add_certs(app);
  add_predict(app);
  add_evaluate(app);
  add_export(app);
  add_inspect(app);
  add_privacy(app);
  add_devices(app);
  app.footer(R"(Examples:
  weft train job.toml --out runs/first
  weft predict runs/first images.npy --out scores.npy
  weft node --config north.toml

"weft SUBCOMMAND --help" tells more, and docs/jobs.md lists every key.)");

  try {
    app.parse(static_cast<int>(command_line.size()), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    print_error(argc == 1 ? "name a subcommand" : usage_error(app, error));
    if (argc == 1) std::cerr << '\n' << app.help();
    return status_usage;
  }
  return 0;
}

int fail(const std::string& message, int status) {
  print_error(message);
  return status;
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  using namespace weft::cli;
  try {
    weft::set_log_handler([](weft::LogLevel level, std::string_view text) { log(level, text); });
    return run(argc, argv);
  } catch (const DriverFailed& failed) {
    return failed.status;
  } catch (const Interrupted& interrupted) {
    return fail("interrupted", status_signalled + interrupted.signal);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", status_failed);
  } catch (const std::exception& error) {
    return fail(error.what(), status_failed);
  }
}
