#include <weft/error.hpp>

#include "kernels/cuda/run.hpp"

namespace weft::kernels::cuda {

void run(const Attention& /*kernel*/, const Queue& /*queue*/) {
  throw Error("Attention is not written yet");
}

void run(const AttentionGrad& /*kernel*/, const Queue& /*queue*/) {
  throw Error("AttentionGrad is not written yet");
}

}  // namespace weft::kernels::cuda
