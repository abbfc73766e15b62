#pragma once

#include <chrono>
#include <filesystem>

#include "apps/cli/job.hpp"
#include "apps/cli/report/history.hpp"
#include "apps/cli/run_folder.hpp"

namespace weft::cli {

/// Keeps a run's run.json and report.html up to date. If it cannot, it warns, and the run goes on.
class ReportKeeper {
 public:
  ReportKeeper(std::filesystem::path folder, const Job& job);

  /// After a round has been saved. Rounds that follow each other quickly share one writing.
  void round_saved(std::int64_t round, const Evaluations& evaluations);
  /// Writes nothing if no round was saved, since the folder may still hold an older run.
  void end(const std::string& state);

 private:
  using Clock = std::chrono::steady_clock;

  void write();

  std::filesystem::path folder_;
  Summary summary_;
  Clock::time_point next_ = Clock::time_point::min();
  bool has_warned_ = false;
};

}  // namespace weft::cli
