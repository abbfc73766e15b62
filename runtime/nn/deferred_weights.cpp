#include "runtime/nn/deferred_weights.hpp"

#include <weft/ops.hpp>

#include "runtime/ir/deferred_array.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"

namespace weft::detail {
namespace {

thread_local int deferring_scopes = 0;

/// Records random ops with the keys and streams that they would have if they ran.
struct InitializerRecorder final : Recorder {
  std::pair<Tensor, std::int64_t> next_random(Caller at) override {
    std::int64_t seed = 0;
    std::int64_t stream = 0;
    {
      const Override<Recorder*> eager(context().recorder, nullptr);
      const auto drawn = detail::next_random({}, at);
      seed = drawn.first.values<std::int64_t>()[0];
      stream = drawn.second;
    }
    return {full({}, seed, DType::int64), stream};
  }
  std::optional<bool> traces_training() const override { return false; }
};

}  // namespace

DeferredWeights::DeferredWeights() {
  ++deferring_scopes;
}

DeferredWeights::~DeferredWeights() {
  --deferring_scopes;
}

Tensor initial_weight(const Shape& shape, const std::function<Tensor()>& draw) {
  constexpr std::int64_t least_deferred = 4096;
  const Untracked untracked;
  if (deferring_scopes == 0 || shape.numel().factor() < least_deferred) return draw();
  const Override recording(context().recording, true);
  InitializerRecorder recorder;
  recorder.program.outputs = {recorder.id_of(draw())};
  return wrap(deferred_array(compact(std::move(recorder.program))));
}

}  // namespace weft::detail
