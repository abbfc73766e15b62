// The readers of models: plans, checkpoints and ONNX. What they accept is run, and trained.

#include <google/protobuf/unknown_field_set.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <sstream>
#include <weft/autograd.hpp>
#include <weft/checkpoint.hpp>
#include <weft/interceptor.hpp>
#include <weft/lora.hpp>
#include <weft/nn.hpp>
#include <weft/onnx.hpp>
#include <weft/privacy.hpp>

#include "runtime/onnx/import.hpp"
#include "runtime/onnx/torch_metadata.hpp"
#include "runtime/parallel/parallel_checkpoint.hpp"
#include "runtime/plan/frozen_file.hpp"
#include "runtime/plan/frozen_weights.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/privacy/ledger.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/samples.hpp"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;
using test::Sample;

/// Each named length is one more than the batch size.
Shape shape_at(const Port& port, std::int64_t rows) {
  return detail::example_of({port.dtype, port.shape}, rows + 1, {{detail::batch_name, rows}}).shape;
}

Tensor values_for(const Port& port, std::int64_t rows) {
  return (rand(shape_at(port, rows)) * 2).to(port.dtype);
}

void run_both_ways(const Plan& plan, std::int64_t rows) {
  const SmallMachine machine;
  std::vector<Tensor> inputs;
  for (const Port& port : plan.inputs()) {
    const Tensor x = values_for(port, rows);
    inputs.push_back(is_floating(port.dtype) ? parameter("x", x) : x);
  }
  const std::vector<Tensor> outputs = plan.run(inputs);
  const std::vector<Port> ports = plan.outputs();
  std::vector<detail::Spec> given;
  given.reserve(inputs.size());
  for (const Tensor& input : inputs) given.push_back(detail::spec_of(input));
  const detail::Lengths lengths = detail::lengths_of(plan.data(), given);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    require(outputs.at(i).dtype() == ports[i].dtype &&
                outputs[i].shape() == detail::substitute(ports[i].shape, lengths),
            "a plan gives what it declares");
  }
  if (outputs[0].requires_grad()) succeeds([&] { sum(outputs[0]).backward(); });
}

void train_a_step(const Plan& plan, std::int64_t rows) {
  const SmallMachine machine;
  const Plan loss = trace([](const Tensor& y, const Tensor&) { return sum(y); }, plan.outputs()[0],
                          {"labels", {batch}});
  const TrainingConfig config{plan, loss, optim::SGDOptions(), {.batch = rows}, "rows", true};
  train(config, Dataset(values_for(plan.inputs()[0], rows), zeros({rows})), plan.weights());
}

/// Runs a plan, and trains it if it has one input and weights.
bool use(const Plan& plan, std::int64_t rows, bool must_train) {
  std::ostringstream() << plan << plan.fingerprint();
  if (is_long(plan)) return false;
  bool trained = true;
  if (plan.inputs().size() == 1 && !plan.weights().empty()) {
    trained = succeeds([&] { train_a_step(plan, rows); });
    if (rows == 1) succeeds([&] { train_a_step(plan.freeze({"0"}), rows); });
  }
  run_both_ways(plan, rows);
  if (has_lora(plan)) {
    succeeds([&] { save_adapter(scratch() / "adapter", plan); });
    succeeds([&] { run_both_ways(merge_lora(plan), rows); });
  }
  return trained || !must_train;
}

/// Takes a sample's inputs, with a free batch size.
Plan function_of(const Sample& sample) {
  std::vector<Port> ports;
  for (const Tensor& input : sample.inputs) {
    Port& port = ports.emplace_back(Port{"x", input.shape(), input.dtype()});
    for (std::size_t axis = 0; axis < input.rank(); ++axis) {
      if (port.shape[axis] == Dim(Sample::rows)) port.shape[axis] = batch;
    }
  }
  return trace([&](const std::vector<Tensor>& x) { return std::vector{sample.function(x)}; },
               ports);
}

/// Holds a sample's inputs as its weights and constants.
Plan model_of(const Sample& sample) {
  std::vector<Tensor> held;
  held.reserve(sample.inputs.size());
  for (const Tensor& x : sample.inputs) {
    held.push_back(is_floating(x.dtype()) ? parameter(std::to_string(held.size()), x) : x);
  }
  return trace([&](const Tensor& x) { return x * sum(sample.function(held)); }, {"x", {batch}});
}

