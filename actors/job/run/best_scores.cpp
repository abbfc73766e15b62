#include "actors/job/run/best_scores.hpp"

#include <fmt/format.h>

#include <cmath>

#include "actors/job/folder/run_files.hpp"
#include "actors/job/run/evaluations.hpp"
#include "actors/job/run/same_settings.hpp"

namespace weft::job {
namespace {

Evaluations best_scores(const RunControl& control) {
  return read_evaluation(control.options().out).value_or(EvaluationRecord()).evaluations;
}

/// Allows for the rounding of another machine.
bool is_same_score(const std::optional<Evaluation>& one, const std::optional<Evaluation>& other) {
  if (!one || !other) return !one && !other;
  return one->rows == other->rows &&
         std::abs(one->loss - other->loss) <= 1e-6 * std::max(1.0, std::abs(one->loss));
}

void warn_of_lost_best(const RunControl& control, std::string_view cause) {
  control.warn(fmt::format(
      "the evaluated rows have changed, and the best model cannot be scored again: {}. The best "
      "round is now chosen from this round on",
      cause));
}

class FederatedRescorer {
 public:
  FederatedRescorer(const JobConfig& job, const std::optional<RowSource>& test_rows,
                    Participants& participants, const RunControl& control)
      : job_(job), test_rows_(test_rows), participants_(participants), control_(control) {}

  std::optional<Evaluations> operator()(const RoundResult& round, const Evaluations& now,
                                        std::int64_t best_round) {
    const bool is_resumed = std::exchange(is_first_, false) && best_round > 0;
    if (is_resumed) note_rows(best_scores(control_));
    const bool has_other_rows = note_rows(now);
    const bool asks_sites =
        job_.holdout.holds_rows() && (has_other_rows || !round.changed_data.empty());
    if (best_round == 0 || (!is_resumed && !asks_sites)) return {};
    if (!std::filesystem::exists(control_.options().out / best_plan_name)) return {};

    Evaluations scores = best_scores(control_);
    // An earlier Weft kept no evaluation.json.
    if (job_.holdout.holds_rows() && !scores.holdout && !asks_sites) return {};
    Evaluations again;
    try {
      if (test_rows_)
        again.test = evaluate(best_model(), job_.training.loss, *test_rows_, job_.task);
      if (asks_sites) again.holdout = evaluate_at_sites();
    } catch (const Error& error) {
      control_.throw_if_stopped();
      warn_of_lost_best(control_, error.what());
      return Evaluations();
    }
    restore_unit(again, job_);
    if (!asks_sites && is_same_score(again.test, scores.test)) return {};
    if (!asks_sites) again.holdout = std::move(scores.holdout);
    if (!again.test && !again.holdout) return {};
    control_.info(fmt::format("the best model so far, of round {}, has been scored on the new rows",
                              best_round));
    return again;
  }

 private:
  /// Returns whether a site has evaluated another number of rows than before. A site that is not
  /// sampled reports no change of its data.
  bool note_rows(const Evaluations& evaluations) {
    if (!evaluations.holdout) return false;
    bool has_changed = false;
    for (const auto& [site, evaluation] : evaluations.holdout->sites) {
      std::int64_t& rows = rows_.try_emplace(site, evaluation.rows).first->second;
      has_changed = std::exchange(rows, evaluation.rows) != evaluation.rows || has_changed;
    }
    return has_changed;
  }

  Plan best_model() const { return load_model(control_.options().out / best_plan_name); }

  /// A federation evaluates only its current model. So this starts a second one from the best
  /// weights, which has the job's fingerprint and trains no round.
  SiteEvaluations evaluate_at_sites() const {
    if (job_.has_personal()) throw Error("the sites no longer have its personal weights");
    TrainingConfig config = job_.training;
    config.model = config.model.with_weights(best_model().weights());
    const std::vector<Node> sites = participants_.nodes();
    FederationOptions options = job_.options();
    options.open = !job_.simulation;
    for (const Node& site : sites) options.among.push_back(site.name());
    options.start_quorum = 0;
    options.patience = std::min<std::chrono::milliseconds>(job_.patience, std::chrono::minutes(1));
    options.quorum_patience = std::chrono::milliseconds(0);
    options.stop = control_.options().stop;
    Federation federation(sites, config, options);
    std::future<SiteEvaluations> pending = federation.start_evaluation(job_.task);
    while (pending.wait_for(poll_interval) != std::future_status::ready) {
      control_.throw_if_stopped();
      participants_.relay_logs();
    }
    SiteEvaluations held = pending.get();
    if (held.sites.empty()) throw Error("no site has evaluated it");
    return held;
  }

  const JobConfig& job_;
  const std::optional<RowSource>& test_rows_;
  Participants& participants_;
  const RunControl& control_;
  std::map<std::string, std::int64_t> rows_;  ///< By site, how many it evaluated last.
  bool is_first_ = true;
};

}  // namespace

Rescorer federated_rescorer(const JobConfig& job, const std::optional<RowSource>& test_rows,
                            Participants& participants, const RunControl& control) {
  return FederatedRescorer(job, test_rows, participants, control);
}

Rescorer parallel_rescorer(const Digests& before, const Digests& now, const RunControl& control) {
  const auto has_changed = [&](bool of_test) {
    std::array files{before, now};
    for (Digests& own : files) {
      std::erase_if(
          own, [&](const auto& file) { return file.first.ends_with(test_file_suffix) != of_test; });
    }
    return !before.empty() && first_difference(files[0], files[1]).has_value();
  };
  return [&control, test = has_changed(true), held = has_changed(false)](
             const RoundResult& /*round*/, const Evaluations& /*now*/,
             std::int64_t best_round) mutable -> std::optional<Evaluations> {
    const bool drops_test = std::exchange(test, false);
    const bool drops_held = std::exchange(held, false);
    if (best_round == 0 || (!drops_test && !drops_held)) return {};
    Evaluations scores = best_scores(control);
    if (scores.holdout ? drops_held : drops_test) {
      warn_of_lost_best(control, "the nodes hold only the latest model");
      return Evaluations();
    }
    if (!drops_test) return {};
    scores.test.reset();
    return scores;
  };
}

}  // namespace weft::job
