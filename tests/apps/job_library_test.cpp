// weft::job, as a program of a user's calls it.

#include <boost/test/unit_test.hpp>
#include <future>
#include <thread>
#include <weft/job.hpp>
#include <weft/weft.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

struct Embedded : Workspace, FreshThread {
  Job job = Job::load(write_job());

  Weights saved(const std::string& out) const {
    return load_weights(path(out + "/model.safetensors"));
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(job_library, Embedded)

BOOST_AUTO_TEST_CASE(a_run_reports_each_round_on_its_own_thread_and_gives_the_commands_bits) {
  manual_seed(11);
  const Tensor next_draw = rand({3});
  manual_seed(11);

  std::vector<std::string> events;
  const auto note = [&, caller = std::this_thread::get_id()](const std::string& event) {
    events.push_back(std::this_thread::get_id() == caller ? event : "another thread");
  };
  std::vector<double> losses;
  const RunResult result =
      run(Job::load(write_job()), {.out = path("library"),
                                   .on_start = [&] { note("start"); },
                                   .on_round =
                                       [&](const RoundReport& round) {
                                         note(std::to_string(round.result.round));
                                         losses.push_back(round.evaluations.test.value().loss);
                                       }});
  BOOST_TEST(events == (std::vector<std::string>{"start", "1", "2", "3"}));
  BOOST_TEST((result.rounds == 3 && !result.stopped && !result.diverged));
  BOOST_TEST(near(rand({3}), next_draw));

  BOOST_TEST_REQUIRE(train().status == 0);
  BOOST_TEST(near(result.model.value().weights(), saved("run")));
  BOOST_TEST(near(saved("library"), saved("run")));
  BOOST_TEST(losses.at(2) == metrics().at(2).at("test_loss"), boost::test_tools::tolerance(1e-6));
}

BOOST_AUTO_TEST_CASE(a_stopped_run_resumes_to_the_same_bits) {
  std::stop_source stop;
  const RunResult stopped = run(
      job, {.out = path("stopped"), .stop = stop.get_token(), .on_round = [&](const RoundReport&) {
              stop.request_stop();
            }});
  BOOST_TEST((stopped.stopped && stopped.rounds >= 1 && stopped.rounds < 3));
  BOOST_TEST(fails([&] { run(job, {.out = path("stopped")}); }, {"already holds a run"}));

  BOOST_TEST(run(job, {.out = path("stopped"), .resume = true}).rounds == 3);
  run(job, {.out = path("whole")});
  BOOST_TEST(near(saved("stopped"), saved("whole")));

  const RunResult never = run(job, {.out = path("never"), .stop = stop.get_token()});
  BOOST_TEST((never.stopped && never.rounds == 0 && !never.model));
}

BOOST_AUTO_TEST_CASE(what_a_callback_throws_ends_the_run_and_keeps_its_rounds) {
  const auto interrupt = [](const RoundReport&) { throw std::logic_error("mine"); };
  BOOST_CHECK_THROW(run(job, {.out = path("run"), .on_round = interrupt}), std::logic_error);
  BOOST_TEST(metrics().size() == 1U);
  BOOST_TEST(run(job, {.out = path("run"), .resume = true}).rounds == 3);
}

BOOST_AUTO_TEST_CASE(one_job_runs_in_two_folders_at_once) {
  job = Job::load(write_job({{R"(strategy = "fedavg")", R"(strategy = "fedadam")"}}));
  auto other = std::async(std::launch::async, [&] { return run(job, {.out = path("b")}); });
  run(job, {.out = path("a")});
  BOOST_TEST(other.get().rounds == 3);
  BOOST_TEST(near(saved("a"), saved("b")));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
