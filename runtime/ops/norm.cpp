// Batch, layer, group and RMS norm. Each stays a single op in a plan, and is decomposed into
// simpler ops where it runs. A training step uses fused_norm.cpp instead.

#include <cmath>
#include <limits>
#include <weft/functional.hpp>
#include <weft/interceptor.hpp>

#include "runtime/ops/fused_norm.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/atomic_update.hpp"

namespace weft {

using namespace detail;

namespace {

void require_eps(double eps) {
  require(std::isfinite(eps) && eps >= 0, "eps must be finite and not negative, and is {}", eps);
}

/// Checks that the first input has a floating type, and that all the others have that type and
/// `shape`.
void require_beside(const Signature& s, const Shape& shape) {
  require_floating(s.in(0));
  for (const Spec* other : s.inputs.subspan(1)) {
    require(*other == Spec{s.in(0).dtype, shape}, "the input {} needs {} beside it, and got {}",
            s.in(0), Spec{s.in(0).dtype, shape}, *other);
  }
}

constexpr std::string_view not_channels = "the input must be [batch, channels, ...], and is {}";

Dim require_channels(const Signature& s) {
  const Shape& shape = s.in(0).shape;
  require(shape.rank() >= 2 && shape[1].is_fixed(), not_channels, shape);
  require_beside(s, {shape[1]});
  return shape[1];
}

/// For a norm over as many of the last axes as its weight has.
std::vector<Spec> infer_over_last_axes(const Signature& s) {
  const Shape& x = s.in(0).shape;
  const Shape& last = s.in(1).shape;
  require(last.rank() <= x.rank() && part_of(x, x.rank() - last.rank(), x.rank()) == last,
          "the input {} must end in {}", x, last);
  require_beside(s, last);
  require_eps(s.real(0));
  return {s.in(0)};
}

/// [channels] as [channels, 1, ...], which broadcasts to `x`.
Tensor by_channel(const Tensor& values, const Tensor& x) {
  Shape shape = values.shape();
  while (shape.rank() + 1 < x.rank()) shape.push_back(1);
  return shaped(values, shape);
}

/// Views `x` in the two-axis shape `rows`, and gives each row mean 0 and variance 1. The result has
/// the shape of `x`.
Tensor standardized(const Tensor& x, const Shape& rows, double eps) {
  const Tensor runs = shaped(x, rows);
  const Tensor centred = runs - mean(runs, 1, true);
  return shaped(centred * (1 / sqrt(mean(centred * centred, 1, true) + eps)), x.shape());
}

Tensor rescaled(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return x * weight + bias;
}

/// A running statistic after a batch whose own is `fresh`.
Tensor blended(const Tensor& running, const Tensor& fresh, double momentum) {
  const Tensor kept = running * (1 - momentum);
  return kept + shaped(fresh, running.shape()) * momentum;
}

std::vector<Tensor> normalize_batch(const Settings& s, std::span<const Tensor> inputs) {
  const Tensor& x = inputs[0];
  const Tensor weight = by_channel(inputs[1], x);
  const Tensor bias = by_channel(inputs[2], x);
  const Tensor& running_mean = inputs[3];
  const Tensor& running_var = inputs[4];
  const double momentum = s.real(1);
  const double eps = s.real(2);
  const std::int64_t count = with_length(x.shape(), 1, one).numel();
  if (s.integer(0) == 0 || count < 2) {
    const Tensor centred = x - by_channel(running_mean, x);
    const Tensor scale = weight / sqrt(by_channel(running_var, x) + eps);
    return {rescaled(centred, scale, bias), running_mean, running_var};
  }

  const Tensor centre = sum_to(x, weight.shape()) / count;
  const Tensor centred = x - centre;
  const Tensor squares = sum_to(centred * centred, weight.shape());
  const Tensor y = rescaled(centred, weight / sqrt(squares / count + eps), bias);

  // Keeps the running statistics out of the autograd graph, and so out of the gradient report.
  const Untracked untracked;
  return {y, blended(running_mean, centre, momentum),
          blended(running_var, squares / (count - 1), momentum)};
}

std::vector<Tensor> normalize_batch_fused(const Settings& s, std::span<const Tensor> inputs) {
  const Tensor& x = inputs[0];
  const std::int64_t inner = part_of(x.shape(), 2, x.rank()).numel();
  // With one element in each channel of a row, the plain ops make better use of vectors.
  if (s.integer(0) == 0 || inner < 2 || !can_fuse_norm(x)) return {};
  const std::vector<Tensor> outputs = fused_norm(
      x, inputs[1], inputs[2], {x.size(0), x.size(1), 1, inner, s.real(2), /*across_batch=*/true});
  const auto count = static_cast<double>(std::int64_t{x.size(0)} * inner);
  return {outputs[0], blended(inputs[3], outputs[1], s.real(1)),
          blended(inputs[4], outputs[2] * (count / (count - 1)), s.real(1))};
}

/// A layer norm, or an RMS norm if there is no bias.
std::vector<Tensor> normalize_last_axes_fused(const Settings& s, std::span<const Tensor> inputs) {
  const Tensor& x = inputs[0];
  if (!can_fuse_norm(x)) return {};
  const bool centred = inputs.size() == 3;
  const std::int64_t width = inputs[1].numel();
  return {fused_norm(x, inputs[1], centred ? inputs[2] : zeros_like(inputs[1]),
                     {std::int64_t{x.numel()} / width, 1, width, 1, s.real(0), false, centred})[0]};
}

std::vector<Tensor> normalize_groups_fused(const Settings& s, std::span<const Tensor> inputs) {
  const Tensor& x = inputs[0];
  if (!can_fuse_norm(x)) return {};
  const std::int64_t groups = s.integer(0);
  return {fused_norm(x, inputs[1], inputs[2],
                     {x.size(0), groups, std::int64_t{x.size(1)} / groups,
                      part_of(x.shape(), 2, x.rank()).numel(), s.real(1)})[0]};
}

/// x, a weight and a bias, with ones and zeros for those that are not given.
std::vector<Tensor> affine_inputs(const Tensor& x, const Shape& shape,
                                  const std::optional<Tensor>& weight,
                                  const std::optional<Tensor>& bias) {
  return {x, weight ? *weight : ones(shape, x.dtype(), x.place()),
          bias ? *bias : zeros(shape, x.dtype(), x.place())};
}

}  // namespace

// Inputs: x, the weight, the bias, and the running mean and variance. Outputs: the result, and the
// two statistics after this batch. So clearing the attribute `training` is enough to freeze a batch
// norm in a plan.
Definition detail::define_batch_norm() {
  return {
      .name = "batch_norm",
      .min_inputs = 5,
      .fields = {{"training", Kind::integer}, {"momentum", Kind::real}, {"eps", Kind::real}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require_channels(s);
        require_flag(s.integer(0));
        require(s.real(1) >= 0 && s.real(1) <= 1, "the momentum must be from 0 to 1, and is {}",
                s.real(1));
        require_eps(s.real(2));
        return {s.in(0), s.in(3), s.in(4)};
      },
      .decompose = normalize_batch,
      .decompose_for_training = normalize_batch_fused,
  };
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                  const BatchNormOptions& options, Caller at) {
  const Frame frame(at);
  std::vector<Tensor> inputs = affine_inputs(x, running_mean.shape(), weight, bias);
  inputs.insert(inputs.end(), {running_mean, running_var});
  const Attributes attributes{std::int64_t{options.training ? 1 : 0}, options.momentum,
                              options.eps};
  const std::vector<Tensor> outputs = dispatch({Op::batch_norm, std::move(inputs), attributes});
  if (options.training) {
    AtomicUpdate update;
    update.assign(running_mean, outputs[1]);
    update.assign(running_var, outputs[2]);
    update.require(outputs[0]);
    update.commit();
  }
  return outputs[0];
}

// Inputs: x, the weight and the bias. It normalises over the last axes of x, as many as the weight
// has.
Definition detail::define_layer_norm() {
  return {
      .name = "layer_norm",
      .min_inputs = 3,
      .fields = {{"eps", Kind::real}},
      .infer = infer_over_last_axes,
      .decompose = [](const Settings& s, std::span<const Tensor> inputs) -> std::vector<Tensor> {
        const Tensor& x = inputs[0];
        const Dim rows = part_of(x.shape(), 0, x.rank() - inputs[1].rank()).numel();
        const Tensor standard = standardized(x, {rows, inputs[1].numel()}, s.real(0));
        return {rescaled(standard, inputs[1], inputs[2])};
      },
      .decompose_for_training = normalize_last_axes_fused,
  };
}

Tensor layer_norm(const Tensor& x, const Shape& shape, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps, Caller at) {
  const Frame frame(at);
  std::vector<Tensor> inputs = affine_inputs(x, shape, weight, bias);
  Check{"layer_norm", at}(inputs[1].shape() == shape, "the weight must be {}, and is {}", shape,
                          inputs[1].shape());
  return apply(Op::layer_norm, std::move(inputs), {eps});
}

// Inputs: x, the weight and the bias.
Definition detail::define_group_norm() {
  return {
      .name = "group_norm",
      .min_inputs = 3,
      .fields = {{"groups", Kind::integer}, {"eps", Kind::real}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const std::int64_t channels = require_channels(s);
        const std::int64_t groups = s.integer(0);
        require(groups > 0 && groups <= channels && channels % groups == 0,
                "{} channels cannot be split into {} groups", channels, groups);
        require_eps(s.real(1));
        return {s.in(0)};
      },
      .decompose = [](const Settings& s, std::span<const Tensor> inputs) -> std::vector<Tensor> {
        const Tensor& x = inputs[0];
        const std::int64_t groups = s.integer(0);
        const Shape rows{x.size(0) * groups, part_of(x.shape(), 1, x.rank()).numel() / groups};
        const Tensor standard = standardized(x, rows, s.real(1));
        const Tensor weight = by_channel(inputs[1], x);
        return {rescaled(standard, weight, by_channel(inputs[2], x))};
      },
      .decompose_for_training = normalize_groups_fused,
  };
}

Tensor group_norm(const Tensor& x, std::int64_t groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double eps, Caller at) {
  const Frame frame(at);
  Check{"group_norm", at}(x.rank() >= 2, not_channels, x.shape());
  return apply(Op::group_norm, affine_inputs(x, {x.size(1)}, weight, bias), {groups, eps});
}

Tensor instance_norm(const Tensor& x, const std::optional<Tensor>& weight,
                     const std::optional<Tensor>& bias, double eps, Caller at) {
  Check{"instance_norm", at}(x.rank() >= 3 && x.shape()[1].is_fixed(), not_channels, x.shape());
  return group_norm(x, x.size(1), weight, bias, eps, at);
}

// Inputs: x and the weight. The decomposition takes free lengths too.
Definition detail::define_rms_norm() {
  return {
      .name = "rms_norm",
      .min_inputs = 2,
      .fields = {{"eps", Kind::real}},
      .infer = infer_over_last_axes,
      .decompose = [](const Settings& s, std::span<const Tensor> inputs) -> std::vector<Tensor> {
        const Tensor& x = inputs[0];
        const Dim rows = part_of(x.shape(), 0, x.rank() - inputs[1].rank()).numel();
        const Tensor runs = shaped(x, {rows, inputs[1].numel()});
        const Tensor scales = 1 / sqrt(mean(runs * runs, 1, true) + s.real(0));
        return {shaped(runs * scales, x.shape()) * inputs[1]};
      },
      .decompose_for_training = normalize_last_axes_fused,
  };
}

Tensor rms_norm(const Tensor& x, const Shape& shape, const std::optional<Tensor>& weight,
                std::optional<double> eps, Caller at) {
  const Frame frame(at);
  const Tensor scale = weight ? *weight : ones(shape, x.dtype(), x.place());
  Check{"rms_norm", at}(scale.shape() == shape, "the weight must be {}, and is {}", shape,
                        scale.shape());
  const double least = x.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                   : std::numeric_limits<float>::epsilon();
  return apply(Op::rms_norm, {x, scale}, {eps.value_or(least)});
}

}  // namespace weft