const Plan& adapted_plan() {
  static const Plan plan = [] {
    manual_seed(0);
    nn::Sequential net;
    net.then<nn::Linear>(2, 3);
    return add_lora(trace(net, {"x", {batch, 2}}), {.rank = 1, .targets = {"0"}, .dropout = 0.5});
  }();
  return plan;
}

/// Saves that plan without its frozen weights, and returns the name of the file that has them.
std::string save_adapted_plan() {
  detail::save_without_frozen(scratch() / "adapted.plan", adapted_plan());
  return detail::frozen_file_name(detail::frozen_id(adapted_plan().data()));
}

/// Two small ones for each function of tensors, and three networks.
std::vector<Plan> sample_plans() {
  std::vector<Plan> all;
  std::set<std::string> seen;
  for (const Sample& sample : test::samples(DType::float32)) {
    const auto is_large = [](const Tensor& x) { return x.numel() > 500; };
    if (std::ranges::any_of(sample.inputs, is_large)) continue;
    if (!seen.insert(sample.name.substr(0, sample.name.find('('))).second) continue;
    all.push_back(function_of(sample));
    if (const Plan model = model_of(sample); !model.gradient_report().parameters.empty()) {
      all.push_back(model);
    }
  }
  nn::Sequential net;
  net.then<nn::Conv2d>(1, 2, 3).then<nn::BatchNorm>(2).then<nn::MaxPool2d>(2);
  net.then<nn::Dropout>().then<nn::Linear>(2, 3);
  all.push_back(trace(net, {"images", {batch, 1, 6, 6}}));

  nn::Conv1d strided(1, 2, 3, Conv1dOptions{.stride = 2, .padding = 1});
  const auto of_any_length = [&](const Tensor& x) {
    const Tensor y = strided(narrow(x, 2, 1, x.size(2) - 1));
    return mean(y * arange(y.size(2)), 2);
  };
  all.push_back(trace(of_any_length, {"signal", {batch, 1, free_length("time")}})
                    .with_output_names({"level"}));
  all.push_back(adapted_plan());
  return all;
}

/// The first byte of an input gives the batch size.
const std::string five_rows = byte(Sample::rows);

std::int64_t take_rows(std::string_view& input) {
  return take_byte(input) % (Sample::rows + 1);
}

const TrainingConfig& parallel_config() {
  static const TrainingConfig config = [] {
    nn::Linear layer(32, 32, false);
    return TrainingConfig{.model = trace(layer, {"x", {batch, 32}})};
  }();
  return config;
}

void save_parallel_checkpoint(const fs::path& folder) {
  const TrainingConfig& config = parallel_config();
  fs::create_directories(folder);
  detail::save_checkpoint_part(detail::part_file(folder, "id", 0), config,
                               {{0, {config.model.data().weights[0].value}}});
  detail::save_checkpoint_index(folder, "id", 1, config, {.steps = 1});
}

// Plans, their frozen weights, checkpoints and privacy ledgers. A file's start picks the reader.
// The checksum of the first three is put right. That of a ledger is the last thing that its reader
// checks.

bool read_container(std::string_view input) {
  const std::int64_t rows = take_rows(input);
  if (input.starts_with('{')) {
    PrivacyAccountant::from_ledger(file_of(input)).epsilon(1e-5);
    return true;
  }
  std::string bytes(input);
  if (bytes.size() >= 4) {
    const std::size_t end = bytes.size() - 4;
    const uLong sum = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), end);
    std::memcpy(&bytes[end], &sum, 4);
  }
  if (bytes.starts_with("WEFTFROZ")) {
    static const std::string name = save_adapted_plan();
    scratch().write(name, bytes);
    return use(Plan::load(scratch() / "adapted.plan"), rows, true);
  }
  if (!bytes.starts_with("WEFTCKPT")) return use(Plan::load(file_of(bytes)), rows, true);
  const Checkpoint checkpoint = Checkpoint::load(file_of(bytes));
  for (const auto& [name, weight] : checkpoint.model) weight.values<double>();
  // The same file as the index of a parallel checkpoint, and as its part.
  const fs::path folder = scratch() / "parallel";
  for (const fs::path& file : {folder / "index", detail::part_file(folder, "id", 0)}) {
    save_parallel_checkpoint(folder);
    scratch().write(file, bytes);
    succeeds([&] { detail::map_parallel_checkpoint(folder, parallel_config()); });
  }
  return true;
}

