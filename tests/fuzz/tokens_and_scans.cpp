// Fuzz targets for tokenizers, and for NIfTI files and masks.

#include <algorithm>
#include <weft/tokenizer.hpp>

#include "runtime/data/image.hpp"
#include "runtime/data/nifti.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/pictures.hpp"
#include "tests/support/scans.hpp"
#include "tests/support/tokenizers.hpp"

namespace weft::fuzz {
namespace {

// Tokenizers. A tokenizer.json is followed by a null byte and a text.

bool run_tokenizer(std::string_view input) {
  const std::size_t end = std::min(input.find('\0'), input.size());
  const Tokenizer tokenizer = Tokenizer::from_json(input.substr(0, end));
  const std::string_view text = input.substr(std::min(end + 1, input.size()));
  const std::vector<std::int64_t> ids = tokenizer.encode(text);
  const auto is_known = [&](std::int64_t id) { return id >= 0 && id < tokenizer.vocab_size(); };
  require(std::ranges::all_of(ids, is_known), "each id is below the vocabulary's size");
  require(tokenizer.encode(text, {.max_length = 20}).size() <= 20, "max_length holds");
  require(Tokenizer::from_json(tokenizer.json() + ' ').encode(text) == ids,
          "a saved tokenizer gives the same ids");
  tokenizer.decode(ids);
  return true;
}

Seeds tokenizer_seeds() {
  const std::string text =
      "A very good, b\u00e4d films[PAD] aaa b's\n\n 1234 \u4e2d e\u0301 <|endoftext|>";
  std::string split = test::byte_pairs_json;
  const std::string plain = R"({"type": "ByteLevel", "add_prefix_space": false})";
  split.replace(split.find(plain), plain.size(), R"({"type": "Sequence", "pretokenizers": [
{"type": "Digits", "individual_digits": true},
{"type": "Split", "behavior": "Isolated", "pattern": {"Regex":
"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
{"type": "ByteLevel", "add_prefix_space": true, "use_regex": false}]},
"normalizer": {"type": "NFC"}, "truncation": {"max_length": 9, "direction": "Left"},
"post_processor": {"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [7]}},
"single": [{"SpecialToken": {"id": "s", "type_id": 0}}, {"Sequence": {"type_id": 0}}]})");
  return {test::word_piece_json + '\0' + text, test::byte_pairs_json + '\0' + text,
          split + '\0' + text};
}

// Scans: a NIfTI file, or a mask as PNG.

bool run_scan(std::string_view input) {
  if (data::is_image(input)) {
    const data::Image mask = data::decode_mask(input);
    require(std::ssize(mask.rgb) == 3 * mask.size.height * mask.size.width,
            "a mask has three values a pixel");
    return true;
  }
  const auto [volume, geometry] = data::read_nifti(file_of(input));
  const std::int64_t voxels = data::voxels_of(volume.size);
  require(std::ssize(volume.values) == volume.channels * voxels, "a volume has all its voxels");
  const data::Box box{{3, 4, 5}, {1, 0, 2}, {2, 4, 3}};
  data::resample(volume, box);
  data::resample_nearest(volume, box);

  data::Volume mask{volume.size};
  for (std::int64_t i = 0; i < voxels; ++i) mask.values.push_back(static_cast<float>(i % 300));
  const std::filesystem::path saved = scratch() / "mask.nii";
  data::save_nifti_mask(saved, mask, geometry);
  require(data::read_nifti(saved, &geometry).volume.values == mask.values,
          "a saved mask lies as its image does");
  return true;
}

Seeds scan_seeds() {
  const test::NiftiOptions turned{.datatype = 16,
                                  .slope = 2,
                                  .intercept = -1,
                                  .affine = {0, 0, -2, 9, 1, 0, 0, 0, 0, -1, 0, 4},
                                  .big_endian = true};
  return {test::nifti_file({3, 2, 2}, std::vector<std::int16_t>(12, 7)),
          test::nifti_file({2, 3, 2, 2}, std::vector<float>(24, 0.5), turned),
          test::nifti_file({3, 2}, std::vector<std::uint8_t>(6, 1), {.datatype = 2}),
          test::png_file(2, 2, {0, 1, 1, 0},
                         {PNG_COLOR_TYPE_PALETTE, 2, true, {{1, 2, 3}, {4, 5, 6}}})};
}

}  // namespace

const Target tokenizers{"tokenizers", tokenizer_seeds, run_tokenizer};
const Target scans{"scans", scan_seeds, run_scan};

}  // namespace weft::fuzz
