#include "actors/job/serve/submitted_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/confinement.hpp"
#include "actors/job/config/job_config.hpp"
#include "actors/job/config/sweep.hpp"
#include "actors/job/run/survey.hpp"
#include "actors/messages/packet.hpp"
#include "runtime/plan/frozen_weights.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

using Published = std::map<std::string, fs::path>;

fs::path published_file(const Setting& key, const Published& published) {
  if (const auto found = published.find(key.text()); found != published.end()) return found->second;
  const std::string choice =
      published.empty() ? "it has published none"
                        : fmt::format("it has {}", fmt::join(std::views::keys(published), ", "));
  key.fail(fmt::format(
      "cannot be the path {}: a submitted job carries no data, and may use only what the "
      "coordinator's operator has published by name; {}. Or evaluate at the sites, with holdout",
      quote(key.text()), choice));
}

/// The one place where a submitted job's keys become paths. The text of a key is never part of one.
/// `top` is the job without the changes of any sweep.
fs::path submitted_file(const Setting& key, const Setting& top, const fs::path& files,
                        const Published& published) {
  const std::string& name = key.name();
  if (name.starts_with("evaluate.")) return published_file(key, published);
  // These tables are not used. No file can have this path.
  if (name.starts_with("simulate.") || name.starts_with("coordinator.")) return "/dev/null/unused";
  const auto* const carried = std::ranges::find(carried_keys, name, &CarriedKey::key);
  if (carried == carried_keys.end() || !fs::exists(files / carried->file)) {
    key.fail(fmt::format(
        "cannot be the path {}: the submission does not carry that file, and may name no path on "
        "the coordinator",
        quote(key.text())));
  }
  const auto sent = find_dotted(top, name);
  if (!sent || !sent->is_text() || sent->text() != key.text()) {
    key.fail("cannot be varied by the sweep of a submitted job, which carries one such file");
  }
  return files / carried->file;
}

/// A plan may leave its frozen weights to another file, which Plan::load would search for.
void require_whole_plan(const fs::path& files, CarriedKind kind) {
  const auto& [key, name] = carried_keys.at(kind);
  if (!fs::exists(files / name)) return;
  if (!in_context(std::string(key), [&] { return detail::frozen_file_needed(files / name); })) {
    return;
  }
  throw Error(
      fmt::format("{} needs another file for its frozen weights; send one whole plan", key));
}

Setting submitted_keys(const JobText& job) {
  return Setting::parse_file(job.text, job.file_name).with_overrides(job.set, job.unset);
}

void refuse_parallel(const Setting& top) {
  if (const auto table = top.find("parallel")) {
    table->fail(
        "cannot be submitted, since a coordinator runs only federated jobs; use weft train");
  }
}

std::vector<std::string> named_sites(const Setting& top) {
  const auto sites = find_dotted(top, "federation.sites");
  if (!sites || !sites->is_list()) return {};
  std::vector<std::string> names;
  for (const Setting& entry : sites->list()) {
    const std::string& name = names.emplace_back(entry.text());
    if (name.find(':') != std::string::npos) {
      entry.fail(
          "must be a site's name, not an address: a submitted job uses the sites that have "
          "joined the coordinator");
    }
    in_context(entry.label(), [&] { actors::check_name(name, actors::Role::node); });
    if (names.size() > max_named_sites) {
      sites->fail(fmt::format("may name at most {} sites", max_named_sites));
    }
  }
  std::ranges::sort(names);
  return names;
}

/// Checks all that can be checked without the sites, and returns what the job needs of them.
SiteNeeds checked_needs(const JobConfig& job) {
  const Setting& top = job.source.value();
  if (job.parallel) refuse_parallel(top);
  if (job.is_evaluation && job.evaluation) {
    top["evaluate"].fail("needs a dataset: a submitted job evaluates its model at the sites");
  }
  if (!job.is_evaluation) {
    // A job on raw data has not read its model or [train] yet.
    const TrainingConfig training = job.needs_survey() ? training_before_survey(job) : job.training;
    in_context(top.label(), [&] { job.options().check(training); });
  }
  SiteNeeds needs{job.training.dataset, job.sites, job.quorum(), job.gives_quorum};
  if (find_dotted(top, "federation.patience")) needs.patience = job.patience;
  return needs;
}

