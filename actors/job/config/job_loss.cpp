#include "actors/job/config/job_loss.hpp"

#include <fmt/format.h>

#include <ranges>

#include "actors/job/config/loss.hpp"
#include "actors/job/config/plan_setting.hpp"
#include "actors/job/config/text_model.hpp"
#include "runtime/data/label_checks.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft::job {
namespace {

/// Whether [model] gives one number a row. The survey needs to know, and comes before the model.
bool gives_one_number(const Setting& model) {
  if (const auto file = model.find("file")) {
    const Shape shape = read_plan(*file, true).outputs().at(0).shape;
    return shape.numel() == batch;
  }
  const std::vector<Setting> layers = model["layers"].list();
  for (const Setting& layer : std::views::reverse(layers)) {
    if (layer["type"].text() == "linear") return layer["out"].integer(1) == 1;
  }
  return false;
}

/// Throws unless the model's output has the shape that the raw data's labels need.
void check_output(const Setting& loss, const Shape& output, const Preparation& preparation) {
  const Recipe& recipe = preparation.recipe();
  Shape needed{batch};
  if (recipe.kind == DataKind::text) needed.push_back(recipe.context);
  needed.push_back(data::outputs_per_row(preparation.fitted()));
  if (recipe.task == Task::segmentation) {
    needed = preparation.input().shape;
    needed[1] = preparation.classes().size();
    const bool has_one_logit = takes_one_logit(loss, output.rank() > 1 && output[1] == Dim(1));
    if (has_one_logit && needed[1] == Dim(2)) needed[1] = 1;
    if (has_one_logit && needed[1] != Dim(1)) {
      loss.fail("has one logit, for two classes; the data has " + describe(preparation));
    }
  }
  if (output == needed || (needed == Shape{batch, 1} && output == Shape{batch})) return;
  const bool has_other_classes =
      recipe.task == Task::segmentation && output.rank() > 1 && output[1] != needed[1];
  loss.fail(
      fmt::format("needs the model to give {}, not {}; the data has {}{}", to_string(needed),
                  to_string(output), describe(preparation),
                  has_other_classes ? "; data.classes and data.rename can change those" : ""));
}

/// The same before the survey, for the tasks whose output does not depend on the data's classes.
void check_output(const Setting& loss, const Shape& output, const Recipe& recipe) {
  const bool is_survival = recipe.task == Task::survival;
  if (!is_survival && recipe.task != Task::binary && recipe.task != Task::regression) return;
  const std::int64_t count = is_survival ? 1 : std::ssize(recipe.more_labels) + 1;
  const Shape needed{batch, count};
  if (output == needed || (count == 1 && output == Shape{batch}) || output.has_named_length())
    return;
  loss.fail(fmt::format("needs the model to give {}, not {}: {}", to_string(needed),
                        to_string(output),
                        is_survival ? "one log-risk a row" : "one number for each label column"));
}

/// Throws if a model from a file takes another number of inputs than a table's prepared rows have.
void check_table_width(const Setting& file, const Shape& input, const Preparation& preparation) {
  const Shape prepared = preparation.input().shape;
  if (input.rank() != 2 || !input[1].is_fixed() || input[1] == prepared[1]) return;
  file.fail(fmt::format(
      "takes {0} inputs a row, and the table's {1} feature columns become {2} once they are "
      "prepared: a column of categories has an input for each category, and missing values and "
      "dates add inputs too. Make the model take {2} inputs, and export it again",
      std::int64_t{input[1]}, preparation.fitted().summary.features.size(),
      std::int64_t{prepared[1]}));
}

}  // namespace

Recipe read_recipe_for_loss(const Setting& top) {
  const Setting train = top["train"];
  const Setting loss = train["loss"];
  const Setting table = top["data"];
  Task task = read_task(train);
  const auto masks = table.find("masks");
  if ((task == Task::other || task == Task::segmentation) && !(masks && masks->boolean())) {
    if (!loss.is_table()) loss.fail("is for segmentation, so [data] needs masks = true");
    loss.fail(
        R"(needs a task, by which [data] prepares the label: "classes", "binary", "regression" or )"
        R"("survival". For segmentation, [data] needs masks = true)");
  }
  if (task == Task::classes && takes_one_logit(loss, true) && !loss.is_table()) {
    const auto label = table.find("label");
    const bool has_several = label && label->is_list() && label->list().size() > 1;
    if (has_several || gives_one_number(top["model"])) task = Task::binary;
  }
  Recipe recipe = read_recipe(table, task);
  in_context(table.label(), [&] { data::check_labels(recipe); });
  if (const auto key = find_balanced(train)) {
    recipe.counts_classes = true;
    in_context(key->label(), [&] { data::check_labels(recipe); });
  }
  return recipe;
}

void set_loss(const Setting& train, JobConfig& job) {
  const Plan& model = job.training.model;
  const bool has_tokens = job.recipe && job.recipe->text.tokenizer;
  const bool has_masks = job.recipe && job.recipe->task == Task::segmentation;
  const auto file = job.source.value()["model"].find("file");
  if (file && job.preparation && job.recipe && !has_tokens && job.recipe->kind == DataKind::table &&
      model.inputs().size() == 1) {
    check_table_width(*file, model.inputs()[0].shape, *job.preparation);
  }
  if (has_tokens && job.recipe->predicts_next_token()) {
    check_next_token_output(train["loss"], model, job.recipe->text);
  } else if (job.preparation && (has_masks || !train["loss"].is_table()) &&
             (has_tokens || model.inputs().size() == 1)) {
    detail::Lengths lengths;
    detail::bind_lengths(model.inputs()[0].shape, job.preparation->input().shape, lengths);
    check_output(train["loss"], detail::substitute(model.outputs()[0].shape, lengths),
                 *job.preparation);
  } else if (job.recipe && !train["loss"].is_table() && model.inputs().size() == 1) {
    check_output(train["loss"], model.outputs()[0].shape, *job.recipe);
  }
  if (job.preparation) job.balanced_weights = job.preparation->balanced_weights();
  // Layers that end in an image more likely lack a flatten layer than segment arrays.
  const bool may_segment = job.recipe ? has_masks : file.has_value();
  const Loss loss = read_loss(train, model, job.recipe, may_segment, job.balanced_weights);
  if (!job.recipe) job.task = loss.task;
  job.training.loss = loss.plan;
  job.has_built_in_loss = loss.is_built_in;
  job.classes = loss.classes;
  job.ignored_label = loss.ignored_label;
}

void check_loss_settings(const JobConfig& job) {
  const auto train = job.source.value().find("train");
  if (!train) return;
  if (job.task == Task::survival && !(*train)["loss"].is_table()) {
    if (job.federation.privacy) {
      (*train)["loss"].fail(
          "compares each row with the others at risk, so it cannot go with [privacy], which needs "
          "a gradient of each row alone");
    }
    if (const auto size = train->find("batch"); size && size->integer(1) == 1) {
      size->fail("must be above 1, since the cox loss compares the rows of a batch");
    }
  }
  const std::optional<Setting> key = find_balanced(*train);
  if (!key || !(job.federation.privacy || job.federation.secure_aggregation)) return;
  key->fail(fmt::format(
      "cannot be balanced under {}, since each site's class counts would leave it unprotected; "
      "give the weights as numbers",
      job.federation.privacy ? "differential privacy" : "secure aggregation"));
}

}  // namespace weft::job
