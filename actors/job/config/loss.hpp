#pragma once

#include <optional>
#include <weft/training.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

struct Loss {
  Plan plan;
  bool is_built_in = false;             ///< If false, the loss's valid labels are unknown.
  std::optional<std::int64_t> classes;  ///< The number of classes, if the labels are classes.
  std::optional<std::int64_t> ignored_label;
};

/// Reads the loss of a job's [train] table: a built-in loss and its options, or a loss from a file.
Loss read_loss(const Setting& train, const Plan& model);

/// The task that the loss of a job's [train] table implies, such as classification or regression.
Task read_task(const Setting& train);

}  // namespace weft::job
