// Seeing a run: report.html, `weft report`, --trace, logs in JSON, and readiness.

#include <boost/test/unit_test.hpp>
#include <csignal>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

using Json = nlohmann::json;

std::vector<Json> json_lines(const std::string& text) {
  std::vector<Json> all;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) all.push_back(Json::parse(line));
  return all;
}

struct ReportWorkspace : Workspace {
  Outcome report(const std::string& run) const { return run_weft({"report", path(run)}); }
  Json summary(const std::string& run = "run") const {
    return Json::parse(scratch.read(run + "/run.json"));
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(reports, ReportWorkspace)

BOOST_AUTO_TEST_CASE(a_run_keeps_a_page_that_needs_nothing_else) {
  BOOST_TEST_REQUIRE(train().status == 0);
  const std::string page = scratch.read("run/report.html");
  BOOST_TEST(mentions(page, {"Loss, by round", "Accuracy, by round", "site-2", "Confusion matrix",
                             "backward reached 4 of 4", "train.batch", "finished"}));
  for (const char* part : {"<script", "href=", "src=", "url(", "http://", "https://"}) {
    BOOST_TEST(!mentions(page, {part}));
  }

  const Json confusion = summary()["confusion"];
  double right = 0;
  for (std::size_t label = 0; label < 3; ++label) {
    const std::vector<int> row = confusion.at(label);
    BOOST_TEST(std::accumulate(row.begin(), row.end(), 0) == 10);
    right += row.at(label);
  }
  BOOST_TEST(right / 30 == metrics().back().at("test_accuracy"));

  const Json work = json_lines(scratch.read("run/metrics.jsonl")).back()["work"];
  BOOST_TEST(work.size() == 3U);
  BOOST_TEST(work[0]["sent_bytes"] == 91 * 4);
  BOOST_TEST(work[0]["received_bytes"] == 91 * 4);
  BOOST_TEST(work[0]["seconds"] > 0);
}

BOOST_AUTO_TEST_CASE(the_sites_confusions_add_up) {
  const std::string files = "features = \"test_x.npy\"\nlabels = \"test_y.npy\"";
  BOOST_TEST_REQUIRE(train({{files, "holdout = 0.3"}}).status == 0);
  int rows = 0;
  const Json last = json_lines(scratch.read("run/metrics.jsonl")).back();
  for (const Json& site : last["holdout_sites"]) rows += site["rows"].get<int>();
  const Json confusion = summary()["confusion"];
  for (const std::vector<int> row : confusion) rows -= std::accumulate(row.begin(), row.end(), 0);
  BOOST_TEST(confusion.size() == 3U);
  BOOST_TEST(rows == 0);
}

BOOST_AUTO_TEST_CASE(a_dropout_shows_in_the_page_the_trace_and_the_log) {
  Process run(
      train_command(endless, "run", {"--trace", path("trace.json"), "--log-format", "json"}));
  run.wait_for_line("train_loss");
  kill(children_of(run.pid()).at(0), SIGKILL);
  run.wait_for_line("  2 sites");
  run.signal(SIGTERM);
  const Outcome outcome = run.wait();
  BOOST_TEST(
      mentions(scratch.read("run/report.html"), {"<rect class=\"out\"", ">lost<", "interrupted"}));

  std::map<std::string, std::string> log;
  for (const Json& line : json_lines(outcome.err)) {
    BOOST_TEST(line.at("time").get<std::string>().ends_with('Z'));
    log[line.at("level")] += line.at("message");
  }
  BOOST_TEST(mentions(log["info"], {"train_loss"}));
  BOOST_TEST(mentions(log["warning"], {"went on without site-"}));
  BOOST_TEST(log["error"] == "interrupted");

  std::string names;
  std::map<int, std::pair<std::int64_t, std::int64_t>> rounds;  // The latest of each process.
  for (const Json& event : Json::parse(scratch.read("trace.json"))) {
    const std::string name = event["ph"] == "M" ? event["args"]["name"] : event["name"];
    names += name + ';';
    if (event["ph"] == "M") continue;
    const std::int64_t begin = event["ts"];
    const std::int64_t end = begin + event["dur"].get<std::int64_t>();
    auto& round = rounds[event["pid"]];
    if (name.starts_with("round")) {
      BOOST_TEST(begin >= round.second);
      round = {begin, end};
    }
    BOOST_TEST((0 <= begin && begin <= end));
    if (name == "train" || name == "upload")
      BOOST_TEST((round.first <= begin && end <= round.second));
  }
  BOOST_TEST(mentions(names, {"coordinator;", "site-0;", "site-2;", "round 1;", "train;", "upload;",
                              ": lost;", "evaluate;", "save;"}));
}

BOOST_AUTO_TEST_CASE(runs_are_compared) {
  BOOST_TEST_REQUIRE(train({}, "a").status == 0);
  BOOST_TEST_REQUIRE(
      train({{"batch = 8", "batch = 16"}, {"rounds = 3", "rounds = 2"}}, "b").status == 0);
  const Outcome outcome = run_weft({"report", path("a"), path("b"), "--out", path("both.html")});
  BOOST_TEST(mentions(outcome.out, {"test_accuracy", "both.html"}));
  BOOST_TEST(mentions(scratch.read("both.html"),
                      {"2 runs compared", R"(<tr class="differs"><th scope="row">train.batch)",
                       R"(<tr><th scope="row">train.epochs)", "/b: test_loss"}));

  const std::string weights = scratch.read("a/model.safetensors");
  BOOST_TEST(mentions(run_weft({"report", path("a"), "--out", path("a/model.safetensors")}).err,
                      {".html"}));
  BOOST_TEST((scratch.read("a/model.safetensors") == weights));
}

BOOST_AUTO_TEST_CASE(names_stay_text) {
  const std::string name = "</title><img src=x onerror='x'>\"&";
  const Json work{{"site", name}, {"seconds", 1}, {"sent_bytes", 1}, {"received_bytes", 1}};
  const Json left{{"site", name}, {"cause", name}, {"reason", name}};
  const Json line{{"round", 1}, {"train_loss", 1}, {"work", {work}}, {"dropped", {left}}};
  const std::string run = "<img src=x>";
  scratch.write(run + "/metrics.jsonl", line.dump());
  scratch.write(run + "/run.json", Json{{"weft_run", 1},
                                        {"state", name},
                                        {"settings", Json::array({Json::array({name, name})})},
                                        {"gradients", name},
                                        {"classes", {name}},
                                        {"confusion", {{1}}},
                                        {"confusion_of", name}}
                                       .dump());
  BOOST_TEST_REQUIRE(report(run).status == 0);
  BOOST_TEST_REQUIRE(run_weft({"report", path(run), path(run), "--out", path("two.html")}).status ==
                     0);
  for (const std::string& file : {run + "/report.html", std::string("two.html")}) {
    BOOST_TEST(!mentions(scratch.read(file), {"<img"}));
    BOOST_TEST(mentions(scratch.read(file), {"&#60;img src=x onerror=&#39;x&#39;&#62;&#34;&#38;"}));
  }
}

BOOST_AUTO_TEST_CASE(a_runs_files_are_read_as_people_leave_them) {
  const std::string first = R"({"round":1,"train_loss":0.5})";
  const std::string second = R"({"round":2,"train_loss":0.25})";
  const auto page_of = [&](const std::string& text) {
    scratch.write("run/metrics.jsonl", text);
    const Outcome outcome = report("run");
    return outcome.status == 0 ? scratch.read("run/report.html") : outcome.err;
  };
  const std::string clean = page_of(first + '\n' + second + '\n');
  BOOST_TEST(mentions(clean, {"0.2500"}));
  BOOST_TEST((page_of("\xEF\xBB\xBF" + first + "\r\n\r\n" + second) == clean));
  BOOST_TEST((page_of(first + '\n' + second + "\n{\"round\":3,\"tra") == clean));

  BOOST_TEST(mentions(page_of(first + "\n{oops\n"), {"metrics.jsonl:2"}));
  BOOST_TEST(mentions(page_of(second + '\n' + first + '\n'), {"metrics.jsonl:2", "after 2"}));
  BOOST_TEST(mentions(page_of(R"({"round":1,"work":[{"site":7}]})"), {"metrics.jsonl:1"}));
  BOOST_TEST(mentions(page_of(""), {"has no round"}));
  BOOST_TEST(mentions(report("nowhere").err, {"nowhere/metrics.jsonl"}));
  scratch.write("run/run.json", R"({"weft_run":2})");
  BOOST_TEST(mentions(page_of(first), {"run.json", "newer Weft"}));
}

BOOST_AUTO_TEST_CASE(a_cut_or_damaged_summary_is_named) {
  scratch.write("run/metrics.jsonl", R"({"round":1,"train_loss":0.5})");
  for (const std::string& text :
       {std::string(R"({"weft_run":1,"state":"fini)"), std::string(), std::string(40, '\0')}) {
    scratch.write("run/run.json", text);
    const Outcome outcome = report("run");
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, {"run/run.json is cut short or damaged"}));
  }
  scratch.write("run/run.json", R"({"weft_run":1,"state":7})");
  BOOST_TEST(mentions(report("run").err, {"run/run.json is damaged"}));
}

BOOST_AUTO_TEST_CASE(a_mean_of_sites_aucs_is_never_set_beside_a_pooled_one) {
  // As Weft 0.1 wrote them.
  scratch.write("two/metrics.jsonl", R"({"round":1,"holdout_auc":0.5,"holdout_sites":[{},{}]})");
  scratch.write("one/metrics.jsonl", R"({"round":1,"holdout_auc":0.85,"holdout_sites":[{}]})");
  const std::string two = report("two").out;
  BOOST_TEST(mentions(two, {"holdout_mean_site_auc", "0.5000"}));
  BOOST_TEST(!mentions(two, {"holdout_auc"}));
  const std::string one = report("one").out;
  BOOST_TEST(mentions(one, {"holdout_auc", "0.8500"}));
  BOOST_TEST(!mentions(one, {"mean_site_auc"}));
}

BOOST_AUTO_TEST_CASE(a_figure_that_the_last_round_lacks_is_given_with_its_round) {
  scratch.write("run/metrics.jsonl", R"({"round":1,"train_loss":0.5,"holdout_auc":0.75})"
                                     "\n"
                                     R"({"round":2,"train_loss":null})");
  const std::string shown = report("run").out;
  BOOST_TEST(mentions(shown, {"0.7500 (round 1)"}));
  BOOST_TEST(!mentions(shown, {"train_loss"}));
}

BOOST_AUTO_TEST_CASE(a_trace_shows_a_failed_round_and_replaces_only_a_trace) {
  scratch.write("notes.txt", "mine");
  BOOST_TEST(mentions(train({}, "run", {"--trace", path("notes.txt")}).err, {"not a trace"}));
  BOOST_TEST(scratch.read("notes.txt") == "mine");

  BOOST_TEST(train({}, "sound", {"--trace", path("trace.json")}).status == 0);
  BOOST_TEST(!mentions(scratch.read("trace.json"), {"failed round"}));
  const Edits diverging = {{"lr = ", "lr = 1e38, weight_decay = "}};
  BOOST_TEST(train(diverging, "diverged", {"--trace", path("trace.json")}).status != 0);
  BOOST_TEST(mentions(Json::parse(scratch.read("trace.json")).dump(), {"failed round: unfit"}));
}

BOOST_AUTO_TEST_CASE(the_page_of_one_run_does_not_tell_where_it_lies) {
  BOOST_TEST(train({}).status == 0);
  BOOST_TEST(Process(weft_command({"report", path("run")})).wait().status == 0);
  BOOST_TEST(!mentions(scratch.read("run/report.html"), {path("run")}));
}

BOOST_AUTO_TEST_CASE(both_ends_are_ready_once_they_have_met) {
  const auto status = [](const std::string& url, const std::string& route) {
    return exchange_bytes(url, "GET " + route + " HTTP/1.0\r\n\r\n").substr(9, 3);
  };
  const Edits alone = {endless[0], {"sites = 3", "sites = 1"}};
  Process run(train_command(alone, "run", {"--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"}));
  const std::string coordinator = run.wait_for_line("metrics on ");
  const std::string address = run.wait_for_line("listening on ");
  BOOST_TEST(status(coordinator, "/healthz") == "200");
  BOOST_TEST(status(coordinator, "/readyz") == "503");

  const std::string config = scratch.write("site.toml",
                                           "log_format = 'json'\n[datasets.bands]\nfeatures = "
                                           "'x.npy'\nlabels = 'y.npy'\ntrust = ['home']\n");
  Process node(weft_command({"node", "--name", "north", "--join", address, "--config", config,
                             "--metrics", "127.0.0.1:0"}));
  const std::string site = node.wait_for_line("metrics on ");
  run.wait_for_line("train_loss");
  BOOST_TEST(status(coordinator, "/readyz") == "200");
  BOOST_TEST(status(site, "/readyz") == "200");
  const std::string page = exchange_bytes(site, "GET /metrics HTTP/1.0\r\n\r\n");
  for (const char* name : {"loss", "accuracy", "gradient"}) BOOST_TEST(!mentions(page, {name}));

  run.signal(SIGTERM);
  BOOST_TEST(eventually([&] { return status(site, "/readyz") == "503"; }));
  BOOST_TEST(status(site, "/healthz") == "200");
  node.signal(SIGTERM);
  BOOST_TEST(json_lines(node.wait().err).at(0).at("message") == "joining " + address);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
