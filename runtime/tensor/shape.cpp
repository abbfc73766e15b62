#include <algorithm>
#include <new>
#include <ostream>
#include <tuple>
#include <weft/error.hpp>
#include <weft/shape.hpp>

#include "runtime/tensor/context.hpp"
#include "runtime/tensor/free_length.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {
namespace {

[[noreturn]] void refuse(Dim a, const char* operation, Dim b, const char* why) {
  throw Error("the length " + to_string(a) + operation + to_string(b) + why);
}

constexpr const char* too_large = " is too large";
constexpr const char* not_a_multiple = " is not a whole multiple of the batch size";

}  // namespace

void Dim::refuse_integer() const {
  detail::fail("the length " + to_string(*this) +
                   " has no value while a plan is traced; use it in a shape, or beside a tensor",
               detail::context().last_size_query);
}

std::int64_t Dim::at(std::int64_t batch_size) const {
  return detail::substitute(*this, {{detail::batch_name, batch_size}});
}

Dim operator+(Dim a, Dim b) {
  if (a.factor_ == 0) return b;
  if (b.factor_ == 0) return a;
  if (a.has_named_length() || b.has_named_length()) return detail::add_lengths(a, b);
  if (a.degree() != b.degree()) refuse(a, " + ", b, not_a_multiple);
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a.factor_, b.factor_, &sum)) refuse(a, " + ", b, too_large);
  return {sum, a.degree()};
}

Dim operator-(Dim a) {
  return a * -1;
}

Dim operator-(Dim a, Dim b) {
  return a + -b;
}

Dim operator*(Dim a, Dim b) {
  if (a.has_named_length() || b.has_named_length()) return detail::multiply_lengths(a, b);
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a.factor_, b.factor_, &product) ||
      a.degree() + b.degree() > Dim::max_degree) {
    refuse(a, " * ", b, too_large);
  }
  return {product, a.degree() + b.degree()};
}

Dim operator/(Dim a, Dim b) {
  if (b.factor_ == 0) refuse(a, " / ", b, " divides by zero");
  if (a.factor_ == 0) return a;
  if (b.factor_ < 0) return -a / -b;
  if (a.is_fixed() && b.is_fixed()) return a.factor_ / b.factor_;
  if (a.has_named_length() && b.is_fixed()) return detail::divide_rounding_down(a, b.factor_);
  if (const auto quotient = detail::exact_quotient(a, b)) return *quotient;
  const bool is_named = a.has_named_length() || b.has_named_length();
  refuse(a, " / ", b, is_named ? " is not a whole number at every length" : not_a_multiple);
}

inline Shape::Dims Shape::uncounted_dims() const noexcept {
  const auto copy = [](const Dim& from) {
    Dim to;
    to.factor_ = from.factor_;
    to.form_ = from.form_;
    return to;
  };
  return std::apply([&](const auto&... dims) { return Dims{copy(dims)...}; }, dims_);
}

inline void Shape::add_references() const noexcept {
  for (const Dim& dim : *this) {
    if (dim.has_named_length()) dim.add_reference();
  }
}

inline void Shape::drop_references() const noexcept {
  for (const Dim& dim : *this) {
    if (dim.has_named_length()) dim.drop_reference();
  }
}

Shape::Shape(const Shape& other) noexcept : dims_(other.uncounted_dims()), rank_(other.rank_) {
  add_references();
}

Shape& Shape::operator=(const Shape& other) noexcept {
  if (this == &other) return *this;
  drop_references();
  new (&dims_) Dims(other.uncounted_dims());
  rank_ = other.rank_;
  add_references();
  return *this;
}

Shape::~Shape() {
  drop_references();
}

Shape::Shape(std::initializer_list<Dim> dims) : Shape() {
  for (const Dim& dim : dims) push_back(dim);
}

Shape::Shape(const std::vector<std::int64_t>& lengths) : Shape() {
  for (const std::int64_t length : lengths) push_back(length);
}

void Shape::push_back(Dim dim) {
  if (rank_ == max_rank) throw Error("a tensor has at most " + std::to_string(max_rank) + " axes");
  dims_[rank_++] = dim;
}

Dim Shape::numel() const {
  std::int64_t fixed = 1;
  const auto multiply = [&](const Dim& dim) {
    return dim.is_fixed() && !__builtin_mul_overflow(fixed, dim.factor(), &fixed);
  };
  if (std::ranges::all_of(*this, multiply)) return fixed;
  Dim count = 1;
  for (const Dim& dim : *this) count = count * dim;
  return count;
}

bool Shape::is_fixed() const {
  return std::ranges::all_of(*this, &Dim::is_fixed);
}

bool Shape::has_named_length() const {
  return std::ranges::any_of(*this, &Dim::has_named_length);
}

Shape Shape::at(std::int64_t batch_size) const {
  return detail::substitute(*this, {{detail::batch_name, batch_size}});
}

bool operator==(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b);
}

std::string to_string(Dim dim) {
  if (dim.is_fixed()) return std::to_string(dim.factor());
  if (dim.has_named_length()) return detail::expression_text(dim);
  std::string text = dim.factor() == 1 ? "batch" : std::to_string(dim.factor()) + "*batch";
  if (dim.degree() != 1) text.append("^").append(std::to_string(dim.degree()));
  return text;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const Dim& dim : shape) text.append(text.size() > 1 ? ", " : "").append(to_string(dim));
  return text + "]";
}

std::ostream& operator<<(std::ostream& out, Dim dim) {
  return out << to_string(dim);
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << to_string(shape);
}

}  // namespace weft
