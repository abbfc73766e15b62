// What 3ace08c/README.md asks of the files that Weft 0.1 wrote, and what a resume refuses of them.

#include <nlohmann/json.hpp>
#include <weft/weft.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

constexpr double tolerance = 1e-4;

struct Released {
  Released() { fs::copy(WEFT_RELEASED, scratch.path(), fs::copy_options::recursive); }

  std::string path(const std::string& name) const { return scratch / name; }
  void edit(const std::string& name, const Edits& edits) const {
    scratch.write(name, edited(scratch.read(name), edits));
  }
  static std::string succeed(const Outcome& outcome) {
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return outcome.out;
  }

  Outcome predict(const std::string& model, const std::string& input) const {
    return run_weft({"predict", path(model), path(input), "--out", path("scores.npy")});
  }
  void check_predicts(const std::string& model, const std::string& input,
                      const std::string& expected) const {
    succeed(predict(model, input));
    BOOST_TEST(near(load_tensor(path("scores.npy")), load_tensor(path(expected)), tolerance));
  }

  Outcome resume(const std::string& kind) const {
    return run_weft({"train", path(kind + ".toml"), "--out", path(kind + "-run"), "--resume"});
  }
  void check_resumes(const std::string& kind) const {
    const Outcome outcome = resume(kind);
    succeed(outcome);
    BOOST_TEST(outcome.err == "");
    BOOST_TEST(near(load_weights(path(kind + "-run/model.safetensors")),
                    load_weights(path("expected/" + kind + "-round-6.safetensors")), tolerance));
  }
  void check_refused(std::string_view cause) const {
    const std::string metrics = scratch.read("table-run/metrics.jsonl");
    const Outcome outcome = resume("table");
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, {cause}));
    BOOST_TEST(scratch.read("table-run/metrics.jsonl") == metrics);
  }

  double epsilon(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {"privacy", "--json"});
    return nlohmann::json::parse(succeed(run_weft(arguments))).at("epsilon");
  }

  Scratch scratch;
};

const Edits without_first_row{{"76,80.9,Lima,ill\n", ""}};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(released_3ace08c, Released)

BOOST_AUTO_TEST_CASE(its_models_predict) {
  for (const char* model : {"table-run", "table-run/best.plan", "table.onnx"}) {
    check_predicts(model, "table.csv", "expected/table.npy");
  }
  check_predicts("arrays-run", "x.npy", "expected/arrays.npy");
}

BOOST_AUTO_TEST_CASE(its_runs_resume) {
  check_resumes("table");
  check_resumes("arrays");
}

BOOST_AUTO_TEST_CASE(its_holdout_lasts_through_later_checkpoints) {
  edit("table.toml", {{"rounds = 6", "rounds = 4"}});
  succeed(resume("table"));
  edit("table.toml", {{"rounds = 4", "rounds = 6"}});
  const std::string table = scratch.read("table.csv");
  edit("table.csv", without_first_row);
  check_refused("its rows have changed");
  scratch.write("table.csv", table);
  check_resumes("table");
}

BOOST_AUTO_TEST_CASE(its_run_does_not_resume_on_other_held_out_rows) {
  const std::string table = scratch.read("table.csv");
  edit("table.csv", without_first_row);
  check_refused("the held-out rows have changed");
  // As many rows as before, in another order.
  scratch.write("table.csv", scratch.read("table.csv") + without_first_row[0].first);
  check_refused("the held-out rows have changed");

  scratch.write("table.csv", table);
  edit("table.toml", {{"holdout = 0.25", "holdout = 0.4"}});
  check_refused("another holdout");
  fs::remove(path("table-run/run.json"));
  check_refused("the held-out rows have changed");
  fs::remove(path("table-run/preparation.json"));
  check_refused("preparation.json");
}

BOOST_AUTO_TEST_CASE(its_plan_does_not_take_a_later_runs_preparation) {
  succeed(run_weft({"train", path("table.toml"), "--out", path("new")}));
  fs::copy(path("table-run/model.plan"), path("new/old.plan"));
  BOOST_TEST(mentions(predict("new/old.plan", "table.csv").err, {"no preparation"}));
}

