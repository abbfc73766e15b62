#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "actors/messages/tables.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/verify_flatbuffer.hpp"

namespace weft::actors {
namespace {

using detail::Array;
using detail::elements;
using detail::encode_list;
using detail::Fault;
using detail::Slot;

constexpr std::size_t max_share_bytes = std::size_t{1} << 30;

Offset<flatbuffers::String> encode_fault(PacketBuilder& packet, const Fault& fault) {
  return fault ? encode_text(packet, *fault) : 0;
}

Fault decode_fault(const flatbuffers::String* text) {
  return text != nullptr ? detail::make_fault(detail::printable(decode_text(*text))) : nullptr;
}

Offset<schema::Slot> encode_slot(PacketBuilder& packet, const Slot& slot) {
  if (slot.fault || !slot.array.memory) {
    return schema::CreateSlot(packet.builder, {}, encode_fault(packet, slot.fault));
  }
  packet.arrays.push_back(slot.array);
  return schema::CreateSlot(packet.builder, static_cast<std::uint32_t>(packet.arrays.size() - 1));
}

Slot decode_slot(const schema::Slot& table, Arrays arrays) {
  const auto index = table.tensor();
  if (!index) return {{}, decode_fault(table.fault())};
  if (*index >= arrays.size()) throw Error("the message lacks one of its tensors");
  return {arrays[*index]};
}

schema::Device encode_device(Device device) {
  return {static_cast<std::uint8_t>(device.kind), device.index};
}

Device decode_device(const schema::Device& device) {
  const Device result{static_cast<Device::Kind>(device.kind()), device.index()};
  if (result != cpu() && result.kind != Device::Kind::cuda) throw Error("the device is unknown");
  return result;
}

struct StepEncoder {
  PacketBuilder& packet;
  detail::Builder& builder = packet.builder;
  detail::InstructionEncoder instructions{builder};

