#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>
#include <unsupported/Eigen/SpecialFunctions>

#include "kernels/cpu/run.hpp"
#include "kernels/cpu/vector_math.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"

namespace weft::kernels::cpu {
namespace {

using UnaryKind = Unary::Kind;

// A whole number of Eigen packets (SIMD vectors) for every instruction set. Eigen would compute a
// remainder with scalar functions, which round differently.
constexpr int block_size = 16;
using Elements = Eigen::Array<float, block_size, 1>;

template <UnaryKind Op>
constexpr bool is_transcendental =
    Op == UnaryKind::exp || Op == UnaryKind::log || Op == UnaryKind::sigmoid ||
    Op == UnaryKind::sin || Op == UnaryKind::cos || Op == UnaryKind::erf;

template <UnaryKind Op>
[[gnu::flatten]] inline Elements approximate(const Elements& x) {
  if constexpr (Op == UnaryKind::exp) return x.exp();
  if constexpr (Op == UnaryKind::log) return x.log();
  if constexpr (Op == UnaryKind::sigmoid) return 1.0F / (1.0F + (-x).exp());
  if constexpr (Op == UnaryKind::sin) return x.sin();
  if constexpr (Op == UnaryKind::cos) return x.cos();
  if constexpr (Op == UnaryKind::erf) return x.erf();
}

/// Whether Eigen's approximation holds at `x`. Elsewhere it clamps, so that exp(-inf) is not 0 and
/// the logarithm of a denormal is wrong. NaN is never in range.
template <UnaryKind Op>
bool in_range(float x) {
  using Limits = std::numeric_limits<float>;
  if constexpr (Op == UnaryKind::log) return x >= Limits::min() && x <= Limits::max();
  if constexpr (Op == UnaryKind::exp || Op == UnaryKind::sigmoid) return std::fabs(x) < 87;
  if constexpr (Op == UnaryKind::sin || Op == UnaryKind::cos) return std::fabs(x) < 25;
  if constexpr (Op == UnaryKind::erf) return std::fabs(x) < 3 && std::fabs(x) > 1e-30F;
}

template <UnaryKind Op, int Count>
int count_out_of_range(const float* in) {
  int outliers = 0;
#pragma omp simd reduction(+ : outliers)
  for (int i = 0; i < Count; ++i) outliers += in_range<Op>(in[i]) ? 0 : 1;
  return outliers;
}

template <UnaryKind Op>
void transcendental_block(const float* in, float* out) {
  const Elements x = Elements::Map(in);
  int outliers = count_out_of_range<Op, block_size>(in);
  Elements::Map(out) = approximate<Op>(x);
  if (outliers == 0) return;
  if constexpr (Op == UnaryKind::exp) {
    // A masked softmax has many inputs whose exp underflows to 0. They need no call to the C
    // library.
    constexpr float underflow_limit = -104;
    outliers = 0;
#pragma omp simd reduction(+ : outliers)
    for (int i = 0; i < block_size; ++i) {
      const float value = x.data()[i];
      out[i] = value < underflow_limit ? 0 : out[i];
      outliers += (value < underflow_limit) | in_range<Op>(value) ? 0 : 1;
    }
    if (outliers == 0) return;
  }
  for (int i = 0; i < block_size; ++i) {
    if (!in_range<Op>(x[i])) out[i] = unary<Op>(x[i]);
  }
}

template <UnaryKind Op>
void transcendental(const float* in, float* out, std::int64_t count) {
  // Inputs outside the approximation's range are rare, and it is much quicker to look for them in
  // several blocks at once than in each block.
  constexpr int chunk = 8 * block_size;
  std::int64_t i = 0;
  for (; i + chunk <= count; i += chunk) {
    const bool clean = count_out_of_range<Op, chunk>(in + i) == 0;
    for (std::int64_t j = i; j < i + chunk; j += block_size) {
      if (clean) {
        Elements::Map(out + j) = approximate<Op>(Elements::Map(in + j));
      } else {
        transcendental_block<Op>(in + j, out + j);
      }
    }
  }
  for (; i + block_size <= count; i += block_size) transcendental_block<Op>(in + i, out + i);
  if (i == count) return;
  Elements tail = Elements::Ones();
  std::copy(in + i, in + count, tail.data());
  transcendental_block<Op>(tail.data(), tail.data());
  std::copy_n(tail.data(), count - i, out + i);
}

template <UnaryKind Op>
constexpr bool has_vector_form = Op == UnaryKind::tanh || Op >= UnaryKind::gelu;

template <UnaryKind Op>
[[gnu::flatten]] void by_vectors(const float* in, float* out, std::int64_t count) {
  const auto function = [](Floats x) {
    if (Op == UnaryKind::tanh) return vector_tanh(x);
    if (Op < UnaryKind::tanh_gelu) return vector_gelu(x, Op == UnaryKind::gelu_derivative);
    return approximate_gelu<float>(x, Op == UnaryKind::tanh_gelu_derivative, vector_tanh);
  };
  std::int64_t i = 0;
#pragma GCC unroll 2
  for (; i + lanes <= count; i += lanes) store(out + i, function(load(in + i)));
  if (i < count) store_first(out + i, function(load_first(in + i, count - i)), count - i);
}

}  // namespace

void run(const Unary& kernel) {
  with_type_and_kind(kernel.dtype, kernel.kind, [&]<class T, UnaryKind Op>() {
    const auto* in = static_cast<const T*>(kernel.in);
    auto* out = static_cast<T*>(kernel.out);
    const std::int64_t count = kernel.count;
    if constexpr (std::same_as<T, float> && has_vector_form<Op>) {
      by_vectors<Op>(in, out, count);
    } else if constexpr (std::same_as<T, float> && is_transcendental<Op>) {
      transcendental<Op>(in, out, count);
    } else {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) out[i] = unary<Op>(in[i]);
    }
  });
}

}  // namespace weft::kernels::cpu
