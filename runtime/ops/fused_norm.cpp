#include "runtime/ops/fused_norm.hpp"

#include <weft/interceptor.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/ops/internal_ops.hpp"

namespace weft::detail {
namespace {

enum NormField : std::uint8_t {
  lengths,
  across_batch,
  centred,
  eps,
  low,
  high,
  slope,
  field_count
};

std::vector<Definition::Field> norm_fields() {
  return {{"lengths", Kind::integers}, {"across_batch", Kind::integer},
          {"centred", Kind::integer},  {"eps", Kind::real},
          {"low", Kind::real},         {"high", Kind::real},
          {"slope", Kind::real}};
}

kernels::Normalization normalization_of(const Run& r) {
  const Integers& sizes = r.integers(lengths);
  const auto real = [&](NormField field) { return static_cast<float>(r.real(field)); };
  return {.batch = sizes[0],
          .groups = sizes[1],
          .channels = sizes[2],
          .inner = sizes[3],
          .across_batch = r.integer(across_batch) != 0,
          .centred = r.integer(centred) != 0,
          .eps = real(eps),
          .activation = {real(low), real(high), real(slope)},
          .x = r.in(0).data<float>(),
          .weight = r.in(1).data<float>(),
          .bias = r.in(2).data<float>()};
}

}  // namespace

// Inputs: x, the weight and the bias. Outputs: the result, the mean and the variance.
Definition define_normalize() {
  return {
      .name = "normalize",
      .min_inputs = 3,
      .fields = norm_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Integers& sizes = s.integers(lengths);
        const std::int64_t rows = s.integer(across_batch) != 0 ? 1 : sizes[0];
        const Spec statistic{DType::float32, {rows * sizes[1]}};
        return {s.in(0), statistic, statistic};
      },
      .run =
          [](const Run& r) {
            r.backend.launch(kernels::Normalize{normalization_of(r), r.allocate_floats(0),
                                                r.allocate_floats(1), r.allocate_floats(2)});
          },
      .derive_all =
          [](const Derivation& d) {
            return dispatch({internal_op::normalize_grad,
                             {d.in(0), d.in(1), d.in(2), d.out(1), d.out(2), d.grad()},
                             d.attributes});
          },
      .keeps = Keeps::both,
  };
}

// Inputs: those of normalize, the mean, the variance, and the result's gradient. Outputs: the
// gradients of the first three.
Definition define_normalize_grad() {
  return {
      .name = "normalize_grad",
      .min_inputs = 6,
      .fields = norm_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> { return {s.in(0), s.in(1), s.in(2)}; },
      .run =
          [](const Run& r) {
            constexpr std::size_t gradient = 5;
            if (!r.outputs[0].memory && r.can_overwrite(gradient)) {
              r.outputs[0].memory = r.in(gradient).memory;
            }
            r.backend.launch(kernels::NormalizeGrad{
                normalization_of(r), r.in(3).data<float>(), r.in(4).data<float>(),
                r.in(gradient).data<float>(), r.allocate_floats(0), r.allocate_floats(1),
                r.allocate_floats(2)});
          },
  };
}

bool can_fuse_norm(const Tensor& x) {
  return x.dtype() == DType::float32 && x.shape().numel() != Dim(0);
}

std::vector<Tensor> fused_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                               const NormSettings& settings) {
  Attributes attributes{
      Integers{settings.batch, settings.groups, settings.channels, settings.inner},
      std::int64_t{settings.across_batch ? 1 : 0}, std::int64_t{settings.centred ? 1 : 0},
      settings.eps};
  set_activation(attributes, {});
  const auto outputs = dispatch({internal_op::normalize, {x, weight, bias}, std::move(attributes)});
  return {outputs[0], detach(outputs[1]), detach(outputs[2])};
}

bool normalizes_rows(const Settings& settings, std::int64_t length) {
  const Integers& sizes = settings.integers(lengths);
  return settings.integer(across_batch) == 0 && sizes == Integers{sizes[0], 1, length, 1};
}

void set_rows(Attributes& attributes, std::int64_t rows) {
  std::get<Integers>(attributes[lengths])[0] = rows;
}

void set_activation(Attributes& attributes, const kernels::Activation& activation) {
  attributes.resize(field_count);
  attributes[low] = double{activation.low};
  attributes[high] = double{activation.high};
  attributes[slope] = double{activation.slope};
}

}  // namespace weft::detail
