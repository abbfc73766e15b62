#pragma once

// The parts of a report that show how good a model is. Each gives HTML, or nothing if it has
// nothing to show.

#include <string>

#include "actors/job/report/reported_run.hpp"

namespace weft::job {

/// The best round, its main metrics, and the site where the model does worst.
std::string headline(const ReportedRun& run);
/// The ROC, precision-recall and calibration curves.
std::string score_curves(const Results& results);
/// Every metric of every site and baseline.
std::string all_metrics(const Results& results);
std::string class_metrics(const Results& results);
/// Each fold's main metrics, with their mean and standard deviation.
std::string fold_metrics(const ReportedRun& run);

}  // namespace weft::job
