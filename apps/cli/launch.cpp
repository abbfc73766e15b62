// weft launch: runs a program as the driver of a launcher's other ranks.

#include "apps/cli/commands.hpp"
#include "apps/cli/flags.hpp"
#include "apps/cli/signals.hpp"

namespace weft::cli {
namespace {

/// The position of PROGRAM in `weft launch [FLAG...] PROGRAM [ARG...]`, or the number of words if
/// there is none. CLI11 must not see the words after it, since it would take some for its own.
std::size_t program_position(const CLI::App& launch, const std::vector<std::string>& words) {
  if (words.size() < 2 || words[1] != launch.get_name()) return words.size();
  std::size_t at = 2;
  while (at < words.size() && words[at].starts_with('-')) {
    const CLI::Option* flag = launch.get_option_no_throw(words[at]);
    at += flag != nullptr && flag->get_items_expected_min() > 0 ? 2 : 1;
  }
  return std::min(at, words.size());
}

}  // namespace

std::filesystem::path own_program() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

void run_launch(LaunchOptions options) {
  queue_signals();
  options.take_signal = take_signal;
  options.node_program = own_program();
  if (const int status = launch(options)) throw DriverFailed{status};
}

void add_launch(CLI::App& app, std::vector<std::string>& command_line) {
  const auto options = std::make_shared<LaunchOptions>();
  CLI::App& command =
      *app.add_subcommand("launch", "Run your program with a node in each other rank");
  command.add_option("PROGRAM", "The driver; all that follows is its arguments")
      ->check(refuse_empty)
      ->required();
  command.add_option("-n,--ranks", options->size, "Without a launcher: the driver and N - 1 nodes")
      ->type_name("N");
  add_rendezvous(command, *options, "this folder");
  const std::function<void(const std::string&)> store = [options](const std::string& kind) {
    options->device = parse_device(kind).kind;
  };
  command.add_option_function("--device", store, "Of the nodes (default: cuda, if there are GPUs)")
      ->type_name("cpu|cuda")
      ->check(CLI::IsMember({"cpu", "cuda"}).description(""));
  command
      .add_option("--threads", options->threads, "Of each node (default: its share of the cores)")
      ->type_name("N");
  add_monitoring(command, options->monitoring);
  command.footer(R"(Rank 0 runs PROGRAM, which gets its nodes from cluster.launched(). Each other
rank runs a node, and restarts it if it dies. Every rank ends with PROGRAM, and
with its exit status. The links use TLS, with certificates that Weft makes.

The ranks meet in a folder that they share. If there is none, give rank 0's
address as --rendezvous, and the same secret to all in WEFT_SECRET.

Examples:
  weft launch -n 5 ./program --epochs 3
  srun -n 5 weft launch python script.py
  mpirun -n 5 weft launch ./program
  torchrun --nproc-per-node 5 --no-python weft launch ./program)");
  command.callback([options] { run_launch(*options); });

  const std::size_t program = program_position(command, command_line);
  options->command.assign(command_line.begin() + std::ptrdiff_t(program), command_line.end());
  if (program < command_line.size()) command_line.resize(program + 1);
}

}  // namespace weft::cli
