// What a rank makes of its launcher's variables, and of its machine.

#include "actors/job/launch/launcher.hpp"
#include "actors/job/launch/node_process.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

using job::find_rank;
using job::Variables;

const Variables batch_script{
    {"SLURM_JOB_ID", "7"}, {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_LOCALID", "0"}};
const Variables mpirun{{"OMPI_COMM_WORLD_RANK", "3"},
                       {"OMPI_COMM_WORLD_SIZE", "6"},
                       {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                       {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
const Variables pytorch{{"RANK", "9"}, {"WORLD_SIZE", "12"}, {"LOCAL_RANK", "1"}};

/// `inner`, and the rest of `outer`.
Variables within(const Variables& outer, Variables inner) {
  inner.insert(outer.begin(), outer.end());
  return inner;
}

const Variables srun = within(batch_script, {{"SLURM_STEP_ID", "0"},
                                             {"SLURM_STEP_NUM_TASKS", "7"},
                                             {"SLURM_PROCID", "5"},
                                             {"SLURM_LOCALID", "1"},
                                             {"SLURM_NODEID", "2"},
                                             {"SLURM_STEP_TASKS_PER_NODE", "2(x2),3"}});

std::string rank_in(const Variables& variables, bool has_terminal = false) {
  const auto info = find_rank(variables, has_terminal);
  if (!info) return "none";
  return std::to_string(info->rank) + " of " + std::to_string(info->size) + ", here " +
         std::to_string(info->local_rank) + " of " + std::to_string(info->local_size);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(launchers)

BOOST_AUTO_TEST_CASE(the_innermost_launcher_gives_the_rank) {
  BOOST_TEST(rank_in(srun) == "5 of 7, here 1 of 3");
  BOOST_TEST(rank_in(within(srun, {{"SLURM_NODEID", "1"}})) == "5 of 7, here 1 of 2");
  BOOST_TEST(rank_in(within(srun, mpirun)) == "3 of 6, here 1 of 2");
  const Variables torchrun = within(pytorch, {{"TORCHELASTIC_RUN_ID", "none"}});
  BOOST_TEST(rank_in(within(within(srun, mpirun), torchrun)) == "9 of 12, here 1 of 1");
  // Exported by a batch script, for all its tasks alike.
  BOOST_TEST(rank_in(within(pytorch, srun)) == "5 of 7, here 1 of 3");
  BOOST_TEST(rank_in(pytorch) == "9 of 12, here 1 of 1");
  BOOST_TEST(rank_in({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALRANKID", "0"}}) ==
             "1 of 2, here 0 of 1");
  BOOST_TEST(rank_in({{"JOB_COMPLETION_INDEX", "2"}, {"WEFT_SIZE", "3"}}) == "2 of 3, here 0 of 1");
  BOOST_TEST(rank_in(within(srun, {{"WEFT_RANK", "1"}, {"WEFT_SIZE", "2"}})) ==
             "1 of 2, here 0 of 1");
  BOOST_TEST(rank_in(within(within(mpirun, srun), {{"WEFT_LAUNCHER", "srun"}})) ==
             "5 of 7, here 1 of 3");
}

BOOST_AUTO_TEST_CASE(an_allocation_is_not_a_launch) {
  BOOST_TEST(rank_in({}) == "none");
  BOOST_TEST(rank_in(batch_script) == "none");
  BOOST_TEST(rank_in(within(batch_script, {{"SLURM_STEP_ID", "4294967290"}})) == "none");
  const Variables shell = within(batch_script, {{"SLURM_STEP_ID", "0"}, {"SLURM_PTY_PORT", "1"}});
  BOOST_TEST(rank_in(shell, true) == "none");
  BOOST_TEST(rank_in(shell, false) == "0 of 8, here 0 of 1");  // An srun from that shell.
  BOOST_TEST(rank_in({{"JOB_COMPLETION_INDEX", "2"}}) == "none");
  BOOST_TEST(rank_in(within(srun, {{"WEFT_LAUNCHER", "none"}})) == "none");
}

BOOST_AUTO_TEST_CASE(a_bad_variable_is_named) {
  const auto refuses = [](const Variables& variables, std::string_view cause) {
    return fails([&] { find_rank(variables); }, {cause});
  };
  BOOST_TEST(refuses(within(srun, {{"SLURM_PROCID", "7"}}), "SLURM_PROCID must be from 0 to 6"));
  BOOST_TEST(
      refuses(within(pytorch, {{"WORLD_SIZE", "12x"}}), "WORLD_SIZE must be from 1 to 4000"));
  BOOST_TEST(
      refuses({{"JOB_COMPLETION_INDEX", "2"}, {"WEFT_SECRET", "x"}}, "WEFT_SIZE is not set"));
  BOOST_TEST(refuses({{"WEFT_LAUNCHER", "slurm"}}, "must be srun, mpirun"));
  BOOST_TEST(refuses({{"WEFT_LAUNCHER", "srun"}}, "has given no rank"));
}

BOOST_AUTO_TEST_CASE(nodes_share_the_cores_and_the_gpus) {
  BOOST_TEST(job::share_of_cores({.local_size = 5}, true, 16) == 4);
  BOOST_TEST(job::share_of_cores({.local_size = 5}, false, 16) == 3);
  BOOST_TEST(job::share_of_cores({.local_size = 5}, false, 2) == 1);
  // Bound to its own 8 cores, and then to a socket of 32.
  BOOST_TEST(job::share_of_cores({.local_size = 4, .local_cores = 32}, true, 8) == 8);
  BOOST_TEST(job::share_of_cores({.local_size = 4, .local_cores = 64}, false, 32) == 16);

  const DeviceList two{{{cpu()}, {cuda(0)}, {cuda(1)}}};
  const DeviceList none{{{cpu()}}, "there is no driver"};
  BOOST_TEST(to_string(job::device_for(1, {}, two).device) == "cuda:1");
  BOOST_TEST(to_string(job::device_for(2, {}, two).device) == "cuda:0");
  BOOST_TEST(to_string(job::device_for(1, Device::Kind::cpu, two).device) == "cpu");
  BOOST_TEST(to_string(job::device_for(1, {}, none).device) == "cpu");
  BOOST_TEST(fails([&] { job::device_for(1, Device::Kind::cuda, none); }, {"there is no driver"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
