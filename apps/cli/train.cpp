#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <weft/federation.hpp>
#include <weft/metrics.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/data.hpp"
#include "apps/cli/errors.hpp"
#include "apps/cli/job_survey.hpp"
#include "apps/cli/participants.hpp"
#include "apps/cli/report/keeper.hpp"
#include "apps/cli/resume.hpp"
#include "apps/cli/run_folder.hpp"
#include "apps/cli/signals.hpp"
#include "apps/cli/text.hpp"
#include "apps/cli/trace.hpp"

namespace weft::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::string round_label(std::int64_t round, const Job& job) {
  return fmt::format("round {:{}}/{}", round, std::to_string(job.rounds()).size(), job.rounds());
}

std::string figures_text(std::string_view prefix, const Evaluation& evaluation) {
  std::string text;
  for (const auto& [name, value] : figures_of(evaluation)) {
    text += fmt::format("  {}{} {:.4f}", prefix, name, value);
  }
  return text;
}

std::string round_line(const RoundResult& round, const Evaluations& evaluations, const Job& job) {
  std::string line = round_label(round.round, job);
  if (round.train_loss) line += fmt::format("  train_loss {:.4f}", *round.train_loss);
  if (round.epsilon) line += fmt::format("  epsilon {:.3f}", *round.epsilon);
  if (evaluations.test) line += figures_text("test_", *evaluations.test);
  if (evaluations.holdout) line += figures_text("holdout_", evaluations.holdout->all);
  line += fmt::format("  {}  {:.1f} s", counted(std::ssize(round.sites), "site"), round.seconds);
  return line;
}

/// Moves the named weights out of `weights`, and says how many they are and which.
std::string take_weights(Weights& weights, const std::vector<std::string>& names,
                         std::string_view state) {
  constexpr std::size_t most_named = 4;
  std::int64_t count = 0;
  std::string list;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (const auto taken = weights.extract(names[i])) count += std::int64_t{taken.mapped().numel()};
    if (i < most_named) list += (i == 0 ? ": " : ", ") + printable(names[i]);
  }
  if (names.size() > most_named) {
    list += " and " + counted(static_cast<std::int64_t>(names.size() - most_named), "more tensor");
  }
  return fmt::format("{} {} {}{}", counted(count, "weight"), count == 1 ? "is" : "are", state,
                     list);
}

void say_opening_lines(const Job& job, const Participants& participants) {
  Weights weights = job.training.model.weights();
  const std::string frozen = take_weights(weights, job.training.model.frozen_weights(), "frozen");
  std::vector<std::string> missing;
  if (job.training.allow_missing_gradients) {
    const BackwardReport report = job.training.gradient_report();
    for (const MissingGradient& parameter : report.missing) missing.push_back(parameter.name);
  }
  const std::string unreached = take_weights(weights, missing, "without a gradient");
  std::int64_t count = 0;
  for (const auto& [name, value] : weights) count += std::int64_t{value.numel()};
  say(fmt::format(
      "training {} over {} for {}", counted(count, "weight"),
      counted(std::ssize(participants.nodes()), job.simulation ? "simulated site" : "site"),
      counted(job.rounds(), "round")));
  say(frozen);
  if (!missing.empty()) say(unreached);
}

std::string kept_line(const KeptPreparation& kept) {
  if (!kept.features) return "the label keeps the preparation of the starting weights";
  if (!kept.label) return "the features keep the preparation of the starting weights";
  return "the preparation is that of the starting weights";
}

void say_each_site(const SiteEvaluations& holdout) {
  constexpr std::size_t most = 20;
  if (holdout.sites.size() > most) return;
  for (const auto& [site, evaluation] : holdout.sites) {
    say(fmt::format("  {}{}  {} held out", site, figures_text("", evaluation),
                    counted(evaluation.rows, "row")));
  }
}

/// The errors of a regression on a table are of standardised labels until here.
void restore_unit(Evaluations& evaluations, const Job& job) {
  if (!job.preparation) return;
  const auto restore = [&](Evaluation& evaluation) {
    if (evaluation.rmse) *evaluation.rmse *= job.preparation->label_scale();
    if (evaluation.mae) *evaluation.mae *= job.preparation->label_scale();
  };
  if (evaluations.test) restore(*evaluations.test);
  if (!evaluations.holdout) return;
  restore(evaluations.holdout->all);
  for (auto& [site, evaluation] : evaluations.holdout->sites) restore(evaluation);
}

/// A round or an evaluation that the sites are working on.
template <class Result>
struct Running {
  Clock::time_point start;
  std::future<Result> result;
};

template <class Result>
Result wait_for(Running<Result>& round, const std::string& label, const Federation& federation,
                Participants& participants) {
  for (;;) {
    throw_if_interrupted();
    const bool done = round.result.wait_for(poll_interval) == std::future_status::ready;
    participants.relay_logs();
    if (done) return round.result.get();
    const std::chrono::duration<double> spent = Clock::now() - round.start;
    show_progress(label, federation.progress(), fmt::format("{:.1f} s", spent.count()));
  }
}

