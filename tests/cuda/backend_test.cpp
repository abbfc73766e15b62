// What the CUDA back end promises beyond its kernels' values, and every op against the CPU.

#include "kernels/backend.hpp"

#include <atomic>
#include <numeric>
#include <thread>
#include <weft/ops.hpp>

#include "tests/cuda/support.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/samples.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;
using kernels::Memory;

namespace {

using Integers = std::vector<std::int64_t>;

struct NeedsGpu {
  NeedsGpu() { skip_without_gpu(); }
};
BOOST_TEST_GLOBAL_FIXTURE(NeedsGpu);

/// A back end, and arithmetic on int64 in its memory.
struct Gpu {
  std::shared_ptr<kernels::Backend> backend;

  explicit Gpu(Device device = cuda(0)) : backend(kernels::open_backend(device)) {}

  Memory put(const Integers& values) const {
    Memory memory = backend->allocate(values.size() * 8);
    backend->upload(memory.get(), values.data(), values.size() * 8);
    return memory;
  }

  Integers get(const Memory& memory, std::size_t count) const {
    Integers values(count);
    backend->download(values.data(), memory.get(), count * 8);
    return values;
  }

  void add(const Memory& a, const Memory& b, const Memory& out, std::int64_t count) const {
    using kernels::Binary;
    backend->launch(Binary{
        Binary::Kind::add, DType::int64, {1, {count}}, {a.get(), {1}}, {b.get(), {1}}, out.get()});
  }

