#pragma once

// Encodes and decodes the runtime's types as FlatBuffers (schema/plan.fbs), for files and messages.
// Tensor data never goes in a buffer: it is appended to `arrays`, which are stored or sent
// alongside. A decoder takes a verified buffer, validates all its contents, and throws an Error if
// any is invalid.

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

/// Copies a FlatBuffers vector of numbers or structs, and throws if it is missing or longer than
/// `most`. The copy is needed because the verifier checks the alignment of a vector's length field,
/// but not of its elements.
template <class T, class Vector>
std::vector<T> elements(const Vector* list, std::size_t most) {
  if (list == nullptr || list->size() > most) throw Error("a list is missing or too long");
  std::vector<T> values(list->size());
  if (!values.empty()) std::memcpy(values.data(), list->Data(), values.size() * sizeof(T));
  return values;
}

/// Encodes instructions one by one. Each refers to its source line by an index into sources().
class InstructionEncoder {
 public:
  explicit InstructionEncoder(Builder& builder) : builder_(builder) {}

  Offset<schema::Instruction> operator()(const Instruction& instruction);
  /// The distinct source lines of the instructions encoded so far.
  Offset<List<schema::Source>> sources() { return builder_.CreateVector(sources_); }

 private:
  Builder& builder_;
  std::map<std::tuple<int, std::string_view, std::string_view>, std::uint32_t> numbers_;
  std::vector<Offset<schema::Source>> sources_;
};

/// Decodes instructions and checks that they are well formed. Whether an instruction fits its
/// inputs is checked by the op's `infer`.
class InstructionDecoder {
 public:
  explicit InstructionDecoder(const List<schema::Source>& sources);

  Instruction operator()(const schema::Instruction& instruction);
  /// Decodes a program. The decoder must have been constructed from that program's sources.
  Program operator()(const schema::Program& program);

 private:
  void count_operands(std::size_t count);
  Subprogram subprogram(const schema::Program* program);

  std::vector<SourceRef> sources_;
  std::size_t operands_ = 0;
  std::size_t depth_ = 0;  ///< The nesting depth of the subprogram being decoded.
};

/// The program's values must be numbered in order.
Offset<schema::Program> encode(Builder& builder, const Program& program);
/// Decodes a program, and checks every instruction again with its op's `infer`.
Program decode(const schema::Program& program);

/// Which of a plan's weights are encoded with their values.
enum class Values : std::uint8_t { none, frozen, all };

Offset<schema::Plan> encode(Builder& builder, const Plan& plan, std::vector<Array>& arrays,
                            Values values);
Plan decode(const schema::Plan& plan, std::span<const Array> arrays);

/// Includes the values of the frozen weights only. The other weights are sent in each round.
Offset<schema::TrainingConfig> encode(Builder& builder, const TrainingConfig& config,
                                      std::vector<Array>& arrays);
/// A plan with an op that this build lacks is refused, naming the op and both versions.
TrainingConfig decode(const schema::TrainingConfig& config, std::span<const Array> arrays);

}  // namespace weft::detail
