#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "actors/messages/tables.hpp"
#include "runtime/base/digest.hpp"
#include "runtime/base/range_checks.hpp"
#include "runtime/plan/frozen_weights.hpp"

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

Offset<schema::Holdout> encode_holdout(PacketBuilder& packet, const Holdout& holdout) {
  return schema::CreateHoldout(packet.builder, holdout.fraction, holdout.seed,
                               packet.builder.CreateString(holdout.group), holdout.by_position,
                               holdout.folds, holdout.fold,
                               static_cast<schema::HeldRows>(holdout.rows));
}

Holdout decode_holdout(const schema::Holdout* table) {
  if (table == nullptr) return {};
  Holdout holdout{table->fraction(),
                  table->seed(),
                  table->group()->str(),
                  table->by_position(),
                  table->folds(),
                  table->fold(),
                  static_cast<HeldRows>(table->rows())};
  // A fraction that is out of its range is refused with the job, so that the driver learns why.
  if (holdout.folds != 0 || holdout.fold != 0 || holdout.rows != HeldRows::drawn) holdout.check();
  return holdout;
}

Offset<schema::Method> encode_method(PacketBuilder& packet, const detail::Method& method) {
  const auto job = packet.builder.CreateString(method.job);
  const auto compressor = packet.builder.CreateString(method.compressor);
  const auto personal = packet.builder.CreateVectorOfStrings(method.personal);
  Offset<schema::Privacy> privacy;
  if (const auto& given = method.privacy) {
    privacy = schema::CreatePrivacy(packet.builder, given->clip, given->noise, given->epsilon,
                                    given->delta, method.private_rounds);
  }
  Offset<schema::SecureAggregation> secure;
  if (const auto& given = method.secure_aggregation) {
    secure = schema::CreateSecureAggregation(packet.builder, given->threshold, given->range);
  }
  return schema::CreateMethod(packet.builder, job, method.proximal, method.controls,
                              method.sends_changes, compressor, method.compressor_setting, personal,
                              privacy, secure, method.rounds_ahead, method.alternates_factors,
                              method.keeps_optimizer_state);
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
  method.alternates_factors = table->alternates_factors();
  method.keeps_optimizer_state = table->keeps_optimizer_state();
  return method;
}

auto encode_parcels(PacketBuilder& packet, const detail::BytesBySite& parcels) {
  return detail::encode_list(packet.builder, parcels, [&](const auto& entry) {
    const auto site = packet.builder.CreateString(entry.first);
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(entry.second.data());
    return schema::CreateSumPart(packet.builder, site,
                                 packet.builder.CreateVector(bytes, entry.second.size()));
  });
}

detail::BytesBySite decode_parcels(const detail::List<schema::SumPart>* list) {
  detail::BytesBySite parcels;
  if (list == nullptr) return parcels;
  std::size_t bytes = 0;
  for (const schema::SumPart* part : *list) {
    check_message_bytes(bytes += part->site()->size() + part->bytes()->size());
    parcels[part->site()->str()].assign(part->bytes()->begin(), part->bytes()->end());
  }
  return parcels;
}

Task decode_task(std::uint8_t task) {
  if (task > static_cast<std::uint8_t>(Task::survival)) {
    throw Error(fmt::format("task {} is unknown", task));
  }
  return static_cast<Task>(task);
}

}  // namespace

std::string digest_of_weights(const std::vector<detail::Array>& weights) {
  std::string text;
  for (const detail::Array& weight : weights) {
    text += fmt::format("{} {}\n", to_string(weight.spec), detail::sha256_hex(weight.bytes()));
  }
  return detail::sha256_hex(std::as_bytes(std::span(text)));
}

void check_holdout(const Install& job) {
  if (job.holdout.rows == (job.evaluation_only ? HeldRows::drawn : HeldRows::all)) {
    throw Error(job.evaluation_only
                    ? "a job that only evaluates takes a test split or all rows, and draws none"
                    : "a job that evaluates on all rows has none to train on");
  }
  if (!job.method.privacy || !job.holdout.holds_rows()) return;
  throw Error(fmt::format(
      "differential privacy cannot go with {}, whose metrics would leave the sites without noise",
      job.holdout.rows == HeldRows::test_split ? "test splits"
      : job.holdout.folds > 0                  ? "folds"
                                               : "a holdout"));
}

