#include "runtime/data/token_rows.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/tokenizer_pipeline.hpp"

namespace weft::data {
namespace {

constexpr std::int64_t max_batch_tokens = std::int64_t{1} << 27;

/// The ids of all rows, one after another.
struct TokenStore {
  std::vector<std::int32_t> ids;
  std::vector<std::size_t> starts{0};  ///< Where each row starts, and then where the last ends.
  /// Whether each row goes on in the next, whose first token is then the label of its last.
  bool is_one_text = false;

  std::span<const std::int32_t> row(std::int64_t number, std::size_t beyond = 0) const {
    const auto i = static_cast<std::size_t>(number);
    return std::span(ids).subspan(starts[i],
                                  std::min(starts[i + 1] + beyond, ids.size()) - starts[i]);
  }
};

Tensor padded(const std::vector<std::span<const std::int32_t>>& rows, std::int64_t length,
              std::int64_t filler) {
  std::vector<std::int64_t> values(rows.size() * static_cast<std::size_t>(length), filler);
  for (std::int64_t i = 0; const auto& row : rows)
    std::ranges::copy(row, values.begin() + length * i++);
  return tensor(values, {rows.size(), length});
}

/// Makes the rows of a RowSource.
struct TokenBatcher {
  std::shared_ptr<const TokenStore> store;
  TextRecipe recipe;
  std::int64_t pad = 0;
  bool labels_next_tokens = false;
  std::optional<Dataset> labels;  ///< A column's labels, stored as this dataset's features.

