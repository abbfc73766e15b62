#include "kernels/cpu_library.hpp"

#include <exception>
#include <string_view>

#include "kernels/cpu/run.hpp"

namespace weft::kernels::cpu {
namespace {

bool run_any(const auto* kernel, Host* host, Fault* fault) noexcept {
  try {
    std::visit(
        [&](const auto& work) {
          if constexpr (requires { run(work, *host); }) {
            run(work, *host);
          } else {
            run(work);
          }
        },
        *kernel);
    return true;
  } catch (const std::exception& error) {
    *fault = {};
    std::string_view(error.what()).copy(fault->data(), fault->size() - 1);
    return false;
  }
}

}  // namespace

const char* weft_cpu_level() noexcept {
#if defined(__AVX512F__)
  return "AVX-512";
#elif defined(__AVX2__)
  return "AVX2";
#elif defined(__SSE2__)
  return "SSE2";
#elif defined(__ARM_NEON)
  return "NEON";
#else
  return "generic";
#endif
}

bool weft_cpu_run(const Kernel* kernel, Host* host, Fault* fault) noexcept {
  return run_any(kernel, host, fault);
}

bool weft_cpu_run_fused(const Fused* kernel, Host* host, Fault* fault) noexcept {
  return run_any(kernel, host, fault);
}

}  // namespace weft::kernels::cpu
