#include "runtime/train/feed.hpp"

#include <fmt/core.h>

#include <weft/ops.hpp>

#include "runtime/tensor/recorder.hpp"

namespace weft::detail {
namespace {

/// The shape of one row, with or without its axes of length 1.
Shape row_of(const Shape& shape, bool with_ones) {
  Shape row;
  for (std::size_t axis = 1; axis < shape.rank(); ++axis) {
    if (with_ones || shape[axis] != Dim(1)) row.push_back(shape[axis]);
  }
  return row;
}

}  // namespace

void check_feed(const Spec& stored, const Spec& port, std::string_view what) {
  if (port.shape.rank() == 0 || port.shape[0] != batch || !row_of(port.shape, true).is_fixed()) {
    throw Error(
        fmt::format("the {} go into {}, whose first axis, and no other, must be weft::batch", what,
                    to_string(port)));
  }
  if (stored.shape.rank() == 0) throw Error(fmt::format("the {} have no axis of rows", what));
  const Shape have = row_of(stored.shape, false);
  const Shape want = row_of(port.shape, false);
  const bool flat = (have.rank() <= 1 || want.rank() <= 1) && have.numel() == want.numel();
  if (have != want && !flat) {
    throw Error(fmt::format("each row of the {} has the shape {}, where {} is needed", what,
                            to_string(row_of(stored.shape, true)),
                            to_string(row_of(port.shape, true))));
  }
  const bool widens = is_floating(port.dtype) || stored.dtype == port.dtype ||
                      stored.dtype == DType::boolean ||
                      (stored.dtype == DType::uint8 && port.dtype == DType::int64);
  if (!widens) {
    throw Error(fmt::format("the {} are {}, where {} is needed", what, to_string(stored.dtype),
                            to_string(port.dtype)));
  }
}

Tensor feed(const Tensor& rows, const Spec& port) {
  return reshape(rows.to(port.dtype), substitute(port.shape, {{batch_name, rows.size(0)}}));
}

}  // namespace weft::detail
