// Recipes, summaries and preparations as JSON. docs/formats.md gives the fields.

#include "runtime/data/summary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"

namespace weft::data {
namespace {

using Json = nlohmann::json;

/// Version 2 adds rename_by_column. A preparation without that is written as version 1.
constexpr std::int64_t version = 2;
constexpr std::size_t max_bytes = std::size_t{16} << 20;
constexpr int max_depth = 8;
constexpr std::array<std::string_view, 3> kind_names{"table", "text", "images"};
constexpr std::array<std::string_view, 3> task_names{"classes", "binary", "regression"};
constexpr std::array<std::string_view, 3> withheld_names{"nothing", "few_rows", "ids"};

/// Writes a field only if it differs from its default, so that the fingerprints of preparations
/// that do not use the field stay the same.
template <class T>
void put_if_set(Json& json, const char* key, const T& value) {
  if (value != T()) json[key] = value;
}

template <class T>
void get_if_present(const Json& json, const char* key, T& value) {
  if (json.contains(key)) json.at(key).get_to(value);
}

Json json_of(const ImageRecipe& recipe) {
  Json json;
  json["channels"] = recipe.channels;
  json["height"] = recipe.height;
  json["width"] = recipe.width;
  json["resize"] = recipe.resize;
  json["mean"] = recipe.mean;
  json["deviation"] = recipe.deviation;
  json["random_crop"] = recipe.random_crop;
  json["random_flip"] = recipe.random_flip;
  return json;
}

Json json_of(const Recipe& recipe) {
  Json json;
  json["kind"] = kind_names.at(static_cast<std::size_t>(recipe.kind));
  json["task"] = task_names.at(static_cast<std::size_t>(recipe.task));
  if (recipe.kind == DataKind::text) {
    json["context"] = recipe.context;
    return json;
  }
  if (recipe.kind == DataKind::images) json["images"] = json_of(recipe.images);
  json["label"] = recipe.label;
  json["features"] = recipe.features;
  json["ignore"] = recipe.ignore;
  json["categories"] = recipe.categories;
  json["missing"] = recipe.missing;
  json["rename"] = recipe.rename;
  put_if_set(json, "rename_by_column", recipe.rename_by_column);
  put_if_set(json, "positive", recipe.positive);
  put_if_set(json, "varies_by_site", recipe.varies_by_site);
  return json;
}

Json json_of(const Column& column) {
  Json json;
  json["name"] = column.name;
  if (column.withheld != Withheld::nothing) {
    json["withheld"] = withheld_names.at(static_cast<std::size_t>(column.withheld));
  }
  put_if_set(json, "empty_at_a_site", column.empty_at_a_site);
  put_if_set(json, "varies_by_site", column.varies_by_site);
  if (!column.categories.empty()) {
    json["categories"] = column.categories;
    return json;
  }
  json["count"] = column.count;
  json["mean"] = column.mean;
  json["deviation"] = column.deviation;
  json["gaps"] = column.gaps;
  return json;
}

Json json_of(const Summary& summary) {
  Json json;
  json["features"] = Json::array();
  for (const Column& column : summary.features) json["features"].push_back(json_of(column));
  json["label"] = json_of(summary.label);
  json["positions"] = summary.positions;
  if (summary.bits != Summary().bits) json["bits"] = summary.bits;
  put_if_set(json, "skewed_holdout", summary.skewed_holdout);
  return json;
}

Json json_of(const Fitted& fitted) {
  Json json;
  json["weft_preparation"] = fitted.recipe.rename_by_column.empty() ? 1 : version;
  json["recipe"] = json_of(fitted.recipe);
  json["summary"] = json_of(fitted.summary);
  return json;
}

std::string text_of(const Json& json) {
  std::string text = json.dump(1, '\t', false, Json::error_handler_t::replace);
  if (text.size() >= max_bytes) throw Error("the columns and their categories take over 16 MiB");
  return text;
}

std::size_t choice(const Json& json, const char* key, std::span<const std::string_view> names) {
  const auto name = json.at(key).get<std::string>();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw Error(fmt::format("this Weft knows no {} {}", key, quote(name)));
  return static_cast<std::size_t>(found - names.begin());
}

double number(const Json& json, const char* key, double least, double most) {
  const auto value = json.at(key).get<double>();
  if (value >= least && value <= most) return value;
  throw Error(fmt::format("{} is {}, and must be from {} to {}", key, value, least, most));
}

std::int64_t integer(const Json& json, const char* key, std::int64_t least, std::int64_t most) {
  if (!json.at(key).is_number_integer()) throw Error(fmt::format("{} must be an integer", key));
  return std::llround(number(json, key, static_cast<double>(least), static_cast<double>(most)));
}

ImageRecipe images_in(const Json& json) {
  ImageRecipe recipe{integer(json, "channels", 1, 3),
                     integer(json, "height", 1, ImageRecipe::max_side),
                     integer(json, "width", 1, ImageRecipe::max_side),
                     integer(json, "resize", 0, ImageRecipe::max_resize)};
  json.at("mean").get_to(recipe.mean);
  json.at("deviation").get_to(recipe.deviation);
  json.at("random_crop").get_to(recipe.random_crop);
  json.at("random_flip").get_to(recipe.random_flip);
  return recipe;
}

Recipe recipe_in(const Json& json) {
  Recipe recipe{static_cast<DataKind>(choice(json, "kind", kind_names)),
                static_cast<Task>(choice(json, "task", task_names))};
  if (recipe.kind == DataKind::text) {
    recipe.context = integer(json, "context", 1, max_context);
    return recipe;
  }
  if (recipe.kind == DataKind::images) recipe.images = images_in(json.at("images"));
  json.at("label").get_to(recipe.label);
  json.at("features").get_to(recipe.features);
  json.at("ignore").get_to(recipe.ignore);
  json.at("categories").get_to(recipe.categories);
  json.at("missing").get_to(recipe.missing);
  json.at("rename").get_to(recipe.rename);
  get_if_present(json, "rename_by_column", recipe.rename_by_column);
  get_if_present(json, "positive", recipe.positive);
  get_if_present(json, "varies_by_site", recipe.varies_by_site);
  return recipe;
}

Column column_in(const Json& json) {
  Column column{json.at("name").get<std::string>()};
  if (json.contains("withheld")) {
    column.withheld = static_cast<Withheld>(choice(json, "withheld", withheld_names));
  }
  get_if_present(json, "empty_at_a_site", column.empty_at_a_site);
  get_if_present(json, "varies_by_site", column.varies_by_site);
  if (json.contains("categories")) {
    json.at("categories").get_to(column.categories);
    return column;
  }
  column.count = integer(json, "count", 0, std::int64_t{1} << 40);
  column.mean = number(json, "mean", -1e101, 1e101);
  column.deviation = number(json, "deviation", 0, 1e101);
  json.at("gaps").get_to(column.gaps);
  return column;
}

Summary summary_in(const Json& json) {
  Summary summary{.label = column_in(json.at("label")),
                  .positions = integer(json, "positions", 0, max_columns)};
  if (json.contains("bits")) summary.bits = integer(json, "bits", 8, 16);
  if (summary.bits % 8 != 0) throw Error("bits must be 8 or 16");
  get_if_present(json, "skewed_holdout", summary.skewed_holdout);
  const Json& features = json.at("features");
  if (!features.is_array() || features.size() > max_columns) {
    throw Error(fmt::format("features must be a list of at most {} columns", max_columns));
  }
  for (const Json& column : features) summary.features.push_back(column_in(column));
  return summary;
}

Preparation preparation_in(const Json& json) {
  const std::int64_t found = integer(json, "weft_preparation", 0, 1'000'000);
  if (found < 1 || found > version) {
    throw Error(
        fmt::format("it is of version {}, and this Weft reads version 1 to {}", found, version));
  }
  return make_preparation({recipe_in(json.at("recipe")), summary_in(json.at("summary"))});
}

template <class T>
T parse(std::string_view text, std::string_view what, T (*read)(const Json&)) {
  const auto unsound = [&](const std::exception& error) {
    return Error(detail::printable(fmt::format("the {} is unsound: {:.300}", what, error.what())));
  };
  try {
    if (text.size() > max_bytes) throw Error("it is over 16 MiB");
    return read(Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      if (depth > max_depth) throw Error(fmt::format("it nests over {} deep", max_depth));
      return true;
    }));
  } catch (const Json::exception& error) {
    throw unsound(error);
  } catch (const Error& error) {
    throw unsound(error);
  }
}

}  // namespace

std::string to_json(const Recipe& recipe) {
  return text_of(json_of(recipe));
}

std::string to_json(const Summary& summary) {
  return text_of(json_of(summary));
}

std::string to_json(const Preparation& preparation) {
  return text_of(json_of(preparation.fitted()));
}

std::string to_fingerprinted_json(const Preparation& preparation) {
  Fitted fitted = preparation.fitted();
  const auto unmark = [](Column& column) {
    column.empty_at_a_site = column.varies_by_site = false;
  };
  std::ranges::for_each(fitted.summary.features, unmark);
  unmark(fitted.summary.label);
  return text_of(json_of(fitted));
}

Recipe read_recipe(std::string_view json) {
  return parse(json, "recipe", recipe_in);
}

Summary read_summary(std::string_view json) {
  return parse(json, "summary", summary_in);
}

Preparation read_preparation(std::string_view json) {
  return parse(json, "preparation", preparation_in);
}

}  // namespace weft::data
