#include "runtime/train/predictor.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::detail {

bool values_fit(const Program& program, Lengths lengths, std::int64_t rows, double most_bytes) {
  lengths[batch_name] = 1;
  return std::ranges::all_of(program.specs, [&](const Spec& spec) {
    const int batch_axes = spec.shape.numel().degree();
    const auto bytes =
        static_cast<double>(Spec{spec.dtype, substitute(spec.shape, lengths)}.bytes());
    return batch_axes == 0 || bytes * std::pow(rows, batch_axes) <= most_bytes;
  });
}

// 128 rows, or fewer if that keeps the activations near the cache. The CPU's convolution takes 32
// images at once, so only a model with far larger values gets fewer rows than that, such as one
// that scores a whole vocabulary for each token.
std::int64_t evaluation_batch_size(const Plan& model, const Lengths& lengths) {
  std::int64_t rows = 128;
  while (rows > 1 &&
         !values_fit(model.data().evaluation, lengths, rows, rows > 32 ? 8 << 20 : 128 << 20)) {
    rows /= 2;
  }
  return rows;
}

Predictor::Predictor(const Plan& model, const Dataset& like)
    : feed_(model, {}, like),
      batch_size_(evaluation_batch_size(model, feed_.lengths(1).model)),
      compiled_(model, kernels::cpu_backend()) {}

std::vector<Tensor> Predictor::operator()(const Dataset& rows) {
  const Untracked untracked;
  return compiled_.run(feed_(rows).inputs);
}

}  // namespace weft::detail
