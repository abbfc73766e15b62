#include <weft/functional.hpp>

#include "tests/support/sample_list.hpp"

namespace weft::test::sampling {
namespace {

using enum DType;
using Mode = PadOptions::Mode;

void add_activations(List& list) {
  const std::vector<Named> functions{
      {"erf", [](X x) { return erf(x[0]); }},
      {"clamp", [](X x) { return clamp(x[0], -1, 3); }},
      {"atan", [](X x) { return atan(x[0]); }},
      {"logsigmoid", [](X x) { return logsigmoid(x[0]); }},
      {"clamp from above", [](X x) { return clamp(x[0], {}, 0.5); }},
      {"gelu", [](X x) { return gelu(x[0]); }},
      {"gelu by tanh", [](X x) { return gelu(x[0], Gelu::tanh); }},
      {"leaky_relu", [](X x) { return leaky_relu(x[0], 0.2); }},
      {"elu", [](X x) { return elu(x[0], 1.5); }},
      {"silu", [](X x) { return silu(x[0]); }},
      {"softplus", [](X x) { return softplus(x[0]); }},
      {"softplus, sharp", [](X x) { return softplus(x[0], 2, 6); }},
      {"hardtanh", [](X x) { return hardtanh(x[0]); }},
      {"relu6", [](X x) { return relu6(x[0]); }},
      {"hardsigmoid", [](X x) { return hardsigmoid(x[0]); }},
      {"hardswish", [](X x) { return hardswish(x[0]); }},
  };
  const DType real = list.real;
  for (const Shape& shape : {Shape{rows, 4}, Shape{}, Shape{0, 3}}) {
    for (const auto& [name, function] : functions) {
      list.add(name, {{real, shape, -7, 7}}, {real, shape}, function);
    }
    list.add("log1p", {{real, shape, -0.5, 3}}, {real, shape}, [](X x) { return log1p(x[0]); });
  }
  list.add("clamp", {{int64, {9}, -4, 6}}, {int64, {9}}, functions[1].function);
  for (const DType t : {real, int64}) {
    const std::vector<Draw> operands{{t, {rows, 3}, -9, 9}, {t, {3}, 2, 5}};
    list.add(
        "floor_divide", operands, {t, {rows, 3}}, [](X x) { return floor_divide(x[0], x[1]); },
        Trait::detached);
    list.add("remainder", operands, {t, {rows, 3}}, [](X x) { return remainder(x[0], x[1]); });
  }
  list.reals("check_length", {{rows, 3}}, {rows, 3},
             [](X x) { return check_length(x[0], x[0].size(0), 1, 300); });
  list.reals("clamp by tensors", {{rows, 3}, {3}, {}}, {rows, 3},
             [](X x) { return clamp(x[0], x[1], x[2]); });
}

void add_layout(List& list) {
  for (const DType t : list.every_type()) {
    list.add("split", {{t, {rows, 7, 2}}}, {t, {rows, 4, 2}}, [](X x) {
      const std::vector<Tensor> pieces = split(x[0], 3, 1);
      return cat({pieces[2], pieces[0]}, 1);
    });
    list.add("pad", {{t, {rows, 3, 4}}}, {t, {rows, 4, 7}},
             [](X x) { return pad(x[0], {1, 2, -1, 2}, {.value = 1}); });
  }
  list.reals("split_with_sizes", {{rows, 4}}, {rows, 4}, [](X x) {
    const std::vector<Tensor> pieces = split_with_sizes(x[0], {1, 0, 3}, -1);
    return cat({pieces[2], pieces[1], pieces[0]}, -1);
  });
  list.reals("split into many", {{70}}, {3}, [](X x) {
    const std::vector<Tensor> pieces = split(x[0], 1);
    return cat({pieces[69], pieces[32], pieces[0]});
  });
  const std::vector<Named> repeating{
      {"pad, reflecting", [](X x) { return pad(x[0], {3, 1, 0, 2}, {Mode::reflect}); }},
      {"pad, replicating", [](X x) { return pad(x[0], {3, 1, 0, 2}, {Mode::replicate}); }},
      {"pad, wrapping", [](X x) { return pad(x[0], {3, 1, 0, 2}, {Mode::circular}); }},
  };
  for (const auto& [name, function] : repeating) {
    list.reals(name, {{rows, 4, 4}}, {rows, 6, 8}, function);
    list.reals(name, {{0, 4, 4}}, {0, 6, 8}, function);
  }
}

void add_reductions(List& list) {
  const Shape shape{rows, 3, 4};
  for (const DType t : list.every_type()) {
    list.add("amin", {{t, shape}}, {t, {}}, [](X x) { return amin(x[0]); });
    list.add("amin along 1", {{t, shape}}, {t, {rows, 4}}, [](X x) { return amin(x[0], 1); });
    list.add("argmin along 1", {{t, shape}}, {int64, {rows, 4}},
             [](X x) { return argmin(x[0], 1); });
    list.add("sum along 0 and 2", {{t, shape}}, {is_floating(t) ? t : int64, {3}},
             [](X x) { return sum(x[0], {0, 2}, false); });
  }
  list.reals("mean along -1 and 1", {shape}, {rows},
             [](X x) { return mean(x[0], {-1, 1}, false); });
  list.reals("amax, keeping 0 and 2", {shape}, {1, 3, 1},
             [](X x) { return amax(x[0], {0, 2}, true); });
  list.reals("amin along 0 and 2", {shape}, {3}, [](X x) { return amin(x[0], {0, 2}, false); });
  list.reals("logsumexp", {shape}, {3}, [](X x) { return logsumexp(x[0], {0, 2}); });
  list.reals("var", {shape}, {}, [](X x) { return var(x[0]); });
  list.reals("var along 0", {shape}, {3, 4}, [](X x) { return var(x[0], {0}); });
  list.reals("var, biased, keeping 0 and 2", {shape}, {1, 3, 1},
             [](X x) { return var(x[0], {0, 2}, true, 0); });
}

void add_windows(List& list) {
  const Shape sequences{rows, 2, 7};
  list.reals("conv1d", {sequences, {3, 2, 2}, {3}}, {rows, 3, 6},
             [](X x) { return conv1d(x[0], x[1], x[2]); });
  list.reals("conv1d, every option", {sequences, {4, 1, 3}}, {rows, 4, 3}, [](X x) {
    return conv1d(x[0], x[1], {}, {.stride = 2, .padding = 1, .dilation = 2, .groups = 2});
  });
  const std::vector<Named> to_four{
      {"max_pool1d", [](X x) { return max_pool1d(x[0], 3, {.stride = 2, .padding = 1}); }},
      {"avg_pool1d", [](X x) { return avg_pool1d(x[0], 2, {.padding = 1}); }},
      {"adaptive_avg_pool1d", [](X x) { return adaptive_avg_pool1d(x[0], 4); }},
      {"adaptive_max_pool1d", [](X x) { return adaptive_max_pool1d(x[0], 4); }},
  };
  for (const auto& [name, function] : to_four)
    list.reals(name, {sequences}, {rows, 2, 4}, function);

  const std::vector<Named> to_two_by_three{
      {"avg_pool2d", [](X x) { return avg_pool2d(x[0], 2); }},
      {"adaptive_avg_pool2d", [](X x) { return adaptive_avg_pool2d(x[0], {2, 3}); }},
      {"adaptive_max_pool2d", [](X x) { return adaptive_max_pool2d(x[0], {2, 3}); }},
  };
  for (const auto& [name, function] : to_two_by_three) {
    for (const Shape& shape : {Shape{rows, 2, 4, 6}, Shape{rows, 2, 4, 7}, Shape{0, 2, 4, 7}}) {
      list.reals(name, {shape}, {shape[0], 2, 2, 3}, function);
    }
  }
  list.reals("adaptive_avg_pool2d", {{2, 1, 3, 2}}, {2, 1, 2, 3}, to_two_by_three[1].function);
  list.reals("avg_pool2d, overlapping", {{rows, 2, 4, 6}}, {rows, 2, 2, 3},
             [](X x) { return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1}); });
  list.reals("avg_pool2d, without the padding", {{rows, 2, 4, 6}}, {rows, 2, 2, 3}, [](X x) {
    return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .count_include_pad = false});
  });
}

