// Reads a Hugging Face tokenizer.json, which may come from a peer. docs/text.md gives the limits.

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <weft/error.hpp>

#include "runtime/base/digest.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/json_depth.hpp"
#include "runtime/data/tokenizer_pipeline.hpp"

namespace weft::data::tokens {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_json_bytes = std::size_t{12} << 20;  // Without spacing.
constexpr int max_json_depth = 12;
constexpr std::int64_t max_id = (1 << 22) - 1;
constexpr std::size_t max_added_tokens = 65'536;
constexpr std::size_t max_added_bytes = 256;
constexpr std::size_t max_continuation_bytes = 16;
constexpr std::int64_t max_word_characters = 256;
constexpr std::size_t max_steps = 8;
constexpr std::size_t max_special_tokens = 16;

/// The value of a key, or null if the object lacks it.
const Json& member(const Json& object, const char* key) {
  static const Json none;
  return object.contains(key) ? object[key] : none;
}

const Json& list_member(const Json& object, const char* key) {
  if (!member(object, key).is_array()) throw Error(fmt::format("{} must be a list", key));
  return object[key];
}

template <class T>
T member_or(const Json& object, const char* key, const T& otherwise) {
  return member(object, key).is_null() ? otherwise : object[key].get<T>();
}

std::int64_t whole_number(const Json& value, std::string_view name, std::int64_t most) {
  if (value.is_number_unsigned() && std::cmp_less_equal(value.get<std::uint64_t>(), most)) {
    return value.get<std::int64_t>();
  }
  throw Error(fmt::format("{} must be an integer from 0 to {}", name, most));
}

TokenId token_id(const Json& value) {
  return static_cast<TokenId>(whole_number(value, "a token's id", max_id));
}

std::string type_of(const Json& part) {
  return member_or<std::string>(part, "type", "");
}

[[noreturn]] void refuse_type(std::string_view role, const std::string& type,
                              std::string_view supported) {
  throw Error(fmt::format("its {} is {}, and Weft has only {}", role, quote(type), supported));
}

/// The steps of a part that may be null, one step, or a Sequence of them under the key `list`.
std::vector<const Json*> steps_of(const Json& part, const char* list) {
  std::vector<const Json*> steps;
  for (std::vector<const Json*> open{&part}; !open.empty();) {
    const Json& step = *open.back();
    open.pop_back();
    if (type_of(step) == "Sequence") {
      const Json& inner = list_member(step, list);
      for (auto own = inner.rbegin(); own != inner.rend(); ++own) open.push_back(&*own);
    } else if (!step.is_null()) {
      steps.push_back(&step);
    }
  }
  if (steps.size() > max_steps) throw Error(fmt::format("it has over {} {}", max_steps, list));
  return steps;
}

Normalizer read_normalizer(const Json& step) {
  const std::string type = type_of(step);
  if (type == "NFC") return NfcNormalizer();
  if (type != "BertNormalizer") refuse_type("normalizer", type, "BertNormalizer and NFC");
  const bool lowercase = step.at("lowercase");
  return BertNormalizer{step.at("clean_text"), step.at("handle_chinese_chars"),
                        member_or(step, "strip_accents", lowercase), lowercase};
}

PatternSplit read_split(const Json& step) {
  const Json& pattern = step.at("pattern");
  const auto split = pattern_split_for(member_or<std::string>(pattern, "Regex", ""));
  if (!split) {
    throw Error(
        fmt::format("its pre-tokenizer \"Split\" has the pattern {}, and Weft has only those of "
                    "GPT-2, Llama 3 and Qwen",
                    quote(pattern.dump())));
  }
  // The known patterns match all of any text, so these two settings do the same.
  const std::string behavior = step.at("behavior");
  if (behavior != (member_or(step, "invert", false) ? "Removed" : "Isolated")) {
    refuse_type("Split's behavior", behavior, "Isolated, and Removed with invert");
  }
  return *split;
}

/// Returns whether the last step is ByteLevel.
bool read_pre_tokenizers(const Json& part, std::vector<PreTokenizer>& steps) {
  bool is_byte_level = false;
  for (const Json* step : steps_of(part, "pretokenizers")) {
    const std::string type = type_of(*step);
    if (is_byte_level) {
      throw Error(fmt::format("its pre-tokenizer {} follows ByteLevel, which must be the last",
                              quote(type)));
    }
    if (type == "BertPreTokenizer") {
      steps.emplace_back(BertSplit());
    } else if (type == "Digits") {
      steps.emplace_back(DigitSplit{step->at("individual_digits")});
    } else if (type == "Split") {
      steps.emplace_back(read_split(*step));
    } else if (type == "ByteLevel") {
      is_byte_level = true;
      if (step->at("add_prefix_space").get<bool>()) steps.emplace_back(PrefixSpace());
      if (member_or(*step, "use_regex", true)) steps.emplace_back(PatternSplit());
    } else {
      refuse_type("pre-tokenizer", type, "BertPreTokenizer, ByteLevel, Digits and Split");
    }
  }
  return is_byte_level;
}

/// Older files do not name their model's type.
std::string model_type(const Json& model) {
  if (model.contains("type")) return type_of(model);
  if (model.contains("merges")) return "BPE";
  if (model.contains("max_input_chars_per_word")) return "WordPiece";
  return member(model, "vocab").is_array() ? "Unigram" : "WordLevel";
}

Vocabulary read_vocabulary(const Json& vocab) {
  if (!vocab.is_object() || vocab.empty()) throw Error("vocab must map tokens to their ids");
  std::vector<Vocabulary::Entry> entries;
  entries.reserve(vocab.size());
  for (const auto& [text, id] : vocab.get_ref<const Json::object_t&>()) {
    entries.push_back({text, token_id(id)});
  }
  return Vocabulary(std::move(entries));
}

TokenId unknown_id(const Json& model, const Vocabulary& vocabulary) {
  const std::string token = model.at("unk_token");
  if (const auto id = vocabulary.find(token)) return *id;
  throw Error(fmt::format("its unk_token {} is not in its vocabulary", quote(token)));
}

WordPiece read_word_piece(const Json& model, const Vocabulary& vocabulary) {
  WordPiece pieces{unknown_id(model, vocabulary), model.at("continuing_subword_prefix"),
                   whole_number(model.at("max_input_chars_per_word"), "max_input_chars_per_word",
                                max_word_characters)};
  if (pieces.continuation.size() <= max_continuation_bytes) return pieces;
  throw Error(fmt::format("continuing_subword_prefix is over {} bytes", max_continuation_bytes));
}

BytePairs read_byte_pairs(const Json& model, const Vocabulary& vocabulary) {
  const auto refuse_if = [](bool is_set, std::string_view key) {
    if (is_set) throw Error(fmt::format("its BPE model has {}, which Weft lacks", key));
  };
  refuse_if(member_or(model, "dropout", 0.0) != 0, "dropout");
  refuse_if(member_or(model, "byte_fallback", false), "byte_fallback");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    refuse_if(!member_or<std::string>(model, key, "").empty(), key);
  }
  const auto text_of = [](const Json& value) -> std::string_view {
    return value.get_ref<const std::string&>();
  };
  std::vector<BytePairs::Pair> merges;
  for (const Json& merge : list_member(model, "merges")) {
    if (merge.is_array() && merge.size() == 2) {
      merges.emplace_back(text_of(merge[0]), text_of(merge[1]));
      continue;
    }
    const std::string_view line = text_of(merge);
    if (line.starts_with("#version")) continue;
    if (std::ranges::count(line, ' ') != 1) {
      throw Error(fmt::format("the merge {} is not two tokens", quote(line)));
    }
    merges.emplace_back(line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1));
  }
  BytePairs::Settings settings{.fuse_unknown = member_or(model, "fuse_unk", false),
                               .ignore_merges = member_or(model, "ignore_merges", false)};
  // Some files name a token that they lack, and never need since they have every byte.
  settings.unknown = vocabulary.find(member_or<std::string>(model, "unk_token", ""));
  return {vocabulary, merges, settings};
}

