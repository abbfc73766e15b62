#include "actors/job/report/cautions.hpp"

#include <fmt/format.h>

#include <set>

#include "actors/job/common/text.hpp"
#include "actors/job/report/html.hpp"

namespace weft::job {
namespace {

using Sentences = std::vector<std::string>;

/// `where` is empty, or names a fold.
void add_absent_sites(const History& run, const std::optional<Results>& results,
                      const std::string& where, Sentences& sentences) {
  if (!run.has_site_work()) return;
  std::map<std::size_t, std::vector<std::string>, std::greater<>> by_missed_rounds;
  std::set<std::string> unevaluated;
  for (const auto& [name, site] : run.sites) {
    if (!site.dropouts.empty()) by_missed_rounds[site.dropouts.size()].push_back(name);
    unevaluated.insert(name);
  }
  for (const auto& [missed, names] : by_missed_rounds) {
    sentences.push_back(fmt::format("Training{} went on without {} in {} of {}.", where,
                                    names_html(names), missed, counted(run.rounds, "round")));
  }
  if (!results || !results->is_at_sites()) return;
  for (const Cohort& site : results->sites) unevaluated.erase(site.name);
  if (unevaluated.empty()) return;
  sentences.push_back(
      fmt::format("The figures{} leave out the rows of {}: too few were held out there, or the "
                  "site did not answer.",
                  where, names_html({unevaluated.begin(), unevaluated.end()})));
}

}  // namespace

std::string cautions(const ReportedRun& run) {
  Sentences sentences;
  if (run.results) {
    const Evaluation& all = run.results->all.model;
    if (gives_one_class(all)) {
      sentences.emplace_back(
          "At a probability of 0.5, the model gives nearly every row the same class, so its "
          "accuracy is about that class's share of the rows.");
    }
    for (const std::string& sentence : withheld(all)) sentences.push_back(html(sentence));
  }
  add_absent_sites(run.history, run.results, "", sentences);
  for (std::size_t i = 0; i < run.folds.size(); ++i) {
    add_absent_sites(run.folds[i], run.fold_results[i], " of " + html(run.folds[i].name),
                     sentences);
  }
  if (sentences.empty()) return "";
  constexpr std::size_t most = 10;
  if (sentences.size() > most) {
    sentences[most] = fmt::format("There are {} more such notes.", sentences.size() - most);
    sentences.resize(most + 1);
  }
  return fmt::format("<ul class=\"cautions\"><li>{}</li></ul>\n",
                     fmt::join(sentences, "</li>\n<li>"));
}

}  // namespace weft::job
