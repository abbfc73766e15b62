#include "actors/job/config/nearest_name.hpp"

#include <algorithm>
#include <numeric>

#include "actors/job/common/text.hpp"

namespace weft::job {
namespace {

constexpr std::size_t longest_word = 80;

/// The fewest letters to add, drop, change or swap with a neighbour, to turn `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> last = row;
  std::vector<std::size_t> before_last = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    before_last.swap(last);
    last.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t change = a[i - 1] == b[j - 1] ? 0 : 1;
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], before_last[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string_view> nearest(std::string_view word,
                                        const std::vector<std::string_view>& names) {
  const std::string typed = lower_case(word.substr(0, longest_word));
  std::optional<std::string_view> best;
  std::size_t best_distance = std::string::npos;
  for (const std::string_view name : names) {
    const std::size_t distance = edit_distance(typed, name);
    // "batch_size" is far from "batch" in letters, but not in meaning.
    const bool close = distance <= std::max<std::size_t>({1, name.size() / 3, typed.size() / 3}) ||
                       typed.find(name) != std::string::npos ||
                       (typed.size() >= 3 && name.find(typed) != std::string::npos);
    if (close && distance < best_distance) {
      best = name;
      best_distance = distance;
    }
  }
  return best;
}

}  // namespace weft::job
