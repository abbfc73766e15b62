// bfloat16 and float16, as the types of frozen weights.

#include <boost/test/unit_test.hpp>
#include <weft/weft.hpp>

#include "runtime/compile/executable.hpp"
#include "runtime/ir/interpreter.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

constexpr std::array storage_types{DType::bfloat16, DType::float16};

/// Multiples of 1/8, which both types hold exactly.
Tensor eighths(const Shape& shape) {
  return round(randn(shape) * 4) / 8;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(storage_types_of_weights, FreshThread)

BOOST_AUTO_TEST_CASE(are_moved_and_converted_and_take_no_arithmetic) {
  Cluster cluster;
  const Node bob = cluster.spawn("bob");
  const Tensor exact = eighths({4, 3});
  const auto rearranged = [](const Tensor& x) {
    return cat(
        {transpose(embedding(arange(2, x.place()), x), 0, 1), slice(reshape(x, {3, 4}), 1, 1, 2)},
        1);
  };
  for (const DType dtype : storage_types) {
    const Tensor stored = exact.to(dtype);
    const Tensor moved = rearranged(stored.to(bob)).to(cluster.home());
    BOOST_TEST(to_string(moved.dtype()) == to_string(dtype));
    BOOST_TEST(moved.values<float>() == rearranged(exact).values<float>());
    BOOST_TEST((stored * stored + 1).values<float>() == (exact * exact + 1).values<float>());
    BOOST_TEST(fails([&] { linear(exact, stored); }, {"linear", "is a storage type"}));
    BOOST_TEST(fails([&] { zeros({2}, dtype); }, {"is a storage type"}));
    BOOST_TEST(fails([&] { parameter("w", stored); }, {"only for frozen parameters"}));
    BOOST_TEST(fails([&] { frozen_parameter("w", stored).set_requires_grad(true); },
                     {"cannot be trained"}));
  }
}

BOOST_AUTO_TEST_CASE(keep_their_size_in_files) {
  const Scratch scratch;
  const Tensor exact = eighths({256, 64});
  const Tensor x = randn({2, 64});
  for (const DType dtype : storage_types) {
    const Tensor w = frozen_parameter("w", exact.to(dtype));
    const Plan plan = trace([&](const Tensor& in) { return linear(in, w.to(DType::float32)); },
                            {"x", {batch, 64}});
    plan.save(scratch / "model.plan");
    save_weights(scratch / "w.safetensors", plan.weights());
    for (const char* name : {"model.plan", "w.safetensors"}) {
      BOOST_TEST(std::filesystem::file_size(scratch / name) < 256U * 64 * 2 + 4096);
    }
    const Plan loaded =
        Plan::load(scratch / "model.plan").with_weights(load_weights(scratch / "w.safetensors"));
    BOOST_TEST(to_string(loaded.weights().at("w").dtype()) == to_string(dtype));
    BOOST_TEST(loaded(x).values<float>() == linear(x, exact).values<float>());
  }
}

BOOST_AUTO_TEST_CASE(are_converted_again_for_backward) {
  using namespace detail;
  constexpr std::size_t layers = 40;
  std::vector<Array> inputs{fetch(eighths({2, 4}))};
  while (inputs.size() <= layers) inputs.push_back(fetch(eighths({4, 4}).to(DType::bfloat16)));
  Program program;
  Seed seed;
  {
    const Untracked untracked;
    Recorder recorder;
    std::vector<Tensor> in;
    in.reserve(inputs.size());
    for (const Array& array : inputs) in.push_back(recorder.input(array.spec));
    Tensor x = in[0];
    for (const Tensor& w : std::span(in).subspan(1)) x = sin(linear(x, w.to(DType::float32)));
    seed = {recorder.id_of(x), recorder.id_of(ones_like(x))};
    program = std::move(recorder.program);
  }
  const Id wanted = program.inputs[0];
  program.outputs = {differentiate(program, {&seed, 1}, {&wanted, 1})[0].value()};

  Graph graph = optimize(program, kernels::cpu_backend(), {.exact = true});
  const auto is_cast = [](const Operation& operation) { return operation.is(Op::cast); };
  // The last layers' backward comes so soon that they keep their conversion.
  BOOST_TEST(std::ranges::count_if(graph.operations, is_cast) > std::int64_t{layers} * 3 / 2);
  std::vector<const Array*> pointers;
  pointers.reserve(inputs.size());
  for (const Array& array : inputs) pointers.push_back(&array);
  const Array compiled = Executable(std::move(graph), kernels::cpu_backend()).run(pointers)[0];
  const Array plain = interpret(InterpretedProgram(program), kernels::cpu_backend(), inputs)[0];
  BOOST_TEST(wrap(compiled).values<float>() == wrap(plain).values<float>());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
