#include "actors/job/config/text_model.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <weft/ops.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "runtime/data/token_rows.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/feed.hpp"

namespace weft::job {
namespace {

/// The model's first output for one row, padded to `length`.
Tensor output_for(const Plan& model, const TextRecipe& recipe, const std::vector<std::int32_t>& ids,
                  std::int64_t length) {
  const Dataset row(data::token_features({ids}, length, data::pad_id(recipe)));
  return model.run(detail::Feed(model, {}, row)(row).inputs).at(0);
}

/// Whether two outputs differ by more than rounding could explain.
bool differ(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && amax(abs(a - b)).item() > 1e-3 * amax(abs(a)).item() + 1e-6;
}

}  // namespace

void fit_text_to_model(const Setting& data, const Plan& model, bool is_private,
                       TextRecipe& recipe) {
  const Setting key = data["tokenizer"];
  const std::vector<Port> inputs = model.inputs();
  std::optional<std::int64_t> fixed;
  for (const auto& [name, shape, dtype] : inputs) {
    if (name != data::ids_name && name != data::mask_name && name != data::types_name) {
      key.fail(fmt::format("gives the model {}, {} and {}, and the model takes {}", data::ids_name,
                           data::mask_name, data::types_name, quote(name)));
    }
    if (shape.rank() != 2 || (name == data::ids_name && dtype != DType::int64)) {
      key.fail(fmt::format("gives {} as int64 [batch, sequence], and the model takes {} {}", name,
                           to_string(dtype), to_string(shape)));
    }
    if (shape[1].is_fixed()) fixed = shape[1];
  }
  if (std::ranges::count(inputs, data::ids_name, &Port::name) == 0) {
    key.fail(fmt::format("needs a model that takes {}", data::ids_name));
  }
  const auto given = data.find("max_length");
  if (fixed && given && recipe.max_length > *fixed) {
    given->fail(fmt::format("is over the {} tokens that the model takes", *fixed));
  }
  if (fixed && !given) recipe.max_length = *fixed;
  recipe.pad_to = fixed.value_or(is_private ? recipe.max_length : 0);
}

void check_next_token_output(const Setting& loss, const Plan& model, const TextRecipe& recipe) {
  const Shape output = model.outputs().at(0).shape;
  const std::int64_t ids = recipe.tokenizer.value().vocab_size();
  if (output.rank() == 3 && output[2].is_fixed() && output[2].factor() >= ids) return;
  loss.fail(fmt::format(
      "needs the model to give [batch, sequence, {}] to predict each next token, not {}{}", ids,
      to_string(output), output.rank() < 3 ? "; to predict a column, give data.label" : ""));
}

std::optional<std::string> try_text_model(const Plan& model, const Recipe& recipe) {
  const detail::Untracked untracked;
  const TextRecipe& text = recipe.text;
  const std::int64_t ids = text.tokenizer.value().vocab_size();
  const auto token = [&](std::int64_t id) { return static_cast<std::int32_t>(id % ids); };
  const std::int64_t longest = data::padded_length(text);
  const std::int64_t length = text.pad_to > 0 ? text.pad_to : std::min<std::int64_t>(longest, 8);
  const std::int64_t pad = data::pad_id(text);
  const std::vector<std::int32_t> row{token(pad + ids / 2), token(pad + ids / 3)};

  in_context(
      fmt::format("the model fails on a row of {} tokens; is data.max_length too high?", longest),
      [&] { return output_for(model, text, std::vector<std::int32_t>(longest), longest); });
  in_context(fmt::format("the model fails on the token id {}; is data.tokenizer the model's own?",
                         ids - 1),
             [&] { return output_for(model, text, {token(ids - 1)}, length); });
  if (length < 4) return {};

  const Tensor usual = output_for(model, text, row, length);
  if (recipe.predicts_next_token()) {
    const Tensor other = output_for(model, text, {row[0], token(row[1] + 1)}, length);
    if (!differ(slice(usual, 1, 0, 1), slice(other, 1, 0, 1))) return {};
    throw Error(
        "the model's output for a token depends on the next token, which it is to predict; "
        "next-token training needs a causal model");
  }
  if (text.pad_to > 0) return {};
  std::vector<std::int32_t> full_row(static_cast<std::size_t>(length) - 2, row[0]);
  full_row.back() = row[1];
  try {
    if (!differ(output_for(model, text, full_row, length),
                output_for(model, text, full_row, length - 2))) {
      return {};
    }
  } catch (const Error& error) {
    return fmt::format("the model fails on a batch of short rows: {}", error.what());
  }
  return fmt::format(
      "padding changes the model's output, so a row's result depends on the other rows of its "
      "batch. The model should take {}, and data.pad_token should be the model's own; the padding "
      "now has the id {}",
      data::mask_name, pad);
}

}  // namespace weft::job
