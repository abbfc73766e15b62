#pragma once

// The whole interface between libweft and the shared object that holds the CUDA back end. The two
// are built together, so C++ types and exceptions may cross it.

#include <memory>
#include <string>
#include <vector>
#include <weft/device.hpp>

#include "kernels/backend.hpp"

namespace weft::kernels::cuda {

/// The module's entry points. On failure each throws an Error that gives only the cause, and the
/// caller adds the context.
struct Module {
  /// Lists the GPUs. Throws if there is none.
  std::vector<DeviceList::Entry> (*list)();
  std::shared_ptr<Backend> (*open)(Device device);
  /// CUDA's text for the first error that it cannot recover from, or null. Does not throw.
  const char* (*sticky_error)();
};

/// The message for such an error.
inline std::string describe_sticky_error(const std::string& error) {
  return "CUDA failed: " + error + "; this process cannot use a GPU until it is restarted";
}

/// The module's only symbol.
extern "C" const Module weft_cuda_module;

/// Loads the module from beside libweft, or from the path in WEFT_CUDA_MODULE, and never unloads
/// it. Throws an Error that says why it cannot.
const Module& load_module();

}  // namespace weft::kernels::cuda
