#pragma once

#include <functional>
#include <optional>
#include <weft/training.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

struct Loss {
  std::function<Tensor(const Tensor& output, const Tensor& labels)> function;
  Port labels;
  std::optional<std::int64_t> classes;  ///< How many, if the labels are classes.
  std::optional<std::int64_t> ignored_label;
};

/// The loss that a job's [train] table names, with its options, for a model that gives `output`.
Loss read_loss(const Setting& train, const Port& output);

/// What that loss takes the model's output for.
Task read_task(const Setting& train);

}  // namespace weft::job
