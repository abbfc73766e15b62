#pragma once

// Tells columns of names and ids from ordinary categories, by their names and their values. These
// are guesses, to keep a mistake from sending a list of people to the coordinator.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace weft::data {

/// How many rows have each value.
using ValueCounts = std::map<std::string, std::int64_t>;

/// Whether a column of that name numbers the rows, and so may be renumbered. Holdouts depend on the
/// answer, so it must never change.
bool names_row_id(std::string_view name);

/// Whether the column's name says that it identifies people or records. Also applies to numeric
/// columns.
bool is_named_as_ids(std::string_view name, const ValueCounts& values);

/// Whether values that would be categories look like names, ids or free text.
bool looks_like_ids(std::string_view name, const ValueCounts& values);

/// Whether `distinct` values in `cells` cells are too many to be categories.
bool are_too_many_categories(std::size_t distinct, std::size_t cells);

}  // namespace weft::data
