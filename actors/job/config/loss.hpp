#pragma once

#include <optional>
#include <weft/training.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

struct Loss {
  Plan plan;
  bool is_built_in = false;             ///< If not, nothing is known of which labels it takes.
  std::optional<std::int64_t> classes;  ///< How many, if the labels are classes.
  std::optional<std::int64_t> ignored_label;
};

/// The loss that a job's [train] table gives by its name or as a file, with its options.
Loss read_loss(const Setting& train, const Plan& model);

/// What that loss takes the model's output for.
Task read_task(const Setting& train);

}  // namespace weft::job
