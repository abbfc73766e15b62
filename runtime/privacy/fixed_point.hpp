#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace weft::detail {

inline constexpr std::size_t most_summed_sites = 1024;

/// Encodes values as 64-bit fixed-point words, so that the sum of the sites' words gives their mean
/// weighted by rows. The sum cannot wrap around: a word has a sign, 26 bits for a value, 27 for a
/// site's rows, and 10 for the number of sites.
class FixedPoint {
 public:
  struct Mean {
    std::vector<double> values;
    std::int64_t rows = 0;
    std::int64_t samples = 0;
    std::int64_t clipped = 0;  ///< How many of the sites' values were beyond the range.
  };

  /// Values are clipped to [-range, range].
  explicit FixedPoint(double range) : range_(range) {}

  /// How many words that many values take.
  static std::size_t length(std::size_t values) { return values + 3; }
  /// A site's value times its rows is rounded to a multiple of this.
  double step() const { return range_ / levels; }

  /// Throws if a site with that many rows would exceed its share of the bits.
  static void check(std::int64_t rows);
  /// Throws like check, or if a value is not finite.
  std::vector<std::uint64_t> encode(std::span<const double> values, std::int64_t rows,
                                    std::int64_t samples) const;
  /// Decodes the sum of the sites' words. Throws if honest sites could not have produced it.
  Mean decode(std::span<const std::uint64_t> sum) const;

 private:
  static constexpr double levels = 0x1p26;

  double range_;
};

}  // namespace weft::detail
