#pragma once

// Layers, with PyTorch's parameter names, layouts and starting distributions. They start at home.
//
// A constructor throws an Error for a setting that is out of range, and a call for an input that
// does not fit. None waits. Threads may call a layer at once, unless it updates buffers, as a batch
// norm does in training.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>
#include <weft/functional.hpp>
#include <weft/module.hpp>

namespace weft::nn {

class Linear : public Layer {
 public:
  Linear(std::int64_t in, std::int64_t out, bool with_bias = true, Caller at = Caller());

  Tensor weight;
  std::optional<Tensor> bias;

 protected:
  Tensor forward(const Tensor& x) override;
};

class Conv1d : public Layer {
 public:
  Conv1d(std::int64_t in, std::int64_t out, std::int64_t kernel, const Conv1dOptions& options = {},
         bool with_bias = true, Caller at = Caller());

  Tensor weight;
  std::optional<Tensor> bias;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  Conv1dOptions options_;
};

class Conv2d : public Layer {
 public:
  Conv2d(std::int64_t in, std::int64_t out, Size2d kernel, const Conv2dOptions& options = {},
         bool with_bias = true, Caller at = Caller());

  Tensor weight;
  std::optional<Tensor> bias;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  Conv2dOptions options_;
};

class Conv3d : public Layer {
 public:
  Conv3d(std::int64_t in, std::int64_t out, Size3d kernel, const Conv3dOptions& options = {},
         bool with_bias = true, Caller at = Caller());

  Tensor weight;
  std::optional<Tensor> bias;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  Conv3dOptions options_;
};

/// `Size` is std::int64_t, Size2d or Size3d.
template <class Size>
class ConvTranspose : public Layer {
 public:
  ConvTranspose(std::int64_t in, std::int64_t out, Size kernel,
                const ConvTransposeOptions<Size>& options = {}, bool with_bias = true,
                Caller at = Caller());

  Tensor weight;
  std::optional<Tensor> bias;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  ConvTransposeOptions<Size> options_;
};

using ConvTranspose1d = ConvTranspose<std::int64_t>;
using ConvTranspose2d = ConvTranspose<Size2d>;
using ConvTranspose3d = ConvTranspose<Size3d>;

class Embedding : public Layer {
 public:
  Embedding(std::int64_t count, std::int64_t width, Caller at = Caller());

  Tensor weight;

 protected:
  Tensor forward(const Tensor& indices) override;
};

/// One step of a plain RNN: tanh(W_ih x + b_ih + W_hh h + b_hh).
class RNNCell : public Layer {
 public:
  RNNCell(std::int64_t in, std::int64_t hidden, Caller at = Caller());

  /// With one argument, the hidden state starts at zero.
  using Layer::operator();
  Tensor operator()(const Tensor& x, const Tensor& hidden, Caller at = Caller());

  Tensor weight_ih;
  Tensor weight_hh;
  Tensor bias_ih;
  Tensor bias_hh;

 protected:
  Tensor forward(const Tensor& x) override;
};

class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5);

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  double p_;
};

/// A function as a layer, without parameters.
class Lambda : public Layer {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function);

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  std::function<Tensor(const Tensor&)> function_;
};

