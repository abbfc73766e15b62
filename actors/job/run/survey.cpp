#include "actors/job/run/survey.hpp"

#include <set>
#include <weft/files.hpp>

#include "runtime/data/raw_data.hpp"

namespace weft::job {
namespace {

/// The inputs to try the model on. Only a table's input shape depends on the data.
std::vector<Port> possible_inputs(const JobConfig& job) {
  if (const std::optional<Port> known = data::input_of(job.recipe.value())) return {*known};
  std::set<std::int64_t> widths;
  if (const auto file = job.source.value()["model"].find("weights")) {
    for (const auto& [name, value] : load_weights(file->path())) {
      if (value.rank() > 0) widths.insert(value.size(-1));
    }
  } else {
    // Any width would do, unless a group norm's number of groups has to divide it.
    for (std::int64_t width = 24; width < 48; ++width) widths.insert(width);
  }
  std::vector<Port> inputs;
  inputs.reserve(widths.size());
  for (const std::int64_t width : widths) inputs.push_back({"features", {batch, width}});
  return inputs;
}

}  // namespace

TrainingConfig training_before_survey(const JobConfig& job) {
  std::optional<std::string> first_failure;
  for (const Port& input : possible_inputs(job)) {
    try {
      return training_for(job, input);
    } catch (const Error& error) {
      if (!first_failure) first_failure = error.what();
    }
  }
  throw Error(first_failure.value_or("model.weights has no weight that takes the inputs"));
}

Preparation survey_for(const JobConfig& job, const std::vector<Node>& sites,
                       const FederationOptions& options) {
  const Recipe& recipe = job.recipe.value();
  // Simulated sites need no approval.
  if (job.simulation) return survey(sites, job.training.dataset, recipe, job.holdout);
  return survey(sites, training_before_survey(job), recipe, options);
}

}  // namespace weft::job
