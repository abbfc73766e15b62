// The passes over a step, against the interpreter on random programs. Where a pass may round
// differently, the inputs are small integers, so that every result is exact all the same.

#include "runtime/compile/passes.hpp"

#include <algorithm>
#include <thread>
#include <weft/functional.hpp>
#include <weft/threads.hpp>

#include "runtime/compile/executable.hpp"
#include "runtime/compile/step_buffers.hpp"
#include "runtime/ir/interpreter.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/random_programs.hpp"

namespace weft::test {
namespace {

/// Convolution, pooling and their gradients, with what lies between sometimes wanted too.
Case random_cnn(int seed, Builder::Values values = Builder::Values::integers) {
  Builder b(seed);
  b.values = values;
  const auto pair = [&](Index low, Index high) {
    const Index height = b.between(low, high);
    return Size2d(height, b.between(low, high));
  };
  const Index rows = b.one_in(5) ? b.any_of<Index>({1, 3, 64}) : b.between(4, 40);
  Tensor x =
      b.input({rows, b.one_in(3) ? 1 : b.between(2, 20), b.between(1, 14), b.between(6, 14)});
  std::vector<Tensor> wanted{x};
  std::vector<Tensor> outputs;
  for (Index layers = b.between(1, 2); layers > 0; --layers) {
    const auto fitted = [&](Size2d size) {
      return Size2d(std::min<Index>(size.height, x.size(2)),
                    std::min<Index>(size.width, x.size(3)));
    };
    const Size2d kernel = fitted(pair(1, 5));
    const Index filters = b.between(1, b.one_in(2) ? 8 : 36);
    const Tensor weight =
        wanted.emplace_back(b.input({filters, x.size(1), kernel.height, kernel.width}));
    std::optional<Tensor> bias;
    if (!b.one_in(3)) bias = wanted.emplace_back(b.input({filters}));
    x = conv2d(x, weight, bias, {pair(1, b.one_in(3) ? 2 : 1), pair(0, b.one_in(2) ? 2 : 0)});
    if (b.one_in(12)) outputs.push_back(x);
    if (!b.one_in(4)) x = relu(x);
    if (b.one_in(12)) outputs.push_back(x);
    const Size2d window = fitted(pair(2, 3));
    x = max_pool2d(x, window, {b.one_in(6) ? Size2d(1) : window});
  }
  outputs.push_back(x);
  if (b.one_in(8)) return b.finish(outputs);
  for (const Tensor& gradient : b.gradients(x, wanted, outputs)) {
    if (!b.one_in(8)) outputs.push_back(gradient);
  }
  return b.finish(outputs);
}

/// Sums of products, which may read the matrix that they replace.
Case random_products(int seed, Builder::Values values = Builder::Values::integers) {
  Builder b(seed);
  b.values = values;
  const Index stack = b.between(1, 2);
  const Index m = b.between(1, 70);
  const Index n = b.one_in(2) ? m : b.between(1, 140);
  const Tensor start = b.input({stack, m, n});
  std::vector<Tensor> outputs{start};
  for (Index terms = b.between(1, 3); terms > 0; --terms) {
    const Index k = b.one_in(3) ? n : b.any_of<Index>({0, 1, 10, 64, 300});
    const bool turn_a = b.one_in(2);
    const bool turn_b = b.one_in(2);
    const Tensor left = turn_a ? b.input({stack, k, m}) : k == n ? start : b.input({stack, m, k});
    const Tensor right = turn_b ? b.input({stack, n, k}) : b.input({stack, k, n});
    Tensor term = apply(Op::matmul, {left, right}, {Index{turn_a}, Index{turn_b}});
    if (b.one_in(8)) outputs.push_back(term);
    if (b.one_in(2)) term = term * b.input(b.one_in(5) ? Shape{n} : Shape{});
    const Tensor sum = b.one_in(8) ? b.input({n}) : outputs[0];
    outputs[0] = b.any_of<Tensor>({sum + term, term + sum, sum - term, term - sum});
  }
  return b.finish(outputs);
}

/// One matrix in many products, over a sequence that is cut and joined in stages.
Case random_sequence(int seed) {
  Builder b(seed);
  const Index rows = b.between(1, 3);
  const Index steps = b.between(4, 70);
  const Index in = b.any_of<Index>({3, 20, 270});
  const Index out = b.any_of<Index>({20, 64, 75});
  const Tensor x = b.input({steps * rows, in});
  std::vector<Tensor> wanted{x, b.input({out, in}), b.input({out})};
  std::vector<Tensor> parts = split(x, rows);
  const std::vector<Tensor> shifts = split(b.input({steps * rows, out}), rows);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = i % 2 == 0 ? linear(parts[i], wanted[1], wanted[2])
                          : shifts[i] + linear(parts[i], wanted[1]);
  }
  const Tensor front = cat({parts[0], parts[1]}, 0);
  std::vector<Tensor> outputs{cat({front, cat(parts, 0)}, 0), cat({front, front}, 1),
                              slice(slice(x, b.between(0, 1), 1, 3), b.between(0, 1), 1, 2)};
  const Tensor y = outputs[0];
  for (const Tensor& gradient : b.gradients(y, wanted, outputs)) outputs.push_back(gradient);
  return b.finish(outputs);
}

/// Checks a pass on so many seeds, of which it must change a good share.
template <class Make>
void check(Pass pass, int seeds, const Make& make, Pass earlier = nullptr) {
  int changed = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    changed += make(seed).check(pass, earlier) ? 1 : 0;
  }
  BOOST_TEST(changed >= seeds / 3);
}

