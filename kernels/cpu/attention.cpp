#include <weft/error.hpp>

#include "kernels/cpu/run.hpp"

namespace weft::kernels::cpu {

void run(const Attention& /*kernel*/, Host& /*host*/) {
  throw Error("Attention is not written yet");
}

void run(const AttentionGrad& /*kernel*/, Host& /*host*/) {
  throw Error("AttentionGrad is not written yet");
}

}  // namespace weft::kernels::cpu
