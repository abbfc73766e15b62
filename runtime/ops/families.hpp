#pragma once

// Each op's entry in the table, by the file that tells its story.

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
Definition define_unslice();
Definition define_cat();
Definition define_split();

// index.cpp
Definition define_gather();
Definition define_pick_label();
Definition define_scatter_add();
Definition define_embedding();

// reduce.cpp
Definition define_sum();
Definition define_max();
Definition define_argmax();
Definition define_log_softmax();

// matmul.cpp
Definition define_matmul();
Definition define_linear();

// window.cpp
Definition define_conv2d();
Definition define_conv2d_input_grad();
Definition define_conv2d_weight_grad();
Definition define_max_pool2d();
Definition define_max_pool2d_grad();

// norm.cpp
Definition define_batch_norm();
Definition define_layer_norm();
Definition define_group_norm();

// recurrent.cpp
Definition define_rnn();
Definition define_gru();
Definition define_lstm();

// autograd.cpp
Definition define_grad();
Definition define_custom_function();
Definition define_checkpoint();

}  // namespace weft::detail
