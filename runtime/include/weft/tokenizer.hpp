#pragma once

// Turns text into the token ids that a pretrained model takes, as Hugging Face's `tokenizers` does.
// docs/text.md lists the kinds of tokenizer, and the limits.
//
// Only loading and saving wait, for the disk. Bad input throws an Error.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

namespace data::tokens {
struct Pipeline;
}

struct EncodeOptions {
  /// Whether to add the tokens that the model expects round a text, such as [CLS] and [SEP].
  bool add_special_tokens = true;
  /// The most ids to return, special tokens included. If unset, the file's own `truncation`
  /// applies, if it has one.
  std::optional<std::int64_t> max_length;
};

/// A WordPiece or byte-level BPE tokenizer. Immutable, cheap to copy, and thread-safe.
class Tokenizer {
 public:
  /// Reads a Hugging Face tokenizer.json, which need not be trusted. Throws, with its name, for a
  /// model, normalizer, pre-tokenizer or post-processor that Weft lacks.
  static Tokenizer load(const std::filesystem::path& file);
  static Tokenizer from_json(std::string_view json);

  /// The ids of a UTF-8 text, without padding.
  std::vector<std::int64_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The text of some ids, special tokens included. WordPiece does not keep the spacing, so its
  /// words are joined by one space. A part of a character becomes U+FFFD. An id that has no token
  /// is skipped.
  std::string decode(std::span<const std::int64_t> ids) const;

  /// The id of a token, spelled as in the file.
  std::optional<std::int64_t> token_to_id(std::string_view token) const;
  /// The greatest id, plus 1.
  std::int64_t vocab_size() const;

  /// The file's content, with sorted keys and no spacing.
  const std::string& json() const;
  /// SHA-256, in hex, of json().
  const std::string& fingerprint() const;
  /// Writes a tokenizer.json. Replaces the file atomically.
  void save(const std::filesystem::path& file) const;

  /// For Weft's own use.
  const data::tokens::Pipeline& pipeline() const { return *pipeline_; }

 private:
  explicit Tokenizer(std::shared_ptr<const data::tokens::Pipeline> pipeline)
      : pipeline_(std::move(pipeline)) {}

  std::shared_ptr<const data::tokens::Pipeline> pipeline_;
};

}  // namespace weft
