#include "actors/job/run/round_loop.hpp"

#include <fmt/format.h>

#include <thread>

#include "actors/coordinator/scheduler.hpp"
#include "actors/job/run/announce.hpp"
#include "actors/job/run/evaluations.hpp"
#include "actors/job/run/resume.hpp"

namespace weft::job {
namespace {

void sleep_until(std::chrono::steady_clock::time_point end, const RunControl& control) {
  for (; std::chrono::steady_clock::now() < end; std::this_thread::sleep_for(poll_interval)) {
    control.throw_if_stopped();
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

}  // namespace

RoundLoop::RoundLoop(const JobConfig& job, Federation& federation, Participants& participants,
                     RunFolder& folder, Trace& trace, const RunControl& control)
    : job_(job),
      federation_(federation),
      participants_(participants),
      folder_(folder),
      trace_(trace),
      control_(control),
      report_(control.options().out, job, control) {}

template <class Result>
Result RoundLoop::wait_for(Pending<Result>& work, std::int64_t round) {
  for (;;) {
    control_.throw_if_stopped();
    const bool done = work.result.wait_for(poll_interval) == std::future_status::ready;
    participants_.relay_logs();
    if (done) return work.result.get();
    if (const auto& on_progress = control_.options().on_progress) {
      const std::chrono::duration<double> spent = Clock::now() - work.start;
      on_progress({round, federation_.progress(), spent.count()});
    }
  }
}

SiteEvaluations RoundLoop::evaluate_at_sites(std::int64_t round) {
  Pending<SiteEvaluations> evaluation{Clock::now(), federation_.start_evaluation(job_.task)};
  return wait_for(evaluation, round);
}

RoundResult RoundLoop::finish_round(std::int64_t round) {
  constexpr std::chrono::milliseconds longest_pause = std::chrono::seconds(5);
  std::optional<Clock::time_point> give_up;
  std::chrono::milliseconds pause = poll_interval;
  std::string last_warning;
  const std::string name = fmt::format("round {}", round);
  if (!pending_.result.valid()) {
    participants_.nodes();  // Suspends a run that lacks a site.
    pending_ = {Clock::now(), federation_.start_round()};
  }
  for (;;) {
    try {
      RoundResult result = wait_for(pending_, round);
      if (!participants_.needs_all() || result.dropped.empty()) return result;
      throw RoundError(fmt::format("{} lacks {}; only a job that sets federation.quorum goes on "
                                   "without a site",
                                   name, actors::describe(result.dropped)),
                       result.dropped);
    } catch (const RoundError& error) {
      trace_.add_failure(error, pending_.start);
      participants_.redo_if_interrupted(name, error.dropped());
      if (participants_.needs_all()) throw;
      const std::int64_t faulty = std::ranges::count_if(error.dropped(), [](const auto& dropout) {
        using enum RoundResult::Dropout::Cause;
        return dropout.cause == refused || dropout.cause == unfit;
      });
      if (!give_up) give_up = Clock::now() + job_.patience;
      if (job_.simulation || faulty == std::ssize(error.dropped()) || Clock::now() >= *give_up)
        throw;
      if (std::exchange(last_warning, error.what()) != error.what()) {
        control_.warn(last_warning + "; it will be tried again");
      }
      // The faulty sites are still connected and likely to fail again, so wait for others first.
      // The wait is limited, since their owners may fix them.
      participants_.wait_for(job_.quorum() + faulty,
                             std::min(*give_up, Clock::now() + std::chrono::minutes(1)));
      if (!participants_.wait_for(job_.quorum(), *give_up)) throw;
      // Back off, since a site that awaits its owner's approval is connected but drops out at once.
      sleep_until(std::min(*give_up, Clock::now() + pause), control_);
      pause = std::min(2 * pause, longest_pause);
      pending_ = {Clock::now(), federation_.start_round()};
    }
  }
}

std::optional<SiteEvaluations> RoundLoop::evaluate_held_out_rows(const Plan& model,
                                                                 std::int64_t round) {
  if (!job_.holdout.holds_rows()) return {};
  const Clock::time_point start = Clock::now();
  const PooledRows* pooled = participants_.pooled_rows();
  SiteEvaluations held =
      pooled != nullptr ? pooled->evaluate(model, job_) : evaluate_at_sites(round);
  participants_.redo_if_interrupted(fmt::format("the evaluation of round {}", round), held.dropped);
  for (const auto& [site, evaluation] : held.sites) not_evaluated_.erase(site);
  for (const auto& [site, reason, cause] : held.dropped) {
    if (std::exchange(not_evaluated_[site], reason) == reason) continue;
    control_.warn(fmt::format("round {} was not evaluated at {}: {}", round, site, reason));
  }
  trace_.add_task("evaluate at the sites", start);
  if (held.sites.empty()) return {};
  return held;
}

void RoundLoop::report_changes(RoundResult round) {
  for (const std::string& site : round.sites) {
    if (left_out_.erase(site) == 0) continue;
    control_.info(fmt::format("{} takes part again, from round {}", site, round.round));
  }
  std::erase_if(round.dropped, [&](const RoundResult::Dropout& dropout) {
    return std::exchange(left_out_[dropout.site], dropout.reason) == dropout.reason;
  });
  warn_about_round(round, control_);
}

RoundReport RoundLoop::run_round(std::int64_t round, const std::optional<RowSource>& test_rows) {
  RoundReport done{finish_round(round)};
  Evaluations& evaluations = done.evaluations;
  trace_.add_round(done.result, pending_.start);
  Plan model = federation_.model();
  // The pooled baseline's one site has prepared rows, so its federation knows no preparation.
  if (job_.part.is_pooled) model = with_info(model, {job_.preparation});
  evaluations.holdout = evaluate_held_out_rows(model, round);
  Checkpoint checkpoint = federation_.checkpoint();
  if (job_.part.is_pooled) checkpoint.preparation = job_.preparation;
  note_data_table(job_, checkpoint);

  // The sites need not idle while this round is evaluated and saved. But they must not begin a
  // round that early stopping may drop, which could spend their privacy budget.
  if (round < job_.rounds() && !folder_.best().may_stop_next() && !participants_.lacks_a_site()) {
    pending_ = {Clock::now(), federation_.start_round()};
  }
  if (const Clock::time_point start = Clock::now(); test_rows) {
    evaluations.test = evaluate(model, job_.training.loss, *test_rows, job_.task);
    trace_.add_task("evaluate", start);
  }
  restore_unit(evaluations, job_);

  const Clock::time_point saving = Clock::now();
  folder_.save(model, done.result, evaluations, std::move(checkpoint));
  federation_.confirm(round - 1);  // That round is saved as checkpoint.previous.
  report_.round_saved(round, evaluations);
  trace_.add_task("save", saving);
  return done;
}

void RoundLoop::run(std::int64_t first, const std::optional<RowSource>& test_rows,
                    RunResult& result) {
  try {
    report_.record_outcome([&] {
      for (std::int64_t round = first; round <= job_.rounds(); ++round) {
        result.last_round = run_round(round, test_rows);
        result.rounds = round;
        if (!job_.part.is_baseline()) record_evaluations(result.last_round->evaluations);
        report_changes(result.last_round->result);
        if (const auto& on_round = control_.options().on_round) on_round(*result.last_round);
        if (stops_early(job_, folder_.best(), round, report_, control_)) break;
      }
    });
  } catch (const std::exception& error) {
    if (is_overflow(error)) folder_.note_overflow();
    throw;
  }
}

}  // namespace weft::job
