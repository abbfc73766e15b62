#include "actors/job/study/sweep_plan.hpp"

#include <fmt/format.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/sweep.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/part_list.hpp"
#include "actors/job/folder/saved_model.hpp"
#include "actors/job/report/page.hpp"
#include "actors/job/study/folds.hpp"

namespace weft::job {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SweepPlan::Run, name, folder, failure)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SweepPlan::Row, name, variant, values, rounds, folds,
                                   has_baselines, runs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SweepPlan, keys, best_metric, same_rows, notes, failures,
                                   settings, rows)

namespace {

namespace fs = std::filesystem;

constexpr int sweep_plan_version = 1;
constexpr std::size_t max_sweep_plan_bytes = 64 << 20;

void check_plan(const SweepPlan& plan) {
  std::size_t runs = 0;
  for (const SweepPlan::Row& row : plan.rows) {
    runs += row.runs.size();
    if (row.values.size() != plan.keys.size() || row.runs.empty() || runs > max_sweep_runs ||
        row.folds < 0 || row.folds > Holdout::max_folds) {
      throw Error("it is damaged");
    }
    for (const SweepPlan::Run& run : row.runs) {
      if (!is_part_name(run.folder)) throw Error(quote(run.folder) + " is not the folder of a run");
    }
  }
}

Outcome outcome_in(const fs::path& run, std::int64_t rounds) {
  if (!fs::exists(run / metrics_name)) return Outcome::unfinished;
  const History history = History::load(run);
  const bool is_short = history.rounds < rounds;
  if (is_short && !history.summary.state.starts_with("stopped early")) return Outcome::unfinished;
  if (fs::exists(run / plan_name) && load_saved_model(run, true).info.diverged)
    return Outcome::diverged;
  return is_short ? Outcome::stopped_early : Outcome::finished;
}

Trial trial_of(const fs::path& folder, const SweepPlan::Row& row, const SweepPlan::Run& run) {
  Trial trial{.name = run.name, .path = run.folder, .reason = run.failure};
  if (row.folds == 0) trial.runs = {folder / run.folder};
  for (std::int64_t fold = 1; fold <= row.folds; ++fold) {
    trial.runs.push_back(folder / run.folder / fold_folder(fold));
  }
  try {
    for (const fs::path& own : trial.runs) {
      if (!trial.reason.empty()) break;
      trial.outcome = std::max(trial.outcome, outcome_in(own, row.rounds));
    }
  } catch (const Error&) {
    trial.reason = "its files cannot be read";  // The error may have a full path.
  }
  if (!trial.reason.empty()) trial.outcome = Outcome::failed;
  return trial;
}

/// How many runs in the folder are of values, variants or seeds that the sweep no longer has.
std::int64_t count_left_out(const fs::path& folder, const SweepPlan& plan) {
  std::set<std::string> parts = read_part_record(folder).value_or(PartRecord()).parts;
  for (const SweepPlan::Row& row : plan.rows) {
    for (const SweepPlan::Run& run : row.runs) parts.erase(run.folder);
  }
  return std::ranges::count_if(parts, [&](const auto& part) { return fs::exists(folder / part); });
}

/// That of a submitted job, or else only the folder's own name: a report may be shared, and must
/// not reveal the full path.
std::string sweep_title(const fs::path& folder, const Comparison& comparison) {
  for (const ComparisonRow& row : comparison.rows) {
    const auto trial = std::ranges::find_if(row.trials, &Trial::has_figures);
    if (trial == row.trials.end() || trial->runs.empty()) continue;
    const std::string title = History::load_summary(trial->runs[0]).summary.title;
    return title.empty() ? folder.filename().string() : title;
  }
  return folder.filename();
}

}  // namespace

SweepPlan parse_sweep_plan(std::string_view text) {
  using Json = nlohmann::json;
  const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return depth < 8;
  };
  SweepPlan plan;
  try {
    const Json json = Json::parse(text, is_shallow);
    if (!json.at("weft_sweep").is_number_integer() || json["weft_sweep"] > sweep_plan_version) {
      throw Error("it needs a newer Weft");
    }
    for (const Json& row : json.at("rows")) {
      if (!row.at("rounds").is_number_integer() || !row.at("folds").is_number_integer()) {
        throw Error("it is damaged");
      }
    }
    json.get_to(plan);
  } catch (const Json::exception&) {
    throw Error("it is damaged");
  }
  check_plan(plan);
  return plan;
}

SweepPlan read_sweep_plan(const fs::path& folder) {
  const fs::path file = folder / sweep_plan_name;
  try {
    if (!fs::is_regular_file(file)) throw Error("there is no such file");
    if (fs::file_size(file) > max_sweep_plan_bytes) throw Error("it is too large");
    std::ifstream in(file, std::ios::binary);
    if (!in) fail_with_errno("cannot read it");
    return parse_sweep_plan(std::string{std::istreambuf_iterator<char>(in), {}});
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}; run the sweep with --resume to write it again", file.string(),
                            error.what()));
  }
}

void write_sweep_plan(const fs::path& folder, const SweepPlan& plan) {
  nlohmann::json json = plan;
  json["weft_sweep"] = sweep_plan_version;
  write_atomically(folder / sweep_plan_name,
                   json.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

Comparison report_sweep(const fs::path& folder, const SweepPlan& plan, const fs::path& page) {
  Comparison comparison{.over = "seeds",
                        .best_metric = plan.best_metric,
                        .keys = plan.keys,
                        .notes = plan.notes,
                        .failures = plan.failures};
  for (const SweepPlan::Row& row : plan.rows) {
    std::vector<Trial> trials;
    trials.reserve(row.runs.size());
    for (const SweepPlan::Run& run : row.runs) trials.push_back(trial_of(folder, row, run));
    comparison.add({row.name, row.variant, row.values}, trials, row.has_baselines);
  }
  comparison.finish();
  std::vector<std::string>& notes = comparison.notes;
  if (!plan.same_rows.empty() && comparison.remarks().empty()) {
    notes.insert(notes.begin(), plan.same_rows);
  }
  if (const std::int64_t count = count_left_out(folder, plan); count > 0) {
    notes.push_back(fmt::format(
        "This leaves out {} in the folder, whose values, variants or seeds the sweep no longer "
        "lists. List them again to include them.",
        counted(count, "earlier run")));
  }
  const fs::path own = fs::canonical(folder);
  if (fs::weakly_canonical(absolute(page)) == own / report_name)
    write_comparison(folder, comparison);
  write_atomically(page, comparison_page(sweep_title(own, comparison), comparison, plan.settings));
  return comparison;
}

}  // namespace weft::job
