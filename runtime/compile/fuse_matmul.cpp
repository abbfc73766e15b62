#include <map>
#include <tuple>

#include "runtime/compile/passes.hpp"
#include "runtime/ops/helpers.hpp"

namespace weft::detail {
namespace {

/// Packing a matrix pays off if at least this many products read it.
constexpr int many_readers = 4;

/// A matrix product with a single reader, optionally multiplied by a scalar.
struct Term {
  Operation* product = nullptr;
  std::optional<Id> factor;
};

Operation* private_product(const Uses& uses, Id value) {
  Operation* const linear = uses.single_use_producer(value, Op::linear);
  const bool unbiased = linear != nullptr && linear->instruction.inputs.size() == 2;
  return unbiased ? linear : uses.single_use_producer(value, Op::matmul);
}

Term term_of(const Graph& graph, const Uses& uses, Id value) {
  const Operation* const scaling = uses.single_use_producer(value, Op::mul);
  if (scaling == nullptr) return {private_product(uses, value)};
  for (const std::size_t side : {0, 1}) {
    if (graph.specs[scaling->in(side)].count() != 1) continue;
    return {private_product(uses, scaling->in(1 - side)), scaling->in(side)};
  }
  return {};
}

/// Describes a float32 matmul or linear as a FusedMatmul. Returns nothing for any other operation,
/// and for an empty product.
std::optional<FusedMatmul> product_of(const Graph& graph, const Operation* operation) {
  if (operation == nullptr || !(operation->is(Op::matmul) || operation->is(Op::linear))) return {};
  const Spec& out = graph.specs[operation->out()];
  const std::int64_t left = graph.specs[operation->in(0)].count();
  if (out.dtype != DType::float32 || out.count() == 0 || left == 0) return {};
  const bool linear = operation->is(Op::linear);
  const std::int64_t n = out.shape[out.shape.rank() - 1];
  const std::int64_t rows = out.count() / n;
  const std::int64_t m = linear ? rows : std::int64_t{out.shape[out.shape.rank() - 2]};
  return FusedMatmul{{{.dtype = out.dtype,
                       .batch = rows / m,
                       .m = m,
                       .n = n,
                       .k = left / rows,
                       .transpose_a = !linear && operation->settings().integer(0) != 0,
                       .transpose_b = linear || operation->settings().integer(1) != 0}}};
}

/// If `sum` adds a matrix product to a tensor or subtracts one from it, gives `sum` the inputs of
/// the fused operation, and returns that operation. Otherwise returns nothing.
std::optional<FusedMatmul> absorb_product(const Graph& graph, const Uses& uses, Operation& sum) {
  const bool subtract = sum.is(Op::sub);
  if (!subtract && !sum.is(Op::add)) return {};
  const auto is_whole = [&](Id id) {
    return graph.specs[id].count() == graph.specs[sum.out()].count();
  };
  if (!is_whole(sum.in(0)) || !is_whole(sum.in(1))) return {};
  const std::size_t side = subtract || term_of(graph, uses, sum.in(1)).product != nullptr ? 1 : 0;
  const auto [operation, factor] = term_of(graph, uses, sum.in(side));
  std::optional<FusedMatmul> product = product_of(graph, operation);
  if (!product) return {};
  sum.instruction.inputs = {operation->in(0), operation->in(1), sum.in(1 - side)};
  if (factor) sum.instruction.inputs.push_back(*factor);
  if (const Operation* slice = uses.writer(sum.in(2)); slice != nullptr && slice->is(Op::slice)) {
    const std::int64_t axis = slice->settings().integer(0);
    const kernels::Axis along = axis_of(graph.specs[slice->in(0)].shape, axis, axis + 1);
    if (along.outer == 1) {
      sum.instruction.inputs[2] = slice->in(0);
      product->start_offset = slice->settings().integer(1) * along.inner;
    }
  }
  product->has_addend = true;
  product->kernel.subtract = subtract;
  return product;
}

/// Makes the operation that packs the right operand of the product `reader`.
Operation packing_for(Graph& graph, const Operation& reader, const kernels::Gemm& gemm) {
  Operation operation{reader.instruction};
  operation.instruction.inputs = {reader.in(1)};
  operation.instruction.outputs = {
      graph.add_value({DType::float32, {kernels::PackMatrix{gemm}.packed_floats()}})};
  operation.fused = PackedMatrix{gemm};
  return operation;
}

}  // namespace

void pack_shared_matrices(Graph& graph) {
  struct Shared {
    int readers = 0;
    std::optional<Id> packed;
  };
  std::map<std::tuple<Id, std::int64_t, bool>, Shared> matrices;
  std::vector<std::pair<std::optional<FusedMatmul>, Shared*>> products;
  for (const Operation& operation : graph.operations) {
    const auto* fused = operation.fused ? std::get_if<FusedMatmul>(&*operation.fused) : nullptr;
    auto& [product, shared] =
        products.emplace_back(fused != nullptr ? *fused : product_of(graph, &operation), nullptr);
    if (!product || product->kernel.product.batch != 1) continue;
    const kernels::Gemm& gemm = product->kernel.product;
    if (gemm.n < 16) continue;  // Packing would enlarge so narrow a matrix too much.
    shared = &matrices[{graph.owner[operation.in(1)], gemm.n, gemm.transpose_b}];
    ++shared->readers;
  }
  auto next = products.begin();
  for (Operation& operation : std::exchange(graph.operations, {})) {
    if (auto& [product, shared] = *next++; shared != nullptr && shared->readers >= many_readers) {
      if (!shared->packed) {
        shared->packed =
            graph.operations.emplace_back(packing_for(graph, operation, product->kernel.product))
                .out();
      }
      operation.instruction.inputs[1] = *shared->packed;
      product->kernel.packed = true;
      operation.fused = *product;
    }
    graph.operations.push_back(std::move(operation));
  }
}

void fuse_matmul(Graph& graph) {
  const Uses uses(graph);
  for (Operation& operation : graph.operations) {
    if (const auto product = absorb_product(graph, uses, operation)) operation.fused = *product;
  }
  graph.drop_unused();
}

}  // namespace weft::detail