BOOST_AUTO_TEST_SUITE(passes)

BOOST_AUTO_TEST_CASE(simplifying_keeps_every_value) {
  check(simplify, 100, [](int seed) { return random_elementwise(-1 - seed); });
}

BOOST_AUTO_TEST_CASE(chains_keep_every_value) {
  check(fuse_elementwise, 400, random_elementwise);
}

BOOST_AUTO_TEST_CASE(pooling_before_relu_keeps_every_value) {
  check(pool_before_relu, 40, [](int seed) { return random_cnn(-1 - seed); });
}

BOOST_AUTO_TEST_CASE(fused_pooling_keeps_every_value) {
  check(fuse_pooling, 120, [](int seed) { return random_cnn(seed); }, pool_before_relu);
}

BOOST_AUTO_TEST_CASE(nan_wins_a_fused_pool) {
  Builder b(1);
  b.values = Builder::Values::awkward;
  const Tensor x = b.input({20, 1, 9, 8});
  const Tensor y = max_pool2d(conv2d(x, ones({3, 1, 1, 1})), 2);
  BOOST_TEST(b.finish({y}).check(fuse_pooling));
}

BOOST_AUTO_TEST_CASE(a_bias_gradient_over_one_winner_shares_no_chain_with_another_sum) {
  Builder b(0);
  const Tensor x = b.input({4, 1, 2, 2});
  const Tensor convolved = conv2d(x, b.input({3, 1, 1, 1}));
  const Attributes window{Integers{2, 2}, Integers{2, 2}, Integers{0, 0}};
  const Tensor y = apply(Op::max_pool2d, {convolved}, window);
  const Tensor gradient = -b.input(y.shape());
  const Tensor rows = sum(gradient, {1, 2, 3}, false);
  const Tensor planes =
      sum(apply(Op::max_pool2d_grad, {gradient, convolved}, window), {2, 3}, false);
  BOOST_TEST(b.finish({y, rows, planes}).check(fuse_pooling));
}

BOOST_AUTO_TEST_CASE(fused_products_keep_every_value) {
  check(fuse_matmul, 100, [](int seed) { return random_products(seed); });
  check(fuse_matmul, 20, random_sequence);
  check(pack_shared_matrices, 20, random_sequence);
}

BOOST_AUTO_TEST_CASE(placed_parts_keep_every_value) {
  check(place_cat_inputs, 20, [](int seed) { return random_sequence(-1 - seed); });
  check(place_cat_inputs, 60, [](int seed) { return random_elementwise(1000 + seed); });
}

