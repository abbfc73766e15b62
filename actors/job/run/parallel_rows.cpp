#include "actors/job/run/parallel_rows.hpp"

#include "actors/job/common/errors.hpp"
#include "actors/job/config/job_rows.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::job {
namespace {

data::Split split_raw_data(JobConfig& job) {
  const RawData raw = job.parallel.value().data.raw.value().load();
  if (job.needs_survey())
    job = with_preparation(job, Preparation::fit(*job.recipe, raw, job.holdout));
  return in_context("the data does not fit the model's preparation", [&] {
    const data::Fitted& fitted = job.preparation.value().fitted();
    const data::Raw& rows = data::raw_for(fitted.recipe, raw);
    if (const auto cause = rows.misfit(fitted, job.holdout, 1)) throw Error(*cause);
    return rows.split(fitted, job.holdout, data::Reader::owner);
  });
}

}  // namespace

ParallelRows load_parallel_rows(JobConfig& job, const RunControl& control) {
  const data::Split split =
      job.recipe ? split_raw_data(job)
                 : data::split(load_rows(job.parallel.value().data, job, control), job.holdout);
  if (split.training.size() == 0) throw Error("the data has no rows to train on");
  if (split.held && split.held->size() == 0) {
    const Setting evaluate = job.source.value()["evaluate"];
    if (job.holdout.folds > 0) evaluate["folds"].fail("leaves a fold without a row");
    evaluate["holdout"].fail("is too small to hold out any row");
  }
  ParallelRows rows{.training = split.training, .held = split.held, .digest = split.digest};
  if (job.evaluation) rows.test = load_rows(*job.evaluation, job, control);
  return rows;
}

}  // namespace weft::job
