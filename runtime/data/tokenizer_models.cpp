#include "runtime/data/tokenizer_models.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>
#include <ranges>
#include <weft/error.hpp>

#include "runtime/data/input_file.hpp"
#include "runtime/data/tokenizer_characters.hpp"

namespace weft::data::tokens {
namespace {

constexpr std::size_t max_word_bytes = std::size_t{16} << 20;

/// The character that stands for each byte in a byte-level vocabulary: the byte's own if Latin-1
/// prints it, and otherwise the next from U+0100.
constexpr std::array<char32_t, 256> byte_characters = [] {
  std::array<char32_t, 256> all{};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < all.size(); ++byte) {
    const bool is_printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    all[byte] = is_printable ? byte : next++;
  }
  return all;
}();

std::string spelled(std::string_view bytes) {
  std::string token;
  for (const unsigned char byte : bytes) append_character(token, byte_characters[byte]);
  return token;
}

}  // namespace

Vocabulary::Vocabulary(std::vector<Entry> entries) : entries_(std::move(entries)) {
  if (!std::ranges::is_sorted(entries_, {}, &Entry::text)) {
    std::ranges::stable_sort(entries_, {}, &Entry::text);
  }
  entries_.erase(std::ranges::unique(entries_, {}, &Entry::text).begin(), entries_.end());
  by_id_.reserve(entries_.size());
  for (const Entry& entry : entries_) by_id_.emplace_back(entry.id, by_id_.size());
  std::ranges::sort(by_id_);
}

std::optional<TokenId> Vocabulary::find(std::string_view text) const {
  const auto found = std::ranges::lower_bound(entries_, text, std::less(), &Entry::text);
  return found != entries_.end() && found->text == text ? std::optional(found->id) : std::nullopt;
}

const std::string* Vocabulary::text_of(std::int64_t id) const {
  const auto found = std::ranges::lower_bound(by_id_, id, {}, [](auto& own) { return own.first; });
  return found != by_id_.end() && found->first == id ? &entries_[found->second].text : nullptr;
}

const Vocabulary::Entry* Vocabulary::longest_match(std::string_view prefix,
                                                   std::string_view text) const {
  const Entry* longest = nullptr;
  // The entries that start with the bytes so far. One that has no more bytes is the first.
  std::ranges::subrange rest(entries_.begin(), entries_.end());
  for (std::size_t i = 0; i < prefix.size() + text.size(); ++i) {
    const auto byte =
        static_cast<unsigned char>(i < prefix.size() ? prefix[i] : text[i - prefix.size()]);
    rest = std::ranges::equal_range(rest, int{byte}, {}, [&](const Entry& entry) {
      return i < entry.text.size() ? int{static_cast<unsigned char>(entry.text[i])} : -1;
    });
    if (rest.empty()) break;
    if (i >= prefix.size() && rest.front().text.size() == i + 1) longest = &rest.front();
  }
  return longest;
}

void WordPiece::encode(const Vocabulary& vocabulary, std::string_view word, Ids& ids) const {
  const std::size_t before = ids.size();
  std::int64_t characters = 0;
  const bool is_short = word.size() == skip_while(word, 0, [&](char32_t /*any*/) {
                          return characters++ < max_word_characters;
                        });
  for (std::string_view prefix; is_short && !word.empty(); prefix = continuation) {
    const Vocabulary::Entry* const piece = vocabulary.longest_match(prefix, word);
    if (piece == nullptr) break;
    ids.push_back(piece->id);
    word.remove_prefix(piece->text.size() - prefix.size());
  }
  if (word.empty()) return;
  ids.resize(before);
  ids.push_back(unknown);
}

