// GPUs that give wrong results, fail for good, or admit only one process. Each fault stays with its
// process, so these tests start others.

#include "tests/apps/workspace.hpp"
#include "tests/cuda/support.hpp"
#include "tests/support/errors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

struct Faults {
  Scratch scratch;

  void set_fault(const std::string& name) const { scratch.write("fault", name); }

  /// The command, on a stand-in with the fault that is set, now or later.
  std::vector<std::string> faulty(std::vector<std::string> command) const {
    command.insert(command.begin(),
                   {"/usr/bin/env", "WEFT_STAND_IN_FAULT=" + (scratch / "fault").string()});
    return command;
  }

  std::vector<std::string> node_command() const {
    save_class_rows(scratch.path());
    const std::string site =
        "datasets.rows = { features = 'x.npy', labels = 'y.npy', trust = ['home'] }";
    return faulty(weft_command({"node", "--name", "north", "--listen", "127.0.0.1:0", "--device",
                                "cuda", "--config", scratch.write("site.toml", site)}));
  }

  /// Runs one of the cases of `cuda_faulty_program` in a process of its own.
  boost::test_tools::predicate_result passes_alone(const std::string& name) const {
    const Outcome outcome = Process(faulty({std::filesystem::read_symlink("/proc/self/exe"),
                                            "--run_test=cuda_faulty_program/" + name}))
                                .wait();
    boost::test_tools::predicate_result result(outcome.status == 0);
    result.message() << outcome.out << outcome.err;
    return result;
  }
};

constexpr std::string_view refusal =
    "cannot use cuda:0: its results differ from the CPU's for Graph replay";
constexpr std::string_view sticky =
    "illegal memory access was encountered; this process cannot use a GPU until it is restarted";

}  // namespace

BOOST_AUTO_TEST_SUITE(cuda_faulty_program, *boost::unit_test::disabled())

BOOST_AUTO_TEST_CASE(is_refused_the_gpu_each_time) {
  const TrainingConfig job = class_job(8);
  BOOST_TEST(fails([&] { train(job, class_rows(8), job.model.weights(), {}, "home", cuda(0)); },
                   {refusal}));
  BOOST_TEST(fails([] { ones({2}).to(cuda(0)); }, {refusal}));
  Cluster cluster;
  BOOST_TEST(fails([&] { cluster.spawn({.name = "north"}).cuda(0); }, {refusal}));
}

BOOST_AUTO_TEST_CASE(learns_of_a_failure_and_turns_unready) {
  const metrics::Server server("127.0.0.1:0");
  const auto readiness = [&] {
    return exchange_bytes(server.address(), "GET /readyz HTTP/1.0\r\n\r\n");
  };
  const Tensor x = ones({2}).to(cuda(0));
  BOOST_TEST(
      fails([] { zeros({std::int64_t{1} << 40}, DType::uint8, cuda(0)); }, {"out of memory"}));
  BOOST_TEST(!gpu_failure().has_value());
  BOOST_TEST(mentions(readiness(), {"200 OK"}));

  std::ofstream(std::getenv("WEFT_STAND_IN_FAULT")) << "illegal_address";
  BOOST_TEST(fails([&] { sum(x).item(); }, {sticky}));
  BOOST_TEST(mentions(gpu_failure().value_or(""), {sticky}));
  BOOST_TEST(mentions(readiness(), {"503", sticky}));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(cuda_faults, Faults)

BOOST_AUTO_TEST_CASE(the_command_passes_a_right_gpu) {
  const Outcome outcome = run_weft({"devices", "--check"});
  BOOST_TEST(outcome.status == 0, outcome.out << outcome.err);
  BOOST_TEST(mentions(outcome.out, {"cuda:0  38 of 38 checks agree"}));
}

BOOST_AUTO_TEST_CASE(a_wrong_gpu_is_named_and_refused, *on_stand_in()) {
  set_fault("incomplete_graphs");
  const Outcome check = Process(faulty(weft_command({"devices", "--check"}))).wait();
  BOOST_TEST(check.status == 1);
  BOOST_TEST(mentions(check.out, {"cuda:1  Graph replay differs: Fill", "37 of 38 checks agree"}));
  BOOST_TEST(mentions(check.err, {"the check failed on cuda:0, cuda:1"}));

  const Outcome node = Process(node_command()).wait();
  BOOST_TEST(node.status == 1);
  BOOST_TEST(node.out == "");
  BOOST_TEST(mentions(node.err, {refusal, "weft devices --check"}));
  BOOST_TEST(passes_alone("is_refused_the_gpu_each_time"));
}

BOOST_AUTO_TEST_CASE(a_node_exits_after_a_sticky_error, *on_stand_in()) {
  Process node(node_command());
  Cluster cluster;
  Federation federation({cluster.connect(node.wait_for_line("listening on "))}, class_job(8));
  BOOST_TEST(federation.round().samples == 12);
  set_fault("illegal_address");
  BOOST_CHECK_THROW(federation.round(), RoundError);
  const Outcome outcome = node.wait();
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(mentions(outcome.err, {sticky}));
}

BOOST_AUTO_TEST_CASE(a_program_is_told_of_a_sticky_error, *on_stand_in()) {
  BOOST_TEST(passes_alone("learns_of_a_failure_and_turns_unready"));
}

BOOST_AUTO_TEST_CASE(simulated_sites_share_a_gpu_that_admits_one_process, *on_stand_in()) {
  set_fault("exclusive_process");
  save_class_rows(scratch.path());
  const std::string job = class_job_file + R"(federation = { rounds = 1, quorum = 3 }
      simulate = { sites = 3, features = "x.npy", labels = "y.npy" })";
  const Outcome outcome =
      Process(faulty(weft_command({"train", scratch.write("job.toml", job), "--out",
                                   scratch / "run", "--device", "cuda"})))
          .wait();
  BOOST_TEST(outcome.status == 0, outcome.err);
}

BOOST_AUTO_TEST_SUITE_END()
