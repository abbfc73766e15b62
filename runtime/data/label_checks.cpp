#include "runtime/data/label_checks.hpp"

#include <fmt/core.h>

#include "runtime/base/text.hpp"
#include "runtime/data/class_counts.hpp"
#include "runtime/data/column_agreement.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/table.hpp"

namespace weft::data {
namespace {

void check_label_classes(const Recipe& recipe, const Column& label) {
  const std::vector<std::string>& classes = label.categories;
  const bool is_event = recipe.task == Task::survival;
  const bool needs_two = is_event || recipe.task == Task::binary;
  if (classes.size() < 2 || (needs_two && classes.size() > 2)) {
    throw Error(detail::printable(fmt::format(
        "the {} {} needs {}2 classes, and has {}: {}", is_event ? "event" : "label",
        quote(label.name), needs_two ? "" : "at least ", classes.size(), quote_list(classes))));
  }
  if (!is_event || has_known_positive(recipe, label)) return;
  throw Error(detail::printable(fmt::format(
      "the event {0} has the values {1} and {2}; say which one is the event, with positive = {1} "
      "or positive = {2}",
      quote(label.name), quote(classes[0]), quote(classes[1]))));
}

}  // namespace

void check_labels(const Recipe& recipe) {
  const Task task = recipe.task;
  const bool has_classes = task == Task::classes || task == Task::binary;
  if (recipe.counts_classes &&
      (!has_classes || recipe.kind == DataKind::text || recipe.predicts_next_token())) {
    throw Error("balanced weights need rows that each have a class; give the weights as numbers");
  }
  if (task == Task::survival && recipe.more_labels.size() != 1) {
    throw Error(R"(survival needs two label columns, as in label = ["time", "event"])");
  }
  if (recipe.more_labels.empty()) return;
  if (recipe.label.empty() || recipe.kind == DataKind::text ||
      recipe.more_labels.size() >= max_columns) {
    throw Error(fmt::format("several labels must be 2 to {} columns of a table", max_columns));
  }
  if (task == Task::classes || task == Task::segmentation) {
    throw Error(
        "several labels must all be binary, as for bce_with_logits, or all be numbers, as for mse");
  }
}

void check_labels(const Fitted& fitted) {
  const auto& [recipe, summary] = fitted;
  if (summary.more_labels.size() != recipe.more_labels.size()) {
    throw Error("the statistics are of other labels than the recipe has");
  }
  for (std::size_t i = 0; const Column* label : summary.labels()) {
    if (label->is_date) throw Error("a label cannot be a date");
    if (!is_numeric_label(recipe.task, i++)) {
      check_label_classes(recipe, *label);
    } else if (label->count == 0) {
      throw Error("no row is left to train on");
    }
  }
  balanced_weights(fitted);  // Checks the counts.
}

bool has_known_positive(const Recipe& recipe, const Column& label) {
  const std::vector<std::string>& classes = label.categories;
  return classes.size() == 2 &&
         (!recipe.positive.empty() || are_plainly_negative_and_positive(classes[0], classes[1]));
}

std::int64_t outputs_per_row(const Fitted& fitted) {
  if (fitted.recipe.task == Task::classes) return std::ssize(fitted.summary.label.categories);
  return fitted.recipe.task == Task::survival ? 1 : std::ssize(fitted.summary.more_labels) + 1;
}

}  // namespace weft::data