void add_volumes_and_resizing(List& list) {
  const Shape volumes{rows, 1, 3, 4, 3};
  list.reals("conv3d", {{rows, 2, 3, 2, 3}, {2, 2, 2, 2, 2}, {2}}, {rows, 2, 2, 1, 2},
             [](X x) { return conv3d(x[0], x[1], x[2]); });
  for (const std::int64_t count : {1, 0}) {
    list.reals("conv3d, every option", {{count, 4, 4, 2, 3}, {2, 2, 2, 1, 2}}, {count, 2, 2, 4, 2},
               [](X x) { return conv3d(x[0], x[1], {}, {{2, 1, 1}, {1, 1, 0}, {2, 1, 1}, 2}); });
    list.reals("conv_transpose3d, every option", {{count, 2, 2, 2, 1}, {2, 2, 2, 1, 2}, {4}},
               {count, 4, 4, 2, 2}, [](X x) {
                 return conv_transpose3d(x[0], x[1], x[2],
                                         {{2, 1, 1}, {1, 0, 0}, {1, 0, 0}, {2, 1, 1}, 2});
               });
  }
  list.reals("conv_transpose1d", {{rows, 2, 3}, {2, 3, 3}, {3}}, {rows, 3, 6}, [](X x) {
    return conv_transpose1d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .output_padding = 1});
  });
  list.reals("conv_transpose2d", {{rows, 2, 2, 3}, {2, 1, 2, 2}, {1}}, {rows, 1, 4, 6},
             [](X x) { return conv_transpose2d(x[0], x[1], x[2], {.stride = 2}); });
  list.reals("conv_transpose2d, every option", {{1, 4, 2, 3}, {4, 1, 2, 2}}, {1, 2, 4, 7}, [](X x) {
    return conv_transpose2d(x[0], x[1], {}, {{3, 1}, {1, 0}, {1, 1}, {1, 3}, 2});
  });
  const std::vector<Named> to_two_each{
      {"max_pool3d", [](X x) { return max_pool3d(x[0], 2, {.padding = {1, 0, 1}}); }},
      {"avg_pool3d", [](X x) { return avg_pool3d(x[0], {3, 2, 3}, {2, {1, 0, 1}, false}); }},
      {"max_pool3d, ceil_mode", [](X x) { return max_pool3d(x[0], 2, {.ceil_mode = true}); }},
      {"adaptive_avg_pool3d", [](X x) { return adaptive_avg_pool3d(x[0], 2); }},
      {"adaptive_max_pool3d", [](X x) { return adaptive_max_pool3d(x[0], 2); }},
  };
  for (const auto& [name, function] : to_two_each) {
    list.reals(name, {volumes}, {rows, 1, 2, 2, 2}, function);
  }
  list.reals("avg_pool2d, ceil_mode", {{rows, 1, 4, 3}}, {rows, 1, 3, 2},
             [](X x) { return avg_pool2d(x[0], 3, {2, 1, true, true}); });

  using Resize = InterpolateOptions::Mode;
  const std::vector<Named> resizes{
      {"interpolate, nearest", [](X x) { return interpolate(x[0], {.size = {7, 2}}); }},
      {"interpolate, nearest_exact",
       [](X x) { return interpolate(x[0], {.size = {7, 2}, .mode = Resize::nearest_exact}); }},
      {"interpolate, linear by factors",
       [](X x) { return interpolate(x[0], {.scale_factor = {2.4, 0.6}, .mode = Resize::linear}); }},
      {"interpolate, linear with corners",
       [](X x) { return interpolate(x[0], {{7, 2}, {}, Resize::linear, true}); }},
      {"interpolate, cubic", [](X x) { return interpolate(x[0], {{7, 2}, {}, Resize::cubic}); }},
  };
  for (const auto& [name, function] : resizes) {
    list.reals(name, {{rows, 1, 3, 4}}, {rows, 1, 7, 2}, function);
  }
  list.add("interpolate, doubling", {{uint8, {rows, 2, 3}}}, {uint8, {rows, 2, 6}},
           [](X x) { return interpolate(x[0], {.scale_factor = {2}}); });
  list.reals("interpolate, trilinear", {{1, 2, 2, 1, 2}}, {1, 2, 4, 2, 4},
             [](X x) { return interpolate(x[0], {{}, {2}, Resize::linear}); });
}

