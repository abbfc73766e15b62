#include "apps/cli/commands.hpp"
#include "apps/cli/report/page.hpp"
#include "apps/cli/text.hpp"

namespace weft::cli {

void run_report(const ReportArguments& arguments) {
  const std::filesystem::path out = arguments.out.value_or(
      arguments.runs.size() == 1 ? arguments.runs[0] / report_name : "comparison.html");
  // So that a slip cannot replace a model or a job.
  if (const std::string kind = lower_case(out.extension().string());
      kind != ".html" && kind != ".htm") {
    throw Error("--out must end in .html, and is " + quote(out.string()));
  }
  std::vector<History> runs;
  runs.reserve(arguments.runs.size());
  for (const std::filesystem::path& folder : arguments.runs) runs.push_back(History::load(folder));
  // Their folders' own names may be the same.
  for (std::size_t i = 0; runs.size() > 1 && i < runs.size(); ++i) runs[i].name = arguments.runs[i];
  write_whole(out, report_page(runs));
  say_table(overview(runs));
  say("the report is in " + out.string());
}

}  // namespace weft::cli
