// The launches and the memory traffic of one AdamW step of real models. A step is recorded and
// compiled as a job's is, and then queued on the stand-in, which counts and runs nothing.

#include <dlfcn.h>

#include <cstdlib>
#include <iostream>
#include <weft/functional.hpp>

#include "runtime/compile/executable.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/train/parameter_update.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "runtime/transforms/forward_passes.hpp"
#include "tests/cuda/bytes_moved.hpp"

namespace weft::test {
namespace {

using namespace detail;

/// The stand-in's function that counts launches. Null on a real GPU.
auto launch_counter() {
  list_devices();  // Loads the module.
  const char* path = std::getenv("WEFT_CUDA_MODULE");
  void* module = path != nullptr ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : nullptr;
  void* function = module != nullptr ? dlsym(module, "weft_count_launches") : nullptr;
  return reinterpret_cast<int (*)(const std::function<void()>&)>(function);
}

/// A GPU that gives addresses without memory, and adds up the bytes that its kernels move.
struct TrafficMeter final : kernels::Backend {
  std::shared_ptr<kernels::Backend> gpu = kernels::open_backend(cuda(0));
  std::uintptr_t next_address = 256;
  std::int64_t bytes_moved = 0;
  int float64_kernels = 0;

  Device device() const override { return gpu->device(); }
  std::string description() const override { return gpu->description(); }
  std::size_t free_bytes() override { return gpu->free_bytes(); }
  kernels::Memory allocate(std::size_t bytes) override {
    const auto address = std::exchange(next_address, next_address + ((bytes / 256 + 1) * 256));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<std::byte*>(address), [](std::byte*) {}};
  }
  void launch(const kernels::Kernel& kernel) override {
    bytes_moved += std::visit(kernels::test::BytesMoved(), kernel);
    const auto* binary = std::get_if<kernels::Binary>(&kernel);
    if (binary != nullptr && binary->dtype == DType::float64) ++float64_kernels;
    gpu->launch(kernel);
  }
  void launch_chains(std::span<const kernels::FusedElementwise> chains) override {
    for (const auto& chain : chains) bytes_moved += kernels::test::BytesMoved()(chain);
    gpu->launch_chains(chains);
  }

  void upload(void* /*to*/, const void* /*host*/, std::size_t /*bytes*/) override { refuse(); }
  void download(void* /*host*/, const void* /*from*/, std::size_t /*bytes*/) override { refuse(); }
  void synchronize() override { refuse(); }
  std::function<void()> record(std::function<void()> /*work*/) override { refuse(); }
  [[noreturn]] static void refuse() { throw Error("a step only launches kernels"); }
};

struct StepCost {
  std::int64_t weights = 0;
  int launches = 0;
  double gigabytes = 0;
  int float64_kernels = 0;
};

/// Records a model whose weights have only shapes.
class ShapedModel {
 public:
  ShapedModel() { recorder_->is_training_step = true; }

  Tensor input(const Shape& shape, DType dtype = DType::float32) {
    const Tensor tensor = recorder_->input({dtype, shape});
    read_only_.push_back(recorder_->id_of(tensor));
    return tensor;
  }
  Tensor weight(const Shape& shape) {
    return weights_.emplace_back(recorder_->input({DType::float32, shape}));
  }

  Tensor dense(const Tensor& x, std::int64_t out) {
    const Tensor matrix = weight({out, x.size(-1)});
    return linear(x, matrix, weight({out}));
  }

  Tensor norm(const Tensor& x) {
    const Shape shape{x.size(-1)};
    const Tensor scale = weight(shape);
    return layer_norm(x, shape, scale, weight(shape));
  }

  Tensor conv_and_norm(const Tensor& x, std::int64_t out, std::int64_t side, std::int64_t stride) {
    const Tensor y = conv2d(x, weight({out, x.size(1), side, side}), {}, {stride, side / 2});
    const Tensor scale = weight({out});
    const Tensor shift = weight({out});
    const Tensor mean = buffer({out});
    const Tensor variance = buffer({out});
    return batch_norm(y, mean, variance, scale, shift, {.training = true});
  }

  /// Adds the gradients and the optimiser's step, and counts.
  StepCost cost_of_step(const Tensor& loss, const char* name) {
    StepCost cost;
    for (const Tensor& each : weights_) cost.weights += each.numel();
    const Program program = finish(loss);
    TrafficMeter gpu;
    std::vector<Array> arrays;
    std::vector<const Array*> inputs;
    arrays.reserve(program.inputs.size());
    inputs.reserve(program.inputs.size());
    for (const Id id : program.inputs) {
      inputs.push_back(&arrays.emplace_back(Array::allocate(program.specs[id], gpu)));
    }
    Executable step = compile(program, gpu, {.updated = program.outputs.size()});
    cost.launches = launch_counter()([&] { step.run(inputs); });
    cost.gigabytes = static_cast<double>(gpu.bytes_moved) / 1e9;
    cost.float64_kernels = gpu.float64_kernels;
    std::cout << name << ": " << cost.launches << " launches, " << cost.gigabytes << " GB\n";
    return cost;
  }

 private:
  Tensor buffer(const Shape& shape) {
    const Tensor tensor = recorder_->input({DType::float32, shape});
    return buffers_.emplace_back(recorder_->id_of(tensor), tensor).second;
  }

