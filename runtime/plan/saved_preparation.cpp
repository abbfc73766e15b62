// Continuing to train a saved model: decides which parts of its data preparation must be kept, and
// checks a new recipe against them.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <weft/model_info.hpp>

#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/data/table_view.hpp"
#include "runtime/data/unicode.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft {
namespace {

using Names = std::vector<std::string>;

/// The names of the weight matrices and kernels, in the order in which the model uses them.
Names matrices_in_use(const detail::PlanData& plan) {
  std::map<detail::Id, std::string> matrices;
  std::size_t input = plan.input_names.size();
  for (const auto& weight : plan.weights) {
    const detail::Id id = plan.evaluation.inputs[input++];
    if (weight.role != detail::Leaf::Role::buffer && weight.value.spec.shape.rank() > 1) {
      matrices[id] = weight.name;
    }
  }
  Names used;
  for (const auto& instruction : plan.evaluation.instructions) {
    for (const detail::Id id : instruction.inputs) {
      if (matrices.contains(id)) used.push_back(matrices.at(id));
    }
  }
  return used;
}

void require_same(bool same, std::string_view what) {
  if (!same) throw Error(fmt::format("the model was trained with another {}", what));
}

void check_images(const ImageRecipe& wanted, const ImageRecipe& kept) {
  require_same(wanted.channels == kept.channels, "number of channels");
  require_same(
      wanted.height == kept.height && wanted.width == kept.width && wanted.depth == kept.depth,
      "size");
  require_same(wanted.resize == kept.resize, "resize");
  require_same(wanted.mean == kept.mean && wanted.deviation == kept.deviation, "mean or std");
}

void check_columns(const Recipe& recipe, const data::Fitted& kept) {
  std::map<std::string, const data::Column*> columns;
  Names names;
  for (const data::Column& column : kept.summary.features) {
    columns[data::lower_case(column.name)] = &column;
    names.push_back(column.name);
  }
  const auto find = [&](const std::string& name) -> const data::Column* {
    const auto found = columns.find(data::lower_case(name));
    return found == columns.end() ? nullptr : found->second;
  };
  const auto refuse = [&](const std::string& cause) {
    throw Error(detail::printable(
        fmt::format("the model takes the columns {}, but {}", data::quote_list(names), cause)));
  };
  if (!recipe.features.empty() && recipe.features != kept.recipe.features &&
      (recipe.features.size() != names.size() || !std::ranges::all_of(recipe.features, find))) {
    refuse("features lists " + data::quote_list(recipe.features));
  }
  for (const std::string& name : recipe.ignore) {
    if (std::ranges::count(kept.recipe.ignore, name) > 0) continue;
    if (find(name) != nullptr) refuse("ignore lists " + data::quote(name));
    if (name.starts_with('#') && kept.summary.positions == 0) {
      refuse(fmt::format("ignore lists column {} by its number; give its name", name.substr(1)));
    }
  }
  for (const std::string& name : recipe.categories) {
    if (const data::Column* column = find(name); column != nullptr && column->count > 0) {
      refuse(fmt::format("categories lists {}, which it takes as numbers", data::quote(name)));
    }
  }
  for (const std::string& name : recipe.label_columns()) {
    if (find(name) != nullptr) refuse("the label is " + data::quote(name));
  }
}

void check_label_columns(const Recipe& recipe, const data::Fitted& kept) {
  const auto labels = kept.summary.labels();
  const Names wanted = recipe.label_columns();
  const Names before = kept.recipe.label_columns();
  bool is_same = recipe.more_labels.size() == kept.summary.more_labels.size();
  // Images with one label may be in folders at one time, and in a list at another.
  const bool has_names = recipe.kind == DataKind::table || wanted.size() > 1;
  for (std::size_t i = 0; is_same && has_names && i < wanted.size(); ++i) {
    const std::string name = data::lower_case(wanted[i]);
    is_same = name == data::lower_case(labels[i]->name) ||
              (i < before.size() && name == data::lower_case(before[i]));
  }
  Names names;
  for (const data::Column* label : labels) {
    names.push_back(label->name);
    if (recipe.positive.empty() || label->count > 0) continue;
    require_same(label->categories.size() == 2 && label->categories[1] == recipe.positive,
                 "positive class");
  }
  require_same(is_same, detail::printable("label, " + data::quote_list(names)));
}

/// A kept label with the class counts of the new data. Classes are matched as cells are.
data::Column with_counts_of(data::Column kept, const data::Column& surveyed) {
  const data::Numbering numbering(kept.categories);
  kept.class_rows.clear();
  for (const auto& [name, rows] : surveyed.class_rows) {
    if (const auto number = numbering(name)) kept.class_rows[kept.categories[*number]] += rows;
  }
  return kept;
}

/// Makes the preparation. A column that the model takes stays a feature even if the new recipe
/// ignores it, as it does the column by which a simulation partitions its rows.
Preparation make_kept(data::Fitted fitted) {
  for (const data::Column& column : fitted.summary.features) {
    std::erase_if(fitted.recipe.ignore, [&](const std::string& name) {
      return data::lower_case(name) == data::lower_case(column.name);
    });
  }
  if (!fitted.recipe.counts_classes) {
    for (data::Column* label : fitted.summary.labels()) label->class_rows.clear();
  }
  return data::make_preparation(std::move(fitted));
}

}  // namespace

