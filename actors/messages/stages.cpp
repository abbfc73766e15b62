#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "actors/messages/tables.hpp"
#include "runtime/base/range_checks.hpp"

namespace weft::actors {
namespace {

using detail::encode_list;

std::uint32_t as_uint(std::size_t number) {
  return static_cast<std::uint32_t>(number);
}

auto encode_positions(PacketBuilder& packet, const std::vector<std::size_t>& positions) {
  return encode_list(packet.builder, positions, as_uint);
}

std::vector<std::size_t> decode_positions(const flatbuffers::Vector<std::uint32_t>* list,
                                          std::size_t most) {
  const auto numbers = detail::elements<std::uint32_t>(list, most);
  return {numbers.begin(), numbers.end()};
}

void check_length(std::size_t length, std::size_t most, std::string_view what) {
  if (length > most) throw Error(fmt::format("{} {} are over the limit of {}", length, what, most));
}

std::int64_t in_range(std::int64_t number, std::int64_t least, std::string_view name) {
  constexpr std::int64_t most = std::int64_t{1} << 40;
  return detail::required(number, number >= least && number <= most, name,
                          fmt::format("from {} to {}", least, most));
}

std::string decode_path(const flatbuffers::String& path) {
  constexpr std::size_t longest = 4096;
  check_length(path.size(), longest, "bytes of a path");
  return path.str();
}

Offset<schema::StateTensor> encode_state_tensor(PacketBuilder& packet, const StateTensor& tensor) {
  const std::uint32_t weight = as_uint(tensor.weight);
  const std::uint32_t part = as_uint(tensor.part);
  if (const auto* slice = std::get_if<detail::FileSlice>(&tensor.source)) {
    return schema::CreateStateTensor(packet.builder, weight, part, {},
                                     packet.builder.CreateSharedString(slice->file.string()),
                                     slice->offset, slice->checksum);
  }
  if (const auto* program = std::get_if<Subprogram>(&tensor.source)) {
    return schema::CreateStateTensor(packet.builder, weight, part, {}, 0, 0, 0,
                                     detail::encode(packet.builder, **program));
  }
  packet.arrays.push_back(std::get<detail::Array>(tensor.source));
  return schema::CreateStateTensor(packet.builder, weight, part, as_uint(packet.arrays.size() - 1));
}

StateTensor decode_state_tensor(const schema::StateTensor& table, Arrays arrays) {
  StateTensor tensor{table.weight(), table.part()};
  if (table.file() != nullptr) {
    tensor.source = detail::FileSlice{decode_path(*table.file()), table.offset(), table.checksum()};
  } else if (const schema::Program* program = table.initializer()) {
    constexpr std::size_t longest = 32;
    check_length(program->instructions()->size(), longest, "instructions of an initializer");
    check_length(program->sources()->size(), longest, "source lines of an initializer");
    check_length(program->inputs()->size(), 0, "inputs of an initializer");
    if (program->outputs()->size() != 1) throw Error("an initializer must have one output");
    for (const schema::Instruction* step : *program->instructions()) {
      using enum Op;
      const auto op = static_cast<Op>(step->op());
      const bool is_small = step->inputs()->size() <= 2 && step->outputs()->size() == 1;
      if (is_small && (op == full || op == uniform || op == normal || op == mul || op == sub))
        continue;
      throw Error("an initializer may only draw random numbers, and scale them");
    }
    tensor.source = std::make_shared<const detail::Program>(detail::decode(*program));
  } else if (table.tensor() && *table.tensor() < arrays.size()) {
    tensor.source = arrays[*table.tensor()];
  } else {
    throw Error("a weight comes without its value");
  }
  return tensor;
}

}  // namespace

Offset<schema::InstallStage> encode(PacketBuilder& packet, const InstallStage& message) {
  const auto config = detail::encode(packet.builder, message.config, packet.arrays);
  const auto cuts = encode_positions(packet, message.cuts);
  const auto peers = encode_list(packet.builder, message.peers, [&](const StagePeer& peer) {
    return schema::CreateStagePeer(packet.builder, as_uint(peer.rank),
                                   encode_text(packet, peer.name), peer.route);
  });
  return schema::CreateInstallStage(packet.builder, message.request, config, cuts,
                                    as_uint(message.replicas), as_uint(message.rank), peers);
}

InstallStage decode(const schema::InstallStage& table, Arrays arrays) {
  check_length(table.peers()->size(), detail::max_parallel_nodes, "peers");
  InstallStage message{table.request(), detail::decode(*table.config(), arrays),
                       decode_positions(table.cuts(), detail::max_parallel_nodes), table.replicas(),
                       table.rank()};
  for (const schema::StagePeer* peer : *table.peers()) {
    check_name(peer->name()->string_view(), Role::node);
    message.peers.push_back({peer->rank(), peer->name()->str(), peer->route()});
  }
  return message;
}

Offset<schema::LoadStage> encode(PacketBuilder& packet, const LoadStage& message) {
  const auto tensors = encode_list(packet.builder, message.tensors, [&](const StateTensor& tensor) {
    return encode_state_tensor(packet, tensor);
  });
  return schema::CreateLoadStage(packet.builder, message.request, tensors);
}

LoadStage decode(const schema::LoadStage& table, Arrays arrays) {
  check_tensor_count(table.tensors()->size());
  LoadStage message{table.request()};
  for (const schema::StateTensor* tensor : *table.tensors()) {
    message.tensors.push_back(decode_state_tensor(*tensor, arrays));
  }
  return message;
}

Offset<schema::SaveStage> encode(PacketBuilder& packet, const SaveStage& message) {
  const auto weights = encode_positions(packet, message.weights);
  return schema::CreateSaveStage(packet.builder, message.request, weights, message.with_optimizer,
                                 packet.builder.CreateString(message.file));
}

SaveStage decode(const schema::SaveStage& table, Arrays /*arrays*/) {
  return {table.request(), decode_positions(table.weights(), max_tensors), table.with_optimizer(),
          decode_path(*table.file())};
}

Offset<schema::RunStage> encode(PacketBuilder& packet, const RunStage& message) {
  const detail::StageBatch& batch = message.batch;
  packet.arrays = batch.tensors;
  const auto microbatches = packet.builder.CreateVector(batch.microbatches);
  const auto lengths = encode_list(packet.builder, batch.lengths, [&](const auto& entry) {
    return schema::CreateNamedLength(packet.builder, encode_text(packet, entry.first),
                                     entry.second);
  });
  flatbuffers::Optional<std::uint8_t> task;
  if (message.evaluate) task = static_cast<std::uint8_t>(*message.evaluate);
  return schema::CreateRunStage(packet.builder, message.request, batch.key, batch.first_row,
                                batch.batch_rows, microbatches, lengths, task, message.is_first,
                                message.is_last, message.traces);
}

RunStage decode(const schema::RunStage& table, Arrays arrays) {
  constexpr std::size_t max_lengths = 256;
  check_length(table.lengths()->size(), max_lengths, "free lengths");
  RunStage message{table.request(),
                   {table.key(),
                    in_range(table.first_row(), 0, "the first row"),
                    in_range(table.batch_rows(), 1, "the batch's rows"),
                    detail::elements<std::int64_t>(table.microbatches(), detail::max_microbatches),
                    {},
                    {arrays.begin(), arrays.end()}},
                   {},
                   table.is_first(),
                   table.is_last(),
                   table.traces()};
  for (const std::int64_t rows : message.batch.microbatches)
    in_range(rows, 1, "a micro-batch's rows");
  for (const schema::NamedLength* length : *table.lengths()) {
    message.batch.lengths[decode_text(*length->name())] = in_range(length->length(), 0, "a length");
  }
  if (const auto task = table.evaluate()) {
    if (*task > static_cast<std::uint8_t>(Task::survival)) throw Error("the task is unknown");
    message.evaluate = static_cast<Task>(*task);
  }
  return message;
}

Offset<schema::UpdateStage> encode(PacketBuilder& packet, const UpdateStage& message) {
  return schema::CreateUpdateStage(packet.builder, message.lr, message.step, message.scale);
}

UpdateStage decode(const schema::UpdateStage& table, Arrays /*arrays*/) {
  return {detail::not_negative(table.lr(), "the learning rate"), table.step(), table.scale()};
}

Offset<schema::StageTensors> encode(PacketBuilder& packet, const StageTensors& message) {
  packet.arrays = message.tensors;
  return schema::CreateStageTensors(packet.builder, message.route, as_uint(message.sender),
                                    as_uint(message.receiver), message.request,
                                    static_cast<schema::StageChannel>(message.channel),
                                    as_uint(message.index), as_uint(message.hop));
}

StageTensors decode(const schema::StageTensors& table, Arrays arrays) {
  if (table.channel() > schema::StageChannel::MAX) throw Error("the channel is unknown");
  return {table.route(),
          table.sender(),
          table.receiver(),
          table.request(),
          static_cast<StageTensors::Channel>(table.channel()),
          table.index(),
          table.hop(),
          {arrays.begin(), arrays.end()}};
}

Offset<schema::StageReply> encode(PacketBuilder& packet, const StageReply& message) {
  packet.arrays = message.tensors;
  const auto fault = message.fault ? encode_text(packet, *message.fault) : 0;
  const auto evaluation = encode_evaluation(packet, message.evaluation);
  const auto activities =
      encode_list(packet.builder, message.activities, [&](const StageActivity& own) {
        return schema::CreateActivity(packet.builder, static_cast<schema::ActivityKind>(own.kind),
                                      as_uint(own.index), own.begin, own.end);
      });
  return schema::CreateStageReply(
      packet.builder, message.request, fault, message.lost_link, message.lacks_file, message.loss,
      message.numerator, message.denominator, message.squared_norm, evaluation, activities);
}

StageReply decode(const schema::StageReply& table, Arrays arrays) {
  StageReply message{table.request(),
                     {},
                     table.lost_link(),
                     table.lacks_file(),
                     table.loss(),
                     table.numerator(),
                     table.denominator(),
                     table.squared_norm(),
                     decode_evaluation(table.evaluation()),
                     {},
                     {arrays.begin(), arrays.end()}};
  if (table.fault() != nullptr) message.fault = decode_text(*table.fault());
  if (table.activities() == nullptr) return message;
  check_length(table.activities()->size(), StageReply::max_activities, "activities");
  for (const schema::Activity* own : *table.activities()) {
    constexpr double longest = 1e9;
    if (own->kind() > schema::ActivityKind::MAX ||
        !(-longest <= own->begin() && own->begin() <= own->end() && own->end() <= 0)) {
      throw Error("an activity has an unknown kind, or impossible times");
    }
    message.activities.push_back(
        {static_cast<StageActivity::Kind>(own->kind()), own->index(), own->begin(), own->end()});
  }
  return message;
}

}  // namespace weft::actors