BOOST_AUTO_TEST_CASE(training_on_from_its_weights_keeps_their_preparation) {
  edit("table.csv", without_first_row);
  edit("table.toml", {{"[model]", "[model]\nweights = 'table-run/model.safetensors'"},
                      {"lr = 0.1", "lr = 1e-9"},
                      {"\"scaffold\"", "'fedavg'"}});
  succeed(run_weft({"train", path("table.toml"), "--out", path("new")}));
  check_predicts("new", WEFT_RELEASED "/table.csv", "expected/table.npy");
}

BOOST_AUTO_TEST_CASE(its_run_makes_a_report) {
  const std::string table =
      succeed(run_weft({"report", path("table-run"), "--out", path("page.html")}));
  BOOST_TEST(mentions(table, {"table-run", "0.7151"}));
  BOOST_TEST(mentions(scratch.read("page.html"), {"site-1", "well", "scaffold"}));
}

BOOST_AUTO_TEST_CASE(its_site_accepts_the_approved_job_and_goes_on_from_its_ledger) {
  const std::vector<std::string> ledger{"--ledger", path("state/privacy/rows.json")};
  const double spent = nlohmann::json::parse(scratch.read("expected/ledger.json")).at("epsilon");
  BOOST_TEST(std::abs(epsilon(ledger) - spent) < tolerance);
  const std::string audit = scratch.read("state/audit.jsonl");
  const Weights body = load_weights(path("state/body.safetensors"));

  Process site(weft_command({"node", "--config", path("site.toml"), "--listen", "127.0.0.1:0"}));
  const std::string address = site.wait_for_line("listening on ");
  edit("private.toml", {{"rounds = 2", "rounds = 2\nsites = ['" + address + "']"}});
  succeed(run_weft({"train", path("private.toml"), "--out", path("private-run")}));

  // Twice two rounds of four steps.
  const double twice = epsilon({"--noise", "2", "--sample-rate", "0.25", "--steps", "16"});
  BOOST_TEST(std::abs(epsilon(ledger) - twice) < tolerance);
  const std::string longer = scratch.read("state/audit.jsonl");
  BOOST_TEST_REQUIRE(longer.starts_with(audit));
  BOOST_TEST(mentions(longer.substr(audit.size()),
                      {"f9316b04548fcfbb72b15976e8b239f8e34c11bb8706583d63efd37dbb928184"}));

  Cluster cluster;
  RemoteModule served(cluster.connect(address), "body");
  served.eval();
  const Tensor x = arange(8).to(DType::float32);
  const Tensor rows = reshape(x, {2, 4});
  BOOST_TEST(near(served(rows).to(cluster.home()),
                  linear(rows, body.at("0.weight"), body.at("0.bias")), tolerance));
}

// Checkpoints and approvals hold these. Its plans had attention and randn as their parts.
BOOST_AUTO_TEST_CASE(its_models_keep_their_fingerprints) {
  const auto noisy_attention = [](const Tensor& x, const Tensor& mask) {
    const Tensor noisy = x + randn(x.shape());
    return scaled_dot_product_attention(noisy, x, x,
                                        {.mask = mask, .dropout = 0.25, .causal = true});
  };
  BOOST_TEST(trace(noisy_attention, {"x", {batch, 3, 4}}, {"mask", {batch, 3, 3}, DType::boolean})
                 .fingerprint() ==
             "08416cb402472041ca193f997973dac9f595da90202579626090da402d1828e7");
  const auto weighted = [](const Tensor& x, const Tensor& y) {
    return cross_entropy(x, y, {.weight = ones({4}), .ignore_index = 2});
  };
  BOOST_TEST(trace(weighted, {"x", {batch, 4}}, {"y", {batch}, DType::int64}).fingerprint() ==
             "481103512046149e2b4eca07b2147352ce039ee511da41cac10c026f0b48a358");
}

BOOST_AUTO_TEST_CASE(its_programs_run_unchanged) {
  const auto run = [](const std::string& name) {
    return succeed(Process({WEFT_RELEASED_PROGRAMS "/released-" + name}).wait());
  };
  BOOST_TEST(run("federated") == "1 + 1 + 0 + 0 = 2\n");
  BOOST_TEST(mentions(run("readme"), {"reached 1 of 2 parameters", "spare", "argmax"}));
  BOOST_TEST(mentions(run("split"), {"loss 0.0", "reached 4 of 4 parameters"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
