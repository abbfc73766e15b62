// The functions of torch.nn.functional: activations, layers and losses.

#include <nanobind/stl/variant.h>

#include <weft/functional.hpp>

#include "apps/python/bindings/ops/op_table.hpp"

namespace weft::python {
namespace {

Int one(const Ints& value) {
  return value.each(1)[0];
}

Size3d three(const Ints& value) {
  const std::vector<Int> all = value.each(3);
  return {all[0], all[1], all[2]};
}

Size2d two(const Ints& value) {
  const std::vector<Int> both = value.each(2);
  return {both[0], both[1]};
}

void bind_activations(OpTable& ops) {
  ops.function(
      "gelu",
      [](In x, std::string_view form) {
        return gelu(x, static_cast<Gelu>(choose("approximate", form, {"none", "tanh"})));
      },
      "input"_a, "approximate"_a = "none");
  ops.function("leaky_relu", leaky_relu, "input"_a, "negative_slope"_a = 0.01);
  ops.function("elu", elu, "input"_a, "alpha"_a = 1.0);
  ops.function("silu", silu, "input"_a);
  ops.function("softplus", softplus, "input"_a, "beta"_a = 1.0, "threshold"_a = 20.0);
  ops.function("hardtanh", hardtanh, "input"_a, "min_val"_a = -1.0, "max_val"_a = 1.0);
  ops.function("relu6", relu6, "input"_a);
  ops.function("hardsigmoid", hardsigmoid, "input"_a);
  ops.function("logsigmoid", logsigmoid, "input"_a);
  ops.function("hardswish", hardswish, "input"_a);
}

/// The convolutions and pools over as many axes as `size` reads.
template <auto size, auto conv, auto transposed, auto max_pool, auto avg_pool, auto adaptive_max,
          auto adaptive_avg>
void bind_windows(OpTable& ops, const std::string& suffix) {
  using Size = const Ints&;
  const auto name = [&](const char* stem) { return stem + suffix; };
  ops.function(
      name("conv").c_str(),
      [](In x, In w, MaybeIn b, Size stride, Size pad, Size dilation, Int groups) {
        return conv(x, w, b, {size(stride), size(pad), size(dilation), groups}, Caller());
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1);
  ops.function(
      name("conv_transpose").c_str(),
      [](In x, In w, MaybeIn b, Size stride, Size pad, Size more, Int groups, Size dilation) {
        return transposed(x, w, b, {size(stride), size(pad), size(more), size(dilation), groups},
                          Caller());
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1);
  ops.function(
      name("max_pool").c_str(),
      [](In x, Size kernel, MaybeInts stride, Size pad, bool ceil_mode) {
        return max_pool(x, size(kernel), {size(stride.value_or(kernel)), size(pad), ceil_mode},
                        Caller());
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, nb::kw_only(),
      "ceil_mode"_a = false);
  ops.function(
      name("avg_pool").c_str(),
      [](In x, Size kernel, MaybeInts stride, Size pad, bool ceil_mode, bool with_pad) {
        return avg_pool(x, size(kernel),
                        {size(stride.value_or(kernel)), size(pad), with_pad, ceil_mode}, Caller());
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true);
  ops.function(
      name("adaptive_max_pool").c_str(),
      [](In x, Size out) { return adaptive_max(x, size(out), Caller()); }, "input"_a,
      "output_size"_a);
  ops.function(
      name("adaptive_avg_pool").c_str(),
      [](In x, Size out) { return adaptive_avg(x, size(out), Caller()); }, "input"_a,
      "output_size"_a);
}

template <class T>
using OneOrSeveral = const std::optional<std::variant<T, std::vector<T>>>&;

template <class T>
std::vector<T> as_list(OneOrSeveral<T> given) {
  if (!given) return {};
  const T* single = std::get_if<T>(&*given);
  return single != nullptr ? std::vector<T>{*single} : std::get<std::vector<T>>(*given);
}

Tensor resize(In x, OneOrSeveral<Dim> size, OneOrSeveral<double> scale_factor,
              std::string_view mode, std::optional<bool> align_corners) {
  using enum InterpolateOptions::Mode;
  constexpr std::array modes{nearest, nearest_exact, linear, linear, linear, cubic};
  const std::size_t chosen = choose(
      "mode", mode, {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic"});
  return interpolate(x, {as_list<Dim>(size), as_list<double>(scale_factor), modes.at(chosen),
                         align_corners.value_or(false)});
}

void bind_convolutions(OpTable& ops) {
  bind_windows<one, conv1d, conv_transpose1d, max_pool1d, avg_pool1d, adaptive_max_pool1d,
               adaptive_avg_pool1d>(ops, "1d");
  bind_windows<two, conv2d, conv_transpose2d, max_pool2d, avg_pool2d, adaptive_max_pool2d,
               adaptive_avg_pool2d>(ops, "2d");
  bind_windows<three, conv3d, conv_transpose3d, max_pool3d, avg_pool3d, adaptive_max_pool3d,
               adaptive_avg_pool3d>(ops, "3d");
  ops.function("interpolate", resize, "input"_a, "size"_a = nb::none(),
               "scale_factor"_a = nb::none(), "mode"_a = "nearest", "align_corners"_a = nb::none());
}

void bind_norms(OpTable& ops) {
  ops.function(
      "batch_norm",
      [](In x, In mean, In variance, MaybeIn w, MaybeIn b, bool training, double momentum,
         double eps) { return batch_norm(x, mean, variance, w, b, {training, momentum, eps}); },
      "input"_a, "running_mean"_a, "running_var"_a, "weight"_a = nb::none(), "bias"_a = nb::none(),
      "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5);
  ops.function("layer_norm", layer_norm, "input"_a, "normalized_shape"_a, "weight"_a = nb::none(),
               "bias"_a = nb::none(), "eps"_a = 1e-5);
  ops.function("instance_norm", instance_norm, "input"_a, nb::kw_only(), "weight"_a = nb::none(),
               "bias"_a = nb::none(), "eps"_a = 1e-5);
  ops.function("rms_norm", rms_norm, "input"_a, "normalized_shape"_a, "weight"_a = nb::none(),
               "eps"_a = nb::none());
  ops.function("group_norm", group_norm, "input"_a, "num_groups"_a, "weight"_a = nb::none(),
               "bias"_a = nb::none(), "eps"_a = 1e-5);
}

RecurrentState start_of(MaybeIn hidden, MaybeIn cell, MaybeIn lengths) {
  return {hidden.value_or(Tensor()), cell.value_or(Tensor()), lengths.value_or(Tensor())};
}

/// One layer in one direction, over [time, batch, in]. Each gives the output and then the state.
void bind_recurrent_layers(OpTable& ops) {
  const auto layer = [&](const char* name, auto op, const auto&... more) {
    ops.function(name, op, "input"_a, "weight_ih"_a, "weight_hh"_a, "bias_ih"_a = nb::none(),
                 "bias_hh"_a = nb::none(), nb::kw_only(), "reverse"_a = false,
                 "hidden"_a = nb::none(), "lengths"_a = nb::none(), more...);
  };
  layer(
      "rnn",
      [](In x, In wi, In wh, MaybeIn bi, MaybeIn bh, bool reverse, MaybeIn h, MaybeIn n,
         std::string_view f) {
        const auto chosen = static_cast<Nonlinearity>(choose("nonlinearity", f, {"tanh", "relu"}));
        const Recurrence r =
            rnn(x, {wi, wh, bi, bh}, start_of(h, {}, n), Direction{reverse}, chosen);
        return std::pair(r.output, r.state.hidden);
      },
      "nonlinearity"_a = "tanh");
  layer("gru", [](In x, In wi, In wh, MaybeIn bi, MaybeIn bh, bool reverse, MaybeIn h, MaybeIn n) {
    const Recurrence r = gru(x, {wi, wh, bi, bh}, start_of(h, {}, n), Direction{reverse});
    return std::pair(r.output, r.state.hidden);
  });
  layer(
      "lstm",
      [](In x, In wi, In wh, MaybeIn bi, MaybeIn bh, bool reverse, MaybeIn h, MaybeIn n,
         MaybeIn c) {
        const Recurrence r = lstm(x, {wi, wh, bi, bh}, start_of(h, c, n), Direction{reverse});
        return std::pair(r.output, std::pair(r.state.hidden, r.state.cell));
      },
      "cell"_a = nb::none());
}

using Text = std::string_view;

Reduction reduction_of(Text name) {
  return static_cast<Reduction>(choose("reduction", name, {"mean", "sum", "none"}));
}

template <Tensor (*loss)(In, In, const ClassLossOptions&, Caller)>
void bind_class_loss(OpTable& ops, const char* name) {
  ops.function(
      name,
      [](In x, In target, MaybeIn weight, std::optional<Int> ignore_index, Text reduction,
         double smoothing) {
        if (is_floating(target.dtype()) && ignore_index < 0) ignore_index.reset();
        return loss(x, target, {weight, ignore_index, reduction_of(reduction), smoothing},
                    Caller());
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100,
      "reduction"_a = "mean", "label_smoothing"_a = 0.0);
}

/// PyTorch's embedding, whose row `padding_idx` gets no gradient.
Tensor look_up(In indices, In weight, std::optional<Int> padding_idx) {
  Tensor rows = embedding(indices, weight);
  if (!padding_idx || !is_floating(rows.dtype())) return rows;
  const Dim row = *padding_idx < 0 ? weight.size(0) + *padding_idx : Dim(*padding_idx);
  return where(unsqueeze(eq(indices, row), -1), detach(rows), rows);
}

}  // namespace

void bind_layers(OpTable& ops) {
  bind_activations(ops);
  bind_convolutions(ops);
  bind_norms(ops);
  bind_recurrent_layers(ops);
  ops.method("matmul", matmul, "other"_a);
  ops.only_method("__matmul__", matmul, nb::is_operator());
  ops.function("linear", linear, "input"_a, "weight"_a, "bias"_a = nb::none());
  ops.function("embedding", look_up, "input"_a, "weight"_a, "padding_idx"_a = nb::none());
  ops.function("dropout", dropout, "input"_a, "p"_a = 0.5, "training"_a = true);
  ops.function(
      "scaled_dot_product_attention",
      [](In q, In k, In v, MaybeIn mask, double dropout, bool causal, std::optional<double> scale,
         bool grouped) {
        return scaled_dot_product_attention(q, k, v, {mask, dropout, causal, scale, grouped});
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(), "dropout_p"_a = 0.0,
      "is_causal"_a = false, "scale"_a = nb::none(), "enable_gqa"_a = false);
}

void bind_losses(OpTable& ops) {
  bind_class_loss<cross_entropy>(ops, "cross_entropy");
  bind_class_loss<nll_loss>(ops, "nll_loss");
  const auto loss = [&](const char* name, auto op, const auto&... more) {
    ops.function(name, op, "input"_a, "target"_a, nb::kw_only(), "reduction"_a = "mean", more...);
  };
  loss("mse_loss", [](In x, In y, Text how) { return mse_loss(x, y, reduction_of(how)); });
  loss("l1_loss", [](In x, In y, Text how) { return l1_loss(x, y, reduction_of(how)); });
  loss(
      "huber_loss",
      [](In x, In y, Text how, double delta) { return huber_loss(x, y, delta, reduction_of(how)); },
      "delta"_a = 1.0);
  loss(
      "binary_cross_entropy_with_logits",
      [](In x, In y, Text how, MaybeIn pos_weight) {
        return binary_cross_entropy_with_logits(x, y, pos_weight, reduction_of(how));
      },
      "pos_weight"_a = nb::none());
}

}  // namespace weft::python
