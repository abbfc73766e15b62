// What the processes of a launch read: their lines to each other, and a launcher's variables.

#include <sstream>

#include "actors/job/launch/launcher.hpp"
#include "actors/net/launch_messages.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

Seeds launch_seeds() {
  return {
      byte(0) + actors::RendezvousRecord{"secret", {"198.51.100.1:7700", "[::1]:7700"}}.line(),
      byte(1) + actors::LaunchOffer{5, actors::Duration(9), "secret", "[::]:0", "a:1"}.line(),
      byte(2) + actors::LaunchState{7700, actors::NodeMetrics::everyone, 143}.line(),
      byte(3) + "SLURM_PROCID 5 SLURM_NTASKS 7 SLURM_NODEID 2 SLURM_STEP_TASKS_PER_NODE 2(x2),3",
      byte(3) + "OMPI_COMM_WORLD_RANK 1 OMPI_COMM_WORLD_SIZE 2 WEFT_LAUNCHER mpirun"};
}

template <class Line>
bool read_launch_line(std::string_view input) {
  const std::string written = Line::parse(input).line();
  // Writing "localhost" as a number may make a line too long.
  require(written.size() > actors::max_launch_line_bytes || Line::parse(written).line() == written,
          "a line that is written again stays the same");
  return true;
}

bool read_launcher_variables(std::string_view input) {
  job::Variables variables;
  std::istringstream words{std::string(input)};
  for (std::string name, value; words >> name >> value;) variables[name] = value;
  const auto info = job::find_rank(variables);
  require(!info || (info->rank < info->size && job::share_of_cores(*info, true, 4) >= 1),
          "a rank is within the launch, and has a core");
  return info.has_value();
}

bool read_launch(std::string_view input) {
  switch (take_byte(input) % 4) {
    case 0: return read_launch_line<actors::RendezvousRecord>(input);
    case 1: return read_launch_line<actors::LaunchOffer>(input);
    case 2: return read_launch_line<actors::LaunchState>(input);
    default: return read_launcher_variables(input);
  }
}

}  // namespace

const Target launches{"launches", launch_seeds, read_launch};

}  // namespace weft::fuzz
