// The readers of data: arrays, tables and pictures.

#define ZLIB_CONST
#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <weft/files.hpp>

#include "runtime/data/image.hpp"
#include "runtime/data/summary_privacy.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/pictures.hpp"

namespace weft::fuzz {
namespace {

using namespace std::string_literals;

std::string little_endian(std::uint64_t value, std::size_t width) {
  return {reinterpret_cast<const char*>(&value), width};
}

std::string big_endian(std::uint64_t value) {
  const std::string bytes = little_endian(value, 4);
  return {bytes.rbegin(), bytes.rend()};
}

const Bytef* bytes_of(std::string_view text) {
  return reinterpret_cast<const Bytef*>(text.data());
}

enum class Wrapper : std::uint8_t { zlib = 0, gzip = 16 };

std::string deflated(std::string_view bytes, Wrapper wrapper) {
  std::string out(2 * bytes.size() + 64, '\0');
  z_stream stream{};
  stream.next_in = bytes_of(bytes);
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  deflateInit2(&stream, 1, Z_DEFLATED, 9 + static_cast<int>(wrapper), 1, Z_DEFAULT_STRATEGY);
  require(deflate(&stream, Z_FINISH) == Z_STREAM_END, "zlib has room");
  out.resize(stream.total_out);
  deflateEnd(&stream);
  return out;
}

// Arrays. The first byte picks the reader, and may ask for the rest to be packed with gzip.

enum class ArrayReader : std::uint8_t { tensor, weights, shard, ids, lines };
constexpr unsigned packed = 128;

bool read_array(std::string_view input) {
  const unsigned choice = take_byte(input);
  const auto file = choice >= packed ? file_of(deflated(input, Wrapper::gzip)) : file_of(input);
  switch (static_cast<ArrayReader>(choice % 8)) {
    case ArrayReader::tensor: load_tensor(file).values<double>(); break;
    case ArrayReader::weights:
      for (const auto& [name, weight] : load_weights(file)) weight.values<double>();
      break;
    case ArrayReader::shard: {
      const Shard shard{1, 2, choice % 16 < 8 ? Partition::iid : Partition::contiguous};
      const auto part = load_dataset(file, file, shard).features().values<double>();
      const auto whole = Dataset(load_tensor(file)).select(shard.rows(count_rows(file)));
      const auto same = [](double a, double b) { return a == b || (a != a && b != b); };
      require(std::ranges::equal(part, whole.features().values<double>(), same),
              "a shard holds those rows of the whole");
      break;
    }
    case ArrayReader::ids: load_ids(file); break;
    default: load_lines(file);
  }
  return true;
}

Seeds array_seeds() {
  Seeds seeds;
  const auto add = [&](ArrayReader reader, const std::string& file) {
    const auto choice = static_cast<unsigned>(reader);
    seeds.push_back(byte(choice) + file);
    if (seeds.size() % 3 == 0) seeds.push_back(byte(choice + packed) + file);
    if (seeds.size() % 5 == 0) seeds.push_back(byte(choice) + deflated(file, Wrapper::gzip));
  };
  const auto add_array = [&](const std::string& file) {
    add(ArrayReader::tensor, file);
    add(ArrayReader::shard, file);
  };
  const auto six = [](std::size_t width) {
    std::string bytes;
    for (std::uint64_t i = 0; i < 6; ++i) bytes += little_endian(i, width);
    return bytes;
  };
  const auto npy = [&](const std::string& type, const char* by_column, const char* shape) {
    const std::string header = fmt::format(
        "{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", type, by_column, shape);
    return "\x93NUMPY\1\0"s + little_endian(header.size(), 2) + header + six(type.back() - '0');
  };
  const auto safetensors = [](const std::string& header, const std::string& data) {
    return little_endian(header.size(), 8) + header + data;
  };

  for (const auto& [code, width] : {std::pair(8, 1), {9, 1}, {11, 2}, {12, 4}, {13, 4}, {14, 8}}) {
    add_array("\0\0"s + byte(code) + byte(2) + big_endian(3) + big_endian(2) + six(width));
  }
  for (const char* type : {"|b1", "|u1", "<u2", ">u4", "<u8", ">i2", "<i8", "<f2", "<f4", ">f8"}) {
    add_array(npy(type, "False", "(3, 2)"));
    add_array(npy(type, "True", "(3, 1, 2)"));
  }
  for (const auto& [type, width] : {std::pair("BOOL", 1), {"I32", 4}, {"BF16", 2}, {"F64", 8}}) {
    add_array(
        safetensors(fmt::format(R"({{"x":{{"dtype":"{}","shape":[3,2],"data_offsets":[0,{}]}}}})",
                                type, 6 * width),
                    six(width)));
  }
  add(ArrayReader::weights,
      safetensors(R"({"__metadata__":{"format":"pt","weft_format":"1"},)"
                  R"("b":{"dtype":"F16","shape":[6],"data_offsets":[24,36]},)"
                  R"("e":{"dtype":"U8","shape":[0,9],"data_offsets":[0,0]},)"
                  R"("w":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}})",
                  six(4) + six(2)));
  add(ArrayReader::ids, npy("<i4", "False", "(6,)"));
  for (const ArrayReader reader : {ArrayReader::ids, ArrayReader::lines}) {
    add(reader, "\xEF\xBB\xBFone\r\n Zo\xC3\xAB\t\rthree\n\n");
  }
  return seeds;
}

// Tables, texts and lists of images. The first byte picks what follows the second, which gives the
// file's format.

enum class TableForm : std::uint8_t {
  file,                  ///< The rest of the first byte picks a recipe.
  recipe_and_file,       ///< JSON, a null byte, and a file.
  preparation_and_file,  ///< The same.
  recipe_and_summaries,  ///< Null bytes part what several sites might send.
};

/// Takes the text up to a null byte off an input.
std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

const std::vector<Recipe>& recipes() {
  static const std::vector<Recipe> all{
      {.label = "#1"},
      {.task = Task::binary,
       .label = "y",
       .categories = {"n"},
       .rename = {{"no.", "no"}},
       .more_labels = {"e"},
       .counts_classes = true},
      {.task = Task::regression, .label = "#2", .ignore = {"#1"}},
      {.label = "y", .features = {"n", "#3"}},
      {.label = "y",
       .rename_by_column = {{"n", {{"1", "2"}}}},
       .positive = "no",
       .varies_by_site = {"x"}},
      {.kind = DataKind::text, .context = 3},
      {.kind = DataKind::images, .label = "#1", .images = {.height = 2, .width = 3}},
      {.task = Task::survival, .label = "n", .more_labels = {"e"}}};
  return all;
}

RawData load_raw(DataKind kind, unsigned form, std::string_view bytes) {
  static const auto folder = [] {
    scratch().write("images/a.png", test::png_file(2, 2, {0, 80, 160, 240}));
    scratch().write("images/more/b.jpg", test::jpeg_file(2, 1, {0, 255}));
    return scratch() / "images";
  }();
  FileFormat format{.skip = form / 128, .folder = folder};
  format.encoding = std::array{"UTF-8", "UTF-8", "windows-1252", "UTF-16"}[form % 4];
  if ((form & 4U) != 0) format.delimiter = ';';
  if ((form & 8U) != 0) format.decimal = ',';
  if ((form & 16U) != 0) format.header = (form & 32U) != 0;
  if ((form & 64U) != 0) format.column = "#2";
  return RawData::load(kind, file_of(bytes), format);
}

/// Such a recipe is sound, and only slow.
bool has_large_images(const Recipe& recipe) {
  return recipe.kind == DataKind::images && recipe.images.height * recipe.images.width > 4096;
}

void prepare(const Preparation& preparation, const RawData& rows) {
  const Tensor features = preparation.features(rows);
  require(features.shape() == preparation.input().shape.at(features.size(0)),
          "prepared rows are what the model takes");
  preparation.apply(rows.share({0, 2}));
}

void save_and_load(const Preparation& preparation) {
  const std::string json = data::to_json(preparation);
  require(succeeds([&] { data::read_preparation(json); }), "a saved preparation can be loaded");
}

bool read_table(std::string_view input) {
  const unsigned choice = take_byte(input);
  const unsigned format = take_byte(input);
  const auto form = static_cast<TableForm>(choice % 4);
  if (form == TableForm::preparation_and_file) {
    const Preparation preparation = Preparation::load(file_of(take_part(input)));
    if (has_large_images(preparation.recipe())) return false;
    prepare(preparation, load_raw(preparation.recipe().kind, format, input));
    return true;
  }
  const Recipe recipe = form == TableForm::file ? recipes()[choice / 4 % 8 % recipes().size()]
                                                : data::read_recipe(take_part(input));
  if (form == TableForm::recipe_and_summaries) {
    std::map<std::string, data::Summary> sites;
    for (const char* site : {"a", "b"}) sites[site] = data::read_summary(take_part(input));
    data::pool(recipe, sites).input();
    return true;
  }
  if (has_large_images(recipe)) return false;
  const RawData rows = load_raw(recipe.kind, format, input);
  Holdout holdout{(choice >> 6U) * 0.25, 0, (choice & 32U) != 0 ? "#3" : ""};
  if (holdout.fraction == 0.5) holdout = holdout.with_fold(1, 2);
  const Preparation preparation = Preparation::fit(recipe, rows, holdout);
  prepare(preparation, rows);
  succeeds([&] { data::summarize_for_peer(rows.raw(), recipe, holdout, 2, {}); });
  const data::Split parts = rows.raw().split(preparation.fitted(), holdout, data::Reader::peer);
  require(recipe.kind == DataKind::text ||
              parts.training.size() + (parts.held ? parts.held->size() : 0) == rows.size(),
          "each row is on one side of the holdout");
  rows.raw().misfit(preparation.fitted(), holdout, 1);
  if (form == TableForm::recipe_and_file) save_and_load(preparation);
  return true;
}

Seeds table_seeds() {
  const std::vector<std::string> csv{
      "y,n,word,x,e,day\nyes,1,a,0.5,1,2024-01-31\nno,2,\"b, \"\"c\"\"\",-1e3,0,2024/2/29 8:30\n"
      "yes,3,NA,,1,1969-12-31T23:59:60.5-01:30\nno,4,Zo\xC3\xAB,7,0,\n",
      "\xEF\xBB\xBFsep=;\r\ny;n;x\r\n1;1,5;\"1.234,5\"\r\n0;2;3\r\n;;\r\n",
      "y\tn\tx\n1\t 2 \t\"a\nb\"\n0\t3\tc\n\n"};
  Seeds seeds;
  for (unsigned i = 0; i < recipes().size(); ++i) {
    const Recipe& recipe = recipes()[i];
    std::vector<std::string> files = csv;
    if (recipe.kind == DataKind::text) files = {"to be\r\nor n\xC3\xB6t to be"};
    if (recipe.kind == DataKind::images) files = {"y,file\ncat,a.png\ndog,more\\b\ncat,a\n"};
    const auto add = [&](TableForm form, const std::string& rest) {
      seeds.push_back(byte(4 * i + static_cast<unsigned>(form)) + byte(0) + rest);
    };
    for (const std::string& file : files) {
      if (succeeds([&] { read_table(byte(4 * i) + byte(0) + file); })) add(TableForm::file, file);
    }
    const Preparation fitted = Preparation::fit(recipe, load_raw(recipe.kind, 0, files[0]));
    const auto part = [](const auto& value) {
      std::string json = data::to_json(value);
      std::erase_if(json, [](char c) { return c == '\n' || c == '\t'; });
      return json + '\0';
    };
    const std::string summary = part(fitted.fitted().summary);
    add(TableForm::recipe_and_file, part(recipe) + files[0]);
    add(TableForm::preparation_and_file, part(fitted) + files[0]);
    add(TableForm::recipe_and_summaries, part(recipe) + summary + summary);
  }
  return seeds;
}

// Pictures. The first byte gives a size to scale to, and may ask for a PNG's pixels to be deflated.

/// With `change` applied to the pixels' chunks, and with every checksum right.
template <class Change>
std::string rewrite_png(std::string_view png, const Change& change) {
  std::string out(png.substr(0, 8));
  for (png.remove_prefix(out.size()); png.size() >= 12;) {
    const std::size_t size = png_get_uint_32(bytes_of(png));
    if (size > png.size() - 12) break;
    std::string chunk(png.substr(4, size + 4));
    if (chunk.starts_with("IDAT")) chunk = "IDAT" + change(chunk.substr(4));
    out += big_endian(chunk.size() - 4) + chunk;
    out += big_endian(crc32_z(0, bytes_of(chunk), chunk.size()));
    png.remove_prefix(size + 12);
  }
  return out.append(png);
}

bool read_picture(std::string_view input) {
  const unsigned choice = take_byte(input);
  std::string file(input);
  if (input.starts_with("\x89PNG")) {
    file = rewrite_png(input, [&](const std::string& pixels) {
      return choice >= packed ? deflated(pixels, Wrapper::zlib) : pixels;
    });
  }
  // With nothing after it, so that AddressSanitizer sees a read past its end.
  const std::vector<char> exact(file.begin(), file.end());
  const data::Image image = data::decode_image({exact.data(), exact.size()});
  require(std::ssize(image.rgb) == 3 * image.size.height * image.size.width,
          "a picture has three bytes a pixel");
  const data::Extent size{1 + choice % 8 * 3, 1 + choice / 8 % 8 * 3};
  const data::Extent whole = data::covering(image.size, size);
  const std::int64_t end = choice / 64 % 2;
  data::resample(
      image, {whole, end * (whole.height - size.height), end * (whole.width - size.width), size});
  return true;
}

Seeds picture_seeds() {
  const auto samples = [](std::size_t bytes_a_pixel, unsigned levels) {
    test::Bytes bytes(bytes_a_pixel * 9 * 5);
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = (i * 7) % levels;
    return bytes;
  };
  const auto inflated = [](const std::string& bytes) {
    std::string out(4096, '\0');
    uLongf size = out.size();
    uncompress(reinterpret_cast<Bytef*>(out.data()), &size, bytes_of(bytes), bytes.size());
    return out.substr(0, size);
  };
  Seeds seeds;
  for (const bool in_passes : {false, true}) {
    const test::Bytes exif = test::exif(in_passes ? 6 : 3, in_passes);
    for (const std::string& png :
         {test::png_file(9, 5, samples(1, 2), {PNG_COLOR_TYPE_GRAY, 1, in_passes}),
          test::png_file(9, 5, samples(4, 256), {PNG_COLOR_TYPE_GRAY_ALPHA, 16, in_passes}),
          test::png_file(9, 5, samples(3, 256), {PNG_COLOR_TYPE_RGB, 8, in_passes, {}, {}, exif}),
          test::png_file(9, 5, samples(1, 2),
                         {PNG_COLOR_TYPE_PALETTE, 4, in_passes, {{1, 2, 3}, {4, 5, 6}}, {9}})}) {
      seeds.push_back(byte(9) + png);
      seeds.push_back(byte(packed + 90) + rewrite_png(png, inflated));
    }
    for (const auto& [space, channels] :
         {std::pair(JCS_GRAYSCALE, 1), {JCS_RGB, 3}, {JCS_CMYK, 4}}) {
      seeds.push_back(byte(18) +
                      test::jpeg_file(9, 5, samples(channels, 256),
                                      {.given = space, .progressive = in_passes, .exif = exif}));
    }
  }
  return seeds;
}

}  // namespace

const Target arrays{"arrays", array_seeds, read_array};
const Target tables{"tables", table_seeds, read_table};
const Target pictures{"pictures", picture_seeds, read_picture};

}  // namespace weft::fuzz
