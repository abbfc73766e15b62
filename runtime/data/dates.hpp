#pragma once

// Dates and times in a table's cells.

#include <optional>
#include <string_view>

namespace weft::data {

/// Whether the cell begins like an ISO 8601 date: a year of four digits, a month and a day.
bool has_date_form(std::string_view cell);

/// The days from 1970-01-01T00:00Z to a date such as 2024-01-31, 2024-01-31 08:30 or
/// 2024-01-31T08:30:00.5+01:00. Without an offset the time is UTC, whatever this machine's zone is.
/// Nothing if the cell has another form, or if there is no such day or time.
std::optional<double> read_date(std::string_view cell);

/// Whether the cell is a date that has its year last, such as 01/02/2024 or 1.2.24.
bool has_year_last(std::string_view cell);

}  // namespace weft::data