Offset<schema::Survey> encode(PacketBuilder& packet, const Survey& message) {
  const auto dataset = packet.builder.CreateString(message.dataset);
  const auto recipe = packet.builder.CreateString(message.recipe);
  const auto job = message.job ? encode(packet, *message.job) : Offset<schema::Install>();
  return schema::CreateSurvey(packet.builder, dataset, recipe,
                              encode_holdout(packet, message.holdout), job);
}

Survey decode(const schema::Survey& table, Arrays arrays) {
  Survey message{table.dataset()->str(), table.recipe()->str(), decode_holdout(table.holdout())};
  if (table.job() != nullptr) message.job = decode(*table.job(), arrays);
  return message;
}

Offset<schema::Surveyed> encode(PacketBuilder& packet, const Surveyed& message) {
  return schema::CreateSurveyed(packet.builder, packet.builder.CreateString(message.summary));
}

Surveyed decode(const schema::Surveyed& table, Arrays /*arrays*/) {
  return {table.summary()->str()};
}

Offset<schema::Install> encode(PacketBuilder& packet, const Install& message) {
  TrainingConfig sent = message.config;
  const auto digests = detail::encode_list(
      packet.builder, detail::replace_by_digests(sent.model), [&](const auto& entry) {
        return schema::CreateWeightDigestDirect(packet.builder, entry.first, entry.second.c_str());
      });
  const auto config = detail::encode(packet.builder, sent, packet.arrays);
  const auto preparation = packet.builder.CreateString(message.preparation);
  const auto method = encode_method(packet, message.method);
  std::optional<std::uint8_t> task;
  Offset<flatbuffers::String> weights;
  if (const auto& only = message.evaluation_only) {
    task = static_cast<std::uint8_t>(only->task);
    weights = packet.builder.CreateString(only->weights);
  }
  return schema::CreateInstall(packet.builder, config, preparation,
                               encode_holdout(packet, message.holdout), method, message.rounds,
                               digests, task, weights);
}

Install decode(const schema::Install& table, Arrays arrays) {
  TrainingConfig config = detail::decode(*table.config(), arrays);
  if (const auto* list = table.digests()) {
    check_tensor_count(list->size());
    std::map<std::uint32_t, std::string> digests;
    for (const schema::WeightDigest* entry : *list) {
      digests[entry->position()] = checked_digest(entry->digest()->str());
    }
    config.model = detail::with_claimed_digests(config.model, digests);
  }
  Install message{std::move(config), flatbuffers::GetString(table.preparation()),
                  decode_holdout(table.holdout()), decode_method(table.method()),
                  checked_count(table.rounds(), "rounds")};
  if (const auto task = table.evaluation_task()) {
    message.evaluation_only = {decode_task(*task),
                               checked_digest(flatbuffers::GetString(table.evaluation_weights()))};
  }
  return message;
}

Offset<schema::AwaitingApproval> encode(PacketBuilder& packet, const AwaitingApproval& message) {
  return schema::CreateAwaitingApproval(packet.builder,
                                        packet.builder.CreateString(message.request));
}

AwaitingApproval decode(const schema::AwaitingApproval& table, Arrays /*arrays*/) {
  return {checked_digest(table.request()->str())};
}

Offset<schema::MissingWeights> encode(PacketBuilder& packet, const MissingWeights& message) {
  return schema::CreateMissingWeightsDirect(packet.builder, &message.positions);
}

MissingWeights decode(const schema::MissingWeights& table, Arrays /*arrays*/) {
  MissingWeights message{detail::elements<std::uint32_t>(table.positions(), max_tensors)};
  if (std::ranges::adjacent_find(message.positions, std::greater_equal()) !=
      message.positions.end()) {
    throw Error("the missing weights are not in order");
  }
  return message;
}

