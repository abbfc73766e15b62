#include <algorithm>
#include <ostream>
#include <weft/error.hpp>
#include <weft/shape.hpp>

#include "runtime/tensor/context.hpp"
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
  Dim length = factor_;
  for (int i = 0; i < degree_; ++i) length = length * batch_size;
  return length;
}

Dim operator+(Dim a, Dim b) {
  if (a.factor_ == 0) return b;
  if (b.factor_ == 0) return a;
  if (a.degree_ != b.degree_) refuse(a, " + ", b, not_a_multiple);
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a.factor_, b.factor_, &sum)) refuse(a, " + ", b, too_large);
  return {sum, a.degree_};
}

Dim operator-(Dim a) {
  return a * -1;
}

Dim operator-(Dim a, Dim b) {
  return a + -b;
}

Dim operator*(Dim a, Dim b) {
  constexpr int max_degree = 64;
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a.factor_, b.factor_, &product) ||
      a.degree_ + b.degree_ > max_degree) {
    refuse(a, " * ", b, too_large);
  }
  return {product, a.degree_ + b.degree_};
}

Dim operator/(Dim a, Dim b) {
  if (b.factor_ == 0) refuse(a, " / ", b, " divides by zero");
  if (a.factor_ == 0) return a;
  if (b.factor_ < 0) return -a / -b;
  const bool exact = a.degree_ >= b.degree_ && a.factor_ % b.factor_ == 0;
  if (!exact && !(a.is_fixed() && b.is_fixed())) refuse(a, " / ", b, not_a_multiple);
  return {a.factor_ / b.factor_, a.degree_ - b.degree_};
}

Shape::Shape(std::initializer_list<Dim> dims) {
  for (const Dim dim : dims) push_back(dim);
}

Shape::Shape(const std::vector<std::int64_t>& lengths) {
  for (const std::int64_t length : lengths) push_back(length);
}

void Shape::push_back(Dim dim) {
  if (rank_ == max_rank) throw Error("a tensor has at most " + std::to_string(max_rank) + " axes");
  dims_[rank_++] = dim;
}

Dim Shape::numel() const {
  Dim count = 1;
  for (const Dim dim : *this) count = count * dim;
  return count;
}

bool Shape::is_fixed() const {
  return std::ranges::all_of(*this, &Dim::is_fixed);
}

Shape Shape::at(std::int64_t batch_size) const {
  Shape fixed;
  for (const Dim dim : *this) fixed.push_back(dim.at(batch_size));
  return fixed;
}

bool operator==(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b);
}

std::string to_string(Dim dim) {
  if (dim.is_fixed()) return std::to_string(dim.factor());
  std::string text = dim.factor() == 1 ? "batch" : std::to_string(dim.factor()) + "*batch";
  if (dim.degree() != 1) text.append("^").append(std::to_string(dim.degree()));
  return text;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const Dim dim : shape) text.append(text.size() > 1 ? ", " : "").append(to_string(dim));
  return text + "]";
}

std::ostream& operator<<(std::ostream& out, Dim dim) {
  return out << to_string(dim);
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << to_string(shape);
}

}  // namespace weft
