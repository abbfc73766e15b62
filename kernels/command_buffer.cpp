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

}  // namespace

CommandBuffer::CommandBuffer(Backend& target, std::byte* block)
    : target_(target), on_cpu_(target.device() == weft::cpu()), block_(block) {}

void CommandBuffer::play(std::size_t index, CpuHost& host) const {
  if (!on_cpu_) return target_.launch(std::get<Kernel>(kernels_[index]));
  std::visit([&](const auto& kernel) { host.run(kernel); }, kernels_[index]);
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
