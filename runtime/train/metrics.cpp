#include "runtime/train/metrics.hpp"

#include <algorithm>
#include <cmath>
#include <weft/ops.hpp>

namespace weft::detail {
namespace {

/// The chance that a positive row scores above a negative one. A tie counts half.
std::optional<double> area_under_curve(std::vector<std::pair<double, bool>> scores) {
  if (std::ranges::any_of(scores, [](const auto& row) { return std::isnan(row.first); })) return {};
  std::ranges::sort(scores);
  double negatives = 0;
  double positives = 0;
  double wins = 0;
  double tied = 0;  // The negatives of the current score, which sort before its positives.
  for (std::size_t i = 0; i < scores.size(); ++i) {
    if (i > 0 && scores[i].first != scores[i - 1].first) tied = 0;
    if (scores[i].second) {
      ++positives;
      wins += negatives - tied / 2;
    } else {
      ++negatives;
      ++tied;
    }
  }
  if (positives == 0 || negatives == 0) return {};
  return wins / (positives * negatives);
}

/// Adds up the sites' confusion matrices. Empty unless every site has one, all of the same size.
Confusion summed_confusion(const std::map<std::string, Evaluation>& sites) {
  const std::size_t classes = sites.empty() ? 0 : sites.begin()->second.confusion.size();
  Confusion sum(classes, std::vector<std::int64_t>(classes));
  for (const auto& [name, site] : sites) {
    if (site.confusion.size() != classes) return {};
    for (std::size_t label = 0; label < classes; ++label) {
      std::ranges::transform(sum[label], site.confusion[label], sum[label].begin(), std::plus());
    }
  }
  return sum;
}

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

/// Sets `mean` to the mean of the labels' AUCs that are not NaN. If there are several labels, sets
/// `each` to all the AUCs.
void summarize_aucs(std::vector<double> aucs, std::optional<double>& mean,
                    std::vector<double>& each) {
  Mean known;
  for (const double auc : aucs) known.add(auc, std::isnan(auc) ? 0 : 1);
  mean = known.result();
  if (aucs.size() > 1) each = std::move(aucs);
}

/// For each label, the mean of the sites' AUCs, weighted by rows.
std::vector<double> mean_site_aucs(const std::map<std::string, Evaluation>& sites) {
  std::vector<Mean> means;
  for (const auto& [name, site] : sites) {
    const std::vector<double> own =
        site.label_aucs.empty() ? std::vector{site.auc.value_or(NAN)} : site.label_aucs;
    means.resize(std::max(means.size(), own.size()));
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (!std::isnan(own[i])) means[i].add(own[i], static_cast<double>(site.rows));
    }
  }
  std::vector<double> aucs;
  aucs.reserve(means.size());
  for (const Mean& mean : means) aucs.push_back(mean.result().value_or(NAN));
  return aucs;
}

/// Returns the length and the stride of a binary task's label axis: the last axis of [batch,
/// labels] or [batch, time, labels], or the channels of an image.
std::pair<std::size_t, std::size_t> label_axis(const Shape& shape) {
  if (shape.rank() < 2) return {1, 1};
  const std::size_t axis = shape.rank() == 3 ? 2 : 1;
  std::int64_t stride = 1;
  for (std::size_t i = axis + 1; i < shape.rank(); ++i) stride *= std::int64_t{shape[i]};
  return {std::int64_t{shape[axis]}, stride};
}

}  // namespace

void MetricAccumulator::add(const Tensor& output, const Tensor& labels,
                            std::span<const std::int64_t> rows, const std::vector<bool>& counted) {
  if (task_ == Task::classes) return add_classes(output, labels, rows, counted);
  if (task_ == Task::segmentation) return overlaps_.add(output, labels, rows, counted);
  if (task_ == Task::other || output.numel() != labels.numel()) return;
  const std::vector<double> given = output.values<double>();
  const std::vector<double> wanted = labels.values<double>();
  const auto [width, stride] = label_axis(labels.shape());
  if (task_ == Task::binary) resize_counters(2, width);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!counted[i]) continue;
    ++count_;
    if (task_ == Task::binary) {
      const std::int64_t row = rows[i * rows.size() / wanted.size()];
      const bool positive = wanted[i] > 0.5;
      correct_ += (positive ? given[i] > 0 : given[i] <= 0) ? 1 : 0;
      rank(i / stride % width, given[i], positive, row);
      add_to_confusion(positive ? 1 : 0, given[i] > 0 ? 1 : 0, row);
    } else {
      squared_ += (given[i] - wanted[i]) * (given[i] - wanted[i]);
      absolute_ += std::abs(given[i] - wanted[i]);
    }
  }
}

