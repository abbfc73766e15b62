#include "kernels/command_buffer.hpp"

#include <algorithm>
#include <string>
#include <weft/error.hpp>

#include "kernels/resources.hpp"

namespace weft::kernels {
namespace {

/// A cap on sizes that is more than any device has, yet small enough that sums cannot overflow.
constexpr std::size_t most_bytes = std::size_t{1} << 52U;

[[noreturn]] void refuse() {
  throw Error("a command buffer can only allocate and launch");
}

/// Each new chain is compared with all those of its command, so their number is limited.
constexpr std::size_t most_chains = 128;

/// The addresses from the first byte that a chain reads or writes in a tensor, to the last.
struct Access {
  std::uintptr_t begin;
  std::uintptr_t end;
  bool writes;
};

std::vector<Access> accesses_of(const FusedElementwise& chain) {
  std::vector<Access> accesses;
  const auto add = [&](const void* data, DType dtype, std::int64_t count, bool writes) {
    const auto begin = reinterpret_cast<std::uintptr_t>(data);
    accesses.push_back({begin, begin + (count * size_of(dtype)), writes});
  };
  for (const auto& [dtype, layout, data] : chain.sources) {
    std::int64_t last = 0;
    for (int d = 0; d < layout.grid.rank; ++d) {
      last += (layout.grid.sizes[d] - 1) * layout.strides[0][d];
    }
    add(data, dtype, last + 1, false);
  }
  for (const FusedElementwise::Link& link : chain.links) {
    if (link.sink < 0) continue;
    const bool is_sum = link.kind == FusedElementwise::Link::Kind::sum;
    const auto& [dtype, data] = chain.sinks[link.sink];
    add(data, dtype, is_sum ? chain.count / chain.row : chain.count, true);
  }
  return accesses;
}

/// Whether `chain` may run at the same time as all the `others`.
bool is_independent(const FusedElementwise& chain, std::span<const FusedElementwise> others) {
  const std::vector<Access> own = accesses_of(chain);
  for (const FusedElementwise& other : others) {
    for (const Access& a : accesses_of(other)) {
      for (const Access& b : own) {
        if ((a.writes || b.writes) && a.begin < b.end && b.begin < a.end) return false;
      }
    }
  }
  return true;
}

}  // namespace

CommandBuffer::CommandBuffer(Backend& target, std::byte* block)
    : target_(target), on_cpu_(target.device() == weft::cpu()), block_(block) {}

void CommandBuffer::play(std::size_t index, CpuHost& host) const {
  const auto& command = kernels_[index];
  if (const auto* kernel = std::get_if<Kernel>(&command)) {
    return on_cpu_ ? host.run(*kernel) : target_.launch(*kernel);
  }
  on_cpu_ ? host.run(std::get<Fused>(command)) : target_.launch_chains(std::get<Chains>(command));
}

void CommandBuffer::launch_fused(Fused kernel) {
  if (on_cpu_) {
    kernels_.emplace_back(std::move(kernel));
    return;
  }
  auto& chain = std::get<FusedElementwise>(kernel);
  Chains* chains = kernels_.empty() ? nullptr : std::get_if<Chains>(&kernels_.back());
  if (chains == nullptr || chains->size() == most_chains || !is_independent(chain, *chains)) {
    chains = &std::get<Chains>(kernels_.emplace_back(Chains()));
  }
  chains->push_back(std::move(chain));
}

Memory CommandBuffer::allocate(std::size_t bytes) {
  // A spare cache line keeps tensors of round sizes from all starting in the same cache set.
  const std::size_t alignment = on_cpu_ ? 64 : 256;
  const std::size_t size =
      ((std::min(bytes, most_bytes) + alignment - 1) / alignment * alignment) + alignment;
  std::size_t offset = top_;
  if (const auto fit = gaps_by_size_.lower_bound({size, 0}); fit != gaps_by_size_.end()) {
    const std::size_t room = fit->first;
    offset = fit->second;
    remove_gap(gaps_.find(offset));
    if (room > size) add_gap(offset + size, room - size);
  } else if (size > free_bytes()) {
    throw Error("cannot allocate " + std::to_string(bytes) + " bytes: this process may use " +
                std::to_string(memory_limit()) + " bytes of memory, and the step already needs " +
                std::to_string(top_) + " bytes");
  } else {
    top_ += size;
    peak_ = std::max(peak_, top_);
  }
  return {block_ + offset, [this, offset, size](std::byte*) { release(offset, size); }};
}

void CommandBuffer::release(std::size_t offset, std::size_t bytes) {
  auto next = gaps_.lower_bound(offset);
  if (next != gaps_.end() && next->first == offset + bytes) {
    bytes += next->second;
    next = remove_gap(next);
  }
  if (next != gaps_.begin()) {
    if (const auto before = std::prev(next); before->first + before->second == offset) {
      offset = before->first;
      bytes += before->second;
      remove_gap(before);
    }
  }
  if (offset + bytes != top_) return add_gap(offset, bytes);
  top_ = offset;
}

void CommandBuffer::add_gap(std::size_t offset, std::size_t bytes) {
  gaps_.emplace(offset, bytes);
  gaps_by_size_.emplace(bytes, offset);
}

CommandBuffer::Gaps::iterator CommandBuffer::remove_gap(Gaps::iterator gap) {
  gaps_by_size_.erase({gap->second, gap->first});
  return gaps_.erase(gap);
}

std::size_t CommandBuffer::free_bytes() {
  // A GPU's limit is checked later, when its back end allocates the whole block.
  return (on_cpu_ ? memory_limit() : most_bytes) - top_;
}

void CommandBuffer::upload(void* /*to*/, const void* /*host*/, std::size_t /*bytes*/) {
  refuse();
}

void CommandBuffer::download(void* /*host*/, const void* /*from*/, std::size_t /*bytes*/) {
  refuse();
}

std::function<void()> CommandBuffer::record(std::function<void()> /*work*/) {
  refuse();
}

}  // namespace weft::kernels
