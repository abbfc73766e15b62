#include <weft/error.hpp>

#include "kernels/cpu/run.hpp"

namespace weft::kernels::cpu {

void run(const SecretNormal& /*kernel*/, Host& /*host*/) {
  throw Error("SecretNormal is not written yet");
}

}  // namespace weft::kernels::cpu
