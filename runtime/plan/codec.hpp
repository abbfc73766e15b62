#pragma once

// The runtime's types in FlatBuffers (schema/plan.fbs), for files and for the messages that hold
// them. Tensors' bytes never go in a buffer: they are appended to `arrays`, which travel beside it.
// A decoder takes a verified buffer, checks all that it says, and throws an Error if it lies.

#include <cstring>
#include <map>
#include <span>
#include <tuple>
#include <vector>
#include <weft/training.hpp>

#include "plan_generated.h"
#include "runtime/ir/program.hpp"

namespace weft::detail {

using Builder = flatbuffers::FlatBufferBuilder;
template <class T>
using Offset = flatbuffers::Offset<T>;

Offset<schema::Spec> encode(Builder& builder, const Spec& spec);
Spec decode(const schema::Spec& spec);

template <class T>
using List = flatbuffers::Vector<Offset<T>>;

/// Encodes each of `items` with `encode_one`, as a list.
template <class Items, class Encode>
auto encode_list(Builder& builder, const Items& items, const Encode& encode_one) {
  std::vector<decltype(encode_one(*std::begin(items)))> offsets;
  offsets.reserve(std::size(items));
  for (const auto& item : items) offsets.push_back(encode_one(item));
  return builder.CreateVector(offsets);
}

/// A copy of a list of numbers or structs. The verifier checks where a list's length lies, but not
/// that its elements are aligned.
template <class T, class Vector>
std::vector<T> elements(const Vector* list, std::size_t most) {
  if (list == nullptr || list->size() > most) throw Error("a list is missing or too long");
  std::vector<T> values(list->size());
  if (!values.empty()) std::memcpy(values.data(), list->Data(), values.size() * sizeof(T));
  return values;
}

/// Encodes a list of instructions, which name their source lines by number.
class InstructionEncoder {
 public:
  explicit InstructionEncoder(Builder& builder) : builder_(builder) {}

  Offset<schema::Instruction> operator()(const Instruction& instruction);
  /// Of the instructions so far.
  Offset<List<schema::Source>> sources() { return builder_.CreateVector(sources_); }

 private:
  Builder& builder_;
  std::map<std::tuple<int, std::string_view, std::string_view>, std::uint32_t> numbers_;
  std::vector<Offset<schema::Source>> sources_;
};

/// Checks an instruction's form. Whether it fits its inputs is for the op table to say.
class InstructionDecoder {
 public:
  explicit InstructionDecoder(const List<schema::Source>& sources);

  Instruction operator()(const schema::Instruction& instruction);
  /// A program whose sources this decoder was made of.
  Program operator()(const schema::Program& program);

 private:
  void count_operands(std::size_t count);
  Subprogram subprogram(const schema::Program* program);

  std::vector<SourceRef> sources_;
  std::size_t operands_ = 0;
  std::size_t depth_ = 0;  ///< How many programs are around this one.
};

/// The program's values must be numbered in order.
Offset<schema::Program> encode(Builder& builder, const Program& program);
/// Every instruction passes its op's rule again.
Program decode(const schema::Program& program);

/// Which of a plan's weights take their values along.
enum class Values : std::uint8_t { none, frozen, all };

Offset<schema::Plan> encode(Builder& builder, const Plan& plan, std::vector<Array>& arrays,
                            Values values);
Plan decode(const schema::Plan& plan, std::span<const Array> arrays);

/// Only the frozen weights' values go along. Each round brings those of the others.
Offset<schema::TrainingConfig> encode(Builder& builder, const TrainingConfig& config,
                                      std::vector<Array>& arrays);
/// A plan with an op that this build lacks is refused, naming the op and both versions.
TrainingConfig decode(const schema::TrainingConfig& config, std::span<const Array> arrays);

}  // namespace weft::detail
