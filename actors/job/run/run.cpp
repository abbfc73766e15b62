// Gathers a run's sites, and starts its rounds.

#include "actors/job/run/run.hpp"

#include <fmt/format.h>

#include <thread>
#include <weft/job.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/config/balanced_weights.hpp"
#include "actors/job/config/job_rows.hpp"
#include "actors/job/config/text_model.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/run/announce.hpp"
#include "actors/job/run/best_scores.hpp"
#include "actors/job/run/parallel_loop.hpp"
#include "actors/job/run/resume.hpp"
#include "actors/job/run/round_loop.hpp"
#include "actors/job/run/shared_sites.hpp"
#include "actors/job/run/survey.hpp"
#include "runtime/base/warning_scope.hpp"

namespace weft::job {
namespace {

/// Runs a blocking call on `thread`, so that the run's stop token can end the wait for it. After a
/// stop, the call keeps running until it sees the thread's own token, which is its argument, or the
/// cluster is destroyed. So it must own what it uses.
template <class Call>
auto call_stoppably(std::jthread& thread, const RunControl& control, Call call) {
  std::packaged_task<std::invoke_result_t<Call, std::stop_token>(std::stop_token)> task(
      std::move(call));
  auto result = task.get_future();
  thread = std::jthread([own = std::move(task),
                         warnings = detail::WarningScope::current()](std::stop_token stop) mutable {
    const detail::WarningScope scope(warnings);
    own(std::move(stop));
  });
  while (result.wait_for(poll_interval) != std::future_status::ready) control.throw_if_stopped();
  thread.join();
  return result.get();
}

void check_options(const JobConfig& job, const RunOptions& options) {
  if (!job.parallel && !job.simulation && !job.listen && job.addresses.empty()) {
    job.source.value()["federation"].fail(
        R"(needs sites = ["HOST:PORT", ...], or --listen for sites that dial in, or a [simulate] table)");
  }
  if (options.device && !job.simulation && !job.parallel) {
    throw Error("--device is for simulated sites; give it to each `weft node` of this job instead");
  }
  if (options.out.empty()) throw Error("a run needs --out, its folder");
  if (options.resume && options.overwrite) throw Error("--resume excludes --overwrite");
}

void check_training(const JobConfig& job) {
  in_context(job.source.value().label(), [&] { job.options().check(job.training); });
}

FederationOptions starting_options(const JobConfig& job, std::optional<Checkpoint> resume,
                                   bool surveyed) {
  FederationOptions options = job.options();
  if (job.part.is_pooled) {  // Its one site has only prepared training rows.
    options.preparation.reset();
    options.holdout = {};
    if (resume) resume->preparation.reset();
  }
  // The survey has already waited for the owners' approval.
  if (surveyed) options.quorum_patience = std::chrono::milliseconds(0);
  if (!resume) return options;
  options.resume = std::move(resume);
  // A listed site may be away when a run is resumed, and must not hold up the rest.
  options.open = !job.simulation;
  options.start_quorum = 0;
  options.quorum_patience =
      std::min<std::chrono::milliseconds>(job.patience, std::chrono::minutes(1));
  return options;
}

void warn_if_diverged(const RunFolder& folder, const RunControl& control) {
  if (!folder.has_diverged()) return;
  control.warn("the run has diverged, so its last model cannot be used; try a lower learning rate");
}

Preparation survey_sites(const JobConfig& job, const Participants& participants,
                         std::jthread& waiter, const RunControl& control) {
  FederationOptions options = job.options();
  participants.configure(options);
  return call_stoppably(waiter, control,
                        [job, options, sites = participants.nodes()](std::stop_token stop) mutable {
                          options.stop = std::move(stop);
                          return survey_for(job, sites, options);
                        });
}

/// Trains the rounds after those of `resume`, if any. Keeps `result` up to date.
void train_job(JobConfig job, std::optional<Checkpoint> resume, RunFolder& folder, SiteLinks& links,
               const RunControl& control, RunResult& result) {
  job = with_balanced_weights(std::move(job), resume);
  if (resume) {
    job = resumed_job(job, *resume, control.options().out);
    check_training(job);
  }
  Trace trace(control);
  std::jthread waiter;  // Before `participants`, whose destruction unblocks the thread.
  std::optional<RowSource> test_rows;
  const auto load_test_rows = [&] {
    if (job.evaluation && !job.has_personal()) test_rows = load_rows(*job.evaluation, job, control);
  };
  if (!job.needs_survey()) load_test_rows();
  Participants participants(job, folder.site_states(), resume, control, links);

  const bool surveys = job.needs_survey() && !job.federation.privacy;
  if (job.needs_survey()) {
    job =
        with_preparation(job, surveys ? survey_sites(job, participants, waiter, control)
                                      : Preparation::fit(*job.recipe, job.evaluation->raw->load()));
    check_training(job);
    load_test_rows();
  }
  // Not on a resume: a run that began in Weft 0.1 may lack `positive`, and cannot add it.
  if (job.preparation && !resume) check_positive(job.source.value()["train"], *job.preparation);
  if (!job.part.is_baseline()) announce_preparation(job, control);

  const std::int64_t first = resume ? resume->round + 1 : 1;
  const bool checks_holdout = resume && needs_holdout_check(job, *resume);
  FederationOptions options = starting_options(job, std::move(resume), surveys);
  participants.configure(options);
  Federation federation = call_stoppably(waiter, control,
                                         [sites = participants.nodes(), config = job.training,
                                          own = std::move(options)](std::stop_token stop) mutable {
                                           own.stop = std::move(stop);
                                           return Federation(sites, config, std::exchange(own, {}));
                                         });
  participants.take_turn();
  const auto apart = job.source.value()["model"].find("store_frozen_once");
  const std::string no_adapter = folder.prepare_for(federation.model(), apart && apart->boolean());
  if (!no_adapter.empty()) control.warn("the run will have no adapter/: " + no_adapter);
  if (!job.part.is_pooled) {
    folder.set_rescorer(federated_rescorer(job, test_rows, participants, control));
  }
  RoundLoop rounds(job, federation, participants, folder, trace, control);
  if (checks_holdout) {
    check_held_out_rows(rounds.evaluate_at_sites(first - 1), job, first - 1, control);
  }
  if (const auto& on_start = control.options().on_start) on_start();

  if (!job.part.is_baseline()) {
    announce_training(job, federation.model(), std::ssize(participants.nodes()), control);
  }
  if (first > 1) control.info(fmt::format("resuming after round {}", first - 1));
  rounds.run(first, test_rows, result);
}

}  // namespace

void check_run(const JobConfig& job, const RunOptions& options) {
  check_options(job, options);
  if (!job.needs_survey() && !job.parallel) check_training(job);
  if (!job.recipe || !job.recipe->text.tokenizer) return;
  const auto warning = in_context(job.source.value().label(),
                                  [&] { return try_text_model(job.training.model, *job.recipe); });
  if (warning) RunControl(options).warn(*warning);
}

OldRun old_run_rule(const JobConfig& job, const RunOptions& options) {
  if (options.resume) return job.parallel ? OldRun::resume_within_round : OldRun::resume;
  return options.overwrite ? OldRun::replace : OldRun::refuse;
}

RunResult train_run(const JobConfig& job, RunFolder& folder, SiteLinks& links,
                    const RunControl& control, const std::function<void()>& before_training) {
  std::optional<Checkpoint> resume = folder.take_checkpoint();
  RunResult result{.rounds = resume ? resume->round : 0};
  try {
    if (result.rounds < job.rounds() && !folder.best().should_stop()) {
      before_training();
      if (job.parallel) {
        train_parallel_job(job, std::move(resume), folder, control, result);
      } else {
        train_job(job, std::move(resume), folder, links, control, result);
      }
    }
  } catch (const Stopped&) {
    result.stopped = true;
  } catch (const std::exception& error) {
    if (SharedSites* shared = control.options().shared_sites) {
      shared->note_failure(error.what(), !job.gives_quorum && !job.part.is_baseline());
    }
    warn_if_diverged(folder, control);
    throw;
  }
  warn_if_diverged(folder, control);

  result.best_round = folder.best().round();
  result.stopped_early = folder.best().should_stop() && result.rounds < job.rounds();
  if (result.last_round && result.best_round > 0 && !folder.best().has_metric()) {
    control.warn(fmt::format("the evaluated rows give no {}, so the loss has chosen the best round",
                             job.best_round.metric));
  }
  const std::filesystem::path& out = control.options().out;
  if (result.rounds > 0 && std::filesystem::exists(out / plan_name)) {
    const auto [model, info] = load_saved_model(out, job.parallel.has_value());
    result.model = model;
    result.diverged = info.diverged;
  }
  return result;
}

}  // namespace weft::job
