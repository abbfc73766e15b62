// A folder's evaluation.json, and all that is derived from its counts.

#include <cmath>
#include <weft/ops.hpp>

#include "actors/job/folder/evaluation_file.hpp"
#include "runtime/train/metrics.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

std::string evaluation_seed(Task task, const Tensor& output, const Tensor& labels) {
  detail::MetricAccumulator counts(task, {});
  const std::vector<std::int64_t> rows{0, 1, 2, 3};
  counts.add(output, labels, rows, std::vector<bool>(std::int64_t{labels.numel()}, true));
  Evaluation site = counts.result();
  site.rows = std::ssize(rows);
  SiteEvaluations sites{.sites = {{"a", site}, {"b", site}}, .dropped = {{"c", "why"}}};
  sites.all = combine(sites.sites);
  return job::evaluation_text({1, task, {"no", "yes"}, {"ill"}, {site, sites}});
}

Seeds evaluation_seeds() {
  const Tensor scores = reshape(tensor<float>({1, -2, 3, 0, -1, 2, 0, 1, 4, 2, 2, -3}), {4, 3});
  const Tensor pairs = slice(scores, 1, 0, 2);
  const Tensor flags = reshape(tensor<float>({1, 0, 0, 1, 1, 1, 0, 0}), {4, 2});
  return {evaluation_seed(Task::classes, scores, tensor<std::int64_t>({0, 1, 2, 1})),
          evaluation_seed(Task::binary, pairs, flags),
          evaluation_seed(Task::regression, pairs, flags),
          evaluation_seed(Task::survival, slice(scores, 1, 0, 1), flags),
          evaluation_seed(Task::segmentation, reshape(pairs, {4, 1, 1, 2}), flags)};
}

bool use_evaluation(std::string_view input) {
  const job::EvaluationRecord record = job::parse_evaluation(input);
  const std::string written = job::evaluation_text(record);
  require(job::evaluation_text(job::parse_evaluation(written)) == written,
          "an evaluation that is written again stays the same");
  if (const auto& holdout = record.evaluations.holdout) {
    const Evaluation all = combine_folds({holdout->all, combine(holdout->sites)});
    require(!estimates(all).empty(), "every evaluation has a loss");
    require(curves(all).roc.size() <= Curves::max_points, "a curve has few points");
  }
  return true;
}

}  // namespace

const Target evaluations{"evaluations", evaluation_seeds, use_evaluation};

}  // namespace weft::fuzz
