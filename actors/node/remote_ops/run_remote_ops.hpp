// Where the ops that a driver sends to a node are computed. The tensor store has checked and
// batched them in a Stream, and the node's worker calls this.

#pragma once

#include <string>

#include "actors/core/protocol.hpp"
#include "kernels/backend.hpp"

namespace weft::actors {

/// Runs the program of a Compute message, or makes the copy to or from the device that a Copy asks
/// for. An op that fails gives a fault in place of its result; any other failure is thrown. `place`
/// names the node and the device in messages.
Computed run_remote_ops(Envelope& request, kernels::Backend& backend, const std::string& place);

}  // namespace weft::actors
