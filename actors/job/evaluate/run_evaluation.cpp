#include "actors/job/evaluate/run_evaluation.hpp"

#include <fmt/format.h>

#include <future>
#include <thread>
#include <weft/evaluate.hpp>

#include "actors/job/common/text.hpp"
#include "actors/job/config/array_files.hpp"
#include "actors/job/config/evaluation_job.hpp"
#include "actors/job/config/job_rows.hpp"
#include "actors/job/folder/folder_lock.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/site_states.hpp"
#include "actors/job/run/evaluations.hpp"
#include "actors/job/run/participants.hpp"
#include "runtime/base/file.hpp"
#include "runtime/data/holdout.hpp"
#include "runtime/train/metrics.hpp"

namespace weft::job {
namespace {

void check_folder(const RunOptions& options) {
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return std::filesystem::exists(options.out / name, ignored);
  };
  if (has(checkpoint_name) || has(plan_name) || has(metrics_name) || has("folds")) {
    throw Error(
        fmt::format("{} holds a run, whose files an evaluation would replace; choose "
                    "another --out",
                    options.out.string()));
  }
  if (options.overwrite || options.resume) return;
  for (const char* name : {evaluation_name, summary_name, report_name}) {
    if (!has(name)) continue;
    throw Error(fmt::format("{} already has {}; give --overwrite, or another --out",
                            options.out.string(), name));
  }
}

Evaluation evaluate_files(const JobConfig& job, const RunControl& control) {
  const DataFiles& files = job.evaluation.value();
  std::vector<std::int64_t> groups;
  std::optional<RowSource> rows;
  if (files.raw) {
    const RawData raw = files.raw->load();
    rows = job.preparation.value().source(raw);
    if (rows->size() == 0) throw Error(files.raw->path.string() + " is shorter than one row");
    if (!job.holdout.group.empty()) {
      groups = data::ranks_of(raw.raw().groups(job.holdout.group, data::Reader::owner));
    }
  } else {
    rows = load_rows(files, job, control);
  }
  const RowSource stoppable(
      rows->size(),
      [&](const auto& numbers, auto key) {
        control.throw_if_stopped();
        return rows->take(numbers, key);
      },
      rows->shapes());
  return detail::evaluate_at_least({1, groups}, job.training.model, job.training.loss, stoppable,
                                   job.task);
}

template <class Result>
Result wait_unless_stopped(std::future<Result> result, const RunControl& control) {
  while (result.wait_for(poll_interval) != std::future_status::ready) control.throw_if_stopped();
  return result.get();
}

/// Waits until the sites' owners have approved, and the sites have accepted the job.
Federation install_evaluation(const JobConfig& job, Participants& participants,
                              const RunControl& control) {
  FederationOptions options = job.options();
  options.open = options.open || job.gives_quorum;
  participants.configure(options);
  std::packaged_task<Federation(std::stop_token)> install(
      [&, sites = participants.nodes()](std::stop_token stop) {
        options.stop = std::move(stop);
        return Federation(sites, job.training, options);
      });
  std::future<Federation> federation = install.get_future();
  const std::jthread waiter(std::move(install));  // Its destructor ends the wait.
  return wait_unless_stopped(std::move(federation), control);
}

SiteEvaluations evaluate_sites(const JobConfig& job, const RunControl& control) {
  if (!job.listen && job.addresses.empty() && control.options().shared_sites == nullptr) {
    throw Error("an evaluation at sites needs their addresses, or --listen for sites that dial in");
  }
  SiteStates no_states({}, false);
  SiteLinks links;
  Participants participants(job, no_states, {}, control, links);
  Federation federation = install_evaluation(job, participants, control);
  participants.take_turn();
  if (const auto& on_start = control.options().on_start) on_start();
  SiteEvaluations result = wait_unless_stopped(federation.start_evaluation(job.task), control);
  participants.redo_if_interrupted("the evaluation", result.dropped);

  std::vector<std::string> reasons;
  reasons.reserve(result.dropped.size());
  for (const auto& [site, reason, cause] : result.dropped) {
    reasons.push_back(fmt::format("{}: {}", site, reason));
  }
  if (std::ssize(result.sites) < job.quorum()) {
    throw Error(fmt::format("the evaluation needs {}, and has {}{}{}",
                            counted(job.quorum(), "site"), result.sites.size(),
                            reasons.empty() ? "" : ": ", fmt::join(reasons, "; ")));
  }
  for (const std::string& reason : reasons)
    control.warn("the model was not evaluated at " + reason);
  return result;
}

Summary summary_of(const JobConfig& job, const EvaluationRecord& record) {
  Summary summary{.state = "finished", .classes = record.classes};
  summary.settings = job.source.value().flattened();
  std::erase_if(summary.settings, [](const auto& setting) {
    return setting.first == "federation.rounds" || setting.first.starts_with("coordinator.");
  });
  return summary;
}

void write_results(const EvaluationRecord& record, Summary summary, const ScoredModel& model,
                   const std::filesystem::path& out) {
  for (auto& [key, value] : summary.settings) {
    if (key != "model.file" || model.file.empty()) continue;
    value = to_toml(model.file) + (model.round > 0 ? fmt::format("  # round {}", model.round) : "");
  }
  const std::string text = to_json(summary);
  detail::replace_file(out / summary_name, {std::as_bytes(std::span(text))});
  write_evaluation(out, record);
  write_report({out}, out / report_name);
}

}  // namespace

void record_model(const std::filesystem::path& out, const ScoredModel& model) {
  std::optional<EvaluationRecord> record = read_evaluation(out);
  if (!record) return;
  record->round = model.round;
  write_results(*record, History::load_summary(out).summary, model, out);
}

EvaluationRecord run_evaluation(const JobConfig& job, const RunControl& control,
                                const ScoredModel& model) {
  const std::filesystem::path& out = control.options().out;
  std::optional<FolderLock> lock;
  if (!out.empty()) {
    lock.emplace(out);
    check_folder(control.options());
  }
  Evaluations evaluations;
  if (job.evaluation) {
    evaluations.test = evaluate_files(job, control);
  } else {
    evaluations.holdout = evaluate_sites(job, control);
  }
  restore_unit(evaluations, job);
  EvaluationRecord record =
      evaluation_record(model.round, job.task, job.preparation, std::move(evaluations));
  if (!out.empty()) write_results(record, summary_of(job, record), model, out);
  return record;
}

RunResult run_evaluation_job(const JobConfig& job, const RunOptions& options) {
  if (options.out.empty()) throw Error("a run needs --out, its folder");
  if (options.device)
    throw Error("--device is for simulated sites, which an evaluation has none of");
  try {
    auto [round, task, classes, labels, evaluations] = run_evaluation(job, RunControl(options));
    return {.rounds = 1,
            .last_round = RoundReport{{.round = 1}, evaluations},
            .tables = ModelEvaluation{task, classes, labels, evaluations}.tables()};
  } catch (const Stopped&) {
    return {.stopped = true};
  }
}

}  // namespace weft::job
