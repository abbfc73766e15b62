#pragma once

// Chooses a run's best round, and decides when the run stops early.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <weft/job.hpp>

namespace weft::job {

/// The keys `best_metric` and `early_stopping` of a job's [evaluate].
struct BestRoundRule {
  std::string metric = "loss";
  /// The run stops after this many evaluated rounds in a row without an improvement. 0 means never.
  std::int64_t stop_after = 0;
  double min_delta = 0;  ///< A smaller gain is no improvement, though it makes a new best round.
};

/// Follows the rounds' evaluations: those on the held-out rows, or else those on the test rows.
class BestRound {
 public:
  using Notes = std::map<std::string, std::string>;

  explicit BestRound(BestRoundRule rule = {}) : rule_(std::move(rule)) {}

  /// Continues from the notes of a checkpoint. Throws if its best round was chosen by another
  /// metric.
  void restore(const Notes& notes);
  void store(Notes& notes) const;

  /// Returns whether the round is the best so far. Where the rule's metric is not defined, as the
  /// AUC is not for rows of one class, the loss decides.
  bool update(std::int64_t round, const Evaluations& evaluations);

  /// Replaces the best round's scores by those of its model on other rows. If that changes them,
  /// early stopping counts anew. With no evaluations, there is no best round any more.
  void rescore(const Evaluations& evaluations);

  /// 0 if no round has been evaluated.
  std::int64_t round() const { return best_.round; }
  /// Whether the best round has a value of the rule's metric.
  bool has_metric() const { return rule_.metric == "loss" || best_.overall; }
  bool should_stop() const { return rule_.stop_after > 0 && stale_rounds_ >= rule_.stop_after; }
  /// Whether should_stop() may hold after the next update().
  bool may_stop_next() const {
    return rule_.stop_after > 0 && stale_rounds_ + 1 >= rule_.stop_after;
  }

 private:
  /// What later rounds are compared with. The maps are by site; the test rows have an empty name.
  struct Record {
    std::int64_t round = 0;
    std::map<std::string, double> losses;
    /// The rule's metric, unless that is the loss: at each site, and over all of them.
    std::map<std::string, double> values;
    std::optional<double> overall;

    void restore(const Notes& notes, const std::string& prefix);
    void store(Notes& notes, const std::string& prefix) const;
  };

  /// How much better `now` is than `before`, in the metric's unit.
  double gain(const Record& now, const Record& before,
              const std::map<std::string, Evaluation>& sites) const;

  BestRoundRule rule_;
  Record best_;
  Record improved_;  ///< The last round that gained more than `min_delta`.
  std::int64_t stale_rounds_ = 0;
};

}  // namespace weft::job
