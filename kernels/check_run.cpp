#include "kernels/check_run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/cpu_host.hpp"
#include "kernels/philox.hpp"
#include "kernels/precision.hpp"

namespace weft::kernels {
namespace {

constexpr std::size_t guard_bytes = 256;
/// Fills new buffers. As a float it is 1.3e36, so an element that was not written stands out.
constexpr std::byte unwritten{0x7B};

std::vector<double> as_doubles(DType dtype, std::int64_t count, const void* data) {
  std::vector<double> values(count);
  CpuHost().run(Cast{dtype, DType::float64, count, data, values.data()});
  return values;
}

}  // namespace

CheckRun::Buffer& CheckRun::add_buffer(DType dtype, std::int64_t count) {
  const std::size_t bytes = (count * size_of(dtype)) + guard_bytes;
  return buffers_.emplace_back(
      Buffer{dtype, count, std::vector(bytes, unwritten), backend_.allocate(bytes)});
}

void* CheckRun::input(DType dtype, std::int64_t count,
                      const std::function<double(std::int64_t, double)>& value) {
  std::vector<double> values(count);
  for (std::int64_t i = 0; i < count; ++i) {
    values[i] = value(i, uniform_double(count, buffers_.size(), i));
  }
  Buffer& buffer = add_buffer(dtype, count);
  CpuHost().run(Cast{DType::float64, dtype, count, values.data(), buffer.host.data()});
  return buffer.memory.get();
}

void* CheckRun::input(DType dtype, std::int64_t count, double low, double high) {
  return input(dtype, count, [&](std::int64_t /*i*/, double u) {
    return dtype == DType::boolean ? std::round(u) : low + (u * (high - low));
  });
}

float* CheckRun::floats(std::int64_t count, double low, double high) {
  return static_cast<float*>(input(DType::float32, count, low, high));
}

std::int64_t* CheckRun::integers(std::int64_t count, double low, double high) {
  return static_cast<std::int64_t*>(input(DType::int64, count, low, high));
}

void* CheckRun::output(DType dtype, std::int64_t count) {
  Buffer& buffer = add_buffer(dtype, count);
  buffer.is_output = true;
  return buffer.memory.get();
}

void CheckRun::overwrites(const void* input) {
  for (Buffer& buffer : buffers_) buffer.is_output |= buffer.memory.get() == input;
}

void CheckRun::launch(const Kernel& kernel) {
  launches_.emplace_back(
      [this, kernel = with_precision(kernel, precision_)] { backend_.launch(kernel); });
}

void CheckRun::launch_chains(std::vector<FusedElementwise> chains) {
  launches_.emplace_back([this, chains = std::move(chains)] {
    if (backend_.device() != weft::cpu()) return backend_.launch_chains(chains);
    for (const FusedElementwise& chain : chains) CpuHost().run(Fused(chain));
  });
}

void CheckRun::finish(bool replays) {
  std::function<void()> work = [this] {
    for (const auto& queue : launches_) queue();
  };
  // The inputs arrive after the recording, as a training step's do.
  if (replays) work = backend_.record(work);
  for (const Buffer& buffer : buffers_) {
    backend_.upload(buffer.memory.get(), buffer.host.data(), buffer.host.size());
  }
  work();
  for (Buffer& buffer : buffers_) {
    if (buffer.is_output) {
      backend_.download(buffer.host.data(), buffer.memory.get(), buffer.host.size());
    }
  }
}

// A fraction of the output's greatest value. Each leaves room for another order of sums. That of
// float32 is still too tight for operands that were rounded to tf32.
double CheckRun::tolerance(DType dtype) const {
  if (dtype == DType::float64) return 1e-11;
  switch (precision_) {
    case Precision::float32: return 1e-4;
    case Precision::tf32: return 5e-3;
    case Precision::bfloat16: return 4e-2;
  }
  return 0;
}

std::string CheckRun::difference(const Buffer& actual, const Buffer& expected) const {
  const auto& [dtype, count, bytes, memory, is_output] = actual;
  if (bytes == expected.host) return "";
  if (!std::equal(bytes.end() - guard_bytes, bytes.end(), expected.host.end() - guard_bytes)) {
    return "it writes past the end of an output";
  }
  const std::vector<double> values = as_doubles(dtype, count, bytes.data());
  const std::vector<double> wanted = as_doubles(dtype, count, expected.host.data());
  double greatest = 0;
  for (const double value : wanted) {
    if (std::isfinite(value)) greatest = std::max(greatest, std::abs(value));
  }
  const bool may_round = !is_exact_ && (dtype == DType::float32 || dtype == DType::float64);
  const std::size_t size = size_of(dtype);
  for (std::int64_t i = 0; i < count; ++i) {
    if (std::memcmp(&bytes[i * size], &expected.host[i * size], size) == 0) continue;
    if (std::isnan(values[i]) && std::isnan(wanted[i])) continue;
    if (may_round && std::abs(values[i] - wanted[i]) <= tolerance(dtype) * greatest) continue;
    return fmt::format("element {} of {} is {:.9g}, and {:.9g} on the CPU", i, count, values[i],
                       wanted[i]);
  }
  return "";
}

std::string CheckRun::difference_from(const CheckRun& expected) const {
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (!buffers_[i].is_output) continue;
    std::string text = difference(buffers_[i], expected.buffers_.at(i));
    if (!text.empty()) return text;
  }
  return "";
}

}  // namespace weft::kernels
