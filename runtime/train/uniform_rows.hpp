#pragma once

#include <optional>
#include <vector>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// A test of whether the elements of one of a model's inputs equal a number.
struct TokenComparison {
  std::size_t input;
  std::int64_t number;
};

/// Checks that a model treats all rows alike, so that trying it on a few rows shows what it does
/// with the others. That holds if it never combines rows, and if no condition, index or rounded
/// number depends on a row's content, other than on the input `mask`. Tokens may still be looked up
/// in a table, and compared with a number. Returns those comparisons, or nothing if the check
/// fails.
///
/// `program` is a plan's, and its first `inputs` inputs are the model's.
std::optional<std::vector<TokenComparison>> check_uniform_rows(const Program& program,
                                                               std::size_t inputs,
                                                               std::size_t mask);

/// Whether some value of a plan's program has an element for each pair of rows.
bool pairs_rows(const Program& program);

}  // namespace weft::detail
