#include "actors/job/config/raw_data.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include <weft/job.hpp>
#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/image_keys.hpp"
#include "actors/job/config/loss.hpp"
#include "runtime/data/label_checks.hpp"
#include "runtime/data/token_rows.hpp"
#include "runtime/data/tokenizer_pipeline.hpp"

namespace weft::job {
namespace {

constexpr std::int64_t max_context = 65'536;
constexpr std::size_t classes_shown = 10;

struct KindName {
  std::string_view name;
  DataKind kind;
};

constexpr std::array kind_names{
    KindName{"table", DataKind::table},
    KindName{"text", DataKind::text},
    KindName{"images", DataKind::images},
};

FileFormat read_format(const Setting& table, DataKind kind) {
  std::vector<std::string_view> allowed{"file", "encoding"};
  if (kind != DataKind::text)
    allowed.insert(allowed.end(), {"delimiter", "decimal", "header", "skip", "quotes"});
  if (kind == DataKind::images) allowed.insert(allowed.end(), {"column", "folder", "mask_column"});
  const Setting keys = table.with_keys(allowed);
  FileFormat format;
  if (const auto encoding = keys.find("encoding")) format.encoding = encoding->text();
  if (const auto delimiter = keys.find("delimiter")) {
    const std::string text = delimiter->text();
    if (text.size() != 1) delimiter->fail(R"(must be one character, such as ";" or "\t")");
    format.delimiter = text[0];
  }
  if (const auto mark = keys.find("decimal")) format.decimal = ".,"[mark->choice({".", ","})];
  if (const auto header = keys.find("header")) format.header = header->boolean();
  if (const auto quotes = keys.find("quotes")) format.quotes = quotes->boolean();
  if (const auto skip = keys.find("skip")) format.skip = skip->integer(0);
  if (const auto column = keys.find("column")) format.column = read_column(*column);
  if (const auto folder = keys.find("folder")) format.folder = folder->path();
  if (const auto column = keys.find("mask_column")) format.mask_column = read_column(*column);
  return format;
}

std::vector<std::string> read_columns(const std::optional<Setting>& list) {
  std::vector<std::string> columns;
  if (!list) return columns;
  for (const Setting& column : list->list()) columns.push_back(read_column(column));
  return columns;
}

/// Reads `label`: a column, a list of columns, or for survival a table of the time and the event.
void read_label(const Setting& key, Recipe& recipe) {
  std::vector<std::string> columns;
  if (key.is_table()) {
    if (recipe.task != Task::survival)
      key.fail(R"(names a time and an event, which needs loss = "cox")");
    const Setting keys = key.with_keys({"time", "event"});
    columns = {read_column(keys["time"]), read_column(keys["event"])};
  } else {
    columns = key.is_list() ? read_columns(key) : std::vector{read_column(key)};
  }
  if (columns.empty()) key.fail("must list a column");
  recipe.label = columns.front();
  recipe.more_labels.assign(columns.begin() + 1, columns.end());
}

/// Reads the keys that say how to interpret a table's cells.
void read_cell_rules(const Setting& keys, Recipe& recipe) {
  if (const auto missing = keys.find("missing")) {
    recipe.missing.clear();
    for (const Setting& mark : missing->list()) recipe.missing.push_back(mark.text());
  }
  if (const auto rename = keys.find("rename")) {
    for (const auto& [key, value] : rename->entries()) {
      if (!value.is_table()) {
        recipe.rename[key] = value.text();
        continue;
      }
      for (const auto& [from, to] : value.entries()) recipe.rename_by_column[key][from] = to.text();
    }
  }
  if (const auto positive = keys.find("positive")) {
    if (recipe.task == Task::regression) positive->fail("needs a loss of two classes");
    recipe.positive =
        positive->is_text()
            ? positive->text()
            : std::to_string(positive->integer(std::numeric_limits<std::int64_t>::min()));
  }
  recipe.varies_by_site = read_columns(keys.find("varies_by_site"));
}

/// Reads the [data] of a job with a tokenizer.
Recipe read_tokens(const Setting& table, Task task) {
  const auto kind = table.find("kind");
  const bool has_columns = table.find("text") || table.find("label");
  Recipe recipe{has_columns ? DataKind::table : DataKind::text, task};
  if (kind) recipe.kind = kind->choose(kind_names).kind;
  if (const auto context = table.find("context")) {
    context->fail("counts characters; with a tokenizer, give max_length");
  }
  std::vector<std::string_view> allowed{"kind", "tokenizer", "max_length", "pad_token"};
  if (recipe.kind == DataKind::table) {
    allowed.insert(allowed.end(),
                   {"text", "label", "missing", "rename", "positive", "varies_by_site"});
    for (const char* key : {"features", "ignore", "categories"}) {
      if (table.find(key)) table[key].fail("cannot go with data.text, which is the only feature");
    }
  }
  const Setting keys = table.with_keys(allowed);
  TextRecipe& text = recipe.text;
  if (recipe.kind == DataKind::table) text.column = read_column(keys["text"]);
  if (const auto label = keys.find("label")) read_label(*label, recipe);
  read_cell_rules(keys, recipe);

  std::filesystem::path file = keys["tokenizer"].path();
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored)) file /= "tokenizer.json";
  text.tokenizer = in_context(keys["tokenizer"].label(), [&] { return Tokenizer::load(file); });
  if (const auto length = keys.find("max_length")) {
    text.max_length = length->integer(1, TextRecipe::longest);
  }
  if (const auto token = keys.find("pad_token")) text.pad_token = token->text();
  in_context(keys.label(), [&] { data::check_text(recipe); });
  return recipe;
}

