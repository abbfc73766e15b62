// Images with masks: reading and preparing them, their Dice scores, and jobs on them.

#include <fmt/core.h>

#include <boost/test/unit_test.hpp>
#include <cmath>
#include <numeric>
#include <set>
#include <weft/functional.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>

#include "runtime/data/scan.hpp"
#include "runtime/train/metrics.hpp"
#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/pictures.hpp"
#include "tests/support/scans.hpp"

namespace weft::test {
namespace {

using Floats = std::vector<float>;
using Labels = std::vector<std::int64_t>;
using Voxels = std::vector<std::int16_t>;
constexpr auto each = boost::test_tools::per_element();

const std::string mask_job = R"([data]
masks = true
size = 8
channels = 1
resize = "none"
random_crop = true
random_flip = true
[model]
layers = [{ type = "conv2d", out = 2, kernel = 1 }]
[train]
dataset = "scans"
loss = "cross_entropy"
optimizer = { type = "adam", lr = 0.3 }
batch = 2
[federation]
rounds = 3
[simulate]
sites = 2
images = "images"
masks = "masks"
[evaluate]
holdout = 0.3
images = "images"
masks = "masks"
)";

/// A model that scores each voxel by itself.
struct VoxelModel : nn::Module {
  nn::Linear& linear = add<nn::Linear>("linear", 2, 3);

  Tensor forward(const Tensor& x) override {
    return permute(linear(permute(x, {0, 2, 3, 4, 1})), {0, 4, 1, 2, 3});
  }
};

struct Scans : Workspace {
  Recipe recipe{.kind = DataKind::images,
                .task = Task::segmentation,
                .images = {.channels = 1, .height = 2, .width = 2, .mean = {0}, .deviation = {1}}};

  RawData load() const {
    return RawData::load(DataKind::images, path("images"), {.masks = path("masks")});
  }
  RowSource rows() const { return Preparation::fit(recipe, load()).source(load()); }

  /// The labels of a 2 x 2 image with this mask.
  Labels labels_of(const std::string& mask) const {
    scratch.write("images/a.png", png_file(2, 2, {0, 1, 2, 3}));
    scratch.write("masks/a.png", mask);
    return rows().all().labels().value().values<std::int64_t>();
  }

  data::Volume read(const std::string& file) const {
    return data::read_nifti(scratch.write("scan.nii", file)).volume;
  }

  /// Pictures of 13 x 10, whose bright pixels are the foreground.
  void paint() const {
    for (unsigned i = 0; i < 20; ++i) {
      Bytes image(130);
      Bytes mask(130);
      for (unsigned k = 0; k < 130; ++k) {
        mask[k] = (k * k + i) % 7 < 3 ? 255 : 0;
        image[k] = static_cast<std::uint8_t>((mask[k] == 0 ? 30 : 180) + (k + i) % 40);
      }
      scratch.write(fmt::format("images/{}.png", i), png_file(13, 10, image));
      scratch.write(fmt::format("masks/{}_mask.png", i), png_file(13, 10, mask));
    }
  }

  Outcome train_masks(const Edits& edits, const std::string& out = "run") const {
    return train({{small_job, edited(mask_job, edits)}}, out);
  }

