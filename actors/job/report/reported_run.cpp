#include "actors/job/report/reported_run.hpp"

#include <fmt/format.h>

namespace weft::job {

ReportedRun ReportedRun::load(const std::filesystem::path& folder) {
  ReportedRun run{.results = Results::load(folder)};
  if (std::filesystem::exists(folder / metrics_name)) {
    run.history = History::load(folder);
    return run;
  }
  for (int number = 1;; ++number) {
    const std::filesystem::path fold = folder / "folds" / std::to_string(number);
    if (!std::filesystem::exists(fold / metrics_name)) break;
    run.folds.push_back(History::load(fold));
    run.folds.back().name = fmt::format("fold {}", number);
    run.fold_results.push_back(Results::load(fold));
  }
  const bool is_empty = !run.results && run.folds.empty();
  run.history = is_empty ? History::load(folder) : History::load_summary(folder);
  if (!run.folds.empty() && run.history.summary.settings.empty()) {
    run.history.summary = {.state = run.results ? "finished" : "unfinished",
                           .settings = run.folds[0].summary.settings,
                           .gradients = run.folds[0].summary.gradients,
                           .title = run.folds[0].summary.title};
  }
  return run;
}

}  // namespace weft::job
