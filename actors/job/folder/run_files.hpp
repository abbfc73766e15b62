#pragma once

// The names of the files in a run's folder.

namespace weft::job {

inline constexpr const char* weights_name = "model.safetensors";
inline constexpr const char* plan_name = "model.plan";
inline constexpr const char* best_weights_name = "best.safetensors";
inline constexpr const char* best_plan_name = "best.plan";
inline constexpr const char* preparation_name = "preparation.json";
inline constexpr const char* tokenizer_name = "tokenizer.json";
inline constexpr const char* checkpoint_name = "checkpoint";
inline constexpr const char* previous_checkpoint_name = "checkpoint.previous";
inline constexpr const char* sites_name = "sites";
inline constexpr const char* parts_name = "parts";
/// A parallel run's checkpoint within the round that follows the last finished one.
inline constexpr const char* unfinished_name = "parts/latest";
inline constexpr const char* metrics_name = "metrics.jsonl";
inline constexpr const char* summary_name = "run.json";
inline constexpr const char* report_name = "report.html";
inline constexpr const char* adapter_name = "adapter";
inline constexpr const char* part_list_name = "study.json";
inline constexpr const char* sweep_plan_name = "sweep.json";
inline constexpr const char* comparison_csv_name = "comparison.csv";
inline constexpr const char* comparison_json_name = "comparison.json";

/// Ends the name of a round's file until the round is committed.
inline constexpr const char* staged_suffix = ".next";

}  // namespace weft::job
