#include "actors/job/run/resume.hpp"

#include <fmt/format.h>

#include <cmath>
#include <weft/approval.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/balanced_weights.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/metrics_file.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/folder/saved_model.hpp"
#include "actors/job/report/page.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

constexpr const char* data_note = "data";

/// A fingerprint of [data] as the job file has it, and so without the partition column that a
/// simulation adds to `ignore`.
std::string data_fingerprint(const JobConfig& job) {
  if (!job.recipe) return "";
  return proposal(read_recipe(job.source.value()["data"], job.task), {}).fingerprint;
}

[[noreturn]] void refuse(std::string_view what) {
  throw Error(fmt::format("cannot resume: the checkpoint is of a job with another {}", what));
}

void check_frozen_weights(const JobConfig& job, const Checkpoint& checkpoint,
                          const fs::path& folder) {
  Weights frozen = job.training.model.weights();
  std::erase_if(frozen, [&](const auto& entry) { return checkpoint.model.contains(entry.first); });
  // If the model differs, Federation reports that itself.
  if (frozen.empty() || checkpoint.settings.at("model") != job.training.model.fingerprint()) return;
  const Weights saved = in_context("cannot resume without the run's frozen weights",
                                   [&] { return load_model(folder).weights(); });
  for (const auto& [name, value] : frozen) {
    if (!saved.contains(name) || saved.at(name).values<double>() != value.values<double>()) {
      refuse("set of frozen weights");
    }
  }
}

void check_holdout_keys(const JobConfig& job, const Checkpoint& checkpoint,
                        const fs::path& folder) {
  const auto holdout_in = [](const auto& settings) {
    std::map<std::string, std::string> keys;
    for (const auto& [key, value] : settings) {
      if (key == "evaluate.holdout" || key == "evaluate.group") keys[key] = lower_case(value);
    }
    return keys;
  };
  const auto settings = History::load(folder).summary.settings;
  if (!settings.empty()) {
    if (holdout_in(settings) != holdout_in(job.source.value().flattened())) refuse("holdout");
    return;
  }
  // A run that was killed may have no summary.
  const MetricsLine line = read_metrics_line(folder / metrics_name, checkpoint.round);
  if (!line.empty() && line.contains("holdout_sites") != (job.holdout.fraction > 0)) {
    refuse("holdout");
  }
}

/// Whether a site's evaluation matches its recorded entry in metrics.jsonl. None if the two cannot
/// be compared.
std::optional<bool> agrees(const Evaluation& now, const MetricsLine& then, const JobConfig& job) {
  if (then.value("rows", MetricsLine()) != now.rows) return false;
  // With either of these keys, Weft 0.1 averaged the loss in another way.
  const Setting train = job.source.value()["train"];
  if (train.find("ignore_index")) return {};
  const bool by_loss = !train.find("class_weights");
  const MetricsLine before = then.value(by_loss ? "loss" : "accuracy", MetricsLine());
  const double value = by_loss ? now.loss : now.accuracy.value_or(NAN);
  if (!before.is_number() || std::isnan(value)) return {};
  return std::abs(value - before.get<double>()) <= 1e-5 * std::max(1.0, value);
}

}  // namespace

void note_data_table(const JobConfig& job, Checkpoint& checkpoint) {
  checkpoint.notes[data_note] = data_fingerprint(job);
  note_balanced_weights(job, checkpoint);
}

JobConfig resumed_job(const JobConfig& job, const Checkpoint& checkpoint, const fs::path& folder) {
  const auto note = checkpoint.notes.find(data_note);
  if (note != checkpoint.notes.end() && note->second != data_fingerprint(job)) refuse("[data]");
  JobConfig resumed = job;
  if (job.recipe) {
    const std::optional<Preparation> preparation =
        checkpoint.is_from_0_1() ? load_preparation(folder) : checkpoint.preparation;
    if (!preparation) {
      throw Error(fmt::format("cannot resume without {}, which the weights were trained with",
                              (folder / preparation_name).string()));
    }
    resumed.kept.reset();
    resumed = with_preparation(resumed, *preparation);
  }
  if (checkpoint.is_from_0_1()) {
    check_frozen_weights(resumed, checkpoint, folder);
    check_holdout_keys(resumed, checkpoint, folder);
  }
  return resumed;
}

void settle_summary(const JobConfig& job, std::int64_t rounds, const RunControl& control) {
  const fs::path& folder = control.options().out;
  try {
    Summary summary = History::load_summary(folder).summary;
    if (summary.state != "running" && summary.state != "interrupted") return;
    summary.state =
        rounds < job.rounds() ? fmt::format("stopped early after round {}", rounds) : "finished";
    write_atomically(folder / summary_name, to_json(summary));
    write_atomically(folder / report_name, report_page({ReportedRun::load(folder)}));
  } catch (const Error& error) {
    control.warn(fmt::format("no report: {}", error.what()));
  }
}

bool needs_holdout_check(const JobConfig& job, const Checkpoint& checkpoint) {
  return checkpoint.is_from_0_1() && job.holdout.fraction > 0 && job.holdout.group.empty();
}

void check_held_out_rows(const SiteEvaluations& now, const JobConfig& job, std::int64_t round,
                         const RunControl& control) {
  const MetricsLine line = read_metrics_line(control.options().out / metrics_name, round);
  std::map<std::string, std::optional<bool>> verdicts;
  for (const auto& [site, evaluation] : now.sites) verdicts[site];
  for (const auto& dropout : now.dropped) verdicts[dropout.site];
  for (const MetricsLine& then : line.value("holdout_sites", MetricsLine())) {
    for (const auto& [site, evaluation] : now.sites) {
      if (then.contains("site") && then["site"] == site)
        verdicts[site] = agrees(evaluation, then, job);
    }
  }
  std::vector<std::string> changed;
  for (const auto& [site, same] : verdicts) {
    if (same == false) changed.push_back(site);
    if (!same) {
      control.warn(fmt::format(
          "the rows that {} holds out cannot be checked against round {}; if its data has changed "
          "since, they may have been trained on",
          site, round));
    }
  }
  if (changed.empty()) return;
  throw Error(fmt::format(
      "cannot resume: the held-out rows have changed since round {} at {}. This run began in Weft "
      "0.1, which held rows out by their positions, so some may have been trained on. Put the data "
      "back as it was, or start a new run",
      round, fmt::join(changed, ", ")));
}

}  // namespace weft::job
