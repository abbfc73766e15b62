// A site that others drive runs nothing until its owner has decided.

#include <fmt/format.h>

#include <boost/test/unit_test.hpp>
#include <csignal>
#include <future>
#include <set>
#include <weft/weft.hpp>

#include "actors/node/policy/approval_files.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/process.hpp"
#include "tests/support/scratch.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// A coordinator, and sites that join it over sockets. Each site has a cluster of its own, so that
/// it can be restarted.
struct Consortium {
  Consortium() : previous_log(set_log_handler([](LogLevel, std::string_view) {})) {}
  Consortium(const Consortium&) = delete;
  Consortium& operator=(const Consortium&) = delete;
  ~Consortium() { set_log_handler(previous_log); }

  Site join(const std::string& name, const PublishedDataset& rows = {line_rows(16, 3)}) {
    const auto is_linked = [&] { return std::ranges::count(hub.nodes(), name, &Node::name) > 0; };
    owners.erase(name);
    BOOST_TEST_REQUIRE(eventually([&] { return !is_linked(); }));
    const Site site = owners[name].serve(
        {.name = name, .datasets = {{"rows", rows}}, .state_dir = scratch / name, .join = address});
    BOOST_TEST_REQUIRE(eventually(is_linked));
    return site;
  }

  std::future<Federation> start(const TrainingConfig& job,
                                const FederationOptions& options = {}) const {
    return std::async(std::launch::async,
                      [=, nodes = hub.nodes()] { return Federation(nodes, job, options); });
  }

  /// The sites at which `weft status` says that a job waits.
  std::map<std::string, std::string> awaited() const {
    const Status status = ask_status(address);
    return status.jobs.empty() ? std::map<std::string, std::string>()
                               : status.jobs.back().awaiting_approval;
  }

  std::string audit(const std::string& name) const { return scratch.read(name + "/audit.jsonl"); }

  RawData table(const std::string& text) const {
    return RawData::load(DataKind::table, scratch.write("table.csv", text));
  }

  LogHandler previous_log;
  Scratch scratch;
  Cluster hub;
  std::string address = hub.listen("127.0.0.1:0");
  std::map<std::string, Cluster> owners;
};

ApprovalRequest request_at(const Site& site) {
  BOOST_TEST_REQUIRE(eventually([&] { return !site.pending().empty(); }));
  return site.pending().front();
}

/// Gives up at once where an owner would have to be asked.
const FederationOptions impatient{.patience = 0ms};

/// Ten rows for each town.
std::string patients(const std::vector<std::string>& towns, const std::string& more_columns = "") {
  std::string text = "age,town,ill" + more_columns + "\n";
  for (std::size_t row = 0; row < 10 * towns.size(); ++row) {
    text += fmt::format("{},{},{}{}\n", 20 + row * 7 % 50, towns[row / 10], row % 2 ? "yes" : "no",
                        more_columns.empty() ? "" : fmt::format(",{}", row % 3));
  }
  return text;
}

TrainingConfig classifier(nn::Sequential& net, Dim width) {
  const auto loss = [](const Tensor& out, const Tensor& y) { return cross_entropy(out, y); };
  return {.model = trace(net, {"x", {batch, width}}),
          .loss = trace(loss, {"out", {batch, 2}}, {"y", {batch}, DType::int64}),
          .optimizer = optim::SGDOptions{.lr = 0.1},
          .dataset = "rows"};
}

TrainingConfig table_job(std::int64_t width, std::int64_t hidden = 3) {
  nn::Sequential net;
  net.then<nn::Linear>(width, hidden).then<nn::ReLU>().then<nn::Linear>(hidden, 2);
  return classifier(net, width);
}

const Recipe recipe{.label = "ill"};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(consent, Consortium)

BOOST_AUTO_TEST_CASE(a_site_with_no_way_to_decide_does_not_start) {
  SiteConfig config{.name = "north", .datasets = {{"rows", {line_rows(16, 3)}}}};
  config.join = "hub@127.0.0.1:" + address.substr(address.rfind(':') + 1);
  BOOST_TEST(fails([&] { Cluster().serve(config); },
                   {"\"rows\"", R"(state_dir = "state")", R"(trust = ["hub"])"}));
  config.join.clear();
  BOOST_TEST(Federation({hub.spawn(config)}, line_job()).round().samples == 16);
}

