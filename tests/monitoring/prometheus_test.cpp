// The files of monitoring/ in a real Prometheus, which scrapes real jobs.

#include <fmt/format.h>

#include <boost/test/unit_test.hpp>
#include <csignal>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <regex>
#include <thread>
#include <weft/authority.hpp>
#include <weft/weft.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/jobs.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;

std::string shipped(const std::string& name) {
  std::ifstream in(std::string(WEFT_MONITORING) + '/' + name);
  return {std::istreambuf_iterator<char>(in), {}};
}

/// HOST:PORT, from the line in which a command gives its URL.
std::string target_of(Process& command) {
  const std::string rest = command.wait_for_line("metrics on http://");
  return rest.substr(0, rest.find('/'));
}

class Prometheus {
 public:
  Prometheus(const Scratch& scratch, const std::string& config)
      : process_({"/usr/bin/env", "prometheus", "--web.listen-address=127.0.0.1:0",
                  "--config.file=" + scratch.write("prometheus.yml", config).string(),
                  "--storage.tsdb.path=" + (scratch / "tsdb").string()}) {
    eventually([&] {
      return !process_.running() || process_.err().find("ready to receive") != std::string::npos;
    });
    const std::string log = process_.err();
    std::smatch found;
    BOOST_TEST_REQUIRE(
        std::regex_search(log, found, std::regex("Listening on.*(127.0.0.1:[0-9]+)")), log);
    address_ = found[1];
  }

  /// The series that it gives. Throws if Prometheus refuses it.
  Json query(const std::string& expression) const {
    std::string encoded;
    for (const unsigned char byte : expression) encoded += fmt::format("%{:02X}", byte);
    const std::string reply =
        exchange_bytes(address_, "GET /api/v1/query?query=" + encoded + " HTTP/1.0\r\n\r\n");
    const Json answer = Json::parse(reply.substr(reply.find("\r\n\r\n")));
    if (answer["status"] != "success") throw std::runtime_error(expression + ": " + answer.dump());
    return answer["data"]["result"];
  }

  bool comes_to_have(const std::string& expression) const {
    return eventually([&] { return !query(expression).empty(); }, std::chrono::seconds(60));
  }

 private:
  Process process_;
  std::string address_;
};

/// A classifier of the workspace's images, one of whose layers can get no gradient.
Plan broken_model() {
  nn::Linear head(36, 3);
  const Tensor scale = parameter("scale", ones({3}));
  return trace([&](const Tensor& x) { return head(x / 255) * detach(scale); }, {"x", {batch, 36}});
}

void for_each_query(const Json& panels, const std::function<void(const std::string&)>& visit) {
  for (const Json& panel : panels) {
    for (const Json& target : panel.value("targets", Json::array())) {
      std::string expression = target.at("expr");
      expression = std::regex_replace(expression, std::regex(R"(\$instance)"), ".*");
      visit(std::regex_replace(expression, std::regex(R"(\$__rate_interval)"), "1m"));
    }
  }
}

/// Two replicas of a model that takes far longer to compute than to sum.
std::vector<std::string> parallel_command(const Workspace& workspace) {
  const std::string job = workspace.scratch.write("parallel.toml", R"(
      model = { input = [1, 6, 6], layers = [
        { type = "conv2d", out = 32, kernel = 3, padding = 8 }, { type = "conv2d", out = 32, kernel = 3 },
        { type = "adaptive_avg_pool2d", out = 1 }, { type = "flatten" }, { type = "linear", out = 3 }] }
      train = { loss = "cross_entropy", optimizer = { type = "sgd", lr = 1e-9 }, batch = 100, steps = 1000000 }
      parallel = { rounds = 1, replicas = 2, features = "x.npy", labels = "y.npy" })");
  return weft_command(
      {"train", job, "--out", workspace.path("parallel"), "--metrics", "127.0.0.1:0"});
}

Edits quick_scrapes(const std::string& driver) {
  return {{"scrape_interval: 5s", "scrape_interval: 1s"},
          {"evaluation_interval: 15s", "evaluation_interval: 1s"},
          {"refresh_interval: 15s", "refresh_interval: 1s"},
          {"127.0.0.1:9464/targets", driver + "/targets"}};
}

}  // namespace

