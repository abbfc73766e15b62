// Whether the parts of a training config fit each other, and some rows.

#include <fmt/core.h>

#include <algorithm>

#include "runtime/autograd/report_text.hpp"
#include "runtime/base/text.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/feed.hpp"
#include "runtime/train/trainer.hpp"

namespace weft {
namespace {

using namespace detail;

void check_plans(const PlanData& model, const PlanData& loss) {
  if (model.input_names.size() != 1 || model.output_count() != 1) {
    throw Error("the model must have one input and one output");
  }
  if (loss.input_names.size() != 2 || loss.output_count() != 1) {
    throw Error("the loss must take the model's output and the labels, and give one output");
  }
  if (loss.input(0) != model.output(0)) {
    throw Error(fmt::format("the model gives {}, and the loss takes {}", to_string(model.output(0)),
                            to_string(loss.input(0))));
  }
  if (loss.output(0).shape.numel() != Dim(1) || !is_floating(loss.output(0).dtype)) {
    throw Error(
        fmt::format("the loss must be one floating number, not {}", to_string(loss.output(0))));
  }
  for (const auto& weight : loss.weights) {
    const auto own =
        std::ranges::lower_bound(model.weights, weight.name, {}, &PlanData::Weight::name);
    if (weight.role == Leaf::Role::buffer || own == model.weights.end() ||
        own->name != weight.name || own->value.spec != weight.value.spec) {
      throw Error(fmt::format("the loss uses \"{}\", which is not a parameter of the model",
                              printable(weight.name)));
    }
  }
}

void check_count(std::string_view name, std::int64_t count) {
  constexpr std::int64_t most = 1'000'000'000;
  if (count < 1 || count > most) {
    throw Error(fmt::format("{} must be from 1 to {}, not {}", name, most, count));
  }
}

}  // namespace

void detail::check_fit(const Plan& model, const Plan& loss, const Dataset& rows) {
  check_plans(model.data(), loss.data());
  check_feed(spec_of(rows.features()), model.data().input(0), "features");
  const std::optional<Tensor> labels = rows.labels();
  if (!labels) throw Error("the dataset has no labels");
  check_feed(spec_of(*labels), loss.data().input(1), "labels");
}

BackwardReport TrainingConfig::gradient_report() const {
  check_plans(model.data(), loss.data());
  return analyze(model.data(), &loss.data());
}

void TrainingConfig::check() const {
  check_options(optimizer);
  check_options(clipping);
  check_options(lr_schedule);
  check_count("batch", schedule.batch);
  check_count(schedule.steps ? "steps" : "epochs", schedule.steps.value_or(schedule.epochs));
  const BackwardReport report = gradient_report();
  if (!report.ok() && !allow_missing_gradients) {
    std::string message =
        "some trainable parameters can get no gradient; mend the model, freeze them, or set "
        "allow_missing_gradients";
    for (const auto& line : describe(report.missing)) message += "\n  " + line;
    throw BackwardError(message, report);
  }
  if (report.parameters.empty())
    throw Error("no trainable parameter of the model leads to the loss");
}

}  // namespace weft