void add_norms(List& list) {
  list.reals("instance_norm", {{rows, 2, 3, 2}, {2}, {2}}, {rows, 2, 3, 2},
             [](X x) { return instance_norm(x[0], x[1], x[2]); });
  list.reals("rms_norm", {{rows, 2, 3}, {2, 3}}, {rows, 2, 3},
             [](X x) { return rms_norm(x[0], {2, 3}, x[1], 0.01); });
  const DType real = list.real;
  const Draw channels{real, {6}};
  for (const Shape& shape : {Shape{rows, 6, 2, 2}, Shape{rows, 6, 3}, Shape{0, 6, 3}}) {
    const Draw x{real, shape};
    list.add("batch_norm, training", {x, channels, channels}, x, [](X in) {
      const Tensor running_mean = zeros_like(in[1]);
      return batch_norm(in[0], running_mean, ones_like(in[1]), in[1], in[2], {.training = true});
    });
    list.add("batch_norm, evaluating", {x, channels, channels}, x, [](X in) {
      const Tensor running_mean = arange(6, in[0].place()).to(in[0].dtype()) / 4;
      return batch_norm(in[0], running_mean, running_mean + 0.5, in[1], in[2], {.eps = 0.01});
    });
    list.add("group_norm", {x, channels, channels}, x,
             [](X in) { return group_norm(in[0], 2, in[1], in[2]); });
  }
  list.reals("group_norm, plain", {{rows, 6}}, {rows, 6}, [](X x) { return group_norm(x[0], 1); });
  for (const Shape& shape : {Shape{rows, 2, 7}, Shape{7}, Shape{0, 7}}) {
    list.reals("layer_norm", {shape, {7}, {7}}, shape,
               [](X x) { return layer_norm(x[0], {7}, x[1], x[2]); });
  }
  list.reals("layer_norm, plain, over two axes", {{rows, 2, 3}}, {rows, 2, 3},
             [](X x) { return layer_norm(x[0], {2, 3}, {}, {}, 0.1); });
}

