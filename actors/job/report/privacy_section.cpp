#include "actors/job/report/privacy_section.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <weft/privacy.hpp>

namespace weft::job {
namespace {

std::optional<std::string> recorded_setting(const Summary& summary, std::string_view key) {
  for (const auto& [name, value] : summary.settings) {
    if (name == key) return value;
  }
  return {};
}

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
      html(recorded_setting(run.summary, "privacy.delta")
               .value_or(fmt::format("{}", Privacy().delta))),
      run.rounds);
}

void add_training(const History& run, bool has_baselines, Rows& rows) {
  rows.push_back({"Differential privacy", privacy_spent(run)});
  if (run.summary.settings.empty()) return;
  const bool is_secure =
      recorded_setting(run.summary, "federation.secure_aggregation").value_or("false") != "false";
  rows.push_back({"Secure aggregation", is_secure
                                            ? "Yes. The coordinator saw only sums of updates."
                                            : "None. The coordinator saw each site's update."});
  if (has_baselines) {
    rows.push_back({"Baselines",
                    "The coordinator has each baseline's model too. The lines above "
                    "cover only the federated one."});
  }
  if (recorded_setting(run.summary, "simulate.sites")) {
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
