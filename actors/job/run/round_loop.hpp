#pragma once

#include <future>
#include <map>

#include "actors/job/folder/run_folder.hpp"
#include "actors/job/report/report_writer.hpp"
#include "actors/job/run/participants.hpp"
#include "actors/job/run/trace.hpp"

namespace weft::job {

/// Runs a federation's rounds. It retries a round that lacked sites, and evaluates and saves each
/// round while the sites work on the next. The constructor's arguments must outlive the loop.
class RoundLoop {
 public:
  RoundLoop(const JobConfig& job, Federation& federation, Participants& participants,
            RunFolder& folder, Trace& trace, const RunControl& control);

  /// Evaluates the current model, which is that of `round`, on the sites' held-out rows.
  SiteEvaluations evaluate_at_sites(std::int64_t round);

  /// Runs from round `first` to the job's last, or until it stops early. Keeps `result` up to date,
  /// also if it throws.
  void run(std::int64_t first, const std::optional<RowSource>& test_rows, RunResult& result);

 private:
  using Clock = std::chrono::steady_clock;

  /// A round or an evaluation that the sites are working on.
  template <class Result>
  struct Pending {
    Clock::time_point start;
    std::future<Result> result;
  };

  template <class Result>
  Result wait_for(Pending<Result>& work, std::int64_t round);
  /// Starts the round unless it is pending, and waits for it. Starts it again for as long as it
  /// fails for lack of sites.
  RoundResult finish_round(std::int64_t round);
  /// None if the job holds out no rows, or if no site has evaluated any.
  std::optional<SiteEvaluations> evaluate_held_out_rows(const Plan& model, std::int64_t round);
  /// Warns of the sites that a round went without, unless the last warning for a site still holds.
  void report_changes(RoundResult round);
  /// Finishes, evaluates and saves the pending round, and starts the next.
  RoundReport run_round(std::int64_t round, const std::optional<RowSource>& test_rows);

  const JobConfig& job_;
  Federation& federation_;
  Participants& participants_;
  RunFolder& folder_;
  Trace& trace_;
  const RunControl& control_;
  ReportWriter report_;
  Pending<RoundResult> pending_;
  /// By site: why it was last left out of a round, and of an evaluation, until it takes part again.
  std::map<std::string, std::string> left_out_;
  std::map<std::string, std::string> not_evaluated_;
};

}  // namespace weft::job
