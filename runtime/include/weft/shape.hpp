#pragma once

// Plain values. Nothing here waits, and threads may share what none of them changes.

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <vector>

namespace weft {

/// The length of one axis. It is a plain integer, except while a plan is traced: there it may be
/// `factor * batch^degree`, for a batch size that is chosen when the plan runs. Such a length works
/// in shapes and as a scalar beside a tensor. Turning it into an integer throws.
class Dim {
 public:
  constexpr Dim() = default;
  template <std::integral I>
  constexpr Dim(I length) : factor_(static_cast<std::int64_t>(length)) {}
  constexpr Dim(std::int64_t factor, int degree)
      : factor_(factor), degree_(factor == 0 ? 0 : degree) {}

  constexpr bool is_fixed() const { return degree_ == 0; }
  constexpr std::int64_t factor() const { return factor_; }
  constexpr int degree() const { return degree_; }

  operator std::int64_t() const {
    if (!is_fixed()) refuse_integer();
    return factor_;
  }

  /// The length at a given batch size.
  std::int64_t at(std::int64_t batch_size) const;

  /// Equal at every batch size. Comparing with an integer asks for the value instead.
  friend constexpr bool operator==(const Dim&, const Dim&) = default;
  template <std::integral I>
  friend bool operator==(Dim a, I b) {
    return std::int64_t{a} == static_cast<std::int64_t>(b);
  }

  /// These throw on overflow, and if the result has no form `factor * batch^degree`.
  friend Dim operator+(Dim a, Dim b);
  friend Dim operator-(Dim a, Dim b);
  friend Dim operator-(Dim a);
  friend Dim operator*(Dim a, Dim b);
  friend Dim operator/(Dim a, Dim b);

 private:
  [[noreturn]] void refuse_integer() const;

  std::int64_t factor_ = 0;
  int degree_ = 0;
};

// Without these, arithmetic with an integer could as well convert the Dim.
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

/// The lengths of a tensor's axes. A scalar has none. More than `max_rank` throws.
class Shape {
 public:
  static constexpr std::size_t max_rank = 8;

  Shape() = default;
  Shape(std::initializer_list<Dim> dims);
  Shape(const std::vector<std::int64_t>& lengths);

  std::size_t rank() const { return rank_; }
  Dim operator[](std::size_t axis) const { return dims_[axis]; }
  Dim& operator[](std::size_t axis) { return dims_[axis]; }
  const Dim* begin() const { return dims_.data(); }
  const Dim* end() const { return dims_.data() + rank_; }
  void push_back(Dim dim);

  /// The number of elements.
  Dim numel() const;
  bool is_fixed() const;
  /// The shape at a given batch size.
  Shape at(std::int64_t batch_size) const;

  friend bool operator==(const Shape& a, const Shape& b);

 private:
  std::array<Dim, max_rank> dims_{};
  std::size_t rank_ = 0;
};

/// "28", "batch" or "3*batch".
std::string to_string(Dim dim);
/// "[batch, 28, 28]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, Dim dim);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace weft
