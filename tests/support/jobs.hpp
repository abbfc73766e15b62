#pragma once

#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/training.hpp>

namespace weft::test {

/// Rows of y = slope x, with x from 0 to below 1.
inline Dataset line_rows(std::int64_t count, double slope) {
  const Tensor x = reshape(arange(count).to(DType::float32) / count, {count, 1});
  return Dataset(x, x * slope);
}

/// Fits a line to the dataset "rows", in batches of 8.
inline TrainingConfig line_job() {
  manual_seed(0);
  nn::Linear line(1, 1);
  const auto loss = [](const Tensor& out, const Tensor& y) { return mean((out - y) * (out - y)); };
  return {.model = trace(line, {"x", {batch, 1}}),
          .loss = trace(loss, {"out", {batch, 1}}, {"y", {batch, 1}}),
          .optimizer = optim::SGDOptions{.lr = 0.3},
          .schedule = {.batch = 8},
          .dataset = "rows"};
}

}  // namespace weft::test