// clang-format off
struct ReLU : Lambda { ReLU(); };
struct ReLU6 : Lambda { ReLU6(); };
struct LeakyReLU : Lambda { explicit LeakyReLU(double negative_slope = 0.01); };
struct ELU : Lambda { explicit ELU(double alpha = 1); };
struct GELU : Lambda { explicit GELU(Gelu form = Gelu::exact); };
struct SiLU : Lambda { SiLU(); };
struct Softplus : Lambda { explicit Softplus(double beta = 1, double threshold = 20); };
struct Tanh : Lambda { Tanh(); };
struct Sigmoid : Lambda { Sigmoid(); };
struct Hardtanh : Lambda { explicit Hardtanh(double min = -1, double max = 1); };
struct Hardsigmoid : Lambda { Hardsigmoid(); };
struct Hardswish : Lambda { Hardswish(); };
struct Softmax : Lambda { explicit Softmax(std::int64_t axis); };
struct LogSoftmax : Lambda { explicit LogSoftmax(std::int64_t axis); };
struct Flatten : Lambda { Flatten(); };  ///< Joins every axis but the first.
struct MaxPool1d : Lambda {
  explicit MaxPool1d(std::int64_t kernel, const Pool1dOptions& options = {});
};
struct MaxPool2d : Lambda { explicit MaxPool2d(Size2d kernel, const Pool2dOptions& options = {}); };
struct AvgPool1d : Lambda {
  explicit AvgPool1d(std::int64_t kernel, const AvgPool1dOptions& options = {});
};
struct AvgPool2d : Lambda {
  explicit AvgPool2d(Size2d kernel, const AvgPool2dOptions& options = {});
};
struct AdaptiveAvgPool1d : Lambda { explicit AdaptiveAvgPool1d(std::int64_t out); };
struct AdaptiveAvgPool2d : Lambda { explicit AdaptiveAvgPool2d(Size2d out); };
struct AdaptiveMaxPool1d : Lambda { explicit AdaptiveMaxPool1d(std::int64_t out); };
struct AdaptiveMaxPool2d : Lambda { explicit AdaptiveMaxPool2d(Size2d out); };
struct MaxPool3d : Lambda { explicit MaxPool3d(Size3d kernel, const Pool3dOptions& options = {}); };
struct AvgPool3d : Lambda {
  explicit AvgPool3d(Size3d kernel, const AvgPool3dOptions& options = {});
};
struct AdaptiveAvgPool3d : Lambda { explicit AdaptiveAvgPool3d(Size3d out); };
struct AdaptiveMaxPool3d : Lambda { explicit AdaptiveMaxPool3d(Size3d out); };
struct Upsample : Lambda { explicit Upsample(const InterpolateOptions& options); };
// clang-format on

struct NormOptions {
  double eps = 1e-5;
  bool affine = true;     ///< Whether there are a weight and a bias.
  double momentum = 0.1;  ///< Of a batch norm.
};

/// The base class of the normalisation layers.
class Norm : public Layer {
 public:
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;

 protected:
  Norm(const Shape& shape, const NormOptions& settings, Caller at = Caller());

  const NormOptions options;
};

/// For [batch, channels, ...], with any number of further axes.
class BatchNorm : public Norm {
 public:
  explicit BatchNorm(std::int64_t channels, const NormOptions& settings = {}, Caller at = Caller());

  Tensor running_mean;
  Tensor running_var;
  Tensor num_batches_tracked;

 protected:
  Tensor forward(const Tensor& x) override;
};

using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;
using BatchNorm3d = BatchNorm;

class LayerNorm : public Norm {
 public:
  explicit LayerNorm(const Shape& shape, const NormOptions& settings = {}, Caller at = Caller());

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  Shape shape_;
};

class GroupNorm : public Norm {
 public:
  GroupNorm(std::int64_t groups, std::int64_t channels, const NormOptions& settings = {},
            Caller at = Caller());

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  std::int64_t groups_;
};

/// For [batch, channels, ...], with any number of further axes. As in PyTorch, it has no weight
/// and no bias unless the options ask for them.
class InstanceNorm : public GroupNorm {
 public:
  explicit InstanceNorm(std::int64_t channels, const NormOptions& settings = {.affine = false},
                        Caller at = Caller())
      : GroupNorm(channels, channels, settings, at) {}
};

class RMSNorm : public Layer {
 public:
  explicit RMSNorm(const Shape& shape, std::optional<double> eps = {}, Caller at = Caller());

  Tensor weight;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  std::optional<double> eps_;
};

struct RecurrentOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;  ///< Whether sequences are [batch, time, ...]. States never are.
  double dropout = 0;        ///< Between layers.
  bool bidirectional = false;
};

