// Tokenizers, and tokenized text as a model's rows.

#include <boost/test/unit_test.hpp>
#include <fstream>
#include <nlohmann/json.hpp>
#include <weft/preparation.hpp>

#include "runtime/data/raw_data.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tokenizers.hpp"

namespace weft::test {
namespace {

using Ids = std::vector<std::int64_t>;
using Json = nlohmann::json;
constexpr auto each = boost::test_tools::per_element();

/// The tokenizer with another value at a JSON pointer.
Tokenizer changed(const std::string& json, const std::string& pointer, const Json& value) {
  Json file = Json::parse(json);
  file[Json::json_pointer(pointer)] = value;
  return Tokenizer::from_json(file.dump());
}

Ids feature(const Dataset& rows, const std::string& name) {
  return rows.named_features().at(name).values<std::int64_t>();
}

Ids labels_of(const Dataset& rows) {
  return rows.labels().value().values<std::int64_t>();
}

struct Reviews {
  Scratch scratch;
  RawData table = RawData::load(
      DataKind::table,
      scratch.write("reviews.csv",
                    "id,text,y\n1,Good films,yes\n2,null,no\n3,\"a very, very bad film\",no\n"));
  Recipe recipe{
      .label = "y",
      .text = {
          .tokenizer = Tokenizer::from_json(word_piece_json), .column = "text", .max_length = 6}};

