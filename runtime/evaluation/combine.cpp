// Adds up the evaluations of sites, or of folds.

#include "runtime/evaluation/combine.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/evaluation/ranking.hpp"

namespace weft {
namespace {

using Parts = std::vector<const Evaluation*>;

/// A weighted mean that ignores values of weight 0, even if they are NaN.
class Mean {
 public:
  void add(double value, double weight) {
    if (weight == 0) return;
    total_ += value * weight;
    weight_ += weight;
  }
  std::optional<double> result() const {
    return weight_ > 0 ? std::optional(total_ / weight_) : std::nullopt;
  }

 private:
  double total_ = 0;
  double weight_ = 0;
};

void add_to(std::int64_t& sum, std::int64_t part) {
  sum += part;
}

void add_to(Evaluation::Overlap& sum, const Evaluation::Overlap& part) {
  sum.both += part.both;
  sum.total += part.total;
}

void add_to(Evaluation::Ratio& sum, const Evaluation::Ratio& part) {
  sum.units += part.units;
  sum.value += part.value;
  sum.weight += part.weight;
  sum.value_squares += part.value_squares;
  sum.products += part.products;
  sum.weight_squares += part.weight_squares;
}

void add_to(Evaluation::Errors& sum, const Evaluation::Errors& part) {
  add_to(sum.squared, part.squared);
  add_to(sum.absolute, part.absolute);
}

template <class Entry>
void add_to(std::vector<Entry>& sum, const std::vector<Entry>& part) {
  sum.resize(std::max(sum.size(), part.size()));
  for (std::size_t i = 0; i < part.size(); ++i) add_to(sum[i], part[i]);
}

/// Adds up one label's scores. `of` gives a part's, or null if the part has none.
template <class Of>
Evaluation::Scores summed_scores(const Parts& parts, const Of& of) {
  Evaluation::Scores sum{.independent = true};
  bool has_outcomes = true;
  for (const Evaluation* part : parts) {
    const Evaluation::Scores* own = of(*part);
    if (own == nullptr || own->labels == 0) {
      has_outcomes = has_outcomes && (own != nullptr || part->labels == 0);
      continue;
    }
    sum.labels += own->labels;
    sum.negatives.insert(sum.negatives.end(), own->negatives.begin(), own->negatives.end());
    sum.positives.insert(sum.positives.end(), own->positives.begin(), own->positives.end());
    add_to(sum.outcomes, own->outcomes);
    has_outcomes = has_outcomes && !own->outcomes.empty();
    sum.independent = sum.independent && own->independent;
  }
  if (!has_outcomes) sum.outcomes.clear();
  return sum;
}

/// Sets the scores, and the AUCs that their bins give.
void pool_scores(const Parts& parts, Evaluation& all) {
  all.confidence = summed_scores(parts, [](const Evaluation& part) { return &part.confidence; });
  std::size_t width = 0;
  for (const Evaluation* part : parts) {
    if (part->scores.empty()) continue;
    if (width != 0 && width != part->scores.size()) return;
    width = part->scores.size();
  }
  std::vector<double> aucs;
  for (std::size_t label = 0; label < width; ++label) {
    all.scores.push_back(summed_scores(parts, [&](const Evaluation& part) {
      return part.scores.empty() ? nullptr : &part.scores[label];
    }));
    if (all.classes > 2) continue;
    const auto ranking = detail::ranking_of(detail::steps_of(all.scores.back()));
    aucs.push_back(ranking ? ranking->auc : NAN);
  }
  detail::summarize_aucs(std::move(aucs), all.auc, all.label_aucs);
}

/// For each label, the mean of the sites' own AUCs, weighted by rows.
std::vector<double> mean_site_aucs(const Parts& parts) {
  std::vector<Mean> means;
  for (const Evaluation* part : parts) {
    const bool is_site = part->sites == 1;
    std::vector<double> own = is_site ? part->label_aucs : part->mean_site_label_aucs;
    if (own.empty()) own = {(is_site ? part->auc : part->mean_site_auc).value_or(NAN)};
    means.resize(std::max(means.size(), own.size()));
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (!std::isnan(own[i])) means[i].add(own[i], static_cast<double>(part->rows));
    }
  }
  std::vector<double> aucs;
  aucs.reserve(means.size());
  for (const Mean& mean : means) aucs.push_back(mean.result().value_or(NAN));
  return aucs;
}

Evaluation combine_parts(const Parts& parts, std::int64_t sites) {
  if (parts.empty()) return {.loss = NAN, .sites = 0};
  if (parts.size() == 1) return *parts[0];
  const auto mean = [&](std::optional<double> Evaluation::* metric, double power = 1) {
    Mean powers;
    for (const Evaluation* part : parts) {
      const std::optional<double>& own = part->*metric;
      if (own) powers.add(std::pow(*own, power), static_cast<double>(part->labels));
    }
    const std::optional<double> result = powers.result();
    return result ? std::optional(std::pow(*result, 1 / power)) : std::nullopt;
  };
  Evaluation all{.accuracy = mean(&Evaluation::accuracy),
                 .rmse = mean(&Evaluation::rmse, 2),
                 .mae = mean(&Evaluation::mae),
                 .task = parts[0]->task,
                 .classes = parts[0]->classes,
                 .sites = sites,
                 .on_test_split = true,
                 .independent = true};
  Mean loss;
  bool has_confusion = true;
  for (const Evaluation* part : parts) {
    loss.add(part->loss, part->loss_weight);
    all.loss_weight += part->loss_weight;
    all.rows += part->rows;
    all.labels += part->labels;
    all.on_test_split = all.on_test_split && part->on_test_split;
    all.independent = all.independent && (part->independent || part->labels == 0);
    has_confusion = has_confusion && part->confusion.size() == parts[0]->confusion.size();
    if (has_confusion) add_to(all.confusion, part->confusion);
    add_to(all.overlaps, part->overlaps);
    add_to(all.correct, part->correct);
    add_to(all.brier, part->brier);
    add_to(all.errors, part->errors);
    add_to(all.label_errors, part->label_errors);
    add_to(all.class_overlaps, part->class_overlaps);
    add_to(all.concordance, part->concordance);
  }
  if (!has_confusion) all.confusion.clear();
  all.loss = loss.result().value_or(NAN);
  pool_scores(parts, all);
  if (sites > 1) {
    detail::summarize_aucs(mean_site_aucs(parts), all.mean_site_auc, all.mean_site_label_aucs);
  }
  return all;
}

void scale_ratio(Evaluation::Ratio& ratio, double scale) {
  ratio.value *= scale;
  ratio.products *= scale;
  ratio.value_squares *= scale * scale;
}

void scale_sums(Evaluation::Errors& errors, double scale) {
  scale_ratio(errors.squared, scale * scale);
  scale_ratio(errors.absolute, scale);
}

}  // namespace

