// Images: decoding and preparing them, and jobs on them through the real program.

#include <fmt/core.h>
#include <zlib.h>

#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <weft/files.hpp>
#include <weft/nn.hpp>
#include <weft/onnx.hpp>

#include "runtime/data/image.hpp"
#include "runtime/data/raw_data.hpp"
#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/pictures.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using data::decode_image;
using Ints = std::vector<int>;
using Names = std::vector<std::string>;
using Parts = std::initializer_list<std::string_view>;

Ints pixels(const std::string& file) {
  const auto rgb = decode_image(file).rgb;
  return {rgb.begin(), rgb.end()};
}

/// The first channel of every `step`th pixel of every `step`th row.
Ints reds(const data::Image& picture, std::int64_t step = 1) {
  Ints values;
  for (std::int64_t y = 0; y < picture.size.height; y += step) {
    for (std::int64_t x = 0; x < picture.size.width; x += step) {
      values.push_back(picture.rgb[static_cast<std::size_t>(3 * (y * picture.size.width + x))]);
    }
  }
  return values;
}

Bytes repeated(const Bytes& pixel, int count) {
  Bytes all;
  for (int i = 0; i < count; ++i) all.insert(all.end(), pixel.begin(), pixel.end());
  return all;
}

Bytes noise(std::size_t count) {
  Bytes values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<std::uint8_t>(i * i * 37 % 251);
  return values;
}

/// Another width and height in a PNG's header, with the checksum to match.
std::string png_claiming(std::string file, std::uint32_t width, std::uint32_t height) {
  auto* const bytes = reinterpret_cast<png_bytep>(file.data());
  png_save_uint_32(bytes + 16, width);
  png_save_uint_32(bytes + 20, height);
  png_save_uint_32(bytes + 29, static_cast<png_uint_32>(crc32(0, bytes + 12, 17)));
  return file;
}

std::string jpeg_claiming(std::string file, unsigned side) {
  auto* const frame = reinterpret_cast<png_bytep>(&file[file.find("\xFF\xC0")]);
  png_save_uint_16(frame + 5, side);
  png_save_uint_16(frame + 7, side);
  return file;
}

const std::string image_simulate = "[simulate]\nsites = 2\nimages = \"all\"\n";
const std::string image_job = R"([data]
kind = "images"
size = 6
resize = 7
random_crop = true
random_flip = true
[model]
layers = [{ type = "flatten" }, { type = "linear", out = 3 }]
[train]
dataset = "photos"
loss = "cross_entropy"
optimizer = { type = "adam", lr = 0.03 }
batch = 5
[evaluate]
images = "all"
holdout = 0.25
[federation]
rounds = 3
)" + image_simulate;

struct Albums : Workspace {
  /// Sixteen noisy pictures of each colour, of several sizes, as PNG and JPEG.
  void paint(const std::string& folder, const Names& colours) const {
    for (const std::string& colour : colours) {
      const std::size_t strong = std::string("rgb").find(colour[0]);
      for (unsigned i = 0; i < 16; ++i) {
        const unsigned width = 8 + i;
        Bytes samples = noise(width * 10 * 3);
        for (std::size_t k = 0; k < samples.size(); ++k) samples[k] /= k % 3 == strong ? 1 : 4;
        scratch.write(fmt::format("{}/{}/{:02}.{}", folder, colour, i, i % 2 == 0 ? "png" : "JPG"),
                      i % 2 == 0 ? png_file(width, 10, samples, {PNG_COLOR_TYPE_RGB})
                                 : jpeg_file(width, 10, samples, {JCS_RGB}));
      }
    }
  }

  void dot(const std::string& name, std::uint8_t grey = 0) const {
    scratch.write(name, png_file(1, 1, {grey}));
  }

  RawData load(const std::string& name, const FileFormat& format = {}) const {
    return RawData::load(DataKind::images, path(name), format);
  }

