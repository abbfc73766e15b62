// Fused chains of element-wise ops on a GPU, against the same GPU's unfused kernels.

#include "tests/support/random_programs.hpp"

namespace weft::test {
namespace {

/// Checks the compiled step as it runs first, and as it replays from a graph.
void check_on_gpu(const Case& step, kernels::Backend& gpu) {
  std::vector<Array> inputs;
  inputs.reserve(step.inputs.size());
  for (const Array& input : step.inputs) inputs.push_back(upload(input, gpu));
  std::vector<Array> expected = interpret(InterpretedProgram(step.program), gpu, inputs);
  for (Array& array : expected) array = download(array, gpu);

  std::vector<const Array*> pointers;
  pointers.reserve(inputs.size());
  for (const Array& input : inputs) pointers.push_back(&input);
  Executable executable = compile(step.program, gpu, {.updated = expected.size()});
  for (int run = 0; run < 2; ++run) {
    executable.run(pointers);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      BOOST_TEST(same(download(inputs[i], gpu), expected[i]), "output " << i);
      gpu.upload(inputs[i].data(), step.inputs[i].data(), inputs[i].spec.bytes());
    }
  }
}

struct ChainsOnGpu {
  std::shared_ptr<kernels::Backend> gpu = kernels::open_backend(cuda(0));
};

BOOST_FIXTURE_TEST_SUITE(cuda_chains, ChainsOnGpu)

BOOST_AUTO_TEST_CASE(random_programs_give_the_unfused_kernels_results) {
  for (int seed = 0; seed < 100; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    check_on_gpu(random_elementwise(seed), *gpu);
  }
}

BOOST_AUTO_TEST_CASE(so_do_more_independent_chains_than_one_launch_holds) {
  Builder b(0);
  b.values = Builder::Values::reals;
  const Tensor rate = b.input({});
  std::vector<Tensor> outputs;
  for (int i = 0; i < 150; ++i) {
    const Tensor weight = b.input({i % 50 == 1 ? 5000 + i : 1 + i});
    Tensor update = b.input(weight.shape());
    for (int depth = 0; depth < (i < 70 ? 1 : 9); ++depth) update = tanh(update) * rate + weight;
    outputs.push_back(weight - update);
  }
  check_on_gpu(b.finish(outputs), *gpu);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::test
