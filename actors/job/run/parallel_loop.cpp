#include "actors/job/run/parallel_loop.hpp"

#include <fmt/format.h>

#include <cmath>

#include "actors/coordinator/round_metrics.hpp"
#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/balanced_weights.hpp"
#include "actors/job/report/report_writer.hpp"
#include "actors/job/run/announce.hpp"
#include "actors/job/run/evaluations.hpp"
#include "actors/job/run/parallel_checkpoints.hpp"
#include "actors/job/run/parallel_nodes.hpp"
#include "actors/job/run/parallel_rows.hpp"
#include "actors/job/run/resume.hpp"
#include "actors/parallel/parallel_plan.hpp"
#include "monitoring/instruments.hpp"

namespace weft::job {
namespace {

using Clock = std::chrono::steady_clock;

/// A run gives up after this many losses in a row without a step that it had not made before.
constexpr int most_losses_without_progress = 10;

class ParallelLoop {
 public:
  ParallelLoop(const JobConfig& job, const ParallelRows& rows, ParallelCheckpoints& checkpoints,
               RunFolder& folder, const RunControl& control)
      : job_(job),
        rows_(rows),
        checkpoints_(checkpoints),
        folder_(folder),
        control_(control),
        nodes_(job, control),
        report_(control.options().out, job, control),
        interval_(job.parallel.value().checkpoint_interval) {}

  void run(std::int64_t first, RunResult& result) {
    report_.record_outcome([&] {
      with_recovery([&] { announce(first); });
      for (std::int64_t round = first; round <= job_.rounds(); ++round) {
        round_start_ = Clock::now();
        with_recovery([&] { result.last_round = run_round(round); });
        result.rounds = round;
        if (const auto& on_round = control_.options().on_round) on_round(*result.last_round);
        if (stops_early(job_, folder_.best(), round, report_, control_)) break;
      }
    });
  }

 private:
  /// Calls `work` with the stages installed, and again after each loss of a node.
  void with_recovery(const std::function<void()>& work) {
    for (;;) {
      try {
        if (!is_installed_) install();
        return work();
      } catch (const NodeLostError& error) {
        is_installed_ = false;
        control_.throw_if_stopped();
        note_loss(error);
      } catch (const Error&) {
        control_.throw_if_stopped();  // A wait that was called off ends with an Error.
        throw;
      }
    }
  }

  void install() {
    const std::vector<Node> nodes = nodes_.gather();
    if (trainer_) {
      trainer_->recover(nodes);
      control_.info(fmt::format("going on from step {}", trainer_->steps()));
    } else {
      ParallelOptions options = job_.parallel.value().options;
      options.resume = checkpoints_.resumed_parts();
      options.trace = control_.options().trace;
      options.logs_warnings = false;
      trainer_.emplace(nodes, job_.training, options);
    }
    names_.clear();
    for (const Node& node : nodes) names_.push_back(node.name());
    std::ranges::sort(names_);
    is_installed_ = true;
    installed_at_ = saved_at_ = Clock::now();
  }

  void note_loss(const NodeLostError& error) {
    const std::string cause = error.what();
    lost_.push_back({error.report().missing.at(0).op_node, cause});
    if (++losses_ == most_losses_without_progress) {
      throw Error(
          fmt::format("{}; that makes {} losses without progress, so the run ends. A node "
                      "that keeps dying may be short of memory",
                      cause, losses_));
    }
    series(monitoring::Metric::recoveries).add(1);
    control_.warn(cause + "; the run goes back to its last checkpoint");
    // Where nodes die often, checkpoints come more often, while they take at most a tenth of the
    // time.
    interval_ = std::min(interval_, std::max(10 * save_time_, (Clock::now() - installed_at_) / 4));
    has_lost_nodes_ = true;
  }

  void announce(std::int64_t first) {
    actors::record_job(trainer_->report(), first - 1);
    report_.set_gradients(trainer_->report());
    series(monitoring::Metric::recoveries);
    if (const auto& on_start = control_.options().on_start) on_start();
    announce_training(job_, job_.training.model, std::ssize(names_), control_);
    announce_stages(trainer_->stages(), job_.training.model, control_);
    if (checkpoints_.resumed_parts()) {
      control_.info(fmt::format("resuming in round {}, after step {}", first, trainer_->steps()));
    }
  }

