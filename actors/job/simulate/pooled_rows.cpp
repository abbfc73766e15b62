#include "actors/job/simulate/pooled_rows.hpp"

#include <algorithm>
#include <weft/evaluation.hpp>
#include <weft/ops.hpp>

#include "actors/core/installation.hpp"
#include "actors/job/common/errors.hpp"
#include "actors/job/simulate/site_rows.hpp"
#include "actors/node/jobs/job_data.hpp"
#include "runtime/data/token_rows.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/metrics.hpp"

namespace weft::job {
namespace {

std::map<std::string, data::Split> split_at_each_site(const JobConfig& job,
                                                      const RunControl& control) {
  const actors::Install install = actors::installation(job.training, job.options());
  std::map<std::string, data::Split> sites;
  load_site_rows(job, control, [&](const std::string& site, const PublishedDataset& dataset) {
    actors::Attachments rows{.stop = control.options().stop};
    const auto attach = [](const PublishedDataset::Rows& from, auto& arrays, auto& raw) {
      if (const auto* own = std::get_if<RawData>(&from)) raw = *own;
      if (const auto* own = std::get_if<Dataset>(&from)) arrays = *own;
    };
    attach(dataset.rows, rows.dataset, rows.raw);
    if (dataset.test && job.holdout.rows == HeldRows::test_split) {
      attach(*dataset.test, rows.test_dataset, rows.test_raw);
    }
    sites.emplace(site, in_context(site, [&] { return actors::rows_of(install, rows); }));
  });
  return sites;
}

/// Joins the rows of tensors. Sites' arrays may differ in type, and in how a row is shaped. Rows of
/// tokens may differ in length, and are padded with `filler`.
Tensor join_rows(std::vector<Tensor> parts, std::optional<std::int64_t> filler) {
  DType dtype = parts[0].dtype();
  Shape shape = parts[0].shape();
  for (const Tensor& part : parts) {
    if (part.dtype() != dtype) {
      dtype = is_floating(dtype) || is_floating(part.dtype()) ? DType::float64 : DType::int64;
    }
    if (filler) shape[1] = std::max<std::int64_t>(shape[1], part.size(1));
  }
  for (Tensor& part : parts) {
    part = part.to(dtype);
    shape[0] = part.size(0);
    if (filler && part.size(1) != shape[1]) {
      const std::int64_t missing = std::int64_t{shape[1]} - std::int64_t{part.size(1)};
      part = cat({part, full({shape[0], missing}, *filler, part.dtype())}, 1);
    }
    part = reshape(part, shape);
  }
  return cat(parts);
}

/// `pad` is the id of padding, if the rows are tokens of varying length.
Dataset join_datasets(const std::vector<Dataset>& parts, std::optional<std::int64_t> pad) {
  const detail::Untracked untracked;
  const auto join = [&](NamedTensors (Dataset::*named)() const, std::int64_t usual_filler) {
    NamedTensors joined = (parts[0].*named)();
    for (auto& [name, whole] : joined) {
      std::vector<Tensor> tensors;
      for (const Dataset& part : parts) {
        const NamedTensors own = (part.*named)();
        if (!own.contains(name)) throw Error("the sites' arrays have different names");
        tensors.push_back(own.at(name));
      }
      std::optional<std::int64_t> filler;
      if (pad && whole.rank() == 2) filler = name == data::ids_name ? *pad : usual_filler;
      whole = join_rows(std::move(tensors), filler);
    }
    return joined;
  };
  return Dataset(join(&Dataset::named_features, 0), join(&Dataset::named_labels, ignored_label));
}

/// Makes rows of several sources, as if they followed each other in one.
struct JoinedSources {
  std::vector<RowSource> sources;
  std::vector<std::int64_t> starts;
  std::optional<std::int64_t> pad;

  Dataset operator()(const std::vector<std::int64_t>& rows,
                     std::optional<std::uint64_t> key) const {
    if (rows.empty()) return sources[0].take({});
    std::map<std::size_t, std::vector<std::size_t>> positions;  // In `rows`, by source.
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const auto source = std::ranges::upper_bound(starts, rows[i]) - starts.begin() - 1;
      positions[static_cast<std::size_t>(source)].push_back(i);
    }
    std::vector<Dataset> parts;
    std::vector<std::int64_t> order(rows.size());
    std::int64_t made = 0;
    for (const auto& [source, places] : positions) {
      std::vector<std::int64_t> own;
      for (const std::size_t place : places) {
        own.push_back(rows[place] - starts[source]);
        order[place] = made++;
      }
      parts.push_back(sources[source].take(own, key ? std::optional(*key + source) : key));
    }
    return join_datasets(parts, pad).select(order);
  }
};

RowSource join_training_rows(const std::map<std::string, data::Split>& sites,
                             const JobConfig& job) {
  JoinedSources joined;
  std::vector<Dataset> stored;
  std::int64_t size = 0;
  for (const auto& [site, rows] : sites) {
    if (rows.training.size() == 0) continue;
    joined.sources.push_back(rows.training);
    joined.starts.push_back(size);
    size += rows.training.size();
    if (rows.training.in_memory()) stored.push_back(rows.training.stored());
  }
  if (size == 0) throw Error("no site has a row to train on");
  if (stored.size() == joined.sources.size()) return join_datasets(stored, {});
  const RowShapes shapes = joined.sources[0].shapes();
  if (shapes == RowShapes::at_most) joined.pad = data::pad_id(job.preparation->recipe().text);
  return {size, std::move(joined), shapes};
}

}  // namespace

PooledRows::PooledRows(const JobConfig& job, const RunControl& control)
    : control_(control),
      sites_(split_at_each_site(job, control)),
      training_(join_training_rows(sites_, job)) {}

SiteEvaluations PooledRows::evaluate(const Plan& model, const JobConfig& job) const {
  SiteEvaluations result;
  for (const auto& [site, rows] : sites_) {
    if (!rows.held || rows.held->size() == 0) continue;
    const auto take = [&](const auto& numbers, auto key) {
      control_.throw_if_stopped();
      return rows.held->take(numbers, key);
    };
    Evaluation& evaluation = result.sites[site] =
        detail::evaluate_at_least({1, rows.held_groups}, model, job.training.loss,
                                  {rows.held->size(), take, rows.held->shapes()}, job.task);
    evaluation.on_test_split = job.holdout.rows == HeldRows::test_split;
  }
  if (!result.sites.empty()) result.all = combine(result.sites);
  return result;
}

}  // namespace weft::job
