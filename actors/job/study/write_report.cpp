#include <weft/job.hpp>

#include "actors/job/common/text.hpp"
#include "actors/job/folder/part_list.hpp"
#include "actors/job/report/page.hpp"
#include "actors/job/study/sweep_plan.hpp"

namespace weft {

std::vector<std::vector<std::string>> write_report(const std::vector<std::filesystem::path>& runs,
                                                   const std::filesystem::path& out) {
  using namespace job;
  // So that a mistyped name cannot replace a model or a job.
  if (const std::string kind = lower_case(out.extension().string());
      kind != ".html" && kind != ".htm") {
    throw Error("--out must end in .html, and is " + quote(out.string()));
  }
  if (runs.empty()) throw Error("a report needs at least one run");
  for (const std::filesystem::path& folder : runs) {
    if (read_part_record(folder).value_or(PartRecord()).kind != StudyKind::sweep) continue;
    if (runs.size() == 1)
      return comparison_table(report_sweep(folder, read_sweep_plan(folder), out));
    throw Error(folder.string() +
                " holds a sweep; report on it by itself, or name folders in its runs/");
  }
  std::vector<ReportedRun> loaded;
  loaded.reserve(runs.size());
  for (const std::filesystem::path& folder : runs) {
    History& history = loaded.emplace_back(ReportedRun::load(folder)).history;
    if (runs.size() > 1) history.name = folder;  // The folders' own names may be the same.
  }
  write_atomically(out, report_page(loaded));
  return overview(loaded);
}

}  // namespace weft
