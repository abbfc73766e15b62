#include "apps/cli/evaluations.hpp"

namespace weft::cli {

std::vector<std::pair<std::string, double>> figures_of(const Evaluation& evaluation) {
  std::vector<std::pair<std::string, double>> figures{{"loss", evaluation.loss}};
  if (evaluation.accuracy) figures.emplace_back("accuracy", *evaluation.accuracy);
  if (evaluation.auc) figures.emplace_back("auc", *evaluation.auc);
  if (evaluation.rmse) figures.emplace_back("rmse", *evaluation.rmse);
  if (evaluation.mae) figures.emplace_back("mae", *evaluation.mae);
  return figures;
}

}  // namespace weft::cli
