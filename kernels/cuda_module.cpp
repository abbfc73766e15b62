// Loads the CUDA back end. Unlike kernels/cuda/, this file is part of libweft, and needs no CUDA
// Toolkit.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>
#include <weft/error.hpp>
#include <weft/gpu.hpp>

#include "kernels/cuda_module.hpp"

namespace weft::kernels::cuda {
namespace {

constinit std::atomic<const Module*> loaded_module = nullptr;

std::string module_path() {
  if (const char* path = secure_getenv("WEFT_CUDA_MODULE")) return path;
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&module_path), &library);
  const std::string path = library.dli_fname;
  return path.substr(0, path.rfind('/') + 1) + WEFT_CUDA_MODULE_NAME;
}

const Module* load() {
  const std::string path = module_path();
  if (access(path.c_str(), F_OK) != 0) {
    throw Error("there is no CUDA back end at " + path +
                "; `./dev build` makes it where the CUDA Toolkit is installed");
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* module = library != nullptr ? dlsym(library, "weft_cuda_module") : nullptr;
  if (module == nullptr) throw Error(std::string("the CUDA back end does not load: ") + dlerror());
  return static_cast<const Module*>(module);
}

}  // namespace

const Module& load_module() {
  static const Module* const module = loaded_module = load();
  return *module;
}

}  // namespace weft::kernels::cuda

std::optional<std::string> weft::gpu_failure() {
  const kernels::cuda::Module* const module = kernels::cuda::loaded_module;
  const char* const error = module != nullptr ? module->sticky_error() : nullptr;
  if (error == nullptr) return {};
  return kernels::cuda::describe_sticky_error(error);
}
