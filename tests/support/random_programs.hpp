#pragma once

// Seeded random programs, for the tests of the compiler's passes.

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <limits>
#include <random>
#include <weft/functional.hpp>

#include "runtime/compile/executable.hpp"
#include "runtime/compile/passes.hpp"
#include "runtime/ir/interpreter.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::test {

using namespace detail;
using Index = std::int64_t;
using Pass = void (*)(Graph&);

inline constexpr float nan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float inf = std::numeric_limits<float>::infinity();

inline Array copy_of(const Array& array) {
  Array copy = Array::allocate(array.spec);
  std::ranges::copy(array.bytes(), copy.data<std::byte>());
  return copy;
}

/// Whether the arrays hold the same numbers, with NaN equal to itself.
inline bool same(const Array& a, const Array& b) {
  if (a.spec.dtype != DType::float32) return std::ranges::equal(a.bytes(), b.bytes());
  return std::equal(a.data<float>(), a.data<float>() + a.spec.count(), b.data<float>(),
                    [](float x, float y) { return x == y || (x != x && y != y); });
}

/// A step and the values of its inputs.
struct Case {
  Program program;
  std::vector<Array> inputs;

  Graph unoptimized() const { return Graph(program, program.outputs.size()); }
  Graph optimized() const {
    return optimize(program, kernels::cpu_backend(), {.updated = program.outputs.size()});
  }

  std::vector<Array> run(Graph graph) const {
    std::vector<Array> arrays = inputs;
    for (Array& array : arrays) array = copy_of(array);
    std::vector<const Array*> pointers;
    pointers.reserve(arrays.size());
    for (const Array& array : arrays) pointers.push_back(&array);
    Executable(std::move(graph), kernels::cpu_backend()).run(pointers);
    return arrays;
  }

  /// Checks one pass, then all, and says whether the one changed anything.
  bool check(Pass pass, Pass earlier = nullptr) const {
    std::vector<Array> expected =
        interpret(InterpretedProgram(program), kernels::cpu_backend(), inputs);
    expected.insert(expected.end(), inputs.begin() + std::ssize(expected), inputs.end());
    Graph graph = unoptimized();
    if (pass != simplify) simplify(graph);
    if (earlier != nullptr) earlier(graph);
    const auto outline = [&] {
      std::vector<std::pair<Op, bool>> ops;
      ops.reserve(graph.operations.size());
      for (const Operation& operation : graph.operations)
        ops.emplace_back(operation.instruction.op, bool(operation.fused));
      return ops;
    };
    const auto before = outline();
    pass(graph);
    BOOST_TEST(std::ranges::equal(run(graph), expected, same));
    BOOST_TEST(std::ranges::equal(run(optimized()), expected, same));
    return outline() != before || !graph.places.empty();
  }
};

/// Records a random step.
class Builder {
 public:
  explicit Builder(int seed) : random_(seed) {}

  Index between(Index low, Index high) { return low + Index(random_() % (high - low + 1)); }
  bool one_in(Index n) { return between(1, n) == 1; }
  template <class T>
  T any_of(const std::vector<T>& options) {
    return options[between(0, std::ssize(options) - 1)];
  }

  enum class Values : std::uint8_t { integers, reals, awkward };
  Values values = Values::integers;

  Tensor input(const Shape& shape, DType dtype = DType::float32) {
    const Array& array = arrays_.emplace_back(Array::allocate({dtype, shape}));
    for (Index i = 0, count = array.spec.count(); i < count; ++i) {
      if (dtype == DType::float32) {
        array.data<float>()[i] = number();
      } else if (dtype == DType::float64) {
        array.data<double>()[i] = number();
      } else {
        array.data<std::uint8_t>()[i] = between(0, dtype == DType::boolean ? 1 : 255);
      }
    }
    return inputs_.emplace_back(recorder_->input(array.spec));
  }

  /// The gradients of `y` for `wanted`. No tensor from before may be used after.
  std::vector<Tensor> gradients(const Tensor& y, std::vector<Tensor>& wanted,
                                std::vector<Tensor>& others) {
    const Seed seed{recorder_->id_of(y), recorder_->id_of(input(y.shape()))};
    std::vector<std::pair<Tensor*, Id>> kept;
    for (auto* list : {&wanted, &others, &inputs_}) {
      for (Tensor& tensor : *list) kept.emplace_back(&tensor, recorder_->id_of(tensor));
    }
    std::vector<Id> ids;
    ids.reserve(wanted.size());
    for (std::size_t i = 0; i < wanted.size(); ++i) ids.push_back(kept[i].second);
    Program program = std::move(recorder_->program);
    recorder_.reset();
    const auto found = differentiate(program, {&seed, 1}, ids);
    recorder_.emplace(std::move(program));
    for (const auto& [tensor, id] : kept) *tensor = recorder_->symbol(id);
    std::vector<Tensor> result;
    result.reserve(found.size());
    for (const auto& id : found) result.push_back(recorder_->symbol(id.value()));
    return result;
  }

