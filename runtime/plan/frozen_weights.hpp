#pragma once

// Frozen weights are large and never change. So they are known by their digests, and are sent and
// stored apart from their plan.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <weft/plan.hpp>

namespace weft::detail {

/// A smaller weight goes to a site with its plan, since a file of its own would cost more.
inline constexpr std::size_t least_bytes_sent_apart = 4096;

/// The plan with the digests of its frozen weights in PlanData::digests, so that the plans that are
/// made from it need not hash them again. A job with such a model sends the large ones by digest.
Plan with_frozen_digests(const Plan& plan);

/// The SHA-256, in hex, of a frozen weight's bytes. None if it has neither a value nor a digest.
std::optional<std::string> frozen_digest(const PlanData& plan, std::size_t weight);

/// The plan without the values of its frozen weights.
Plan without_frozen_values(const Plan& plan);

/// Takes the values out of the large weights whose digests the plan has. Returns the digests of all
/// its weights that are then without a value, by their positions.
std::map<std::uint32_t, std::string> replace_by_digests(Plan& plan);
/// The reverse, for a plan that a peer has sent: the digests are only its claims, until the values
/// are checked against them. Throws unless each is of a frozen weight that has no value.
Plan with_claimed_digests(const Plan& plan, const std::map<std::uint32_t, std::string>& digests);

bool is_sha256_hex(std::string_view text);

/// Writes the model's frozen weights into a file in `folder`, unless it is there and undamaged.
void save_frozen_file(const std::filesystem::path& folder, const Plan& model);
/// Like Plan::save, but without the frozen weights. Their file must be beside the plan or in a
/// folder a little above it, and is written beside it if it is not.
void save_without_frozen(const std::filesystem::path& file, const Plan& model);

/// The name of the file of frozen weights that a saved plan needs, if any. Reads no tensor. Throws
/// if the plan is damaged.
std::optional<std::string> frozen_file_needed(const std::filesystem::path& plan_file);
bool is_frozen_file(const std::filesystem::path& file);

}  // namespace weft::detail
