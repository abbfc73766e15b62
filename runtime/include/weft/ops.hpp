#pragma once

// The functions of tensors. Names, broadcasting, type promotion and edge values are PyTorch's.
// Each runs where its inputs are, and all of them must be in one place.
//
// None waits for a node. A wrong shape, type or place throws an Error with the caller's line, and a
// failure on a node surfaces at the next wait. All are thread-safe.

#include <array>
#include <cstdint>
#include <optional>
#include <vector>
#include <weft/tensor.hpp>

namespace weft {

// Making tensors.

Tensor full(const Shape& shape, const Operand& number, DType dtype = DType::float32,
            const Place& place = {});
Tensor zeros(const Shape& shape, DType dtype = DType::float32, const Place& place = {},
             Caller at = Caller());
Tensor ones(const Shape& shape, DType dtype = DType::float32, const Place& place = {},
            Caller at = Caller());
Tensor zeros_like(const Tensor& x, Caller at = Caller());
Tensor ones_like(const Tensor& x, Caller at = Caller());
/// 0, 1, ..., count - 1, as int64.
Tensor arange(Dim count, const Place& place = {}, Caller at = Caller());

/// Seeds the whole process's random numbers. They depend on the seed and on the number of draws
/// since, and not on the place. In a plan they come from the random key that the plan is run with.
void manual_seed(std::uint64_t seed);
/// The state of those random numbers, as a small int64 tensor at home, which can be saved.
Tensor get_rng_state();
/// Continues from a result of get_rng_state(). Throws for any other tensor.
void set_rng_state(const Tensor& state, Caller at = Caller());
/// Uniform on [0, 1).
Tensor rand(const Shape& shape, DType dtype = DType::float32, const Place& place = {},
            Caller at = Caller());
/// Standard normal.
Tensor randn(const Shape& shape, DType dtype = DType::float32, const Place& place = {},
             Caller at = Caller());

// Element by element.

/// The same value, through which no gradient flows.
Tensor detach(const Tensor& x, Caller at = Caller());
Tensor abs(const Tensor& x, Caller at = Caller());
/// No gradient flows through these five, whose derivative is zero everywhere.
Tensor sign(const Tensor& x, Caller at = Caller());
Tensor floor(const Tensor& x, Caller at = Caller());
Tensor ceil(const Tensor& x, Caller at = Caller());
Tensor trunc(const Tensor& x, Caller at = Caller());
/// Halves go to the even neighbour.
Tensor round(const Tensor& x, Caller at = Caller());
Tensor relu(const Tensor& x, Caller at = Caller());
Tensor exp(const Tensor& x, Caller at = Caller());
Tensor log(const Tensor& x, Caller at = Caller());
Tensor sqrt(const Tensor& x, Caller at = Caller());
Tensor tanh(const Tensor& x, Caller at = Caller());
Tensor sigmoid(const Tensor& x, Caller at = Caller());
Tensor sin(const Tensor& x, Caller at = Caller());
Tensor cos(const Tensor& x, Caller at = Caller());

Tensor operator-(const Operand& x);
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// True division: integers give float32.
Tensor operator/(const Operand& a, const Operand& b);
Tensor pow(const Operand& base, const Operand& exponent);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);

Tensor eq(const Operand& a, const Operand& b);
Tensor ne(const Operand& a, const Operand& b);
Tensor lt(const Operand& a, const Operand& b);
Tensor le(const Operand& a, const Operand& b);
Tensor gt(const Operand& a, const Operand& b);
Tensor ge(const Operand& a, const Operand& b);
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

// Layout. Each gives a new value; none is a view.

