// An Evaluation as its FlatBuffers table, and back.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "actors/messages/tables.hpp"
#include "runtime/evaluation/check_evaluation.hpp"

namespace weft::actors {
namespace {

/// An absent list reads as an empty one.
template <class T, class Vector>
std::vector<T> elements_if_any(const Vector* list, std::size_t most) {
  return list == nullptr ? std::vector<T>() : detail::elements<T>(list, most);
}

schema::Ratio encode_ratio(const Evaluation::Ratio& ratio) {
  const auto& [units, value, weight, value_squares, products, weight_squares] = ratio;
  return {units, value, weight, value_squares, products, weight_squares};
}

Evaluation::Ratio decode_ratio(const schema::Ratio* given) {
  schema::Ratio ratio;
  if (given != nullptr) std::memcpy(static_cast<void*>(&ratio), given, sizeof ratio);
  return {ratio.units(),         ratio.value(),    ratio.weight(),
          ratio.value_squares(), ratio.products(), ratio.weight_squares()};
}

Offset<schema::Scores> encode_scores(PacketBuilder& packet, const Evaluation::Scores& scores) {
  const auto encode_bins = [](const std::vector<Evaluation::Bin>& bins) {
    std::vector<schema::ScoreBin> list;
    list.reserve(bins.size());
    for (const auto& [count, mean, deviation] : bins) list.emplace_back(count, mean, deviation);
    return list;
  };
  const auto negatives = encode_bins(scores.negatives);
  const auto positives = encode_bins(scores.positives);
  return schema::CreateScoresDirect(packet.builder, scores.labels, &negatives, &positives,
                                    &scores.outcomes, scores.pr_auc, scores.auc_variance,
                                    scores.independent);
}

/// `bins_left` is shared by all of an evaluation's labels, since a list may name one table many
/// times over.
Evaluation::Scores decode_scores(const schema::Scores* table, std::size_t& bins_left) {
  if (table == nullptr) return {};
  const auto decode_bins = [&](const auto* list) {
    std::vector<Evaluation::Bin> bins;
    for (const schema::ScoreBin& bin : elements_if_any<schema::ScoreBin>(list, bins_left)) {
      bins.push_back({bin.count(), bin.mean(), bin.deviation()});
    }
    bins_left -= bins.size();
    return bins;
  };
  return {.labels = table->labels(),
          .negatives = decode_bins(table->negatives()),
          .positives = decode_bins(table->positives()),
          .outcomes = elements_if_any<std::int64_t>(table->outcomes(), 4),
          .pr_auc = table->pr_auc(),
          .auc_variance = table->auc_variance(),
          .independent = table->independent()};
}

void decode_matrices(const schema::Evaluation& table, Evaluation& evaluation) {
  constexpr std::size_t most = Evaluation::max_confusion_classes;
  const auto cells = elements_if_any<std::int64_t>(table.confusion(), most * most);
  const auto classes = static_cast<std::size_t>(std::sqrt(cells.size()));
  if (classes * classes != cells.size()) throw Error("a confusion matrix is not square");
  evaluation.confusion.resize(classes);
  for (std::size_t i = 0; i < cells.size(); ++i)
    evaluation.confusion[i / classes].push_back(cells[i]);

  constexpr std::size_t segments = Evaluation::max_segmentation_classes;
  const auto counts = elements_if_any<std::int64_t>(table.overlaps(), 2 * segments);
  if (counts.size() % 2 != 0) throw Error("a class's overlap must be two counts");
  for (std::size_t i = 0; i < counts.size(); i += 2) {
    evaluation.overlaps.push_back({counts[i], counts[i + 1]});
  }
  for (const schema::Ratio& dice :
       elements_if_any<schema::Ratio>(table.class_overlaps(), segments)) {
    evaluation.class_overlaps.push_back(decode_ratio(&dice));
  }
}

void decode_labels(const schema::Evaluation& table, Evaluation& evaluation) {
  constexpr std::size_t most = Evaluation::max_scored_labels;
  const auto errors = elements_if_any<schema::Ratio>(table.errors(), 2 * (most + 1));
  if (errors.size() % 2 != 0) throw Error("a label's errors must be two ratios");
  for (std::size_t i = 0; i < errors.size(); i += 2) {
    const Evaluation::Errors own{decode_ratio(&errors[i]), decode_ratio(&errors[i + 1])};
    if (i == 0) {
      evaluation.errors = own;
    } else {
      evaluation.label_errors.push_back(own);
    }
  }

  std::size_t bins_left = detail::max_site_bins;
  evaluation.confidence = decode_scores(table.confidence(), bins_left);
  if (table.scores() == nullptr) return;
  if (table.scores()->size() > most) throw Error(fmt::format("over {} labels have scores", most));
  for (const schema::Scores* scores : *table.scores()) {
    evaluation.scores.push_back(decode_scores(scores, bins_left));
  }
}

}  // namespace

Offset<schema::Evaluation> encode_evaluation(PacketBuilder& packet,
                                             const std::optional<Evaluation>& given) {
  if (!given) return {};
  std::vector<std::int64_t> cells;
  for (const auto& row : given->confusion) cells.insert(cells.end(), row.begin(), row.end());
  std::vector<std::int64_t> overlaps;
  for (const auto& [both, total] : given->overlaps) overlaps.insert(overlaps.end(), {both, total});
  std::vector<Offset<schema::Scores>> scores;
  for (const Evaluation::Scores& own : given->scores) scores.push_back(encode_scores(packet, own));
  const auto confidence = encode_scores(packet, given->confidence);
  std::vector errors{encode_ratio(given->errors.squared), encode_ratio(given->errors.absolute)};
  for (const auto& [squared, absolute] : given->label_errors) {
    errors.insert(errors.end(), {encode_ratio(squared), encode_ratio(absolute)});
  }
  std::vector<schema::Ratio> dice;
  for (const Evaluation::Ratio& own : given->class_overlaps) dice.push_back(encode_ratio(own));
  const schema::Ratio correct = encode_ratio(given->correct);
  const schema::Ratio brier = encode_ratio(given->brier);
  const schema::Ratio concordance = encode_ratio(given->concordance);
  return schema::CreateEvaluationDirect(
      packet.builder, given->rows, given->loss, given->accuracy, given->auc, given->rmse,
      given->mae, &cells, given->loss_weight, given->labels, &given->label_aucs, &overlaps,
      static_cast<std::uint8_t>(given->task), given->classes, given->on_test_split,
      given->independent, &scores, confidence, &correct, &brier, &errors, &dice, &concordance);
}

std::optional<Evaluation> decode_evaluation(const schema::Evaluation* table) {
  if (table == nullptr) return {};
  Evaluation evaluation{
      .loss = table->loss(),
      .accuracy = table->accuracy(),
      .auc = table->auc(),
      .rmse = table->rmse(),
      .mae = table->mae(),
      .rows = table->rows(),
      .loss_weight = table->loss_weight(),
      .labels = table->labels(),
      .label_aucs = elements_if_any<double>(table->label_aucs(), std::size_t{1} << 24),
      .task = static_cast<Task>(table->task()),
      .classes = table->classes(),
      .on_test_split = table->on_test_split(),
      .independent = table->independent(),
      .correct = decode_ratio(table->correct()),
      .brier = decode_ratio(table->brier()),
      .concordance = decode_ratio(table->concordance())};
  decode_matrices(*table, evaluation);
  decode_labels(*table, evaluation);
  detail::check_evaluation(evaluation);
  return evaluation;
}

}  // namespace weft::actors
