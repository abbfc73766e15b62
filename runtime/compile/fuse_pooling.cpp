// The passes that reorder or fuse a max pool and its neighbours: pool_before_relu and fuse_pooling.

#include <algorithm>

#include "runtime/compile/passes.hpp"
#include "runtime/ops/convolution.hpp"

namespace weft::detail {
namespace {

using kernels::Pair;

/// Whether the operation is an unfused `op` whose input `index` is `value`, not reshaped.
bool takes(const Graph& graph, const Operation* operation, Op op, std::size_t index, Id value) {
  return operation != nullptr && operation->is(op) && graph.same(operation->in(index), value);
}

/// Finds the max pool that is a value's first reader, and the pool's gradient op if that is the
/// second reader. Each is null if absent.
struct Pooling {
  Operation* forward = nullptr;
  Operation* backward = nullptr;

  Pooling(const Graph& graph, const Uses& uses, Id value) {
    const std::vector<Operation*>& readers = uses.readers(value);
    if (readers.empty() || !takes(graph, readers[0], Op::max_pool2d, 0, value)) return;
    forward = readers[0];
    if (readers.size() > 1 && takes(graph, readers[1], Op::max_pool2d_grad, 1, value) &&
        readers[1]->instruction.attributes == forward->instruction.attributes) {
      backward = readers[1];
    }
  }
};

/// The operations of max_pool2d(relu(x)) and, if present, of its gradient. Nothing else reads the
/// intermediate values.
struct Rectified {
  Operation* relu;
  Operation* pool;
  Operation* unpool;
  Operation* gate;
};

std::optional<Rectified> find_rectified(const Graph& graph, const Uses& uses, Operation& relu) {
  if (!relu.is(Op::relu)) return {};
  const std::vector<Operation*>& readers = uses.readers(relu.out());
  const auto [pool, unpool] = Pooling(graph, uses, relu.out());
  if (pool == nullptr) return {};
  if (readers.size() == 1) return Rectified{&relu, pool, nullptr, nullptr};
  Operation* const gate = readers.back();
  const bool gated =
      readers.size() == 3 && unpool != nullptr && takes(graph, gate, Op::gate, 1, relu.out()) &&
      graph.same(gate->in(0), unpool->out()) && uses.readers(unpool->out()).size() == 1;
  return gated ? std::optional(Rectified{&relu, pool, unpool, gate}) : std::nullopt;
}

/// Turns second(first(x)) into first(second(x)) by swapping the two instructions. `between` is the
/// new intermediate value.
void exchange(Operation& first, Operation& second, Id between) {
  std::swap(first.instruction, second.instruction);
  first.instruction.inputs[0] = std::exchange(second.instruction.inputs[0], between);
  second.instruction.outputs = std::exchange(first.instruction.outputs, {between});
}

Pair pair_of(const Operation& operation, std::size_t attribute) {
  const std::vector<std::int64_t>& pair = operation.settings().integers(attribute);
  return {pair[0], pair[1]};
}

/// Whether Winograd's method, which the fused kernels lack, saves more than they do.
bool favours_winograd(const kernels::Convolution& conv) {
  const kernels::Window& w = conv.window;
  return w.kernel == Pair{3, 3} && w.stride == Pair{1, 1} && std::min(w.out[0], w.out[1]) >= 4 &&
         std::min(conv.in_channels, conv.out_channels) >= 32;
}

std::optional<kernels::PooledConvolution> layer_of(const Graph& graph, const Operation& conv,
                                                   const Operation& pool) {
  const kernels::PooledConvolution layer{
      convolution(conv.settings(), graph.specs[conv.in(0)], graph.specs[conv.in(1)]),
      pair_of(pool, 0)};
  const bool tiles = pair_of(pool, 1) == layer.pool && pair_of(pool, 2) == Pair{0, 0};
  // With fewer images most SIMD lanes would be empty. With smaller windows too many positions would
  // be maxima.
  const bool pays = layer.conv.batch >= 4 && kernels::area(layer.pool) >= 2;
  const bool plain = layer.conv.groups == 1 && layer.conv.window.dilation == Pair{1, 1};
  return tiles && pays && plain && !favours_winograd(layer.conv) && can_repack(layer.conv)
             ? std::optional(layer)
             : std::nullopt;
}

/// Whether the operation computes the input or weight gradient of `conv` from `y_grad`, the
/// gradient of its output.
bool is_gradient_of(const Graph& graph, const Operation* operation, const Operation& conv,
                    Id y_grad) {
  const bool of_input = takes(graph, operation, Op::conv2d_input_grad, 0, y_grad);
  if (!of_input && !takes(graph, operation, Op::conv2d_weight_grad, 0, y_grad)) return false;
  const Attributes& own = conv.instruction.attributes;
  return std::equal(own.begin(), own.end(), operation->instruction.attributes.begin()) &&
         graph.specs[operation->out()] == graph.specs[conv.in(of_input ? 0 : 1)] &&
         graph.same(operation->in(1), conv.in(of_input ? 1 : 0)) &&
         graph.owner[operation->in(1)] != graph.owner[y_grad];
}

/// Whether the operation sums `images` over the whole height and width, as the gradient of a bias
/// does.
bool sums_planes(const Graph& graph, const Operation* operation, Id images) {
  if (!takes(graph, operation, Op::sum, 0, images)) return false;
  const auto is_gone = [&](std::int64_t axis) {
    return graph.specs[images].shape[axis] == 1 ||
           (operation->settings().integer(0) <= axis && axis < operation->settings().integer(1));
  };
  return is_gone(2) && is_gone(3);
}

}  // namespace

void pool_before_relu(Graph& graph) {
  // Find all matches before changing any. No operation can be in two matches, since each belongs to
  // one ReLU.
  std::vector<Rectified> found;
  const Uses uses(graph);
  for (Operation& operation : graph.operations) {
    if (const auto rectified = find_rectified(graph, uses, operation)) found.push_back(*rectified);
  }
  for (const auto& [relu, pool, unpool, gate] : found) {
    const Id x = relu->in(0);
    const Id y = pool->out();
    const Spec pooled = graph.specs[y];
    exchange(*relu, *pool, graph.add_value(pooled));
    if (unpool == nullptr) continue;
    exchange(*unpool, *gate, graph.add_value(pooled));
    unpool->instruction.inputs[1] = y;
    gate->instruction.inputs[1] = x;
  }
}

void fuse_pooling(Graph& graph) {
  using Part = FusedConvPool::Part;
  const Uses uses(graph);
  for (Operation& conv : graph.operations) {
    if (!conv.is(Op::conv2d)) continue;
    const auto [pool, unpool] = Pooling(graph, uses, conv.out());
    if (pool == nullptr || uses.readers(conv.out()).size() != (unpool != nullptr ? 2 : 1)) continue;
    const auto layer = layer_of(graph, conv, *pool);
    const std::vector<Operation*> gradients =
        unpool != nullptr ? uses.readers(unpool->out()) : std::vector<Operation*>();
    const auto is_known = [&, unpool = unpool](const Operation* operation) {
      return is_gradient_of(graph, operation, conv, unpool->out()) ||
             sums_planes(graph, operation, unpool->out());
    };
    if (!layer || !std::ranges::all_of(gradients, is_known)) continue;

    // The indices are int32, which is not a DType, so they get the pooled output's spec. Only the
    // fused operations read them.
    const Id max_indices = graph.add_value(graph.specs[pool->out()]);
    conv.instruction.outputs = {pool->out(), max_indices};
    conv.fused = FusedConvPool{Part::forward, *layer};
    pool->instruction.outputs.clear();
    for (Operation* operation : gradients) {
      if (operation->is(Op::sum)) {
        operation->instruction.inputs = {unpool->in(0)};
        continue;
      }
      const Part part = operation->is(Op::conv2d_input_grad) ? Part::input_grad : Part::weight_grad;
      operation->instruction.inputs = {unpool->in(0), max_indices, operation->in(1)};
      operation->fused = FusedConvPool{part, *layer};
    }
  }
  graph.drop_unused();
}

}  // namespace weft::detail
