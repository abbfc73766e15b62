// The algebra of free lengths, and how they get their values.
//
// A length with a name in it is a sum of terms. A term is an integer times some factors, and a
// factor is a name or a quotient that is rounded down. That covers what slices, padding, strides
// and reshapes make of a sequence's length or an image's size.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>
#include <weft/shape.hpp>

namespace weft::detail {

inline const std::string batch_name = "batch";

/// A name, or floor(dividend / divisor).
struct LengthFactor {
  std::string text;  ///< The name, or the quotient as to_string shows it.
  Dim dividend;
  std::int64_t divisor = 0;

  bool is_name() const { return divisor == 0; }
};

struct LengthTerm {
  std::int64_t coefficient = 0;
  std::vector<LengthFactor> factors;  ///< Sorted by text. A squared factor appears twice.
};

/// The terms of a length, starting with those that have the most factors. Empty for 0.
std::vector<LengthTerm> terms_of(const Dim& length);
/// Builds a length from terms in any order. Throws if there are more than `max_length_terms`.
Dim sum_of(std::vector<LengthTerm> terms);
inline constexpr std::size_t max_length_terms = 32;

// Dim's operators, for when one side has a named length.
Dim add_lengths(const Dim& a, const Dim& b);
Dim multiply_lengths(const Dim& a, const Dim& b);
/// `divisor` must be positive.
Dim divide_rounding_down(const Dim& dividend, std::int64_t divisor);
std::string expression_text(const Dim& length);

/// The quotient, if it is whole whatever the free lengths are.
std::optional<Dim> exact_quotient(const Dim& dividend, const Dim& divisor);

/// Adds the names that a shape depends on, other than the batch size.
void collect_names(const Shape& shape, std::set<std::string>& names);

/// A length of the form `scale * name + offset`, which can be solved for the name.
struct LinearLength {
  std::string name;
  std::int64_t scale = 1;
  std::int64_t offset = 0;
};
std::optional<LinearLength> as_linear(const Dim& length);

/// The values of free lengths, by name. A value may itself be free, as when a plan is called while
/// another is traced.
using Lengths = std::map<std::string, Dim, std::less<>>;

/// Infers the names that `lengths` lacks, by solving each linear length of `declared` against the
/// same axis of `actual`. It checks nothing: compare the shapes after substituting.
void bind_lengths(const Shape& declared, const Shape& actual, Lengths& lengths);

/// Replaces names with their values. A name without a value stays free.
Dim substitute(const Dim& length, const Lengths& lengths);
Shape substitute(const Shape& shape, const Lengths& lengths);

}  // namespace weft::detail
