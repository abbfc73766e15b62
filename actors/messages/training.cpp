#include <fmt/core.h>

#include <cmath>

#include "actors/messages/tables.hpp"
#include "runtime/base/range_checks.hpp"

namespace weft::actors {
namespace {

/// Small enough that the counts of millions of sites can be added up.
constexpr std::int64_t max_count = std::int64_t{1} << 40;

std::uint64_t checked_run(std::uint64_t run) {
  if (run == 0) throw Error("runs are numbered from 1");
  return run;
}

std::int64_t checked_count(std::int64_t count, std::string_view what) {
  if (count < 0 || count > max_count) {
    throw Error(fmt::format("{} {} is not between 0 and {}", count, what, max_count));
  }
  return count;
}

std::string checked_digest(std::string text) {
  if (text.size() > 64 || text.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw Error("an id or a digest is at most 64 of 0-9 and a-f");
  }
  return text;
}

Offset<schema::Holdout> encode_holdout(Draft& draft, const Holdout& holdout) {
  return schema::CreateHoldout(draft.builder, holdout.fraction, holdout.seed,
                               draft.builder.CreateString(holdout.group), holdout.by_position);
}

Holdout decode_holdout(const schema::Holdout* table) {
  if (table == nullptr) return {};
  return {table->fraction(), table->seed(), table->group()->str(), table->by_position()};
}

Offset<schema::Method> encode_method(Draft& draft, const detail::Method& method) {
  const auto job = draft.builder.CreateString(method.job);
  const auto compressor = draft.builder.CreateString(method.compressor);
  const auto personal = draft.builder.CreateVectorOfStrings(method.personal);
  Offset<schema::Privacy> privacy;
  if (const auto& given = method.privacy) {
    privacy = schema::CreatePrivacy(draft.builder, given->clip, given->noise, given->epsilon,
                                    given->delta, method.private_rounds);
  }
  Offset<schema::SecureAggregation> secure;
  if (const auto& given = method.secure_aggregation) {
    secure = schema::CreateSecureAggregation(draft.builder, given->threshold, given->range);
  }
  return schema::CreateMethod(draft.builder, job, method.proximal, method.controls,
                              method.sends_changes, compressor, method.compressor_setting, personal,
                              privacy, secure, method.rounds_ahead);
}

detail::Method decode_method(const schema::Method* table) {
  if (table == nullptr) return {};
  detail::Method method{table->job()->str(),        table->proximal(),
                        table->controls(),          table->sends_changes(),
                        table->compressor()->str(), table->compressor_setting()};
  // A list may name one long string many times over.
  std::size_t bytes = 0;
  for (const flatbuffers::String* name : *table->personal()) {
    check_message_bytes(bytes += name->size());
    method.personal.push_back(name->str());
  }
  if (const auto* given = table->privacy()) {
    method.privacy = {given->clip(), given->noise(), given->epsilon(), given->delta()};
    method.private_rounds = given->rounds();
  }
  if (const auto* given = table->secure_aggregation()) {
    method.secure_aggregation = {given->threshold(), given->range()};
  }
  method.rounds_ahead = checked_count(table->rounds_ahead(), "rounds");
  return method;
}

auto encode_parcels(Draft& draft, const detail::Parcels& parcels) {
  return detail::encode_list(draft.builder, parcels, [&](const auto& entry) {
    const auto site = draft.builder.CreateString(entry.first);
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(entry.second.data());
    return schema::CreateSumPart(draft.builder, site,
                                 draft.builder.CreateVector(bytes, entry.second.size()));
  });
}

detail::Parcels decode_parcels(const detail::List<schema::SumPart>* list) {
  detail::Parcels parcels;
  if (list == nullptr) return parcels;
  std::size_t bytes = 0;
  for (const schema::SumPart* part : *list) {
    check_message_bytes(bytes += part->site()->size() + part->bytes()->size());
    parcels[part->site()->str()].assign(part->bytes()->begin(), part->bytes()->end());
  }
  return parcels;
}

/// A model that has diverged gives errors that are not a number, so those pass.
std::optional<double> decode_figure(std::optional<double> figure, double most = HUGE_VAL) {
  if (figure && (*figure < 0 || *figure > most)) {
    throw Error(fmt::format("a figure of {} is not between 0 and {}", *figure, most));
  }
  return figure;
}

Offset<schema::Evaluation> encode_evaluation(Draft& draft, const std::optional<Evaluation>& given) {
  if (!given) return {};
  std::vector<std::int64_t> cells;
  for (const auto& row : given->confusion) cells.insert(cells.end(), row.begin(), row.end());
  return schema::CreateEvaluationDirect(draft.builder, given->rows, given->loss, given->accuracy,
                                        given->auc, given->rmse, given->mae, &cells,
                                        given->loss_weight, given->labels, &given->label_aucs);
}

std::vector<std::vector<std::int64_t>> decode_confusion(const schema::Evaluation& table) {
  if (table.confusion() == nullptr) return {};
  constexpr std::size_t most = Evaluation::max_confusion_classes;
  const auto cells = detail::elements<std::int64_t>(table.confusion(), most * most);
  const auto classes = static_cast<std::size_t>(std::sqrt(cells.size()));
  if (classes * classes != cells.size()) throw Error("a confusion matrix is not square");
  std::vector<std::vector<std::int64_t>> matrix(classes);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    matrix[i / classes].push_back(checked_count(cells[i], "labels"));
  }
  return matrix;
}

std::vector<double> decode_label_aucs(const schema::Evaluation& table) {
  if (table.label_aucs() == nullptr) return {};
  constexpr std::size_t most = std::size_t{1} << 24;
  auto aucs = detail::elements<double>(table.label_aucs(), most);
  for (const double auc : aucs) decode_figure(auc, 1);
  return aucs;
}

std::optional<Evaluation> decode_evaluation(const schema::Evaluation* table) {
  if (table == nullptr) return {};
  return Evaluation{
      .loss = table->loss(),
      .accuracy = decode_figure(table->accuracy(), 1),
      .auc = decode_figure(table->auc(), 1),
      .rmse = decode_figure(table->rmse()),
      .mae = decode_figure(table->mae()),
      .rows = checked_count(table->rows(), "rows"),
      .confusion = decode_confusion(*table),
      .loss_weight = detail::not_negative(table->loss_weight(), "the loss's denominator"),
      .labels = checked_count(table->labels(), "labels"),
      .label_aucs = decode_label_aucs(*table)};
}

}  // namespace

