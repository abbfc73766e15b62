#pragma once

// Plain values. Nothing here waits, and threads may share what none of them changes.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

namespace detail {
struct LengthExpression;
}

/// The length of one axis. It is a plain integer, except in a plan. There it may be free: made of
/// the batch size and of named lengths, which get their values when the plan runs. A free length
/// works in shapes and as a scalar beside a tensor. Turning it into an integer throws.
class Dim {
 public:
  constexpr Dim() = default;
  template <std::integral I>
  constexpr Dim(I length) : factor_(static_cast<std::int64_t>(length)) {}
  /// `factor * batch^degree`. The degree is clamped to the range 0 to 64.
  constexpr Dim(std::int64_t factor, int degree)
      : factor_(factor), form_(factor == 0 ? 0 : std::clamp(degree, 0, max_degree)) {}

  constexpr Dim(const Dim& other) : factor_(other.factor_), form_(other.form_) {
    if (has_named_length()) add_reference();
  }
  constexpr Dim(Dim&& other) noexcept
      : factor_(other.factor_), form_(std::exchange(other.form_, 0)) {}
  constexpr Dim& operator=(Dim other) noexcept {
    factor_ = other.factor_;
    std::swap(form_, other.form_);
    return *this;
  }
  constexpr ~Dim() {
    if (has_named_length()) drop_reference();
  }

  constexpr bool is_fixed() const { return form_ == 0; }
  /// Whether it depends on a free length other than the batch size.
  constexpr bool has_named_length() const { return form_ > max_degree; }
  /// The value of a fixed length. For a free one, the coefficient of its highest term.
  constexpr std::int64_t factor() const { return factor_; }
  /// The highest power of the batch size in it.
  constexpr int degree() const {
    return has_named_length() ? expression_degree() : static_cast<int>(form_);
  }

  operator std::int64_t() const {
    if (!is_fixed()) refuse_integer();
    return factor_;
  }

  /// The length at a given batch size. Throws if it has a named length.
  std::int64_t at(std::int64_t batch_size) const;

  /// Whether they are the same expression, once simplified. Comparing with an integer converts the
  /// Dim instead, which throws if it is free.
  friend constexpr bool operator==(const Dim& a, const Dim& b) {
    return a.factor_ == b.factor_ &&
           (a.form_ == b.form_ || (a.has_named_length() && a.same_expression(b)));
  }
  template <std::integral I>
  friend bool operator==(const Dim& a, I b) {
    return std::int64_t{a} == static_cast<std::int64_t>(b);
  }

  /// These throw on overflow. The batch size alone can only be multiplied, so `batch + 1` and
  /// `batch / 2` throw too. A named length divided by an integer rounds down, and a division by a
  /// free length must be exact.
  friend Dim operator+(Dim a, Dim b);
  friend Dim operator-(Dim a, Dim b);
  friend Dim operator-(Dim a);
  friend Dim operator*(Dim a, Dim b);
  friend Dim operator/(Dim a, Dim b);

 private:
  friend struct detail::LengthExpression;
  friend class Shape;
  static constexpr int max_degree = 64;

  [[noreturn]] void refuse_integer() const;
  void add_reference() const noexcept;
  void drop_reference() const noexcept;
  int expression_degree() const;
  bool same_expression(const Dim& other) const;

  std::int64_t factor_ = 0;
  /// The degree, or above `max_degree` the address of a shared LengthExpression. So a tensor's
  /// shape stays small, and copying it allocates nothing.
  std::uintptr_t form_ = 0;
};

// Without these, arithmetic with an integer would be ambiguous, since a Dim converts to an integer.
// clang-format off
template <std::integral I> Dim operator+(Dim a, I b) { return a + Dim(b); }
template <std::integral I> Dim operator+(I a, Dim b) { return Dim(a) + b; }
template <std::integral I> Dim operator-(Dim a, I b) { return a - Dim(b); }
template <std::integral I> Dim operator-(I a, Dim b) { return Dim(a) - b; }
template <std::integral I> Dim operator*(Dim a, I b) { return a * Dim(b); }
template <std::integral I> Dim operator*(I a, Dim b) { return Dim(a) * b; }
template <std::integral I> Dim operator/(Dim a, I b) { return a / Dim(b); }
// clang-format on

/// The free batch size, for the shapes of a plan's inputs.
inline constexpr Dim batch{1, 1};

/// A free length with a name, such as "sequence" or "height", for the shapes of a plan's inputs.
/// Axes with the same name must have the same length when the plan runs. A name has up to 64
/// letters, digits or '_', and does not start with a digit.
///
///     const weft::Dim sequence = weft::free_length("sequence");
///     weft::Port ids{"input_ids", {weft::batch, sequence}, weft::DType::int64};
Dim free_length(std::string_view name);

/// The lengths of a tensor's axes. A scalar has none. More than `max_rank` throws.
class Shape {
 public:
  static constexpr std::size_t max_rank = 8;

  Shape() : dims_{} {}
  Shape(std::initializer_list<Dim> dims);
  Shape(const std::vector<std::int64_t>& lengths);
  Shape(const Shape& other) noexcept;
  Shape& operator=(const Shape& other) noexcept;
  ~Shape();

  std::size_t rank() const { return rank_; }
  Dim operator[](std::size_t axis) const { return dims_[axis]; }
  Dim& operator[](std::size_t axis) { return dims_[axis]; }
  const Dim* begin() const { return dims_.data(); }
  const Dim* end() const { return dims_.data() + rank_; }
  void push_back(Dim dim);

  /// The number of elements.
  Dim numel() const;
  bool is_fixed() const;
  bool has_named_length() const;
  /// The shape at a given batch size. Its named lengths stay free.
  Shape at(std::int64_t batch_size) const;

  friend bool operator==(const Shape& a, const Shape& b);

 private:
  using Dims = std::array<Dim, max_rank>;

  /// A copy of the lengths, for which the caller must add references.
  Dims uncounted_dims() const noexcept;
  void add_references() const noexcept;
  void drop_references() const noexcept;

  // Every op copies and destroys shapes. In a union the lengths are not destroyed one by one, so
  // only those up to the rank are examined for a named length.
  union {
    Dims dims_;
  };
  std::size_t rank_ = 0;
};

/// "28", "3*batch" or "sequence - 1".
std::string to_string(Dim dim);
/// "[batch, 28, 28]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, Dim dim);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace weft