  Outcome predict(const std::string& input, const std::string& out) const {
    return run_weft({"predict", path("run"), path(input), "--out", path(out)});
  }
};

/// Evaluates a model that gives `given` for rows of two pixels whose labels are `wanted`.
Evaluation evaluated(const Labels& given, const Labels& wanted, std::int64_t min_rows = 1) {
  const Port scores{"scores", {batch, 3, 1, 2}};
  const auto loss = [](const Tensor& a, const Tensor& b) {
    return cross_entropy(a, b, {.ignore_index = ignored_label});
  };
  const Tensor logits =
      eq(tensor(given, {given.size() / 2, 1, 1, 2}), tensor(Labels{0, 1, 2}, {3, 1, 1}));
  return detail::evaluate_at_least({min_rows}, trace([](const Tensor& x) { return x * 2; }, scores),
                                   trace(loss, scores, {"labels", {batch, 1, 2}, DType::int64}),
                                   Dataset(logits, tensor(wanted, {wanted.size() / 2, 1, 2})),
                                   Task::segmentation);
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(segmentation, Scans)

BOOST_AUTO_TEST_CASE(a_mask_of_two_classes_gives_the_same_labels_however_it_is_saved) {
  recipe.images.classes = {{0, "background"}, {1, "lesion"}};
  for (const std::string& mask :
       {png_file(2, 2, {0, 1, 1, 0}), png_file(2, 2, {0, 255, 255, 0}),
        png_file(2, 2, {0, 1, 1, 0}, {PNG_COLOR_TYPE_GRAY, 1}),
        png_file(2, 2, {0, 0, 255, 255, 255, 255, 0, 0}, {PNG_COLOR_TYPE_GRAY, 16}),
        png_file(2, 2, {0, 0, 255, 255, 255, 255, 0, 0}, {PNG_COLOR_TYPE_GRAY_ALPHA}),
        png_file(2, 2, {0, 1, 1, 0},
                 {PNG_COLOR_TYPE_PALETTE, 2, true, {{9, 9, 9}, {200, 0, 0}}})}) {
    BOOST_TEST(labels_of(mask) == Labels({0, 1, 1, 0}), each);
  }
  BOOST_TEST(
      fails([&] { labels_of(png_file(2, 2, {0, 1, 255, 0})); }, {"a.png", "none of the classes"}));
  recipe.images.unlabelled = 255;
  recipe.rename = {{"7", "1"}};
  BOOST_TEST(labels_of(png_file(2, 2, {0, 1, 255, 7})) == Labels({0, 1, ignored_label, 1}), each);
}

BOOST_AUTO_TEST_CASE(without_given_classes_each_value_is_one) {
  BOOST_TEST(labels_of(png_file(2, 2, {0, 0, 1, 0, 0, 30, 0, 4}, {PNG_COLOR_TYPE_GRAY, 16})) ==
                 Labels({0, 3, 2, 1}),
             each);
  BOOST_TEST(fails([&] { labels_of(jpeg_file(2, 2, {0, 0, 9, 9})); }, {"JPEG"}));
  BOOST_TEST(
      fails([&] { labels_of(png_file(2, 1, {0, 1})); }, {"mask is 1 x 2, and its image 2 x 2"}));
  BOOST_TEST(fails([&] { labels_of(png_file(1, 1, {9, 0, 0}, {PNG_COLOR_TYPE_RGB})); }, {"RGB"}));
  scratch.write("images/b.png", png_file(1, 1, {0}));
  BOOST_TEST(fails([&] { load(); }, {"\"b.png\" has no mask"}));
}

BOOST_AUTO_TEST_CASE(an_image_and_its_mask_get_the_same_crops_and_flips) {
  Voxels voxels(5 * 4 * 3);
  std::iota(voxels.begin(), voxels.end(), 0);
  for (const char* name : {"images/a_0000.nii", "masks/a.nii"})
    scratch.write(name, nifti_file({5, 4, 3}, voxels));
  recipe.images.depth = 2;
  recipe.images.resize = ImageRecipe::own_size;
  recipe.images.random_crop = recipe.images.random_flip = true;
  const RowSource source = rows();
  const Dataset drawn = source.take(Labels(600, 0), 1);
  const Labels labels = drawn.labels().value().values<std::int64_t>();
  BOOST_TEST(drawn.features().values<std::int64_t>() == labels);
  std::set<Labels> crops;
  for (auto row = labels.begin(); row != labels.end(); row += 8) crops.emplace(row, row + 8);
  BOOST_TEST(crops.size() == 4 * 3 * 2 * 2);
  BOOST_TEST(source.all().features().values<float>() == Floats({7, 8, 12, 13, 27, 28, 32, 33}),
             each);
}

// The values are those of PyTorch's interpolate: "nearest-exact", and "bilinear" with antialias.
BOOST_AUTO_TEST_CASE(resizing_gives_a_mask_no_new_value) {
  const data::Volume line{{1, 1, 5}, 1, {0, 8, 0, 4, 4}};
  const data::Box box{{1, 1, 2}, {}, {1, 1, 2}};
  BOOST_TEST(data::resample_nearest(line, box).values == Floats({8, 4}), each);
  const Floats smooth = data::resample(line, box).values;
  BOOST_TEST(smooth[0] == 3.4545455F, boost::test_tools::tolerance(1e-6F));
  BOOST_TEST(smooth[1] == 3.272727F, boost::test_tools::tolerance(1e-6F));
}

BOOST_AUTO_TEST_CASE(a_nifti_file_gives_the_same_volume_however_it_is_stored) {
  const Floats wanted{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22};
  const NiftiOptions turned{.affine = {0, 0, -2, 9, 1, 0, 0, 0, 0, 1, 0, 0}};
  for (const std::string& file :
       {nifti_file({3, 2, 2}, wanted, {.datatype = 16}),
        nifti_file({3, 2, 2, 1}, std::vector<double>(wanted.begin(), wanted.end()),
                   {.datatype = 64, .big_endian = true}),
        nifti_file({3, 2, 2}, Voxels{5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
                   {.slope = 2, .intercept = -10}),
        nifti_file({2, 2, 3}, Voxels{4, 10, 16, 22, 2, 8, 14, 20, 0, 6, 12, 18}, turned)}) {
    BOOST_TEST(read(file).size == data::Sides({2, 2, 3}), each);
    BOOST_TEST(read(file).values == wanted, each);
  }
  BOOST_TEST(read(nifti_file({1, 2, 2, 3}, wanted, {.datatype = 16})).channels == 3);
  BOOST_TEST(read(nifti_file({2, 1}, Floats{NAN, 3}, {.datatype = 16})).values == Floats({0, 3}),
             each);
}

BOOST_AUTO_TEST_CASE(a_bad_nifti_file_is_refused) {
  const auto refused = [&](const std::string& file, std::string_view cause) {
    BOOST_TEST(fails([&] { read(file); }, {"scan.nii", cause}));
  };
  refused(nifti_file({30'000, 30'000, 30'000}, Voxels(4)), "over 268435456 values");
  refused(nifti_file({600, 600, 600}, Voxels(4)), "truncated");
  refused(nifti_file({2, -2}, Voxels(4)), "axis of -2");
  refused(nifti_file({2, 2}, Voxels(6), {.datatype = 128}), "RGB24");
  refused("junk", "not a NIfTI file");

  recipe.images.depth = 2;
  scratch.write("images/a.nii", nifti_file({2, 2, 2}, Voxels(8)));
  scratch.write("masks/a.nii", nifti_file({2, 2, 2}, Voxels(8),
                                          {.affine = {-1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}}));
  BOOST_TEST(fails([&] { rows(); }, {"affine"}));
  scratch.write("masks/a.nii", nifti_file({2, 2, 2}, Voxels(8, 1), {.slope = 0.5}));
  BOOST_TEST(fails([&] { rows(); }, {"whole numbers"}));
}

BOOST_AUTO_TEST_CASE(volumes_with_the_same_borders_are_held_out_by_their_content) {
  for (std::int16_t i = 0; i < 2; ++i) {
    Voxels voxels(8000);
    voxels[4000] = i;
    for (const char* folder : {"images", "masks"}) {
      scratch.write(fmt::format("{}/{}.nii", folder, i), nifti_file({20, 20, 20}, voxels));
    }
  }
  const auto hashes = load().raw().row_hashes(recipe, data::Reader::owner);
  BOOST_TEST(hashes.at(0) != hashes.at(1));
}

BOOST_AUTO_TEST_CASE(dice_over_sites_is_that_of_all_their_pixels) {
  const Evaluation north = evaluated({0, 1, 1, 1}, {0, 1, 0, ignored_label});
  const Evaluation south = evaluated({1, 0, 2, 2}, {1, 1, 2, 1});
  BOOST_TEST(std::isnan(north.class_dice()[2]));
  BOOST_TEST(north.dice().value() == 2.0 / 3);
  const Evaluation all = combine({{"north", north}, {"south", south}});
  BOOST_TEST(all.class_dice() == std::vector({2.0 / 4, 4.0 / 7, 2.0 / 3}), each);
  BOOST_TEST(all.accuracy.value() == 4.0 / 7, boost::test_tools::tolerance(1e-12));
}

BOOST_AUTO_TEST_CASE(a_class_of_too_few_rows_is_withheld_with_the_background) {
  const Labels labels{0, 0, 0, 1, 0, 1, 0, 2};
  const std::vector<double> scores = evaluated(labels, labels, 2).class_dice();
  BOOST_TEST(std::isnan(scores[0]));
  BOOST_TEST(scores[1] == 1);
  BOOST_TEST(std::isnan(scores[2]));
}

BOOST_AUTO_TEST_CASE(a_classifier_gives_no_counts_of_its_classes) {
  detail::MetricAccumulator counts(Task::segmentation, {});
  counts.add(tensor(Floats{1, 0}, {1, 2}), tensor(Labels{0}), Labels{0}, {true});
  BOOST_TEST(counts.result().overlaps.empty());
}

BOOST_AUTO_TEST_CASE(masks_may_be_listed_or_lie_among_the_images) {
  for (const char* name : {"all/a.png", "all/b.png"})
    scratch.write(name, png_file(2, 2, {0, 1, 2, 3}));
  scratch.write("all/a_mask.png", png_file(2, 2, {0, 0, 0, 1}));
  scratch.write("all/b-seg.PNG", png_file(2, 2, {1, 0, 0, 0}));
  const auto list =
      scratch.write("all/list.csv", "mask,photo\na_mask.png,a.png\nb-seg.PNG,b.png\n");
  for (const RawData& both : {RawData::load(DataKind::images, path("all"), {.masks = path("all")}),
                              RawData::load(DataKind::images, list, {.mask_column = "mask"})}) {
    const Dataset prepared = Preparation::fit(recipe, both).apply(both);
    BOOST_TEST(prepared.labels().value().values<std::int64_t>() == Labels({0, 0, 0, 1, 1, 0, 0, 0}),
               each);
  }
}

BOOST_AUTO_TEST_CASE(a_job_on_pictures_reports_dice_and_predicts_whole_masks) {
  paint();
  const Outcome outcome = train_masks({});
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(mentions(outcome.out, {"test_dice 1.0000", "holdout_class_dice 1.0000 1.0000"}));
  BOOST_TEST(metrics().back().at("holdout_dice") == 1);
  BOOST_TEST(mentions(scratch.read("run/metrics.jsonl"), {"\"test_class_dice\":[1.0,1.0]"}));
  BOOST_TEST(mentions(scratch.read("run/report.html"),
                      {"<h2>Each class", "\"col\">Dice<", "<bdi>255</bdi></th><td>1.000"}));

  BOOST_TEST(predict("images", "out").status == 0);
  BOOST_TEST(data::decode_mask(scratch.read("out/7.png")).rgb ==
             data::decode_mask(scratch.read("masks/7_mask.png")).rgb);
  BOOST_TEST(mentions(predict("images", "images").err, {"would replace"}));
  BOOST_TEST(mentions(predict("images", "out.csv").err, {"must be a folder"}));

  const Edits one_logit{{"out = 2", "out = 1"}, {"cross_entropy", "bce_with_logits"}};
  BOOST_TEST_REQUIRE(train_masks(one_logit, "logit").status == 0);
  BOOST_TEST(metrics("logit").back().at("test_dice") == 1);
  BOOST_TEST(
      mentions(train_masks({{"out = 2", "out = 3"}}, "no").err, {"[batch, 2, 8, 8]", "\"255\""}));
  BOOST_TEST(mentions(train_masks({{"masks = \"masks\"\n", ""}}, "no").err, {"needs masks"}));
}

BOOST_AUTO_TEST_CASE(a_job_on_volumes_trains_with_a_dice_loss_and_keeps_their_geometry) {
  const NiftiOptions turned{.affine = {0, 0, -2, 9, 1, 0, 0, 3, 0, -1, 0, 4}};
  constexpr std::size_t count = 6 * 5 * 4;
  for (std::size_t i = 0; i < 12; ++i) {
    Voxels image(2 * count);
    Voxels mask(count);
    for (std::size_t k = 0; k < count; ++k) {
      const std::size_t own = (k * k / 5 + i) % 3;
      mask[k] = static_cast<std::int16_t>(2 * own);
      image[k] = static_cast<std::int16_t>((own == 1 ? 900 : -100) + static_cast<int>(i));
      image[count + k] = own == 2 ? 50 : 0;
    }
    scratch.write(fmt::format("images/{}.nii", i), nifti_file({6, 5, 4, 2}, image, turned));
    scratch.write(fmt::format("masks/{}.nii", i), nifti_file({6, 5, 4}, mask, turned));
  }
  manual_seed(1);
  VoxelModel model;
  trace(model, {"x", {batch, 2, 4, 4, 4}}).save(path("model.plan"));
  const auto dice_loss = [](const Tensor& logits, const Tensor& labels) {
    const Tensor wanted =
        eq(unsqueeze(labels, 1), tensor(Labels{0, 1, 2}, {3, 1, 1, 1})).to(DType::float32);
    const Tensor given = softmax(logits, 1);
    return 1 - 2 * sum(given * wanted) / sum(given + wanted);
  };
  trace(dice_loss, {"logits", {batch, 3, 4, 4, 4}}, {"labels", {batch, 4, 4, 4}, DType::int64})
      .save(path("dice.plan"));
  const Outcome outcome = train_masks(
      {{"size = 8\nchannels = 1", "size = [4, 4, 4]\nchannels = 2"},
       {R"(layers = [{ type = "conv2d", out = 2, kernel = 1 }])", "file = \"model.plan\""},
       {"\"cross_entropy\"", "{ file = \"dice.plan\" }\nepochs = 3"}});
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  BOOST_TEST(metrics().back().at("holdout_dice") == 1);

  BOOST_TEST_REQUIRE(predict("images/3.nii", "mask.nii.gz").status == 0);
  BOOST_TEST(scratch.read("mask.nii.gz").starts_with("\x1F\x8B"));
  const data::Nifti given = data::read_nifti(path("mask.nii.gz"));
  const data::Nifti wanted = data::read_nifti(path("masks/3.nii"));
  BOOST_TEST(given.volume.values == wanted.volume.values);
  BOOST_TEST((given.geometry.affine == wanted.geometry.affine));
  BOOST_TEST(given.geometry.lengths == wanted.geometry.lengths);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
