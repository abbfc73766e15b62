#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <weft/approval.hpp>
#include <weft/files.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"

namespace weft::cli {
namespace {

/// Prints something with a blank line after it, whether or not it ends its own last line.
template <class T>
void print_section(std::string_view title, const T& body) {
  std::cout << "# " << title << '\n' << body << '\n';
}

void inspect_weights(const Weights& weights) {
  std::size_t width = 0;
  for (const auto& [name, value] : weights) width = std::max(width, printable(name).size());
  std::int64_t total = 0;
  for (const auto& [name, value] : weights) {
    std::cout << fmt::format("{:{}}  {} {}\n", printable(name), width, to_string(value.dtype()),
                             to_string(value.shape()));
    total += std::int64_t{value.numel()};
  }
  std::cout << counted(std::ssize(weights), "tensor") << ", " << counted(total, "value") << '\n';
}

void inspect_plan(const Plan& plan) {
  print_section("model", plan);
  print_section("gradients", plan.gradient_report());
  const Proposal approved = proposal(plan);
  print_section(
      "the plan's fingerprint",
      fmt::format("{}\n\nThis is the one hash that an owner lists in `approved`, to let a "
                  "RemoteModule run the plan.\nIt is made of these lines:\n\n{}",
                  approved.fingerprint, approved.text));
}

void print_fingerprints(const JobInspection& job) {
  print_section(
      "the job's fingerprint",
      fmt::format("{}\n\nThis is the one hash that a site's owner approves{}. weft review "
                  "shows it\nat the site, and `approved` may list it. It is made of these "
                  "lines:\n\n{}",
                  job.proposal.fingerprint, job.has_raw_data ? ", for survey and training" : "",
                  job.proposal.text));
  if (job.survey_fingerprint) {
    print_section(
        "the survey's fingerprint",
        *job.survey_fingerprint +
            "\n\nThis one in `approved` would allow the statistics alone, and no training.\n");
  }
}

void print_stages(const JobInspection& job) {
  std::string text;
  for (const ParallelStage& stage : job.stages) {
    text += fmt::format("stage {} begins at {}, and holds:\n", &stage - job.stages.data(),
                        printable(stage.begins_at));
    for (const std::string& weight : stage.weights) text += "  " + printable(weight) + '\n';
  }
  for (const std::string& warning : job.warnings) text += "warning: " + warning + '\n';
  print_section("stages", text);
}

void inspect_job(const std::filesystem::path& file, const JobOverrides& overrides) {
  const Job file_job = Job::load(file, overrides);
  const JobInspection job = file_job.inspect();
  if (!file_job.is_parallel()) print_fingerprints(job);
  if (job.stages.empty() && !job.warnings.empty()) {
    print_section("notes", fmt::format("{}\n", fmt::join(job.warnings, "\n")));
  }
  if (job.surveyed) print_section("data", describe(*job.surveyed) + '\n');
  if (!job.training) {
    std::cout
        << "The sites' data decides this model's number of inputs, so its ops are not shown.\n";
    return;
  }
  const TrainingConfig& config = *job.training;
  const BackwardReport report = config.gradient_report();
  print_section("model", config.model);
  print_section("loss", config.loss);
  print_section("gradients", report);
  if (!job.stages.empty()) print_stages(job);
  if (!report.ok() && !config.allow_missing_gradients) {
    std::cout << "weft train refuses this job, unless [train] has allow_missing_gradients = true\n";
  }
}

void run_inspect(const std::filesystem::path& path, const JobOverrides& overrides) {
  if (path.extension() == ".toml") {
    inspect_job(path, overrides);
  } else if (!overrides.set.empty() || !overrides.unset.empty()) {
    throw Error("--set and --unset are for a job's .toml file");
  } else if (path.extension() == ".safetensors") {
    inspect_weights(load_weights(path));
  } else {
    inspect_plan(load_model(path));
  }
  if (!std::cout.flush()) throw Error("cannot write to standard output");
}

}  // namespace

void add_inspect(CLI::App& app) {
  const auto path = std::make_shared<std::filesystem::path>();
  CLI::App& inspect = *app.add_subcommand("inspect", "Show what a job, plan or weights file holds");
  add_text(inspect, "PATH", "", *path, "A run's folder, a .plan, .onnx, .toml or .safetensors")
      ->required();
  const auto overrides = std::make_shared<JobOverrides>();
  add_overrides(inspect, *overrides);
  inspect.footer(R"(For a job or a plan, prints each op with its shape and source line, and then
which parameters can get no gradient, and why. For a job, the first lines give
the one fingerprint that a site's owner approves. Trains nothing.

Examples:
  weft inspect job.toml
  weft inspect runs/first
  weft inspect runs/first/model.safetensors)");
  inspect.callback([path, overrides] { run_inspect(*path, *overrides); });
}

}  // namespace weft::cli
