#include "runtime/tensor/context.hpp"

#include <atomic>
#include <weft/autograd.hpp>
#include <weft/interceptor.hpp>
#include <weft/ops.hpp>

#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"

namespace weft {
namespace {

std::atomic<std::uint64_t> random_seed{0};
std::atomic<std::int64_t> random_draws{0};

}  // namespace

using detail::context;

detail::Context& detail::context() {
  thread_local Context instance;
  return instance;
}

NoGrad::NoGrad() : was_recording_(std::exchange(context().recording, false)) {}

NoGrad::~NoGrad() {
  context().recording = was_recording_;
}

CheckFinite::CheckFinite() : was_checking_(std::exchange(context().check_finite, true)) {}

CheckFinite::~CheckFinite() {
  context().check_finite = was_checking_;
}

detail::Untracked::Untracked() : was_(std::exchange(context().untracked, true)) {}

detail::Untracked::~Untracked() {
  context().untracked = was_;
}

Interceptor::Interceptor(Handler handler)
    : handler_(std::move(handler)), outer_(std::exchange(context().interceptor, this)) {}

Interceptor::~Interceptor() {
  context().interceptor = outer_;
}

void manual_seed(std::uint64_t seed) {
  random_seed = seed;
  random_draws = 0;
}

std::uint64_t detail::current_seed() {
  return random_seed;
}

std::pair<Tensor, std::int64_t> detail::next_random(const Place& place, Caller at) {
  if (Recorder* recorder = context().recorder) return recorder->next_random(at);
  if (RandomState* own = context().random) {
    const Operand seed(static_cast<std::int64_t>(own->seed), at);
    return {full({}, seed, DType::int64, place), own->draws++};
  }
  const Operand seed(static_cast<std::int64_t>(random_seed.load()), at);
  return {full({}, seed, DType::int64, place), random_draws++};
}

}  // namespace weft
