// Whether the parts of a training config fit each other.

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

void check_count(std::string_view name, std::int64_t count) {
  constexpr std::int64_t most = 1'000'000'000;
  if (count < 1 || count > most) {
    throw Error(fmt::format("{} must be from 1 to {}, not {}", name, most, count));
  }
}

}  // namespace

BackwardReport TrainingConfig::gradient_report() const {
  check_loss_fits(model.data(), loss.data());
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
        "some trainable parameters can get no gradient; fix the model, freeze them, or set "
        "allow_missing_gradients";
    for (const auto& line : describe(report.missing)) message += "\n  " + line;
    throw BackwardError(message, report);
  }
  if (report.parameters.empty())
    throw Error("no trainable parameter of the model leads to the loss");
}

}  // namespace weft
