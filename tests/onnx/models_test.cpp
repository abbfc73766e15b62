// Whole models: their weights, their two modes, their shapes, and files that are not sound.

#include <boost/test/unit_test.hpp>
#include <cmath>
#include <limits>
#include <sstream>
#include <weft/functional.hpp>
#include <weft/onnx.hpp>

#include "runtime/onnx/graph.hpp"
#include "tests/onnx/model.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using onnx::Integers;

/// What adds a float32 initialiser with one axis to a model, if it is appended to its file.
std::string initializer(const std::string& name, std::uint64_t length, const std::string& rest) {
  return field(7, field(5, field(1, length) + field(2, 1) + field(8, name) + rest));
}

std::string external(const std::string& location, const std::string& offset = "0") {
  return entry(13, "location", location) + entry(13, "offset", offset) + field(14, 1);
}

/// y = x + w, in a file that lacks w.
struct Incomplete : Model {
  Incomplete() {
    graph.nodes = {{"Add", {"x", "w"}, {"y"}}};
    file = scratch / "model/net.onnx";
    const std::vector<float> numbers{9, 1, 2};
    scratch.write("model/data/w.bin", {reinterpret_cast<const char*>(numbers.data()), 12});
    onnx::write_graph(file, graph);
    start = scratch.read(file);
  }

