#include "actors/node/policy/admission.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "actors/node/policy/proposal.hpp"
#include "actors/node/policy/quota.hpp"
#include "actors/node/policy/site_catalog.hpp"
#include "runtime/data/raw_data.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/dp_sgd.hpp"
#include "runtime/train/feed.hpp"
#include "runtime/train/predictor.hpp"

namespace weft::actors {
namespace {

void check_demands(const JobRequest& job_request, const PublishedDataset& dataset) {
  const Install* job = job_request.job;
  if (const auto& budget = dataset.privacy;
      budget && (job_request.is_survey || !job->method.privacy)) {
    throw Error(
        fmt::format("its owner demands differential privacy, within epsilon {:g} at delta {:g}, {}",
                    budget->epsilon, budget->delta,
                    job_request.is_survey ? "which rules out a survey" : "and this job has none"));
  }
  if (dataset.secure_aggregation && job_request.is_survey && job_request.recipe->counts_classes) {
    throw Error(
        "its owner demands secure aggregation, and balanced weights need the site's own class "
        "counts; give the weights as numbers");
  }
  if (job_request.holdout.rows == HeldRows::test_split && !dataset.test &&
      !job_request.only_evaluates()) {
    throw Error(
        "the job evaluates on a test split, and the dataset has none; its owner can add "
        "the key `test`");
  }
  if (job == nullptr) return;
  check_holdout(*job);
  if (job->evaluation_only) return;  // No update leaves.
  const auto& secure = job->method.secure_aggregation;
  if (dataset.secure_aggregation && (!secure || secure->threshold < *dataset.secure_aggregation)) {
    throw Error(fmt::format("its owner demands secure aggregation, with a threshold of at least {}",
                            *dataset.secure_aggregation));
  }
  if (dataset.secure_aggregation && !job->method.personal.empty()) {
    throw Error(
        "its owner demands secure aggregation, and with personal weights nothing shows that all "
        "sites start from the same model");
  }
  // A driver could prepare the other sites' moments so that their updates are close to zero.
  if (dataset.secure_aggregation && job->method.keeps_optimizer_state) {
    throw Error(
        "its owner demands secure aggregation, and with a kept optimiser state nothing shows that "
        "all sites were given the same work; set keep_optimizer_state to false");
  }
}

/// The rows that the job can read, with those of a test split.
std::int64_t rows_at_most(const JobRequest& job_request, const PublishedDataset& dataset) {
  const PublishedDataset::Rows* test = job_request.test_split(dataset);
  return row_count(dataset) + (test != nullptr ? row_count(*test) : 0);
}

/// The memory for the copies that a job makes by preparing the rows and by holding some out.
double bytes_of_rows(const JobRequest& job_request, const PublishedDataset& dataset) {
  const double split = job_request.job->holdout.fraction > 0 ? 1 : 0;
  // Each row's hashes and their order, while the holdout and the digest are made.
  const double hashes = 32 * static_cast<double>(rows_at_most(job_request, dataset));
  if (const auto* rows = std::get_if<Dataset>(&dataset.rows)) {
    std::size_t bytes = 0;
    for (const NamedTensors& tensors : {rows->named_features(), rows->named_labels()}) {
      for (const auto& [name, tensor] : tensors) bytes += detail::spec_of(tensor).bytes();
    }
    return hashes + split * static_cast<double>(bytes);
  }
  // Images and a callback's rows are made a batch at a time, so only each row's index is kept.
  double each = sizeof(std::int64_t);
  const auto& recipe = job_request.recipe;
  if (recipe && recipe->kind == DataKind::text) each *= 2;
  if (recipe && recipe->kind == DataKind::table) {
    each += data::prepared_row_bytes(job_request.preparation->fitted(),
                                     rows_at_most(job_request, dataset));
  }
  return hashes + (1 + split) * each * static_cast<double>(rows_at_most(job_request, dataset));
}

/// A dataset whose rows have the shapes that the job will see. Only its shapes are meaningful.
Dataset rows_like(const JobRequest& job_request, const PublishedDataset& dataset) {
  if (const auto* rows = std::get_if<Dataset>(&dataset.rows)) return *rows;
  if (const auto* source = std::get_if<RowSource>(&dataset.rows)) return source->stored();
  if (!job_request.preparation) throw Error("the dataset is raw, and the job has no preparation");
  return data::rows_like(*job_request.preparation);
}

detail::Feed::BatchLengths lengths_of_job(const JobRequest& job_request,
                                          const PublishedDataset& dataset,
                                          std::int64_t batch_size) {
  const TrainingConfig& config = job_request.job->config;
  if (!config.model.data().has_named_lengths() && !config.loss.data().has_named_lengths()) {
    const detail::Lengths lengths{{detail::batch_name, batch_size}};
    return {lengths, lengths};
  }
  const detail::Untracked untracked;
  return detail::Feed(config.model, config.loss, rows_like(job_request, dataset))
      .lengths(batch_size);
}

/// What the host holds of a batch that a GPU computes on. The worker charges the GPU's own memory,
/// once it has compiled the step.
double host_bytes_of_batch(const JobRequest& job_request, const PublishedDataset& dataset,
                           const Limits& limits, std::int64_t rows) {
  const TrainingConfig& config = job_request.job->config;
  const auto lengths_at = [&](std::int64_t count) {
    return lengths_of_job(job_request, dataset,
                          std::min(count, rows_at_most(job_request, dataset)));
  };
  // The rows as they are read, as they are joined, and as they are staged for the upload.
  double bytes = 3 * input_bytes(config.model, lengths_at(rows).model);
  const detail::Lengths one_row = lengths_at(1).model;
  // The CPU tries free lengths on one row, without gradients, and computes an evaluation's loss.
  if (config.model.data().has_named_lengths()) {
    bytes += working_bytes(config.model, one_row, limits) / 2;
  }
  if (job_request.job->holdout.holds_rows()) {
    const std::int64_t count = detail::evaluation_batch_size(config.model, one_row);
    bytes += working_bytes(config.loss, lengths_at(count).loss, limits);
  }
  return bytes;
}

double bytes_of_job(const JobRequest& job_request, const PublishedDataset& dataset,
                    const Limits& limits, bool has_state_dir, Device device) {
  double copies_of_weights = 4;  // Two of optimiser state, the round's weights, the update.
  // DP-SGD holds the gradients of a chunk's 8 examples, and their squares. Secure aggregation holds
  // the encoded update, both masked and unmasked.
  if (job_request.job->method.privacy && device == cpu()) copies_of_weights += 16;
  if (job_request.job->method.secure_aggregation) copies_of_weights += 6;
  // The state that is being saved or, in memory, also those of the last three checkpoints.
  if (job_request.job->method.keeps_optimizer_state) copies_of_weights += has_state_dir ? 2 : 8;
  const TrainingConfig& config = job_request.job->config;
  const auto bytes_at_batch = [&](std::int64_t rows) {
    const auto lengths =
        lengths_of_job(job_request, dataset, std::min(rows, rows_at_most(job_request, dataset)));
    return working_bytes(config.model, lengths.model, limits) +
           working_bytes(config.loss, lengths.loss, limits);
  };
  std::int64_t rows = std::max<std::int64_t>(config.schedule.batch, 1);
  if (job_request.job->method.privacy && rows > 1) {
    rows = std::min(rows, detail::largest_chunk(bytes_at_batch(2) - bytes_at_batch(1)));
  }
  if (job_request.job->holdout.holds_rows()) {
    const detail::Lengths one_row = lengths_of_job(job_request, dataset, 1).model;
    rows = std::max(rows, detail::evaluation_batch_size(config.model, one_row));
  }
  // On a GPU too, this refuses a value that is over the limit for a tensor.
  double batch_bytes = bytes_at_batch(rows);
  if (device != cpu()) batch_bytes = host_bytes_of_batch(job_request, dataset, limits, rows);
  return batch_bytes + copies_of_weights * trained_bytes(config.model) +
         static_cast<double>(footprint_of(config.model) + footprint_of(config.loss)) +
         bytes_of_rows(job_request, dataset);
}

}  // namespace

JobRequest::JobRequest(const Install& request)
    : job(&request),
      holdout(request.holdout),
      proposal(actors::proposal(request)),
      own_fingerprint(proposal.fingerprint) {
  if (request.preparation.empty()) return;
  preparation = data::read_preparation(request.preparation);
  recipe = preparation->recipe();
  if (request.evaluation_only) {
    // No survey chooses the columns, so the job reads exactly those of its preparation.
    recipe->features.clear();
    for (const data::Column& column : preparation->fitted().summary.features) {
      recipe->features.push_back(column.name);
    }
    return;
  }
  // A differentially private job has no survey. Whether rows fit a preparation reveals something
  // about them, so its proposal covers the exact preparation and not just the recipe.
  if (!request.method.privacy) proposal = actors::proposal(request, *recipe);
}

JobRequest::JobRequest(const Survey& request)
    : is_survey(true),
      holdout(request.holdout),
      recipe(data::read_recipe(request.recipe)),
      proposal(weft::proposal(*recipe, request.holdout)),
      own_fingerprint(proposal.fingerprint) {
  if (!request.job) return;
  job = &*request.job;
  if (job->evaluation_only) throw Error("a job that only evaluates has no survey");
  const auto fields = [](const Holdout& of) {
    return std::tie(of.fraction, of.seed, of.group, of.folds, of.fold, of.rows);
  };
  if (fields(job->holdout) != fields(holdout)) throw Error("a survey must have its job's holdout");
  proposal = actors::proposal(*job, *recipe);
}

std::vector<Plan> JobRequest::plans() const {
  if (job == nullptr) return {};
  return {job->config.model, job->config.loss};
}

const PublishedDataset::Rows* JobRequest::test_split(const PublishedDataset& dataset) const {
  return holdout.rows == HeldRows::test_split && dataset.test ? &*dataset.test : nullptr;
}

bool singles_out_cells(const Recipe& recipe) {
  const Recipe plain;
  const auto is_usual = [&](const std::string& cell) {
    return std::ranges::count(plain.missing, cell) > 0;
  };
  return !recipe.rename.empty() || !recipe.rename_by_column.empty() ||
         !std::ranges::all_of(recipe.missing, is_usual);
}

double admit(const JobRequest& job_request, const PublishedDataset& dataset,
             const std::string& driver, const Limits& limits, bool has_state_dir, Device device) {
  const Install* job = job_request.job;
  if (!list_allows(dataset.release_to, driver)) {
    throw Error(fmt::format("its owner releases nothing of the dataset to \"{}\"", driver));
  }
  check_min_rows(dataset);
  check_demands(job_request, dataset);
  if (job == nullptr) return 0;

  const std::int64_t min_rows = dataset.min_rows.value_or(1);
  const Schedule& schedule = job->config.schedule;
  const double used =
      static_cast<double>(schedule.steps.value_or(0)) * static_cast<double>(schedule.batch);
  if (used > 0 && used < static_cast<double>(min_rows)) {
    throw Error(
        fmt::format("a round would use {} rows, fewer than its min_rows of {}", used, min_rows));
  }
  check_size(job->config.model, limits);
  check_size(job->config.loss, limits);
  if (!job_request.is_survey)
    return bytes_of_job(job_request, dataset, limits, has_state_dir, device);
  return static_cast<double>(footprint_of(job->config.model) + footprint_of(job->config.loss));
}

}  // namespace weft::actors
