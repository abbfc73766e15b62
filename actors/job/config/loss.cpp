#include "actors/job/config/loss.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <weft/functional.hpp>
#include "actors/job/common/errors.hpp"
#include "actors/job/config/loss_file.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::job {
namespace {

/// A built-in loss, before it is traced.
struct LossFunction {
  std::function<Tensor(const Tensor& output, const Tensor& labels)> function;
  Port labels;
  std::optional<std::int64_t> classes;
  std::optional<std::int64_t> ignored_label;
};

/// What a built-in loss is for.
struct LossInput {
  Port output;
  bool has_ignored_labels = false;  ///< Whether the preparation gives some `ignored_label`.
  bool is_by_pixel = false;         ///< Whether the classes lie along the output's second axis.
};

/// Reads a list with one weight for each class or label that the output has.
Tensor read_weights(const Setting& list, const LossInput& input) {
  const Port& output = input.output;
  std::vector<double> weights;
  for (const Setting& weight : list.list()) weights.push_back(weight.number(0));
  const std::size_t rank = output.shape.rank();
  const Dim wanted = rank < 2 ? Dim(1) : output.shape[input.is_by_pixel ? 1 : rank - 1];
  if (Dim(weights.size()) != wanted) {
    list.fail(fmt::format("must have {} numbers, one for each of the model's outputs, not {}",
                          to_string(wanted), weights.size()));
  }
  return tensor(weights).to(output.dtype);
}

using ClassLoss = Tensor (*)(const Tensor&, const Tensor&, const ClassLossOptions&, Caller);

template <ClassLoss function>
LossFunction read_class_loss(const Setting& train, const LossInput& input) {
  const Port& output = input.output;
  const Setting name = train["loss"];
  const Shape& shape = output.shape;
  const bool in_time = shape.rank() == 3;
  const std::size_t class_axis = in_time ? 2 : 1;
  if ((shape.rank() != 2 && !in_time && !input.is_by_pixel) || !shape[class_axis].is_fixed()) {
    name.fail(fmt::format(
        "({}) needs [batch, classes] or [batch, time, classes], but the model gives {}{}",
        name.text(), to_string(shape), shape.rank() > 3 ? "; is a flatten layer missing?" : ""));
  }
  const std::int64_t classes = shape[class_axis];
  ClassLossOptions options;
  if (const auto list = train.find("class_weights")) options.weight = read_weights(*list, input);
  if (input.has_ignored_labels) options.ignore_index = ignored_label;
  if (const auto label = train.find("ignore_index")) {
    options.ignore_index = label->integer(std::numeric_limits<std::int64_t>::min());
    if (input.has_ignored_labels && options.ignore_index != ignored_label) {
      label->fail(fmt::format("must be {}, the label that [data] gives to what must not count",
                              ignored_label));
    }
  }
  const auto loss = [=, at = name.caller()](const Tensor& scores, const Tensor& labels) {
    if (!in_time) return function(scores, labels, options, at);
    const Tensor rows = reshape(scores, {labels.numel(), classes}, at);
    return function(rows, flatten(labels, 0, at), options, at);
  };
  const Port labels{"labels", in_time ? Shape{batch, shape[1]} : data::mask_shape(shape),
                    DType::int64};
  return {loss, labels, classes, options.ignore_index};
}

template <class... Options>
using ElementLoss = Tensor (*)(const Tensor&, const Tensor&, Options..., Caller);

/// Wraps an element-wise loss, whose labels have the shape and type of the output.
template <class... Options>
LossFunction by_element(const Setting& train, const Port& output,
                        std::type_identity_t<ElementLoss<Options...>> function,
                        const std::remove_cvref_t<Options>&... options) {
  const Caller at = train["loss"].caller();
  return {[=](const Tensor& a, const Tensor& b) { return function(a, b, options..., at); },
          {"labels", output.shape, output.dtype}};
}

template <ElementLoss<> function>
LossFunction read_plain(const Setting& train, const LossInput& input) {
  return by_element<>(train, input.output, function);
}

LossFunction read_binary(const Setting& train, const LossInput& input) {
  const Port& output = input.output;
  if (input.has_ignored_labels) {
    train["loss"].fail("(bce_with_logits) cannot leave out what must not count; use cross_entropy");
  }
  std::optional<Tensor> weight;
  if (const auto key = train.find("pos_weight")) {
    weight = key->is_list() ? read_weights(*key, {output}) : full({}, key->number(0), output.dtype);
  }
  return by_element<const std::optional<Tensor>&>(train, output, binary_cross_entropy_with_logits,
                                                  weight);
}

LossFunction read_huber(const Setting& train, const LossInput& input) {
  const auto delta = train.find("huber_delta");
  return by_element<double>(train, input.output, huber_loss,
                            delta ? delta->positive_number() : 1.0);
}

struct LossType {
  std::string_view name;
  Task task;
  LossFunction (*read)(const Setting& train, const LossInput& input);
  std::vector<std::string_view> keys;
};

const std::vector<LossType>& loss_types() {
  static const std::vector<LossType> types{
      {"cross_entropy",
       Task::classes,
       read_class_loss<cross_entropy>,
       {"class_weights", "ignore_index"}},
      {"nll", Task::classes, read_class_loss<nll_loss>, {"class_weights", "ignore_index"}},
      {"bce_with_logits", Task::binary, read_binary, {"pos_weight"}},
      {"mse", Task::regression, read_plain<mse_loss>},
      {"l1", Task::regression, read_plain<l1_loss>},
      {"huber", Task::regression, read_huber, {"huber_delta"}},
  };
  return types;
}

/// The loss's input port for a model output. A plan infers its free lengths from its inputs'
/// shapes, and cannot solve an expression such as floor(width / 2) for them. So each free axis of
/// the output gets a name of its own.
Port as_loss_input(const Port& output) {
  Port input{"output", output.shape, output.dtype};
  for (std::size_t axis = 0; axis < input.shape.rank(); ++axis) {
    if (input.shape[axis].has_named_length())
      input.shape[axis] = free_length(fmt::format("axis{}", axis));
  }
  return input;
}

/// Throws if [train] sets an option that belongs to a different loss. `name` and `keys` are the
/// chosen loss's name and options.
void refuse_other_options(const Setting& train, std::string_view name,
                          const std::vector<std::string_view>& keys) {
  for (const LossType& other : loss_types()) {
    for (const std::string_view key : other.keys) {
      const auto given = train.find(key);
      if (given && std::ranges::count(keys, key) == 0) {
        given->fail(fmt::format("goes with the loss {}, and not with {}", other.name, name));
      }
    }
  }
}

}  // namespace

