// Imports an ONNX graph as a plan: each node is converted to calls of Weft's functions, which are
// traced.

#include "runtime/onnx/import.hpp"

#include <algorithm>
#include <ranges>
#include <weft/interceptor.hpp>
#include <weft/onnx.hpp>

#include "runtime/base/text.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/onnx/conversion.hpp"
#include "runtime/onnx/free_batch.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"

namespace weft::onnx {
namespace {

using Kind = Value::Kind;
using Role = Initializer::Role;

constexpr std::int64_t max_ops = 500'000;
constexpr std::int64_t max_folded = std::int64_t{1} << 28U;

/// The element-wise ops, by the ONNX name in their definitions.
const std::map<std::string_view, Op>& elementwise_ops() {
  static const auto all = [] {
    std::map<std::string_view, Op> ops;
    for (std::size_t number = 0; number < detail::op_count(); ++number) {
      const auto op = static_cast<Op>(number);
      if (const auto name = detail::definition(op).onnx_name; !name.empty()) ops.emplace(name, op);
    }
    return ops;
  }();
  return all;
}

Tensor elementwise_node(Conversion& s) {
  return detail::apply(elementwise_ops().at(s.node.op), s.all());
}

const Converters& converters() {
  static const Converters all = [] {
    Converters table = arithmetic_ops();
    table.merge(layout_ops());
    table.merge(layer_ops());
    table.merge(loss_ops());
    table.merge(window_ops());
    table.merge(indexing_ops());
    table.merge(resize_ops());
    // An op that has a converter of its own keeps it.
    for (const auto& [name, op] : elementwise_ops())
      table.emplace(name, Converter{elementwise_node});
    return table;
  }();
  return all;
}

/// Bounds the time and memory that a small file can ask for while it is read.
class Budget {
 private:
  std::vector<Tensor> charge(const Call& call) {
    require(ops_ <= max_ops, "the model comes to more than {} ops", max_ops);
    if (detail::context().recorder == nullptr) {
      std::vector<const detail::Spec*> inputs;
      for (const Tensor& input : call.inputs) {
        inputs.push_back(&detail::spec_of(input));
        elements_ += inputs.back()->count();
      }
      for (const auto& output : detail::infer(call.op, call.attributes, inputs)) {
        elements_ += output.count();
      }
      require(elements_ <= max_folded, "working out its constants takes more than {} numbers",
              max_folded);
    }
    std::vector<Tensor> outputs = dispatch(call);
    ops_ += std::ssize(outputs);
    return outputs;
  }

  std::int64_t ops_ = 0;
  std::int64_t elements_ = 0;
  Interceptor interceptor_{[this](const Call& call) { return charge(call); }};
};

std::vector<Value> convert(Conversion& step, const Converter& converter, Kind kind) {
  std::vector<Value> outputs{{converter.convert(step), kind}};
  outputs[0].sequence = step.sequence;
  for (const Tensor& output : step.more) outputs.push_back({output, kind});
  return outputs;
}

/// Evaluates the node at import (constant folding) if its inputs allow that, and otherwise records
/// it in the plan.
std::vector<Value> evaluate(Conversion& step) {
  const Converter& converter = converters().at(step.node.op);
  const auto has = [&](Kind kind) {
    return std::ranges::count(step.inputs, kind, &Value::kind) > 0;
  };
  const bool known = !converter.is_layer && !has(Kind::computed);
  if (reads_only_shape(step.node) || (known && has(Kind::lengths))) {
    if (auto outputs = resolve_lengths(step, converter); !outputs.empty()) return outputs;
  } else if (known) {
    const Eagerly eagerly;
    return convert(step, converter, Kind::constant);
  }
  return convert(step, converter, Kind::computed);
}

/// Stops the gradient at a value.
void stop_gradient(Value& value) {
  if (value.kind != Kind::computed) return;
  const auto detached = [](const Tensor& x) {
    return x.defined() && is_floating(x.dtype()) ? detach(x) : x;
  };
  value.tensor = detached(value.tensor);
  value.unexpanded = detached(value.unexpanded);
  if (value.sequence == nullptr) return;
  std::vector<Tensor> parts = *value.sequence;
  for (Tensor& part : parts) part = detached(part);
  value.sequence = std::make_shared<const std::vector<Tensor>>(std::move(parts));
}

class Importer {
 public:
  Importer(const Graph& graph, std::string file) : graph_(graph), file_(std::move(file)) {
    const Caller at(file_.c_str(), 0);
    for (const auto& [name, initializer] : graph.initializers) {
      const Tensor& value = initializer.value;
      const Role role = initializer.role;
      if (role == Role::constant) {
        start_[name] = {value, Kind::constant};
        continue;
      }
      const Tensor weight = role == Role::buffer   ? buffer(name, value)
                            : role == Role::frozen ? frozen_parameter(name, value, at)
                                                   : parameter(name, value, at);
      start_[name] = {weight};
      module_weights_.cells.emplace_back(weight.cell());
    }
  }

  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) {
    detail::Recorder& recorder = *detail::context().recorder;
    recorder.enter_module(module_weights_, Caller());  // So that the unused weights are kept too.
    values_ = start_;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      define(graph_.inputs[i].name, {.tensor = inputs[i], .row_length = 1});
    }
    const bool training = recorder.traces_training().value_or(false);
    for (const Node& node : graph_.nodes) run(node, training);

