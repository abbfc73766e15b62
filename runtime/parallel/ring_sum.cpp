#include "runtime/parallel/ring_sum.hpp"

#include <algorithm>
#include <array>

#include "runtime/ir/interpreter.hpp"
#include "runtime/parallel/array_views.hpp"

namespace weft::detail {

void RingSum::receive(const Array& incoming) {
  Array own = chunk(hop_ + 1);
  expect({incoming}, own.spec).value();
  if (hop_ + 1 >= members_) {
    std::ranges::copy(incoming.bytes(), own.bytes().begin());
  } else {
    const Array term = own;
    compute({.op = Op::add}, std::array{&incoming, &term}, {&own, 1}, kernels::cpu_backend());
  }
  ++hop_;
}

Array RingSum::chunk(std::size_t hop) const {
  const std::size_t number = (position_ + (2 * members_) - hop) % members_;
  const auto start = [&](std::size_t of) {
    return static_cast<std::int64_t>(static_cast<std::size_t>(values_.spec.count()) * of /
                                     members_);
  };
  return view_of(values_, start(number), {start(number + 1) - start(number)});
}

}  // namespace weft::detail
