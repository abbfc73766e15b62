// Exports a plan to ONNX: each instruction of its evaluation program becomes one node or a few.

#include <algorithm>
#include <numeric>
#include <weft/model_info.hpp>
#include <weft/onnx.hpp>

#include "runtime/data/summary.hpp"
#include "runtime/onnx/gates.hpp"
#include "runtime/onnx/torch_metadata.hpp"
#include "runtime/ops/cumulative.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/free_length.hpp"
#include "runtime/transforms/decompose.hpp"

namespace weft::onnx {
namespace {

using detail::Instruction;
using detail::require;
using detail::Settings;
using detail::Spec;
using Options = std::map<std::string, Attribute>;
using Role = Initializer::Role;

constexpr std::int64_t written_opset = 17;
constexpr std::int64_t int32_number = 6;

Integers counting(std::int64_t first, std::int64_t stop) {
  Integers numbers(stop - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// ONNX lists the padding before each axis, and then that after each.
Integers on_both_sides(const Integers& padding) {
  Integers pads = padding;
  pads.insert(pads.end(), padding.begin(), padding.end());
  return pads;
}

bool is_running_sum(const Instruction& instruction) {
  return Settings{instruction.attributes}.integer(1) ==
         static_cast<std::int64_t>(detail::Accumulation::sum);
}

/// Decomposes the ops that the written opset lacks. Its Resize rounds otherwise than PyTorch does.
detail::Program in_written_ops(const detail::Program& program) {
  return decompose_where(program, [&](const Instruction& step) {
    if (step.op == Op::cumulative) {
      const Shape& shape = program.specs[step.inputs[0]].shape;
      return !is_running_sum(step) && shape[Settings{step.attributes}.integer(0)].is_fixed();
    }
    return step.op == Op::attention || step.op == Op::rms_norm || step.op == Op::interpolate;
  });
}

Role role_of(detail::Leaf::Role role) {
  if (role == detail::Leaf::Role::buffer) return Role::buffer;
  return role == detail::Leaf::Role::frozen ? Role::frozen : Role::parameter;
}

class Exporter {
 public:
  explicit Exporter(const Plan& plan) : program_(in_written_ops(plan.data().evaluation)) {
    const detail::PlanData& data = plan.data();
    graph_.opset = written_opset;
    for (const auto& weight : data.weights) taken_.insert(weight.name);
    for (Port input : plan.inputs()) {
      input.name = unique(input.name.empty() ? "input" : input.name);
      names_.push_back(input.name);
      graph_.inputs.push_back(input);
    }
    const Weights values = plan.weights();
    for (std::string& name : plan.frozen_weights()) frozen_.insert(std::move(name));
    for (const auto& weight : data.weights) {
      graph_.initializers[weight.name] = {values.at(weight.name), role_of(weight.role)};
      names_.push_back(weight.name);
    }
    for (const auto& array : data.constants) names_.push_back(constant(detail::wrap(array)));
    names_.resize(program_.specs.size());

    for (const Instruction& instruction : program_.instructions) {
      const Names outputs = convert(instruction);
      for (std::size_t i = 0; i < outputs.size(); ++i) names_[instruction.outputs[i]] = outputs[i];
    }
    for (Port output : plan.outputs()) {
      output.name = unique(output.name);
      const std::string& value = name_of(program_.outputs[graph_.outputs.size()]);
      graph_.nodes.push_back({"Identity", {value}, {output.name}});
      graph_.outputs.push_back(output);
    }
  }

  const Graph& graph() const { return graph_; }

 private:
  const std::string& name_of(detail::Id id) const {
    require(
        !names_[id].empty(),
        "its evaluation draws random numbers that are not normal noise, or updates a batch norm");
    return names_[id];
  }

  std::string unique(std::string name) {
    while (!taken_.insert(name).second) name += '_';
    return name;
  }

  std::string fresh() { return unique(fmt::format("val_{}", taken_.size())); }

  Names add_several(const std::string& op, Names inputs, Options options, std::size_t count) {
    Names outputs(count);
    for (std::string& name : outputs) name = fresh();
    graph_.nodes.push_back({op, std::move(inputs), outputs, std::move(options)});
    return outputs;
  }

  std::string add(const std::string& op, Names inputs, Options options = {}) {
    return add_several(op, std::move(inputs), std::move(options), 1)[0];
  }

  /// Passes `x` through an Identity node whose metadata tells Weft's importer how to treat it in
  /// training.
  std::string noted(const std::string& x, const char* training) {
    std::string name = add("Identity", {x});
    graph_.nodes.back().metadata[training_key] = training;
    return name;
  }

  std::string constant(const Tensor& value) {
    std::string name = fresh();
    graph_.initializers[name] = {value, Role::constant};
    return name;
  }

  std::string integers(const Integers& numbers) { return constant(tensor(numbers)); }

  std::string cast(const std::string& x, DType dtype) {
    return add("Cast", {x}, {{"to", type_number(dtype)}});
  }

  /// The batch size or a named length, as int64[1]. It is read from the shape of an input.
  std::string free_length_value(const std::string& name) {
    if (const auto known = free_lengths_.find(name); known != free_lengths_.end()) {
      return known->second;
    }
    for (const Port& input : graph_.inputs) {
      for (std::int64_t axis = 0; axis < detail::rank_of(input.shape); ++axis) {
        const auto linear = detail::as_linear(input.shape[axis]);
        if (!linear || linear->name != name) continue;
        std::string value = add("Shape", {input.name}, {{"start", axis}, {"end", axis + 1}});
        if (linear->offset != 0) value = add("Sub", {value, integers({linear->offset})});
        if (linear->scale != 1) value = add("Div", {value, integers({linear->scale})});
        return free_lengths_[name] = value;
      }
    }
    throw Error("it depends on a batch size that no input has");
  }

  /// Adds the nodes that compute a length, as int64[1].
  std::string length(const Dim& dim) {
    std::string sum;
    for (const auto& [coefficient, factors] : detail::terms_of(dim)) {
      std::string term = integers({coefficient});
      for (const detail::LengthFactor& factor : factors) {
        term = add("Mul", {term, factor.is_name() ? free_length_value(factor.text)
                                                  : add("Div", {length(factor.dividend),
                                                                integers({factor.divisor})})});
      }
      sum = sum.empty() ? term : add("Add", {sum, term});
    }
    return sum.empty() ? integers({0}) : sum;
  }

  std::string lengths(const Shape& shape) {
    if (shape.is_fixed()) return integers({shape.begin(), shape.end()});
    Names parts;
    for (const Dim& dim : shape) parts.push_back(length(dim));
    return add("Concat", parts, {{"axis", std::int64_t{0}}});
  }

  std::string reshaped(const std::string& x, Shape shape) {
    // A constant shape is easier for an ONNX runtime, and a single free length can be written as
    // -1.
    const auto is_free = [](Dim length) { return !length.is_fixed(); };
    if (std::ranges::count_if(shape, is_free) == 1 && shape.numel() != Dim(0)) {
      shape[std::ranges::find_if(shape, is_free) - shape.begin()] = -1;
    }
    return add("Reshape", {x, lengths(shape)}, {{"allowzero", std::int64_t{1}}});
  }

  /// Swaps the last two axes.
  std::string transposed(const std::string& x, const Spec& spec) {
    Integers axes = counting(0, detail::rank_of(spec.shape));
    std::swap(axes[axes.size() - 2], axes.back());
    return add("Transpose", {x}, {{"perm", axes}});
  }

  std::string filled(const Settings& s) {
    const DType dtype = s.dtype(1);
    const Dim times = s.shape(4).numel();
    const Scalar number = is_floating(dtype) ? Scalar(s.real(2)) : Scalar(s.integer(3));
    const DType wide = is_floating(dtype) || times == detail::one ? dtype : DType::int64;
    std::string value = constant(detail::constant({}, number, wide, {}, Caller()));
    if (times != detail::one) {
      value = cast(add("Mul", {value, cast(reshaped(lengths({times}), {}), wide)}), dtype);
    }
    return s.shape(0).rank() == 0 ? value : add("Expand", {value, lengths(s.shape(0))});
  }

  /// Runtimes have little arithmetic on bool and uint8, so those go through int64.
  std::string elementwise(const std::string& op, Names in, const Spec& operand, const Spec& out) {
    if (size_of(operand.dtype) > 1) return add(op, in);
    for (std::size_t i = in.size() == 3 ? 1 : 0; i < in.size(); ++i) {
      in[i] = cast(in[i], DType::int64);
    }
    return cast(add(op, in), out.dtype);
  }

  std::string reduced(Op op, const std::string& x, const Settings& s, const Spec& out) {
    const Integers axes = counting(s.integer(0), s.integer(1));
    Options options{{"keepdims", s.integer(2)}};
    if (op == Op::argmax) {
      if (axes.empty()) return zeros_of(out);
      require(axes.size() == 1, "ONNX has no argmax over several axes");
      options["axis"] = axes[0];
      return add("ArgMax", {x}, options);
    }
    if (axes.empty()) return x;
    if (op == Op::sum) return add("ReduceSum", {x, integers(axes)}, options);
    options["axes"] = axes;
    return add("ReduceMax", {x}, options);
  }

  std::string linear_layer(const Names& in, const Spec& x, const Spec& weight) {
    if (x.shape.rank() == 2) return add("Gemm", in, {{"transB", std::int64_t{1}}});
    const std::string product = add("MatMul", {in[0], transposed(in[1], weight)});
    return in.size() == 2 ? product : add("Add", {product, in[2]});
  }

  Names batch_norm_layer(const Names& in, const Settings& s) {
    Options options{{"momentum", 1 - s.real(1)}, {"epsilon", s.real(2)}};
    if (s.integer(0) == 0) {
      const std::string y = add("BatchNormalization", in, options);
      if (frozen_.contains(in[3])) graph_.nodes.back().metadata[training_key] = evaluation_note;
      return {y, in[3], in[4]};
    }
    options["training_mode"] = std::int64_t{1};
    // ONNX computes the running variance differently from Weft, so the new statistics get no names,
    // and any use of them is an error.
    return {add_several("BatchNormalization", in, options, 3)[0]};
  }

  std::string group_norm_layer(const Names& in, const Settings& s, const Spec& x) {
    const Dim groups = s.integer(0);
    const Dim size = detail::part_of(x.shape, 1, x.shape.rank()).numel() / groups;
    const std::string standard =
        add("InstanceNormalization",
            {reshaped(in[0], {x.shape[0], groups, size}), constant(ones({groups}, x.dtype)),
             constant(zeros({groups}, x.dtype))},
            {{"epsilon", s.real(1)}});
    Shape channels{x.shape[1]};
    while (channels.rank() + 1 < x.shape.rank()) channels.push_back(1);
    const std::string scaled = add("Mul", {reshaped(standard, x.shape), reshaped(in[1], channels)});
    return add("Add", {scaled, reshaped(in[2], channels)});
  }

  Names recurrent_layer(const Gates& gates, const Names& in, const Settings& s, const Spec& out) {
    const std::int64_t hidden = out.shape[2];
    Integers rows(gates.from_onnx.size() * hidden);
    for (std::int64_t gate = 0; gate < std::ssize(gates.from_onnx); ++gate) {
      std::iota(&rows[gates.from_onnx[gate] * hidden],
                &rows[gates.from_onnx[gate] * hidden] + hidden, gate * hidden);
    }
    const std::string order = constant(tensor(rows, {1, rows.size()}));
    const auto reordered = [&](std::size_t i) { return add("Gather", {in[i], order}); };
    const std::string biases =
        add("Concat", {reordered(3), reordered(4)}, {{"axis", std::int64_t{1}}});
    const std::string first = integers({0});
    const std::size_t states = &gates == &lstm_gates ? 2 : 1;
    const std::string row_lengths =
        in.size() > 5 + states ? add("Cast", {in.back()}, {{"to", int32_number}}) : "";
    Names inputs{in[0], reordered(1), reordered(2), biases, row_lengths};
    for (std::size_t i = 5; i < 5 + states; ++i) inputs.push_back(add("Unsqueeze", {in[i], first}));

    Options options{{"hidden_size", hidden},
                    {"direction", s.integer(0) == 0 ? "forward" : "reverse"}};
    if (&gates == &gru_gates) options["linear_before_reset"] = std::int64_t{1};
    if (&gates == &rnn_gates && s.integer(1) != 0) options["activations"] = Names{"Relu"};
    Names outputs = add_several(gates.op, inputs, options, 1 + states);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = add("Squeeze", {outputs[i], i == 0 ? integers({1}) : first});
    }
    return outputs;
  }

  std::string convolution(Op op, const Names& in, const Settings& s) {
    Options options{{"strides", s.integers(0)},
                    {"pads", on_both_sides(s.integers(1))},
                    {"dilations", s.integers(2)},
                    {"group", s.integer(3)}};
    if (op != Op::conv_transpose) return add("Conv", in, options);
    options["output_padding"] = s.integers(4);
    return add("ConvTranspose", in, options);
  }

  std::string sorted_positions(const std::string& x, const Settings& s, const Spec& spec) {
    const std::string values = size_of(spec.dtype) > 1 ? x : cast(x, DType::int64);
    return add_several("TopK", {values, length(spec.shape[s.integer(0)])},
                       {{"axis", s.integer(0)}, {"largest", s.integer(1)}}, 2)[1];
  }

  std::string scattered(Names in, const Settings& s, const Spec& index, const Spec& values) {
    if (index.shape != values.shape) {
      const Shape line =
          detail::with_length(Integers(values.shape.rank(), 1), s.integer(0), index.shape[0]);
      in[1] = add("Expand", {reshaped(in[1], line), lengths(values.shape)});
    }
    return add("ScatterElements", in,
               {{"axis", s.integer(0)}, {"reduction", s.integer(1) == 0 ? "none" : "add"}});
  }

  std::string zeros_of(const Spec& spec) {
    return add("ConstantOfShape", {lengths(spec.shape)}, {{"value", zeros({1}, spec.dtype)}});
  }

  Names convert(const Instruction& instruction) {
    const Op op = instruction.op;
    const Settings s{instruction.attributes};
    const Spec& out = program_.specs[instruction.outputs[0]];
    const auto spec = [&](std::size_t i) { return program_.specs[instruction.inputs[i]]; };
    if (op == Op::normal) return {add("RandomNormalLike", {zeros_of(out)})};
    Names in;
    for (const detail::Id id : instruction.inputs) in.push_back(name_of(id));

    if (const std::string name(detail::definition(op).onnx_name); !name.empty()) {
      return {elementwise(name, in, spec(in.size() - 1), out)};
    }
    switch (op) {
      case Op::full: return {filled(s)};
      case Op::arange: {
        const auto number = [&](int n) { return constant(full({}, n, DType::int64)); };
        const std::string count = reshaped(lengths({out.shape.numel()}), {});
        return {reshaped(add("Range", {number(0), count, number(1)}), out.shape)};
      }
      case Op::detach: return {noted(in[0], detach_note)};
      case Op::custom_function:
        in.resize(instruction.outputs.size());
        for (std::string& name : in) name = noted(name, custom_function_note);
        return in;
      case Op::check_length:
      case Op::checkpoint: return {in[0]};
      case Op::trunc: {
        const std::string is_negative = add("Less", {in[0], constant(zeros({}, out.dtype))});
        return {add("Where", {is_negative, add("Ceil", in), add("Floor", in)})};
      }
      case Op::cast: return {cast(in[0], out.dtype)};
      case Op::log1p: return {add("Log", {add("Add", {in[0], constant(ones({}, out.dtype))})})};
      case Op::not_equal: return {add("Not", {elementwise("Equal", in, spec(0), out)})};
      case Op::reshape: return {out == spec(0) ? in[0] : reshaped(in[0], out.shape)};
      case Op::broadcast: return {add("Expand", {in[0], lengths(out.shape)})};
      case Op::permute:
        return {out.shape.rank() == 0 ? in[0] : add("Transpose", in, {{"perm", s.integers(0)}})};
      case Op::slice:
        return {add("Slice", {in[0], integers({s.integer(1)}), integers({s.integer(2)}),
                              integers({s.integer(0)})})};
      case Op::narrow: {
        const Dim start = s.shape(1)[0];
        return {add("Slice", {in[0], length(start), length(start + s.shape(1)[1]),
                              integers({s.integer(0)})})};
      }
      case Op::split:
        return add_several("Split", {in[0], integers(s.integers(1))}, {{"axis", s.integer(0)}},
                           instruction.outputs.size());
      case Op::cat: return {add("Concat", in, {{"axis", s.integer(0)}})};
      case Op::gather:
        return {add(spec(1).shape.rank() == 1 ? "Gather" : "GatherElements", in,
                    {{"axis", s.integer(0)}})};
      case Op::pick_label: {
        const Names column{in[0], add("Unsqueeze", {in[1], integers({1})})};
        return {reshaped(add("GatherElements", column, {{"axis", std::int64_t{1}}}), out.shape)};
      }
      case Op::embedding: return {add("Gather", {in[1], in[0]})};
      case Op::sum:
      case Op::max:
      case Op::argmax: return {reduced(op, in[0], s, out)};
      case Op::log_softmax: return {add("LogSoftmax", in, {{"axis", s.integer(0)}})};
      case Op::matmul:
        for (std::size_t i = 0; i < 2; ++i) {
          if (s.integer(i) != 0) in[i] = transposed(in[i], spec(i));
        }
        return {add("MatMul", in)};
      case Op::linear: return {linear_layer(in, spec(0), spec(1))};
      case Op::conv2d:
      case Op::conv3d:
      case Op::conv_transpose: return {convolution(op, in, s)};
      case Op::argsort: return {sorted_positions(in[0], s, spec(0))};
      case Op::scatter: return {scattered(in, s, spec(1), spec(2))};
      case Op::cumulative:
        if (!is_running_sum(instruction)) break;
        return {add("CumSum", {in[0], constant(full({}, s.integer(0), DType::int64))})};
      case Op::max_pool2d:
        return {add("MaxPool", in,
                    {{"kernel_shape", s.integers(0)},
                     {"strides", s.integers(1)},
                     {"pads", on_both_sides(s.integers(2))}})};
      case Op::batch_norm: return batch_norm_layer(in, s);
      case Op::layer_norm:
        if (spec(1).shape.rank() == 0) break;
        return {add("LayerNormalization", in,
                    {{"axis", -detail::rank_of(spec(1).shape)}, {"epsilon", s.real(0)}})};
      case Op::group_norm: return {group_norm_layer(in, s, out)};
      case Op::rnn: return recurrent_layer(rnn_gates, in, s, out);
      case Op::gru: return recurrent_layer(gru_gates, in, s, out);
      case Op::lstm: return recurrent_layer(lstm_gates, in, s, out);
      default: break;
    }
    throw Error(fmt::format("its evaluation has a {} that cannot be written as ONNX ({})",
                            to_string(op), to_string(*instruction.source)));
  }

  detail::Program program_;
  Graph graph_;
  Names names_;  ///< The ONNX name of each of the program's values, by id.
  std::set<std::string> taken_;
  std::set<std::string> frozen_;
  /// For each free length read so far, the ONNX value that holds it.
  std::map<std::string, std::string> free_lengths_;
};

}  // namespace
}  // namespace weft::onnx

void weft::save_onnx(const std::filesystem::path& file, const Plan& model,
                     const std::optional<Preparation>& preparation) {
  try {
    const detail::Untracked untracked;
    onnx::Graph graph = onnx::Exporter(model).graph();
    if (preparation) graph.preparation = data::to_json(*preparation);
    if (const auto info = info_of(model); info && info->preparation) {
      const std::string own = data::to_json(*info->preparation);
      if (preparation && graph.preparation != own) {
        throw Error("it was trained with another preparation");
      }
      graph.preparation = own;
    }
    onnx::write_graph(file, graph);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot export the model: {}", error.what()));
  }
}
