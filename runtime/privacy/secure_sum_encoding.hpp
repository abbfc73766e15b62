#pragma once

// Converts a round's update to the 64-bit words of a secure sum, and back.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/ir/array.hpp"

namespace weft::detail {

/// One site's update, of at least one row, or the mean of all of them.
struct SummedUpdate {
  std::vector<Array> weights;
  std::int64_t rows = 0;
  std::int64_t samples = 0;
  double loss = 0;
  std::int64_t clipped = 0;  ///< In a mean: how many of the sites' values were clipped.
  double loss_weight = 0;    ///< The denominator of `loss`. In a mean, the sites' total.
};

// `start` holds the weights that the round began with. The changes from `start` are summed, and an
// integer's mean change is rounded. An extra word after each weight tells whether that weight has a
// negative element at any site. If not, the result is clamped at 0, so that rounding cannot make a
// variance negative.

std::size_t word_count(std::span<const Array> start);
/// Encodes an update as an int64 array of words. Throws if a value is not finite.
Array to_words(const SummedUpdate& update, std::span<const Array> start, double range);
SummedUpdate from_words(std::span<const std::uint64_t> sum, std::span<const Array> start,
                        double range);

/// Returns the words in a message's tensors. Throws unless there is no tensor or one of int64.
std::span<const std::uint64_t> words_of(std::span<const Array> arrays);
Array array_of_words(std::span<const std::uint64_t> words);

}  // namespace weft::detail
