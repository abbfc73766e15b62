#include "runtime/compile/step_buffers.hpp"

#include <algorithm>
#include <utility>

namespace weft::detail {
namespace {

/// The space that an array takes in a shared block, padded so that the next array is aligned as if
/// it were allocated alone.
std::size_t padded_bytes(const Array& array) {
  constexpr std::size_t alignment = 256;
  return (array.spec.bytes() + alignment) / alignment * alignment;
}

}  // namespace

void StepBuffers::set_state(std::vector<Array> state) {
  const bool on_cpu = backend_.device() == cpu();
  state_.resize(state.size());
  for (std::size_t i = 0; i < state.size(); ++i) {
    Array given = std::move(state[i]);
    Array& own = state_[i];
    if (on_cpu && given.is_writable()) {
      own = std::move(given);
      continue;
    }
    if (on_cpu || !own.memory || own.spec != given.spec)
      own = Array::allocate(given.spec, backend_);
    backend_.upload(own.data(), given.data(), given.spec.bytes());
  }
}

void StepBuffers::release_state() {
  if (backend_.device() == cpu()) state_.clear();
}

void StepBuffers::run(Executable& step, std::span<const Array> fresh,
                      std::span<const Array> fixed) {
  const std::vector<Array> copies = copy_in(fresh);
  std::vector<const Array*> inputs;
  inputs.reserve(state_.size() + copies.size() + fixed.size());
  for (const std::span<const Array> arrays :
       {std::span<const Array>(state_), std::span(copies), fixed}) {
    for (const Array& array : arrays) inputs.push_back(&array);
  }
  step.run(inputs);
}

std::vector<Array> StepBuffers::copy_in(std::span<const Array> fresh) {
  std::size_t bytes = 0;
  for (const Array& array : fresh) bytes += padded_bytes(array);
  if (bytes > block_bytes_) {
    block_.reset();
    block_bytes_ = 0;
    block_ = backend_.allocate(bytes);
    block_bytes_ = bytes;
  }

  const bool on_cpu = backend_.device() == cpu();
  if (!on_cpu) staged_.resize(bytes);
  std::vector<Array> copies;
  copies.reserve(fresh.size());
  std::size_t offset = 0;
  for (const Array& array : fresh) {
    std::ranges::copy(array.bytes(), (on_cpu ? block_.get() : staged_.data()) + offset);
    copies.push_back({array.spec, {block_, block_.get() + offset}});
    offset += padded_bytes(array);
  }
  if (!on_cpu) backend_.upload(block_.get(), staged_.data(), bytes);
  return copies;
}

}  // namespace weft::detail
