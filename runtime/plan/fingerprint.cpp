// A plan's fingerprint hashes a canonical encoding of its own, so that it does not depend on the
// version of FlatBuffers.

#include <bit>

#include "runtime/base/digest.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/transforms/decompose.hpp"

namespace weft {
namespace {

using namespace detail;

/// Builds the canonical encoding. Numbers take eight bytes, little-endian, and every list starts
/// with its length.
struct Canonical {
  std::vector<unsigned char> bytes;

  template <class T>
    requires std::integral<T> || std::is_enum_v<T>
  void add(T number) {
    for (unsigned shift = 0; shift < 64; shift += 8) {
      bytes.push_back(static_cast<unsigned char>(static_cast<std::uint64_t>(number) >> shift));
    }
  }
  void add(double real) { add(std::bit_cast<std::uint64_t>(real)); }
  void add(const Dim& dim) {
    if (dim.has_named_length()) return add_all(0, -1, to_string(dim));
    add_all(dim.factor(), dim.degree());
  }
  void add(const Shape& shape) { add(std::vector<Dim>(shape.begin(), shape.end())); }
  void add(const Spec& spec) { add_all(spec.dtype, spec.shape); }
  void add(std::span<const std::byte> raw) {
    add(raw.size());
    for (const std::byte byte : raw) bytes.push_back(static_cast<unsigned char>(byte));
  }
  void add(const std::string& text) { add(std::as_bytes(std::span(text))); }
  void add(const Array& constant) { add(constant.bytes()); }
  void add(const PlanData::Weight& weight) { add_all(weight.name, weight.role); }
  void add(const Subprogram& program) { add(*program); }
  void add(const Attribute& attribute) {
    add(attribute.index());
    std::visit([this](const auto& value) { add(value); }, attribute);
  }
  void add(const Instruction& i) { add_all(i.op, i.attributes, i.inputs); }
  void add(const Program& program) {
    add(program.inputs.size());
    for (const Id id : program.inputs) add(program.specs[id]);
    add_all(program.instructions, program.outputs);
  }
  template <class T>
  void add(const std::vector<T>& items) {
    add(items.size());
    for (const T& item : items) add(item);
  }
  template <class... T>
  void add_all(const T&... items) {
    (add(items), ...);
  }
};

/// A stored plan may have these two ops as their parts. It computes the same, so the checkpoints
/// and approvals that hold its fingerprint hold for either form.
bool is_hashed_as_parts(const Instruction& instruction) {
  return instruction.op == Op::attention || instruction.op == Op::normal;
}

}  // namespace

std::string Plan::fingerprint() const {
  const PlanData& plan = data();
  Canonical form;
  form.add_all(plan.input_names, plan.weights, plan.constants,
               decompose_where(plan.training, is_hashed_as_parts),
               decompose_where(plan.evaluation, is_hashed_as_parts));
  return sha256_hex(std::as_bytes(std::span(form.bytes)));
}

}  // namespace weft
