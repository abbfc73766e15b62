#include "runtime/tensor/context.hpp"

#include <fmt/core.h>

#include <atomic>
#include <weft/autograd.hpp>
#include <weft/interceptor.hpp>
#include <weft/ops.hpp>

#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {
namespace {

std::atomic<std::uint64_t> random_seed{0};
std::atomic<std::int64_t> random_draws{0};

/// The first element of a saved state. The others are the seed and the number of draws.
constexpr std::int64_t rng_state_version = 1;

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

Tensor get_rng_state() {
  return tensor<std::int64_t>(
      {rng_state_version, static_cast<std::int64_t>(random_seed.load()), random_draws.load()});
}

void set_rng_state(const Tensor& state, Caller at) {
  // Far more draws than a program can make, and far from an overflow.
  constexpr std::int64_t max_draws = std::int64_t{1} << 62;
  const auto refuse = [&](const std::string& cause) {
    detail::fail("set_rng_state: this is not a result of get_rng_state: " + cause, at);
  };
  if (state.dtype() != DType::int64 || state.shape() != Shape{3}) {
    refuse("it is " + to_string(detail::spec_of(state)));
  }
  const std::vector<std::int64_t> words = state.values<std::int64_t>(at);
  if (words[0] != rng_state_version) refuse(fmt::format("it has the unknown version {}", words[0]));
  if (words[2] < 0 || words[2] > max_draws) refuse(fmt::format("it counts {} draws", words[2]));
  random_seed = static_cast<std::uint64_t>(words[1]);
  random_draws = words[2];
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
