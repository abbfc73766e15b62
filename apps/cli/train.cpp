// weft train and weft sweep: runs a job, and prints its rounds.

#include <fmt/format.h>

#include <atomic>
#include <weft/metrics.hpp>

#include "actors/job/config/job_config.hpp"
#include "actors/job/run/result_text.hpp"
#include "actors/job/run/round_text.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"
#include "apps/cli/signals.hpp"
#include "runtime/base/json_text.hpp"

namespace weft::cli {
namespace {

struct TrainArguments {
  std::filesystem::path job;
  JobOverrides overrides;
  RunOptions options;
  Monitoring monitoring;
  /// For a run under a launcher. Its command is this command line, and without a rendezvous the
  /// ranks meet in the run's folder.
  LaunchOptions launch{.rendezvous = ""};
  bool needs_sweep = false;
};

using job::round_label;
using job::round_line;

void say_message(const RunMessage& message) {
  if (message.level == LogLevel::info) return print_line(message.text);
  log(message.level, message.text, message.site);
}

void say_outcome(const RunResult& result, const Job& job, const std::filesystem::path& out) {
  const auto& last = result.last_round;
  for (const std::string& line : job::result_lines(result, job)) print_line(line);
  if (!result.tables.empty()) print_line("");
  for (const std::string& failure : result.failures) print_line("failed: " + failure);
  // Only an evaluation has a round and no model.
  if (last && !result.model)
    return print_line("the report is in " + (out / "report.html").string());
  if (!result.model && !result.tables.empty()) {
    return print_line(
        fmt::format("the runs are in {}, with a report.html and a comparison.csv", out.string()));
  }
  if (!last) {
    return print_line(fmt::format("{} {} round {} already", out.string(),
                                  result.stopped_early ? "has stopped early after" : "is at",
                                  result.rounds));
  }
  if (const std::string line = job::best_round_line(result, job); !line.empty()) print_line(line);
  if (!info_of(result.model.value()).value().personal.empty()) {
    print_line(
        "each site has its whole model, with its personal weights, as jobs/ID/model.plan in its "
        "state_dir");
  }
  print_line(fmt::format("the model is in {}, with a report.html", out.string()));
}

/// Rank 0 runs this same command again as the launch's driver, and the other ranks are its nodes.
void run_as_rank(const TrainArguments& arguments) {
  LaunchOptions launch = arguments.launch;
  launch.command.at(0) = own_program();
  // The slash marks it as a folder, whatever its name.
  if (launch.rendezvous.empty()) launch.rendezvous = arguments.options.out / "";
  if (const auto& device = arguments.options.device) launch.device = device->kind;
  run_launch(std::move(launch));
}

void run_train(const TrainArguments& arguments) {
  if (is_launcher_rank()) return run_as_rank(arguments);
  const Job job = Job::load(arguments.job, arguments.overrides);
  if (arguments.needs_sweep && !job.state().sweep) {
    throw Error("a sweep needs --seeds, --vary or a [sweep] table in the job");
  }
  RunOptions options = arguments.options;
  options.stop = stop_on_signals();
  options.site_program = own_program();

  std::atomic<bool> is_ready = false;
  std::optional<metrics::Server> server;
  if (const Monitoring& monitoring = arguments.monitoring; monitoring.metrics) {
    server.emplace(*monitoring.metrics,
                   metrics::ServerOptions{[&] { return is_ready.load(); }, monitoring.is_public});
    print_line(metrics_notice(server->address()));
  }

  std::int64_t rounds = job.rounds();
  options.on_part = [&](const RunPart& part) {
    rounds = part.rounds;
    print_line((part.is_baseline ? "baseline: " : "") + part.name);
  };
  options.on_start = [&] { is_ready = true; };
  options.on_message = say_message;
  options.on_progress = [&](const RunProgress& progress) {
    show_progress(round_label(progress.round, rounds), progress.fraction,
                  fmt::format("{:.1f} s", progress.seconds));
  };
  options.on_round = [&](const RoundReport& report) {
    print_line(round_line(report.result, report.evaluations, job, rounds));
  };
  const RunResult result = run(job, options);
  if (result.stopped) throw Interrupted{stop_signal()};
  say_outcome(result, job, options.out);
}

/// Adds the flags that `weft train` and `weft sweep` share.
void add_run_flags(CLI::App& command, const std::shared_ptr<TrainArguments>& arguments) {
  add_text(command, "JOB", "", arguments->job, "A TOML file: model, training and sites")
      ->required();
  add_text(command, "--out", "DIR", arguments->options.out, "The run's folder")->required();
  add_overrides(command, arguments->overrides);
  add_monitoring(command, arguments->monitoring);
  add_device(command, arguments->options.device, "Where simulated sites or nodes train");
  add_text(command, "--listen", "HOST:PORT", arguments->overrides.listen,
           "Train over sites or nodes that dial in there");
  add_security(command, arguments->overrides.tls, arguments->overrides.insecure);
  CLI::Option* resume = command.add_flag_callback(
      "--resume", [arguments] { arguments->options.resume = true; }, "Go on from DIR's checkpoint");
  command
      .add_flag_callback(
          "--overwrite", [arguments] { arguments->options.overwrite = true; },
          "Replace a run that is in DIR")
      ->excludes(resume);
  command.callback([arguments] { run_train(*arguments); });
}

/// Adds the assignments with which --set would give `key` a list of values, such as "0.1,0.01".
void set_list(std::vector<std::string>& set, const std::string& key, std::string_view values) {
  if (values.starts_with('[')) return set.push_back(fmt::format("{}={}", key, values));
  if (values.find_first_of("{\"'") != std::string_view::npos) {
    return set.push_back(fmt::format("{}=[{}]", key, values));
  }
  // One at a time, so that text needs no quotes.
  set.push_back(key + "=[]");
  for (std::size_t index = 0, start = 0; start <= values.size(); ++index) {
    const std::size_t end = std::min(values.find(',', start), values.size());
    set.push_back(fmt::format("{}[{}]={}", key, index, values.substr(start, end - start)));
    start = end + 1;
  }
}

void add_sweep(CLI::App& app, std::vector<std::string> command_line) {
  const auto arguments = std::make_shared<TrainArguments>();
  arguments->launch.command = std::move(command_line);
  arguments->needs_sweep = true;
  CLI::App& sweep = *app.add_subcommand("sweep", "Train a job with several values and seeds");
  add_run_flags(sweep, arguments);
  std::vector<std::string>& set = arguments->overrides.set;
  const std::function<void(const std::string&)> store_seeds = [&set](const std::string& seeds) {
    if (seeds.find(',') != std::string::npos) return set_list(set, "sweep.seeds", seeds);
    set.push_back("sweep.seeds=" + seeds);
  };
  sweep.add_option_function("--seeds", store_seeds, "How many seeds from 0, or a list: 3,4,5")
      ->type_name("N")
      ->check(refuse_empty);
  const std::function<void(const std::string&)> store_values = [&set](const std::string& text) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos) throw CLI::ValidationError("--vary", "expected KEY=A,B,...");
    set_list(set, "sweep.grid." + detail::json_text(text.substr(0, equals)),
             text.substr(equals + 1));
  };
  sweep.add_option_function("--vary", store_values, "Try each value of a key; repeatable")
      ->type_name("KEY=A,B")
      ->trigger_on_parse();
  sweep.footer(R"(Trains every combination of the values with every seed, each in a folder of
DIR/runs, and compares their means and standard deviations: on the console, and
in DIR's report.html, comparison.csv and comparison.json. --resume trains only
what is missing, also after you add values: repeat the old values, or their runs
are left out of the comparison. The flags add to the job's [sweep] table, which
weft train runs too; see docs/experiments.md.

Example:
  weft sweep job.toml --out runs/lr --seeds 5 --vary train.optimizer.lr=0.1,0.01)");
}

}  // namespace

