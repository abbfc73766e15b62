// Jobs whose model has several inputs and outputs, and whose loss is a file.

#include <boost/test/unit_test.hpp>
#include <weft/onnx.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tagger.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

const std::string tagger_job = R"([model]
file = "model.plan"
[train]
dataset = "sentences"
loss = { file = "loss.plan", task = "classes" }
optimizer = { type = "sgd", lr = 0.3 }
batch = 100
[federation]
rounds = 1
[simulate]
sites = 1
features = { ids = "ids.npy", mask = "mask.npy" }
labels = { tags = "tags.npy", rating = "rating.npy" }
[evaluate]
features = { ids = "test_ids.npy", mask = "test_mask.npy" }
labels = { tags = "test_tags.npy", rating = "test_rating.npy" }
)";

struct TaggerJob : Workspace, FreshThread {
  Tagger model = (manual_seed(4), Tagger());
  Dataset rows = save(sentences(24, 6), "");
  Dataset test_rows = save(sentences(10, 11), "test_");
  Plan loss = trace(tagger_loss, tagger_loss_inputs());

  TaggerJob() {
    model.plan().save(path("model.plan"));
    loss.save(path("loss.plan"));
  }

  Dataset save(const Dataset& all, const std::string& prefix) const {
    for (const NamedTensors& tensors : {all.named_features(), all.named_labels()}) {
      for (const auto& [name, tensor] : tensors) save_npy(path(prefix + name + ".npy"), tensor);
    }
    return all;
  }

  Outcome train_tagger(const Edits& edits = {}, const std::string& out = "run") const {
    return train({{small_job, edited(tagger_job, edits)}}, out);
  }

  Weights trained(const Edits& edits, const std::string& out) const {
    const Outcome outcome = train_tagger(edits, out);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return load_weights(path(out + "/model.safetensors"));
  }

