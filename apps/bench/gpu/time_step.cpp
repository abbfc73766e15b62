// weft-time-step: Weft's side of ../peers/compare_steps.py, which writes its files and runs it.

#include <charconv>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <weft/weft.hpp>

#include "../bench.hpp"
#include "../models.hpp"

namespace bench {
namespace {

using namespace weft;

constexpr const char* usage = R"(Usage: weft-time-step MODEL FOLDER DEVICE PRECISION STEPS

MODEL is lenet, resnet18 or gpt2. FOLDER has its weights.safetensors, and one batch in x.npy and
labels.npy. Prints JSON: the mean loss of the first three steps, and the seconds that each of STEPS
further steps takes.)";

constexpr std::int64_t first_steps = 3;

/// As GptLayer in ../peers/real_models.py.
struct GptLayer : nn::Module {
  explicit GptLayer(std::int64_t width)
      : heads(width / 64), project(add<nn::Linear>("project", width, width)) {
    qkv.then<nn::LayerNorm>(Shape{width}).then<nn::Linear>(width, 3 * width);
    mlp.then<nn::LayerNorm>(Shape{width}).then<nn::Linear>(width, 4 * width).then<nn::GELU>();
    mlp.then<nn::Linear>(4 * width, width);
  }

  Tensor forward(const Tensor& x) override {
    const Tensor all = reshape(qkv(x), {x.size(0), x.size(1), 3, heads, 64});
    const auto part = [&](std::int64_t i) { return transpose(select(all, 2, i), 1, 2); };
    const Tensor attended =
        scaled_dot_product_attention(part(0), part(1), part(2), {.causal = true});
    const Tensor mixed = x + project(flatten(transpose(attended, 1, 2), 2));
    return mixed + mlp(mixed);
  }

  std::int64_t heads;
  nn::Sequential& qkv = add<nn::Sequential>("qkv");
  nn::Linear& project;
  nn::Sequential& mlp = add<nn::Sequential>("mlp");
};

/// A GPT-2 of the size that the weights have. It scores the words with their embeddings.
struct Gpt2 : nn::Module {
  explicit Gpt2(const Weights& weights)
      : positions(add_parameter("positions", weights.at("positions"))),
        words(add<nn::Embedding>("words", weights.at("words.weight").size(0), positions.size(1))) {
    while (weights.contains("layers." + std::to_string(layers.size()) + ".project.weight")) {
      layers.then<GptLayer>(positions.size(1));
    }
    head.then<nn::LayerNorm>(Shape{positions.size(1)});
  }

  Tensor forward(const Tensor& tokens) override {
    return linear(head(layers(words(tokens) + positions)), words.weight);
  }

  Tensor positions;
  nn::Embedding& words;
  nn::Sequential& layers = add<nn::Sequential>("layers");
  nn::Sequential& head = add<nn::Sequential>("head");
};

Model model_named(const std::string& name, const Weights& weights) {
  if (name == "lenet") return lenet();
  if (name == "resnet18") return imagenet_resnet18();
  if (name == "gpt2") return std::make_shared<Gpt2>(weights);
  throw std::runtime_error("there is no model " + name + "\n" + usage);
}

Precision precision_named(const std::string& name) {
  if (name == "float32") return Precision::float32;
  if (name == "tf32") return Precision::tf32;
  if (name == "bfloat16") return Precision::bfloat16;
  throw std::runtime_error("a precision is float32, tf32 or bfloat16, not " + name);
}

std::int64_t parse_steps(const std::string& text) {
  std::int64_t steps = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), steps);
  if (error == std::errc() && *end == '\0' && steps > 0 && steps <= 1'000'000) return steps;
  throw std::runtime_error("STEPS must be from 1 to 1000000, not " + text);
}

Port port_like(const std::string& name, const Tensor& rows) {
  Shape shape = rows.shape();
  shape[0] = batch;
  return {name, shape, rows.dtype()};
}

void time_step(const std::vector<std::string>& arguments) {
  if (arguments.size() != 5) throw std::runtime_error(usage);
  const std::filesystem::path folder = arguments[1];
  const Device device = parse_device(arguments[2]);
  const Precision precision = precision_named(arguments[3]);
  const std::int64_t steps = parse_steps(arguments[4]);

  const Weights weights = load_weights(folder / "weights.safetensors");
  const Dataset rows = load_dataset(folder / "x.npy", folder / "labels.npy");
  const Plan model = trace(*model_named(arguments[0], weights), port_like("x", rows.features()));
  const auto loss = [](const Tensor& scores, const Tensor& labels) {
    return cross_entropy(reshape(scores, {-1, scores.size(-1)}), flatten(labels));
  };
  TrainingConfig config{
      .model = model,
      .loss = trace(loss, model.outputs()[0], port_like("labels", rows.labels().value())),
      .optimizer = optim::SGDOptions{.lr = 0.01, .momentum = 0.9},
      .schedule = {.batch = rows.size(), .shuffle = false},
      .precision = precision};
  if (arguments[0] == "gpt2") config.optimizer = optim::AdamWOptions{.lr = 3e-4};

  const auto train_for = [&](std::int64_t count) {
    config.schedule.steps = count;
    return train(config, rows, weights, {}, "home", device).loss;
  };
  // The first call also checks the GPU and loads its libraries. Each call compiles the step and
  // moves the weights, which the difference of two calls leaves out.
  const double first_loss = train_for(first_steps);
  const double setup = seconds_of({}, [&] { train_for(first_steps); });
  const double all = seconds_of({}, [&] { train_for(first_steps + steps); });
  std::cout << std::setprecision(9) << R"({"loss": )" << first_loss << R"(, "seconds": )"
            << (all - setup) / static_cast<double>(steps) << "}\n";
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::time_step({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "weft-time-step: " << error.what() << '\n';
    return 1;
  }
}
