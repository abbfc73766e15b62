#pragma once

// The keys that --set and a sweep name, such as model.layers[0].out or data.rename."a.b".

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace weft::job {

/// A key of a table, or a position in a list. A negative position counts from the end.
using KeyStep = std::variant<std::string, std::int64_t>;
using KeyPath = std::vector<KeyStep>;

inline constexpr std::size_t max_key_steps = 32;

/// Throws unless the whole text is a key. The first step is always a key of a table.
KeyPath parse_key(std::string_view text);
/// Splits KEY=VALUE at the first `=` outside quotes. Throws if there is none, or no value after it.
std::pair<std::string_view, std::string_view> split_assignment(std::string_view text);

/// One key of a table as TOML: in quotes, unless it needs none.
std::string key_to_toml(std::string_view key);

}  // namespace weft::job
