#include "actors/job/run/evaluations.hpp"

#include <weft/metrics.hpp>

namespace weft::job {

void restore_unit(Evaluations& evaluations, const JobConfig& job) {
  if (!job.preparation) return;
  const auto restore = [&](Evaluation& evaluation) {
    if (evaluation.rmse) *evaluation.rmse *= job.preparation->label_scale();
    if (evaluation.mae) *evaluation.mae *= job.preparation->label_scale();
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

}  // namespace weft::job
