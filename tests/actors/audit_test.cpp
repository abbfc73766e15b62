// A site's audit log of what ran and what was sent.

#include <sstream>
#include <weft/weft.hpp>

#include "tests/actors/examples.hpp"
#include "tests/actors/owner_examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace actors;
using Names = std::vector<std::string>;

}  // namespace

BOOST_FIXTURE_TEST_SUITE(audit, FreshThread)

WEFT_NODES_TEST(the_audit_log_says_who_ran_what_and_how_much_left) {
  const Scratch state;
  const Node north = nodes.start(north_with({small_rows(9), Release::anything}, state.path()));
  const TrainingConfig job = small_job();
  north.train(job, job.model.weights(), {.number = 7}).get();
  (north.dataset("rows").features() * 2).values<float>();
  ones({1000}).to(north).values<float>();
  TrainingConfig forging = job;
  forging.dataset = "a\"}\n{\"event\":\"\xff";
  BOOST_TEST(fails([&] { Federation({north}, forging); }, {"no dataset"}));

  std::istringstream log(state.read("audit.jsonl"));
  Names lines;
  std::string events;
  for (std::string line; std::getline(log, line); lines.push_back(line)) {
    BOOST_TEST(line.starts_with(R"({"weft_audit":1,"time":"2)"));
    events += word_after(line, R"("event":")") + " ";
  }
  BOOST_TEST_REQUIRE(events == "started admitted ran sent opened opened sent refused ");
  BOOST_TEST(mentions(lines[3], {R"("what":"update","driver":"home")", R"("datasets":["rows"])",
                                 proposal(job).fingerprint, R"("round":7,"to":"home")"}));
  const int weights = 4 * (4 * 8 + 8 + 8 * 3 + 3);
  const int bytes = std::stoi(word_after(lines[3], R"("bytes":)"));
  BOOST_TEST((bytes > weights && bytes < weights + 200), bytes);
  BOOST_TEST(mentions(lines[6], {R"("what":"tensor")", R"("bytes":144})"}));
}

WEFT_NODES_TEST(nothing_leaves_while_the_audit_log_cannot_be_written) {
  const Scratch state;
  const SiteConfig config = north_with({small_rows(9), Release::anything}, state.path());
  const std::string address = nodes.serve(config);
  const Node north = nodes.cluster().connect(address);
  const Tensor x = north.dataset("rows").features();
  north.sync();
  Wire mock = Wire::drive(address);
  mock.send(Install{small_job()});
  mock.expect<Installed>();
  mock.send(Run{1, {}, arrays_of(small_job().model.weights())});
  mock.expect<Trained>();

  rename(state / "audit.jsonl", state / "old.jsonl");
  create_symlink("/dev/full", state / "audit.jsonl");
  const std::string_view cause = "cannot write its audit log";
  BOOST_TEST(fails([&] { x.values<float>(); }, {cause}));
  BOOST_TEST(fails([&] { Federation({north}, small_job()); }, {cause}));
  mock.send(Fetch{1});
  const std::string reason = mock.expect<Refusal>().reason;
  BOOST_TEST(mentions(reason, {cause}));
  BOOST_TEST(reason.find(state.path()) == std::string::npos);
  BOOST_TEST(mentions(nodes.log(), {"audit.jsonl: No space left on device"}));

  remove(state / "audit.jsonl");
  mock.send(Fetch{1});
  BOOST_TEST(mock.expect<actors::Outcome>().samples == 9);
  BOOST_TEST(near(x, small_rows(9).features()));
}

BOOST_AUTO_TEST_CASE(a_site_does_not_start_if_its_audit_log_cannot_be_written) {
  const Scratch state;
  create_symlink("/dev/full", state / "audit.jsonl");
  const SiteConfig config = north_with({small_rows(9), Release::anything}, state.path());
  BOOST_TEST(fails([&] { Cluster().spawn(config); }, {"audit.jsonl: No space left on device"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
