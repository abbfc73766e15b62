#pragma once

#include <vector>

#include "actors/messages/streams.hpp"

namespace weft::actors {

/// Merges equal scalar constants in a batch of steps, since each number, as in `x * 0.5`, is an
/// instruction of its own. Only constants that the batch creates, uses only in instructions, and
/// frees are merged.
void share_constants(std::vector<Step>& steps);

}  // namespace weft::actors
