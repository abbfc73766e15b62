// weft train: runs a job, and prints its rounds.

#include <fmt/format.h>

#include <atomic>
#include <weft/metrics.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"
#include "apps/cli/signals.hpp"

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
};

std::string round_label(std::int64_t round, const Job& job) {
  return fmt::format("round {:{}}/{}", round, std::to_string(job.rounds()).size(), job.rounds());
}

std::string metrics_text(std::string_view prefix, const Evaluation& evaluation) {
  std::string text;
  for (const auto& [name, value] : named_metrics(evaluation)) {
    text += fmt::format("  {}{} {:.4f}", prefix, name, value);
  }
  constexpr std::size_t most_classes_shown = 20;
  if (const std::vector<double> dice = evaluation.class_dice();
      !dice.empty() && dice.size() <= most_classes_shown) {
    text += fmt::format("  {}class_dice {:.4f}", prefix, fmt::join(dice, " "));
  }
  return text;
}

std::string round_line(const RoundResult& round, const Evaluations& evaluations, const Job& job) {
  std::string line = round_label(round.round, job);
  if (round.train_loss) line += fmt::format("  train_loss {:.4f}", *round.train_loss);
  if (round.epsilon) line += fmt::format("  epsilon {:.3f}", *round.epsilon);
  if (evaluations.test) line += metrics_text("test_", *evaluations.test);
  if (evaluations.holdout) line += metrics_text("holdout_", evaluations.holdout->all);
  line += fmt::format("  {}  {:.1f} s",
                      counted(std::ssize(round.sites), job.is_parallel() ? "node" : "site"),
                      round.seconds);
  return line;
}

void say_each_site(const SiteEvaluations& holdout) {
  constexpr std::size_t most = 20;
  if (holdout.sites.size() > most) return;
  for (const auto& [site, evaluation] : holdout.sites) {
    print_line(fmt::format("  {}{}  {} held out", site, metrics_text("", evaluation),
                           counted(evaluation.rows, "row")));
  }
}

void say_message(const RunMessage& message) {
  if (message.level == LogLevel::info) return print_line(message.text);
  log(message.level, message.text, message.site);
}

void say_outcome(const RunResult& result, const std::filesystem::path& out) {
  if (!result.last_round) {
    return print_line(fmt::format("{} is at round {} already", out.string(), result.rounds));
  }
  if (result.best_round > 0 && result.best_round < result.rounds) {
    print_line(
        fmt::format("round {} had the least loss, and is kept as best.plan", result.best_round));
  }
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

  options.on_start = [&] { is_ready = true; };
  options.on_message = say_message;
  options.on_progress = [&](const RunProgress& progress) {
    show_progress(round_label(progress.round, job), progress.fraction,
                  fmt::format("{:.1f} s", progress.seconds));
  };
  options.on_round = [&](const RoundReport& report) {
    const auto& [round, evaluations] = report;
    print_line(round_line(round, evaluations, job));
    if (evaluations.holdout && round.round == job.rounds() && !job.is_parallel())
      say_each_site(*evaluations.holdout);
  };
  const RunResult result = run(job, options);
  if (result.stopped) throw Interrupted{stop_signal()};
  say_outcome(result, options.out);
}

}  // namespace

void add_train(CLI::App& app, std::vector<std::string> command_line) {
  const auto arguments = std::make_shared<TrainArguments>();
  arguments->launch.command = std::move(command_line);
  CLI::App& train = *app.add_subcommand("train", "Train a job's model over its sites or nodes");
  add_text(train, "JOB", "", arguments->job, "A TOML file: model, training and sites")->required();
  add_text(train, "--out", "DIR", arguments->options.out, "The run's folder")->required();
  add_monitoring(train, arguments->monitoring);
  add_text(train, "--trace", "FILE", arguments->options.trace,
           "Write a timeline that Perfetto opens");
  add_device(train, arguments->options.device, "Where simulated sites or nodes train");
  add_text(train, "--listen", "HOST:PORT", arguments->overrides.listen,
           "Train over sites or nodes that dial in there");
  add_security(train, arguments->overrides.tls, arguments->overrides.insecure);
  add_rendezvous(train, arguments->launch, "--out");
  CLI::Option* resume = train.add_flag_callback(
      "--resume", [arguments] { arguments->options.resume = true; }, "Go on from DIR's checkpoint");
  train
      .add_flag_callback(
          "--overwrite", [arguments] { arguments->options.overwrite = true; },
          "Replace a run that is in DIR")
      ->excludes(resume);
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
  weft train job.toml --out runs/first --metrics 127.0.0.1:9464)");
  train.callback([arguments] { run_train(*arguments); });
}

}  // namespace weft::cli
