#pragma once

// Declares the definition of every op, grouped by the file that implements it.

#include <optional>
#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

// transfer.cpp
Definition define_send();
Definition define_receive();
Definition define_call();
Definition define_call_grad();
Definition define_commit();

// create.cpp
Definition define_full();
Definition define_arange();
Definition define_uniform();
Definition define_normal();

// unary.cpp
Definition define_detach();
Definition define_cast();
Definition define_neg();
Definition define_abs();
Definition define_sign();
Definition define_relu();
Definition define_exp();
Definition define_log();
Definition define_sqrt();
Definition define_tanh();
Definition define_sigmoid();
Definition define_sin();
Definition define_cos();
Definition define_erf();
Definition define_log1p();
Definition define_floor();
Definition define_ceil();
Definition define_round();
Definition define_trunc();
Definition define_atan();

// binary.cpp
Definition define_add();
Definition define_sub();
Definition define_mul();
Definition define_div();
Definition define_pow();
Definition define_maximum();
Definition define_minimum();
Definition define_gate();
Definition define_equal();
Definition define_not_equal();
Definition define_less();
Definition define_less_equal();
Definition define_where();

// layout.cpp
Definition define_reshape();
Definition define_broadcast();
Definition define_permute();
Definition define_slice();
Definition define_narrow();
Definition define_unslice();
Definition define_cat();
Definition define_split();

// index.cpp
Definition define_gather();
Definition define_pick_label();
Definition define_scatter_add();
Definition define_scatter();
Definition define_embedding();

// reduce.cpp
Definition define_sum();
Definition define_max();
Definition define_argmax();
Definition define_log_softmax();

// matmul.cpp
Definition define_matmul();
Definition define_linear();

// convolution.cpp
Definition define_conv2d();
Definition define_conv2d_input_grad();
Definition define_conv2d_weight_grad();
Definition define_max_pool2d();
Definition define_max_pool2d_grad();

// convolution_variants.cpp
Definition define_conv3d();
Definition define_conv_transpose();

// Each in the file of its name.
Definition define_attention();
Definition define_check_length();
Definition define_cumulative();
Definition define_interpolate();

// sort.cpp
Definition define_argsort();

// norm.cpp
Definition define_batch_norm();
Definition define_layer_norm();
Definition define_group_norm();
Definition define_rms_norm();

// recurrent.cpp
Definition define_rnn();
Definition define_gru();
Definition define_lstm();

// runtime/transforms/autograd_ops.cpp
Definition define_grad();
Definition define_custom_function();
Definition define_checkpoint();

// The switch has no default case, so that the compiler reports an op that is missing from it.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
inline std::optional<Definition> define(Op op) {
  switch (op) {
    case Op::send: return define_send();
    case Op::receive: return define_receive();
    case Op::call: return define_call();
    case Op::call_grad: return define_call_grad();
    case Op::commit: return define_commit();
    case Op::full: return define_full();
    case Op::arange: return define_arange();
    case Op::uniform: return define_uniform();
    case Op::detach: return define_detach();
    case Op::cast: return define_cast();
    case Op::neg: return define_neg();
    case Op::abs: return define_abs();
    case Op::sign: return define_sign();
    case Op::relu: return define_relu();
    case Op::exp: return define_exp();
    case Op::log: return define_log();
    case Op::sqrt: return define_sqrt();
    case Op::tanh: return define_tanh();
    case Op::sigmoid: return define_sigmoid();
    case Op::sin: return define_sin();
    case Op::cos: return define_cos();
    case Op::add: return define_add();
    case Op::sub: return define_sub();
    case Op::mul: return define_mul();
    case Op::div: return define_div();
    case Op::pow: return define_pow();
    case Op::maximum: return define_maximum();
    case Op::minimum: return define_minimum();
    case Op::gate: return define_gate();
    case Op::equal: return define_equal();
    case Op::not_equal: return define_not_equal();
    case Op::less: return define_less();
    case Op::less_equal: return define_less_equal();
    case Op::where: return define_where();
    case Op::reshape: return define_reshape();
    case Op::broadcast: return define_broadcast();
    case Op::permute: return define_permute();
    case Op::slice: return define_slice();
    case Op::unslice: return define_unslice();
    case Op::cat: return define_cat();
    case Op::gather: return define_gather();
    case Op::pick_label: return define_pick_label();
    case Op::scatter_add: return define_scatter_add();
    case Op::sum: return define_sum();
    case Op::max: return define_max();
    case Op::argmax: return define_argmax();
    case Op::log_softmax: return define_log_softmax();
    case Op::matmul: return define_matmul();
    case Op::linear: return define_linear();
    case Op::embedding: return define_embedding();
    case Op::conv2d: return define_conv2d();
    case Op::conv2d_input_grad: return define_conv2d_input_grad();
    case Op::conv2d_weight_grad: return define_conv2d_weight_grad();
    case Op::max_pool2d: return define_max_pool2d();
    case Op::max_pool2d_grad: return define_max_pool2d_grad();
    case Op::batch_norm: return define_batch_norm();
    case Op::layer_norm: return define_layer_norm();
    case Op::group_norm: return define_group_norm();
    case Op::rnn: return define_rnn();
    case Op::gru: return define_gru();
    case Op::lstm: return define_lstm();
    case Op::erf: return define_erf();
    case Op::log1p: return define_log1p();
    case Op::split: return define_split();
    case Op::floor: return define_floor();
    case Op::ceil: return define_ceil();
    case Op::round: return define_round();
    case Op::trunc: return define_trunc();
    case Op::grad: return define_grad();
    case Op::custom_function: return define_custom_function();
    case Op::narrow: return define_narrow();
    case Op::checkpoint: return define_checkpoint();
    case Op::atan: return define_atan();
    case Op::argsort: return define_argsort();
    case Op::cumulative: return define_cumulative();
    case Op::scatter: return define_scatter();
    case Op::normal: return define_normal();
    case Op::conv3d: return define_conv3d();
    case Op::conv_transpose: return define_conv_transpose();
    case Op::interpolate: return define_interpolate();
    case Op::rms_norm: return define_rms_norm();
    case Op::attention: return define_attention();
    case Op::check_length: return define_check_length();
  }
  return std::nullopt;
}
#pragma GCC diagnostic pop

}  // namespace weft::detail
