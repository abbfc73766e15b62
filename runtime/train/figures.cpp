#include "runtime/train/figures.hpp"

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

/// None unless every site has one, of the same size.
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

}  // namespace

void Figures::add(const Tensor& output, const Tensor& labels) {
  if (task_ == Task::classes) return add_classes(output, labels);
  if (output.numel() != labels.numel()) return;
  const std::vector<double> given = output.values<double>();
  const std::vector<double> wanted = labels.values<double>();
  count_ += static_cast<double>(wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (task_ == Task::binary) {
      const bool positive = wanted[i] > 0.5;
      right_ += (positive ? given[i] > 0 : given[i] <= 0) ? 1 : 0;
      scores_.emplace_back(given[i], positive);
      confuse(2, positive ? 1 : 0, given[i] > 0 ? 1 : 0);
    } else {
      squared_ += (given[i] - wanted[i]) * (given[i] - wanted[i]);
      absolute_ += std::abs(given[i] - wanted[i]);
    }
  }
}

void Figures::add_classes(const Tensor& output, const Tensor& labels) {
  if (labels.dtype() != DType::int64 || output.rank() != labels.rank() + 1) return;
  if (output.size(-1) == Dim(0)) return;
  const Tensor chosen = argmax(output, -1);
  if (chosen.shape() != labels.shape()) return;
  const std::vector<std::int64_t> given = chosen.values<std::int64_t>();
  const std::vector<std::int64_t> wanted = labels.values<std::int64_t>();
  const std::int64_t classes = output.size(-1);
  const std::vector<double> pairs = classes == 2 ? output.values<double>() : std::vector<double>();
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] < 0 || wanted[i] >= classes) continue;  // A loss may ignore such a label.
    ++count_;
    right_ += given[i] == wanted[i] ? 1 : 0;
    if (classes == 2) scores_.emplace_back(pairs[2 * i + 1] - pairs[2 * i], wanted[i] == 1);
    confuse(classes, wanted[i], given[i]);
  }
}

void Figures::confuse(std::size_t classes, std::size_t label, std::size_t given) {
  if (classes > Evaluation::max_confusion_classes) return;
  if (confusion_.empty()) confusion_.assign(classes, std::vector<std::int64_t>(classes));
  ++confusion_.at(label).at(given);
}

Evaluation Figures::result(double loss, std::int64_t rows) const {
  if (count_ == 0) return {.loss = loss, .rows = rows};
  if (task_ == Task::regression) {
    return {.loss = loss,
            .rmse = std::sqrt(squared_ / count_),
            .mae = absolute_ / count_,
            .rows = rows};
  }
  return {.loss = loss,
          .accuracy = right_ / count_,
          .auc = area_under_curve(scores_),
          .rows = rows,
          .confusion = confusion_};
}

Evaluation combine(const std::map<std::string, Evaluation>& sites) {
  const auto mean = [&](std::optional<double> Evaluation::* figure, double power = 1) {
    double total = 0;
    double rows = 0;
    for (const auto& [name, site] : sites) {
      if (!(site.*figure)) continue;
      total += std::pow(*(site.*figure), power) * static_cast<double>(site.rows);
      rows += static_cast<double>(site.rows);
    }
    return rows > 0 ? std::optional(std::pow(total / rows, 1 / power)) : std::nullopt;
  };
  Evaluation all{.accuracy = mean(&Evaluation::accuracy),
                 .auc = mean(&Evaluation::auc),
                 .rmse = mean(&Evaluation::rmse, 2),
                 .mae = mean(&Evaluation::mae)};
  for (const auto& [name, site] : sites) {
    all.loss += site.loss * static_cast<double>(site.rows);
    all.rows += site.rows;
  }
  all.confusion = summed_confusion(sites);
  all.loss = all.rows > 0 ? all.loss / static_cast<double>(all.rows) : std::nan("");
  return all;
}

}  // namespace weft::detail
