// Images as raw data: their statistics, and their rows for a model, which are made batch by batch.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/data/image_index.hpp"
#include "runtime/data/image_preprocessing.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/table_view.hpp"

namespace weft::data {
namespace {

/// Resizes and crops an image to the recipe's size, and returns it channel by channel. Without
/// `augmentation`, the crop is centred and there is no flip.
std::vector<std::uint16_t> planes_of(const Image& image, const ImageRecipe& recipe,
                                     const std::optional<Augmentation>& augmentation) {
  const Extent size{recipe.height, recipe.width};
  const Extent whole =
      covering(image.size, recipe.resize > 0 ? Extent{recipe.resize, recipe.resize} : size);
  const Augmentation drawn = augmentation.value_or(Augmentation());
  const auto start = [&](std::int64_t spare, std::uint64_t random) {
    return crop_start(spare, augmentation && recipe.random_crop, random);
  };
  const Image part = resample(image, {whole, start(whole.height - size.height, drawn.top),
                                      start(whole.width - size.width, drawn.left), size});

  const bool mirrors = recipe.random_flip && drawn.flip % 2 == 1;
  const auto width = static_cast<std::size_t>(size.width);
  const std::size_t area = part.rgb.size() / 3;
  std::vector<std::uint16_t> planes(area * static_cast<std::size_t>(recipe.channels));
  for (std::size_t i = 0; i < area; ++i) {
    const std::size_t x = i % width;
    const std::uint16_t* const rgb = &part.rgb[3 * (mirrors ? i - x + (width - 1 - x) : i)];
    if (recipe.channels == 1) {
      planes[i] = luma(rgb);
    } else {
      for (std::size_t channel = 0; channel < 3; ++channel)
        planes[channel * area + i] = rgb[channel];
    }
  }
  return planes;
}

/// Multiplying an 8-bit value by this gives the same brightness in 16 bits.
constexpr int widening = Image::white_16 / Image::white_8;

Image in_8_bits(Image image) {
  if (std::exchange(image.white, Image::white_8) == Image::white_8) return image;
  for (std::uint16_t& value : image.rgb) value = (value + widening / 2) / widening;
  return image;
}

/// How often each 16-bit value of a channel occurs.
using Histogram = std::vector<double>;

/// One channel's mean and deviation. The column's `count` is the number of images, which all have
/// the same number of pixels.
Column statistics_of(const Histogram& counts, std::size_t channel, std::int64_t images) {
  Column column{.name = fmt::format("channel {}", channel + 1), .count = images};
  if (images == 0) return column;
  const auto average = [&](const auto& function) {
    double sum = 0;
    double total = 0;
    for (std::size_t value = 0; value < counts.size(); ++value) {
      sum += counts[value] * function(static_cast<double>(value) / widening);
      total += counts[value];
    }
    return sum / total;
  };
  const double mean = average([](double value) { return value; });
  const double variance = average([&](double value) { return (value - mean) * (value - mean); });
  column.mean = mean / 255;
  column.deviation = std::sqrt(variance) / 255;
  return column;
}

/// Makes the rows of a RowSource.
struct Batcher {
  std::shared_ptr<const ImageIndex> image_index;
  ImageRecipe recipe;
  std::vector<Normalization> channels;
  bool keeps_16_bits;  ///< False rounds images to 8 bits, for a model that was prepared on 8.
  std::optional<Dataset> labels;  ///< The labels, stored as this dataset's features.
  Reader reader;

  Dataset operator()(const std::vector<std::int64_t>& rows,
                     std::optional<std::uint64_t> key) const {
    const std::int64_t each = recipe.channels * recipe.height * recipe.width;
    check_image_batch(rows.size(), each);
    std::vector<float> values(rows.size() * static_cast<std::size_t>(each));
    float* out = values.data();
    for (std::size_t i = 0; i < rows.size(); ++i) {
      Image image = image_index->read(static_cast<std::size_t>(rows[i]), reader);
      if (!keeps_16_bits) image = in_8_bits(std::move(image));
      const std::vector<std::uint16_t> planes = planes_of(image, recipe, draw_augmentation(key, i));
      const std::size_t area = planes.size() / channels.size();
      const double white = image.white;
      const std::uint16_t* value = planes.data();
      for (const auto [mean, scale] : channels) {
        out = std::transform(value, value + area, out, [&](std::uint16_t level) {
          return static_cast<float>((level / white - mean) / scale);
        });
        value += area;
      }
    }
    const Tensor features =
        tensor(values, {rows.size(), recipe.channels, recipe.height, recipe.width});
    return labels ? Dataset(features, labels->select(rows).features()) : Dataset(features);
  }
};

class Images final : public Raw {
 public:
  explicit Images(ImageIndex image_index)
      : image_index_(std::make_shared<const ImageIndex>(std::move(image_index))) {}

