#include "runtime/autograd/alarms.hpp"

#include <vector>

#include "runtime/autograd/report.hpp"
#include "runtime/core/cell.hpp"
#include "runtime/core/text.hpp"

namespace weft::detail {

void log_once(std::span<const MissingGradient> missing) {
  constexpr unsigned first_of_steps = 16;
  std::vector<MissingGradient> news;
  for (const MissingGradient& one : missing) {
    const unsigned bit =
        1U << (static_cast<unsigned>(one.cause) + (one.op == "step" ? first_of_steps : 0));
    const auto cell = one.cell.lock();
    if (cell && (cell->leaf->logged.fetch_or(bit) & bit) == 0) news.push_back(one);
  }
  if (news.empty()) return;
  for (const std::string& line : describe(news)) log(LogLevel::warning, line);
}

}  // namespace weft::detail
