#include "tests/support/samples.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>
#include <weft/autograd.hpp>
#include <weft/ops.hpp>

#include "tests/support/sample_list.hpp"

namespace weft::test {
namespace {

using namespace sampling;
using enum DType;

/// Floating values are multiples of 2^-20, so that float32 holds them, and a small step from them.
Tensor draw(const Draw& wanted, std::mt19937& random) {
  std::vector<double> values(wanted.shape.numel());
  const double grid = is_floating(wanted.dtype) ? 0x1p-20 : 1;
  for (double& value : values) {
    const double fraction = static_cast<double>(random()) * 0x1p-32;
    value = std::floor((wanted.low + fraction * (wanted.high - wanted.low)) / grid) * grid;
    if (wanted.dtype == boolean) value = fraction < 0.5 ? 0 : 1;
  }
  return tensor(values, wanted.shape).to(wanted.dtype);
}

std::string spec_text(DType dtype, const Shape& shape) {
  return std::string(to_string(dtype)) + to_string(shape);
}

// The input only says where, and of what type and shape.
void add_creation(List& list) {
  for (const DType t : list.every_type()) {
    list.add("full", {{t, {rows, 3}}}, {t, {rows, 3}},
             [](X x) { return full(x[0].shape(), 7, x[0].dtype(), x[0].place()); });
    list.add("zeros_like", {{t, {}}}, {t, {}}, [](X x) { return zeros_like(x[0]); });
    list.add("ones_like", {{t, {2, 0}}}, {t, {2, 0}}, [](X x) { return ones_like(x[0]); });
  }
  for (const std::int64_t count : {rows, std::int64_t{0}}) {
    list.add("arange", {{uint8, {count}}}, {int64, {count}},
             [](X x) { return arange(x[0].size(0), x[0].place()); });
  }
  const std::vector<Named> draws{
      {"rand", [](X x) { return rand(x[0].shape(), x[0].dtype(), x[0].place()); }},
      {"randn", [](X x) { return randn(x[0].shape(), x[0].dtype(), x[0].place()); }},
      {"dropout", [](X x) { return dropout(x[0], 0.25); }},
  };
  for (const auto& [name, function] : draws) {
    for (const Shape& shape : {Shape{rows, 7}, Shape{}, Shape{0}}) {
      list.reals(name, {shape}, shape, function, Trait::random);
    }
  }
  list.reals("dropout, evaluating", {{3}}, {3}, [](X x) { return dropout(x[0], 0.5, false); });
}

void add_unary(List& list) {
  const DType real = list.real;
  const std::vector<Named> of_numbers{
      {"neg", [](X x) { return -x[0]; }},         {"abs", [](X x) { return abs(x[0]); }},
      {"relu", [](X x) { return relu(x[0]); }},   {"square", [](X x) { return pow(x[0], 2); }},
      {"cube", [](X x) { return pow(x[0], 3); }},
  };
  const std::vector<Named> with_no_derivative{
      {"sign", [](X x) { return sign(x[0]); }},   {"floor", [](X x) { return floor(x[0]); }},
      {"ceil", [](X x) { return ceil(x[0]); }},   {"round", [](X x) { return round(x[0]); }},
      {"trunc", [](X x) { return trunc(x[0]); }},
  };
  for (const Draw& x :
       {Draw{real, {rows, 7}}, {real, {}}, {real, {0, 3}}, {int64, {9}}, {uint8, {9}}}) {
    for (const auto& [name, function] : with_no_derivative) {
      list.add(name, {x}, x, function, Trait::detached);
    }
  }
  const std::vector<Named> of_reals{
      {"exp", [](X x) { return exp(x[0]); }},         {"tanh", [](X x) { return tanh(x[0]); }},
      {"sigmoid", [](X x) { return sigmoid(x[0]); }}, {"sin", [](X x) { return sin(x[0]); }},
      {"cos", [](X x) { return cos(x[0]); }},
  };
  const std::vector<Named> of_positives{
      {"log", [](X x) { return log(x[0]); }},
      {"sqrt", [](X x) { return sqrt(x[0]); }},
  };
  for (const Shape& shape : {Shape{rows, 7}, Shape{}, Shape{0, 3}}) {
    for (const auto& [name, function] : of_numbers) list.reals(name, {shape}, shape, function);
    for (const auto& [name, function] : of_reals) list.reals(name, {shape}, shape, function);
    for (const auto& [name, function] : of_positives) {
      list.add(name, {{real, shape, 0.5, 3}}, {real, shape}, function);
    }
  }
  for (const DType t : {int64, uint8}) {
    for (const auto& [name, function] : of_numbers) list.add(name, {{t, {9}}}, {t, {9}}, function);
    list.add("tanh", {{t, {9}}}, {float32, {9}}, [](X x) { return tanh(x[0]); });
  }
  for (const DType from : list.every_type()) {
    list.add(
        "detach", {{from, {3}}}, {from, {3}}, [](X x) { return detach(x[0]); }, Trait::detached);
    for (const DType to : {float32, float64, int64, uint8, boolean}) {
      list.add("cast", {{from, {rows, 2}}, {to, {0}}}, {to, {rows, 2}},
               [](X x) { return x[0].to(x[1].dtype()); });
    }
  }
}

void add_binary(List& list) {
  const DType real = list.real;
  const std::vector<Named> of_anything{
      {"add", [](X x) { return x[0] + x[1]; }},
      {"mul", [](X x) { return x[0] * x[1]; }},
      {"maximum", [](X x) { return maximum(x[0], x[1]); }},
      {"minimum", [](X x) { return minimum(x[0], x[1]); }},
  };
  const std::vector<Named> comparisons{
      {"eq", [](X x) { return eq(x[0], x[1]); }}, {"ne", [](X x) { return ne(x[0], x[1]); }},
      {"lt", [](X x) { return lt(x[0], x[1]); }}, {"le", [](X x) { return le(x[0], x[1]); }},
      {"gt", [](X x) { return gt(x[0], x[1]); }}, {"ge", [](X x) { return ge(x[0], x[1]); }},
  };
  const Function sub = [](X x) { return x[0] - x[1]; };
  const Function div = [](X x) { return x[0] / x[1]; };
  const Function choose = [](X x) { return where(x[0], x[1], x[2]); };

  struct Broadcast {
    Shape a;
    Shape b;
    Shape result;
  };
  const std::vector<Broadcast> broadcasts{
      {{rows, 7}, {rows, 7}, {rows, 7}},
      {{rows, 3}, {3}, {rows, 3}},
      {{rows, 1}, {1, 3}, {rows, 3}},
      {{3, 1, 2}, {2, 1, 4, 1}, {2, 3, 4, 2}},
      {{}, {2, 3}, {2, 3}},
      {{}, {}, {}},
      {{0, 3}, {1, 3}, {0, 3}},
  };
  for (const auto& [a, b, result] : broadcasts) {
    for (const auto& [name, function] : of_anything) list.reals(name, {a, b}, result, function);
    list.reals("sub", {a, b}, result, sub);
    list.add("div", {{real, a}, {real, b, 0.5, 2}}, {real, result}, div);
    list.add("pow", {{real, a, 0.5, 2}, {real, b}}, {real, result},
             [](X x) { return pow(x[0], x[1]); });
    list.add("lt", {{real, a}, {real, b}}, {boolean, result}, [](X x) { return lt(x[0], x[1]); });
    list.add("where", {{boolean, a}, {real, b}, {real, a}}, {real, result}, choose);
  }
  for (const DType t : list.every_type()) {
    const Draw a{t, {4, 6}};
    const Draw b{t, {6}};
    for (const auto& [name, function] : of_anything) list.add(name, {a, b}, a, function);
    for (const auto& [name, function] : comparisons) {
      list.add(name, {a, b}, {boolean, a.shape}, function);
    }
    if (t != boolean) list.add("sub", {a, b}, a, sub);
    list.add("where", {{boolean, {4, 1}}, a, b}, a, choose);
    list.add("mul, promoting", {a, {real, {6}}}, {real, a.shape}, [](X x) { return x[0] * x[1]; });
  }
  list.add("div", {{int64, {6}}, {uint8, {6}, 1, 9}}, {float32, {6}}, div);

  const std::vector<Named> with_one_tensor{
      {"numbers on both sides", [](X x) { return 1 - 2.5 * x[0] / 4 + true; }},
      {"a number to a power", [](X x) { return pow(1.5, x[0]); }},
      {"numbers as bounds", [](X x) { return minimum(maximum(x[0], -1), 1); }},
      {"mask", [](X x) { return where(gt(x[0], 0), x[0], 0.5); }},
      {"a length as a number", [](X x) { return x[0] / x[0].size(0); }},
      {"one input twice", [](X x) { return x[0] * x[0] + x[0]; }},
  };
  for (const auto& [name, function] : with_one_tensor) {
    list.reals(name, {{rows, 3}}, {rows, 3}, function);
  }
}

void add_layout(List& list) {
  for (const DType t : list.every_type()) {
    const Draw x3{t, {rows, 3, 4}};
    list.add("reshape", {x3}, {t, {2 * rows, 6}}, [](X x) { return reshape(x[0], {-1, 6}); });
    list.add("permute", {x3}, {t, {4, rows, 3}}, [](X x) { return permute(x[0], {-1, 0, 1}); });
    list.add("slice", {x3}, {t, {rows, 2, 4}}, [](X x) { return slice(x[0], 1, 1, 3); });
    list.add("broadcast_to", {{t, {3, 1}}}, {t, {2, 3, 4}},
             [](X x) { return broadcast_to(x[0], {2, 3, 4}); });
    list.add("cat", {x3, {t, {rows, 0, 4}}, {t, {rows, 2, 4}}}, {t, {rows, 3 + 2, 4}},
             [](X x) { return cat(x, -2); });
    list.add("gather", {x3, positions({rows, 6, 4}, 3)}, {t, {rows, 6, 4}},
             [](X x) { return gather(x[0], 1, x[1]); });
    list.add("index_select", {x3, positions({6}, 3)}, {t, {rows, 6, 4}},
             [](X x) { return index_select(x[0], 1, x[1]); });
  }
  list.reals("reshape to a scalar", {{1, 1}}, {}, [](X x) { return reshape(x[0], {}); });
  list.reals("reshape", {{0, 3}}, {0, 6}, [](X x) { return reshape(x[0], {-1, 6}); });
  list.reals("flatten", {{rows, 2, 3}}, {rows, 6}, [](X x) { return flatten(x[0], 1); });
  list.reals("flatten", {{}}, {1}, [](X x) { return flatten(x[0]); });
  list.reals("squeeze", {{rows, 1}}, {rows}, [](X x) { return squeeze(x[0], -1); });
  list.reals("squeeze", {{rows, 2}}, {rows, 2}, [](X x) { return squeeze(x[0], -1); });
  list.reals("unsqueeze", {{rows}}, {rows, 1}, [](X x) { return unsqueeze(x[0], -1); });
  list.reals("broadcast_to", {{}}, {2, 3}, [](X x) { return broadcast_to(x[0], {2, 3}); });
  list.reals("broadcast_to", {{3}}, {1, 3}, [](X x) { return broadcast_to(x[0], {1, 3}); });
  list.reals("broadcast_to nothing", {{3}}, {0, 3}, [](X x) { return broadcast_to(x[0], {0, 3}); });
  const Function swap_ends = [](X x) { return transpose(x[0], 0, -1); };
  list.reals("transpose", {{rows, 3}}, {3, rows}, swap_ends);
  list.reals("transpose", {{0, 2, 3}}, {3, 2, 0}, swap_ends);
  list.reals("transpose", {{2, 1, 2, 1, 2, 1, 2, 3}}, {3, 1, 2, 1, 2, 1, 2, 2}, swap_ends);
  list.reals("transpose", {{}}, {}, swap_ends);
  list.reals("slice past the end", {{2, 6}}, {2, 4}, [](X x) { return slice(x[0], -1, -4, 99); });
  list.reals("narrow", {{rows, 6}}, {rows, 3}, [](X x) { return narrow(x[0], -1, 1, 3); });
  list.reals("slice of nothing", {{4, 2}}, {0, 2}, [](X x) { return slice(x[0], 0, 3, 1); });
  list.reals("select", {{rows, 3, 2}}, {rows, 2}, [](X x) { return select(x[0], 1, -1); });
  list.reals("cat", {{rows, 2}, {rows, 2}}, {2 * rows, 2}, [](X x) { return cat(x); });
  list.reals("cat", {{3}}, {3}, [](X x) { return cat(x); });
  list.add("cat, promoting", {{uint8, {2}}, {list.real, {4}}}, {list.real, {6}},
           [](X x) { return cat(x); });
  list.reals("stack", {{rows, 3}, {rows, 3}}, {rows, 3, 2}, [](X x) { return stack(x, -1); });
  list.reals("stack", {{}, {}, {}}, {3}, [](X x) { return stack(x); });

  const DType real = list.real;
  const Function gather_last = [](X x) { return gather(x[0], -1, x[1]); };
  list.add("gather", {{real, {4}}, positions({7}, 4)}, {real, {7}}, gather_last);
  list.add("gather", {{real, {rows, 3}}, positions({rows, 1}, 3)}, {real, {rows, 1}}, gather_last);
  list.add("gather", {{real, {2, 3}}, positions({2, 0}, 3)}, {real, {2, 0}}, gather_last);
  for (const Shape& shape : {Shape{rows, 2}, Shape{}, Shape{0}}) {
    Shape result = shape;
    result.push_back(3);
    list.add("embedding", {positions(shape, 4), {real, {4, 3}}}, {real, result},
             [](X x) { return embedding(x[0], x[1]); });
  }
}

void add_reductions(List& list) {
  const Shape shape{rows, 3, 4};
  for (const DType t : list.every_type()) {
    const DType total = is_floating(t) ? t : int64;
    list.add("sum", {{t, shape}}, {total, {}}, [](X x) { return sum(x[0]); });
    list.add("sum along 1", {{t, shape}}, {total, {rows, 4}}, [](X x) { return sum(x[0], 1); });
    list.add("amax", {{t, shape}}, {t, {}}, [](X x) { return amax(x[0]); });
    list.add("amax along 1", {{t, shape}}, {t, {rows, 4}}, [](X x) { return amax(x[0], 1); });
    list.add("argmax along 1", {{t, shape}}, {int64, {rows, 4}},
             [](X x) { return argmax(x[0], 1); });
    list.add("argmax along -1", {{t, shape}}, {int64, {rows, 3, 1}},
             [](X x) { return argmax(x[0], -1, true); });
  }
  const std::vector<Named> along_first{
      {"sum along 0", [](X x) { return sum(x[0], 0); }},
      {"mean along 0", [](X x) { return mean(x[0], 0); }},
      {"amax along 0", [](X x) { return amax(x[0], 0); }},
  };
  for (const auto& [name, function] : along_first) {
    list.reals(name, {shape}, {3, 4}, function);
    list.reals(name, {{3, 0}}, {0}, function);
    list.reals(name, {{}}, {}, function);
  }
  list.reals("sum along 0", {{0, 3}}, {3}, along_first[0].function);
  list.reals("sum", {{2, 0}}, {}, [](X x) { return sum(x[0]); });
  list.reals("mean", {shape}, {}, [](X x) { return mean(x[0]); });
  list.reals("sum, keeping 0", {shape}, {1, 3, 4}, [](X x) { return sum(x[0], 0, true); });
  list.reals("mean, keeping 1", {shape}, {rows, 1, 4}, [](X x) { return mean(x[0], 1, true); });
  list.reals("amax, keeping -1", {shape}, {rows, 3, 1}, [](X x) { return amax(x[0], -1, true); });

  const std::vector<Named> normalisers{
      {"log_softmax along 0", [](X x) { return log_softmax(x[0], 0); }},
      {"log_softmax along -1", [](X x) { return log_softmax(x[0], -1); }},
      {"softmax along -1", [](X x) { return softmax(x[0], -1); }},
  };
  for (const auto& [name, function] : normalisers) {
    for (const Shape& own : {shape, Shape{2, 19}, Shape{}, Shape{0, 3}}) {
      list.reals(name, {own}, own, function);
    }
  }
}

void add_products(List& list) {
  const Function product = [](X x) { return matmul(x[0], x[1]); };
  list.reals("matmul", {{rows, 3}, {3, 4}}, {rows, 4}, product);
  list.reals("matmul", {{3, rows}, {rows, 2}}, {3, 2}, product);
  list.reals("matmul", {{3}, {3}}, {}, product);
  list.reals("matmul", {{3}, {3, 4}}, {4}, product);
  list.reals("matmul", {{2, 3}, {3}}, {2}, product);
  list.reals("matmul", {{3}, {2, 3, 4}}, {2, 4}, product);
  list.reals("matmul", {{rows, 2, 3}, {3, 4}}, {rows, 2, 4}, product);
  list.reals("matmul", {{rows, 2, 3}, {rows, 3, 4}}, {rows, 2, 4}, product);
  list.reals("matmul", {{2, 1, 2, 3}, {4, 3, 2}}, {2, 4, 2, 2}, product);
  list.reals("matmul", {{2, 0}, {0, 3}}, {2, 3}, product);
  list.reals("matmul", {{0, 2, 3}, {1, 3, 4}}, {0, 2, 4}, product);

  const Function affine = [](X x) { return linear(x[0], x[1], x[2]); };
  list.reals("linear", {{rows, 3}, {4, 3}, {4}}, {rows, 4}, affine);
  list.reals("linear", {{rows, 2, 3}, {4, 3}, {4}}, {rows, 2, 4}, affine);
  list.reals("linear", {{3}, {4, 3}, {4}}, {4}, affine);
  list.reals("linear", {{0, 3}, {4, 3}, {4}}, {0, 4}, affine);
  list.reals("linear", {{2, 0}, {4, 0}, {4}}, {2, 4}, affine);
  list.reals("linear", {{rows, 3}, {4, 3}}, {rows, 4}, [](X x) { return linear(x[0], x[1]); });
}

void add_windows(List& list) {
  const Function plain = [](X x) { return conv2d(x[0], x[1], x[2]); };
  list.reals("conv2d", {{rows, 2, 4, 4}, {3, 2, 3, 2}, {3}}, {rows, 3, 2, 3}, plain);
  list.reals("conv2d", {{1, 2, 3, 3}, {1, 2, 3, 3}, {1}}, {1, 1, 1, 1}, plain);
  list.reals("conv2d", {{2, 3, 2, 2}, {4, 3, 1, 1}, {4}}, {2, 4, 2, 2}, plain);
  list.reals("conv2d", {{0, 2, 4, 4}, {3, 2, 3, 2}, {3}}, {0, 3, 2, 3}, plain);
  list.reals("conv2d, strided", {{2, 1, 6, 7}, {2, 1, 3, 2}}, {2, 2, 2, 2},
             [](X x) { return conv2d(x[0], x[1], {}, {.stride = {2, 3}}); });
  list.reals("conv2d, padded", {{1, 2, 3, 3}, {2, 2, 2, 2}}, {1, 2, 4, 8},
             [](X x) { return conv2d(x[0], x[1], {}, {.padding = {1, 3}}); });
  list.reals("conv2d, dilated", {{1, 2, 6, 7}, {2, 2, 2, 3}}, {1, 2, 3, 3},
             [](X x) { return conv2d(x[0], x[1], {}, {.dilation = {3, 2}}); });
  list.reals("conv2d, depthwise", {{2, 3, 4, 4}, {3, 1, 3, 3}}, {2, 3, 4, 4},
             [](X x) { return conv2d(x[0], x[1], {}, {.padding = 1, .groups = 3}); });
  list.reals("conv2d, every option", {{2, 4, 6, 4}, {6, 2, 3, 2}, {6}}, {2, 6, 2, 7}, [](X x) {
    return conv2d(x[0], x[1], x[2],
                  {.stride = {2, 1}, .padding = {1, 2}, .dilation = {2, 1}, .groups = 2});
  });

  const Function halve = [](X x) { return max_pool2d(x[0], 2); };
  list.reals("max_pool2d", {{rows, 2, 4, 4}}, {rows, 2, 2, 2}, halve);
  list.reals("max_pool2d", {{1, 2, 7, 3}}, {1, 2, 3, 1}, halve);
  list.reals("max_pool2d", {{0, 2, 4, 4}}, {0, 2, 2, 2}, halve);
  list.reals("max_pool2d, overlapping", {{2, 1, 6, 7}}, {2, 1, 3, 4},
             [](X x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); });
  list.reals("max_pool2d, with gaps", {{1, 2, 6, 7}}, {1, 2, 2, 6},
             [](X x) { return max_pool2d(x[0], {1, 2}, {.stride = Size2d(3, 1)}); });
}

void add_autograd(List& list) {
  list.reals("grad", {{rows, 3}, {3}}, {rows, 3}, [](X x) {
    const Tensor point = track_grad(x[0]);
    return grad(sum(tanh(point * x[1])), point);
  });
  list.reals("checkpoint", {{rows, 3}, {3}}, {rows, 3},
             [](X x) { return checkpoint([&] { return sin(tanh(x[0]) * x[1]); }); });
  list.reals("custom function", {{rows, 3}, {3}}, {3}, [](X x) {
    const CustomFunction scaled_mean(
        [](X in) { return std::vector{mean(in[0] * in[0], 0) * exp(in[1])}; },
        [](X in, X out, X gradient) {
          return std::vector{gradient[0] * exp(in[1]) * in[0] * 2 / in[0].size(0),
                             gradient[0] * out[0]};
        });
    return scaled_mean.run(x)[0];
  });
}

void add_losses(List& list) {
  const DType real = list.real;
  for (const std::int64_t count : {rows, std::int64_t{1}}) {
    const std::vector<Draw> inputs{{real, {count, 4}}, positions({count}, 4)};
    list.add("cross_entropy", inputs, {real, {}}, [](X x) { return cross_entropy(x[0], x[1]); });
    list.add("nll_loss", inputs, {real, {}}, [](X x) { return nll_loss(x[0], x[1]); });
  }
  for (const Shape& shape : {Shape{rows, 3}, Shape{}}) {
    list.reals("mse_loss", {shape, shape}, {}, [](X x) { return mse_loss(x[0], x[1]); });
  }
}

Tensor fetch_from(const Place& place, const Tensor& tensor) {
  if (tensor.place() == place) return detach(tensor).to(Place());
  throw Error(
      fmt::format("a result is on {}, not on {}", to_string(tensor.place()), to_string(place)));
}

template <class T, class Agree>
std::string first_difference(const Tensor& actual, const Tensor& expected, const Agree& agree) {
  const std::vector<T> got = actual.values<T>();
  const std::vector<T> wanted = expected.values<T>();
  const auto [a, b] = std::mismatch(got.begin(), got.end(), wanted.begin(), agree);
  if (a == got.end()) return "";
  return fmt::format("element {} is {}, not {}", a - got.begin(), *a, *b);
}

}  // namespace

