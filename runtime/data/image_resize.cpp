#include <algorithm>
#include <cmath>

#include "runtime/data/image.hpp"

namespace weft::data {

std::vector<Taps> taps_for(std::int64_t before, std::int64_t after, std::int64_t start,
                           std::int64_t count) {
  const double step = static_cast<double>(before) / static_cast<double>(after);
  const double reach = std::max(step, 1.0);
  std::vector<Taps> all(static_cast<std::size_t>(count));
  for (Taps& taps : all) {
    const double centre = (static_cast<double>(start++) + 0.5) * step;
    taps.first = static_cast<std::size_t>(std::max(std::round(centre - reach), 0.0));
    const auto end =
        static_cast<std::size_t>(std::min(std::round(centre + reach), static_cast<double>(before)));
    float total = 0;
    for (std::size_t i = taps.first; i < end; ++i) {
      const double distance = std::abs(static_cast<double>(i) + 0.5 - centre) / reach;
      total += taps.weights.emplace_back(static_cast<float>(std::max(1 - distance, 0.0)));
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

Extent covering(Extent image, Extent least) {
  if (least.height * image.width >= least.width * image.height) {
    return {least.height, image.width * least.height / image.height};
  }
  return {image.height * least.width / image.width, least.width};
}

Image resample(const Image& image, const Window& window) {
  const auto& [whole, top, left, size] = window;
  const std::vector<Taps> rows = taps_for(image.size.height, whole.height, top, size.height);
  const std::vector<Taps> columns = taps_for(image.size.width, whole.width, left, size.width);
  const std::size_t stride = 3 * static_cast<std::size_t>(image.size.width);
  const std::size_t skipped = columns.front().first;
  std::vector<float> line(3 * (columns.back().first + columns.back().weights.size() - skipped));

  Image result{size, {}, image.white};
  result.rgb.reserve(3 * rows.size() * columns.size());
  for (const Taps& row : rows) {
    std::ranges::fill(line, 0.0F);
    for (std::size_t k = 0; k < row.weights.size(); ++k) {
      const std::uint16_t* const old = &image.rgb[(row.first + k) * stride + 3 * skipped];
      const float weight = row.weights[k];
      for (std::size_t i = 0; i < line.size(); ++i) line[i] += weight * static_cast<float>(old[i]);
    }
    for (const Taps& column : columns) {
      for (std::size_t channel = 0; channel < 3; ++channel) {
        float value = 0;
        for (std::size_t k = 0; k < column.weights.size(); ++k) {
          value += column.weights[k] * line[3 * (column.first - skipped + k) + channel];
        }
        result.rgb.push_back(
            static_cast<std::uint16_t>(std::min<long>(std::lround(value), image.white)));
      }
    }
  }
  return result;
}

}  // namespace weft::data