std::string describe_tokens(const TextRecipe& text) {
  const Tokenizer& tokenizer = text.tokenizer.value();
  return fmt::format("rows of up to {}, from a {} vocabulary of {}; ",
                     counted(text.max_length, "token"), tokenizer.pipeline().kind(),
                     tokenizer.vocab_size());
}

std::string describe_columns(const Preparation& preparation) {
  const auto dates =
      std::ranges::count_if(preparation.fitted().summary.features, &data::Column::is_date);
  return fmt::format("{} a row, with {} of categories{}; ",
                     counted(preparation.input().shape[1], "input"),
                     counted(std::ssize(preparation.category_columns()), "column"),
                     dates > 0 ? fmt::format(" and {} of dates", dates) : "");
}

std::string describe_several_labels(const data::Fitted& fitted) {
  const auto labels = fitted.summary.labels();
  if (fitted.recipe.task == Task::survival) {
    return fmt::format("the time is {}, and the event is {} in {}", quote(labels[0]->name),
                       quote(labels[1]->categories[1]), quote(labels[1]->name));
  }
  const bool is_binary = fitted.recipe.task == Task::binary;
  std::string text = fmt::format("{} labels, {}: ", labels.size(),
                                 is_binary ? "with their positive classes" : "which are numbers");
  for (std::size_t i = 0; i < std::min(labels.size(), classes_shown); ++i) {
    text += (i == 0 ? "" : ", ") + quote(labels[i]->name);
    if (is_binary) text += " = " + quote(labels[i]->categories[1]);
  }
  return labels.size() > classes_shown ? text + ", ..." : text;
}

std::string describe_weights(const Preparation& preparation) {
  std::vector<double> weights = preparation.balanced_weights();
  if (weights.empty()) return "";
  const bool is_cut = weights.size() > classes_shown;
  if (is_cut) weights.resize(classes_shown);
  return fmt::format("; balanced {}: {:.4g}{}",
                     preparation.recipe().task == Task::binary ? "pos_weight" : "class_weights",
                     fmt::join(weights, ", "), is_cut ? ", ..." : "");
}

}  // namespace

std::optional<RawFile> read_raw_file(const Setting& keys) {
  const auto masks = keys.find("masks");
  if (masks && !keys.find("images")) masks->fail("needs images beside it");
  for (const auto& [name, kind] : kind_names) {
    const auto key = keys.find(name);
    if (!key) continue;
    for (const std::string_view other : {"features", "labels", "table", "text", "images"}) {
      if (other != name && keys.find(other)) {
        key->fail(fmt::format("cannot go with {}; keep one of them", other));
      }
    }
    RawFile file = key->is_table() ? RawFile{kind, (*key)["file"].path(), read_format(*key, kind)}
                                   : RawFile{kind, key->path()};
    if (masks) file.format.masks = masks->path();
    return file;
  }
  return {};
}

std::string_view key_of(DataKind kind) {
  return std::ranges::find(kind_names, kind, &KindName::kind)->name;
}

std::string raw_file_to_toml(const RawFile& file) {
  const auto& [encoding, delimiter, decimal, header, skip, column, folder, masks, mask_column,
               quotes] = file.format;
  std::string options;
  if (encoding != FileFormat().encoding) options += ", encoding = " + to_toml(encoding);
  if (delimiter) options += ", delimiter = " + to_toml({&*delimiter, 1});
  if (decimal) options += ", decimal = " + to_toml({&*decimal, 1});
  if (header) options += fmt::format(", header = {}", *header);
  if (!quotes) options += ", quotes = false";
  if (skip > 0) options += fmt::format(", skip = {}", skip);
  if (file.kind == DataKind::images) {
    if (!column.empty()) options += ", column = " + to_toml(column);
    if (!folder.empty())
      options += ", folder = " + to_toml(std::filesystem::absolute(folder).string());
    if (!mask_column.empty()) options += ", mask_column = " + to_toml(mask_column);
  }
  const std::string path = to_toml(std::filesystem::absolute(file.path).string());
  const std::string line =
      fmt::format("{} = {}\n", key_of(file.kind),
                  options.empty() ? path : fmt::format("{{ file = {}{} }}", path, options));
  return masks.empty()
             ? line
             : line + "masks = " + to_toml(std::filesystem::absolute(masks).string()) + '\n';
}