void List::add(std::string name, const std::vector<Draw>& inputs, const Draw& result,
               Function function, Trait trait) {
  const char* separator = "(";
  for (const Draw& input : inputs) {
    name += std::exchange(separator, ", ") + spec_text(input.dtype, input.shape);
  }
  name += ")";
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 random(seed);
  Sample& sample = all.emplace_back(Sample{name, {}, function, draw(result, random), trait});
  for (const Draw& input : inputs) sample.inputs.push_back(draw(input, random));
}

void List::reals(const std::string& name, const std::vector<Shape>& shapes, const Shape& result,
                 Function function, Trait trait) {
  std::vector<Draw> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) inputs.push_back({real, shape});
  add(name, inputs, {real, result}, function, trait);
}

std::vector<Sample> samples(DType real) {
  List list(real);
  add_creation(list);
  add_unary(list);
  add_binary(list);
  add_layout(list);
  add_reductions(list);
  add_products(list);
  add_windows(list);
  add_losses(list);
  add_autograd(list);
  add_functional(list);
  return std::move(list.all);
}

SampleResult run(const Sample& sample, const Place& place) {
  std::vector<Tensor> inputs;
  for (const Tensor& input : sample.inputs) {
    const std::string name = fmt::format("input{}", inputs.size());
    const Tensor moved = input.to(place);
    inputs.push_back(is_floating(input.dtype()) ? parameter(name, moved) : moved);
  }
  manual_seed(1);
  const Tensor value = sample.function(inputs);
  if (value.requires_grad()) {
    // Some samples rightly leave an input without a gradient, so the pass answers for none.
    value.backward({.gradients = {sample.upstream.to(place)}, .parameters = std::vector<Tensor>()});
  }
  SampleResult outcome{fetch_from(place, value)};
  for (const Tensor& input : inputs) {
    std::optional<Tensor>& gradient = outcome.gradients.emplace_back(input.grad());
    if (gradient) gradient = fetch_from(place, *gradient);
  }
  return outcome;
}

