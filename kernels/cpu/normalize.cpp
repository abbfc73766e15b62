// Batch, layer, group and RMS norm, with an activation. A task takes all the elements that share a
// mean and a variance, so they are still in the cache when they are read again.

#include <cmath>

#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"
#include "kernels/cpu/simd.hpp"

namespace weft::kernels::cpu {
namespace {

/// In a layer norm's gradient, so many rows add to one partial sum of the weight's gradient.
constexpr std::int64_t rows_per_partial_sum = 32;

/// `count` contiguous runs of `length` elements, which start `stride` apart from `first` on.
struct Runs {
  std::int64_t first;
  std::int64_t length;
  std::int64_t count = 1;
  std::int64_t stride = 0;
};

/// A whole vector at an offset.
struct WholeVector {
  std::int64_t offset;

  Floats read(const float* data) const { return load(data + offset); }
  void write(float* data, Floats values) const { store(data + offset, values); }
  static Floats only_valid(Floats values) { return values; }
};

/// The elements at the end of a run that do not fill a vector.
struct PartialVector {
  std::int64_t offset;
  std::int64_t count;

  Floats read(const float* data) const { return load_first(data + offset, count); }
  void write(float* data, Floats values) const { store_first(data + offset, values, count); }
  Floats only_valid(Floats values) const {
    return lane_numbers() < static_cast<int>(count) ? values : Floats{};
  }
};

template <class Body>
[[gnu::always_inline]] inline void for_each_vector_of(Range range, const Body& body) {
  std::int64_t i = range.begin;
  for (; i + lanes <= range.end; i += lanes) body(WholeVector{i});
  if (i < range.end) body(PartialVector{i, range.end - i});
}

template <class Body>
[[gnu::always_inline]] inline void for_each_vector_of(const Runs& runs, const Body& body) {
  for (std::int64_t run = 0; run < runs.count; ++run) {
    const std::int64_t first = runs.first + (run * runs.stride);
    for_each_vector_of(Range{first, first + runs.length}, body);
  }
}

float sum_of_lanes(Floats values) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < lanes; ++i) sum += values[i];
  return sum;
}

/// Sums the N vectors that `terms` returns for each vector of the runs. A lane adds a limited
/// number of terms in float32, and those sums are added in float64.
template <std::size_t N, class Terms>
[[gnu::always_inline]] inline std::array<double, N> sum_over(const Runs& runs, const Terms& terms) {
  constexpr std::int64_t longest = 64 * lanes;
  std::array<double, N> totals{};
  // Two sets of sums, so that an addition need not wait for the one before it.
  std::array<std::array<Floats, N>, 2> sums{};
  const auto add_to = [&](std::array<Floats, N>& own, const auto& at) {
    const std::array<Floats, N> values = terms(at);
    for (std::size_t i = 0; i < N; ++i) own[i] += at.only_valid(values[i]);
  };
  const auto flush = [&] {
    for (std::size_t i = 0; i < N; ++i) totals[i] += sum_of_lanes(sums[0][i] + sums[1][i]);
    sums = {};
  };
  std::int64_t pending = 0;
  for (std::int64_t run = 0; run < runs.count; ++run) {
    const std::int64_t end = runs.first + (run * runs.stride) + runs.length;
    for (std::int64_t i = end - runs.length; i < end;) {
      const std::int64_t stop = std::min(i + longest, end);
      pending += std::max(stop - i, lanes);
      for (; i + (2 * lanes) <= stop; i += 2 * lanes) {
        add_to(sums[0], WholeVector{i});
        add_to(sums[1], WholeVector{i + lanes});
      }
      for_each_vector_of(Range{i, stop}, [&](const auto& at) { add_to(sums[0], at); });
      i = stop;
      if (pending < longest) continue;
      flush();
      pending = 0;
    }
  }
  flush();
  return totals;
}

