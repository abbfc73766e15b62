#include <sys/resource.h>

#include <cstdlib>
#include <string>
#include <thread>

#include "kernels/check.hpp"
#include "kernels/geometry.hpp"
#include "kernels/memory_pool.hpp"
#include "kernels/philox.hpp"
#include "tests/kernels/support.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/gpu.hpp"

namespace weft::kernels::test {

Backend& tested() {
  static const std::shared_ptr<Backend> backend = [] {
    const char* name = std::getenv("WEFT_TEST_DEVICE");  // NOLINT(concurrency-mt-unsafe)
    const Device device = name != nullptr ? parse_device(name) : cpu();
    if (device != cpu()) weft::test::skip_without_gpu();
    return open_unchecked_backend(device);
  }();
  return *backend;
}

namespace {

using weft::test::fails;

#ifdef WEFT_HAS_LEVELS
/// The processor's own answer, which GLIBC_TUNABLES does not change.
std::string best_level() {
  if (__builtin_cpu_supports("avx512vl") != 0) return "AVX-512";
  return __builtin_cpu_supports("avx2") != 0 ? "AVX2" : "SSE2";
}

std::string expected_level() {
  const char* level = std::getenv("WEFT_TEST_LEVEL");  // NOLINT(concurrency-mt-unsafe)
  return level != nullptr ? level : best_level();
}

struct SkipMissingLevel {
  SkipMissingLevel() {
    constexpr int skipped = 77;
    if (expected_level() == "AVX2" && best_level() == "SSE2") std::_Exit(skipped);
  }
};
BOOST_TEST_GLOBAL_FIXTURE(SkipMissingLevel);
#endif

BOOST_FIXTURE_TEST_SUITE(backend, Random)

#ifdef WEFT_HAS_LEVELS
BOOST_AUTO_TEST_CASE(the_loader_takes_the_best_level_that_it_sees) {
  BOOST_TEST(cpu_backend().description() == expected_level());
}
#endif

BOOST_AUTO_TEST_CASE(opens_the_cpu_and_says_why_not_a_gpu) {
  BOOST_TEST((open_backend(cpu())->device() == cpu()));
  BOOST_TEST(fails([] { open_backend(cuda(200)); }, {"cuda:200", "CUDA"}));
}

BOOST_AUTO_TEST_CASE(lists_the_devices_or_says_why_there_is_no_gpu) {
  const DeviceList list = list_devices();
  BOOST_TEST((list.found.at(0).device == cpu()));
  BOOST_TEST((list.found.size() == 1) == !list.why_no_gpu.empty());
  for (const DeviceList::Entry& entry : list.found) {
    BOOST_TEST(open_backend(entry.device)->description() == entry.description);
    BOOST_TEST(entry.memory_bytes > 0U);
  }
}

BOOST_AUTO_TEST_CASE(names_of_devices) {
  for (const Device device : {cpu(), cuda(0), cuda(255)}) {
    BOOST_TEST((parse_device(to_string(device)) == device));
  }
  BOOST_TEST((parse_device("cuda") == cuda(0)));
  for (const char* bad : {"", "gpu", "cuda:", "cuda:1x", "cuda: 1", "cpu:0", "cuda:99999999999"}) {
    BOOST_TEST(fails([&] { parse_device(bad); }, {"cuda:N", bad}));
  }
  BOOST_TEST(fails([] { parse_device("cuda:256"); }, {"255", "256"}));
  BOOST_TEST(fails([] { cuda(-1); }, {"-1"}));
}

BOOST_AUTO_TEST_CASE(memory_is_aligned_and_outlives_its_back_end) {
  for (const std::size_t bytes : {0, 1, 63, 64, 65, 1000, 100'000, 40'000'000}) {
    const Memory memory = open_backend(tested().device())->allocate(bytes);
    BOOST_TEST_REQUIRE((memory != nullptr));
    BOOST_TEST(reinterpret_cast<std::uintptr_t>(memory.get()) % 64 == 0U);
    if (tested().device() == cpu()) std::memset(memory.get(), 1, bytes);
  }
}

BOOST_AUTO_TEST_CASE(an_absurd_allocation_names_its_size) {
  for (const std::size_t bytes : {std::size_t{1} << 50U, std::numeric_limits<std::size_t>::max()}) {
    BOOST_TEST(fails([&] { tested().allocate(bytes); }, {std::to_string(bytes)}));
  }
}

BOOST_AUTO_TEST_CASE(a_pool_hands_back_the_warmest_block) {
  MemoryPool pool(1 << 20);
  const std::byte* first = pool.allocate(100'000).get();
  BOOST_TEST(pool.idle_bytes() >= 100'000U);
  const Memory second = pool.allocate(99'000);
  BOOST_TEST((second.get() == first));
  BOOST_TEST(pool.idle_bytes() == 0U);
}

BOOST_AUTO_TEST_CASE(a_pool_is_bounded_and_drops_stale_sizes_first) {
  MemoryPool pool(1024 * 1024UL);
  pool.allocate(600 * 1024UL);
  BOOST_TEST(pool.idle_bytes() == 0U);
  for (const std::size_t kib : {256, 320, 384, 256, 128}) pool.allocate(kib * 1024);
  BOOST_TEST(pool.idle_bytes() == (256 + 384 + 128) * 1024UL);
}

BOOST_AUTO_TEST_CASE(on_request_a_pool_keeps_large_blocks_within_its_peak) {
  constexpr std::size_t mib = 1 << 20;
  MemoryPool pool(mib);
  auto request = pool.keep_large_blocks();
  const std::byte* first = nullptr;
  {
    const Memory a = pool.allocate(4 * mib);
    const Memory b = pool.allocate(3 * mib);
    first = a.get();
  }
  BOOST_TEST(pool.idle_bytes() == 7 * mib);
  BOOST_TEST((pool.allocate(4 * mib).get() == first));
  const Memory other_size = pool.allocate(2 * mib);
  BOOST_TEST(pool.idle_bytes() == 4 * mib);
  request.reset();
  BOOST_TEST(pool.idle_bytes() == 0U);
}

BOOST_AUTO_TEST_CASE(threads_never_share_a_block) {
  MemoryPool pool(1 << 16);
  std::array<int, 4> clashes{};
  const auto work = [&](std::size_t id) {
    for (std::size_t i = 0; i < 5000; ++i) {
      const std::size_t bytes = 1 + (i * 7919 % 20'000);
      const Memory block = pool.allocate(bytes);
      std::memset(block.get(), static_cast<int>(id), bytes);
      const Memory other = pool.allocate(bytes);
      std::memset(other.get(), 0xFF, bytes);
      if (*block != std::byte(id) || block.get()[bytes - 1] != std::byte(id)) ++clashes[id];
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(clashes.size());
  for (std::size_t id = 0; id < clashes.size(); ++id) threads.emplace_back(work, id);
  for (std::thread& thread : threads) thread.join();
  BOOST_TEST((clashes == std::array<int, 4>{}));
  BOOST_TEST(pool.idle_bytes() <= 1U << 16U);
}

BOOST_AUTO_TEST_CASE(repeated_work_faults_in_no_pages,
                     *boost::unit_test::enable_if<pool_cache_bytes != 0>()) {
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };
  const auto step = [] {
    std::array<Memory, 4> blocks;
    for (Memory& block : blocks) {
      block = cpu_backend().allocate(4'000'000);
      cpu_backend().launch(Fill{DType::float32, 1'000'000, 1, 0, block.get()});
    }
  };
  step();
  const auto before = faults();
  for (int i = 0; i < 5; ++i) step();
  BOOST_TEST(faults() - before < 100);  // One step touches 3,900 pages.
}

BOOST_AUTO_TEST_CASE(a_kernel_refuses_a_type_that_it_lacks) {
  const Buffer x(DType::int64, Numbers{1});
  BOOST_TEST(fails([&] { launch(Unary{Unary::Kind::exp, DType::int64, 1, x.data(), x.data()}); },
                   {"int64"}));
}

BOOST_AUTO_TEST_CASE(dimensions_merge_where_every_operand_allows) {
  const auto merged =
      merge_dimensions<2>({5, {2, 3, 1, 4, 5}}, {Extents{60, 20, 7, 5, 1}, Extents{3, 1, 0, 0, 0}});
  BOOST_TEST(merged.grid.rank == 2);
  BOOST_TEST((merged.grid.sizes == Extents{6, 20}));
  BOOST_TEST((merged.strides == std::array{Extents{20, 1}, Extents{1, 0}}));
}

// The vectors published with Random123.
BOOST_AUTO_TEST_CASE(philox_gives_the_known_answers) {
  using Words = std::array<std::uint32_t, 4>;
  constexpr std::uint64_t ones = ~std::uint64_t{0};
  BOOST_TEST((philox(0, 0, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  BOOST_TEST((philox(ones, ones, ones) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  BOOST_TEST((philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88) ==
              Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

BOOST_AUTO_TEST_CASE(uniform_depends_on_key_stream_and_position_alone) {
  for (const DType dtype : floating_types) {
    for (const Index count : {1, 3, 4, 67, 1001}) {
      const Index key = between(-1'000'000'000'000, 1'000'000'000'000);
      const std::uint64_t stream = between(0, 1'000'000'000'000);
      const Buffer keys(DType::int64, Numbers{Number(key)});
      const Buffer out(dtype, count);
      launch(Uniform{dtype, count, keys.integers(), stream, out.data()});
      Numbers expected(count);
      for (Index i = 0; i < count; ++i) {
        expected[i] = dtype == DType::float32 ? uniform_float(key, stream, i)
                                              : uniform_double(key, stream, i);
      }
      BOOST_TEST(holds(out, expected));
    }
  }
  BOOST_TEST(unit_float(0xFFFFFFFF) < 1.0F);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::kernels::test
