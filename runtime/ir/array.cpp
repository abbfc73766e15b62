#include "runtime/ir/array.hpp"

#include <algorithm>
#include <bit>
#include <weft/error.hpp>

#include "runtime/base/mapped_file.hpp"

namespace weft::detail {
namespace {

// Comparing bits lets the compiler vectorise what std::isfinite would keep scalar.
template <class Float, class Bits>
bool finite(const Array& array, Bits exponent) {
  Bits overflowed = 0;
  const auto look_at = [&](auto values) {
    for (const Float x : values)
      overflowed |= Bits{(std::bit_cast<Bits>(x) & exponent) == exponent};
  };
  // At -O2, only a loop of a fixed length is vectorised.
  constexpr std::size_t run = 64;
  std::span rest(array.data<const Float>(), array.spec.count());
  for (; rest.size() >= run; rest = rest.subspan(run)) look_at(rest.template first<run>());
  look_at(rest);
  return overflowed == 0;
}

}  // namespace

void Spec::check() const {
  if (size_of(dtype) == 0) throw Error("unknown type " + std::to_string(static_cast<int>(dtype)));
  // An empty axis counts as 1, since strides and loops still multiply the other lengths.
  constexpr std::int64_t max_elements = std::int64_t{1} << 44;
  std::int64_t count = 1;
  for (const Dim& dim : shape) {
    if (dim.factor() < 0) throw Error("the shape " + to_string(shape) + " has a negative length");
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(dim.factor(), 1), &count) ||
        count > max_elements) {
      throw Error("the shape " + to_string(shape) + " is too large");
    }
  }
}

std::string to_string(const Spec& spec) {
  return std::string(to_string(spec.dtype)) + to_string(spec.shape);
}

Array Array::allocate(const Spec& spec, kernels::Backend& backend) {
  spec.check();
  return {spec, backend.allocate(spec.bytes())};
}

bool Array::is_writable() const {
  return memory.use_count() == 1 && !is_mapped(memory);
}

Array upload(const Array& array, kernels::Backend& backend) {
  if (backend.device() == cpu()) return array;
  Array copy = Array::allocate(array.spec, backend);
  backend.upload(copy.data(), array.data(), array.spec.bytes());
  return copy;
}

Array download(const Array& array, kernels::Backend& backend) {
  if (backend.device() == cpu()) return array;
  Array copy = Array::allocate(array.spec);
  backend.download(copy.data(), array.data(), array.spec.bytes());
  return copy;
}

void normalize_bools(const Array& array) {
  if (array.spec.dtype != DType::boolean) return;
  for (std::byte& flag : array.bytes()) flag = static_cast<std::byte>(flag != std::byte{0});
}

bool all_finite(const Array& array) {
  switch (array.spec.dtype) {
    case DType::float32: return finite<float>(array, std::uint32_t{0xFF} << 23U);
    case DType::float64: return finite<double>(array, std::uint64_t{0x7FF} << 52U);
    default: return true;
  }
}

}  // namespace weft::detail
