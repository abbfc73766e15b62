#include "actors/job/config/loss.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <weft/functional.hpp>
#include <weft/losses.hpp>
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
  std::optional<Task> task;  ///< Set where the model's output decides the task.
};

/// What a built-in loss is for.
struct LossInput {
  Port output;
  bool has_ignored_labels = false;  ///< Whether the preparation gives some `ignored_label`.
  bool is_by_pixel = false;         ///< Whether the classes lie along the output's second axis.
  bool has_binary_labels = false;   ///< Whether the preparation gives labels of 0 and 1.
  std::vector<double> balanced;     ///< As in read_loss.
};

bool is_balanced(const Setting& key) {
  if (!key.is_text()) return false;
  key.choice({"balanced"});
  return true;
}

/// Reads "balanced", or a list with one weight for each of `wanted` classes or labels.
Tensor read_weights(const Setting& key, Dim wanted, const LossInput& input) {
  std::vector<double> weights = input.balanced;
  if (!is_balanced(key)) {
    weights.clear();
    for (const Setting& weight : key.list()) weights.push_back(weight.number(0));
  } else if (weights.empty()) {
    weights.assign(static_cast<std::size_t>(std::int64_t{wanted}), 1);
  }
  if (Dim(weights.size()) != wanted) {
    key.fail(fmt::format("must have {} numbers, one for each of the model's outputs, not {}",
                         to_string(wanted), weights.size()));
  }
  return tensor(weights).to(input.output.dtype);
}

std::optional<Tensor> read_class_weights(const Setting& train, Dim classes,
                                         const LossInput& input) {
  const auto key = train.find("class_weights");
  return key ? std::optional(read_weights(*key, classes, input)) : std::nullopt;
}

std::optional<Tensor> read_pos_weight(const Setting& train, const LossInput& input) {
  const auto key = train.find("pos_weight");
  if (!key) return {};
  if (is_balanced(*key)) return read_weights(*key, weights_of_labels(input.output), input);
  if (!key->is_list()) return full({}, key->number(0), input.output.dtype);
  const Shape& shape = input.output.shape;
  return read_weights(*key, shape.rank() < 2 ? Dim(1) : shape[shape.rank() - 1], input);
}

std::optional<std::int64_t> read_ignore_index(const Setting& train, const LossInput& input) {
  const auto key = train.find("ignore_index");
  if (!key) return input.has_ignored_labels ? std::optional(ignored_label) : std::nullopt;
  const std::int64_t label = key->integer(std::numeric_limits<std::int64_t>::min());
  if (input.has_ignored_labels && label != ignored_label) {
    key->fail(fmt::format("must be {}, the label that [data] gives to what must not count",
                          ignored_label));
  }
  return label;
}

using ClassLoss =
    std::function<Tensor(const Tensor&, const Tensor&, const ClassLossOptions&, Caller)>;

/// Wraps a loss that takes a score for each class, and labels that number the classes.
LossFunction by_class(const Setting& train, const LossInput& input, const ClassLoss& function) {
  const Setting name = train["loss"];
  const Shape& shape = input.output.shape;
  const bool in_time = shape.rank() == 3;
  const std::size_t class_axis = in_time ? 2 : 1;
  if ((shape.rank() != 2 && !in_time && !input.is_by_pixel) || !shape[class_axis].is_fixed()) {
    name.fail(fmt::format(
        "({}) needs [batch, classes] or [batch, time, classes], but the model gives {}{}",
        name.text(), to_string(shape), shape.rank() > 3 ? "; is a flatten layer missing?" : ""));
  }
  const std::int64_t classes = shape[class_axis];
  const ClassLossOptions options{read_class_weights(train, classes, input),
                                 read_ignore_index(train, input)};
  const auto loss = [=, at = name.caller()](const Tensor& scores, const Tensor& labels) {
    if (!in_time) return function(scores, labels, options, at);
    const Tensor rows = reshape(scores, {labels.numel(), classes}, at);
    return function(rows, flatten(labels, 0, at), options, at);
  };
  const Port labels{"labels", in_time ? Shape{batch, shape[1]} : data::mask_shape(shape),
                    DType::int64};
  return {loss, labels, classes, options.ignore_index,
          input.is_by_pixel ? Task::segmentation : Task::classes};
}

