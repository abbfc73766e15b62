#include "runtime/tensor/free_length.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <weft/error.hpp>

#include "runtime/base/text.hpp"

namespace weft::detail {
namespace {

using Terms = std::vector<LengthTerm>;

// A peer may send any expression, so these limits bound the cost of processing it.
constexpr std::size_t max_length_text = 2048;
constexpr std::size_t max_length_name = 64;

void require_in_range(bool fits) {
  if (!fits) throw Error("a free length is too large, or too complicated");
}

std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  require_in_range(!__builtin_mul_overflow(a, b, &product));
  return product;
}

/// The order of terms. Multiplying two terms by a third keeps their order, as long division needs.
bool comes_first(const LengthTerm& a, const LengthTerm& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, {}, &LengthFactor::text,
                                              &LengthFactor::text);
}

/// Sorts the terms, and adds up those with the same factors.
Terms simplified(Terms terms) {
  for (LengthTerm& term : terms) std::ranges::sort(term.factors, {}, &LengthFactor::text);
  std::ranges::sort(terms, comes_first);
  Terms sums;
  for (LengthTerm& term : terms) {
    if (sums.empty() || comes_first(sums.back(), term)) {
      sums.push_back(std::move(term));
    } else {
      std::int64_t& sum = sums.back().coefficient;
      require_in_range(!__builtin_add_overflow(sum, term.coefficient, &sum));
    }
  }
  std::erase_if(sums, [](const LengthTerm& term) { return term.coefficient == 0; });
  require_in_range(sums.size() <= max_length_terms);
  // Rejects INT64_MIN, which cannot be negated.
  for (const LengthTerm& term : sums) checked_product(term.coefficient, -1);
  return sums;
}

Terms product_of(const Terms& left, const Terms& right) {
  Terms terms;
  for (const LengthTerm& a : left) {
    for (const LengthTerm& b : right) {
      LengthTerm& term = terms.emplace_back(a);
      term.coefficient = checked_product(a.coefficient, b.coefficient);
      term.factors.insert(term.factors.end(), b.factors.begin(), b.factors.end());
    }
  }
  return terms;
}

std::string text_of(const Terms& terms) {
  std::string text;
  for (const auto& [coefficient, factors] : terms) {
    text += text.empty() ? (coefficient < 0 ? "-" : "") : (coefficient < 0 ? " - " : " + ");
    std::vector<std::string> parts;
    if (std::abs(coefficient) != 1 || factors.empty()) {
      parts.push_back(std::to_string(std::abs(coefficient)));
    }
    for (const LengthFactor& factor : factors) parts.push_back(factor.text);
    text += fmt::format("{}", fmt::join(parts, "*"));
  }
  return text;
}

int batch_power(const LengthTerm& term) {
  int power = 0;
  for (const LengthFactor& factor : term.factors) {
    power += factor.text == batch_name ? 1 : factor.dividend.degree();
  }
  return power;
}

bool has_name(const LengthTerm& term) {
  return std::ranges::any_of(term.factors, [](const auto& f) { return f.text != batch_name; });
}

}  // namespace

/// What a Dim with a named length points to. Immutable.
struct LengthExpression {
  Terms terms;
  std::string text;  ///< Equal only for equal terms.
  int degree = 0;
  mutable std::atomic<std::int64_t> references{1};

  static const LengthExpression& of(const Dim& length) {
    return *reinterpret_cast<const LengthExpression*>(length.form_);  // NOLINT(*-no-int-to-ptr)
  }

  static Dim make(Terms unsorted) {
    Terms terms = simplified(std::move(unsorted));
    if (terms.empty()) return 0;
    std::string text = text_of(terms);
    int degree = 0;
    for (const LengthTerm& term : terms) degree = std::max(degree, batch_power(term));
    require_in_range(text.size() <= max_length_text && degree <= Dim::max_degree);

    Dim length(terms[0].coefficient, degree);
    if (std::ranges::any_of(terms, has_name)) {
      length.form_ = reinterpret_cast<std::uintptr_t>(
          new LengthExpression{std::move(terms), std::move(text), degree});
    } else if (terms.size() > 1) {
      throw Error("the length " + text + " is not a whole multiple of the batch size");
    }
    return length;
  }
};

