#include "actors/job/run/evaluations.hpp"

#include <weft/evaluation.hpp>
#include <weft/metrics.hpp>

#include "actors/job/common/text.hpp"

namespace weft::job {

void restore_unit(Evaluations& evaluations, const JobConfig& job) {
  if (!job.preparation) return;
  const auto restore = [&](Evaluation& evaluation) {
    scale_errors(evaluation, job.preparation->label_scales());
  };
  if (evaluations.test) restore(*evaluations.test);
  if (!evaluations.holdout) return;
  restore(evaluations.holdout->all);
  for (auto& [site, evaluation] : evaluations.holdout->sites) restore(evaluation);
}

void record_evaluations(const Evaluations& evaluations) {
  const auto& [test, holdout] = evaluations;
  if (test || holdout) metrics::record_evaluation(test ? *test : holdout->all);
}

bool stops_early(const JobConfig& job, const BestRound& best, std::int64_t round,
                 ReportWriter& report, const RunControl& control) {
  if (!best.should_stop() || round == job.rounds()) return false;
  const std::string cause =
      fmt::format("stopped early after round {}: the {} did not improve for {}", round,
                  best.has_metric() ? job.best_round.metric : "loss",
                  counted(job.best_round.stop_after, "round"));
  report.set_final_state(cause);
  if (!job.part.is_baseline()) control.info(cause);
  return true;
}

}  // namespace weft::job