void MetricAccumulator::add_classes(const Tensor& output, const Tensor& labels,
                                    std::span<const std::int64_t> rows,
                                    const std::vector<bool>& counted) {
  if (labels.dtype() != DType::int64 || output.rank() != labels.rank() + 1) return;
  if (output.size(-1) == Dim(0)) return;
  const Tensor chosen = argmax(output, -1);
  if (chosen.shape() != labels.shape()) return;
  const std::vector<std::int64_t> given = chosen.values<std::int64_t>();
  const std::vector<std::int64_t> wanted = labels.values<std::int64_t>();
  const std::int64_t classes = output.size(-1);
  const std::vector<double> pairs = classes == 2 ? output.values<double>() : std::vector<double>();
  resize_counters(classes, 1);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!counted[i] || wanted[i] < 0 || wanted[i] >= classes) continue;
    const std::int64_t row = rows[i * rows.size() / wanted.size()];
    ++count_;
    correct_ += given[i] == wanted[i] ? 1 : 0;
    if (classes == 2) rank(0, pairs[2 * i + 1] - pairs[2 * i], wanted[i] == 1, row);
    add_to_confusion(wanted[i], given[i], row);
  }
}

void MetricAccumulator::resize_counters(std::size_t classes, std::size_t labels) {
  if (classes == 2)
    rankings_.resize(labels, {{}, {Contributors(minimum_), Contributors(minimum_)}});
  if (classes > Evaluation::max_confusion_classes || !confusion_.empty()) return;
  confusion_.assign(classes, std::vector<std::int64_t>(classes));
  cells_.assign(classes * classes, Contributors(minimum_));
}

void MetricAccumulator::rank(std::size_t label, double score, bool positive, std::int64_t row) {
  rankings_[label].scores.emplace_back(score, positive);
  rankings_[label].classes.at(positive ? 1 : 0).add(row);
}

void MetricAccumulator::add_to_confusion(std::size_t label, std::size_t given, std::int64_t row) {
  if (confusion_.empty()) return;
  ++confusion_.at(label).at(given);
  cells_[label * confusion_.size() + given].add(row);
}

Evaluation MetricAccumulator::result() const {
  if (task_ == Task::segmentation) return overlaps_.result();
  Evaluation result{.labels = count_};
  if (std::ranges::all_of(cells_, &Contributors::is_safe)) result.confusion = confusion_;
  std::vector<double> aucs;
  for (const auto& [scores, classes] : rankings_) {
    const bool enough = std::ranges::all_of(classes, &Contributors::enough);
    aucs.push_back(enough ? area_under_curve(scores).value_or(NAN) : NAN);
  }
  summarize_aucs(std::move(aucs), result.auc, result.label_aucs);
  if (count_ == 0) return result;
  const auto count = static_cast<double>(count_);
  if (task_ == Task::regression) {
    result.rmse = std::sqrt(squared_ / count);
    result.mae = absolute_ / count;
  } else {
    result.accuracy = correct_ / count;
  }
  return result;
}

Evaluation combine(const std::map<std::string, Evaluation>& sites) {
  if (sites.size() == 1) return sites.begin()->second;
  const auto mean = [&](std::optional<double> Evaluation::* metric, double power = 1) {
    Mean powers;
    for (const auto& [name, site] : sites) {
      const std::optional<double>& own = site.*metric;
      if (own) powers.add(std::pow(*own, power), static_cast<double>(site.labels));
    }
    const std::optional<double> result = powers.result();
    return result ? std::optional(std::pow(*result, 1 / power)) : std::nullopt;
  };
  Evaluation all{.accuracy = mean(&Evaluation::accuracy),
                 .rmse = mean(&Evaluation::rmse, 2),
                 .mae = mean(&Evaluation::mae),
                 .confusion = summed_confusion(sites)};
  Mean loss;
  for (const auto& [name, site] : sites) {
    loss.add(site.loss, site.loss_weight);
    all.loss_weight += site.loss_weight;
    all.rows += site.rows;
    all.labels += site.labels;
    all.overlaps.resize(std::max(all.overlaps.size(), site.overlaps.size()));
    for (std::size_t i = 0; i < site.overlaps.size(); ++i) {
      all.overlaps[i].both += site.overlaps[i].both;
      all.overlaps[i].total += site.overlaps[i].total;
    }
  }
  all.loss = loss.result().value_or(NAN);
  summarize_aucs(mean_site_aucs(sites), all.mean_site_auc, all.mean_site_label_aucs);
  return all;
}

}  // namespace weft::detail

std::vector<double> weft::Evaluation::class_dice() const {
  std::vector<double> scores;
  scores.reserve(overlaps.size());
  for (const auto& [both, total] : overlaps) {
    scores.push_back(total == 0 ? NAN : 2 * static_cast<double>(both) / static_cast<double>(total));
  }
  return scores;
}

std::optional<double> weft::Evaluation::dice() const {
  const std::vector<double> scores = class_dice();
  detail::Mean known;
  for (std::size_t i = 1; i < scores.size(); ++i)
    known.add(scores[i], std::isnan(scores[i]) ? 0 : 1);
  return known.result();
}