void check_holdout(const Install& job) {
  if (!job.method.privacy || job.holdout.fraction == 0) return;
  throw Error(
      "differential privacy cannot go with a holdout, whose figures would leave the sites without "
      "noise");
}

Offset<schema::Survey> encode(Draft& draft, const Survey& message) {
  const auto dataset = draft.builder.CreateString(message.dataset);
  const auto recipe = draft.builder.CreateString(message.recipe);
  const auto job = message.job ? encode(draft, *message.job) : Offset<schema::Install>();
  return schema::CreateSurvey(draft.builder, dataset, recipe,
                              encode_holdout(draft, message.holdout), job);
}

Survey decode(const schema::Survey& table, Arrays arrays) {
  Survey message{table.dataset()->str(), table.recipe()->str(), decode_holdout(table.holdout())};
  if (table.job() != nullptr) message.job = decode(*table.job(), arrays);
  return message;
}

Offset<schema::Surveyed> encode(Draft& draft, const Surveyed& message) {
  return schema::CreateSurveyed(draft.builder, draft.builder.CreateString(message.summary));
}

Surveyed decode(const schema::Surveyed& table, Arrays /*arrays*/) {
  return {table.summary()->str()};
}

Offset<schema::Install> encode(Draft& draft, const Install& message) {
  const auto config = detail::encode(draft.builder, message.config, draft.arrays);
  const auto preparation = draft.builder.CreateString(message.preparation);
  const auto method = encode_method(draft, message.method);
  return schema::CreateInstall(draft.builder, config, preparation,
                               encode_holdout(draft, message.holdout), method, message.rounds);
}

Install decode(const schema::Install& table, Arrays arrays) {
  return {detail::decode(*table.config(), arrays), flatbuffers::GetString(table.preparation()),
          decode_holdout(table.holdout()), decode_method(table.method()),
          checked_count(table.rounds(), "rounds")};
}

Offset<schema::AwaitingApproval> encode(Draft& draft, const AwaitingApproval& message) {
  return schema::CreateAwaitingApproval(draft.builder, draft.builder.CreateString(message.request));
}

AwaitingApproval decode(const schema::AwaitingApproval& table, Arrays /*arrays*/) {
  return {checked_digest(table.request()->str())};
}

Offset<schema::Installed> encode(Draft& draft, const Installed& /*message*/) {
  return schema::CreateInstalled(draft.builder);
}

Installed decode(const schema::Installed& /*table*/, Arrays /*arrays*/) {
  return {};
}

Offset<schema::Run> encode(Draft& draft, const Run& message) {
  draft.arrays = message.weights;
  std::optional<std::uint8_t> task;
  if (message.evaluate) task = static_cast<std::uint8_t>(*message.evaluate);
  return schema::CreateRun(draft.builder, message.run, message.round.seed, message.round.number,
                           task, message.lineage.basis, message.lineage.keep_from,
                           message.lineage.keep_until, message.lineage.controls_after);
}

