#include "actors/node/jobs/job_data.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/data/summary_privacy.hpp"

namespace weft::actors {
namespace {

constexpr auto reader = data::Reader::peer;

/// Runs `action`. An error about raw data names a line, and so reveals something about one row. So
/// if min_rows is above 1, or if `always`, the error is only logged and a generic one is thrown.
template <class Action>
auto with_hidden_errors(const Attachments& attachments, const Action& action, bool always = false) {
  try {
    return action();
  } catch (const Error& error) {
    if ((attachments.min_rows <= 1 && !always) || attachments.stop.stop_requested()) throw;
    detail::log(LogLevel::warning, fmt::format("a job does not fit the data: {}", error.what()));
    throw Error("the job does not fit the data; its owner's log says why");
  }
}

/// `training` is none for a job that only evaluates.
void check_enough(std::optional<std::int64_t> training, std::int64_t held,
                  const Attachments& attachments) {
  if (attachments.min_rows <= 1) return;
  // The errors omit the counts, since with a holdout by groups they could reveal a group's size.
  if (training && *training < attachments.min_rows) {
    throw Error(fmt::format("fewer rows are left to train on than its min_rows of {}",
                            attachments.min_rows));
  }
  if (held > 0 && held < attachments.min_rows) {
    throw Error(
        fmt::format("fewer rows are held out than its min_rows of {}", attachments.min_rows));
  }
}

data::Split prepare(const Install& request, const RawData& given, const Attachments& attachments) {
  const Preparation preparation = data::read_preparation(request.preparation);
  const data::Fitted& fitted = preparation.fitted();
  const data::Raw& raw = data::raw_for(fitted.recipe, given);
  const bool is_private = request.method.privacy.has_value();
  const auto check_fit = [&] {
    const auto cause = raw.misfit(fitted, request.holdout, attachments.min_statistic_rows);
    if (cause) throw Error(detail::printable("the data does not fit the preparation: " + *cause));
  };
  data::Split rows = with_hidden_errors(
      attachments, [&] { return raw.split(fitted, request.holdout, reader); }, is_private);
  // A mismatch with the preparation is a fact about many rows, so its column may be named unless
  // the job has differential privacy.
  if (is_private) {
    with_hidden_errors(attachments, check_fit, true);
  } else {
    check_fit();
  }
  return rows;
}

/// Prepares the test split, of which the holdout draws no row.
data::Split test_split_of(const Install& request, const Attachments& attachments) {
  try {
    return attachments.test_dataset
               ? data::split(*attachments.test_dataset, request.holdout, attachments.stop)
               : prepare(request, attachments.test_raw.value(), attachments);
  } catch (const Error& error) {
    throw Error(fmt::format("its test split: {}", error.what()));
  }
}

/// Makes all the rows of `whole` the held-out rows of `rows`.
void hold_all(data::Split& rows, data::Split whole) {
  rows.held = std::move(whole.training);
  rows.held_groups = std::move(whole.training_groups);
  rows.digest += whole.digest;
}

}  // namespace

bool has_test_split(const Attachments& attachments) {
  return attachments.test_dataset || attachments.test_raw;
}

Surveyed summarize(const Survey& request, const Attachments& attachments) {
  const Recipe recipe = data::read_recipe(request.recipe);
  const data::Raw& raw = data::raw_for(recipe, attachments.raw.value());
  const data::Summary summary = with_hidden_errors(attachments, [&] {
    return data::summarize_for_peer(raw, recipe, request.holdout, attachments.min_statistic_rows,
                                    attachments.stop);
  });
  // How many rows a text has for training and for the holdout is known only once the text is
  // prepared.
  if (attachments.min_rows > 1 && recipe.kind != DataKind::text) {
    const std::int64_t held =
        std::ranges::count(data::held_out(request.holdout, raw, recipe, reader), true);
    check_enough(raw.size() - held, held, attachments);
  }
  return {data::to_json(summary)};
}

data::Split rows_of(const Install& request, const Attachments& attachments) {
  const auto own_rows = [&] {
    return attachments.dataset
               ? data::split(*attachments.dataset, request.holdout, attachments.stop)
               : prepare(request, attachments.raw.value(), attachments);
  };
  if (request.evaluation_only) {
    data::Split whole =
        has_test_split(attachments) ? test_split_of(request, attachments) : own_rows();
    data::Split rows{whole.training.select({})};
    hold_all(rows, std::move(whole));
    check_enough({}, rows.held.value().size(), attachments);
    return rows;
  }
  data::Split rows = own_rows();
  if (has_test_split(attachments)) hold_all(rows, test_split_of(request, attachments));
  check_enough(rows.training.size(), rows.held ? rows.held->size() : 0, attachments);
  return rows;
}

}  // namespace weft::actors
