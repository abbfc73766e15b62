// What a file says of training. The nodes and their notes are as PyTorch 2.13's exporters write
// them, and the gradients are PyTorch's.

#include <fmt/core.h>

#include <boost/test/unit_test.hpp>
#include <cmath>
#include <limits>
#include <weft/files.hpp>
#include <weft/functional.hpp>

#include "runtime/onnx/torch_metadata.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/recorder.hpp"
#include "tests/onnx/model.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"

namespace weft::test {
namespace {

using onnx::Integers;
using onnx::Names;

constexpr float infinity = std::numeric_limits<float>::infinity();
const std::string from_pytorch = field(2, "pytorch");

/// The node with the newer exporter's note of a call, such as "aten.detach.default".
onnx::Node called(onnx::Node node, std::string_view function, std::string_view arguments,
                  const std::string& stack_trace = "") {
  node.metadata[onnx::call_key] = fmt::format(
      "%{} : [num_users=1] = call_function[target=torch.ops.{}](args = ({}), kwargs = {{}})",
      node.outputs[0], function, arguments);
  node.metadata[onnx::stack_trace_key] = stack_trace;
  return node;
}

std::string signature(const std::string& lines) {
  return field(7, entry(16, "pkg.torch.export.ExportedProgram.graph_signature", lines));
}

const std::string line_18 =
    "File \"/home/me/model.py\", line 18, in forward\n    h = self.f(h)\n"
    "  File \"/lib/torch/nn/functional.py\", line 7, in f\n    return h.detach()";
const std::string mode_block = "File \"<eval_with_key>.42\", line 5, in forward\n    tanh = ...";

/// A model of "h", which is x + weight. So the gradient of the weight is that of the model's input.
struct Shifted : Model {
  void build(const Floats& weight, std::vector<onnx::Node> nodes) {
    graph.inputs[0].shape = {batch, weight.size()};
    set("weight", tensor(weight));
    nodes.insert(nodes.begin(), {"Add", {"x", "weight"}, {"h"}});
    graph.nodes = std::move(nodes);
  }

  Plan load_with(const std::string& more) const {
    onnx::write_graph(file, graph);
    return load(scratch.read(file) + more);
  }

  /// Of the sum of the outputs, for one row of zeros.
  static Tensor slope(const Plan& plan) {
    const Tensor moved = step(plan, zeros(plan.inputs()[0].shape.at(1))).weights.at("weight");
    return (plan.weights().at("weight") - moved) * plan.outputs()[0].shape.at(1).numel();
  }

  boost::test_tools::predicate_result has_slope(const Floats& expected,
                                                const std::string& more = "") const {
    return near(slope(load_with(more)), tensor(expected), 1e-4);
  }

  /// h + (sign(h) - h).detach()
  void straight_through() {
    build({0.5, -2}, {{"Sign", {"h"}, {"sign"}},
                      {"Sub", {"sign", "h"}, {"sub"}},
                      called({"Identity", {"sub"}, {"detach"}}, "aten.detach.default", "%sub,"),
                      called({"Add", {"h", "detach"}, {"y"}}, "aten.add.Tensor", "%h, %detach")});
  }

  onnx::Node batch_norm(const std::string& from, const std::string& name, std::int64_t mode = 0) {
    set(name + ".weight", ones({2}));
    set(name + ".bias", zeros({2}));
    set(name + ".running_mean", ones({2}));
    set(name + ".running_var", full({2}, 4));
    return {"BatchNormalization",
            {from, name + ".weight", name + ".bias", name + ".running_mean", name + ".running_var"},
            {name},
            {{"training_mode", mode}, {"epsilon", 0.0}}};
  }

  void frozen_norm() {
    build({0, 0}, {called(batch_norm("h", "y"), "aten._native_batch_norm_legit_no_training.default",
                          "%h, %p_weight, %p_bias, %b_mean, %b_var, 0.1, 1e-05")});
  }

  /// F.normalize(h, eps=0.5), of zeros.
  void normalized_zeros() {
    set("axes", tensor(Integers{1}));
    set("val_0", full({}, 0.5));
    build({0, 0}, {{"ReduceL2", {"h", "axes"}, {"norm"}},
                   {"Clip", {"norm", "val_0"}, {"least"}},
                   {"Div", {"h", "least"}, {"y"}}});
  }

