#include "apps/cli/job_survey.hpp"

namespace weft::cli {

Preparation survey_for(const Job& job, const std::vector<Node>& sites) {
  return survey(sites, job.training.dataset, job.recipe.value(), job.holdout,
                job.listen ? std::optional(job.quorum()) : std::nullopt);
}

}  // namespace weft::cli
