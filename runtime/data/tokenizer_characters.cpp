#include "runtime/data/tokenizer_characters.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

namespace weft::data::tokens {
namespace {

struct CodeRange {
  char32_t first;
  char32_t last;
};

/// `ranges` must ascend.
bool is_within(char32_t c, std::span<const CodeRange> ranges) {
  const auto range = std::ranges::lower_bound(ranges, c, {}, &CodeRange::last);
  return range != ranges.end() && range->first <= c;
}

utf8proc_category_t category(char32_t c) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(c));
}

/// Whether the character's category is one from `first` to `last`, in utf8proc's order.
bool has_category(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t own = category(c);
  return own >= first && own <= last;
}

/// Hugging Face's BERT tokenizer has an older table of Unicode than utf8proc, and treats later
/// marks, punctuation and format characters as letters. These ranges hold those, up to Unicode 15.
/// They come from comparing the two on every character.
bool is_unknown_to_bert(char32_t c) {
  static constexpr auto ranges = std::to_array<CodeRange>(
      {{0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},     {0x9FD, 0x9FE},
       {0xA76, 0xA76},     {0xAFA, 0xAFF},     {0xB55, 0xB55},     {0xC04, 0xC3C},
       {0xC77, 0xC77},     {0xC84, 0xC84},     {0xD00, 0xD00},     {0xD3B, 0xD3C},
       {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},     {0x180F, 0x1886},
       {0x1ABF, 0x1ACE},   {0x1B7D, 0x1B7E},   {0x1DF6, 0x1DFB},   {0x2E43, 0x2E5D},
       {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},
       {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111C9, 0x111C9},
       {0x111CF, 0x111CF}, {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x11438, 0x1145E},
       {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x13455},
       {0x16E97, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E4EF},
       {0x1E944, 0x1E95F}});
  return is_within(c, ranges);
}

/// Likewise, Hugging Face's NFC and NFD leave these later characters as and where they are.
bool is_unknown_to_nfc(utf8proc_int32_t c) {
  static constexpr auto ranges = std::to_array<CodeRange>(
      {{0x7FD, 0x7FD},     {0x898, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},
       {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},
       {0x1ABF, 0x1ACE},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},   {0x10D24, 0x10D27},
       {0x10EAB, 0x10EAC}, {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85},
       {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x11839, 0x1183A},
       {0x11938, 0x11938}, {0x1193D, 0x1193E}, {0x11943, 0x11943}, {0x119E0, 0x119E0},
       {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99}, {0x11D42, 0x11D42},
       {0x11D44, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x16FF0, 0x16FF1},
       {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF},
       {0x1E4EC, 0x1E4EF}});
  return is_within(static_cast<char32_t>(c), ranges);
}

bool is_chinese(char32_t c) {
  static constexpr auto ranges = std::to_array<CodeRange>({{0x3400, 0x4DBF},
                                                           {0x4E00, 0x9FFF},
                                                           {0xF900, 0xFAFF},
                                                           {0x20000, 0x2A6DF},
                                                           {0x2A700, 0x2B81F},
                                                           {0x2B920, 0x2CEAF},
                                                           {0x2F800, 0x2FA1F}});
  return is_within(c, ranges);
}

/// Whether BERT's `clean_text` drops the character.
bool is_unprintable(char32_t c) {
  if (c == '\t' || c == '\n' || c == '\r') return false;
  return c == replacement_character ||
         (has_category(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO) && !is_unknown_to_bert(c));
}

bool is_accent(char32_t c) {
  constexpr char32_t hanunoo_pamudpod = 0x1734;  // Unicode has since moved it to another category.
  return c == hanunoo_pamudpod || (category(c) == UTF8PROC_CATEGORY_MN && !is_unknown_to_bert(c));
}

using Codes = std::vector<utf8proc_int32_t>;