  Program finish(const Tensor& loss) {
    Program& program = recorder_->program;
    optimize_forward(program);
    const Seed seed{recorder_->id_of(loss), recorder_->id_of(ones_like(loss))};
    std::vector<Id> wanted;
    wanted.reserve(weights_.size());
    for (const Tensor& each : weights_) wanted.push_back(recorder_->id_of(each));
    const auto found = differentiate(program, {&seed, 1}, wanted);

    std::vector<Id> inputs = wanted;
    ParameterStates states;
    ParameterGradients gradients;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      gradients[i] = recorder_->symbol(found[i].value());
      for (int moment = 0; moment < 2; ++moment) {
        inputs.push_back(recorder_->id_of(
            states[i].optimizer.emplace_back(recorder_->input(spec_of(weights_[i])))));
      }
    }
    const Tensor lr = input({}, DType::float64);
    update_parameters({optim::AdamWOptions()}, weights_, states, gradients, lr,
                      input({}, DType::float64));

    std::vector<Tensor> outputs = weights_;
    for (const auto& [position, own] : states) {
      outputs.insert(outputs.end(), own.optimizer.begin(), own.optimizer.end());
    }
    for (const auto& [id, value] : buffers_) {
      inputs.push_back(id);
      outputs.push_back(value);
    }
    const Tensor total = recorder_->input({DType::float64, {}});
    inputs.push_back(recorder_->id_of(total));
    outputs.push_back(total + loss.to(DType::float64));
    inputs.insert(inputs.end(), read_only_.begin(), read_only_.end());
    program.inputs = inputs;
    for (const Tensor& output : outputs) program.outputs.push_back(recorder_->id_of(output));
    Program step = compact(std::move(program));
    recorder_.reset();
    return step;
  }

  Untracked untracked_;
  std::optional<Recorder> recorder_{std::in_place};
  std::vector<Id> read_only_;
  std::vector<Tensor> weights_;
  std::vector<std::pair<Id, Tensor>> buffers_;  ///< Each as an input, and as it is now.
};

BOOST_AUTO_TEST_SUITE(cuda_step_cost, *boost::unit_test::precondition([](auto) {
                        return launch_counter() != nullptr;
                      }))

BOOST_AUTO_TEST_CASE(gpt2_small) {
  constexpr std::int64_t rows = 8;
  constexpr std::int64_t tokens = 1024;
  constexpr std::int64_t width = 768;
  constexpr std::int64_t heads = 12;
  constexpr std::int64_t words = 50'257;
  ShapedModel model;
  const Tensor table = model.weight({words, width});
  Tensor x = embedding(model.input({rows, tokens}, DType::int64), table);
  x = x + embedding(arange(tokens), model.weight({tokens, width}));
  for (int layer = 0; layer < 12; ++layer) {
    std::vector<Tensor> parts = split(model.dense(model.norm(x), 3 * width), width, 2);
    for (Tensor& part : parts)
      part = transpose(reshape(part, {rows, tokens, heads, width / heads}), 1, 2);
    const Tensor attended =
        scaled_dot_product_attention(parts[0], parts[1], parts[2], {.causal = true});
    x = x + model.dense(reshape(transpose(attended, 1, 2), x.shape()), width);
    x = x + model.dense(gelu(model.dense(model.norm(x), 4 * width), Gelu::tanh), width);
  }
  const Tensor logits = reshape(linear(model.norm(x), table), {rows * tokens, words});
  const Tensor labels = model.input({rows * tokens}, DType::int64);

  const StepCost cost = model.cost_of_step(cross_entropy(logits, labels), "GPT-2 small");
  BOOST_TEST(cost.weights == 124'439'808);
  BOOST_TEST(cost.launches < 1000);
  BOOST_TEST(cost.gigabytes < 100);
  // Adam's scalars are computed once, and not for each of the 148 tensors.
  BOOST_TEST(cost.float64_kernels < 15);
}

BOOST_AUTO_TEST_CASE(resnet18, *boost::unit_test::enable_if<WEFT_TEST_CUDNN>()) {
  ShapedModel model;
  Tensor x = relu(model.conv_and_norm(model.input({64, 3, 224, 224}), 64, 7, 2));
  x = max_pool2d(x, 3, {.stride = 2, .padding = 1});
  for (const std::int64_t out : {64, 64, 128, 128, 256, 256, 512, 512}) {
    const std::int64_t stride = out / std::int64_t{x.size(1)};
    const Tensor y = model.conv_and_norm(relu(model.conv_and_norm(x, out, 3, stride)), out, 3, 1);
    x = relu(y + (stride == 1 ? x : model.conv_and_norm(x, out, 1, stride)));
  }
  const Tensor logits = model.dense(flatten(adaptive_avg_pool2d(x, 1), 1), 1000);
  const Tensor labels = model.input({64}, DType::int64);

  const StepCost cost = model.cost_of_step(cross_entropy(logits, labels), "ResNet-18");
  BOOST_TEST(cost.weights == 11'689'512);
  BOOST_TEST(cost.launches < 500);
  BOOST_TEST(cost.gigabytes < 15);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::test