Task read_task(const Setting& train) {
  const Setting key = train["loss"];
  if (key.is_table()) return read_loss_file_task(key);
  if (const std::string name = key.text(); name.ends_with(".onnx") || name.ends_with(".plan")) {
    key.fail(fmt::format("names a file; write loss = {{ file = {} }}", to_toml(name)));
  }
  return key.choose(loss_types()).task;
}

Loss read_loss(const Setting& train, const Plan& model, const std::optional<Recipe>& recipe,
               bool may_segment) {
  const Setting key = train["loss"];
  if (key.is_table()) {
    refuse_other_options(train, "a loss from a file", {});
    return {read_loss_file(key, model)};
  }

  const LossType& type = key.choose(loss_types());
  refuse_other_options(train, type.name, type.keys);
  const std::vector<Port> outputs = model.outputs();
  if (outputs.size() != 1) {
    key.fail(
        fmt::format(R"(({}) takes one output, and the model has {}; give a loss of your own, as )"
                    R"(loss = {{ file = "loss.onnx" }})",
                    type.name, outputs.size()));
  }
  const Port output = as_loss_input(outputs[0]);
  const LossInput input{output,
                        recipe && (recipe->predicts_next_token() || recipe->images.unlabelled),
                        may_segment && output.shape.rank() > 3};
  const LossFunction loss = type.read(train, input);
  Plan plan = in_context(key.label() + " does not fit the model",
                         [&] { return trace(loss.function, output, loss.labels, key.caller()); });
  return {std::move(plan), true, loss.classes, loss.ignored_label,
          input.is_by_pixel && loss.classes};
}

}  // namespace weft::job
