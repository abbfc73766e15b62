#include "actors/job/folder/evaluation_file.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <weft/evaluation.hpp>

#include "actors/job/common/errors.hpp"
#include "runtime/base/file.hpp"
#include "runtime/data/json_depth.hpp"
#include "runtime/evaluation/check_evaluation.hpp"

namespace weft::job {
namespace evaluation_json {
namespace {

using Json = nlohmann::ordered_json;
/// For reading, since the ordered kind takes quadratic time on an object with many keys.
using Parsed = nlohmann::json;

constexpr int version = 1;
constexpr std::uintmax_t max_bytes = std::uintmax_t{1} << 30;
/// Large enough for all the sites of a job, and small enough that its folds can be added up.
constexpr std::int64_t max_combined_count = std::int64_t{1} << 52;

constexpr std::array<std::string_view, 6> task_names{"classes", "binary",       "regression",
                                                     "other",   "segmentation", "survival"};

// Each list of members serves both for writing and for reading. `visit` takes a key and the member.

template <class T, class Like>
concept Is = std::same_as<std::remove_const_t<T>, Like>;

void members(Is<Evaluation::Ratio> auto& ratio, const auto& visit) {
  visit("units", ratio.units);
  visit("value", ratio.value);
  visit("weight", ratio.weight);
  visit("value_squares", ratio.value_squares);
  visit("products", ratio.products);
  visit("weight_squares", ratio.weight_squares);
}

void members(Is<Evaluation::Errors> auto& errors, const auto& visit) {
  visit("squared", errors.squared);
  visit("absolute", errors.absolute);
}

void members(Is<Evaluation::Overlap> auto& overlap, const auto& visit) {
  visit("both", overlap.both);
  visit("total", overlap.total);
}

void members(Is<Evaluation::Bin> auto& bin, const auto& visit) {
  visit("count", bin.count);
  visit("mean", bin.mean);
  visit("deviation", bin.deviation);
}

void members(Is<Evaluation::Scores> auto& scores, const auto& visit) {
  visit("labels", scores.labels);
  visit("independent", scores.independent);
  visit("outcomes", scores.outcomes);
  visit("pr_auc", scores.pr_auc);
  visit("auc_variance", scores.auc_variance);
  visit("negatives", scores.negatives);
  visit("positives", scores.positives);
}

void members(Is<Evaluation> auto& evaluation, const auto& visit) {
  visit("task", evaluation.task);
  visit("classes", evaluation.classes);
  visit("sites", evaluation.sites);
  visit("rows", evaluation.rows);
  visit("labels", evaluation.labels);
  visit("on_test_split", evaluation.on_test_split);
  visit("independent", evaluation.independent);
  visit("loss", evaluation.loss);
  visit("loss_weight", evaluation.loss_weight);
  visit("accuracy", evaluation.accuracy);
  visit("auc", evaluation.auc);
  visit("label_aucs", evaluation.label_aucs);
  visit("mean_site_auc", evaluation.mean_site_auc);
  visit("mean_site_label_aucs", evaluation.mean_site_label_aucs);
  visit("rmse", evaluation.rmse);
  visit("mae", evaluation.mae);
  visit("confusion", evaluation.confusion);
  visit("overlaps", evaluation.overlaps);
  visit("correct", evaluation.correct);
  visit("brier", evaluation.brier);
  visit("errors", evaluation.errors);
  visit("label_errors", evaluation.label_errors);
  visit("class_overlaps", evaluation.class_overlaps);
  visit("concordance", evaluation.concordance);
  visit("scores", evaluation.scores);
  visit("confidence", evaluation.confidence);
}

template <class T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;

/// Whether a member is as a new struct has it, so that the file need not hold it.
template <class T>
bool is_absent(const T& value) {
  if constexpr (std::same_as<T, std::optional<double>>) return !value;
  if constexpr (List<T>) return value.empty();
  if constexpr (std::same_as<T, Evaluation::Ratio>) return value.units == 0;
  if constexpr (std::same_as<T, Evaluation::Errors>)
    return is_absent(value.squared) && is_absent(value.absolute);
  if constexpr (std::same_as<T, Evaluation::Scores>) return value.labels == 0;
  return false;
}

template <class T>
Json encode(const T& value) {
  if constexpr (std::same_as<T, double>) {
    return std::isinf(value) ? Json(value > 0 ? "inf" : "-inf") : Json(value);  // NaN becomes null.
  } else if constexpr (std::same_as<T, std::optional<double>>) {
    return encode(value.value());
  } else if constexpr (std::same_as<T, Task>) {
    return std::string(task_names.at(static_cast<std::size_t>(value)));
  } else if constexpr (std::is_integral_v<T>) {
    return value;
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& entry : value) list.push_back(encode(entry));
    return list;
  } else {
    Json object = Json::object();
    members(value, [&](const char* key, const auto& member) {
      if (!is_absent(member)) object[key] = encode(member);
    });
    return object;
  }
}

void require_type(const Parsed& json, bool fits, std::string_view type) {
  if (!fits) throw Error(fmt::format("it has {} where {} belongs", json.type_name(), type));
}

template <class T>
void decode(const Parsed& json, T& value) {
  if constexpr (std::same_as<T, double>) {
    if (json == "inf" || json == "-inf") {
      value = json == "inf" ? HUGE_VAL : -HUGE_VAL;
    } else {
      value = json.is_null() ? double{NAN} : json.get<double>();
    }
  } else if constexpr (std::same_as<T, std::optional<double>>) {
    decode(json, value.emplace());
  } else if constexpr (std::same_as<T, Task>) {
    const auto* name = std::ranges::find(task_names, json.get<std::string>());
    if (name == task_names.end()) throw Error("its task is unknown");
    value = static_cast<Task>(name - task_names.begin());
  } else if constexpr (std::same_as<T, std::int64_t>) {
    require_type(json, json.is_number_integer(), "an integer");
    value = json.get<std::int64_t>();
  } else if constexpr (std::same_as<T, bool> || std::same_as<T, std::string>) {
    value = json.get<T>();
  } else if constexpr (List<T>) {
    require_type(json, json.is_array(), "a list");
    for (const Parsed& entry : json) decode(entry, value.emplace_back());
  } else {
    require_type(json, json.is_object(), "an object");
    members(value, [&](const char* key, auto& member) {
      if (json.contains(key)) decode(json[key], member);
    });
  }
}

Json encode_estimates(const std::vector<Estimate>& all) {
  Json object = Json::object();
  for (const auto& [name, value, interval, approximate] : all) {
    Json& entry = object[name] = {{"value", value}};
    if (interval) entry.update({{"low", interval->low}, {"high", interval->high}});
    if (approximate) entry["approximate"] = true;
  }
  return object;
}

/// Adds the keys of one set of rows to `object`.
Json encode_rows(Json object, const Evaluation& evaluation, const EvaluationRecord& record,
                 bool with_counts) {
  object["rows"] = evaluation.rows;
  object["on_test_split"] = evaluation.on_test_split;
  object["metrics"] = encode_estimates(estimates(evaluation));
  const auto& names = has_several_labels(evaluation) ? record.labels : record.classes;
  Json classes = Json::array();
  for (const auto& [index, support, own] : per_class(evaluation)) {
    Json entry{{"index", index}};
    if (index < names.size()) entry["name"] = names[index];
    if (support) entry["support"] = *support;
    entry["metrics"] = encode_estimates(own);
    classes.push_back(std::move(entry));
  }
  object["per_class"] = std::move(classes);
  object["withheld"] = withheld(evaluation);
  if (with_counts) object["counts"] = encode(evaluation);
  return object;
}

Evaluation decode_rows(const Parsed& json) {
  Evaluation evaluation;
  decode(json.at("counts"), evaluation);
  detail::check_evaluation(evaluation, max_combined_count);
  return evaluation;
}

std::string text_of(const EvaluationRecord& record, bool with_counts, int indent) {
  Json file{{"weft_evaluation", version},
            {"round", record.round},
            {"task", encode(record.task)},
            {"classes", record.classes},
            {"labels", record.labels}};
  const auto& [test, holdout] = record.evaluations;
  if (test) file["test"] = encode_rows({}, *test, record, with_counts);
  if (holdout) {
    file["all"] = encode_rows({}, holdout->all, record, with_counts);
    file["sites"] = Json::array();
    for (const auto& [site, own] : holdout->sites) {
      file["sites"].push_back(encode_rows({{"site", site}}, own, record, with_counts));
    }
    file["dropped"] = Json::array();
    for (const auto& [site, reason, cause] : holdout->dropped) {
      file["dropped"].push_back({{"site", site}, {"cause", to_string(cause)}, {"reason", reason}});
    }
  }
  return file.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

RoundResult::Dropout decode_dropout(const Parsed& json) {
  using enum RoundResult::Dropout::Cause;
  for (const auto cause : {lost, late, refused, unfit}) {
    if (json.at("cause").get<std::string>() != to_string(cause)) continue;
    return {json.at("site").get<std::string>(), json.at("reason").get<std::string>(), cause};
  }
  throw Error("the cause of a site's absence is unknown");
}

EvaluationRecord record_of(const Parsed& file) {
  std::int64_t given = 0;
  decode(file.at("weft_evaluation"), given);
  if (given != version) {
    throw Error(fmt::format("it is of version {}, and this Weft reads version {}", given, version));
  }
  EvaluationRecord record;
  decode(file.at("round"), record.round);
  decode(file.at("task"), record.task);
  decode(file.at("classes"), record.classes);
  decode(file.at("labels"), record.labels);
  if (file.contains("test")) record.evaluations.test = decode_rows(file["test"]);
  if (!file.contains("all")) return record;
  SiteEvaluations& holdout = record.evaluations.holdout.emplace();
  holdout.all = decode_rows(file["all"]);
  for (const Parsed& site : file.at("sites")) {
    holdout.sites[site.at("site").get<std::string>()] = decode_rows(site);
  }
  for (const Parsed& site : file.at("dropped")) holdout.dropped.push_back(decode_dropout(site));
  return record;
}

}  // namespace
}  // namespace evaluation_json

EvaluationRecord evaluation_record(std::int64_t round, Task task,
                                   const std::optional<Preparation>& preparation,
                                   Evaluations evaluations) {
  EvaluationRecord record{.round = round, .task = task, .evaluations = std::move(evaluations)};
  if (!preparation) return record;
  record.classes = preparation->classes();
  record.labels = preparation->label_names();
  return record;
}

std::string evaluation_text(const EvaluationRecord& record) {
  return evaluation_json::text_of(record, true, -1);
}

std::string estimates_text(const EvaluationRecord& record) {
  return evaluation_json::text_of(record, false, 2);
}

EvaluationRecord parse_evaluation(std::string_view text) {
  if (data::nests_deeper(text, 16)) throw Error("it is damaged: it nests too deeply");
  try {
    return evaluation_json::record_of(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    throw Error(fmt::format("it is damaged: {:?}", std::string_view(error.what()).substr(0, 200)));
  }
}

void write_evaluation(const std::filesystem::path& folder, const EvaluationRecord& record) {
  const std::string text = evaluation_text(record);
  detail::replace_file(folder / evaluation_name, {std::as_bytes(std::span(text))});
}

std::optional<EvaluationRecord> read_evaluation(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / evaluation_name;
  std::error_code failure;
  if (!std::filesystem::exists(file, failure)) return {};
  return in_context(file.string(), [&] {
    const std::uintmax_t bytes = std::filesystem::file_size(file, failure);
    if (failure) throw Error("it cannot be read: " + failure.message());
    if (bytes > evaluation_json::max_bytes) throw Error("it is over the limit of 1 GiB");
    std::string text(bytes, '\0');
    if (!std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text))) {
      fail_with_errno("it cannot be read");
    }
    return parse_evaluation(text);
  });
}

}  // namespace weft::job