  /// Each output replaces an input of its spec, often one that the step reads.
  Case finish(const std::vector<Tensor>& outputs) {
    std::vector<std::size_t> order;
    const auto is_free = [&](std::size_t i) { return std::ranges::count(order, i) == 0; };
    Case result;
    for (const Tensor& output : outputs) {
      std::size_t i = 0;
      while (i < inputs_.size() &&
             !(is_free(i) && arrays_[i].spec == spec_of(output) && !one_in(4)))
        ++i;
      if (i == inputs_.size()) input(output.shape(), output.dtype());
      order.push_back(i);
      recorder_->program.outputs.push_back(recorder_->id_of(output));
    }
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (is_free(i)) order.push_back(i);
    }
    recorder_->program.inputs.clear();
    for (const std::size_t i : order) {
      recorder_->program.inputs.push_back(recorder_->id_of(inputs_[i]));
      result.inputs.push_back(arrays_[i]);
    }
    result.program = compact(std::move(recorder_->program));
    recorder_.reset();
    return result;
  }

 private:
  float number() {
    if (values == Values::awkward && one_in(40)) return any_of<float>({nan, inf, -inf, 0, -0.0F});
    return values == Values::integers ? float(between(-2, 2)) : float(between(-999, 999)) / 317;
  }

  std::mt19937_64 random_;
  Untracked untracked_;
  std::optional<Recorder> recorder_{std::in_place};
  std::vector<Tensor> inputs_;
  std::vector<Array> arrays_;
};

inline Tensor random_unary(Builder& b, const Tensor& x) {
  using Function = Tensor (*)(const Tensor&, Caller);
  return b.any_of<Function>(
      {abs, sign, relu, exp, log, sqrt, tanh, sigmoid, sin, cos, erf, log1p, detach})(x, Caller());
}

inline Tensor random_binary(Builder& b, const Tensor& x, const Tensor& y) {
  using Function = Tensor (*)(const Operand&, const Operand&);
  return b.any_of<Function>({operator+, operator+, operator-, operator*, operator*, operator/,
                             maximum, minimum, pow})(x, y);
}

inline Tensor random_view(Builder& b, const Tensor& x, const Shape& whole) {
  const Index axis = b.between(0, 2);
  switch (b.between(0, 6)) {
    case 0: return broadcast_to(x, whole);
    case 1: return reshape(transpose(x, b.between(0, 1), axis), x.shape());
    case 2: return reshape(-flatten(x), x.shape());
    case 3: return sum(x, b.one_in(2) ? 2 : axis, true);
    case 4:
      return x.size(axis) == 0 ? x : b.any_of(split(cat({x, x * 2}, axis), x.size(axis), axis));
    case 5: return slice(tanh(cat({x, -x, x}, 0)), 0, 1, x.size(0) + 1);
    default: return slice(x, axis, -1, x.size(axis));
  }
}

/// Ops on values of three axes that broadcast to each other.
inline Case random_elementwise(int seed) {
  Builder b(seed);
  b.values = Builder::Values::awkward;
  const Index columns = b.any_of<Index>({1, 3, 16, 37, 300, 1100, 2100});
  const Shape whole{b.between(1, 3), b.between(1, columns > 100 ? 2 : 20), columns};
  std::vector<Tensor> made;
  for (int i = 0; i < 6; ++i) {
    Shape shape = whole;
    for (std::size_t axis = 0; axis < 3 && i >= 3; ++axis)
      shape[axis] = b.one_in(2) ? 1 : Index(whole[axis]);
    const auto dtype = i % 3 != 2 ? DType::float32
                                  : b.any_of<DType>({DType::uint8, DType::boolean, DType::float64});
    made.push_back(b.input(shape, dtype).to(DType::float32));
  }
  std::vector<Tensor> outputs;
  for (Index left = b.between(1, 70); left > 0; --left) {
    const Tensor x = b.one_in(2) ? made.back() : b.any_of(made);
    const Tensor y = b.any_of(made);
    const Index kind = b.between(0, 9);
    if (kind < 2) made.push_back(random_unary(b, x));
    if (kind >= 2 && kind < 6) made.push_back(random_binary(b, x, y));
    if (kind == 6) made.push_back(b.one_in(2) ? gate(x, y) : 1 / (x * (b.one_in(2) ? 0.0 : -0.0)));
    if (kind == 7) {
      const Tensor flags =
          b.any_of<Tensor (*)(const Operand&, const Operand&)>({eq, ne, lt, le})(x, y);
      made.push_back(b.one_in(2) ? flags.to(DType::float32) : where(flags, x, b.any_of(made)));
      if (b.one_in(3)) outputs.push_back(flags);
    }
    if (kind > 7) made.push_back(random_view(b, x, whole));
    if (left == 1 || b.one_in(5)) outputs.push_back(b.one_in(4) ? y : made.back());
  }
  return b.finish(outputs);
}

}  // namespace weft::test
