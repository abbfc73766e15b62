#include <arpa/inet.h>
#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/registry.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <csignal>
#include <latch>
#include <regex>
#include <thread>
#include <utility>
#include <vector>
#include <weft/prometheus.hpp>
#include <weft/weft.hpp>

#include "monitoring/instruments.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/metrics.hpp"
#include "tests/support/process.hpp"
#include "tests/support/scratch.hpp"

using namespace weft;
using metrics::Server;
using test::eventually;
using test::fails;
using test::mentions;
using test::metric;

namespace {

/// A connection to a port that a server has.
class Client {
 public:
  explicit Client(const std::string& address) {
    sockaddr_in to{};
    to.sin_family = AF_INET;
    to.sin_port = htons(std::stoi(address.substr(address.rfind(':') + 1)));
    to.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    BOOST_REQUIRE(connect(socket_, reinterpret_cast<sockaddr*>(&to), sizeof to) == 0);
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { close(socket_); }

  void write(std::string_view text) const {
    BOOST_REQUIRE(send(socket_, text.data(), text.size(), MSG_NOSIGNAL) > 0);
  }

  std::string read_to_end() const {
    std::string text;
    std::array<char, 4096> block{};
    for (ssize_t count = 0; (count = recv(socket_, block.data(), block.size(), 0)) > 0;) {
      text.append(block.data(), count);
    }
    return text;
  }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
};

std::string ask(const std::string& address, const std::string& request = "GET /metrics") {
  const Client client(address);
  client.write(request + " HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
  return client.read_to_end();
}

/// Of this process, now.
double now(const std::string& name) {
  return metric(metrics::text(), name);
}

void on_sigpipe(int /*signal*/) {}

}  // namespace

// The metrics are the whole process's, so this one comes first.
BOOST_AUTO_TEST_CASE(a_metric_without_a_value_is_absent) {
  BOOST_TEST(mentions(metrics::text(), {"weft_build_info{version=\""}));
  for (const char* name : {"loss", "round", "backward"})
    BOOST_TEST(!mentions(metrics::text(), {name}));

  metrics::record_evaluation({.loss = 0.5});
  BOOST_TEST(now("weft_test_loss") == 0.5);
  BOOST_TEST(!mentions(metrics::text(), {"weft_test_accuracy"}));
  metrics::record_evaluation({.loss = std::nan(""), .accuracy = 0.875});
  BOOST_TEST(std::isnan(now("weft_test_loss")));
  BOOST_TEST(now("weft_test_accuracy_ratio") == 0.875);
}

BOOST_AUTO_TEST_CASE(a_coordinator_counts_refused_links_from_zero) {
  BOOST_TEST(!mentions(metrics::text(), {"weft_refusals_total"}));
  Cluster cluster;
  cluster.listen("127.0.0.1:0");
  const std::string line = "weft_refusals_total{kind=\"link\"} 0";
  BOOST_TEST(eventually([&] { return metrics::text().find(line) != std::string::npos; }));
}

BOOST_AUTO_TEST_CASE(a_site_tells_nothing_of_its_rows) {
  const test::Scratch scratch;
  Cluster cluster;
  PublishedDataset rows{test::line_rows(40, 3)};
  rows.privacy = PrivacyBudget{50};
  const Node site =
      cluster.spawn({.name = "north",
                     .datasets = {{"rows", {test::line_rows(40, 3)}}, {"secret", rows}},
                     .state_dir = scratch.path()});
  TrainingConfig config = test::line_job();
  site.train(config, config.model.weights()).get();
  BOOST_TEST(now("weft_trained_samples_total") == 40);
  BOOST_TEST(now("weft_step_duration_seconds_count") == 5);
  for (const char* name : {"weft_train_loss", "weft_gradient_norm"}) {
    BOOST_TEST(!mentions(metrics::text(), {name}));
  }

  config.dataset = "secret";
  BOOST_TEST(now("weft_privacy_budget_epsilon{dataset=\"secret\"}") == 50);
  BOOST_TEST(now("weft_privacy_spent_epsilon") == 0);
  BOOST_TEST(fails([&] { Federation({site}, config); }, {"demands differential privacy"}));
  BOOST_TEST(now("weft_refusals_total{kind=\"request\"}") == 1);

  const RoundResult round = Federation({site}, config, {.privacy = Privacy{.noise = 2}}).round();
  BOOST_TEST(now("weft_privacy_spent_epsilon") == round.epsilon.value(),
             boost::test_tools::tolerance(1e-9));
  BOOST_TEST(now("weft_privacy_epsilon") == round.epsilon.value(),
             boost::test_tools::tolerance(1e-9));
  // Neither the time of its steps, nor a loss.
  BOOST_TEST(now("weft_step_duration_seconds_count") == 5);
  BOOST_TEST(!mentions(metrics::text(), {"weft_train_loss"}));
}

BOOST_AUTO_TEST_CASE(a_federation_counts_its_rounds, *boost::unit_test::tolerance(1e-6)) {
  const double samples = now("weft_aggregated_samples_total");
  const double counted = now("weft_rounds_total{outcome=\"counted\"}");
  {
    Cluster cluster;
    cluster.spawn({.name = "north", .datasets = {{"rows", {test::line_rows(40, 3)}}}});
    cluster.spawn({.name = "south", .datasets = {{"rows", {test::line_rows(16, NAN)}}}});
    Federation federation(cluster.nodes(), test::line_job());
    const Weights first = federation.round().weights;
    const RoundResult second = federation.round();

    double squares = 0;
    for (const auto& [name, value] : first)
      squares += sum(pow(second.weights.at(name) - value, 2)).item();
    BOOST_TEST(now("weft_gradient_norm") == std::sqrt(squares));
    BOOST_TEST(now("weft_train_loss") == second.train_loss.value());
    BOOST_TEST(now("weft_round ") == 2);
    BOOST_TEST(now("weft_round_sites") == 1);
    BOOST_TEST(now("weft_dropped_sites_total{cause=\"unfit\"}") == 2);
    BOOST_TEST(now("weft_dropped_sites_total{cause=\"lost\"}") == 0);
    BOOST_TEST(now("weft_aggregated_samples_total") == samples + 80);
    BOOST_TEST(now("weft_rounds_total{outcome=\"counted\"}") == counted + 2);
    BOOST_TEST(now("weft_federations") == 1);
    BOOST_TEST(now("weft_quota_used_bytes{driver=\"home\"}") > 0);
  }
  for (const char* name : {"weft_federations", "weft_quota_", "weft_queued_"}) {
    BOOST_TEST(now(name) == 0, name);
  }
}

BOOST_AUTO_TEST_CASE(passes_count_what_they_cannot_reach) {
  const Tensor w = parameter("w", ones({2}));
  const Tensor spare = parameter("spare", ones({2}));
  const auto broken = [&] { return sum(w * argmax(spare, 0)); };
  broken().backward();
  BOOST_TEST(now("weft_parameters_without_gradient{cause=\"not_differentiable\"}") == 1);
  BOOST_TEST(now("weft_unreachable_functions{cause=\"not_differentiable\"}") == 1);
  BOOST_CHECK_THROW(backward({broken()}, {.strict = true}), BackwardError);
  sum(w * spare).backward();
  BOOST_TEST(now("weft_parameters_without_gradient") == 0);
  for (const std::string outcome : {"complete", "incomplete", "failed"}) {
    BOOST_TEST(now("weft_backward_passes_total{outcome=\"" + outcome + "\"}") == 1);
  }
  BOOST_TEST(now("weft_backward_duration_seconds_count") == 3);
  BOOST_TEST(now("weft_gradient_faults_total{cause=\"not_differentiable\"}") == 2);
  BOOST_TEST(now("weft_gradient_faults_total") == 2);
}

BOOST_AUTO_TEST_CASE(steps_count_gradients_that_are_absent_or_were_applied) {
  const auto counted = [](const std::string& cause) {
    return now("weft_gradient_faults_total{cause=\"" + cause + "\"}");
  };
  const Tensor w = parameter("w", ones({2}));
  optim::SGD sgd({w, parameter("idle", ones({2}))}, {.lr = 0.1});
  sum(w * w).backward();
  const double absent = counted("unused");
  sgd.step();
  BOOST_TEST(counted("not_cleared") == 0);
  sgd.step();
  sgd.step();
  BOOST_TEST(counted("not_cleared") == 2);
  BOOST_TEST(counted("unused") == absent + 3);
}

BOOST_AUTO_TEST_CASE(memory_and_links_are_counted) {
  const double tensors = now("weft_tensors{device=\"cpu\"}");
  const double bytes = now("weft_tensor_bytes{device=\"cpu\"}");
  {
    Cluster cluster;
    const Tensor there = [&] {
      const Site site = cluster.serve({.name = "far", .listen = "127.0.0.1:0"});
      return ones({1000}).to(cluster.connect(site.address()));
    }();
    cluster.sync();
    BOOST_TEST(eventually([&] { return now("weft_tensors{") == tensors + 1; }));
    BOOST_TEST(now("weft_tensor_bytes") == bytes + 4000);
    BOOST_TEST(now("weft_links") == 2);  // Both of its ends are in this process.
    BOOST_TEST(now("weft_sent_bytes_total{peer=\"far\"}") > 4000);
    BOOST_TEST(now("weft_received_bytes_total{peer=\"far\"}") < 4000);
    BOOST_TEST(now("weft_received_bytes_total{peer=\"home\"}") > 4000);
  }
  BOOST_TEST(now("weft_tensor_bytes") == bytes);
  BOOST_TEST(now("weft_links") == 0);
}

BOOST_AUTO_TEST_CASE(labels_are_bounded_and_stay_text) {
  constexpr auto budget = monitoring::Metric::budget_epsilon;
  series(budget, "a\"b\nweft_round 7").set(1);
  series(budget, "caf\xe9").set(1);
  BOOST_TEST(mentions(metrics::text(), {R"({dataset="a\"b\nweft_round 7"} 1)", R"(caf\\xe9)"}));

  for (int i = 0; i < 300; ++i)
    series(monitoring::Metric::sent_bytes, "site" + std::to_string(i)).add(1);
  BOOST_TEST(now("weft_sent_bytes_total{peer=\"site") < 100);
  BOOST_TEST(now("weft_sent_bytes_total{peer=\"site") +
                 now("weft_sent_bytes_total{peer=\"(other)") ==
             300);
}

BOOST_AUTO_TEST_CASE(it_serves_metrics_health_and_readiness) {
  std::atomic<bool> is_ready = false;
  const Server server("127.0.0.1:0", {[&] { return is_ready.load(); }});
  const std::string page = ask(server.address());
  // The metrics of the process differ from one page to the next.
  const auto steady = [](const std::string& text) {
    return std::regex_replace(text, std::regex("(\nprocess_[a-z_]+) [^\n]+"), "$1");
  };
  BOOST_TEST(steady(page).ends_with("\r\n\r\n" + steady(metrics::text())));
  BOOST_TEST(metric(page, "process_resident_memory_bytes") > 1e6);
  BOOST_TEST(metric(page, "process_open_fds") < metric(page, "process_max_fds"));
  BOOST_TEST(metric(page, "process_cpu_seconds_total") > 0);
  BOOST_TEST(mentions(ask(server.address(), "GET /targets"), {"200 OK", "application/json"}));
  BOOST_TEST(mentions(page, {"HTTP/1.1 200", "Content-Type: text/plain; version=0.0.4"}));
  BOOST_TEST(mentions(ask(server.address(), "GET /healthz"), {"200 OK"}));
  BOOST_TEST(mentions(ask(server.address(), "GET /readyz"), {"503"}));
  is_ready = true;
  BOOST_TEST(mentions(ask(server.address(), "GET /readyz"), {"200 OK"}));
}

BOOST_AUTO_TEST_CASE(threads_record_and_scrape_at_once) {
  const double before = now("weft_trained_samples_total");
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 50; ++i) {
          series(monitoring::Metric::trained_samples).add(1);
          metrics::text();
        }
      });
    }
  }
  BOOST_TEST(now("weft_trained_samples_total") == before + 200);
}

