#pragma once

// `weft predict` for a model with a tokenizer. docs/text.md describes the input and the output.

#include <filesystem>
#include <weft/preparation.hpp>

namespace weft::job {

/// Texts to predict on, and the model's preparation as it applies to their file.
struct Texts {
  Preparation preparation;
  RawData rows;
};

/// Reads a table's text column, or a plain file with a text on each line.
Texts load_texts(const Preparation& preparation, const std::filesystem::path& file,
                 const FileFormat& format);

/// The preparation with every row padded to one length, as an array of outputs needs.
Preparation with_one_length(const Preparation& preparation);

/// Writes a table with each text's likeliest next token, and the model's loss on the text. Returns
/// those tokens' ids.
Tensor predict_next_tokens(const Plan& model, const Texts& texts, const std::filesystem::path& out);

}  // namespace weft::job
