// Jobs on tokenized text, through the real program.

#include <fmt/core.h>

#include <boost/test/unit_test.hpp>
#include <cstring>
#include <nlohmann/json.hpp>
#include <sstream>
#include <weft/functional.hpp>
#include <weft/model_info.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tokenizers.hpp"

namespace weft::test {
namespace {

const std::string text_simulate = "[simulate]\nsites = 2\ntable = \"reviews.tsv\"\n";
const std::string text_job = R"([data]
text = "sentence"
label = "label"
tokenizer = "words.json"
max_length = 16
[model]
file = "classifier.plan"
[train]
dataset = "reviews"
loss = "cross_entropy"
optimizer = { type = "adam", lr = 0.1 }
batch = 8
[evaluate]
table = "reviews.tsv"
holdout = 0.3
[federation]
rounds = 3
)" + text_simulate;

const Edits next_token{{"label = \"label\"\n", ""}, {"classifier.plan", "bigram.plan"}};

/// Scores the embeddings of tokens: each by itself, or their sum.
struct Scorer : nn::Module {
  Scorer(std::int64_t tokens, std::int64_t outputs)
      : embed(add<nn::Embedding>("embed", tokens, 8)), head(add<nn::Linear>("head", 8, outputs)) {}

  Tensor forward(const Tensor& ids) override { return embed(ids); }

  nn::Embedding& embed;
  nn::Linear& head;
};

struct TextJobs : Workspace {
  TextJobs() {
    scratch.write("words.json", word_piece_json);
    scratch.write("bytes.json", byte_pairs_json);
    std::string table = "sentence\tlabel\n";
    for (int i = 0; i < 80; ++i) {
      for (int k = 0; k < i % 5; ++k) table += "very ";
      table += fmt::format("{} film, w{}\t{}\n", i % 2 == 0 ? "bad" : "good", i, i % 2);
    }
    scratch.write("reviews.tsv", table);
    save_model("classifier.plan", 12, 2);
    save_model("bigram.plan", 12, 12);
  }

  /// With two outputs the model classifies a row. With more it predicts each next token.
  void save_model(const std::string& name, std::int64_t tokens, std::int64_t outputs,
                  const Dim& length = free_length("sequence"), bool uses_mask = true) const {
    manual_seed(1);
    Scorer model(tokens, outputs);
    const auto forward = [&](const std::vector<Tensor>& inputs) {
      Tensor states = model(inputs[0]);
      if (uses_mask) states = states * unsqueeze(inputs[1], 2);
      return std::vector{model.head(outputs == 2 ? sum(states, 1) : states)};
    };
    trace(forward, {{"input_ids", {batch, length}, DType::int64},
                    {"attention_mask", {batch, length}, DType::int64}})
        .save(path(name));
  }

  Outcome train_text(const Edits& edits, const std::string& out = "run",
                     const std::vector<std::string>& flags = {}) const {
    return train({{small_job, edited(text_job, edits)}}, out, flags);
  }

  std::map<std::string, double> last_round(const Edits& edits,
                                           const std::string& out = "run") const {
    const Outcome outcome = train_text(edits, out);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return metrics(out).back();
  }

