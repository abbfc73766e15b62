#include <fmt/format.h>

#include <weft/device.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"

namespace weft::cli {

void run_devices() {
  const DeviceList devices = list_devices();
  for (const auto& [device, description, bytes] : devices.found) {
    print_line(fmt::format("{:8}{}, {:.1f} GiB", to_string(device), description,
                           static_cast<double>(bytes) / 0x1p30));
  }
  if (!devices.why_no_gpu.empty()) print_line("no GPU: " + devices.why_no_gpu);
}

}  // namespace weft::cli