    const Node none;
    Conversion outputs(graph_, none, false);
    for (const Port& output : graph_.outputs) {
      require(find(output.name).sequence == nullptr, "a sequence as an output is not supported");
      outputs.inputs.push_back(find(output.name));
    }
    std::vector<Tensor> results = outputs.all();
    if (training && !graph_.buffer_updates.empty()) {
      // An output may be a buffer itself. A new handle keeps its value from before the update.
      for (Tensor& result : results) result = reshape(result, result.shape());
      update_buffers();
    }
    return results;
  }

 private:
  const Value& find(const std::string& name) const {
    const auto found = values_.find(name);
    require(found != values_.end(), "nothing defines \"{}\" before its use", name);
    return found->second;
  }

  void define(const std::string& name, const Value& value) {
    require(values_.emplace(name, value).second, "\"{}\" is defined twice", name);
  }

  void update_buffers() {
    std::map<std::string, Tensor> updates;
    for (const auto& [name, update] : graph_.buffer_updates) {
      const Value& value = find(update);
      require(value.kind != Kind::lengths && value.tensor.defined() &&
                  detail::spec_of(value.tensor) == detail::spec_of(start_.at(name).tensor),
              "\"{}\" does not fit the buffer \"{}\", whose new value it is", update, name);
      updates[name] = detach(value.tensor);
    }
    for (const auto& [name, value] : updates) start_.at(name).tensor.assign(value);
  }

  void run(const Node& node, bool training) {
    const auto source = std::make_shared<const Source>(Source{file_, node.number, node.name});
    const detail::Frame frame(source);
    try {
      // A folded result is the same in training and evaluation, so reuse it, and the plan has only
      // one copy.
      auto known = known_.find(&node);
      const std::vector<Value> outputs =
          known != known_.end() ? known->second : outputs_of(node, training);
      if (outputs[0].kind != Kind::computed) known_.try_emplace(&node, outputs);
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i].empty()) continue;
        support(i < outputs.size(), fmt::format("output {}", i + 1));
        define(node.outputs[i], outputs[i]);
      }
    } catch (const Error& error) {
      const std::string_view cause = error.what();
      const std::string where = fmt::format(" ({})", to_string(*source));
      throw Error(fmt::format("{}: {}{}", node.op, cause, cause.ends_with(where) ? "" : where));
    }
  }

  std::vector<Value> outputs_of(const Node& node, bool training) const {
    Conversion step(graph_, node,
                    training && node.training.rule != Training::Rule::evaluation_mode);
    for (const std::string& name : node.inputs) {
      step.inputs.push_back(name.empty() ? Value{{}, Kind::constant} : find(name));
    }
    for (const std::size_t input : node.training.detached_inputs)
      stop_gradient(step.inputs.at(input));
    // CastLike reads only the type of its second input.
    if (node.op == "CastLike") {
      const Eagerly eagerly;
      const DType dtype = step.value(1).tensor.dtype();
      step.inputs[1] = {zeros({}, dtype), Kind::constant};
    }
    if (graph_.exported_batch) broadcast_to_batch(step);
    std::vector<Value> outputs = evaluate(step);
    if (graph_.exported_batch) track_batch_axis(step, outputs);
    step.ignore_before(6, "consumed_inputs");
    step.check_attributes();
    if (node.training.detaches_outputs) {
      std::optional<detail::Frame> frame;
      if (const auto& line = node.training.detached_at) {
        frame.emplace(std::make_shared<const Source>(*line));
      }
      for (Value& output : outputs) stop_gradient(output);
    }
    return outputs;
  }

  const Graph& graph_;
  std::string file_;
  detail::ModuleWeights module_weights_;
  std::map<std::string, Value> start_;
  std::map<std::string, Value> values_;
  std::map<const Node*, std::vector<Value>> known_;
};

/// Traces a graph that was exported for one batch size into a plan for any batch size. Throws, with
/// the reason, if that is not possible.
Plan with_free_batch(Graph graph, const std::string& file) {
  // With several inputs, nothing tells which of them have a batch axis.
  require(graph.inputs.size() == 1, "with {} inputs, Weft cannot tell which have a batch axis",
          graph.inputs.size());
  Shape& shape = graph.inputs[0].shape;
  require(shape.rank() > 0 && shape.numel() > 0, "its input has no rows");
  graph.exported_batch = std::exchange(shape[0], batch);
  Plan plan = trace_graph(graph, file);
  const auto has_rows = [](const Port& p) { return p.shape.rank() > 0 && p.shape[0] == batch; };
  require(std::ranges::all_of(plan.outputs(), has_rows),
          "the first axis of its output is not the batch");
  return plan;
}

