// Images with masks as raw data: their statistics, and their rows for a model, which are made batch
// by batch.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/data/image_preprocessing.hpp"
#include "runtime/data/mask_classes.hpp"
#include "runtime/data/mask_index.hpp"
#include "runtime/data/scan.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/table_view.hpp"

namespace weft::data {
namespace {

/// More values than this in masks of no given classes suggest that they were smoothed.
constexpr std::size_t max_surveyed_classes = 200;

Scan read_row(const MaskedImages& files, std::size_t row, const ImageRecipe& recipe,
              Reader reader) {
  Scan scan;
  files.images.visit(row, reader, [&](const auto& file) { scan = read_scan(file, recipe); });
  return scan;
}

/// The part of an image that a row has. Without `augmentation`, it is centred.
Box box_of(const Sides& image, const ImageRecipe& recipe,
           const std::optional<Augmentation>& augmentation) {
  Box box{.whole = resized_size(image, recipe), .size = crop_size(recipe)};
  const Augmentation drawn = augmentation.value_or(Augmentation());
  for (std::size_t axis = 0; const std::uint64_t random : {drawn.front, drawn.top, drawn.left}) {
    box.start[axis] =
        crop_start(box.whole[axis] - box.size[axis], augmentation && recipe.random_crop, random);
    ++axis;
  }
  return box;
}

/// The mean and deviation of one channel, over images of one size.
class ChannelMoments {
 public:
  void add(std::span<const float> values) {
    const auto size = static_cast<double>(values.size());
    const double own_mean = std::accumulate(values.begin(), values.end(), 0.0) / size;
    for (const float value : values) squares_ += (value - own_mean) * (value - own_mean) / size;
    const double step = own_mean - mean_;
    mean_ += step / static_cast<double>(++images_);
    squares_ += step * (own_mean - mean_);
  }

  Column column(std::size_t channel) const {
    return {.name = fmt::format("channel {}", channel + 1),
            .count = images_,
            .mean = mean_,
            .deviation = images_ > 0 ? std::sqrt(squares_ / static_cast<double>(images_)) : 0};
  }

 private:
  std::int64_t images_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

/// Makes the rows of a RowSource.
struct ScanBatcher {
  std::shared_ptr<const MaskedImages> files;
  Fitted fitted;
  bool with_labels;
  Reader reader;

  Dataset operator()(const std::vector<std::int64_t>& rows,
                     std::optional<std::uint64_t> key) const {
    const ImageRecipe& recipe = fitted.recipe.images;
    check_image_batch(rows.size(), recipe.channels * voxels_of(crop_size(recipe)));
    std::vector<float> values;
    std::vector<std::int64_t> labels;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const auto row = static_cast<std::size_t>(rows[i]);
      Scan scan = read_row(*files, row, recipe, reader);
      const std::optional<Augmentation> augmentation = draw_augmentation(key, i);
      const Box box = box_of(scan.volume.size, recipe, augmentation);
      const bool mirrors = augmentation && recipe.random_flip && augmentation->flip % 2 == 1;
      if (with_labels) append_labels(row, scan, box, mirrors, labels);
      Volume part = resample(std::move(scan.volume), box);
      if (mirrors) mirror(part);
      standardize(part, fitted);
      values.insert(values.end(), part.values.begin(), part.values.end());
    }
    const Shape shape = input_of(fitted.recipe).value().shape.at(std::ssize(rows));
    const Tensor features = tensor(values, shape);
    return with_labels ? Dataset(features, tensor(labels, mask_shape(shape))) : Dataset(features);
  }

  void append_labels(std::size_t row, const Scan& scan, const Box& box, bool mirrors,
                     std::vector<std::int64_t>& labels) const {
    files->masks.visit(row, reader, [&](const auto& file) {
      Volume mask = read_mask(file, &scan);
      const auto classes = labels_in(mask, fitted.recipe, class_values(fitted));
      mask = resample_nearest(std::move(mask), box);
      if (mirrors) mirror(mask);
      for (const float value : mask.values) {
        const auto found = classes.find(std::lround(value));
        labels.push_back(found == classes.end() ? ignored_label : found->second);
      }
    });
  }
};

class Segmentation final : public Raw {
 public:
  explicit Segmentation(MaskedImages files)
      : files_(std::make_shared<const MaskedImages>(std::move(files))) {}

  DataKind kind() const override { return DataKind::images; }
  bool has_masks() const override { return true; }
  std::int64_t size() const override { return std::ssize(files_->images.grid.lines); }

  std::shared_ptr<const Raw> share(const Shard& shard) const override {
    return std::make_shared<Segmentation>(
        MaskedImages{files_->images.share(shard), files_->masks.share(shard)});
  }