  void after_step(std::int64_t round, const ParallelStep& step, std::int64_t done,
                  std::int64_t total) {
    if (!std::isfinite(step.loss)) {
      throw Error(
          fmt::format("the loss is not finite at step {} of round {}; check the data, or "
                      "try a lower learning rate",
                      done, round));
    }
    if (trainer_->steps() > furthest_step_) {
      furthest_step_ = trainer_->steps();
      losses_ = 0;
    }
    const Clock::time_point now = Clock::now();
    const bool is_stopped = control_.options().stop.stop_requested();
    if (is_stopped || done == total || now - saved_at_ >= interval_) {
      checkpoints_.save_latest(*trainer_, round - 1);
      saved_at_ = Clock::now();
      save_time_ = saved_at_ - now;
      if (has_lost_nodes_) {
        interval_ = std::min<Clock::duration>(job_.parallel.value().checkpoint_interval,
                                              std::max(10 * save_time_, interval_ * 5 / 4));
      }
    }
    if (is_stopped) {
      control_.info(fmt::format("saved a checkpoint at step {} of round {}", done, round));
      throw Stopped{};
    }
    if (now < shown_at_ + poll_interval) return;
    shown_at_ = now;
    nodes_.supervise();
    const double fraction = static_cast<double>(done) / static_cast<double>(total);
    series(monitoring::Metric::round_progress).set(fraction);
    if (const auto& on_progress = control_.options().on_progress) {
      on_progress({round, fraction, round_seconds()});
    }
  }

  double round_seconds() const { return actors::seconds(Clock::now() - round_start_); }

  Evaluation evaluate(const RowSource& rows) {
    const auto take = [&](const auto& numbers, auto key) {
      control_.throw_if_stopped();
      return rows.take(numbers, key);
    };
    return trainer_->evaluate({rows.size(), take, rows.shapes()}, job_.task);
  }

  RoundReport run_round(std::int64_t round) {
    control_.throw_if_stopped();
    const Update update =
        trainer_->train(rows_.training, {job_.seed, round},
                        [&](const ParallelStep& step, std::int64_t done, std::int64_t total) {
                          after_step(round, step, done, total);
                        });
    RoundReport done{{.round = round, .sites = names_, .samples = update.samples}};
    if (update.loss_weight > 0) done.result.train_loss = update.loss;
    done.result.seconds = round_seconds();

    Evaluations& evaluations = done.evaluations;
    if (rows_.held) {
      const Evaluation held = evaluate(*rows_.held);
      evaluations.holdout = SiteEvaluations{.all = held, .sites = {{"holdout", held}}};
    }
    if (rows_.test) evaluations.test = evaluate(*rows_.test);
    restore_unit(evaluations, job_);

    const Plan model = with_info(trainer_->saved_model(), {job_.preparation});
    done.result.weights = model.weights();
    done.result.dropped = std::exchange(lost_, {});
    folder_.save(model, done.result, evaluations, checkpoints_.of_round(round));
    checkpoints_.remove_unused();
    report_.round_saved(round, evaluations);
    actors::record_round(done.result, {});
    record_evaluations(evaluations);
    return done;
  }

  const JobConfig& job_;
  const ParallelRows& rows_;
  ParallelCheckpoints& checkpoints_;
  RunFolder& folder_;
  const RunControl& control_;
  ParallelNodes nodes_;
  ReportWriter report_;
  std::optional<ParallelTrainer> trainer_;
  std::vector<std::string> names_;
  std::vector<RoundResult::Dropout> lost_;  ///< The nodes that were lost in this round.
  monitoring::GaugeContribution running_{series(monitoring::Metric::federations), 1};
  bool is_installed_ = false;
  bool has_lost_nodes_ = false;
  int losses_ = 0;
  std::int64_t furthest_step_ = 0;
  Clock::duration interval_;  ///< Between checkpoints.
  Clock::duration save_time_{};
  Clock::time_point installed_at_ = Clock::now();
  Clock::time_point saved_at_;
  Clock::time_point shown_at_;
  Clock::time_point round_start_;
};

}  // namespace

void train_parallel_job(JobConfig job, std::optional<Checkpoint> resume, RunFolder& folder,
                        const RunControl& control, RunResult& result) {
  const RunOptions& options = control.options();
  job = with_balanced_weights(std::move(job), resume);
  if (resume) job = resumed_job(job, *resume, options.out);
  const ParallelRows rows = load_parallel_rows(job, control);
  const Setting top = job.source.value();
  if (job.preparation && !resume) check_positive(top["train"], *job.preparation);
  announce_preparation(job, control);
  // Before any node is started, or waited for.
  in_context(top.label(), [&] { job.training.check(); });
  const std::vector<std::string> warnings = in_context(top["parallel"].label(), [&] {
    return actors::ParallelPlan(job.training, job.parallel.value().options).warnings();
  });
  for (const std::string& warning : warnings) control.warn(warning);
  ParallelCheckpoints checkpoints(job, rows, resume, control);

  const auto apart = top["model"].find("store_frozen_once");
  const std::string no_adapter = folder.prepare_for(
      with_info(job.training.model, {job.preparation}), apart && apart->boolean());
  if (!no_adapter.empty()) control.warn("the run will have no adapter/: " + no_adapter);
  ParallelLoop(job, rows, checkpoints, folder, control).run(resume ? resume->round + 1 : 1, result);
}

}  // namespace weft::job
