#include "actors/job/config/image_keys.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/job/common/errors.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::job {
namespace {

/// One number for all channels, or a list with one for each.
std::vector<double> read_channels(const Setting& key, std::int64_t channels, double least,
                                  double most) {
  std::vector<double> values(static_cast<std::size_t>(channels));
  if (key.is_list() && key.list().size() != values.size()) {
    key.fail(fmt::format("must be a number, or a list of {}: one for each channel", channels));
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = (key.is_list() ? key.list()[i] : key).number(least, most);
  }
  return values;
}

void read_size(const Setting& size, bool has_masks, ImageRecipe& recipe) {
  const std::vector<Setting> sides = size.is_list() ? size.list() : std::vector{size, size};
  if (sides.size() != 2 && !(has_masks && sides.size() == 3)) {
    size.fail(has_masks ? "must be one integer, [height, width] or [depth, height, width]"
                        : "must be one integer, or [height, width]");
  }
  if (sides.size() == 3) recipe.depth = sides[0].integer(1, ImageRecipe::max_side);
  recipe.height = sides[sides.size() - 2].integer(1, ImageRecipe::max_side);
  recipe.width = sides.back().integer(1, ImageRecipe::max_side);
}

/// A list of names for the values 0, 1 and so on, or a table of each name's value.
std::map<std::int64_t, std::string> read_mask_classes(const Setting& key) {
  std::map<std::int64_t, std::string> classes;
  if (key.is_table()) {
    for (const auto& [name, value] : key.entries()) {
      if (classes.emplace(value.integer(0, ImageRecipe::max_mask_value), name).second) continue;
      value.fail("is the value of another class too");
    }
  } else {
    for (const Setting& name : key.list()) classes.emplace(classes.size(), name.text());
  }
  if (classes.size() < 2) key.fail("must have the background, and at least one other class");
  return classes;
}

}  // namespace

ImageRecipe read_images(const Setting& keys, bool has_masks) {
  ImageRecipe recipe;
  read_size(keys["size"], has_masks, recipe);
  if (recipe.depth > 0) recipe.channels = 1;
  if (const auto channels = keys.find("channels")) {
    recipe.channels = channels->integer(1, has_masks ? ImageRecipe::max_scan_channels : 3);
    if (recipe.channels == 2 && !has_masks) channels->fail("must be 1 for grey, or 3 for colour");
  }
  if (const auto resize = keys.find("resize"); resize && has_masks && resize->is_text()) {
    resize->choice({"none"});
    recipe.resize = ImageRecipe::own_size;
  } else if (resize) {
    recipe.resize = resize->integer(std::max({recipe.depth, recipe.height, recipe.width}),
                                    ImageRecipe::max_resize);
  }
  if (keys.find("mean") || keys.find("std")) {
    const double most = has_masks ? 1e30 : 1;
    recipe.mean = read_channels(keys["mean"], recipe.channels, has_masks ? -most : 0, most);
    recipe.deviation =
        read_channels(keys["std"], recipe.channels, ImageRecipe::min_deviation, most);
  }
  if (const auto crop = keys.find("random_crop")) recipe.random_crop = crop->boolean();
  if (const auto flip = keys.find("random_flip")) recipe.random_flip = flip->boolean();
  return recipe;
}

Recipe read_segmentation(const Setting& table, Task task) {
  const Setting keys =
      table.with_keys({"kind", "masks", "size", "channels", "resize", "mean", "std", "random_crop",
                       "random_flip", "classes", "unlabelled", "rename"});
  if (const auto kind = keys.find("kind")) kind->choice({"images"});
  if (task == Task::regression)
    keys["masks"].fail("needs a loss of classes, and not of a regression");
  Recipe recipe{
      .kind = DataKind::images, .task = Task::segmentation, .images = read_images(keys, true)};
  if (recipe.images.random_crop && recipe.images.resize == 0) {
    keys["random_crop"].fail(
        "needs data.resize, since otherwise the whole image is scaled to size");
  }
  if (const auto classes = keys.find("classes"))
    recipe.images.classes = read_mask_classes(*classes);
  if (const auto value = keys.find("unlabelled")) {
    recipe.images.unlabelled = value->integer(0, ImageRecipe::max_mask_value);
  }
  if (const auto rename = keys.find("rename")) {
    for (const auto& [from, to] : rename->entries()) {
      recipe.rename[from] = to.is_text() ? to.text() : std::to_string(to.integer(0));
    }
  }
  in_context(keys.label(), [&] { data::check_images(recipe); });
  return recipe;
}

}  // namespace weft::job
