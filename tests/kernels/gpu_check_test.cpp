// Whether the GPU check finds faults. Its GPU here is the CPU, with one fault at a time.

#include <algorithm>
#include <bit>
#include <boost/test/unit_test.hpp>
#include <set>

#include "kernels/check.hpp"
#include "kernels/cpu_host.hpp"
#include "tests/support/errors.hpp"

using namespace weft;
using namespace weft::kernels;

namespace {

using Names = std::set<std::string>;

struct FaultyGpu final : Backend {
  std::function<void(const Kernel&)> run = [](const Kernel& kernel) { CpuHost().run(kernel); };
  bool drops_last_chain = false;
  bool replays_nothing = false;

  Device device() const override { return cuda(0); }
  std::string description() const override { return "faulty"; }
  Memory allocate(std::size_t bytes) override { return cpu_backend().allocate(bytes); }
  std::size_t free_bytes() override { return cpu_backend().free_bytes(); }
  void upload(void* to, const void* host, std::size_t bytes) override {
    cpu_backend().upload(to, host, bytes);
  }
  void download(void* host, const void* from, std::size_t bytes) override {
    cpu_backend().download(host, from, bytes);
  }
  void launch(const Kernel& kernel) override { run(kernel); }
  void launch_chains(std::span<const FusedElementwise> chains) override {
    for (const auto& chain : chains.first(chains.size() - (drops_last_chain ? 1 : 0))) {
      CpuHost().run(Fused(chain));
    }
  }
  void synchronize() override {}
  std::function<void()> record(std::function<void()> work) override {
    return replays_nothing ? [] {} : std::move(work);
  }

  /// Has `fault` run each kernel of type K in its place.
  template <class K>
  void replace(const std::function<void(K)>& fault) {
    run = [fault](const Kernel& kernel) {
      std::holds_alternative<K>(kernel) ? fault(std::get<K>(kernel)) : CpuHost().run(kernel);
    };
  }

  /// The checks that fail. `text` gets their descriptions.
  Names differing() {
    Names names;
    text.clear();
    for (const auto& [kernel, difference] : check_kernels(*this)) {
      if (!difference.empty()) names.insert(kernel);
      text += difference;
    }
    return names;
  }

  std::string text;
};

struct Fixture {
  FaultyGpu gpu;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(gpu_check, Fixture)

BOOST_AUTO_TEST_CASE(a_right_gpu_passes_and_the_cpu_is_no_gpu) {
  BOOST_TEST(gpu.differing().empty(), gpu.text);
  BOOST_TEST(test::fails([] { check_gpu(weft::cpu()); }, {"takes a GPU"}));
}

BOOST_AUTO_TEST_CASE(every_kernel_that_does_nothing_is_named_first_under_a_name_of_its_own) {
  Names first;
  for (std::size_t index = 0; index < std::variant_size_v<Kernel>; ++index) {
    gpu.run = [&](const Kernel& kernel) {
      if (kernel.index() != index) CpuHost().run(kernel);
    };
    const std::vector<KernelCheck> checks = check_kernels(gpu);
    const auto found =
        std::ranges::find_if(checks, [](const auto& check) { return !check.difference.empty(); });
    BOOST_TEST_REQUIRE((found != checks.end()), "kernel " << index);
    first.insert(found->kernel);
  }
  BOOST_TEST(first.size() == std::variant_size_v<Kernel>);
}

BOOST_AUTO_TEST_CASE(so_are_chains_and_replays) {
  gpu.drops_last_chain = true;
  BOOST_TEST(gpu.differing() == Names{"FusedElementwise"});
  gpu.drops_last_chain = false;
  gpu.replays_nothing = true;
  BOOST_TEST(gpu.differing() == Names{"Graph replay"});
}

BOOST_AUTO_TEST_CASE(each_precision_is_checked_and_an_error_is_a_difference) {
  gpu.replace<Conv2dWeightGrad>([](const Conv2dWeightGrad& kernel) {
    if (kernel.conv.precision == Precision::tf32) throw Error("no such algorithm");
    CpuHost().run(kernel);
  });
  BOOST_TEST(gpu.differing() == Names{"Conv2dWeightGrad in tf32"});
  BOOST_TEST(test::mentions(gpu.text, {"no such algorithm"}));
}

BOOST_AUTO_TEST_CASE(operands_may_be_rounded_only_as_far_as_the_precision_allows) {
  const auto differing_with = [&](unsigned kept_bits) {
    gpu.replace<Gemm>([=](Gemm gemm) {
      if (gemm.dtype != DType::float32) return CpuHost().run(gemm);
      const auto rounded = [&](const void* data, std::int64_t count) {
        std::vector values(static_cast<const float*>(data),
                           static_cast<const float*>(data) + count);
        const std::uint32_t unit = 1U << (23 - kept_bits);
        for (float& x : values) {
          x = std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + (unit / 2)) / unit * unit);
        }
        return values;
      };
      const std::vector a = rounded(gemm.a, gemm.batch * gemm.m * gemm.k);
      const std::vector b = rounded(gemm.b, gemm.batch * gemm.k * gemm.n);
      gemm.a = a.data();
      gemm.b = b.data();
      CpuHost().run(gemm);
    });
    return gpu.differing();
  };
  BOOST_TEST(differing_with(10) == Names{"Gemm"});
  BOOST_TEST(!differing_with(7).contains("Gemm in bfloat16"));
  BOOST_TEST(differing_with(2) == (Names{"Gemm", "Gemm in tf32", "Gemm in bfloat16"}));
}

BOOST_AUTO_TEST_CASE(a_write_past_the_end_and_a_forgotten_last_element_are_found) {
  for (const int change : {1, -1}) {
    gpu.replace<Iota>([=](Iota iota) {
      iota.count += change;
      CpuHost().run(iota);
    });
    BOOST_TEST(gpu.differing() == Names{"Iota"});
    BOOST_TEST(test::mentions(gpu.text, {change > 0 ? "past the end" : "element 70000 of 70001"}));
  }
}

BOOST_AUTO_TEST_SUITE_END()
