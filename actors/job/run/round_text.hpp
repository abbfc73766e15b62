#pragma once

// The line that `weft train` prints for each round, and that a submitted job's log has.

#include <weft/evaluation.hpp>
#include <weft/job.hpp>

#include "actors/job/common/text.hpp"

namespace weft::job {

inline std::string round_label(std::int64_t round, std::int64_t rounds) {
  return fmt::format("round {:{}}/{}", round, std::to_string(rounds).size(), rounds);
}

/// An approximate value gets a ~.
inline std::string metrics_text(std::string_view prefix, const Evaluation& evaluation) {
  const std::vector<Estimate> all = estimates(evaluation);
  std::string text;
  for (const auto& [name, value] : named_metrics(evaluation)) {
    const std::optional<Estimate> estimate = find_estimate(all, name);
    const bool is_approximate = estimate && estimate->approximate;
    text += fmt::format("  {}{} {}{:.4f}", prefix, name, is_approximate ? "~" : "", value);
  }
  constexpr std::size_t most_classes_shown = 20;
  if (const std::vector<double> dice = evaluation.class_dice();
      !dice.empty() && dice.size() <= most_classes_shown) {
    text += fmt::format("  {}class_dice {:.4f}", prefix, fmt::join(dice, " "));
  }
  return text;
}

inline std::string round_line(const RoundResult& round, const Evaluations& evaluations,
                              const Job& job, std::int64_t rounds) {
  std::string line = round_label(round.round, rounds);
  if (round.train_loss) line += fmt::format("  train_loss {:.4f}", *round.train_loss);
  if (round.epsilon) line += fmt::format("  epsilon {:.3f}", *round.epsilon);
  if (evaluations.test) line += metrics_text("test_", *evaluations.test);
  if (evaluations.holdout) line += metrics_text("holdout_", evaluations.holdout->all);
  line += fmt::format("  {}  {:.1f} s",
                      counted(std::ssize(round.sites), job.is_parallel() ? "node" : "site"),
                      round.seconds);
  return line;
}

}  // namespace weft::job
