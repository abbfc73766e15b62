#include "actors/job/folder/best_round.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <weft/evaluation.hpp>

#include "actors/job/common/text.hpp"

namespace weft::job {
namespace {

constexpr const char* metric_note = "best_metric";
constexpr const char* stale_note = "rounds_without_improvement";

template <class Number>
void read_number(std::string_view text, Number& number) {
  std::from_chars(text.data(), text.data() + text.size(), number);
}

std::optional<double> finite_value(const Evaluation& evaluation, std::string_view metric) {
  const std::vector<Estimate> all = estimates(evaluation);
  std::optional<Estimate> estimate = find_estimate(all, metric);
  // These have one name at a site, and another over several.
  if (!estimate && metric == "mean_site_auc") estimate = find_estimate(all, "auc");
  for (const char* name : {"concordance", "within_site_concordance"}) {
    if (!estimate && metric.ends_with("concordance")) estimate = find_estimate(all, name);
  }
  return estimate && std::isfinite(estimate->value) ? std::optional(estimate->value) : std::nullopt;
}

/// The weighted mean of `now` minus `before`, over the sites that have both. 0 if none has.
double mean_rise(const std::map<std::string, double>& now,
                 const std::map<std::string, double>& before,
                 const std::map<std::string, Evaluation>& sites) {
  double sum = 0;
  double weight = 0;
  for (const auto& [site, value] : now) {
    if (!before.contains(site)) continue;
    sum += (value - before.at(site)) * sites.at(site).loss_weight;
    weight += sites.at(site).loss_weight;
  }
  return weight > 0 ? sum / weight : 0;
}

}  // namespace

void BestRound::Record::restore(const Notes& notes, const std::string& prefix) {
  for (const auto& [name, text] : notes) {
    if (!name.starts_with(prefix)) continue;
    const std::string rest = name.substr(prefix.size());
    const std::string site = rest.substr(rest.find('/') + 1);
    if (rest == "round") read_number(text, round);
    if (rest == "overall") read_number(text, overall.emplace());
    if (rest.starts_with("loss/")) read_number(text, losses[site]);
    if (rest.starts_with("value/")) read_number(text, values[site]);
  }
}

void BestRound::Record::store(Notes& notes, const std::string& prefix) const {
  const auto note = [&](const std::string& name, auto number) {
    notes[prefix + name] = fmt::format("{}", number);
  };
  note("round", round);
  if (overall) note("overall", *overall);
  for (const auto& [site, loss] : losses) note("loss/" + site, loss);
  for (const auto& [site, value] : values) note("value/" + site, value);
}

void BestRound::restore(const Notes& notes) {
  best_.restore(notes, "best_");
  improved_.restore(notes, "improved_");
  if (improved_.round == 0) improved_ = best_;
  if (notes.contains(stale_note)) read_number(notes.at(stale_note), stale_rounds_);
  const std::string metric = notes.contains(metric_note) ? notes.at(metric_note) : "loss";
  if (best_.round == 0 || metric == rule_.metric) return;
  throw Error(fmt::format(
      "cannot resume: the run's best round was chosen by {}, and this job's best_metric is {}",
      quote(metric), quote(rule_.metric)));
}

void BestRound::store(Notes& notes) const {
  best_.store(notes, "best_");
  if (improved_.round != best_.round) improved_.store(notes, "improved_");
  notes[stale_note] = std::to_string(stale_rounds_);
  notes[metric_note] = rule_.metric;
}

// Two rounds are compared only on the sites that evaluated both. Otherwise a round could win
// because a site with hard rows was absent.
double BestRound::gain(const Record& now, const Record& before,
                       const std::map<std::string, Evaluation>& sites) const {
  if (!now.overall && !before.overall) return -mean_rise(now.losses, before.losses, sites);
  // A round that lacks the metric, as it lacks a precision if it predicts no positive, is worse.
  if (!now.overall || !before.overall) return now.overall ? HUGE_VAL : -HUGE_VAL;
  const bool has_same_sites =
      std::ranges::equal(std::views::keys(now.losses), std::views::keys(before.losses));
  const double rise =
      has_same_sites ? *now.overall - *before.overall : mean_rise(now.values, before.values, sites);
  return better_when(rule_.metric) == Better::higher ? rise : -rise;
}

void BestRound::rescore(const Evaluations& evaluations) {
  BestRound fresh(rule_);
  fresh.update(best_.round, evaluations);
  if (fresh.best_.losses != best_.losses) *this = std::move(fresh);
}

bool BestRound::update(std::int64_t round, const Evaluations& evaluations) {
  const auto& [test, holdout] = evaluations;
  if (!test && !holdout) return false;
  std::map<std::string, Evaluation> test_rows;
  if (!holdout) test_rows[""] = *test;
  const std::map<std::string, Evaluation>& sites = holdout ? holdout->sites : test_rows;
  const bool by_loss = rule_.metric == "loss";
  Record now{.round = round};
  bool is_finite = true;
  for (const auto& [site, evaluation] : sites) {
    if (evaluation.loss_weight == 0) continue;
    is_finite = is_finite && std::isfinite(evaluation.loss);
    now.losses[site] = evaluation.loss;
    if (by_loss) continue;
    if (const auto value = finite_value(evaluation, rule_.metric)) now.values[site] = *value;
  }
  if (now.losses.empty()) return false;
  if (!by_loss) now.overall = finite_value(holdout ? holdout->all : *test, rule_.metric);

  ++stale_rounds_;
  if (!is_finite) return false;
  if (improved_.round == 0 || gain(now, improved_, sites) > rule_.min_delta) {
    improved_ = now;
    stale_rounds_ = 0;
  }
  if (best_.round > 0 && gain(now, best_, sites) <= 0) return false;
  best_ = std::move(now);
  return true;
}

}  // namespace weft::job