BOOST_FIXTURE_TEST_CASE(prometheus_sees_a_job_learn_and_a_broken_one_alert, Workspace) {
  const std::vector<std::string> watched{"--metrics", "127.0.0.1:0"};
  const std::string site_config = scratch.write("site.toml", R"(
      state_dir = "state"
      trust = ["home"]
      datasets.bands = { features = "x.npy", labels = "y.npy" }
      datasets.guarded = { features = "x.npy", labels = "y.npy", privacy = { epsilon = 3 } })");
  Process site(weft_command({"node", "--name", "north", "--listen", "127.0.0.1:0", "--threads", "1",
                             "--config", site_config, "--metrics", "127.0.0.1:0"}));
  const std::string sites =
      "rounds = 1000000\nsites = ['" + site.wait_for_line("listening on ") + "']";

  // Whole batches and no dropout, so that each round lowers the loss, a little.
  const Edits slow{{"rounds = 3", sites},
                   {small_simulate, ""},
                   {"lr = 0.1", "lr = 1e-6"},
                   {"batch = 8", "batch = 100"},
                   {"epochs = 2", "epochs = 50"}};
  Edits edits = slow;
  edits.emplace_back("p = 0.1", "p = 0");
  Process healthy(train_command(edits, "healthy", watched));
  const std::string healthy_target = target_of(healthy);

  broken_model().save(path("broken.plan"));
  edits = slow;
  edits.insert(edits.end(), {{small_model, "file = 'broken.plan'\n"},
                             {"shuffle = true", "allow_missing_gradients = true"}});
  Process broken(train_command(edits, "broken", watched));
  const std::string broken_target = target_of(broken);

  Process parallel(parallel_command(*this));
  const std::string parallel_target = target_of(parallel);

  // This process is a host, with a certificate, a private job and a backward pass on a node.
  const metrics::Server host("127.0.0.1:0");
  const Authority authority = Authority::create(scratch / "ca");
  Cluster cluster({.tls = authority.issue("host", CertificateRole::coordinator, scratch.path())});
  const Node near = cluster.spawn({.name = "near", .datasets = {{"rows", {line_rows(16, 3)}}}});
  Federation({near}, line_job(), {.privacy = Privacy{.noise = 1}}).round();
  sum(parameter("w", ones({2}).to(near))).backward();

  scratch.write("alerts.yml", shipped("alerts.yml"));
  const Prometheus prometheus(
      scratch, edited(edited(shipped("prometheus.yml"), quick_scrapes(parallel_target)),
                      {{R"(["127.0.0.1:9464"])",
                        fmt::format("['{}', '{}', '{}', '{}']", healthy_target, broken_target,
                                    host.address(), parallel_target)},
                       {R"(["127.0.0.1:9465"])", "['" + target_of(site) + "']"}}));

  const std::string loss = "weft_train_loss{instance='" + healthy_target + "'}";
  BOOST_TEST_REQUIRE(prometheus.comes_to_have("changes(" + loss + "[5m]) >= 2"));
  const Json samples = prometheus.query(loss + "[5m]").at(0).at("values");
  BOOST_TEST(std::stod(samples.back()[1].get<std::string>()) <
             std::stod(samples[0][1].get<std::string>()));

  BOOST_TEST_REQUIRE(prometheus.comes_to_have("ALERTS{alertstate='firing'}"));
  // On a busy machine, one of the parallel job's nodes may look slow for a moment.
  const Json alerts = prometheus.query("ALERTS{alertname!='WeftNodeSlow'}");
  BOOST_TEST_REQUIRE(alerts.size() == 1U, alerts.dump());
  BOOST_TEST(alerts[0]["metric"]["alertname"] == "WeftGradientsMissing");
  BOOST_TEST(alerts[0]["metric"]["instance"] == broken_target);
  BOOST_TEST(alerts[0]["metric"]["cause"] == "detached");

  int queries = 0;
  for_each_query(Json::parse(shipped("dashboard.json"))["panels"], [&](const std::string& query) {
    BOOST_TEST_REQUIRE(prometheus.comes_to_have(query), query);
    ++queries;
  });
  BOOST_TEST(queries >= 25);

  // The rules' own tests make their series up, so they cannot tell a misspelt name.
  const std::string rules = shipped("alerts.yml");
  const std::regex name("weft_[a-z_]+");
  for (std::sregex_iterator found(rules.begin(), rules.end(), name), end; found != end; ++found) {
    BOOST_TEST(!prometheus.query(found->str()).empty(), found->str());
  }

  const Outcome lint =
      Process({"/bin/sh", "-c",
               "promtool check metrics <" + scratch.write("page", metrics::text()).string()})
          .wait();
  BOOST_TEST(lint.status == 0, lint.err);
}

BOOST_FIXTURE_TEST_CASE(prometheus_finds_the_nodes_and_names_a_slow_and_a_lost_one, Workspace) {
  Process run(parallel_command(*this));
  const std::string driver = target_of(run);
  scratch.write("alerts.yml", shipped("alerts.yml"));
  const Prometheus prometheus(
      scratch,
      edited(edited(shipped("prometheus.yml"), quick_scrapes(driver)),
             {{R"(["127.0.0.1:9464"])", "['" + driver + "']"}, {R"(["127.0.0.1:9465"])", "[]"}}));
  run.wait_for_line("stage 0");
  BOOST_TEST_REQUIRE(prometheus.comes_to_have("count(up{node=~'node-[01]'} == 1) == 2"));

  // A node's settings are its standard input, and begin with its name.
  const pid_t slowed = children_of(run.pid()).at(1);
  std::ifstream site_file(fmt::format("/proc/{}/fd/0", slowed));
  std::string key;
  std::string name;
  site_file >> key >> key >> std::quoted(name);
  {
    const std::jthread slow_down([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        kill(slowed, SIGSTOP);
        std::this_thread::sleep_for(std::chrono::milliseconds(18));
        kill(slowed, SIGCONT);
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    });
    for (const std::string query : {"sum by (node) (rate(weft_node_busy_seconds_total[5s]))",
                                    "sum by (peer) (rate(weft_node_wait_seconds_total[5s]))"}) {
      const std::string far_ahead = fmt::format("{0} > 0.4 > 2 * scalar(min({0}))", query);
      BOOST_TEST(eventually([&] {
                   const Json found = prometheus.query(far_ahead);
                   return found.size() == 1 && found[0]["metric"].front() == name;
                 }),
                 query);
    }
  }

  kill(slowed, SIGSTOP);
  BOOST_TEST(prometheus.comes_to_have("up{node='" + name + "'} == 0"));
  kill(slowed, SIGKILL);
  BOOST_TEST(prometheus.comes_to_have("weft_recoveries_total == 1"));
  BOOST_TEST(prometheus.comes_to_have("count(up{node=~'node-[01]'} == 1) == 2"));
}

}  // namespace weft::test
