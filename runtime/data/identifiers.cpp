#include "runtime/data/identifiers.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <vector>

#include "runtime/data/csv.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/data/unicode.hpp"
#include "runtime/data/word_list.hpp"

namespace weft::data {
namespace {

// Word lists for is_in(): each word is surrounded by spaces.

/// Columns with these names number the rows.
constexpr std::string_view row_ids =
    " id idx index row rowid rownum rownumber rowno no nr unnamed0 level0 recordid sampleid caseid "
    "patientid subjectid participantid personid passengerid ";
/// A column whose name has one of these words identifies someone.
constexpr std::string_view identifying =
    " surname firstname lastname fullname forename username nickname initials vorname nachname "
    "prenom prénom apellido apellidos cognome mrn ssn nhs uuid guid passport iban pid uid ";
/// A column also identifies someone if its name is one of these words, alone or combined with one
/// of `owners` or `qualifiers`.
constexpr std::string_view labels =
    " name names nom nombre nome naam navn namn id ids identifier key no nr num number code ref ";
constexpr std::string_view owners =
    " patient pat pt person subject subj participant client customer cust user employee student "
    "member donor resident applicant passenger doctor physician nurse mother father record case "
    "account encounter admission hadm chart insurance security card ";
constexpr std::string_view qualifiers =
    " first last full given family middle maiden medical social unique study s of ";
/// A column named so identifies someone, unless it has few values, such as yes and no.
constexpr std::string_view personal =
    " patient person subject participant client customer user employee student member phone "
    "telephone mobile email mail address street ";
/// A column whose name has one of these words holds categories, however many values it has.
constexpr std::string_view categorical =
    " country countries nation nationality citizenship origin land state region province county "
    "district city town zip zipcode postcode postal language diagnosis diagnoses diag dx icd "
    "disease condition procedure drug medication atc snomed loinc cpt drg gene species breed "
    "occupation job industry hospital site clinic ward department specialty product brand category "
    "type class kind label group target outcome topic intent ";

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_capital(char c) {
  return c >= 'A' && c <= 'Z';
}

bool is_letter(char c) {
  return is_capital(c) || (c >= 'a' && c <= 'z') || static_cast<unsigned char>(c) >= 0x80;
}

/// Splits a column name into lower-case words: "patientID_2" gives "patient" and "id".
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char before = ' ';
  for (const char c : name) {
    if (is_letter(c)) {
      if (!is_letter(before) || (is_capital(c) && !is_capital(before))) words.emplace_back();
      words.back() += c;
    }
    before = c;
  }
  std::ranges::transform(words, words.begin(), lower_case);
  return words;
}

bool has_word(const std::vector<std::string>& words, std::string_view list) {
  return std::ranges::any_of(words, [&](const std::string& word) { return is_in(list, word); });
}

/// Whether the word is one of `owners` followed by one of `labels`, such as "patientname".
bool is_owner_and_label(std::string_view word) {
  for (std::size_t cut = 2; cut + 2 <= word.size(); ++cut) {
    if (is_in(owners, word.substr(0, cut)) && is_in(labels, word.substr(cut))) return true;
  }
  return false;
}

bool starts_with_capital(std::string_view word) {
  utf8proc_int32_t first = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(word.data()), std::ssize(word),
                   &first);
  return utf8proc_category(first) == UTF8PROC_CATEGORY_LU;
}

/// "Ada Ames", "AMES, Ada B." or "Ada van Ames".
bool is_like_full_name(std::string_view value) {
  if (std::ranges::any_of(value, is_digit)) return false;
  std::size_t capitalised = 0;
  while (!value.empty()) {
    const std::string_view word = value.substr(0, value.find_first_of(" ,_^"));
    value.remove_prefix(std::min(word.size() + 1, value.size()));
    if (word.empty() || is_in(" van von de der den da di del la le al bin ", word)) continue;
    if (!starts_with_capital(word)) return false;
    ++capitalised;
  }
  return capitalised >= 2 && capitalised <= 4;
}

bool is_like_email(std::string_view value) {
  const std::size_t at = value.find('@');
  return at > 0 && at != std::string_view::npos && value.find('.', at) != std::string_view::npos;
}

