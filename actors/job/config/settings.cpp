#include "actors/job/config/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <mutex>
#include <set>
#include <span>
#include <sstream>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/confinement.hpp"
#include "actors/job/config/document.hpp"
#include "actors/job/config/key_path.hpp"
#include "actors/job/config/nearest_name.hpp"

namespace weft::job {
namespace {

constexpr std::size_t max_file_size = 1 << 20;
// toml++ limits the nesting of lists, but not that of a key such as a.b.c, and walks it by
// recursion.
constexpr std::ptrdiff_t max_dots = 10'000;

std::string read_text(const std::filesystem::path& file) {
  std::ifstream in(file, std::ios::binary);
  std::string text(max_file_size + 1, '\0');
  in.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!in && !in.eof()) fail_with_errno("cannot read " + file.string());
  text.resize(static_cast<std::size_t>(in.gcount()));
  return text;
}

/// Describes a value for an error message.
std::string describe(const toml::node& value) {
  if (value.is_table()) return "a table";
  if (value.is_array()) return "a list";
  if (const auto* text = value.as_string()) return "the text " + quote(text->get());
  if (const auto* number = value.as_floating_point()) {
    // Print 8.0 with its ".0", so that it does not look like an integer.
    const std::string text = fmt::format("{}", number->get());
    return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
  }
  std::ostringstream out;
  out << toml::node_view(value);
  return out.str();
}

/// Formats a value as a user would write it in a job file. toml++ would write 0.1 with 17 digits,
/// and a table's `type` last.
std::string spell(const toml::node& value) {
  std::vector<std::string> parts;
  if (const auto* list = value.as_array()) {
    for (const toml::node& item : *list) parts.push_back(spell(item));
    return list->is_array_of_tables() ? fmt::format("[\n  {}\n]", fmt::join(parts, ",\n  "))
                                      : fmt::format("[{}]", fmt::join(parts, ", "));
  }
  if (const auto* table = value.as_table()) {
    for (const auto& [key, item] : *table) {
      parts.insert(key == "type" ? parts.begin() : parts.end(),
                   fmt::format("{} = {}", key.str(), spell(item)));
    }
    return fmt::format("{{ {} }}", fmt::join(parts, ", "));
  }
  if (const auto* number = value.as_floating_point()) return fmt::format("{}", number->get());
  return value.is_string() ? to_toml(value.as_string()->get()) : describe(value);
}

/// Formats a value on one line, so that it is read back as the same value of the same type.
std::string spell_exactly(const toml::node& value) {
  std::vector<std::string> parts;
  if (const auto* list = value.as_array()) {
    for (const toml::node& item : *list) parts.push_back(spell_exactly(item));
    return fmt::format("[{}]", fmt::join(parts, ", "));
  }
  if (const auto* table = value.as_table()) {
    for (const auto& [key, item] : *table) {
      parts.insert(key == "type" ? parts.begin() : parts.end(),
                   fmt::format("{} = {}", key_to_toml(key.str()), spell_exactly(item)));
    }
    return parts.empty() ? "{}" : fmt::format("{{ {} }}", fmt::join(parts, ", "));
  }
  return value.is_string() ? to_toml(value.as_string()->get()) : describe(value);
}

/// "; did you mean ...?", or all the names if none is near.
std::string advice(std::string_view word, const std::vector<std::string_view>& names) {
  if (const auto name = nearest(word, names)) return fmt::format("; did you mean \"{}\"?", *name);
  return fmt::format("; choose from {}", fmt::join(names, ", "));
}

}  // namespace

void check_toml_limits(std::string_view text, const std::string& name) {
  if (text.size() > max_file_size) throw Error(name + " is over 1 MiB, the limit for a TOML file");
  if (std::ranges::count(text, '.') > max_dots) {
    throw Error(fmt::format("{} has over {} dots, the limit for a TOML file", name, max_dots));
  }
}

Setting Setting::load(const std::filesystem::path& file) {
  return read(read_text(file), file, true);
}

Setting Setting::parse(std::string_view text, const std::string& name) {
  return read(text, name, false);
}

Setting Setting::parse_file(std::string_view text, const std::string& name) {
  return read(text, name, true);
}

Setting Setting::read(std::string_view text, const std::filesystem::path& file, bool is_file) {
  check_toml_limits(text, file.string());
  const std::filesystem::path folder =
      is_file ? file.parent_path() : std::filesystem::current_path();
  try {
    const auto document = std::make_shared<Document>(
        Document{std::string(text), file, is_file, folder, nullptr, toml::parse(text)});
    return Setting(std::make_shared<Node>(Node{document, &document->top, ""}));
  } catch (const toml::parse_error& error) {
    const toml::source_position at = error.source().begin;
    throw Error(fmt::format("{}:{}:{}: not valid TOML: {}", file.string(), at.line, at.column,
                            error.description()));
  }
}