void add_train(CLI::App& app, std::vector<std::string> command_line) {
  const auto arguments = std::make_shared<TrainArguments>();
  arguments->launch.command = command_line;
  CLI::App& train = *app.add_subcommand("train", "Train a job's model over its sites or nodes");
  add_run_flags(train, arguments);
  add_text(train, "--trace", "FILE", arguments->options.trace,
           "Write a timeline that Perfetto opens");
  add_rendezvous(train, arguments->launch, "--out");
  train.footer(R"(After each round, DIR has the model (model.safetensors for PyTorch, model.plan
for weft predict), a checkpoint, one more line of metrics.jsonl, and report.html
for a browser. Ctrl-C keeps them. With LoRA, adapter/ for PEFT takes the place of
model.safetensors.

Under srun, mpirun, torchrun or an Indexed Job, rank 0 runs the job, and the
other ranks are the nodes of its [parallel] table; see weft launch --help.

A small job, whose four sites are processes on this machine:
  [model]
  input = [784]
  layers = [{ type = "linear", out = 10 }]
  [train]
  dataset = "digits"
  loss = "cross_entropy"
  optimizer = { type = "adam", lr = 0.001 }
  [federation]
  rounds = 5
  [simulate]
  sites = 4
  features = "images.npy"
  labels = "labels.npy"

Example:
  weft train job.toml --out runs/first --set train.optimizer.lr=0.01)");
  add_sweep(app, std::move(command_line));
}

}  // namespace weft::cli
