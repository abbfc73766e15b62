// What every op must do, checked on the one list of samples.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <new>
#include <numeric>
#include <random>
#include <weft/interceptor.hpp>
#include <weft/ops.hpp>
#include <weft/plan.hpp>

#include "runtime/ir/interpreter.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/samples.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::detail;
using namespace weft::test;

namespace {

/// The sample as a plan, in which `rows` stands for each length of Sample::rows.
Plan plan_of(const Sample& sample, Dim rows) {
  std::vector<Port> ports;
  for (const Tensor& input : sample.inputs) {
    Port port{fmt::format("x{}", ports.size()), {}, input.dtype()};
    for (const Dim& dim : input.shape()) port.shape.push_back(dim == Sample::rows ? rows : dim);
    ports.push_back(port);
  }
  return trace([&](const std::vector<Tensor>& x) { return std::vector{sample.function(x)}; },
               ports);
}

Sample through(const Plan& plan, Sample sample) {
  sample.function = [plan](const std::vector<Tensor>& x) { return plan.run(x)[0]; };
  return sample;
}

/// The gradient of sum(result * upstream) for one input, by central differences.
Tensor slopes(const Sample& sample, std::size_t input) {
  constexpr double step = 0x1p-17;
  const Shape shape = sample.inputs[input].shape();
  const std::vector<double> values = sample.inputs[input].values<double>();
  const std::vector<double> weights = sample.upstream.values<double>();
  const auto shifted = [&](std::size_t element, double shift) {
    std::vector<double> moved = values;
    moved[element] += shift;
    std::vector<Tensor> inputs = sample.inputs;
    inputs[input] = tensor(moved, shape);
    manual_seed(1);
    const std::vector<double> result = sample.function(inputs).values<double>();
    return std::inner_product(result.begin(), result.end(), weights.begin(), 0.0);
  };
  std::vector<double> result(values.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = (shifted(i, step) - shifted(i, -step)) / (2 * step);
  }
  return tensor(result, shape);
}

/// An instruction, as far as an op's rule sees it.
struct Request {
  Op op;
  Attributes attributes;
  std::vector<Spec> inputs;
};

std::string describe(const Request& request) {
  std::string text(to_string(request.op));
  for (const Spec& input : request.inputs) text += " " + to_string(input);
  for (const Attribute& attribute : request.attributes) {
    text += ";";
    const auto add = [&]<class T>(const T& value) {
      if constexpr (std::is_arithmetic_v<T>) {
        text += fmt::format(" {}", value);
      } else if constexpr (std::same_as<T, std::vector<std::int64_t>>) {
        for (const std::int64_t number : value) text += fmt::format(" {}", number);
      } else if constexpr (std::same_as<T, Subprogram>) {
        text += " a program";
      } else {
        text += fmt::format(" {}", to_string(value));
      }
    };
    std::visit(add, attribute);
  }
  return text;
}

bool is_composed(Op op) {
  return definition(op).decompose != nullptr;
}

/// The instructions of all samples, forward and backward, by op.
std::map<Op, std::vector<Request>> sampled_requests() {
  std::map<Op, std::vector<Request>> requests;
  for (const Sample& sample : samples(DType::float32)) {
    Program program = plan_of(sample, Sample::rows).data().training;
    const std::vector<Id> inputs = program.inputs;
    const Id result = program.outputs[0];
    const Spec spec = program.specs[result];
    if (is_floating(spec.dtype) &&
        std::ranges::none_of(program.instructions, is_composed, &Instruction::op)) {
      differentiate(program, std::array{Seed{result, program.add_input(spec)}}, inputs);
    }
    for (const Instruction& instruction : program.instructions) {
      Request request{instruction.op, instruction.attributes};
      for (const Id id : instruction.inputs) request.inputs.push_back(program.specs[id]);
      requests[request.op].push_back(request);
    }
  }
  return requests;
}

/// Turns sound requests into odd ones, many of which are still sound.
class Mutator {
 public:
  std::size_t below(std::size_t count) { return random_() % count; }

  Request mutated(Request request) {
    for (std::size_t changes = 1 + below(3); changes > 0; --changes) change(request);
    return request;
  }