std::vector<LengthTerm> terms_of(const Dim& length) {
  if (length.has_named_length()) return LengthExpression::of(length).terms;
  if (length.factor() == 0) return {};
  return {{length.factor(), std::vector(length.degree(), LengthFactor{batch_name})}};
}

Dim sum_of(std::vector<LengthTerm> terms) {
  return LengthExpression::make(std::move(terms));
}

std::string expression_text(const Dim& length) {
  return LengthExpression::of(length).text;
}

Dim add_lengths(const Dim& a, const Dim& b) {
  Terms terms = terms_of(a);
  std::ranges::move(terms_of(b), std::back_inserter(terms));
  return sum_of(std::move(terms));
}

Dim multiply_lengths(const Dim& a, const Dim& b) {
  return sum_of(product_of(terms_of(a), terms_of(b)));
}

// Normalises the quotient, so that equal lengths compare equal and the two branches of a residual
// block can be added. The evenly divisible part is moved out of the floor, and nested quotients are
// merged.
Dim divide_rounding_down(const Dim& dividend, std::int64_t divisor) {
  Terms whole;
  Terms rest;
  std::int64_t constant = 0;
  std::int64_t common = divisor;
  for (const auto& [coefficient, factors] : terms_of(dividend)) {
    const bool borrows = coefficient % divisor < 0;
    const std::int64_t remainder = coefficient % divisor + (borrows ? divisor : 0);
    whole.push_back({coefficient / divisor - (borrows ? 1 : 0), factors});
    if (factors.empty()) {
      constant = remainder;
    } else if (remainder != 0) {
      rest.push_back({remainder, factors});
      common = std::gcd(common, remainder);
    }
  }
  if (rest.empty()) return sum_of(std::move(whole));

  divisor /= common;
  constant /= common;
  for (LengthTerm& term : rest) term.coefficient /= common;
  if (rest.size() == 1 && rest[0].coefficient == 1 && rest[0].factors.size() == 1 &&
      !rest[0].factors[0].is_name()) {
    const LengthFactor& inner = rest[0].factors[0];
    return sum_of(std::move(whole)) +
           divide_rounding_down(inner.dividend + checked_product(constant, inner.divisor),
                                checked_product(inner.divisor, divisor));
  }
  const bool is_sum = rest.size() > 1 || constant != 0;
  rest.push_back({constant});
  const Dim inner = sum_of(std::move(rest));
  const std::string text = is_sum ? "(" + to_string(inner) + ")" : to_string(inner);
  whole.push_back({1, {{fmt::format("floor({}/{})", text, divisor), inner, divisor}}});
  return sum_of(std::move(whole));
}

// Polynomial long division.
std::optional<Dim> exact_quotient(const Dim& dividend, const Dim& divisor) {
  if (divisor.factor() == 0) return {};
  if (dividend.is_fixed() && divisor.is_fixed() && divisor.factor() > 0) {
    if (dividend.factor() % divisor.factor() != 0) return {};
    return dividend.factor() / divisor.factor();
  }
  const Terms by = terms_of(divisor);
  Terms quotient;
  for (Terms rest = simplified(terms_of(dividend)); !rest.empty();) {
    if (rest[0].coefficient % by[0].coefficient != 0 || quotient.size() == max_length_terms) {
      return {};
    }
    LengthTerm next{rest[0].coefficient / by[0].coefficient};
    std::ranges::set_difference(rest[0].factors, by[0].factors, std::back_inserter(next.factors),
                                {}, &LengthFactor::text, &LengthFactor::text);
    if (next.factors.size() + by[0].factors.size() != rest[0].factors.size()) return {};
    std::ranges::move(product_of({{-next.coefficient, next.factors}}, by),
                      std::back_inserter(rest));
    rest = simplified(std::move(rest));
    quotient.push_back(std::move(next));
  }
  return sum_of(std::move(quotient));
}

