#include "actors/job/config/job_rows.hpp"

#include <fmt/format.h>

#include <cmath>
#include <weft/files.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/config/array_files.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/feed.hpp"

namespace weft::job {
namespace {

/// Throws if a label is not valid for the job's built-in loss.
void check_labels(const Tensor& labels, const std::filesystem::path& file, const JobConfig& job) {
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
    if (job.ignored_label && label == static_cast<double>(*job.ignored_label)) continue;
    if (job.task == Task::binary && (label < 0 || label > 1)) refuse("which is not from 0 to 1");
    if (job.task == Task::survival && per_row == 2 &&
        (i % 2 == 0 ? label < 0 : label != 0 && label != 1)) {
      refuse("and needs a time of at least 0, and then an event of 0 or 1");
    }
    if (!job.classes) continue;
    if (label < 0 || label >= static_cast<double>(*job.classes) || label != std::floor(label)) {
      refuse(fmt::format("out of range: the model's classes are 0 to {}", *job.classes - 1));
    }
  }
}

/// The name of the labels that a built-in loss takes, if the files have them.
std::optional<std::string> checked_labels(const DataFiles& files, const JobConfig& job) {
  if (!job.has_built_in_loss) return {};
  if (files.labels.size() == 1) return files.labels.begin()->first;
  return files.labels.contains("labels") ? std::optional<std::string>("labels") : std::nullopt;
}

void require_rows(std::int64_t count, const DataFiles& files) {
  if (count > 0) return;
  throw Error(list_paths(files.labels.empty() ? files.features : files.labels) + " has no rows");
}

/// Runs the model and the loss on one row, so that the data is checked exactly as in training.
/// The driver of a parallel job may have no room for the model, and checks only the shapes.
void check_fit(const Dataset& row, const DataFiles& files, const JobConfig& job) {
  const TrainingConfig& config = job.training;
  const detail::Untracked untracked;
  in_context(list_paths(files.features) + " does not fit the model", [&] {
    const detail::Feed feed(config.model, {}, row);
    if (job.parallel) return;
    feed.try_lengths();
    config.model.run(feed(row).inputs);
  });
  in_context(
      list_paths(files.labels.empty() ? files.features : files.labels) + " does not fit the loss",
      [&] {
        const detail::Feed feed(config.model, config.loss, row);
        if (!job.parallel) evaluate(config.model, config.loss, row);
      });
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
  require_rows(rows.size(), files);
  if (const auto name = checked_labels(files, job)) {
    check_labels(rows.named_labels().at(*name), files.labels.at(*name), job);
  }
  check_fit(rows.select({0}), files, job);
  return rows;
}

std::int64_t check_rows(const DataFiles& files, const JobConfig& job) {
  const std::int64_t rows = count_rows(files.features.begin()->second);
  require_rows(rows, files);
  const Shard first_row{.index = 0, .count = rows, .partition = Partition::contiguous};
  const Dataset row = load_dataset(files.features, files.labels, first_row);
  if (const auto name = checked_labels(files, job)) {
    check_labels(load_tensor(files.labels.at(*name)), files.labels.at(*name), job);
  }
  check_fit(row, files, job);
  return rows;
}

}  // namespace weft::job
