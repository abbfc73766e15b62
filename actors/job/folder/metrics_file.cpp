#include "actors/job/folder/metrics_file.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <weft/evaluation.hpp>

namespace weft::job {
namespace {

namespace fs = std::filesystem;

void add_metrics(MetricsLine& object, const std::string& prefix, const Evaluation& evaluation) {
  for (const Estimate& metric : estimates(evaluation)) object[prefix + metric.name] = metric.value;
  // Weft 0.1 wrote the sites' mean as `auc`, so this key also tells a reader that `auc` is pooled.
  if (evaluation.auc && evaluation.sites > 1 && !evaluation.mean_site_auc) {
    object[prefix + "mean_site_auc"] = nullptr;
  }
  if (!evaluation.overlaps.empty()) object[prefix + "class_dice"] = evaluation.class_dice();
  if (!evaluation.label_aucs.empty()) object[prefix + "label_aucs"] = evaluation.label_aucs;
  if (!evaluation.mean_site_label_aucs.empty()) {
    object[prefix + "mean_site_label_aucs"] = evaluation.mean_site_label_aucs;
  }
}

/// The loss under `key`, or 0 if the line has none.
double loss_in(const MetricsLine& line, const char* key) {
  return line.contains(key) && line[key].is_number() ? line[key].get<double>() : 0;
}

double growth(const MetricsLine& round, const MetricsLine& first, const char* key) {
  return loss_in(round, key) / std::max(1.0, loss_in(first, key));
}

}  // namespace

MetricsLine metrics_line(const RoundResult& round, const Evaluations& evaluations,
                         std::int64_t best_round) {
  MetricsLine line;
  line["round"] = round.round;
  line["seconds"] = round.seconds;
  line["sites"] = round.sites.size();
  line["samples"] = round.samples;
  line["train_loss"] = round.train_loss ? MetricsLine(*round.train_loss) : MetricsLine();
  if (round.epsilon) line["epsilon"] = *round.epsilon;
  if (round.clipped > 0) line["clipped"] = round.clipped;
  if (evaluations.test) add_metrics(line, "test_", *evaluations.test);
  if (const auto& holdout = evaluations.holdout) {
    add_metrics(line, "holdout_", holdout->all);
    MetricsLine& sites = line["holdout_sites"] = MetricsLine::array();
    for (const auto& [site, evaluation] : holdout->sites) {
      sites.push_back({{"site", site}, {"rows", evaluation.rows}});
      add_metrics(sites.back(), "", evaluation);
    }
  }
  if (best_round > 0) line["best_round"] = best_round;
  if (!round.changed_data.empty()) line["changed_data"] = round.changed_data;
  line["dropped"] = MetricsLine::array();
  for (const auto& [site, reason, cause] : round.dropped) {
    line["dropped"].push_back({{"site", site}, {"cause", to_string(cause)}, {"reason", reason}});
  }
  line["work"] = MetricsLine::array();
  for (const auto& [site, work] : round.work) {
    const auto& [begin, end] = work.training.end > work.training.begin ? work.training : work.whole;
    line["work"].push_back({{"site", site},
                            {"seconds", std::round((end - begin) * 1e6) / 1e6},
                            {"sent_bytes", work.sent_bytes},
                            {"received_bytes", work.received_bytes}});
  }
  return line;
}

MetricsLine read_metrics_line(const fs::path& file, std::int64_t round) {
  std::ifstream in(file, std::ios::binary);
  std::string text;
  std::getline(in.seekg(static_cast<std::streamoff>(length_of_lines(file, round - 1))), text);
  // Limit the depth, since copying a JSON value recurses for each level. Weft writes nothing
  // deeper.
  const auto is_shallow = [](int depth, MetricsLine::parse_event_t /*event*/,
                             MetricsLine& /*value*/) { return depth < 8; };
  MetricsLine line = MetricsLine::parse(text, is_shallow, false);
  return line.contains("round") && line["round"] == round ? line : MetricsLine::object();
}

std::size_t length_of_lines(const fs::path& file, std::int64_t count) {
  std::ifstream in(file, std::ios::binary);
  std::size_t length = 0;
  for (std::string line; count > 0 && std::getline(in, line) && !in.eof(); --count) {
    length += line.size() + 1;
  }
  return length;
}

bool has_risen(const MetricsLine& round, const MetricsLine& first) {
  return growth(round, first, "train_loss") > 2;
}

bool has_diverged(const MetricsLine& round, const MetricsLine& first, bool is_prepared) {
  constexpr double far = 100;
  constexpr double very_far = 10'000;
  // A model that has learnt nothing has a loss of about 1 on prepared rows, so a huge loss reveals
  // a divergence within the first round too.
  const double loss = loss_in(round, "train_loss");
  if (is_prepared && loss > very_far && loss >= loss_in(first, "train_loss")) return true;
  // Even in a healthy run, one outlier among the evaluated rows can raise their loss a lot.
  const double evaluated =
      std::max(growth(round, first, "test_loss"), growth(round, first, "holdout_loss"));
  return growth(round, first, "train_loss") > far ||
         evaluated > (has_risen(round, first) ? far : very_far);
}

}  // namespace weft::job

std::vector<std::pair<std::string, double>> weft::named_metrics(const Evaluation& evaluation) {
  std::vector<std::pair<std::string, double>> metrics{{"loss", evaluation.loss}};
  if (evaluation.accuracy) metrics.emplace_back("accuracy", *evaluation.accuracy);
  if (const auto dice = evaluation.dice()) metrics.emplace_back("dice", *dice);
  if (evaluation.auc) metrics.emplace_back("auc", *evaluation.auc);
  if (evaluation.mean_site_auc) metrics.emplace_back("mean_site_auc", *evaluation.mean_site_auc);
  if (evaluation.rmse) metrics.emplace_back("rmse", *evaluation.rmse);
  if (evaluation.mae) metrics.emplace_back("mae", *evaluation.mae);
  if (const Evaluation::Ratio& pairs = evaluation.concordance; pairs.weight > 0) {
    metrics.emplace_back(evaluation.sites > 1 ? "within_site_concordance" : "concordance",
                         pairs.value / pairs.weight);
  }
  return metrics;
}
