#include "apps/cli/evaluations.hpp"

namespace weft::cli {

std::vector<std::pair<std::string, double>> figures_of(const Evaluation& evaluation) {
  std::vector<std::pair<std::string, double>> figures{{"loss", evaluation.loss}};
  if (evaluation.accuracy) figures.emplace_back("accuracy", *evaluation.accuracy);
  if (evaluation.auc) figures.emplace_back("auc", *evaluation.auc);
  if (evaluation.mean_site_auc) figures.emplace_back("mean_site_auc", *evaluation.mean_site_auc);
  if (evaluation.rmse) figures.emplace_back("rmse", *evaluation.rmse);
  if (evaluation.mae) figures.emplace_back("mae", *evaluation.mae);
  return figures;
}

std::vector<std::pair<std::string, std::vector<double>>> label_figures_of(
    const Evaluation& evaluation) {
  std::vector<std::pair<std::string, std::vector<double>>> figures{
      {"label_aucs", evaluation.label_aucs},
      {"mean_site_label_aucs", evaluation.mean_site_label_aucs}};
  std::erase_if(figures, [](const auto& figure) { return figure.second.empty(); });
  return figures;
}

}  // namespace weft::cli