void Setting::confine(std::shared_ptr<const Confinement> confinement) {
  node_->document->confinement = std::move(confinement);
}

const Confinement* Setting::confinement() const {
  return node_->document->confinement.get();
}

void Setting::put(const std::vector<std::string>& path, std::any object,
                  const std::vector<std::string_view>& replaced) {
  const auto edit =
      [path, object = std::move(object),
       gone = std::vector<std::string>(replaced.begin(), replaced.end())](Document& document) {
        toml::table* table = &document.top;
        for (const std::string& key : std::span(path).first(path.size() - 1)) {
          if (!(*table)[key].is_table()) table->insert_or_assign(key, toml::table());
          table = (*table)[key].as_table();
        }
        for (const std::string& key : gone) table->erase(key);
        table->insert_or_assign(path.back(), "(in memory)");
        document.objects[table->get(path.back())] = object;
      };
  edit(*node_->document);
  node_->document->edits.emplace_back(edit);
}

const std::any* Setting::any_object() const {
  const auto found = node_->document->objects.find(node_->value);
  return found != node_->document->objects.end() ? &found->second : nullptr;
}

bool Setting::boolean() const {
  const auto* value = node_->value->as_boolean();
  if (value == nullptr) expected("true or false");
  return value->get();
}

std::int64_t Setting::integer(std::int64_t least, std::int64_t most) const {
  const auto* value = node_->value->as_integer();
  if (value == nullptr) expected("an integer");
  if (value->get() < least) expected(fmt::format("at least {}", least));
  if (value->get() > most) expected(fmt::format("at most {}", most));
  return value->get();
}

double Setting::number(double least, double most) const {
  const std::optional<double> value = node_->value->value<double>();
  if (!value && is_text()) {
    // TOML needs a digit on each side of the point, so --set takes .01 for text.
    std::string digits = text();
    const std::size_t point = digits.find('.');
    if (point != std::string::npos && digits.size() > 1 && digits.size() < 30 &&
        digits.find_first_not_of("0123456789.eE+-") == std::string::npos) {
      const auto is_digit = [&](std::size_t at) {
        return at < digits.size() && digits[at] >= '0' && digits[at] <= '9';
      };
      if (!is_digit(point + 1)) digits.insert(point + 1, "0");
      if (!is_digit(point - 1)) digits.insert(point, "0");
      if (digits != text()) fail(fmt::format("must be a number: write {}, not {}", digits, text()));
    }
  }
  if (!value) expected("a number");
  if (!std::isfinite(*value)) expected("finite");
  if (*value < least) expected(fmt::format("at least {}", least));
  if (*value > most) expected(fmt::format("at most {}", most));
  return *value;
}

double Setting::positive_number() const {
  const double value = number();
  if (value <= 0) expected("above 0");
  return value;
}

std::string Setting::text() const {
  const auto* value = node_->value->as_string();
  if (value == nullptr) expected("text in quotes");
  if (value->get().empty()) fail("must not be empty");
  // The operating system would cut a path or an address short at a null character.
  if (value->get().find('\0') != std::string::npos) fail("must not hold a null character");
  return value->get();
}

std::filesystem::path Setting::path() const {
  const Confinement* rules = confinement();
  return rules != nullptr ? rules->find_file(*this) : unconfined_path();
}

std::filesystem::path Setting::unconfined_path() const {
  return (node_->origin != nullptr ? node_->origin->folder : node_->document->folder) / text();
}

std::size_t Setting::choice(const std::vector<std::string_view>& names) const {
  const std::string word = text();
  const auto found = std::ranges::find(names, word);
  if (found == names.end()) fail(fmt::format("cannot be {}{}", quote(word), advice(word, names)));
  return static_cast<std::size_t>(found - names.begin());
}

bool Setting::is_text() const {
  return node_->value->is_string();
}

bool Setting::is_table() const {
  return node_->value->is_table();
}

bool Setting::is_list() const {
  return node_->value->is_array();
}

bool Setting::is_inline_table() const {
  return is_table() && node_->value->as_table()->is_inline();
}

std::vector<Setting> Setting::list() const {
  const toml::array* array = node_->value->as_array();
  if (array == nullptr) expected("a list");
  std::vector<Setting> items;
  for (const toml::node& item : *array) {
    items.push_back(node_->child(item, fmt::format("{}[{}]", node_->name, items.size())));
  }
  return items;
}