/// The output, and then the last state.
Tensor whole(const Recurrence& result) {
  std::vector<Tensor> parts{result.output, unsqueeze(result.state.hidden, 0)};
  if (result.state.cell.defined()) parts.push_back(unsqueeze(result.state.cell, 0));
  return cat(parts);
}

void add_recurrences(List& list) {
  constexpr std::int64_t hidden = 2;
  constexpr auto back = Direction::reverse;
  const auto add = [&](const char* name, std::int64_t gates, std::size_t given, Function function) {
    for (const std::int64_t count : {rows, std::int64_t{0}}) {
      const Shape state{count, hidden};
      const Dim all = gates * hidden;
      std::vector<Shape> shapes{{2, count, 3}, {all, 3}, {all, hidden}, {all}, {all}, state, state};
      shapes.resize(given);
      list.reals(name, shapes, {gates == 4 ? 4 : 3, count, hidden}, function);
    }
  };
  add("rnn", 1, 6, [](X x) { return whole(rnn(x[0], {x[1], x[2], x[3], x[4]}, {x[5]})); });
  add("gru", 3, 6, [](X x) { return whole(gru(x[0], {x[1], x[2], x[3], x[4]}, {x[5]})); });
  add("lstm", 4, 7, [](X x) { return whole(lstm(x[0], {x[1], x[2], x[3], x[4]}, {x[5], x[6]})); });
  const DType real = list.real;
  list.add("lstm on padded rows, in reverse",
           {{real, {3, rows, 3}}, {real, {8, 3}}, {real, {8, hidden}}, {int64, {rows}, 1, 4}},
           {real, {5, rows, hidden}},
           [](X x) { return whole(lstm(x[0], {x[1], x[2]}, {.lengths = x[3]}, back)); });
  add("rnn, bare, in reverse, with relu", 1, 3,
      [](X x) { return whole(rnn(x[0], {x[1], x[2]}, {}, back, Nonlinearity::relu)); });
  add("gru, bare, in reverse", 3, 3, [](X x) { return whole(gru(x[0], {x[1], x[2]}, {}, back)); });
  add("lstm, bare, in reverse", 4, 3,
      [](X x) { return whole(lstm(x[0], {x[1], x[2]}, {}, back)); });
}

Tensor attend(X x, const AttentionOptions& options) {
  return scaled_dot_product_attention(x[0], x[1], x[2], options);
}

