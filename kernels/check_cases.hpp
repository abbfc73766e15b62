#pragma once

// The cases with which the GPU check tries each kernel. They are as small as they can be while they
// still take several blocks of threads, or several passes, and no length is a round number.

#include <array>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/check_run.hpp"

namespace weft::kernels {

inline constexpr std::array checked_floats{DType::float32, DType::float64};
inline constexpr std::array checked_numbers{DType::float32, DType::float64, DType::int64,
                                            DType::uint8};
inline constexpr std::array checked_types{DType::float32, DType::float64, DType::int64,
                                          DType::uint8, DType::boolean};
inline constexpr std::array checked_stored_types{DType::float32, DType::float64, DType::int64,
                                                 DType::uint8,   DType::boolean, DType::bfloat16,
                                                 DType::float16};

struct CheckCase {
  std::string name;
  std::function<void(CheckRun&)> describe;
  bool has_precision = false;  ///< Whether it is also run in tf32 and in bfloat16.
};

struct KernelCases {
  std::string kernel;
  std::vector<CheckCase> cases;  ///< The first is also replayed from a recording.

  void add(std::string name, std::function<void(CheckRun&)> describe, bool has_precision = false) {
    cases.push_back({std::move(name), std::move(describe), has_precision});
  }
};

/// The cases of one alternative of Kernel, or of FusedElementwise. The build fails until each of
/// them has a specialisation.
template <class K>
KernelCases cases_of() = delete;

// check_elementwise.cpp
template <>
KernelCases cases_of<Fill>();
template <>
KernelCases cases_of<Iota>();
template <>
KernelCases cases_of<Cast>();
template <>
KernelCases cases_of<Copy>();
template <>
KernelCases cases_of<Unary>();
template <>
KernelCases cases_of<Binary>();
template <>
KernelCases cases_of<Where>();
template <>
KernelCases cases_of<Uniform>();
template <>
KernelCases cases_of<SecretNormal>();
template <>
KernelCases cases_of<FusedElementwise>();

// check_axis.cpp
template <>
KernelCases cases_of<Reduce>();
template <>
KernelCases cases_of<Argsort>();
template <>
KernelCases cases_of<LogSoftmax>();
template <>
KernelCases cases_of<Gather>();
template <>
KernelCases cases_of<Scatter>();

// check_layers.cpp
template <>
KernelCases cases_of<Gemm>();
template <>
KernelCases cases_of<Conv2d>();
template <>
KernelCases cases_of<Conv2dInputGrad>();
template <>
KernelCases cases_of<Conv2dWeightGrad>();
template <>
KernelCases cases_of<MaxPool2d>();
template <>
KernelCases cases_of<MaxPool2dGrad>();
template <>
KernelCases cases_of<Attention>();
template <>
KernelCases cases_of<AttentionGrad>();
template <>
KernelCases cases_of<Normalize>();
template <>
KernelCases cases_of<NormalizeGrad>();

}  // namespace weft::kernels
