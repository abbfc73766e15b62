// Federated rounds in the simulator.

#include "actors/coordinator/scheduler.hpp"
#include "actors/core/actor_ids.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/simulator.hpp"

namespace weft::test {
namespace {

using namespace actors;
using namespace std::chrono_literals;

struct Record final : SchedulerClient {
  std::optional<Cohort> cohort() override { return next; }
  bool is_cancelled() const override { return cancels_in >= 0 && cancels_in-- == 0; }
  void cancelled() override { ++cancellations; }
  void take(const std::string& site, const actors::Outcome& update,
            std::int64_t /*round*/) override {
    taken += site;
    updates[site] = update.weights;
  }
  bool finish(std::vector<RoundResult::Dropout> left_out) override {
    dropped = std::move(left_out);
    ++rounds;
    return true;
  }
  void ended(const std::string& reason) override { end = reason; }

  std::optional<Cohort> next;
  mutable int cancels_in = -1;  ///< How often the scheduler is told no before it is told yes.
  int cancellations = 0;
  std::string taken;
  std::map<std::string, std::vector<detail::Array>> updates;
  std::vector<RoundResult::Dropout> dropped;
  int rounds = 0;
  std::string end;
};

/// A driver with a scheduler, whose job is on its way to the sites "a" to "h".
struct World {
  World(unsigned seed, const TrainingConfig& job) : simulator(seed), config(job) {
    simulator.add_driver("home");
    driver = simulator.router("home");
    conversation = driver->new_actor();
    for (const char letter : std::string("abcdefgh")) add_site({letter});
    simulator.start(driver, conversation,
                    std::make_unique<Scheduler>(conversation, sites, 60s, record),
                    ThreadPool::messaging);
    driver->post(conversation, pack(0, Install{config}));
  }

  void add_site(const std::string& name) {
    counters.push_back(simulator.add_node({.name = name, .datasets = published(9)}));
    sites[name] = simulator.connect("home", name);
  }

  /// Has the next rounds call on all sites.
  void line_up(std::size_t buffer) {
    record->next = Cohort{.buffer = buffer};
    for (const auto& [name, peer] : sites) record->next->sites[name] = {peer};
  }

  void start_round(std::int64_t number = 1) {
    driver->post(conversation, pack(0, Run{1, {0, number}, arrays_of(config.model.weights())}));
  }

  Simulator simulator;
  TrainingConfig config;
  std::shared_ptr<Router> driver;
  Conversation conversation = 0;
  std::map<std::string, Peer> sites;
  std::vector<std::shared_ptr<NodeCounters>> counters;
  std::shared_ptr<Record> record = std::make_shared<Record>();
};

}  // namespace

BOOST_AUTO_TEST_SUITE(protocols)

BOOST_AUTO_TEST_CASE(any_order_of_delivery_and_any_death_ends_cleanly) {
  const TrainingConfig config = small_job();
  int completed = 0;
  int interrupted = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    World world(seed, config);
    world.start_round();
    world.simulator.pass(seed * 1ms);
    const std::string victim(1, "abcdefgh"[seed % 8]);
    world.simulator.kill(victim);
    world.simulator.settle();

    const Record& record = *world.record;
    if (record.rounds == 0) {
      BOOST_TEST(record.end == "the job cannot start: " + victim + ": it was lost: it fell silent");
    } else if (record.dropped.empty()) {
      BOOST_TEST(record.taken == "abcdefgh");
      ++completed;
    } else {
      BOOST_TEST(describe(record.dropped) == victim + ": it was lost: it fell silent");
      BOOST_TEST(record.taken == std::string("abcdefgh").erase(seed % 8, 1));
      ++interrupted;
    }
    world.driver->remove(world.conversation, "done");
    world.simulator.settle();
    for (unsigned i = 0; i < 8; ++i) {
      if (i != seed % 8) BOOST_TEST(world.counters[i]->jobs == 0U);
    }
  }
  BOOST_TEST(completed > 0);
  BOOST_TEST(interrupted > 0);
}

