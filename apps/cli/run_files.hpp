#pragma once

// The names of the files in a run's folder. report/history.hpp has those of the report.

namespace weft::cli {

inline constexpr const char* weights_name = "model.safetensors";
inline constexpr const char* plan_name = "model.plan";
inline constexpr const char* best_weights_name = "best.safetensors";
inline constexpr const char* best_plan_name = "best.plan";
inline constexpr const char* preparation_name = "preparation.json";
inline constexpr const char* checkpoint_name = "checkpoint";
inline constexpr const char* spare_name = "checkpoint.previous";
inline constexpr const char* sites_name = "sites";

}  // namespace weft::cli
