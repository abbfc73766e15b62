#include <fmt/format.h>

#include <weft/error.hpp>
#include <weft/gpu.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"

namespace weft::cli {
namespace {

/// Prints how the GPU's kernels compare with the CPU's, and returns whether all agree.
bool print_check(Device gpu) {
  const std::string name = to_string(gpu);
  try {
    const std::vector<KernelCheck> checks = check_gpu(gpu);
    std::size_t agreeing = 0;
    for (const auto& [kernel, difference] : checks) {
      if (difference.empty()) {
        ++agreeing;
      } else {
        print_line(fmt::format("{:8}{} differs: {}", name, kernel, difference));
      }
    }
    print_line(
        fmt::format("{:8}{} of {} checks agree with the CPU", name, agreeing, checks.size()));
    return agreeing == checks.size();
  } catch (const Error& error) {
    print_line(fmt::format("{:8}{}", name, error.what()));
    return false;
  }
}

void run_devices(bool checks) {
  const DeviceList devices = list_devices();
  for (const auto& [device, description, bytes] : devices.found) {
    print_line(fmt::format("{:8}{}, {:.1f} GiB", to_string(device), description,
                           static_cast<double>(bytes) / 0x1p30));
  }
  if (!devices.why_no_gpu.empty()) print_line("no GPU: " + devices.why_no_gpu);
  if (!checks) return;
  if (!devices.why_no_gpu.empty()) throw Error("there is no GPU to check");
  std::vector<std::string> failed;
  for (const DeviceList::Entry& entry : devices.found) {
    if (entry.device != cpu() && !print_check(entry.device)) {
      failed.push_back(to_string(entry.device));
    }
  }
  if (!failed.empty()) throw Error(fmt::format("the check failed on {}", fmt::join(failed, ", ")));
}

}  // namespace

void add_devices(CLI::App& app) {
  const auto checks = std::make_shared<bool>();
  CLI::App& command =
      *app.add_subcommand("devices", "List this machine's CPU and GPUs, or say why it has no GPU");
  command.add_flag("--check", *checks, "Compare each GPU's kernels with the CPU's");
  command.callback([checks] { run_devices(*checks); });
}

}  // namespace weft::cli
