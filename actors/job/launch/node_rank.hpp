#pragma once

#include <optional>
#include <weft/launch.hpp>

#include "actors/job/launch/launcher.hpp"
#include "actors/net/launch_messages.hpp"

namespace weft::job {

/// launch() for a rank above 0: finds rank 0, and runs a node whenever the driver asks for one.
/// `given` is the record of a launch that meets at an address.
int run_node_rank(const LaunchOptions& options, const RankInfo& rank,
                  const std::optional<actors::RendezvousRecord>& given);

}  // namespace weft::job
