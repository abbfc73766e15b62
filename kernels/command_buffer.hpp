#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/backend.hpp"
#include "kernels/cpu_host.hpp"
#include "kernels/fused_kernels.hpp"
#include "kernels/precision.hpp"

namespace weft::kernels {

/// A back end that records kernels instead of running them, so that another back end, the target,
/// can run them later any number of times. Allocations are offsets into one block of the target's
/// memory, and freed space is reused. All allocations must be freed before the CommandBuffer is
/// destroyed. One thread may use it at a time.
class CommandBuffer final : public Backend {
 public:
  /// `block` is not accessed before `play`. By then it must be at least block_bytes() long.
  CommandBuffer(Backend& target, std::byte* block);

  /// Gives this precision to the kernels that are launched from now on.
  void set_precision(Precision precision) { precision_ = precision; }

  std::size_t block_bytes() const { return peak_; }
  std::size_t size() const { return kernels_.size(); }
  /// Runs the recorded kernel `index` with `host`, or queues it if the target is not the CPU.
  /// Throws an Error if the kernel fails.
  void play(std::size_t index, CpuHost& host) const;

  Memory allocate(std::size_t bytes) override;
  void launch(const Kernel& kernel) override {
    kernels_.emplace_back(with_precision(kernel, precision_));
  }
  /// For a GPU this takes only chains. Consecutive chains that are independent become one command.
  void launch_fused(Fused kernel);

  Device device() const override { return target_.device(); }
  std::string description() const override { return "command buffer"; }
  std::size_t free_bytes() override;
  void synchronize() override {}

  /// These three cannot be recorded, and throw an Error. No op calls them.
  void upload(void* to, const void* host, std::size_t bytes) override;
  void download(void* host, const void* from, std::size_t bytes) override;
  std::function<void()> record(std::function<void()> work) override;

 private:
  using Gaps = std::map<std::size_t, std::size_t>;
  using Chains = std::vector<FusedElementwise>;

  void release(std::size_t offset, std::size_t bytes);
  void add_gap(std::size_t offset, std::size_t bytes);
  Gaps::iterator remove_gap(Gaps::iterator gap);

  Backend& target_;
  bool on_cpu_;
  Precision precision_ = Precision::float32;
  std::byte* block_;
  std::size_t top_ = 0;  ///< The block is free from this offset on.
  std::size_t peak_ = 0;
  Gaps gaps_;  ///< The free ranges below `top_`, as offset -> size.
  /// The same ranges as (size, offset), to find the best fit.
  std::set<std::pair<std::size_t, std::size_t>> gaps_by_size_;
  std::vector<std::variant<Kernel, Fused, Chains>> kernels_;
};

}  // namespace weft::kernels