template <Tensor (*function)(const Tensor&, const Tensor&, const ClassLossOptions&, Caller)>
LossFunction read_class_loss(const Setting& train, const LossInput& input) {
  return by_class(train, input, function);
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
  return by_element<const std::optional<Tensor>&>(train, output, binary_cross_entropy_with_logits,
                                                  read_pos_weight(train, input));
}

FocalOptions read_focal_options(const Setting& train) {
  FocalOptions options;
  if (const auto gamma = train.find("focal_gamma")) options.gamma = gamma->number(0, 100);
  if (const auto alpha = train.find("focal_alpha")) options.alpha = alpha->number(0, 1);
  return options;
}

LossFunction read_sigmoid_focal(const Setting& train, const LossInput& input) {
  if (const auto key = train.find("class_weights")) {
    key->fail("needs a score for each class; with one logit for each label, give pos_weight");
  }
  FocalOptions options = read_focal_options(train);
  options.weight = read_pos_weight(train, input);
  options.ignore_index = read_ignore_index(train, input);
  LossFunction loss =
      by_element<const FocalOptions&>(train, input.output, sigmoid_focal_loss, options);
  loss.ignored_label = options.ignore_index;
  loss.task = Task::binary;
  if (input.is_by_pixel && input.output.shape[1] == Dim(1)) {
    loss.classes = 2;
    loss.task = Task::segmentation;
  }
  return loss;
}

LossFunction read_focal(const Setting& train, const LossInput& input) {
  const Shape& shape = input.output.shape;
  if (input.has_binary_labels || shape.rank() < 2 || shape[shape.rank() == 3 ? 2 : 1] == Dim(1)) {
    return read_sigmoid_focal(train, input);
  }
  if (const auto key = train.find("pos_weight")) {
    key->fail("needs one logit for each label; with a score for each class, give class_weights");
  }
  return by_class(
      train, input,
      [focal = read_focal_options(train)](const Tensor& scores, const Tensor& labels,
                                          const ClassLossOptions& of_classes, Caller at) {
        return focal_loss(scores, labels,
                          {focal.gamma, focal.alpha, of_classes.weight, of_classes.ignore_index},
                          at);
      });
}

LossFunction read_dice(const Setting& train, const LossInput& input) {
  const Setting name = train["loss"];
  const Shape& shape = input.output.shape;
  if (shape.rank() < 4 || !shape[1].is_fixed()) {
    name.fail(fmt::format(
        "({}) needs [batch, classes, height, width], or a volume, but the model gives {}",
        name.text(), to_string(shape)));
  }
  DiceOptions options{.ignore_index = read_ignore_index(train, input)};
  if (const auto key = train.find("dice_background")) options.include_background = key->boolean();
  const std::int64_t scores = shape[1];
  return {[=, at = name.caller()](const Tensor& logits, const Tensor& labels) {
            return dice_loss(logits, labels, options, at);
          },
          scores == 1 ? Port{"labels", shape, input.output.dtype}
                      : Port{"labels", data::mask_shape(shape), DType::int64},
          std::max<std::int64_t>(scores, 2), options.ignore_index};
}

LossFunction read_dice_cross_entropy(const Setting& train, const LossInput& input) {
  LossFunction loss = read_dice(train, input);
  LossInput by_pixel = input;
  by_pixel.is_by_pixel = true;
  const bool has_one_logit = input.output.shape[1] == Dim(1);
  if (const auto key = train.find("class_weights"); key && has_one_logit) {
    key->fail("needs a score for each class, and the model gives one logit");
  }
  // With a gamma of 0, this focal loss is the binary cross-entropy, and can leave out pixels.
  const LossFunction cross = has_one_logit ? by_element<const FocalOptions&>(
                                                 train, input.output, sigmoid_focal_loss,
                                                 {.gamma = 0, .ignore_index = loss.ignored_label})
                                           : read_class_loss<cross_entropy>(train, by_pixel);
  loss.function = [dice = loss.function, other = cross.function, at = train["loss"].caller()](
                      const Tensor& logits, const Tensor& labels) {
    const Operand first(dice(logits, labels), at);
    return first + other(logits, labels);
  };
  return loss;
}

