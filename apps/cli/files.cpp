// weft init, predict, export and report: the commands that only turn files into files.

#include <iostream>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"

namespace weft::cli {
namespace {

struct ExportArguments {
  std::filesystem::path model;
  std::filesystem::path out;
  ExportOptions options;
};

struct ReportArguments {
  std::vector<std::filesystem::path> runs;
  std::optional<std::filesystem::path> out;
};

void run_init(const DataDescription& data) {
  if (!(std::cout << suggest_job(data)).flush()) throw Error("cannot write to standard output");
}

void run_predict(const PredictionFiles& files) {
  for (const auto& [file, name, output, is_table, masks] : predict_files(files)) {
    if (masks > 0) {
      print_line(fmt::format("wrote {} to {}", counted(masks, "mask"), file.string()));
      continue;
    }
    const std::string what =
        is_table ? counted(output.size(0), "prediction")
                 : fmt::format("{} {}", to_string(output.dtype()), to_string(output.shape()));
    print_line(
        fmt::format("wrote {}{} to {}", name.empty() ? "" : name + ", ", what, file.string()));
  }
}

void run_export(const ExportArguments& arguments) {
  export_model(arguments.model, arguments.out, arguments.options);
  print_line(fmt::format("wrote {}", arguments.out.string()));
}

void run_report(const ReportArguments& arguments) {
  const std::filesystem::path out = arguments.out.value_or(
      arguments.runs.size() == 1 ? arguments.runs[0] / "report.html" : "comparison.html");
  print_table(write_report(arguments.runs, out));
  print_line("the report is in " + out.string());
}

}  // namespace

void add_init(CLI::App& app) {
  const auto arguments = std::make_shared<DataDescription>();
  CLI::App& init = *app.add_subcommand("init", "Print a first job for a data file");
  add_text(init, "FILE", "", arguments->file, "CSV, TSV, .txt, an array, or a folder of images")
      ->required();
  const std::function<void(const std::vector<std::string>&)> store_labels =
      [arguments](const std::vector<std::string>& columns) {
        arguments->label = columns.front();
        arguments->more_labels.assign(columns.begin() + 1, columns.end());
      };
  init.add_option_function("--label", store_labels,
                           "A name or number, and again for several; for an array, a file")
      ->type_name("COLUMN")
      ->allow_extra_args(false);
  add_text(init, "--event", "COLUMN", arguments->event, "For survival, where --label is the time");
  init.add_option("--ignore", arguments->ignore, "Columns to leave out")->type_name("COLUMN");
  init.add_option("--categories", arguments->categories, "Columns of codes")->type_name("COLUMN");
  add_format(init, arguments->format);
  init.footer(R"(Examples:
  weft init patients.csv --label outcome --ignore id > job.toml
  weft init trial.csv --label days --event died > job.toml
  weft init images.npy --label labels.npy > job.toml
  weft init photos > job.toml
  weft init photos.csv --column file --label species > job.toml
  weft init novel.txt > job.toml)");
  init.callback([arguments] { run_init(*arguments); });
}

void add_report(CLI::App& app) {
  const auto arguments = std::make_shared<ReportArguments>();
  CLI::App& report = *app.add_subcommand("report", "Compare runs, in a table and in an HTML page");
  report.add_option("RUN", arguments->runs, "Folders of weft train")->type_name("")->required();
  add_text(report, "--out", "FILE.html", arguments->out, "(default: comparison.html)");
  report.footer(R"(For one run, it makes that folder's report.html afresh.

Example:
  weft report runs/fedavg runs/scaffold)");
  report.callback([arguments] { run_report(*arguments); });
}

void add_predict(CLI::App& app) {
  const auto arguments = std::make_shared<PredictionFiles>();
  CLI::App& predict = *app.add_subcommand("predict", "Run a trained model on the rows of a file");
  add_text(predict, "MODEL", "", arguments->model, "A run's folder, a .plan or .onnx")->required();
  predict.add_option("INPUT", arguments->inputs, "NPY, IDX, CSV, TSV, text, an image or a folder")
      ->type_name("")
      ->check(refuse_empty)
      ->required();
  predict
      .add_option("--out", arguments->outputs, "NPY, safetensors, CSV, TSV, or a folder for masks")
      ->type_name("OUTPUT")
      ->allow_extra_args(false)
      ->check(refuse_empty)
      ->required();
  add_format(predict, arguments->format);
  predict.footer(R"(Give raw rows, as in training: the job's normalize is part of the model. The
result has the last layer's output for each row, such as a score for each class.
For a table or images, it has each row's class and probabilities, or its value.
A model with a tokenizer also takes a file with a text on each line.
For a model with several inputs or outputs, give each file as NAME=FILE.

Examples:
  weft predict runs/first images.npy --out scores.npy
  weft predict runs/first patients.csv --out outcomes.csv
  weft predict runs/first photos --out classes.csv
  weft predict runs/first scans --out masks
  weft predict runs/first ids=ids.npy mask=mask.npy --out outputs.safetensors)");
  predict.callback([arguments] { run_predict(*arguments); });
}

void add_export(CLI::App& app) {
  const auto arguments = std::make_shared<ExportArguments>();
  CLI::App& command =
      *app.add_subcommand("export", "Write a trained model as one file, or as a LoRA adapter");
  add_text(command, "MODEL", "", arguments->model, "A run's folder, or a .plan")->required();
  add_text(command, "--out", "PATH", arguments->out,
           "A .onnx, .plan or .safetensors file, or FOLDER/")
      ->required();
  command.add_flag_callback(
      "--no-merge", [arguments] { arguments->options.merge = false; },
      "Keep LoRA adapters apart from their layers");
  command.footer(R"(A .onnx or .plan file has the weights, and computes what weft predict does. A
.safetensors file has the weights for PyTorch's load_state_dict. In all three,
LoRA adapters are merged into their layers. A folder gets the adapter alone, for
PEFT.

Examples:
  weft export runs/first --out model.onnx
  weft export runs/lora --out merged.safetensors
  weft export runs/lora/best.plan --out best_adapter/)");
  command.callback([arguments] { run_export(*arguments); });
}

}  // namespace weft::cli
