#include "actors/job/launch/launcher.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>
#include <thread>
#include <weft/error.hpp>
#include <weft/threads.hpp>

#include "actors/job/common/text.hpp"
#include "actors/net/launch_messages.hpp"

namespace weft::job {
namespace {

using actors::max_launch_size;

constexpr int most_local_cores = 1 << 20;

class LauncherVariables {
 public:
  LauncherVariables(const Variables& variables, bool has_terminal)
      : variables_(variables), has_terminal_(has_terminal) {}

  bool has_terminal() const { return has_terminal_; }
  bool has(const std::string& name) const { return variables_.contains(name); }
  std::string text(const std::string& name) const { return has(name) ? variables_.at(name) : ""; }

  /// Without a `fallback`, the variable must be set.
  int number(const std::string& name, int least, int most, std::optional<int> fallback = {}) const {
    if (!has(name) && fallback) return *fallback;
    if (!has(name))
      throw Error(fmt::format("the launcher has given a rank, but {} is not set", name));
    const std::string& digits = variables_.at(name);
    int value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error == std::errc() && *end == '\0' && value >= least && value <= most) return value;
    throw Error(fmt::format("{} must be from {} to {}, not {}", name, least, most, quote(digits)));
  }

  /// Reads the four variables that most launchers have. The last two need not be set.
  RankInfo ranks(const std::string& rank, const std::string& size, const std::string& local_rank,
                 const std::string& local_size) const {
    RankInfo info{.size = number(size, 1, max_launch_size)};
    info.rank = number(rank, 0, info.size - 1);
    info.local_rank = number(local_rank, 0, max_launch_size, 0);
    info.local_size = number(local_size, 1, max_launch_size, 1);
    info.is_one_machine = info.local_size == info.size;
    return info;
  }

  std::string joined(std::initializer_list<const char*> names) const {
    std::string all;
    for (const char* name : names) all += text(name) + '\n';
    return all;
  }

