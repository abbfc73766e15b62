#include <weft/error.hpp>

#include "kernels/cpu/run.hpp"

namespace weft::kernels::cpu {

void run(const Normalize& /*kernel*/, Host& /*host*/) {
  throw Error("Normalize is not written yet");
}

void run(const NormalizeGrad& /*kernel*/, Host& /*host*/) {
  throw Error("NormalizeGrad is not written yet");
}

}  // namespace weft::kernels::cpu