Seeds container_seeds() {
  Seeds seeds;
  const auto add = [&](const auto& value) {
    value.save(scratch() / "seed");
    seeds.push_back(five_rows + scratch().read("seed"));
  };
  for (const Plan& plan : sample_plans()) add(plan);
  seeds.push_back(five_rows + scratch().read(save_adapted_plan()));
  add(Checkpoint{"job",
                 3,
                 {{"strategy", "fedavg"}},
                 {{"w", ones({2, 3})}, {"count", arange(1)}},
                 {{"mask", ones({2}, DType::boolean)}},
                 {{"north", 2}},
                 {{"note", "text"}}});
  save_parallel_checkpoint(scratch() / "parallel");
  for (const char* name : {"parallel/index", "parallel/part-id-0"}) {
    seeds.push_back(five_rows + scratch().read(name));
  }
  const detail::Ledger ledger(scratch().path(), "rows", {.epsilon = 10});
  ledger.check({1, 0.01, 1});
  seeds.push_back(five_rows + scratch().read(ledger.file()));
  return seeds;
}

// ONNX.

Plan import_small(const fs::path& file) {
  // A file may have constants worked out, and layers unrolled, far beyond what is quick.
  const SmallMachine machine;
  int ops = 0;
  const Interceptor counter([&](const Call& call) {
    if (++ops > 2000) throw Error("it has too many ops to fuzz");
    return dispatch(call);
  });
  return load_onnx(file);
}

bool read_onnx(std::string_view input) {
  static const fs::path external = scratch().write("data", std::string(64, '\1'));
  const std::int64_t rows = take_rows(input);
  const fs::path file = file_of(input);
  succeeds([&] { load_onnx_preparation(file); });
  return use(import_small(file), rows, false);
}

/// One of ONNX's own tests. All its inputs but the first become initialisers, as in a real model.
void write_node_test(const fs::path& folder, const fs::path& file) {
  onnx::Graph graph = onnx::read_graph(folder / "model.onnx");
  if (!onnx::unsupported(graph).empty()) throw Error("it is not supported");
  for (std::size_t i = graph.inputs.size(); i-- > 1; graph.inputs.pop_back()) {
    const fs::path stored = folder / ("test_data_set_0/input_" + std::to_string(i) + ".pb");
    graph.initializers[graph.inputs[i].name] = {onnx::read_tensor(stored)};
  }
  onnx::write_graph(file, graph);
}

/// A model with each kind of note that PyTorch's newer exporter writes.
std::string noted_model(const fs::path& file) {
  const auto called = [](onnx::Node node, const std::string& call, const std::string& trace = "") {
    node.metadata = {{onnx::call_key,
                      "%" + node.outputs[0] +
                          " : [num_users=1] = call_function[target=torch.ops.aten." + call + "})"},
                     {onnx::stack_trace_key, trace}};
    return node;
  };
  const std::string frames =
      "File \"/a/net.py\", line 2, in forward\n  F.apply(h)\n  File \"net.py\", line 7, in forward";
  onnx::write_graph(
      file,
      {.opset = 20,
       .inputs = {{"x", {batch}, DType::int64}},
       .outputs = {{"y"}},
       .initializers =
           {{"w", {ones({2, 2})}}, {"b", {ones({2})}}, {"v", {ones({2})}}, {"u", {ones({2})}}},
       .nodes = {called({"Gather", {"w", "x"}, {"e"}},
                        "embedding.default](args = (%w, %x, 1), kwargs = {scale_grad_by_freq: True",
                        frames),
                 called({"Identity", {"e"}, {"detach"}}, "detach.default](args = (%e,), kwargs = {",
                        frames),
                 called({"Add", {"u", "v"}, {"t"}}, "add.Tensor](args = (%u, %v), kwargs = {",
                        "File \"<eval_with_key>.4\", line 5, in forward"),
                 called({"Add", {"e", "detach"}, {"a"}},
                        "add.Tensor](args = (%e, %detach_1), kwargs = {"),
                 called({"Softmax", {"a"}, {"s"}},
                        "scaled_dot_product_attention.default](args = (%a, [%e, %e]), kwargs = {"),
                 called({"BatchNormalization", {"s", "t", "v", "b", "b"}, {"y"}},
                        "batch_norm.default](args = (%s, %t, %v, %b, %b, False), kwargs = {")}});

  // What is appended to a message is merged with it.
  const auto field = [](int number, const std::string& bytes) {
    google::protobuf::UnknownFieldSet fields;
    *fields.AddLengthDelimited(number) = bytes;
    std::string message;
    require(fields.SerializeToString(&message), "a field can be written");
    return message;
  };
  const auto entry = [&](int number, const std::string& key, const std::string& value) {
    return field(number, field(1, "pkg." + key) + field(2, value));
  };
  const std::string signature =
      "p_w: PARAMETER target='w'\nb_u: BUFFER target='u' persistent=True\n"
      "t: BUFFER_MUTATION target='u'";
  return scratch().read(file) + field(2, "pytorch") +
         field(7,
               entry(16, "torch.export.ExportedProgram.graph_signature", signature) +
                   field(13, field(1, "w") + entry(4, "torch.export.graph_signature.InputSpec.kind",
                                                   "PARAMETER")) +
                   field(13, field(1, "v") +
                                 entry(4, "onnxscript.optimizer.folded_from", "['w', 'a']")));
}

