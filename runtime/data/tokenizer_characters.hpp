#pragma once

// Unicode as tokenizers see it: the classes of characters, and the normalizers.

#include <cstddef>
#include <string>
#include <string_view>
#include <variant>

namespace weft::data::tokens {

inline constexpr char32_t replacement_character = 0xFFFD;

struct Character {
  char32_t code = 0;
  std::size_t size = 0;  ///< In bytes.
};

/// The character that starts at byte `at`. At the text's end, its size is 0. A byte that is not
/// UTF-8 is U+FFFD, with the size 1.
Character character_at(std::string_view text, std::size_t at);
/// The character that ends before byte `end` of a valid text. At the text's start, its size is 0.
Character character_before(std::string_view text, std::size_t end);
void append_character(std::string& text, char32_t code);
/// The text with U+FFFD for each stretch of bytes that is not UTF-8.
std::string as_valid_utf8(std::string_view bytes);
bool is_utf8(std::string_view bytes);

/// Returns the end of the run of characters, from byte `at`, for which `test` holds.
template <class Test>
std::size_t skip_while(std::string_view text, std::size_t at, const Test& test) {
  for (Character c = character_at(text, at); c.size > 0 && test(c.code);
       c = character_at(text, at)) {
    at += c.size;
  }
  return at;
}

// As \s, \p{L}, \p{M}, \p{N} and \w in a regular expression.
bool is_space(char32_t c);
bool is_letter(char32_t c);
bool is_mark(char32_t c);
bool is_numeral(char32_t c);
bool is_word_character(char32_t c);

bool is_bert_punctuation(char32_t c);

struct BertNormalizer {
  bool clean_text = true;
  bool handle_chinese_chars = true;
  bool strip_accents = true;
  bool lowercase = true;
};

struct NfcNormalizer {};

using Normalizer = std::variant<BertNormalizer, NfcNormalizer>;

std::string normalize(const Normalizer& normalizer, std::string_view text);

}  // namespace weft::data::tokens
