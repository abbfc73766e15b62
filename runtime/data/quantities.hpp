#pragma once

// Cells that have letters and yet are quantities: numbers with a unit, prices and dates.

#include <string_view>

#include "runtime/data/identifiers.hpp"

namespace weft::data {

/// "numbers with a unit", "prices" or "dates" if the cell looks like one of those. Otherwise empty.
std::string_view quantity_of(std::string_view cell);

/// The quantity_of that most of a column's distinct values share. Empty if there is none, or if the
/// values are so few that they work as categories.
std::string_view quantity_among(const ValueCounts& values);

}  // namespace weft::data
