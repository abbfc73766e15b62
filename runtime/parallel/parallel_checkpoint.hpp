#pragma once

// The checkpoint of parallel training: a folder with an index, and a part from each node. All are
// Checkpoint files. A tensor is found by its weight's name, so any layout can load it.

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>
#include <weft/training.hpp>

#include "runtime/ir/array.hpp"

namespace weft::detail {

/// How far parallel training has come.
struct TrainingPosition {
  std::int64_t steps = 0;  ///< The optimiser's, in all.
  std::int64_t round = 0;  ///< The last that was begun. The other fields are of this round.
  std::int64_t round_steps = 0;
  std::int64_t samples = 0;
  double numerator = 0;
  double denominator = 0;
};

/// By the position of a weight: its value, and then any state of its optimiser.
using WeightParts = std::map<std::size_t, std::vector<Array>>;

struct ParallelCheckpoint {
  TrainingPosition position;
  WeightParts weights;  ///< All that are not frozen. Large tensors are mapped from their files.
};

/// A random id, which tells the parts of one checkpoint from older ones in the same folder.
std::string new_checkpoint_id();
std::filesystem::path part_file(const std::filesystem::path& folder, const std::string& id,
                                std::size_t number);

/// The arrays are in the CPU's memory.
void save_checkpoint_part(const std::filesystem::path& file, const TrainingConfig& config,
                          const WeightParts& weights);
/// Makes the parts with this id the folder's checkpoint, atomically, and removes all other parts.
void save_checkpoint_index(const std::filesystem::path& folder, const std::string& id,
                           std::size_t parts, const TrainingConfig& config,
                           const TrainingPosition& position);

/// Checks every file. Throws if one is damaged, or the checkpoint is of another model or optimiser.
ParallelCheckpoint map_parallel_checkpoint(const std::filesystem::path& folder,
                                           const TrainingConfig& config);

}  // namespace weft::detail