LossFunction read_cox(const Setting& train, const LossInput& input) {
  const Setting name = train["loss"];
  const Port& output = input.output;
  if (output.shape.numel() != batch) {
    name.fail(fmt::format("(cox) needs one log-risk a row, but the model gives {}",
                          to_string(output.shape)));
  }
  const auto key = train.find("cox_ties");
  const auto ties = key ? static_cast<CoxTies>(key->choice({"efron", "breslow"})) : CoxTies::efron;
  return {[=, at = name.caller()](const Tensor& risks, const Tensor& labels) {
            const Tensor times = select(labels, 1, 0, at);
            const Tensor events = select(labels, 1, 1, at);
            return cox_loss(flatten(risks, 0, at), times, events, ties, at);
          },
          {"labels", {batch, 2}, output.dtype}};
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
      {"focal",
       Task::classes,
       read_focal,
       {"focal_gamma", "focal_alpha", "class_weights", "pos_weight", "ignore_index"}},
      {"sigmoid_focal",
       Task::binary,
       read_sigmoid_focal,
       {"focal_gamma", "focal_alpha", "pos_weight", "ignore_index"}},
      {"dice", Task::segmentation, read_dice, {"dice_background", "ignore_index"}},
      {"dice_cross_entropy",
       Task::segmentation,
       read_dice_cross_entropy,
       {"dice_background", "class_weights", "ignore_index"}},
      {"cox", Task::survival, read_cox, {"cox_ties"}},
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

std::vector<std::string_view> with_loss_options(std::vector<std::string_view> keys) {
  for (const LossType& type : loss_types()) {
    for (const std::string_view key : type.keys) {
      if (std::ranges::count(keys, key) == 0) keys.push_back(key);
    }
  }
  return keys;
}

bool takes_one_logit(const Setting& loss, bool has_one_output) {
  if (loss.is_table()) return has_one_output;
  const LossType& type = loss.choose(loss_types());
  const bool takes_either = type.task == Task::segmentation || type.read == read_focal;
  return takes_either ? has_one_output : type.task == Task::binary;
}

std::optional<Setting> find_balanced(const Setting& train) {
  for (const char* name : {"class_weights", "pos_weight"}) {
    if (auto key = train.find(name); key && is_balanced(*key)) return key;
  }
  return {};
}

std::int64_t weights_of_labels(const Port& output) {
  const Shape& shape = output.shape;
  if (shape.rank() < 2 || shape.rank() > 3 || !shape[shape.rank() - 1].is_fixed()) return 1;
  return shape[shape.rank() - 1];
}

Loss read_loss(const Setting& train, const Plan& model, const std::optional<Recipe>& recipe,
               bool may_segment, const std::vector<double>& balanced) {
  const Setting key = train["loss"];
  if (key.is_table()) {
    refuse_other_options(train, "a loss from a file", {});
    return {.plan = read_loss_file(key, model), .task = read_loss_file_task(key)};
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
  const LossInput input{
      output, recipe && (recipe->predicts_next_token() || recipe->images.unlabelled),
      may_segment && output.shape.rank() > 3, recipe && recipe->task == Task::binary, balanced};
  const LossFunction loss = type.read(train, input);
  Plan plan = in_context(key.label() + " does not fit the model",
                         [&] { return trace(loss.function, output, loss.labels, key.caller()); });
  return {std::move(plan), true, loss.classes, loss.ignored_label, loss.task.value_or(type.task)};
}

}  // namespace weft::job
