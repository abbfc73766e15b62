#pragma once

#include <vector>

#include "actors/messages/streams.hpp"

namespace weft::actors {

/// Each number in `x * 0.5` is an instruction of its own. Of those that a batch makes, uses only in
/// instructions and frees, this keeps one for each value.
void share_constants(std::vector<Step>& steps);

}  // namespace weft::actors