 private:
  const Variables& variables_;
  bool has_terminal_;
};

using MaybeRank = std::optional<RankInfo>;

/// Variables that the user sets, for any other launcher.
MaybeRank own_rank(const LauncherVariables& in) {
  if (!in.has("WEFT_RANK")) return {};
  RankInfo info = in.ranks("WEFT_RANK", "WEFT_SIZE", "WEFT_LOCAL_RANK", "WEFT_LOCAL_SIZE");
  info.is_one_machine = false;  // Each may have a network namespace of its own.
  return info;
}

/// PyTorch's variables, which scripts also set by hand.
MaybeRank pytorch_rank(const LauncherVariables& in) {
  if (!in.has("RANK") || !in.has("WORLD_SIZE") || !in.has("LOCAL_RANK")) return {};
  RankInfo info = in.ranks("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE");
  // Not the count of restarts, which may differ between machines.
  info.launch_id = in.joined({"TORCHELASTIC_RUN_ID", "MASTER_PORT"});
  return info;
}

MaybeRank torchrun_rank(const LauncherVariables& in) {
  return in.has("TORCHELASTIC_RUN_ID") ? pytorch_rank(in) : std::nullopt;
}

MaybeRank mpi_rank(const LauncherVariables& in) {
  RankInfo info;
  if (in.has("OMPI_COMM_WORLD_RANK")) {
    info = in.ranks("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                    "OMPI_COMM_WORLD_LOCAL_SIZE");
    info.launch_id = in.joined({"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"});
  } else if (in.has("PMI_RANK") && in.has("MPI_LOCALRANKID")) {  // MPICH; srun sets only the first.
    info = in.ranks("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
    info.launch_id = in.joined({"SLURM_JOB_ID", "PBS_JOBID"});
  } else {
    return {};
  }
  // mpirun binds a rank to a core or a socket, so the rank cannot see how many all have together.
  info.local_cores = in.number("SLURM_CPUS_ON_NODE", 1, most_local_cores,
                               static_cast<int>(std::thread::hardware_concurrency()));
  return info;
}

/// Looks a machine up in a list of task counts such as "2(x3),1". Gives 1 if it is not there.
int slurm_tasks_on(const std::string& list, int machine) {
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    int tasks = 1;
    int repeats = 1;
    std::from_chars(entry.data(), entry.data() + entry.size(), tasks);
    if (const std::size_t at = entry.find("(x"); at != std::string::npos) {
      std::from_chars(entry.data() + at + 2, entry.data() + entry.size(), repeats);
    }
    if (machine < repeats) return std::clamp(tasks, 1, max_launch_size);
    machine -= std::max(repeats, 0);
  }
  return 1;
}

/// Whether this is a task of srun. A batch script and an allocation's shell have rank 0 too.
bool is_srun_task(const LauncherVariables& in) {
  constexpr std::string_view interactive_step = "4294967290";
  if (!in.has("SLURM_PROCID") || in.text("SLURM_STEP_ID") == interactive_step) return false;
  if (in.text("SLURM_PROCID") != "0") return true;
  if (in.has("SLURM_PTY_PORT") && in.has_terminal()) return false;  // The shell of srun --pty.
  return in.has("SLURM_STEP_ID") || in.has("SLURM_STEP_NODELIST");
}

MaybeRank slurm_rank(const LauncherVariables& in) {
  if (!is_srun_task(in)) return {};
  const char* size = in.has("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS";
  RankInfo info = in.ranks("SLURM_PROCID", size, "SLURM_LOCALID", {});
  info.local_size = slurm_tasks_on(in.text("SLURM_STEP_TASKS_PER_NODE"),
                                   in.number("SLURM_NODEID", 0, max_launch_size, 0));
  info.is_one_machine = info.local_size == info.size;
  info.local_cores = in.number("SLURM_CPUS_ON_NODE", 1, most_local_cores, 0);
  info.launch_id = in.joined({"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"});
  return info;
}

/// Kubernetes gives only the index. Without a size, the pods are separate runs, as in a sweep.
MaybeRank kubernetes_rank(const LauncherVariables& in) {
  if (!in.has("JOB_COMPLETION_INDEX") || (!in.has("WEFT_SIZE") && !in.has("WEFT_SECRET")))
    return {};
  return in.ranks("JOB_COMPLETION_INDEX", "WEFT_SIZE", {}, {});
}

struct Launcher {
  std::string_view name;
  MaybeRank (*find)(const LauncherVariables&);
};

/// From the innermost to the outermost, as they are nested in practice.
constexpr std::array<Launcher, 6> launchers{{{"weft", own_rank},
                                             {"torchrun", torchrun_rank},
                                             {"mpirun", mpi_rank},
                                             {"srun", slurm_rank},
                                             {"torchrun", pytorch_rank},
                                             {"kubernetes", kubernetes_rank}}};

}  // namespace

Variables own_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals == std::string_view::npos || equals + 1 == text.size()) continue;
    variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

std::optional<RankInfo> find_rank(const Variables& variables, bool has_terminal) {
  const LauncherVariables in(variables, has_terminal);
  const std::string chosen = in.text("WEFT_LAUNCHER");
  if (chosen == "none") return {};
  for (const auto& [name, find] : launchers) {
    if (!chosen.empty() && chosen != name) continue;
    if (MaybeRank info = find(in)) return info;
  }
  if (chosen.empty()) return {};
  if (std::ranges::count(launchers, chosen, &Launcher::name) > 0) {
    throw Error(fmt::format("WEFT_LAUNCHER is {}, but that launcher has given no rank", chosen));
  }
  throw Error("WEFT_LAUNCHER must be srun, mpirun, torchrun, kubernetes, weft or none, not " +
              quote(chosen));
}

int share_of_cores(const RankInfo& rank, bool has_driver_here, int available) {
  const int nodes = std::max(1, rank.local_size - (has_driver_here ? 1 : 0));
  const int all = rank.local_cores > 0 ? rank.local_cores : available;
  return std::clamp(all / nodes, 1, std::min(available, max_threads));
}

}  // namespace weft::job