Seeds onnx_seeds() {
  using namespace std::string_literals;
  Seeds seeds;
  const fs::path file = scratch() / "seed";
  const auto add_if_usable = [&](const auto& write) {
    if (!succeeds(write) || fs::file_size(file) > 3000) return;
    const std::string seed = five_rows + scratch().read(file);
    if (accepts(onnx_models, seed)) seeds.push_back(seed);
  };
  for (const Plan& plan : sample_plans()) add_if_usable([&] { save_onnx(file, plan); });
  std::set<fs::path> folders{fs::directory_iterator(WEFT_ONNX_NODE_TESTS), {}};
  for (const fs::path& folder : folders) add_if_usable([&] { write_node_test(folder, file); });
  require(seeds.size() > 400, "most samples and node tests give a seed");
  seeds.push_back(five_rows + noted_model(file));

  // What is appended to a message is merged with it: here, w as two floats of external data.
  onnx::write_graph(file, {.opset = 18,
                           .inputs = {{"x", {batch, 2}}},
                           .outputs = {{"y"}},
                           .nodes = {{"Add", {"x", "w"}, {"y"}}},
                           .preparation = "{}"});
  seeds.push_back(five_rows + scratch().read(file) +
                  "\x3A\x2A\x2A\x28\x08\x02\x10\x01\x42\x01w\x70\x01"
                  "\x6A\x10\x0A\x08location\x12\x04"
                  "data\x6A\x0B\x0A\x06offset\x12\x01"
                  "4"s);
  return seeds;
}

/// Changes, drops or repeats one field, at any depth. Returns false if the bytes are no message.
bool mutate_message(std::string& bytes, std::minstd_rand& random, const Scramble& scramble) {
  using Field = google::protobuf::UnknownField;
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(bytes) || fields.empty()) return false;
  const auto pick = [&] { return static_cast<int>(random() % fields.field_count()); };
  const auto size_of = [&](int i) {
    const Field& field = fields.field(i);
    return field.type() == Field::TYPE_LENGTH_DELIMITED ? field.length_delimited().size() : 0;
  };
  // Large fields hold more to change.
  int index = pick();
  while (random() % 4 != 0)
    index = std::max({index, pick()}, [&](int a, int b) { return size_of(a) < size_of(b); });

  Field& field = *fields.mutable_field(index);
  if (random() % 24 == 0) {
    fields.DeleteSubrange(index, 1);
  } else if (random() % 24 == 0) {
    fields.AddField(Field(field));
  } else if (field.type() == Field::TYPE_VARINT) {
    const std::uint64_t edge = random() % 2 == 0 ? 0 : std::uint64_t{1} << (random() % 64);
    field.set_varint(edge + random() % 9 - 3);
  } else if (field.type() == Field::TYPE_LENGTH_DELIMITED) {
    std::string& inner = *field.mutable_length_delimited();
    if (!mutate_message(inner, random, scramble)) scramble(inner);
  }
  return fields.SerializeToString(&bytes);
}

void mutate_onnx(std::string& input, std::minstd_rand& random, const Scramble& scramble) {
  std::string model = input.substr(input.empty() ? 0 : 1);
  if (!mutate_message(model, random, scramble)) scramble(model);
  input = byte(random()) + model;
}

}  // namespace

const Target plans{"plans", container_seeds, read_container};
const Target onnx_models{"onnx", onnx_seeds, read_onnx, mutate_onnx};

}  // namespace weft::fuzz