/// A UUID or a hash.
bool is_like_hex(std::string_view value) {
  return value.size() >= 16 && std::ranges::any_of(value, is_digit) &&
         value.find_first_not_of("0123456789abcdefABCDEF-{}") == std::string_view::npos;
}

/// "P0042", "MRN-00123", or the digits of a telephone.
bool is_like_serial(std::string_view value) {
  const auto digits = std::ranges::count_if(value, is_digit);
  return digits >= 6 || (digits >= 3 && is_letter(value.front()) && is_digit(value.back()) &&
                         value.find('.') == std::string_view::npos);
}

/// Whether the value has a digit and no point. That excludes a diagnosis such as "E11.9".
bool is_like_code(std::string_view value) {
  return std::ranges::any_of(value, is_digit) && value.find('.') == std::string_view::npos;
}

bool most_are(const ValueCounts& values, bool (*test)(std::string_view)) {
  const auto passing =
      std::ranges::count_if(values, [&](const auto& entry) { return test(entry.first); });
  return 10 * passing > 8 * std::ssize(values);
}

}  // namespace

bool names_row_id(std::string_view name) {
  std::string plain = lower_case(name);
  std::erase_if(plain, [](char c) { return !is_letter(c) && !is_digit(c); });
  return is_in(row_ids, plain);
}

bool is_named_as_ids(std::string_view name, const ValueCounts& values) {
  constexpr std::size_t few = 4;
  const auto is_fraction = [](const auto& entry) {
    return read_number(entry.first, '.') && entry.first.find('.') != std::string::npos;
  };
  const auto is_answer = [](const auto& entry) {
    return is_in(" 0 1 no yes n y false true ", lower_case(entry.first));
  };
  if (std::ranges::any_of(values, is_fraction) || std::ranges::all_of(values, is_answer)) {
    return false;
  }

  std::vector<std::string> words = words_of(name);
  if (has_word(words, identifying) || std::ranges::any_of(words, is_owner_and_label)) return true;
  std::erase_if(words, [](const std::string& word) { return is_in(qualifiers, word); });
  if (words.empty()) return false;
  const auto all_in = [&](std::string_view one, std::string_view other) {
    return std::ranges::all_of(words,
                               [&](const auto& w) { return is_in(one, w) || is_in(other, w); });
  };
  // Alone, "number" and "code" may be anything, and "num_doctor" is a count.
  const bool is_vague = words.size() == 1 && is_in(" no nr num number code ref key ", words[0]);
  if (is_in(labels, words.back()) && !is_vague && all_in(labels, owners)) return true;
  if (is_in(" id name nom ", words.front()) && all_in(labels, owners)) return true;
  if (is_in(labels, words.back())) words.pop_back();
  return values.size() > few && !words.empty() && all_in(personal, " e home work ");
}

bool looks_like_ids(std::string_view name, const ValueCounts& values) {
  std::int64_t cells = 0;
  std::int64_t commonest = 0;
  for (const auto& [value, count] : values) {
    if (value.size() > max_category_bytes) return true;
    cells += count;
    commonest = std::max(commonest, count);
  }
  if (are_too_many_categories(values.size(), static_cast<std::size_t>(cells))) return true;
  if (most_are(values, is_like_email) || most_are(values, is_like_hex)) return true;

  const std::vector<std::string> words = words_of(name);
  if (has_word(words, categorical)) return false;
  // In a column of people, no value covers a large share of the rows. In a column of categories,
  // one value usually does.
  const bool is_even = 5 * commonest <= cells;
  const std::size_t count = values.size();
  if (count < (is_even ? 16 : 64)) return false;
  const bool is_id = !words.empty() && words.back() == "id";
  if (is_id || most_are(values, is_like_full_name) || most_are(values, is_like_serial)) return true;
  if (!is_even) return false;
  return count > 250 ||
         (count > 64 && cells <= 20 * std::ssize(values) && most_are(values, is_like_code));
}

bool are_too_many_categories(std::size_t distinct, std::size_t cells) {
  constexpr std::size_t few = 32;
  return distinct > max_categories || (distinct > few && 2 * distinct > cells);
}

}  // namespace weft::data