/// Traces a graph whose inputs may have named lengths. Exporters invent a separate name for each
/// unnamed free axis, even for two that must be equal. So if tracing fails, it is retried with one
/// name for the same axis of all inputs.
Plan with_named_lengths(Graph graph, const std::string& file) {
  try {
    return trace_graph(graph, file);
  } catch (const Error&) {
    std::map<std::size_t, Dim> by_axis;
    bool has_changed = false;
    for (Port& input : graph.inputs) {
      for (std::size_t axis = 0; axis < input.shape.rank(); ++axis) {
        if (!input.shape[axis].has_named_length()) continue;
        const Dim& first = by_axis.try_emplace(axis, input.shape[axis]).first->second;
        has_changed = std::exchange(input.shape[axis], first) != first || has_changed;
      }
    }
    if (!has_changed) throw;
    return trace_graph(graph, file);
  }
}

void refuse_unsupported(const Graph& graph) {
  constexpr std::size_t most_named = 256;
  std::string list;
  std::size_t count = 0;
  for (const std::string& name : unsupported(graph)) {
    if (++count <= most_named) list += (count == 1 ? "" : ", ") + name;
  }
  require(count == 0, "it uses what Weft does not support: {}{}", list,
          count > most_named ? " and more" : "");
}

Plan load(const std::filesystem::path& path) {
  Graph graph = read_graph(path);
  require(graph.opset > 0 || !unsupported(graph).empty(), "it names no version of ONNX's ops");
  require(!graph.outputs.empty(), "it has no output");
  join_masks(graph);
  Names warnings;
  const auto warn = [&](const Names& more) {
    warnings.insert(warnings.end(), more.begin(), more.end());
  };
  warn(mark_evaluation_mode_nodes(graph));
  warn(apply_torch_metadata(graph));
  guard_gradients(graph);
  prune(graph);
  refuse_unsupported(graph);
  warn(assign_roles(graph));
  warn(warn_of_lost_training(graph));

  const std::string file = path.filename();
  const bool is_fixed = std::ranges::all_of(graph.inputs, &Shape::is_fixed, &Port::shape);
  std::optional<Plan> plan;
  try {
    if (is_fixed) plan = with_free_batch(graph, file);
  } catch (const Error& error) {
    warnings.push_back(
        fmt::format("it was exported for one batch size, and takes no other: {}", error.what()));
  }
  if (!plan) plan = with_named_lengths(graph, file);
  std::set<std::string> distinct;
  Names outputs;
  for (const Port& output : graph.outputs) distinct.insert(outputs.emplace_back(output.name));
  if (distinct.size() == outputs.size()) plan = plan->with_output_names(outputs);
  for (const std::string& warning : warnings) {
    detail::log(LogLevel::warning, fmt::format("{}: {}; docs/onnx.md shows how to export it",
                                               path.string(), detail::printable(warning)));
  }
  return *plan;
}

}  // namespace

std::set<std::string> unsupported(const Graph& graph) {
  std::set<std::string> names = graph.unsupported;
  for (const Node& node : graph.nodes) {
    if (!converters().contains(node.op)) names.insert(node.op);
  }
  return names;
}

std::set<std::string> settings_of(const Graph& graph) {
  std::set<std::string> settings;
  const auto is_setting = [&](const std::string& name) { return settings.contains(name); };
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (reads_only_shape(node)) continue;
    Converter::Inputs inputs = converters().at(node.op).settings;
    if (std::ranges::any_of(node.outputs, is_setting)) {
      inputs = node.op == "CastLike" ? 0b1 : Converter::every;
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (Converter::holds(inputs, i) && !node.inputs[i].empty()) settings.insert(node.inputs[i]);
    }
  }
  return settings;
}

void prune(Graph& graph) {
  std::set<std::string> needed;
  for (const Port& output : graph.outputs) needed.insert(output.name);
  for (Node& node : std::views::reverse(graph.nodes)) {
    for (std::string& output : node.outputs) {
      if (!needed.contains(output)) output.clear();
    }
    if (std::ranges::all_of(node.outputs, &std::string::empty)) {
      node.outputs.clear();
    } else {
      needed.insert(node.inputs.begin(), node.inputs.end());
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
}

Plan trace_graph(const Graph& graph, const std::string& file) {
  Importer importer(graph, file);
  Budget budget;
  return trace(std::ref(importer), graph.inputs, Caller(file.c_str(), 0));
}

}  // namespace weft::onnx

weft::Plan weft::load_onnx(const std::filesystem::path& file) {
  try {
    return onnx::load(file);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot load {}: {}", file.string(), detail::printable(error.what())));
  }
}

std::optional<weft::Preparation> weft::load_onnx_preparation(const std::filesystem::path& file) {
  try {
    const std::string json = onnx::read_preparation_note(file);
    if (json.empty()) return {};
    return data::read_preparation(json);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot load {}: {}", file.string(), error.what()));
  }
}