std::string difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  const std::string got = spec_text(actual.dtype(), actual.shape());
  const std::string wanted = spec_text(expected.dtype(), expected.shape());
  if (got != wanted) return fmt::format("it is {}, not {}", got, wanted);
  if (!is_floating(actual.dtype())) {
    return first_difference<std::int64_t>(actual, expected, std::equal_to());
  }
  return first_difference<double>(actual, expected, [&](double a, double b) {
    if (std::isnan(b)) return std::isnan(a);
    return std::isinf(b) ? a == b : std::abs(a - b) <= tolerance * std::max(1.0, std::abs(b));
  });
}

std::string difference(const SampleResult& actual, const SampleResult& expected, double tolerance) {
  std::string found = difference(actual.value, expected.value, tolerance);
  if (!found.empty()) return "the value: " + found;
  for (std::size_t i = 0; i < expected.gradients.size(); ++i) {
    const std::optional<Tensor>& got = actual.gradients.at(i);
    const std::optional<Tensor>& wanted = expected.gradients[i];
    if (got && wanted) found = difference(*got, *wanted, tolerance);
    if (got.has_value() != wanted.has_value()) found = got ? "there is one" : "there is none";
    if (!found.empty()) return fmt::format("the gradient of input {}: {}", i, found);
  }
  return "";
}

}  // namespace weft::test
