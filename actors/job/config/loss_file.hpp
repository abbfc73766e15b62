#pragma once

#include <weft/plan.hpp>
#include <weft/training.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

// Both take the table of `loss = { file = ... }`.

/// The plan or ONNX file, as a loss that takes all the model's outputs in their order and then its
/// labels.
Plan read_loss_file(const Setting& table, const Plan& model);

/// Task::other, unless the table has a `task`.
Task read_loss_file_task(const Setting& table);

}  // namespace weft::job
