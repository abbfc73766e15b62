#pragma once

// The models of tokenizers, which turn one word into ids. Their tables are sorted lists and not
// hash tables, so that no choice of tokens can make a look-up slow.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::data::tokens {

using TokenId = std::int32_t;
using Ids = std::vector<std::int64_t>;

class Vocabulary {
 public:
  struct Entry {
    std::string text;
    TokenId id = 0;
  };

  Vocabulary() = default;
  /// Of several entries with one text, the first counts.
  explicit Vocabulary(std::vector<Entry> entries);

  std::size_t size() const { return entries_.size(); }
  /// -1 if there is no entry.
  TokenId greatest_id() const { return by_id_.empty() ? -1 : by_id_.back().first; }
  std::optional<TokenId> find(std::string_view text) const;
  /// Null if no entry has the id.
  const std::string* text_of(std::int64_t id) const;
  /// The longest entry that is `prefix` and then one or more of the first bytes of `text`, or null.
  const Entry* longest_match(std::string_view prefix, std::string_view text) const;

 private:
  std::vector<Entry> entries_;  ///< Sorted by text.
  /// Each entry's id and index, sorted.
  std::vector<std::pair<TokenId, std::size_t>> by_id_;
};

/// Cuts a word into the longest tokens that the vocabulary has, from left to right.
struct WordPiece {
  TokenId unknown = 0;
  std::string continuation;  ///< What a token starts with unless it starts its word, such as "##".
  std::int64_t max_word_characters = 0;

  void encode(const Vocabulary& vocabulary, std::string_view word, Ids& ids) const;
};

/// Starts from a word's bytes, and merges neighbours in the order of the merges' ranks.
class BytePairs {
 public:
  struct Settings {
    /// For a byte that has no token. If unset, such a byte is dropped.
    std::optional<TokenId> unknown;
    bool fuse_unknown = false;
    /// Whether a word that is a token skips the merges.
    bool ignore_merges = false;
  };
  using Pair = std::pair<std::string_view, std::string_view>;

  /// Throws unless the vocabulary has both parts of each merge, and its result.
  BytePairs(const Vocabulary& vocabulary, const std::vector<Pair>& merges, Settings settings);

  /// Takes O(n log n) time for a word of n bytes.
  void encode(const Vocabulary& vocabulary, std::string_view word, Ids& ids) const;
  /// The bytes that a token stands for. The vocabulary spells each byte as a printable character.
  static std::string bytes_of(std::string_view token);

 private:
  struct Merge {
    std::pair<TokenId, TokenId> parts;
    std::int32_t rank = 0;
    TokenId result = 0;
  };

  const Merge* find_merge(TokenId left, TokenId right) const;
  std::vector<TokenId> byte_tokens(std::string_view word) const;

  Settings settings_;
  std::array<std::optional<TokenId>, 256> bytes_;
  std::vector<Merge> merges_;  ///< Sorted by their parts.
};

}  // namespace weft::data::tokens
