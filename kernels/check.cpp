#include "kernels/check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <weft/error.hpp>

#include "kernels/check_cases.hpp"
#include "kernels/precision.hpp"

namespace weft::kernels {
namespace {

/// Several times what the largest case and the GPU's libraries allocate.
constexpr std::size_t bytes_for_check = std::size_t{64} << 20U;

template <class... Alternatives>
std::vector<KernelCases> all_cases(std::type_identity<std::variant<Alternatives...>> /*kernel*/) {
  return {cases_of<Alternatives>()..., cases_of<FusedElementwise>()};
}

/// What is wrong with the GPU's result, after the case's name. Empty if nothing is.
std::string run_case(const CheckCase& one, Backend& gpu, Precision precision, bool replays) {
  CheckRun expected(cpu_backend());
  one.describe(expected);
  expected.finish(false);
  std::string difference;
  try {
    CheckRun actual(gpu, precision);
    one.describe(actual);
    actual.finish(replays);
    difference = actual.difference_from(expected);
  } catch (const Error& error) {
    // Neither says anything about the kernels that remain.
    if (gpu_failure() || gpu.free_bytes() < bytes_for_check) throw;
    difference = error.what();
  }
  return difference.empty() ? "" : fmt::format("{}: {}", one.name, difference);
}

void check_kernel(const KernelCases& kernel, Backend& gpu, std::vector<KernelCheck>& checks) {
  const bool has_precision = std::ranges::any_of(kernel.cases, &CheckCase::has_precision);
  for (std::size_t number = 0; number < (has_precision ? precision_names.size() : 1); ++number) {
    const auto precision = static_cast<Precision>(number);
    KernelCheck& check = checks.emplace_back(KernelCheck{kernel.kernel});
    if (number > 0) check.kernel += fmt::format(" in {}", name_of(precision));
    for (const CheckCase& one : kernel.cases) {
      if (!check.difference.empty() || (number > 0 && !one.has_precision)) continue;
      check.difference = run_case(one, gpu, precision, false);
    }
  }
}

}  // namespace

std::vector<KernelCheck> check_kernels(Backend& gpu) {
  std::vector<KernelCheck> checks;
  KernelCheck replay{"Graph replay"};
  for (const KernelCases& kernel : all_cases(std::type_identity<Kernel>())) {
    try {
      const std::size_t first = checks.size();
      check_kernel(kernel, gpu, checks);
      if (!checks[first].difference.empty() || !replay.difference.empty()) continue;
      const std::string difference = run_case(kernel.cases.at(0), gpu, Precision::float32, true);
      if (!difference.empty()) replay.difference = kernel.kernel + ", " + difference;
    } catch (const Error& error) {
      throw Error(fmt::format("while its kernel {} was checked: {}", kernel.kernel, error.what()));
    }
  }
  checks.push_back(std::move(replay));
  return checks;
}

void require_checked(Device gpu) {
  static std::mutex mutex;
  // Never destroyed, since the destructor of a static object may open a back end.
  static auto* const differing = new std::map<Device, std::vector<std::string>>;
  const std::scoped_lock lock(mutex);
  if (!differing->contains(gpu)) {
    std::vector<std::string> names;
    for (const auto& [kernel, difference] : check_gpu(gpu)) {
      if (!difference.empty()) names.push_back(kernel);
    }
    differing->emplace(gpu, std::move(names));
  }
  if (differing->at(gpu).empty()) return;
  throw Error(fmt::format(
      "cannot use {}: its results differ from the CPU's for {}; `weft devices --check` has the "
      "details",
      to_string(gpu), fmt::join(differing->at(gpu), ", ")));
}

}  // namespace weft::kernels

std::vector<weft::KernelCheck> weft::check_gpu(Device gpu) {
  if (gpu == cpu()) throw Error("check_gpu takes a GPU, which it compares with the CPU");
  const auto backend = kernels::open_unchecked_backend(gpu);
  try {
    return kernels::check_kernels(*backend);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot use {}: {}", to_string(gpu), error.what()));
  }
}
