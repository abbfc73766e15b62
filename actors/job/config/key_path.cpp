#include "actors/job/config/key_path.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <charconv>

#include "actors/job/common/text.hpp"
#include "actors/job/config/settings.hpp"

namespace weft::job {
namespace {

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

/// The length of the quoted string at the start of `text`, with its quotes.
std::size_t quoted_length(std::string_view text) {
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (text[at] == text[0]) return at + 1;
    if (text[at] == '\\' && text[0] == '"') ++at;
  }
  throw Error("the key has a quote that is not closed");
}

std::string take_name(std::string_view& rest) {
  const bool is_quoted = rest.starts_with('"') || rest.starts_with('\'');
  const std::size_t length =
      is_quoted ? quoted_length(rest) : std::min(rest.find_first_of(".[]\"' \t"), rest.size());
  if (length == 0) throw Error("the key has an empty part");
  std::string name(rest.substr(0, length));
  rest.remove_prefix(length);
  if (!is_quoted) return name;
  try {
    return toml::parse("name = " + name)["name"].value_or(std::string());
  } catch (const toml::parse_error& error) {
    throw Error(printable(fmt::format("the key is not valid TOML: {}", error.description())));
  }
}

std::int64_t take_position(std::string_view& rest) {
  std::int64_t position = 0;
  const char* end = rest.data() + rest.size();
  const auto [after, error] = std::from_chars(rest.data() + 1, end, position);
  if (error != std::errc() || after == end || *after != ']') {
    throw Error("a position in a list is a whole number in brackets, such as layers[0]");
  }
  rest = {after + 1, end};
  return position;
}

}  // namespace

KeyPath parse_key(std::string_view text) {
  std::string_view rest = without_spaces(text);
  KeyPath path{take_name(rest)};
  while (!(rest = without_spaces(rest)).empty()) {
    if (path.size() == max_key_steps) {
      throw Error(fmt::format("the key has over {} parts", max_key_steps));
    }
    if (rest.starts_with('[')) {
      path.emplace_back(take_position(rest));
      continue;
    }
    if (!rest.starts_with('.')) throw Error("the key needs a dot before " + quote(rest));
    rest = without_spaces(rest.substr(1));
    path.emplace_back(take_name(rest));
  }
  return path;
}

std::pair<std::string_view, std::string_view> split_assignment(std::string_view text) {
  std::size_t at = 0;
  while (at < text.size() && text[at] != '=') {
    at += text[at] == '"' || text[at] == '\'' ? quoted_length(text.substr(at)) : 1;
  }
  if (at == text.size()) throw Error("expected KEY=VALUE, such as train.optimizer.lr=0.01");
  const std::string_view value = without_spaces(text.substr(at + 1));
  // It is most likely a shell variable that is not set.
  if (value.empty()) throw Error("the value is empty; to remove a key, use --unset KEY");
  return {without_spaces(text.substr(0, at)), value};
}

std::string key_to_toml(std::string_view key) {
  const auto is_bare = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  return !key.empty() && std::ranges::all_of(key, is_bare) ? std::string(key) : to_toml(key);
}

}  // namespace weft::job
