#include "actors/job/report/results.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "actors/job/folder/run_files.hpp"
#include "actors/job/folder/run_inputs.hpp"
#include "runtime/evaluation/ranking.hpp"

namespace weft::job {
namespace {

using Records = std::map<std::string, EvaluationRecord>;

Records read_site_baselines(const RunInputs& run, const std::filesystem::path& folder) {
  Records records;
  if (!std::filesystem::is_directory(folder)) return records;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (!entry.is_directory()) continue;
    if (auto record = read_baseline(run, entry.path())) {
      records.emplace(entry.path().filename(), std::move(*record));
    }
  }
  return records;
}

/// A baseline that was scored on other rows, as after a site's data changed, is not comparable.
std::optional<Evaluation> if_comparable(const std::optional<Evaluation>& baseline,
                                        const Evaluation& model) {
  return baseline && baseline->rows == model.rows ? baseline : std::nullopt;
}

std::optional<Evaluation> at_site(const Evaluations& evaluations, const std::string& site) {
  if (!evaluations.holdout || !evaluations.holdout->sites.contains(site)) return {};
  return evaluations.holdout->sites.at(site);
}

void add_sites(const SiteEvaluations& held, const Records& alone, const Evaluations& pooled,
               Results& results) {
  std::map<std::string, Evaluation> each_alone;
  for (const auto& [name, evaluation] : held.sites) {
    Cohort site{.name = name,
                .model = evaluation,
                .pooled = if_comparable(at_site(pooled, name), evaluation)};
    if (const auto own = alone.find(name); own != alone.end()) {
      site.alone = if_comparable(at_site(own->second.evaluations, name), evaluation);
    }
    if (site.alone) each_alone.emplace(name, *site.alone);
    results.sites.push_back(std::move(site));
  }
  results.all = {"All sites", held.all};
  if (!each_alone.empty()) results.all.alone = if_comparable(combine(each_alone), held.all);
  if (pooled.holdout) results.all.pooled = if_comparable(pooled.holdout->all, held.all);
}

}  // namespace

std::optional<Results> Results::load(const std::filesystem::path& folder) {
  const std::optional<EvaluationRecord> record = read_evaluation(folder);
  if (!record) return {};
  const auto& [test, holdout] = record->evaluations;
  if (!test && !holdout) return {};
  const RunInputs run =
      std::filesystem::exists(folder / "baselines") ? read_inputs(folder) : RunInputs();
  const Records alone = read_site_baselines(run, folder / "baselines" / "sites");
  const Evaluations pooled =
      read_baseline(run, folder / "baselines" / "pooled").value_or(EvaluationRecord()).evaluations;

  Results results{.record = *record,
                  .is_of_training = std::filesystem::exists(folder / metrics_name) ||
                                    std::filesystem::exists(folder / "folds")};
  if (holdout) add_sites(*holdout, alone, pooled, results);
  if (!test) return results;
  const Cohort on_test{
      .name = "Test rows", .model = *test, .pooled = if_comparable(pooled.test, *test)};
  if (holdout) {
    results.test = on_test;
    return results;
  }
  results.all = on_test;
  for (const auto& [name, own] : alone) {
    results.sites.push_back({name, *test, if_comparable(own.evaluations.test, *test)});
  }
  return results;
}

bool Results::has_baselines() const {
  return all.pooled ||
         std::ranges::any_of(sites, [](const Cohort& site) { return site.alone.has_value(); });
}

std::vector<std::pair<std::string, const Evaluation*>> models_of(const Cohort& cohort) {
  std::vector<std::pair<std::string, const Evaluation*>> models{{"Federated", &cohort.model}};
  if (cohort.alone) models.emplace_back("Alone", &*cohort.alone);
  if (cohort.pooled) models.emplace_back("Pooled", &*cohort.pooled);
  return models;
}

std::vector<const Cohort*> worst_first(const std::vector<Cohort>& sites,
                                       const std::string& metric) {
  const double sign = better_when(metric) == Better::higher ? 1 : -1;
  std::multimap<double, const Cohort*> ranked;
  for (const Cohort& site : sites) {
    const std::optional<Estimate> estimate = estimate_of(site.model, metric);
    ranked.emplace(estimate ? sign * estimate->value : HUGE_VAL, &site);
  }
  const auto in_order = std::views::values(ranked);
  return {in_order.begin(), in_order.end()};
}

