#include "actors/job/run/predict_masks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "actors/job/common/text.hpp"
#include "runtime/data/mask_classes.hpp"
#include "runtime/data/mask_index.hpp"
#include "runtime/data/scan.hpp"
#include "runtime/train/predictor.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;
using data::Sides;
using data::Volume;

void check_volume(const Sides& size, std::int64_t channels) {
  constexpr double most = 1 << 30;
  auto values = static_cast<double>(channels);
  for (const std::int64_t side : size) values *= static_cast<double>(side);
  if (values > most) throw Error(fmt::format("resized, it needs over {:.0f} values", most));
}

/// The corners of windows that cover `whole`, and overlap by at least a quarter.
std::vector<Sides> window_starts(const Sides& whole, const Sides& window) {
  std::vector<Sides> starts(1);
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    const std::int64_t spare = whole[axis] - window[axis];
    const std::int64_t stride = window[axis] - window[axis] / 4;
    const std::int64_t steps = (spare + stride - 1) / stride;
    for (Sides start : std::exchange(starts, {})) {
      for (std::int64_t i = 0; i <= steps; ++i) {
        start[axis] = i == 0 ? 0 : spare * i / steps;
        starts.push_back(start);
      }
    }
  }
  return starts;
}

/// Calls `visit` with the place in a volume of each voxel of a box, channel by channel.
template <class Visit>
void for_each_in_box(const data::Box& box, std::int64_t channels, const Visit& visit) {
  const auto& [whole, start, size] = box;
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    for (std::int64_t z = start[0]; z < start[0] + size[0]; ++z) {
      for (std::int64_t y = start[1]; y < start[1] + size[1]; ++y) {
        const std::int64_t row = ((channel * whole[0] + z) * whole[1] + y) * whole[2] + start[2];
        for (std::int64_t x = 0; x < size[2]; ++x) visit(static_cast<std::size_t>(row + x));
      }
    }
  }
}

class Segmenter {
 public:
  Segmenter(const Plan& model, const Preparation& preparation)
      : fitted_(preparation.fitted()),
        input_(preparation.input().shape.at(1)),
        values_(data::class_values(fitted_)),
        predictor_(model, data::rows_like(preparation)) {}

  /// The mask, at the image's own size and with the values of the training masks.
  Volume operator()(const Volume& image) {
    const Sides whole = data::resized_size(image.size, fitted_.recipe.images);
    check_volume(whole, std::max(image.channels, std::ssize(values_)));
    Volume resized = data::resample(image, {whole, {}, whole});
    data::standardize(resized, fitted_);
    const Volume scores = scores_of(resized);

    // A single logit is that of class 1, against 0 for class 0.
    const std::int64_t first = scores.channels == 1 ? 1 : 0;
    const auto voxels = static_cast<std::size_t>(data::voxels_of(image.size));
    std::vector<float> best(voxels, first == 1 ? 0 : -HUGE_VALF);
    Volume mask{image.size, 1, std::vector<float>(voxels, static_cast<float>(values_[0]))};
    for (std::int64_t channel = 0; channel < scores.channels; ++channel) {
      const auto own = scores.values.begin() + channel * data::voxels_of(whole);
      const Volume scaled = data::resample({whole, 1, {own, own + data::voxels_of(whole)}},
                                           {image.size, {}, image.size});
      for (std::size_t i = 0; i < voxels; ++i) {
        if (scaled.values[i] <= best[i]) continue;
        best[i] = scaled.values[i];
        mask.values[i] = static_cast<float>(values_[static_cast<std::size_t>(first + channel)]);
      }
    }
    return mask;
  }

