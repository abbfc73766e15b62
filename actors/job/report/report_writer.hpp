#pragma once

#include <chrono>
#include <filesystem>
#include <functional>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/run_folder.hpp"

namespace weft::job {

/// Keeps a run's run.json and report.html up to date. If it cannot, it warns, and the run goes on.
class ReportWriter {
 public:
  ReportWriter(std::filesystem::path folder, const JobConfig& job, const RunControl& control);

  /// In place of the job's own report, which names no node.
  void set_gradients(const BackwardReport& report) { summary_.gradients = to_string(report); }
  /// In place of "finished".
  void set_final_state(std::string state) { final_state_ = std::move(state); }
  /// Call this after a round has been saved. Writes are throttled, so quick rounds share one write.
  void round_saved(std::int64_t round, const Evaluations& evaluations);
  /// Calls `rounds`, and records whether they finished, were interrupted or failed. Writes nothing
  /// if no round was saved, since the folder may still hold an older run.
  void record_outcome(const std::function<void()>& rounds);

 private:
  using Clock = std::chrono::steady_clock;

  void end(const std::string& state);
  void write();

  const RunControl& control_;
  std::filesystem::path folder_;
  Summary summary_;
  std::string final_state_ = "finished";
  Clock::time_point next_ = Clock::time_point::min();
  bool has_warned_ = false;
};

}  // namespace weft::job
