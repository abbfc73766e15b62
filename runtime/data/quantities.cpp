#include "runtime/data/quantities.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <string>

#include "runtime/data/unicode.hpp"
#include "runtime/data/word_list.hpp"

namespace weft::data {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view with_unit = "numbers with a unit";

constexpr std::array<std::string_view, 12> months{"january",   "february", "march",    "april",
                                                  "may",       "june",     "july",     "august",
                                                  "september", "october",  "november", "december"};
/// The words other than months that a date or a time may contain, each surrounded by spaces.
constexpr std::string_view date_words =
    " st nd rd th of at am pm t z utc gmt mon tue wed thu fri sat sun monday tuesday wednesday "
    "thursday friday saturday sunday ";
constexpr std::string_view currencies =
    " usd eur gbp chf jpy cny rmb inr cad aud nzd sek nok dkk pln czk huf brl mxn zar krw rub sgd "
    "hkd rs rs. kr kr. fr. r$ us$ a$ c$ ";

/// Whether a lower-case cell is a date or a time, such as "Jan 3 2024", "3-Jan-24",
/// "2024-01-03T10:00Z" or "10:30 AM".
bool is_date(std::string_view cell) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyz";
  bool is_dated = cell.find(':') != std::string_view::npos;
  for (std::size_t at = cell.find_first_of(letters); at != std::string_view::npos;) {
    const std::size_t end = cell.find_first_not_of(letters, at);
    const std::string_view word = cell.substr(at, end - at);
    const auto abbreviates = [&](std::string_view month) { return month.starts_with(word); };
    if (word.size() >= 3 && std::ranges::any_of(months, abbreviates)) {
      is_dated = true;
    } else if (!is_in(date_words, word)) {
      return false;
    }
    at = cell.find_first_of(letters, end);
  }
  return is_dated;
}

/// The unit after the number that a cell starts with. Empty for "3a", "2nd" and "18-25 years".
std::string_view unit_of(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_not_of("+-<>=~ "), cell.size()));
  const std::size_t end = cell.find_first_not_of("0123456789.,' ");
  if (cell.find_first_of(decimal_digits) != 0 || end == std::string_view::npos) return {};
  const std::string_view unit = cell.substr(end);
  if (unit.find_first_of("-+") == 0 || unit.starts_with("to ")) return {};
  if (cell[end - 1] == ' ') return unit;
  if (unit.size() == 1) return is_in(" g m l s h k y d ", unit) ? unit : "";
  return is_in(" st nd rd th ", unit.substr(0, unit.find(' '))) ? "" : unit;
}

}  // namespace

std::string_view quantity_of(std::string_view cell) {
  const std::size_t first_digit = cell.find_first_of(decimal_digits);
  if (first_digit == std::string_view::npos) return {};
  const std::string lower = lower_case(cell);
  if (is_date(lower)) return "dates";
  std::string_view front = std::string_view(lower).substr(0, lower.find_first_of(decimal_digits));
  front = front.substr(0, front.find_last_not_of(" -\xC2\xA0") + 1);
  if (!front.empty() && is_in(currencies, front)) return "prices";
  return unit_of(lower).empty() ? "" : with_unit;
}

std::string_view quantity_among(const ValueCounts& values) {
  constexpr std::size_t least = 3;
  std::map<std::string_view, std::size_t> kinds;
  std::map<std::string, std::size_t> units;
  std::size_t with_commonest_unit = 0;
  for (const auto& [value, count] : values) {
    const std::string_view kind = quantity_of(value);
    ++kinds[kind];
    if (kind != with_unit) continue;
    with_commonest_unit =
        std::max(with_commonest_unit, ++units[std::string(unit_of(lower_case(value)))]);
  }
  // "1 low", "2 middle" and "3 high" share no unit.
  if (with_commonest_unit < least || 3 * with_commonest_unit < kinds[with_unit]) {
    kinds.erase(with_unit);
  }
  for (const auto& [kind, count] : kinds) {
    if (!kind.empty() && count >= least && 2 * count > values.size()) return kind;
  }
  return {};
}

}  // namespace weft::data