 private:
  /// The model's scores for each voxel, averaged over the windows that hold it.
  Volume scores_of(const Volume& image) {
    const Sides window = data::crop_size(fitted_.recipe.images);
    Volume scores{image.size};
    std::vector<float> counts(static_cast<std::size_t>(data::voxels_of(image.size)));
    for (const Sides& start : window_starts(image.size, window)) {
      const data::Box box{image.size, start, window};
      std::vector<float> part;
      for_each_in_box(box, image.channels, [&](std::size_t i) { part.push_back(image.values[i]); });
      const Tensor output = predictor_(Dataset(tensor(part, input_))).at(0);
      scores.channels = std::int64_t{output.numel()} / data::voxels_of(window);
      if (output.rank() != input_.rank() ||
          data::mask_shape(output.shape()) != data::mask_shape(input_) ||
          std::max<std::int64_t>(scores.channels, 2) != std::ssize(values_) ||
          scores.channels == 0) {
        throw Error(fmt::format("the model gives {}, which is not a score for each class and pixel",
                                to_string(output.shape())));
      }
      scores.values.resize(counts.size() * static_cast<std::size_t>(scores.channels));
      part = output.values<float>();
      auto next = part.begin();
      for_each_in_box(box, scores.channels, [&](std::size_t i) { scores.values[i] += *next++; });
      for_each_in_box(box, 1, [&](std::size_t i) { ++counts[i]; });
    }
    for (std::size_t i = 0; i < scores.values.size(); ++i) {
      if (std::isnan(scores.values[i])) throw Error("the model gives NaN for it");
      scores.values[i] /= counts[i % counts.size()];
    }
    return scores;
  }

  const data::Fitted& fitted_;
  Shape input_;
  std::vector<std::int64_t> values_;
  detail::Predictor predictor_;
};

/// Each image's mask file. Throws if one would replace an image or another mask.
std::vector<fs::path> mask_files(const data::ImageIndex& images, const fs::path& out) {
  const bool names_file = data::names_image(out.string(), data::Scans::accepted);
  const std::set<std::string> others{".csv", ".tsv", ".npy", ".safetensors"};
  if (others.contains(lower_case(out.extension().string())) ||
      (names_file && images.grid.rows() > 1)) {
    throw Error("the model gives a mask for each image, so --out must be a folder");
  }
  std::vector<fs::path> sources;
  for (std::size_t row = 0; row < images.grid.rows(); ++row) {
    images.visit(row, data::Reader::owner, [&](const fs::path& file) { sources.push_back(file); });
  }
  const std::set<fs::path> inputs(sources.begin(), sources.end());
  std::map<fs::path, fs::path> written;
  std::vector<fs::path> files;
  for (const fs::path& source : sources) {
    const std::string name = source.lexically_relative(images.root).string();
    const bool is_nifti = data::names_nifti(name);
    if (names_file && (is_nifti ? !data::names_nifti(out.string())
                                : lower_case(out.extension().string()) != ".png")) {
      throw Error(fmt::format("--out must end in {} for this image",
                              is_nifti ? ".nii or .nii.gz" : ".png"));
    }
    const fs::path& file = files.emplace_back(
        names_file ? out : out / (is_nifti ? name : data::without_extension(name) + ".png"));
    const fs::path real = fs::weakly_canonical(fs::absolute(file));
    if (inputs.contains(real)) {
      throw Error(fmt::format("--out would replace {}; choose another place", file.string()));
    }
    if (const auto& other = written.emplace(real, source).first->second; other != source) {
      throw Error(fmt::format("{} and {} would both have the mask {}", other.string(),
                              source.string(), file.string()));
    }
  }
  return files;
}

}  // namespace

std::int64_t predict_masks(const Plan& model, const Preparation& preparation,
                           const fs::path& source, const FileFormat& format, const fs::path& out) {
  const data::ImageIndex images = data::find_images(source, format, data::Scans::accepted);
  Segmenter segmenter(model, preparation);
  try {
    for (std::size_t row = 0; const fs::path& file : mask_files(images, out)) {
      data::Scan scan;
      Volume mask;
      images.visit(row++, data::Reader::owner, [&](const fs::path& image) {
        scan = data::read_scan(image, preparation.recipe().images);
        mask = segmenter(scan.volume);
      });
      if (file.has_parent_path()) fs::create_directories(file.parent_path());
      data::save_mask(file, mask, scan);
    }
  } catch (const fs::filesystem_error& error) {
    throw Error(fmt::format("cannot write {}: {}", out.string(), error.code().message()));
  }
  return std::ssize(images.grid.lines);
}

}  // namespace weft::job
