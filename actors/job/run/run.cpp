// weft::run: opens the run's folder, gathers the sites, and starts the rounds.

#include <fmt/format.h>

#include <thread>
#include <weft/job.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/config/job_rows.hpp"
#include "actors/job/config/text_model.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/run/announce.hpp"
#include "actors/job/run/parallel_loop.hpp"
#include "actors/job/run/resume.hpp"
#include "actors/job/run/round_loop.hpp"
#include "actors/job/run/survey.hpp"

namespace weft::job {
namespace {

/// Runs a blocking call on `thread`, so that the stop token can end the wait for it. After a stop,
/// the call keeps running until the cluster is destroyed, so it must own what it uses.
template <class Call>
auto call_stoppably(std::jthread& thread, const RunControl& control, Call call) {
  std::packaged_task<std::invoke_result_t<Call>()> task(std::move(call));
  auto result = task.get_future();
  thread = std::jthread(std::move(task));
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

/// Trains the rounds after those of `resume`, if any. Keeps `result` up to date.
void train_job(JobConfig job, std::optional<Checkpoint> resume, RunFolder& folder,
               const RunControl& control, RunResult& result) {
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
  Participants participants(job, folder.site_states(), resume, control);

  const bool surveys = job.needs_survey() && !job.federation.privacy;
  if (job.needs_survey()) {
    const auto ask = [job, sites = participants.nodes()] { return survey_for(job, sites); };
    job =
        with_preparation(job, surveys ? call_stoppably(waiter, control, ask)
                                      : Preparation::fit(*job.recipe, job.evaluation->raw->load()));
    check_training(job);
    load_test_rows();
  }
  // Not on a resume: a run that began in Weft 0.1 may lack `positive`, and cannot add it.
  if (job.preparation && !resume) check_positive(job.source.value()["train"], *job.preparation);
  announce_preparation(job, control);

  const std::int64_t first = resume ? resume->round + 1 : 1;
  const bool checks_holdout = resume && needs_holdout_check(job, *resume);
  FederationOptions options = starting_options(job, std::move(resume), surveys);
  Federation federation = call_stoppably(
      waiter, control,
      [sites = participants.nodes(), config = job.training, own = std::move(options)]() mutable {
        return Federation(sites, config, std::exchange(own, {}));
      });
  const auto apart = job.source.value()["model"].find("store_frozen_once");
  const std::string no_adapter = folder.prepare_for(federation.model(), apart && apart->boolean());
  if (!no_adapter.empty()) control.warn("the run will have no adapter/: " + no_adapter);
  RoundLoop rounds(job, federation, participants, folder, trace, control);
  if (checks_holdout) {
    check_held_out_rows(rounds.evaluate_at_sites(first - 1), job, first - 1, control);
  }
  if (const auto& on_start = control.options().on_start) on_start();

  announce_training(job, federation.model(), std::ssize(participants.nodes()), control);
  if (first > 1) control.info(fmt::format("resuming after round {}", first - 1));
  rounds.run(first, test_rows, result);
}

}  // namespace
}  // namespace weft::job

weft::RunResult weft::run(const Job& job, const RunOptions& options) {
  using namespace weft::job;
  const JobConfig& config = job.state().config;
  check_options(config, options);
  if (!config.needs_survey() && !config.parallel) check_training(config);

  const RunControl control(options);
  if (config.recipe && config.recipe->text.tokenizer) {
    const auto warning = in_context(config.source.value().label(), [&] {
      return try_text_model(config.training.model, *config.recipe);
    });
    if (warning) control.warn(*warning);
  }
  const OldRun resuming = config.parallel ? OldRun::resume_within_round : OldRun::resume;
  RunFolder folder(options.out, options.resume      ? resuming
                                : options.overwrite ? OldRun::replace
                                                    : OldRun::refuse);
  std::optional<Checkpoint> resume = folder.take_checkpoint();
  RunResult result{.rounds = resume ? resume->round : 0};
  try {
    if (result.rounds < config.rounds()) {
      (config.parallel ? train_parallel_job : train_job)(config, std::move(resume), folder, control,
                                                         result);
    }
  } catch (const Stopped&) {
    result.stopped = true;
  } catch (const std::exception&) {
    warn_if_diverged(folder, control);
    throw;
  }
  warn_if_diverged(folder, control);

  result.best_round = folder.best_round();
  if (result.rounds > 0 && std::filesystem::exists(options.out / plan_name)) {
    const auto [model, info] = load_saved_model(options.out, config.parallel.has_value());
    result.model = model;
    result.diverged = info.diverged;
  }
  return result;
}