BOOST_AUTO_TEST_CASE(trust_and_terms_that_are_decisions_need_no_review) {
  const Dataset rows = line_rows(16, 3);
  join("a", {.rows = rows, .trust = {"home"}});
  join("b", {.rows = rows, .release = Release::anything});
  join("c", {.rows = rows, .approved = std::vector{proposal(line_job()).fingerprint}});
  BOOST_TEST(Federation(hub.nodes(), line_job(), impatient).round().sites.size() == 3U);

  const Site other = join("d", {.rows = rows, .trust = {"elsewhere"}});
  BOOST_TEST(fails([&] { Federation(hub.nodes(), line_job(), impatient); },
                   {"d: it waits for its owner's approval"}));
  BOOST_TEST(other.pending().size() == 1U);
  BOOST_TEST(other.samples() == 0U);
}

BOOST_AUTO_TEST_CASE(a_spawned_node_belongs_only_to_its_own_driver) {
  const Node own = hub.spawn({"north", "127.0.0.1:0", {{"rows", {line_rows(16, 3)}}}});
  Cluster stranger;
  const Node seen = stranger.connect(hub.site(own).address());
  BOOST_TEST(fails([&] { Federation({seen}, line_job()); }, {"not in the dataset's trust"}));
}

BOOST_AUTO_TEST_CASE(nothing_runs_until_the_owner_approves_and_the_review_warns_of_one_row) {
  const Site north = join("north");
  TrainingConfig job = line_job();
  job.schedule = {.batch = 1, .steps = 1};
  auto starting = start(job, {.rounds = 7});
  const ApprovalRequest request = request_at(north);
  BOOST_TEST(request.driver == "home");
  BOOST_TEST(request.dataset == "rows");
  BOOST_TEST(request.fingerprint == proposal(job).fingerprint);
  BOOST_TEST(mentions(request.review,
                      {"nothing proves", "16 rows", "linear (fully connected): 1 value a row",
                       "plans 7 rounds", "One row makes each update", "WARNING",
                       "can be turned back into that row", "Only differential privacy"}));
  BOOST_TEST(eventually([&] { return awaited()["north"] == request.id; }));
  BOOST_TEST(!mentions(audit("north"), {"admitted"}));

  north.approve(request.id);
  Federation federation = starting.get();
  BOOST_TEST(federation.round().samples == 1);
  BOOST_TEST(north.pending().empty());
  BOOST_TEST(awaited().empty());
  BOOST_TEST(mentions(audit("north"), {R"("event":"requested")", R"("event":"approved")",
                                       request.id, R"("event":"sent")"}));
  for (const auto& entry : fs::recursive_directory_iterator(scratch / "north")) {
    BOOST_TEST((static_cast<int>(entry.status().permissions()) & 077) == 0, entry.path());
  }
  BOOST_TEST(static_cast<int>(fs::status(scratch / "north").permissions()) == 0700);
}

BOOST_AUTO_TEST_CASE(the_review_gives_the_epsilon_of_a_private_job) {
  const Site north = join("north", {line_rows(800, 3)});
  const auto review_at = [&](double noise) {
    FederationOptions options = impatient;
    options.privacy = {.noise = noise};
    options.rounds = 3;
    BOOST_TEST(fails([&] { Federation(hub.nodes(), line_job(), options); }, {"approval"}));
    const ApprovalRequest request = request_at(north);
    north.reject(request.id);
    return request.review;
  };
  PrivacyAccountant accountant;
  accountant.add(2, 0.01, 300);
  const std::string strong = review_at(2);
  BOOST_TEST(mentions(strong, {fmt::format("{:.3g} at", accountant.epsilon(1e-5))}));
  BOOST_TEST(!mentions(strong, {"WARNING"}));
  BOOST_TEST(mentions(review_at(0.1), {"WARNING", "protects little"}));
}

