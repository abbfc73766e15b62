#include "actors/node/policy/model_summary.hpp"

#include <fmt/format.h>

#include <map>
#include <string_view>
#include <utility>

#include "actors/node/policy/any_width.hpp"
#include "runtime/base/text.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::actors {
namespace {

constexpr std::size_t most_lines = 40;

/// The name of the layer that an op stands for. Empty if the op is not a layer.
std::string_view layer_name(Op op) {
  static const std::map<Op, std::string_view> names{
      {Op::linear, "linear (fully connected)"},
      {Op::conv2d, "convolution"},
      {Op::conv3d, "3-D convolution"},
      {Op::conv_transpose, "transposed convolution"},
      {Op::interpolate, "resizing"},
      {Op::attention, "attention"},
      {Op::rms_norm, "RMS norm"},
      {Op::normal, "random noise"},
      {Op::embedding, "embedding"},
      {Op::matmul, "matrix product"},
      {Op::max_pool2d, "max pooling"},
      {Op::batch_norm, "batch norm"},
      {Op::layer_norm, "layer norm"},
      {Op::group_norm, "group norm"},
      {Op::rnn, "recurrent (RNN)"},
      {Op::gru, "recurrent (GRU)"},
      {Op::lstm, "recurrent (LSTM)"},
      {Op::relu, "relu"},
      {Op::tanh, "tanh"},
      {Op::sigmoid, "sigmoid"},
      {Op::log_softmax, "softmax"},
      {Op::uniform, "random numbers, as for dropout"},
  };
  const auto found = names.find(op);
  return found == names.end() ? std::string_view() : found->second;
}

/// "32 values a row", or "6 x 28 x 28 values a row".
std::string size_of_row(const Shape& shape) {
  std::vector<std::string> lengths;
  for (const Dim& length : shape) {
    if (length == Dim(any_width)) return "as many values as the columns give";
    if (length.is_fixed() || length.has_named_length()) {
      lengths.push_back(to_string(detail::substitute(length, {{detail::batch_name, 1}})));
    }
  }
  if (lengths.empty() || lengths == std::vector<std::string>{"1"}) return "1 value a row";
  return fmt::format("{} values a row", fmt::join(lengths, " x "));
}

}  // namespace

std::vector<std::string> summarize_layers(const Plan& model) {
  const detail::Program& program = model.data().training;
  const std::vector<Port> inputs = model.inputs();
  std::vector<std::string> lines;
  for (const Port& input : inputs) {
    if (lines.size() == most_lines) break;
    // The name decides which of the dataset's tensors the model reads.
    const std::string name =
        inputs.size() == 1 ? "" : fmt::format(" \"{:.80}\"", detail::printable(input.name));
    lines.push_back(fmt::format("input{}: {}", name, size_of_row(input.shape)));
  }
  std::size_t others = 0;
  const auto count_others = [&] {
    if (const std::size_t count = std::exchange(others, 0); count > 0) {
      lines.push_back(fmt::format("{} other operation{}", count, count == 1 ? "" : "s"));
    }
  };
  for (const detail::Instruction& step : program.instructions) {
    const std::string_view name = layer_name(step.op);
    if (name.empty() || lines.size() >= most_lines) {
      ++others;
      continue;
    }
    count_others();
    lines.push_back(
        fmt::format("{}: {}", name, size_of_row(program.specs[step.outputs.at(0)].shape)));
  }
  count_others();
  return lines;
}

}  // namespace weft::actors