/// The elements that share a mean and a variance, and what is computed for each of them.
struct NormGroup {
  /// `index` counts through the statistics.
  NormGroup(const Normalization& norm, std::int64_t index)
      : x(norm.x),
        activation(norm.activation),
        first_channel(index % norm.groups * norm.channels),
        all{index * norm.channels * norm.inner, norm.channels * norm.inner,
            norm.across_batch ? norm.batch : 1, norm.groups * norm.inner},
        inner(norm.inner),
        count(static_cast<double>(all.length * all.count)) {}

  Runs channel(std::int64_t i) const {
    return {all.first + (i * inner), inner, all.count, all.stride};
  }

  void set_statistics(float own_mean, float variance, float eps) {
    mean = own_mean;
    scale = 1 / std::sqrt(variance + eps);
  }

  Floats standardized(const auto& at) const { return (at.read(x) - mean) * scale; }

  Floats activated(Floats z) const {
    const Floats below = activation.slope == 0 ? splat(activation.low) : z * activation.slope;
    return z >= activation.high ? splat(activation.high) : z <= activation.low ? below : z;
  }

  /// The gradient of the activation's input `z`.
  Floats before_activation(Floats z, Floats gradient) const {
    const Floats below = activation.slope == 0 ? Floats{} : gradient * activation.slope;
    return z >= activation.high ? Floats{} : z <= activation.low ? below : gradient;
  }

  const float* x;
  Activation activation;
  std::int64_t first_channel;
  Runs all;
  std::int64_t inner;
  double count;
  float mean = 0;
  float scale = 1;
};

std::int64_t statistics_count(const Normalization& norm) {
  return norm.groups * (norm.across_batch ? 1 : norm.batch);
}

std::int64_t norm_cycles(const Normalization& norm) {
  return norm.batch * norm.groups * norm.channels * norm.inner;
}

/// Whether neighbouring elements have different weights, as in a layer norm.
bool has_weight_per_element(const Normalization& norm) {
  return norm.inner == 1 && !norm.across_batch;
}

/// The position in the weight of a vector of a group that has a weight per element.
auto in_weight(const NormGroup& group, auto at) {
  at.offset += group.first_channel - group.all.first;
  return at;
}

[[gnu::flatten]] void normalize_group(const Normalize kernel, std::int64_t index) {
  const Normalization& norm = kernel.norm;
  NormGroup group(norm, index);
  const auto mean_of = [&](const auto& term) {
    const auto terms = [&](const auto& at) { return std::array{term(at.read(norm.x))}; };
    return static_cast<float>(sum_over<1>(group.all, terms)[0] / group.count);
  };
  const float mean = norm.centred ? mean_of([](Floats x) { return x; }) : 0;
  const float variance = mean_of([&](Floats x) { return (x - mean) * (x - mean); });
  kernel.mean[index] = mean;
  kernel.variance[index] = variance;
  group.set_statistics(mean, variance, norm.eps);

  const auto write = [&](const auto& at, Floats weight, Floats bias) {
    at.write(kernel.y, group.activated(multiply_add(group.standardized(at), weight, bias)));
  };
  if (has_weight_per_element(norm)) {
    return for_each_vector_of(group.all, [&](const auto& at) {
      write(at, in_weight(group, at).read(norm.weight), in_weight(group, at).read(norm.bias));
    });
  }
  for (std::int64_t i = 0; i < norm.channels; ++i) {
    const Floats weight = splat(norm.weight[group.first_channel + i]);
    const Floats bias = splat(norm.bias[group.first_channel + i]);
    for_each_vector_of(group.channel(i), [&](const auto& at) { write(at, weight, bias); });
  }
}