BOOST_AUTO_TEST_CASE(a_bad_address_is_refused_with_its_cause) {
  const auto refused = [&](const std::string& address, std::string_view cause) {
    return fails([&] { Server{address}; }, {address, cause});
  };
  BOOST_TEST(refused("9464", "HOST:PORT"));
  BOOST_TEST(refused("127.0.0.1:65536", "0 to 65535"));
  BOOST_TEST(refused("127.0.0.1:0,0", "0 to 65535"));
  BOOST_TEST(refused("127.0.0.1:", "0 to 65535"));
  BOOST_TEST(refused("0.0.0.0:0", "loopback"));
  BOOST_TEST(refused(":0", "loopback"));

  std::optional<Server> other(std::in_place, "localhost:0");
  const std::string taken = other->address();
  BOOST_TEST(refused(taken, "already in use"));
  other.reset();
  BOOST_TEST(Server(taken).address() == taken);
}

BOOST_AUTO_TEST_CASE(bad_requests_and_a_failing_callback_leave_it_serving) {
  const Server server("127.0.0.1:0", {[]() -> bool { throw Error("gone"); }});
  const std::string address = server.address();
  BOOST_TEST(mentions(ask(address, "GET /"), {"404", "/metrics"}));
  BOOST_TEST(mentions(ask(address, "DELETE /metrics"), {"405"}));
  BOOST_TEST(mentions(ask(address, "\x16\x03 junk"), {"400"}));
  BOOST_TEST(ask(address, "HEAD /metrics").ends_with("\r\n\r\n"));
  BOOST_TEST(mentions(ask(address, "GET /readyz"), {"500"}));
  BOOST_TEST(mentions(ask(address), {"200 OK", "weft_build_info"}));
}