BOOST_AUTO_TEST_CASE(a_rejection_ends_the_wait_and_lasts_and_also_stops_a_running_job) {
  Site north = join("north");
  join("south");  // Its owner never answers.
  auto starting = start(line_job());
  const std::string id = request_at(north).id;
  north.reject(id);
  BOOST_TEST(fails([&] { starting.get(); }, {"north: its owner has rejected the job"}));

  north = join("north");
  const std::vector<Node> alone{hub.nodes().front()};
  BOOST_TEST(fails([&] { Federation(alone, line_job()); }, {"has rejected"}));
  BOOST_TEST(north.pending().empty());

  north.approve(id);
  Federation federation(alone, line_job());
  federation.round();
  north.reject(id);
  BOOST_TEST(fails([&] { federation.round(); }, {"has rejected"}));
  BOOST_TEST(north.samples() == 16U);
  BOOST_TEST(fails([&] { north.approve("../audit"); }, {"no request"}));
}

BOOST_AUTO_TEST_CASE(a_quorum_starts_and_another_site_takes_part_once_it_has_approved) {
  join("north", {.rows = line_rows(16, 3), .trust = {"home"}});
  const Site south = join("south");
  Federation federation(hub.nodes(), line_job(), {.open = true, .quorum_patience = 0ms});
  const RoundResult first = federation.round();
  BOOST_TEST(first.sites == std::vector<std::string>{"north"});
  BOOST_TEST(mentions(first.dropped.at(0).reason, {"approval", request_at(south).id}));
  south.approve(request_at(south).id);
  BOOST_TEST(eventually([&] { return federation.round().sites.size() == 2; }));
}

BOOST_AUTO_TEST_CASE(a_site_may_restart_while_the_job_waits) {
  Site north = join("north");
  auto starting = start(line_job());
  BOOST_TEST_REQUIRE(eventually([&] { return !awaited().empty(); }));
  north = join("north");
  north.approve(request_at(north).id);
  BOOST_TEST(starting.get().round().samples == 16);
}

BOOST_AUTO_TEST_CASE(one_approval_covers_survey_and_training_and_outlasts_new_rows) {
  Site north = join("north", {table(patients({"Bern", "Oslo"}))});
  const auto train = [&](FederationOptions options) {
    options.preparation = survey(hub.nodes(), table_job(9), recipe, options);
    const Dim width = options.preparation->input().shape[1];
    Federation(hub.nodes(), table_job(width), options).round();
    return width.factor();
  };
  auto first = std::async(std::launch::async, train, FederationOptions());
  const ApprovalRequest request = request_at(north);
  BOOST_TEST(mentions(request.review, {R"(predict the column "ill")", R"("age", "town")",
                                       "linear (fully connected): 3 values a row", "relu"}));
  BOOST_TEST(!mentions(audit("north"), {"statistics"}));
  north.approve(request.fingerprint);
  BOOST_TEST(first.get() == 3);

  // A new town makes the model wider.
  north = join("north", {table(patients({"Bern", "Oslo", "Rome"}))});
  BOOST_TEST(train(impatient) == 4);
  BOOST_TEST(north.pending().empty());

  // The owner has not seen a job read this column.
  north = join("north", {table(patients({"Bern", "Oslo"}, ",hiv"))});
  BOOST_TEST(fails([&] { train(impatient); }, {"approval"}));
  BOOST_TEST(mentions(request_at(north).review, {R"("hiv")"}));

  // To reject one request of a job is to reject them all, also one for columns yet to come.
  north.approve(request_at(north).id);
  north.reject(request.id);
  BOOST_TEST(fails([&] { train(impatient); }, {"has rejected"}));
  north = join("north", {.rows = table(patients({"Bern", "Oslo"}, ",bmi")), .trust = {"home"}});
  BOOST_TEST(fails([&] { train(impatient); }, {"has rejected"}));
  north.approve(request.id);
  BOOST_TEST(train(impatient) == 4);
}