Offset<schema::FrozenWeights> encode(PacketBuilder& packet, const FrozenWeights& message) {
  packet.arrays = message.values;
  return schema::CreateFrozenWeights(packet.builder);
}

FrozenWeights decode(const schema::FrozenWeights& /*table*/, Arrays arrays) {
  return {{arrays.begin(), arrays.end()}};
}

Offset<schema::Installed> encode(PacketBuilder& packet, const Installed& message) {
  return schema::CreateInstalled(packet.builder, message.keeps_optimizer_state);
}

Installed decode(const schema::Installed& table, Arrays /*arrays*/) {
  return {table.keeps_optimizer_state()};
}

Offset<schema::Run> encode(PacketBuilder& packet, const Run& message) {
  packet.arrays = message.weights;
  std::optional<std::uint8_t> task;
  if (message.evaluate) task = static_cast<std::uint8_t>(*message.evaluate);
  return schema::CreateRun(packet.builder, message.run, message.round.seed, message.round.number,
                           task, message.state_version.basis, message.state_version.keep_from,
                           message.state_version.keep_until, message.state_version.controls_after);
}

Run decode(const schema::Run& table, Arrays arrays) {
  Run message{
      checked_run(table.run()), {table.seed(), table.round()}, {arrays.begin(), arrays.end()}};
  message.state_version = {table.basis(), table.keep_from(), table.keep_until(),
                           table.controls_after()};
  if (const auto task = table.evaluate()) message.evaluate = decode_task(*task);
  return message;
}

Offset<schema::Progress> encode(PacketBuilder& packet, const Progress& message) {
  return schema::CreateProgress(packet.builder, message.run, message.fraction);
}

Progress decode(const schema::Progress& table, Arrays /*arrays*/) {
  const double fraction = table.fraction();
  if (std::isnan(fraction) || fraction < 0 || fraction > 1) {
    throw Error(fmt::format("a progress of {} is not between 0 and 1", fraction));
  }
  return {checked_run(table.run()), fraction};
}

Offset<schema::Trained> encode(PacketBuilder& packet, const Trained& message) {
  return schema::CreateTrained(packet.builder, message.run, message.seconds);
}

Trained decode(const schema::Trained& table, Arrays /*arrays*/) {
  return {checked_run(table.run()), detail::not_negative(table.seconds(), "the time")};
}

Offset<schema::Fetch> encode(PacketBuilder& packet, const Fetch& message) {
  std::optional<std::uint8_t> phase;
  if (message.phase) phase = static_cast<std::uint8_t>(*message.phase);
  return schema::CreateFetch(packet.builder, message.run, phase, message.threshold,
                             encode_parcels(packet, message.parcels));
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

Offset<schema::Outcome> encode(PacketBuilder& packet, const Outcome& message) {
  packet.arrays = message.weights;
  const auto parcels = encode_parcels(packet, message.parcels);
  const auto digest = packet.builder.CreateString(message.data_digest);
  return schema::CreateOutcome(packet.builder, message.run, message.rows, message.samples,
                               message.loss, encode_evaluation(packet, message.evaluation),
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

Offset<schema::Cancel> encode(PacketBuilder& packet, const Cancel& /*message*/) {
  return schema::CreateCancel(packet.builder);
}

Cancel decode(const schema::Cancel& /*table*/, Arrays /*arrays*/) {
  return {};
}

Offset<schema::Forget> encode(PacketBuilder& packet, const Forget& /*message*/) {
  return schema::CreateForget(packet.builder);
}

Forget decode(const schema::Forget& /*table*/, Arrays /*arrays*/) {
  return {};
}

Offset<schema::Refusal> encode(PacketBuilder& packet, const Refusal& message) {
  return schema::CreateRefusal(packet.builder, message.run, encode_text(packet, message.reason));
}

Refusal decode(const schema::Refusal& table, Arrays /*arrays*/) {
  return {table.run(), decode_text(*table.reason())};
}

}  // namespace weft::actors
