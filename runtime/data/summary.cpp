// Recipes, summaries and preparations as JSON. docs/formats.md gives the fields.

#include "runtime/data/summary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/json_depth.hpp"
#include "runtime/data/label_checks.hpp"

namespace weft::data {
namespace {

using Json = nlohmann::json;

/// Version 2 adds rename_by_column, version 3 tokens and segmentation, and version 4 dates and
/// several labels. A preparation is written in the oldest version that can hold it.
constexpr std::int64_t version = 4;
constexpr std::size_t max_bytes = std::size_t{16} << 20;
constexpr int max_depth = 8;
constexpr std::int64_t max_counted_rows = std::int64_t{1} << 40;
constexpr std::array<std::string_view, 3> kind_names{"table", "text", "images"};
constexpr std::array<std::string_view, 6> task_names{"classes", "binary",       "regression",
                                                     "other",   "segmentation", "survival"};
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
  put_if_set(json, "depth", recipe.depth);
  put_if_set(json, "classes", recipe.classes);
  if (recipe.unlabelled) json["unlabelled"] = *recipe.unlabelled;
  return json;
}

enum class Tokens : std::uint8_t { whole, as_fingerprint };

Json json_of(const TextRecipe& recipe, Tokens tokens) {
  const Tokenizer& tokenizer = recipe.tokenizer.value();
  Json json;
  json["tokenizer"] = tokens == Tokens::whole ? tokenizer.json() : tokenizer.fingerprint();
  json["column"] = recipe.column;
  json["max_length"] = recipe.max_length;
  json["pad_to"] = recipe.pad_to;
  json["pad_token"] = recipe.pad_token;
  return json;
}

Json json_of(const Recipe& recipe, Tokens tokens = Tokens::whole) {
  Json json;
  json["kind"] = kind_names.at(static_cast<std::size_t>(recipe.kind));
  json["task"] = task_names.at(static_cast<std::size_t>(recipe.task));
  if (recipe.text.tokenizer) json["text"] = json_of(recipe.text, tokens);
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
  put_if_set(json, "more_labels", recipe.more_labels);
  put_if_set(json, "counts_classes", recipe.counts_classes);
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
    put_if_set(json, "class_rows", column.class_rows);
    return json;
  }
  put_if_set(json, "is_date", column.is_date);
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
  for (const Column& column : summary.more_labels) json["more_labels"].push_back(json_of(column));
  json["positions"] = summary.positions;
  if (summary.bits != Summary().bits) json["bits"] = summary.bits;
  put_if_set(json, "skewed_holdout", summary.skewed_holdout);
  return json;
}

std::int64_t version_of(const Fitted& fitted) {
  const auto& [recipe, summary] = fitted;
  if (!recipe.more_labels.empty() || std::ranges::any_of(summary.features, &Column::is_date)) {
    return 4;
  }
  if (recipe.text.tokenizer || recipe.task == Task::segmentation) return 3;
  return recipe.rename_by_column.empty() ? 1 : 2;
}

Json json_of(const Fitted& fitted, Tokens tokens = Tokens::whole) {
  Json json;
  json["weft_preparation"] = version_of(fitted);
  json["recipe"] = json_of(fitted.recipe, tokens);
  json["summary"] = json_of(fitted.summary);
  return json;
}

std::string text_of(const Json& json) {
  std::string text = json.dump(1, '\t', false, Json::error_handler_t::replace);
  if (text.size() >= max_bytes) {
    throw Error("the columns and their categories, or the tokenizer, take over 16 MiB");
  }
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
  ImageRecipe recipe{integer(json, "channels", 1, ImageRecipe::max_scan_channels),
                     integer(json, "height", 1, ImageRecipe::max_side),
                     integer(json, "width", 1, ImageRecipe::max_side),
                     integer(json, "resize", ImageRecipe::own_size, ImageRecipe::max_resize)};
  json.at("mean").get_to(recipe.mean);
  json.at("deviation").get_to(recipe.deviation);
  json.at("random_crop").get_to(recipe.random_crop);
  json.at("random_flip").get_to(recipe.random_flip);
  if (json.contains("depth")) recipe.depth = integer(json, "depth", 1, ImageRecipe::max_side);
  for (const Json& pair : json.value("classes", Json::array())) {
    if (!pair.at(0).is_number_integer()) throw Error("a class's value must be an integer");
    recipe.classes.emplace(pair.at(0).get<std::int64_t>(), pair.at(1).get<std::string>());
  }
  if (json.contains("unlabelled")) {
    recipe.unlabelled = integer(json, "unlabelled", 0, ImageRecipe::max_mask_value);
  }
  return recipe;
}

TextRecipe text_in(const Json& json) {
  return {Tokenizer::from_json(json.at("tokenizer").get_ref<const std::string&>()),
          json.at("column"), integer(json, "max_length", 1, TextRecipe::longest),
          integer(json, "pad_to", 0, TextRecipe::longest), json.at("pad_token")};
}

Recipe recipe_in(const Json& json) {
  Recipe recipe{static_cast<DataKind>(choice(json, "kind", kind_names)),
                static_cast<Task>(choice(json, "task", task_names))};
  if (recipe.task == Task::other) throw Error("raw data needs a task");
  if (json.contains("text")) recipe.text = text_in(json.at("text"));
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
  get_if_present(json, "more_labels", recipe.more_labels);
  get_if_present(json, "counts_classes", recipe.counts_classes);
  check_labels(recipe);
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
    const Json counts = json.value("class_rows", Json::object());
    for (const auto& [name, rows] : counts.items()) {
      if (!rows.is_number_integer() || rows < 1 || rows > max_counted_rows) {
        throw Error("a class's rows must be a count above 0");
      }
      column.class_rows[name] = rows.get<std::int64_t>();
    }
    return column;
  }
  get_if_present(json, "is_date", column.is_date);
  column.count = integer(json, "count", 0, max_counted_rows);
  column.mean = number(json, "mean", -1e101, 1e101);
  column.deviation = number(json, "deviation", 0, 1e101);
  json.at("gaps").get_to(column.gaps);
  return column;
}

std::vector<Column> columns_in(const Json& json, const char* key) {
  const Json& list = json.at(key);
  if (!list.is_array() || list.size() > max_columns) {
    throw Error(fmt::format("{} must be a list of at most {} columns", key, max_columns));
  }
  std::vector<Column> columns;
  for (const Json& column : list) columns.push_back(column_in(column));
  return columns;
}

Summary summary_in(const Json& json) {
  Summary summary{.label = column_in(json.at("label")),
                  .positions = integer(json, "positions", 0, max_columns)};
  if (json.contains("bits")) summary.bits = integer(json, "bits", 8, 16);
  if (summary.bits % 8 != 0) throw Error("bits must be 8 or 16");
  get_if_present(json, "skewed_holdout", summary.skewed_holdout);
  summary.features = columns_in(json, "features");
  if (json.contains("more_labels")) summary.more_labels = columns_in(json, "more_labels");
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
    if (nests_deeper(text, max_depth)) throw Error(fmt::format("it nests over {} deep", max_depth));
    return read(Json::parse(text));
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
  return text_of(json_of(fitted, Tokens::as_fingerprint));
}

std::string to_fingerprinted_json(const Recipe& recipe) {
  return text_of(json_of(recipe, Tokens::as_fingerprint));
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