/// Like Hugging Face, numbers the new tokens in their order, whatever ids the file gives them.
void read_added_tokens(const Json& list, Pipeline& pipeline) {
  if (list.size() > max_added_tokens) {
    throw Error(fmt::format("it has over {} added tokens", max_added_tokens));
  }
  const auto checked = [](std::string text) {
    if (text.size() <= max_added_bytes) return text;
    throw Error(fmt::format("the added token {} is over {} bytes", quote(text), max_added_bytes));
  };
  std::map<std::string, TokenId> new_ids;
  for (const Json& entry : list) {
    AddedToken token{checked(entry.at("content")), entry.at("single_word"), entry.at("lstrip"),
                     entry.at("rstrip"), entry.at("normalized")};
    if (token.content.empty()) continue;
    std::optional<TokenId> id = pipeline.vocabulary.find(token.content);
    const auto next = static_cast<TokenId>(pipeline.vocabulary.size() + new_ids.size());
    if (!id) id = new_ids.try_emplace(token.content, next).first->second;
    pipeline.added[*id] = std::move(token);
  }
  std::vector<Vocabulary::Entry> before;
  std::vector<Vocabulary::Entry> after;
  for (const auto& [id, token] : pipeline.added) {
    if (token.normalized) {
      after.push_back({checked(pipeline.normalized(token.content)), id});
    } else {
      before.push_back({token.content, id});
    }
  }
  pipeline.added_before = Vocabulary(std::move(before));
  pipeline.added_after = Vocabulary(std::move(after));
}

