#include "runtime/data/mask_classes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>

#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"

namespace weft::data {
namespace {

constexpr std::int64_t max_value = ImageRecipe::max_mask_value;

std::int64_t mask_value(const std::string& text) {
  std::int64_t value = -1;
  std::from_chars(text.data(), text.data() + text.size(), value);
  if (value >= 0 && value <= max_value && std::to_string(value) == text) return value;
  throw Error(detail::printable(fmt::format(
      "a mask's values are whole numbers from 0 to {}, and {} is none", max_value, quote(text))));
}

/// Whether programs save the foreground of a mask of two classes as this value.
bool is_usual_foreground(std::int64_t value) {
  return value == 1 || value == 255 || value == max_value;
}

}  // namespace

std::map<std::int64_t, std::int64_t> values_in(const Volume& mask, const Recipe& recipe) {
  // Scaling by scl_slope may leave a value slightly off.
  constexpr float tolerance = 0.01F;
  std::vector<bool> seen(max_value + 1);
  for (const float value : mask.values) {
    const float whole = std::round(value);
    if (whole < 0 || whole > max_value || std::abs(value - whole) > tolerance) {
      throw Error(fmt::format("a mask's values must be whole numbers from 0 to {}", max_value));
    }
    seen[static_cast<std::size_t>(whole)] = true;
  }
  std::map<std::int64_t, std::int64_t> values;
  for (std::int64_t value = 0; value <= max_value; ++value) {
    if (!seen[static_cast<std::size_t>(value)]) continue;
    const auto renamed = recipe.rename.find(std::to_string(value));
    const std::int64_t meant = renamed == recipe.rename.end() ? value : mask_value(renamed->second);
    if (meant != recipe.images.unlabelled) values.emplace(value, meant);
  }
  return values;
}

std::vector<std::int64_t> class_values(const Fitted& fitted) {
  const auto given = std::views::keys(fitted.recipe.images.classes);
  std::vector<std::int64_t> values(given.begin(), given.end());
  if (!values.empty()) return values;
  for (const std::string& name : fitted.summary.label.categories)
    values.push_back(mask_value(name));
  return values;
}

std::map<std::int64_t, std::int64_t> labels_in(const Volume& mask, const Recipe& recipe,
                                               const std::vector<std::int64_t>& classes) {
  std::map<std::int64_t, std::int64_t> labels = values_in(mask, recipe);
  const bool has_one_foreground =
      classes.size() == 2 && classes[0] == 0 && is_usual_foreground(classes[1]) &&
      std::ranges::count_if(std::views::values(labels), is_usual_foreground) == 1;
  for (auto& [value, meant] : labels) {
    if (has_one_foreground && is_usual_foreground(meant)) meant = classes[1];
    const auto found = std::ranges::find(classes, meant);
    if (found == classes.end()) {
      throw Error(fmt::format(
          "the mask has a value that is none of the classes' ({}); [data] can add it to classes, "
          "rename it, or call it unlabelled",
          fmt::join(classes | std::views::take(20), ", ")));
    }
    meant = found - classes.begin();
  }
  return labels;
}

void check_mask_values(const Recipe& recipe) {
  for (const auto& [from, to] : recipe.rename) {
    mask_value(from);
    mask_value(to);
  }
  for (const auto& [value, name] : recipe.images.classes) {
    if (mask_value(std::to_string(value)) != recipe.images.unlabelled) continue;
    throw Error(fmt::format("{} cannot be both a class and unlabelled", value));
  }
}

}  // namespace weft::data
