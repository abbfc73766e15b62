#pragma once

// How a model and tokenized text fit each other. docs/text.md gives the rules.

#include <optional>
#include <string>
#include <weft/preparation.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// Sets the lengths that the model, or differential privacy, decides. Throws unless the model takes
/// tokens. `data` is the job's [data] table.
void fit_text_to_model(const Setting& data, const Plan& model, bool is_private, TextRecipe& recipe);

/// Throws unless the model gives a score for each of the tokenizer's ids at each position.
void check_next_token_output(const Setting& loss, const Plan& model, const TextRecipe& recipe);

/// Runs the model on made-up rows. Throws if it fails on the longest row or the greatest id, or if
/// it can see the token that it is to predict. Returns a warning if padding changes its output.
std::optional<std::string> try_text_model(const Plan& model, const Recipe& recipe);

}  // namespace weft::job
