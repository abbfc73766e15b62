#pragma once

// A round's update as the words of a secure sum, and back.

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
  std::int64_t clipped = 0;  ///< Of a mean.
  double loss_weight = 0;    ///< The denominator of `loss`. That of a mean is the sites' total.
};

// `start` is the weights that the round began with. What is summed is the change from those, and
// an integer's mean change is rounded. A word after each weight tells whether any site has a
// negative element in it, so that rounding cannot take a variance below 0.

std::size_t word_count(std::span<const Array> start);
/// As int64. Throws if a value is not finite.
Array to_words(const SummedUpdate& update, std::span<const Array> start, double range);
SummedUpdate from_words(std::span<const std::uint64_t> sum, std::span<const Array> start,
                        double range);

/// The words that travel as a message's tensors, which are none or one.
std::span<const std::uint64_t> words_of(std::span<const Array> arrays);
Array array_of_words(std::span<const std::uint64_t> words);

}  // namespace weft::detail