/// Makes a call that waits for the sites on `thread`, so that a signal can end the wait. The call
/// itself then ends with the cluster, so it must own what it uses.
template <class Call>
auto interruptibly(std::jthread& thread, Call call) {
  std::packaged_task<std::invoke_result_t<Call>()> task(std::move(call));
  auto result = task.get_future();
  thread = std::jthread(std::move(task));
  while (result.wait_for(poll_interval) != std::future_status::ready) throw_if_interrupted();
  thread.join();
  return result.get();
}

void sleep_until(Clock::time_point end) {
  for (; Clock::now() < end; std::this_thread::sleep_for(poll_interval)) throw_if_interrupted();
}

/// Waits for a round, and starts it again for as long as it fails for lack of sites.
RoundResult finish_round(Running<RoundResult>& running, const std::string& label, const Job& job,
                         Federation& federation, Participants& participants, Trace& trace) {
  constexpr std::chrono::milliseconds longest_pause = std::chrono::seconds(5);
  std::optional<Clock::time_point> give_up;
  std::chrono::milliseconds pause = poll_interval;
  std::string last_warning;
  for (;;) {
    try {
      return wait_for(running, label, federation, participants);
    } catch (const RoundError& error) {
      trace.add_failure(error, running.start);
      const std::int64_t faulty = std::ranges::count_if(error.dropped(), [](const auto& dropout) {
        using enum RoundResult::Dropout::Cause;
        return dropout.cause == refused || dropout.cause == unfit;
      });
      if (!give_up) give_up = Clock::now() + job.patience;
      if (job.simulation || faulty == std::ssize(error.dropped()) || Clock::now() >= *give_up)
        throw;
      if (std::exchange(last_warning, error.what()) != error.what()) {
        warn(last_warning + "; it will be tried again");
      }
      // The faulty sites are connected, and likely to fail again. Their owners may mend that,
      // though.
      participants.wait_for(job.quorum() + faulty,
                            std::min(*give_up, Clock::now() + std::chrono::minutes(1)));
      if (!participants.wait_for(job.quorum(), *give_up)) throw;
      // A site that awaits its owner's approval is connected, and drops out at once.
      sleep_until(std::min(*give_up, Clock::now() + pause));
      pause = std::min(2 * pause, longest_pause);
      running = {Clock::now(), federation.start_round()};
    }
  }
}

void announce(const RoundResult& round, const Evaluations& evaluations, const Job& job) {
  const auto& [test, holdout] = evaluations;
  if (test || holdout) metrics::record_evaluation(test ? *test : holdout->all);
  for (const auto& [site, reason, cause] : round.dropped) {
    warn(fmt::format("round {} went on without {}: {}", round.round, site, reason));
  }
  if (round.clipped > 0) {
    warn(fmt::format("round {} clipped {} to the range of secure_aggregation", round.round,
                     counted(round.clipped, "value")));
  }
  say(round_line(round, evaluations, job));
  if (holdout && round.round == job.rounds()) say_each_site(*holdout);
}

/// All that a run writes.
struct Records {
  RunFolder& folder;
  Trace& trace;
  ReportKeeper report;
};

void train_rounds(const Job& job, Federation& federation, std::int64_t first,
                  const std::optional<RowSource>& test_rows, Participants& participants,
                  Records& records) {
  say_opening_lines(job, participants);
  if (first > 1) say(fmt::format("resuming after round {}", first - 1));

  Running<RoundResult> running{Clock::now(), federation.start_round()};
  for (std::int64_t number = first; number <= job.rounds(); ++number) {
    const std::string label = round_label(number, job);
    const RoundResult round =
        finish_round(running, label, job, federation, participants, records.trace);
    records.trace.add_round(round, running.start);
    Evaluations evaluations;
    if (job.holdout.fraction > 0) {
      Running<SiteEvaluations> trial{Clock::now(), federation.start_evaluation(job.task)};
      evaluations.holdout = wait_for(trial, label, federation, participants);
      for (const auto& [site, reason, cause] : evaluations.holdout->dropped) {
        warn(fmt::format("round {} was not evaluated at {}: {}", number, site, reason));
      }
      if (evaluations.holdout->sites.empty()) evaluations.holdout.reset();
      records.trace.add_chore("evaluate at the sites", trial.start);
    }
    Checkpoint checkpoint = federation.checkpoint();
    note_data_table(job, checkpoint);
    const Plan model = federation.model();
    // The sites need not idle while this round is evaluated and saved.
    if (number < job.rounds()) running = {Clock::now(), federation.start_round()};

    if (const Clock::time_point start = Clock::now(); test_rows) {
      evaluations.test = evaluate(model, job.training.loss, *test_rows, job.task);
      records.trace.add_chore("evaluate", start);
    }
    restore_unit(evaluations, job);
    const Clock::time_point saving = Clock::now();
    records.folder.save(model, round, evaluations, std::move(checkpoint));
    federation.confirm(number - 1);  // That one is now the spare.
    records.report.round_saved(number, evaluations);
    records.trace.add_chore("save", saving);
    announce(round, evaluations, job);
  }
}

