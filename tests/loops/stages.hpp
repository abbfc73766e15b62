#pragma once

#include <vector>
#include <weft/weft.hpp>

namespace weft::test {

/// A part of a model that moves its input to where its weights are.
struct Stage : nn::Module {
  static constexpr std::int64_t width = 6;

  nn::Linear& linear = add<nn::Linear>("linear", width, width);

  Tensor forward(const Tensor& x) override {
    return dropout(tanh(linear(x.to(linear.weight.place()))), 0.25, is_training());
  }
};

struct TwoStages : nn::Module {
  Stage& lower = add<Stage>("lower");
  Stage& upper = add<Stage>("upper");

  TwoStages(const Place& first, const Place& second) {
    lower.to(first);
    upper.to(second);
  }

  Tensor forward(const Tensor& x) override { return upper(lower(x)); }
};

/// The loss of a batch that depends on `number`. A `broken` batch has a label that is out of range,
/// which is found only where the loss is computed.
inline Tensor loss_of(const Tensor& logits, int number, bool broken = false) {
  const Tensor labels = tensor<std::int64_t>({number % Stage::width, 1, broken ? 99 : 2});
  return cross_entropy(logits, labels.to(logits.place()));
}

inline Tensor batch_of(int number) {
  return reshape(sin(arange(3 * Stage::width) * 0.7 + number), {3, Stage::width});
}

/// The gradients at home, by the position of their parameters. A missing one is empty.
inline Weights gradients_of(const std::vector<Tensor>& parameters) {
  Weights all;
  for (const Tensor& parameter : parameters) {
    const auto gradient = parameter.grad();
    all.emplace(std::to_string(all.size()),
                gradient ? tensor(gradient->values<float>()) : zeros({0}));
  }
  return all;
}

inline Weights at_home(Weights weights) {
  for (auto& [name, value] : weights) value = value.to(Place());
  return weights;
}

}  // namespace weft::test