void add_attention(List& list) {
  const DType real = list.real;
  const Draw query{real, {rows, 3, 2}};
  const Draw key{real, {rows, 4, 2}};
  const Draw value{real, {rows, 4, 3}};
  const Draw result{real, {rows, 3, 3}};
  list.add("attention", {query, key, value}, result, [](X x) { return attend(x, {}); });
  list.add("attention, causal and scaled", {query, key, value}, result,
           [](X x) { return attend(x, {.causal = true, .scale = 0.4}); });
  for (const Draw& mask : {Draw{boolean, {rows, 3, 4}}, Draw{real, {3, 4}}}) {
    list.add("attention, masked", {query, key, value, mask}, result,
             [](X x) { return attend(x, {.mask = x[3]}); });
    list.add("attention, masked and causal", {query, key, value, mask}, result,
             [](X x) { return attend(x, {.mask = x[3], .causal = true}); });
  }
  list.reals("attention, grouped", {{rows, 4, 2, 2}, {rows, 2, 3, 2}, {rows, 2, 3, 1}},
             {rows, 4, 2, 1}, [](X x) { return attend(x, {.enable_gqa = true}); });
  list.add(
      "attention with dropout", {query, key, value}, result,
      [](X x) { return attend(x, {.dropout = 0.25}); }, Trait::random);
}

void add_losses(List& list) {
  const DType real = list.real;
  const Draw loss{real, {}};
  const Draw scores{real, {rows, 4, 3}};
  const Draw labels = positions({rows, 3}, 4);
  list.add("cross_entropy", {scores, labels}, loss, [](X x) { return cross_entropy(x[0], x[1]); });
  list.add("cross_entropy, ignoring 4", {scores, positions({rows, 3}, 5)}, loss,
           [](X x) { return cross_entropy(x[0], x[1], {.ignore_index = 4}); });
  list.add("cross_entropy, weighted", {scores, labels, {real, {4}, 0.5, 2}}, loss,
           [](X x) { return cross_entropy(x[0], x[1], {.weight = x[2]}); });
  list.add("nll_loss, weighted, ignoring 1", {scores, labels, {real, {4}, 0.5, 2}}, loss,
           [](X x) { return nll_loss(x[0], x[1], {x[2], 1}); });
  const Draw weights{real, {4}, 0.5, 2};
  list.add("cross_entropy, smoothed", {scores, labels, weights}, loss,
           [](X x) { return cross_entropy(x[0], x[1], {x[2], 1, Reduction::mean, 0.25}); });
  list.add("cross_entropy, summed", {scores, labels, weights}, loss,
           [](X x) { return cross_entropy(x[0], x[1], {x[2], {}, Reduction::sum}); });
  list.add("cross_entropy of each", {scores, labels, weights}, {real, {rows, 3}},
           [](X x) { return cross_entropy(x[0], x[1], {x[2], 1, Reduction::none}); });
  list.add("cross_entropy of probabilities", {scores, {real, scores.shape, 0, 1}, weights}, loss,
           [](X x) { return cross_entropy(x[0], x[1], {x[2], {}, Reduction::mean, 0.25}); });
  list.reals("other losses, not as means", {{rows, 3}, {rows, 3}}, {rows, 3}, [](X x) {
    return binary_cross_entropy_with_logits(x[0], x[1], {}, Reduction::none) +
           mse_loss(x[0], x[1], Reduction::sum) + l1_loss(x[0], x[1], Reduction::none) +
           huber_loss(x[0], x[1], 1.5, Reduction::none);
  });
  for (const Shape& shape : {Shape{rows, 3}, Shape{}}) {
    list.add("bce_with_logits", {{real, shape}, {real, shape, 0, 1}}, loss,
             [](X x) { return binary_cross_entropy_with_logits(x[0], x[1]); });
    list.reals("l1_loss", {shape, shape}, {}, [](X x) { return l1_loss(x[0], x[1]); });
    list.reals("huber_loss", {shape, shape}, {}, [](X x) { return huber_loss(x[0], x[1], 1.5); });
  }
  list.add("bce_with_logits, weighted", {{real, {rows, 3}}, {uint8, {rows, 3}, 0, 2}, {real, {3}}},
           loss, [](X x) { return binary_cross_entropy_with_logits(x[0], x[1], x[2]); });
}

}  // namespace

void add_functional(List& list) {
  add_activations(list);
  add_layout(list);
  add_reductions(list);
  add_indexing_by_tensors(list);
  add_windows(list);
  add_volumes_and_resizing(list);
  add_norms(list);
  add_recurrences(list);
  add_attention(list);
  add_losses(list);
}

}  // namespace weft::test::sampling
