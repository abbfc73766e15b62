#include "runtime/data/dates.hpp"

#include <algorithm>
#include <chrono>

namespace weft::data {
namespace {

/// Takes the parts of a date off the front of a text.
class DateScanner {
 public:
  explicit DateScanner(std::string_view text) : rest_(text) {}

  bool at_end() const { return rest_.empty(); }

  /// Takes one of the characters, and returns it. Returns 0 if the text starts with none of them.
  char mark(std::string_view marks) {
    if (rest_.empty() || marks.find(rest_.front()) == std::string_view::npos) return 0;
    const char found = rest_.front();
    rest_.remove_prefix(1);
    return found;
  }

  bool word(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  /// Takes a number of `least` to `most` digits.
  std::optional<int> number(std::size_t least, std::size_t most) {
    const std::size_t count = std::min({rest_.find_first_not_of("0123456789"), rest_.size(), most});
    if (count < least) return {};
    int value = 0;
    for (const char digit : rest_.substr(0, count)) value = 10 * value + (digit - '0');
    rest_.remove_prefix(count);
    return value;
  }

  /// A year, a month and a day, which need not exist.
  std::optional<std::chrono::year_month_day> date() {
    const std::optional<int> year = number(4, 4);
    const char separator = mark("-/");
    const std::optional<int> month = number(1, 2);
    if (!year || separator == 0 || !month || mark({&separator, 1}) == 0) return {};
    const std::optional<int> day = number(1, 2);
    if (!day) return {};
    return std::chrono::year(*year) / *month / *day;
  }

  /// The seconds since midnight. ISO 8601 allows a leap second, and 24:00 for the end of a day.
  std::optional<double> time() {
    const std::optional<int> hours = number(1, 2);
    const std::optional<int> minutes = word(":") ? number(2, 2) : std::nullopt;
    if (!hours || !minutes || *minutes > 59) return {};
    double seconds = *hours * 3600 + *minutes * 60;
    if (word(":")) {
      const std::optional<int> whole = number(2, 2);
      const std::optional<double> part = mark(".,") != 0 ? fraction() : 0;
      if (!whole || *whole > 60 || !part) return {};
      seconds += *whole + *part;
    }
    if (*hours > 23 && seconds != 24 * 3600) return {};
    return seconds;
  }

  /// The seconds that the time is ahead of UTC.
  std::optional<int> offset() {
    word(" ");
    if (at_end() || mark("Zz") != 0 || word("UTC")) return 0;
    const char sign = mark("+-");
    const std::optional<int> hours = number(2, 2);
    const std::optional<int> minutes = word(":") || !at_end() ? number(2, 2) : 0;
    if (sign == 0 || !hours || *hours > 23 || !minutes || *minutes > 59) return {};
    return (sign == '-' ? -60 : 60) * (*hours * 60 + *minutes);
  }

 private:
  std::optional<double> fraction() {
    std::optional<double> value;
    for (double unit = 0.1; const std::optional<int> digit = number(1, 1); unit /= 10) {
      value = value.value_or(0) + *digit * unit;
    }
    return value;
  }

  std::string_view rest_;
};

}  // namespace

bool has_date_form(std::string_view cell) {
  DateScanner scanner(cell);
  return scanner.date() && (scanner.at_end() || scanner.mark("Tt ") != 0);
}

std::optional<double> read_date(std::string_view cell) {
  DateScanner scanner(cell);
  const auto date = scanner.date();
  if (!date || !date->ok()) return {};
  const auto days = static_cast<double>(std::chrono::sys_days(*date).time_since_epoch().count());
  if (scanner.at_end()) return days;
  const std::optional<double> time = scanner.mark("Tt ") != 0 ? scanner.time() : std::nullopt;
  const std::optional<int> offset = scanner.offset();
  if (!time || !offset || !scanner.at_end()) return {};
  return days + (*time - *offset) / (24 * 3600);
}

bool has_year_last(std::string_view cell) {
  DateScanner scanner(cell);
  const auto part = [&] { return scanner.number(1, 2) && scanner.mark("/.-") != 0; };
  const bool has_first = part();
  return has_first && part() && scanner.number(2, 4) && (scanner.at_end() || scanner.word(" "));
}

}  // namespace weft::data
