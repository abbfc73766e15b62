#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/plan/plan_data.hpp"

namespace weft::detail {

/// The frozen weights that a site has been sent, by their digests: in memory while a job uses them,
/// and on the disk after that. One thread may use it at a time.
///
/// Each `owner`, a driver, has entries of its own, so it can neither use another's weights nor
/// learn whether the site has them. Every value is checked against its digest when it arrives, and
/// when it is read from the disk. A failure of the disk is logged, and only means that the weights
/// are sent again.
class FrozenWeightCache {
 public:
  static constexpr std::size_t max_files = 65536;
  /// The cache leaves this much of the disk free, for the site's other state.
  static constexpr std::uint64_t spare_disk_bytes = std::uint64_t{256} << 20;

  /// With an empty `state_dir`, nothing is kept on the disk.
  FrozenWeightCache(const std::filesystem::path& state_dir, std::uint64_t max_bytes);

  /// The positions of the plan's weights that have a digest, and no value yet.
  static std::vector<std::uint32_t> missing(const PlanData& plan);

  /// Gives the plan the values that the owner has sent before.
  void fill(const std::string& owner, PlanData& plan);
  /// Gives the plan these values for its missing weights, and keeps them. Throws if they do not
  /// match the digests. With an empty `owner`, which stands for a driver in this process, they are
  /// neither hashed nor kept.
  void add(const std::string& owner, PlanData& plan, std::span<const Array> values);

 private:
  using Paths = std::set<std::filesystem::path>;

  std::filesystem::path file_of(const std::string& owner, const std::string& digest) const;
  /// The entry for a value in memory, which is empty if no job holds it.
  std::weak_ptr<std::byte>& held(const std::string& owner, const std::string& digest,
                                 const Spec& spec);
  void store(const std::string& owner, const PlanData& plan);
  /// Removes the files that were used longest ago, other than `kept`, until the cache has room for
  /// that many more bytes and files. Returns the room that it has then, in bytes.
  std::uint64_t evict(std::uint64_t bytes, std::size_t files, const Paths& kept) const;

  std::filesystem::path folder_;  ///< Empty if there is none.
  std::uint64_t max_bytes_;
  std::map<std::string, std::weak_ptr<std::byte>> held_;
};

}  // namespace weft::detail
