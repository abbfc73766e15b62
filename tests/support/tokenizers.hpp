#pragma once

// Two tiny tokenizer.json files, short enough for a test to edit.

#include <string>

namespace weft::test {

/// Has the ids 0 to 11.
inline const std::string word_piece_json = R"({
"added_tokens": [{"id": 0, "content": "[PAD]", "single_word": false, "lstrip": false,
                  "rstrip": false, "normalized": false, "special": true}],
"normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
               "strip_accents": null, "lowercase": true},
"pre_tokenizer": {"type": "BertPreTokenizer"},
"post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
"model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
          "max_input_chars_per_word": 100,
          "vocab": {"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "good": 4, "bad": 5, "film": 6,
                    "##s": 7, "a": 8, "very": 9, ",": 10, "null": 11}}})";

/// Like GPT-2's, it has no pad token. It has the ids 0 to 7, and U+0120 stands for a space.
inline const std::string byte_pairs_json = R"({
"added_tokens": [{"id": 7, "content": "<|endoftext|>", "single_word": false, "lstrip": false,
                  "rstrip": false, "normalized": true, "special": true}],
"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
"model": {"type": "BPE", "merges": ["a a", "\u0120 b"],
          "vocab": {"a": 0, "b": 1, "c": 2, "\u0120": 3, "\u010a": 4, "aa": 5, "\u0120b": 6}}})";

}  // namespace weft::test
