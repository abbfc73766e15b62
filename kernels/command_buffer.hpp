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

namespace weft::kernels {

/// A back end that computes nothing. It records kernels for another back end, the target, to run
/// later any number of times. It lays out their memory in one block of the target's, and reuses
/// the space of what has been dropped. Its memory must be dropped before it is. One thread may use
/// it at a time.
class CommandBuffer final : public Backend {
 public:
  /// Nothing touches the block before `play`, and by then it must have block_bytes().
  CommandBuffer(Backend& target, std::byte* block);

  std::size_t block_bytes() const { return peak_; }
  std::size_t size() const { return kernels_.size(); }
  /// Runs one of the kernels with `host`, or queues it if the target is not the CPU. A fault is an
  /// Error.
  void play(std::size_t index, CpuHost& host) const;

  Memory allocate(std::size_t bytes) override;
  void launch(const Kernel& kernel) override { kernels_.emplace_back(kernel); }
  void launch_fused(Fused kernel) { kernels_.emplace_back(std::move(kernel)); }

  Device device() const override { return target_.device(); }
  std::string description() const override { return "command buffer"; }
  std::size_t free_bytes() override;
  void synchronize() override {}

  /// No op does these, and they throw.
  void upload(void* to, const void* host, std::size_t bytes) override;
  void download(void* host, const void* from, std::size_t bytes) override;
  std::function<void()> record(std::function<void()> work) override;

 private:
  using Gaps = std::map<std::size_t, std::size_t>;

  void release(std::size_t offset, std::size_t bytes);
  void add_gap(std::size_t offset, std::size_t bytes);
  Gaps::iterator remove_gap(Gaps::iterator gap);

  Backend& target_;
  bool on_cpu_;
  std::byte* block_;
  std::size_t top_ = 0;  ///< All from here on is free.
  std::size_t peak_ = 0;
  Gaps gaps_;  ///< Below the top: sizes by offset, and the same the other way round.
  std::set<std::pair<std::size_t, std::size_t>> gaps_by_size_;
  std::vector<std::variant<Kernel, Fused>> kernels_;
};

}  // namespace weft::kernels