/// Whether a round failed because no site's update could be used, as when each holds NaN.
bool is_overflow(const std::exception& error) {
  const auto* round = dynamic_cast<const RoundError*>(&error);
  return round != nullptr && std::ranges::all_of(round->dropped(), [](const auto& dropout) {
           using enum RoundResult::Dropout::Cause;
           return dropout.cause == unfit || dropout.cause == refused;
         });
}

void warn_if_diverged(const RunFolder& folder) {
  if (!folder.has_diverged()) return;
  warn("the run has diverged, so its last model cannot be used; try a lower learning rate");
}

/// The job, with what the command line changes of it.
Job job_of(const TrainArguments& arguments) {
  Job job = read_job(arguments.job, arguments.listen);
  job.cluster.tls = with_tls_flags(job.cluster.tls, arguments.tls);
  if (arguments.insecure) job.cluster.insecure = true;
  if (!job.simulation && !job.listen && job.addresses.empty()) {
    job.source.value()["federation"].fail(
        R"(needs sites = ["HOST:PORT", ...], or --listen for sites that dial in, or a [simulate] table)");
  }
  if (arguments.device && !job.simulation) {
    throw Error("--device is for simulated sites; give it to each `weft node` of this job instead");
  }
  return job;
}

FederationOptions starting_options(const Job& job, std::optional<Checkpoint> resume,
                                   bool surveyed) {
  FederationOptions options = job.options();
  // The survey has waited for the owners already.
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

}  // namespace

void run_train(const TrainArguments& arguments) {
  Job job = job_of(arguments);
  const auto check = [&] {
    in_context(arguments.job.string(), [&] { job.options().check(job.training); });
  };
  if (!job.needs_survey()) check();

  catch_stop_signals();
  RunFolder folder(arguments.out, arguments.old_run);
  std::optional<Checkpoint> resume = folder.take_checkpoint();
  if (resume && resume->round >= job.rounds()) {
    return say(fmt::format("{} is at round {} already", arguments.out.string(), resume->round));
  }
  if (resume) {
    job = resumed_job(job, *resume, arguments.out);
    check();
  }
  std::atomic<bool> is_ready = false;
  std::optional<metrics::Server> server;
  if (const Monitoring& monitoring = arguments.monitoring; monitoring.metrics) {
    server.emplace(*monitoring.metrics,
                   metrics::ServerOptions{[&] { return is_ready.load(); }, monitoring.is_public});
    say(metrics_notice(server->address()));
  }
  Trace trace(arguments.trace);
  std::jthread waiter;  // Before the participants, whose end frees it.

  std::optional<RowSource> test_rows;
  const auto load_test_rows = [&] {
    if (job.evaluation && !job.has_personal()) test_rows = load_rows(*job.evaluation, job);
  };
  if (!job.needs_survey()) load_test_rows();
  Participants participants(job, arguments.device.value_or(cpu()), folder.site_states(), resume);
  const bool surveys = job.needs_survey() && !job.federation.privacy;
  if (job.needs_survey()) {
    const auto ask = [job, sites = participants.nodes()] { return survey_for(job, sites); };
    job =
        with_preparation(job, surveys ? interruptibly(waiter, ask)
                                      : Preparation::fit(*job.recipe, job.evaluation->raw->load()));
    check();
    load_test_rows();
  }
  if (job.preparation) {
    // A run that began in Weft 0.1 could neither go on without `positive` nor add it.
    if (!resume) check_positive(job.source.value()["train"], *job.preparation);
    say("the data has " + describe(*job.preparation));
  }
  if (job.kept) say(kept_line(*job.kept));

  const std::int64_t first = resume ? resume->round + 1 : 1;
  const bool checks_holdout = resume && needs_holdout_check(job, *resume);
  FederationOptions options = starting_options(job, std::move(resume), surveys);
  Federation federation = interruptibly(
      waiter,
      [sites = participants.nodes(), config = job.training, own = std::move(options)]() mutable {
        return Federation(sites, config, std::exchange(own, {}));
      });
  if (checks_holdout) {
    Running<SiteEvaluations> trial{Clock::now(), federation.start_evaluation(job.task)};
    check_held_out_rows(wait_for(trial, "checking the holdout", federation, participants), job,
                        first - 1, arguments.out);
  }
  is_ready = true;
  Records records{folder, trace, {arguments.out, job}};
  try {
    train_rounds(job, federation, first, test_rows, participants, records);
  } catch (const Interrupted&) {
    records.report.end("interrupted");
    throw;
  } catch (const std::exception& error) {
    records.report.end(fmt::format("failed: {}", error.what()));
    if (is_overflow(error)) folder.note_overflow();
    warn_if_diverged(folder);
    throw;
  }
  records.report.end("finished");
  if (const std::int64_t best = folder.best_round(); best > 0 && best < job.rounds()) {
    say(fmt::format("round {} had the least loss, and is kept as best.plan", best));
  }
  warn_if_diverged(folder);
  if (job.has_personal()) {
    say("each site has its whole model, with its personal weights, as jobs/ID/model.plan in its "
        "state_dir");
  }
  say(fmt::format("the model is in {}, with a {}", arguments.out.string(), report_name));
}

}  // namespace weft::cli
