#pragma once

// Tokenized text as a model's rows. The ids are kept without padding, and each batch is padded when
// it is made.

#include <cstdint>
#include <optional>
#include <string_view>
#include <weft/preparation.hpp>

#include "runtime/data/table_view.hpp"

namespace weft::data {

// The names of a batch's features, which are those of a Hugging Face model's inputs.
inline constexpr const char* ids_name = "input_ids";
inline constexpr const char* mask_name = "attention_mask";
inline constexpr const char* types_name = "token_type_ids";

/// About as many as English has, for sizes that need not be exact.
inline constexpr std::int64_t characters_per_token = 4;

/// Throws unless the settings of a recipe with a tokenizer fit each other and the tokenizer.
void check_text(const Recipe& recipe);

/// The id that rows are padded with. docs/text.md gives the rule.
std::int64_t pad_id(const TextRecipe& recipe);

/// The length of the longest row that a batch can have, with its padding.
std::int64_t padded_length(const TextRecipe& recipe);

/// A model's inputs for rows of ids, each padded on the right to `length`.
NamedTensors token_features(const std::vector<std::span<const std::int32_t>>& rows,
                            std::int64_t length, std::int64_t pad);

/// A row for each cell of the recipe's text column.
RowSource encode_text_column(const TableView& view, const Fitted& fitted, bool with_labels);

/// Tokenizes a whole text, and cuts it into rows of `max_length` tokens. The last may be shorter.
RowSource encode_plain_text(std::string_view text, const TextRecipe& recipe, bool with_labels);

}  // namespace weft::data