  /// Grey rows with values from 0 to 255, from a folder that has this picture in two classes.
  RowSource plain_rows(const std::string& picture, ImageRecipe images) {
    scratch.write("two/a/1.png", picture);
    scratch.write("two/b/1.png", picture);
    images.channels = 1;
    images.mean = {0};
    images.deviation = {1.0 / 255};
    recipe.images = images;
    return Preparation::fit(recipe, load("two")).source(load("two"));
  }

  Outcome train_images(const Edits& edits, const std::string& out = "run") const {
    return run_weft({"train", scratch.write("job.toml", edited(image_job, edits)), "--out",
                     path(out), "--overwrite"});
  }

  std::string trained(const Edits& edits, const std::string& out = "run") const {
    const Outcome outcome = train_images(edits, out);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return outcome.out;
  }

  /// Starts a node that publishes `images`, and gives its address in quotes.
  std::string site(const std::string& name, const std::string& images) {
    const auto config = scratch.write(
        name + ".toml", "datasets.photos.trust = ['home']\ndatasets.photos.images = " + images);
    nodes.emplace_back(
        weft_command({"node", "--name", name, "--listen", "127.0.0.1:0", "--config", config}));
    return '"' + nodes.back().wait_for_line("listening on ") + '"';
  }

  Recipe recipe{.kind = DataKind::images, .images = {.channels = 1, .height = 1, .width = 1}};
  std::deque<Process> nodes;
};

