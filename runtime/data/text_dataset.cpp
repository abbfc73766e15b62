// A plain text as raw data: rows of characters or of tokens, each labelled with the next.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "runtime/base/digest.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/holdout.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/summary_privacy.hpp"
#include "runtime/data/token_rows.hpp"

namespace weft::data {
namespace {

/// The most characters in a text. Each character takes 16 bytes once it is prepared.
constexpr std::int64_t max_length = std::int64_t{1} << 28;

bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U;
}

std::int64_t length_of(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

/// Calls `visit` with each character of a UTF-8 text.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const auto* const next = std::find_if(text.begin() + 1, text.end(), starts_character);
    visit(std::string_view(text.begin(), next));
    text = {next, text.end()};
  }
}

/// Splits a text into passages, which a holdout keeps whole. A passage is normally a line. A line
/// that spans many rows is split further, at positions chosen by a rolling hash of the preceding
/// bytes, so that an edit does not move the other split points.
std::vector<std::string_view> passages_of(std::string_view text, std::int64_t context) {
  const auto usual = static_cast<std::size_t>(4 * context);
  std::vector<std::string_view> passages;
  std::size_t start = 0;
  std::size_t line_start = 0;
  std::uint64_t recent = 0;  // A rolling hash of the last 16 bytes.
  for (std::size_t end = 1; end <= text.size(); ++end) {
    recent = (recent << 4U) + static_cast<unsigned char>(text[end - 1]) * 0x9E3779B97F4A7C15U;
    const bool ends_line = text[end - 1] == '\n' || end == text.size();
    if (ends_line) {
      line_start = end;
    } else if (end - line_start < 2 * usual || !starts_character(text[end]) ||
               ((recent >> 32U) % usual != 0 && end - start < 8 * usual)) {
      continue;
    }
    passages.push_back(text.substr(start, end - start));
    start = end;
  }
  return passages;
}

std::vector<bool> held_passages(const Holdout& holdout,
                                const std::vector<std::string_view>& passages) {
  std::vector<std::uint64_t> hashes;
  hashes.reserve(passages.size());
  for (std::string_view passage : passages) {
    if (passage.ends_with('\n')) passage.remove_suffix(1);  // The last line may lack one.
    hashes.push_back(hash_bytes(passage));
  }
  std::vector<bool> held = held_by_hashes(holdout, std::move(hashes));
  if (is_skewed(holdout, held)) warn_of_skew({});
  return held;
}

/// Rows of `context` characters. What is left over is dropped.
Dataset rows_of(const std::vector<std::int64_t>& all, std::int64_t context, bool with_labels) {
  const std::int64_t rows = (std::ssize(all) - (with_labels ? 1 : 0)) / context;
  const auto from = [&](std::int64_t start) {
    if (rows <= 0) return tensor<std::int64_t>({}, {0, context});
    return tensor<std::int64_t>({all.begin() + start, all.begin() + start + rows * context},
                                {rows, context});
  };
  return with_labels ? Dataset(from(0), from(1)) : Dataset(from(0));
}

/// Collects one contiguous shard of a text that arrives in pieces.
struct Share {
  Share(const Shard& shard, std::int64_t total, std::int64_t first_line) : line(first_line) {
    Shard{shard.index, shard.count}.rows(0);  // Checks the index.
    const auto start = [&](std::int64_t index) {
      return index * (total / shard.count) + std::min(index, total % shard.count);
    };
    first = start(shard.index);
    end = start(shard.index + 1);
  }

  void add(std::string_view piece) {
    for_each_character(piece, [&](std::string_view c) {
      if (position < first && c == "\n") ++line;
      if (position >= first && position < end) text += c;
      ++position;
    });
  }

  std::string text;
  std::int64_t line;  ///< The line on which the shard starts.
  std::int64_t first = 0;
  std::int64_t end = 0;
  std::int64_t position = 0;
};

class Text final : public Raw {
 public:
  Text(std::string file, Share share)
      : file_(std::move(file)), text_(std::move(share.text)), first_line_(share.line) {}

  DataKind kind() const override { return DataKind::text; }
  std::int64_t size() const override { return length_of(text_); }

  std::shared_ptr<const Raw> share(const Shard& shard) const override {
    Share part(shard, size(), first_line_);
    part.add(text_);
    return std::make_shared<Text>(file_, std::move(part));
  }

  Summary summarize(const Recipe& recipe, const Holdout& /*holdout*/, Reader /*reader*/,
                    const std::stop_token& /*stop*/) const override {
    if (recipe.text.tokenizer) return {};
    struct Occurrences {
      std::int64_t rows = 0;
      std::int64_t last_row = -1;
    };
    std::map<std::string_view, Occurrences> seen;
    std::int64_t position = 0;
    for_each_character(text_, [&](std::string_view c) {
      Occurrences& own = seen[c];
      const std::int64_t row = position++ / std::max<std::int64_t>(recipe.context, 1);
      if (std::exchange(own.last_row, row) != row) ++own.rows;
    });
    Column characters{.name = "characters"};
    for (const auto& [c, own] : seen) {
      characters.categories.emplace_back(c);
      characters.support.categories.emplace(c, own.rows);
    }
    return {.label = std::move(characters)};
  }

