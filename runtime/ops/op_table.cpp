#include <optional>
#include <vector>

#include "runtime/ops/helpers.hpp"

namespace weft::detail {
namespace {

// There is no default, so the compiler names an op that is missing here.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
std::optional<Definition> define(Op op) {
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
    case Op::checkpoint: return define_checkpoint();
  }
  return std::nullopt;
}
#pragma GCC diagnostic pop

// Built on first use and never destroyed, so that static objects may compute.
const std::vector<Definition>& table() {
  static const auto* const definitions = [] {
    auto* all = new std::vector<Definition>;
    while (auto next = define(static_cast<Op>(all->size()))) all->push_back(std::move(*next));
    return all;
  }();
  return *definitions;
}

void check_form(const Definition& op, const Attributes& attributes, std::size_t inputs) {
  require(inputs >= op.min_inputs, "needs at least {} inputs, and got {}", op.min_inputs, inputs);
  require(inputs <= op.max_inputs, "takes at most {} inputs, and got {}", op.max_inputs, inputs);
  require(attributes.size() == op.fields.size(), "takes {} attributes, and got {}",
          op.fields.size(), attributes.size());
  for (std::size_t i = 0; i < attributes.size(); ++i) {
    require(attributes[i].index() == static_cast<std::size_t>(op.fields[i].kind),
            "the attribute {} is of the wrong kind", op.fields[i].name);
  }
}

}  // namespace

std::size_t op_count() {
  return table().size();
}

const Definition& definition(Op op) {
  const auto number = static_cast<std::size_t>(op);
  require(number < op_count(), "op number {} is unknown to this version of Weft", number);
  return table()[number];
}

std::vector<Spec> infer(Op op, const Attributes& attributes, std::span<const Spec* const> inputs) {
  const Definition& entry = definition(op);
  try {
    check_form(entry, attributes, inputs.size());
    std::vector<Spec> outputs = entry.infer({{attributes}, inputs});
    for (const Spec& output : outputs) output.check();
    return outputs;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", entry.name, error.what()));
  }
}

void* Run::allocate(std::size_t i) const {
  if (!outputs[i].memory) outputs[i].memory = backend.allocate(out(i).bytes());
  return outputs[i].data();
}

void* Run::reuse_or_allocate() const {
  for (std::size_t i = 0; i < inputs.size() && i < 64 && !outputs[0].memory; ++i) {
    if (((expiring >> i) & 1U) != 0 && in(i).memory.use_count() == 1 && in(i).spec == out()) {
      outputs[0].memory = in(i).memory;
      return outputs[0].data();
    }
  }
  return allocate();
}

}  // namespace weft::detail

std::string_view weft::to_string(Op op) {
  return static_cast<std::size_t>(op) < detail::op_count() ? detail::definition(op).name
                                                           : "unknown";
}
