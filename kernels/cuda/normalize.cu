// Batch, layer, group and RMS norm, and their gradients. Each sums over lines of x in float64, and
// then visits the same elements again to write its result.

#include <cmath>

#include "kernels/cuda/lines.cuh"

namespace weft::kernels::cuda {
namespace {

/// Where an element of x is, and where its statistics and its weight and bias are.
struct NormElement {
  Index offset;
  Index statistic;
  Index parameter;
};

/// x as lines: one for each weight, or else one for each group of each example.
struct NormLines {
  Normalization norm;
  bool by_parameter;

  Lines lines() const {
    constexpr Index short_run = 8;
    return by_parameter ? Lines{norm.groups * norm.channels, length(), norm.inner >= short_run}
                        : Lines{norm.batch * norm.groups, length(), true};
  }

  constexpr Index length() const {
    return (by_parameter ? norm.batch : norm.channels) * norm.inner;
  }

  constexpr NormElement operator()(Index line, Index j) const {
    const Index run = norm.inner == 1 ? j : j / norm.inner;
    if (!by_parameter) {
      return {(line * length()) + j, line, (line % norm.groups * norm.channels) + run};
    }
    const Index plane = (run * norm.groups * norm.channels) + line;
    return {(plane * norm.inner) + (j - (run * norm.inner)),
            norm.across_batch ? line : (run * norm.groups) + (line / norm.channels), line};
  }
};

/// Turns x into the activation's input. The gradients compute that again, and must get the same
/// bits, so the compiler is left no choice about fusing a multiplication with an addition.
struct Standardizer {
  float mean;
  float scale;

  __device__ Standardizer(const Normalization& norm, float own_mean, float variance)
      : mean(own_mean), scale(1 / std::sqrt(variance + norm.eps)) {}

  __device__ float standard(float x) const { return (x - mean) * scale; }
  __device__ float affine(const Normalization& norm, const NormElement& at) const {
    return std::fma(standard(norm.x[at.offset]), norm.weight[at.parameter],
                    norm.bias[at.parameter]);
  }
};

constexpr float activate(const Activation& activation, float x) {
  if (x >= activation.high) return activation.high;
  if (x <= activation.low) return activation.slope == 0 ? activation.low : activation.slope * x;
  return x;
}

constexpr float activation_grad(const Activation& activation, float x, float y_grad) {
  if (x >= activation.high) return 0;
  if (x <= activation.low) return activation.slope == 0 ? 0 : activation.slope * y_grad;
  return y_grad;
}

/// What the reductions below have in common.
struct TwoSums {
  struct Value {
    double first;
    double second;
  };

  __device__ static Value identity() { return {0, 0}; }
  __device__ static Value combine(Value a, Value b) {
    return {a.first + b.first, a.second + b.second};
  }
};

/// Sums the elements and their squares. Both are measured from the line's first element, so that a
/// large mean costs the variance no accuracy.
struct NormForward : TwoSums {
  NormLines locate;
  float* y;
  float* mean;
  float* variance;

  struct Statistics {
    float mean;
    float variance;
  };

  __device__ double origin(Index line) const {
    return locate.norm.centred ? locate.norm.x[locate(line, 0).offset] : 0;
  }
  __device__ Statistics statistics(Index line, Value sums) const {
    const auto count = static_cast<double>(locate.length());
    const double shift = locate.norm.centred ? sums.first / count : 0;
    const double spread = (sums.second / count) - (shift * shift);
    return {static_cast<float>(origin(line) + shift), static_cast<float>(spread < 0 ? 0 : spread)};
  }

  __device__ Value read(Index line, Index j) const {
    const double x = locate.norm.x[locate(line, j).offset] - origin(line);
    return {x, x * x};
  }
  __device__ void write(Index line, Value sums) const {
    const Statistics own = statistics(line, sums);
    mean[line] = own.mean;
    variance[line] = own.variance;
  }
  __device__ void apply(Index line, Value sums, Positions positions) const {
    const Statistics own = statistics(line, sums);
    const Standardizer standardizer(locate.norm, own.mean, own.variance);
    for (Index j = positions.first; j < positions.end; j += positions.step) {
      const NormElement at = locate(line, j);
      y[at.offset] = activate(locate.norm.activation, standardizer.affine(locate.norm, at));
    }
  }
};

/// Sums the gradient of the activation's input, and its product with the standardised x. Along the
/// line of one weight, those are the gradients of the bias and of the weight. Along any other line
/// the terms are multiplied by their weights.
struct NormGradSums : TwoSums {
  NormLines locate;
  const float* mean;
  const float* variance;
  const float* y_grad;
  float* weight_grad;
  float* bias_grad;

  __device__ Standardizer standardizer_of(Index statistic) const {
    return {locate.norm, mean[statistic], variance[statistic]};
  }
  __device__ float term(const Standardizer& standardizer, const NormElement& at) const {
    const Normalization& norm = locate.norm;
    const float grad =
        activation_grad(norm.activation, standardizer.affine(norm, at), y_grad[at.offset]);
    return locate.by_parameter ? grad : grad * norm.weight[at.parameter];
  }

  __device__ Value read(Index line, Index j) const {
    const NormElement at = locate(line, j);
    const Standardizer standardizer = standardizer_of(at.statistic);
    const double grad = term(standardizer, at);
    return {grad, grad * standardizer.standard(locate.norm.x[at.offset])};
  }
  __device__ void write(Index line, Value sums) const {
    if (!locate.by_parameter) return;
    bias_grad[line] = static_cast<float>(sums.first);
    weight_grad[line] = static_cast<float>(sums.second);
  }
};

/// The same along the lines that share their statistics, and then the gradient of x.
struct NormInputGrad : NormGradSums {
  float* x_grad;

  __device__ void apply(Index line, Value sums, Positions positions) const {
    const Normalization& norm = locate.norm;
    const auto count = static_cast<double>(locate.length());
    const auto through_mean = static_cast<float>(norm.centred ? sums.first / count : 0);
    const auto through_variance = static_cast<float>(sums.second / count);
    const Standardizer standardizer = standardizer_of(line);
    const float factor = standardizer.scale * (locate.by_parameter ? norm.weight[line] : 1);
    for (Index j = positions.first; j < positions.end; j += positions.step) {
      const NormElement at = locate(line, j);
      const float standard = standardizer.standard(norm.x[at.offset]);
      x_grad[at.offset] =
          factor * (term(standardizer, at) - through_mean - (standard * through_variance));
    }
  }
};

}  // namespace

void run(const Normalize& kernel, const Queue& queue) {
  const NormLines locate{kernel.norm, kernel.norm.across_batch};
  reduce_lines(queue, locate.lines(),
               NormForward{{}, locate, kernel.y, kernel.mean, kernel.variance});
}

void run(const NormalizeGrad& kernel, const Queue& queue) {
  NormGradSums sums{{},
                    {kernel.norm, true},
                    kernel.mean,
                    kernel.variance,
                    kernel.y_grad,
                    kernel.weight_grad,
                    kernel.bias_grad};
  if (!kernel.norm.across_batch) {
    // First, since x_grad may overwrite y_grad.
    reduce_lines(queue, sums.locate.lines(), sums);
    sums.locate.by_parameter = false;
  }
  reduce_lines(queue, sums.locate.lines(), NormInputGrad{sums, kernel.x_grad});
}

}  // namespace weft::kernels::cuda
