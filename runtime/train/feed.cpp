#include "runtime/train/feed.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <weft/ops.hpp>

#include "runtime/base/text.hpp"
#include "runtime/data/tensor_names.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::detail {
namespace {

/// The shape of one row, with or without its axes of length 1.
Shape row_of(const Shape& shape, bool with_ones) {
  Shape row;
  for (std::size_t axis = 1; axis < shape.rank(); ++axis) {
    if (with_ones || shape[axis] != Dim(1)) row.push_back(shape[axis]);
  }
  return row;
}

/// The shape to which stored rows are reshaped for a port without named lengths, or nothing if they
/// do not fit the port.
std::optional<Shape> fit_fixed(const Shape& stored, Shape port) {
  const Shape have = row_of(stored, false);
  const Shape want = row_of(port, false);
  const bool flat = (have.rank() <= 1 || want.rank() <= 1) && have.numel() == want.numel();
  if (have != want && !flat) return {};
  port[0] = stored[0];
  return port;
}

/// Like fit_fixed, for a port with named lengths. A stored axis of length 1 may be a named length,
/// so the rows must have all of the port's axes, or all except those whose fixed length is 1.
std::optional<Shape> fit_free(const Shape& stored, Shape port) {
  const bool lacks_ones = stored.rank() != port.rank();
  if (lacks_ones && stored.rank() != row_of(port, false).rank() + 1) return {};
  std::size_t next = 0;
  for (std::size_t axis = 0; axis < port.rank(); ++axis) {
    if (lacks_ones && port[axis] == Dim(1)) continue;
    if (port[axis].is_fixed() && port[axis] != stored[next]) return {};
    port[axis] = stored[next++];
  }
  return port;
}

Spec fed_spec(const Spec& stored, const Port& port, const std::string& title) {
  const auto fit = port.shape.has_named_length() ? fit_free : fit_fixed;
  const std::optional<Shape> shape = fit(stored.shape, port.shape);
  if (!shape) {
    throw Error(fmt::format("each row of the {} has the shape {}, where {} is needed", title,
                            to_string(row_of(stored.shape, true)),
                            to_string(row_of(port.shape, true))));
  }
  const bool widens = is_floating(port.dtype) || stored.dtype == port.dtype ||
                      stored.dtype == DType::boolean ||
                      (stored.dtype == DType::uint8 && port.dtype == DType::int64);
  if (!widens) {
    throw Error(fmt::format("the {} are {}, where {} is needed", title, to_string(stored.dtype),
                            to_string(port.dtype)));
  }
  return {port.dtype, *shape};
}

bool has_row_axis(const Shape& shape) {
  return shape.rank() > 0 && shape[0] == batch &&
         std::ranges::count(shape, 0, &Dim::degree) + 1 ==
             static_cast<std::ptrdiff_t>(shape.rank());
}

std::string_view kind_of_tensor(bool is_label) {
  return is_label ? "labels" : "features";
}

/// Whether a model's output can be a loss's input at some values of their free lengths.
bool can_take(const Spec& input, const Spec& output) {
  const auto can_be_equal = [](const Dim& taken, const Dim& given) {
    return taken == given || (taken.degree() == given.degree() &&
                              (taken.has_named_length() || given.has_named_length()));
  };
  return input.dtype == output.dtype && std::ranges::equal(input.shape, output.shape, can_be_equal);
}

}  // namespace

void check_loss_fits(const PlanData& model, const PlanData& loss) {
  if (model.input_names.empty()) throw Error("the model must have an input");
  if (loss.input_names.size() < model.output_count() || loss.output_count() != 1) {
    throw Error(fmt::format(
        "the loss must take the model's {} and then the labels, and give one output",
        model.output_count() == 1 ? "output" : fmt::format("{} outputs", model.output_count())));
  }
  for (std::size_t i = 0; i < model.output_count(); ++i) {
    if (can_take(loss.input(i), model.output(i))) continue;
    throw Error(fmt::format("the model gives {}, and the loss takes {} as \"{}\"",
                            to_string(model.output(i)), to_string(loss.input(i)),
                            printable(loss.input_names[i])));
  }
  if (loss.output(0).shape.numel() != Dim(1) || !is_floating(loss.output(0).dtype)) {
    throw Error(
        fmt::format("the loss must be one floating number, not {}", to_string(loss.output(0))));
  }
  for (const auto& weight : loss.weights) {
    const auto own =
        std::ranges::lower_bound(model.weights, weight.name, {}, &PlanData::Weight::name);
    if (weight.role == Leaf::Role::buffer || own == model.weights.end() ||
        own->name != weight.name || own->value.spec != weight.value.spec) {
      throw Error(fmt::format("the loss uses \"{}\", which is not a parameter of the model",
                              printable(weight.name)));
    }
  }
}

Feed::Feed(Plan model, std::optional<Plan> loss, const Dataset& rows)
    : model_(std::move(model)), loss_(std::move(loss)) {
  if (loss_) check_loss_fits(model_.data(), loss_->data());
  match(model_.inputs(), false, rows);
  if (loss_) {
    const std::vector<Port> inputs = loss_->inputs();
    match(std::span(inputs).subspan(model_.data().output_count()), true, rows);
  }
  checked_ = lengths_for(fed_specs(select(rows)));
}

// A loss that takes its labels first would otherwise get them and the model's output exchanged.
void Feed::check_not_an_output(const std::string& labels) const {
  const auto outputs =
      std::span(loss_.value().data().input_names).first(model_.data().output_count());
  if (std::ranges::count(outputs, labels) == 0) return;
  throw Error(
      fmt::format("the loss takes the model's output as \"{}\", which is the name of the "
                  "labels; its inputs must be the outputs first, and then the labels",
                  printable(labels)));
}