  std::string start;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(onnx_models, Model)

BOOST_AUTO_TEST_CASE(a_transposed_weight_trains_in_its_own_layout) {
  set("fc.weight", tensor<float>({1, 2, 3, 4, 5, 6}, {3, 2}));
  set("spare", ones({1}));
  set("shape", tensor(Integers{-1, 3}));
  set("val_1", full({}, 3));
  graph.nodes = {{"Transpose", {"fc.weight"}, {"t"}},
                 {"MatMul", {"x", "t"}, {"p"}},
                 {"Mul", {"p", "val_1"}, {"q"}},
                 {"Reshape", {"q", "shape"}, {"y"}}};
  const Weights expected{{"fc.weight", tensor<float>({0, 0, 2, 2, 4, 4}, {3, 2})},
                         {"spare", ones({1})}};
  BOOST_TEST(near(step(load(), tensor<float>({1, 2}, {1, 2})).weights, expected, 1e-6));
  BOOST_TEST(warnings().empty());
}

BOOST_AUTO_TEST_CASE(batch_norm_has_two_modes_whichever_was_exported) {
  set("bn.weight", ones({2}));
  set("bn.bias", zeros({2}));
  set("bn.running_mean", zeros({2}));
  set("bn.running_var", full({2}, 4));
  const Tensor x = tensor<float>({1, 2, 3, 6}, {2, 2});
  for (const std::int64_t mode : {0, 1}) {
    graph.nodes = {{"BatchNormalization",
                    {"x", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var"},
                    {"y", "mean", "var"},
                    {{"momentum", 0.75}, {"epsilon", 0.0}, {"training_mode", mode}}}};
    const Plan plan = load();
    BOOST_TEST(near(plan(x), x / 2));
    const Update update = step(plan, x);
    BOOST_TEST(update.loss == 0);
    BOOST_TEST(near(update.weights.at("bn.running_mean"), tensor<float>({0.5, 1})));
    BOOST_TEST(near(update.weights.at("bn.running_var"), tensor<float>({3.5, 5})));
  }
}

BOOST_AUTO_TEST_CASE(dropout_has_two_modes) {
  graph.inputs[0].shape = {batch, 1000};
  set("w", ones({1000}));
  set("ratio", full({}, 0.25));
  graph.nodes = {{"Mul", {"x", "w"}, {"p"}}, {"Dropout", {"p", "ratio"}, {"y", "mask"}}};
  const Plan plan = load();
  const Tensor x = ones({1, 1000});
  BOOST_TEST(near(plan(x), x));
  const double untouched = sum(eq(step(plan, x).weights.at("w"), 1)).item();
  BOOST_TEST(std::abs(untouched - 250) < 60);
}

BOOST_AUTO_TEST_CASE(shape_arithmetic_leaves_the_batch_size_free) {
  graph.inputs[0].shape = {batch, 6};
  set("zero", tensor(Integers{0}));
  set("three", tensor(Integers{3}));
  set("rest", tensor(Integers{-1}));
  graph.nodes = {{"Shape", {"x"}, {"shape"}},
                 {"Gather", {"shape", "zero"}, {"rows"}},
                 {"Mul", {"rows", "three"}, {"more"}},
                 {"Concat", {"more", "rest"}, {"target"}, {{"axis", 0}}},
                 {"Reshape", {"x", "target"}, {"pairs"}},
                 {"Add", {"rows", "three"}, {"sum"}},
                 {"CastLike", {"sum", "x"}, {"scale"}},
                 {"Mul", {"pairs", "scale"}, {"y"}}};
  const Plan plan = load();
  BOOST_TEST(to_string(plan.outputs()[0].shape) == "[3*batch, 2]");
  for (const int rows : {1, 4}) {
    BOOST_TEST(near(plan(ones({rows, 6})), full({3 * rows, 2}, rows + 3)));
  }

  graph.nodes.push_back({"Reshape", {"x", "sum"}, {"z"}, {}, "odd"});
  graph.outputs = {{"z"}};
  BOOST_TEST(fails([&] { load(); }, {"Reshape: \"sum\" must be a constant", "net.onnx:9, in odd"}));
}

BOOST_AUTO_TEST_CASE(the_ops_without_a_node_test_give_pytorch_s_values) {
  graph.inputs[0].shape = {batch, 3};
  set("first", full({}, 0, DType::int64));
  set("last", full({}, -1, DType::int64));
  set("two", full({}, 2, DType::int64));
  graph.nodes = {{"SplitToSequence", {"x", "two"}, {"parts"}, {{"axis", 1}}},
                 {"SequenceAt", {"parts", "first"}, {"a"}},
                 {"SequenceAt", {"parts", "last"}, {"b"}},
                 {"Gelu", {"a"}, {"exact"}},
                 {"Gelu", {"b"}, {"rough"}, {{"approximate", "tanh"}}},
                 {"Mish", {"b"}, {"mish"}},
                 {"Concat", {"exact", "rough", "mish"}, {"y"}, {{"axis", 1}}}};
  BOOST_TEST(near(load()(tensor<float>({-1, 2, 1}, {1, 3})),
                  tensor<float>({-0.158655F, 1.9545F, 0.841192F, 0.865098F}, {1, 4}), 2e-6));
}

BOOST_AUTO_TEST_CASE(a_negative_padding_crops_before_the_rest_is_filled) {
  graph.inputs[0].shape = {batch, 4};
  set("value", full({}, -1));
  const auto padded = [&](const std::string& mode, std::int64_t before, std::int64_t after) {
    set("pads", tensor(Integers{0, before, 0, after}));
    graph.nodes = {{"Pad", {"x", "pads", "value"}, {"y"}, {{"mode", mode}}}};
    return load()(tensor<float>({0, 1, 2, 3}, {1, 4})).values<float>();
  };
  BOOST_TEST(padded("wrap", -1, 2) == (Floats{1, 2, 3, 1, 2}));
  BOOST_TEST(padded("wrap", 2, -1) == (Floats{1, 2, 0, 1, 2}));
  BOOST_TEST(padded("reflect", -1, 2) == (Floats{1, 2, 3, 2, 1}));
  BOOST_TEST(padded("edge", -1, 2) == (Floats{1, 2, 3, 3, 3}));
  BOOST_TEST(padded("constant", -5, 2) == (Floats{-1}));
  BOOST_TEST(padded("constant", -4, 0).empty());
  BOOST_TEST(fails([&] { padded("reflect", -2, 2); }, {"cannot be padded"}));
  BOOST_TEST(fails([&] { padded("constant", -3, -2); }, {"cannot be padded by -3 and -2"}));
  BOOST_TEST(fails([&] { padded("constant", INT64_MIN, INT64_MAX); }, {"cannot be padded"}));
}

BOOST_AUTO_TEST_CASE(mod_of_floats_is_c_s_fmod_or_python_s_remainder) {
  constexpr double inf = std::numeric_limits<double>::infinity();
  const std::vector<double> numbers{0,    -0.0, 0.1,     -0.1, 1,    -3,          4.3,
                                    -7.2, 1e-4, 12345e5, inf,  -inf, std::nan("")};
  const auto count = std::ssize(numbers);
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor a = tensor(numbers, {count, 1}).to(dtype);
    const Tensor b = tensor(numbers).to(dtype);
    graph.inputs = {{"x", {batch, 1}, dtype}, {"b", {count}, dtype}};
    for (const std::int64_t fmod : {0, 1}) {
      std::vector<double> expected;
      for (const double x : a.values<double>()) {
        for (const double y : b.values<double>()) {
          double rest = std::fmod(x, y);
          if (fmod == 0 && rest != 0 && (rest < 0) != (y < 0)) rest += y;
          expected.push_back(fmod == 0 && rest == 0 ? std::copysign(0, y) : rest);
        }
      }
      expected = tensor(expected).to(dtype).values<double>();
      graph.nodes = {{"Mod", {"x", "b"}, {"y"}, {{"fmod", fmod}}}};
      const std::vector<double> got = load().run({a, b})[0].values<double>();
      for (std::size_t i = 0; i < got.size(); ++i) {
        const bool same =
            got[i] == expected[i] && std::signbit(got[i]) == std::signbit(expected[i]);
        BOOST_TEST((std::isnan(expected[i]) ? std::isnan(got[i]) : same),
                   numbers[i / count] << " mod " << numbers[i % count] << " gives " << got[i]);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_node_means_what_the_file_s_opset_says) {
  graph.inputs[0].shape = {batch, 2, 2};
  set("pair", tensor<float>({10, 100}));
  const Tensor x = tensor<float>({-1, -2, -3, -4}, {1, 2, 2});
  const auto at_opset = [&](std::int64_t opset, const onnx::Node& node) {
    graph.opset = opset;
    graph.nodes = {node};
    return load()(x).values<float>();
  };
  const onnx::Node prelu{"PRelu", {"x", "pair"}, {"y"}};
  BOOST_TEST(at_opset(6, prelu) == (Floats{-10, -20, -300, -400}));
  BOOST_TEST(at_opset(7, prelu) == (Floats{-10, -200, -30, -400}));

  const onnx::Node add{"Add", {"x", "pair"}, {"y"}, {{"broadcast", 1}, {"axis", 1}}};
  BOOST_TEST(at_opset(6, add) == (Floats{9, 8, 97, 96}));
  BOOST_TEST(fails([&] { at_opset(7, add); }, {"the attribute axis is not supported"}));

  const onnx::Node slice{"Slice",
                         {"x"},
                         {"y"},
                         {{"starts", Integers{1}}, {"ends", Integers{2}}, {"axes", Integers{2}}}};
  BOOST_TEST(at_opset(9, slice) == (Floats{-2, -4}));
  BOOST_TEST(fails([&] { at_opset(10, slice); }, {"input 2 is missing"}));

  const onnx::Node pad{"Pad", {"x"}, {"y"}, {{"pads", Integers{0, 0, 1, 0, 0, 0}}, {"value", 7.0}}};
  BOOST_TEST(at_opset(10, pad) == (Floats{7, -1, -2, 7, -3, -4}));

  set("matrix", tensor<float>({1, 10}, {2, 1}));
  const onnx::Node gemm{"Gemm", {"x", "matrix"}, {"y"}, {{"transA", 1}}};
  BOOST_TEST(at_opset(29, gemm) == (Floats{-31, -42}));
  BOOST_TEST(fails([&] { at_opset(28, gemm); }, {"needs two matrices"}));
  BOOST_TEST(fails([&] { at_opset(30, gemm); }, {"net.onnx", "opset 30", "knows is 29"}));
}

BOOST_AUTO_TEST_CASE(a_fixed_batch_size_is_freed_if_the_graph_allows) {
  graph.inputs[0].shape = {1, 2};
  set("shape", tensor(Integers{-1, 1, 2}));
  graph.nodes = {{"Reshape", {"x", "shape"}, {"y"}}};
  BOOST_TEST(to_string(load().outputs()[0].shape) == "[batch, 1, 2]");
  set("shape", tensor(Integers{1, -1, 1}));
  BOOST_TEST(to_string(load().outputs()[0].shape) == "[batch, 2, 1]");
  BOOST_TEST(warnings().empty());

  // Here the first 1 is no row, and a softmax along it would mix them.
  set("shape", tensor(Integers{1, 1, 2}));
  graph.nodes = {{"Reshape", {"x", "shape"}, {"r"}}, {"Softmax", {"r"}, {"y"}, {{"axis", 0}}}};
  BOOST_TEST(to_string(load().inputs()[0].shape) == "[1, 2]");
  BOOST_TEST(mentions(warnings().at(0), {"one batch size", "Softmax: it mixes the rows"}));

  graph.inputs[0].shape = {2, 3};
  set("shape", tensor(Integers{3, 2}));
  graph.nodes = {{"Reshape", {"x", "shape"}, {"y"}}};
  BOOST_TEST(to_string(load().inputs()[0].shape) == "[2, 3]");
  BOOST_TEST(mentions(warnings().at(1), {"cuts through the rows"}));
}

BOOST_AUTO_TEST_CASE(fixed_rows_are_followed_through_a_token_heads_and_a_first_state) {
  const Tensor token = randn({1, 1, 4});
  const Tensor gates = randn({1, 4, 4});
  const Tensor x = randn({5, 2, 4});
  // A `rows` of 0 stands for the free size, with which the same graph is the reference.
  const auto exported = [&](std::int64_t rows) {
    const auto times = [&](std::int64_t n) { return rows == 0 ? -1 : n * rows; };
    graph.inputs[0].shape = {rows == 0 ? batch : Dim(rows), 2, 4};
    set("a.token", token);
    set("a.gates", gates);
    set("val_1", zeros({1, std::max<std::int64_t>(rows, 1), 4}));
    set("fixed", tensor(Integers{rows, 1, 1}));
    set("ones", tensor(Integers{1, 1}));
    set("heads", tensor(Integers{3, times(2), 2}));
    set("merged", tensor(Integers{times(3), 4}));
    set("steps", tensor(Integers{3, times(1), 4}));
    set("flat", tensor(Integers{times(1), 4}));
    const onnx::Attribute swap = Integers{1, 0, 2};
    graph.nodes = {
        {"Shape", {"x"}, {"rows"}, {{"end", 1}}},
        {"Concat", {"rows", "ones"}, {"free"}, {{"axis", 0}}},
        {"Expand", {"a.token", rows == 0 ? "free" : "fixed"}, {"tokens"}},
        {"Concat", {"tokens", "x"}, {"all"}, {{"axis", 1}}},
        {"Transpose", {"all"}, {"t"}, {{"perm", swap}}},
        {"Reshape", {"t", "heads"}, {"h"}},
        {"Softmax", {"h"}, {"s"}, {{"axis", 0}}},
        {"Reshape", {"s", "merged"}, {"m"}},
        {"Softmax", {"m"}, {"n"}},
        {"Reshape", {"n", "steps"}, {"r"}},
        {"RNN", {"r", "a.gates", "a.gates", "", "", rows == 0 ? "" : "val_1"}, {"", "z"}},
        {"Reshape", {"z", "flat"}, {"f"}},
        {"Expand", {"f", rows == 0 ? "ones" : "flat"}, {"y"}}};
    return load();
  };
  const Tensor wanted = exported(0)(x);
  for (const std::int64_t rows : {1, 2, 3}) {
    const Plan plan = exported(rows);
    BOOST_TEST(near(plan(x), wanted, 1e-6));
    BOOST_TEST(!plan.weights().contains("val_1"));
  }
  BOOST_TEST(warnings().empty());
}

BOOST_AUTO_TEST_CASE(a_scaled_random_mask_has_two_modes) {
  graph.inputs[0].shape = {batch, 1000};
  set("w", ones({1000}));
  set("keep", full({}, 0.75));
  set("scale", full({}, 0.75));
  graph.nodes = {{"RandomUniformLike", {"x"}, {"lots"}, {{"low", 0.0}, {"high", 1.0}}},
                 {"CastLike", {"keep", "lots"}, {"p"}},
                 {"Less", {"lots", "p"}, {"kept"}},
                 {"CastLike", {"kept", "x"}, {"ones"}},
                 {"Div", {"ones", "scale"}, {"mask"}},
                 {"Mul", {"w", "mask"}, {"y"}}};
  const Plan plan = load();
  const Tensor x = ones({1, 1000});
  BOOST_TEST(near(plan(x), x));
  const Tensor moved = (1 - step(plan, x).weights.at("w")) * 1000;
  BOOST_TEST(std::abs(sum(eq(moved, 0)).item() - 250) < 60);
  BOOST_TEST(std::abs(amax(moved).item() - 1 / 0.75) < 1e-3);

  set("scale", full({}, 2));
  BOOST_TEST(fails([&] { load(); }, {"not scaled as dropout is"}));
  graph.nodes.back().inputs[1] = "ones";
  BOOST_TEST(fails([&] { load(); }, {"support: RandomUniformLike"}));
}

BOOST_AUTO_TEST_CASE(lost_names_and_merged_weights_are_told) {
  set("onnx::MatMul_7", ones({2, 2}));
  set("a.bias", zeros({2}));
  set("a.scale", tensor<float>({1, 2}));
  graph.nodes = {{"Identity", {"a.bias"}, {"b.bias"}},
                 {"Identity", {"a.scale"}, {"b.scale"}},
                 {"MatMul", {"x", "onnx::MatMul_7"}, {"p"}},
                 {"Sum", {"p", "a.bias", "b.bias", "a.scale", "b.scale"}, {"y"}}};
  const Weights weights = load().weights();
  BOOST_TEST((weights.size() == 4 && weights.contains("b.bias")));
  BOOST_TEST(mentions(warnings().at(0), {"onnx::MatMul_7", "load_state_dict", "docs/onnx.md"}));
  BOOST_TEST(mentions(warnings().at(1), {"b.scale", "trains as one"}));
}

BOOST_AUTO_TEST_CASE(all_that_is_unsupported_is_named_at_once) {
  graph.nodes = {{"Det", {"x"}, {"a"}},
                 {"Acos", {"a"}, {"b"}},
                 {"Det", {"b"}, {"y"}},
                 {"Unique", {"x"}, {"unused"}}};
  BOOST_TEST(fails([&] { load(); }, {"net.onnx", "support: Acos, Det"}));
  const std::string half = field(7, field(5, field(2, 10) + field(8, "h")));
  BOOST_TEST(fails([&] { load(scratch.read(file) + half); }, {"Acos, Det, the type FLOAT16"}));

  graph.nodes = {{"Add", {"x", "x"}, {"y"}, {{"broadcast", 1}}}};
  BOOST_TEST(fails([&] { load(); }, {"Add: the attribute broadcast is not supported"}));
}

BOOST_AUTO_TEST_CASE(a_graph_that_makes_no_sense_is_refused) {
  graph.nodes = {{"Relu", {"y"}, {"a"}}, {"Relu", {"a"}, {"y"}}};
  BOOST_TEST(fails([&] { load(); }, {"nothing defines \"y\""}));
  graph.nodes = {{"Relu", {"x"}, {"y"}}, {"Relu", {"x"}, {"y"}}};
  BOOST_TEST(fails([&] { load(); }, {"\"y\" is defined twice"}));
  graph.nodes = {{"Gemm", {"x"}, {"y"}}};
  BOOST_TEST(fails([&] { load(); }, {"Gemm: input 2 is missing"}));
  graph.nodes = {{"Pad", {"x"}, {"y"}}};
  BOOST_TEST(fails([&] { load(); }, {"Pad: input 2 is missing"}));
  set("huge", tensor(Integers{1 << 20, 1 << 20}));
  graph.nodes = {{"ConstantOfShape", {"huge"}, {"y"}}};
  BOOST_TEST(fails([&] { load(); }, {"its constants takes more than"}));
}

BOOST_AUTO_TEST_CASE(export_keeps_names_and_roles) {
  const Tensor scale = parameter("val_3", tensor<float>({2, 3}));
  const Tensor shift = buffer("x", tensor<float>({1, 1}));
  const Tensor fixed = tensor<float>({5, 7});
  save_onnx(file,
            trace([&](const Tensor& x) { return x * scale + shift + fixed; }, graph.inputs[0]));
  const Weights expected{{"val_3", tensor<float>({1.5, 2.5})}, {"x", ones({2})}};
  BOOST_TEST(near(step(load_onnx(file), ones({1, 2})).weights, expected));

  const Plan noisy = trace([](const Tensor& x) { return x + rand(x.shape()); }, graph.inputs[0]);
  BOOST_TEST(fails([&] { save_onnx(file, noisy); }, {"draws random numbers"}));
}

BOOST_FIXTURE_TEST_CASE(pytorch_s_notes_tell_buffers_from_parameters, Incomplete) {
  const std::string key = "pkg.torch.export.graph_signature.InputSpec.";
  const auto noted = [&](const std::string& kind, const std::string& persistent) {
    const std::string notes =
        entry(4, key + "kind", kind) + entry(4, key + "persistent", persistent);
    return load(start + initializer("w", 2, field(9, std::string(8, '\0'))) +
                field(7, field(13, field(1, "w") + notes)));
  };
  const Tensor x = ones({1, 2});
  BOOST_TEST(near(step(noted("PARAMETER", "None"), x).weights.at("w"), full({2}, -0.5)));
  std::ostringstream listing;
  listing << noted("BUFFER", "True");
  BOOST_TEST(mentions(listing.str(), {"buffer    w"}));
  BOOST_TEST(noted("BUFFER", "False").weights().empty());
}

BOOST_FIXTURE_TEST_CASE(pytorch_s_notes_tell_what_was_folded_away, Incomplete) {
  const std::string signature =
      "# inputs\np_bn_weight: PARAMETER target='bn.weight'\n"
      "b_n: BUFFER target='bn.num_batches_tracked' persistent=True\nx: USER_INPUT\n";
  const std::string note = entry(16, "pkg.torch.export.ExportedProgram.graph_signature", signature);
  const Plan plan = load(start + initializer("w", 1, field(9, "1234")) + field(7, note));
  BOOST_TEST(plan.weights().empty(), "a number that was no weight in PyTorch is not trained");
  BOOST_TEST(mentions(warnings().at(0), {"left out the weight \"bn.weight\":", "batch norm"}));
}

BOOST_FIXTURE_TEST_CASE(external_data_stays_in_the_folder, Incomplete) {
  const auto from = [&](const std::string& location, const std::string& offset = "0") {
    return load(start + initializer("w", 2, external(location, offset)));
  };
  BOOST_TEST(near(from("data/w.bin", "4").weights().at("w"), tensor<float>({1, 2})));

  const fs::path outside = scratch.write("outside.bin", std::string(8, 'x'));
  fs::create_symlink(outside, scratch / "model/link");
  fs::create_directory_symlink(scratch.path(), scratch / "model/up");
  for (const char* location :
       {"../outside.bin", "data/../../outside.bin", outside.c_str(), "link", "up/outside.bin"}) {
    BOOST_TEST(fails([&] { from(location); }, {"leaves the model's folder", location}));
  }
  BOOST_TEST(fails([&] { from("gone.bin"); }, {"\"w\"", "gone.bin", "No such file"}));
  BOOST_TEST(fails([&] { from("data"); }, {"Is a directory"}));
  BOOST_TEST(fails([&] { from("data/w.bin", "5"); }, {"too short"}));
  BOOST_TEST(fails([&] { from("data/w.bin", "18446744073709551615"); }, {"too short"}));
  BOOST_TEST(fails([&] { from("data/w.bin", "-4"); }, {"not a number"}));
  const std::string twice =
      initializer("w", 2, external("data/w.bin")) + initializer("v", 2, external("./data/w.bin"));
  BOOST_TEST(fails([&] { load(start + twice); }, {"overlap"}));
}

BOOST_FIXTURE_TEST_CASE(a_file_that_lies_or_ends_early_is_refused, Incomplete) {
  constexpr std::uint64_t trillion = 1'000'000'000'000;
  const auto refused = [&](const std::string& more, std::string_view cause) {
    return fails([&] { load(start + more); }, {"net.onnx", cause});
  };
  BOOST_TEST(refused(initializer("w", trillion, field(9, "12345678")), "bytes, not 8"));
  BOOST_TEST(refused(initializer("w", trillion, ""), "do not fill"));
  BOOST_TEST(refused(initializer("w", trillion, external("data/w.bin")), "too short"));
  BOOST_TEST(refused(initializer("w", -1, ""), "negative length"));
  BOOST_TEST(refused(initializer(std::string(513, 'w'), 0, ""), "over 512 bytes"));

  std::string nested;
  for (int i = 0; i < 20; ++i) nested = field(1, field(5, field(6, nested)));
  BOOST_TEST(refused(field(7, nested), "nested more than 32"));
  std::string empty_nodes = field(1, "");
  while (empty_nodes.size() < 4'000'000) empty_nodes += empty_nodes;
  BOOST_TEST(refused(field(7, empty_nodes), "more than 2000000 fields"));

  set("w", ones({2}));
  load();
  const std::string whole = scratch.read(file);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    BOOST_TEST(fails([&] { load(whole.substr(0, size)); }, {"truncated"}));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