  Dataset operator()(const std::vector<std::int64_t>& numbers,
                     std::optional<std::uint64_t> /*key*/) const {
    std::vector<std::span<const std::int32_t>> rows;
    std::vector<std::span<const std::int32_t>> next;
    std::int64_t length = numbers.empty() ? padded_length(recipe) : recipe.pad_to;
    for (const std::int64_t number : numbers) {
      length = std::max<std::int64_t>(length, std::ssize(rows.emplace_back(store->row(number))));
      next.push_back(store->row(number, store->is_one_text ? 1 : 0).subspan(1));
    }
    if (std::ssize(rows) * length > max_batch_tokens) {
      throw Error(fmt::format("{} rows of {} tokens are over the limit of {} tokens at once",
                              rows.size(), length, max_batch_tokens));
    }
    NamedTensors targets;
    if (labels_next_tokens) targets.emplace("labels", padded(next, length, ignored_label));
    if (labels) targets.emplace("labels", labels->select(numbers).features());
    return Dataset(token_features(rows, length, pad), targets);
  }
};

RowSource source_of(TokenStore store, const TextRecipe& recipe, bool labels_next_tokens,
                    std::optional<Dataset> labels = {}) {
  const std::int64_t size = std::ssize(store.starts) - 1;
  return {size,
          TokenBatcher{std::make_shared<const TokenStore>(std::move(store)), recipe, pad_id(recipe),
                       labels_next_tokens, std::move(labels)},
          recipe.pad_to > 0 ? RowShapes::fixed : RowShapes::at_most};
}

std::int64_t special_count(const tokens::Pipeline& pipeline) {
  return std::ssize(pipeline.first) + std::ssize(pipeline.last);
}

}  // namespace

void check_text(const Recipe& recipe) {
  const TextRecipe& text = recipe.text;
  if (recipe.kind == DataKind::images) throw Error("images need no tokenizer");
  if (recipe.kind == DataKind::table && text.column.empty()) {
    throw Error("a table with a tokenizer needs a column of text");
  }
  if (recipe.predicts_next_token() && recipe.task != Task::classes) {
    throw Error(
        "without a label the model predicts each next token, which needs a loss of classes");
  }
  const std::int64_t least = special_count(text.tokenizer.value().pipeline()) + 1;
  if (text.max_length < least || text.max_length > TextRecipe::longest) {
    throw Error(fmt::format("max_length must be from {} to {}", least, TextRecipe::longest));
  }
  if (text.pad_to != 0 && (text.pad_to < text.max_length || text.pad_to > TextRecipe::longest)) {
    throw Error(fmt::format("pad_to must be 0, or from max_length to {}", TextRecipe::longest));
  }
  pad_id(text);
}

std::int64_t pad_id(const TextRecipe& recipe) {
  const Tokenizer& tokenizer = recipe.tokenizer.value();
  if (!recipe.pad_token.empty()) {
    if (const auto id = tokenizer.token_to_id(recipe.pad_token)) return *id;
    throw Error(detail::printable(
        fmt::format("the pad_token {} is not one of the tokenizer's", quote(recipe.pad_token))));
  }
  if (const auto id = tokenizer.pipeline().pad_id) return *id;
  for (const char* usual : {"[PAD]", "<pad>", "<|endoftext|>", "<|end_of_text|>"}) {
    if (const auto id = tokenizer.token_to_id(usual)) return *id;
  }
  return 0;
}

std::int64_t padded_length(const TextRecipe& recipe) {
  return std::max(recipe.max_length, recipe.pad_to);
}

NamedTensors token_features(const std::vector<std::span<const std::int32_t>>& rows,
                            std::int64_t length, std::int64_t pad) {
  std::vector<std::int64_t> mask(rows.size() * static_cast<std::size_t>(length));
  for (std::int64_t i = 0; const auto& row : rows)
    std::fill_n(mask.begin() + length * i++, row.size(), 1);
  const Shape shape{rows.size(), length};
  return {{ids_name, padded(rows, length, pad)},
          {mask_name, tensor(mask, shape)},
          {types_name, tensor(std::vector<std::int64_t>(mask.size()), shape)}};
}

RowSource encode_text_column(const TableView& view, const Fitted& fitted, bool with_labels) {
  const TextRecipe& recipe = fitted.recipe.text;
  const bool is_next_token = fitted.recipe.predicts_next_token();
  const std::size_t column = view.column(recipe.column);
  const tokens::Pipeline& pipeline = recipe.tokenizer.value().pipeline();
  const std::int64_t room = recipe.max_length - special_count(pipeline);
  const std::int64_t pad = pad_id(recipe);

  TokenStore store;
  std::size_t cut = 0;
  std::size_t empty = 0;
  tokens::Ids ids;
  for (std::size_t row = 0; row < view.rows(); ++row) {
    ids.clear();
    // Not view.cell(), to which a text such as "null" is a missing value.
    pipeline.encode(view.grid().at(row, column), ids);
    if (ids.empty()) ++empty;
    if (std::ssize(ids) > room) {
      ++cut;
      // The token to predict follows the text's end.
      if (is_next_token && !with_labels) ids.erase(ids.begin(), ids.end() - room);
    }
    pipeline.finish(ids, recipe.max_length, true);
    if (ids.empty()) ids.push_back(pad);  // Attention needs a token that is not masked.
    store.ids.insert(store.ids.end(), ids.begin(), ids.end());
    store.starts.push_back(store.ids.size());
  }
  if (empty == view.rows() && empty > 1) {
    view.fail(fmt::format("column {} has no text in any row", quote(view.name(column))));
  }
  if (cut > 0) {
    detail::log(LogLevel::warning,
                fmt::format("{}: {} of {} texts are cut to the max_length of {} tokens",
                            view.grid().file, cut, view.rows(), recipe.max_length));
  }
  if (!with_labels || is_next_token) return source_of(std::move(store), recipe, with_labels);
  const std::vector<std::size_t> labels = label_columns(view, fitted.summary);
  return source_of(std::move(store), recipe, false,
                   Dataset(read_labels(view.grid(), labels, fitted, view.reader())));
}

RowSource encode_plain_text(std::string_view text, const TextRecipe& recipe, bool with_labels) {
  tokens::Ids ids;
  recipe.tokenizer.value().pipeline().encode(text, ids);
  TokenStore store{.ids = {ids.begin(), ids.end()}, .is_one_text = true};
  // The last token is only a label.
  const std::size_t inputs = ids.size() - (with_labels && !ids.empty() ? 1 : 0);
  while (store.starts.back() < inputs) {
    store.starts.push_back(
        std::min(store.starts.back() + static_cast<std::size_t>(recipe.max_length), inputs));
  }
  return source_of(std::move(store), recipe, with_labels);
}

}  // namespace weft::data
