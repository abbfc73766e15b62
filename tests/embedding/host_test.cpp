// What a program that embeds Weft can do, and what Weft leaves alone.

#include <atomic>
#include <boost/test/unit_test.hpp>
#include <csignal>
#include <iterator>
#include <latch>
#include <thread>
#include <weft/weft.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/metrics.hpp"
#include "tests/support/process.hpp"

namespace weft::test {
namespace {

using Numbers = std::vector<std::int64_t>;

SiteConfig site_with(const PublishedDataset::Rows& rows, const std::string& name = "north") {
  return {.name = name, .datasets = {{"rows", {rows}}}};
}

/// The rows of a dataset through a callback, which first calls `hook` for each real batch.
RowSource called_back(const Dataset& rows, const std::function<void()>& hook = [] {}) {
  return {rows.size(), [rows, hook](const Numbers& numbers, auto /*key*/) {
            if (!numbers.empty()) hook();
            return rows.select(numbers);
          }};
}

/// Holds up the first batch until it is opened.
struct Gate {
  std::function<void()> hook() {
    return [this] {
      if (!was_reached.exchange(true)) reached.count_down();
      opened.wait();
    };
  }

  std::atomic<bool> was_reached = false;
  std::latch reached{1};
  std::latch opened{1};
};

double slope_of(const Weights& weights) {
  return weights.at("weight").item();
}

double slope_after(Federation& federation, int rounds) {
  for (int round = 0; round < rounds; ++round) federation.round();
  return slope_of(federation.model().weights());
}

/// A driver and a site that meet over a socket, with a round and a backward pass between them.
void use_a_cluster() {
  Cluster cluster;
  SiteConfig config = site_with(line_rows(16, 3));
  config.join = cluster.listen("127.0.0.1:0");
  config.trust = {"home"};
  cluster.serve(config);
  if (!cluster.wait_for(1, patience)) throw Error("the site did not join");
  const Tensor w = parameter("w", ones({2}).to(cluster.spawn("near")));
  if (!sum(w.to(cluster.nodes().back()) * 2).backward().ok()) throw Error("no gradient");
  Federation federation({cluster.nodes().back()}, line_job());
  federation.round();
  federation.start_round();  // It is still running when all goes.
}

std::ptrdiff_t count_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

void ignore_signal(int /*number*/) {}

/// The handler and flags of every signal, and whether this thread blocks it.
std::vector<std::tuple<void (*)(int), int, int>> signal_state() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  std::vector<std::tuple<void (*)(int), int, int>> state;
  for (int number = 1; number <= SIGRTMAX; ++number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    state.emplace_back(action.sa_handler, action.sa_flags, sigismember(&blocked, number));
  }
  return state;
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_callback_gives_the_bits_of_rows_in_memory) {
  const auto train_on = [](const PublishedDataset::Rows& rows) {
    Cluster cluster;
    Federation federation({cluster.spawn(site_with(rows))}, line_job(), {.holdout = {0.25}});
    return std::pair(slope_after(federation, 3), federation.start_evaluation().get().all.loss);
  };
  BOOST_TEST((train_on(called_back(line_rows(45, 3))) == train_on(line_rows(45, 3))));
}

BOOST_AUTO_TEST_CASE(a_callback_is_asked_only_for_the_batches_that_are_used) {
  std::atomic<std::size_t> made = 0;
  const RowSource many(2'000'000, [&](const Numbers& numbers, auto /*key*/) {
    made += numbers.size();
    return Dataset(ones({std::ssize(numbers), 1}), ones({std::ssize(numbers), 1}));
  });
  TrainingConfig config = line_job();
  config.schedule.steps = 5;
  Cluster cluster;
  BOOST_TEST(Federation({cluster.spawn(site_with(many))}, config).round().samples == 40);
  BOOST_TEST(made == 40U);
}

BOOST_AUTO_TEST_CASE(a_callback_that_fails_tells_only_its_owner) {
  std::string log;
  const LogHandler before = set_log_handler([&](LogLevel, std::string_view line) { log += line; });
  const std::vector<std::pair<RowSource, std::string>> sources{
      {called_back(line_rows(8, 1), [] { throw std::runtime_error("patient 17"); }), "patient 17"},
      {called_back(line_rows(8, 1), [] { throw 17; }),
       "no std::exception"},  // NOLINT(misc-throw-*)
      {{8,
        [](const Numbers& numbers, auto /*key*/) {
          const std::int64_t count = std::ssize(numbers);
          return Dataset(ones({count, 1 + count}), ones({count, 1}));
        }},
       "float32[8, 9] on home, where float32[8, 1]"}};
  for (const auto& [source, cause] : sources) {
    {
      Cluster cluster;
      Federation federation({cluster.spawn(site_with(source))}, line_job());
      BOOST_TEST(fails([&] { federation.round(); }, {"its owner's log says why"}));
      BOOST_TEST(!fails([&] { federation.round(); }, {cause}));
    }
    BOOST_TEST(mentions(log, {cause}));
  }
  set_log_handler(before);
}

BOOST_AUTO_TEST_CASE(a_dataset_is_swapped_between_rounds) {
  Gate gate;
  Cluster cluster;
  const Node node = cluster.spawn(site_with(called_back(line_rows(40, 3), gate.hook())));
  const Site site = cluster.site(node);
  Federation federation({node}, line_job());

  std::future<RoundResult> first = federation.start_round();
  gate.reached.wait();
  site.replace("rows", line_rows(24, -2));
  gate.opened.count_down();
  BOOST_TEST(first.get().samples == 40);
  BOOST_TEST(federation.round().samples == 24);
  BOOST_TEST(slope_after(federation, 60) == -2, boost::test_tools::tolerance(0.01));
  BOOST_TEST(node.list().at(0).parts.at(0).shape == Shape({24, 1}));

  // Rows that do not fit the job fail its rounds, until there are others.
  site.replace("rows", Dataset(ones({4, 7}), ones({4, 1})));
  for (int attempt = 0; attempt < 2; ++attempt)
    BOOST_TEST(fails([&] { federation.round(); }, {"[7]"}));
  site.replace("rows", called_back(line_rows(16, 1)));
  BOOST_TEST(federation.round().samples == 16);

  BOOST_TEST(fails([&] { site.replace("other", line_rows(8, 1)); }, {"other", "rows"}));
  BOOST_TEST(fails([&] { site.replace("rows", line_rows(8, 1), {"one"}); }, {"1 ids"}));
  BOOST_TEST(federation.round().samples == 16);
  BOOST_TEST(fails([&] { Cluster().site(node); }, {"not spawned by this cluster"}));
}

BOOST_AUTO_TEST_CASE(swapped_rows_are_held_to_the_owners_terms) {
  SiteConfig config = site_with(line_rows(40, 3));
  config.datasets.at("rows").min_rows = 20;
  Cluster cluster;
  const Node node = cluster.spawn(config);
  Federation plain({node}, line_job());
  Federation noisy({node}, line_job(), {.privacy = Privacy{.noise = 1}});

  cluster.site(node).replace("rows", line_rows(8, 3));
  BOOST_TEST(fails([&] { plain.round(); }, {"min_rows"}));
  cluster.site(node).replace("rows", line_rows(30, 3));
  BOOST_TEST(plain.round().samples == 30);
  BOOST_TEST(fails([&] { noisy.round(); }, {"number of rows has changed"}));
  cluster.site(node).replace("rows", line_rows(40, 1));
  BOOST_TEST(noisy.round().epsilon.value() > 0);
}

BOOST_AUTO_TEST_CASE(a_cancelled_round_leaves_no_trace) {
  const auto train = [](bool cancels) {
    Gate gate;
    Cluster cluster({.threads = 2});
    cluster.spawn(site_with(line_rows(24, 1), "early"));
    cluster.spawn(site_with(called_back(line_rows(40, 3), gate.hook()), "late"));
    Federation federation(cluster.nodes(), line_job(), {.strategy = std::make_shared<Scaffold>()});
    federation.cancel();  // Nothing is running, so it does nothing.
    if (cancels) {
      std::future<RoundResult> round = federation.start_round();
      BOOST_TEST(eventually([&] { return federation.progress() == 0.5; }));
      federation.cancel();
      BOOST_TEST(fails([&] { round.get(); }, {"round 1 was cancelled"}));
    }
    gate.opened.count_down();
    return slope_after(federation, 2);
  };
  BOOST_TEST(train(true) == train(false));
}

BOOST_AUTO_TEST_CASE(a_cancel_at_any_moment_ends_that_round_alone) {
  Cluster cluster;
  for (const char* name : {"a", "b", "c"}) cluster.spawn(site_with(line_rows(16, 3), name));
  for (const FederationOptions& options :
       {FederationOptions{}, FederationOptions{.strategy = std::make_shared<FedBuff>(2)},
        FederationOptions{.secure_aggregation = SecureAggregation{}}}) {
    Federation federation(cluster.nodes(), line_job(), options);
    std::int64_t counted = 0;
    for (int turns = 0; turns < 2000; turns += 50) {
      std::future<RoundResult> round = federation.start_round();
      for (int turn = 0; turn < turns; ++turn) std::this_thread::yield();
      federation.cancel();
      try {
        counted = round.get().round;
      } catch (const RoundError& error) {
        BOOST_TEST(mentions(error.what(), {"was cancelled"}));
      }
      const RoundResult next = federation.round();
      BOOST_TEST(next.round == ++counted);
      for (const auto& left : next.dropped) BOOST_ERROR(left.site + ": " + left.reason);
    }
  }
}

BOOST_AUTO_TEST_CASE(clusters_come_and_go_and_leave_nothing) {
  use_a_cluster();  // What the process makes only once is made here.
  const auto bytes = [] { return metric(metrics::text(), "weft_tensor_bytes"); };
  const double held = bytes();
  const auto files = count_in("/proc/self/fd");
  const auto threads = count_in("/proc/self/task");
  for (int i = 0; i < 15; ++i) {
    std::future<void> other = std::async(std::launch::async, use_a_cluster);
    use_a_cluster();
    other.get();
  }
  BOOST_TEST(bytes() == held);
  BOOST_TEST(count_in("/proc/self/fd") == files);
  BOOST_TEST(eventually([&] { return count_in("/proc/self/task") <= threads; }));
}

BOOST_AUTO_TEST_CASE(the_hosts_signals_are_untouched) {
  const auto earlier_usr1 = std::signal(SIGUSR1, ignore_signal);
  const auto earlier_pipe = std::signal(SIGPIPE, SIG_DFL);
  const auto before = signal_state();
  {
    const metrics::Server server("127.0.0.1:0");
    set_threads(2);
    Cluster cluster;
    Federation federation({cluster.spawn(site_with(line_rows(16, 3)))}, line_job());
    federation.round();
    use_a_cluster();
    BOOST_TEST((signal_state() == before));
    set_threads(1);
  }
  BOOST_TEST((signal_state() == before));
  std::signal(SIGUSR1, earlier_usr1);
  std::signal(SIGPIPE, earlier_pipe);
}

}  // namespace weft::test
