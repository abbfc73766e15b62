#include <fmt/core.h>

#include <weft/checkpoint.hpp>

#include "checkpoint_generated.h"
#include "runtime/base/range_checks.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/plan/container.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {
namespace {

using namespace detail;
using Texts = std::map<std::string, std::string>;

constexpr ContainerKind checkpoint_kind{"checkpoint", {'W', 'E', 'F', 'T', 'C', 'K', 'P', 'T'}, 1};
/// The highest round number accepted, low enough that further rounds cannot overflow it.
constexpr std::int64_t max_round = std::int64_t{1} << 60;

auto encode_texts(Builder& builder, const Texts& texts) {
  return encode_list(builder, texts, [&](const auto& entry) {
    const auto name = builder.CreateString(entry.first);
    return schema::CreateNamedText(builder, name, builder.CreateString(entry.second));
  });
}

auto encode_weights(Builder& builder, const Weights& weights, std::vector<Array>& arrays) {
  return encode_list(builder, weights, [&](const auto& entry) {
    const auto name = builder.CreateString(entry.first);
    arrays.push_back(fetch(entry.second));
    return schema::CreateNamedSpec(builder, name, encode(builder, arrays.back().spec));
  });
}

Texts decode_texts(const List<schema::NamedText>& list) {
  Texts texts;
  for (const auto* entry : list) texts[entry->name()->str()] = entry->text()->str();
  return texts;
}

Weights read_weights(const List<schema::NamedSpec>& list, ContainerReader& reader) {
  Weights weights;
  for (const auto* entry : list) {
    weights.emplace(entry->name()->str(), wrap(reader.read(decode(*entry->spec()))));
  }
  return weights;
}

std::int64_t checked_round(std::int64_t round, std::int64_t most) {
  if (round < 0 || round > most)
    throw Error(fmt::format("it is damaged: it names round {}", round));
  return round;
}

Checkpoint read_checkpoint(const std::filesystem::path& file, Storage storage) {
  try {
    ContainerReader reader(file, checkpoint_kind, storage);
    const auto& root = reader.root<schema::CheckpointFile>();
    Checkpoint checkpoint;
    checkpoint.model = read_weights(*root.model(), reader);
    checkpoint.state = read_weights(*root.state(), reader);
    reader.finish();
    checkpoint.job = root.job()->str();
    checkpoint.round = checked_round(root.round(), max_round);
    checkpoint.settings = decode_texts(*root.settings());
    checkpoint.notes = decode_texts(*root.notes());
    checkpoint.epsilon = not_negative(root.epsilon(), "its epsilon");
    if (const auto* json = root.preparation()) {
      checkpoint.preparation = data::read_preparation(json->string_view());
    }
    if (const auto* digests = root.data_digests()) checkpoint.data_digests = decode_texts(*digests);
    checkpoint.holdout_by_position = root.holdout_by_position();
    for (const auto* site : *root.sites()) {
      checkpoint.sites[site->name()->str()] = checked_round(site->number(), checkpoint.round);
    }
    return checkpoint;
  } catch (const Error& error) {
    throw Error(fmt::format("cannot load the checkpoint {}: {}", file.string(), error.what()));
  }
}

}  // namespace

void Checkpoint::save(const std::filesystem::path& file) const {
  Builder builder;
  std::vector<Array> arrays;
  const auto id = builder.CreateString(job);
  const auto setting_list = encode_texts(builder, settings);
  const auto model_list = encode_weights(builder, model, arrays);
  const auto state_list = encode_weights(builder, state, arrays);
  const auto site_list = encode_list(builder, sites, [&](const auto& entry) {
    return schema::CreateNamedNumber(builder, builder.CreateString(entry.first), entry.second);
  });
  const auto note_list = encode_texts(builder, notes);
  const auto json = preparation ? builder.CreateString(data::to_json(*preparation)) : 0;
  const auto digest_list = encode_texts(builder, data_digests);
  builder.Finish(schema::CreateCheckpointFile(builder, id, round, setting_list, model_list,
                                              state_list, site_list, note_list, epsilon, json,
                                              digest_list, holdout_by_position));
  write_container(file, checkpoint_kind, builder, arrays);
}

Checkpoint Checkpoint::load(const std::filesystem::path& file) {
  return read_checkpoint(file, Storage::memory);
}

Checkpoint Checkpoint::map(const std::filesystem::path& file) {
  return read_checkpoint(file, Storage::mapped);
}

}  // namespace weft