  /// Small numbers, which are mostly sound as indices, and a few that are extreme.
  Tensor contents(const Spec& spec) {
    using Limits = std::numeric_limits<double>;
    static constexpr std::array extremes{Limits::quiet_NaN(), Limits::infinity(), -1e300, -1., 9.};
    const bool wild = below(4) == 0;
    std::vector<double> values(spec.count());
    for (double& value : values) {
      value = wild && below(4) == 0 ? extremes[below(extremes.size())] : below(2) == 0 ? 0 : 1;
    }
    return tensor(values, spec.shape).to(spec.dtype);
  }

 private:
  std::int64_t number() {
    using Limits = std::numeric_limits<std::int64_t>;
    static constexpr std::array<std::int64_t, 12> odd{
        -1,    -2,        17,        33,        256,           513,
        65536, 1LL << 31, 1LL << 32, 1LL << 43, Limits::min(), Limits::max()};
    return below(4) == 0 ? odd[below(odd.size())] : static_cast<std::int64_t>(below(9));
  }

  /// Calls `edit(number)` on each length, and on each integer of the attributes.
  template <class Edit>
  static void edit_numbers(Request& request, const Edit& edit) {
    const auto edit_shape = [&](Shape& shape) {
      for (std::size_t i = 0; i < shape.rank(); ++i) shape[i] = edit(shape[i].factor());
    };
    for (Spec& input : request.inputs) edit_shape(input.shape);
    for (Attribute& attribute : request.attributes) {
      if (auto* shape = std::get_if<Shape>(&attribute)) edit_shape(*shape);
      if (auto* integer = std::get_if<std::int64_t>(&attribute)) *integer = edit(*integer);
      if (auto* list = std::get_if<std::vector<std::int64_t>>(&attribute)) {
        for (std::int64_t& integer : *list) integer = edit(integer);
      }
    }
  }

  Shape shape() {
    Shape result;
    const std::size_t rank = below(below(4) == 0 ? Shape::max_rank + 1 : 4);
    while (result.rank() < rank) result.push_back(below(4));
    return result;
  }

  DType dtype() { return static_cast<DType>(below(8)); }  // The last does not exist.

  Attribute attribute() {
    switch (below(std::variant_size_v<Attribute>)) {
      case 0: return number();
      case 1: return static_cast<double>(number());
      case 2: return dtype();
      case 3: return shape();
      default: return std::vector<std::int64_t>(below(4), number());
    }
  }

  void change(Request& request) {
    auto& [op, attributes, inputs] = request;
    const std::size_t kind = below(12);
    if (kind < 4) {  // The same number wherever it stands, which tends to keep the parts fitting.
      const auto from = static_cast<std::int64_t>(below(8));
      const std::int64_t to = number();
      edit_numbers(request, [&](std::int64_t n) { return n == from ? to : n; });
    } else if (kind < 7) {
      edit_numbers(request, [&](std::int64_t n) { return below(8) == 0 ? number() : n; });
    } else if (kind == 7 && !inputs.empty()) {
      const DType from = inputs[below(inputs.size())].dtype;
      const DType to = dtype();
      for (Spec& input : inputs) input.dtype = input.dtype == from ? to : input.dtype;
    } else if (kind == 8 && !inputs.empty()) {
      inputs[below(inputs.size())].shape = shape();
    } else if (kind == 9 && !attributes.empty()) {
      attributes[below(attributes.size())] = attribute();
    } else if (kind == 10) {
      inputs.resize(below(4), {dtype(), shape()});
    } else {
      op = static_cast<Op>(below(op_count() + 1));
    }
  }

  std::mt19937_64 random_{1};
};

/// The CPU, with memory that starts as `filler` and lies between two margins of it. Without
/// margins, a memory checker sees each block's true size.
class FencedBackend final : public kernels::Backend {
 public:
  FencedBackend(std::size_t margin, std::byte filler) : fence_(margin, filler), filler_(filler) {}

  bool was_overrun() const { return overrun_; }