void collect_names(const Shape& shape, std::set<std::string>& names) {
  for (const Dim& length : shape) {
    if (!length.has_named_length()) continue;
    for (const LengthTerm& term : LengthExpression::of(length).terms) {
      for (const LengthFactor& factor : term.factors) {
        if (!factor.is_name()) collect_names({factor.dividend}, names);
        if (factor.is_name() && factor.text != batch_name) names.insert(factor.text);
      }
    }
  }
}

std::optional<LinearLength> as_linear(const Dim& length) {
  if (length.is_fixed()) return {};
  if (length == batch) return LinearLength{batch_name};
  if (!length.has_named_length()) return {};
  const Terms& terms = LengthExpression::of(length).terms;
  const bool has_offset = terms.size() == 2 && terms[1].factors.empty();
  if ((terms.size() > 1 && !has_offset) || terms[0].factors.size() != 1 ||
      !terms[0].factors[0].is_name() || terms[0].coefficient < 0) {
    return {};
  }
  return LinearLength{terms[0].factors[0].text, terms[0].coefficient,
                      has_offset ? terms[1].coefficient : 0};
}

void bind_lengths(const Shape& declared, const Shape& actual, Lengths& lengths) {
  for (std::size_t axis = 0; axis < std::min(declared.rank(), actual.rank()); ++axis) {
    const auto linear = as_linear(declared[axis]);
    if (!linear || lengths.contains(linear->name)) continue;
    const Dim scaled = actual[axis] - linear->offset;
    if (const auto value = linear->scale == 1 ? scaled : exact_quotient(scaled, linear->scale)) {
      lengths.emplace(linear->name, *value);
    }
  }
}

Dim substitute(const Dim& length, const Lengths& lengths) {
  if (length.is_fixed()) return length;
  if (!length.has_named_length()) {
    const auto rows = lengths.find(batch_name);
    if (rows == lengths.end()) return length;
    Dim product = length.factor();
    for (int i = 0; i < length.degree(); ++i) product = product * rows->second;
    return product;
  }
  const auto value_of = [&](const LengthFactor& factor) {
    if (!factor.is_name()) {
      return divide_rounding_down(substitute(factor.dividend, lengths), factor.divisor);
    }
    const auto value = lengths.find(factor.text);
    return value != lengths.end() ? value->second : free_length(factor.text);
  };
  Dim sum = 0;
  for (const auto& [coefficient, factors] : LengthExpression::of(length).terms) {
    Dim product = coefficient;
    for (const LengthFactor& factor : factors) product = product * value_of(factor);
    sum = sum + product;
  }
  return sum;
}

Shape substitute(const Shape& shape, const Lengths& lengths) {
  Shape result;
  for (const Dim& length : shape) result.push_back(substitute(length, lengths));
  return result;
}

}  // namespace weft::detail

namespace weft {

using detail::LengthExpression;

void Dim::add_reference() const noexcept {
  ++LengthExpression::of(*this).references;
}

void Dim::drop_reference() const noexcept {
  if (const auto& expression = LengthExpression::of(*this); --expression.references == 0) {
    delete &expression;
  }
}

int Dim::expression_degree() const {
  return LengthExpression::of(*this).degree;
}

bool Dim::same_expression(const Dim& other) const {
  return other.has_named_length() &&
         LengthExpression::of(*this).text == LengthExpression::of(other).text;
}

Dim free_length(std::string_view name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto fits = [&](char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
  };
  if (name.empty() || name.size() > detail::max_length_name || is_digit(name[0]) ||
      !std::ranges::all_of(name, fits)) {
    throw Error(fmt::format(
        "a free length's name has 1 to {} letters, digits or '_', and starts with no digit; \"{}\" "
        "does not",
        detail::max_length_name, detail::printable(name.substr(0, 80))));
  }
  return LengthExpression::make({{1, {{std::string(name)}}}});
}

}  // namespace weft