/// The base class of RNN, GRU and LSTM. Called with one tensor, they give the output alone.
class Recurrent : public Layer {
 public:
  /// Each part of a state is [layers * directions, batch, hidden].
  Recurrence run(const Tensor& x, const RecurrentState& start = {}, Caller at = Caller());

 protected:
  Recurrent(std::int64_t gates, std::int64_t in, std::int64_t hidden,
            const RecurrentOptions& options, Caller at = Caller());
  Tensor forward(const Tensor& x) override;

 private:
  /// One layer in one direction.
  virtual Recurrence pass(const Tensor& x, const RecurrentWeights& weights,
                          const RecurrentState& start, Direction direction) const = 0;

  RecurrentOptions options_;
  std::vector<RecurrentWeights> weights_;  ///< By layer, then by direction.
};

class RNN : public Recurrent {
 public:
  RNN(std::int64_t in, std::int64_t hidden, const RecurrentOptions& options = {},
      Nonlinearity nonlinearity = Nonlinearity::tanh, Caller at = Caller());

 private:
  Recurrence pass(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start,
                  Direction direction) const override;

  Nonlinearity nonlinearity_;
};

class GRU : public Recurrent {
 public:
  GRU(std::int64_t in, std::int64_t hidden, const RecurrentOptions& options = {},
      Caller at = Caller());

 private:
  Recurrence pass(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start,
                  Direction direction) const override;
};

class LSTM : public Recurrent {
 public:
  LSTM(std::int64_t in, std::int64_t hidden, const RecurrentOptions& options = {},
       Caller at = Caller());

 private:
  Recurrence pass(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start,
                  Direction direction) const override;
};

/// As in PyTorch's modules, and unlike in scaled_dot_product_attention, a bool mask is true where
/// attention is barred. A floating mask is added to the scores.
struct AttentionMasks {
  std::optional<Tensor> attn_mask;         ///< [queries, keys] or [batch * heads, queries, keys]
  std::optional<Tensor> key_padding_mask;  ///< [batch, keys]
};

struct MultiheadOptions {
  double dropout = 0;
  bool bias = true;
  bool batch_first = false;  ///< Whether sequences are [batch, time, width].
  bool causal = false;       ///< Query i attends to the keys up to i.
};

/// Multi-head attention. Called with one tensor, it computes self-attention.
class MultiheadAttention : public Layer {
 public:
  MultiheadAttention(std::int64_t width, std::int64_t heads, const MultiheadOptions& options = {},
                     Caller at = Caller());

  Tensor run(const Tensor& query, const Tensor& key, const Tensor& value,
             const AttentionMasks& masks = {}, Caller at = Caller());

  Tensor in_proj_weight;
  std::optional<Tensor> in_proj_bias;
  Linear& out_proj;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  std::int64_t heads_;
  MultiheadOptions options_;
};

struct TransformerOptions {
  enum class Activation : std::uint8_t { relu, gelu };

  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool causal = false;
};

class TransformerEncoderLayer : public Layer {
 public:
  TransformerEncoderLayer(std::int64_t width, std::int64_t heads,
                          const TransformerOptions& options = {}, Caller at = Caller());

  Tensor run(const Tensor& x, const AttentionMasks& masks = {}, Caller at = Caller());

  MultiheadAttention& self_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  TransformerOptions options_;
};

/// Runs its modules, named "0", "1" and so on, one after another.
class Sequential : public Layer {
 public:
  Sequential(Caller at = Caller()) : Layer(at) {}

  /// Appends a new module, and returns this Sequential: `net.then<Linear>(4, 2).then<ReLU>()`.
  template <class M, class... Args>
  Sequential& then(Args&&... args) {
    return push_back(std::make_shared<M>(std::forward<Args>(args)...));
  }
  Sequential& push_back(std::shared_ptr<Module> module, Caller at = Caller());

  std::size_t size() const { return modules_.size(); }
  Module& operator[](std::size_t index) const;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  std::vector<Module*> modules_;
};

}  // namespace weft::nn
