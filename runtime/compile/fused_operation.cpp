#include "runtime/compile/fused_operation.hpp"

#include <algorithm>

namespace weft::detail {
namespace {

/// Null for an input that the operation does not have.
const float* floats_of(const Run& r, std::size_t input) {
  return input < r.inputs.size() ? r.in(input).data<float>() : nullptr;
}

kernels::Fused with_addresses(const FusedChain& chain, const Run& r) {
  kernels::FusedElementwise kernel = chain.kernel;
  for (std::size_t i = 0; i < chain.offsets.size(); ++i) {
    kernel.sources[i].data =
        r.in(i).data<std::byte>() + (chain.offsets[i] * size_of(r.in(i).spec.dtype));
  }
  for (std::size_t i = 0; i < chain.reusable.size(); ++i) {
    const auto input =
        std::ranges::find_if(chain.reusable[i], [&](std::size_t k) { return r.can_overwrite(k); });
    if (input != chain.reusable[i].end() && !r.outputs[i].memory) {
      r.outputs[i].memory = r.in(*input).memory;
    }
    kernel.sinks[i].data = r.allocate(i);
  }
  return kernel;
}

kernels::Fused with_addresses(const FusedMatmul& matmul, const Run& r) {
  kernels::Multiply kernel = matmul.kernel;
  kernel.product.a = floats_of(r, 0);
  kernel.product.b = floats_of(r, 1);
  kernel.product.bias = matmul.has_addend ? nullptr : floats_of(r, 2);
  kernel.start = matmul.has_addend ? floats_of(r, 2) + matmul.start_offset : nullptr;
  kernel.factor = floats_of(r, 3);
  if (matmul.has_addend && !r.outputs[0].memory && r.can_overwrite(2) &&
      r.in(2).spec.count() == r.out().count()) {
    r.outputs[0].memory = r.in(2).memory;
  }
  kernel.product.out = r.allocate();
  return kernel;
}

kernels::Fused with_addresses(const PackedMatrix& packed, const Run& r) {
  kernels::PackMatrix kernel{packed.product};
  kernel.product.b = r.in(0).data();
  kernel.product.out = r.allocate();
  return kernel;
}

kernels::Fused with_addresses(const FusedConvPool& fused, const Run& r) {
  auto* const out = r.allocate_floats();
  if (fused.part == FusedConvPool::Part::forward) {
    return kernels::PooledConv2d{fused.layer,
                                 floats_of(r, 0),
                                 floats_of(r, 1),
                                 floats_of(r, 2),
                                 out,
                                 static_cast<std::int32_t*>(r.allocate(1))};
  }
  const auto* const indices = r.in(1).data<std::int32_t>();
  if (fused.part == FusedConvPool::Part::input_grad) {
    return kernels::PooledConv2dInputGrad{fused.layer, floats_of(r, 0), indices, floats_of(r, 2),
                                          out};
  }
  return kernels::PooledConv2dWeightGrad{fused.layer, floats_of(r, 0), indices, floats_of(r, 2),
                                         out};
}

}  // namespace

void launch(const FusedOperation& operation, const Run& run, kernels::CommandBuffer& commands) {
  commands.launch_fused(
      std::visit([&](const auto& fused) { return with_addresses(fused, run); }, operation));
}

}  // namespace weft::detail