Setting Setting::with_keys(const std::vector<std::string_view>& keys) const {
  for (const auto& [key, value] : entries()) {
    if (std::ranges::find(keys, key) != keys.end()) continue;
    throw Error(fmt::format("{}: unknown key {}{}{}", value.location(), quote(key),
                            node_->name.empty() ? "" : " in " + node_->name, advice(key, keys)));
  }
  return *this;
}

std::optional<Setting> Setting::find(std::string_view key) const {
  const toml::table* table = node_->value->as_table();
  if (table == nullptr) expected("a table");
  const toml::node* value = table->get(key);
  if (value == nullptr) return {};
  return node_->member(key, *value);
}

Setting Setting::operator[](std::string_view key) const {
  if (const std::optional<Setting> value = find(key)) return *value;
  // A table's "type" is read before its other keys can be checked, since the type decides which
  // keys are allowed. So with_keys() may not have caught a misspelling yet.
  for (const auto& [other, value] : entries()) {
    if (nearest(other, {key})) {
      fail(fmt::format("lacks the key \"{}\"; is {} a misspelling?", key, quote(other)));
    }
  }
  fail(fmt::format("lacks the key \"{}\"", key));
}

std::vector<std::pair<std::string, Setting>> Setting::entries() const {
  const toml::table* table = node_->value->as_table();
  if (table == nullptr) expected("a table");
  std::vector<std::pair<std::string, Setting>> all;
  for (const auto& [key, value] : *table) all.emplace_back(key.str(), node_->member(key, value));
  return all;
}

std::vector<std::pair<std::string, std::string>> Setting::flattened() const {
  std::vector<Setting> values;
  for (const auto& [key, outer] : entries()) {
    if (!outer.is_table()) {
      values.push_back(outer);
      continue;
    }
    for (const auto& [name, inner] : outer.entries()) values.push_back(inner);
  }
  std::ranges::stable_sort(values, {}, [](const Setting& value) { return value.caller().line; });
  std::vector<std::pair<std::string, std::string>> flat;
  flat.reserve(values.size());
  for (const Setting& value : values) flat.emplace_back(value.name(), spell(*value.node_->value));
  return flat;
}

std::string Setting::toml() const {
  if (!node_->name.empty()) return spell_exactly(*node_->value);
  std::string text;
  for (const auto& [key, value] : entries()) {
    text += fmt::format("{} = {}\n", key_to_toml(key), spell_exactly(*value.node_->value));
  }
  return text;
}

std::string Setting::flag() const {
  return node_->origin != nullptr && node_->origin->is_flag ? node_->origin->location : "";
}

Caller Setting::caller() const {
  const int line = node_->origin != nullptr ? node_->origin->line
                                            : static_cast<int>(node_->value->source().begin.line);
  // A Caller does not own its file name, which is usually a literal. So these names are kept until
  // the program ends, and a program that reads ever more files uses one name for the rest.
  constexpr std::size_t most_names = 1'000;
  static std::set<std::string> names;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const std::string name = node_->document->file.string();
  if (names.size() == most_names && !names.contains(name)) return Caller("job.toml", line);
  return Caller(names.insert(name).first->c_str(), line);
}

const std::string& Setting::name() const {
  return node_->name;
}

std::string Setting::location() const {
  const Document& document = *node_->document;
  const auto line = node_->value->source().begin.line;
  std::string place = document.file.string();
  if (document.is_file && line > 0) place += fmt::format(":{}", line);
  if (node_->origin != nullptr) place = node_->origin->location;
  std::set<std::string> named{place};
  // The cause of an error about a table may be a key in it that a flag has set.
  for (const auto& [name, origin] : document.origins) {
    if (!origin.is_flag || !is_inside(name, node_->name)) continue;
    if (named.insert(origin.location).second) place += ", " + origin.location;
  }
  return place;
}

std::string Setting::label() const {
  if (node_->name.empty()) return node_->document->file.string();
  return fmt::format("{}: {}", location(), node_->name);
}

void Setting::fail(std::string_view complaint) const {
  throw Error(fmt::format("{} {}", label(), complaint));
}

void Setting::expected(std::string_view what) const {
  fail(fmt::format("must be {}, not {}", what, describe(*node_->value)));
}

std::string to_toml(std::string_view text) {
  const toml::value<std::string> value(text);
  std::ostringstream out;
  out << toml::toml_formatter(value, toml::format_flags::allow_unicode_strings);
  return out.str();
}

}  // namespace weft::job
