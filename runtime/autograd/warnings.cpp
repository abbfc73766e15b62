#include "runtime/autograd/warnings.hpp"

#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/autograd/parameter_names.hpp"
#include "runtime/autograd/report_text.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tensor/cell.hpp"

namespace weft::detail {
namespace {

/// Whether this is the first warning for this line, name and cause. It serves parameters that are
/// recreated in each step, whose own `logged` bits do not last.
bool is_new_at_its_line(const MissingGradient& fault, const std::string& name) {
  static std::mutex mutex;
  static std::set<std::tuple<std::string, int, std::string, Cause>> logged;
  const std::scoped_lock lock(mutex);
  return logged.emplace(fault.location.file, fault.location.line, name, fault.cause).second;
}

}  // namespace

void log_once(std::span<const MissingGradient> missing) {
  constexpr unsigned first_of_steps = 16;
  std::vector<MissingGradient> unlogged;
  for (const MissingGradient& one : missing) {
    const unsigned bit =
        1U << (static_cast<unsigned>(one.cause) + (one.op == "step" ? first_of_steps : 0));
    const auto cell = one.cell.lock();
    if (!cell || (cell->leaf->logged.fetch_or(bit) & bit) != 0) continue;
    if (!is_of_temporary_layer(*cell->leaf) || is_new_at_its_line(one, cell->leaf->name)) {
      unlogged.push_back(one);
    }
  }
  if (unlogged.empty()) return;
  for (const std::string& line : describe(unlogged)) log(LogLevel::warning, line);
}

}  // namespace weft::detail
