#include <charconv>
#include <limits>
#include <weft/device.hpp>
#include <weft/error.hpp>

#include "kernels/backend.hpp"
#include "kernels/cuda_module.hpp"
#include "kernels/resources.hpp"

namespace weft {

Device cuda(int index) {
  if (index < 0 || index > std::numeric_limits<std::uint8_t>::max()) {
    throw Error("a GPU's number is from 0 to 255, not " + std::to_string(index));
  }
  return {Device::Kind::cuda, static_cast<std::uint8_t>(index)};
}

Device parse_device(std::string_view text) {
  if (text == "cpu") return cpu();
  if (text == "cuda") return cuda(0);
  if (constexpr std::string_view prefix = "cuda:"; text.starts_with(prefix)) {
    int index = 0;
    const auto [end, error] = std::from_chars(text.begin() + prefix.size(), text.end(), index);
    if (error == std::errc() && end == text.end()) return cuda(index);
  }
  throw Error("a device is cpu, cuda or cuda:N, not '" + std::string(text) + "'");
}

DeviceList list_devices() {
  DeviceList list;
  try {
    list.found = kernels::cuda::load_module().list();
  } catch (const Error& error) {
    list.why_no_gpu = error.what();
  }
  list.found.insert(list.found.begin(),
                    {cpu(), kernels::cpu_backend().description(), kernels::memory_limit()});
  return list;
}

}  // namespace weft
