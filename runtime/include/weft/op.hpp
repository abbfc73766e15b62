#pragma once

// Plain values. Nothing here waits or throws, and threads may share them.

#include <cstdint>
#include <memory>
#include <string_view>
#include <variant>
#include <vector>
#include <weft/dtype.hpp>
#include <weft/shape.hpp>

namespace weft {

namespace detail {
struct Program;
}

/// The instruction set. A node runs nothing else. The numbers are stored in plans and sent to
/// nodes, so ops are only ever appended.
enum class Op : std::uint16_t {
  // Between places.
  send,
  receive,
  call,
  call_grad,
  // Creating tensors.
  full,
  arange,
  uniform,
  // Element by element.
  detach,
  cast,
  neg,
  abs,
  sign,
  relu,
  exp,
  log,
  sqrt,
  tanh,
  sigmoid,
  sin,
  cos,
  add,
  sub,
  mul,
  div,
  pow,
  maximum,
  minimum,
  gate,
  equal,
  not_equal,
  less,
  less_equal,
  where,
  // Layout.
  reshape,
  broadcast,
  permute,
  slice,
  unslice,
  cat,
  gather,
  pick_label,
  scatter_add,
  // Along axes.
  sum,
  max,
  argmax,
  log_softmax,
  // Layers.
  matmul,
  linear,
  embedding,
  conv2d,
  conv2d_input_grad,
  conv2d_weight_grad,
  max_pool2d,
  max_pool2d_grad,
  batch_norm,
  layer_norm,
  group_norm,
  rnn,
  gru,
  lstm,
  // Appended ops, of the categories above.
  erf,
  log1p,
  split,
  floor,
  ceil,
  round,
  trunc,
  // For autograd.
  grad,
  custom_function,
  checkpoint,
  // Between a driver and its node.
  commit,

  // Appended ops, of the categories above.
  narrow,
  atan,
  argsort,
  cumulative,
  scatter,
  normal,
  conv3d,
  conv_transpose,
  interpolate,
  rms_norm,
  attention,
  check_length,
};

std::string_view to_string(Op op);

/// A list of instructions that an op carries: the derivative of a CustomFunction. Opaque.
using Subprogram = std::shared_ptr<const detail::Program>;

/// A setting of an op that is not a tensor, such as an axis or a stride. A length that may be free
/// travels as a Shape.
using Attribute =
    std::variant<std::int64_t, double, DType, Shape, std::vector<std::int64_t>, Subprogram>;
using Attributes = std::vector<Attribute>;

}  // namespace weft