BOOST_AUTO_TEST_CASE(an_approved_survey_allows_no_other_training) {
  const Site north = join("north", {table(patients({"Bern", "Oslo"}))});
  BOOST_TEST(fails([&] { survey(hub.nodes(), table_job(3), recipe, impatient); }, {"approval"}));
  north.approve(request_at(north).id);
  FederationOptions options = impatient;
  options.preparation = survey(hub.nodes(), table_job(3), recipe, impatient);
  BOOST_TEST(fails([&] { Federation(hub.nodes(), table_job(3, 4), options); }, {"approval"}));
  BOOST_TEST(north.samples() == 0U);
}

BOOST_AUTO_TEST_CASE(a_driver_learns_of_no_column_before_the_owner_consents) {
  const Site north = join("north", {table(patients({"Bern", "Oslo"}))});
  BOOST_TEST(
      fails([&] { survey(hub.nodes(), table_job(3), {.label = "hiv"}, impatient); }, {"approval"}));
  BOOST_TEST(mentions(request_at(north).review, {"a column that this table lacks"}));
}

BOOST_AUTO_TEST_CASE(the_exact_fingerprints_of_a_survey_and_its_job_still_admit_them) {
  const RawData rows = table(patients({"Bern", "Oslo"}));
  FederationOptions options{.preparation = Preparation::fit(recipe, rows)};
  join("north", {.rows = rows,
                 .approved = std::vector{proposal(recipe).fingerprint,
                                         proposal(table_job(3), options).fingerprint}});
  options.preparation = survey(hub.nodes(), table_job(9), recipe);
  BOOST_TEST(Federation(hub.nodes(), table_job(3), options).round().samples == 20);
  BOOST_TEST(fails([&] { Federation(hub.nodes(), table_job(3, 4), options); }, {"not approved"}));
}

BOOST_AUTO_TEST_CASE(a_fingerprint_leaves_out_the_number_of_inputs_and_nothing_else) {
  using Build = std::function<void(nn::Sequential&, std::int64_t)>;
  const std::vector<Build> first_layers{
      [](nn::Sequential& /*net*/, std::int64_t /*width*/) {},
      [](nn::Sequential& net, std::int64_t /*width*/) { net.then<nn::Dropout>(0.1); },
      [](nn::Sequential& net, std::int64_t /*width*/) { net.then<nn::Dropout>(0.2); },
      [](nn::Sequential& net, std::int64_t width) { net.then<nn::BatchNorm1d>(width); },
      [](nn::Sequential& net, std::int64_t width) { net.then<nn::LayerNorm>(Shape{width}); },
      [](nn::Sequential& net, std::int64_t /*width*/) { net.then<nn::GELU>(); }};
  std::set<std::string> all;
  for (const Build& first : first_layers) {
    for (const std::int64_t hidden : {1, 2, 3}) {
      std::set<std::string> of_widths;
      for (const std::int64_t width : {1, 2, 3, 40}) {
        nn::Sequential net;
        first(net, width);
        net.then<nn::Linear>(width, hidden).then<nn::Tanh>().then<nn::Linear>(hidden, 2);
        of_widths.insert(proposal(classifier(net, width), recipe).fingerprint);
      }
      BOOST_TEST(of_widths.size() == 1U);
      all.merge(of_widths);
    }
  }
  TrainingConfig faster = table_job(3);
  faster.optimizer = optim::SGDOptions{.lr = 1000};
  TrainingConfig smaller = table_job(3);
  smaller.schedule.batch = 1;
  for (const Proposal& other :
       {proposal(table_job(3), recipe), proposal(faster, recipe), proposal(smaller, recipe),
        proposal(table_job(3), {.label = "ill", .ignore = {"age"}}),
        proposal(table_job(3), recipe, {.holdout = {0.2}})}) {
    all.insert(other.fingerprint);
  }
  BOOST_TEST(all.size() == 3 * first_layers.size() + 5);
}

