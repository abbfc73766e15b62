#pragma once

// A job without [train], which only evaluates a finished model. docs/evaluation.md has its keys.

#include <optional>
#include <string>
#include <string_view>

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// Whether the file is such a job: it has a model's file and [evaluate], and nothing of training.
bool is_evaluation_job(const Setting& file);
/// As read_job(). It reads the labels of arrays, if their task is not given.
JobConfig read_evaluation_job(const Setting& file, const std::optional<std::string>& listen);

/// The value of the key `task`, such as "binary". Empty for Task::other.
std::string_view task_key(Task task);

}  // namespace weft::job
