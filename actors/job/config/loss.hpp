#pragma once

#include <optional>
#include <string_view>
#include <vector>
#include <weft/preparation.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

struct Loss {
  Plan plan;
  bool is_built_in = false;             ///< If false, the loss's valid labels are unknown.
  std::optional<std::int64_t> classes;  ///< The number of classes, if the labels are classes.
  std::optional<std::int64_t> ignored_label;
  Task task = Task::other;  ///< What the loss makes of this model's output.
};

/// Reads the loss of a job's [train] table: a built-in loss and its options, or a loss from a file.
/// `recipe` is that of the job's raw data, if it has any. With `may_segment`, a loss of
/// classes also takes an output with a score for each class and pixel. `balanced` has the
/// "balanced" weights. If it is empty, they are all 1.
Loss read_loss(const Setting& train, const Plan& model, const std::optional<Recipe>& recipe,
               bool may_segment, const std::vector<double>& balanced = {});

/// The task that the loss of a job's [train] table implies, such as classification or regression.
/// For `focal` it is Task::classes, unless the model turns out to give one logit.
Task read_task(const Setting& train);

/// `keys`, and the keys of [train] that are options of a loss.
std::vector<std::string_view> with_loss_options(std::vector<std::string_view> keys);

/// Whether the loss reads the model's output as one logit for two classes.
bool takes_one_logit(const Setting& loss, bool has_one_output);

/// The key `class_weights` or `pos_weight`, if it is "balanced".
std::optional<Setting> find_balanced(const Setting& train);
/// How many numbers a `pos_weight` for each label has: the length of the output's last axis, or 1
/// if the output is an image.
std::int64_t weights_of_labels(const Port& output);

}  // namespace weft::job