void detail::summarize_aucs(std::vector<double> aucs, std::optional<double>& mean,
                            std::vector<double>& each) {
  Mean known;
  for (const double auc : aucs) known.add(auc, std::isnan(auc) ? 0 : 1);
  mean = known.result();
  if (aucs.size() > 1) each = std::move(aucs);
}

Evaluation combine(const std::map<std::string, Evaluation>& sites) {
  Parts parts;
  std::int64_t count = 0;
  for (const auto& [name, site] : sites) {
    parts.push_back(&site);
    count += site.sites;
  }
  return combine_parts(parts, count);
}

Evaluation combine_folds(const std::vector<Evaluation>& folds) {
  Parts parts;
  std::int64_t sites = 0;
  for (const Evaluation& fold : folds) {
    parts.push_back(&fold);
    sites = std::max(sites, fold.sites);
  }
  return combine_parts(parts, sites);
}

void scale_errors(Evaluation& evaluation, const std::vector<double>& scales) {
  if (!evaluation.rmse || !evaluation.mae || scales.empty()) return;
  std::vector<Evaluation::Errors>& labels = evaluation.label_errors;
  if (std::ranges::adjacent_find(scales, std::not_equal_to()) == scales.end()) {
    *evaluation.rmse *= scales[0];
    *evaluation.mae *= scales[0];
    scale_sums(evaluation.errors, scales[0]);
    for (Evaluation::Errors& errors : labels) scale_sums(errors, scales[0]);
    return;
  }
  Evaluation::Errors sum;
  for (std::size_t i = 0; i < labels.size() && labels.size() == scales.size(); ++i) {
    scale_sums(labels[i], scales[i]);
    add_to(sum, labels[i]);
  }
  // The sums over each row's labels were of the old scales, so these two lose their intervals.
  evaluation.errors = {};
  evaluation.rmse = std::sqrt(sum.squared.value / sum.squared.weight);
  evaluation.mae = sum.absolute.value / sum.absolute.weight;
}

std::vector<double> Evaluation::class_dice() const {
  std::vector<double> each;
  each.reserve(overlaps.size());
  for (const auto& [both, total] : overlaps) {
    each.push_back(total == 0 ? NAN : 2 * static_cast<double>(both) / static_cast<double>(total));
  }
  return each;
}

std::optional<double> Evaluation::dice() const {
  const std::vector<double> each = class_dice();
  Mean known;
  for (std::size_t i = 1; i < each.size(); ++i) known.add(each[i], std::isnan(each[i]) ? 0 : 1);
  return known.result();
}

}  // namespace weft