  /// Triples `x`, by way of new memory.
  void triple(const Memory& x, std::int64_t count) const {
    const Memory twice = backend->allocate(count * 8);
    add(x, x, twice, count);
    add(x, twice, x, count);
  }
};

Integers counting(std::size_t count, std::int64_t first = 0) {
  Integers values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(cuda_backend, Gpu)

BOOST_AUTO_TEST_CASE(transfers_of_any_size_queue_up_and_arrive) {
  // Together these go round the staging memory several times before anything is read.
  const std::vector<std::size_t> counts{0, 1, 200'000, 3, 262'144, 262'145, 100'000, 900'001, 7};
  std::vector<Memory> blocks;
  blocks.reserve(counts.size());
  for (const std::size_t count : counts) blocks.push_back(put(counting(count, std::ssize(blocks))));
  for (std::int64_t i = 0; i < std::ssize(counts); ++i) {
    BOOST_TEST((get(blocks[i], counts[i]) == counting(counts[i], i)), counts[i] << " elements");
  }
}

BOOST_AUTO_TEST_CASE(memory_may_be_dropped_early_and_on_another_thread) {
  const Memory sum = put({0, 0});
  Memory term = put({1, 2});
  add(sum, term, sum, 2);
  std::thread([dropped = std::move(term)]() mutable { dropped.reset(); }).join();
  add(sum, put({10, 20}), sum, 2);
  BOOST_TEST(get(sum, 2) == (Integers{11, 22}));
}

BOOST_AUTO_TEST_CASE(out_of_memory_names_the_sizes_and_does_no_harm) {
  const std::uint64_t total = list_devices().found.at(1).memory_bytes;
  const Memory x = put({1, 2});
  BOOST_TEST(fails([&] { backend->allocate(total - 1); },
                   {std::to_string(total - 1), "cuda:0 is out of memory", std::to_string(total)}));
  triple(x, 2);
  BOOST_TEST(get(x, 2) == (Integers{3, 6}));
}

BOOST_AUTO_TEST_CASE(a_recording_runs_only_when_called_and_reads_the_values_of_that_time) {
  const Memory x = put({1, 2});
  const auto replay = backend->record([&] {
    triple(x, 2);
    triple(x, 2);
  });
  // Were the recording's scratch memory given out again, it would overwrite this.
  const Memory bystander = put({-1, -1});
  BOOST_TEST(get(x, 2) == (Integers{1, 2}));
  replay();
  replay();
  BOOST_TEST(get(x, 2) == (Integers{81, 162}));
  backend->upload(x.get(), Integers{5, 0}.data(), 16);
  replay();
  BOOST_TEST(get(x, 2) == (Integers{45, 0}));
  BOOST_TEST(get(bystander, 2) == (Integers{-1, -1}));
}

BOOST_AUTO_TEST_CASE(the_host_gets_one_replay_ahead_and_no_further, *on_stand_in()) {
  const Memory x = put({1});
  const auto replay = backend->record([&] { triple(x, 1); });
  for (int i = 0; i < 3; ++i) replay();
  // The stand-in's memory can be read without a wait.
  BOOST_TEST(*reinterpret_cast<const std::int64_t*>(x.get()) == 9);
  backend->synchronize();
}

BOOST_AUTO_TEST_CASE(a_recording_may_be_dropped_while_it_is_queued) {
  const Memory x = put({1});
  backend->record([&] { triple(x, 1); })();
  BOOST_TEST(get(x, 1) == Integers{3});
}

BOOST_AUTO_TEST_CASE(a_failed_recording_leaves_the_queue_usable) {
  const Memory x = put({1});
  const auto refused = [&](const std::function<void()>& mistake, const char* cause) {
    const auto work = [&] {
      triple(x, 1);
      mistake();
    };
    return fails([&] { backend->record(work); }, {cause});
  };
  BOOST_TEST(refused([&] { get(x, 1); }, "only allocate and launch"));
  BOOST_TEST(refused([&] { put({1}); }, "only allocate and launch"));
  BOOST_TEST(refused([&] { backend->record([] {}); }, "only allocate and launch"));
  BOOST_TEST(refused([&] { backend->allocate(std::size_t{1} << 50U); }, "out of memory"));
  triple(x, 1);
  BOOST_TEST(get(x, 1) == Integers{3});
}

BOOST_AUTO_TEST_CASE(threads_share_a_back_end_and_open_others_while_one_records) {
  const std::vector<DeviceList::Entry> devices = list_devices().found;
  std::atomic<int> right = 0;
  const auto work = [&](Device other) {
    for (std::int64_t i = 0; i < 8; ++i) {
      for (const Gpu& gpu : {static_cast<const Gpu&>(*this), Gpu(other)}) {
        const Memory x = gpu.put({i});
        gpu.backend->record([&] {
          std::this_thread::yield();
          gpu.triple(x, 1);
        })();
        gpu.triple(x, 1);
        if (gpu.get(x, 1) == Integers{9 * i}) ++right;
      }
    }
  };
  {
    const std::jthread first(work, cuda(0));
    const std::jthread second(work, cuda(0));
    const std::jthread third(work, devices.back().device);
  }
  BOOST_TEST(right == 3 * 8 * 2);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(cuda_ops, FreshThread)

BOOST_AUTO_TEST_CASE(every_op_gives_the_cpus_values_and_gradients_and_always_the_same_bits) {
  for (const auto& [real, tolerance] : {std::pair{DType::float32, 1e-5}, {DType::float64, 1e-13}}) {
    for (const Sample& sample : samples(real)) {
      BOOST_TEST_INFO_SCOPE(sample.name);
      const SampleResult outcome = run(sample, cuda(0));
      BOOST_TEST(difference(outcome, run(sample), tolerance) == "");
      BOOST_TEST(difference(run(sample, cuda(0)), outcome) == "");
    }
  }
}

BOOST_AUTO_TEST_CASE(random_numbers_are_the_cpus) {
  for (const DType real : {DType::float32, DType::float64}) {
    manual_seed(7);
    const Tensor expected = rand({1001}, real);
    manual_seed(7);
    BOOST_TEST(difference(rand({1001}, real, cuda(0)).to(cpu()), expected) == "");
  }
}

BOOST_AUTO_TEST_CASE(long_axes_and_large_tables) {
  // Equal maxima, in parts that different threads search.
  const Tensor x = (rand({2, 9000, 2}) * 50).to(DType::int64);
  BOOST_TEST(difference(argmax(x.to(cuda(0)), 1).to(cpu()), argmax(x, 1)) == "");

  const Tensor table = rand({5000, 30});
  const Tensor words = cat({(rand({60}) * 5000).to(DType::int64), tensor<std::int64_t>({4999, 0})});
  const auto gradient_at = [&](const Place& place) {
    const Tensor weight = parameter("weight", table.to(place));
    const Tensor rows = embedding(cat({words, words}).to(place), weight);
    sum(rows * rows).backward();
    return weight.grad().value().to(cpu());
  };
  BOOST_TEST(difference(gradient_at(cuda(0)), gradient_at(cpu())) == "");
}

BOOST_AUTO_TEST_CASE(a_bad_index_fails_the_next_read_and_no_later_one) {
  const Tensor x = tensor<float>({1, 2, 3}).to(cuda(0));
  const Tensor picked = index_select(x, 0, tensor<std::int64_t>({2, 7}).to(cuda(0)));
  BOOST_TEST(fails([&] { picked.values<float>(); }, {"index 7", "size 3", "cuda:0"}));
  BOOST_TEST(std::isnan(sum(picked).item()));
  BOOST_TEST(sum(x).item() == 6);
}

BOOST_AUTO_TEST_CASE(inputs_on_two_devices_are_refused) {
  BOOST_TEST(fails([] { ones({2}).to(cuda(0)) + ones({2}); }, {"home/cuda:0 and home"}));
}

BOOST_AUTO_TEST_SUITE_END()
