#pragma once

// The lines of a run's metrics.jsonl. docs/jobs.md gives the fields.

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <weft/federation.hpp>

#include <weft/job.hpp>

namespace weft::job {

using MetricsLine = nlohmann::ordered_json;

MetricsLine metrics_line(const RoundResult& round, const Evaluations& evaluations,
                         std::int64_t best_round);
/// Reads one round's line. Returns an empty object if the file has no valid line for that round.
MetricsLine read_metrics_line(const std::filesystem::path& file, std::int64_t round);
/// The length in bytes of a file's first `count` lines, or of all its complete lines if there are
/// fewer.
std::size_t length_of_lines(const std::filesystem::path& file, std::int64_t count);

/// Whether a round's training loss is well above that of the run's first round.
bool has_risen(const MetricsLine& round, const MetricsLine& first);
/// Whether a round's losses are so far above those of the run's first round that its model is
/// useless. `is_prepared`: whether a preparation has standardised the rows and labels.
bool has_diverged(const MetricsLine& round, const MetricsLine& first, bool is_prepared);

}  // namespace weft::job
