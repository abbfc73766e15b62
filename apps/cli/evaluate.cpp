// weft evaluate: scores a finished model on a file or at sites, and prints the metrics.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <iostream>
#include <weft/evaluate.hpp>

#include "apps/cli/client_flags.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"
#include "apps/cli/signals.hpp"

namespace weft::cli {
namespace {

struct EvaluateArguments {
  EvaluateOptions options;
  std::optional<double> patience;
  bool as_json = false;
  ClientFlags coordinator;
};

/// With --json, standard output has nothing but the JSON.
void say_progress(const EvaluateArguments& arguments, LogLevel level, const std::string& text) {
  if (level != LogLevel::info) return log(level, text);
  if (!arguments.as_json) return print_line(text);
  std::cerr << printable(text) << '\n';
}

EvaluateOptions options_of(const EvaluateArguments& arguments) {
  EvaluateOptions options = arguments.options;
  const ClientFlags& flags = arguments.coordinator;
  const ClusterOptions file = flags.config ? load_link_options(*flags.config) : ClusterOptions();
  options.tls = override_tls(file.tls, flags.tls).value_or(TlsFiles());
  options.insecure = file.insecure || flags.insecure;
  if (arguments.patience) options.patience = std::chrono::duration<double>(*arguments.patience);
  if (options.sites.size() != 1) return options;
  const std::string_view word = options.sites[0];
  std::int64_t count = 0;
  const auto [end, failure] = std::from_chars(word.begin(), word.end(), count);
  if (failure != std::errc() || end != word.end()) return options;
  options.sites.clear();
  options.site_count = count;
  return options;
}

ModelEvaluation evaluate_as_asked(const EvaluateArguments& arguments, EvaluateOptions options) {
  options.on_message = [&](const RunMessage& message) {
    say_progress(arguments, message.level, message.text);
  };
  if (!arguments.coordinator.address.empty()) {
    return evaluate_model(options, arguments.coordinator.client());
  }
  options.stop = stop_on_signals();
  try {
    return evaluate_model(options);
  } catch (const Error&) {
    if (options.stop.stop_requested()) throw Interrupted{stop_signal()};
    throw;
  }
}

void run_evaluate(const EvaluateArguments& arguments) {
  const EvaluateOptions options = options_of(arguments);
  const ModelEvaluation result = evaluate_as_asked(arguments, options);
  if (arguments.as_json) {
    say_progress(arguments, LogLevel::info, result.model.sentence());
    if (!(std::cout << result.json()).flush()) throw Error("cannot write to standard output");
    return;
  }
  for (const Rows& table : result.tables()) {
    print_table(table);
    print_line("");
  }
  for (const std::string& note : result.notes()) print_line(note);
  if (!options.out.empty())
    print_line("the report is in " + (options.out / "report.html").string());
}

void add_site_flags(CLI::App& command, EvaluateArguments& arguments) {
  EvaluateOptions& options = arguments.options;
  CLI::Option* dataset =
      add_text(command, "--dataset", "NAME", options.dataset, "Evaluate at the sites that have it");
  command.add_option("--sites", options.sites, "Sites that listen, or how many dial in")
      ->type_name("HOST:PORT|N")
      ->check(refuse_empty)
      ->needs(dataset);
  CLI::Option* listen =
      add_text(command, "--listen", "HOST:PORT", options.listen, "Wait there for sites to dial in")
          ->needs(dataset);
  command.add_option("--quorum", options.quorum, "Go on if this many sites accept (default: all)")
      ->type_name("N")
      ->needs(dataset);
  command.add_option("--patience", arguments.patience, "Wait so long for sites (default: 3600)")
      ->type_name("SECONDS")
      ->needs(dataset);
  command
      .add_flag("--all-rows", options.all_rows, "Use the sites' rows, and not their test splits")
      ->needs(dataset);
  command.add_option("--varies-by-site", options.varies_by_site, "Columns that may differ widely")
      ->type_name("COLUMN");
  add_client_flags(command, arguments.coordinator);
  CLI::Option* to = command.get_option("--to")->required(false)->needs(dataset)->excludes(listen);
  command.get_option("--overwrite")->excludes(to);
  command.get_option("--proxy")->needs(to);
}

}  // namespace

void add_evaluate(CLI::App& app) {
  const auto arguments = std::make_shared<EvaluateArguments>();
  EvaluateOptions& options = arguments->options;
  CLI::App& command =
      *app.add_subcommand("evaluate", "Score a trained model on a file, or at sites");
  add_text(command, "MODEL", "", options.model, "A run's folder, a .plan or .onnx")->required();
  command.add_option("FILE", options.inputs, "NPY, IDX, CSV, TSV, text, or images")
      ->type_name("")
      ->check(refuse_empty);
  command.add_flag("--best", options.best, "Score a run's best round, and not its last");
  add_text(command, "--labels", "FILE", options.labels, "The labels of an array");
  add_text(command, "--masks", "DIR", options.format.masks, "The masks of images, to segment");
  add_text(command, "--task", "TASK", options.task,
           "classes, binary, regression, segmentation or survival");
  add_text(command, "--group", "COLUMN", options.group, "Ids of people who have several rows");
  command.add_flag("--json", arguments->as_json, "Print the metrics as JSON");
  add_text(command, "--out", "DIR", options.out, "Write evaluation.json and report.html there");
  command.add_flag("--overwrite", options.overwrite, "Replace an evaluation that is in DIR");
  add_site_flags(command, *arguments);
  add_format(command, options.format);
  command.footer(
      R"(Prints each metric with its 95% confidence interval. A run's folder stands for its
last round's model, or with --best for its best round's.

A site evaluates on its test split if it publishes one, and otherwise on all its
rows. Its owner approves the evaluation of these weights, and nothing is trained.

Examples:
  weft evaluate runs/first patients.csv
  weft evaluate model.onnx images.npy --labels labels.npy --json
  weft evaluate runs/first --dataset patients --sites north.example.org:7701
  weft evaluate runs/first --dataset patients --listen 127.0.0.1:7700 --sites 3
  weft evaluate runs/first --dataset patients --to hub.example.org:7700 --out validation)");
  command.callback([arguments] { run_evaluate(*arguments); });
}

}  // namespace weft::cli