/// One length may be -1, for whatever is left.
Tensor reshape(const Tensor& x, const Shape& shape, Caller at = Caller());
/// Joins the axes from `first` on.
Tensor flatten(const Tensor& x, std::int64_t first = 0, Caller at = Caller());
Tensor squeeze(const Tensor& x, std::int64_t axis, Caller at = Caller());
Tensor unsqueeze(const Tensor& x, std::int64_t axis, Caller at = Caller());
Tensor broadcast_to(const Tensor& x, const Shape& shape, Caller at = Caller());
Tensor permute(const Tensor& x, const std::vector<std::int64_t>& axes, Caller at = Caller());
Tensor transpose(const Tensor& x, std::int64_t a, std::int64_t b, Caller at = Caller());
/// Python's x[start:stop] along an axis. In a plan, the axis and the bounds may be named free
/// lengths. Then the bounds must lie within the axis when the plan runs, except that a `stop` of
/// INT32_MAX or more means the end.
Tensor slice(const Tensor& x, std::int64_t axis, Dim start, Dim stop, Caller at = Caller());
/// `length` elements along an axis, from `start` on. Throws if they are not all there.
Tensor narrow(const Tensor& x, std::int64_t axis, Dim start, Dim length, Caller at = Caller());
/// Python's x[index] along an axis, which goes away.
Tensor select(const Tensor& x, std::int64_t axis, std::int64_t index, Caller at = Caller());
Tensor cat(const std::vector<Tensor>& parts, std::int64_t axis = 0, Caller at = Caller());
Tensor stack(const std::vector<Tensor>& parts, std::int64_t axis = 0, Caller at = Caller());
/// `index` is int64. It has as many axes as `x`, and is no longer along any other than `axis`.
Tensor gather(const Tensor& x, std::int64_t axis, const Tensor& index, Caller at = Caller());
/// `index` is int64, with one axis.
Tensor index_select(const Tensor& x, std::int64_t axis, const Tensor& index, Caller at = Caller());

// Along axes. Without an axis, over all elements.

Tensor sum(const Tensor& x, Caller at = Caller());
Tensor sum(const Tensor& x, std::int64_t axis, bool keepdim = false, Caller at = Caller());
Tensor mean(const Tensor& x, Caller at = Caller());
Tensor mean(const Tensor& x, std::int64_t axis, bool keepdim = false, Caller at = Caller());
/// Equal maxima share the gradient.
Tensor amax(const Tensor& x, Caller at = Caller());
Tensor amax(const Tensor& x, std::int64_t axis, bool keepdim = false, Caller at = Caller());
Tensor argmax(const Tensor& x, std::int64_t axis, bool keepdim = false, Caller at = Caller());
Tensor softmax(const Tensor& x, std::int64_t axis, Caller at = Caller());
Tensor log_softmax(const Tensor& x, std::int64_t axis, Caller at = Caller());

// Layers.

/// Height and width, or one number for both.
struct Size2d {
  constexpr Size2d(std::int64_t both) : height(both), width(both) {}
  constexpr Size2d(std::int64_t rows, std::int64_t columns) : height(rows), width(columns) {}

  std::int64_t height;
  std::int64_t width;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};

struct Pool2dOptions {
  std::optional<Size2d> stride;  ///< By default, the kernel's size.
  Size2d padding = 0;
  bool ceil_mode = false;  ///< Whether a last window may extend past the padding.
};

Tensor matmul(const Tensor& a, const Tensor& b, Caller at = Caller());
/// x [..., in] and weight [out, in] give [..., out].
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              Caller at = Caller());
/// The rows of `weight` that the int64 `indices` name.
Tensor embedding(const Tensor& indices, const Tensor& weight, Caller at = Caller());
/// x is [batch, in, height, width], and weight [out, in / groups, height, width].
Tensor conv2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const Conv2dOptions& options = {}, Caller at = Caller());
Tensor max_pool2d(const Tensor& x, Size2d kernel, const Pool2dOptions& options = {},
                  Caller at = Caller());
Tensor dropout(const Tensor& x, double p, bool training = true, Caller at = Caller());

// Losses: each is the mean over the batch.

/// logits [batch, classes] and int64 labels [batch].
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, Caller at = Caller());
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, Caller at = Caller());
/// The shapes must be equal.
Tensor mse_loss(const Tensor& output, const Tensor& target, Caller at = Caller());

}  // namespace weft