  DataKind kind() const override { return DataKind::images; }
  std::int64_t size() const override { return std::ssize(grid().lines); }

  std::shared_ptr<const Raw> share(const Shard& shard) const override {
    return std::make_shared<Images>(image_index_->share(shard));
  }

  /// Decodes every image, so that a bad one is found before round 1.
  Summary summarize(const Recipe& recipe, const Holdout& holdout, Reader reader,
                    const std::stop_token& stop) const override {
    check_images(recipe);
    const std::vector<bool> held = held_out(holdout, *this, recipe, reader);
    Summary summary = summarize_labels(grid(), label_positions(recipe, reader), recipe, held,
                                       reader, holdout.group);
    // One site may have folders, and another a list.
    if (recipe.more_labels.empty()) summary.label.name = "label";

    const bool measures = recipe.images.mean.empty();
    std::vector<Histogram> counts(measures ? static_cast<std::size_t>(recipe.images.channels) : 0,
                                  Histogram(Image::white_16 + 1));
    for (std::size_t row = 0; row < held.size(); ++row) {
      if (stop.stop_requested()) throw Error("the work was stopped");
      const Image image = image_index_->read(row, reader);
      if (image.white == Image::white_16) summary.bits = 16;
      if (!measures || held[row]) continue;
      const std::vector<std::uint16_t> planes = planes_of(image, recipe.images, {});
      const std::size_t area = planes.size() / counts.size();
      const std::size_t factor = Image::white_16 / image.white;
      for (std::size_t k = 0; k < planes.size(); ++k) ++counts[k / area][planes[k] * factor];
    }
    const std::int64_t measured = std::count(held.begin(), held.end(), false);
    for (std::size_t channel = 0; channel < counts.size(); ++channel) {
      summary.features.push_back(statistics_of(counts[channel], channel, measured));
    }
    return summary;
  }

  RowSource prepare(const Fitted& fitted, bool with_labels, Reader reader) const override {
    std::optional<Dataset> labels;
    if (with_labels) {
      labels.emplace(read_labels(grid(), label_positions(fitted.recipe, reader), fitted, reader));
    }
    return {size(), Batcher{image_index_, fitted.recipe.images, normalizations_of(fitted),
                            fitted.summary.bits == 16, labels, reader}};
  }

  /// Looks at a sample of the images, for scans that rounding to 8 bits would leave almost flat.
  std::optional<std::string> misfit(const Fitted& fitted, const Holdout& holdout,
                                    std::int64_t min_rows) const override {
    constexpr int narrow = 32 * widening;
    // A run that Weft 0.1 started (`by_position`) resumes without this check.
    if (fitted.summary.bits == 16 || holdout.by_position || size() < min_rows) return {};
    const std::int64_t count = std::min(size(), std::max<std::int64_t>(min_rows, 16));
    for (std::int64_t i = 0; i < count; ++i) {
      const Image image =
          image_index_->read(static_cast<std::size_t>(i * size() / count), Reader::peer);
      if (image.white == Image::white_8) return {};
      const auto [least, most] = std::ranges::minmax(image.rgb);
      if (most - least >= narrow) return {};
    }
    return "its images need their 16 bits, and the model was prepared on images of 8";
  }

  std::vector<std::string> groups(const std::string& group, Reader reader) const override {
    return image_index_->groups(group, reader);
  }

  std::vector<std::uint64_t> row_hashes(const Recipe& /*recipe*/, Reader reader) const override {
    return image_index_->hashes(reader);
  }

  std::vector<std::uint64_t> label_hashes(const Recipe& recipe, Reader reader) const override {
    return hash_labels(grid(), label_positions(recipe, reader), recipe, reader);
  }

  std::vector<std::string> files() const override { return image_index_->names(); }

 private:
  const Grid& grid() const { return image_index_->grid; }

  std::vector<std::size_t> label_positions(const Recipe& recipe, Reader reader) const {
    if (grid().is_folder && !recipe.more_labels.empty()) {
      throw Error("several labels need a list of the images, with a column for each label");
    }
    if (grid().is_folder) return {1};
    if (recipe.label.empty()) throw Error("the images are in a list, so the job needs a label");
    std::vector<std::size_t> columns = TableView(grid(), recipe, reader).labels();
    // Class names are sent to the coordinator, and file names must not be.
    if (std::ranges::count(columns, image_index_->column) > 0) {
      throw Error("the label cannot be the column of the files");
    }
    return columns;
  }

  std::shared_ptr<const ImageIndex> image_index_;
};

}  // namespace

std::shared_ptr<const Raw> load_images(const std::filesystem::path& source,
                                       const FileFormat& format) {
  if (!format.masks.empty() || !format.mask_column.empty())
    return load_masked_images(source, format);
  return std::make_shared<Images>(find_images(source, format));
}

}  // namespace weft::data
