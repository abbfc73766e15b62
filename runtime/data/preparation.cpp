// What all kinds of raw data share: the checks of a preparation, and the public classes.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>
#include <weft/ops.hpp>

#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/class_counts.hpp"
#include "runtime/data/holdout.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/label_checks.hpp"
#include "runtime/data/mask_classes.hpp"
#include "runtime/data/raw_data.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/token_rows.hpp"

namespace weft {
namespace data {

double Column::scale() const {
  return deviation > 1e-12 * std::abs(mean) ? deviation : 1;
}

std::size_t Column::width() const {
  if (!categories.empty() || count == 0) return categories.size();
  return gaps ? 2 : 1;
}

std::vector<const Column*> Summary::labels() const {
  std::vector<const Column*> all{&label};
  for (const Column& column : more_labels) all.push_back(&column);
  return all;
}

std::vector<Column*> Summary::labels() {
  std::vector<Column*> all{&label};
  for (Column& column : more_labels) all.push_back(&column);
  return all;
}

std::string quote_list(const std::vector<std::string>& words) {
  const std::size_t shown = std::min<std::size_t>(words.size(), 20);
  std::string text;
  for (std::size_t i = 0; i < shown; ++i) text += (i == 0 ? "" : ", ") + quote(words[i]);
  if (shown < words.size()) text += fmt::format(" and {} more", words.size() - shown);
  return text;
}

namespace {

/// The classes of masks have the recipe's names, or else are named by their values.
void name_mask_classes(Fitted& fitted) {
  if (fitted.recipe.kind != DataKind::images) throw Error("segmentation needs images");
  class_values(fitted);  // Checks the values.
  const auto names = std::views::values(fitted.recipe.images.classes);
  if (!names.empty()) fitted.summary.label.categories.assign(names.begin(), names.end());
}

}  // namespace

Preparation make_preparation(Fitted fitted) {
  const auto& [recipe, summary] = fitted;
  const auto refuse = [](const std::string& cause) { throw Error(detail::printable(cause)); };
  check_labels(recipe);
  if (recipe.text.tokenizer) {
    check_text(recipe);
    if (!summary.features.empty()) refuse("a column of text must be the only feature");
  }
  // The tokenizer's ids are the classes, so there is nothing to fit.
  if (recipe.predicts_next_token()) {
    return Preparation(std::make_shared<const Fitted>(std::move(fitted.recipe), Summary()));
  }
  if (recipe.task == Task::segmentation) name_mask_classes(fitted);
  const bool is_text = recipe.kind == DataKind::text;
  const auto check = [&](const Column& column) {
    const std::size_t most = is_text ? max_characters : max_categories;
    const std::set<std::string_view> distinct(column.categories.begin(), column.categories.end());
    if (distinct.size() > most || distinct.size() < column.categories.size()) {
      refuse(fmt::format("{} must have at most {} categories, all different", quote(column.name),
                         most));
    }
    return column.width();
  };
  std::size_t width = 0;
  for (const Column& column : summary.features) width += check(column);
  for (const Column* label : summary.labels()) check(*label);
  if (recipe.kind == DataKind::table && width == 0 && !recipe.text.tokenizer) {
    refuse("no column with a value is left as a feature");
  }
  if (recipe.kind == DataKind::images) {
    check_images(recipe);
    const auto is_known = [](const Column& channel) { return channel.count > 0; };
    if (recipe.images.mean.empty() && (std::ssize(summary.features) != recipe.images.channels ||
                                       !std::ranges::all_of(summary.features, is_known))) {
      refuse("no training image gives each channel's mean and deviation");
    }
  }
  if (is_text &&
      (recipe.task != Task::classes || recipe.context < 1 || recipe.context > max_context)) {
    refuse(
        fmt::format("a text needs the task of classes, and a context from 1 to {}", max_context));
  }

  check_labels(fitted);
  return Preparation(std::make_shared<const Fitted>(std::move(fitted)));
}

std::optional<Port> input_of(const Recipe& recipe) {
  if (recipe.text.tokenizer)
    return Port{ids_name, {batch, padded_length(recipe.text)}, DType::int64};
  if (recipe.kind == DataKind::text) return Port{"features", {batch, recipe.context}, DType::int64};
  if (recipe.kind == DataKind::table) return {};
  const ImageRecipe& images = recipe.images;
  if (images.depth > 0) {
    return Port{"features", {batch, images.channels, images.depth, images.height, images.width}};
  }
  return Port{"features", {batch, images.channels, images.height, images.width}};
}

Dataset rows_like(const Preparation& preparation) {
  const Recipe& recipe = preparation.recipe();
  const Shape input = preparation.input().shape.at(0);
  Shape of_labels{0};
  if (!recipe.more_labels.empty()) of_labels.push_back(recipe.more_labels.size() + 1);
  if (recipe.kind == DataKind::text || recipe.predicts_next_token()) of_labels = input;
  if (recipe.task == Task::segmentation) of_labels = mask_shape(input);
  // Bools can be converted to every type.
  const Tensor labels = zeros(of_labels, DType::boolean);
  if (!recipe.text.tokenizer) return Dataset(zeros(input, DType::boolean), labels);
  return Dataset(token_features({}, input[1], 0), {{"labels", labels}});
}

std::string_view name_of(DataKind kind) {
  if (kind == DataKind::images) return "set of images";
  return kind == DataKind::table ? "table" : "text";
}

const Raw& raw_for(const Recipe& recipe, const RawData& rows) {
  check_labels(recipe);
  if (recipe.text.tokenizer) check_text(recipe);
  if (rows.kind() != recipe.kind) {
    throw Error(fmt::format("the data is a {}, where a {} is needed", name_of(rows.kind()),
                            name_of(recipe.kind)));
  }
  if (rows.raw().has_masks() == (recipe.task == Task::segmentation)) return rows.raw();
  throw Error(rows.raw().has_masks()
                  ? "the images have masks, so the job's [data] needs masks = true"
                  : "the job needs masks, and the images have none; give masks beside images");
}

ChosenColumns Raw::chosen_columns(const Recipe& recipe, const Holdout& holdout) const {
  ChosenColumns names;
  if (kind() == DataKind::text) return names;
  names.label = recipe.label_columns();
  if (!holdout.group.empty()) names.group = {holdout.group};
  return names;
}

}  // namespace data

RawData RawData::load(DataKind kind, const std::filesystem::path& file, const FileFormat& format) {
  if (kind == DataKind::images) return RawData(data::load_images(file, format));
  return RawData(kind == DataKind::table ? data::load_table(file, format)
                                         : data::load_text(file, format));
}

RawData RawData::load_share(DataKind kind, const std::filesystem::path& file,
                            const FileFormat& format, const Shard& shard) {
  if (kind == DataKind::images) return load(kind, file, format).share(shard);
  return RawData(kind == DataKind::table ? data::load_table(file, format, shard)
                                         : data::load_text(file, format, shard));
}

std::vector<std::int64_t> RawData::load_keys(DataKind kind, const std::filesystem::path& file,
                                             const FileFormat& format, const std::string& column) {
  return kind == DataKind::table ? data::load_table_keys(file, format, column)
                                 : load(kind, file, format).keys(column);
}

DataKind RawData::kind() const {
  return raw_->kind();
}

std::int64_t RawData::size() const {
  return raw_->size();
}

std::vector<std::string> RawData::files() const {
  return raw_->files();
}

std::vector<std::int64_t> RawData::keys(const std::string& column) const {
  return data::ranks_of(raw_->groups(column, data::Reader::owner));
}

RawData RawData::share(const Shard& shard) const {
  return RawData(raw_->share(shard));
}

std::vector<std::string> Recipe::label_columns() const {
  if (label.empty()) return {};
  std::vector<std::string> columns{label};
  columns.insert(columns.end(), more_labels.begin(), more_labels.end());
  return columns;
}

Preparation Preparation::fit(const Recipe& recipe, const RawData& rows, const Holdout& holdout) {
  const data::Raw& raw = data::raw_for(recipe, rows);
  return data::pool(recipe, {{"home", raw.summarize(recipe, holdout, data::Reader::owner, {})}});
}

const Recipe& Preparation::recipe() const {
  return fitted_->recipe;
}

Port Preparation::input() const {
  if (const std::optional<Port> known = data::input_of(recipe())) return *known;
  std::size_t width = 0;
  for (const data::Column& column : fitted_->summary.features) width += column.width();
  return {"features", {batch, width}};
}

const std::vector<std::string>& Preparation::classes() const {
  return fitted_->summary.label.categories;
}

std::vector<std::string> Preparation::category_columns() const {
  std::vector<std::string> names;
  for (const data::Column& column : fitted_->summary.features) {
    if (!column.categories.empty()) names.push_back(column.name);
  }
  return names;
}

double Preparation::label_scale() const {
  return fitted_->summary.label.scale();
}

std::vector<std::string> Preparation::label_names() const {
  std::vector<std::string> names;
  if (recipe().label.empty()) return names;
  for (const data::Column* column : fitted_->summary.labels()) names.push_back(column->name);
  return names;
}

std::vector<double> Preparation::label_scales() const {
  std::vector<double> scales;
  for (const data::Column* column : fitted_->summary.labels()) scales.push_back(column->scale());
  return scales;
}

std::vector<double> Preparation::balanced_weights() const {
  return data::balanced_weights(*fitted_);
}

Dataset Preparation::apply(const RawData& rows) const {
  return source(rows).all();
}

Tensor Preparation::features(const RawData& rows) const {
  return source(rows, false).all().named_features().at(input().name);
}

RowSource Preparation::source(const RawData& rows, bool with_labels) const {
  return data::raw_for(recipe(), rows).prepare(*fitted_, with_labels, data::Reader::owner);
}

const std::string& Preparation::positive_class() const {
  static const std::string none;
  return data::has_known_positive(recipe(), fitted_->summary.label) ? classes()[1] : none;
}

void Preparation::save(const std::filesystem::path& file) const {
  const std::string text = data::to_json(*this) + '\n';
  detail::replace_file(file, {std::as_bytes(std::span(text))});
}

Preparation Preparation::load(const std::filesystem::path& file) {
  data::Input input(file);
  const std::string text = input.read_all_text("UTF-8");
  try {
    return data::read_preparation(text);
  } catch (const Error& error) {
    input.fail(error.what());
  }
}

}  // namespace weft
