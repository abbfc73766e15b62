// weft node, and jobs over nodes that are already running.

#include <csignal>
#include <random>
#include <weft/weft.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

const std::string small_site = R"(name = "north"
listen = "127.0.0.1:0"
threads = 1
heartbeat_timeout = 60
[datasets.bands]
features = "x.npy"
labels = "y.npy"
trust = ["home"]
)";

/// Makes small_job train over the nodes at these addresses.
Edits over(const std::vector<std::string>& addresses) {
  std::string list;
  for (const std::string& address : addresses) list += '"' + address + "\", ";
  return {{small_simulate, "sites = [" + list + "]\n"}};
}

struct NodeWorkspace : Workspace {
  std::vector<std::string> node_command(const Edits& edits = {},
                                        std::vector<std::string> flags = {}) const {
    const std::string config = scratch.write("site.toml", edited(small_site, edits));
    flags.insert(flags.begin(), {"node", "--config", config});
    return weft_command(flags);
  }

  void check_refused(const Edits& edits, const std::vector<std::string>& flags,
                     std::initializer_list<std::string_view> parts) const {
    const Outcome outcome = Process(node_command(edits, flags)).wait();
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(outcome.out == "");
    BOOST_TEST(mentions(outcome.err, parts));
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(node_command, NodeWorkspace)

BOOST_AUTO_TEST_CASE(stops_cleanly_on_a_signal) {
  for (const int signal : {SIGINT, SIGTERM}) {
    Process node(weft_command({"node", "--name", "bob", "--listen", "127.0.0.1:0", "--threads", "2",
                               "--heartbeat-timeout", "1.5"}));
    const std::string port = node.wait_for_line("listening on 127.0.0.1:");
    BOOST_TEST(std::stoi(port) > 0);
    node.signal(signal);
    const Outcome outcome = node.wait();
    BOOST_TEST(outcome.status == 0);
    BOOST_TEST(outcome.out == "listening on 127.0.0.1:" + port + "\n");
    BOOST_TEST(outcome.err == "");
  }
}

BOOST_AUTO_TEST_CASE(listening_nodes_give_the_same_bits_as_simulated_ones) {
  const auto start = [&](const std::string& index) {
    const std::string shard = "shard = { index = " + index + ", count = 2, seed = 7 }\nlabels";
    return Process(node_command({{"labels", shard}}, {"--name", "site-" + index}));
  };
  Process first = start("0");
  const std::string first_address = first.wait_for_line("listening on ");
  Process second = start("1");
  const Outcome outcome = train(over({second.wait_for_line("listening on "), first_address}));
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);

  BOOST_TEST_REQUIRE(train({{"sites = 3", "sites = 2"}}, "simulated").status == 0);
  BOOST_TEST(
      (scratch.read("run/model.safetensors") == scratch.read("simulated/model.safetensors")));
  BOOST_TEST(first.running());
  BOOST_TEST(second.running());
}

BOOST_AUTO_TEST_CASE(keeps_serving_after_junk_on_its_port) {
  Process node(node_command());
  const std::string address = node.wait_for_line("listening on ");
  std::mt19937 random(1);
  std::string noise(100'000, '\0');
  for (char& byte : noise) byte = static_cast<char>(random());
  for (const std::string& junk : {std::string("GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"),
                                  std::string(4096, '\xff'), std::string(4096, '\0'), noise}) {
    exchange_bytes(address, junk);  // Returns only once the node has hung up.
  }

  const Outcome outcome = train(over({address}));
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(metrics().back().at("test_accuracy") > 0.9);
  BOOST_TEST(mentions(node.err(), {"warning"}));
}

BOOST_AUTO_TEST_CASE(serves_metrics) {
  Process node(node_command({}, {"--metrics", "127.0.0.1:0"}));
  const std::string address = node.wait_for_line("listening on ");
  const std::string url = node.wait_for_line("metrics on ");
  BOOST_TEST(scrape(url, "weft_trained_samples_total") == 0);
  BOOST_TEST_REQUIRE(train(over({address})).status == 0);
  BOOST_TEST(scrape(url, "weft_trained_samples_total") == 600);
  BOOST_TEST(scrape(url, "weft_sent_bytes_total") > 3 * 91 * 4);
  BOOST_TEST(scrape(url, "weft_received_bytes_total") > 3 * 91 * 4);
}

BOOST_AUTO_TEST_CASE(a_job_that_a_site_cannot_take_is_refused_by_name) {
  Process node(node_command());
  const std::string address = node.wait_for_line("listening on ");
  Edits edits = over({address});
  edits.emplace_back("bands", "stripes");
  const Outcome unknown = train(edits);
  BOOST_TEST(unknown.status == 1);
  BOOST_TEST(mentions(unknown.err, {"north", "stripes"}));

  edits.back() = {"out = 3", "out = 2"};
  edits.emplace_back(small_job.substr(small_job.find("[evaluate]")), "");
  const Outcome out_of_range = train(edits);
  BOOST_TEST(out_of_range.status == 1);
  BOOST_TEST(mentions(out_of_range.err, {"north", "range"}));

  BOOST_TEST(train(over({address})).status == 0);
}

BOOST_AUTO_TEST_CASE(a_port_in_use_is_named) {
  Process holder(node_command());
  const std::string taken = holder.wait_for_line("listening on ");
  check_refused({}, {"--listen", taken}, {taken, "in use"});
  check_refused({}, {"--metrics", taken}, {taken, "in use"});
  check_refused({{"threads", "metrics = '" + taken + "'\nthreads"}}, {}, {taken, "in use"});

  const Outcome outcome = train({}, "run", {"--metrics", taken});
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(mentions(outcome.err, {taken, "in use"}));
  BOOST_TEST(!std::filesystem::exists(path("run")));
}

BOOST_AUTO_TEST_CASE(listens_only_on_loopback) {
  check_refused({}, {"--listen", "0.0.0.0:0"}, {"0.0.0.0", "loopback"});
  check_refused({}, {"--metrics", "0.0.0.0:0"}, {"0.0.0.0", "loopback"});
}

BOOST_AUTO_TEST_CASE(bad_settings_are_named) {
  check_refused({{"listen", "lisen"}}, {}, {"site.toml:2:", "\"lisen\"", "mean \"listen\"?"});
  check_refused({{"labels", "label"}}, {}, {"site.toml:7:", "datasets.bands", "\"labels\"?"});
  check_refused({{"\"127.0.0.1:0\"", "7701"}}, {}, {"site.toml:2: listen must be text", "7701"});
  check_refused({{"= 60", "= 0"}}, {}, {"site.toml:4: heartbeat_timeout must be at least"});
  check_refused({{"labels", "shard = { index = 2, count = 2 }\nlabels"}}, {},
                {"site.toml:7: datasets.bands.shard.index must be at most 1, not 2"});
  check_refused({{"name = \"north\"", ""}}, {}, {"--name"});
  check_refused({{"listen = \"127.0.0.1:0\"", ""}}, {}, {"--listen"});
  check_refused({{"x.npy", "absent.npy"}}, {}, {"bands", path("absent.npy"), "No such file"});
  check_refused({}, {"--name", "no good"}, {"no good"});
  check_refused({}, {"--listen", "127.0.0.1"}, {"127.0.0.1", "HOST:PORT"});
  check_refused({}, {"--threads", "5000"}, {"--threads must be from 0 to 1024, not 5000"});
  check_refused({}, {"--heartbeat-timeout", "nan"}, {"--heartbeat-timeout must be", "nan"});
}

BOOST_AUTO_TEST_CASE(a_device_must_exist_and_be_the_sites_own_choice) {
  check_refused({{"threads = 1", "device = 'gpu'"}}, {}, {"site.toml:3: device", "cuda:N", "gpu"});
  check_refused({{"threads = 1", "device = 'cuda:200'"}}, {}, {"cuda:200", "CUDA"});
  check_refused({{"threads = 1", "device = 'cpu'"}}, {"--device", "cuda:201"}, {"cuda:201"});
  BOOST_TEST(mentions(train({}, "run", {"--device", "cuda:200"}).err, {"cannot use cuda:200"}));
  BOOST_TEST(mentions(train(over({"127.0.0.1:1"}), "run", {"--device", "cuda"}).err,
                      {"--device is for simulated sites"}));

  const Outcome devices = run_weft({"devices"});
  BOOST_TEST(devices.status == 0);
  const std::string why = list_devices().why_no_gpu;
  BOOST_TEST(mentions(devices.out, {"cpu", why.empty() ? "cuda:0" : "no GPU: "}));
}

BOOST_AUTO_TEST_CASE(serves_a_model_of_layers_with_its_seed_or_its_weights) {
  manual_seed(5);
  nn::Sequential net;
  net.then<nn::Linear>(3, 2).then<nn::Tanh>();
  save_weights(path("w.safetensors"), net.state_dict());
  const std::string layers =
      "input = [3]\nlayers = [{ type = 'linear', out = 2 }, { type = 'tanh' }]\n";
  const std::string models = "[models.seeded]\nseed = 5\n" + layers +
                             "[models.loaded]\nweights = 'w.safetensors'\n" + layers +
                             "[models.other]\n" + layers;
  Process node(node_command({{"[datasets", models + "[datasets"}}));
  Cluster cluster;
  const Node north = cluster.connect(node.wait_for_line("listening on "));
  const NoGrad no_grad;
  const Tensor x = randn({4, 3});
  BOOST_TEST(near(RemoteModule(north, "seeded")(x), net(x)));
  BOOST_TEST(near(RemoteModule(north, "loaded")(x), net(x)));
  BOOST_TEST(!near(RemoteModule(north, "other")(x), net(x)));
}

BOOST_AUTO_TEST_CASE(ids_of_either_form_stay_with_their_rows_in_a_shard) {
  save_npy(path("numbers.npy"), arange(100));
  std::string text = "\xEF\xBB\xBF";
  for (int id = 0; id < 100; ++id) text += " " + std::to_string(id) + "\t\r\n";
  scratch.write("ids.txt", text + "\r\n \r\n");
  const auto site = [&](const std::string& name, const std::string& key, const std::string& keys) {
    scratch.write(name + ".key", key);
    const std::string toml = "join_key_file = '" + name +
                             ".key'\ntrust = ['home']\n[datasets.rows]\n" +
                             "features = 'numbers.npy'\nrelease = 'anything'\n" + keys;
    return Process(weft_command({"node", "--name", name, "--listen", "127.0.0.1:0", "--config",
                                 scratch.write(name + ".toml", toml)}));
  };
  Process a = site("a", "sixteen bytes ok", "ids = 'numbers.npy'");
  Process b =
      site("b", "sixteen bytes ok\r\n", "ids = 'ids.txt'\nshard = { index = 1, count = 3 }");
  Cluster cluster;
  JoinedLoader loader = join({{cluster.connect(a.wait_for_line("listening on ")), "rows"},
                              {cluster.connect(b.wait_for_line("listening on ")), "rows"}});
  BOOST_TEST(loader.rows() == 33);
  const std::vector<Dataset> batches = *loader.begin();
  BOOST_TEST(near(batches[0].features(), batches[1].features()));
}

BOOST_AUTO_TEST_CASE(what_cannot_be_published_is_refused_at_its_line) {
  const auto at_top = [&](const std::string& lines, std::initializer_list<std::string_view> parts) {
    check_refused({{"[datasets", lines + "\n[datasets"}}, {}, parts);
  };
  scratch.write("short.key", "secret\n");
  at_top("join_key_file = 'short.key'", {"site.toml:5: join_key_file", "at least 16 bytes"});
  at_top("join_key_file = 'absent'", {"site.toml:5: join_key_file", "No such file"});
  at_top("direct = 'no'", {"site.toml:5: direct must be true or false"});
  at_top("[tensors.t]\nfile = 'absent'", {"site.toml:6: tensors.t.file", "No such file"});
  at_top("[tensors.t]\nfile = 'x.npy'\ntags = ['a', 1]", {"site.toml:7: tensors.t.tags[1]"});
  at_top("[models.'../m']", {"site.toml:5: models.../m must have a name"});
  at_top("[models.m]\noptimiser = 1", {"site.toml:6:", "mean \"optimizer\"?"});
  at_top("[models.m]\nfile = 'm.plan'\ninput = [1]", {"site.toml:7:", "with models.m.file"});
  check_refused({{"labels", "release = 'all'\nlabels"}}, {},
                {"site.toml:7:", "updates, activations, anything"});
  check_refused({{"labels", "ids = 'ids'\nlabels"}}, {}, {"site.toml:7:", "needs a join_key_file"});

  scratch.write("join.key", "sixteen bytes ok\n");
  const auto with_ids = [&](const std::string& ids, std::string_view cause) {
    scratch.write("ids", ids);
    check_refused({{"[datasets", "join_key_file = 'join.key'\n[datasets"},
                   {"labels", "ids = 'ids'\nshard = { index = 1, count = 2 }\nlabels"}},
                  {}, {"site.toml:8: datasets.bands.ids", cause});
  };
  std::string headed = "id\n";
  for (int id = 0; id < 100; ++id) headed += std::to_string(id) + "\n";
  with_ids(headed, "has 100 rows; is the first line a header?");
  with_ids("a\nb\n a\n", "lines 1 and 3 have the same id, \"a\"");
  with_ids("a\r\rb\r", "line 2 is blank");
  with_ids("a\nM\xFCller\n", "line 2 is not UTF-8");
  with_ids(std::string("a\0\n\0", 4), "line 1 is not UTF-8");
  save_npy(path("floats.npy"), zeros({100}));
  with_ids(scratch.read("floats.npy"), "one integer a row, and it holds float32[100]");
}

BOOST_AUTO_TEST_CASE(bash_completes_commands_flags_and_values) {
  const auto offers = [](std::vector<std::string> words) {
    const std::string script = R"(source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _weft "$1" "${@: -1}" "${@: -2:1}"; echo -n "${COMPREPLY[*]}")";
    words = weft_command(words);
    words.insert(words.begin(),
                 {"/bin/bash", "-c", script, WEFT_EXAMPLES "/../cli/completion.bash"});
    return Process(words).wait().out;
  };
  BOOST_TEST(offers({"tr"}) == "train");
  BOOST_TEST(offers({"certs", "in"}) == "init");
  BOOST_TEST(offers({"train", "job.toml", "--res"}) == "--resume");
  BOOST_TEST(offers({"node", "--log-format", ""}) == "text json");
  BOOST_TEST(offers({"node", "--log-format", "=", "j"}) == "json");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