/// Writes the gradient of a group's x, and adds to the gradients of its weights and biases.
[[gnu::flatten]] void differentiate_group(const NormalizeGrad kernel, std::int64_t index,
                                          float* weight_grad, float* bias_grad) {
  const Normalization& norm = kernel.norm;
  NormGroup group(norm, index);
  group.set_statistics(kernel.mean[index], kernel.variance[index], norm.eps);
  // The gradient before the activation, and the standardised x.
  const auto read = [&](const auto& at, Floats weight, Floats bias) {
    const Floats standard = group.standardized(at);
    const Floats z = multiply_add(standard, weight, bias);
    return std::pair{group.before_activation(z, at.read(kernel.y_grad)), standard};
  };
  // The sums of the standardised x's gradient, and of its product with the standardised x.
  std::array<double, 2> sums{};
  const auto writer = [&] {
    const auto shift = static_cast<float>(norm.centred ? sums[0] / group.count : 0);
    const auto slope = static_cast<float>(sums[1] / group.count);
    return [&, shift, slope](const auto& at, Floats weight, Floats bias) {
      const auto [gradient, standard] = read(at, weight, bias);
      at.write(kernel.x_grad, ((gradient * weight) - shift - (standard * slope)) * group.scale);
    };
  };

  if (has_weight_per_element(norm)) {
    sums = sum_over<2>(group.all, [&](const auto& at) {
      const auto own = in_weight(group, at);
      const Floats weight = own.read(norm.weight);
      const auto [gradient, standard] = read(at, weight, own.read(norm.bias));
      own.write(weight_grad, multiply_add(gradient, standard, own.read(weight_grad)));
      own.write(bias_grad, gradient + own.read(bias_grad));
      return std::array{gradient * weight, gradient * weight * standard};
    });
    return for_each_vector_of(group.all, [&, write = writer()](const auto& at) {
      write(at, in_weight(group, at).read(norm.weight), in_weight(group, at).read(norm.bias));
    });
  }
  for (std::int64_t i = 0; i < norm.channels; ++i) {
    const std::int64_t channel = group.first_channel + i;
    const Floats weight = splat(norm.weight[channel]);
    const Floats bias = splat(norm.bias[channel]);
    const std::array<double, 2> own = sum_over<2>(group.channel(i), [&](const auto& at) {
      const auto [gradient, standard] = read(at, weight, bias);
      return std::array{gradient, gradient * standard};
    });
    bias_grad[channel] += static_cast<float>(own[0]);
    weight_grad[channel] += static_cast<float>(own[1]);
    for (const std::size_t k : {0, 1}) sums[k] += own[k] * weight[0];
  }
  const auto write = writer();
  for (std::int64_t i = 0; i < norm.channels; ++i) {
    const Floats weight = splat(norm.weight[group.first_channel + i]);
    const Floats bias = splat(norm.bias[group.first_channel + i]);
    for_each_vector_of(group.channel(i), [&](const auto& at) { write(at, weight, bias); });
  }
}

}  // namespace

void run(const Normalize& kernel, Host& host) {
  parallel_for_each(host, statistics_count(kernel.norm), norm_cycles(kernel.norm),
                    [&](std::int64_t index) { normalize_group(kernel, index); });
}

void run(const NormalizeGrad& kernel, Host& host) {
  const Normalization& norm = kernel.norm;
  const std::int64_t rows = statistics_count(norm) / norm.groups;
  const std::int64_t together = has_weight_per_element(norm) ? rows_per_partial_sum : 1;
  const std::int64_t parts = divide_up(rows, together);
  const std::int64_t width = norm.groups * norm.channels;
  const std::array<float*, 2> partial = scratch_floats(host, parts * width, parts * width);
  parallel_for_each(host, parts * norm.groups, norm_cycles(norm), [&](std::int64_t task) {
    const std::int64_t part = task / norm.groups;
    const std::int64_t group = task % norm.groups;
    for (float* sums : partial) std::fill_n(sums + (task * norm.channels), norm.channels, 0.0F);
    for (std::int64_t row = part * together; row < std::min((part + 1) * together, rows); ++row) {
      differentiate_group(kernel, (row * norm.groups) + group, partial[0] + (part * width),
                          partial[1] + (part * width));
    }
  });
  const Axis axis{1, parts, width};
  run(Reduce{Reduce::Kind::sum, DType::float32, axis, partial[0], kernel.weight_grad}, host);
  run(Reduce{Reduce::Kind::sum, DType::float32, axis, partial[1], kernel.bias_grad}, host);
}

}  // namespace weft::kernels::cpu
