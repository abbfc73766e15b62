#include <weft/error.hpp>

#include "kernels/cuda/run.hpp"

namespace weft::kernels::cuda {

void run(const Normalize& /*kernel*/, const Queue& /*queue*/) {
  throw Error("Normalize is not written yet");
}

void run(const NormalizeGrad& /*kernel*/, const Queue& /*queue*/) {
  throw Error("NormalizeGrad is not written yet");
}

}  // namespace weft::kernels::cuda
