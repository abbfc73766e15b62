// Runs a tokenizer's steps on a text.

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <weft/error.hpp>
#include <weft/tokenizer.hpp>

#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/tokenizer_pipeline.hpp"

namespace weft {
namespace data::tokens {
namespace {

constexpr std::size_t max_tokenizer_file_bytes = std::size_t{64} << 20;

/// Appends the id of each of the `wanted` added tokens in the text, and passes the text between
/// them to `encode_rest`.
void find_added_tokens(const Pipeline& pipeline, const Vocabulary& wanted, std::string_view text,
                       Ids& ids, const VisitWord& encode_rest) {
  std::size_t done = 0;
  for (std::size_t at = 0; wanted.size() > 0 && at < text.size();) {
    const Vocabulary::Entry* const match = wanted.longest_match({}, text.substr(at));
    if (match == nullptr) {
      ++at;
      continue;
    }
    std::size_t start = at;
    at += match->text.size();
    const AddedToken& token = pipeline.added.at(match->id);
    if (token.single_word && (is_word_character(character_before(text, start).code) ||
                              is_word_character(character_at(text, at).code))) {
      continue;
    }
    while (token.lstrip && start > done && is_space(character_before(text, start).code)) {
      start -= character_before(text, start).size;
    }
    if (start > done) encode_rest(text.substr(done, start - done));
    ids.push_back(match->id);
    done = std::max(done, at);
    if (token.rstrip) done = skip_while(text, done, is_space);
  }
  encode_rest(text.substr(done));
}

/// A job's tokenizer is read from each message and file that holds the job's preparation, so the
/// last one that was read is kept.
std::shared_ptr<const Pipeline> cached_pipeline(std::string_view json) {
  static std::mutex mutex;
  static std::shared_ptr<const Pipeline> last;
  if (const std::lock_guard lock(mutex); last && last->json == json) return last;
  if (json.size() > max_tokenizer_file_bytes) throw Error("it is over 64 MiB");
  auto pipeline = std::make_shared<const Pipeline>(read_pipeline(json));
  const std::lock_guard lock(mutex);
  return last = std::move(pipeline);
}

}  // namespace

std::string Pipeline::normalized(std::string_view text) const {
  std::string result(text);
  for (const Normalizer& normalizer : normalizers) result = normalize(normalizer, result);
  return result;
}

void Pipeline::encode(std::string_view text, Ids& ids) const {
  const VisitWord encode_word = [&](std::string_view word) {
    std::visit([&](const auto& own) { own.encode(vocabulary, word, ids); }, model);
  };
  const VisitWord encode_words = [&](std::string_view part) {
    for_each_word(pre_tokenizers, part, encode_word);
  };
  find_added_tokens(*this, added_before, text, ids, [&](std::string_view part) {
    find_added_tokens(*this, added_after, normalized(part), ids, encode_words);
  });
}

void Pipeline::finish(Ids& ids, std::optional<std::int64_t> length,
                      bool adds_special_tokens) const {
  const std::int64_t special = adds_special_tokens ? std::ssize(first) + std::ssize(last) : 0;
  if (length && *length < special) {
    throw Error(fmt::format("max_length is {}, and the tokenizer adds {} special tokens", *length,
                            special));
  }
  if (const std::int64_t excess = length ? std::ssize(ids) + special - *length : 0; excess > 0) {
    const auto start = truncates_left ? ids.begin() : ids.end() - excess;
    ids.erase(start, start + excess);
  }
  if (!adds_special_tokens) return;
  ids.insert(ids.begin(), first.begin(), first.end());
  ids.insert(ids.end(), last.begin(), last.end());
}

std::string_view Pipeline::kind() const {
  return std::holds_alternative<WordPiece>(model) ? "WordPiece" : "byte-level BPE";
}

}  // namespace data::tokens

Tokenizer Tokenizer::load(const std::filesystem::path& file) {
  data::Input input(file);
  std::string json;
  input.read_text_blocks("UTF-8", [&](std::string_view block) {
    return json.append(block).size() <= data::tokens::max_tokenizer_file_bytes;
  });
  try {
    return Tokenizer(data::tokens::cached_pipeline(json));
  } catch (const Error& error) {
    input.fail(error.what());
  }
}

Tokenizer Tokenizer::from_json(std::string_view json) {
  try {
    return Tokenizer(data::tokens::cached_pipeline(json));
  } catch (const Error& error) {
    throw Error(detail::printable(fmt::format("cannot use the tokenizer: {}", error.what())));
  }
}

std::vector<std::int64_t> Tokenizer::encode(std::string_view text,
                                            const EncodeOptions& options) const {
  if (!data::tokens::is_utf8(text)) throw Error("the text to tokenize is not UTF-8");
  std::vector<std::int64_t> ids;
  pipeline_->encode(text, ids);
  pipeline_->finish(ids, options.max_length ? options.max_length : pipeline_->max_length,
                    options.add_special_tokens);
  return ids;
}

std::string Tokenizer::decode(std::span<const std::int64_t> ids) const {
  const auto* const pieces = std::get_if<data::tokens::WordPiece>(&pipeline_->model);
  std::string text;
  for (const std::int64_t id : ids) {
    if (id < 0 || id >= vocab_size()) continue;
    const auto added = pipeline_->added.find(static_cast<data::tokens::TokenId>(id));
    const bool is_added = added != pipeline_->added.end();
    const std::string* const token =
        is_added ? &added->second.content : pipeline_->vocabulary.text_of(id);
    if (token == nullptr) continue;
    if (pieces == nullptr) {
      text += is_added ? *token : data::tokens::BytePairs::bytes_of(*token);
    } else if (text.empty()) {
      text = *token;
    } else if (!pieces->continuation.empty() && token->starts_with(pieces->continuation)) {
      text.append(*token, pieces->continuation.size());
    } else {
      text += ' ' + *token;
    }
  }
  return data::tokens::as_valid_utf8(text);
}

std::optional<std::int64_t> Tokenizer::token_to_id(std::string_view token) const {
  for (const auto& [id, added] : pipeline_->added) {
    if (added.content == token) return id;
  }
  return pipeline_->vocabulary.find(token);
}

std::int64_t Tokenizer::vocab_size() const {
  std::int64_t greatest =
      std::max(pipeline_->vocabulary.greatest_id(), pipeline_->pad_id.value_or(0));
  if (!pipeline_->added.empty())
    greatest = std::max<std::int64_t>(greatest, pipeline_->added.rbegin()->first);
  for (const data::tokens::Ids* special : {&pipeline_->first, &pipeline_->last}) {
    for (const std::int64_t id : *special) greatest = std::max(greatest, id);
  }
  return greatest + 1;
}

const std::string& Tokenizer::json() const {
  return pipeline_->json;
}

const std::string& Tokenizer::fingerprint() const {
  return pipeline_->fingerprint;
}

void Tokenizer::save(const std::filesystem::path& file) const {
  detail::replace_file(file, {std::as_bytes(std::span(json()))});
}

}  // namespace weft
