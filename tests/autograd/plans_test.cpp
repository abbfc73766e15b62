// weft::grad, custom functions and checkpointing in plans, which may come from anyone.

#include <algorithm>
#include <memory>
#include <sstream>
#include <vector>
#include <weft/weft.hpp>

#include "runtime/compile/executable.hpp"
#include "runtime/ir/subprogram.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/train/dp_sgd.hpp"
#include "runtime/train/trainer.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;
using detail::Id;
using detail::Instruction;
using detail::Program;

namespace {

using T = const Tensor&;
using Tensors = std::vector<Tensor>;

const CustomFunction& quantize() {
  static const CustomFunction function([](T x) { return round(x * 4) / 4; },
                                       [](T x, T, T g) { return g / (1 + x * x); });
  return function;
}

/// Predicts a force: the gradient of a learnt energy.
struct Field : nn::Module {
  nn::Linear& inner = add<nn::Linear>("inner", 3, 5);
  nn::LayerNorm& norm = add<nn::LayerNorm>("norm", Shape{5});
  nn::Linear& outer = add<nn::Linear>("outer", 5, 1, false);

  Tensor forward(T positions) override {
    const Tensor x = track_grad(positions);
    const Tensor hidden = checkpoint([&] { return tanh(norm(inner(x))); });
    return -grad(sum(outer(quantize()(hidden))), x);
  }
};

Tensor squared_error(T output, T labels) {
  return mse_loss(output, labels);
}

TrainingConfig job_for(const Plan& model, std::int64_t batch_size) {
  return {.model = model,
          .loss = trace(squared_error, model.outputs()[0], model.outputs()[0]),
          .optimizer = optim::SGDOptions{.lr = 0.1},
          .schedule = {.batch = batch_size, .shuffle = false},
          .dataset = "rows"};
}

/// A copy of a plan in which `change` has edited the first custom_function of either mode.
template <class Change>
Plan tampered(const Plan& plan, const Change& change) {
  auto data = std::make_shared<detail::PlanData>(plan.data());
  for (Program* program : {&data->training, &data->evaluation}) {
    change(*std::ranges::find(program->instructions, Op::custom_function, &Instruction::op));
  }
  return Plan(std::move(data));
}

template <class Change>
Plan with_derivative(const Plan& plan, const Change& change) {
  return tampered(plan, [&](Instruction& instruction) {
    Program derivative = *subprogram_of(instruction);
    change(derivative, instruction);
    instruction.attributes[2] = std::make_shared<const Program>(std::move(derivative));
  });
}

/// The most bytes that the compiled gradient of a function's first input holds at once.
std::size_t peak_bytes(const Plan& plan) {
  const detail::Untracked untracked;
  Program program = plan.data().training;
  const detail::Seed seed{program.outputs[0], program.add_input(program.specs[program.outputs[0]])};
  program.outputs = {differentiate(program, {&seed, 1}, {program.inputs.data(), 1})[0].value()};
  const detail::Graph graph =
      detail::optimize(compact(std::move(program)), kernels::cpu_backend(), {.updated = 1});

  Program tasks{graph.specs, graph.inputs, {}, {graph.owner[graph.outputs[0]]}};
  for (const detail::Operation& task : graph.operations) {
    for (Id& id : tasks.instructions.emplace_back(task.instruction).inputs) id = graph.owner[id];
  }
  const auto expiring = last_uses(tasks);
  std::size_t peak = 0;
  std::size_t held = 0;
  for (const Id id : tasks.inputs) held += tasks.specs[id].bytes();
  for (std::size_t i = 0; i < expiring.size(); ++i) {
    for (const Id id : tasks.instructions[i].outputs) held += tasks.specs[id].bytes();
    peak = std::max(peak, held);
    for (const Id id : expiring[i]) held -= tasks.specs[id].bytes();
  }
  return peak;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(in_plans, FreshThread)

WEFT_NODES_TEST(a_saved_plan_with_all_three_trains_as_its_module_does) {
  manual_seed(5);
  Field field;
  const Scratch scratch;
  const Plan traced = trace(field, {"x", {batch, 3}});
  traced.save(scratch / "field.plan");
  const Plan plan = Plan::load(scratch / "field.plan");
  BOOST_TEST(plan.fingerprint() == traced.fingerprint());
  BOOST_TEST(
      mentions((std::ostringstream() << plan).str(), {"= grad(", "checkpoint(", "gradient0"}));
  BOOST_TEST(plan.gradient_report().parameters.size() == field.parameters().size());

  const Dataset rows(randn({7, 3}), randn({7, 3}));
  BOOST_TEST(near(predict(plan, rows.features()), field(rows.features()), 1e-5));
  const Plan outer = trace(
      [&](T x) {
        const NoGrad no_grad;
        return plan(x);
      },
      {"x", {batch, 3}});
  BOOST_TEST(near(outer(rows.features()), plan(rows.features())));

  optim::SGD sgd(field.parameters(), {.lr = 0.1});
  for (const std::int64_t first : {0, 4}) {
    const auto part = [&](T all) { return slice(all, 0, first, first + 4); };
    sgd.zero_grad();
    squared_error(field(part(rows.features())), part(rows.labels().value()))
        .backward({.strict = true});
    sgd.step();
  }
  const Node north = nodes.start("north", {{"rows", {rows}}});
  const Weights trained = north.train(job_for(plan, 4), plan.weights()).get().weights;
  BOOST_TEST(near(trained, field.state_dict(), 1e-5));
  BOOST_TEST(!near(trained, plan.weights(), 1e-2));

  RemoteModule remote(north, plan);
  optim::SGD theirs(remote.parameters(), {.lr = 0.1});
  squared_error(remote(rows.features()).to(Place()), rows.labels().value()).backward();
  theirs.step();
  const Plan stepped = plan.with_weights(train(job_for(plan, 7), rows, plan.weights()).weights);
  BOOST_TEST(near(remote(rows.features()), stepped(rows.features()), 1e-5));
}

// With every row in the batch, no clipping and no noise, DP-SGD is SGD.
BOOST_AUTO_TEST_CASE(all_three_work_under_differential_privacy) {
  manual_seed(6);
  Field field;
  const Dataset rows(randn({16, 3}), randn({16, 3}));
  const TrainingConfig job = job_for(trace(field, {"x", {batch, 3}}), 16);
  const Weights start = job.model.weights();
  detail::Trainer trainer(job, kernels::open_backend(cpu()), {}, 1000);
  const auto values =
      trainer.run(rows, detail::trained_values(job.model), {.spending = {0, 1, 1}}).weights;
  const Weights trained = detail::with_trained_values(job.model, values).weights();
  BOOST_TEST(near(trained, train(job, rows, start).weights, 1e-4));
  BOOST_TEST(!near(trained, start, 1e-2));
}

BOOST_AUTO_TEST_CASE(a_block_with_dropout_and_batch_norm_trains_as_it_does_plainly) {
  nn::Sequential block;
  block.then<nn::Linear>(3, 6).then<nn::BatchNorm1d>(6).then<nn::ReLU>().then<nn::Dropout>();
  block.then<nn::Linear>(6, 3);
  const Dataset rows(randn({12, 3}), randn({12, 3}));
  const auto trained = [&](const std::function<Tensor(T)>& function) {
    const Plan plan = trace(function, {"x", {batch, 3}});
    return train(job_for(plan, 4), rows, plan.weights()).weights;
  };
  const Weights plain = trained([&](T x) { return block(block(x)); });
  BOOST_TEST(plain.at("1.num_batches_tracked").item() == 6);
  BOOST_TEST(
      near(trained([&](T x) { return checkpoint(block, checkpoint(block, x)); }), plain, 1e-5));
  const auto nested = [&](T x) { return block(checkpoint(block, x)); };
  BOOST_TEST(near(trained([&](T x) { return checkpoint(nested, x); }), plain, 1e-5));
}

BOOST_AUTO_TEST_CASE(blocks_lower_the_memory_of_a_compiled_step) {
  const Tensor w = randn({8, 8});
  const auto block = [&](Tensor x) {
    for (int i = 0; i < 8; ++i) x = tanh(matmul(x, w));
    return x;
  };
  const auto activations_held = [&](bool checkpointed) {
    const auto deep = [&](Tensor x) {
      for (int i = 0; i < 8; ++i) x = checkpointed ? checkpoint(block, x) : block(x);
      return x;
    };
    return peak_bytes(trace(deep, {"x", {1000, 8}})) / (8000 * sizeof(float));
  };
  BOOST_TEST(activations_held(false) >= 64U);
  BOOST_TEST(activations_held(true) <= 20U);
}

BOOST_AUTO_TEST_CASE(a_loss_may_hold_a_gradient) {
  const Tensor w = parameter("w", tensor<float>({3}));
  TrainingConfig job = job_for(trace([&](T x) { return x * w; }, {"x", {batch}}), 2);
  job.loss = trace([](T out, T y) { return mean(grad(sum(pow(out - y, 3)), out)); },
                   {"out", {batch}}, {"y", {batch}});
  // The loss is 3 (w - 1)^2, whose slope is 12.
  const Update update = train(job, Dataset(ones({2}), ones({2})), job.model.weights());
  BOOST_TEST(near(update.weights.at("w"), tensor<float>({1.8F}), 1e-6));
  BOOST_TEST(fails([&] { trace([&](T x) { return grad(sum(detach(x) * w), x); }, {"x", {batch}}); },
                   {"no gradient flows", "plans_test.cpp"}));
}

BOOST_AUTO_TEST_CASE(the_fingerprint_covers_the_derivative) {
  const auto plan_with = [](double factor) {
    const CustomFunction scaled([](T x) { return x; }, [&](T, T, T g) { return g * factor; });
    return trace([&](T x) { return scaled(x); }, {"x", {batch}});
  };
  BOOST_TEST(plan_with(2).fingerprint() == plan_with(2).fingerprint());
  BOOST_TEST(plan_with(2).fingerprint() != plan_with(3).fingerprint());
}

BOOST_AUTO_TEST_CASE(a_file_with_an_unsound_derivative_is_refused) {
  const Plan plan = trace([](T x) { return quantize()(x); }, {"x", {batch}});
  const Scratch scratch;
  const auto loading = [&](const Plan& unsound) {
    unsound.save(scratch / "unsound.plan");
    return [&] { Plan::load(scratch / "unsound.plan"); };
  };
  const auto edited = [&](const auto& change) { return loading(with_derivative(plan, change)); };
  BOOST_TEST(
      fails(loading(tampered(plan, [](Instruction& i) { i.attributes[0] = std::int64_t{3}; })),
            {"custom_function", "number of outputs"}));
  BOOST_TEST(fails(edited([](Program& p, auto&) { p.outputs.push_back(0); }), {"does not fit"}));
  BOOST_TEST(fails(edited([](Program& p, auto&) { p.outputs[0] = 999; }), {"never written"}));
  BOOST_TEST(
      fails(edited([](Program& p, auto&) { p.specs[0].shape = {7}; }), {"takes float32[7]"}));
  BOOST_TEST(fails(edited([](Program& p, const Instruction& outer) {
                     p.append({Op::send, {std::int64_t{1}}, {0}, {}, outer.source});
                   }),
                   {"cannot use send"}));

  Plan nested = plan;
  for (std::size_t depth = 1; depth <= detail::max_subprogram_depth; ++depth) {
    BOOST_CHECK_NO_THROW(loading(nested)());
    nested = with_derivative(nested, [](Program& p, const Instruction& outer) {
      p = {{p.specs.begin(), p.specs.begin() + 3}, p.inputs};
      p.outputs = p.append({outer.op, outer.attributes, {0, 1}, {}, outer.source}).outputs;
    });
  }
  BOOST_TEST(fails(loading(nested), {"nested too deeply"}));
}

WEFT_NODES_TEST(a_nodes_limits_count_what_these_ops_stand_for) {
  const Node north = nodes.start(
      SiteConfig{.name = "north", .limits = {.tensor_bytes = 100'000, .plan_instructions = 100}});
  const Tensor w = parameter("w", ones({2}));
  const auto call = [&](const std::function<Tensor(T)>& function) {
    const Plan plan = trace([&](T x) { return function(x * w); }, {"x", {batch, 2}});
    return [&north, plan] { RemoteModule(north, plan)(ones({1, 2})).values<float>(); };
  };
  const auto with_backward = [](Tensor (*backward)(T, T, T)) {
    return [backward](T x) { return CustomFunction([](T in) { return in; }, backward)(x); };
  };
  const auto derivative_of_order = [](int order) {
    return [order](T x) {
      Tensor y = sin(x);
      for (int i = 0; i < order; ++i) y = grad(sum(y), x);
      return y;
    };
  };
  BOOST_TEST(fails(call(with_backward([](T, T, T g) {
                     Tensor result = g;
                     for (int i = 0; i < 100; ++i) result = -result;
                     return result;
                   })),
                   {"instructions", "limit of 100"}));
  BOOST_TEST(fails(call(with_backward([](T, T, T g) { return g * mean(ones({30'000})); })),
                   {"120000 bytes", "limit of 100000"}));
  BOOST_TEST(fails(call(derivative_of_order(4)), {"instructions", "limit of 100"}));
  BOOST_CHECK_NO_THROW(call(derivative_of_order(1))());
  BOOST_TEST(fails([&] { call(derivative_of_order(65)); }, {"grad 65 times", "limit is 64"}));
}

BOOST_AUTO_TEST_SUITE_END()