/// All the runs of a sweep have the same sites, so they need what the strictest of them does.
SiteNeeds needs_of_sweep(const Sweep& sweep, SiteNeeds needs) {
  for (const Combination& combination : std::span(sweep.combinations).subspan(1)) {
    const JobConfig job = sweep.job(combination, sweep.seeds[0]);
    const SiteNeeds own =
        in_context(printable(combination.name), [&] { return checked_needs(job); });
    if (own.dataset != needs.dataset || own.count != needs.count ||
        own.patience != needs.patience) {
      sweep.file["sweep"].fail(
          "cannot vary the dataset, the number of sites or the patience of a submitted job; submit "
          "a job for each");
    }
    needs.quorum = std::max(needs.quorum, own.quorum);
    needs.gives_quorum = needs.gives_quorum && own.gives_quorum;
  }
  return needs;
}

}  // namespace

std::optional<Setting> find_dotted(const Setting& table, std::string_view name) {
  if (!table.is_table()) return {};
  const std::size_t dot = name.find('.');
  std::optional<Setting> found = table.find(name.substr(0, dot));
  if (!found || dot == std::string_view::npos) return found;
  return find_dotted(*found, name.substr(dot + 1));
}

void JobText::check_sizes() const {
  if (text.size() > max_job_text_bytes) {
    throw Error(fmt::format("a submitted job file may have at most {} bytes", max_job_text_bytes));
  }
  if (name.empty() || name.size() > max_job_name_bytes || printable(name) != name) {
    throw Error(fmt::format("a job's --name must have 1 to {} bytes, and no control character",
                            max_job_name_bytes));
  }
  if (file_name.empty() || file_name.size() > 255 || printable(file_name) != file_name) {
    throw Error("a job file's name must have 1 to 255 bytes, and no control character");
  }
  std::size_t bytes = 0;
  for (const auto* list : {&set, &unset}) {
    for (const std::string& entry : *list) {
      if (entry.find('\0') != std::string::npos) throw Error("--set must hold no null character");
      bytes += entry.size() + 1;
    }
  }
  if (bytes > max_override_bytes || set.size() + unset.size() > 256) {
    throw Error(fmt::format("--set and --unset may be given 256 times, with {} bytes in all",
                            max_override_bytes));
  }
}

JobReader::JobReader(const CoordinatorOptions& options)
    : listen_(options.listen), max_model_bytes_(options.limits.model_bytes) {
  for (const auto& [name, path] : options.published) {
    if (!fs::exists(path)) {
      throw Error(fmt::format("cannot publish {}: {} does not exist", quote(name), path.string()));
    }
    published_[name] = fs::absolute(path);
  }
}

void JobReader::check_text(const JobText& job) const {
  job.check_sizes();
  const Setting top = submitted_keys(job);
  refuse_parallel(top);
  named_sites(top);
}

Job JobReader::read(const JobText& job, const fs::path& files, const std::string& title) const {
  require_whole_plan(files, carried_model);
  require_whole_plan(files, carried_loss);
  // With an address to listen on, real sites replace simulated ones. RunOptions::shared_sites then
  // keeps the run from listening or dialling.
  JobOverrides overrides{.listen = listen_, .set = job.set, .unset = job.unset};
  overrides.confinement = std::make_shared<const Confinement>(
      Confinement{job.file_name,
                  [top = submitted_keys(job), files, published = published_](const Setting& key) {
                    return submitted_file(key, top, files, published);
                  },
                  max_model_bytes_, title});
  if (job.overrides_model) overrides.model = Plan::load(files / carried_keys[carried_model].file);
  if (job.overrides_loss) overrides.loss = Plan::load(files / carried_keys[carried_loss].file);
  return Job::parse(job.text, overrides);
}

CheckedJob JobReader::check(const JobText& job, const fs::path& files) const {
  check_text(job);
  const Job whole = read(job, files);
  const auto& [config, sweep] = whole.state();
  const Setting& top = config.source.value();
  CheckedJob checked{checked_needs(config), named_sites(top), config.rounds()};
  if (sweep) checked.needs = needs_of_sweep(*sweep, checked.needs);
  if (checked.needs.dataset.size() > 256) top.fail("names a dataset of over 256 bytes");
  if (!checked.sites.empty() && std::ssize(checked.sites) < checked.needs.quorum) {
    top["federation"]["sites"].fail(
        fmt::format("names fewer sites than the {} that a round needs", checked.needs.quorum));
  }
  if (const auto table = top.find("coordinator")) {
    checked.warnings.push_back(table->label() +
                               " is ignored, since the coordinator has its own settings");
  }
  return checked;
}

}  // namespace weft::job
