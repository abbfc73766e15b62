#pragma once

// Reads a process's rank from the environment variables of the launcher that started it.

#include <map>
#include <optional>
#include <string>

namespace weft::job {

using Variables = std::map<std::string, std::string>;

/// This process's environment, without its empty variables.
Variables own_variables();

struct RankInfo {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;  ///< How many ranks are on this machine.
  /// Whether the launcher says that no rank is on another machine.
  bool is_one_machine = false;
  /// How many cores this machine's ranks have together. 0 if each may use all of them, so that
  /// available_cores() gives the number.
  int local_cores = 0;
  /// The same for all ranks of one launch, and different for another, as far as the launcher tells.
  std::string launch_id;
};

/// The rank under the innermost launcher. None without a launcher, as in a Slurm batch script.
/// `has_terminal` says whether standard input is a terminal. Throws for malformed variables.
std::optional<RankInfo> find_rank(const Variables& variables, bool has_terminal = false);

/// A node's share of its machine's cores, of which this process may use `available`. The driver
/// mostly waits, so it gets no share.
int share_of_cores(const RankInfo& rank, bool has_driver_here, int available);

}  // namespace weft::job
