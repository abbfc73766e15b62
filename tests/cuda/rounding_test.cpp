// What a kernel's Precision does to products, convolutions and attention.

#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "kernels/backend.hpp"

namespace weft::kernels {
namespace {

/// Makes kernels that read random numbers from `in`, and write to `out`. Each of the two has room
/// for four tensors of `length` elements.
using MakeKernel = std::function<std::vector<Kernel>(const float* in, float* out, Precision)>;
constexpr std::int64_t length = 1 << 14;

std::vector<float> results_on(Device device, const MakeKernel& make, Precision precision) {
  std::mt19937 bits(1);
  std::vector<float> numbers(4 * length);
  for (float& x : numbers) x = std::uniform_real_distribution<float>(-1, 1)(bits);
  std::vector<float> results(4 * length);
  const auto backend = open_backend(device);
  const auto put = [&](const std::vector<float>& values) {
    const Memory memory = backend->allocate(values.size() * sizeof(float));
    backend->upload(memory.get(), values.data(), values.size() * sizeof(float));
    return std::reinterpret_pointer_cast<float>(memory);
  };
  const auto in = put(numbers);
  const auto out = put(results);
  for (const Kernel& kernel : make(in.get(), out.get(), precision)) backend->launch(kernel);
  backend->download(results.data(), out.get(), results.size() * sizeof(float));
  return results;
}

/// The root mean square of the difference from the CPU's results, relative to that of the results.
double error_on(Device device, const MakeKernel& make, Precision precision) {
  const std::vector<float> exact = results_on(cpu(), make, Precision::float32);
  const std::vector<float> results = results_on(device, make, precision);
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(results[i] - exact[i], 2);
    size += std::pow(exact[i], 2);
  }
  return std::sqrt(error / size);
}

bool gpus_are_imitated() {
  return list_devices().found.back().description == "a stand-in for tests";
}

/// Each error must suit its format. A real GPU is free to round less than it may.
void check_rounding(const MakeKernel& make, bool has_bfloat16) {
  constexpr double float32_bound = 2e-6;
  constexpr double tf32_bound = 0x1p-10;
  const double tf32 = error_on(cuda(0), make, Precision::tf32);
  const double bfloat16 = error_on(cuda(0), make, Precision::bfloat16);
  BOOST_TEST(error_on(cuda(0), make, Precision::float32) < float32_bound);
  BOOST_TEST(tf32 < tf32_bound);
  BOOST_TEST(bfloat16 < (has_bfloat16 ? 0x1p-7 : tf32_bound));
  if (!gpus_are_imitated()) return;
  BOOST_TEST(tf32 > tf32_bound / 8);
  BOOST_TEST(bfloat16 > (has_bfloat16 ? tf32_bound : tf32_bound / 8));
}

std::vector<Kernel> product(const float* in, float* out, Precision precision) {
  return {Gemm{DType::float32, 2, 24, 40, 56, true, false, in, in + length + 1, in + (2 * length),
               out + 1, precision}};
}

MakeKernel convolution(int result, std::int64_t dilation) {
  return [=](const float* in, float* out, Precision precision) -> std::vector<Kernel> {
    const Window window{{9, 9}, {9, 9}, {3, 3}, {1, 1}, {dilation, dilation}, {dilation, dilation}};
    const Convolution conv{DType::float32, 2, 8, 16, 1, window, precision};
    if (result == 0) return {Conv2d{conv, in, in + length, nullptr, out}};
    if (result == 1) return {Conv2dInputGrad{conv, in, in + length, out}};
    return {Conv2dWeightGrad{conv, in, in + length, out}};
  };
}

std::vector<Kernel> attention(const float* in, float* out, Precision precision) {
  AttentionInputs inputs{1, 2, 2, 70, 90, 37, 68, 0.25F, true, in, in + length, in + (2 * length)};
  inputs.precision = precision;
  // The statistics go behind the query, and are not compared.
  float* const statistics = const_cast<float*>(in) + length - 280;
  return {Attention{inputs, out, statistics},
          AttentionGrad{inputs, out, statistics, in + (3 * length), out + length,
                        out + (2 * length), out + (3 * length)}};
}

BOOST_AUTO_TEST_SUITE(cuda_rounding)

BOOST_AUTO_TEST_CASE(products_round_as_asked) {
  check_rounding(product, true);
}

BOOST_AUTO_TEST_CASE(convolutions_round_as_asked) {
  for (int result = 0; result < 3; ++result) {
    BOOST_TEST_INFO_SCOPE("result " << result);
    const bool uses_im2col = WEFT_TEST_CUDNN == 0;
    check_rounding(convolution(result, 1), uses_im2col);
    // The stand-in's cuDNN refuses this one.
    check_rounding(convolution(result, 3), true);
  }
}

BOOST_AUTO_TEST_CASE(attention_rounds_as_asked) {
  check_rounding(attention, false);
}

BOOST_AUTO_TEST_CASE(a_gpu_without_such_tensor_cores_multiplies_in_float32,
                     *boost::unit_test::precondition([](auto) { return gpus_are_imitated(); })) {
  for (const Precision precision : {Precision::tf32, Precision::bfloat16}) {
    BOOST_TEST(error_on(cuda(1), product, precision) < 2e-6);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::kernels