  void refused(const Edits& edits, std::initializer_list<std::string_view> parts) const {
    const Outcome outcome = train_text(edits, "refused");
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, parts));
  }

  std::string predicted(const std::string& name, const std::string& text,
                        const std::string& model = "run") const {
    const Outcome outcome =
        run_weft({"predict", path(model), scratch.write(name, text), "--out", path("out.csv")});
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return scratch.read("out.csv");
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(text, TextJobs)

BOOST_AUTO_TEST_CASE(a_classifier_trains_and_its_plan_alone_predicts_on_raw_text) {
  const auto last = last_round({});
  BOOST_TEST(last.at("test_accuracy") == 1);
  BOOST_TEST(last.at("holdout_accuracy") == 1);
  BOOST_TEST(Tokenizer::load(path("run/tokenizer.json")).fingerprint() ==
             Tokenizer::load(path("words.json")).fingerprint());
  BOOST_TEST(train_text({{"rounds = 3", "rounds = 4"}}, "run", {"--resume"}).status == 0);
  BOOST_TEST(metrics().size() == 4);

  scratch.write("alone/model.plan", scratch.read("run/model.plan"));
  std::filesystem::remove(path("words.json"));
  const std::string of_lines =
      predicted("new.txt", "GOOD film\r\n\r\nvery, bad film\r\n", "alone/model.plan");
  BOOST_TEST(mentions(of_lines, {"\n1,1,", "\n3,0,"}));
  BOOST_TEST(predicted("new.csv", "id,sentence\n7,GOOD film\n,\n8,\"very, bad film\"\n") ==
             of_lines);
}

BOOST_AUTO_TEST_CASE(padding_counts_in_neither_the_loss_nor_the_accuracy) {
  const auto last = last_round(next_token);
  const Plan model = Plan::load(path("run/model.plan"));
  const Tokenizer tokenizer = Tokenizer::load(path("words.json"));
  double loss = 0;
  double correct = 0;
  double count = 0;
  std::istringstream lines(scratch.read("reviews.tsv").substr(std::strlen("sentence\tlabel\n")));
  for (std::string line; std::getline(lines, line);) {
    const Tensor ids = tensor(tokenizer.encode(line.substr(0, line.find('\t'))));
    const std::int64_t length = std::int64_t{ids.numel()} - 1;
    const Tensor inputs = unsqueeze(slice(ids, 0, 0, length), 0);
    const Tensor logits = squeeze(model.run({inputs, ones_like(inputs)})[0], 0);
    const Tensor next = slice(ids, 0, 1, length + 1);
    loss += cross_entropy(logits, next).item() * static_cast<double>(length);
    correct += sum(eq(argmax(logits, 1), next)).item();
    count += static_cast<double>(length);
  }
  BOOST_TEST(last.at("test_loss") == loss / count, boost::test_tools::tolerance(1e-5));
  BOOST_TEST(last.at("test_accuracy") == correct / count, boost::test_tools::tolerance(1e-9));

  // A model of a fixed length gets more padding, and must learn the same.
  save_model("bigram.plan", 12, 12, 20);
  BOOST_TEST(last_round(next_token, "fixed").at("test_loss") == last.at("test_loss"),
             boost::test_tools::tolerance(1e-4));
}

BOOST_AUTO_TEST_CASE(a_plain_text_trains_a_model_whose_tokenizer_has_no_pad_token) {
  std::string text;
  for (int i = 0; i < 120; ++i) text += fmt::format("aa bc{}\n", i);  // Digits have no token.
  scratch.write("play.txt", text);
  save_model("bigram.plan", 8, 8);
  const auto last =
      last_round({{"text = \"sentence\"\nlabel = \"label\"\n", ""},
                  {"words.json", "bytes.json"},
                  {"classifier.plan", "bigram.plan"},
                  {"[evaluate]\ntable = \"reviews.tsv\"", "[evaluate]\ntext = \"play.txt\""},
                  {"table = \"reviews.tsv\"", "text = \"play.txt\""}});
  BOOST_TEST(last.at("test_accuracy") == 1);
  BOOST_TEST(last.at("holdout_accuracy") == 1);
  BOOST_TEST(mentions(predicted("prompts.txt", "aa\naa b\n"),
                      {"row,prediction,probability,tokens,loss\n1,\" b\",", ",1,\n2,\"c\","}));
}

BOOST_AUTO_TEST_CASE(under_differential_privacy_every_row_has_one_length) {
  Edits edits{{"holdout = 0.3\n", "[privacy]\nclip = 1\nnoise = 0.5\n"}};
  BOOST_TEST(last_round(edits).at("epsilon") > 0);
  const auto info = info_of(Plan::load(path("run/model.plan"))).value();
  BOOST_TEST(info.preparation.value().recipe().text.pad_to == 16);

  // Predicting tokens has no classes to learn from a public file.
  edits.insert(edits.end(), next_token.begin(), next_token.end());
  edits.emplace_back("[evaluate]\ntable = \"reviews.tsv\"\n", "");
  BOOST_TEST(last_round(edits, "next").at("epsilon") > 0);
}

BOOST_AUTO_TEST_CASE(an_owner_approves_the_tokenizer_and_sees_it_in_a_line) {
  const std::string config = scratch.write(
      "site.toml", "state_dir = \"state\"\n[datasets.reviews]\ntable = \"reviews.tsv\"\n");
  Process node(
      weft_command({"node", "--name", "north", "--listen", "127.0.0.1:0", "--config", config}));
  const Edits real{
      {text_simulate, fmt::format("sites = [\"{}\"]\n", node.wait_for_line("listening on "))}};
  const auto waiting = [&] {
    nlohmann::json list;
    BOOST_TEST_REQUIRE(eventually([&] {
      list = nlohmann::json::parse(run_weft({"review", "--config", config, "--json"}).out);
      return !list.empty();
    }));
    return list[0]["id"].get<std::string>();
  };

  Process first(train_command({{small_job, edited(text_job, real)}}));
  const std::string id = waiting();
  const std::string fingerprint = Tokenizer::load(path("words.json")).fingerprint();
  BOOST_TEST(mentions(run_weft({"review", "--config", config}).out,
                      {"\"sentence\"", "WordPiece", fingerprint.substr(0, 12)}));
  BOOST_TEST(run_weft({"review", "--config", config, "--details"}).out.find("[UNK]") ==
             std::string::npos);
  BOOST_TEST(run_weft({"approve", id, "--config", config}).status == 0);
  BOOST_TEST(first.wait().status == 0);

  scratch.write("words.json", edited(word_piece_json, {{"\"good\"", "\"fine\""}}));
  const Process second(train_command({{small_job, edited(text_job, real)}}, "second"));
  BOOST_TEST(waiting() != id);
}

BOOST_AUTO_TEST_CASE(mistakes_are_named) {
  refused({{"tokenizer = \"words.json\"\n", ""}}, {"lacks the key \"tokenizer\""});
  refused({{"\"sentence\"", "\"review\""}}, {"no column \"review\""});
  refused({{"max_length = 16", "max_length = 2"}}, {"max_length must be from 3"});
  refused({{"max_length = 16", "pad_token = \"<pad>\""}}, {"pad_token \"<pad>\""});
  refused({next_token[0]}, {"[batch, sequence, 12]", "data.label"});
  refused({next_token[1]}, {"needs the model to give [batch, 2]"});
  save_model("classifier.plan", 10, 2);
  refused({}, {"token id 11", "data.tokenizer"});
  save_model("classifier.plan", 12, 2, 8);
  refused({}, {"data.max_length", "over the 8 tokens"});

  save_model("classifier.plan", 12, 2, free_length("sequence"), false);
  BOOST_TEST(mentions(train_text({}).err, {"padding changes the model's output"}));
  refused({{"classifier.plan", "run/model.plan"}, {"words.json", "bytes.json"}},
          {"another tokenizer"});
  refused({next_token[0],
           {"file = \"classifier.plan\"", R"(layers = [{ type = "embedding", count = 12, out = 4 },
  { type = "transformer", heads = 1, feedforward = 4 }, { type = "linear", out = 12 }])"}},
          {"needs a causal model"});
}

// One step on all rows at once is the mean of the sites' steps on all of theirs.
BOOST_AUTO_TEST_CASE(the_pooled_baseline_pads_the_rows_of_sites_to_one_length) {
  std::string table = "sentence\tlabel\n";
  for (int i = 0; i < 20; ++i) table += fmt::format("{} w{}\t{}\n", i < 9 ? "bad" : "a", i, i % 2);
  scratch.write("short.tsv", table);
  const auto federated = last_round(
      {{text_simulate,
        "[simulate.sites]\nbrief.table = \"short.tsv\"\nwordy.table = \"reviews.tsv\"\n"},
       {"adam", "sgd"},
       {"batch = 8", "batch = 100"},
       {"holdout = 0.3", "holdout = 0.3\nbaselines = true"}});
  const auto pooled = metrics("run/baselines/pooled").back();
  for (const char* name : {"samples", "train_loss", "holdout_loss", "test_loss"}) {
    BOOST_TEST(pooled.at(name) == federated.at(name), boost::test_tools::tolerance(1e-4));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
