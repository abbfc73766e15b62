// Reads files that have one item on each line.

#include <fmt/core.h>

#include <algorithm>
#include <locale>
#include <unordered_map>
#include <weft/files.hpp>

#include "runtime/data/formats.hpp"

namespace weft {
namespace {

using data::Input;

/// Whether the line is UTF-8 without null characters. A null is valid UTF-8, but suggests UTF-16.
bool is_text(std::string_view line) {
  const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const std::u8string bytes(line.begin(), line.end());
  std::mbstate_t state{};
  const int valid = utf8.length(state, bytes.data(), bytes.data() + bytes.size(), bytes.size());
  return valid == std::ssize(bytes) && line.find('\0') == std::string_view::npos;
}

std::string_view trimmed(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return line.substr(0, line.find_last_not_of(" \t") + 1);
}

std::vector<std::string> read_lines(Input& input) {
  const bool is_marked = !data::marked_encoding(input.start()).empty();
  const std::string text = is_marked ? input.read_all_text("UTF-8") : input.read_rest();
  std::vector<std::string> lines;
  for (std::string_view rest = text; !rest.empty();) {
    // Concatenated files may each bring a byte-order mark.
    if (constexpr std::string_view mark = "\xEF\xBB\xBF"; rest.starts_with(mark)) {
      rest.remove_prefix(mark.size());
    }
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    if (!is_text(line)) {
      input.refuse_binary("export it as plain text");
      input.fail(fmt::format("line {} is not UTF-8 text", lines.size() + 1));
    }
    lines.emplace_back(trimmed(line));
    rest.remove_prefix(line.size());
    if (rest.starts_with('\r')) rest.remove_prefix(1);
    if (rest.starts_with('\n')) rest.remove_prefix(1);
  }
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

std::vector<std::string> read_numbers(const Input& input, const Tensor& numbers) {
  const bool is_column = numbers.rank() == 1 || (numbers.rank() == 2 && numbers.size(1) == Dim(1));
  if (!is_column || is_floating(numbers.dtype())) {
    input.fail(fmt::format("ids must be one integer a row, and it holds {}{}",
                           to_string(numbers.dtype()), to_string(numbers.shape())));
  }
  std::vector<std::string> ids;
  for (const std::int64_t id : numbers.values<std::int64_t>()) ids.push_back(std::to_string(id));
  return ids;
}

}  // namespace

std::vector<std::string> load_lines(const std::filesystem::path& file) {
  Input input(file);
  return read_lines(input);
}

std::vector<std::string> load_ids(const std::filesystem::path& file) {
  Input input(file);
  const bool is_array = data::is_npy(input.start());
  std::vector<std::string> ids =
      is_array ? read_numbers(input, load_tensor(file)) : read_lines(input);
  std::unordered_map<std::string_view, std::size_t> seen;
  for (const std::string& id : ids) {
    const std::size_t line = seen.size() + 1;
    if (id.empty()) input.fail(fmt::format("line {} is blank, and each row needs an id", line));
    if (const auto [first, added] = seen.emplace(id, line); !added) {
      input.fail(fmt::format("{} {} and {} have the same id, {}", is_array ? "rows" : "lines",
                             first->second, line, data::quote(id)));
    }
  }
  return ids;
}

}  // namespace weft
