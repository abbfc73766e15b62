// The layers that a job can name. To add a layer, add a row to `layer_types` and to docs/jobs.md.

#include "actors/job/config/layers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <weft/nn.hpp>

namespace weft::job {
namespace {

using ModulePtr = std::shared_ptr<nn::Module>;

// Far beyond any real layer. These limits turn a typo into an error before it exhausts memory.
constexpr std::int64_t max_weights = std::int64_t{1} << 30;
constexpr std::int64_t max_window = 1 << 16;
constexpr std::int64_t max_depth = 256;

constexpr std::string_view images = "[batch, channels, height, width]";
constexpr std::string_view signals = "[batch, channels, length]";
constexpr std::string_view sequences = "[batch, time, width]";

/// Adds a learned vector to each position of a sequence.
class Positions : public nn::Layer {
 public:
  Positions(std::int64_t time, std::int64_t width)
      : weight_(add_parameter("weight", randn({time, width}))) {}

 protected:
  Tensor forward(const Tensor& x) override { return x + weight_; }

 private:
  Tensor weight_;
};

/// Reads the keys of one layer's table, with defaults for those that are absent.
class Entry {
 public:
  explicit Entry(Setting table) : table_(std::move(table)) {}

  bool flag(std::string_view key, bool otherwise) const {
    const auto value = table_.find(key);
    return value ? value->boolean() : otherwise;
  }

  double number(std::string_view key, double otherwise,
                double least = std::numeric_limits<double>::lowest(),
                double most = std::numeric_limits<double>::max()) const {
    const auto value = table_.find(key);
    return value ? value->number(least, most) : otherwise;
  }

  /// A key without a default is required.
  std::int64_t count(std::string_view key, std::optional<std::int64_t> otherwise = {},
                     std::int64_t least = 1, std::int64_t most = max_weights) const {
    return otherwise && !table_.find(key) ? *otherwise : table_[key].integer(least, most);
  }

  /// One number, or [height, width].
  Size2d size(std::string_view key, std::optional<Size2d> otherwise = {},
              std::int64_t least = 1) const {
    if (otherwise && !table_.find(key)) return *otherwise;
    const Setting size = table_[key];
    if (!size.is_list()) return size.integer(least, max_window);
    const std::vector<Setting> both = size.list();
    if (both.size() != 2) size.fail("must be one integer, or two: [height, width]");
    return {both[0].integer(least, max_window), both[1].integer(least, max_window)};
  }

  /// For a key with two allowed values: whether it is set to `second`. The default is `first`.
  bool picks(std::string_view key, std::string_view first, std::string_view second) const {
    const auto value = table_.find(key);
    return value && value->choice({first, second}) == 1;
  }

  /// Reads a count, which must divide each of `wholes`.
  std::int64_t divisor(std::string_view key, std::initializer_list<std::int64_t> wholes,
                       std::optional<std::int64_t> otherwise = {}) const {
    const std::int64_t parts = count(key, otherwise);
    for (const std::int64_t whole : wholes) {
      if (whole % parts != 0)
        table_[key].fail(fmt::format("must divide {}, and is {}", whole, parts));
    }
    return parts;
  }

  /// Throws if the layer's number of weights, the product of `factors`, is over max_weights.
  void limit_weights(std::initializer_list<std::int64_t> factors) const {
    double weights = 1;
    for (const std::int64_t factor : factors) weights *= static_cast<double>(factor);
    if (weights <= max_weights) return;
    table_.fail(fmt::format("would have {:.0f} weights; the limit is {}", weights, max_weights));
  }