  RowSource prepare(const Fitted& fitted, bool with_labels, Reader reader) const override {
    if (const TextRecipe& recipe = fitted.recipe.text; recipe.tokenizer) {
      return encode_plain_text(text_, recipe, with_labels);
    }
    return rows_of(numbered(fitted, reader), fitted.recipe.context, with_labels);
  }

  /// Holds out whole passages, and then cuts each side into rows. Rows cannot be held out by
  /// content, since their boundaries depend on position.
  Split split(const Fitted& fitted, const Holdout& holdout, Reader reader) const override {
    if (!holdout.group.empty()) groups(holdout.group, reader);
    if (fitted.recipe.text.tokenizer) return split_tokens(fitted.recipe.text, holdout);
    const std::int64_t context = fitted.recipe.context;
    const std::vector<std::int64_t> all = numbered(fitted, reader);
    if (holdout.fraction == 0 || holdout.by_position) {
      return data::split(rows_of(all, context, true), holdout);
    }
    const std::vector<std::string_view> passages = passages_of(text_, context);
    const std::vector<bool> held = held_passages(holdout, passages);
    std::array<std::vector<std::int64_t>, 2> sides;
    auto next = all.begin();
    for (std::size_t i = 0; i < passages.size(); ++i) {
      std::vector<std::int64_t>& side = sides[held[i] ? 1 : 0];
      const auto end = next + length_of(passages[i]);
      side.insert(side.end(), std::exchange(next, end), end);
    }
    return {rows_of(sides[0], context, true), rows_of(sides[1], context, true), digest()};
  }

  std::optional<std::string> misfit(const Fitted& fitted, const Holdout& /*holdout*/,
                                    std::int64_t min_rows) const override {
    // What the survey of this text would report.
    const Column own = summarize(fitted.recipe, {}, Reader::peer, {}).label;
    const std::vector<std::string>& vocabulary = fitted.summary.label.categories;
    const std::set<std::string_view> known(vocabulary.begin(), vocabulary.end());
    std::int64_t unknown = 0;
    std::int64_t total = 0;
    for (const auto& [c, rows] : own.support.categories) {
      total += rows;
      if (rows >= min_rows && !known.contains(c)) unknown += rows;
    }
    if (2 * unknown <= total) return {};
    return "most of the text's characters are not in the model's vocabulary";
  }

  std::vector<std::string> groups(const std::string& /*group*/, Reader /*reader*/) const override {
    throw Error("a text has no column to group its rows by");
  }

  std::vector<std::uint64_t> row_hashes(const Recipe& /*recipe*/,
                                        Reader /*reader*/) const override {
    throw Error("a text is held out by passages, and not by rows");
  }

 private:
  std::string digest() const { return detail::sha256_hex(std::as_bytes(std::span(text_))); }

  Split split_tokens(const TextRecipe& recipe, const Holdout& holdout) const {
    if (holdout.fraction == 0) return {encode_plain_text(text_, recipe, true), {}, digest()};
    const std::vector<std::string_view> passages =
        passages_of(text_, characters_per_token * recipe.max_length);
    const std::vector<bool> held = held_passages(holdout, passages);
    std::array<std::string, 2> sides;
    for (std::size_t i = 0; i < passages.size(); ++i) sides[held[i] ? 1 : 0] += passages[i];
    return {encode_plain_text(sides[0], recipe, true), encode_plain_text(sides[1], recipe, true),
            digest()};
  }

  /// Each character's number in the vocabulary.
  std::vector<std::int64_t> numbered(const Fitted& fitted, Reader reader) const {
    std::unordered_map<std::string_view, std::int64_t> numbers;
    for (const std::string& c : fitted.summary.label.categories) numbers.emplace(c, numbers.size());
    std::vector<std::int64_t> all;
    std::int64_t line = first_line_;
    std::int64_t replaced = 0;
    for_each_character(text_, [&](std::string_view c) {
      auto found = numbers.find(c);
      if (found == numbers.end()) {
        found = numbers.find(rare_character);
        ++replaced;
      }
      if (found == numbers.end()) {
        const bool tells = reader == Reader::owner;
        throw Error(detail::printable(fmt::format("{}line {}: {} is not in the model's vocabulary",
                                                  tells ? file_ + ": " : "", line,
                                                  tells ? quote(c) : "a character")));
      }
      all.push_back(found->second);
      if (c == "\n") ++line;
    });
    if (replaced > 0) {
      detail::log(LogLevel::warning,
                  fmt::format("{}: characters outside the model's vocabulary are read as U+FFFD "
                              "({} such)",
                              file_, replaced));
    }
    return all;
  }

  std::string file_;
  std::string text_;
  std::int64_t first_line_;
};

}  // namespace

std::shared_ptr<const Raw> load_text(const std::filesystem::path& file, const FileFormat& format,
                                     const Shard& shard) {
  Input input(file);
  std::int64_t length = 0;
  input.read_text_blocks(format.encoding, [&](std::string_view piece) {
    length += length_of(piece);
    return true;
  });
  if (length > max_length) input.fail(fmt::format("it has over {} characters", max_length));
  Share share(shard, length, 1);
  input.read_text_blocks(format.encoding, [&](std::string_view piece) {
    share.add(piece);
    return true;
  });
  return std::make_shared<Text>(file.string(), std::move(share));
}

}  // namespace weft::data