  auto operator()(const detail::Instruction& step) { return instructions(step); }
  auto operator()(const Free& step) { return schema::CreateFreeDirect(builder, &step.values); }
  auto operator()(const Put& step) {
    return schema::CreatePut(builder, step.value, encode_slot(packet, step.slot));
  }
  auto operator()(const Open& step) {
    const auto name = encode_text(packet, step.name);
    return schema::CreateOpen(builder, step.value, name, encode_text(packet, step.part));
  }
  auto operator()(const Send& step) {
    return schema::CreateSend(builder, step.value, step.transfer, step.route, step.reports);
  }
  auto operator()(const Receive& step) {
    return schema::CreateReceive(builder, step.value, step.transfer, step.route,
                                 detail::encode(builder, step.spec));
  }
  auto operator()(const Await& step) { return schema::CreateAwait(builder, step.pass); }
  auto operator()(const Confirm& step) { return schema::CreateConfirm(builder, step.pass); }
  auto operator()(const Settle& step) {
    return schema::CreateSettle(builder, step.pass, step.commit);
  }
  auto operator()(const Bring& step) {
    return schema::CreateBring(
        builder, step.value,
        detail::encode(builder, step.plan, packet.arrays, detail::Values::frozen), step.seed);
  }
  auto operator()(const Acknowledge& step) {
    return schema::CreateAcknowledge(builder, encode_text(packet, step.error), step.request);
  }
};

Step decode_step(schema::Step kind, const void* table, Arrays arrays,
                 detail::InstructionDecoder& instructions) {
  switch (kind) {
    case schema::Step::Instruction:
      return instructions(*static_cast<const schema::Instruction*>(table));
    case schema::Step::Free:
      return Free{
          elements<Id>(static_cast<const schema::Free*>(table)->values(), Free::max_values)};
    case schema::Step::Put: {
      const auto& step = *static_cast<const schema::Put*>(table);
      Put put{step.value(), decode_slot(*step.slot(), arrays)};
      if (!put.slot.fault && !put.slot.array.memory) throw Error("a Put has no tensor");
      return put;
    }
    case schema::Step::Open: {
      const auto& step = *static_cast<const schema::Open*>(table);
      return Open{step.value(), decode_text(*step.name()), decode_text(*step.part())};
    }
    case schema::Step::Send: {
      const auto& step = *static_cast<const schema::Send*>(table);
      return Send{step.value(), step.transfer(), step.route(), step.reports()};
    }
    case schema::Step::Receive: {
      const auto& step = *static_cast<const schema::Receive*>(table);
      return Receive{step.value(), step.transfer(), step.route(), detail::decode(*step.spec())};
    }
    case schema::Step::Await: return Await{static_cast<const schema::Await*>(table)->pass()};
    case schema::Step::Confirm: return Confirm{static_cast<const schema::Confirm*>(table)->pass()};
    case schema::Step::Settle: {
      const auto& step = *static_cast<const schema::Settle*>(table);
      return Settle{step.pass(), step.commit()};
    }
    case schema::Step::Bring: {
      const auto& step = *static_cast<const schema::Bring*>(table);
      return Bring{step.value(), detail::decode(*step.plan(), arrays), step.seed()};
    }
    case schema::Step::Acknowledge: {
      const auto& step = *static_cast<const schema::Acknowledge*>(table);
      return Acknowledge{decode_text(*step.error()), step.request()};
    }
    case schema::Step::NONE: break;
  }
  throw Error(fmt::format("step type {} is unknown", static_cast<unsigned>(kind)));
}

auto encode_edges(PacketBuilder& packet, const std::vector<Assignment::Edge>& edges) {
  std::vector<std::uint64_t> numbers;
  for (const auto& [transfer, route] : edges) numbers.insert(numbers.end(), {transfer, route});
  return packet.builder.CreateVector(numbers);
}

std::vector<Assignment::Edge> decode_edges(const flatbuffers::Vector<std::uint64_t>* list) {
  const auto numbers = elements<std::uint64_t>(list, 2 * Assignment::max_edges);
  if (numbers.size() % 2 != 0) throw Error("a transfer lacks its route");
  std::vector<Assignment::Edge> edges;
  for (std::size_t i = 0; i < numbers.size(); i += 2) edges.push_back({numbers[i], numbers[i + 1]});
  return edges;
}

void check_share_bytes(std::size_t bytes) {
  if (bytes <= max_share_bytes) return;
  throw Error(fmt::format("one node's part of the graph takes {} bytes, over the limit of {}",
                          bytes, max_share_bytes));
}

}  // namespace

void append_free(std::vector<Step>& steps, Id value) {
  auto* last = steps.empty() ? nullptr : std::get_if<Free>(&steps.back());
  if (last != nullptr && last->values.size() < Free::max_values) {
    last->values.push_back(value);
  } else {
    steps.emplace_back(Free{{value}});
  }
}

Array encode_share(detail::Share share) {
  detail::Builder builder;
  const auto ids_of = [&](const std::vector<detail::Share::Binding>& bindings) {
    return encode_list(builder, bindings, [&](const auto& binding) {
      share.forward.outputs.push_back(binding.value);
      return binding.id;
    });
  };
  const auto kept = ids_of(share.kept);
  const auto seeds = ids_of(share.seeds);
  const auto wanted = ids_of(share.wanted);
  const auto forward = detail::encode(builder, renumber(std::move(share.forward)));
  builder.Finish(schema::CreateShare(builder, forward, kept, seeds, wanted, share.check_finite));
  check_share_bytes(builder.GetSize());
  Array bytes = Array::allocate({DType::uint8, {builder.GetSize()}});
  std::copy_n(builder.GetBufferPointer(), builder.GetSize(), bytes.data<std::uint8_t>());
  return bytes;
}

detail::Share decode_share(const Array& bytes) {
  const std::size_t size = bytes.spec.bytes();
  check_share_bytes(size);
  const auto* root = detail::verified<schema::Share>({bytes.data<std::uint8_t>(), size});
  if (root == nullptr) throw Error("the share is not a valid FlatBuffer");
  const schema::Share& table = *root;
  detail::Share share{.forward = detail::decode(*table.forward()),
                      .check_finite = table.check_finite()};
  const std::vector<Id> values = std::exchange(share.forward.outputs, {});
  std::size_t next = 0;
  const auto bind = [&](const auto* ids, std::vector<detail::Share::Binding>& bindings) {
    for (const Id id : elements<Id>(ids, values.size() - next)) {
      bindings.push_back({values[next++], id});
    }
  };
  bind(table.kept(), share.kept);
  bind(table.seeds(), share.seeds);
  bind(table.wanted(), share.wanted);
  return share;
}

Offset<schema::Steps> encode(PacketBuilder& packet, const Steps& message) {
  StepEncoder encoder{packet};
  std::vector<schema::Step> kinds;
  const auto list = encode_list(packet.builder, message.list, [&](const Step& step) {
    // The union lists the steps in the variant's order.
    kinds.push_back(static_cast<schema::Step>(step.index() + 1));
    return std::visit([&](const auto& body) { return encoder(body).Union(); }, step);
  });
  const auto types = packet.builder.CreateVector(kinds);
  const schema::Device device = encode_device(message.device);
  return schema::CreateSteps(packet.builder, &device, types, list, encoder.instructions.sources());
}

Steps decode(const schema::Steps& table, Arrays arrays) {
  const flatbuffers::uoffset_t count = table.list()->size();
  if (std::max(count, table.sources()->size()) > Steps::max_steps) {
    throw Error(fmt::format("a batch may have at most {} steps", Steps::max_steps));
  }
  Steps steps{decode_device(*table.device()), {}};
  steps.list.reserve(count);
  detail::InstructionDecoder instructions(*table.sources());
  for (flatbuffers::uoffset_t i = 0; i < count; ++i) {
    const auto kind = static_cast<schema::Step>(table.list_type()->Get(i));
    steps.list.push_back(decode_step(kind, table.list()->Get(i), arrays, instructions));
  }
  return steps;
}

Offset<schema::Transfer> encode(PacketBuilder& packet, const Transfer& message) {
  const auto slot = encode_slot(packet, message.slot);
  Offset<detail::List<flatbuffers::String>> audience;
  if (message.audience) audience = packet.builder.CreateVectorOfStrings(*message.audience);
  return schema::CreateTransfer(packet.builder, message.route, message.transfer, slot, audience);
}

Transfer decode(const schema::Transfer& table, Arrays arrays) {
  Transfer message{table.route(), table.transfer(), decode_slot(*table.slot(), arrays)};
  if (table.audience() == nullptr) return message;
  if (table.audience()->size() > Transfer::max_audience) throw Error("an audience is too large");
  message.audience.emplace();
  for (const auto* name : *table.audience()) {
    check_name(name->string_view(), Role::driver);
    message.audience->push_back(name->str());
  }
  return message;
}

Offset<schema::Acknowledged> encode(PacketBuilder& packet, const Acknowledged& message) {
  return schema::CreateAcknowledged(packet.builder, message.request, message.first_skipped,
                                    encode_fault(packet, message.cause));
}

Acknowledged decode(const schema::Acknowledged& table, Arrays /*arrays*/) {
  return {table.request(), table.first_skipped(), decode_fault(table.cause())};
}

Offset<schema::Assignment> encode(PacketBuilder& packet, const Assignment& message) {
  packet.arrays = {message.share};
  const schema::Device device = encode_device(message.device);
  const auto sends = encode_edges(packet, message.sends);
  const auto receives = encode_edges(packet, message.receives);
  return schema::CreateAssignment(packet.builder, &device, sends, receives);
}

Assignment decode(const schema::Assignment& table, Arrays arrays) {
  if (arrays.size() != 1) throw Error("an Assignment must have one tensor");
  return {decode_device(*table.device()), arrays[0], decode_edges(table.sends()),
          decode_edges(table.receives())};
}

Offset<schema::Staged> encode(PacketBuilder& packet, const Staged& message) {
  return schema::CreateStaged(packet.builder, encode_fault(packet, message.fault));
}

Staged decode(const schema::Staged& table, Arrays /*arrays*/) {
  return {decode_fault(table.fault())};
}

Offset<schema::Compute> encode(PacketBuilder& packet, const Compute& message) {
  packet.arrays = message.inputs;
  return schema::CreateCompute(packet.builder);
}

Compute decode(const schema::Compute& /*table*/, Arrays arrays) {
  return {{arrays.begin(), arrays.end()}};
}

Offset<schema::Copy> encode(PacketBuilder& packet, const Copy& message) {
  packet.arrays = message.arrays;
  return schema::CreateCopy(packet.builder, message.to_device);
}

Copy decode(const schema::Copy& table, Arrays arrays) {
  return {table.to_device(), {arrays.begin(), arrays.end()}};
}

Offset<schema::Invoke> encode(PacketBuilder& packet, const Invoke& message) {
  packet.arrays = message.inputs;
  detail::InstructionEncoder encoder(packet.builder);
  const auto instruction = encoder(message.instruction);
  return schema::CreateInvoke(packet.builder, message.pass, instruction, encoder.sources());
}

Invoke decode(const schema::Invoke& table, Arrays arrays) {
  return {table.pass(),
          detail::InstructionDecoder(*table.sources())(*table.instruction()),
          {arrays.begin(), arrays.end()}};
}

Offset<schema::Computed> encode(PacketBuilder& packet, const Computed& message) {
  const auto outputs = encode_list(packet.builder, message.outputs,
                                   [&](const Slot& slot) { return encode_slot(packet, slot); });
  return schema::CreateComputed(packet.builder, outputs, encode_fault(packet, message.first_fault));
}

Computed decode(const schema::Computed& table, Arrays arrays) {
  Computed message{{}, decode_fault(table.first_fault())};
  for (const auto* slot : *table.outputs()) message.outputs.push_back(decode_slot(*slot, arrays));
  return message;
}

Offset<schema::Differentiate> encode(PacketBuilder& packet, const Differentiate& message) {
  return schema::CreateDifferentiate(packet.builder, message.pass,
                                     encode(packet, message.assignment));
}

Differentiate decode(const schema::Differentiate& table, Arrays arrays) {
  return {table.pass(), decode(*table.assignment(), arrays)};
}

Offset<schema::Expansion> encode(PacketBuilder& packet, const Expansion& message) {
  return schema::CreateExpansion(packet.builder, message.pass, encode(packet, message.steps));
}

Expansion decode(const schema::Expansion& table, Arrays arrays) {
  return {table.pass(), decode(*table.steps(), arrays)};
}

Offset<schema::Decision> encode(PacketBuilder& packet, const Decision& message) {
  return schema::CreateDecision(packet.builder, message.settle.pass, message.settle.commit);
}

Decision decode(const schema::Decision& table, Arrays /*arrays*/) {
  return {{table.pass(), table.commit()}};
}

Offset<schema::Nudge> encode(PacketBuilder& packet, const Nudge& /*message*/) {
  return schema::CreateNudge(packet.builder);
}

Nudge decode(const schema::Nudge& /*table*/, Arrays /*arrays*/) {
  return {};
}

}  // namespace weft::actors