BOOST_AUTO_TEST_CASE(threads_change_no_bit) {
  for (int seed = 0; seed < 36; ++seed) {
    for (const Case& step : {random_cnn(seed, Builder::Values::reals), random_elementwise(seed),
                             random_products(seed, Builder::Values::reals)}) {
      BOOST_TEST_INFO_SCOPE("seed " << seed);
      const Graph graph = seed % 2 == 0 ? step.optimized() : step.unoptimized();
      const std::vector<Array> alone = step.run(graph);
      set_threads(seed % 3 == 0 ? 5 : 2);
      // Two computations compete for the helpers.
      std::vector<Array> beside;
      std::thread other([&] { beside = step.run(graph); });
      BOOST_TEST(std::ranges::equal(step.run(graph), alone, same));
      other.join();
      BOOST_TEST(std::ranges::equal(beside, alone, same));
      set_threads(1);
    }
  }
  BOOST_TEST(fails([] { set_threads(0); }, {"threads must be from 1 to 256, and is 0"}));
}

BOOST_AUTO_TEST_CASE(a_step_leaves_shared_values_alone_and_follows_them_around) {
  for (int seed = 0; seed < 20; ++seed) {
    const Case small = random_elementwise(seed);
    const Case large = random_products(seed);
    const auto carried_of = [](const Case& c) {
      return std::vector(c.inputs.begin(), c.inputs.begin() + std::ssize(c.program.outputs));
    };
    const auto fresh_of = [](const Case& c) {
      return std::vector(c.inputs.begin() + std::ssize(c.program.outputs), c.inputs.end());
    };
    Executable step(small.optimized(), kernels::cpu_backend());
    Executable other(large.optimized(), kernels::cpu_backend());
    StepBuffers buffers(kernels::cpu_backend());
    StepBuffers other_buffers(kernels::cpu_backend());
    const auto state = [&] {
      std::vector<Array> arrays;
      while (arrays.size() < buffers.state_size()) arrays.push_back(buffers.read(arrays.size()));
      return arrays;
    };
    buffers.set_state(carried_of(small));
    std::vector<Array> expected = carried_of(small);
    for (int run = 0; run < 5; ++run) {
      for (const Array& array : fresh_of(small)) expected.push_back(array);
      const std::vector<Array> before = expected;
      expected = interpret(InterpretedProgram(small.program), kernels::cpu_backend(), expected);

      const std::vector<Array> held = run == 2 ? state() : std::vector<Array>();
      if (run == 2) buffers.set_state(held);
      const auto advance = [&] { buffers.run(step, fresh_of(small), {}); };
      run == 4 ? std::thread(advance).join() : advance();
      BOOST_TEST(std::ranges::equal(state(), expected, same));
      BOOST_TEST(std::equal(held.begin(), held.end(), before.begin(), same));
      other_buffers.set_state(carried_of(large));
      other_buffers.run(other, fresh_of(large), {});
    }
  }
}

BOOST_AUTO_TEST_CASE(exact_results_have_the_interpreters_bits_and_leave_the_inputs_alone) {
  for (int seed = 0; seed < 40; ++seed) {
    for (Case step : {random_cnn(seed, Builder::Values::reals), random_elementwise(seed),
                      random_products(seed, Builder::Values::reals), random_sequence(seed)}) {
      BOOST_TEST_INFO_SCOPE("seed " << seed);
      // An input is an output too, and so is one value twice.
      std::vector<Id>& outputs = step.program.outputs;
      outputs.insert(outputs.end(), {step.program.inputs[0], outputs[0]});
      const std::vector<Array> expected =
          interpret(InterpretedProgram(step.program), kernels::cpu_backend(), step.inputs);

      std::vector<Array> inputs = step.inputs;
      std::vector<const Array*> pointers;
      pointers.reserve(inputs.size());
      for (Array& input : inputs) pointers.push_back(&(input = copy_of(input)));
      Executable executable = compile(step.program, kernels::cpu_backend(), {.exact = true});
      const std::vector<Array> first = executable.run(pointers);
      BOOST_TEST(std::ranges::equal(executable.run(pointers), expected, same));
      BOOST_TEST(std::ranges::equal(first, expected, same));
      BOOST_TEST(std::ranges::equal(inputs, step.inputs, same));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_step_too_large_for_the_machine_is_refused) {
  Builder b(0);
  const Tensor vast = broadcast_to(b.input({}), {1 << 22, 1 << 21});
  const Case step = b.finish({amax(vast)});
  BOOST_TEST(fails([&] { step.run(step.optimized()); }, {"broadcast: cannot allocate"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::test
