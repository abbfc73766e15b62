#include "actors/job/config/balanced_weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <locale>
#include <sstream>
#include <weft/files.hpp>

#include "actors/job/config/job_loss.hpp"
#include "actors/job/config/job_rows.hpp"
#include "actors/job/config/loss.hpp"
#include "runtime/data/class_counts.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::job {
namespace {

constexpr const char* balanced_weights_note = "balanced weights";

/// The files that the job trains on, where they are on this machine.
std::vector<DataFiles> local_training_files(const JobConfig& job) {
  if (job.parallel) return {job.parallel->data};
  if (!job.simulation) return {};
  if (job.simulation->named.empty()) return {job.simulation->data};
  std::vector<DataFiles> files;
  for (const NamedSite& site : job.simulation->named) files.push_back(site.data);
  return files;
}

/// Calls `visit` with the training rows' labels, a part at a time.
template <class Visit>
void for_training_labels(const JobConfig& job, const Visit& visit) {
  constexpr std::int64_t rows_at_once = 256;
  for (const DataFiles& files : local_training_files(job)) {
    check_rows(files, job);
    const RowSource rows =
        data::split(load_dataset(files.features, files.labels), job.holdout).training;
    for (std::int64_t first = 0; first < rows.size(); first += rows_at_once) {
      const NamedTensors labels = rows.range(first, rows_at_once).named_labels();
      visit((labels.size() == 1 ? labels.begin()->second : labels.at("labels")).values<double>());
    }
  }
}

bool is_ignored_label(const JobConfig& job, double label) {
  return job.ignored_label && label == static_cast<double>(*job.ignored_label);
}

std::vector<double> count_class_weights(const JobConfig& job, const Setting& key) {
  std::vector<double> counts(static_cast<std::size_t>(job.classes.value()));
  for_training_labels(job, [&](const std::vector<double>& labels) {
    for (const double label : labels) {
      if (!is_ignored_label(job, label)) ++counts.at(static_cast<std::size_t>(label));
    }
  });
  for (std::size_t k = 0; k < counts.size(); ++k) {
    if (counts[k] > 0) continue;
    key.fail(fmt::format("cannot be balanced, since no training row has the class {}", k));
  }
  return data::balanced_class_weights(counts);
}

std::vector<double> count_positive_weights(const JobConfig& job, const Setting& key) {
  const auto count = static_cast<std::size_t>(weights_of_labels(job.training.model.outputs()[0]));
  std::vector<double> positive(count);
  std::vector<double> weights(count);
  for_training_labels(job, [&](const std::vector<double>& labels) {
    for (std::size_t i = 0; i < labels.size(); ++i) {
      if (is_ignored_label(job, labels[i])) continue;
      positive[i % count] += labels[i];
      weights[i % count] += 1 - labels[i];
    }
  });
  for (std::size_t k = 0; k < count; ++k) {
    if (positive[k] == 0 || weights[k] == 0) {
      key.fail(fmt::format("cannot be balanced, since label {} is {} in every training row", k,
                           positive[k] == 0 ? 0 : 1));
    }
    weights[k] /= positive[k];
  }
  return weights;
}

std::vector<double> noted_weights(const Checkpoint& checkpoint) {
  const auto note = checkpoint.notes.find(balanced_weights_note);
  if (note == checkpoint.notes.end()) return {};
  std::istringstream text(note->second);
  text.imbue(std::locale::classic());
  std::vector<double> weights;
  for (double weight = 0; text >> weight;) weights.push_back(weight);
  return weights;
}

}  // namespace

JobConfig with_balanced_weights(JobConfig job, const std::optional<Checkpoint>& resume) {
  if (job.recipe || job.is_evaluation) return job;
  const Setting train = job.source.value()["train"];
  const std::optional<Setting> key = find_balanced(train);
  if (!key) return job;
  if (!job.simulation && !job.parallel) {
    key->fail(
        "cannot be balanced on arrays at real sites, which have no survey to count their classes; "
        "give the weights as numbers");
  }
  if (resume) job.balanced_weights = noted_weights(*resume);
  if (job.balanced_weights.empty()) {
    job.balanced_weights = train.find("class_weights") ? count_class_weights(job, *key)
                                                       : count_positive_weights(job, *key);
  }
  set_loss(train, job);
  return job;
}

void note_balanced_weights(const JobConfig& job, Checkpoint& checkpoint) {
  if (job.recipe || job.balanced_weights.empty()) return;
  checkpoint.notes[balanced_weights_note] = fmt::format("{}", fmt::join(job.balanced_weights, " "));
}

}  // namespace weft::job
