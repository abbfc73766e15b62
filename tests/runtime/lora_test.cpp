#include <weft/files.hpp>
#include <weft/lora.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/training.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using Names = std::vector<std::string>;

const Port rows{"x", {batch, 3, 4}};

Names names_in(const Weights& weights) {
  const auto names = std::views::keys(weights);
  return {names.begin(), names.end()};
}

/// GPT-2's linear layer, whose weight is [in, out].
struct Conv1D : nn::Module {
  Tensor weight = add_parameter("weight", randn({5, 6}));
  Tensor bias = add_parameter("bias", randn({6}));
  Tensor forward(const Tensor& x) override { return matmul(x, weight) + bias; }
};

struct Block : nn::Module {
  nn::Linear& query = add<nn::Linear>("query", 4, 5);
  Conv1D& mix = add<Conv1D>("mix");
  Tensor forward(const Tensor& x) override { return mix(tanh(query(x))); }
};

struct Net : nn::Module {
  Block& block = add<Block>("block");
  nn::Linear& pre_head = add<nn::Linear>("pre_head", 6, 6);
  nn::Linear& head = add<nn::Linear>("head", 6, 2);
  Tensor forward(const Tensor& x) override { return head(pre_head(tanh(block(x)))); }
};

Plan base_plan() {
  manual_seed(1);
  Net net;
  return trace(net, rows);
}

/// The plan with random values in each B, as if it had been trained.
Plan with_random_b(const Plan& plan) {
  Weights weights = plan.weights();
  for (auto& [name, value] : weights) {
    if (name.find("lora_B") != std::string::npos) value = randn(value.shape()) / 4;
  }
  return plan.with_weights(weights);
}

const LoraOptions options{.rank = 2, .alpha = 6, .targets = {"query", "*.mix"}, .train = {"head"}};

