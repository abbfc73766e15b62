#include <weft/error.hpp>

#include "kernels/cuda/run.hpp"

namespace weft::kernels::cuda {

void run(const SecretNormal& /*kernel*/, const Queue& /*queue*/) {
  throw Error("SecretNormal is not written yet");
}

}  // namespace weft::kernels::cuda
