#pragma once

// A key that names a model's file, or that stands for a plan which the program gave in memory.

#include "actors/job/common/errors.hpp"
#include "actors/job/config/settings.hpp"
#include "actors/job/folder/saved_model.hpp"

namespace weft::job {

inline Plan read_plan(const Setting& file, bool is_mapped = false) {
  if (const Plan* given = file.object<Plan>()) return *given;
  const std::filesystem::path path = file.path();
  return in_context(file.label(), [&] { return is_mapped ? map_model(path) : load_model(path); });
}

inline ModelInfo read_plan_info(const Setting& file) {
  if (const Plan* given = file.object<Plan>()) return info_of(*given).value_or(ModelInfo());
  const std::filesystem::path path = file.path();
  return in_context(file.label(), [&] { return load_saved_model(path, true).info; });
}

}  // namespace weft::job