std::vector<const Cohort*> shown_sites(const Results& results) {
  constexpr std::size_t most = 50;
  std::vector<const Cohort*> sites = worst_first(results.sites, main_metrics(results.all.model)[0]);
  sites.resize(std::min(sites.size(), most));
  std::ranges::sort(sites, {}, &Cohort::name);
  return sites;
}

std::vector<std::string> main_metrics(const Evaluation& evaluation) {
  const std::vector<Estimate> all = estimates(evaluation);
  switch (evaluation.task) {
    case Task::classes:
    case Task::binary:
      if (evaluation.classes <= 2 &&
          (find_estimate(all, "auc") || find_estimate(all, "mean_site_auc")))
        return {"auc", "accuracy"};
      if (evaluation.accuracy) return {"accuracy"};
      break;
    case Task::regression:
      // Several labels have different units, and only the loss is on one scale.
      if (evaluation.rmse && !has_several_labels(evaluation)) return {"rmse", "mae"};
      break;
    case Task::segmentation: return {"dice"};
    case Task::survival: return {"concordance"};
    case Task::other: break;
  }
  return {"loss"};
}

std::optional<Estimate> estimate_of(const std::optional<Evaluation>& evaluation,
                                    const std::string& metric) {
  if (!evaluation) return {};
  const std::vector<Estimate> all = estimates(*evaluation);
  std::optional<Estimate> found = find_estimate(all, metric);
  if (!found && metric == "concordance") found = find_estimate(all, "within_site_concordance");
  return found && std::isfinite(found->value) ? found : std::nullopt;
}

std::string covered_rows(const Evaluation& evaluation, std::string_view metric) {
  const bool has_bins =
      metric == "auc" && evaluation.scores.size() == 1 && evaluation.labels == evaluation.rows;
  const std::int64_t rows = has_bins ? detail::binned_labels(evaluation.scores[0]) : 0;
  return rows > 0 && rows < evaluation.rows ? fmt::format("{} of {}", rows, evaluation.rows)
                                            : std::to_string(evaluation.rows);
}

bool gives_one_class(const Evaluation& evaluation) {
  if (evaluation.scores.size() != 1) return false;
  const Evaluation::Scores& scores = evaluation.scores[0];
  if (const std::vector<std::int64_t>& counts = scores.outcomes; counts.size() == 4) {
    return (counts[0] + counts[2] == 0) != (counts[1] + counts[3] == 0);
  }
  std::set<bool> classes_given;
  for (const auto* bins : {&scores.negatives, &scores.positives}) {
    for (const Evaluation::Bin& bin : *bins) classes_given.insert(bin.mean > 0);
  }
  return classes_given.size() == 1;
}

std::optional<Difference> difference(const Cohort& cohort, const std::string& metric) {
  const std::optional<Estimate> model = estimate_of(cohort.model, metric);
  const std::optional<Estimate> alone = estimate_of(cohort.alone, metric);
  if (!model || !alone) return {};
  const double gap = model->value - alone->value;
  Difference result{{metric, gap, {}, model->approximate || alone->approximate}};
  if (!model->interval || !alone->interval) return result;
  const double low =
      gap - std::hypot(model->value - model->interval->low, alone->interval->high - alone->value);
  const double high =
      gap + std::hypot(model->interval->high - model->value, alone->value - alone->interval->low);
  result.estimate.interval = {low, high};
  if (low > 0 || high < 0) {
    const bool is_better = (gap > 0) == (better_when(metric) == Better::higher);
    result.verdict = is_better ? Difference::Verdict::better : Difference::Verdict::worse;
  }
  return result;
}

std::string value_text(double value, std::optional<double> beside) {
  const double size = std::abs(beside.value_or(value));
  const bool has_usual_size = size < 10 && (size >= 0.0005 || size == 0);
  return has_usual_size ? fmt::format("{:.3f}", value) : fmt::format("{:.4g}", value);
}

std::string interval_text(const Estimate& estimate) {
  if (!estimate.interval) return "";
  return value_text(estimate.interval->low, estimate.value) + " to " +
         value_text(estimate.interval->high, estimate.value);
}

std::string estimate_text(const std::optional<Estimate>& estimate) {
  if (!estimate) return "";
  const std::string value = (estimate->approximate ? "~" : "") + value_text(estimate->value);
  return estimate->interval ? fmt::format("{} ({})", value, interval_text(*estimate)) : value;
}

}  // namespace weft::job