/// The text in NFD. utf8proc_decompose would take quadratic time to order a long run of marks.
Codes decomposed(std::string_view text) {
  Codes codes;
  for (std::size_t at = 0; at < text.size();) {
    const auto [c, size] = character_at(text, at);
    at += size;
    std::array<utf8proc_int32_t, 8> parts{static_cast<utf8proc_int32_t>(c)};
    const utf8proc_ssize_t count =
        is_unknown_to_nfc(parts[0]) ? 1
                                    : utf8proc_decompose_char(parts[0], parts.data(), parts.size(),
                                                              UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  const auto order = [](utf8proc_int32_t c) { return utf8proc_get_property(c)->combining_class; };
  const auto is_base = [&](utf8proc_int32_t c) { return order(c) == 0 || is_unknown_to_nfc(c); };
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if_not(run, codes.end(), is_base);
    const auto end = std::find_if(run, codes.end(), is_base);
    std::ranges::stable_sort(run, end, {}, order);
    run = end;
  }
  return codes;
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

std::string normalized(NfcNormalizer /*no settings*/, std::string_view text) {
  if (is_ascii(text)) return std::string(text);
  Codes codes = decomposed(text);
  std::string result;
  for (auto start = codes.begin(); start != codes.end();) {
    auto end = std::find_if(start, codes.end(), is_unknown_to_nfc);
    if (end == start) ++end;
    const utf8proc_ssize_t count = utf8proc_normalize_utf32(
        &*start, end - start, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
    for (const utf8proc_int32_t c : std::span(start, start + count)) {
      append_character(result, static_cast<char32_t>(c));
    }
    start = end;
  }
  return result;
}

std::string without_accents(std::string text) {
  if (is_ascii(text)) return text;
  const Codes codes = decomposed(text);
  text.clear();
  for (const utf8proc_int32_t code : codes) {
    if (const auto c = static_cast<char32_t>(code); !is_accent(c)) append_character(text, c);
  }
  return text;
}

std::string in_lower_case(std::string_view text) {
  constexpr char32_t dotted_capital_i = 0x130;  // The only character that becomes two.
  std::string lower;
  for (std::size_t at = 0; at < text.size();) {
    const auto [c, size] = character_at(text, at);
    at += size;
    append_character(lower,
                     static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(c))));
    if (c == dotted_capital_i) lower += "\u0307";
  }
  return lower;
}

std::string normalized(const BertNormalizer& settings, std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    const auto [c, size] = character_at(text, at);
    at += size;
    if (settings.clean_text && is_unprintable(c)) continue;
    const bool stands_alone = settings.handle_chinese_chars && is_chinese(c);
    if (stands_alone) result += ' ';
    append_character(result, settings.clean_text && is_space(c) ? U' ' : c);
    if (stands_alone) result += ' ';
  }
  if (settings.strip_accents) result = without_accents(std::move(result));
  return settings.lowercase ? in_lower_case(result) : result;
}

bool is_invalid(Character c) {
  return c.code == replacement_character && c.size == 1;
}

}  // namespace

Character character_at(std::string_view text, std::size_t at) {
  if (at >= text.size()) return {};
  const auto* const bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data() + at);
  if (*bytes < 0x80) return {*bytes, 1};
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size =
      utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size() - at), &code);
  if (size < 0) return {replacement_character, 1};
  return {static_cast<char32_t>(code), static_cast<std::size_t>(size)};
}

Character character_before(std::string_view text, std::size_t end) {
  if (end == 0) return {};
  std::size_t start = end - 1;
  while (start > 0 && (static_cast<unsigned char>(text[start]) & 0xC0U) == 0x80U) --start;
  return character_at(text, start);
}

void append_character(std::string& text, char32_t code) {
  std::array<char, 4> bytes{};
  text.append(bytes.data(), static_cast<std::size_t>(utf8proc_encode_char(
                                static_cast<utf8proc_int32_t>(code),
                                reinterpret_cast<utf8proc_uint8_t*>(bytes.data()))));
}

std::string as_valid_utf8(std::string_view bytes) {
  std::string text;
  bool follows_invalid = false;
  for (std::size_t at = 0; at < bytes.size();) {
    const Character c = character_at(bytes, at);
    at += c.size;
    if (!follows_invalid || !is_invalid(c)) append_character(text, c.code);
    follows_invalid = is_invalid(c);
  }
  return text;
}

bool is_utf8(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    const Character c = character_at(bytes, at);
    if (is_invalid(c)) return false;
    at += c.size;
  }
  return true;
}

bool is_space(char32_t c) {
  constexpr char32_t next_line = 0x85;
  return (c >= '\t' && c <= '\r') || c == next_line ||
         has_category(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t c) {
  return has_category(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_mark(char32_t c) {
  return has_category(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool is_numeral(char32_t c) {
  return has_category(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_word_character(char32_t c) {
  // The two joiners, and the letters in circles and squares.
  static constexpr auto others = std::to_array<CodeRange>({{0x200C, 0x200D},
                                                           {0x24B6, 0x24E9},
                                                           {0x1F130, 0x1F149},
                                                           {0x1F150, 0x1F169},
                                                           {0x1F170, 0x1F189}});
  return has_category(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         category(c) == UTF8PROC_CATEGORY_PC || is_within(c, others);
}

bool is_bert_punctuation(char32_t c) {
  if (c < 0x80) return has_category(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_SO);
  // Unicode has since moved these two to other categories.
  constexpr char32_t canadian_chi_sign = 0x166D;
  constexpr char32_t sharada_sandhi_mark = 0x111C9;
  return c == canadian_chi_sign || c == sharada_sandhi_mark ||
         (has_category(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) && !is_unknown_to_bert(c));
}

std::string normalize(const Normalizer& normalizer, std::string_view text) {
  return std::visit([&](const auto& own) { return normalized(own, text); }, normalizer);
}

}  // namespace weft::data::tokens