Run decode(const schema::Run& table, Arrays arrays) {
  Run message{
      checked_run(table.run()), {table.seed(), table.round()}, {arrays.begin(), arrays.end()}};
  message.lineage = {table.basis(), table.keep_from(), table.keep_until(), table.controls_after()};
  if (const auto task = table.evaluate()) {
    if (*task > static_cast<std::uint8_t>(Task::regression)) {
      throw Error(fmt::format("task {} is unknown", *task));
    }
    message.evaluate = static_cast<Task>(*task);
  }
  return message;
}

Offset<schema::Progress> encode(Draft& draft, const Progress& message) {
  return schema::CreateProgress(draft.builder, message.run, message.fraction);
}

Progress decode(const schema::Progress& table, Arrays /*arrays*/) {
  const double fraction = table.fraction();
  if (std::isnan(fraction) || fraction < 0 || fraction > 1) {
    throw Error(fmt::format("a progress of {} is not between 0 and 1", fraction));
  }
  return {checked_run(table.run()), fraction};
}

Offset<schema::Trained> encode(Draft& draft, const Trained& message) {
  return schema::CreateTrained(draft.builder, message.run, message.seconds);
}

Trained decode(const schema::Trained& table, Arrays /*arrays*/) {
  return {checked_run(table.run()), detail::not_negative(table.seconds(), "the time")};
}

Offset<schema::Fetch> encode(Draft& draft, const Fetch& message) {
  std::optional<std::uint8_t> phase;
  if (message.phase) phase = static_cast<std::uint8_t>(*message.phase);
  return schema::CreateFetch(draft.builder, message.run, phase, message.threshold,
                             encode_parcels(draft, message.parcels));
}

Fetch decode(const schema::Fetch& table, Arrays /*arrays*/) {
  Fetch message{checked_run(table.run()), {}, table.threshold(), decode_parcels(table.parts())};
  if (const auto phase = table.phase()) {
    if (*phase > static_cast<std::uint8_t>(detail::SumPhase::unmask)) {
      throw Error(fmt::format("a secure sum has no phase {}", *phase));
    }
    message.phase = static_cast<detail::SumPhase>(*phase);
  }
  return message;
}

Offset<schema::Outcome> encode(Draft& draft, const Outcome& message) {
  draft.arrays = message.weights;
  const auto parcels = encode_parcels(draft, message.parcels);
  const auto digest = draft.builder.CreateString(message.data_digest);
  return schema::CreateOutcome(draft.builder, message.run, message.rows, message.samples,
                               message.loss, encode_evaluation(draft, message.evaluation),
                               message.rate_sum, message.epsilon, parcels, message.seconds,
                               message.lost_controls, message.loss_weight, digest);
}

Outcome decode(const schema::Outcome& table, Arrays arrays) {
  return {.run = checked_run(table.run()),
          .weights = {arrays.begin(), arrays.end()},
          .rows = checked_count(table.rows(), "rows"),
          .samples = checked_count(table.samples(), "samples"),
          .loss = table.loss(),
          .evaluation = decode_evaluation(table.evaluation()),
          .rate_sum = detail::not_negative(table.rate_sum(), "the sum of the learning rates"),
          .epsilon = table.epsilon()
                         ? std::optional(detail::not_negative(*table.epsilon(), "epsilon"))
                         : std::nullopt,
          .parcels = decode_parcels(table.parts()),
          .seconds = detail::not_negative(table.seconds(), "the time"),
          .lost_controls = table.lost_controls(),
          .loss_weight = detail::not_negative(table.loss_weight(), "the loss's denominator"),
          .data_digest = checked_digest(flatbuffers::GetString(table.data_digest()))};
}

Offset<schema::Cancel> encode(Draft& draft, const Cancel& /*message*/) {
  return schema::CreateCancel(draft.builder);
}

Cancel decode(const schema::Cancel& /*table*/, Arrays /*arrays*/) {
  return {};
}

Offset<schema::Forget> encode(Draft& draft, const Forget& /*message*/) {
  return schema::CreateForget(draft.builder);
}

Forget decode(const schema::Forget& /*table*/, Arrays /*arrays*/) {
  return {};
}

Offset<schema::Refusal> encode(Draft& draft, const Refusal& message) {
  return schema::CreateRefusal(draft.builder, message.run, encode_text(draft, message.reason));
}

Refusal decode(const schema::Refusal& table, Arrays /*arrays*/) {
  return {table.run(), decode_text(*table.reason())};
}

}  // namespace weft::actors