  RowSource rows() const { return Preparation::fit(recipe, table).source(table); }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(tokenizer)

// apps/bench/peers/record_tokenizers.py writes the file.
BOOST_AUTO_TEST_CASE(gives_the_ids_that_hugging_face_does) {
  const Json record = Json::parse(std::ifstream(WEFT_TOKENIZER_RESULTS));
  BOOST_TEST(record["tokenizers"].size() == 7);
  for (const auto& [name, own] : record["tokenizers"].items()) {
    const Tokenizer tokenizer = Tokenizer::from_json(own["file"].dump());
    for (std::size_t i = 0; i < record["texts"].size(); ++i) {
      BOOST_TEST_INFO_SCOPE(name << ", text " << i);
      BOOST_TEST(
          tokenizer.encode(record["texts"][i].get<std::string>()) == own["ids"][i].get<Ids>(),
          each);
    }
  }
}

BOOST_AUTO_TEST_CASE(truncates_decodes_and_is_saved) {
  const Tokenizer words = Tokenizer::from_json(word_piece_json);
  BOOST_TEST(words.encode("A good films", {.max_length = 4}) == Ids({2, 8, 4, 3}), each);
  BOOST_TEST(words.encode("A good films", {false, 3}) == Ids({8, 4, 6}), each);
  BOOST_TEST(fails([&] { words.encode("a", {.max_length = 1}); }, {"2 special tokens"}));
  BOOST_TEST(fails([&] { words.encode("caf\xE9"); }, {"not UTF-8"}));
  BOOST_TEST(words.decode(words.encode("A good films")) == "[CLS] a good films [SEP]");

  const Tokenizer bytes = Tokenizer::from_json(byte_pairs_json);
  BOOST_TEST(bytes.vocab_size() == 8);
  BOOST_TEST(bytes.decode(bytes.encode("aaa b\n<|endoftext|>")) == "aaa b\n<|endoftext|>");
  const Scratch scratch;
  bytes.save(scratch / "saved.json");
  scratch.write("windows.json", "\xEF\xBB\xBF" + byte_pairs_json + "\r\n");
  for (const char* name : {"saved.json", "windows.json"}) {
    BOOST_TEST(Tokenizer::load(scratch / name).fingerprint() == bytes.fingerprint());
  }
  BOOST_TEST(words.fingerprint() != bytes.fingerprint());
}

BOOST_AUTO_TEST_CASE(refuses_other_kinds_by_name) {
  const auto refused = [](const std::string& json, const char* pointer, const Json& value,
                          std::string_view cause) {
    BOOST_TEST(fails([&] { changed(json, pointer, value); }, {cause}));
  };
  refused(word_piece_json, "/model/type", "Unigram", "model is \"Unigram\"");
  refused(word_piece_json, "/normalizer/type", "Precompiled", "normalizer is \"Precompiled\"");
  refused(byte_pairs_json, "/pre_tokenizer/type", "Metaspace", "pre-tokenizer is \"Metaspace\"");
  refused(word_piece_json, "/post_processor/type", "Other", "post-processor is \"Other\"");
  refused(byte_pairs_json, "/pre_tokenizer", nullptr, "BPE without the pre-tokenizer ByteLevel");
  refused(byte_pairs_json, "/pre_tokenizer",
          {{"type", "Split"}, {"pattern", {{"Regex", "(a+)+b"}}}}, "(a+)+b");
  refused(byte_pairs_json, "/model/byte_fallback", true, "byte_fallback");
  refused(byte_pairs_json, "/model/merges/0", "a c", "needs the token \"ac\"");
  refused(byte_pairs_json, "/model/vocab/a", ~std::uint64_t{0}, "a token's id");
  refused(byte_pairs_json, "/added_tokens/0/content", std::string(257, 'x'), "over 256 bytes");
  refused(word_piece_json, "/model/max_input_chars_per_word", 1000, "from 0 to 256");
  refused(word_piece_json, "/model/unk_token", "?", "not in its vocabulary");
  BOOST_TEST(fails([] { Tokenizer::from_json(R"({"vocab_size": 5})"); }, {"no model"}));
  BOOST_TEST(fails([] { Tokenizer::from_json("[PAD]\n[UNK]"); }, {"not a valid tokenizer.json"}));
  BOOST_TEST(fails([] { Tokenizer::from_json(std::string(100'000, '[')); }, {"nests over"}));
}

// In quadratic time, each of these would take many minutes.
BOOST_AUTO_TEST_CASE(long_runs_do_not_hang, *boost::unit_test::timeout(120)) {
  constexpr std::size_t length = 200'000;
  const Tokenizer bytes = changed(byte_pairs_json, "/normalizer", {{"type", "NFC"}});
  BOOST_TEST(bytes.encode(std::string(length, 'a')) == Ids(length / 2, 5));
  BOOST_TEST(bytes.encode(std::string(length, ' ')) == Ids(length, 3));
  std::string marks;
  std::string objects = "[{}";
  for (std::size_t i = 0; i < length; ++i) {
    marks += i < length / 2 ? "\u0301" : "\u0323";
    objects += ",{}";
  }
  BOOST_TEST(bytes.encode("b" + marks + "c").back() == 2);
  BOOST_TEST(fails([&] { Tokenizer::from_json(objects + "]"); }, {"no model"}));
  BOOST_TEST(fails([&] { data::read_recipe(objects + "]"); }, {"unsound"}));
}

BOOST_FIXTURE_TEST_CASE(a_batch_is_padded_to_its_longest_row, Reviews) {
  const Dataset two = rows().take({0, 1});
  BOOST_TEST(feature(two, "input_ids") == Ids({2, 4, 6, 7, 3, 2, 11, 3, 0, 0}), each);
  BOOST_TEST(feature(two, "attention_mask") == Ids({1, 1, 1, 1, 1, 1, 1, 1, 0, 0}), each);
  BOOST_TEST(feature(two, "token_type_ids") == Ids(10, 0), each);
  BOOST_TEST(labels_of(two) == Ids({1, 0}), each);
  BOOST_TEST(feature(rows().take({2}), "input_ids") == Ids({2, 8, 9, 10, 9, 3}), each);

  recipe.text.pad_to = 6;
  recipe.text.pad_token = "[UNK]";
  BOOST_TEST((rows().shapes() == RowShapes::fixed));
  BOOST_TEST(feature(rows().take({1}), "input_ids") == Ids({2, 11, 3, 1, 1, 1}), each);
}

BOOST_FIXTURE_TEST_CASE(without_a_label_each_token_has_the_next_as_its_label, Reviews) {
  recipe.label.clear();
  constexpr std::int64_t none = ignored_label;
  BOOST_TEST(labels_of(rows().take({0, 1})) == Ids({4, 6, 7, 3, none, 11, 3, none, none, none}),
             each);

  const RawData text = RawData::load(DataKind::text, scratch.write("a.txt", "aa b\r\nc ba"));
  recipe = {.kind = DataKind::text,
            .text = {.tokenizer = Tokenizer::from_json(byte_pairs_json), .max_length = 3}};
  const Dataset all = Preparation::fit(recipe, text).apply(text);
  BOOST_TEST(feature(all, "input_ids") == Ids({5, 6, 4, 2, 6, 7}), each);
  BOOST_TEST(labels_of(all) == Ids({6, 4, 2, 6, 0, none}), each);
}

BOOST_FIXTURE_TEST_CASE(only_the_classes_are_surveyed, Reviews) {
  const std::string sent = data::to_json(table.raw().summarize(recipe, {}, data::Reader::peer, {}));
  BOOST_TEST(mentions(sent, {"yes"}));
  BOOST_TEST(sent.find("film") == std::string::npos);
  recipe.label = "#2";
  BOOST_TEST(fails([&] { rows(); }, {"the text cannot be the label"}));
}

BOOST_FIXTURE_TEST_CASE(a_preparation_keeps_its_tokenizer, Reviews) {
  Preparation::fit(recipe, table).save(scratch / "preparation.json");
  const Preparation loaded = Preparation::load(scratch / "preparation.json");
  BOOST_TEST(loaded.features(table).values<std::int64_t>() == feature(rows().all(), "input_ids"),
             each);
  const std::string shown = data::to_fingerprinted_json(loaded);
  BOOST_TEST(mentions(shown, {recipe.text.tokenizer.value().fingerprint()}));
  BOOST_TEST(shown.find("vocab") == std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(a_single_column_of_text_is_not_split_at_its_commas, Reviews) {
  const auto file = scratch.write("one.tsv", "text\ngood, bad\nbad\na film\n");
  BOOST_TEST(RawData::load(DataKind::table, file).size() == 3);
}

BOOST_FIXTURE_TEST_CASE(a_table_without_quoting_keeps_its_quotes, Reviews) {
  const auto file = scratch.write("plain.tsv", "text\ty\n\"good\" film\t1\n\"bad\t0\n");
  BOOST_TEST(
      fails([&] { RawData::load(DataKind::table, file); }, {"line 2", "set quotes to false"}));
  table = RawData::load(DataKind::table, file, {.quotes = false});
  BOOST_TEST(feature(rows().take({0}), "input_ids") == Ids({2, 1, 4, 1, 6, 3}), each);
  BOOST_TEST(labels_of(rows().all()) == Ids({1, 0}), each);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
