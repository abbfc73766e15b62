// What a job takes of a GPU's memory, what it is charged, and what it gives back.

#include <thread>

#include "kernels/memory_usage.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/train/planned_memory.hpp"
#include "runtime/train/trainer.hpp"
#include "tests/cuda/support.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

std::int64_t bytes_in_use() {
  return kernels::usage_of(cuda(0)).bytes;
}

/// Rows that are made for each batch, and so are never kept on the GPU.
RowSource made_rows(std::int64_t count) {
  return {count, [](const std::vector<std::int64_t>& rows, auto /*key*/) {
            return class_rows(std::ssize(rows));
          }};
}

/// Its values are large, and none outlives the next op.
TrainingConfig job_with_temporaries(std::int64_t width, int count) {
  nn::Sequential net;
  net.then<nn::Lambda>([=](const Tensor& x) {
    Tensor wide = broadcast_to(unsqueeze(x, 2), {x.size(0), 4, width});
    for (int i = 0; i < count; ++i) wide = log_softmax(wide, 1);
    return mean(wide, 2);
  });
  return class_job(net.then<nn::Linear>(4, 3));
}

SiteConfig site_on(const std::string& name, Device device, const Limits& limits) {
  return {
      .name = name, .datasets = {{"rows", {class_rows(4)}}}, .device = device, .limits = limits};
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(cuda_memory, FreshThread)

BOOST_AUTO_TEST_CASE(the_planned_memory_is_what_a_round_takes) {
  TrainingConfig job = class_job(300, 16);
  job.optimizer = optim::AdamOptions{};
  const RowSource rows = made_rows(40);
  const auto gpu = kernels::open_backend(cuda(0));
  for (const std::optional<double> clip : {std::optional<double>(), std::optional(1.0)}) {
    const detail::GradientCorrection correction{.proximal = 0.1};
    const std::int64_t before = bytes_in_use();
    const std::size_t planned = detail::planned_gpu_bytes(job, *gpu, correction, clip, rows, {});
    BOOST_TEST(bytes_in_use() == before);
    detail::Trainer trainer(job, gpu, correction, clip);
    trainer.run(rows, detail::trained_values(job.model), {.spending = {1, 1, 1}});
    BOOST_TEST(static_cast<double>(bytes_in_use() - before) == static_cast<double>(planned),
               boost::test_tools::tolerance(0.01));
  }
  BOOST_TEST(detail::planned_gpu_bytes(job, *gpu, {}, {}, rows, made_rows(128)) >
             detail::planned_gpu_bytes(job, *gpu, {}, {}, rows, {}) + (64 * 300 * sizeof(float)));
}

BOOST_AUTO_TEST_CASE(a_short_batch_and_another_thread_use_the_same_workspace) {
  const TrainingConfig job = class_job(300, 16);
  const auto peak_with = [&](std::int64_t count) {
    const auto gpu = kernels::open_backend(cuda(0));
    const std::int64_t before = bytes_in_use();
    std::int64_t peak = 0;
    detail::Trainer trainer(job, gpu);
    const auto round = [&] {
      trainer.run(
          made_rows(count), detail::trained_values(job.model),
          {.progress = [&](auto, auto) { peak = std::max(peak, bytes_in_use() - before); }});
    };
    round();
    if (count > 16) std::thread(round).join();
    return peak;
  };
  BOOST_TEST(peak_with(31) == peak_with(16));
}

WEFT_NODES_TEST(a_job_is_charged_its_planned_memory_against_the_gpu) {
  const Limits limits{.driver_bytes = 500'000};
  const Node on_cpu = nodes.start(site_on("south", cpu(), limits));
  const Node on_gpu = nodes.start(site_on("north", cuda(0), limits));
  const TrainingConfig job = job_with_temporaries(500, 20);
  BOOST_TEST(fails([&] { Federation({on_cpu}, job); }, {"the job needs", "quota of 500000"}));
  BOOST_TEST(Federation({on_gpu}, job).round().samples == 4);
  // A quota that the owner has set covers the GPU.
  BOOST_TEST(fails([&] { Federation({on_gpu}, job_with_temporaries(10'000, 1)); },
                   {"on cuda:0, the job needs", "quota of 500000"}));
}

BOOST_AUTO_TEST_CASE(the_jobs_of_a_driver_must_fit_the_gpu_together) {
  const std::uint64_t total = list_devices().found.at(1).memory_bytes;
  Cluster cluster;
  const Node north = cluster.spawn(site_on("north", cuda(0), {.tensor_bytes = total}));
  // Two of its values are alive at once, and each takes 0.3 of the GPU.
  const TrainingConfig job =
      job_with_temporaries(static_cast<std::int64_t>(total * 3 / 10 / 64), 1);
  std::optional<Federation> first(std::in_place, std::vector{north}, job);
  BOOST_TEST(fails([&] { Federation({north}, job); },
                   {"the job needs", "bytes on cuda:0", "of its " + std::to_string(total)}));
  first.reset();
  BOOST_TEST(eventually(
      [&] { return failure_of([&] { Federation({north}, job); }) == "it did not fail"; }));
}

BOOST_AUTO_TEST_CASE(memory_goes_back_when_a_job_or_a_driver_ends, *on_stand_in()) {
  constexpr std::size_t megabyte = 1'000'000;
  Nodes nodes(Where::in_process);
  const std::string address = nodes.serve(site_on("north", cuda(0), {}));
  const Node north = nodes.cluster().connect(address);
  const std::size_t idle = reserved_on_stand_in();
  const auto is_idle = [&] { return reserved_on_stand_in() <= idle; };
  {
    Federation federation({north}, job_with_temporaries(20'000, 1));
    federation.round();
    BOOST_TEST(reserved_on_stand_in() > idle + megabyte);
  }
  BOOST_TEST(eventually(is_idle));

  BOOST_TEST(sum(ones({300'000}, DType::float32, north.cuda(0))).item() == 300'000);
  BOOST_TEST(reserved_on_stand_in() > idle + megabyte);
  nodes.destroy_cluster();
  BOOST_TEST(eventually(is_idle));
}

BOOST_AUTO_TEST_CASE(graphs_share_their_scratch_memory, *on_stand_in()) {
  const auto gpu = kernels::open_backend(cuda(0));
  const auto record = [&](std::size_t bytes) { return gpu->record([=] { gpu->allocate(bytes); }); };
  const auto first = record(1'000'000);
  const std::size_t left = gpu->free_bytes();
  const auto second = record(900'000);
  BOOST_TEST(gpu->free_bytes() == left);
}

BOOST_AUTO_TEST_SUITE_END()
