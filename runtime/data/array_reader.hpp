#pragma once

#include <cstdint>
#include <vector>

#include "runtime/data/formats.hpp"
#include "runtime/ir/array.hpp"

namespace weft::data {

/// The array that a header described, row-major and in one of Weft's types.
detail::Array read_array(Input& input, const Stored& stored);

/// The same for only some rows, which are ascending. No other row is kept.
detail::Array read_rows(Input& input, const Stored& stored, const std::vector<std::int64_t>& rows);

}  // namespace weft::data
