// The functions of torch.nn.functional: activations, layers and losses.

#include <weft/functional.hpp>

#include "apps/python/bindings/ops/op_table.hpp"

namespace weft::python {
namespace {

Int one(const Ints& value) {
  return value.each(1)[0];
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
  ops.function("hardswish", hardswish, "input"_a);
}

void bind_convolutions(OpTable& ops) {
  using Size = const Ints&;
  const auto convolution = [&](const char* name, auto op) {
    ops.function(name, op, "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1,
                 "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1);
  };
  convolution("conv1d",
              [](In x, In w, MaybeIn b, Size stride, Size pad, Size dilation, Int groups) {
                return conv1d(x, w, b, {one(stride), one(pad), one(dilation), groups});
              });
  convolution("conv2d",
              [](In x, In w, MaybeIn b, Size stride, Size pad, Size dilation, Int groups) {
                return conv2d(x, w, b, {two(stride), two(pad), two(dilation), groups});
              });

  const auto pool = [&](const char* name, auto op, const auto&... more) {
    ops.function(name, op, "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0,
                 more...);
  };
  pool("max_pool1d", [](In x, Size kernel, MaybeInts stride, Size pad) {
    return max_pool1d(x, one(kernel), {one(stride.value_or(kernel)), one(pad)});
  });
  pool("max_pool2d", [](In x, Size kernel, MaybeInts stride, Size pad) {
    return max_pool2d(x, two(kernel), {two(stride.value_or(kernel)), two(pad)});
  });
  pool(
      "avg_pool1d",
      [](In x, Size kernel, MaybeInts stride, Size pad, bool with_pad) {
        return avg_pool1d(x, one(kernel), {one(stride.value_or(kernel)), one(pad), with_pad});
      },
      nb::kw_only(), "count_include_pad"_a = true);
  pool(
      "avg_pool2d",
      [](In x, Size kernel, MaybeInts stride, Size pad, bool with_pad) {
        return avg_pool2d(x, two(kernel), {two(stride.value_or(kernel)), two(pad), with_pad});
      },
      nb::kw_only(), "count_include_pad"_a = true);

  const auto adaptive = [&](const char* name, Tensor (*op)(In, Size)) {
    ops.function(name, op, "input"_a, "output_size"_a);
  };
  adaptive("adaptive_avg_pool1d", [](In x, Size n) { return adaptive_avg_pool1d(x, one(n)); });
  adaptive("adaptive_avg_pool2d", [](In x, Size n) { return adaptive_avg_pool2d(x, two(n)); });
  adaptive("adaptive_max_pool1d", [](In x, Size n) { return adaptive_max_pool1d(x, one(n)); });
  adaptive("adaptive_max_pool2d", [](In x, Size n) { return adaptive_max_pool2d(x, two(n)); });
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
  ops.function("group_norm", group_norm, "input"_a, "num_groups"_a, "weight"_a = nb::none(),
               "bias"_a = nb::none(), "eps"_a = 1e-5);
}

/// One layer in one direction, over [time, batch, in]. Each gives the output and then the state.
void bind_recurrent_layers(OpTable& ops) {
  const auto layer = [&](const char* name, auto op, const auto&... more) {
    ops.function(name, op, "input"_a, "weight_ih"_a, "weight_hh"_a, "bias_ih"_a = nb::none(),
                 "bias_hh"_a = nb::none(), nb::kw_only(), "reverse"_a = false,
                 "hidden"_a = nb::none(), more...);
  };
  layer(
      "rnn",
      [](In x, In wi, In wh, MaybeIn bi, MaybeIn bh, bool reverse, MaybeIn h, std::string_view f) {
        const auto chosen = static_cast<Nonlinearity>(choose("nonlinearity", f, {"tanh", "relu"}));
        const Recurrence r =
            rnn(x, {wi, wh, bi, bh}, {h.value_or(Tensor())}, Direction{reverse}, chosen);
        return std::pair(r.output, r.state.hidden);
      },
      "nonlinearity"_a = "tanh");
  layer("gru", [](In x, In wi, In wh, MaybeIn bi, MaybeIn bh, bool reverse, MaybeIn h) {
    const Recurrence r = gru(x, {wi, wh, bi, bh}, {h.value_or(Tensor())}, Direction{reverse});
    return std::pair(r.output, r.state.hidden);
  });
  layer(
      "lstm",
      [](In x, In wi, In wh, MaybeIn bi, MaybeIn bh, bool reverse, MaybeIn h, MaybeIn c) {
        const Recurrence r = lstm(x, {wi, wh, bi, bh}, {h.value_or(Tensor()), c.value_or(Tensor())},
                                  Direction{reverse});
        return std::pair(r.output, std::pair(r.state.hidden, r.state.cell));
      },
      "cell"_a = nb::none());
}

template <Tensor (*loss)(In, In, const ClassLossOptions&, Caller)>
void bind_class_loss(OpTable& ops, const char* name) {
  ops.function(
      name,
      [](In x, In target, MaybeIn weight, std::optional<Int> ignore_index) {
        return loss(x, target, {weight, ignore_index}, Caller());
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100);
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
  ops.function(
      "embedding", [](In indices, In weight) { return embedding(indices, weight); }, "input"_a,
      "weight"_a);
  ops.function("dropout", dropout, "input"_a, "p"_a = 0.5, "training"_a = true);
  ops.function(
      "scaled_dot_product_attention",
      [](In q, In k, In v, MaybeIn mask, double dropout, bool causal, std::optional<double> scale) {
        return scaled_dot_product_attention(q, k, v, {mask, dropout, causal, scale});
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(), "dropout_p"_a = 0.0,
      "is_causal"_a = false, "scale"_a = nb::none());
}

void bind_losses(OpTable& ops) {
  bind_class_loss<cross_entropy>(ops, "cross_entropy");
  bind_class_loss<nll_loss>(ops, "nll_loss");
  ops.function("mse_loss", mse_loss, "input"_a, "target"_a);
  ops.function("l1_loss", l1_loss, "input"_a, "target"_a);
  ops.function("huber_loss", huber_loss, "input"_a, "target"_a, nb::kw_only(), "delta"_a = 1.0);
  ops.function("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits, "input"_a,
               "target"_a, nb::kw_only(), "pos_weight"_a = nb::none());
}

}  // namespace weft::python
