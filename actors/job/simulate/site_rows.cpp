#include "actors/job/simulate/site_rows.hpp"

#include <fmt/format.h>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/job_rows.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::job {
namespace {

void require_a_row_each(std::int64_t rows, const Simulation& simulation) {
  if (rows >= simulation.sites) return;
  throw Error(fmt::format(
      "{} has {}, too few for {}",
      (simulation.data.raw ? simulation.data.raw->path : simulation.data.features.begin()->second)
          .string(),
      counted(rows, "row"), counted(simulation.sites, "site")));
}

void check_fits_preparation(const JobConfig& job, const RawData& rows) {
  in_context("the data does not fit the model's preparation",
             [&] { return job.preparation.value().source(rows); });
}

/// Loads the raw data and tries the recipe on it. That gives a better error, since a site does not
/// tell its driver what a bad cell holds.
RawData load_shared_raw(const JobConfig& job) {
  const Simulation& simulation = job.simulation.value();
  RawData all = simulation.data.raw.value().load();
  require_a_row_each(all.size(), simulation);
  if (job.part.is_baseline()) return all;  // The federated run has tried it.
  if (job.preparation) {
    check_fits_preparation(job, all);
  } else {
    Preparation::fit(job.recipe.value(), all, job.holdout);
  }
  return all;
}

data::Summary summarize_site(const JobConfig& job, const RawData& rows) {
  const Recipe& recipe = job.recipe.value();
  // The survey never sees a test split, so it holds out nothing for one.
  const Holdout holdout = job.holdout.rows == HeldRows::drawn ? job.holdout : Holdout();
  return data::raw_for(recipe, rows).summarize(recipe, holdout, data::Reader::owner, {});
}

/// The same for one site's file, which by itself may lack a class.
RawData load_own_raw(const JobConfig& job, const DataFiles& files) {
  RawData rows = files.raw.value().load();
  if (rows.size() == 0) throw Error(files.raw->path.string() + " has no rows");
  if (job.needs_survey()) summarize_site(job, rows);
  return rows;
}

PublishedDataset::Rows load_own(const JobConfig& job, const DataFiles& files,
                                const RunControl& control) {
  if (job.recipe) return load_own_raw(job, files);
  return load_rows(files, job, control).all();
}

}  // namespace

std::string site_name(const Simulation& simulation, std::int64_t index) {
  return simulation.named.empty() ? fmt::format("site-{}", index)
                                  : simulation.named.at(static_cast<std::size_t>(index)).name;
}

void check_site_files(const JobConfig& job) {
  const Simulation& simulation = job.simulation.value();
  const auto check = [&](const DataFiles& files) {
    return job.recipe ? load_own_raw(job, files).size() : check_rows(files, job);
  };
  for (const NamedSite& site : simulation.named) {
    check(site.data);
    if (site.test) check(*site.test);
  }
  if (!simulation.named.empty()) return;
  if (job.recipe) {
    simulation.partitioning.shards(load_shared_raw(job));
  } else {
    require_a_row_each(check_rows(simulation.data, job), simulation);
    simulation.partitioning.shards(simulation.data.labels);
  }
}

void load_site_rows(const JobConfig& job, const RunControl& control,
                    const std::function<void(const std::string& site, PublishedDataset)>& use) {
  const Simulation& simulation = job.simulation.value();
  const auto is_wanted = [&](const std::string& site) {
    control.throw_if_stopped();
    return job.part.site.empty() || job.part.site == site;
  };
  for (const NamedSite& site : simulation.named) {
    if (!is_wanted(site.name)) continue;
    PublishedDataset dataset{load_own(job, site.data, control)};
    if (site.test) dataset.test = load_own(job, *site.test, control);
    use(site.name, std::move(dataset));
  }
  if (!simulation.named.empty()) return;

  std::optional<RawData> raw;
  std::optional<Dataset> all;
  if (job.recipe) {
    raw = load_shared_raw(job);
  } else {
    all = load_rows(simulation.data, job, control).all();
    require_a_row_each(all->size(), simulation);
  }
  const Partitioning& partitioning = simulation.partitioning;
  for (const Shard& shard :
       raw ? partitioning.shards(*raw) : partitioning.shards(simulation.data.labels)) {
    const std::string site = site_name(simulation, shard.index);
    if (!is_wanted(site)) continue;
    if (raw) use(site, {raw->share(shard)});
    if (all) use(site, {all->select(shard.rows(all->size()))});
  }
}

Preparation fit_to_sites(const JobConfig& job) {
  const Simulation& simulation = job.simulation.value();
  if (simulation.named.empty()) {
    return Preparation::fit(job.recipe.value(), simulation.data.raw.value().load(), job.holdout);
  }
  std::map<std::string, data::Summary> summaries;
  for (const NamedSite& site : simulation.named) {
    summaries[site.name] = summarize_site(job, site.data.raw.value().load());
  }
  return data::pool(job.recipe.value(), summaries);
}

}  // namespace weft::job
