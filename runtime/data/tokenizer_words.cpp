#include "runtime/data/tokenizer_words.hpp"

#include <string>

#include "runtime/data/tokenizer_characters.hpp"

namespace weft::data::tokens {
namespace {

bool is_line_break(char32_t c) {
  return c == '\r' || c == '\n';
}

/// The length of an ending such as 's or 'll at the start of the text, or 0.
std::size_t contraction_length(std::string_view text, bool any_case) {
  if (!text.starts_with('\'')) return 0;
  std::string start(text.substr(1, 2));
  if (any_case && start == "\u017F") return 3;  // The long s is a lower case of S too.
  for (char& c : start) {
    if (any_case && c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  for (const std::string_view ending : {"s", "t", "m", "d", "re", "ve", "ll"}) {
    if (start.starts_with(ending)) return 1 + ending.size();
  }
  return 0;
}

/// Matches \s+(?!\S)|\s+, which leaves the last space before a word to that word.
std::size_t spaces_length(std::string_view text) {
  const std::size_t end = skip_while(text, 0, is_space);
  const std::size_t last = character_before(text, end).size;
  return end < text.size() && end > last ? end - last : end;
}

// These two return the length of the word at the start of a text that is not empty.

std::size_t gpt2_word_length(std::string_view text) {
  if (const std::size_t length = contraction_length(text, false)) return length;
  const std::size_t start = text.size() > 1 && text[0] == ' ' ? 1 : 0;
  const char32_t first = character_at(text, start).code;
  if (is_space(first)) return spaces_length(text);
  if (is_letter(first)) return skip_while(text, start, is_letter);
  if (is_numeral(first)) return skip_while(text, start, is_numeral);
  return skip_while(text, start,
                    [](char32_t c) { return !is_space(c) && !is_letter(c) && !is_numeral(c); });
}

std::size_t llama_word_length(const PatternSplit& pattern, std::string_view text) {
  if (const std::size_t length = contraction_length(text, true)) return length;
  const auto is_in_word = [&](char32_t c) {
    return is_letter(c) || (pattern.marks_are_letters && is_mark(c));
  };
  const Character first = character_at(text, 0);
  if (is_numeral(first.code)) {
    std::size_t digits = 0;
    return skip_while(text, 0,
                      [&](char32_t c) { return is_numeral(c) && digits++ < pattern.most_digits; });
  }
  if (!is_line_break(first.code)) {
    const std::size_t end = skip_while(text, first.size, is_in_word);
    if (end > first.size || is_in_word(first.code)) return end;
  }
  const std::size_t start = text[0] == ' ' ? 1 : 0;
  const std::size_t end = skip_while(
      text, start, [&](char32_t c) { return !is_space(c) && !is_in_word(c) && !is_numeral(c); });
  if (end > start) return skip_while(text, end, is_line_break);
  const std::size_t last_break = text.substr(0, skip_while(text, 0, is_space)).find_last_of("\r\n");
  return last_break == std::string_view::npos ? spaces_length(text) : last_break + 1;
}

/// Visits the text in consecutive pieces, whose lengths `length_of` gives.
template <class Length>
void cut_by(std::string_view text, const VisitWord& visit, const Length& length_of) {
  while (!text.empty()) {
    const std::size_t length = length_of(text);
    visit(text.substr(0, length));
    text.remove_prefix(length);
  }
}

void split_words(const PatternSplit& pattern, std::string_view text, const VisitWord& visit) {
  cut_by(text, visit, [&](std::string_view rest) {
    return pattern.is_like_llama ? llama_word_length(pattern, rest) : gpt2_word_length(rest);
  });
}

void split_words(const DigitSplit& settings, std::string_view text, const VisitWord& visit) {
  cut_by(text, visit, [&](std::string_view rest) {
    const Character first = character_at(rest, 0);
    const bool is_digit = is_numeral(first.code);
    if (is_digit && settings.individual_digits) return first.size;
    return skip_while(rest, 0, [&](char32_t c) { return is_numeral(c) == is_digit; });
  });
}

void split_words(BertSplit /*no settings*/, std::string_view text, const VisitWord& visit) {
  const auto is_plain = [](char32_t c) { return !is_space(c) && !is_bert_punctuation(c); };
  for (std::size_t at = skip_while(text, 0, is_space); at < text.size();) {
    std::size_t end = skip_while(text, at, is_plain);
    if (end == at) end += character_at(text, at).size;
    visit(text.substr(at, end - at));
    at = skip_while(text, end, is_space);
  }
}

void split_words(PrefixSpace /*no settings*/, std::string_view text, const VisitWord& visit) {
  visit(text.starts_with(' ') ? text : ' ' + std::string(text));
}

}  // namespace

std::optional<PatternSplit> pattern_split_for(std::string_view regex) {
  if (regex == R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)") {
    return PatternSplit();
  }
  for (const bool marks : {false, true}) {
    for (const std::size_t digits : {1, 3}) {
      std::string known = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?)";
      known += marks ? R"([\p{L}\p{M}]+)" : R"(\p{L}+)";
      known += digits == 1 ? R"(|\p{N})" : R"(|\p{N}{1,3})";
      known += marks ? R"(| ?[^\s\p{L}\p{M}\p{N}]+)" : R"(| ?[^\s\p{L}\p{N}]+)";
      known += R"([\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
      if (regex == known) return PatternSplit{true, digits, marks};
    }
  }
  return {};
}

void for_each_word(std::span<const PreTokenizer> steps, std::string_view text,
                   const VisitWord& visit) {
  if (text.empty()) return;
  if (steps.empty()) return visit(text);
  const VisitWord next = [&](std::string_view word) {
    for_each_word(steps.subspan(1), word, visit);
  };
  std::visit([&](const auto& step) { split_words(step, text, next); }, steps[0]);
}

}  // namespace weft::data::tokens