void check_special_tokens(const Ids& first, const Ids& last) {
  if (first.size() + last.size() <= max_special_tokens) return;
  throw Error(fmt::format("its post-processor adds over {} tokens", max_special_tokens));
}

/// The ids that a template puts before and after one text.
std::pair<Ids, Ids> read_template(const Json& step) {
  Ids first;
  Ids last;
  int texts = 0;
  for (const Json& item : list_member(step, "single")) {
    const bool is_text = item.contains("Sequence");
    const Json& piece = item.at(is_text ? "Sequence" : "SpecialToken");
    if (piece.at("type_id") != 0) throw Error("its template gives one text a type_id other than 0");
    if (is_text) {
      ++texts;
      continue;
    }
    const std::string name = piece.at("id");
    for (const Json& id : list_member(step.at("special_tokens").at(name), "ids")) {
      (texts == 0 ? first : last).push_back(token_id(id));
    }
    check_special_tokens(first, last);
  }
  if (texts != 1) throw Error("its template for a single text must hold the text once");
  return {first, last};
}

void read_post_processors(const Json& part, Pipeline& pipeline) {
  bool has_one = false;
  for (const Json* step : steps_of(part, "processors")) {
    const std::string type = type_of(*step);
    if (type == "ByteLevel") continue;  // It changes only the tokens' offsets.
    if (type == "TemplateProcessing") {
      std::tie(pipeline.first, pipeline.last) = read_template(*step);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      pipeline.first = {token_id(step->at("cls").at(1))};
      pipeline.last = {token_id(step->at("sep").at(1))};
    } else {
      refuse_type("post-processor", type,
                  "TemplateProcessing, BertProcessing, RobertaProcessing and ByteLevel");
    }
    if (std::exchange(has_one, true)) throw Error("it has two post-processors that add tokens");
  }
}

Pipeline pipeline_in(const Json& file) {
  const Json& model = member(file, "model");
  if (!model.is_object()) {
    throw Error("it has no model, so it is not the tokenizer.json that Hugging Face saves");
  }
  const std::string type = model_type(model);
  if (type != "BPE" && type != "WordPiece")
    refuse_type("model", type, "WordPiece and byte-level BPE");

  Pipeline pipeline{.json = file.dump()};
  if (pipeline.json.size() > max_json_bytes) throw Error("without its spacing, it is over 12 MiB");
  pipeline.fingerprint = detail::sha256_hex(std::as_bytes(std::span(pipeline.json)));
  for (const Json* step : steps_of(member(file, "normalizer"), "normalizers")) {
    pipeline.normalizers.push_back(read_normalizer(*step));
  }
  const bool is_byte_level =
      read_pre_tokenizers(member(file, "pre_tokenizer"), pipeline.pre_tokenizers);
  if (is_byte_level != (type == "BPE")) {
    throw Error(fmt::format(
        "its model is {} {} the pre-tokenizer ByteLevel, and Weft has only WordPiece and "
        "byte-level BPE",
        type, is_byte_level ? "with" : "without"));
  }
  pipeline.vocabulary = read_vocabulary(member(model, "vocab"));
  if (is_byte_level) {
    pipeline.model = read_byte_pairs(model, pipeline.vocabulary);
  } else {
    pipeline.model = read_word_piece(model, pipeline.vocabulary);
  }
  read_added_tokens(member(file, "added_tokens"), pipeline);
  read_post_processors(member(file, "post_processor"), pipeline);
  if (const Json& truncation = member(file, "truncation"); !truncation.is_null()) {
    pipeline.max_length = whole_number(truncation.at("max_length"), "max_length", 1 << 30);
    pipeline.truncates_left = member(truncation, "direction") == "Left";
  }
  if (const Json& padding = member(file, "padding"); !padding.is_null()) {
    pipeline.pad_id = token_id(padding.at("pad_id"));
  }
  return pipeline;
}

}  // namespace

Pipeline read_pipeline(std::string_view json) {
  if (nests_deeper(json, max_json_depth)) {
    throw Error(fmt::format("it nests over {} deep", max_json_depth));
  }
  try {
    return pipeline_in(Json::parse(json));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();  // After "[json.exception.KIND.N] ".
    throw Error(fmt::format("it is not a valid tokenizer.json: {}",
                            as_valid_utf8(cause.substr(cause.find(' ') + 1, 200))));
  }
}

}  // namespace weft::data::tokens
