#pragma once

// Small jobs and rows that the tests of the actors share.

#include <cstdint>
#include <string>
#include <vector>
#include <weft/federation.hpp>

#include "runtime/ir/array.hpp"
#include "tests/support/nodes.hpp"

namespace weft::test {

/// Four features to three classes, through tanh and dropout, on the dataset "rows".
TrainingConfig small_job();
/// The same, with more steps than any test waits for.
TrainingConfig endless_job();
/// Rows for those jobs. The seed fixes their values.
Dataset small_rows(std::int64_t count, std::uint64_t seed = 0);
/// The same, published as "rows".
Datasets published(std::int64_t count, std::uint64_t seed = 0);

/// In the order of their names, as messages hold them.
std::vector<detail::Array> arrays_of(const Weights& weights);
bool same_bits(const std::vector<detail::Array>& a, const std::vector<detail::Array>& b);
bool same_bits(const Weights& a, const Weights& b);

/// "site: reason" for each site that was left out.
std::string dropouts(const RoundResult& result);

}  // namespace weft::test
