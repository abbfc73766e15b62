// weft init, predict, export and report: the commands that only turn files into files.

#include <iostream>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"

namespace weft::cli {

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

}  // namespace weft::cli