Recipe read_recipe(const Setting& table, Task task) {
  if (table.find("tokenizer") || table.find("text") || table.find("max_length")) {
    return read_tokens(table, task);
  }
  if (const auto masks = table.find("masks"); masks && masks->boolean()) {
    return read_segmentation(table, task);
  }
  const auto kind = table.find("kind");
  Recipe recipe{kind ? kind->choose(kind_names).kind : DataKind::table, task};
  if (recipe.kind == DataKind::text) {
    const auto context = table.with_keys({"kind", "context"}).find("context");
    if (context) recipe.context = context->integer(1, max_context);
    return recipe;
  }
  if (recipe.kind == DataKind::images) {
    const Setting keys = table.with_keys({"kind", "masks", "size", "channels", "resize", "mean",
                                          "std", "random_crop", "random_flip", "label", "missing",
                                          "rename", "positive", "varies_by_site"});
    recipe.images = read_images(keys, false);
    if (const auto label = keys.find("label")) read_label(*label, recipe);
    read_cell_rules(keys, recipe);
    return recipe;
  }
  const Setting keys = table.with_keys({"kind", "label", "features", "ignore", "categories",
                                        "missing", "rename", "positive", "varies_by_site"});
  read_label(keys["label"], recipe);
  recipe.features = read_columns(keys.find("features"));
  recipe.ignore = read_columns(keys.find("ignore"));
  recipe.categories = read_columns(keys.find("categories"));
  if (const auto features = keys.find("features")) {
    if (recipe.features.empty()) features->fail("must list a column");
    if (keys.find("ignore")) features->fail("cannot go with data.ignore; keep one of them");
  }
  read_cell_rules(keys, recipe);
  return recipe;
}

std::string read_column(const Setting& column) {
  return column.is_text() ? column.text() : fmt::format("#{}", column.integer(1));
}

std::string column_of(const std::string& word) {
  const bool is_number = !word.empty() && word.find_first_not_of("0123456789") == std::string::npos;
  return is_number ? "#" + word : word;
}

void check_positive(const Setting& train, const Preparation& preparation) {
  // Balanced weights treat both classes alike.
  auto weight = find_balanced(train) ? std::nullopt : train.find("pos_weight");
  if (!weight) weight = train.find("focal_alpha");
  const Recipe& recipe = preparation.recipe();
  if (!weight || recipe.task == Task::segmentation) return;
  for (const data::Column* label : preparation.fitted().summary.labels()) {
    const std::vector<std::string>& classes = label->categories;
    if (classes.size() != 2 || data::has_known_positive(recipe, *label)) continue;
    weight->fail(fmt::format(
        "needs to know which class is positive; add positive = {} or positive = {} to [data]",
        to_toml(classes[0]), to_toml(classes[1])));
  }
}

}  // namespace weft::job

std::string weft::describe(const Preparation& preparation) {
  using namespace job;
  const std::vector<std::string>& classes = preparation.classes();
  const std::int64_t width = preparation.input().shape[1];
  const Recipe& recipe = preparation.recipe();
  if (recipe.predicts_next_token()) {
    return describe_tokens(recipe.text) + "each token's label is the next";
  }
  if (recipe.kind == DataKind::text) {
    return fmt::format("rows of {}, from a vocabulary of {}", counted(width, "character"),
                       classes.size());
  }
  std::string text = describe_columns(preparation);
  if (recipe.text.tokenizer) text = describe_tokens(recipe.text);
  if (recipe.kind == DataKind::images) {
    const ImageRecipe& images = recipe.images;
    text = fmt::format("{} images of {} x {}; ", images.channels == 1 ? "grey" : "colour",
                       images.height, images.width);
  }
  if (recipe.task == Task::segmentation) {
    const ImageRecipe& images = recipe.images;
    text = fmt::format("images of {}{} x {} with {}; masks of ",
                       images.depth > 0 ? fmt::format("{} x ", images.depth) : "", images.height,
                       images.width, counted(images.channels, "channel"));
  }
  if (!recipe.more_labels.empty()) {
    return text + describe_several_labels(preparation.fitted()) + describe_weights(preparation);
  }
  if (classes.empty()) return text + "the label is a number";
  text += fmt::format("{} classes: ", classes.size());
  for (std::size_t i = 0; i < std::min(classes.size(), classes_shown); ++i) {
    text += (i == 0 ? "" : ", ") + quote(classes[i]);
  }
  if (classes.size() > classes_shown) text += ", ...";
  if (recipe.task == Task::binary || !recipe.positive.empty()) {
    text += "; the positive class is " + quote(classes.back());
  }
  return text + describe_weights(preparation);
}
