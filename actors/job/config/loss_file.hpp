#pragma once

#include <weft/plan.hpp>
#include <weft/training.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

// Both functions take the table of `loss = { file = ... }`.

/// Loads the plan or ONNX file as a loss whose inputs are all the model's outputs, in order, and
/// then the labels.
Plan read_loss_file(const Setting& table, const Plan& model);

/// The table's `task`, or Task::other if that key is absent.
Task read_loss_file_task(const Setting& table);

}  // namespace weft::job
