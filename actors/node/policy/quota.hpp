#pragma once

// Limits on the memory that a driver may use on a node. Only shapes are counted, so no refusal
// depends on a value.

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <weft/site.hpp>

#include "monitoring/instruments.hpp"
#include "runtime/ir/interpreter.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft::actors {

/// The limits with their defaults filled in. Throws, naming the key, if one is out of range.
Limits checked(Limits limits);

/// A reservation of bytes in a quota. They are returned when the last copy is dropped, on any
/// thread.
using Charge = std::shared_ptr<const void>;

/// What the jobs of one driver may use of the site's GPU.
struct GpuLimit {
  /// The GPU's whole memory, if the site has one.
  static GpuLimit of(const SiteConfig& config);

  Device device;
  std::uint64_t bytes = 0;
  /// Whether Limits::driver_bytes covers the GPU too. Its default is a share of the host's memory,
  /// and does not.
  bool is_in_driver_bytes = false;
};

/// One driver's memory on a node. Each function throws, with the sizes, if there is no room.
class Quota : public std::enable_shared_from_this<Quota> {
 public:
  /// What a tensor or a step costs apart from its elements, so that empty ones count too.
  static constexpr std::uint64_t overhead = 256;
  /// How many queued bytes are allowed beyond the quota. A driver that obeys flow control is never
  /// this far ahead.
  static constexpr std::uint64_t window = std::uint64_t{256} << 20;

  Quota(const Limits& limits, const std::string& driver, const GpuLimit& gpu = {});

  Charge hold(const detail::Spec& tensor);
  /// `what` is the subject of the refusal, such as "the job".
  Charge hold(double bytes, std::string_view what);
  /// Charges for a job's memory on the site's GPU.
  Charge hold_on_gpu(double bytes);
  /// Charges for data that has arrived and waits in a queue. Queued bytes have a separate limit
  /// from held bytes, since earlier steps may free what is held.
  Charge queue(std::uint64_t bytes);
  /// Charges for a queued slot and `more` bytes. If there is no room for the slot's tensor, it is
  /// replaced by a fault that names `place`. So this throws only if there is no room for the fault
  /// either.
  Charge queue(detail::Slot& slot, std::uint64_t more, const std::string& place);

 private:
  Charge charge(std::atomic<std::uint64_t>& counter, std::uint64_t bytes);
  void count(std::atomic<std::uint64_t>& counter, std::int64_t bytes);

  Limits limits_;
  GpuLimit gpu_;
  monitoring::GaugeContribution size_;
  monitoring::Series& used_;
  std::atomic<std::uint64_t> held_ = 0;
  std::atomic<std::uint64_t> waiting_ = 0;
  std::atomic<std::uint64_t> on_gpu_ = 0;
};

/// Throws if the plan has too many instructions.
void check_size(const Plan& plan, const Limits& limits);

/// Estimates the memory that a plan's values and their gradients take at the given lengths, without
/// its frozen weights and constants. Throws if any value is over the limit for a tensor.
double working_bytes(const Plan& plan, const detail::Lengths& lengths, const Limits& limits);
/// The size of a plan's inputs at the given lengths.
double input_bytes(const Plan& plan, const detail::Lengths& lengths);
/// The size of one copy of the weights that training changes.
double trained_bytes(const Plan& plan);
/// The bytes of a plan's instructions, and of the values that arrived with it: frozen weights and
/// constants.
std::uint64_t footprint_of(const Plan& plan);

}  // namespace weft::actors