BOOST_AUTO_TEST_CASE(pending_requests_are_bounded_and_decisions_are_kept) {
  const actors::ApprovalFiles files(scratch.path());
  files.write({.id = "aa", .state = ApprovalRequest::State::approved});
  for (std::size_t i = 0; i <= actors::ApprovalFiles::max_pending; ++i) {
    files.write({.id = fmt::format("{:032x}", i)});
  }
  const Approvals approvals(scratch.path());
  BOOST_TEST(approvals.pending().size() == actors::ApprovalFiles::max_pending);
  BOOST_TEST(approvals.all().back().id == "aa");
  scratch.write("approvals/bb.pending", R"({"weft_approval": 2})");
  BOOST_TEST(fails([&] { approvals.approve("bb"); }, {"bb.pending", "version 2"}));
}

BOOST_AUTO_TEST_CASE(an_owner_decides_with_the_command_on_a_running_site) {
  scratch.write("rows.csv", patients({"Bern", "Oslo"}));
  const std::string site = scratch.write("site.toml", R"(
    name = "north"
    listen = "127.0.0.1:0"
    state_dir = "state"
    datasets.rows.table = "rows.csv")");
  Process north(weft_command({"node", "--config", site}));
  const std::string at = north.wait_for_line("listening on ");
  const auto job = [&](int rounds, double lr) -> std::string {
    return scratch.write("job.toml", fmt::format(R"(
      data.label = "ill"
      model.layers = [{{ type = "linear", out = 2 }}]
      train = {{ dataset = "rows", loss = "cross_entropy", optimizer = {{ type = "sgd", lr = {} }} }}
      federation = {{ rounds = {}, sites = ["{}"] }})",
                                                 lr, rounds, at));
  };
  const Approvals approvals(scratch / "state");
  const auto waiting_id = [&](const Process& train) {
    BOOST_TEST_REQUIRE(eventually([&] { return mentions(train.err(), {"approval at north"}); }));
    return approvals.pending().at(0).id;
  };
  BOOST_TEST(run_weft({"review", "--config", site, "--json"}).out == "[]\n");

  Process train(weft_command({"train", job(2, 0.1), "--out", scratch / "run"}));
  const std::string id = waiting_id(train);
  BOOST_TEST(mentions(north.err(), {"weft review --config " + site,
                                    fmt::format("weft approve {} --config {}", id, site)}));
  BOOST_TEST(mentions(run_weft({"review", "--config", site, "--json"}).out,
                      {fmt::format(R"([{{"id":"{}","driver":"home","dataset":"rows")", id)}));
  BOOST_TEST(mentions(run_weft({"review", "--config", site}).out, {"Who asks", "The risk", id}));
  BOOST_TEST(
      run_weft({"inspect", job(2, 0.1)})
          .out.starts_with("# the job's fingerprint\n" + approvals.pending()[0].fingerprint));
  BOOST_TEST(mentions(run_weft({"approve", id.substr(0, 8), "--config", site}).err, {"all 32"}));
  BOOST_TEST(mentions(run_weft({"reject", id.substr(0, 7), "--config", site}).err, {"no request"}));
  BOOST_TEST(run_weft({"approve", id, "--config", site}).status == 0);
  BOOST_TEST(train.wait().status == 0);
  BOOST_TEST(run_weft({"train", job(3, 0.1), "--out", scratch / "run", "--resume"}).status == 0);

  Process changed(weft_command({"train", job(3, 0.2), "--out", scratch / "other"}));
  BOOST_TEST(run_weft({"reject", waiting_id(changed).substr(0, 8), "--config", site}).status == 0);
  BOOST_TEST(mentions(changed.wait().err, {"its owner has rejected the job"}));
  BOOST_TEST(mentions(run_weft({"review", "--config", site, "--all"}).out,
                      {": approved", ": rejected", "To withdraw"}));

  Process impatient_user(weft_command({"train", job(3, 0.3), "--out", scratch / "other"}));
  waiting_id(impatient_user);
  impatient_user.signal(SIGINT);
  BOOST_TEST(impatient_user.wait().status == 130);
  BOOST_TEST_REQUIRE(approvals.pending().size() == 1U);

  scratch.write("site.toml", scratch.read("site.toml") + "\ndatasets.rows.approved = []");
  BOOST_TEST(mentions(run_weft({"approve", approvals.pending()[0].id, "--config", site}).err,
                      {"datasets.rows.approved allows no other job"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