  /// The older exporter's attention over two scores, of which the first counts. It masks both
  /// where x is 0.
  void masked_softmax() {
    set("val_0", zeros({}));
    set("val_1", full({}, -infinity));
    set("val_2", tensor(Integers{1, 0}));
    build({1, 1}, {{"Equal", {"x", "val_0"}, {"padded"}},
                   {"Where", {"padded", "val_1", "val_0"}, {"mask"}},
                   {"Add", {"h", "mask"}, {"scores"}},
                   {"Softmax", {"scores"}, {"shares"}},
                   {"IsNaN", {"shares"}, {"is_nan"}},
                   {"Where", {"is_nan", "val_0", "shares"}, {"safe"}},
                   {"CastLike", {"val_2", "h"}, {"values"}},
                   {"Mul", {"safe", "values"}, {"y"}}});
  }

  void embedding_of(std::string_view arguments) {
    graph.inputs[0] = {"x", {batch, 4}, DType::int64};
    graph.initializers.clear();
    set("weight", zeros({3, 1}));
    graph.nodes = {called({"Gather", {"weight", "x"}, {"y"}}, "aten.embedding.default", arguments)};
  }
};

const Tensor& tokens() {
  static const Tensor row = tensor(Integers{0, 1, 1, 2}, {1, 4});
  return row;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(onnx_on_nodes)

WEFT_NODES_TEST(a_site_trains_what_pytorch_would) {
  const Tensor two_rows = tensor<float>({0, 0, 3, 3}, {2, 2});
  const Node site = nodes.start("site", {{"zeros", {Dataset(zeros({1, 2}), zeros({1}))}},
                                         {"two", {Dataset(two_rows, zeros({2}))}},
                                         {"tokens", {Dataset(tokens(), zeros({1}))}}});
  Shifted model;
  const auto trained = [&](const std::string& dataset) {
    TrainingConfig config = descent(model.load(), 2);
    config.dataset = dataset;
    model.graph.initializers.clear();
    return site.train(config, config.model.weights()).get().weights;
  };
  model.straight_through();
  BOOST_TEST(near(trained("zeros").at("weight"), tensor<float>({0, -2.5})));

  model.frozen_norm();
  const Weights expected{{"weight", full({2}, -0.25)},
                         {"y.weight", full({2}, 0.875)},
                         {"y.bias", full({2}, -0.5)},
                         {"y.running_mean", ones({2})},
                         {"y.running_var", full({2}, 4)}};
  BOOST_TEST(near(trained("two"), expected, 1e-6));

  model.normalized_zeros();
  BOOST_TEST(near(trained("zeros").at("weight"), full({2}, -1)));

  model.masked_softmax();
  BOOST_TEST(near(trained("two").at("weight"), tensor<float>({0.9375, 1.0625}), 1e-6));

  model.embedding_of("%p_weight, %x, 0, True");
  BOOST_TEST(near(trained("tokens").at("weight"), tensor<float>({0, -0.25, -0.25}, {3, 1})));
  BOOST_TEST(model.warnings().empty());
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(onnx_training, Shifted)

BOOST_AUTO_TEST_CASE(a_detach_that_hides_a_weight_is_reported_at_its_line_of_python) {
  build({1, 2}, {called({"Identity", {"h"}, {"y"}}, "aten.detach.default", "%h,", line_18)});
  BOOST_TEST(fails([&] { slope(load()); }, {"weight", "detach", "model.py:18"}));
}

BOOST_AUTO_TEST_CASE(a_detach_that_the_optimiser_removed_is_put_back) {
  build({0.5, -2}, {called({"Tanh", {"h"}, {"tanh"}}, "aten.tanh.default", "%detach,"),
                    called({"Mul", {"h", "h"}, {"mul"}}, "aten.mul.Tensor", "%h, %detach_1"),
                    {"Add", {"mul", "tanh"}, {"y"}}});
  BOOST_TEST(has_slope({0.5, -2}));
  BOOST_TEST(mentions(warnings().at(0), {"removed a detach before node 2", "optimize=False"}));
}

BOOST_AUTO_TEST_CASE(a_straight_through_estimator_without_its_detach_is_told) {
  straight_through();
  BOOST_TEST(has_slope({1, 1}));
  BOOST_TEST(warnings().empty());
  build({0.5, -2},
        {{"Sign", {"h"}, {"sign"}}, {"Sub", {"sign", "h"}, {"sub"}}, {"Add", {"h", "sub"}, {"y"}}});
  load();
  BOOST_TEST(mentions(warnings().at(0), {"node 4", "straight-through", "detach"}));
}

BOOST_AUTO_TEST_CASE(an_embedding_has_its_padding_and_its_scaling) {
  const auto moved = [&](std::string_view arguments) {
    embedding_of(arguments);
    return (step(load(), tokens()).weights.at("weight") * -4).values<float>();
  };
  BOOST_TEST(moved("%p_weight, %x") == (Floats{1, 2, 1}));
  BOOST_TEST(moved("%p_weight, %x, 1") == (Floats{1, 0, 1}));
  BOOST_TEST(moved("%p_weight, %x, -1, True") == (Floats{1, 1, 1}));
  BOOST_TEST(moved("%p_weight, %x), kwargs = {padding_idx: 2, other: (") == (Floats{1, 2, 0}));
  BOOST_TEST(warnings().empty());
  BOOST_TEST(moved("%p_weight, %x, 99999999999999999999") == (Floats{1, 2, 1}));
  BOOST_TEST(mentions(warnings().at(0), {"cannot read PyTorch's note on node 1", "padding_idx"}));
}

BOOST_AUTO_TEST_CASE(a_batch_norm_keeps_the_mode_that_the_file_shows_was_chosen) {
  const auto frozen = [&](std::vector<onnx::Node> nodes, const std::string& more = "") {
    build({0, 0}, std::move(nodes));
    std::erase_if(graph.initializers, [&](const auto& entry) {
      return graph.nodes.size() == 2 && entry.first.starts_with("n.");
    });
    return load_with(more).frozen_weights();
  };
  const Names first{"n.running_mean", "n.running_var"};
  const Names last{"y.running_mean", "y.running_var"};
  BOOST_TEST(
      frozen({called(batch_norm("h", "y"), "aten._native_batch_norm_legit_functional.default",
                     "%h, %w, %b, %mean, %var, True, 0.1, 1e-05")})
          .empty());
  BOOST_TEST(frozen({called(batch_norm("h", "y"), "aten.batch_norm.default",
                            "%h, %w, %b, %mean, %var, False, 0.1, 1e-05, True")}) == last);

  // Without notes, only another node that trains shows it.
  BOOST_TEST(frozen({batch_norm("h", "n"), batch_norm("n", "y", 1)}) == first);
  set("val_0", full({}, 0.5));
  set("val_1", full({}, true, DType::boolean));
  const onnx::Node dropout{"Dropout", {"n", "val_0", "val_1"}, {"d"}};
  onnx::Node named = batch_norm("d", "y");
  named.name = "node__native_batch_norm_legit_functional__0";
  BOOST_TEST(frozen({batch_norm("h", "n"), dropout, named}) == first);
  BOOST_TEST(warnings().empty());

  BOOST_TEST(frozen({batch_norm("h", "y")}, from_pytorch).empty());
  BOOST_TEST(mentions(warnings().at(0), {"batch norm", "evaluation mode", "freeze"}));
}

BOOST_AUTO_TEST_CASE(a_dropout_that_was_switched_off_stays_off) {
  set("val_0", full({}, 1));
  set("val_1", full({}, false, DType::boolean));
  set("val_2", full({}, true, DType::boolean));
  build({1, 2}, {{"Dropout", {"h", "val_0", "val_1"}, {"kept"}},
                 {"Dropout", {"h", "val_0", "val_2"}, {"dropped"}},
                 {"Add", {"kept", "dropped"}, {"y"}}});
  BOOST_TEST(has_slope({1, 1}));
}

BOOST_AUTO_TEST_CASE(a_buffer_changes_as_in_pytorch_or_a_warning_says_that_it_does_not) {
  set("mean", tensor<float>({10, 20}));
  set("axes", tensor(Integers{0}));
  build({1, 2},
        {{"ReduceMean", {"h", "axes"}, {"own"}, {{"keepdims", 0}}},
         called({"Add", {"mean", "own"}, {"add"}}, "aten.add.Tensor", "%b_mean, %own", mode_block),
         {"Sub", {"h", "add"}, {"y"}}});
  const std::string held =
      "p: PARAMETER target='weight'\nb: BUFFER target='mean' persistent=True\n";
  const Plan plan = load_with(signature(held + "add: BUFFER_MUTATION target='mean'\n"));
  const Weights expected{{"weight", tensor<float>({0.5, 1.5})}, {"mean", tensor<float>({11, 22})}};
  BOOST_TEST(near(step(plan, zeros({1, 2})).weights, expected));
  BOOST_TEST(warnings().empty());

  BOOST_TEST(fails([&] { load_with(signature(held + "y: BUFFER_MUTATION target='mean'")); },
                   {"\"y\" does not fit the buffer \"mean\""}));

  build({1, 2}, {{"Sub", {"h", "mean"}, {"y"}}});
  graph.initializers.erase("axes");
  const Plan fixed = load_with(signature(held + "add: BUFFER_MUTATION target='mean'\n"));
  BOOST_TEST(fixed.frozen_weights() == Names{"mean"});
  BOOST_TEST(mentions(warnings().at(0), {"changes the buffer \"mean\"", "does not say how"}));
}

BOOST_AUTO_TEST_CASE(no_grad_and_autograd_functions_are_told_if_a_gradient_crosses_them) {
  std::string modules;
  const auto warnings_for = [&](const std::string& input, const std::string& stack_trace) {
    onnx::Node node = called({"Tanh", {input}, {"t"}}, "aten.tanh.default", "%h,", stack_trace);
    node.metadata[onnx::modules_key] = modules;
    build({1, 2}, {node, {"Add", {"h", "t"}, {"y"}}});
    const std::size_t before = warnings().size();
    load();
    return warnings().size() == before ? "" : warnings().back();
  };
  BOOST_TEST(mentions(warnings_for("h", mode_block), {"node 2", "no_grad", "detach()"}));
  BOOST_TEST(warnings_for("x", mode_block) == "");
  BOOST_TEST(warnings_for("h", line_18) == "");
  const auto through = [&](std::string_view call) {
    return warnings_for("h",
                        fmt::format("File \"net.py\", line 24, in forward\n    h = {}(h)\n"
                                    "  File \"net.py\", line 7, in forward\n    return x.tanh()",
                                    call));
  };
  BOOST_TEST(mentions(through("Reversal.apply"), {"net.py:7", "torch.autograd.Function"}));
  modules = "['net.Net', 'aten.tanh.default']";
  BOOST_TEST(warnings_for("h", line_18) == "");
  BOOST_TEST(mentions(through("Reversal.apply"), {"net.py:7", "torch.autograd.Function"}));
  BOOST_TEST(mentions(through("reverse_gradient"), {"net.py:7", "torch.autograd.Function"}));
  BOOST_TEST(through("super().forward") == "");
}

BOOST_AUTO_TEST_CASE(a_statistic_that_was_merged_with_a_parameter_is_refused) {
  onnx::Node norm = batch_norm("h", "y", 1);
  norm.inputs[3] = "y.bias";
  build({1, 2}, {norm});
  graph.initializers["y.bias"].role = onnx::Initializer::Role::parameter;
  BOOST_TEST(fails([&] { load(); }, {"y.bias", "optimize=False"}));
}

BOOST_AUTO_TEST_CASE(ties_go_as_in_the_function_that_pytorch_called) {
  set("val_0", zeros({}));
  set("val_1", full({}, 6));
  set("val_2", tensor(Integers{1}));
  const auto ties = [&](const onnx::Node& node, std::string_view function, const Floats& plain,
                        const Floats& noted) {
    BOOST_TEST_INFO_SCOPE(function);
    build({0, 0, 6, 6}, {node});
    BOOST_TEST(has_slope(plain));
    build({0, 0, 6, 6}, {called(node, function, "%h,")});
    BOOST_TEST(has_slope(noted));
  };
  ties({"Clip", {"h", "val_0", "val_1"}, {"y"}}, "aten.relu6.default", {1, 1, 1, 1}, {0, 0, 0, 0});
  ties({"Max", {"h", "val_0"}, {"y"}}, "aten.clamp.Tensor", {0.5, 0.5, 1, 1}, {1, 1, 1, 1});
  ties({"Min", {"h", "val_1"}, {"y"}}, "aten.clamp.Tensor", {1, 1, 0.5, 0.5}, {1, 1, 1, 1});
  ties({"ReduceMax", {"h", "val_2"}, {"y"}}, "aten.max.dim", {0, 0, 0.5, 0.5}, {0, 0, 1, 0});
  ties({"ReduceMin", {"h", "val_2"}, {"y"}}, "aten.min.dim", {0.5, 0.5, 0, 0}, {1, 0, 0, 0});
}

BOOST_AUTO_TEST_CASE(norms_and_log_sigmoid_have_finite_gradients) {
  set("axes", tensor(Integers{1}));
  set("val_0", full({}, 3));
  set("val_1", full({}, 1.0 / 3));
  set("val_2", full({}, 0.5));
  const std::vector<onnx::Node> cubic{{"Abs", {"h"}, {"sizes"}},
                                      {"Pow", {"sizes", "val_0"}, {"cubes"}},
                                      {"ReduceSum", {"cubes", "axes"}, {"sum"}},
                                      {"Pow", {"sum", "val_1"}, {"y"}}};
  build({0, 0}, cubic);
  BOOST_TEST(has_slope({0, 0}));
  build({0, -2}, cubic);
  BOOST_TEST(has_slope({0, -1}));

  const std::vector<onnx::Node> deviation{
      {"ReduceMean", {"h", "axes"}, {"mean"}},      {"Sub", {"h", "mean"}, {"centred"}},
      {"Mul", {"centred", "centred"}, {"squares"}}, {"ReduceMean", {"squares", "axes"}, {"biased"}},
      {"Div", {"biased", "val_2"}, {"variance"}},   {"Sqrt", {"variance"}, {"y"}}};
  build({3, 3}, deviation);
  BOOST_TEST(has_slope({0, 0}));
  build({1, 3}, deviation);
  BOOST_TEST(has_slope({-0.70711F, 0.70711F}));

  build({-200, 0}, {{"Sigmoid", {"h"}, {"p"}}, {"Log", {"p"}, {"y"}}});
  BOOST_TEST(has_slope({1, 0.5}));
  BOOST_TEST(near(load()(zeros({1, 2})), tensor<float>({-200, -0.693147F}, {1, 2}), 1e-6));
}

BOOST_AUTO_TEST_CASE(a_query_with_no_key_gives_zeros_from_each_form_of_attention) {
  set("val_0", zeros({}));
  set("val_1", full({}, std::numeric_limits<float>::lowest()));
  set("val_2", full({}, -infinity));
  set("val_3", ones({}));
  const Tensor x = tensor<float>({0, 0, 0, 1}, {2, 2});
  const auto attends = [&](const std::string& more) {
    const Plan plan = load_with(more);
    BOOST_TEST(near(plan(x), tensor<float>({0, 0, 0, 1}, {2, 2})));
    BOOST_TEST(near(step(plan, x).weights.at("weight"), ones({2})));
  };
  const auto part = [](const onnx::Node& node) {
    return called(node, "aten.scaled_dot_product_attention.default", "%h, %h, %h, %allowed");
  };
  const onnx::Node allowed{"Greater", {"x", "val_0"}, {"allowed"}};
  build({1, 1}, {allowed, part({"Where", {"allowed", "val_0", "val_1"}, {"mask"}}),
                 part({"Add", {"h", "mask"}, {"scores"}}), part({"Softmax", {"scores"}, {"y"}})});
  attends("");

  // The lowest number is no mask in PyTorch, if the model has added it itself.
  graph.nodes[2].metadata.clear();
  BOOST_TEST(near(select(load()(x), 0, 0), full({2}, 0.5), 1e-6));

  set("val_4", tensor(Integers{1, 0, 0, 1}, {2, 2}));
  build({1, 1}, {allowed,
                 {"Where", {"allowed", "val_0", "val_2"}, {"mask"}},
                 {"Sqrt", {"val_3"}, {"scale"}},
                 {"CastLike", {"val_4", "h"}, {"keys"}},
                 {"Mul", {"h", "scale"}, {"q"}},
                 {"Mul", {"keys", "scale"}, {"k"}},
                 {"MatMul", {"q", "k"}, {"product"}},
                 {"Add", {"product", "mask"}, {"scores"}},
                 {"Softmax", {"scores"}, {"y"}}});
  attends(from_pytorch);
  BOOST_TEST(std::isnan(load()(x).values<float>()[0]), "ONNX itself defines a NaN there");
}

BOOST_AUTO_TEST_CASE(what_the_optimiser_folded_trains_only_if_it_came_from_a_parameter) {
  set("exp", ones({}));
  set("val_7", tensor<float>({1, 2}));
  build({1, 2}, {{"Mul", {"h", "exp"}, {"scaled"}}, {"Add", {"scaled", "val_7"}, {"y"}}});
  const auto folded = [](const std::string& name, const std::string& from) {
    return field(
        7, field(13, field(1, name) + entry(4, "pkg.onnxscript.optimizer.folded_from", from)));
  };
  const Weights weights =
      load_with(signature("a: PARAMETER target='weight'\nb: PARAMETER target='temperature'") +
                folded("exp", "['temperature']") + folded("val_7", "['arange', 'val_1']"))
          .weights();
  BOOST_TEST((weights.contains("exp") && !weights.contains("val_7")));
}

BOOST_AUTO_TEST_CASE(an_unmarked_tensor_is_judged_by_its_name_and_values) {
  set("val_head.bias", ones({1}));
  set("mask", tensor<float>({0, -infinity}));
  build({1, 2},
        {{"Sum", {"h", "val_head.bias", "mask"}, {"scores"}}, {"Softmax", {"scores"}, {"y"}}});
  const Plan plan = load_with(from_pytorch);
  BOOST_TEST(plan.frozen_weights() == Names{"mask"});
  BOOST_TEST(plan.gradient_report().parameters.size() == 2U);
  BOOST_TEST(warnings().empty());
}

BOOST_AUTO_TEST_CASE(a_run_says_how_many_weights_train_and_how_many_are_frozen) {
  set("scale", tensor<float>({1, 2}));
  set("a.weight", ones({2, 2}));
  build({1, 2}, {{"Mul", {"h", "scale"}, {"scaled"}}, {"Gemm", {"scaled", "a.weight"}, {"y"}}});
  save_npy(scratch / "x.npy", tensor<float>({1, 2, 3, 4}, {2, 2}));
  save_npy(scratch / "y.npy", arange(2));
  const auto run = [&](const std::string& more, const std::string& model_keys) {
    load_with(more);
    const std::string job = "model = { file = 'net.onnx'" + model_keys + R"( }
      federation = { rounds = 1 }
      simulate = { sites = 1, in_process = true, features = 'x.npy', labels = 'y.npy' }
      [train]
      dataset = 'rows'
      loss = 'cross_entropy'
      optimizer = { type = 'sgd', lr = 0.5 }
      allow_missing_gradients = true)";
    const Outcome outcome = run_weft(
        {"train", scratch.write("job.toml", job), "--out", scratch / "run", "--overwrite"});
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return outcome;
  };

  // The older exporter writes a buffer and a frozen layer as it writes a parameter.
  const Outcome older = run(from_pytorch, "");
  BOOST_TEST(mentions(older.out, {"training 8 weights over", "\n0 weights are frozen\n"}));
  BOOST_TEST(mentions(older.err, {"does not tell buffers from parameters", "\"scale\"", "freeze"}));

  graph.nodes[1].metadata[onnx::training_key] = onnx::detach_note;
  const std::string held =
      "a: PARAMETER target='weight'\nb: PARAMETER target='a.weight'\n"
      "c: BUFFER target='scale' persistent=True";
  BOOST_TEST(mentions(run(signature(held), "").out,
                      {"training 4 weights over", "\n2 weights are frozen: scale\n",
                       "\n2 weights are without a gradient: weight\n"}));

  graph.nodes[1].metadata.clear();
  const Outcome newer = run(signature(held), ", freeze = ['a']");
  BOOST_TEST(mentions(newer.out,
                      {"training 2 weights over", "\n6 weights are frozen: a.weight, scale\n"}));
  BOOST_TEST(newer.err == "");
  const Weights weights = load_weights(scratch / "run/model.safetensors");
  BOOST_TEST(near(weights.at("scale"), tensor<float>({1, 2})));
  BOOST_TEST(near(weights.at("a.weight"), ones({2, 2})));
}

BOOST_AUTO_TEST_CASE(an_exported_plan_trains_the_same_when_it_is_read_again) {
  const Tensor w = parameter("weight", tensor<float>({0.5, -2}));
  const Tensor scale = parameter("scale", tensor<float>({2, 3}));
  const auto norm = [](const std::string& name) {
    return [mean = buffer(name + ".mean", ones({2})),
            variance = buffer(name + ".variance", full({2}, 4))](const Tensor& x) {
      const bool training = detail::context().recorder->traces_training().value_or(false);
      return weft::batch_norm(x, mean, variance, {}, {}, {.training = training});
    };
  };
  const auto model = [&, first = norm("first"), second = norm("second")](const Tensor& x) {
    const Tensor h = first(x + w) * scale;
    return h * detach(h) + trunc(h) + second(tanh(h)) * x;
  };
  const Plan plan = trace(model, graph.inputs[0]).freeze({"scale", "first"});
  save_onnx(file, plan);
  const Plan again = load_onnx(file);
  BOOST_TEST(again.frozen_weights() == (Names{"first.mean", "first.variance", "scale"}));
  const Tensor x = tensor<float>({1, 2, -3, 6, 0, 1}, {3, 2});
  BOOST_TEST(near(step(again, x).weights, step(plan, x).weights, 1e-5));
  BOOST_TEST(warnings().empty());
}

BOOST_AUTO_TEST_CASE(a_custom_function_is_exported_without_its_derivative) {
  const Tensor w = parameter("weight", tensor<float>({0.5, -2}));
  const CustomFunction reversal([](const Tensor& x) { return x * 2; },
                                [](const Tensor&, const Tensor&, const Tensor& g) { return -g; });
  save_onnx(file, trace([&](const Tensor& x) { return reversal(x + w); }, graph.inputs[0]));
  const Plan plan = load_onnx(file);
  BOOST_TEST(near(plan(ones({1, 2})), tensor<float>({3, -2}, {1, 2})));
  BOOST_TEST(names(plan.gradient_report()) == "weight");
  BOOST_TEST(mentions(warnings().at(0), {"CustomFunction", "no gradient"}));
}

BOOST_AUTO_TEST_CASE(a_damaged_note_gives_a_plan_or_an_error) {
  straight_through();
  BOOST_TEST(fails([&] { load_with(field(7, field(16, "\x0A\x7F"))); }, {"damaged"}));
  BOOST_TEST(fails([&] { load_with(signature(std::string(1'000'001, '\n'))); }, {"too many"}));
  BOOST_TEST(fails([&] { load_with(signature("p: PARAMETER '" + std::string(513, 'w'))); },
                   {"over 512 bytes"}));

  // A note that is cut short may have been that of a detach.
  graph.nodes[3].metadata[onnx::stack_trace_key] = line_18;
  const onnx::Metadata whole = graph.nodes[3].metadata;
  for (const auto& [key, text] : whole) {
    for (std::size_t size = 0; size < text.size(); ++size) {
      graph.nodes[3].metadata = whole;
      graph.nodes[3].metadata[key].resize(size);
      const std::size_t before = warnings().size();
      BOOST_TEST((has_slope({1, 1}) || warnings().size() > before), text.substr(0, size));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
