// weft privacy, and the keys for privacy in a job's file and a site's.

#include <weft/files.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

Outcome privacy(std::vector<std::string> flags) {
  flags.insert(flags.begin(), "privacy");
  return Process(weft_command(flags)).wait();
}

Edits with_privacy(const std::string& keys, Edits edits = {}) {
  edits.emplace_back("[federation]", "[privacy]\n" + keys + "\n[federation]");
  return edits;
}

Edits with_secure(const std::string& value, Edits edits = {}) {
  edits.emplace_back("[federation]", "[federation]\nsecure_aggregation = " + value);
  return edits;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(privacy_command, Workspace)

BOOST_AUTO_TEST_CASE(gives_epsilon_for_noise_and_noise_for_epsilon) {
  BOOST_TEST(mentions(privacy({"--noise", "1.5", "--sample-rate", "0.04", "--steps", "2250",
                               "--delta", "1e-5", "--json"})
                          .out,
                      {R"({"epsilon": 7.3291111)"}));
  BOOST_TEST(
      mentions(privacy({"--epsilon", "7.329", "--sample-rate", "0.04", "--steps", "2250"}).out,
               {"with noise 1.5"}));
  BOOST_TEST(mentions(privacy({"--noise", "1"}).err, {"--noise requires"}));
  BOOST_TEST(mentions(privacy({}).err, {"give --noise"}));
  BOOST_TEST(mentions(privacy({"--noise", "1", "--sample-rate", "2", "--steps", "1"}).err,
                      {"sample rate must be"}));
  BOOST_TEST(mentions(privacy({"--ledger", path("x.npy")}).err, {"x.npy"}));
}

BOOST_AUTO_TEST_CASE(a_private_and_secure_run_resumes_with_its_epsilon) {
  const Edits edits = with_secure("true", with_privacy("clip = 1\nnoise = 1"));
  Edits shorter = edits;
  shorter.emplace_back("rounds = 3", "rounds = 2");
  BOOST_TEST(train(shorter).err == "");
  const Outcome resumed = train(edits, "run", {"--resume"});
  BOOST_TEST(resumed.err == "");
  BOOST_TEST(mentions(resumed.out, {"round 3/3  epsilon "}));
  BOOST_TEST(mentions(scratch.read("run/metrics.jsonl"), {R"("train_loss":null)"}));
  BOOST_TEST(train(edits, "unbroken").err == "");
  BOOST_TEST(metrics().at(2).at("epsilon") > metrics().at(1).at("epsilon"));
  BOOST_TEST(metrics().at(2).at("epsilon") == metrics("unbroken").at(2).at("epsilon"));
  BOOST_TEST(mentions(train(with_privacy("clip = 1\nnoise = 2", {{"rounds = 3", "rounds = 4"}}),
                            "run", {"--resume"})
                          .err,
                      {"another privacy setting"}));
}

BOOST_AUTO_TEST_CASE(a_secure_run_gives_the_plain_ones_model_and_resumes_to_the_same_bits) {
  const std::string secure = "{ threshold = 3, range = 100 }";
  BOOST_TEST(train({}, "plain").err == "");
  BOOST_TEST(train(with_secure(secure), "unbroken").err == "");
  BOOST_TEST(train(with_secure(secure, {{"rounds = 3", "rounds = 1"}})).err == "");
  BOOST_TEST(train(with_secure(secure), "run", {"--resume"}).err == "");
  BOOST_TEST((scratch.read("run/model.safetensors") == scratch.read("unbroken/model.safetensors")));
  BOOST_TEST(near(load_weights(path("run/model.safetensors")),
                  load_weights(path("plain/model.safetensors")), 1e-4));
}

BOOST_AUTO_TEST_CASE(a_site_holds_jobs_to_the_budget_in_its_file) {
  Process site(weft_command({"node", "--config", scratch.write("north.toml", R"(name = "north"
listen = "127.0.0.1:0"
state_dir = "state"
[datasets.bands]
trust = ["home"]
features = "x.npy"
labels = "y.npy"
privacy = { epsilon = 4, delta = 1e-5 }
)")}));
  const std::string address = site.wait_for_line("listening on ");
  const Edits real{{small_simulate, "sites = ['" + address + "']\n"}};
  BOOST_TEST(mentions(train(real, "plain").err, {"north: its owner demands differential privacy"}));
  const Edits edits = with_privacy("clip = 1\nepsilon = 4", real);
  BOOST_TEST(train(edits).err == "");
  BOOST_TEST(mentions(privacy({"--ledger", path("state/privacy/bands.json"), "--json"}).out,
                      {R"("epsilon": 3.99)"}));
  BOOST_TEST(mentions(train(edits, "again").err, {"privacy budget of \"bands\""}));
}

BOOST_AUTO_TEST_CASE(a_private_job_on_a_table_fits_its_preparation_to_public_rows) {
  scratch.write("private.csv", "size,kind,y\n1,secret,a\n2,known,b\n3,known,a\n4,known,b\n");
  scratch.write("public.csv", "size,kind,y\n1,known,a\n5,other,b\n");
  const auto run = [&](const std::string& more, const std::string& federation = "") {
    const std::string job = scratch.write("table.toml", R"(data = { label = "y" }
model = { layers = [{ type = "linear", out = 2 }] }
train = { dataset = "t", loss = "cross_entropy", optimizer = { type = "sgd", lr = 0.1 } }
privacy = { clip = 1, noise = 1 }
simulate = { sites = 2, table = "private.csv" }
)" + more + "\n[federation]\nrounds = 1\n" + federation);
    return Process(weft_command({"train", job, "--out", path("run"), "--overwrite"})).wait();
  };
  BOOST_TEST(mentions(run("").err, {"table.toml:4", "rules out a survey"}));
  BOOST_TEST(run("evaluate = { table = 'public.csv' }").status == 0);
  const std::string preparation = scratch.read("run/preparation.json");
  BOOST_TEST(mentions(preparation, {"other"}));
  BOOST_TEST(!mentions(preparation, {"secret"}));
  // The file is still needed where no model can be tested on it.
  BOOST_TEST(run("evaluate = { table = 'public.csv' }", "personal = ['0.bias']").status == 0);
  BOOST_TEST(!metrics().at(0).contains("test_loss"));
}

BOOST_AUTO_TEST_CASE(bad_settings_are_refused_by_name) {
  BOOST_TEST(mentions(train(with_privacy("noise = 1")).err, {"job.toml:20", "clip"}));
  BOOST_TEST(mentions(train(with_privacy("clip = 1")).err, {"job.toml:20", "either noise or"}));
  BOOST_TEST(mentions(train(with_secure("{ threshold = 1 }")).err, {"job.toml:21", "threshold"}));
  BOOST_TEST(
      mentions(train(with_secure("true", {{"fedavg", "median"}})).err, {"cannot go with median"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