BytePairs::BytePairs(const Vocabulary& vocabulary, const std::vector<Pair>& merges,
                     Settings settings)
    : settings_(settings) {
  for (std::size_t byte = 0; byte < bytes_.size(); ++byte) {
    bytes_[byte] = vocabulary.find(spelled(std::string(1, static_cast<char>(byte))));
  }
  const auto id_of = [&](std::string_view token) {
    if (const auto id = vocabulary.find(token)) return *id;
    throw Error(fmt::format("merge {} needs the token {}, which the vocabulary lacks",
                            merges_.size() + 1, quote(token)));
  };
  merges_.reserve(merges.size());
  for (const auto& [left, right] : merges) {
    merges_.push_back({{id_of(left), id_of(right)},
                       static_cast<std::int32_t>(merges_.size()),
                       id_of(std::string(left).append(right))});
  }
  // Of a pair that is listed twice, the later rank counts.
  std::ranges::sort(merges_, [](const Merge& a, const Merge& b) {
    return a.parts != b.parts ? a.parts < b.parts : a.rank > b.rank;
  });
}

const BytePairs::Merge* BytePairs::find_merge(TokenId left, TokenId right) const {
  const std::pair parts(left, right);
  const auto found = std::ranges::lower_bound(merges_, parts, {}, &Merge::parts);
  return found != merges_.end() && found->parts == parts ? &*found : nullptr;
}

std::vector<TokenId> BytePairs::byte_tokens(std::string_view word) const {
  std::vector<TokenId> tokens;
  bool follows_unknown = false;
  for (const unsigned char byte : word) {
    const std::optional<TokenId> own = bytes_[byte];
    if (own) {
      tokens.push_back(*own);
    } else if (settings_.unknown && !(settings_.fuse_unknown && follows_unknown)) {
      tokens.push_back(*settings_.unknown);
    }
    follows_unknown = !own;
  }
  return tokens;
}

void BytePairs::encode(const Vocabulary& vocabulary, std::string_view word, Ids& ids) const {
  if (word.size() > max_word_bytes) throw Error("the text has a word of over 16 MiB");
  if (const auto whole = settings_.ignore_merges ? vocabulary.find(spelled(word)) : std::nullopt) {
    return ids.push_back(*whole);
  }
  // The tokens are a linked list, in which a merge keeps the place of its left part.
  constexpr TokenId merged_away = -1;
  std::vector<TokenId> tokens = byte_tokens(word);
  const auto count = static_cast<std::int32_t>(tokens.size());
  std::vector<std::int32_t> next(tokens.size());
  std::vector<std::int32_t> previous(tokens.size());
  std::iota(next.begin(), next.end(), 1);
  std::iota(previous.begin(), previous.end(), -1);
  const auto merge_at = [&](std::int32_t place) {
    return place < 0 || next[place] == count ? nullptr
                                             : find_merge(tokens[place], tokens[next[place]]);
  };

  using Candidate = std::pair<std::int32_t, std::int32_t>;  // A merge's rank, and its place.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::int32_t place) {
    if (const Merge* merge = merge_at(place)) candidates.emplace(merge->rank, place);
  };
  for (std::int32_t place = 0; place < count; ++place) consider(place);
  while (!candidates.empty()) {
    const auto [rank, place] = candidates.top();
    candidates.pop();
    // Another merge may since have taken one of the two tokens.
    const Merge* const merge = merge_at(place);
    if (merge == nullptr || merge->rank != rank) continue;
    tokens[place] = merge->result;
    tokens[next[place]] = merged_away;
    next[place] = next[next[place]];
    if (next[place] < count) previous[next[place]] = place;
    consider(previous[place]);
    consider(place);
  }
  for (std::int32_t place = 0; place < count; place = next[place]) ids.push_back(tokens[place]);
}

std::string BytePairs::bytes_of(std::string_view token) {
  std::string bytes;
  for (std::size_t at = 0; at < token.size();) {
    const Character c = character_at(token, at);
    const auto* const found = std::ranges::find(byte_characters, c.code);
    if (found == byte_characters.end()) return std::string(token);
    bytes += static_cast<char>(found - byte_characters.begin());
    at += c.size;
  }
  return bytes;
}

}  // namespace weft::data::tokens
