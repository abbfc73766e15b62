#include "actors/job/config/job_rows.hpp"

#include <fmt/format.h>

#include <cmath>
#include <weft/files.hpp>

#include "actors/job/common/errors.hpp"

namespace weft::job {
namespace {

/// Returns the number of rows.
std::int64_t check_labels(const Tensor& labels, const std::filesystem::path& file,
                          const JobConfig& job) {
  if (labels.rank() == 0 || labels.numel() == 0) throw Error(file.string() + " has no rows");
  const std::int64_t rows = labels.size(0);
  const std::vector<double> values = labels.values<double>();
  const std::size_t per_row = values.size() / static_cast<std::size_t>(rows);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double label = values[i];
    const auto refuse = [&](const std::string& reason) {
      throw Error(fmt::format("{}: row {} (counting from 0) has the label {}, {}", file.string(),
                              i / per_row, label, reason));
    };
    if (!std::isfinite(label)) refuse("which is not a finite number");
    if (job.task == Task::binary && (label < 0 || label > 1)) refuse("which is not from 0 to 1");
    if (!job.classes || (job.ignored_label && label == static_cast<double>(*job.ignored_label)))
      continue;
    if (label < 0 || label >= static_cast<double>(*job.classes) || label != std::floor(label)) {
      refuse(fmt::format("out of range: the model's classes are 0 to {}", *job.classes - 1));
    }
  }
  return rows;
}

/// Tries one row, so that the rules are those of training itself.
void check_fit(const Dataset& row, const DataFiles& files, const JobConfig& job) {
  const TrainingConfig& config = job.training;
  in_context(files.features.string() + " does not fit the model",
             [&] { return predict(config.model, row.features()); });
  in_context(files.labels.string() + " does not fit the loss",
             [&] { return evaluate(config.model, config.loss, row); });
}

}  // namespace

RowSource load_rows(const DataFiles& files, const JobConfig& job, const RunControl& control) {
  if (files.raw) {
    RowSource rows = job.preparation.value().source(files.raw->load());
    if (rows.size() == 0) throw Error(files.raw->path.string() + " is shorter than one row");
    // A bad image would otherwise be found only after a round.
    for (std::int64_t row = 0; files.raw->kind == DataKind::images && row < rows.size(); ++row) {
      control.throw_if_stopped();
      rows.take({row});
    }
    return rows;
  }
  Dataset rows = load_dataset(files.features, files.labels);
  if (const auto labels = rows.labels()) check_labels(*labels, files.labels, job);
  check_fit(rows.select({0}), files, job);
  return rows;
}

std::int64_t check_rows(const DataFiles& files, const JobConfig& job) {
  const std::int64_t rows = check_labels(load_tensor(files.labels), files.labels, job);
  const Shard first_row{.index = 0, .count = rows, .partition = Partition::contiguous};
  check_fit(load_dataset(files.features, files.labels, first_row), files, job);
  return rows;
}

}  // namespace weft::job