void Feed::match(std::span<const Port> ports, bool are_labels, const Dataset& rows) {
  const NamedTensors features = rows.named_features();
  const NamedTensors own = are_labels ? rows.named_labels() : features;
  const auto by_name = [&](const Port& port) -> std::optional<Source> {
    if (own.contains(port.name)) return Source{are_labels, port.name};
    // "features" is the default name of unnamed features. So if the dataset has labels, a loss
    // input of that name does not select the features.
    const bool names_feature =
        features.contains(port.name) && (port.name != "features" || own.empty());
    return names_feature ? std::optional(Source{false, port.name}) : std::nullopt;
  };
  const bool pairs_last_two =
      own.size() == 1 && std::ranges::count(ports, own.begin()->first, &Port::name) == 0 &&
      std::ranges::count_if(ports, [&](const Port& port) { return !by_name(port); }) == 1;

  const std::string_view kind = kind_of_tensor(are_labels);
  if (are_labels && pairs_last_two) check_not_an_output(own.begin()->first);
  for (const Port& port : ports) {
    std::optional<Source> source = by_name(port);
    if (!source && pairs_last_two) source = {are_labels, own.begin()->first};
    if (!source) {
      throw Error(fmt::format(
          "the {} takes \"{}\", and the dataset has {}", are_labels ? "loss" : "model",
          printable(port.name),
          own.empty() ? "no labels" : fmt::format("only the {} {}", kind, data::list_names(own))));
    }
    if (!has_row_axis(port.shape)) {
      throw Error(
          fmt::format("the {} go into {}, whose first axis, and no other, must be weft::batch",
                      data::tensor_title(kind_of_tensor(source->is_label), source->name),
                      to_string(Spec{port.dtype, port.shape})));
    }
    ports_.push_back(port);
    sources_.push_back(*source);
  }
}

std::vector<Tensor> Feed::select(const Dataset& rows) const {
  const NamedTensors features = rows.named_features();
  const NamedTensors labels = rows.named_labels();
  std::vector<Tensor> selected;
  selected.reserve(sources_.size());
  for (const auto& [is_label, name] : sources_) {
    selected.push_back((is_label ? labels : features).at(name));
  }
  return selected;
}

std::vector<Spec> Feed::fed_specs(std::span<const Tensor> selected) const {
  std::vector<Spec> specs;
  specs.reserve(ports_.size());
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    const auto& [is_label, name] = sources_[i];
    specs.push_back(fed_spec(spec_of(selected[i]), ports_[i],
                             data::tensor_title(kind_of_tensor(is_label), name)));
  }
  return specs;
}

Feed::BatchLengths Feed::lengths_for(std::span<const Spec> fed) const {
  const PlanData& model = model_.data();
  BatchLengths lengths{lengths_of(model, fed.first(model.input_names.size()))};
  if (!loss_) return lengths;

  std::vector<Spec> inputs;
  inputs.reserve(loss_->data().input_names.size());
  for (std::size_t i = 0; i < model.output_count(); ++i) {
    inputs.push_back({model.output(i).dtype, substitute(model.output(i).shape, lengths.model)});
  }
  inputs.insert(inputs.end(), fed.begin() + std::ssize(model.input_names), fed.end());
  try {
    lengths.loss = lengths_of(loss_->data(), inputs);
  } catch (const Error& error) {
    throw Error(fmt::format("in the loss, {}", error.what()));
  }
  return lengths;
}

Feed::Batch Feed::convert(std::span<const Tensor> selected) const {
  const std::vector<Spec> specs = fed_specs(selected);
  Batch converted{.lengths = lengths_for(specs)};
  for (std::size_t i = 0; i < specs.size(); ++i) {
    (i < model_.data().input_names.size() ? converted.inputs : converted.labels)
        .push_back(reshape(selected[i].to(specs[i].dtype), specs[i].shape));
  }
  return converted;
}

// A model may refuse either value for reasons of its own, such as a mask that hides all.
void Feed::try_lengths() const {
  const PlanData& model = model_.data();
  if (!model.has_named_lengths()) return;
  const Untracked untracked;
  // A site gets the values of the trained weights only with each round.
  const auto weight = [](const PlanData::Weight& entry) {
    const Array& value = entry.value;
    return value.memory ? wrap(value) : zeros(value.spec.shape, value.spec.dtype);
  };
  const Lengths one_row = lengths(1).model;
  std::string cause;
  for (const int value : {1, 0}) {
    try {
      std::vector<Tensor> inputs;
      for (const Port& port : model_.inputs()) {
        inputs.push_back(full(substitute(port.shape, one_row), value, port.dtype));
      }
      invoke(model, model.evaluation, inputs, weight, wrap, zeros({}, DType::int64));
      return;
    } catch (const Error& error) {
      cause = error.what();
    }
  }
  std::string values;
  for (const auto& [name, length] : one_row) {
    if (name != batch_name)
      values += fmt::format("{}{} = {}", values.empty() ? "" : " and ", name, to_string(length));
  }
  throw Error(fmt::format("the model fails on rows with {}: {}", values, cause));
}

Feed::BatchLengths Feed::lengths(std::int64_t batch_size) const {
  BatchLengths result = checked_;
  result.model[batch_name] = result.loss[batch_name] = batch_size;
  return result;
}

}  // namespace weft::detail