BOOST_AUTO_TEST_CASE(the_hosts_handling_of_sigpipe_is_kept) {
  const auto before = std::signal(SIGPIPE, on_sigpipe);
  {
    const Server server("127.0.0.1:0");
    BOOST_TEST((std::signal(SIGPIPE, on_sigpipe) == on_sigpipe));
    BOOST_TEST(mentions(ask(server.address()), {"200 OK"}));
  }
  BOOST_TEST((std::signal(SIGPIPE, before) == on_sigpipe));
}

BOOST_AUTO_TEST_CASE(a_scraper_that_hangs_up_does_not_kill_the_process) {
  const auto before = std::signal(SIGPIPE, SIG_DFL);
  {
    std::latch asked(1);
    std::latch gone(1);
    const Server server("127.0.0.1:0", {[&] {
                          asked.count_down();
                          gone.wait();
                          return true;
                        }});
    {
      const Client client(server.address());
      client.write("GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n");
      asked.wait();
    }
    gone.count_down();
    BOOST_TEST(mentions(ask(server.address()), {"200 OK"}));
  }
  std::signal(SIGPIPE, before);
}

BOOST_AUTO_TEST_CASE(a_host_serves_them_beside_its_own) {
  const auto own = std::make_shared<prometheus::Registry>();
  prometheus::BuildCounter().Name("host_orders_total").Register(*own).Add({}).Increment(3);
  prometheus::Exposer exposer("127.0.0.1:0");
  exposer.RegisterCollectable(own);
  exposer.RegisterCollectable(metrics::collectable());
  const std::string page = ask(":" + std::to_string(exposer.GetListeningPorts().at(0)));
  BOOST_TEST(metric(page, "host_orders_total") == 3);
  BOOST_TEST(metric(page, "weft_build_info") == 1);
}