/// What tracing a PEFT-wrapped model gives: an adapted "fc", and a copy of "head". With `gain`, the
/// adapter's result is also multiplied by a weight, as in DoRA.
Plan wrapped_plan(bool gain = false) {
  Weights state;
  const auto add = [&](const std::string& name, const Shape& shape) {
    const std::string full = "base_model.model." + name;
    return state[full] = parameter(full, randn(shape));
  };
  const Tensor w = add("fc.base_layer.weight", {5, 4});
  const Tensor bias = add("fc.base_layer.bias", {5});
  const Tensor a = add("fc.lora_A.default.weight", {2, 4});
  const Tensor b = add("fc.lora_B.default.weight", {5, 2});
  const Tensor head = add("head.modules_to_save.default.weight", {2, 5});
  add("head.original_module.weight", {2, 5});
  const auto forward = [&](const std::vector<Tensor>& x) {
    const Tensor change = linear(linear(x[0], a), b) * 1.5;
    return std::vector{linear(linear(x[0], w, bias) + (gain ? change * bias : change), head)};
  };
  return trace(forward, {rows}, state).freeze({"*.base_layer", "*.original_module"});
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(lora, FreshThread)

BOOST_AUTO_TEST_CASE(an_adapter_adds_the_scaled_product_of_its_factors) {
  const Plan base = base_plan();
  const Plan fresh = add_lora(base, options);
  const Tensor x = randn({7, 3, 4});
  BOOST_TEST(near(fresh(x), base(x)));
  BOOST_TEST(fresh.frozen_weights() ==
             Names({"block.mix.bias", "block.mix.weight", "block.query.bias", "block.query.weight",
                    "pre_head.bias", "pre_head.weight"}));
  BOOST_TEST(fresh.gradient_report().missing.empty());
  const float largest =
      std::ranges::max(abs(fresh.weights().at("block.query.lora_A.weight")).values<float>());
  BOOST_TEST((largest > 0.2 && largest <= 0.5));

  const Plan trained = with_random_b(fresh);
  const Weights own = trained.weights();
  const auto change = [&](const std::string& module) {
    return matmul(own.at(module + ".lora_B.weight"), own.at(module + ".lora_A.weight")) * 3;
  };
  Weights expected = base.weights();
  expected["block.query.weight"] = expected["block.query.weight"] + change("block.query");
  expected["block.mix.weight"] =
      expected["block.mix.weight"] + transpose(change("block.mix"), 0, 1);
  BOOST_TEST(near(trained(x), base.with_weights(expected)(x), 1e-5));
  BOOST_TEST(!near(trained(x), base(x), 1e-2));

  const Plan merged = merge_lora(trained);
  BOOST_TEST(!has_lora(merged));
  BOOST_TEST(near(merged.weights(), expected, 1e-6));
  BOOST_TEST(near(merged(x), trained(x), 1e-5));
  BOOST_TEST(near(original_state_dict(trained), expected, 1e-6));
}

BOOST_AUTO_TEST_CASE(dropout_acts_on_the_adapter_in_training_alone) {
  LoraOptions dropping = options;
  dropping.dropout = 0.25;
  const Plan plain = with_random_b(add_lora(base_plan(), options));
  const Plan dropped = add_lora(base_plan(), dropping).with_weights(plain.weights());
  const Dataset data(randn({8, 3, 4}), randn({8, 3, 2}));
  BOOST_TEST(near(dropped(data.features()), plain(data.features())));
  const Plan loss = trace([](const Tensor& y, const Tensor& wanted) { return mse_loss(y, wanted); },
                          {"y", {batch, 3, 2}}, {"wanted", {batch, 3, 2}});
  const auto first_loss = [&](const Plan& model) {
    return train({model, loss, optim::SGDOptions{0.1}, {}, "rows"}, data, model.weights()).loss;
  };
  BOOST_TEST(first_loss(dropped) != first_loss(plain));
  BOOST_TEST(first_loss(add_lora(base_plan(), dropping)) == first_loss(base_plan()));

  const Scratch scratch;
  save_adapter(scratch / "adapter", dropped);
  BOOST_TEST(mentions(scratch.read("adapter/adapter_config.json"), {"\"lora_dropout\": 0.25,"}));
  BOOST_TEST(near(merge_lora(dropped).weights(), merge_lora(plain).weights()));
}

BOOST_AUTO_TEST_CASE(the_adapter_folder_has_pefts_names) {
  const Scratch scratch;
  LoraOptions with_bias = options;
  with_bias.train.emplace_back("query.bias");
  save_adapter(scratch.path(), add_lora(base_plan(), with_bias));
  Names names = names_in(load_weights(scratch / "adapter_model.safetensors"));
  for (std::string& name : names) {
    BOOST_REQUIRE(name.starts_with("base_model.model."));
    name.erase(0, std::string("base_model.model.").size());
  }
  BOOST_TEST(names == Names({"block.mix.lora_A.weight", "block.mix.lora_B.weight",
                             "block.query.base_layer.bias", "block.query.lora_A.weight",
                             "block.query.lora_B.weight", "head.bias", "head.weight",
                             "pre_head.bias", "pre_head.weight"}));
  BOOST_TEST(mentions(scratch.read("adapter_config.json"),
                      {"\"r\": 2,", "\"lora_alpha\": 6,", "\"block.query\"", "\"pre_head\""}));
}

BOOST_AUTO_TEST_CASE(merging_unties_an_adapted_head_from_its_embedding) {
  struct Head : nn::Module {
    Tensor weight;
    explicit Head(const Tensor& shared) : weight(add_parameter("weight", shared)) {}
    Tensor forward(const Tensor& x) override { return linear(x, weight); }
  };
  struct Model : nn::Module {
    nn::Embedding& embed = add<nn::Embedding>("embed", 5, 3);
    Head& head = add<Head>("head", embed.parameters()[0]);
    Tensor forward(const Tensor& x) override { return head(embed(x)); }
  } model;
  const Plan base = trace(model, {"ids", {batch}, DType::int64});
  BOOST_TEST(fails([&] { (void)add_lora(base, {.targets = {"embed"}}); }, {"end in: head"}));
  const Plan adapted = with_random_b(add_lora(base, {.targets = {"head"}}));
  BOOST_TEST(adapted.state_dict().contains("head.weight"));
  const Plan merged = merge_lora(adapted);
  BOOST_TEST(names_in(merged.weights()) == Names({"embed.weight", "head.weight"}));
  BOOST_TEST(near(merged.weights().at("embed.weight"), base.weights().at("embed.weight")));
  BOOST_TEST(near(merged(arange(5)), adapted(arange(5)), 1e-5));
}

BOOST_AUTO_TEST_CASE(frozen_weights_keep_their_storage_type) {
  const auto stored = [](const std::string& name, const Shape& shape) {
    return frozen_parameter(name, randn(shape).to(DType::bfloat16));
  };
  const Tensor table = stored("embed.weight", {5, 4});
  const Tensor matrix = stored("fc.weight", {3, 4});
  const Plan base = trace(
      [&](const Tensor& ids) {
        return linear(embedding(ids, table).to(DType::float32), matrix.to(DType::float32));
      },
      {"ids", {batch}, DType::int64});
  const Plan fresh = add_lora(base, {.targets = {"fc"}, .train = {"embed"}});
  BOOST_TEST(near(fresh(arange(5)), base(arange(5))));
  BOOST_TEST((fresh.weights().at("fc.weight").dtype() == DType::bfloat16));
  BOOST_TEST(fresh.frozen_weights() == Names{"fc.weight"});
  BOOST_TEST(fresh.gradient_report().missing.empty());
  const Plan trained = with_random_b(fresh);
  BOOST_TEST(near(merge_lora(trained)(arange(5)), trained(arange(5)), 1e-5));
}

BOOST_AUTO_TEST_CASE(a_model_that_peft_wrapped_is_recognised) {
  const Plan wrapped = wrapped_plan();
  const Plan merged = merge_lora(wrapped);
  BOOST_TEST(names_in(merged.state_dict()) == Names({"fc.bias", "fc.weight", "head.weight"}));
  const Tensor x = randn({2, 3, 4});
  BOOST_TEST(near(merged(x), wrapped(x), 1e-4));
  BOOST_TEST(near(original_state_dict(wrapped), wrapped.weights()));

  const Scratch scratch;
  save_adapter(scratch.path(), wrapped);
  BOOST_TEST(names_in(load_weights(scratch / "adapter_model.safetensors")) ==
             Names({"base_model.model.fc.lora_A.weight", "base_model.model.fc.lora_B.weight",
                    "base_model.model.head.weight"}));
  BOOST_TEST(mentions(scratch.read("adapter_config.json"), {"\"lora_alpha\": 3,", "\"head\""}));
  BOOST_TEST(fails([] { (void)merge_lora(wrapped_plan(true)); }, {".fc\" is not plain LoRA"}));
}

BOOST_AUTO_TEST_CASE(a_models_own_adapters_stay_in_its_state_dict) {
  struct Adapted : nn::Module {
    nn::Linear& base = add<nn::Linear>("base", 4, 3);
    nn::Linear& a = add<nn::Linear>("lora_A", 4, 2);
    nn::Linear& b = add<nn::Linear>("lora_B", 2, 3);
    Tensor forward(const Tensor& x) override { return base(x) + b(a(x)); }
  };
  nn::Sequential net;
  net.then<Adapted>();
  const Plan plan = trace(net, rows);
  BOOST_TEST(has_lora(plan));
  BOOST_TEST(near(original_state_dict(plan), net.state_dict()));
}

BOOST_AUTO_TEST_CASE(mistakes_are_named) {
  const Plan base = base_plan();
  const auto refuses = [&](const LoraOptions& wrong, std::string_view message) {
    return fails([&] { (void)add_lora(base, wrong); }, {message});
  };
  BOOST_TEST(refuses({}, "end in: head, mix, pre_head, query"));
  BOOST_TEST(refuses({.targets = {"uery"}}, "\"uery\" names none of the linear layers"));
  BOOST_TEST(refuses({.targets = {"query"}, .train = {"tail"}}, "\"tail\" names none"));
  BOOST_TEST(refuses({.targets = {"head"}, .train = {"head"}}, "none gets an adapter"));
  BOOST_TEST(refuses({.rank = 0, .targets = {"query"}}, "rank"));
  BOOST_TEST(refuses({.targets = {"query"}, .dropout = 1}, "dropout"));
  BOOST_TEST(fails([] { (void)add_lora(wrapped_plan(), options); }, {"has adapters already"}));
  BOOST_TEST(fails([&] { save_adapter("unused", base); }, {"no LoRA adapter"}));
}

BOOST_AUTO_TEST_SUITE_END()