Ints rounded(const Dataset& rows) {
  Ints values;
  for (const float value : rows.features().values<float>()) {
    values.push_back(static_cast<int>(std::lround(value)));
  }
  return values;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(images, Albums)

BOOST_AUTO_TEST_CASE(every_kind_of_png_gives_what_a_viewer_shows_on_white) {
  BOOST_TEST(pixels(png_file(2, 1, {7, 200})) == (Ints{7, 7, 7, 200, 200, 200}));
  BOOST_TEST(pixels(png_file(2, 1, {1, 0}, {.depth = 1})) == (Ints{255, 255, 255, 0, 0, 0}));
  BOOST_TEST(pixels(png_file(1, 1, {2}, {.depth = 2})) == (Ints{170, 170, 170}));
  BOOST_TEST(pixels(png_file(1, 1, {0x80, 0x01}, {.depth = 16})) == (Ints{0x8001, 0x8001, 0x8001}));
  BOOST_TEST(pixels(png_file(1, 1, {1, 1, 2, 2, 255, 255}, {PNG_COLOR_TYPE_RGB, 16})) ==
             (Ints{257, 514, 65535}));
  BOOST_TEST(pixels(png_file(1, 2, {0, 1, 255, 255, 0, 1, 0, 0}, {PNG_COLOR_TYPE_GA, 16, true})) ==
             (Ints{1, 1, 1, 65535, 65535, 65535}));
  BOOST_TEST(pixels(png_file(1, 1, {0, 51}, {PNG_COLOR_TYPE_GA})) == (Ints{204, 204, 204}));
  BOOST_TEST(pixels(png_file(2, 1, {1, 2, 3, 255, 1, 2, 3, 0}, {PNG_COLOR_TYPE_RGBA})) ==
             (Ints{1, 2, 3, 255, 255, 255}));
  PngOptions indexed{.type = PNG_COLOR_TYPE_PALETTE, .depth = 4, .palette = {{1, 2, 3}, {4, 5, 6}}};
  BOOST_TEST(pixels(png_file(2, 1, {1, 0}, indexed)) == (Ints{4, 5, 6, 1, 2, 3}));
  indexed.palette_alpha = {0};
  BOOST_TEST(pixels(png_file(2, 1, {1, 0}, indexed)) == (Ints{4, 5, 6, 255, 255, 255}));
  const Bytes many = noise(11 * 9 * 3);
  BOOST_TEST(pixels(png_file(11, 9, many, {PNG_COLOR_TYPE_RGB, 8, true})) ==
             Ints(many.begin(), many.end()));
}

BOOST_AUTO_TEST_CASE(every_kind_of_jpeg_gives_its_colour) {
  const auto check = [](const Bytes& pixel, const JpegOptions& options, const Ints& wanted) {
    const Ints found = pixels(jpeg_file(9, 5, repeated(pixel, 45), options));
    BOOST_TEST_REQUIRE(found.size() == 3 * 45);
    for (std::size_t i = 0; i < found.size(); ++i)
      BOOST_TEST(std::abs(found[i] - wanted[i % 3]) <= 2);
  };
  check({90}, {}, {90, 90, 90});
  check({200, 100, 50}, {JCS_RGB}, {200, 100, 50});
  check({200, 100, 50}, {.given = JCS_RGB, .progressive = true}, {200, 100, 50});
  check({250, 125, 0, 204}, {JCS_CMYK}, {200, 100, 0});
  check({250, 125, 0, 204}, {JCS_CMYK, JCS_YCCK}, {200, 100, 0});
  BOOST_TEST(fails([] { pixels(jpeg_file(1, 1, {0}, {.arithmetic = true})); }, {"arithmetic"}));
}

BOOST_AUTO_TEST_CASE(exif_turns_a_picture_upright) {
  const std::vector<Ints> shown{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  Bytes blocks;  // A JPEG keeps a flat block of 8 x 8 exactly.
  for (int i = 0; i < 24 * 16; ++i) {
    blocks.push_back(static_cast<std::uint8_t>(1 + i / (24 * 8) * 3 + i % 24 / 8));
  }
  for (std::uint8_t turn = 1; turn <= 8; ++turn) {
    for (const bool big_endian : {false, true}) {
      const Bytes tiff = exif(turn, big_endian);
      const auto png = decode_image(png_file(3, 2, {1, 2, 3, 4, 5, 6}, {.exif = tiff}));
      BOOST_TEST(reds(png) == shown[turn - 1U]);
      BOOST_TEST(png.size.width == (turn < 5 ? 3 : 2));
      BOOST_TEST(reds(decode_image(jpeg_file(24, 16, blocks, {.exif = tiff})), 8) ==
                 shown[turn - 1U]);
    }
  }
  // Some versions of libpng write the chunk a second time, after the pixels.
  std::string twice = png_file(3, 2, {1, 2, 3, 4, 5, 6}, {.exif = exif(6, true)});
  twice.insert(twice.size() - 12, twice.substr(twice.find("eXIf") - 4, 12 + exif(6, true).size()));
  BOOST_TEST(reds(decode_image(twice)) == shown[5]);
  Bytes astray = exif(6, false);
  astray[7] = 0xFF;
  BOOST_TEST(reds(decode_image(jpeg_file(24, 16, blocks, {.exif = astray})), 8) == shown[0]);
}

BOOST_AUTO_TEST_CASE(a_file_that_is_cut_short_or_lies_is_refused) {
  const Bytes samples = noise(16 * 16);
  const std::string png = png_file(16, 16, samples);
  const std::string jpeg = jpeg_file(16, 16, samples);
  for (const std::string& whole : {png, jpeg, png_file(16, 16, samples, {.interlaced = true}),
                                   jpeg_file(16, 16, samples, {.progressive = true})}) {
    for (std::size_t size = 4; size < whole.size(); ++size) {
      BOOST_TEST(fails([&] { pixels(whole.substr(0, size)); }, {"truncated"}));
    }
  }
  const auto refused = [](const std::string& file, Parts parts) {
    BOOST_TEST(fails([&] { pixels(file); }, parts));
  };
  refused(jpeg.substr(0, jpeg.size() - 50) + "\xFF\xD9", {"damaged", "premature end"});
  const auto padded = [&](std::size_t cut, char filler) {
    return jpeg.substr(0, jpeg.size() - cut) + std::string(1000, filler) + "\xFF\xD9";
  };
  for (const char filler : {'\0', 'x'}) {
    BOOST_TEST(pixels(padded(2, filler)) == pixels(jpeg));
    refused(padded(50, filler), {"damaged"});
  }
  // Zeros in the middle, which stand for more pixels than the bytes that were lost.
  refused(std::string(jpeg).replace(jpeg.size() - 200, 100, 100, '\0'), {"damaged"});
  std::string flipped = png;
  flipped[png.size() / 2] ^= 1;
  refused(flipped, {"damaged"});
  constexpr std::size_t second_chunk = 33;
  for (const std::string type : {"eXIf", "tEXt", "IDAT"}) {
    refused(png.substr(0, second_chunk) + "\x7F\xFF\xFF\xFF" + type + "MM",
            {"a chunk claims 2147483647 bytes, and 2 follow"});
  }
  refused(png_claiming(png, 2'000'000'000, 1), {"2000000000 x 1", "the limit"});
  refused(png_claiming(png, 8000, 8000), {"8000 x 8000 pixels, too many for"});
  refused(png_claiming(png, 16, 17), {"damaged"});
  refused(png_claiming(png, 16, 15), {"damaged"});
  refused(jpeg_claiming(jpeg, 60'000), {"60000 x 60000", "the limit"});
  refused(jpeg_claiming(jpeg, 8000), {"8000 x 8000 pixels, too many for"});
  refused(jpeg_claiming(jpeg, 32), {"damaged"});
  refused("<html>", {"neither a PNG nor a JPEG"});
}

BOOST_AUTO_TEST_CASE(spare_bytes_before_a_jpegs_end_marker_are_passed_over) {
  for (const Bytes& samples : {noise(64 * 64), Bytes(64 * 64)}) {
    for (const bool progressive : {false, true}) {
      const std::string jpeg = jpeg_file(64, 64, samples, {.progressive = progressive});
      for (const std::size_t count : {1, 2, 9, 18, 700}) {
        const Bytes spare = noise(count + 1);
        std::string padded = jpeg;
        padded.insert(padded.end() - 2, spare.begin() + 1, spare.end());
        BOOST_TEST(pixels(padded) == pixels(jpeg));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(all_16_bits_reach_the_model_and_the_statistics) {
  const auto scan = [](int left, int right) {
    Bytes samples;
    for (const int value : {left, right, left, right}) {
      samples.insert(samples.end(),
                     {static_cast<std::uint8_t>(value / 256), static_cast<std::uint8_t>(value)});
    }
    return png_file(2, 2, samples, {.depth = 16});
  };
  scratch.write("ct/soft/1.png", scan(1000, 1002));
  scratch.write("ct/dense/1.png", scan(1100, 1122));
  const Preparation preparation = Preparation::fit(recipe, load("ct"));
  const data::Column channel = preparation.fitted().summary.features.at(0);
  BOOST_TEST(channel.mean * 65535 == 1056, boost::test_tools::tolerance(1e-9));
  BOOST_TEST(channel.deviation * 65535 == 55, boost::test_tools::tolerance(1e-9));
  preparation.save(path("preparation.json"));
  BOOST_TEST(rounded(Preparation::load(path("preparation.json")).apply(load("ct"))) ==
             (Ints{1, -1}));

  // A preparation of 8 bits, as each of Weft 0.1 is, gives its model what it was trained on.
  dot("old/soft/1.png", 3);
  dot("old/dense/1.png", 5);
  const Preparation old = Preparation::fit(recipe, load("old"));
  BOOST_TEST(old.features(load("ct")).values<float>() == (std::vector<float>{0, 0}));
  BOOST_TEST(mentions(load("ct").raw().misfit(old.fitted(), {}, 1).value(), {"16 bits"}));
  BOOST_TEST(!load("ct").raw().misfit(preparation.fitted(), {}, 1));
  BOOST_TEST(!load("old").raw().misfit(old.fitted(), {}, 1));
}

BOOST_AUTO_TEST_CASE(a_file_that_is_not_read_is_refused_by_its_name_and_format) {
  dot("set/a/1.png");
  for (const char* clutter : {"README", "a/labels.json", "a/desktop.ini", "download.zip"}) {
    scratch.write(fs::path("set") / clutter, "junk");
  }
  BOOST_TEST(load("set").size() == 1);
  const auto refused = [&](const std::string& name, const std::string& bytes, Parts parts) {
    scratch.write("set/" + name, bytes);
    BOOST_TEST(fails([&] { load("set"); }, {name, "only PNG and JPEG"}));
    BOOST_TEST(fails([&] { load("set"); }, parts));
    fs::remove(path("set/" + name));
  };
  refused("a/2.nii.gz", "junk", {"NIfTI"});
  refused("3.NII", "junk", {"NIfTI"});
  refused("a/IM0001", std::string(128, '\0') + "DICM", {"DICOM"});
  refused("a/4.npy", "junk", {});
  refused("a/more.zip", "junk", {});
  scratch.write("set/b/2.jpg", "RIFF....WEBP");
  BOOST_TEST(fails([&] { Preparation::fit(recipe, load("set")); }, {"2.jpg", "WebP"}));
}

BOOST_AUTO_TEST_CASE(an_images_hash_is_of_its_content_and_not_of_its_name_or_place) {
  const auto hashes = [&](const std::string& folder) {
    return load(folder).raw().row_hashes(recipe, data::Reader::owner);
  };
  dot("first/a/1.png", 1);
  dot("first/b/2.png", 2);
  dot("second/a/0.png", 3);
  dot("second/a/7.png", 2);
  BOOST_TEST(hashes("first").at(0) != hashes("first").at(1));
  BOOST_TEST(hashes("first").at(1) == hashes("second").at(1));
}

BOOST_AUTO_TEST_CASE(an_image_is_scaled_and_its_middle_cut_out) {
  const auto first = [&](const std::string& picture, const ImageRecipe& images) {
    return rounded(plain_rows(picture, images).take({0}));
  };
  BOOST_TEST(first(png_file(4, 1, {1, 2, 3, 4}), {.height = 1, .width = 2}) == (Ints{2, 3}));
  BOOST_TEST(first(png_file(1, 3, {1, 2, 3}), {.height = 1, .width = 1}) == Ints{2});
  BOOST_TEST(first(png_file(2, 1, {0, 100}), {.height = 1, .width = 4}) == (Ints{0, 25, 75, 100}));
  // Halving weighs the old pixels 3:3:1.
  BOOST_TEST(first(png_file(4, 2, repeated({0, 70, 140, 210}, 2)), {.height = 1, .width = 2}) ==
             (Ints{50, 160}));
  BOOST_TEST(first(png_file(3, 3, {1, 2, 3, 4, 5, 6, 7, 8, 9}),
                   {.height = 1, .width = 1, .resize = 3}) == Ints{5});
  BOOST_TEST(first(png_file(1, 1, {255, 0, 0}, {PNG_COLOR_TYPE_RGB}), {.height = 1, .width = 1}) ==
             Ints{76});
  BOOST_TEST(fails([&] { first(png_file(1, 1, {0}), {.resize = 100}); }, {"from 224 to 4096"}));
}

BOOST_AUTO_TEST_CASE(crops_and_flips_follow_the_key_and_need_one) {
  const std::string strip = png_file(4, 1, {1, 2, 3, 4});
  const RowSource rows =
      plain_rows(strip, {.height = 1, .width = 2, .random_crop = true, .random_flip = true});
  BOOST_TEST(rounded(rows.take({0})) == (Ints{2, 3}));
  std::set<Ints> seen;
  for (std::uint64_t key = 0; key < 60; ++key) seen.insert(rounded(rows.take({0}, key)));
  BOOST_TEST((seen == std::set<Ints>{{1, 2}, {2, 3}, {3, 4}, {2, 1}, {3, 2}, {4, 3}}));
  const std::vector<std::int64_t> same(20, 1);
  BOOST_TEST(rounded(rows.take(same, 5)) == rounded(rows.take(same, 5)));
  BOOST_TEST(rounded(rows.take(same, 5)) != rounded(rows.take(same, 6)));
  BOOST_TEST(rounded(plain_rows(strip, {.height = 1, .width = 2}).take(same, 5)) ==
             rounded(rows.take(same)));
}

BOOST_AUTO_TEST_CASE(sites_pool_their_classes_and_channels) {
  dot("north/ant/1.png", 0);
  dot("north/cat/1.png", 0);
  dot("south/1.png", 102);
  dot("south/2.png", 102);
  scratch.write("south/list.csv", "kind;file\r\ncat;1.png\r\nbee;2.png\r\n");
  recipe.label = "kind";
  std::map<std::string, data::Summary> summaries;
  for (const std::string name : {"north", "south/list.csv"}) {
    summaries[name] = load(name).raw().summarize(recipe, {}, data::Reader::peer, {});
  }
  data::pool(recipe, summaries).save(path("preparation.json"));
  const Preparation pooled = Preparation::load(path("preparation.json"));
  BOOST_TEST(pooled.classes() == (Names{"ant", "bee", "cat"}));
  const Dataset north = pooled.apply(load("north"));
  const Dataset south = pooled.apply(load("south/list.csv"));
  BOOST_TEST(north.labels()->values<std::int64_t>() == (std::vector<std::int64_t>{0, 2}));
  BOOST_TEST(south.labels()->values<std::int64_t>() == (std::vector<std::int64_t>{2, 1}));
  BOOST_TEST(north.features().values<float>() == (std::vector<float>{-1, -1}));
  BOOST_TEST(south.features().values<float>() == (std::vector<float>{1, 1}));

  dot("east/dog/1.png");
  BOOST_TEST(fails([&] { pooled.apply(load("east")); }, {"dog/1.png", "none of the classes"}));
  recipe.label = "file";
  BOOST_TEST(fails([&] { Preparation::fit(recipe, load("south/list.csv")); }, {"of the files"}));
}

BOOST_AUTO_TEST_CASE(a_folder_may_hold_strays_and_is_read_only_on_demand) {
  dot("set/NA/deep/1.PNG", 10);
  dot("set/b/2.jpeg", 20);
  for (const char* stray : {".DS_Store", "b/._2.jpeg", "b/Thumbs.db", "__MACOSX/b/2.jpeg",
                            ".cache/1.png", "notes/read.txt"}) {
    scratch.write(fs::path("set") / stray, "junk");
  }
  BOOST_TEST(load("set").files() == (Names{"NA/deep/1.PNG", "b/2.jpeg"}));
  const Preparation preparation = Preparation::fit(recipe, load("set"));
  BOOST_TEST(preparation.classes() == (Names{"NA", "b"}));

  const RowSource rows = preparation.source(load("set")).select({1, 0});
  scratch.write("set/b/2.jpeg", "");
  BOOST_TEST(rounded(rows.take({1})) == Ints{-1});
  BOOST_TEST(fails([&] { rows.take({0}); }, {"set/b/2.jpeg", "empty"}));
  BOOST_TEST(fails([&] { rows.take({2}); }, {"no row 2"}));

  std::stop_source stop;
  stop.request_stop();
  BOOST_TEST(
      fails([&] { load("set").raw().summarize(recipe, {}, data::Reader::peer, stop.get_token()); },
            {"stopped"}));

  dot("set/loose.png");
  BOOST_TEST(fails([&] { Preparation::fit(recipe, load("set")); }, {"loose.png", "no class's"}));
  scratch.write("set/b/3.WebP", "RIFF");
  BOOST_TEST(fails([&] { load("set"); }, {"3.WebP", "only PNG and JPEG"}));
  BOOST_TEST(fails([&] { load("set/notes"); }, {"holds no PNG or JPEG"}));
}

BOOST_AUTO_TEST_CASE(no_name_leads_out_of_the_published_folder) {
  dot("open/in/1.png");
  dot("open/in/2.png", 9);
  dot("open-not/secret.png");
  fs::create_symlink(path("open-not/secret.png"), path("open/link.png"));
  const auto listed = [&](const std::string& name) {
    scratch.write("open/list.csv", "in/1.png,a\n" + name + ",b\n");
    return load("open/list.csv");
  };
  for (const std::string& name :
       Names{"../open-not/secret.png", "..\\open-not\\secret.png", path("open-not/secret.png"),
             "in/../../open-not/secret.png", "link.png", "link"}) {
    BOOST_TEST(fails([&] { listed(name); }, {"list.csv", "line 2", "outside the folder"}));
  }
  BOOST_TEST(fails([&] { listed("in/3.png"); }, {"line 2", "in/3.png", "No such file"}));
  BOOST_TEST(fails([&] { load("open"); }, {"link.png", "outside the folder"}));

  recipe.label = "#2";
  for (const std::string& name : Names{"in\\2.png", path("open/in/2.png"), "in/2"}) {
    BOOST_TEST(Preparation::fit(recipe, listed(name)).classes() == (Names{"a", "b"}));
  }
  dot("open/in/2.JPG");
  BOOST_TEST(fails([&] { listed("in/2"); }, {"line 2", "several images have that name"}));
  const RawData rows = listed("in/2.png");
  fs::rename(path("open/link.png"), path("open/in/2.png"));
  BOOST_TEST(fails([&] { Preparation::fit(recipe, rows); }, {"2.png", "outside the folder"}));

  dot("loop/a/1.png");
  fs::create_directory_symlink("..", path("loop/a/up"));
  BOOST_TEST(fails([&] { load("loop"); }, {"over 16 deep"}));
}

BOOST_AUTO_TEST_CASE(a_folder_goes_from_a_job_file_to_predictions) {
  paint("all", {"red", "green", "blue"});
  BOOST_TEST(mentions(trained({}), {"colour images of 6 x 6", R"("blue", "green", "red")"}));
  nlohmann::json first;
  std::istringstream(scratch.read("run/metrics.jsonl")) >> first;
  int held = 0;
  for (const auto& site : first.at("holdout_sites")) held += site.at("rows").get<int>();
  BOOST_TEST(held > 0);
  BOOST_TEST(metrics().back().at("samples") == 48 - held);
  BOOST_TEST(metrics().back().at("holdout_accuracy") > 0.9);
  BOOST_TEST(metrics().back().at("test_accuracy") > 0.9);

  const auto predicted = [&](const std::string& input) {
    const Outcome outcome = run_weft({"predict", path("run"), path(input), "--out", path("y.csv")});
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return scratch.read("y.csv");
  };
  BOOST_TEST(mentions(predicted("all/green"), {"file,prediction,", "\n\"15.JPG\",\"green\","}));
  BOOST_TEST(mentions(predicted("all/red/00.png"), {"\n\"00.png\",\"red\","}));
  scratch.write("new.csv", "all/blue/02.png\nall/red/03.JPG\n");
  BOOST_TEST(mentions(predicted("new.csv"), {"02.png\",\"blue\",", "03.JPG\",\"red\","}));

  trained({{"sites = 2", "sites = 2\nin_process = true"}}, "inside");
  BOOST_TEST((scratch.read("inside/model.safetensors") == scratch.read("run/model.safetensors")));
  trained({{"random_flip = true", ""}}, "plain");
  BOOST_TEST((scratch.read("plain/model.safetensors") != scratch.read("run/model.safetensors")));
}

BOOST_AUTO_TEST_CASE(an_imported_model_is_fine_tuned_and_exported_with_its_preparation) {
  paint("all", {"red", "green", "blue"});
  manual_seed(0);
  nn::Sequential net;
  net.then<nn::Conv2d>(3, 8, 1).then<nn::BatchNorm2d>(8).then<nn::AdaptiveAvgPool2d>(1);
  net.then<nn::Flatten>().then<nn::Linear>(8, 3);
  save_onnx(path("start.onnx"), trace(net, {"x", {batch, 3, 6, 6}}));
  trained({{R"(layers = [{ type = "flatten" }, { type = "linear", out = 3 }])",
            "file = 'start.onnx'\nfreeze = ['0', '1']"},
           {"lr = 0.03", "lr = 0.1"}});
  BOOST_TEST(metrics().back().at("test_accuracy") > 0.9);
  const Weights tuned = load_weights(path("run/model.safetensors"));
  for (const auto& [name, start] : net.state_dict()) {
    BOOST_TEST((tuned.at(name).values<double>() != start.values<double>()) == (name[0] == '4'),
               name);
  }

  BOOST_TEST(run_weft({"export", path("run"), "--out", path("tuned.onnx")}).status == 0);
  const auto predicted = [&](const std::string& model) {
    const Outcome outcome = run_weft({"predict", path(model), path("all"), "--out", path("y.csv")});
    return outcome.status == 0 ? scratch.read("y.csv") : outcome.err;
  };
  BOOST_TEST(mentions(predicted("tuned.onnx"), {"\n\"green/15.JPG\",\"green\","}));
  BOOST_TEST(predicted("tuned.onnx") == predicted("run"));
  BOOST_TEST(mentions(predicted("start.onnx"), {"has no preparation"}));
}

BOOST_AUTO_TEST_CASE(real_sites_may_lack_a_class_and_hide_their_paths) {
  paint("all", {"red", "green", "blue"});
  paint("hidden", {"red", "blue"});
  std::string list = "photo,colour\n";
  for (const std::string& name : load("all").files()) {
    if (name[0] != 'r') list += name + "," + name.substr(0, name.find('/')) + "\n";
  }
  scratch.write("list.csv", list);
  const std::string both = site("north", R"("hidden")") + ", " +
                           site("south", R"({ file = "list.csv", column = 1, folder = "all" })");
  const Edits edits{{image_simulate, "sites = [" + both + "]\n"},
                    {"size = 6", "size = 6\nlabel = \"colour\""}};
  BOOST_TEST(mentions(trained(edits), {"3 classes"}));
  BOOST_TEST(metrics().back().at("test_accuracy") > 0.9);

  scratch.write("hidden/red/01.JPG", scratch.read("hidden/red/01.JPG").substr(0, 700));
  const Outcome outcome = train_images(edits);
  BOOST_TEST(mentions(outcome.err, {"north", "image 18", "truncated"}));
  for (const char* secret : {"hidden", "01.JPG"}) {
    BOOST_TEST(outcome.err.find(secret) == std::string::npos);
  }
}

BOOST_AUTO_TEST_CASE(mistakes_in_a_job_on_images) {
  paint("all", {"red", "green", "blue"});
  const auto refused = [&](const Edits& edits, Parts parts) {
    const Outcome outcome = train_images(edits);
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, parts));
  };
  refused({{"resize = 7", "resize = 5"}}, {"job.toml:4", "data.resize"});
  refused({{"resize = 7", "mean = [0.5, 0.5]\nstd = 1"}}, {"data.mean", "a list of 3"});
  refused({{"resize = 7", "mean = 128\nstd = 1"}}, {"data.mean"});
  refused({{"0.25", "0.25\ngroup = 1"}}, {"a folder has no column"});
  scratch.write("test/red/cut.png", scratch.read("all/red/00.png").substr(0, 60));
  refused({{"\"all\"\nholdout", "\"test\"\nholdout"}}, {"test/red/cut.png", "truncated"});
}

BOOST_AUTO_TEST_CASE(init_writes_jobs_for_a_folder_and_a_list) {
  paint("all", {"red", "green"});
  std::string list = "photo,width\n";
  int width = 0;
  for (const std::string& name : load("all").files()) list += fmt::format("{},{}\n", name, ++width);
  scratch.write("all/list.csv", list);
  const auto first_job = [&](const Names& arguments) {
    const Outcome job = run_weft(arguments);
    BOOST_TEST_REQUIRE(job.status == 0, job.err);
    return trained({{image_job, job.out}, {"rounds = 10", "rounds = 1"}});
  };
  BOOST_TEST(mentions(first_job({"init", path("all")}), {"holdout_accuracy"}));
  BOOST_TEST(
      mentions(first_job({"init", path("all/list.csv"), "--column", "1", "--label", "width"}),
               {"holdout_rmse"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