  /// Decodes every image and mask, so that a bad one is found before round 1.
  Summary summarize(const Recipe& recipe, const Holdout& holdout, Reader reader,
                    const std::stop_token& stop) const override {
    check_images(recipe);
    const ImageRecipe& images = recipe.images;
    const std::vector<bool> held = held_out(holdout, *this, recipe, reader);
    const std::vector<std::int64_t> people =
        group_numbers(files_->images.grid, holdout.group, reader);
    const std::vector<std::int64_t> given = class_values({recipe});
    std::map<std::int64_t, RowCounter> seen;
    std::vector<ChannelMoments> channels(images.mean.empty() ? images.channels : 0);
    for (std::size_t row = 0; row < held.size(); ++row) {
      if (stop.stop_requested()) throw Error("the work was stopped");
      Scan scan = read_row(*files_, row, images, reader);
      files_->masks.visit(row, reader, [&](const auto& file) {
        const Volume mask = read_mask(file, &scan);
        if (given.empty()) return count_values(values_in(mask, recipe), row, people, seen);
        labels_in(mask, recipe, given);
      });
      if (channels.empty() || held[row]) continue;
      const Box box = box_of(scan.volume.size, images, {});
      const Volume part = resample(std::move(scan.volume), box);
      const auto each = static_cast<std::size_t>(voxels_of(part.size));
      for (std::size_t i = 0; i < channels.size(); ++i) {
        channels[i].add(std::span(part.values).subspan(i * each, each));
      }
    }
    Summary summary{.label = {.name = "mask"}};
    for (const auto& [value, rows] : seen) {
      summary.label.categories.push_back(std::to_string(value));
      summary.label.support.categories.emplace(std::to_string(value), rows.people());
    }
    for (const ChannelMoments& own : channels) {
      summary.features.push_back(own.column(summary.features.size()));
    }
    return summary;
  }

  RowSource prepare(const Fitted& fitted, bool with_labels, Reader reader) const override {
    return {size(), ScanBatcher{files_, fitted, with_labels, reader}};
  }

  /// Reads every mask, since the survey may have withheld a rare value, or not have seen this site.
  Split split(const Fitted& fitted, const Holdout& holdout, Reader reader) const override {
    const std::vector<std::int64_t> classes = class_values(fitted);
    for (std::size_t row = 0; row < files_->masks.grid.rows(); ++row) {
      try {
        files_->masks.visit(row, Reader::owner, [&](const auto& file) {
          labels_in(read_mask(file, nullptr), fitted.recipe, classes);
        });
      } catch (const Error& error) {
        if (reader == Reader::owner) throw;
        // Only the log names the mask, since that would tell the driver which one has a rare class.
        detail::log(LogLevel::warning, error.what());
        throw Error(
            "a mask, which the site's log names, cannot be read or has a value that is none of the "
            "classes. If the value is rare, no site could report it: list the classes in [data]");
      }
    }
    return Raw::split(fitted, holdout, reader);
  }

  std::vector<std::string> groups(const std::string& group, Reader reader) const override {
    return files_->images.groups(group, reader);
  }

  std::vector<std::uint64_t> row_hashes(const Recipe& /*recipe*/, Reader reader) const override {
    return files_->images.hashes(reader);
  }

  std::vector<std::uint64_t> label_hashes(const Recipe& /*recipe*/, Reader reader) const override {
    return files_->masks.hashes(reader);
  }

  std::vector<std::string> files() const override { return files_->images.names(); }

 private:
  static void count_values(const std::map<std::int64_t, std::int64_t>& values, std::size_t row,
                           const std::vector<std::int64_t>& people,
                           std::map<std::int64_t, RowCounter>& seen) {
    const auto meant = std::views::values(values);
    for (const std::int64_t value : std::set(meant.begin(), meant.end())) {
      seen.try_emplace(value, people).first->second.add(row);
    }
    if (seen.size() <= max_surveyed_classes) return;
    throw Error(fmt::format(
        "the masks have over {} different values, as if they were resized or saved with loss",
        max_surveyed_classes));
  }

  std::shared_ptr<const MaskedImages> files_;
};

}  // namespace

Shape mask_shape(const Shape& images) {
  Shape shape{images[0]};
  for (std::size_t axis = 2; axis < images.rank(); ++axis) shape.push_back(images[axis]);
  return shape;
}

std::shared_ptr<const Raw> load_masked_images(const std::filesystem::path& source,
                                              const FileFormat& format) {
  return std::make_shared<Segmentation>(find_masked_images(source, format));
}

}  // namespace weft::data
