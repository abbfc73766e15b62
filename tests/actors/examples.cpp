#include "tests/actors/examples.hpp"

#include <algorithm>
#include <weft/nn.hpp>

#include "actors/coordinator/scheduler.hpp"
#include "runtime/plan/plan_weights.hpp"

namespace weft::test {

TrainingConfig small_job() {
  manual_seed(1);
  nn::Sequential net;
  net.then<nn::Linear>(4, 8).then<nn::Tanh>().then<nn::Dropout>(0.25).then<nn::Linear>(8, 3);
  return {.model = trace(net, {"x", {batch, 4}}),
          .loss = trace([](const Tensor& out, const Tensor& y) { return cross_entropy(out, y); },
                        {"out", {batch, 3}}, {"y", {batch}, DType::int64}),
          .optimizer = optim::SGDOptions{.lr = 0.1, .momentum = 0.9},
          .schedule = {.batch = 8},
          .dataset = "rows"};
}

TrainingConfig endless_job() {
  TrainingConfig config = small_job();
  config.schedule.steps = 1'000'000'000;
  return config;
}

Dataset small_rows(std::int64_t count, std::uint64_t seed) {
  manual_seed(seed);
  const Tensor features = randn({count, 4});
  return Dataset(features, argmax(slice(features, 1, 0, 3), 1));
}

Datasets published(std::int64_t count, std::uint64_t seed) {
  return {{"rows", {small_rows(count, seed)}}};
}

std::vector<detail::Array> arrays_of(const Weights& weights) {
  return detail::WeightLayout::of(weights).flatten(weights);
}

bool same_bits(const std::vector<detail::Array>& a, const std::vector<detail::Array>& b) {
  return std::ranges::equal(a, b, [](const detail::Array& x, const detail::Array& y) {
    return x.spec == y.spec && std::string_view(x.data<char>(), x.spec.bytes()) ==
                                   std::string_view(y.data<char>(), y.spec.bytes());
  });
}

bool same_bits(const Weights& a, const Weights& b) {
  return detail::WeightLayout::of(a).names == detail::WeightLayout::of(b).names &&
         same_bits(arrays_of(a), arrays_of(b));
}

std::string dropouts(const RoundResult& result) {
  return actors::describe(result.dropped);
}

}  // namespace weft::test
