#pragma once

// What a Tokenizer holds: the steps of a tokenizer.json, in the order in which they apply.

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/data/tokenizer_characters.hpp"
#include "runtime/data/tokenizer_models.hpp"
#include "runtime/data/tokenizer_words.hpp"

namespace weft::data::tokens {

/// A token that is found in the text before the text is split into words.
struct AddedToken {
  std::string content;
  bool single_word = false;  ///< It is not found inside a word.
  bool lstrip = false;       ///< It takes the white space before it,
  bool rstrip = false;       ///< and after it.
  bool normalized = false;   ///< It is looked for after the normalizers, and not before them.
};

struct Pipeline {
  std::string json;
  std::string fingerprint;

  std::map<TokenId, AddedToken> added;
  /// The added tokens by the text that is looked for, before and after the normalizers.
  Vocabulary added_before;
  Vocabulary added_after;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  Vocabulary vocabulary;
  std::variant<WordPiece, BytePairs> model;
  /// The special tokens that the post-processor puts round a text.
  Ids first;
  Ids last;

  std::optional<std::int64_t> max_length;
  bool truncates_left = false;
  std::optional<TokenId> pad_id;  ///< Set only if the file has `padding`.

  std::string normalized(std::string_view text) const;
  /// Appends the ids of a valid UTF-8 text, with no truncation and no special tokens round it.
  void encode(std::string_view text, Ids& ids) const;
  /// Cuts `ids` to leave room for the special tokens within `length`, and adds those.
  void finish(Ids& ids, std::optional<std::int64_t> length, bool adds_special_tokens) const;
  /// "WordPiece" or "byte-level BPE".
  std::string_view kind() const;
};

/// Reads the text of a tokenizer.json. Throws if it is malformed, unsupported or over a limit.
Pipeline read_pipeline(std::string_view json);

}  // namespace weft::data::tokens