 private:
  Setting table_;
};

std::int64_t width_of(const Shape& input) {
  return input[input.rank() - 1];
}

ModulePtr make_linear(const Entry& entry, const Shape& input) {
  const std::int64_t out = entry.count("out");
  entry.limit_weights({out, width_of(input)});
  return std::make_shared<nn::Linear>(width_of(input), out, entry.flag("bias", true));
}

ModulePtr make_conv1d(const Entry& entry, const Shape& input) {
  const std::int64_t in = input[1];
  const std::int64_t kernel = entry.count("kernel");
  const std::int64_t out = entry.count("out");
  const Conv1dOptions options{entry.count("stride", 1), entry.count("padding", 0, 0),
                              entry.count("dilation", 1), entry.divisor("groups", {in, out}, 1)};
  entry.limit_weights({out, in / options.groups, kernel});
  return std::make_shared<nn::Conv1d>(in, out, kernel, options, entry.flag("bias", true));
}

ModulePtr make_conv2d(const Entry& entry, const Shape& input) {
  const std::int64_t in = input[1];
  const Size2d kernel = entry.size("kernel");
  const std::int64_t out = entry.count("out");
  const Conv2dOptions options{entry.size("stride", 1), entry.size("padding", 0, 0),
                              entry.size("dilation", 1), entry.divisor("groups", {in, out}, 1)};
  entry.limit_weights({out, in / options.groups, kernel.height, kernel.width});
  return std::make_shared<nn::Conv2d>(in, out, kernel, options, entry.flag("bias", true));
}

template <class Pool, class Options>
ModulePtr make_pool1d(const Entry& entry, const Shape& /*input*/) {
  const std::int64_t kernel = entry.count("kernel");
  return std::make_shared<Pool>(
      kernel, Options{entry.count("stride", kernel), entry.count("padding", 0, 0)});
}

template <class Pool, class Options>
ModulePtr make_pool2d(const Entry& entry, const Shape& /*input*/) {
  const Size2d kernel = entry.size("kernel");
  return std::make_shared<Pool>(kernel,
                                Options{entry.size("stride", kernel), entry.size("padding", 0, 0)});
}

template <class Pool>
ModulePtr make_adaptive1d(const Entry& entry, const Shape& /*input*/) {
  return std::make_shared<Pool>(entry.count("out", 1));
}

template <class Pool>
ModulePtr make_adaptive2d(const Entry& entry, const Shape& /*input*/) {
  return std::make_shared<Pool>(entry.size("out", 1));
}

nn::NormOptions read_norm(const Entry& entry, std::int64_t size) {
  entry.limit_weights({size});
  const nn::NormOptions usual;
  return {entry.number("eps", usual.eps, 0), entry.flag("affine", usual.affine),
          entry.number("momentum", usual.momentum, 0, 1)};
}

ModulePtr make_batch_norm(const Entry& entry, const Shape& input) {
  return std::make_shared<nn::BatchNorm>(input[1], read_norm(entry, input[1]));
}

ModulePtr make_layer_norm(const Entry& entry, const Shape& input) {
  return std::make_shared<nn::LayerNorm>(Shape{width_of(input)}, read_norm(entry, width_of(input)));
}

ModulePtr make_group_norm(const Entry& entry, const Shape& input) {
  const std::int64_t groups = entry.divisor("groups", {input[1]});
  return std::make_shared<nn::GroupNorm>(groups, input[1], read_norm(entry, input[1]));
}

ModulePtr make_embedding(const Entry& entry, const Shape& /*input*/) {
  const std::int64_t count = entry.count("count");
  const std::int64_t out = entry.count("out");
  entry.limit_weights({count, out});
  return std::make_shared<nn::Embedding>(count, out);
}

ModulePtr make_positions(const Entry& entry, const Shape& input) {
  entry.limit_weights({input[1], input[2]});
  return std::make_shared<Positions>(input[1], input[2]);
}

template <class Layer, std::int64_t gates>
ModulePtr make_recurrent(const Entry& entry, const Shape& input) {
  const std::int64_t in = width_of(input);
  const std::int64_t out = entry.count("out");
  const nn::RecurrentOptions options{.num_layers = entry.count("layers", 1, 1, max_depth),
                                     .bias = entry.flag("bias", true),
                                     .batch_first = true,
                                     .dropout = entry.number("dropout", 0, 0, 1),
                                     .bidirectional = entry.flag("bidirectional", false)};
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  const std::int64_t columns = in + out + (options.num_layers - 1) * (directions + 1) * out;
  entry.limit_weights({directions, gates, out, columns});
  if constexpr (std::same_as<Layer, nn::RNN>) {
    const bool relu = entry.picks("nonlinearity", "tanh", "relu");
    return std::make_shared<Layer>(in, out, options,
                                   relu ? Nonlinearity::relu : Nonlinearity::tanh);
  } else {
    return std::make_shared<Layer>(in, out, options);
  }
}

ModulePtr make_attention(const Entry& entry, const Shape& input) {
  const std::int64_t width = width_of(input);
  entry.limit_weights({4, width, width});
  const nn::MultiheadOptions options{.dropout = entry.number("dropout", 0, 0, 1),
                                     .bias = entry.flag("bias", true),
                                     .batch_first = true,
                                     .causal = entry.flag("causal", false)};
  return std::make_shared<nn::MultiheadAttention>(width, entry.divisor("heads", {width}), options);
}

ModulePtr make_transformer(const Entry& entry, const Shape& input) {
  const std::int64_t width = width_of(input);
  nn::TransformerOptions options{.batch_first = true,
                                 .norm_first = entry.flag("norm_first", false),
                                 .causal = entry.flag("causal", false)};
  options.dim_feedforward = entry.count("feedforward", options.dim_feedforward);
  options.dropout = entry.number("dropout", options.dropout, 0, 1);
  if (entry.picks("activation", "relu", "gelu")) {
    options.activation = nn::TransformerOptions::Activation::gelu;
  }
  entry.limit_weights({width, 4 * width + 2 * options.dim_feedforward});
  return std::make_shared<nn::TransformerEncoderLayer>(width, entry.divisor("heads", {width}),
                                                       options);
}

ModulePtr make_dropout(const Entry& entry, const Shape& /*input*/) {
  return std::make_shared<nn::Dropout>(entry.number("p", 0.5, 0, 1));
}

ModulePtr make_leaky_relu(const Entry& entry, const Shape& /*input*/) {
  return std::make_shared<nn::LeakyReLU>(entry.number("negative_slope", 0.01));
}

ModulePtr make_elu(const Entry& entry, const Shape& /*input*/) {
  return std::make_shared<nn::ELU>(entry.number("alpha", 1));
}

ModulePtr make_gelu(const Entry& entry, const Shape& /*input*/) {
  const bool by_tanh = entry.picks("approximate", "none", "tanh");
  return std::make_shared<nn::GELU>(by_tanh ? Gelu::tanh : Gelu::exact);
}

template <class Layer, auto... arguments>
ModulePtr make_plain(const Entry& /*entry*/, const Shape& /*input*/) {
  return std::make_shared<Layer>(arguments...);
}

Tensor swap_last_axes(const Tensor& x) {
  return transpose(x, 1, 2);
}

Tensor last_step(const Tensor& x) {
  return select(x, 1, -1);
}

Tensor mean_step(const Tensor& x) {
  return mean(x, 1);
}

struct LayerType {
  std::string_view name;
  std::vector<std::string_view> keys;
  ModulePtr (*make)(const Entry& entry, const Shape& input);
  std::string_view takes;  ///< The axes of the layer's input. Empty if any rank is allowed.
};

const std::vector<LayerType>& layer_types() {
  using Keys = std::vector<std::string_view>;
  static const Keys conv{"out", "kernel", "stride", "padding", "dilation", "groups", "bias"};
  static const Keys pool{"kernel", "stride", "padding"};
  static const Keys gated{"out", "layers", "bidirectional", "dropout", "bias"};
  static const Keys plain_rnn{"out", "layers", "bidirectional", "dropout", "bias", "nonlinearity"};
  static const Keys block{"heads", "feedforward", "dropout", "activation", "norm_first", "causal"};
  static const std::vector<LayerType> types = {
      {"linear", {"out", "bias"}, make_linear},
      {"conv1d", conv, make_conv1d, signals},
      {"conv2d", conv, make_conv2d, images},
      {"max_pool1d", pool, make_pool1d<nn::MaxPool1d, Pool1dOptions>, signals},
      {"max_pool2d", pool, make_pool2d<nn::MaxPool2d, Pool2dOptions>, images},
      {"avg_pool1d", pool, make_pool1d<nn::AvgPool1d, AvgPool1dOptions>, signals},
      {"avg_pool2d", pool, make_pool2d<nn::AvgPool2d, AvgPool2dOptions>, images},
      {"adaptive_avg_pool1d", {"out"}, make_adaptive1d<nn::AdaptiveAvgPool1d>, signals},
      {"adaptive_avg_pool2d", {"out"}, make_adaptive2d<nn::AdaptiveAvgPool2d>, images},
      {"adaptive_max_pool1d", {"out"}, make_adaptive1d<nn::AdaptiveMaxPool1d>, signals},
      {"adaptive_max_pool2d", {"out"}, make_adaptive2d<nn::AdaptiveMaxPool2d>, images},
      {"batch_norm", {"eps", "affine", "momentum"}, make_batch_norm},
      {"layer_norm", {"eps", "affine"}, make_layer_norm},
      {"group_norm", {"groups", "eps", "affine"}, make_group_norm},
      {"embedding", {"count", "out"}, make_embedding},
      {"positions", {}, make_positions, sequences},
      {"rnn", plain_rnn, make_recurrent<nn::RNN, 1>, sequences},
      {"gru", gated, make_recurrent<nn::GRU, 3>, sequences},
      {"lstm", gated, make_recurrent<nn::LSTM, 4>, sequences},
      {"attention", {"heads", "dropout", "bias", "causal"}, make_attention, sequences},
      {"transformer", block, make_transformer, sequences},
      {"last_step", {}, make_plain<nn::Lambda, last_step>, sequences},
      {"mean_step", {}, make_plain<nn::Lambda, mean_step>, sequences},
      {"transpose", {}, make_plain<nn::Lambda, swap_last_axes>, sequences},
      {"flatten", {}, make_plain<nn::Flatten>},
      {"dropout", {"p"}, make_dropout},
      {"relu", {}, make_plain<nn::ReLU>},
      {"relu6", {}, make_plain<nn::ReLU6>},
      {"leaky_relu", {"negative_slope"}, make_leaky_relu},
      {"elu", {"alpha"}, make_elu},
      {"gelu", {"approximate"}, make_gelu},
      {"silu", {}, make_plain<nn::SiLU>},
      {"softplus", {}, make_plain<nn::Softplus>},
      {"tanh", {}, make_plain<nn::Tanh>},
      {"sigmoid", {}, make_plain<nn::Sigmoid>},
      {"hardtanh", {}, make_plain<nn::Hardtanh>},
      {"hardsigmoid", {}, make_plain<nn::Hardsigmoid>},
      {"hardswish", {}, make_plain<nn::Hardswish>},
      {"softmax", {}, make_plain<nn::Softmax, -1>},
      {"log_softmax", {}, make_plain<nn::LogSoftmax, -1>},
  };
  return types;
}

}  // namespace

ModulePtr read_layer(const Setting& entry, const Shape& input) {
  const Setting type_name = entry["type"];
  const LayerType& type = type_name.choose(layer_types());
  std::vector<std::string_view> keys = type.keys;
  keys.insert(keys.begin(), "type");
  const Entry own(entry.with_keys(keys));
  if (!type.takes.empty() &&
      std::cmp_not_equal(std::ranges::count(type.takes, ',') + 1, input.rank())) {
    entry.fail(fmt::format("({}) needs {}, but gets {}", type.name, type.takes, to_string(input)));
  }
  ModulePtr layer = type.make(own, input);
  const Caller at = entry.caller();
  layer->declared_at(at.file, at.line);
  return layer;
}

DType input_type(const Setting& layers) {
  const std::vector<Setting> entries = layers.list();
  const bool embeds = !entries.empty() && entries[0]["type"].text() == "embedding";
  return embeds ? DType::int64 : DType::float32;
}

}  // namespace weft::job