  void refused(const Edits& edits, std::initializer_list<std::string_view> parts) const {
    const Outcome outcome = train_tagger(edits, "refused");
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, parts));
  }

  Outcome predict_with(std::vector<std::string> words) const {
    words.insert(words.begin(), {"predict", path("run")});
    return run_weft(words);
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(named_inputs, TaggerJob)

BOOST_AUTO_TEST_CASE(a_job_takes_the_eager_step_and_its_model_predicts_and_exports) {
  const Weights weights = trained({}, "run");
  optim::SGD sgd(model.parameters(), {.lr = 0.3});
  eager_loss(model, rows).backward();
  sgd.step();
  BOOST_TEST(near(weights, model.state_dict(), 1e-6));
  BOOST_TEST(std::abs(metrics().at(0).at("test_loss") - eager_loss(model, test_rows).item()) <
             1e-5);
  BOOST_TEST(metrics().at(0).contains("test_accuracy"));

  const NamedTensors expected = predict_outputs(model.plan(), test_rows);
  const std::string ids = "ids=" + path("test_ids.npy");
  const std::string mask = "mask=" + path("test_mask.npy");
  BOOST_TEST(predict_with({mask, ids, "--out", path("all.safetensors")}).status == 0);
  BOOST_TEST(near(load_weights(path("all.safetensors")), expected, 1e-5));
  BOOST_TEST(predict_with({"--out", "score=" + path("score.npy"), ids, mask}).status == 0);
  BOOST_TEST(near(load_tensor(path("score.npy")), expected.at("score"), 1e-5));

  BOOST_TEST(run_weft({"export", path("run"), "--out", path("out.onnx")}).status == 0);
  BOOST_TEST(near(predict_outputs(load_onnx(path("out.onnx")), test_rows), expected, 1e-5));

  const std::string out = path("out.npy");
  BOOST_TEST(mentions(predict_with({ids, "--out", out}).err, {"\"ids\", \"mask\"", "NAME=FILE"}));
  BOOST_TEST(mentions(predict_with({ids, ids, "--out", out}).err, {"\"ids\" is given twice"}));
  BOOST_TEST(mentions(predict_with({ids, "msk=a", "--out", out}).err, {"msk=a", "\"mask\""}));
  BOOST_TEST(mentions(predict_with({ids, mask, "--out", out}).err,
                      {"\"logits\", \"score\"", ".safetensors"}));
  BOOST_TEST(
      mentions(predict_with({ids, mask, "--out", "score=" + out, "--out", "logits=" + out}).err,
               {"only one output"}));
  BOOST_TEST(mentions(predict_with({ids, mask, "--out", path("run/model.safetensors")}).err,
                      {"would replace"}));
}

BOOST_AUTO_TEST_CASE(the_loss_may_be_onnx_and_take_the_outputs_by_name) {
  const Weights expected = trained({}, "run");
  std::vector<Port> ports = tagger_loss_inputs();
  std::ranges::reverse(ports);
  const auto reversed = [](const std::vector<Tensor>& in) {
    return tagger_loss({in.rbegin(), in.rend()});
  };
  trace(reversed, ports).save(path("reversed.plan"));
  BOOST_TEST(near(trained({{"loss.plan", "reversed.plan"}}, "reversed"), expected));

  save_onnx(path("loss.onnx"), loss);
  save_onnx(path("model.onnx"), model.plan());
  const Edits onnx{{"loss.plan\", task = \"classes\"", "loss.onnx\""},
                   {"model.plan", "model.onnx"}};
  BOOST_TEST(near(trained(onnx, "onnx"), expected, 1e-6));
  BOOST_TEST(!metrics("onnx").at(0).contains("test_accuracy"));
}

BOOST_AUTO_TEST_CASE(sites_hold_out_named_rows_in_processes_as_in_one) {
  const Edits edits{{"sites = 1", "sites = 2"}, {"[evaluate]", "[evaluate]\nholdout = 0.4"}};
  const Weights apart = trained(edits, "run");
  Edits together = edits;
  together.emplace_back("sites = 2", "sites = 2\nin_process = true");
  BOOST_TEST(near(trained(together, "together"), apart));
  BOOST_TEST(metrics().at(0).at("holdout_loss") == metrics("together").at(0).at("holdout_loss"));
}

BOOST_AUTO_TEST_CASE(a_loss_may_take_no_labels) {
  const std::vector<Port> ports = tagger_loss_inputs();
  const auto small = [](const Tensor& logits, const Tensor& score) {
    return mean(logits * logits) + mean(score * score);
  };
  trace(small, ports[0], ports[1]).save(path("loss.plan"));
  trained({{"labels = { tags = \"tags", "# "},
           {"labels = { tags = \"test", "# "},
           {"rounds = 1", "rounds = 3"},
           {", task = \"classes\"", ""}},
          "run");
  BOOST_TEST(metrics().at(2).at("test_loss") < metrics().at(0).at("test_loss"));
}

BOOST_AUTO_TEST_CASE(a_loss_that_shifts_its_labels_has_no_accuracy) {
  const auto shifted = [](std::vector<Tensor> in) {
    in[0] = slice(in[0], 1, 0, -1);
    in[2] = slice(in[2], 1, 1, in[2].size(1));
    return tagger_loss(in);
  };
  trace(shifted, tagger_loss_inputs()).save(path("loss.plan"));
  refused({}, {"job.toml:5", "\"tags\"", "cuts or shifts"});
  trained({{", task = \"classes\"", ""}}, "run");
}

BOOST_AUTO_TEST_CASE(a_single_output_keeps_its_name_and_is_not_mistaken_for_the_label) {
  nn::Linear line(6, 1);
  save_onnx(path("line.onnx"), trace(line, {"x", {batch, 6}}).with_output_names({"y"}));
  BOOST_TEST(load_onnx(path("line.onnx")).outputs()[0].name == "y");
  const auto relative = [](const Tensor& guess, const Tensor& y) { return mean(guess / y); };
  trace(relative, {"guess", {batch, 1}}, {"y", {batch, 1}}).save(path("loss.plan"));
  refused({{"model.plan", "line.onnx"}}, {"job.toml:5", "\"guess\"", "outputs first"});
}

BOOST_AUTO_TEST_CASE(mistakes_are_refused_by_name) {
  refused({{"{ file = \"loss.plan\", task = \"classes\" }", "\"loss.plan\""}},
          {"write loss = { file"});
  refused({{"{ file = \"loss.plan\", task = \"classes\" }", "\"mse\""}},
          {"job.toml:5", "the model has 2", "file ="});
  refused({{"batch = 100", "ignore_index = 0"}}, {"job.toml:7", "not with a loss from a file"});
  refused({{"\"classes\"", "\"class\""}}, {"job.toml:5", "classes"});
  refused({{"loss.plan", "absent.plan"}}, {"job.toml:5", "absent.plan"});
  refused({{"loss.plan", "model.plan"}}, {"job.toml:5", "does not fit the model"});
  refused({{"{ ids = \"ids", "{ id = \"ids"}}, {"takes \"ids\"", "\"id\", \"mask\""});
  refused({{"\"tags.npy", "\"test_tags.npy"}}, {"ids.npy has 24 rows", "test_tags.npy has 10"});
  refused({{"labels = { tags = \"tags", "# "}}, {"takes \"tags\"", "no labels"});
  refused({{"features = { ids = \"ids", "features = {} # "}}, {"job.toml:12", "1 to 32 files"});
  refused({{"sites = 1", "sites = 2\npartition = { type = 'labels', per_site = 1 }"}},
          {"column", "\"rating\", \"tags\""});

  // A loss that ignores an output leaves its layer without a gradient.
  const std::vector<Port> ports = tagger_loss_inputs();
  const Tensor scale = parameter("scale", ones({}));
  const auto of_score = [&](const Tensor& score, const Tensor& rating) {
    return mse_loss(score * scale, rating);
  };
  trace(of_score, ports[1], ports[3]).save(path("loss.plan"));
  refused({}, {"job.toml:5", "\"scale\"", "would not be trained", "freeze = [\"scale\"]"});
  refused({{"task =", "freeze = ['scale'], task ="}}, {"no gradient", "tag.weight"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