KeptPreparation KeptPreparation::of(Preparation preparation, const Plan& model,
                                    const Names& fresh) {
  const std::set<std::string> afresh = detail::matches(model.data(), fresh);
  const Names used = matrices_in_use(model.data());
  KeptPreparation kept{std::move(preparation)};
  if (used.empty()) return kept;
  kept.features = !afresh.contains(used.front());
  kept.label = !afresh.contains(used.back());
  // For characters, the inputs and the labels share one vocabulary, so both are kept or neither.
  if (const Recipe& recipe = kept.preparation.recipe();
      recipe.kind == DataKind::text && !recipe.text.tokenizer) {
    kept.features = kept.label = kept.features || kept.label;
  }
  return kept;
}

void KeptPreparation::check(const Recipe& recipe) const {
  const data::Fitted& kept = preparation.fitted();
  const std::optional<Tokenizer>& tokenizer = recipe.text.tokenizer;
  const std::optional<Tokenizer>& kept_tokenizer = kept.recipe.text.tokenizer;
  // Tokens are the same whether they come from a table or a plain text.
  if (features || label) {
    require_same(
        tokenizer ? kept_tokenizer.has_value() : !kept_tokenizer && recipe.kind == kept.recipe.kind,
        "kind of data");
  }
  if (tokenizer && kept_tokenizer && (features || recipe.predicts_next_token())) {
    require_same(tokenizer->fingerprint() == kept_tokenizer->fingerprint(), "tokenizer");
  }
  if (label) {
    require_same(recipe.task == kept.recipe.task, "kind of loss");
    require_same(recipe.images.classes == kept.recipe.images.classes, "list of classes");
    require_same(recipe.predicts_next_token() == kept.recipe.predicts_next_token(),
                 "kind of label");
    check_label_columns(recipe, kept);
  }
  if (!features || tokenizer) return;
  if (recipe.kind == DataKind::text) require_same(recipe.context == kept.recipe.context, "context");
  if (recipe.kind == DataKind::images) check_images(recipe.images, kept.recipe.images);
  if (recipe.kind == DataKind::table) check_columns(recipe, kept);
}

Preparation KeptPreparation::with_recipe(const Recipe& recipe) const {
  return make_kept({recipe, preparation.fitted().summary});
}

Preparation KeptPreparation::merged_into(const Preparation& surveyed) const {
  const data::Summary& kept = preparation.fitted().summary;
  const data::Summary& fresh = surveyed.fitted().summary;
  data::Fitted merged{surveyed.recipe(), features ? kept : fresh};
  merged.summary.label = label ? with_counts_of(kept.label, fresh.label) : fresh.label;
  merged.summary.more_labels = fresh.more_labels;
  for (std::size_t i = 0; label && i < std::min(kept.more_labels.size(), fresh.more_labels.size());
       ++i) {
    merged.summary.more_labels[i] = with_counts_of(kept.more_labels[i], fresh.more_labels[i]);
  }
  return make_kept(std::move(merged));
}

}  // namespace weft