  kernels::Memory allocate(std::size_t bytes) override {
    const std::size_t margin = fence_.size();
    auto* block = static_cast<std::byte*>(operator new(bytes + 2 * margin, alignment));
    std::fill_n(block, bytes + 2 * margin, filler_);
    return {block + margin, [this, block, bytes](std::byte* data) {
              overrun_ = overrun_ || !std::equal(fence_.begin(), fence_.end(), block) ||
                         !std::equal(fence_.begin(), fence_.end(), data + bytes);
              operator delete(block, alignment);
            }};
  }

  Device device() const override { return cpu_.device(); }
  std::string description() const override { return cpu_.description(); }
  std::size_t free_bytes() override { return cpu_.free_bytes(); }
  void upload(void* to, const void* host, std::size_t bytes) override {
    cpu_.upload(to, host, bytes);
  }
  void download(void* host, const void* from, std::size_t bytes) override {
    cpu_.download(host, from, bytes);
  }
  void launch(const kernels::Kernel& kernel) override { cpu_.launch(kernel); }
  std::function<void()> record(std::function<void()> work) override { return work; }
  void synchronize() override {}

 private:
  static constexpr std::align_val_t alignment{64};

  kernels::Backend& cpu_ = kernels::cpu_backend();
  std::vector<std::byte> fence_;
  std::byte filler_;
  bool overrun_ = false;
};

/// The results' specs, if a node would accept the request, and it is small enough to run quickly.
std::optional<std::vector<Spec>> accepted(const Request& request) {
  const auto is_small = [](const Spec& spec) { return spec.count() <= 8192; };
  try {
    std::vector<const Spec*> inputs;
    for (const Spec& input : request.inputs) {
      input.check();
      inputs.push_back(&input);
    }
    const std::vector<Spec> outputs = infer(request.op, request.attributes, inputs);
    const bool small =
        std::ranges::all_of(outputs, is_small) && std::ranges::all_of(request.inputs, is_small);
    return small ? std::optional(outputs) : std::nullopt;
  } catch (const Error&) {
    return {};
  }
}

/// The specs of what a composed op's parts give.
std::vector<Spec> decomposed(const Request& request) {
  const Untracked untracked;
  Recorder recorder;
  Call call{request.op, {}, request.attributes};
  for (const Spec& input : request.inputs) call.inputs.push_back(recorder.input(input));
  std::vector<Spec> specs;
  for (const Tensor& output : dispatch(call)) specs.push_back(spec_of(output));
  return specs;
}

/// The results' bytes, or nothing if an index was out of range.
std::optional<std::string> compute_on(FencedBackend& backend, const Request& request,
                                      const std::vector<Tensor>& values,
                                      const std::vector<Spec>& results, std::uint64_t expiring) {
  std::vector<Array> arrays;
  std::vector<const Array*> inputs;
  arrays.reserve(values.size());
  for (const Tensor& value : values) {
    const Array& array = arrays.emplace_back(Array::allocate(spec_of(value), backend));
    backend.upload(array.data(), fetch(value).data(), array.spec.bytes());
    inputs.push_back(&array);
  }
  std::vector<Array> outputs;
  outputs.reserve(results.size());
  for (const Spec& result : results) outputs.push_back({result, {}});
  try {
    compute({request.op, request.attributes}, inputs, outputs, backend, expiring);
  } catch (const Error& error) {
    BOOST_TEST(mentions(error.what(), {"index", "is out of range"}));
    return {};
  }
  std::string bytes;
  for (const Array& output : outputs) bytes.append(output.data<char>(), output.spec.bytes());
  return bytes;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(every_op, FreshThread)

BOOST_AUTO_TEST_CASE(has_a_sample) {
  const auto requests = sampled_requests();
  for (std::size_t number = 0; number < op_count(); ++number) {
    const auto op = static_cast<Op>(number);
    BOOST_TEST((crosses_places(op) || requests.contains(op)), to_string(op) << " has no sample");
  }
}

BOOST_AUTO_TEST_CASE(gives_its_type_and_shape) {
  for (const DType real : {DType::float32, DType::float64}) {
    for (const Sample& sample : samples(real)) {
      BOOST_TEST_INFO_SCOPE(sample.name);
      const Tensor result = sample.function(sample.inputs);
      BOOST_TEST(to_string(spec_of(result)) == to_string(spec_of(sample.upstream)));
    }
  }
}

// Backward refuses a derivative that reads a value which its op's `keeps` leaves out, so this
// checks those too.
BOOST_AUTO_TEST_CASE(has_the_gradient_that_finite_differences_give) {
  for (const Sample& sample : samples(DType::float64)) {
    BOOST_TEST_INFO_SCOPE(sample.name);
    const SampleResult outcome = run(sample);
    for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
      const std::optional<Tensor>& found = outcome.gradients[i];
      if (sample.trait == Sample::Trait::detached || !is_floating(outcome.value.dtype()) ||
          !is_floating(sample.inputs[i].dtype())) {
        BOOST_TEST(!found.has_value());
      } else {
        BOOST_TEST_INFO("input " << i);
        const Tensor gradient = found.value_or(zeros_like(sample.inputs[i]));
        BOOST_TEST(difference(gradient.to(DType::float64), slopes(sample, i), 1e-7) == "");
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(gives_in_float32_what_it_gives_in_float64) {
  const auto widen = [](Tensor& x) { x = is_floating(x.dtype()) ? x.to(DType::float64) : x; };
  for (Sample sample : samples(DType::float32)) {
    if (sample.trait == Sample::Trait::random) continue;
    BOOST_TEST_INFO_SCOPE(sample.name);
    std::array<SampleResult, 2> outcomes{run(sample)};
    std::ranges::for_each(sample.inputs, widen);
    sample.upstream = sample.upstream.to(sample.function(sample.inputs).dtype());
    outcomes[1] = run(sample);
    for (SampleResult& outcome : outcomes) {
      widen(outcome.value);
      for (std::optional<Tensor>& gradient : outcome.gradients) {
        if (gradient) widen(*gradient);
      }
    }
    BOOST_TEST(difference(outcomes[0], outcomes[1], 1e-5) == "");
  }
}

BOOST_AUTO_TEST_CASE(gives_the_same_bits_from_a_saved_plan_with_a_free_batch_size) {
  const Scratch scratch;
  for (const Sample& sample : samples(DType::float32)) {
    BOOST_TEST_INFO_SCOPE(sample.name);
    const Plan plan = plan_of(sample, batch);
    plan.save(scratch / "sample.plan");
    const Plan loaded = Plan::load(scratch / "sample.plan");
    BOOST_TEST(loaded.fingerprint() == plan.fingerprint());
    // A plan draws from a key of its own.
    const Sample expected = sample.trait == Sample::Trait::random ? through(plan, sample) : sample;
    BOOST_TEST(difference(run(through(loaded, sample)), run(expected)) == "");
  }
}

// A kernel that reads beside its inputs, leaves some output unwritten or trips over an input that
// it overwrites gives other bytes on the second back end.
BOOST_AUTO_TEST_CASE(runs_safely_whatever_its_rule_accepts) {
  Mutator mutator;
  FencedBackend exact(0, std::byte{0});
  FencedBackend fenced(256, std::byte{0x7B});
  for (const auto& [op, requests] : sampled_requests()) {
    int computed = 0;
    for (int attempt = 0; attempt < 1000; ++attempt) {
      const Request request = mutator.mutated(requests[mutator.below(requests.size())]);
      const auto result = accepted(request);
      if (!result) continue;
      BOOST_TEST_CHECKPOINT(describe(request));
      if (is_composed(request.op)) {
        BOOST_TEST_REQUIRE((decomposed(request) == *result), describe(request));
        if (request.op == op) ++computed;
        continue;
      }
      if (crosses_places(request.op)) continue;
      std::vector<Tensor> values;
      values.reserve(request.inputs.size());
      for (const Spec& input : request.inputs) values.push_back(mutator.contents(input));
      const auto bytes = compute_on(exact, request, values, *result, 0);
      const bool same = bytes == compute_on(fenced, request, values, *result, mutator.below(8));
      BOOST_TEST_REQUIRE((same && !fenced.was_overrun()), describe(request));
      if (request.op == op && bytes && !bytes->empty()) ++computed;
    }
    BOOST_TEST(computed >= 50, to_string(op) << " ran " << computed << " times");
  }
}

BOOST_AUTO_TEST_SUITE_END()
