#pragma once

// Pre-tokenizers: they split a text into the words that a tokenizer's model then encodes one by
// one. Each takes time in proportion to the text's length.

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

namespace weft::data::tokens {

/// Drops white space, and makes each punctuation mark a word.
struct BertSplit {};

struct DigitSplit {
  bool individual_digits = false;
};

/// Puts a space before a text that has none.
struct PrefixSpace {};

/// Splits as one of the regular expressions of GPT-2, Llama 3 and Qwen does. They are matched by
/// code, since a regular expression from a peer could take any time to run.
struct PatternSplit {
  /// If false, the pattern is GPT-2's, and the other members do not apply.
  bool is_like_llama = false;
  std::size_t most_digits = 1;
  bool marks_are_letters = false;
};

/// The PatternSplit that does what the regular expression does, if there is one.
std::optional<PatternSplit> pattern_split_for(std::string_view regex);

using PreTokenizer = std::variant<BertSplit, DigitSplit, PrefixSpace, PatternSplit>;
using VisitWord = std::function<void(std::string_view)>;

/// Applies the pre-tokenizers in order, and calls `visit` with each word. No word is empty.
void for_each_word(std::span<const PreTokenizer> steps, std::string_view text,
                   const VisitWord& visit);

}  // namespace weft::data::tokens
