#pragma once

#include <optional>
#include <weft/preparation.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

struct Loss {
  Plan plan;
  bool is_built_in = false;             ///< If false, the loss's valid labels are unknown.
  std::optional<std::int64_t> classes;  ///< The number of classes, if the labels are classes.
  std::optional<std::int64_t> ignored_label;
  bool is_by_pixel = false;  ///< Whether it is a loss of classes with a label for each pixel.
};

/// Reads the loss of a job's [train] table: a built-in loss and its options, or a loss from a file.
/// `recipe` is that of the job's raw data, if it has any. With `may_segment`, a loss of
/// classes also takes an output with a score for each class and pixel.
Loss read_loss(const Setting& train, const Plan& model, const std::optional<Recipe>& recipe,
               bool may_segment);

/// The task that the loss of a job's [train] table implies, such as classification or regression.
Task read_task(const Setting& train);

}  // namespace weft::job
