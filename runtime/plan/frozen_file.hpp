#pragma once

// What plan_file.cpp needs of the file of frozen weights. docs/formats.md describes that file.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <weft/plan.hpp>

namespace weft::detail {

/// Identifies the types, shapes and values of a plan's frozen weights.
std::string frozen_id(const PlanData& plan);
/// Throws unless `id` is 64 hex digits.
std::string frozen_file_name(std::string_view id);

/// Looks for the file beside a plan's, and then in the folders above: a simulated site's own plan
/// is in sites/NAME/jobs/ID of the run's folder.
std::optional<std::filesystem::path> find_frozen_file(const std::filesystem::path& plan_file,
                                                      std::string_view id);

/// Gives a plan from `plan_file` the values of its frozen weights.
Plan with_frozen_from_file(const Plan& plan, const std::filesystem::path& plan_file,
                           std::string_view id);

}  // namespace weft::detail
