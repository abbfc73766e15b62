#pragma once

#include <memory>
#include <weft/module.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// The module for one entry of a job's `layers`, sized to take `input`, whose first axis is the
/// batch. Its ops carry the entry's line.
std::shared_ptr<nn::Module> read_layer(const Setting& entry, const Shape& input);

/// The type of the input that a job's `layers` take: int64 if the first is an embedding.
DType input_type(const Setting& layers);

}  // namespace weft::job
