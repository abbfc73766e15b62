// ONNX's own tests of single ops, and every op of Weft's through export and import.

#include <fmt/core.h>

#include <boost/test/unit_test.hpp>
#include <random>
#include <weft/onnx.hpp>
#include <weft/ops.hpp>

#include "runtime/onnx/import.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/samples.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

/// The cases whose ops Weft has, but not in that form, and the words of the refusal. docs/onnx.md
/// states each of these limits.
const std::map<std::string, std::string> refusals{
    {"test_averagepool_1d_dilations", "dilation"},
    {"test_averagepool_2d_dilations", "dilation"},
    {"test_maxpool_2d_dilations", "dilation"},
    {"test_maxpool_with_argmax", "output 2"},
    {"test_batchnorm_epsilon_training_mode", "output 2"},
    {"test_batchnorm_example_training_mode", "output 2"},
    {"test_lstm_with_peepholes", "a peephole"},
    {"test_resize_downsample_scales_cubic_A", "exclude_outside"},
    {"test_resize_upsample_scales_cubic_A", "exclude_outside"},
    {"test_resize_downsample_scales_cubic_align", "a fractional length"},
    {"test_resize_downsample_scales_linear_align", "a fractional length"},
    {"test_resize_tf_crop_and_resize", "tf_crop_and_resize"},
    {"test_scatternd_multiply", "the reduction mul"},
    {"test_split_to_sequence", "a sequence as an output"},
};

/// These expect the very mask that NumPy drew.
bool is_random(const std::string& name) {
  return name.starts_with("test_training_dropout") && name.find("zero_ratio") == std::string::npos;
}

std::vector<fs::path> node_cases() {
  std::vector<fs::path> folders{fs::directory_iterator(WEFT_ONNX_NODE_TESTS), {}};
  std::ranges::sort(folders);
  return folders;
}

/// Returns the first difference from the expected outputs, or "". The inputs that are settings
/// become constants, as they are in a real model.
std::string run_case(onnx::Graph graph, const fs::path& folder) {
  const auto stored = [&](std::string_view kind, std::size_t i) {
    return onnx::read_tensor(folder / fmt::format("test_data_set_0/{}_{}.pb", kind, i));
  };
  onnx::prune(graph);
  const std::set<std::string> settings = onnx::settings_of(graph);
  const std::vector<Port> ports = std::exchange(graph.inputs, {});
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Tensor value = stored("input", i);
    if (settings.contains(ports[i].name)) {
      graph.initializers[ports[i].name] = {value};
    } else {
      graph.inputs.push_back({ports[i].name, value.shape(), value.dtype()});
      inputs.push_back(value);
    }
  }
  onnx::assign_roles(graph);
  const std::vector<Tensor> outputs = onnx::trace_graph(graph, "model.onnx").run(inputs);
  // The expected windows were computed with 3.1415 for pi.
  const double tolerance =
      folder.filename().string().find("window") == std::string::npos ? 1e-5 : 1e-4;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    std::string found = difference(outputs[i], stored("output", i), tolerance);
    if (!found.empty()) return found;
  }
  return "";
}

/// Whether it casts to a type that Weft lacks.
bool has_other_cast(const onnx::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const onnx::Node& node) {
    return node.op == "Cast" &&
           !onnx::dtype_from_number(std::get<std::int64_t>(node.attributes.at("to")));
  });
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(onnx_nodes, FreshThread)

BOOST_AUTO_TEST_CASE(every_case_of_a_claimed_op_and_type_passes) {
  std::map<std::string, int> counts;
  for (const fs::path& folder : node_cases()) {
    const std::string name = folder.filename();
    BOOST_TEST_INFO_SCOPE(name);
    ++counts["all"];
    const onnx::Graph graph = onnx::read_graph(folder / "model.onnx");
    const auto refusal = std::ranges::find_if(
        refusals, [&](const auto& entry) { return name.starts_with(entry.first); });
    if (!onnx::unsupported(graph).empty() || has_other_cast(graph)) {
      ++counts["other ops or types"];
      BOOST_TEST(fails([&] { load_onnx(folder / "model.onnx"); }, {"support"}));
    } else if (refusal != refusals.end()) {
      ++counts["refused"];
      BOOST_TEST(fails([&] { run_case(graph, folder); }, {refusal->second, "is not supported"}));
    } else if (is_random(name)) {
      ++counts["random"];
    } else {
      std::string found;
      try {
        found = run_case(graph, folder);
      } catch (const Error& error) {
        found = error.what();
      }
      BOOST_TEST(found == "");
      ++counts[found.empty() ? "passed" : "failed"];
    }
  }
  for (const auto& [kind, count] : counts) BOOST_TEST_MESSAGE(kind << ": " << count);
  BOOST_TEST(counts["passed"] >= 696);
}

BOOST_AUTO_TEST_CASE(every_op_survives_export_and_import) {
  const Scratch scratch;
  for (const Sample& sample : samples(DType::float32)) {
    if (sample.trait == Sample::Trait::random) continue;
    BOOST_TEST_INFO_SCOPE(sample.name);
    std::vector<Port> ports;
    for (const Tensor& input : sample.inputs) {
      Port& port = ports.emplace_back(Port{"x", input.shape(), input.dtype()});
      for (std::size_t axis = 0; axis < input.rank(); ++axis) {
        if (port.shape[axis] == Dim(Sample::rows)) port.shape[axis] = batch;
      }
    }
    const auto listed = [&](const std::vector<Tensor>& x) {
      return std::vector{sample.function(x)};
    };
    const Plan plan = trace(listed, ports);
    if (sample.name.starts_with("grad(")) {
      BOOST_TEST(fails([&] { save_onnx(scratch / "op.onnx", plan); }, {"has a grad", "ONNX"}));
      continue;
    }
    std::string found;
    try {
      save_onnx(scratch / "op.onnx", plan);
      const Tensor result = load_onnx(scratch / "op.onnx").run(sample.inputs)[0];
      found = difference(result, plan.run(sample.inputs)[0], 1e-5);
    } catch (const Error& error) {
      found = error.what();
    }
    BOOST_TEST(found == "");
  }
}

BOOST_AUTO_TEST_CASE(a_changed_byte_gives_a_plan_or_an_error) {
  const Scratch scratch;
  std::mt19937 random(1);
  int loaded = 0;
  int refused = 0;
  for (const fs::path& folder : node_cases()) {
    if (!onnx::unsupported(onnx::read_graph(folder / "model.onnx")).empty()) continue;
    const std::string original = scratch.read(folder / "model.onnx");
    for (int i = 0; i < 10; ++i) {
      std::string bytes = original;
      bytes[random() % bytes.size()] = static_cast<char>(random() % (i % 2 == 0 ? 8 : 256));
      try {
        load_onnx(scratch.write("changed.onnx", bytes));
        ++loaded;
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  BOOST_TEST(loaded > 100);
  BOOST_TEST(refused > 100);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
