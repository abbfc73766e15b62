#include "actors/job/report/privacy_section.hpp"

#include <fmt/format.h>

#include <weft/privacy.hpp>

namespace weft::job {
namespace {

std::string privacy_spent(const History& run) {
  const auto epsilon = run.metrics.find("epsilon");
  if (epsilon == run.metrics.end()) {
    return "None. The sites' updates had no noise, so no &#949; bounds what they reveal about a "
           "row.";
  }
  return fmt::format(
      "&#949; = {:.3g} at &#948; = {} for each row, spent over all {} rounds. Keeping an earlier "
      "round's model does not make that less.",
      epsilon->second.back().second,
      html(run.summary.setting("privacy.delta").value_or(fmt::format("{}", Privacy().delta))),
      run.rounds);
}

void add_training(const History& run, bool has_baselines, Rows& rows) {
  rows.push_back({"Differential privacy", privacy_spent(run)});
  if (run.summary.settings.empty()) return;
  rows.push_back({"Secure aggregation", run.summary.has_secure_aggregation()
                                            ? "Yes. The coordinator saw only sums of updates."
                                            : "None. The coordinator saw each site's update."});
  if (has_baselines) {
    rows.push_back({"Baselines",
                    "The coordinator has each baseline's model too. The lines above "
                    "cover only the federated one."});
  }
  if (run.summary.setting("simulate.sites")) {
    rows.push_back({"Sites", "Simulated on one machine, so they withheld nothing."});
  }
}

}  // namespace

std::string privacy_section(const ReportedRun& run) {
  Rows rows;
  const History& trained = run.folds.empty() ? run.history : run.folds[0];
  if (trained.has_site_work()) {
    add_training(trained, run.results && run.results->has_baselines(), rows);
  }
  if (run.results && run.results->is_at_sites()) {
    rows.push_back({"Evaluation", "The sites sent counts and sums over their rows."});
    for (const Cohort* site : shown_sites(*run.results)) {
      std::string sentences;
      for (const std::string& sentence : withheld(site->model)) sentences += html(sentence) + " ";
      if (!sentences.empty()) rows.push_back({"Withheld at " + name_html(site->name), sentences});
    }
  }
  std::string out;
  for (const auto& row : rows) out += fmt::format("<dt>{}</dt><dd>{}</dd>\n", row[0], row[1]);
  return out.empty() ? "" : "<dl>" + out + "</dl>";
}

}  // namespace weft::job
