// The cores and the memory that a process may use, from made-up files of control groups.

#include "kernels/resources.hpp"

#include <sched.h>

#include <boost/test/unit_test.hpp>
#include <future>
#include <weft/threads.hpp>

#include "tests/support/scratch.hpp"

namespace weft::kernels::test {
namespace {

constexpr const char* unified =
    "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

}  // namespace

BOOST_FIXTURE_TEST_SUITE(resources, weft::test::Scratch)

BOOST_AUTO_TEST_CASE(the_tightest_of_nested_version_2_limits_counts) {
  write("proc/self/mountinfo", unified);
  write("proc/self/cgroup", "0::/slurm/job:7/step\n");
  write("sys/fs/cgroup/slurm/job:7/step/memory.max", "max\n");
  write("sys/fs/cgroup/slurm/job:7/step/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/other/memory.max", "1000\n");
  BOOST_TEST(!read_cgroup_limits(path()).memory_bytes.has_value());
  BOOST_TEST(!read_cgroup_limits(path()).cores.has_value());

  write("sys/fs/cgroup/slurm/memory.max", "8000000000\n");
  write("sys/fs/cgroup/slurm/cpu.max", "75000 50000\n");
  write("sys/fs/cgroup/slurm/job:7/memory.max", "5000000000\n");
  write("sys/fs/cgroup/slurm/job:7/cpu.max", "400000 100000\n");
  BOOST_TEST(read_cgroup_limits(path()).memory_bytes.value() == 5'000'000'000U);
  BOOST_TEST(read_cgroup_limits(path()).cores.value() == 1.5);

  write("sys/fs/cgroup/slurm/job:7/step/memory.high", "3000000000\n");
  BOOST_TEST(read_cgroup_limits(path()).memory_bytes.value() == 3'000'000'000U);
}

BOOST_AUTO_TEST_CASE(a_container_sees_its_own_group_as_the_top) {
  write("proc/self/mountinfo", unified);
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "536870912\n");
  write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  BOOST_TEST(read_cgroup_limits(path()).memory_bytes.value() == 536'870'912U);
  BOOST_TEST(read_cgroup_limits(path()).cores.value() == 0.5);
}

BOOST_AUTO_TEST_CASE(version_1_has_a_hierarchy_for_each_controller) {
  write("proc/self/mountinfo",
        "31 24 0:27 /docker/ab /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 24 0:28 /docker/ab /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "33 24 0:29 /docker/ab /cg/the\\040memory rw - cgroup cgroup rw,memory\n"
        "34 24 0:29 /docker/cd /cg/another rw - cgroup cgroup rw,memory\n"
        "35 24 0:30 / /cg/unified rw - cgroup2 cgroup2 rw\n");
  write("proc/self/cgroup",
        "4:cpuset:/docker/ab\n3:memory:/docker/ab/site\n2:cpu,cpuacct:/docker/ab/inner\n0::/\n");
  write("cg/another/memory.limit_in_bytes", "1000\n");
  write("cg/the memory/memory.limit_in_bytes", "2000000000\n");
  write("cg/the memory/site/memory.limit_in_bytes", "9223372036854771712\n");
  write("cg/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  write("cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("cg/cpu,cpuacct/inner/cpu.cfs_quota_us", "-1\n");
  write("cg/cpu,cpuacct/inner/cpu.cfs_period_us", "100000\n");
  BOOST_TEST(read_cgroup_limits(path()).memory_bytes.value() == 2'000'000'000U);
  BOOST_TEST(read_cgroup_limits(path()).cores.value() == 3);

  // The limit of a group above the container's.
  write("cg/the memory/site/memory.stat", "cache 0\nhierarchical_memory_limit 700000000\nrss 9\n");
  BOOST_TEST(read_cgroup_limits(path()).memory_bytes.value() == 700'000'000U);
}

BOOST_AUTO_TEST_CASE(missing_or_unreadable_files_set_no_limit) {
  BOOST_TEST(!read_cgroup_limits(path()).memory_bytes.has_value());
  write("proc/self/mountinfo", std::string("junk\n\n- cgroup2\n") + unified);
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "");
  write("sys/fs/cgroup/cpu.max", "50000 0\n");
  BOOST_TEST(!read_cgroup_limits(path()).memory_bytes.has_value());
  BOOST_TEST(!read_cgroup_limits(path()).cores.has_value());
}

BOOST_AUTO_TEST_CASE(the_cores_follow_the_affinity) {
  const auto on_one_core = [] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof(one), &one) == 0 ? available_cores() : -1;
  };
  BOOST_TEST(std::async(std::launch::async, on_one_core).get() == 1);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::kernels::test