BOOST_AUTO_TEST_CASE(few_updates_are_held_while_the_first_site_is_slow) {
  World world(0, small_job());
  world.simulator.settle();
  world.simulator.pause("a", worker_of(cpu()));
  world.start_round();
  world.simulator.settle();
  BOOST_TEST(world.counters.back()->samples == 9U);
  BOOST_TEST(world.simulator.tally().with_tensors_to_drivers == Scheduler::fetch_window - 1);
  BOOST_TEST(world.record->taken == "");

  world.simulator.pause("a", worker_of(cpu()), false);
  world.simulator.settle();
  BOOST_TEST(world.record->taken == "abcdefgh");
}

BOOST_AUTO_TEST_CASE(a_late_site_misses_one_round_and_joins_the_next) {
  World world(0, small_job());
  world.simulator.settle();
  world.simulator.pause("c", worker_of(cpu()));
  world.start_round(1);
  world.simulator.settle();
  world.simulator.pass(59s);
  BOOST_TEST(world.record->rounds == 0);
  world.simulator.pass(1s);
  BOOST_TEST(describe(world.record->dropped) == "c: it did not answer within 60 s");

  world.start_round(2);
  world.simulator.settle();
  world.simulator.pause("c", worker_of(cpu()), false);
  world.simulator.settle();
  BOOST_TEST(world.record->taken == "abdefghabcdefgh");
  const Update own = train(world.config, small_rows(9), world.config.model.weights(), {0, 2}, "c");
  BOOST_TEST(same_bits(world.record->updates.at("c"), arrays_of(own.weights)));
}

BOOST_AUTO_TEST_CASE(a_cancel_after_any_message_leaves_the_next_round_whole) {
  const TrainingConfig config = small_job();
  for (const std::size_t buffer : {0U, 2U}) {
    int messages = 0;
    for (;; ++messages) {
      BOOST_TEST_INFO_SCOPE("buffer " << buffer << ", after " << messages << " messages");
      World world(0, config);
      world.simulator.settle();
      world.add_site("new");
      world.line_up(buffer);
      Record& record = *world.record;
      record.cancels_in = messages;
      world.start_round();
      world.simulator.settle();
      if (record.cancellations == 0) break;

      // With room for all, so that the round hears of every site.
      world.line_up(buffer > 0 ? world.sites.size() : 0);
      record.updates.clear();
      world.start_round();
      world.simulator.settle();
      BOOST_TEST(record.rounds == 1);
      BOOST_TEST(describe(record.dropped) == "");
      BOOST_TEST(record.updates.size() == world.sites.size());
    }
    BOOST_TEST(messages > 4);
  }
}

BOOST_AUTO_TEST_CASE(a_site_that_installs_through_a_cancel_joins_the_next_round) {
  World world(0, small_job());
  world.simulator.settle();
  world.add_site("new");
  world.line_up(0);
  world.simulator.pause("new", worker_of(cpu()));
  world.record->cancels_in = 0;
  for (int attempt = 0; attempt < 2; ++attempt) {
    world.start_round();
    world.simulator.settle();
  }
  world.simulator.pause("new", worker_of(cpu()), false);
  world.simulator.settle();
  BOOST_TEST(world.record->cancellations == 1);
  BOOST_TEST(world.record->taken == "abcdefghnew");
  BOOST_TEST(describe(world.record->dropped) == "");
}

BOOST_AUTO_TEST_CASE(a_cancel_between_buffered_rounds_spares_their_work) {
  World world(0, small_job());
  world.simulator.settle();
  world.line_up(2);
  world.start_round(1);
  world.simulator.settle();

  world.line_up(0);  // As an evaluation has it.
  world.record->cancels_in = 0;
  world.start_round(1);
  world.simulator.settle();
  BOOST_TEST(world.record->cancellations == 1);

  world.line_up(6);
  world.start_round(2);
  world.simulator.settle();
  BOOST_TEST(world.record->updates.size() == 8U);
  BOOST_TEST(describe(world.record->dropped) == "");
}

BOOST_AUTO_TEST_CASE(installing_has_a_deadline) {
  World world(0, small_job());
  world.simulator.pause("h", worker_of(cpu()));
  world.simulator.settle();
  world.simulator.pass(60s);
  BOOST_TEST(world.record->end == "the job cannot start: h: it did not answer within 60 s");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
