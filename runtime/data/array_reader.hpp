#pragma once

#include <cstdint>
#include <vector>

#include "runtime/data/formats.hpp"
#include "runtime/ir/array.hpp"

namespace weft::data {

/// Reads the array that `stored` describes, converted to row-major order and one of Weft's types.
detail::Array read_array(Input& input, const Stored& stored);

/// Like read_array, but keeps only `rows`, which must be in ascending order.
detail::Array read_rows(Input& input, const Stored& stored, const std::vector<std::int64_t>& rows);

}  // namespace weft::data
